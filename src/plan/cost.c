/*
 * The figures for host memory, shared GPUs and TCP are fitted to `weft bench` on an H100 machine.
 * The rest are the makers' figures for NVLink 4, PCIe 4 and a 200 Gb/s adapter.
 */
#include "plan/cost.h"

#include "base/sizes.h"
#include "plan/staggered.h"

#define CONTEXT_SWITCH_NS 150000
#define WHOLE_GPU_MBS 3300000

/*
 * The bandwidths between sockets and of host memory, which no system file gives. The first is that
 * of three UPI links. A socket's memory is taken to be eight channels of DDR5, which write each
 * staged byte and then read it.
 */
#define SOCKETS_MBS 75000
#define STAGED_MBS 125000

/* The figures that depend on Weft's kernels, and not on the link. */
#define KERNEL_FIGURES .launch_ns = 3500, .simple_ns = 2500, .stage_ns = 3900, .team_mbs = 25000

/* Half of an LL slot is flags. Links carry only slots, but memory traffic includes the buffers. */
#define LL_LINK_PER_MILLE 2000
#define LL_MEMORY_PER_MILLE 1700

struct weft_costs weft_costs_of(weft_link_class link_class, int ranks, int sharers)
{
    uint64_t peers = weft_max((uint64_t)ranks, 2) - 1;
    uint64_t share_mbs = WHOLE_GPU_MBS / weft_max((uint64_t)sharers, 1);
    uint64_t sliced_mbs = share_mbs / weft_max((peers + 1) / weft_max((uint64_t)sharers, 1), 1);
    /* On a shared GPU, a root gets the bandwidth that its peers leave, as far as its SMs allow. */
    uint64_t root_mbs =
        weft_min(share_mbs * (peers + 1) * (peers + 2) / (3 * peers + 2), share_mbs * 8 / 5);
    /* clang-format off */
    const struct weft_costs figures[] = {
        [WEFT_LINK_CLASS_HOST] = {
            .launch_ns = 200, .stage_ns = 1000, .team_mbs = 12000,
            .latency_ns = 100 + 100 * peers, .fence_ns = 400 + 100 * peers,
            .memory_mbs = 25000, .root_mbs = 25000, .link_mbs = 25000},
        [WEFT_LINK_CLASS_SHARED_GPU] = {KERNEL_FIGURES,
            .latency_ns = 900 + 200 * peers, .fence_ns = 800 + 200 * peers, .zcopy_ns = 10000,
            .memory_mbs = share_mbs, .root_mbs = root_mbs, .link_mbs = root_mbs},
        [WEFT_LINK_CLASS_SLICED_GPU] = {KERNEL_FIGURES,
            .latency_ns = CONTEXT_SWITCH_NS * peers, .chunk_ns = CONTEXT_SWITCH_NS * peers,
            .memory_mbs = sliced_mbs, .root_mbs = sliced_mbs, .link_mbs = sliced_mbs},
        [WEFT_LINK_CLASS_NVLINK] = {KERNEL_FIGURES,
            .latency_ns = 1500 + 100 * peers, .fence_ns = 1500, .zcopy_ns = 5000,
            .memory_mbs = 1500000, .root_mbs = 1500000, .link_mbs = 360000},
        [WEFT_LINK_CLASS_PCIE] = {KERNEL_FIGURES,
            .latency_ns = 2500 + 200 * peers, .fence_ns = 2500, .zcopy_ns = 5000,
            .memory_mbs = 700000, .root_mbs = 700000, .link_mbs = 20000},
        [WEFT_LINK_CLASS_VERBS] = {KERNEL_FIGURES,
            .latency_ns = 5000, .message_ns = 250, .fastest_mbs = 48500,
            .memory_mbs = 700000, .root_mbs = 700000, .link_mbs = 24000},
        /*
         * A TCP path's speed is unknown, so link_mbs is a low guess. That costs a fast path a few
         * more messages, whereas a high guess would make a slow path carry several times the bytes.
         */
        [WEFT_LINK_CLASS_TCP] = {KERNEL_FIGURES,
            .latency_ns = 25000, .message_ns = 15000, .fastest_mbs = 12000,
            .memory_mbs = 700000, .root_mbs = 700000, .link_mbs = 312},
    };
    /* clang-format on */

    return figures[link_class];
}

/* The size of the largest group of ranks, where bit r of `starts` says that rank r begins one. */
static uint64_t largest_group(uint32_t starts, int ranks)
{
    uint64_t most = 1;

    for (int rank = 1, first = 0; rank < ranks && starts; rank++) {
        first = starts >> rank & 1 ? rank : first;
        most = weft_max(most, (uint64_t)(rank - first) + 1);
    }
    return starts ? most : (uint64_t)ranks;
}

