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

struct init {
    struct weft_comm *comm;
    pthread_t thread;
    bool started;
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
    *batch = *link ? *link : malloc(sizeof **batch);
    if (*batch && !*link) {
        **batch = (struct weft_batch){.comm = comm};
        *link = *batch;
        return WEFT_OK;
    }
    int rank = comm->rank;
    weft_comm_release(comm);
    return *batch ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
}

static void *run_init(void *argument)
{
    struct weft_comm *comm = argument;

    weft_comm_spoil(comm, weft_comm_connect(comm));
    return NULL;
}

/* Ranks wait for each other, so each but the last gets a thread. */
static weft_status run_inits(struct init *inits, size_t count)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i + 1 < count && status == WEFT_OK; i++) {
        status = weft_thread_start(&inits[i].thread, "weft-init", run_init, inits[i].comm);
        inits[i].started = status == WEFT_OK;
    }
    if (status == WEFT_OK)
        run_init(inits[count - 1].comm);
    for (size_t i = 0; i < count && status != WEFT_OK; i++)
        atomic_store(&inits[i].comm->aborted, 1);
    for (size_t i = 0; i < count; i++) {
        if (inits[i].started)
            pthread_join(inits[i].thread, NULL);
        if (status == WEFT_OK)
            status = atomic_load(&inits[i].comm->error);
    }
    return status;
}

static weft_status connect_all(const struct weft_batch *batches)
{
    size_t count = 0;

    for (const struct weft_batch *batch = batches; batch; batch = batch->next)
        count += batch->init;
    if (count == 0)
        return WEFT_OK;
    struct init *inits = calloc(count, sizeof *inits), *next = inits;
    if (!inits)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory");
    for (const struct weft_batch *batch = batches; batch; batch = batch->next)
        if (batch->init)
            next++->comm = batch->comm;
    weft_status status = run_inits(inits, count);
    free(inits);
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
