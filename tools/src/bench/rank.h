/* Everything that one rank of a benchmark holds. */
#ifndef WEFT_BENCH_RANK_H
#define WEFT_BENCH_RANK_H

#include "buffers.h"
#include "options.h"
#include "products.h"

struct bench_rank {
    const struct bench_options *options;
    const struct tool_world *world;
    struct tool_device device;
    struct bench_buffers buffers[BENCH_MAX_LIBRARIES]; /* see bench_rank_buffers */
    struct tool_library libraries[BENCH_MAX_LIBRARIES];
    char *hidden_values[BENCH_MAX_VARIABLES]; /* what options->variables replaced */
    double init_seconds[BENCH_MAX_LIBRARIES]; /* with --time-init */
    double copy_bandwidth; /* with --time-copy, on rank 0: bytes read and written per second */
    struct bench_products products; /* with --beside-compute, on rank 0 */
    bool is_traced;                 /* CUPTI records rank 0's kernels */
};

/* Opens the libraries and the buffers, on a device that is already open. */
void bench_rank_open(struct bench_rank *rank);
void bench_rank_close(struct bench_rank *rank);

/* The libraries share one pair of buffers, unless each has registered its own. */
struct bench_buffers *bench_rank_buffers(struct bench_rank *rank, int library);

/*
 * These enclose each use of a library, and meanwhile set the variables of the --against library.
 * Setting them for init alone would not do: NVIDIA's library reads many when it first needs them.
 */
const struct tool_library *bench_rank_enter(struct bench_rank *rank, int library);
void bench_rank_leave(struct bench_rank *rank, int library);

#endif
