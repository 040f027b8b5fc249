/*
 * Hierarchical AllReduce. On each level of the tree of hosts it is two-shot: one member of each
 * group, the slice's owner, reduces the slice on the way up and passes the result out on the way
 * down. Slices are dealt out to all owners, so a host's links carry no more than in a ring. Variant
 * N is one-shot on the top N levels: there every member reduces every slice, which costs bytes but
 * saves the hop down.
 *
 * A small AllGather or ReduceScatter can be padded into an AllReduce of all its blocks together,
 * whose messages grow in number with the levels of the tree, and not with the ranks.
 */
#include "base/sizes.h"
#include "plan/algo/algorithm.h"

/* Whether the variant can run: its one-shot levels need groups of equal size. */
static bool serves(const struct weft_multihost_call *request, int variant)
{
    int levels = request->tree->levels;

    return variant < levels &&
           (variant <= 1 || weft_host_tree_is_even(request->tree, levels - variant));
}

static struct weft_multihost write_stages(const struct weft_multihost_call *request, int variant)
{
    weft_collective collective = request->call->collective;

    return (struct weft_multihost){.reduces = true,
                                   .to_all = true,
                                   .all_from = (uint8_t)(request->tree->levels - variant),
                                   .forwarded_from = WEFT_NEVER_FORWARDED,
                                   .padding = collective == WEFT_ALL_GATHER ? WEFT_PADDED_INPUT
                                              : collective == WEFT_REDUCE_SCATTER
                                                  ? WEFT_PADDED_OUTPUT
                                                  : WEFT_NOT_PADDED};
}

static struct weft_network_terms cost(const struct weft_multihost_call *request,
                                      const struct weft_multihost *multihost, uint64_t slices)
{
    struct weft_network_terms terms = {.slices = slices};

    for (int level = 1; level < request->tree->levels; level++) {
        uint64_t owners = (uint64_t)request->tree->owners[level];
        bool one_shot = level >= multihost->all_from;
        uint64_t owned = one_shot ? slices : weft_divide_up(slices, owners);

        terms.sends += owned * (owners - 1) + (one_shot ? 0 : slices - slices / owners);
        terms.tail += one_shot ? 0 : owners - 1;
        terms.hops += one_shot ? 1 : 2;
        slices = owned;
    }
    return terms;
}

const struct weft_multihost_algorithm weft_tree_all_reduce = {
    .collectives = WEFT_ONLY(ALL_REDUCE) | WEFT_ONLY(REDUCE_SCATTER) | WEFT_ONLY(ALL_GATHER),
    .variants = WEFT_MAX_LEVELS,
    .serves = serves,
    .write = write_stages,
    .cost = cost,
};
