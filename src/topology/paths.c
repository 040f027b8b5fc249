/* Decides which pairs of a host's GPUs use peer access, and describes the host to the planner. */
#include "base/sizes.h"
#include "topology/topology.h"

const char *const weft_detour_reasons[WEFT_DETOUR_COUNT] = {
    [WEFT_DETOUR_NONE] = "",
    [WEFT_DETOUR_DISABLED] = "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL turns peer access off",
    [WEFT_DETOUR_NO_EXPORT] = "the driver cannot export a GPU's memory",
    [WEFT_DETOUR_DENIED] = "the driver offers no peer access",
    [WEFT_DETOUR_LEVEL] = "the GPUs are further apart than NCCL_P2P_LEVEL",
    [WEFT_DETOUR_SOCKETS] = "the GPUs are on different sockets (NCCL_P2P_LEVEL=SYS overrides this)",
    [WEFT_DETOUR_HOST_BRIDGE] = "the GPUs share no PCIe switch (NCCL_P2P_LEVEL=SYS overrides this)",
    [WEFT_DETOUR_UNPLACED] = "the PCIe tree is unknown (NCCL_P2P_LEVEL=SYS overrides this)",
    [WEFT_DETOUR_UNMAPPED] = "one GPU cannot map the other's memory",
    [WEFT_DETOUR_LOST_WRITES] = "peer access loses writes",
};

/* The WEFT_PEER_ fields that `site` has for the GPU of `other`. */
static uint64_t view_of(const struct weft_site *site, const struct weft_site *other)
{
    for (int i = 0; i < WEFT_SITE_PEERS && site->peers[i]; i++)
        if ((site->peers[i] & WEFT_PCI_ADDRESS_MASK) == other->pci.address)
            return site->peers[i];
    return 0;
}

static bool either_says(const struct weft_site *a, const struct weft_site *b, uint64_t flag)
{
    return (view_of(a, b) | view_of(b, a)) & flag;
}

static bool share_gpu(const struct weft_site *a, const struct weft_site *b)
{
    return a->pci.address == b->pci.address;
}

static uint64_t direct_nvlinks(const struct weft_site *a, const struct weft_site *b)
{
    return weft_max(view_of(a, b), view_of(b, a)) / WEFT_PEER_NVLINK;
}

int weft_site_nvlinks(const struct weft_site *a, const struct weft_site *b)
{
    return (int)(direct_nvlinks(a, b) + weft_min(a->switch_nvlinks, b->switch_nvlinks));
}

enum weft_pci_distance weft_site_distance(const struct weft_site *a, const struct weft_site *b)
{
    if (share_gpu(a, b))
        return WEFT_PCI_SAME_DEVICE;
    if (weft_site_nvlinks(a, b) || either_says(a, b, WEFT_PEER_ATOMICS))
        return WEFT_PCI_NVLINK;
    return weft_pci_place_distance(&a->pci, &b->pci);
}

/* Whether NVLink may join two GPUs although neither NVML nor the driver could say so. */
static bool may_hide_nvlink(const struct weft_site *a, const struct weft_site *b)
{
    bool one_has_switch = a->switch_nvlinks || b->switch_nvlinks;
    bool listed = one_has_switch ? a->lists_nvlinks && b->lists_nvlinks
                                 : a->lists_nvlinks || b->lists_nvlinks;

    return !listed && !either_says(a, b, WEFT_PEER_VISIBLE);
}

static bool has_third_gpu(const struct weft_site *sites, int count, const struct weft_site *a,
                          const struct weft_site *b)
{
    for (int rank = 0; rank < count; rank++)
        if (!share_gpu(&sites[rank], a) && !share_gpu(&sites[rank], b))
            return true;
    return false;
}

/*
 * CPUs forward peer stores slowly, so NCCL sends none through one, except between a lone pair of
 * GPUs on AMD's. We do the same, but keep that exception to one socket.
 */
static weft_detour default_detour(const struct weft_site *sites, int count,
                                  const struct weft_site *a, const struct weft_site *b)
{
    if (weft_site_distance(a, b) <= WEFT_PCI_SWITCHES || may_hide_nvlink(a, b))
        return WEFT_DETOUR_NONE;
    if (!a->pci.is_known || !b->pci.is_known)
        return WEFT_DETOUR_UNPLACED;
    if (a->socket != b->socket)
        return WEFT_DETOUR_SOCKETS;
    return a->has_amd_cpu && b->has_amd_cpu && !has_third_gpu(sites, count, a, b)
               ? WEFT_DETOUR_NONE
               : WEFT_DETOUR_HOST_BRIDGE;
}

