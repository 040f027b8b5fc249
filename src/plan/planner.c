#include "plan/planner.h"

#include "plan/copy_engines.h"
#include "plan/staggered.h"
#include "plan/zcopy.h"

_Static_assert(WEFT_MAX_BYTES <= WEFT_MARK_MASK, "no two sizes share a mark");

/* Whether this rank's result depends on every rank's input, though the others' results may not. */
static bool needs_all_inputs(const struct weft_layout *layout, int rank,
                             const struct weft_call *call)
{
    return layout->nranks == 1 || weft_depends_on_all(call->collective) ||
           ((call->collective == WEFT_REDUCE || call->collective == WEFT_GATHER) &&
            rank == call->peer);
}

struct weft_plan weft_plan_chosen(const struct weft_layout *layout, int rank,
                                  const struct weft_call *call, const struct weft_choice *choice)
{
    struct weft_plan plan = weft_plan_empty(call);
    bool only_root_reads = weft_is_among(call->collective, choice->algorithm->only_root_reads);

    plan.protocol = (uint8_t)choice->protocol;
    plan.part_bytes = choice->part_bytes;
    plan.lanes = choice->chunking.lanes;
    plan.slice_bytes = choice->chunking.slice_bytes;
    plan.chunks = choice->chunking.chunks;
    plan.double_slot = plan.slice_bytes > layout->protocols[plan.protocol].slot_bytes;
    plan.records_on_gpu =
        layout->exec_mode == WEFT_EXEC_CONCURRENT && needs_all_inputs(layout, rank, call);
    plan.discards_l2 = plan.protocol != WEFT_PROTOCOL_LL &&
                       (only_root_reads ? layout->root_discards : layout->discards);

    int lag = choice->algorithm->write(&(struct weft_plan_builder){.plan = &plan,
                                                                   .layout = layout,
                                                                   .collective = call->collective,
                                                                   .rank = rank,
                                                                   .nranks = layout->nranks,
                                                                   .bytes = plan.call_bytes});

    if (choice->staggered)
        lag = weft_staggered_arrange(call->collective, rank, &plan);
    plan.rounds = plan.chunks + (uint32_t)lag;
    if (choice->zcopy)
        weft_zcopy_allow(call->collective, layout->nranks, &plan);
    return plan;
}

struct weft_plan weft_plan_collective(const struct weft_layout *layout, int rank,
                                      const struct weft_call *call)
{
    struct weft_choice choice = weft_choose(layout, call);
    uint32_t engine_rounds = weft_engines_choose(layout, call, &choice);
    struct weft_plan plan = weft_plan_chosen(layout, rank, call, &choice);

    if (engine_rounds) {
        plan.protocol = WEFT_PROTOCOL_ENGINES;
        plan.rounds = engine_rounds;
        plan.records_on_gpu = false;
    }
    return plan;
}

struct weft_plan weft_plan_call(const struct weft_layout *layout, const struct weft_host_tree *tree,
                                int rank, const struct weft_call *call)
{
    if (call->count == 0)
        return weft_plan_empty(call);
    if (tree->hosts == 1)
        return weft_plan_collective(layout, rank, call);
    return weft_plan_can_multihost(call->collective) ? weft_plan_multihost(layout, tree, call)
                                                     : weft_plan_empty(call);
}
