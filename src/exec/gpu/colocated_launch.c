#include "exec/gpu/colocated_launch.h"

#include "base/clock.h"
#include "exec/gpu/colocated.h"
#include "exec/gpu/launch.h"
#include "exec/gpu/stream_order.h"
#include "recorder/recorder.h"

#include <pthread.h>
#include <stdlib.h>

/* How often a waiting thread looks again: an abort signals without the lock, and may be missed. */
#define RECHECK_NS (40 * WEFT_NS_PER_MS)

/* One thread's work, while it waits for the threads of the other members (co-located ranks). */
struct weft_launch_rendezvous {
    struct weft_colocated *colocated;
    struct weft_gpu *first; /* lends its own stream to P2P ops with ranks outside the set */
    struct weft_stream stream;
    bool used_internal_stream;
    size_t count;
    struct weft_pending_work pending[];
};

static struct weft_pending_work **pending_of(const struct weft_gpu *gpu)
{
    return &gpu->colocated->members.pending[weft_colocated_own_index(gpu)];
}

/* Orders `stream` after each rank's earlier launches, and their later launches after `stream`. */
static weft_status order_all(struct weft_launch_rendezvous *rendezvous,
                             const struct weft_stream *stream)
{
    for (size_t i = 0; i < rendezvous->count; i++)
        WEFT_TRY(weft_stream_order_before(rendezvous->pending[i].batch.gpu, stream));
    for (size_t i = 0; i < rendezvous->count; i++)
        WEFT_TRY(weft_stream_order_after(rendezvous->pending[i].batch.gpu, stream));
    return WEFT_OK;
}

/* P2P ops with ranks outside the set need no member, so they start now, on our internal stream. */
static weft_status launch_outside(struct weft_launch_rendezvous *rendezvous, bool may_wait)
{
    struct weft_gpu *gpu = rendezvous->first;
    struct weft_match match;

    WEFT_TRY(weft_match_outside(&rendezvous->colocated->members, rendezvous->pending,
                                rendezvous->count, &match));
    weft_status status = WEFT_OK;
    if (match.count) {
        struct weft_launch launch = {.batches = match.batches,
                                     .batch_count = match.count,
                                     .stream = gpu->internal_stream,
                                     .table = gpu->internal_table,
                                     .budget = weft_sm_budget_least(gpu)};

        /*
         * This launch must spin if the group has plans too, since both launches would wait on a
         * peer's one doorbell. It must also spin if its waits could fill the stream's queue, which
         * would block this thread before it has launched the work with members.
         */
        for (size_t i = 0; i < rendezvous->count; i++)
            may_wait &= rendezvous->pending[i].batch.work.plan_count == 0 &&
                        weft_launch_is_short(&rendezvous->pending[i].batch.work);

        rendezvous->used_internal_stream = true;
        status = WEFT_CUDA(gpu->dev_comm.rank, StreamWaitEvent, gpu->internal_stream,
                           gpu->order.done, 0);
        if (status == WEFT_OK)
            status = weft_launch_batches(&launch, may_wait);
    }
    weft_match_free(&match);
    return status;
}

static weft_status launch_match(struct weft_launch_rendezvous *rendezvous, bool may_wait,
                                bool *found)
{
    struct weft_colocated *colocated = rendezvous->colocated;
    struct weft_match match;

    WEFT_TRY(weft_match_inside(&colocated->members, &match));
    weft_status status = WEFT_OK;
    if (match.count)
        status = weft_launch_in_order(match.batches, match.count, &rendezvous->stream, may_wait);
    for (size_t i = 0; i < match.count && status != WEFT_OK; i++)
        (*pending_of(match.batches[i].gpu))->status = status;
    *found = match.count > 0;
    weft_match_free(&match);
    return status;
}

