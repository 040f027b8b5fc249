/* The stages of init that link the ranks of one host. */
#include "base/bytes.h"
#include "base/sizes.h"
#include "comm/init/setup.h"
#include "exec/gpu/lifecycle.h"

#include <stdlib.h>

/* A probe is a test write from a peer's GPU. `bits` says, by local position, whose arrived. */
struct probe_result {
    uint64_t bits[WEFT_MAX_LOCAL_RANKS / 64];
    uint64_t unmapped[WEFT_MAX_LOCAL_RANKS / 64]; /* whose inboxes our GPU could not map */
    uint64_t missed;                              /* 1 if any probe did not arrive */
};

static struct weft_path path_to(const struct weft_setup *setup, int position)
{
    return weft_path_between(setup->sites, setup->site_count,
                             weft_position(setup->connections->route.address, 0), position);
}

static weft_status link_peer(struct weft_setup *setup, int position)
{
    const struct weft_comm *comm = setup->comm;
    int peer = setup->connections->neighbours.rank[position];
    struct weft_inbox_target target = {
        .position = position,
        .rank = peer,
        .address = &setup->addresses[peer],
        .same_process = weft_ranks_share_process(&setup->peers, comm->rank, peer)};

    return weft_inbox_link(setup->connections->inbox, &target, !setup->detours[position]);
}

weft_status weft_setup_local(struct weft_setup *setup)
{
    struct weft_connections *connections = setup->connections;
    const struct weft_comm *comm = setup->comm;
    struct weft_inbox_address own;
    struct weft_inbox_params params = {
        .rank = comm->rank,
        .position = weft_position(connections->route.address, 0),
        .count = connections->neighbours.local,
        .mailbox_bytes = connections->layout.mailbox_bytes,
        .flags_bytes = connections->layout.protocols[0].slots_at,
        .device = comm->device,
        .has_doorbells = connections->layout.exec_mode == WEFT_EXEC_TIME_SLICED,
        .cancel = &comm->aborted,
    };

    for (int position = 0; position < params.count; position++) {
        if (position == params.position)
            continue;
        setup->detours[position] = path_to(setup, position).detour;
        params.in_gpu_memory |= !setup->detours[position];
    }
    WEFT_TRY(weft_inbox_create(&params, &setup->instance, &own, &connections->inbox));
    WEFT_TRY(WEFT_SETUP_ALLGATHER(setup, &own, &setup->addresses));
    /* Each rank starts with the next, so that no rank is asked for its fd by all at once. */
    for (int step = 1; step < params.count; step++)
        WEFT_TRY(link_peer(setup, (params.position + step) % params.count));
    return WEFT_OK;
}

static weft_status probe_links(struct weft_setup *setup, uint64_t attempt,
                               struct probe_result **results)
{
    const struct weft_inbox *inbox = setup->connections->inbox;
    struct probe_result result = {0};
    uint32_t epoch = weft_setup_first_epoch(setup);
    /* The value that a probe writes must be new: GPU memory may hold an old communicator's. */
    uint64_t probe =
        weft_get64(setup->addresses[setup->connections->neighbours.rank[0]].fd_exchange.bytes) +
        attempt;

    WEFT_TRY(weft_gpu_prepare(setup->comm->gpu, WEFT_PREPARE_RESET, epoch, probe));
    WEFT_TRY(weft_setup_barrier(setup));
    WEFT_TRY(weft_gpu_prepare(setup->comm->gpu, WEFT_PREPARE_CHECK, epoch, probe));
    for (int position = 0; position < inbox->params.count; position++) {
        bool heard =
            position == inbox->params.position || inbox->host_flags->probe_arrived[position];

        result.bits[position / 64] |= (uint64_t)heard << position % 64;
        result.unmapped[position / 64] |= (uint64_t)!inbox->peers[position].out << position % 64;
        result.missed |= !heard;
    }
    return WEFT_SETUP_ALLGATHER(setup, &result, results);
}

/* Why the test write from one local rank to another failed, or WEFT_DETOUR_NONE if it arrived. */
static weft_detour probe_fault(const struct weft_setup *setup, const struct probe_result *results,
                               int from, int to)
{
    const struct weft_neighbours *neighbours = &setup->connections->neighbours;

    if (results[neighbours->rank[to]].bits[from / 64] >> from % 64 & 1)
        return WEFT_DETOUR_NONE;
    return results[neighbours->rank[from]].unmapped[to / 64] >> to % 64 & 1
               ? WEFT_DETOUR_UNMAPPED
               : WEFT_DETOUR_LOST_WRITES;
}

/* The first rank that missed a probe, or -1. */
static int find_unreached(const struct weft_setup *setup, const struct probe_result *results)
{
    for (int rank = 0; rank < setup->comm->nranks; rank++)
        if (results[rank].missed)
            return rank;
    return -1;
}

static weft_status link_through_host(struct weft_setup *setup, int position, weft_detour why)
{
    int peer = setup->connections->neighbours.rank[position];

    setup->detours[position] = why;
    if (!setup->peers.of[setup->comm->rank].rules.forbids_shm &&
        !setup->peers.of[peer].rules.forbids_shm)
        return link_peer(setup, position);
    return weft_fail(WEFT_ERR_SYSTEM, setup->comm->rank,
                     "peer access to rank %d's GPU does not work, and NCCL_SHM_DISABLE forbids "
                     "host memory: unset it, or set NCCL_P2P_DISABLE=1 too to use the network",
                     peer);
}

static weft_status fall_back(struct weft_setup *setup, const struct probe_result *results)
{
    const struct weft_inbox_params *params = &setup->connections->inbox->params;
    struct probe_result *again = NULL;

    for (int other = 0; other < params->count; other++) {
        weft_detour why = weft_max(probe_fault(setup, results, params->position, other),
                                   probe_fault(setup, results, other, params->position));

        if (why)
            WEFT_TRY(link_through_host(setup, other, why));
    }
    weft_setup_price_as_staged(setup);
    weft_status status = probe_links(setup, 2, &again);
    int unreached = status == WEFT_OK ? find_unreached(setup, again) : -1;
    free(again);
    if (unreached < 0)
        return status;
    return weft_fail(
        WEFT_ERR_SYSTEM, setup->comm->rank,
        "writes from another GPU do not reach rank %d, even through host memory: check "
        "the driver and the IOMMU",
        unreached);
}

/* A driver can offer peer access that loses writes, so every link is tried before it is trusted. */
weft_status weft_setup_probe(struct weft_setup *setup)
{
    struct probe_result *results = NULL;
    weft_status status = probe_links(setup, 1, &results);

    if (status == WEFT_OK && find_unreached(setup, results) >= 0)
        status = fall_back(setup, results);
    free(results);
    if (status == WEFT_OK)
        weft_setup_log_detours(setup);
    return status;
}
