#include "exec/host/executor.h"

#include "base/clock.h"
#include "base/futex.h"
#include "exec/host/protocols.h"
#include "plan/schedule.h"
#include "recorder/recorder.h"

#include <stdlib.h>
#include <string.h>

/* How long to poll before sleeping: a few times the cost of a sleep and a wake-up. */
#define SPIN_NS 50000
#define QUICK_POLLS 256

/* A thread can sleep on only one rank's futex. If it runs several ranks, it wakes this often. */
#define SHORT_SLEEP_NS 200000

/* A thread that runs one rank wakes this often, to record which peers it still waits for. */
#define SLEEP_NS (40 * WEFT_NS_PER_MS)

/* How far a batch's plans, or one of its P2P queues, have got. Cursors advance independently. */
struct cursor {
    const struct weft_host_batch *batch;
    bool in_plans;
    size_t index, end; /* among the batch's plans or P2P ops */
    uint32_t at;       /* the next round, LL step or zero-copy phase of the current plan */
    bool in_rounds;    /* the plan has begun, and is not running zero-copy */
    struct weft_host_multihost_progress multihost;
    struct weft_host_p2p_progress p2p_op;
};

static void reset_link(const struct weft_links *links, uint32_t index, uint32_t first_epoch)
{
    const struct weft_link *link = &links->of[index];

    *weft_counts_of(links, 0, index) =
        (struct weft_counts){.sent = first_epoch, .received = first_epoch};
    for (uint32_t lane = 0; lane < link->lanes; lane++) {
        struct weft_fifo_flags *flags = &link->in_flags[lane];

        *weft_counts_of(links, lane, index) = *weft_counts_of(links, 0, index);
        /* A link to ourselves lies in host->state, which is not zeroed as an inbox is. */
        if (link->in_flags == link->out_flags)
            *flags = (struct weft_fifo_flags){0};
        flags->filled = flags->freed = first_epoch;
    }
}

weft_status weft_host_prepare(struct weft_host *host, uint32_t first_epoch)
{
    struct weft_connections *connections = host->connections;

    WEFT_TRY(weft_connections_add_recorder(connections));
    host->state = aligned_alloc(128, weft_connections_state_bytes(connections));
    if (!host->state)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    WEFT_TRY(weft_connections_dev_comm(connections, host->state, &host->dev_comm));
    memcpy(host->state, connections->tables, connections->table_bytes);
    *host->dev_comm.queue.tail = connections->proxy ? first_epoch : 0;
    *host->dev_comm.op_counts = (struct weft_op_count){0};
    weft_host_prepare_zcopy(host);
    for (int link = 0; link < WEFT_MAX_LL_RANKS; link++)
        host->credits[link] = (struct weft_host_credits){first_epoch, first_epoch};
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++)
        for (uint32_t link = 0; link < host->dev_comm.protocols[i].count; link++)
            reset_link(&host->dev_comm.protocols[i], link, first_epoch);
    return WEFT_OK;
}

void weft_host_abort(struct weft_host *host)
{
    __atomic_store_n(&host->dev_comm.host_flags->aborted, 1, __ATOMIC_RELAXED);
    weft_futex_wake(&host->dev_comm.host_flags->asleep);
}

void weft_host_destroy(struct weft_host *host)
{
    weft_connections_destroy(host->connections);
    free(host->state);
    free(host);
}

static size_t add_cursors(const struct weft_host_batch *batch, struct cursor *cursors)
{
    const struct weft_work *work = &batch->work;
    size_t count = 0;

    *weft_calls_before_group(&batch->host->dev_comm) =
        (uint32_t)batch->host->dev_comm.op_counts->calls;
    weft_host_clear_p2p_deps(batch->host, work);
    if (work->plan_count)
        cursors[count++] =
            (struct cursor){.batch = batch, .in_plans = true, .end = work->plan_count};
    for (size_t first = 0, end = 0; first < work->p2p_op_count; first = end) {
        end = weft_queue_end(work->p2p_ops, work->p2p_op_count, first);
        cursors[count++] = (struct cursor){.batch = batch, .index = first, .end = end};
    }
    for (size_t i = 0; batch->observer && i < count; i++)
        batch->observer->note(batch->observer->context, cursors[i].in_plans, cursors[i].index,
                              false);
    return count;
}

