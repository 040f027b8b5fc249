/* Timing and checking one call, on every library. */
#ifndef WEFT_BENCH_MEASURE_H
#define WEFT_BENCH_MEASURE_H

#include "rank.h"

enum { BENCH_NOT_CHECKED = -1 };

/* What one call takes on shaped links. Both are 0 without --link-rate. */
struct bench_link_cost {
    double seconds; /* from the first rank's start until the slowest has finished */
    double bytes;   /* on the busiest host's links, in their busier direction */
};

/* The medians of --beside-compute, in seconds or as ratios. Only rank 0's are complete. */
struct bench_beside {
    double products, calls; /* each alone */
    double added;           /* by the calls to the products, until both have ended */
    double late;            /* the products' slowdown beside a call whose peers have not come */
    double beside;          /* their slowdown beside calls that should outlast them */
    bool outlasted;         /* those calls did, in most repeats */
    double sm_seconds;      /* of one call alone; NaN if unknown */
};

/* One library's figures for one call and placement. They are the same on every rank. */
struct bench_result {
    double seconds;              /* per call: the median of the samples */
    long long wrong;             /* elements, over all ranks and checks; or BENCH_NOT_CHECKED */
    struct bench_link_cost cost; /* the medians over the repeats */
    struct bench_beside beside;
    int repeats;
    double samples[BENCH_MAX_REPEATS];
    int iterations[BENCH_MAX_REPEATS];
};

/* One library's turn at a call. */
struct bench_turn {
    struct bench_rank *rank;
    const struct tool_library *library;
    struct bench_buffers *buffers;
    const struct bench_call *call;
    enum bench_placement placement;
};

void bench_turn_enqueue(const struct bench_turn *turn, int calls);

/* Runs the checked calls, beside `products` unless that is NULL. Returns a result's `wrong`. */
long long bench_turn_check(const struct bench_turn *turn, const struct bench_products *products);

double bench_median(const double *samples, int count);

/* Fills one result per library. Every rank calls it. */
void bench_measure(struct bench_rank *rank, const struct bench_call *call,
                   enum bench_placement placement, struct bench_result *results);

/* The least that any library could take for `call`. */
struct bench_link_cost bench_measure_least(const struct bench_options *options,
                                           const struct bench_call *call);

#endif
