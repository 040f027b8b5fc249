/* The entry points that report on a communicator: its size, error, device and memory. */
#include "comm/comm.h"
#include "transport/local/inbox_suspend.h"
#include "weft/lifecycle.h"

static weft_status state_of(const struct weft_comm *comm)
{
    if (weft_comm_is_in_progress(comm))
        return WEFT_IN_PROGRESS;
    weft_status error = atomic_load(&comm->stopped) ? WEFT_OK : weft_comm_error(comm);
    return error != WEFT_OK ? error : atomic_load(&comm->outcome);
}

static struct weft_comm_info info_of(const struct weft_comm *comm)
{
    return (struct weft_comm_info){.rank = comm->rank,
                                   .nranks = comm->nranks,
                                   .device = comm->device ? comm->device->ordinal : -1,
                                   .error = state_of(comm),
                                   .fingerprint =
                                       atomic_load(&comm->ready) ? comm->fingerprint : 0};
}

weft_status weft_comm_query(weft_handle handle, struct weft_comm_info *info)
{
    WEFT_FIND_COMM(comm, handle);
    *info = info_of(comm);
    return WEFT_OK;
}

weft_status weft_comm_poll(weft_handle handle, struct weft_comm_info *info)
{
    WEFT_FIND_COMM(comm, handle);
    *info = info_of(comm);
    weft_comm_restore_last_error(comm, info->error);
    return WEFT_OK;
}

/* The region's size, or 0 if the rank is on a GPU and the region is host memory. */
static size_t region_bytes(const struct weft_comm *comm, const struct weft_region *region)
{
    return region && (region->allocation || !comm->device) ? region->bytes : 0;
}

static size_t lasting_bytes(const struct weft_comm *comm)
{
    const struct weft_connections *connections = comm->connections;
    size_t bytes = comm->executor->state_bytes(comm);

    if (connections->proxy)
        bytes += region_bytes(comm, connections->proxy->remote.inbox.region) +
                 region_bytes(comm, connections->proxy->remote.outbox.region);
    for (const struct weft_rail_outbox *box =
             connections->proxy ? connections->proxy->remote.rail_outboxes : NULL;
         box; box = box->next)
        bytes += region_bytes(comm, box->memory.region);
    return bytes;
}

weft_status weft_comm_describe(weft_handle handle, struct weft_comm_properties *facts)
{
    WEFT_FIND_COMM(comm, handle);
    if (!atomic_load(&comm->ready)) {
        WEFT_TRY(weft_comm_check_idle(comm));
        WEFT_TRY(weft_comm_check_made(comm));
    }
    *facts = (struct weft_comm_properties){
        .info = info_of(comm),
        .nvml_index = comm->log_subject.gpu_plus_one - 1,
        .suspended = atomic_load(&comm->suspended),
        .releasable_bytes = weft_inbox_suspend_bytes(comm->connections->inbox),
        .lasting_bytes = lasting_bytes(comm),
    };
    return WEFT_OK;
}
