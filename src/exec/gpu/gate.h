/*
 * A gate is a stream wait in front of a large launch, so that no SM spins until the peers have
 * announced the same call. This file enqueues gates, and opens those that stay closed too long.
 *
 * Streams share a few hardware queues, and a stream wait blocks its whole queue. So a closed gate
 * can hold up the very work that its peers wait for. It is therefore opened after 0.1 to 0.2 s, and
 * the launch spins from then on. If that keeps happening, the rank closes no gate for a minute.
 */
#ifndef WEFT_EXEC_GPU_GATE_H
#define WEFT_EXEC_GPU_GATE_H

#include "exec/gpu/gpu_state.h"

/* Decides whether the rank may wait behind gates, and opens them. Call before any launch. */
void weft_gate_prepare(struct weft_gpu *gpu);

/*
 * Tells the peers that the batch's large calls are about to start. With `may_wait`, the stream then
 * waits until the peers have said the same, if that is safe. With `lacks_teams` the launch has too
 * few blocks for its plan, and the rank votes for the call's narrow plan.
 */
weft_status weft_gate_launch(const struct weft_gpu_batch *batch, CUstream stream, bool may_wait,
                             bool lacks_teams);

/*
 * Opens a gate that has stayed closed since the last call, and notes late peers. The monitor calls
 * this ten times a second, before it reads the waits. It makes no CUDA call.
 */
void weft_gate_watch(struct weft_gpu *gpu);

/* Opens all gates for good. Graphs outlive the monitor, which alone could open a stuck gate. */
void weft_gate_turn_off(const struct weft_gpu *gpu);

#endif
