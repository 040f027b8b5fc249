#include "comm/lifecycle/revoke.h"

#include "comm/group/group.h"
#include "monitor/monitor.h"
#include "weft/lifecycle.h"

void weft_revoke_calls(struct weft_comm *comm)
{
    if (!atomic_load(&comm->ready) || atomic_exchange(&comm->stopped, true))
        return;
    atomic_store(&comm->outcome, WEFT_OK);
    if (comm->monitor)
        weft_monitor_pause(comm->monitor, true);
    comm->executor->abort(comm);
}

weft_status weft_revoke_settle(struct weft_comm *comm)
{
    /* drain() would return at once on a failed rank. Revoked work is sure to end, so poll. */
    while (atomic_load(&comm->stopped) && comm->executor->is_busy(comm) &&
           !atomic_load(&comm->aborted))
        weft_comm_nap();
    if (atomic_load(&comm->stopped))
        return WEFT_OK;
    weft_status status = comm->executor->drain(comm);
    if (status == WEFT_OK || status != weft_connections_fault(comm->connections))
        return status;
    return weft_fail(status, comm->rank,
                     "the communicator has failed with calls still on the GPU: shrink it with "
                     "NCCL_SHRINK_ABORT");
}

static weft_status run_revoke(struct weft_comm *comm, struct weft_async_job *job)
{
    (void)job;
    WEFT_TRY(weft_comm_check_made(comm));
    /* Revoke again: weft_comm_revoke() could not if the rank's init was in this same group. */
    weft_revoke_calls(comm);
    return weft_revoke_settle(comm);
}

weft_status weft_comm_revoke(weft_handle handle)
{
    WEFT_FIND_COMM(comm, handle);
    if (atomic_load(&comm->finalized) || atomic_exchange(&comm->revoked, true))
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                         "the communicator has been revoked or finalized already");
    weft_revoke_calls(comm);
    weft_comm_interrupt(comm);
    return weft_group_run(handle, run_revoke);
}
