/* The stages of init that place the ranks on hosts, agree on a layout, and make the links. */
#include "base/config.h"
#include "base/sizes.h"
#include "base/thread.h"
#include "comm/init/setup.h"
#include "exec/gpu/copy_engines.h"

#include <stdlib.h>

/* What one rank's GPU requires of the layout, which all ranks must compute alike. */
struct layout_request {
    uint64_t blocks, waiting_blocks, sharers, sliced, all_time_sliced, engines;
    struct weft_machine machine; /* the links between its host's GPUs */
};

static weft_status place_ranks(struct weft_setup *setup)
{
    struct weft_connections *connections = setup->connections;
    int nranks = setup->peers.count;
    uint64_t *hosts = malloc((size_t)nranks * sizeof *hosts);

    for (int rank = 0; hosts && rank < nranks; rank++)
        hosts[rank] = setup->peers.of[rank].host;
    bool made = hosts && weft_host_tree_make(hosts, nranks, &connections->tree);
    free(hosts);
    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    if (connections->tree.most_local > WEFT_MAX_LOCAL_RANKS)
        return weft_fail(WEFT_ERR_USAGE, connections->rank, "a host has %d ranks, but may have %d",
                         connections->tree.most_local, WEFT_MAX_LOCAL_RANKS);
    weft_host_tree_route(&connections->tree, connections->rank, &connections->route,
                         &connections->neighbours);
    return WEFT_OK;
}

/*
 * Whether this rank can use copy engines. Its kernels must be the spinning kind, and its graphs
 * must allow nodes other than kernels. No peer may be in its process: a call can fill the stream's
 * queue and block the thread that has yet to make the peer's call. By default, all its data must
 * also pass through host memory.
 */
static weft_engine_use engine_use(const struct weft_setup *setup)
{
    const struct weft_gpu_limits *limits = &setup->comm->gpu->limits;
    int64_t setting = weft_config_number(WEFT_SETTING_COPY_ENGINES);
    int rank = setup->comm->rank, nranks = setup->peers.count;

    if (setting == 0 || nranks == 1 || nranks > WEFT_ENGINE_RANKS ||
        setup->connections->tree.hosts > 1 || limits->uses_stream_waits || limits->is_time_sliced ||
        !limits->orders_graphs)
        return WEFT_ENGINES_NEVER;
    for (int peer = 0; peer < nranks; peer++)
        if (peer != rank &&
            (weft_ranks_share_process(&setup->peers, rank, peer) ||
             (setting < 0 && !weft_path_between(setup->sites, nranks, rank, peer).detour)))
            return WEFT_ENGINES_NEVER;
    if (setting > 0)
        return WEFT_ENGINES_ALWAYS;
    const char *obstacle = weft_engines_reserve(setup->comm->gpu);

    if (obstacle)
        weft_log_info(rank, "not using copy engines, because %s", obstacle);
    return obstacle ? WEFT_ENGINES_NEVER : WEFT_ENGINES_IF_AS_QUICK;
}

static struct layout_request make_request(const struct weft_setup *setup)
{
    struct weft_gpu_limits *limits = &setup->comm->gpu->limits;
    struct weft_machine machine = weft_sites_machine(setup->sites, setup->site_count);

    weft_gpu_limits_set_blocks(limits, &setup->peers, setup->comm->rank,
                               weft_machine_blocks(&machine, setup->connections->tree.hosts == 1),
                               machine.reach != WEFT_REACH_NVLINK && !limits->is_time_sliced);
    return (struct layout_request){.blocks = (uint64_t)limits->blocks,
                                   .waiting_blocks = (uint64_t)limits->waiting_blocks,
                                   .sharers = (uint64_t)limits->ranks,
                                   .sliced = limits->uses_stream_waits || limits->is_time_sliced,
                                   .all_time_sliced = limits->all_time_sliced,
                                   .engines = engine_use(setup),
                                   .machine = machine};
}