/* Launches all work whose peers have called too. A call of count 0 splits it, hence the loop. */
static weft_status launch_matched(struct weft_launch_rendezvous *rendezvous, bool may_wait)
{
    weft_status status = WEFT_OK;

    for (bool found = true; found && status == WEFT_OK;)
        status = launch_match(rendezvous, may_wait, &found);
    pthread_cond_broadcast(&rendezvous->colocated->changed);
    return status;
}

/*
 * Leaves our work pending, where any member's thread can launch it. Each rank's `done` event is
 * first recorded on our stream, so that such a launch follows all that is now on that stream.
 */
static weft_status publish(struct weft_launch_rendezvous *rendezvous, bool may_wait)
{
    for (size_t i = 0; i < rendezvous->count; i++) {
        const struct weft_gpu *gpu = rendezvous->pending[i].batch.gpu;

        if (*pending_of(gpu))
            return weft_fail(WEFT_ERR_USAGE, gpu->dev_comm.rank,
                             "two threads are calling this rank at once");
    }
    WEFT_TRY(order_all(rendezvous, &rendezvous->stream));
    WEFT_TRY(launch_outside(rendezvous, may_wait));
    for (size_t i = 0; i < rendezvous->count; i++)
        *pending_of(rendezvous->pending[i].batch.gpu) = &rendezvous->pending[i];
    return launch_matched(rendezvous, may_wait);
}

static weft_status start_rendezvous(const struct weft_gpu_batch *batches, size_t count,
                                    const struct weft_stream *stream, bool may_wait,
                                    struct weft_launch_rendezvous **started)
{
    struct weft_launch_rendezvous *rendezvous =
        malloc(sizeof *rendezvous + count * sizeof(struct weft_pending_work));

    if (!rendezvous)
        return weft_fail(WEFT_ERR_SYSTEM, batches[0].gpu->dev_comm.rank, "out of memory");
    *rendezvous = (struct weft_launch_rendezvous){.colocated = batches[0].gpu->colocated,
                                                  .first = batches[0].gpu,
                                                  .stream = *stream,
                                                  .count = count};
    for (size_t i = 0; i < count; i++)
        weft_pending_work_init(&rendezvous->pending[i], &rendezvous->colocated->members,
                               &batches[i]);
    *started = rendezvous;
    weft_status status = publish(rendezvous, may_wait);
    if (status != WEFT_OK)
        rendezvous->pending[0].status = status;
    return status;
}

/*
 * Waits on the CPU for graph replays, if the batches may use the internal stream. That stream may
 * share a hardware queue with another member's. If it waited there for our replay, it could block
 * that member's replay, which ours needs.
 */
static weft_status wait_for_replays(const struct weft_gpu_batch *batches, size_t count)
{
    for (const struct weft_gpu_batch *batch = batches; batch < batches + count; batch++)
        if (batch->gpu->order.captured && batch->work.p2p_op_count > 0 &&
            batch->gpu->colocated->members.count < batch->gpu->dev_comm.route.nranks)
            WEFT_TRY(weft_gpu_drain(batch->gpu));
    return WEFT_OK;
}

weft_status weft_colocated_submit(const struct weft_gpu_batch *batches,
                                  const struct weft_gpu_batch *group, size_t count,
                                  const struct weft_stream *stream, bool may_wait,
                                  struct weft_launch_rendezvous **rendezvous)
{
    struct weft_colocated *colocated = batches[0].gpu->colocated;

    /* Separate graphs cannot share a kernel, so under capture each has only its own ranks' work. */
    bool needs_other_threads = count < colocated->members.count && !stream->capturing;

    if (needs_other_threads)
        WEFT_TRY(wait_for_replays(batches, count));
    pthread_mutex_lock(&colocated->lock);
    weft_status status = WEFT_OK;
    for (size_t i = 0; group && i < count && status == WEFT_OK; i++)
        status = weft_launch_begin_group(&group[i], stream);
    if (status == WEFT_OK)
        status = needs_other_threads
                     ? start_rendezvous(batches, count, stream, may_wait, rendezvous)
                     : weft_launch_in_order(batches, count, stream, may_wait);
    pthread_mutex_unlock(&colocated->lock);
    return status;
}

