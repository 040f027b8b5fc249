/* Timing and checking one call, on every library. */
#ifndef WEFT_BENCH_MEASURE_H
#define WEFT_BENCH_MEASURE_H

#include "rank.h"

enum { WEFT_NOT_CHECKED = -1 };

/* One library's figures for one call and placement. They are the same on every rank. */
struct weft_result {
    double seconds;  /* per call: the median of the samples */
    long long wrong; /* elements, over all ranks and checks; or WEFT_NOT_CHECKED */
    double samples[WEFT_BENCH_MAX_REPEATS];
    int iterations[WEFT_BENCH_MAX_REPEATS];
};

/* Fills one result per library. Every rank calls it. */
void weft_measure(struct weft_rank *rank, const struct weft_call *call,
                  enum weft_placement placement, struct weft_result *results);

#endif
