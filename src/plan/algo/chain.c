/*
 * Chain: for GPUs that fall into groups, joined by a slower link. One-shot and two-shot send a copy
 * over that link for each rank beyond it, where this sends one, which those ranks pass on. It takes
 * many hops, and so pays only in large calls.
 */
#include "format/chain.h"
#include "plan/algo/algorithm.h"

/* What a round takes apart from its bytes: a hop, and a team's pass. */
#define ROUND_NS 12000
#define LEAST_SLICE (8 * WEFT_KIB)

static bool has_partials(const struct weft_call *call)
{
    return weft_chain_has_partials(call->datatype, call->op);
}

/*
 * A chain needs groups of ranks that share a slow link, and a lane for each rank. A Reduce or
 * ReduceScatter also needs exact partial results. Without groups, the only gain is that a Reduce to
 * the last rank stages fewer bytes, since its result is made where it is wanted.
 */
static bool serves(const struct weft_layout *layout, const struct weft_call *call)
{
    bool is_reduce = call->collective == WEFT_REDUCE;

    return (layout->local.group_ranks || (layout->local.staged_mbs && is_reduce)) &&
           layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes >= layout->nranks &&
           (has_partials(call) || (call->collective != WEFT_REDUCE_SCATTER && !is_reduce));
}

/* The most bytes that enter or leave any group of `size` consecutive ranks. */
static uint64_t group_bytes(const struct weft_call *call, uint64_t ranks, uint64_t size)
{
    uint64_t bytes = weft_call_bytes(call), root = (uint64_t)call->peer;
    /* A group between two others carries partial results one way, and final results the other. */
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

/* The bytes that all ranks send together. */
static uint64_t total_bytes(const struct weft_call *call, uint64_t ranks)
{
    uint64_t bytes = weft_call_bytes(call);

    switch (call->collective) {
    case WEFT_ALL_REDUCE:
        return 2 * (ranks - 1) * bytes;
    case WEFT_REDUCE_SCATTER:
        return (ranks * ranks - 2) * bytes;
    case WEFT_ALL_GATHER:
        return ranks * (ranks - 1) * bytes;
    case WEFT_REDUCE:
        return ((uint64_t)call->peer + 1 == ranks ? ranks - 1 : ranks) * bytes;
    default:
        return (ranks - 1) * bytes;
    }
}

static int lag_of(const struct weft_layout *layout, weft_collective collective, bool partials)
{
    return weft_chain_lag(collective, partials, layout->nranks / (layout->has_pairs ? 2 : 1));
}

static uint64_t moving_ns_of(const struct weft_layout *layout, const struct weft_call *call)
{
    uint64_t ranks = (uint64_t)layout->nranks, link_bytes = group_bytes(call, ranks, 1);
    struct weft_cost_terms terms = {.memory_bytes = 4 * link_bytes, .link_bytes = link_bytes};

    if (layout->local.group_ranks)
        terms.group_bytes = group_bytes(call, ranks, layout->local.group_ranks);
    if (layout->local.staged_mbs)
        terms.staged_bytes = total_bytes(call, ranks);
    return weft_cost_moving_ns(&layout->local, &terms);
}

/*
 * Each hop adds a round to the plan, so rounds should be short. They get just enough bytes to keep
 * the links busy. A long call has the same number of lanes for each rank, so that ranks share the
 * work evenly.
 */
static struct weft_choice choose(const struct weft_layout *layout, const struct weft_call *call)
{
    const struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];
    uint64_t bytes = weft_call_bytes(call), ranks = (uint64_t)layout->nranks;
    uint64_t blocks = weft_chain_is_by_block(call->collective) ? ranks : 1;
    uint64_t lanes = weft_min(simple->lanes, UINT8_MAX) / ranks * ranks / blocks;
    uint64_t hops = (uint64_t)lag_of(layout, call->collective, has_partials(call));
    uint64_t moving_ns = moving_ns_of(layout, call);
    uint64_t slice = weft_part_bytes(bytes, lanes * weft_max(moving_ns / (2 * ROUND_NS), 1));
    struct weft_choice choice = {.algorithm = &weft_chain,
                                 .protocol = WEFT_PROTOCOL_SIMPLE,
                                 .moving_ns = moving_ns,
                                 .part_bytes = bytes,
                                 .most_slice =
                                     weft_min(weft_max(slice, LEAST_SLICE), simple->slot_bytes)};

    choice.chunking = weft_chunking_make(bytes, lanes, choice.most_slice, WEFT_CHUNKING_UNIT);
    choice.chunking.lanes *= blocks;
    choice.ns = layout->local.launch_ns + hops * ROUND_NS +
                weft_max(moving_ns, (uint64_t)choice.chunking.chunks * ROUND_NS);
    return choice;
}

static int write_route(const struct weft_plan_builder *builder)
{
    struct weft_plan *plan = builder->plan;

    plan->chain_lanes = (uint8_t)plan->lanes;
    plan->chains_in_pairs = builder->layout->has_pairs;
    return lag_of(builder->layout, builder->collective,
                  weft_chain_has_partials(plan->datatype, plan->op));
}

const struct weft_algorithm weft_chain = {
    .name = "CHAIN",
    .collectives = WEFT_ONE_MESSAGE | WEFT_ONLY(REDUCE_SCATTER) | WEFT_ONLY(ALL_GATHER),
    .serves = serves,
    .choose = choose,
    .write = write_route,
};
