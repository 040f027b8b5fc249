/*
 * A thread's open group. A call outside any group is a group of its own. At the end, a group's
 * inits run first, all at once; then its calls; then its finalizes and destroys.
 */
#include "comm/group.h"

#include "base/thread.h"
#include "comm/batch.h"
#include "comm/connect.h"
#include "exec/reaper.h"

#include <stdlib.h>

struct group {
    int depth;
    weft_status error;
    struct weft_batch *batches; /* in the order of their first calls */
};

/* What a group does to one rank. */
struct share {
    struct weft_batch batch;
    struct weft_task *tasks;
    pthread_t thread;
    bool started;
    weft_status status;
};

static _Thread_local struct group open_group;

void weft_group_start(void)
{
    open_group.depth++;
}

weft_status weft_group_note(weft_status status)
{
    if (open_group.depth > 0 && open_group.error == WEFT_OK)
        open_group.error = status;
    return status;
}

static weft_status batch_for(weft_handle handle, struct weft_batch **batch)
{
    struct weft_batch **link = &open_group.batches;
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    while (*link && (*link)->comm != comm)
        link = &(*link)->next;
    *batch = *link ? *link : malloc(sizeof(struct share));
    if (*batch && !*link) {
        *(struct share *)*batch = (struct share){.batch.comm = comm};
        *link = *batch;
        return WEFT_OK;
    }
    int rank = comm->rank;
    weft_comm_release(comm);
    return *batch ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
}

static void *run_share(void *argument)
{
    struct share *share = argument;
    struct weft_comm *comm = share->batch.comm;

    if (share->batch.init)
        share->status = weft_comm_spoil(comm, weft_comm_connect(comm));
    for (struct weft_task *task = share->tasks; task && !share->status; task = task->next)
        share->status = task->run(comm, task);
    return NULL;
}

/* Ranks wait for each other, so each but the last gets a thread. */
static weft_status connect_all(struct weft_batch *batches)
{
    weft_status status = WEFT_OK;
    struct share *last = NULL;

    for (struct weft_batch *batch = batches; batch && status == WEFT_OK; batch = batch->next) {
        if (!batch->init && !((struct share *)batch)->tasks)
            continue;
        if (last) {
            status = weft_thread_start(&last->thread, "weft-init", run_share, last);
            last->started = status == WEFT_OK;
        }
        last = (struct share *)batch;
    }
    if (last && status == WEFT_OK)
        run_share(last);
    for (struct weft_batch *batch = batches; batch && status != WEFT_OK; batch = batch->next)
        atomic_store(&batch->comm->aborted, 1);
    for (struct weft_batch *batch = batches; batch; batch = batch->next) {
        struct share *share = (struct share *)batch;

        if (share->started)
            pthread_join(share->thread, NULL);
        status = status != WEFT_OK ? status : share->status;
    }
    return status;
}

/* Runs even when the rest of the group failed: the program will not ask again. */
static weft_status wind_up(struct weft_batch *batch, weft_status group_status)
{
    weft_status status = WEFT_OK;

    if (batch->init && !atomic_load(&batch->comm->ready))
        weft_comm_spoil(batch->comm, group_status);
    if (batch->finalize || batch->destroy)
        status = weft_comm_drain(batch->comm, batch->destroy);
    if (batch->destroy)
        weft_comm_close(batch->comm);
    for (struct weft_task *task = ((struct share *)batch)->tasks, *next; task; task = next) {
        next = task->next;
        free(task);
    }
    weft_batch_free(batch);
    return status;
}

weft_status weft_group_end(void)
{
    if (open_group.depth == 0)
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK, "GroupEnd has no GroupStart on this thread");
    if (--open_group.depth > 0)
        return WEFT_OK;
    struct group group = open_group;
    weft_status status = group.error;
    bool destroyed = false;

    open_group = (struct group){0};
    if (status == WEFT_OK)
        status = connect_all(group.batches);
    if (status == WEFT_OK)
        status = weft_batches_run(group.batches);
    while (group.batches) {
        struct weft_batch *batch = group.batches;

        group.batches = batch->next;
        destroyed |= batch->destroy;
        weft_status wound = wind_up(batch, status);
        status = status != WEFT_OK ? status : wound;
    }
    if (destroyed)
        weft_reaper_settle();
    return status;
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
    struct weft_batch *batch = NULL;

    weft_group_start();
    weft_status status = batch_for(handle, &batch);
    return end_call(status != WEFT_OK ? status : weft_batch_add(batch, call));
}

static weft_status end_life(weft_handle handle, bool destroy)
{
    struct weft_batch *batch = NULL;

    weft_group_start();
    weft_status status = batch_for(handle, &batch);
    if (status == WEFT_OK)
        *(destroy ? &batch->destroy : &batch->finalize) = true;
    return end_call(status);
}

weft_status weft_comm_finalize(weft_handle handle)
{
    return end_life(handle, false);
}

weft_status weft_comm_destroy(weft_handle handle)
{
    return end_life(handle, true);
}

weft_status weft_group_init(weft_handle handle)
{
    struct weft_batch *batch = NULL;

    weft_group_start();
    weft_status status = batch_for(handle, &batch);
    if (status == WEFT_OK)
        batch->init = true;
    return end_call(status);
}

weft_status weft_group_defer(weft_handle handle, struct weft_task *task)
{
    struct weft_batch *batch = NULL;

    weft_group_start();
    weft_status status = batch_for(handle, &batch);
    if (status == WEFT_OK) {
        struct weft_task **link = &((struct share *)batch)->tasks;

        while (*link)
            link = &(*link)->next;
        task->next = NULL;
        *link = task;
    } else {
        free(task);
    }
    return end_call(status);
}
