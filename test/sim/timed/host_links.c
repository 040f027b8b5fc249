/* docs/simulator.md says where each figure is from. */
#include "host_links.h"

#include "base/sizes.h"
#include "clock.h"
#include "cluster.h"

/* The part of a link's nominal rate that is data: 370 of NVLink's 450 GB/s, 52 of PCIe's 63. */
#define DATA_PER_MILLE 823

#define NVLINK_LATENCY_NS 750
#define PCIE_LATENCY_NS 1250
#define SOCKET_LATENCY_NS 250

/* A team has eight loads of 16 bytes in flight on each thread. */
#define TEAM_LOADS_BYTES (32 * WEFT_KIB)

enum { TOWARDS, AWAY };

static uint64_t rate_of(const struct rig_machine *machine, enum sim_link_kind kind)
{
    const uint64_t nominal[SIM_LINK_KINDS] = {
        [SIM_LINK_NVLINK] = (uint64_t)machine->nvlinks * machine->nvlink_rate,
        [SIM_LINK_PCIE] = rig_pcie_rate(machine),
        [SIM_LINK_UPLINK] = rig_pcie_rate(machine),
        [SIM_LINK_SOCKETS] = machine->socket_link_rate,
        [SIM_LINK_MEMORY] = machine->memory_rate,
    };

    return nominal[kind] * DATA_PER_MILLE / 1000 * SIM_MB_S;
}

/* As the library's default has it, peer stores do not pass through a CPU. */
static weft_reach reach_of(const struct rig_machine *machine, int a, int b)
{
    enum rig_distance distance = rig_distance(machine, a, b);

    if (a != b && (!rig_can_map(machine, a, b) || machine->peer_access != RIG_PEER_ACCESS_WORKS))
        return WEFT_REACH_STAGED;
    if (distance <= RIG_NVLINK)
        return WEFT_REACH_NVLINK;
    return distance == RIG_SAME_SWITCH ? WEFT_REACH_PCIE : WEFT_REACH_STAGED;
}

static struct weft_rank_place place_of(const struct rig_machine *machine, int rank)
{
    int pcie_switch = machine->gpus[rank].pcie_switch;
    struct weft_rank_place place = {
        .uplink = (uint32_t)(pcie_switch == RIG_NONE ? RIG_MAX_GPUS + rank : pcie_switch),
        .socket = (uint32_t)machine->gpus[rank].socket,
        .nvlink_mbs = (uint32_t)(rate_of(machine, SIM_LINK_NVLINK) / SIM_MB_S),
        .pcie_mbs = (uint32_t)(rate_of(machine, SIM_LINK_PCIE) / SIM_MB_S)};

    for (int peer = machine->gpu_count - 1; peer >= 0; peer--) {
        place.reach = (uint32_t)weft_max(place.reach, reach_of(machine, rank, peer));
        if (reach_of(machine, rank, peer) == WEFT_REACH_NVLINK)
            place.island = (uint32_t)peer;
    }
    return place;
}

struct weft_machine sim_host_links_account(const struct rig_machine *machine)
{
    struct weft_rank_place places[RIG_MAX_GPUS];

    for (int rank = 0; rank < machine->gpu_count; rank++)
        places[rank] = place_of(machine, rank);
    return weft_machine_of(places, machine->gpu_count);
}

/* A staged flag crosses PCIe to host memory, and again in the answer to a poll. */
uint64_t sim_host_links_latency(const struct rig_machine *machine, int from, int to)
{
    weft_reach reach = reach_of(machine, from, to);

    if (reach != WEFT_REACH_STAGED)
        return reach == WEFT_REACH_NVLINK ? NVLINK_LATENCY_NS : PCIE_LATENCY_NS;
    return 2 * PCIE_LATENCY_NS +
           (machine->gpus[from].socket != machine->gpus[to].socket) * SOCKET_LATENCY_NS;
}

/* A slice on its way. */
struct passage {
    struct sim_host_links *links;
    uint64_t now, bytes, done_at;
};

static void cross(struct passage *passage, enum sim_link_kind kind, int number, int direction)
{
    uint64_t *free_at = &passage->links->free_at[kind][number][direction];

    sim_reserve(free_at, passage->now,
                sim_duration(passage->bytes, rate_of(passage->links->machine, kind)));
    passage->done_at = weft_max(passage->done_at, *free_at);
}

static void cross_pcie(struct passage *passage, int rank, int direction, bool reaches_socket)
{
    const struct rig_gpu *gpu = &passage->links->machine->gpus[rank];

    cross(passage, SIM_LINK_PCIE, rank, direction);
    if (reaches_socket && gpu->pcie_switch != RIG_NONE)
        cross(passage, SIM_LINK_UPLINK, gpu->pcie_switch, direction);
}

