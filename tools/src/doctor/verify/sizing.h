/* Runs one test of --verify, with sizes and numbers of calls that fit the time that it has. */
#ifndef WEFT_DOCTOR_VERIFY_SIZING_H
#define WEFT_DOCTOR_VERIFY_SIZING_H

#include "run.h"

struct verify_sizing {
    struct bench_rank *rank;
    struct bench_options *options; /* the rank's */
    struct bench_call call;        /* without its size */
    double seconds;                /* for the whole test */
    double hang_seconds;           /* for any one measurement */
};

/* Every rank of the rank's world calls it. The first writes to `test`. */
void verify_sizing_run(struct verify_sizing sizing, struct verify_test *test);

#endif