static bool advance(struct cursor *cursor, uint32_t end)
{
    if (++cursor->at == end) {
        cursor->at = 0;
        cursor->in_rounds = false;
        cursor->index++;
    }
    return true;
}

static bool try_ll(struct cursor *cursor, const struct weft_plan *plan)
{
    uint32_t next = weft_host_try_ll(cursor->batch->host, plan, cursor->at);

    if (next == cursor->at && next < plan->step_count)
        return false;
    cursor->at = next - 1;
    return advance(cursor, plan->step_count);
}

static bool try_multihost(struct cursor *cursor, const struct weft_plan *plan)
{
    struct weft_host *host = cursor->batch->host;
    bool moved = weft_host_try_multihost(host, plan, &cursor->multihost);

    if (!weft_host_multihost_is_done(host, plan, &cursor->multihost))
        return moved;
    weft_host_finish_call(host, plan);
    cursor->multihost = (struct weft_host_multihost_progress){0};
    return advance(cursor, 1);
}

static bool try_plan(struct cursor *cursor, const struct weft_plan *plan)
{
    struct weft_host *host = cursor->batch->host;

    if (!cursor->in_rounds && plan->zcopy.mode == WEFT_ZCOPY_OFFERS) {
        enum weft_host_outcome outcome = weft_host_try_zcopy(host, plan, cursor->at);

        if (outcome != WEFT_HOST_FALLS_BACK)
            return outcome == WEFT_HOST_RAN && advance(cursor, WEFT_ZCOPY_PHASE_COUNT);
    }
    if (!cursor->in_rounds) {
        cursor->in_rounds = true;
        cursor->at = 0;
        weft_host_record_plan(host, plan);
        if (plan->zcopy.mode != WEFT_ZCOPY_NEVER)
            weft_host_publish_zcopy_state(host, plan, WEFT_ZCOPY_STATE_DECLINED);
    }
    if (plan->is_multihost)
        return try_multihost(cursor, plan);
    if (plan->protocol == WEFT_PROTOCOL_LL)
        return try_ll(cursor, plan);
    return weft_host_try_round(host, plan, cursor->at) && advance(cursor, plan->rounds);
}

static bool try_next(struct cursor *cursor)
{
    const struct weft_host_batch *batch = cursor->batch;

    if (cursor->in_plans)
        return try_plan(cursor, &batch->work.plans[cursor->index]);
    const struct weft_p2p_op *p2p_op = &batch->work.p2p_ops[cursor->index];
    if (!weft_host_try_p2p(batch->host, p2p_op, &cursor->p2p_op))
        return false;
    if (cursor->p2p_op.chunk == p2p_op->chunks) {
        cursor->p2p_op = (struct weft_host_p2p_progress){0};
        cursor->index++;
    }
    return true;
}

/* Tells the batch's observer if the cursor has moved on from the plan or P2P op at `before`. */
static void note_progress(const struct cursor *cursor, size_t before)
{
    const struct weft_host_observer *observer = cursor->batch->observer;

    if (cursor->index == before)
        return;
    observer->note(observer->context, cursor->in_plans, before, true);
    if (cursor->index < cursor->end)
        observer->note(observer->context, cursor->in_plans, cursor->index, false);
}

/*
 * Tries to advance each cursor once. Drops a cursor that is at its end, once all slices that its
 * rank sent to other hosts are delivered. Returns whether any cursor advanced or was dropped.
 */
