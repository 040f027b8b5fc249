/* Everything that one rank of a benchmark holds. */
#ifndef WEFT_BENCH_RANK_H
#define WEFT_BENCH_RANK_H

#include "buffers.h"
#include "options.h"

struct weft_rank {
    const struct weft_bench_options *options;
    const struct weft_team *team;
    struct weft_device device;
    struct weft_buffers buffers[WEFT_BENCH_MAX_LIBRARIES]; /* see weft_rank_buffers */
    struct weft_library libraries[WEFT_BENCH_MAX_LIBRARIES];
    char *hidden_values[WEFT_BENCH_MAX_VARIABLES]; /* what the rival's variables replaced */
    double init_seconds[WEFT_BENCH_MAX_LIBRARIES]; /* with --time-init */
    double copy_bandwidth; /* with --time-copy, on rank 0: bytes read and written per second */
};

/* Opens the libraries and the buffers, on a device that is already open. */
void weft_rank_open(struct weft_rank *rank);
void weft_rank_close(struct weft_rank *rank);

/* The libraries share one pair of buffers, unless each has registered its own. */
struct weft_buffers *weft_rank_buffers(struct weft_rank *rank, int library);

/*
 * These enclose each use of a library, and give the rival its variables meanwhile. Init alone would
 * not do: NVIDIA's library reads many of them when it first needs them.
 */
const struct weft_library *weft_rank_enter(struct weft_rank *rank, int library);
void weft_rank_leave(struct weft_rank *rank, int library);

#endif
