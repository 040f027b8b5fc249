#include "comm/init/run_setup.h"

#include "bootstrap/bootstrap.h"
#include "comm/init/setup.h"
#include "control/control.h"
#include "profiler/profiler.h"

#include <stdio.h>
#include <stdlib.h>

static void log_init(const struct weft_comm *comm)
{
    const struct weft_connections *connections = comm->connections;
    const struct weft_inbox *inbox = connections->inbox;
    char transports[160] = "", executor[128];
    size_t length = 0;

    for (weft_transport transport = 0; transport < WEFT_TRANSPORT_COUNT; transport++)
        for (int peer = 0; peer < inbox->params.count; peer++)
            if (peer != inbox->params.position && inbox->peers[peer].transport == transport) {
                length += (size_t)snprintf(transports + length, sizeof transports - length, ", %s",
                                           weft_transport_names[transport]);
                break;
            }
    if (connections->proxy)
        snprintf(transports + length, sizeof transports - length, ", %s",
                 weft_net_describe(connections->proxy->net));
    comm->executor->describe(comm, executor, sizeof executor);
    weft_log_info(comm->rank, "communicator of %d ranks on %s, transports %s", comm->nranks,
                  executor, transports[0] ? transports + 2 : "none");
}

/* The executor owns the connections from the start, so its destroy() cleans up after any stage. */
static weft_status create_executor(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;
    size_t row = 0;

    while (row + 1 < WEFT_EXECUTOR_ROWS && weft_executors[row]->for_gpu != (comm->device != NULL))
        row++;
    comm->connections = setup->connections = calloc(1, sizeof *comm->connections);
    if (!comm->connections || !weft_executors[row]->create(comm)) {
        free(comm->connections);
        comm->connections = NULL;
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    }
    comm->connections->rank = comm->rank;
    comm->executor = weft_executors[row];
    return WEFT_OK;
}

static weft_status connect_ranks(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;
    struct weft_peer_info own;
    CUstreamCaptureMode saved;

    if (setup->bootstrap) {
        weft_bootstrap_instance(setup->bootstrap, &setup->instance);
        comm->on_loopback = weft_bootstrap_is_local(setup->bootstrap);
    }
    WEFT_TRY(weft_peer_info_make(comm, &own));
    WEFT_TRY(WEFT_SETUP_ALLGATHER(setup, &own, &setup->peers.of));
    WEFT_TRY(weft_peer_infos_check(&setup->peers, comm->rank));
    comm->fingerprint = setup->peers.of[0].nonce;
    comm->log_subject = comm->first_log_subject;
    comm->log_subject.hash = (uint32_t)comm->fingerprint;
    weft_log_set_subject(&comm->log_subject);
    WEFT_TRY(create_executor(setup));
    if (!comm->device)
        return comm->executor->connect(setup);
    WEFT_TRY(weft_device_enter(comm->rank, comm->device, &saved));
    weft_status status = comm->executor->connect(setup);
    weft_device_leave(saved);
    return status;
}

/* The bootstrap cannot see a rank die before it has joined, but the parent's control can. */
static weft_status check_members(const void *context)
{
    const struct weft_parent_members *members = context;

    return weft_control_check(members->parent->control, members->members, members->count);
}

weft_status weft_comm_connect(struct weft_comm *comm, const struct weft_parent_members *members)
{
    struct weft_caller caller = {.rank = comm->rank,
                                 .cancel = &comm->aborted,
                                 .check = members ? check_members : NULL,
                                 .context = members};
    struct weft_setup setup = {.comm = comm, .peers.count = comm->nranks};

    weft_comm_set_log_subject(comm);
    comm->worker = members ? members->parent->worker : -1;
    /* PyTorch makes one-rank communicators from an ID that it never initialised. */
    if (comm->nranks == 1)
        weft_bootstrap_retire_id(&comm->id);
    else
        WEFT_TRY(weft_bootstrap_join(&comm->id, &caller, comm->nranks, &setup.bootstrap));
    weft_status status = connect_ranks(&setup);
    if (status == WEFT_OK)
        status = weft_setup_monitor(&setup);
    /* A peer may have hung up only because a third rank failed. The bootstrap knows the cause. */
    if (status == WEFT_ERR_REMOTE && setup.bootstrap)
        weft_bootstrap_check(setup.bootstrap);
    weft_bootstrap_leave(setup.bootstrap, status, weft_thread_error());
    free(setup.sites);
    free(setup.addresses);
    free(setup.peers.of);
    WEFT_TRY(status);
    weft_inbox_stop_serving(setup.connections->inbox);
    log_init(comm);
    comm->profiler = weft_profiler_start(&(struct weft_profiled_rank){
        comm->handle, comm->options.name, comm->fingerprint, comm->connections, comm->device});
    weft_comm_set_ready(comm);
    return WEFT_OK;
}
