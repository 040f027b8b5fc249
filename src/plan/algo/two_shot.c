/*
 * Two-shot: the message is divided into one part for each of several ranks, its workers. In the
 * first hop each worker receives its part, and in the second it passes that part on. So an
 * AllReduce is a ReduceScatter and then an AllGather, a Reduce is a ReduceScatter and then a
 * Gather, and a Broadcast is a Scatter and then an AllGather. No rank sends more than twice the
 * message, however many ranks there are.
 */
#include "plan/algo/steps.h"
#include "plan/chunking.h"

/* Not a rooted call on two ranks: one-shot crosses their link once, which cannot be beaten. */
static bool serves(const struct weft_layout *layout, const struct weft_call *call)
{
    return layout->nranks > 2 || call->collective == WEFT_ALL_REDUCE;
}

static struct weft_cost_terms cost(weft_collective collective, uint64_t bytes, uint64_t ranks)
{
    uint64_t part = bytes / ranks, others = bytes - part;

    if (collective == WEFT_ALL_REDUCE)
        return (struct weft_cost_terms){
            .hops = 2, .memory_bytes = 2 * bytes + 4 * others, .link_bytes = 2 * others};
    return (struct weft_cost_terms){.hops = 2,
                                    .memory_bytes = bytes + part + 2 * others,
                                    .link_bytes = bytes,
                                    .root_only_sends = collective == WEFT_BROADCAST};
}

/*
 * Whether the root is a worker too. That doubles the bytes that reach the root of a Reduce, but
 * shortens every worker's reduction, which is a gain only at the sizes that use the LL protocol.
 */
static bool root_is_worker(weft_collective collective, bool ll)
{
    return collective == WEFT_ALL_REDUCE || (collective == WEFT_REDUCE && ll);
}

static uint64_t part_bytes(weft_collective collective, uint64_t bytes, uint64_t ranks, bool ll)
{
    return weft_part_bytes(bytes, ranks - !root_is_worker(collective, ll));
}

static int write_steps(const struct weft_plan_builder *builder)
{
    const struct weft_plan *plan = builder->plan;
    struct weft_set all = weft_all_ranks(builder);
    struct weft_set workers =
        root_is_worker(builder->collective, plan->protocol == WEFT_PROTOCOL_LL)
            ? all
            : weft_all_ranks_but(builder, plan->root);
    int position = weft_set_find(workers, builder->rank);
    uint64_t bytes = builder->bytes, own_at = (uint64_t)position * plan->part_bytes;
    uint64_t own_bytes = weft_span(own_at, plan->part_bytes, bytes);

    if (builder->collective != WEFT_BROADCAST) {
        struct weft_set to = builder->collective == WEFT_REDUCE ? weft_one_rank(plan->root) : all;

        weft_add_scatter(builder, workers, bytes);
        if (position >= 0)
            weft_add_reduce(builder, own_at, to, own_at, own_bytes);
        if (weft_set_find(to, builder->rank) >= 0)
            weft_add_gather(builder, workers, bytes, 2);
    } else if (builder->rank != plan->root) {
        weft_add_receive(builder, workers, own_at, own_bytes);
        weft_add_gather(builder, workers, bytes, 2);
    } else {
        weft_add_scatter(builder, workers, bytes);
        if (plan->input != plan->output)
            weft_add_step(
                builder,
                (struct weft_step){.kind = WEFT_STEP_KEEP, .parts = workers.count, .bytes = bytes});
    }
    return 2;
}

const struct weft_algorithm weft_two_shot = {
    .name = "TWO_SHOT",
    .collectives = WEFT_ONE_MESSAGE,
    .serves = serves,
    .cost = cost,
    .part_bytes = part_bytes,
    .write = write_steps,
    .two_slices = WEFT_ONLY(ALL_REDUCE),
    .can_stagger = WEFT_ONE_MESSAGE,
};
