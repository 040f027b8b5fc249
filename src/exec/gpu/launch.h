/*
 * Puts a group's work on a CUDA stream, as one spinning kernel or as short kernels between stream
 * waits. Spinning and waiting ranks use the same kernels and flags, so peers need not choose alike.
 * The functions that launch need the device's context to be current.
 */
#ifndef WEFT_EXEC_GPU_LAUNCH_H
#define WEFT_EXEC_GPU_LAUNCH_H

#include "exec/gpu/work_list.h"

/* Fails, with a message, if the batches have P2P ops and more work than one launch can hold. */
weft_status weft_launch_check(const struct weft_gpu_batch *batches, size_t count);

/*
 * Whether the work's stream waits and launches are sure to fit in a stream's queue. A full queue
 * blocks the thread, which would deadlock if the waits need work that the thread has yet to launch.
 */
bool weft_launch_is_short(const struct weft_work *work);

/* Launches all the batches' work. Without `may_wait` the kernels spin, even if time-sliced. */
weft_status weft_launch_batches(const struct weft_launch *launch, bool may_wait);

/* Reserves SMs for the batches, and launches them after each rank's earlier launches. */
weft_status weft_launch_in_order(const struct weft_gpu_batch *batches, size_t count,
                                 const struct weft_stream *stream, bool may_wait);

/*
 * Call once for a rank's whole group, before any part of it is launched. If a collective runs as
 * P2P ops, a small kernel saves the rank's count of calls, from which those ops make their marks.
 */
weft_status weft_launch_begin_group(const struct weft_gpu_batch *batch,
                                    const struct weft_stream *stream);

#endif
