/*
 * Launches the work of co-located ranks together. Their streams may be one and the same, or feed
 * one hardware queue, so a kernel that spun for another of them could keep that rank's kernel from
 * ever starting. Instead their threads rendezvous on the CPU. Each leaves its work pending, and the
 * one that completes a collective, or a send and its receive, launches it for all the ranks
 * concerned.
 */
#ifndef WEFT_EXEC_GPU_COLOCATED_LAUNCH_H
#define WEFT_EXEC_GPU_COLOCATED_LAUNCH_H

#include "exec/gpu/gpu_state.h"

struct weft_launch_rendezvous;

/*
 * Launches what it can of these co-located ranks' batches. If one such rank has no batch here,
 * `*rendezvous` may be set, and the batches must then stay valid until weft_colocated_finish() has
 * waited for that rank's thread. Either way, `stream` ends up waiting for all of the batches' work.
 * Call both from one thread, with the device's context current.
 *
 * A large group is submitted in several pieces. With the first, `group` is the ranks' whole work,
 * and with the others it is NULL.
 */
weft_status weft_colocated_submit(const struct weft_gpu_batch *batches,
                                  const struct weft_gpu_batch *group, size_t count,
                                  const struct weft_stream *stream, bool may_wait,
                                  struct weft_launch_rendezvous **rendezvous);
weft_status weft_colocated_finish(struct weft_launch_rendezvous *rendezvous);

#endif
