/* The forms that results are printed in. */
#ifndef WEFT_BENCH_REPORT_H
#define WEFT_BENCH_REPORT_H

#include "measure.h"

#include <stdio.h>

struct bench_row {
    struct bench_call call;
    struct bench_result results[BENCH_PLACEMENTS][BENCH_MAX_LIBRARIES];
    double ratios[BENCH_PLACEMENTS]; /* BENCH_AGAINST's time over BENCH_TESTED's */
    struct bench_link_cost least;
    struct tool_footprint footprint; /* once the row is done */
};

struct bench_report {
    const struct bench_report_format *form;
    const struct bench_rank *rank;
    FILE *out;
    bool needs_comma;
};

/* A run is a list of sweeps. A sweep is a row per size, for one collective, type, op and root. */
struct bench_report_format {
    void (*begin_run)(struct bench_report *report);
    void (*begin_sweep)(struct bench_report *report, const struct bench_call *call);
    void (*add_row)(struct bench_report *report, const struct bench_row *row);
    /* Geometric means by placement, or NULL if nothing was compared. */
    void (*end_sweep)(struct bench_report *report, const double *mean_ratios);
    void (*end_run)(struct bench_report *report, long long wrong);
};

extern const struct bench_report_format bench_report_table;
extern const struct bench_report_format bench_report_beside;
extern const struct bench_report_format bench_report_sm_times;
extern const struct bench_report_format bench_report_json;

/* What reports call a library: the name of the flag that chooses it. */
static inline const char *bench_report_role(int library)
{
    return library == BENCH_AGAINST ? "against" : "library";
}

/* Write errors are found once, when the stream is closed. */
#define BENCH_PRINT(report, ...) fprintf((report)->out, __VA_ARGS__)

/* For the "%d.%d.%d" of an NCCL version code. */
#define BENCH_VERSION_PARTS(code) (code) / 10000, (code) / 100 % 100, (code) % 100

#endif