/* A staged inbox is in the memory of its own rank's socket. */
uint64_t sim_host_links_write(struct sim_host_links *links, uint64_t now, int from, int to,
                              uint64_t bytes)
{
    const struct rig_machine *machine = links->machine;
    struct passage passage = {links, now, bytes, now};
    weft_reach reach = reach_of(machine, from, to);

    if (reach == WEFT_REACH_NVLINK) {
        cross(&passage, SIM_LINK_NVLINK, from, AWAY);
        cross(&passage, SIM_LINK_NVLINK, to, TOWARDS);
    } else if (reach == WEFT_REACH_PCIE) {
        cross_pcie(&passage, from, AWAY, false);
        cross_pcie(&passage, to, TOWARDS, false);
    } else {
        cross_pcie(&passage, from, AWAY, true);
        if (machine->gpus[from].socket != machine->gpus[to].socket)
            cross(&passage, SIM_LINK_SOCKETS, machine->gpus[from].socket, AWAY);
        cross(&passage, SIM_LINK_MEMORY, machine->gpus[to].socket, TOWARDS);
    }
    return passage.done_at;
}

uint64_t sim_host_links_read(struct sim_host_links *links, uint64_t now, int from, int to,
                             uint64_t bytes)
{
    struct passage passage = {links, now, bytes, now};

    if (reach_of(links->machine, from, to) != WEFT_REACH_STAGED)
        return now;
    cross(&passage, SIM_LINK_MEMORY, links->machine->gpus[to].socket, TOWARDS);
    cross_pcie(&passage, to, TOWARDS, true);
    return weft_max(passage.done_at,
                    now + weft_divide_up(bytes, TEAM_LOADS_BYTES) * 2 * PCIE_LATENCY_NS);
}

/*
 * The bytes that must enter, or leave, some group of `size` ranks, if all groups are that large. A
 * reduction is taken to shrink any number of terms to one, in whatever order suits the links.
 */
static uint64_t least_bytes(const struct sim_operation *operation, uint64_t nranks, uint64_t size)
{
    uint64_t bytes = sim_bytes_of(operation), others = nranks - size;

    switch (operation->collective) {
    case WEFT_ALL_REDUCE:
        return 2 * bytes * others / nranks;
    case WEFT_REDUCE:
    case WEFT_BROADCAST:
    case WEFT_SEND:
        return others ? bytes : 0;
    case WEFT_ALL_TO_ALL:
        return size * others * bytes;
    default:
        return others * bytes;
    }
}

/*
 * Takes in groups of `size` ranks, whose links to the others carry `rate` together. A ring enters
 * each group once, with as much as it brings to each rank.
 */
static void bound_by_groups(struct sim_bounds *bounds, const struct sim_operation *operation,
                            uint64_t nranks, uint64_t size, uint64_t rate)
{
    uint64_t bytes = least_bytes(operation, nranks, size);
    bool has_ring = bytes && operation->collective < WEFT_ALL_TO_ALL;

    bounds->least_ns = weft_max(bounds->least_ns, sim_duration(bytes, rate));
    bounds->ring_ns = weft_max(
        bounds->ring_ns, sim_duration(has_ring ? least_bytes(operation, nranks, 1) : bytes, rate));
}

/* Where all is staged, whatever reaches a GPU is written to host memory and read from it. */
static uint64_t least_memory_bytes(const struct sim_operation *operation, uint64_t nranks)
{
    uint64_t each = least_bytes(operation, nranks, 1);

    if (operation->collective == WEFT_REDUCE || operation->collective == WEFT_BROADCAST)
        return 2 * (nranks - 1) * each;
    return 2 * each * (operation->collective < WEFT_GATHER ? nranks : 1);
}

/* Each machine's groups of a kind are equal, and a send goes from the first to the last. */
struct sim_bounds sim_host_links_bounds(const struct rig_machine *machine,
                                        const struct sim_operation *operation)
{
    uint64_t nranks = 1, island = 1, uplink = 1, socket = 1;
    uint64_t pcie = rate_of(machine, SIM_LINK_PCIE), nvlink = rate_of(machine, SIM_LINK_NVLINK);
    struct weft_rank_place first = place_of(machine, 0);
    struct sim_bounds bounds = {0};

    for (int rank = 1; rank < machine->gpu_count; rank++, nranks++) {
        struct weft_rank_place place = place_of(machine, rank);

        island += place.island == first.island;
        uplink += place.uplink == first.uplink;
        socket += place.socket == first.socket;
    }
    if (island == nranks) {
        bound_by_groups(&bounds, operation, nranks, 1, nvlink);
        return bounds;
    }
    /* A Gather, a Scatter and a send go straight, so one rank's link must carry it all. */
    bound_by_groups(&bounds, operation, nranks, island,
                    operation->collective >= WEFT_GATHER ? pcie : island * pcie);
    if (uplink > 1)
        bound_by_groups(&bounds, operation, nranks, uplink, rate_of(machine, SIM_LINK_UPLINK));
    if (socket < nranks)
        bound_by_groups(&bounds, operation, nranks, socket, rate_of(machine, SIM_LINK_SOCKETS));
    if (reach_of(machine, 0, 1) == WEFT_REACH_STAGED) {
        uint64_t ns = sim_duration(least_memory_bytes(operation, nranks),
                                   nranks / socket * rate_of(machine, SIM_LINK_MEMORY));

        bounds = (struct sim_bounds){weft_max(bounds.least_ns, ns), weft_max(bounds.ring_ns, ns)};
    }
    return bounds;
}
