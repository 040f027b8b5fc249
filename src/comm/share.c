#include "comm/share.h"

#include "base/thread.h"
#include "comm/connect.h"
#include "exec/reaper.h"

#include <stdlib.h>

static void count_in(struct weft_share *share)
{
    share->counted = true;
    atomic_fetch_add(&share->batch.comm->busy, 1);
}

static void *prepare(void *argument)
{
    struct weft_share *share = argument;
    struct weft_comm *comm = share->batch.comm;

    if (share->batch.init)
        share->status = weft_comm_spoil(comm, weft_comm_connect(comm, NULL));
    for (struct weft_task *task = share->tasks; task && share->status == WEFT_OK; task = task->next)
        share->status = task->run(comm, task);
    return NULL;
}

/* Those that have a thread would wait for those that have none. */
static void give_up(struct weft_share *shares)
{
    for (struct weft_share *share = shares; share; share = weft_share_next(share))
        if (share->has_thread)
            weft_comm_halt(share->batch.comm);
}

/* Ranks wait for each other, so each but the last gets a thread. */
weft_status weft_shares_prepare(struct weft_share *shares)
{
    weft_status status = WEFT_OK;
    struct weft_share *last = NULL;

    for (struct weft_share *share = shares; share; share = weft_share_next(share)) {
        if (!share->batch.init && !share->tasks)
            continue;
        if (last && status == WEFT_OK) {
            status = weft_thread_start(&last->thread, "weft-group", prepare, last);
            last->has_thread = status == WEFT_OK;
        }
        count_in(last = share);
    }
    if (!last)
        return WEFT_OK;
    if (status == WEFT_OK)
        prepare(last);
    else
        give_up(shares);
    for (struct weft_share *share = shares; share; share = weft_share_next(share)) {
        if (share->has_thread)
            pthread_join(share->thread, NULL);
        if (status == WEFT_OK)
            status = share->status;
    }
    return status;
}

static weft_status conclude(struct weft_share *share, weft_status status)
{
    struct weft_comm *comm = share->batch.comm;

    if (share->batch.init && !atomic_load(&comm->ready))
        weft_comm_spoil(comm, status);
    while (share->tasks) {
        struct weft_task *task = share->tasks;

        share->tasks = task->next;
        weft_task_free(comm, task, status);
    }
    weft_status drained = share->batch.finalize ? weft_comm_drain(comm) : WEFT_OK;
    return status != WEFT_OK ? status : drained;
}

weft_status weft_shares_finish(struct weft_share *shares, weft_status group_status)
{
    weft_status status = group_status;
    bool destroyed = false;

    for (struct weft_share *share = shares, *next; share; share = next) {
        weft_status concluded = conclude(share, group_status);

        if (share->counted)
            atomic_fetch_sub(&share->batch.comm->busy, 1);
        weft_status ended = share->batch.destroy ? weft_comm_end(share->batch.comm) : WEFT_OK;
        if (status == WEFT_OK)
            status = concluded != WEFT_OK ? concluded : ended;
        destroyed |= share->batch.destroy;
        next = weft_share_next(share);
        weft_batch_free(&share->batch);
    }
    if (destroyed)
        weft_reaper_settle();
    return status;
}

/* A call may be on the thread's own stream, or in its capture, so no other thread can make it. */
bool weft_shares_can_detach(const struct weft_share *shares)
{
    for (const struct weft_share *share = shares; share; share = weft_share_next(share))
        if (!share->batch.comm->options.nonblocking || share->waits)
            return false;
    return shares != NULL;
}

static void *run_detached(void *argument)
{
    struct weft_share *share = argument;
    struct weft_comm *comm = share->batch.comm;

    if (share->status == WEFT_OK)
        prepare(share);
    /* Whoever sees that the rank is no longer busy also sees the outcome, and a child's handle. */
    atomic_store(&comm->outcome, conclude(share, share->status));
    atomic_fetch_sub(&comm->busy, 1);
    weft_batch_free(&share->batch);
    return NULL;
}

weft_status weft_shares_detach(struct weft_share *shares)
{
    weft_status status = WEFT_OK;

    for (struct weft_share *share = shares, *next; share; share = next) {
        next = weft_share_next(share);
        count_in(share);
        if (status == WEFT_OK)
            status = weft_thread_start(NULL, "weft-group", run_detached, share);
        if (status != WEFT_OK) {
            share->status = status;
            run_detached(share);
        }
    }
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}

void weft_task_free(struct weft_comm *comm, struct weft_task *task, weft_status status)
{
    if (task->finish)
        task->finish(comm, task, status);
    free(task);
}
