/* --beside-compute: what calls cost the matrix products that rank 0 runs on another stream. */
#ifndef WEFT_BENCH_BESIDE_H
#define WEFT_BENCH_BESIDE_H

#include "measure.h"

/* Fills one result per library, but for its SM time. Every rank calls it. */
void bench_beside_measure(struct bench_rank *rank, const struct bench_call *call,
                          enum bench_placement placement, struct bench_result *results);

/* Adds the SM time to those results. Every rank calls it, while rank 0 traces its kernels. */
void bench_beside_trace(struct bench_rank *rank, const struct bench_call *call,
                        enum bench_placement placement, struct bench_result *results);

#endif
