/*
 * A thread's open group. A call outside any group is a group of its own. At the end, a group's
 * inits and async jobs run first, all ranks at once; then its calls; then its finalizes and
 * destroys.
 */
#include "comm/group/group.h"

#include "comm/group/group_end.h"
#include "comm/group/planning.h"
#include "comm/group/profiling.h"

#include <stdlib.h>

struct group {
    int depth;
    weft_status error;
    struct weft_rank_work *entries; /* in the order of the ranks' first calls */
};

static _Thread_local struct group open_group;

void weft_group_start(void)
{
    open_group.depth++;
}

weft_status weft_group_set_error(weft_status status)
{
    if (open_group.depth > 0 && open_group.error == WEFT_OK && status != WEFT_IN_PROGRESS)
        open_group.error = status;
    return status;
}

/* Finds or makes the rank's entry. Takes over the caller's reference to `comm`. */
static weft_status entry_of(struct weft_comm *comm, struct weft_rank_work **entry)
{
    struct weft_rank_work **link = &open_group.entries;

    while (*link && (*link)->comm != comm)
        link = &(*link)->next;
    *entry = *link ? *link : malloc(sizeof **entry);
    if (*entry && !*link) {
        **entry = (struct weft_rank_work){.comm = comm};
        *link = *entry;
        return WEFT_OK;
    }
    int rank = comm->rank;
    weft_comm_release(comm);
    return *entry ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
}

static weft_status entry_for(weft_handle handle, struct weft_rank_work **entry)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    return entry_of(comm, entry);
}

static weft_status idle_entry_for(weft_handle handle, struct weft_rank_work **entry)
{
    WEFT_TRY(entry_for(handle, entry));
    return weft_comm_check_idle((*entry)->comm);
}

/* The group's ranks work in parallel, so the estimate is that of the slowest. */
static weft_status estimate(const struct weft_rank_work *entries, float *microseconds)
{
    *microseconds = 0;
    for (const struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        if (entry->call_count == 0)
            continue;
        WEFT_TRY(weft_comm_check_usable(entry->comm));
        float own =
            weft_planning_estimate(entry->comm->connections, entry->calls, entry->call_count);
        *microseconds = own > *microseconds ? own : *microseconds;
    }
    return WEFT_OK;
}

/* If `microseconds` is not NULL, the calls are only timed by the cost model, and not run. */
static weft_status end_group(float *microseconds)
{
    if (open_group.depth == 0)
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK, "GroupEnd has no GroupStart on this thread");
    if (--open_group.depth > 0)
        return WEFT_OK;
    struct weft_rank_work *entries = open_group.entries;
    weft_status status = open_group.error;

    open_group = (struct group){0};
    if (status == WEFT_OK && !microseconds && weft_group_can_detach(entries))
        return weft_group_detach(entries);
    if (status == WEFT_OK)
        status = weft_group_run_async_jobs(entries);
    if (status == WEFT_OK)
        status = microseconds ? estimate(entries, microseconds) : weft_group_run_calls(entries);
    return weft_group_finish(entries, status);
}

weft_status weft_group_end(void)
{
    return end_group(NULL);
}

weft_status weft_group_simulate(float *microseconds)
{
    return end_group(microseconds);
}

weft_status weft_group_end_call(weft_status status)
{
    weft_group_set_error(status);
    weft_status ended = weft_group_end();
    return status != WEFT_OK ? status : ended;
}

/* Finds the rank's entry, and keeps it on this thread, whose default stream a call may be using. */
static weft_status entry_for_call(struct weft_comm *comm, struct weft_rank_work **entry)
{
    WEFT_TRY(entry_of(comm, entry));
    WEFT_TRY(weft_comm_check_idle((*entry)->comm));
    (*entry)->blocks = true;
    return WEFT_OK;
}

weft_status weft_group_work_for_call(weft_handle handle, struct weft_rank_work **entry)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    return entry_for_call(comm, entry);
}

weft_status weft_submit(weft_handle handle, const struct weft_call *call)
{
    struct weft_comm *comm = NULL;
    struct weft_rank_work *entry = NULL;
    weft_status status = weft_comm_find(handle, &comm);

    if (status == WEFT_OK && open_group.depth == 0 && atomic_load(&comm->ready) &&
        comm->executor->try_fast_path && comm->executor->try_fast_path(comm, call, &status)) {
        weft_comm_release(comm);
        return status;
    }
    weft_group_start();
    if (status == WEFT_OK)
        status = entry_for_call(comm, &entry);
    if (status == WEFT_OK)
        status = weft_rank_work_add_call(entry, call);
    if (status == WEFT_OK && comm->profiler)
        status = weft_profiling_add_calls(entry, open_group.depth);
    return weft_group_end_call(status);
}

static weft_status add_finalize(weft_handle handle)
{
    struct weft_rank_work *entry = NULL;

    WEFT_TRY(idle_entry_for(handle, &entry));
    if (atomic_load(&entry->comm->revoked))
        return weft_fail(WEFT_ERR_ARGUMENT, entry->comm->rank,
                         "a revoked communicator cannot be finalized: destroy it");
    entry->finalize = true;
    return WEFT_OK;
}

weft_status weft_comm_finalize(weft_handle handle)
{
    weft_group_start();
    return weft_group_end_call(add_finalize(handle));
}

weft_status weft_comm_destroy(weft_handle handle)
{
    struct weft_rank_work *entry = NULL;

    if (weft_comm_is_inherited(handle))
        return WEFT_OK;
    weft_group_start();
    weft_status status = entry_for(handle, &entry);
    if (status == WEFT_OK)
        entry->destroy = entry->blocks = true;
    return weft_group_end_call(status);
}

weft_status weft_group_init(weft_handle handle)
{
    struct weft_rank_work *entry = NULL;

    weft_group_start();
    weft_status status = entry_for(handle, &entry);
    if (status == WEFT_OK) {
        entry->init = true;
        entry->blocks |= entry->comm->options.init_waits;
    }
    return weft_group_end_call(status);
}

weft_status weft_group_defer(weft_handle handle, struct weft_async_job *job)
{
    struct weft_rank_work *entry = NULL;

    weft_group_start();
    weft_status status = idle_entry_for(handle, &entry);
    if (status != WEFT_OK) {
        weft_async_job_free(NULL, job, status);
        return weft_group_end_call(status);
    }
    struct weft_async_job **link = &entry->jobs;
    while (*link)
        link = &(*link)->next;
    job->next = NULL;
    *link = job;
    entry->blocks |= job->blocks;
    return weft_group_end_call(WEFT_OK);
}

weft_status weft_group_run(weft_handle handle,
                           weft_status (*run)(struct weft_comm *comm, struct weft_async_job *job))
{
    struct weft_async_job *job = calloc(1, sizeof *job);

    if (!job)
        return weft_group_set_error(weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory"));
    job->run = run;
    return weft_group_defer(handle, job);
}
