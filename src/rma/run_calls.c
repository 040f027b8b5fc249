/* Runs the one-sided calls of a group, going round its ranks so that none blocks another. */
#include "base/futex.h"
#include "recorder/recorder.h"
#include "rma/internal.h"
#include "transport/proxy/backoff.h"

#include <stdlib.h>

#define SPIN_NS 50000

/*
 * SLEEP_NS bounds a sleep, since the monitor sees a wait only while it keeps being recorded. A
 * thread with several ranks sleeps for less, since only one rank's peers can wake it.
 */
#define SLEEP_NS (40 * WEFT_NS_PER_MS)
#define SHARED_SLEEP_NS 200000

static bool is_finished(const struct weft_cursor *cursor)
{
    return cursor->next == cursor->batch->count;
}

static weft_status check_running(const struct weft_windows *windows)
{
    const struct weft_connections *connections = windows->params.connections;

    WEFT_TRY(weft_connections_fault(connections));
    if (__atomic_load_n(&connections->inbox->host_flags->aborted, __ATOMIC_RELAXED))
        return weft_fail(WEFT_ERR_USAGE, windows->rank,
                         "the communicator was aborted during this call");
    return WEFT_OK;
}

/*
 * Advances each rank's calls once. With `forced`, one captured wait is launched even though a
 * co-located rank has yet to launch its put, which may unblock the other ranks.
 */
static weft_status step_all(struct weft_cursor *cursors, size_t count, bool forced, bool *moved)
{
    for (struct weft_cursor *cursor = cursors; cursor < cursors + count; cursor++) {
        if (is_finished(cursor))
            continue;
        WEFT_TRY(check_running(cursor->batch->windows));
        if (cursor->batch->windows->params.gpu)
            WEFT_TRY(weft_gpu_rma_step(cursor, cursors, count, forced && !*moved, moved));
        else
            *moved |= weft_host_rma_step(cursor);
    }
    return WEFT_OK;
}

/* Steps all cursors once more, and if none moves, sleeps on the futex of `first`'s rank. */
static weft_status sleep_if_idle(struct weft_cursor *first, struct weft_cursor *cursors,
                                 size_t count, int64_t idle, bool *moved)
{
    const struct weft_windows_params *params = &first->batch->windows->params;
    uint32_t *asleep = &params->connections->inbox->host_flags->asleep;
    long limit = count > 1 ? SHARED_SLEEP_NS : SLEEP_NS;

    weft_futex_prepare_wait(asleep);
    weft_status status = step_all(cursors, count, true, moved);
    if (status == WEFT_OK && !*moved) {
        for (const struct weft_cursor *cursor = first; cursor < cursors + count; cursor++)
            if (!is_finished(cursor) && cursor->awaits >= 0)
                weft_connections_record_wait(cursor->batch->windows->params.connections,
                                             WEFT_PROTOCOL_P2P, cursor->awaits, WEFT_AWAITS_SIGNAL);
        weft_futex_wait(asleep, &(struct timespec){
                                    .tv_nsec = params->gpu ? weft_backoff_ns(true, idle) : limit});
    }
    __atomic_store_n(asleep, 0, __ATOMIC_RELAXED);
    return status;
}

static weft_status run_cursors(struct weft_cursor *cursors, size_t count)
{
    int64_t idle_since = 0;

    for (struct weft_cursor *first = cursors; first < cursors + count;) {
        bool moved = false;

        WEFT_TRY(step_all(cursors, count, false, &moved));
        int64_t now = moved ? 0 : weft_now_ns();
        idle_since = idle_since && !moved ? idle_since : now;
        if (!moved && (!first->batch->windows->params.spins || now - idle_since > SPIN_NS))
            WEFT_TRY(sleep_if_idle(first, cursors, count, now - idle_since, &moved));
        while (first < cursors + count && is_finished(first))
            first++;
    }
    return WEFT_OK;
}

static weft_status open_cursor(const struct weft_windows_batch *batch, struct weft_cursor *cursor)
{
    *cursor = (struct weft_cursor){.batch = batch, .awaits = -1};
    cursor->ops = calloc(batch->count, sizeof *cursor->ops + sizeof *cursor->put_refs);
    if (!cursor->ops)
        return weft_fail(WEFT_ERR_SYSTEM, batch->windows->rank, "out of memory");
    cursor->put_refs = (struct weft_put_refs *)(cursor->ops + batch->count);
    for (size_t i = 0; i < batch->count; i++)
        WEFT_TRY(weft_windows_resolve(batch->windows, &batch->calls[i], &cursor->ops[i],
                                      &cursor->put_refs[i]));
    return WEFT_OK;
}

static void close_cursor(const struct weft_cursor *cursor)
{
    for (size_t i = 0; cursor->put_refs && i < cursor->batch->count; i++) {
        weft_window_release(cursor->batch->windows, cursor->put_refs[i].target);
        weft_net_buffer_release(cursor->put_refs[i].source);
    }
    free(cursor->ops);
}

weft_status weft_windows_run(const struct weft_windows_batch *batches, size_t count)
{
    struct weft_cursor *cursors = calloc(count, sizeof *cursors);
    weft_status status = WEFT_OK;

    if (!cursors)
        return weft_fail(WEFT_ERR_SYSTEM, batches->windows->rank, "out of memory");
    for (size_t i = 0; i < count && status == WEFT_OK; i++)
        status = open_cursor(&batches[i], &cursors[i]);
    if (status == WEFT_OK)
        status = run_cursors(cursors, count);
    for (size_t i = 0; i < count && status != WEFT_OK; i++)
        weft_rma_proxy_cancel(batches[i].windows);
    for (size_t i = 0; i < count; i++)
        close_cursor(&cursors[i]);
    free(cursors);
    return status;
}
