/* The stage of init that sends ranks of one machine to the network, under NCCL_SHM_DISABLE. */
#include "comm/init/setup.h"

#include <stdlib.h>

static bool is_local(const struct weft_setup *setup, int rank)
{
    return setup->peers.of[rank].host == setup->peers.of[setup->comm->rank].host;
}

/* Co-located ranks share an address space, so they need neither shared memory nor peer access. */
bool weft_setup_must_leave_host(const struct weft_setup *setup)
{
    int own = 0, position = 0;

    for (int rank = 0; rank < setup->comm->rank; rank++)
        own += is_local(setup, rank);
    for (int rank = 0; rank < setup->peers.count; rank++) {
        if (!is_local(setup, rank))
            continue;
        struct weft_path path = weft_path_between(setup->sites, setup->site_count, own, position++);
        if (!path.needs_network || weft_ranks_are_colocated(&setup->peers, setup->comm->rank, rank))
            continue;
        if (setup->comm->device)
            weft_log_info(setup->comm->rank,
                          "using the network within the host, since NCCL_SHM_DISABLE is set and "
                          "rank %d is out of reach, because %s",
                          rank, weft_detour_reasons[path.detour]);
        return true;
    }
    return false;
}

static bool any_forbids_shm(const struct weft_peer_infos *peers)
{
    for (int rank = 0; rank < peers->count; rank++)
        if (peers->of[rank].rules.forbids_shm)
            return true;
    return false;
}

/* Makes up a host ID for each process and context. `process` is random, and `context` small. */
static uint64_t new_host(const struct weft_peer_info *info, bool leaves)
{
    return leaves ? info->host ^ info->process ^ info->context << 32 : info->host;
}

static void split_hosts(struct weft_setup *setup, const uint64_t *leaving)
{
    struct weft_peer_info *peers = setup->peers.of;
    uint64_t was = peers[setup->comm->rank].host;
    uint64_t is = new_host(&peers[setup->comm->rank], leaving[setup->comm->rank]);
    int position = 0;

    setup->site_count = 0;
    for (int rank = 0; rank < setup->peers.count; rank++) {
        bool was_local = peers[rank].host == was;

        peers[rank].host = new_host(&peers[rank], leaving[rank]);
        if (was_local && peers[rank].host == is)
            setup->sites[setup->site_count++] = setup->sites[position];
        position += was_local;
    }
}

/* Each rank decides whether it must use the network, as it knows only its own host's GPUs. */
weft_status weft_setup_no_shm(struct weft_setup *setup)
{
    if (!any_forbids_shm(&setup->peers))
        return WEFT_OK;
    uint64_t own = weft_setup_must_leave_host(setup), *leaving = NULL;
    weft_status status = WEFT_SETUP_ALLGATHER(setup, &own, &leaving);

    if (status == WEFT_OK)
        split_hosts(setup, leaving);
    free(leaving);
    return status;
}
