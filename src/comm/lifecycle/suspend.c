/*
 * Suspend and resume. After each step the ranks tell each other how it went, so all end up in the
 * same state, and a step that fails on one rank can be tried again.
 */
#include "base/bytes.h"
#include "comm/group/group.h"
#include "control/control.h"
#include "monitor/monitor.h"
#include "transport/local/inbox_suspend.h"
#include "weft/lifecycle.h"

#include <stdlib.h>

/* What each rank tells all others after a step. */
struct report {
    unsigned char status[4];
    unsigned char surplus[4]; /* slices sent less slices received, on all the rank's links */
    struct weft_fd_exchange_name name;
};

/* One rank's state during one ncclCommSuspend or ncclCommResume. */
struct transition {
    struct weft_comm *comm;
    struct weft_inbox *inbox;
    struct report own, *all;
};

/* All-gathers `status`, the result of this rank's step, and fails if any rank's step did. */
static weft_status agree(struct transition *transition, weft_status status)
{
    struct weft_comm *comm = transition->comm;

    weft_put32(transition->own.status, status);
    weft_status told =
        weft_control_allgather(comm->control, WEFT_TOPIC_SUSPEND, &transition->own, transition->all,
                               sizeof transition->own, &comm->aborted);
    WEFT_TRY(status);
    WEFT_TRY(told);
    for (int rank = 0; rank < comm->nranks; rank++)
        if (weft_get32(transition->all[rank].status) != WEFT_OK)
            return weft_fail(WEFT_ERR_REMOTE, comm->rank,
                             "rank %d failed to %s the communicator; see its own output", rank,
                             atomic_load(&comm->suspended) ? "resume" : "suspend");
    return WEFT_OK;
}

static weft_status count_unread(struct transition *transition)
{
    uint32_t surplus = 0;

    WEFT_TRY(transition->comm->executor->count_unread(transition->comm, &surplus));
    weft_put32(transition->own.surplus, surplus);
    return WEFT_OK;
}

/* No link delivers more than was sent, so the surpluses cancel only if every inbox is empty. */
static weft_status check_inboxes_empty(const struct transition *transition)
{
    uint32_t unread = 0;

    for (int rank = 0; rank < transition->comm->nranks; rank++)
        unread += weft_get32(transition->all[rank].surplus);
    if (unread)
        return weft_fail(WEFT_ERR_USAGE, transition->comm->rank,
                         "cannot suspend: some data was sent but has not been received, and would "
                         "be lost; make the matching calls first");
    return WEFT_OK;
}

static weft_status set_inbox_aside(const struct transition *transition)
{
    WEFT_TRY(weft_inbox_suspend_save(transition->inbox, transition->comm->copy_stream));
    return transition->comm->executor->suspend(transition->comm);
}

static weft_status suspend(struct transition *transition)
{
    struct weft_comm *comm = transition->comm;

    WEFT_TRY(weft_comm_check_usable(comm));
    WEFT_TRY(agree(transition, count_unread(transition)));
    WEFT_TRY(check_inboxes_empty(transition));
    weft_status status = agree(transition, set_inbox_aside(transition));
    if (status != WEFT_OK) {
        comm->executor->resume(comm);
        return status;
    }
    atomic_store(&comm->suspended, true);
    if (comm->monitor)
        weft_monitor_pause(comm->monitor, true);
    weft_inbox_suspend_release(transition->inbox);
    /* Our inbox's memory is freed only when the peers have unmapped it too, so wait for them. */
    return agree(transition, WEFT_OK);
}

static weft_status relink(const struct transition *transition)
{
    const struct weft_neighbours *neighbours = &transition->comm->connections->neighbours;

    for (int position = 0; position < neighbours->local; position++) {
        int rank = neighbours->rank[position];

        WEFT_TRY(weft_inbox_suspend_relink(transition->inbox, position, rank,
                                           &transition->all[rank].name));
    }
    return WEFT_OK;
}

static weft_status resume(struct transition *transition)
{
    struct weft_comm *comm = transition->comm;

    WEFT_TRY(weft_comm_check_healthy(comm));
    if (!atomic_load(&comm->suspended) || atomic_load(&comm->stopped))
        return weft_fail(WEFT_ERR_USAGE, comm->rank, "cannot resume: the communicator %s",
                         atomic_load(&comm->stopped) ? "has been revoked" : "is not suspended");
    weft_status status =
        agree(transition, weft_inbox_suspend_restore(transition->inbox, comm->copy_stream,
                                                     &transition->own.name));
    if (status == WEFT_OK)
        status = agree(transition, relink(transition));
    weft_inbox_stop_serving(transition->inbox);
    if (status != WEFT_OK) {
        weft_inbox_suspend_release(transition->inbox);
        return status;
    }
    atomic_store(&comm->suspended, false);
    if (comm->monitor)
        weft_monitor_pause(comm->monitor, false);
    return weft_comm_set_async_error(comm, comm->executor->resume(comm));
}

static weft_status run_steps_on_gpu(struct transition *transition,
                                    weft_status (*steps)(struct transition *))
{
    CUstreamCaptureMode saved;

    WEFT_TRY(weft_device_enter(transition->comm->rank, transition->comm->device, &saved));
    weft_status status = steps(transition);
    weft_device_leave(saved);
    return status;
}

static weft_status run_steps(struct weft_comm *comm, weft_status (*steps)(struct transition *))
{
    WEFT_TRY(weft_comm_check_made(comm));
    struct transition transition = {.comm = comm,
                                    .inbox = comm->connections->inbox,
                                    .all = malloc((size_t)comm->nranks * sizeof *transition.all)};
    if (!transition.all)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    weft_status status = comm->device ? run_steps_on_gpu(&transition, steps) : steps(&transition);
    free(transition.all);
    return status;
}

static weft_status run_suspend(struct weft_comm *comm, struct weft_async_job *job)
{
    (void)job;
    return run_steps(comm, suspend);
}

static weft_status run_resume(struct weft_comm *comm, struct weft_async_job *job)
{
    (void)job;
    return run_steps(comm, resume);
}

weft_status weft_comm_suspend(weft_handle handle)
{
    return weft_group_run(handle, run_suspend);
}

weft_status weft_comm_resume(weft_handle handle)
{
    return weft_group_run(handle, run_resume);
}
