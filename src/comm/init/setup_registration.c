/* The stage of init that prepares for registered buffers and windows. */
#include "base/config.h"
#include "comm/init/setup.h"
#include "exec/gpu/background_call.h"
#include "exec/gpu/quiescence.h"
#include "exec/host/rank_state.h"
#include "registry/registry.h"
#include "rma/windows.h"

#include <stdlib.h>
#include <string.h>

struct registry_hook {
    struct weft_destructor_hook destructor_hook;
    struct weft_registry *registry;
};

static void close_registry(struct weft_destructor_hook *destructor_hook)
{
    weft_registry_close(((struct registry_hook *)destructor_hook)->registry);
    free(destructor_hook);
}

static bool shares_process(const struct weft_inbox *inbox)
{
    for (int peer = 0; peer < inbox->params.count; peer++)
        if (peer != inbox->params.position &&
            inbox->peers[peer].transport == WEFT_TRANSPORT_PROCESS)
            return true;
    return false;
}

/* Why no buffer of this rank can be used for zero-copy, or NULL. */
static const char *find_obstacle(const struct weft_inbox *inbox)
{
    if (!weft_config_number(WEFT_SETTING_ZERO_COPY))
        return "WEFT_ZERO_COPY is 0";
    if (weft_config_number(WEFT_SETTING_P2P_DIRECT_DISABLE) && shares_process(inbox))
        return "NCCL_P2P_DIRECT_DISABLE is set, and this process has another rank";
    if (inbox->params.count == 1)
        return "the rank is alone on its host";
    for (int peer = 0; inbox->params.device && peer < inbox->params.count; peer++)
        if (peer != inbox->params.position && inbox->peers[peer].transport == WEFT_TRANSPORT_SHM)
            return "the GPUs have no peer access";
    return NULL;
}

/*
 * Which buffers of captured calls the rank registers unasked. By default a time-sliced rank
 * registers none: its peers may make the same call outside a graph, and decline zero-copy while it
 * spins. Nor does a rank whose graphs record no event. It cannot tell whether one is running, and
 * so when peers may unmap a freed buffer.
 */
static enum weft_graph_registration graph_registration(const struct weft_gpu *gpu)
{
    int64_t setting = weft_config_number(WEFT_SETTING_GRAPH_REGISTER);

    if (setting >= 0)
        return setting ? WEFT_GRAPH_REGISTERS_ALL : WEFT_GRAPH_REGISTERS_NONE;
    if (!gpu || !gpu->limits.orders_graphs ||
        gpu->connections->layout.exec_mode == WEFT_EXEC_TIME_SLICED)
        return WEFT_GRAPH_REGISTERS_NONE;
    return WEFT_GRAPH_REGISTERS_FIXED;
}

static weft_status start_registry(struct weft_setup *setup)
{
    struct weft_connections *connections = setup->connections;
    struct weft_registry_params params = {
        .id = setup->instance,
        .position = connections->inbox->params.position,
        .count = connections->inbox->params.count,
        .device = setup->comm->device,
        .host_flags = connections->inbox->host_flags,
        .obstacle = find_obstacle(connections->inbox),
        .graph_registration = graph_registration(setup->comm->gpu),
        .background = weft_background_call_start,
        .background_slow = weft_background_call_start_slow,
        .begin_quiescence = weft_quiescence_begin,
        .end_quiescence = weft_quiescence_end,
    };
    struct registry_hook *registry_hook = malloc(sizeof *registry_hook);

    if (!registry_hook)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    *registry_hook =
        (struct registry_hook){.destructor_hook = {connections->destructor_hooks, close_registry}};
    connections->destructor_hooks = &registry_hook->destructor_hook;
    for (int position = 0; position < params.count; position++) {
        params.ranks[position] = connections->neighbours.rank[position];
        params.processes[position] = setup->peers.of[params.ranks[position]].process;
    }
    WEFT_TRY(weft_registry_open(&params, &registry_hook->registry));
    setup->comm->registry = registry_hook->registry;
    return WEFT_OK;
}

static weft_status start_windows(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;
    const struct weft_neighbours *neighbours = &setup->connections->neighbours;
    struct weft_windows_params params = {
        .connections = setup->connections,
        .gpu = comm->gpu,
        .registry = comm->registry,
        .id = setup->instance,
        .contexts = comm->options.rma_contexts > 0 ? comm->options.rma_contexts : 1,
        .signals = comm->options.rma_signals > 0 ? comm->options.rma_signals : 1,
        .first_epoch = weft_setup_first_epoch(setup),
        .near_cpus = setup->near_cpus,
        .ranks_on_node = setup->ranks_on_node,
        .spins = comm->gpu || comm->host->spins,
    };

    memcpy(params.network, comm->options.network, sizeof params.network);
    for (int position = 0; position < neighbours->local; position++)
        params.in_our_process[position] =
            weft_ranks_share_process(&setup->peers, comm->rank, neighbours->rank[position]);
    for (int rank = 0; comm->gpu && rank < comm->nranks; rank++)
        params.has_colocated |=
            rank != comm->rank && weft_ranks_are_colocated(&setup->peers, comm->rank, rank);
    return weft_windows_create(&params, &comm->windows);
}

weft_status weft_setup_registration(struct weft_setup *setup)
{
    WEFT_TRY(start_registry(setup));
    return start_windows(setup);
}
