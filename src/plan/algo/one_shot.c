/*
 * One-shot: each rank writes its data straight into the inbox of every rank that needs it, so a
 * call is one hop. In an AllReduce, every rank sends its whole input to all others, and each
 * reduces all the inputs. That has the least latency, but each link carries the whole message. The
 * collectives that have a block for each rank move no more bytes this way than they must.
 */
#include "plan/algo/steps.h"

static struct weft_cost_terms cost(weft_collective collective, uint64_t bytes, uint64_t ranks)
{
    /* The messages or blocks that the busiest rank reads or writes, in its buffers and in slots. */
    uint64_t moved = collective == WEFT_ALL_REDUCE                 ? 2 * ranks + 1
                     : weft_is_among(collective, WEFT_ONE_MESSAGE) ? ranks + 1
                     : weft_is_among(collective, WEFT_ROOTED)      ? 2 * ranks
                     : collective == WEFT_ALL_TO_ALL               ? 2 * ranks + 2 * (ranks - 1)
                                                                   : ranks + 1 + 2 * (ranks - 1);

    return (struct weft_cost_terms){.hops = 1,
                                    .memory_bytes = moved * bytes,
                                    .link_bytes = (ranks - 1) * bytes,
                                    .at_root =
                                        collective == WEFT_REDUCE || collective == WEFT_BROADCAST};
}

/* Copies our input to every member of `to`, but not onto itself in a call that is in place. */
static void add_send(const struct weft_plan_builder *builder, struct weft_set to,
                     uint64_t output_at)
{
    if (weft_set_find(to, builder->rank) >= 0 &&
        builder->plan->input == builder->plan->output + output_at) {
        if (to.count == 1)
            return;
        to = weft_all_ranks_but(builder, builder->rank);
    }
    weft_add_step(builder, (struct weft_step){.kind = WEFT_STEP_COPY,
                                              .from = weft_one_rank(builder->rank),
                                              .to = to,
                                              .output_at = output_at,
                                              .bytes = builder->bytes});
}

/*
 * Makes the last step, a scatter or a gather, also copy our own block from `input_at` to
 * `output_at`, which is quicker than another step. The step adds our block's offset to both, so the
 * offset into a buffer of only one block is stored below 0, and wraps.
 */
static void add_own_block(const struct weft_plan_builder *builder, uint64_t input_at,
                          uint64_t output_at)
{
    struct weft_plan *plan = builder->plan;
    struct weft_step *step = &plan->steps[plan->step_count - 1];
    uint64_t block_at = builder->bytes * (uint64_t)builder->rank;

    if (plan->input + input_at == plan->output + output_at)
        return;
    step->moves_own = true;
    step->input_at = input_at - block_at;
    step->output_at = output_at - block_at;
}

static void write_rootless(const struct weft_plan_builder *builder, uint64_t block_at,
                           uint64_t all_bytes)
{
    struct weft_set all = weft_all_ranks(builder), own = weft_one_rank(builder->rank);

    switch (builder->collective) {
    case WEFT_ALL_REDUCE:
        add_send(builder, weft_all_ranks_but(builder, builder->rank), 0);
        weft_add_reduce(builder, 0, own, 0, builder->bytes);
        break;
    case WEFT_REDUCE_SCATTER:
        weft_add_scatter(builder, all, all_bytes);
        weft_add_reduce(builder, block_at, own, 0, builder->bytes);
        break;
    case WEFT_ALL_GATHER:
        add_send(builder, all, block_at);
        weft_add_gather(builder, all, all_bytes, 1);
        break;
    default: /* AlltoAll */
        weft_add_scatter(builder, all, all_bytes);
        add_own_block(builder, block_at, block_at);
        weft_add_gather(builder, all, all_bytes, 1);
    }
}

static void write_root(const struct weft_plan_builder *builder, uint64_t block_at,
                       uint64_t all_bytes)
{
    switch (builder->collective) {
    case WEFT_REDUCE:
        weft_add_reduce(builder, 0, weft_one_rank(builder->rank), 0, builder->bytes);
        break;
    case WEFT_BROADCAST:
        add_send(builder, weft_all_ranks(builder), 0);
        break;
    case WEFT_GATHER:
        weft_add_gather(builder, weft_all_ranks(builder), all_bytes, 1);
        add_own_block(builder, 0, block_at);
        break;
    default: /* Scatter */
        weft_add_scatter(builder, weft_all_ranks(builder), all_bytes);
        add_own_block(builder, block_at, 0);
    }
}

static int write_steps(const struct weft_plan_builder *builder)
{
    uint64_t block_at = builder->bytes * (uint64_t)builder->rank;
    uint64_t all_bytes = builder->bytes * (uint64_t)builder->nranks;
    struct weft_set own = weft_one_rank(builder->rank);

    /* With one rank every collective is a copy, except that a PreMulSum still multiplies. */
    if (builder->nranks == 1 && builder->plan->op == WEFT_PREMUL_SUM)
        weft_add_reduce(builder, 0, own, 0, builder->bytes);
    else if (builder->nranks == 1)
        add_send(builder, own, 0);
    else if (weft_is_among(builder->collective, WEFT_ROOTLESS))
        write_rootless(builder, block_at, all_bytes);
    else if (builder->rank == builder->plan->root)
        write_root(builder, block_at, all_bytes);
    else if (builder->collective == WEFT_REDUCE || builder->collective == WEFT_GATHER)
        add_send(builder, weft_one_rank(builder->plan->root), 0);
    else
        weft_add_receive(builder, own, 0, builder->bytes);
    return 1;
}

const struct weft_algorithm weft_one_shot = {
    .name = "ONE_SHOT",
    .collectives = WEFT_ROOTLESS | WEFT_ROOTED,
    .cost = cost,
    .write = write_steps,
    .root_links_only = WEFT_ROOTED,
    .only_root_reads = WEFT_ONLY(REDUCE) | WEFT_ONLY(GATHER),
    .no_parts = WEFT_ONE_MESSAGE,
    /*
     * Staggering fills FIFOs by delaying parts of a scatter or gather step. Rooted calls fill their
     * FIFOs anyway, and an AllReduce has no such step.
     */
    .can_stagger = WEFT_ROOTLESS & ~WEFT_ONLY(ALL_REDUCE),
};
