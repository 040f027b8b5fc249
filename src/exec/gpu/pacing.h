/*
 * Keeps the calling thread from running ahead of a long collective on a time-sliced GPU.
 *
 * A stream that waits for a doorbell gives the GPU up, but not if another stream of its process
 * waits for one of its events, as a framework's main stream soon does. Each wait then costs every
 * rank a whole time slice. So a call returns only when its last stream wait is all that is left,
 * and the program cannot queue such an event wait sooner. A program that calls a rank on several
 * streams, as FSDP does, makes them wait for each other so often that even the last wait can cost a
 * time slice. Its calls block until that wait has ended too. The blocking has a short time limit,
 * so no program can depend on it or hang because of it.
 */
#ifndef WEFT_EXEC_GPU_PACING_H
#define WEFT_EXEC_GPU_PACING_H

#include "exec/gpu/gpu_state.h"

/*
 * Notes whether the program uses several streams for this rank. Pass each stream that it gave the
 * rank, and not the stream of a merged launch, which may be a co-located rank's. Captures do not
 * count.
 */
void weft_pacing_note_stream(struct weft_pacing *pacing, const struct weft_stream *stream);

/*
 * Call weft_pacing_note_wait() before each stream wait of a plan, and weft_pacing_note_end() after
 * its last one. They move the point up to which the thread will block. Both need the device's
 * context to be current, and a stream that is not being captured.
 */
weft_status weft_pacing_note_wait(struct weft_gpu *gpu, CUstream stream);
weft_status weft_pacing_note_end(struct weft_gpu *gpu, CUstream stream,
                                 const struct weft_plan *plan);

/*
 * Blocks until the stream reaches that point. Call once all of the group's ranks are launched.
 * `*blocked_ns` adds up the time over those ranks, which share one limit.
 */
void weft_pacing_block(struct weft_gpu *gpu, int64_t *blocked_ns);

#endif
