/* The stages of init that learn where the host's GPUs are, and say which paths they take. */
#include "base/rank_ranges.h"
#include "comm/init/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether the job, or else our host, has a rank on another GPU than ours. */
static bool has_other_gpu(const struct weft_setup *setup, bool on_our_host)
{
    const struct weft_peer_info *peers = setup->peers.of, *own = &peers[setup->comm->rank];

    for (int rank = 0; rank < setup->peers.count; rank++)
        if ((!on_our_host || peers[rank].host == own->host) &&
            memcmp(peers[rank].uuid, own->uuid, sizeof own->uuid) != 0)
            return true;
    return false;
}

static weft_status gather_sites(struct weft_setup *setup, struct weft_site **all)
{
    struct weft_comm *comm = setup->comm;
    struct weft_site own;

    WEFT_TRY(weft_site_describe(comm->rank, comm->device->ordinal, has_other_gpu(setup, true), &own,
                                &setup->near_cpus));
    if (own.pci.numa_node >= 0) {
        atomic_store(&comm->device->numa_node, (int)own.pci.numa_node);
        atomic_store(&comm->device->has_numa_node, true);
    }
    return WEFT_SETUP_ALLGATHER(setup, &own, all);
}

/* Keeps where our host's GPUs are. With a NULL `all`, every rank counts as on the same GPU. */
static weft_status keep_local_sites(struct weft_setup *setup, const struct weft_site *all)
{
    const struct weft_peer_info *peers = setup->peers.of;
    int own = setup->comm->rank;
    size_t others = 0;

    for (int rank = 0; rank < setup->peers.count; rank++)
        others += rank != own && peers[rank].host == peers[own].host;
    if (!(setup->sites = calloc(others + 1, sizeof *setup->sites)))
        return weft_fail(WEFT_ERR_SYSTEM, own, "out of memory");
    for (int rank = 0; rank < setup->peers.count; rank++) {
        if (peers[rank].host != peers[own].host)
            continue;
        if (all)
            setup->sites[setup->site_count] = all[rank];
        setup->sites[setup->site_count++].rules = peers[rank].rules;
    }
    return WEFT_OK;
}

weft_status weft_setup_topology(struct weft_setup *setup)
{
    struct weft_site *all = NULL;

    setup->has_several_gpus = has_other_gpu(setup, false);
    weft_status status = setup->has_several_gpus ? gather_sites(setup, &all) : WEFT_OK;
    if (status == WEFT_OK)
        status = keep_local_sites(setup, all);
    free(all);
    return status;
}

/* Lists the local peers that are reached through host memory for this reason. False if none is. */
static bool name_ranks(const struct weft_setup *setup, weft_detour detour,
                       char text[WEFT_RANK_RANGES_BYTES])
{
    bool chosen[WEFT_MAX_JOB_RANKS], any = false;

    memset(chosen, 0, (size_t)setup->peers.count);
    for (int position = 0; position < setup->site_count; position++)
        if (setup->detours[position] == detour)
            any = chosen[setup->connections->neighbours.rank[position]] = true;
    if (any)
        weft_rank_ranges_text(chosen, setup->peers.count, text);
    return any;
}

void weft_setup_log_detours(const struct weft_setup *setup)
{
    char ranks[WEFT_RANK_RANGES_BYTES], line[WEFT_DETOUR_COUNT * 200];
    int length = 0;

    for (weft_detour detour = WEFT_DETOUR_NONE + 1; detour < WEFT_DETOUR_COUNT; detour++)
        if (name_ranks(setup, detour, ranks))
            length += snprintf(line + length, sizeof line - (size_t)length, "%s %s, because %s",
                               length ? "; and for" : "", ranks, weft_detour_reasons[detour]);
    if (length)
        weft_log_info(setup->comm->rank, "using host memory for%s", line);
    if (name_ranks(setup, WEFT_DETOUR_LOST_WRITES, ranks))
        weft_log_warning(setup->comm->rank,
                         "the driver offers peer access to %s, but it loses writes, so data passes "
                         "through host memory: check the IOMMU and PCIe ACS, or set "
                         "NCCL_P2P_DISABLE=1",
                         ranks);
}
