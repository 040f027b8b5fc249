/*
 * Completes the multihost plan that the tuner chose, by dividing its slices among lanes and rounds.
 * In each group of the tree of hosts, a slice's owner is the member that reduces it or passes it
 * on. Its rail decides which rank of each host that is. Its path is its owners on all levels.
 */
#include "format/kernel_args.h"
#include "plan/planner.h"

/* With one block, a slice that is being sent would delay one that has arrived. */
#define LEAST_NETWORK_BLOCKS 2

/* Sets how owners rotate from slice to slice. Returns the slices after which paths repeat. */
static uint64_t rotate_owners(const struct weft_host_tree *tree, struct weft_multihost *multihost)
{
    uint64_t period = multihost->rotates_rails ? (uint64_t)tree->rails : 1;

    for (int level = 1; level < tree->levels; level++) {
        uint32_t owners = (uint32_t)tree->owners[level];
        uint32_t root = multihost->reduces && multihost->to_all
                            ? owners
                            : (uint32_t)weft_position(multihost->root, level);
        uint32_t choices = weft_path_choices(owners, root, multihost->forwarded_from == 0);

        /* Blocks have a root each, so their owners can go round-robin, with none ever skipped. */
        multihost->cycle[level - 1] = multihost->in_blocks
                                          ? UINT32_MAX
                                          : (uint32_t)weft_least_common_multiple(period, choices);
        period *= choices;
        multihost->period[level - 1] = multihost->in_blocks ? UINT32_MAX : (uint32_t)period;
    }
    return multihost->in_blocks ? (uint64_t)tree->nranks : multihost->period[0];
}

static void set_lanes(const struct weft_layout *layout, const struct weft_host_tree *tree,
                      struct weft_plan *plan)
{
    struct weft_multihost *multihost = &plan->multihost;
    uint64_t slices = weft_divide_up(plan->part_bytes, plan->slice_bytes) *
                      (multihost->in_blocks ? (uint64_t)tree->nranks : 1);

    multihost->protocol_lanes = (uint8_t)weft_layout_multihost_lanes(layout, plan->protocol);
    multihost->rotates_rails =
        !multihost->in_blocks && (slices > 1 || (multihost->reduces && multihost->to_all));
    plan->chunks = (uint32_t)weft_divide_up(slices, multihost->protocol_lanes);
    plan->lanes = (uint16_t)weft_divide_up(slices, plan->chunks);

    /*
     * Lanes start chunks + lane_skew slices apart. If that had a factor in common with the period,
     * some lanes would always need the same owner at the same time.
     */
    uint64_t period = rotate_owners(tree, multihost);
    multihost->lane_skew = (uint32_t)(period / plan->lanes);
    while (weft_common_divisor(plan->chunks + multihost->lane_skew, period) > 1)
        multihost->lane_skew++;
}

/*
 * Sets the rounds for a stream, which cannot poll. In each round a stage takes `round_chunks`
 * chunks, `lag` rounds after the stage before it. A lag of two keeps the network busy while the
 * stream waits. With two chunks a round as well, a FIFO that carries every slice would be full, so
 * a stage takes two only if owners rotate.
 */
static void set_rounds(const struct weft_host_tree *tree, struct weft_plan *plan)
{
    struct weft_multihost *multihost = &plan->multihost;
    bool owners_rotate = tree->owners[1] > 2 && multihost->all_from > 1 &&
                         (multihost->in_blocks || multihost->forwarded_from == 0 ||
                          multihost->reduces == multihost->to_all);

    multihost->round_chunks = owners_rotate ? 2 : 1;
    multihost->lag = plan->chunks > multihost->round_chunks ? 2 : 1;
    plan->rounds = (uint32_t)weft_divide_up(plan->chunks, multihost->round_chunks) +
                   weft_stage_delay(tree->levels, multihost, 2 * tree->levels);
}

