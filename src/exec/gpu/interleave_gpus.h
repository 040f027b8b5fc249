/*
 * Orders the launches of one thread that has a large group for several GPUs. A launch blocks while
 * its GPU's queue is full, and the kernels in that queue may be waiting for another GPU's, which
 * the thread has yet to launch. So the work is cut into pieces, and no GPU gets a further piece
 * until its peers have been given all that its earlier ones wait for. Peers that other threads
 * launch for cannot be seen, so of the GPUs that may go on, the one that has had least goes first.
 */
#ifndef WEFT_EXEC_GPU_INTERLEAVE_GPUS_H
#define WEFT_EXEC_GPU_INTERLEAVE_GPUS_H

#include "exec/gpu/gpu_state.h"

/*
 * The most launches in a piece. With their helper kernels, they fit a GPU's queue of 1,024. A
 * merged launch counts once for each co-located rank, since each has its own gate.
 */
#define WEFT_PIECE_LAUNCHES 64

/* How far the launches of one rank, or of merged co-located ranks, have come. */
struct weft_progress {
    const struct weft_gpu *gpu; /* NULL if there is nothing to launch */
    /* The next plan to launch, or SIZE_MAX at the end, so that no peer counts as ahead of us. */
    size_t plans;
    size_t given; /* plans launched; the GPU that has had the fewest gets the next ones */
    const struct weft_progress *peer;   /* the next of the same communicator, in a ring */
    const struct weft_progress *before; /* the previous one of the same GPU, or NULL */
};

/* Links the entries of each communicator and of each GPU. The caller has set only `gpu`. */
void weft_interleave_start(struct weft_progress *all, size_t count);

/* The entry to launch a piece of next, or `count` at the end. One GPU's entries go in order. */
size_t weft_interleave_next(const struct weft_progress *all, size_t count);

/* Fails, with a message, if a batch that cannot be cut needs more launches than a queue may hold.
 */
weft_status weft_interleave_check_whole(const struct weft_gpu_batch *batch);

/* Writes the next piece of each batch, or with `stays_whole` all of it, and notes the progress. */
void weft_interleave_cut(struct weft_progress *progress, const struct weft_gpu_batch *batches,
                         size_t count, bool stays_whole, struct weft_gpu_batch *pieces);

#endif
