#include "plan/choice.h"

#include "plan/cut.h"
#include "plan/planner.h"

static bool can_split(const struct weft_layout *layout, weft_collective collective)
{
    return collective == WEFT_ALL_REDUCE ||
           (layout->nranks > 2 && (collective == WEFT_REDUCE || collective == WEFT_BROADCAST));
}

static void consider(const struct weft_layout *layout, const struct weft_call *call, bool whole,
                     struct weft_choice *best)
{
    uint64_t bytes = weft_call_bytes(call);
    uint64_t part =
        whole ? bytes : weft_part_of(bytes, layout->nranks - (call->collective == WEFT_BROADCAST));
    struct weft_load load = weft_load_of(call->collective, whole ? WEFT_WAY_WHOLE : WEFT_WAY_PARTS,
                                         bytes, (uint64_t)layout->nranks);
    /* A packed plan has one chunk, since two slots cannot hold a pipeline, and has no scalars. */
    bool can_pack =
        call->op != WEFT_PREMUL_SUM && part <= weft_chunk_bytes(layout, WEFT_CHANNEL_PACKED);

    for (int packed = 0; packed <= can_pack; packed++) {
        load.packed = packed;
        load.chunks =
            packed ? 1 : weft_divide_up(part, weft_chunk_bytes(layout, WEFT_CHANNEL_BULK));
        uint64_t ns = weft_cost_ns(&layout->near, &load);

        if (ns < best->ns)
            *best = (struct weft_choice){whole, packed, false, ns};
    }
}

struct weft_choice weft_choose(const struct weft_layout *layout, const struct weft_call *call)
{
    uint64_t bytes = weft_call_bytes(call);
    struct weft_choice best = {.ns = UINT64_MAX};

    if (layout->nranks == 1) {
        struct weft_load copy = {.chunks = 1, .touched = 2 * bytes};

        return (struct weft_choice){.whole = true, .ns = weft_cost_ns(&layout->near, &copy)};
    }
    consider(layout, call, true, &best);
    if (can_split(layout, call->collective))
        consider(layout, call, false, &best);
    if (best.packed)
        return best;
    struct weft_load direct =
        weft_load_of(call->collective, WEFT_WAY_DIRECT, bytes, (uint64_t)layout->nranks);
    best.direct = weft_cost_ns(&layout->near, &direct) < best.ns;
    return best;
}

uint64_t weft_estimate_ns(const struct weft_layout *layout, const struct weft_route *route,
                          const struct weft_call *call)
{
    bool is_transfer = weft_call_is_transfer(call);

    if (route->levels == 1 && !is_transfer)
        return weft_choose(layout, call).ns;
    struct weft_load load =
        weft_load_of(call->collective, WEFT_WAY_PARTS, weft_call_bytes(call), route->nranks);
    bool near = is_transfer && weft_same_group(route->address, route->addresses[call->peer], 0);

    /* Up the tree of hosts and down again. A host's ranks share what crosses the network. */
    if (weft_plan_can_flow(call->collective)) {
        load.hops = 2 * route->levels - 3;
        load.sent /= route->level[0].owners;
    }
    return weft_cost_ns(near ? &layout->near : &layout->far, &load);
}
