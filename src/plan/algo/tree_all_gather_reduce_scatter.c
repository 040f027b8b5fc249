/*
 * AllGather on several hosts is a Broadcast of each rank's block, and ReduceScatter is a Reduce of
 * each. In the one-shot variant a host sends its blocks straight to all others, which loads equal
 * hosts as a ring would. A host with more ranks than the smallest would send more than that. So in
 * the two-shot variant it sends each slice of its extra blocks to one host, which forwards it.
 */
#include "base/sizes.h"
#include "plan/algo/algorithm.h"

enum variant { ONE_SHOT, TWO_SHOT, VARIANTS };

/*
 * How far an AllGather's sends may run ahead of its copies to local peers, in slices that the rank
 * has so copied. This covers a slice's trip to the next host, and its credit's trip back.
 */
#define ALL_GATHER_LEAD 6

static bool serves(const struct weft_multihost_call *request, int variant)
{
    const struct weft_host_tree *tree = request->tree;

    return variant == ONE_SHOT || (tree->owners[1] > 2 && tree->least_local < tree->most_local);
}

/*
 * How many hosts further on a block's next slice is forwarded: about the number of extra blocks. It
 * has no factor in common with the number of other hosts, so that each block uses all of those.
 */
static uint8_t forwarding_stride(const struct weft_host_tree *tree)
{
    uint64_t others = (uint64_t)tree->hosts - 1;
    uint64_t stride = (uint64_t)(tree->nranks - tree->least_local * tree->hosts) % others;

    while (weft_common_divisor(stride, others) > 1)
        stride++;
    return (uint8_t)stride;
}

static struct weft_multihost write_stages(const struct weft_multihost_call *request, int variant)
{
    const struct weft_host_tree *tree = request->tree;
    bool gathers = request->call->collective == WEFT_ALL_GATHER;
    /* Copies to local peers keep up with the network unless a host has many GPUs and adapters. */
    bool limits_lead = gathers && request->layout->exec_mode == WEFT_EXEC_CONCURRENT &&
                       request->layout->network == WEFT_LINK_CLASS_VERBS && tree->least_local > 4 &&
                       weft_host_tree_is_even(tree, 0);

    return (struct weft_multihost){
        .reduces = !gathers,
        .to_all = gathers,
        .in_blocks = true,
        .all_from = (uint8_t)tree->levels,
        .forwarded_from = variant == TWO_SHOT ? (uint8_t)tree->least_local : WEFT_NEVER_FORWARDED,
        .forward_stride = variant == TWO_SHOT && tree->levels == 2 ? forwarding_stride(tree) : 0,
        .lead = limits_lead ? ALL_GATHER_LEAD : 0};
}

static struct weft_network_terms cost(const struct weft_multihost_call *request,
                                      const struct weft_multihost *multihost, uint64_t slices)
{
    const struct weft_host_tree *tree = request->tree;
    bool forwards = multihost->forwarded_from != WEFT_NEVER_FORWARDED;
    uint64_t least = (uint64_t)tree->least_local, others = (uint64_t)tree->owners[1] - 1;
    uint64_t one_shot_blocks =
        least * (uint64_t)(tree->hosts - 1) + ((uint64_t)tree->most_local - least) * others;

    return (struct weft_network_terms){
        .slices = slices * (uint64_t)tree->nranks,
        .sends = slices * weft_max(forwards ? 0 : one_shot_blocks, (uint64_t)tree->nranks - least),
        /* TCP serves its peers one after another, so the last waits as if for a forwarded slice. */
        .tail = forwards || request->layout->network == WEFT_LINK_CLASS_TCP ? others - 1 : 0,
        .hops = (uint64_t)tree->levels - 1 + forwards,
    };
}

const struct weft_multihost_algorithm weft_tree_blocks = {
    .collectives = WEFT_ONLY(ALL_GATHER) | WEFT_ONLY(REDUCE_SCATTER),
    .variants = VARIANTS,
    .serves = serves,
    .write = write_stages,
    .cost = cost,
};
