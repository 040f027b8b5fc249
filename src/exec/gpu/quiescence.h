/*
 * A quiescence is a period in which this process has no Weft work on any GPU, and launches none.
 *
 * Unpinning host memory waits for all kernels, and keeps other threads from launching meanwhile. A
 * kernel of ours may be waiting, through a peer, for just such a launch, which would be a deadlock.
 * So memory is unpinned only in a quiescence.
 */
#ifndef WEFT_EXEC_GPU_QUIESCENCE_H
#define WEFT_EXEC_GPU_QUIESCENCE_H

#include "exec/gpu/gpu_state.h"

/* From now on, a quiescence can begin only while this rank's work has ended. */
void weft_quiescence_add_rank(struct weft_gpu *gpu);

/* Call during a quiescence. Accepts a rank that was never added. */
void weft_quiescence_remove_rank(struct weft_gpu *gpu);

/* No quiescence begins between these two. Allow it again once the launches' events are recorded. */
void weft_quiescence_prevent(void);
void weft_quiescence_allow(void);

/*
 * Returns false if any work is running or being launched. Otherwise launches now block until
 * weft_quiescence_end(). It waits only for another thread's quiescence.
 */
bool weft_quiescence_begin(void);
void weft_quiescence_end(void);

#endif