/*
 * The model knows one shared link, the slowest for traffic between all pairs of ranks. This makes
 * it the link of `mbs` that each `size` ranks share, if that is slower than the present one.
 */
static void consider_groups(struct weft_costs *costs, uint64_t ranks, uint64_t size, uint64_t mbs)
{
    uint64_t pairs = size * (ranks - size),
             kept = costs->group_ranks * (ranks - costs->group_ranks);

    if (size > 1 && pairs > 0 && (!kept || pairs * costs->group_mbs > kept * mbs)) {
        costs->group_ranks = size;
        costs->group_mbs = mbs;
    }
}

void weft_costs_fit_machine(struct weft_costs *costs, const struct weft_machine *machine, int ranks)
{
    uint64_t nvlink = machine->nvlink_mbs
                          ? machine->nvlink_mbs
                          : weft_costs_of(WEFT_LINK_CLASS_NVLINK, ranks, 1).link_mbs;

    if (machine->reach == WEFT_REACH_NVLINK) {
        costs->link_mbs = nvlink;
        return;
    }
    uint64_t pcie = machine->pcie_mbs ? machine->pcie_mbs : costs->link_mbs;

    costs->link_mbs = costs->lone_mbs = pcie;
    consider_groups(costs, (uint64_t)ranks, largest_group(machine->uplink_starts, ranks), pcie);
    if (weft_machine_has_pairs(machine, ranks)) {
        uint64_t island = largest_group(machine->island_starts, ranks);

        costs->link_mbs = nvlink;
        consider_groups(costs, (uint64_t)ranks, island, island * pcie);
    }
    /* Host memory is a limit only if all pairs use it. Those on a switch or NVLink do not. */
    if (machine->reach == WEFT_REACH_STAGED && !costs->group_ranks)
        costs->staged_mbs = machine->socket_starts ? 2 * STAGED_MBS : STAGED_MBS;
    consider_groups(costs, (uint64_t)ranks, largest_group(machine->socket_starts, ranks),
                    SOCKETS_MBS);
}

void weft_cost_add_shared(const struct weft_costs *costs, uint64_t ranks,
                          struct weft_cost_terms *terms)
{
    if (costs->group_ranks)
        terms->group_bytes = terms->link_bytes / (ranks - 1) * (ranks - costs->group_ranks) *
                             (terms->is_lone ? 1 : costs->group_ranks);
    if (costs->staged_mbs)
        terms->staged_bytes =
            terms->link_bytes * (terms->is_lone ? 1 : ranks - terms->root_only_sends);
}

void weft_costs_allow_staggering(struct weft_costs *costs, int ranks)
{
    costs->sweep_ns = CONTEXT_SWITCH_NS * (uint64_t)ranks;
}

uint64_t weft_cost_waiting_ns(const struct weft_costs *costs, const struct weft_cost_terms *terms)
{
    uint64_t hop_ns = costs->latency_ns + (terms->ll ? 0 : costs->fence_ns);
    uint64_t hops_ns =
        terms->staggered ? (terms->hops + terms->later_chunks / WEFT_SWEEP_ROUNDS) * costs->sweep_ns
                         : terms->hops * hop_ns + terms->later_chunks * costs->chunk_ns;

    return costs->launch_ns + (terms->ll ? 0 : costs->simple_ns) + hops_ns +
           (terms->zcopy ? costs->zcopy_ns : 0);
}

uint64_t weft_cost_moving_ns(const struct weft_costs *costs, const struct weft_cost_terms *terms)
{
    uint64_t memory_mbs = terms->at_root ? costs->root_mbs : costs->memory_mbs;
    uint64_t per_mille = terms->ll ? LL_LINK_PER_MILLE : 1000;
    uint64_t ns = terms->link_bytes * per_mille / costs->link_mbs;

    if (terms->group_bytes)
        ns = weft_max(ns, terms->group_bytes * per_mille /
                              (terms->is_lone ? weft_min(costs->lone_mbs, costs->group_mbs)
                                              : costs->group_mbs));
    /* LL flags are left out here, or the tuner would give up LL at sizes where it is quicker. */
    if (terms->staged_bytes)
        ns = weft_max(ns, terms->staged_bytes * 1000 / costs->staged_mbs);
    return weft_max(ns,
                    terms->memory_bytes * (terms->ll ? LL_MEMORY_PER_MILLE : 1000) / memory_mbs);
}