static weft_detour find_detour(const struct weft_site *sites, int count, const struct weft_site *a,
                               const struct weft_site *b)
{
    uint64_t level = weft_min(a->rules.level, b->rules.level);

    if (level == WEFT_PCI_SAME_DEVICE)
        return WEFT_DETOUR_DISABLED;
    if (!a->rules.shares_gpu_memory || !b->rules.shares_gpu_memory)
        return WEFT_DETOUR_NO_EXPORT;
    if (either_says(a, b, WEFT_PEER_DENIED))
        return WEFT_DETOUR_DENIED;
    if (weft_site_distance(a, b) > level)
        return WEFT_DETOUR_LEVEL;
    return a->rules.has_default_level || b->rules.has_default_level
               ? default_detour(sites, count, a, b)
               : WEFT_DETOUR_NONE;
}

struct weft_path weft_path_between(const struct weft_site *sites, int count, int a, int b)
{
    struct weft_path path = {.distance = weft_site_distance(&sites[a], &sites[b]),
                             .detour = find_detour(sites, count, &sites[a], &sites[b])};

    path.reach = path.distance <= WEFT_PCI_NVLINK ? WEFT_REACH_NVLINK : WEFT_REACH_PCIE;
    if (path.detour) {
        path.reach = WEFT_REACH_STAGED;
        path.needs_network = sites[a].rules.forbids_shm || sites[b].rules.forbids_shm;
    }
    return path;
}

/*
 * An island is a set of ranks that all reach each other by NVLink. This gives the first one of
 * earlier ranks that `rank` can join, or else a new one. In a mesh, a GPU need not reach its
 * neighbours' neighbours.
 */
static uint32_t find_island(const struct weft_site *sites, int count,
                            const struct weft_rank_place *places, int rank)
{
    bool is_barred[WEFT_MAX_LOCAL_RANKS] = {0};

    for (int other = 0; other < rank; other++)
        if (weft_path_between(sites, count, rank, other).reach != WEFT_REACH_NVLINK)
            is_barred[places[other].island] = true;
    for (int other = 0; other < rank; other++)
        if (!is_barred[places[other].island])
            return places[other].island;
    return (uint32_t)rank;
}

static bool is_first_on_gpu(const struct weft_site *sites, int rank)
{
    for (int other = 0; other < rank; other++)
        if (share_gpu(&sites[other], &sites[rank]))
            return false;
    return true;
}

/* Counts only the NVLinks that lead to these ranks' GPUs, and that the rank may use. */
static uint32_t usable_nvlink_mbs(const struct weft_site *sites, int count, int rank)
{
    const struct weft_site *site = &sites[rank];
    uint64_t direct = 0, switched = 0;

    for (int other = 0; other < count; other++) {
        struct weft_path path = weft_path_between(sites, count, rank, other);

        if (path.distance != WEFT_PCI_NVLINK || path.detour || !is_first_on_gpu(sites, other))
            continue;
        direct += direct_nvlinks(site, &sites[other]);
        switched = site->switch_nvlinks;
    }
    return (uint32_t)((direct + switched) * site->nvlink_mbs);
}

/* Names a device's PCIe root port by what is plugged into it: the top switch, or the GPU itself. */
static uint32_t uplink_of(const struct weft_pci_place *place)
{
    uint64_t top = place->is_known ? place->address : 0;

    for (int depth = 0; depth < WEFT_PCI_DEPTH && place->switches[depth]; depth++)
        top = place->switches[depth];
    return (uint32_t)top;
}

struct weft_machine weft_sites_machine(const struct weft_site *sites, int count)
{
    struct weft_rank_place places[WEFT_MAX_LOCAL_RANKS];

    for (int rank = 0; rank < count; rank++) {
        places[rank] = (struct weft_rank_place){.island = find_island(sites, count, places, rank),
                                                .uplink = uplink_of(&sites[rank].pci),
                                                .socket = (uint32_t)sites[rank].socket,
                                                .nvlink_mbs = usable_nvlink_mbs(sites, count, rank),
                                                .pcie_mbs = (uint32_t)sites[rank].pci.mbs};
        for (int other = 0; other < count; other++)
            if (other != rank)
                places[rank].reach = (uint32_t)weft_max(
                    places[rank].reach, weft_path_between(sites, count, rank, other).reach);
    }
    return weft_machine_of(places, count);
}
