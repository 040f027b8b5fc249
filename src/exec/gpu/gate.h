/*
 * Puts the gates of format/gate.h in front of launches, and opens those that stay closed too long.
 *
 * Streams share a few hardware queues, and a stream wait blocks its whole queue. So a closed gate
 * can hold up the very work that its peers wait for. It is therefore opened after 0.1 to 0.2 s, and
 * the launch spins from then on. If that keeps happening, the rank closes no gate for a minute.
 */
#ifndef WEFT_EXEC_GPU_GATE_H
#define WEFT_EXEC_GPU_GATE_H

#include "exec/gpu/gpu_state.h"

/* Call once at init, before any launch. */
void weft_gate_prepare(struct weft_gpu *gpu);

/*
 * Announces the large calls of a batch that is about to be launched. With `may_wait`, the stream
 * then waits for the peers if that is safe. `lacks_teams` says that the launch has fewer teams than
 * its plan has lanes.
 */
weft_status weft_gate_launch(const struct weft_gpu_batch *batch, CUstream stream, bool may_wait,
                             bool lacks_teams);

/* The monitor calls this ten times a second, before it reads the waits. It makes no CUDA call. */
void weft_gate_watch(struct weft_gpu *gpu);

/* Call once the monitor has stopped. Graphs may still be replayed, and then close no gate. */
void weft_gate_turn_off(const struct weft_gpu *gpu);

#endif
