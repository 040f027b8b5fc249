/*
 * Chain: for GPUs that fall into groups, joined by a slower link. One-shot and two-shot send a copy
 * over that link for each rank beyond it, where this sends one, which those ranks pass on. It takes
 * many hops, and so pays only in large calls. format/chain.h has the routes.
 */
#include "format/chain.h"
#include "plan/algo/algorithm.h"

static bool has_partials(const struct weft_call *call)
{
    return weft_chain_has_partials(call->datatype, call->op);
}

/* Without partial results, only an AllReduce has anything to pass on. */
static bool serves(const struct weft_layout *layout, const struct weft_call *call)
{
    return layout->local.group_ranks &&
           layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes >= layout->nranks &&
           (has_partials(call) ||
            (call->collective != WEFT_REDUCE_SCATTER && call->collective != WEFT_REDUCE));
}

/* The most bytes that enter or leave any group of `size` consecutive ranks. */
static uint64_t group_bytes(const struct weft_call *call, uint64_t ranks, uint64_t size)
{
    uint64_t bytes = weft_call_bytes(call), root = (uint64_t)call->peer;
    /* Partial results pass through a group in the middle, and so do its own results. */
    bool has_middle = ranks > 2 * size;

    switch (call->collective) {
    case WEFT_ALL_REDUCE:
        return has_partials(call) ? (1 + has_middle) * bytes
                                  : (size + 1) * (ranks - size) * bytes / ranks;
    case WEFT_REDUCE_SCATTER:
        return (ranks - 1 + has_middle * size) * bytes;
    case WEFT_ALL_GATHER:
        return (ranks - (ranks & (ranks - 1) ? 1 : size)) * bytes;
    case WEFT_REDUCE:
        return root >= size && root + size < ranks ? 2 * bytes : bytes;
    default:
        return bytes;
    }
}

static int lag_of(weft_collective collective, bool partials, int nranks, bool in_pairs)
{
    return weft_chain_lag(collective, partials, nranks >> in_pairs);
}

static struct weft_cost_terms group_cost(const struct weft_layout *layout,
                                         const struct weft_call *call)
{
    uint64_t ranks = (uint64_t)layout->nranks, link_bytes = group_bytes(call, ranks, 1);

    return (struct weft_cost_terms){.hops = (uint64_t)lag_of(call->collective, has_partials(call),
                                                             layout->nranks, layout->has_pairs),
                                    .memory_bytes = 4 * link_bytes,
                                    .link_bytes = link_bytes,
                                    .group_bytes =
                                        group_bytes(call, ranks, layout->local.group_ranks)};
}

static int write_route(const struct weft_plan_builder *builder)
{
    struct weft_plan *plan = builder->plan;

    plan->chain_lanes = (uint8_t)plan->lanes;
    plan->chains_in_pairs = builder->has_pairs;
    return lag_of(builder->collective, weft_chain_has_partials(plan->datatype, plan->op),
                  builder->nranks, builder->has_pairs);
}

const struct weft_algorithm weft_chain = {
    .collectives = WEFT_ONE_MESSAGE | WEFT_ONLY(REDUCE_SCATTER) | WEFT_ONLY(ALL_GATHER),
    .serves = serves,
    .group_cost = group_cost,
    .write = write_route,
};