/*
 * Sets `*waiting` if some of our pending work has not been launched. The wait goes on even if the
 * awaited member was aborted or destroyed, so that the monitor can report the cause to all ranks.
 */
static weft_status check_pending(const struct weft_launch_rendezvous *rendezvous, bool is_long,
                                 bool *waiting)
{
    const struct weft_colocated *colocated = rendezvous->colocated;

    *waiting = false;
    for (size_t i = 0; i < rendezvous->count; i++) {
        const struct weft_pending_work *pending = &rendezvous->pending[i];
        int rank = pending->batch.gpu->dev_comm.rank;

        WEFT_TRY(pending->status);
        for (size_t member = 0; member < colocated->members.count; member++) {
            int peer = colocated->members.ranks[member];
            int reason = weft_pending_work_needs(&colocated->members, pending, member);

            if (!reason)
                continue;
            WEFT_TRY(weft_connections_fault(pending->batch.gpu->connections));
            if (is_long)
                weft_connections_record_wait(pending->batch.gpu->connections, WEFT_PROTOCOL_P2P,
                                             peer, (enum weft_await)reason);
            if (colocated->has_left[weft_colocated_own_index(pending->batch.gpu)])
                return weft_fail(WEFT_ERR_USAGE, rank,
                                 "the communicator was aborted during this call");
            *waiting = true;
        }
    }
    return WEFT_OK;
}

static void wait_for_change(struct weft_colocated *colocated)
{
    int64_t until = weft_now_ns() + RECHECK_NS;
    struct timespec deadline = {until / WEFT_NS_PER_S, until % WEFT_NS_PER_S};

    pthread_cond_timedwait(&colocated->changed, &colocated->lock, &deadline);
}

/* Makes the thread's stream wait for its ranks' work, on whichever stream that was launched. */
static weft_status rejoin(struct weft_launch_rendezvous *rendezvous)
{
    struct weft_gpu *gpu = rendezvous->first;

    if (rendezvous->used_internal_stream)
        WEFT_TRY(weft_stream_wait_for_stream(gpu, rendezvous->stream.handle, gpu->internal_stream));
    return order_all(rendezvous, &rendezvous->stream);
}

weft_status weft_colocated_finish(struct weft_launch_rendezvous *rendezvous)
{
    struct weft_colocated *colocated = rendezvous->colocated;
    weft_status status = WEFT_OK;
    int64_t start = weft_now_ns();
    bool waiting = false, is_long = false;

    pthread_mutex_lock(&colocated->lock);
    /* Threads wait briefly at every call, so the monitor is told only of long waits. */
    while ((status = check_pending(rendezvous, is_long, &waiting)) == WEFT_OK && waiting) {
        wait_for_change(colocated);
        is_long = weft_now_ns() - start >= RECHECK_NS;
    }
    for (size_t i = 0; i < rendezvous->count; i++) {
        struct weft_pending_work **slot = pending_of(rendezvous->pending[i].batch.gpu);

        if (*slot == &rendezvous->pending[i])
            *slot = NULL;
        if (is_long)
            atomic_fetch_add(&rendezvous->pending[i].batch.gpu->connections->waits_ended, 1);
    }
    weft_status rejoined = rejoin(rendezvous);
    /* Only now do the ranks' `done` events cover the receives on the internal stream. */
    for (size_t i = 0; rendezvous->used_internal_stream && i < rendezvous->count; i++)
        weft_stream_order_keep_buffers(rendezvous->pending[i].batch.gpu, &rendezvous->stream,
                                       &rendezvous->pending[i].batch.work);
    pthread_mutex_unlock(&colocated->lock);
    free(rendezvous);
    return status != WEFT_OK ? status : rejoined;
}
