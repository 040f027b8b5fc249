/*
 * A thread's open group. A call outside any group is a group of its own. At the end, a group's
 * inits and tasks run first, all ranks at once; then its calls; then its finalizes and destroys.
 */
#include "comm/group.h"

#include "comm/planning.h"
#include "comm/share.h"

#include <stdlib.h>

struct group {
    int depth;
    weft_status error;
    struct weft_batch *batches; /* each starts a share; in the order of their first calls */
};

static _Thread_local struct group open_group;

void weft_group_start(void)
{
    open_group.depth++;
}

weft_status weft_group_note(weft_status status)
{
    if (open_group.depth > 0 && open_group.error == WEFT_OK && status != WEFT_IN_PROGRESS)
        open_group.error = status;
    return status;
}

static weft_status share_for(weft_handle handle, struct weft_share **share)
{
    struct weft_batch **link = &open_group.batches;
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    while (*link && (*link)->comm != comm)
        link = &(*link)->next;
    *share = *link ? (struct weft_share *)*link : malloc(sizeof **share);
    if (*share && !*link) {
        **share = (struct weft_share){.batch.comm = comm};
        *link = &(*share)->batch;
        return WEFT_OK;
    }
    int rank = comm->rank;
    weft_comm_release(comm);
    return *share ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
}

static weft_status idle_share_for(weft_handle handle, struct weft_share **share)
{
    WEFT_TRY(share_for(handle, share));
    return weft_comm_check_idle((*share)->batch.comm);
}

/* The ranks work side by side, so the slowest sets the time. */
static weft_status estimate(const struct weft_batch *batches, float *microseconds)
{
    *microseconds = 0;
    for (const struct weft_batch *batch = batches; batch; batch = batch->next) {
        if (batch->call_count == 0)
            continue;
        WEFT_TRY(weft_comm_check_usable(batch->comm));
        float own =
            weft_planning_estimate(weft_comm_wiring(batch->comm), batch->calls, batch->call_count);
        *microseconds = own > *microseconds ? own : *microseconds;
    }
    return WEFT_OK;
}

/* With `microseconds`, the calls are not made. */
static weft_status end_group(float *microseconds)
{
    if (open_group.depth == 0)
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK, "GroupEnd has no GroupStart on this thread");
    if (--open_group.depth > 0)
        return WEFT_OK;
    struct weft_batch *batches = open_group.batches;
    struct weft_share *shares = (struct weft_share *)batches;
    weft_status status = open_group.error;

    open_group = (struct group){0};
    if (status == WEFT_OK && !microseconds && weft_shares_can_detach(shares))
        return weft_shares_detach(shares);
    if (status == WEFT_OK)
        status = weft_shares_prepare(shares);
    if (status == WEFT_OK)
        status = microseconds ? estimate(batches, microseconds) : weft_batches_run(batches);
    return weft_shares_finish(shares, status);
}

weft_status weft_group_end(void)
{
    return end_group(NULL);
}

weft_status weft_group_simulate(float *microseconds)
{
    return end_group(microseconds);
}

/* Ends the group that a call opened around itself. */
static weft_status end_call(weft_status status)
{
    weft_group_note(status);
    weft_status ended = weft_group_end();
    return status != WEFT_OK ? status : ended;
}

weft_status weft_submit(weft_handle handle, const struct weft_call *call)
{
    struct weft_share *share = NULL;

    weft_group_start();
    weft_status status = idle_share_for(handle, &share);
    if (status != WEFT_OK)
        return end_call(status);
    share->waits = true;
    return end_call(weft_batch_add(&share->batch, call));
}

static weft_status add_finalize(weft_handle handle)
{
    struct weft_share *share = NULL;

    WEFT_TRY(idle_share_for(handle, &share));
    if (atomic_load(&share->batch.comm->revoked))
        return weft_fail(WEFT_ERR_ARGUMENT, share->batch.comm->rank,
                         "a revoked communicator cannot be finalized: destroy it");
    share->batch.finalize = true;
    return WEFT_OK;
}

weft_status weft_comm_finalize(weft_handle handle)
{
    weft_group_start();
    return end_call(add_finalize(handle));
}

weft_status weft_comm_destroy(weft_handle handle)
{
    struct weft_share *share = NULL;

    if (weft_comm_is_inherited(handle))
        return WEFT_OK;
    weft_group_start();
    weft_status status = share_for(handle, &share);
    if (status == WEFT_OK)
        share->batch.destroy = share->waits = true;
    return end_call(status);
}

weft_status weft_group_init(weft_handle handle)
{
    struct weft_share *share = NULL;

    weft_group_start();
    weft_status status = share_for(handle, &share);
    if (status == WEFT_OK) {
        share->batch.init = true;
        share->waits |= share->batch.comm->options.init_waits;
    }
    return end_call(status);
}

weft_status weft_group_defer(weft_handle handle, struct weft_task *task)
{
    struct weft_share *share = NULL;

    weft_group_start();
    weft_status status = idle_share_for(handle, &share);
    if (status != WEFT_OK) {
        weft_task_free(NULL, task, status);
        return end_call(status);
    }
    struct weft_task **link = &share->tasks;
    while (*link)
        link = &(*link)->next;
    task->next = NULL;
    *link = task;
    share->waits |= task->waits;
    return end_call(WEFT_OK);
}

weft_status weft_group_run(weft_handle handle,
                           weft_status (*run)(struct weft_comm *comm, struct weft_task *task))
{
    struct weft_task *task = calloc(1, sizeof *task);

    if (!task)
        return weft_group_note(weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory"));
    task->run = run;
    return weft_group_defer(handle, task);
}
