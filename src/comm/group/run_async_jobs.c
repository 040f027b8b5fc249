/* Runs a group's inits, async jobs, finalizes and destroys, all of which block on other ranks. */
#include "base/thread.h"
#include "comm/group/group_end.h"
#include "comm/init/run_setup.h"
#include "exec/gpu/background_call.h"

#include <stdlib.h>

static void prepare(struct weft_rank_work *entry)
{
    struct weft_comm *comm = entry->comm;

    weft_comm_set_log_subject(comm);
    if (entry->init)
        entry->status = weft_comm_set_async_error(comm, weft_comm_connect(comm, NULL));
    for (struct weft_async_job *job = entry->jobs; job && entry->status == WEFT_OK; job = job->next)
        entry->status = job->run(comm, job);
}

/*
 * weft_comm_interrupt() waits for `busy` to reach 0. Each rank lowers its own count as soon as it
 * is done, so that interrupting one rank never waits for another rank of the group.
 */
static void *prepare_while_busy(void *argument)
{
    struct weft_rank_work *entry = argument;

    atomic_fetch_add(&entry->comm->busy, 1);
    prepare(entry);
    atomic_fetch_sub(&entry->comm->busy, 1);
    return NULL;
}

/* If one rank's thread cannot start, the others are aborted, or they would wait for it for ever. */
static void abort_started(struct weft_rank_work *entries)
{
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (entry->has_thread)
            weft_comm_abort_calls(entry->comm);
}

/* The ranks may wait for each other, so each gets a thread. The last uses the calling thread. */
weft_status weft_group_run_async_jobs(struct weft_rank_work *entries)
{
    weft_status status = WEFT_OK;
    struct weft_rank_work *last = NULL;

    for (struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        if (!entry->init && !entry->jobs)
            continue;
        if (last && status == WEFT_OK) {
            status = weft_thread_start(&last->thread, "weft-group", prepare_while_busy, last);
            last->has_thread = status == WEFT_OK;
        }
        last = entry;
    }
    if (!last)
        return WEFT_OK;
    if (status == WEFT_OK)
        prepare_while_busy(last);
    else
        abort_started(entries);
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        if (entry->has_thread)
            pthread_join(entry->thread, NULL);
        if (status == WEFT_OK)
            status = entry->status;
    }
    return status;
}

static weft_status conclude(struct weft_rank_work *entry, weft_status status)
{
    struct weft_comm *comm = entry->comm;

    weft_comm_set_log_subject(comm);
    if (entry->init && !atomic_load(&comm->ready))
        weft_comm_set_async_error(comm, status);
    while (entry->jobs) {
        struct weft_async_job *job = entry->jobs;

        entry->jobs = job->next;
        weft_async_job_free(comm, job, status);
    }
    weft_status drained = entry->finalize ? weft_comm_drain(comm) : WEFT_OK;
    return status != WEFT_OK ? status : drained;
}

weft_status weft_group_finish(struct weft_rank_work *entries, weft_status group_status)
{
    weft_status status = group_status;
    bool destroyed = false;

    for (struct weft_rank_work *entry = entries, *next; entry; entry = next) {
        weft_status concluded = conclude(entry, group_status);
        weft_status ended = entry->destroy ? weft_comm_end(entry->comm) : WEFT_OK;

        if (status == WEFT_OK)
            status = concluded != WEFT_OK ? concluded : ended;
        destroyed |= entry->destroy;
        next = entry->next;
        weft_rank_work_free(entry);
    }
    if (destroyed)
        weft_background_call_settle();
    return status;
}

bool weft_group_can_detach(const struct weft_rank_work *entries)
{
    for (const struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (!entry->comm->options.nonblocking || entry->blocks)
            return false;
    return entries != NULL;
}

static void *run_detached(void *argument)
{
    struct weft_rank_work *entry = argument;
    struct weft_comm *comm = entry->comm;

    if (entry->status == WEFT_OK)
        prepare(entry);
    /* Lower `busy` last: a thread that polls must then see `outcome` and any new child's handle. */
    atomic_store(&comm->outcome, conclude(entry, entry->status));
    atomic_fetch_add(&comm->references, 1);
    weft_rank_work_free(entry);
    weft_comm_release_busy(comm);
    return NULL;
}

weft_status weft_group_detach(struct weft_rank_work *entries)
{
    weft_status status = WEFT_OK;

    for (struct weft_rank_work *entry = entries, *next; entry; entry = next) {
        next = entry->next;
        atomic_fetch_add(&entry->comm->busy, 1);
        if (status == WEFT_OK)
            status = weft_thread_start(NULL, "weft-group", run_detached, entry);
        if (status != WEFT_OK) {
            entry->status = status;
            run_detached(entry);
        }
    }
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}