static weft_status combine_requests(struct weft_setup *setup, struct weft_layout_params *params)
{
    struct layout_request own = make_request(setup), *requests = NULL;
    weft_status status = WEFT_SETUP_ALLGATHER(setup, &own, &requests);

    params->blocks = (int)own.blocks;
    params->waiting_blocks = (int)own.waiting_blocks;
    params->machine = own.machine;
    params->engines = (weft_engine_use)own.engines;
    for (int rank = 0; status == WEFT_OK && rank < params->job_ranks; rank++) {
        const struct layout_request *request = &requests[rank];

        params->blocks = (int)weft_clamp(request->blocks, 1, (uint64_t)params->blocks);
        params->waiting_blocks =
            (int)weft_clamp(request->waiting_blocks, 1, (uint64_t)params->waiting_blocks);
        params->sharers =
            (int)weft_clamp(request->sharers, (uint64_t)params->sharers, WEFT_MAX_JOB_RANKS);
        params->exec_mode = request->sliced ? WEFT_EXEC_TIME_SLICED : params->exec_mode;
        params->all_time_sliced &= request->all_time_sliced;
        params->engines = (weft_engine_use)weft_min(params->engines, request->engines);
        params->machine = weft_machine_combine(params->machine, request->machine);
    }
    params->machine.reach = (uint32_t)weft_min(params->machine.reach, WEFT_REACH_STAGED);
    if (params->engines == WEFT_ENGINES_NEVER)
        weft_engines_unreserve(setup->comm->gpu);
    free(requests);
    return status;
}

static weft_status agree_on_layout(struct weft_setup *setup)
{
    bool has_gpu = setup->comm->gpu;
    const struct weft_proxy *proxy = setup->connections->proxy;

    setup->layout_params = (struct weft_layout_params){
        .exec_mode = has_gpu ? WEFT_EXEC_CONCURRENT : WEFT_EXEC_HOST,
        .local_ranks = setup->connections->tree.most_local,
        .job_ranks = setup->peers.count,
        .blocks = 1,
        .sharers = 1,
        .all_time_sliced = has_gpu,
        .topology = &setup->connections->tree,
        .send_bytes = weft_clamp(setup->peers.of[0].send_mib, 2, 256) * WEFT_MIB,
        .network =
            proxy && weft_net_is_rdma(proxy->net) ? WEFT_LINK_CLASS_VERBS : WEFT_LINK_CLASS_TCP};
    if (has_gpu)
        WEFT_TRY(combine_requests(setup, &setup->layout_params));
    setup->connections->layout = weft_layout_make(&setup->layout_params);
    return WEFT_OK;
}

/* Changes only costs, not FIFO sizes: the inboxes exist, and freeing one could wait on a kernel. */
void weft_setup_price_as_staged(struct weft_setup *setup)
{
    struct weft_layout *layout = &setup->connections->layout;
    struct weft_layout_params params = setup->layout_params;

    if (!setup->has_several_gpus)
        return;
    params.machine.reach = WEFT_REACH_STAGED;
    params.machine.nvlink_mbs = params.machine.island_starts = 0;
    struct weft_layout staged = weft_layout_make(&params);

    layout->local = staged.local;
    layout->reach = staged.reach;
    layout->has_pairs = staged.has_pairs;
}

static weft_status make_links(struct weft_setup *setup)
{
    WEFT_TRY(weft_setup_network(setup));
    WEFT_TRY(agree_on_layout(setup));
    WEFT_TRY(weft_setup_local(setup));
    return weft_setup_remote(setup);
}

static int count_ranks_on_our_node(const struct weft_setup *setup)
{
    const struct weft_site *own =
        &setup->sites[weft_position(setup->connections->route.address, 0)];
    int ranks = 0;

    for (int position = 0; position < setup->site_count; position++)
        ranks += setup->sites[position].pci.numa_node == own->pci.numa_node;
    return ranks;
}

weft_status weft_setup_links(struct weft_setup *setup)
{
    cpu_set_t before;

    WEFT_TRY(weft_setup_topology(setup));
    WEFT_TRY(weft_setup_no_shm(setup));
    WEFT_TRY(place_ranks(setup));
    setup->ranks_on_node = count_ranks_on_our_node(setup);
    /* Run on our GPU's NUMA node for now, so that the proxy's threads inherit its CPUs. */
    bool confined = weft_thread_confine(&setup->near_cpus, setup->ranks_on_node, &before);
    weft_status status = make_links(setup);
    if (confined)
        sched_setaffinity(0, sizeof before, &before);
    return status;
}
