#include "exec/gpu/pacing.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <sched.h>

/* The limit on blocking, for each stream wait. It suffices unless a peer is late. */
#define LIMIT_PER_WAIT_NS (25 * WEFT_NS_PER_MS)
#define MOST_WAITS_COUNTED 20
/* Smaller calls do not block in their last wait, since programs queue them by the thousand. */
#define LEAST_BYTES_PACED_TO_END (WEFT_MIB + 1)

void weft_pacing_note_stream(struct weft_pacing *pacing, const struct weft_stream *stream)
{
    if (stream->capturing)
        return;
    if (pacing->streams == WEFT_NO_STREAM) {
        pacing->streams = WEFT_ONE_STREAM;
        pacing->first_stream = stream->id;
    } else if (stream->id != pacing->first_stream) {
        pacing->streams = WEFT_SEVERAL_STREAMS;
    }
}

weft_status weft_pacing_note_wait(struct weft_gpu *gpu, CUstream stream)
{
    struct weft_pacing *pacing = &gpu->pacing;

    if (!pacing->last_wait || pacing->waits++ == 0)
        return WEFT_OK;
    return WEFT_CUDA(gpu->dev_comm.rank, EventRecord, pacing->last_wait, stream);
}

weft_status weft_pacing_note_end(struct weft_gpu *gpu, CUstream stream,
                                 const struct weft_plan *plan)
{
    if (gpu->pacing.streams == WEFT_SEVERAL_STREAMS && plan->call_bytes >= LEAST_BYTES_PACED_TO_END)
        return weft_pacing_note_wait(gpu, stream);
    return WEFT_OK;
}

/* Polls, since a sleep would outlast a round. An abort rings the doorbells, which ends this too. */
void weft_pacing_block(struct weft_gpu *gpu, int64_t *blocked_ns)
{
    struct weft_pacing *pacing = &gpu->pacing;
    int64_t waits = (int64_t)weft_min(pacing->waits, MOST_WAITS_COUNTED);
    CUstreamCaptureMode saved;

    pacing->waits = 0;
    if (waits < 2 || !weft_device_enter_quietly(gpu->device, &saved))
        return;
    int64_t start = weft_now_ns() - *blocked_ns;
    while (weft_cuda.EventQuery(pacing->last_wait) == CUDA_ERROR_NOT_READY &&
           (*blocked_ns = weft_now_ns() - start) < waits * LIMIT_PER_WAIT_NS)
        sched_yield();
    weft_device_leave(saved);
}
