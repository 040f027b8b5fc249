/*
 * Keeps one rank's launches in order across streams, and between eager calls and graph replays.
 * Every launch ends by recording the rank's `done` event, and starts by waiting for it unless it is
 * on the same stream as the last. A graph waits for the event once, and records it after its last
 * call.
 *
 * The body of a conditional node can have kernels, but no events or stream waits. So if the program
 * promises to order its graphs itself, we put only kernels in them.
 *
 * Call these functions with the device's context current.
 */
#ifndef WEFT_EXEC_GPU_STREAM_ORDER_H
#define WEFT_EXEC_GPU_STREAM_ORDER_H

#include "exec/gpu/gpu_state.h"

/* Asks the driver for the stream's ID, and whether it is being captured. */
weft_status weft_stream_inspect(int rank, CUstream handle, struct weft_stream *stream);

/* Call these around a rank's launches on `stream`, to wait for and record its `done` event. */
weft_status weft_stream_order_before(struct weft_gpu *gpu, const struct weft_stream *stream);
weft_status weft_stream_order_after(struct weft_gpu *gpu, const struct weft_stream *stream);

/* Whether stream waits may go on `stream`. They may not in a graph that must have only kernels. */
bool weft_stream_order_allows_waits(const struct weft_gpu *gpu, const struct weft_stream *stream);

/*
 * Keeps the registered buffers of `work` mapped at the peers for as long as it may run. Call after
 * weft_stream_order_after(), or the buffers could be released before `done` covers the launch.
 */
void weft_stream_order_keep_buffers(struct weft_gpu *gpu, const struct weft_stream *stream,
                                    const struct weft_work *work);

/* Makes `waiter` wait for all that is now on `other`. */
weft_status weft_stream_wait_for_stream(const struct weft_gpu *gpu, CUstream waiter,
                                        CUstream other);

#endif
