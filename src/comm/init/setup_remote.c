/* The stages of init that start a rank's proxy and connect it to the other hosts. */
#include "bootstrap/bootstrap.h"
#include "comm/init/setup.h"

#include <stdlib.h>

/* What each rank tells the others about its network endpoint, in 64-bit words. */
struct record {
    struct weft_net_handle handle;
    uint64_t rail, adapter, is_apart; /* `is_apart`: its rail is not joined to the others */
};

/* The position of a local rank on `rail`, best of all with the same adapter, or -1. */
static int find_neighbour(const struct weft_connections *connections, struct weft_net_rail rail)
{
    const struct weft_neighbours *neighbours = &connections->neighbours;
    int found = -1;

    for (int position = 0; position < neighbours->local; position++) {
        struct weft_net_rail local =
            connections->proxy->remote.peers[neighbours->rank[position]].rail;

        if (local.number == rail.number && (found < 0 || local.adapter == rail.adapter))
            found = position;
    }
    return found;
}

/* The CUDA ordinal of the GPU at `position`, or -1 unless we see it and reach it by NVLink. */
static int find_gpu(const struct weft_setup *setup, int position)
{
    int own = weft_position(setup->connections->route.address, 0), count = 0;
    char bus[sizeof setup->comm->device->bus];

    if (position < 0 || weft_config_number(WEFT_SETTING_PXN_DISABLE) || setup->detours[position] ||
        weft_path_between(setup->sites, setup->site_count, own, position).reach !=
            WEFT_REACH_NVLINK)
        return -1;
    weft_cuda.DeviceGetCount(&count);
    for (CUdevice gpu = 0; gpu < count; gpu++)
        if (weft_cuda.DeviceGetPCIBusId(bus, sizeof bus, gpu) == CUDA_SUCCESS &&
            weft_pci_address_parse(bus) == setup->sites[position].pci.address)
            return gpu;
    return -1;
}

/* Slices for a peer on a rail not joined to ours leave from a local GPU on that rail, if any. */
static weft_status follow_rails(const struct weft_setup *setup, struct weft_proxy *proxy)
{
    struct weft_remote_links *remote = &proxy->remote;
    struct weft_net_rail own = weft_net_rail(proxy->net);

    for (int peer = 0; remote->device && own.is_known && peer < remote->nranks; peer++) {
        struct weft_net_rail rail = remote->peers[peer].rail;
        bool is_comparable = !((rail.number ^ own.number) & WEFT_NET_RAIL_IS_SUBNET);

        if (remote->peers[peer].range.bytes > 0 && is_comparable && rail.number != own.number &&
            (own.is_apart || rail.is_apart))
            WEFT_TRY(weft_remote_forward(
                remote, peer, find_gpu(setup, find_neighbour(setup->connections, rail))));
    }
    return WEFT_OK;
}

static weft_status choose_carrier(const struct weft_setup *setup, const struct record *records,
                                  struct weft_proxy *proxy)
{
    const struct weft_comm *comm = setup->comm;
    struct weft_net_handle *handles = calloc((size_t)comm->nranks, sizeof *handles);

    if (!handles)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory for the ranks' addresses");
    for (int rank = 0; rank < comm->nranks; rank++) {
        handles[rank] = records[rank].handle;
        proxy->remote.peers[rank].rail =
            (struct weft_net_rail){.number = (uint16_t)records[rank].rail,
                                   .adapter = (uint8_t)records[rank].adapter,
                                   .is_apart = records[rank].is_apart};
    }
    weft_status status = weft_net_choose(proxy->net, handles);
    free(handles);
    return status;
}

static weft_status open_proxy(struct weft_setup *setup, struct weft_proxy **proxy)
{
    const struct weft_comm *comm = setup->comm;
    struct record own, *records = NULL;
    struct weft_net_self self = {
        .id = comm->id,
        .rank = comm->rank,
        .nranks = comm->nranks,
        .local_rank = weft_position(setup->connections->route.address, 0),
        .gpu_bus = comm->device ? comm->device->bus : NULL,
        .wanted = comm->options.network[0] ? comm->options.network : NULL,
        .spare_cores = weft_spare_cores(&setup->peers, comm->rank, 2),
        .traffic_class = comm->options.traffic_class,
        .orders_rdma_writes = comm->device && comm->device->orders_rdma_writes,
    };

    WEFT_TRY(weft_proxy_open(&self, comm->device, &own.handle, proxy));
    struct weft_net_rail rail = weft_net_rail((*proxy)->net);
    own = (struct record){own.handle, rail.number, rail.adapter, rail.is_apart};
    (*proxy)->spins = weft_cores_suffice(&setup->peers, comm->rank, 2);
    weft_status status = WEFT_SETUP_ALLGATHER(setup, &own, &records);
    if (status == WEFT_OK)
        status = choose_carrier(setup, records, *proxy);
    free(records);
    return status;
}

/* A peer may die before it connects to us. Only the bootstrap would notice, so keep asking it. */
static weft_status await_peers(const struct weft_setup *setup, const struct weft_proxy *proxy)
{
    while (atomic_load(&proxy->unconnected) > 0) {
        WEFT_TRY(weft_bootstrap_check(setup->bootstrap));
        if (weft_connections_fault(setup->connections))
            return weft_fail(WEFT_ERR_REMOTE, setup->comm->rank,
                             "cannot connect to the other hosts: %s", weft_last_error());
        weft_comm_nap();
    }
    return WEFT_OK;
}

weft_status weft_setup_network(struct weft_setup *setup)
{
    struct weft_connections *connections = setup->connections;

    return connections->tree.hosts == 1 ? WEFT_OK : open_proxy(setup, &connections->proxy);
}

weft_status weft_setup_remote(struct weft_setup *setup)
{
    struct weft_connections *connections = setup->connections;
    struct weft_proxy *proxy = connections->proxy;

    if (!proxy)
        return WEFT_OK;
    proxy->host_flags = connections->inbox->host_flags;
    proxy->peers_stream = connections->layout.exec_mode == WEFT_EXEC_TIME_SLICED;
    weft_connections_add_remote_links(connections);
    WEFT_TRY(follow_rails(setup, proxy));
    WEFT_TRY(weft_proxy_start(proxy, weft_setup_first_epoch(setup)));
    /* If a rank's proxy failed to start, the others learn why here, and do not wait for it. */
    WEFT_TRY(weft_setup_barrier(setup));
    return await_peers(setup, proxy);
}