static bool try_all(struct cursor *cursors, size_t *count)
{
    bool moved = false;

    for (size_t i = 0; i < *count;) {
        size_t before = cursors[i].index;

        if (before < cursors[i].end)
            moved |= try_next(&cursors[i]);
        if (cursors[i].batch->observer)
            note_progress(&cursors[i], before);
        if (cursors[i].index < cursors[i].end || !weft_host_is_delivered(cursors[i].batch->host)) {
            i++;
            continue;
        }
        cursors[i] = cursors[--*count];
        moved = true;
    }
    return moved;
}

static struct weft_host_flags *host_flags_of(const struct cursor *cursor)
{
    return cursor->batch->host->dev_comm.host_flags;
}

/* Returns a rank of these cursors that is aborted or has failed, or NULL. */
static const struct weft_host *find_stopped(const struct cursor *cursors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (__atomic_load_n(&host_flags_of(&cursors[i])->aborted, __ATOMIC_RELAXED) ||
            weft_connections_fault(cursors[i].batch->host->connections))
            return cursors[i].batch->host;
    return NULL;
}

static bool plan_awaits(const struct cursor *cursor, int link)
{
    struct weft_host *host = cursor->batch->host;

    if (!cursor->in_rounds)
        return weft_host_zcopy_awaits(host, cursor->at, link);
    const struct weft_plan *plan = &cursor->batch->work.plans[cursor->index];
    return plan->protocol == WEFT_PROTOCOL_LL
               ? weft_host_ll_awaits(host, plan, cursor->at, link)
               : weft_host_round_awaits(host, plan, cursor->at, link);
}

static void record_waits(const struct cursor *cursor)
{
    const struct weft_host *host = cursor->batch->host;
    const struct weft_work *work = &cursor->batch->work;

    if (cursor->index == cursor->end) {
        weft_connections_record_late_ack(host->connections);
        return;
    }
    if (!cursor->in_plans) {
        const struct weft_p2p_op *p2p_op = &work->p2p_ops[cursor->end - 1];

        if (!cursor->p2p_op.awaits_dep)
            weft_connections_record_wait(host->connections, WEFT_PROTOCOL_P2P, p2p_op->peer,
                                         weft_p2p_reason(p2p_op->receiving));
        return;
    }
    if (work->plans[cursor->index].is_multihost) {
        weft_host_record_multihost_waits(host, &work->plans[cursor->index], &cursor->multihost);
        return;
    }
    for (int link = 0; link < host->connections->neighbours.count; link++)
        if (plan_awaits(cursor, link))
            weft_connections_record_wait(host->connections, WEFT_PROTOCOL_SIMPLE, link,
                                         WEFT_AWAITS_COLLECTIVE);
}

/* Sleeps until woken, unless one last try advances a cursor. Returns whether that try did. */
static bool try_or_sleep(struct cursor *cursors, size_t *count)
{
    struct weft_host_flags *host_flags = host_flags_of(&cursors[0]);
    bool one_rank = true;

    for (size_t i = 1; i < *count; i++)
        one_rank &= host_flags_of(&cursors[i]) == host_flags;
    weft_futex_prepare_wait(&host_flags->asleep);
    bool moved = try_all(cursors, count);
    if (!moved && !find_stopped(cursors, *count)) {
        for (size_t i = 0; i < *count; i++)
            record_waits(&cursors[i]);
        weft_futex_wait(&host_flags->asleep,
                        &(struct timespec){.tv_nsec = one_rank ? SLEEP_NS : SHORT_SLEEP_NS});
    }
    __atomic_store_n(&host_flags->asleep, 0, __ATOMIC_RELAXED);
    return moved;
}

