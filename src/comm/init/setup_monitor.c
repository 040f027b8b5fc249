/* The last stage of init: opens the control connections, and starts the monitor on them. */
#include "comm/init/setup.h"
#include "exec/gpu/gate.h"
#include "exec/gpu/lifecycle.h"
#include "monitor/monitor.h"
#include "rma/windows.h"

#include <stdlib.h>

static uint32_t unrecorded_progress(const void *context, int peer)
{
    const struct weft_comm *comm = context;

    return atomic_load(&comm->connections->waits_ended) +
           weft_windows_progress(comm->windows, peer);
}

static bool refresh_recorder(const void *context)
{
    const struct weft_comm *comm = context;

    return weft_gpu_refresh_recorder(comm->gpu);
}

static void on_tick(const void *context)
{
    const struct weft_comm *comm = context;

    if (comm->gpu)
        weft_gate_watch(comm->gpu);
}

static void on_peer_exit(const void *context, int peer)
{
    const struct weft_comm *comm = context;

    weft_net_note_exit(comm->connections->proxy->net, peer);
}

static bool is_link_closed(const void *context, int peer)
{
    const struct weft_comm *comm = context;

    return atomic_load(&comm->connections->proxy->remote.peers[peer].closed);
}

static bool has_failed_link(const void *context)
{
    const struct weft_comm *comm = context;

    return weft_net_has_failures(comm->connections->proxy->net);
}

static const char *link_failure(const void *context, int peer)
{
    const struct weft_comm *comm = context;

    return weft_net_failure(comm->connections->proxy->net, peer);
}

static struct weft_link_use take_link_use(const void *context)
{
    const struct weft_comm *comm = context;
    struct weft_link_meter *meter = &comm->connections->proxy->meter;

    return (struct weft_link_use){atomic_exchange(&meter->bytes, 0),
                                  atomic_exchange(&meter->peak_bytes_per_s, 0)};
}

static bool bypasses_sockets(const void *context)
{
    const struct weft_comm *comm = context;

    return weft_net_bypasses_sockets(comm->connections->proxy->net);
}

static struct weft_watched_rank subject_of(const struct weft_comm *comm)
{
    const struct weft_connections *connections = comm->connections;

    return (struct weft_watched_rank){
        .control = comm->control,
        .log_subject = comm->log_subject,
        .recorder = {.rank = comm->rank,
                     .nranks = comm->nranks,
                     .has_remote_peers = connections->proxy,
                     .neighbours = &connections->neighbours,
                     .host_flags = connections->inbox->host_flags,
                     .recorder = connections->recorder,
                     .launch_log = connections->launch_log},
        .error = &comm->error,
        .fingerprint = comm->fingerprint,
        .p2p_ops = &connections->p2p_op_count,
        .waited_ns = &connections->waited_ns,
        .on_gpu = comm->gpu,
        .waits_in_stream = comm->gpu && comm->gpu->limits.uses_stream_waits,
        .context = comm,
        .unrecorded_progress = unrecorded_progress,
        .refresh_recorder = refresh_recorder,
        .on_tick = on_tick,
        .on_peer_exit = on_peer_exit,
        .is_link_closed = is_link_closed,
        .has_failed_link = has_failed_link,
        .link_failure = link_failure,
        .take_link_use = take_link_use,
    };
}

weft_status weft_setup_monitor(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;
    struct weft_connections *connections = setup->connections;
    struct weft_control_self self = {.rank = comm->rank,
                                     .nranks = comm->nranks,
                                     .one_host = connections->tree.hosts == 1,
                                     .gpu_plus_one = comm->log_subject.gpu_plus_one,
                                     .excuses_silence =
                                         connections->proxy ? bypasses_sockets : NULL,
                                     .context = comm};
    struct weft_control_address own, *addresses = NULL;
    struct weft_control_user user = {0};

    WEFT_TRY(weft_control_open(&self, &own, &comm->control));
    struct weft_watched_rank subject = subject_of(comm);
    if (comm->nranks > 1)
        WEFT_TRY(weft_monitor_create(&subject, &user, &comm->monitor));
    weft_status status = WEFT_SETUP_ALLGATHER(setup, &own, &addresses);
    if (status != WEFT_OK) {
        free(addresses);
        weft_monitor_free(comm->monitor);
        comm->monitor = NULL;
        return status;
    }
    if (comm->monitor)
        comm->worker = weft_monitor_set_worker(comm->monitor, addresses, comm->worker);
    weft_control_start(comm->control, addresses, &user);
    if (connections->proxy)
        weft_net_keep_failures(connections->proxy->net);
    return WEFT_OK;
}
