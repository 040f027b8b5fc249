/* The stages of init that place the ranks on hosts, agree on a layout, and make the links. */
#include "base/sizes.h"
#include "comm/init/setup.h"

#include <stdlib.h>

/* What one rank's GPU requires of the layout, which all ranks must compute alike. */
struct layout_request {
    uint64_t blocks, sharers, sliced, all_time_sliced, over_pcie;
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

static weft_status agree_on_layout(struct weft_setup *setup)
{
    const struct weft_gpu *gpu = setup->comm->gpu;
    const struct weft_proxy *proxy = setup->connections->proxy;
    struct weft_layout_params params = {
        .exec_mode = gpu ? WEFT_EXEC_CONCURRENT : WEFT_EXEC_HOST,
        .local_ranks = setup->connections->tree.most_local,
        .job_ranks = setup->peers.count,
        .blocks = gpu ? gpu->limits.blocks : 1,
        .sharers = 1,
        .all_time_sliced = gpu != NULL,
        .topology = &setup->connections->tree,
        .send_bytes = weft_clamp(setup->peers.of[0].send_mib, 2, 256) * WEFT_MIB,
        .network =
            proxy && weft_net_is_rdma(proxy->net) ? WEFT_LINK_CLASS_VERBS : WEFT_LINK_CLASS_TCP};
    struct layout_request *requests = NULL;
    weft_status status = WEFT_OK;

    if (gpu) {
        struct layout_request own = {
            .blocks = (uint64_t)gpu->limits.blocks,
            .sharers = (uint64_t)gpu->limits.ranks,
            .sliced = gpu->limits.uses_stream_waits || gpu->limits.is_time_sliced,
            .all_time_sliced = gpu->limits.all_time_sliced,
            .over_pcie =
                !setup->peers.of[setup->comm->rank].shares_gpu_memory ||
                (gpu->limits.ranks < params.local_ranks && weft_device_lacks_nvlink(gpu->device))};

        status = weft_setup_allgather(setup, &own, sizeof own, &requests);
    }
    for (int rank = 0; gpu && status == WEFT_OK && rank < params.job_ranks; rank++) {
        params.blocks = (int)weft_clamp(requests[rank].blocks, 1, (uint64_t)params.blocks);
        params.sharers =
            (int)weft_clamp(requests[rank].sharers, (uint64_t)params.sharers, WEFT_MAX_JOB_RANKS);
        params.exec_mode = requests[rank].sliced ? WEFT_EXEC_TIME_SLICED : params.exec_mode;
        params.all_time_sliced &= requests[rank].all_time_sliced;
        if (requests[rank].over_pcie)
            params.machine.reach = WEFT_REACH_PCIE;
    }
    free(requests);
    setup->connections->layout = weft_layout_make(&params);
    return status;
}

weft_status weft_setup_links(struct weft_setup *setup)
{
    WEFT_TRY(weft_setup_no_shm(setup));
    WEFT_TRY(place_ranks(setup));
    WEFT_TRY(weft_setup_network(setup));
    WEFT_TRY(agree_on_layout(setup));
    WEFT_TRY(weft_setup_local(setup));
    return weft_setup_remote(setup);
}