static weft_status abandon(const struct cursor *cursors, size_t count,
                           const struct weft_host *stopped)
{
    for (const struct cursor *cursor = cursors; cursor < cursors + count; cursor++) {
        const struct weft_host_batch *batch = cursor->batch;

        if (cursor->in_plans && !cursor->in_rounds && cursor->at > WEFT_ZCOPY_PHASE_OFFER)
            weft_host_withdraw_offer(batch->host);
        if (!cursor->in_plans && cursor->index < cursor->end)
            weft_host_abandon_p2p(batch->host, &batch->work.p2p_ops[cursor->index],
                                  &cursor->p2p_op);
    }
    for (const struct cursor *cursor = cursors; cursor < cursors + count; cursor++)
        if (cursor->batch->work.net_buffer_count > 0)
            weft_proxy_cancel_access(cursor->batch->host->connections->proxy);
    WEFT_TRY(weft_connections_fault(stopped->connections));
    return weft_fail(WEFT_ERR_USAGE, stopped->dev_comm.rank,
                     "the communicator was aborted during this call");
}

/* Adds to the time that the batches' ranks have waited for others, which `weft status` compares. */
static void count_wait(const struct weft_host_batch *batches, size_t count, int64_t waited_ns)
{
    for (size_t i = 0; i < count; i++)
        atomic_fetch_add_explicit(&batches[i].host->connections->waited_ns, (uint64_t)waited_ns,
                                  memory_order_relaxed);
}

/* A call that sleeps or spins long counts as waiting from its first idle poll to its end. */
static weft_status run_cursors(const struct weft_host_batch *batches, size_t batch_count,
                               struct cursor *cursors, size_t count)
{
    int64_t idle_since = 0, counted_until = 0;
    bool is_long = false;

    while (count) {
        const struct weft_host *stopped = find_stopped(cursors, count);

        if (stopped)
            return abandon(cursors, count, stopped);
        if (try_all(cursors, &count)) {
            idle_since = 0;
            continue;
        }
        int64_t now = weft_now_ns();
        if (idle_since == 0)
            idle_since = now;
        if (counted_until == 0)
            counted_until = now;
        if (now - counted_until > SPIN_NS) {
            count_wait(batches, batch_count, now - counted_until);
            counted_until = now;
            is_long = true;
        }
        if (cursors[0].batch->host->spins && now - idle_since <= SPIN_NS)
            continue;
        is_long = true;
        if (try_or_sleep(cursors, &count))
            idle_since = 0;
    }
    if (is_long)
        count_wait(batches, batch_count, weft_now_ns() - counted_until);
    return WEFT_OK;
}

weft_status weft_host_run_plan(struct weft_host *host, const struct weft_plan *plan)
{
    uint32_t step = 0;
    bool ll = plan->protocol == WEFT_PROTOCOL_LL;

    /* Most LL calls end within these polls, which are far quicker than those of run_cursors(). */
    if (ll) {
        weft_host_record_plan(host, plan);
        for (int polls = host->spins ? QUICK_POLLS : 1; polls > 0; polls--)
            if ((step = weft_host_try_ll(host, plan, step)) == plan->step_count)
                return WEFT_OK;
    }
    struct weft_host_batch batch = {.host = host, .work = {.plans = plan, .plan_count = 1}};
    struct cursor cursor = {
        .batch = &batch, .in_plans = true, .end = 1, .at = step, .in_rounds = ll};

    return run_cursors(&batch, 1, &cursor, 1);
}

weft_status weft_host_run(const struct weft_host_batch *batches, size_t count)
{
    size_t most = 0, used = 0;

    for (size_t i = 0; i < count; i++)
        most += 1 + batches[i].work.p2p_op_count;
    if (most == 0)
        return WEFT_OK;
    struct cursor *cursors = malloc(most * sizeof *cursors);
    if (!cursors)
        return weft_fail(WEFT_ERR_SYSTEM, batches[0].host->dev_comm.rank, "out of memory");
    for (size_t i = 0; i < count; i++)
        used += add_cursors(&batches[i], cursors + used);
    weft_status status = run_cursors(batches, count, cursors, used);
    free(cursors);
    return status;
}
