#include "plan/narrow.h"

#include "format/kernel_args.h"
#include "plan/gate.h"
#include "plan/parallel_group.h"
#include "plan/planner.h"

/* The narrow plans' blocks for all ranks of a shared GPU. This delayed cuBLAS least on an H200. */
#define SHARED_GPU_BLOCKS 48

/* A collective stores each byte about twice for each time that it crosses a link. */
#define STORES_FOR_A_SEND 2

static uint32_t narrow_lanes(const struct weft_layout *layout)
{
    uint64_t lanes = layout->sharers > 1
                         ? (uint64_t)SHARED_GPU_BLOCKS * WEFT_BLOCK_TEAMS / layout->sharers
                         : STORES_FOR_A_SEND * layout->local.link_mbs / layout->local.team_mbs;

    /* A chained plan needs a lane for each rank. */
    return (uint32_t)weft_round_up(weft_max(lanes, (uint64_t)layout->nranks),
                                   2 * (uint64_t)WEFT_BLOCK_TEAMS);
}

bool weft_narrow_is_possible(const struct weft_layout *layout, const struct weft_call *call)
{
    return weft_gate_is_large(layout, layout->nranks, call->collective, weft_call_bytes(call)) &&
           weft_depends_on_all(call->collective) && weft_parallel_group_is_possible(layout) &&
           narrow_lanes(layout) < layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes;
}

struct weft_plan weft_narrow_plan(const struct weft_layout *layout, int rank,
                                  const struct weft_call *call, const struct weft_plan *ordinary)
{
    struct weft_layout narrow = *layout;

    narrow.protocols[WEFT_PROTOCOL_SIMPLE].lanes = (uint16_t)narrow_lanes(layout);
    struct weft_choice choice = weft_choose(&narrow, call);

    choice.zcopy = ordinary->zcopy.mode != WEFT_ZCOPY_NEVER;
    struct weft_plan plan = weft_plan_chosen(&narrow, rank, call, &choice);

    plan.zcopy.mode = ordinary->zcopy.mode;
    plan.zcopy.input_offsets = ordinary->zcopy.input_offsets;
    plan.zcopy.output_offsets = ordinary->zcopy.output_offsets;
    return plan;
}