struct weft_plan weft_plan_multihost(const struct weft_layout *layout,
                                     const struct weft_host_tree *tree,
                                     const struct weft_call *call)
{
    struct weft_multihost_choice choice =
        weft_multihost_choose(&(struct weft_multihost_call){layout, tree, call});
    struct weft_plan plan = weft_plan_empty(call);

    plan.is_multihost = true;
    plan.multihost = choice.multihost;
    plan.protocol = (uint8_t)choice.protocol;
    plan.part_bytes = choice.part_bytes;
    plan.slice_bytes = (uint32_t)weft_part_bytes(choice.part_bytes, choice.slices);
    plan.records_on_gpu = layout->exec_mode == WEFT_EXEC_CONCURRENT && plan.depends_on_all;
    /* A padded AllGather adds zeros to each block, as integers, so that no bit changes. */
    if (plan.multihost.padding == WEFT_PADDED_INPUT) {
        plan.op = WEFT_SUM;
        plan.datatype = plan.part_bytes % sizeof(uint32_t) ? WEFT_UINT8 : WEFT_UINT32;
    }
    /* A stream would read a bypass FIFO rounds after writing it, and so would overfill it. */
    plan.multihost.bypasses = layout->exec_mode != WEFT_EXEC_TIME_SLICED;
    set_lanes(layout, tree, &plan);
    set_rounds(tree, &plan);
    return plan;
}

/* How many blocks can store `stored` bytes while the network, at its fastest, carries `sent`. */
static uint32_t network_blocks(const struct weft_layout *layout, uint64_t stored, uint64_t sent)
{
    if (sent == 0 || layout->exec_mode != WEFT_EXEC_CONCURRENT)
        return UINT32_MAX;
    return (uint32_t)weft_clamp(
        weft_divide_up(weft_divide_up(stored, sent) * layout->remote.fastest_mbs,
                       layout->remote.team_mbs),
        LEAST_NETWORK_BLOCKS, UINT32_MAX);
}

uint32_t weft_p2p_useful_blocks(const struct weft_layout *layout, const struct weft_host_tree *tree,
                                int rank, const struct weft_p2p_op *p2p_ops, size_t count)
{
    uint64_t stored = 0, remote[2] = {0, 0};

    for (const struct weft_p2p_op *op = p2p_ops; op < p2p_ops + count; op++) {
        stored += op->bytes;
        remote[op->receiving] += tree->host_of[op->peer] != tree->host_of[rank] ? op->bytes : 0;
    }
    return network_blocks(layout, stored, weft_max(remote[0], remote[1]));
}

/*
 * Sizes a launch. A few teams get a block each, and many share blocks, as most only wait. No more
 * blocks are taken than keep up with the network, where each rank stores every byte twice.
 */
struct weft_multihost_grid weft_multihost_grid_of(const struct weft_layout *layout,
                                                  const struct weft_tree_route *route,
                                                  const struct weft_plan *plans, size_t count)
{
    uint64_t simple_lanes = 0, ll_lanes = 0;

    for (const struct weft_plan *plan = plans; plan < plans + count; plan++)
        if (plan->protocol == WEFT_PROTOCOL_LL)
            ll_lanes = weft_min(ll_lanes + plan->lanes, plan->multihost.protocol_lanes);
        else if (plan->is_multihost)
            simple_lanes = weft_max(simple_lanes, plan->lanes);
    uint64_t teams = weft_max(weft_max(simple_lanes * weft_multihost_roles(route), ll_lanes), 1);

    return (struct weft_multihost_grid){
        .lanes = (uint32_t)simple_lanes,
        .teams = (uint32_t)teams,
        .blocks =
            (uint32_t)weft_min(teams <= WEFT_MAX_MULTIHOST_ROLES ? teams : teams / WEFT_BLOCK_TEAMS,
                               network_blocks(layout, 2 * (uint64_t)layout->nranks, 1))};
}
