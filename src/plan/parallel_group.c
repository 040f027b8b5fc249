#include "plan/parallel_group.h"

#include "format/parallel_group.h"
#include "plan/planner.h"

#include <string.h>

#define MOST_LANES 512

/* A piece is one call's work on one lane. A lane should get several, so that all end together. */
#define PIECES_PER_LANE 4

/* A piece should take longer than this many hops, or latency would be most of its time. */
#define HOPS_PER_PIECE 4

/* How long each lane is busy. Lane i's nanoseconds are the sum of `deltas` 0 to i. */
struct lane_times {
    uint32_t lanes;
    uint64_t deltas[MOST_LANES + 1];
};

static void clear(struct lane_times *times, uint32_t lanes)
{
    times->lanes = lanes;
    memset(times->deltas, 0, (lanes + 1) * sizeof *times->deltas);
}

/* Adds `ns` to `lanes` lanes from `first` on, wrapping round after the protocol's `width` lanes. */
static void occupy(struct lane_times *times, uint32_t first, uint32_t lanes, uint32_t width,
                   uint64_t ns)
{
    times->deltas[first] += ns;
    times->deltas[weft_min(first + lanes, width)] -= ns;
    if (first + lanes > width) {
        times->deltas[0] += ns;
        times->deltas[first + lanes - width] -= ns;
    }
}

static uint64_t longest(const struct lane_times *times)
{
    uint64_t ns = 0, most = 0;

    for (uint32_t lane = 0; lane < times->lanes; lane++)
        most = weft_max(most, ns += times->deltas[lane]);
    return most;
}

static uint32_t all_lanes(const struct weft_layout *layout)
{
    return (uint32_t)weft_max(layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes, 1);
}

/* The nanoseconds that a single lane would need for the call's bytes, while all lanes are busy. */
static uint64_t one_lane_ns(const struct weft_layout *layout, const struct weft_call *call)
{
    const struct weft_algorithm *leanest =
        weft_is_among(call->collective, weft_two_shot.collectives) ? &weft_two_shot
                                                                   : &weft_one_shot;
    struct weft_cost_terms terms =
        leanest->cost(call->collective, weft_call_bytes(call), (uint64_t)layout->nranks);

    weft_cost_add_shared(&layout->local, (uint64_t)layout->nranks, &terms);
    return weft_max(weft_cost_moving_ns(&layout->local, &terms) * all_lanes(layout), 1);
}

/* The layout as a call on `lanes` lanes sees it, with their share of memory, links and cache. */
static struct weft_layout narrow_layout(const struct weft_layout *layout, uint32_t lanes)
{
    struct weft_layout narrow = *layout;
    uint32_t all = all_lanes(layout);

    for (int i = WEFT_PROTOCOL_LL; i <= WEFT_PROTOCOL_SIMPLE; i++)
        narrow.protocols[i].lanes = (uint16_t)weft_max(layout->protocols[i].lanes * lanes / all, 1);
    narrow.sharers = layout->sharers * (int)(all / lanes);
    narrow.local.memory_mbs = weft_max(layout->local.memory_mbs * lanes / all, 1);
    narrow.local.link_mbs = weft_max(layout->local.link_mbs * lanes / all, 1);
    narrow.local.group_mbs = weft_max(layout->local.group_mbs * lanes / all, 1);
    narrow.local.lone_mbs = weft_max(layout->local.lone_mbs * lanes / all, 1);
    narrow.local.staged_mbs = weft_divide_up(layout->local.staged_mbs * lanes, all);
    narrow.local.root_mbs = weft_max(layout->local.root_mbs * lanes / all, 1);
    return narrow;
}

/* A choice of the tuner, and how many nanoseconds it keeps each of its lanes busy. */
struct timed_choice {
    struct weft_choice choice;
    uint64_t ns;
};

struct choices {
    struct timed_choice ordinary, parallel;
};

static struct timed_choice choose_on(const struct weft_layout *layout, const struct weft_call *call)
{
    struct weft_choice choice = weft_choose(layout, call);
    uint64_t fixed = choice.ns - choice.moving_ns - layout->local.launch_ns;

    choice.zcopy = false;
    return (struct timed_choice){choice, fixed + choice.moving_ns * all_lanes(layout) /
                                                     choice.chunking.lanes};
}

static struct choices choices_for(const struct weft_layout *layout, const struct weft_call *call,
                                  uint64_t piece_ns)
{
    struct timed_choice ordinary = choose_on(layout, call);
    uint64_t lanes = weft_max(one_lane_ns(layout, call) / piece_ns, 1);

    if (lanes >= ordinary.choice.chunking.lanes)
        return (struct choices){ordinary, ordinary};
    struct weft_layout narrow = narrow_layout(layout, (uint32_t)lanes);

    return (struct choices){ordinary, choose_on(&narrow, call)};
}

/* The nanoseconds that a piece should take, or 0 if the calls cannot run in parallel. */
static uint64_t piece_ns_of(const struct weft_layout *layout, const struct weft_call *calls,
                            size_t count)
{
    uint64_t total = 0, collectives = 0;

    for (const struct weft_call *call = calls; call < calls + count; call++) {
        if (weft_call_is_p2p_op(call))
            continue;
        if (call->count == 0)
            return 0;
        /* A launch with parallel plans waits for all ranks, so its first call must do so too. */
        if (collectives++ == 0 && !weft_depends_on_all(call->collective))
            return 0;
        total += one_lane_ns(layout, call);
    }
    uint64_t each = weft_max(total / all_lanes(layout), PIECES_PER_LANE);
    uint64_t least = HOPS_PER_PIECE * (layout->local.latency_ns + layout->local.fence_ns);

    if (collectives < 2 || collectives > WEFT_MAX_PARALLEL_PLANS)
        return 0;
    return each / weft_clamp(each / least, 1, PIECES_PER_LANE);
}

/* Compares all that the tuner looks at: a choice for one datatype can be wrong for another. */
static bool are_planned_alike(const struct weft_call *a, const struct weft_call *b)
{
    return a->collective == b->collective && a->op == b->op && a->datatype == b->datatype &&
           a->count == b->count && a->peer == b->peer;
}

/* The lanes taken by the calls so far, both with their ordinary and their parallel plans. */
struct assignment {
    struct lane_times ordinary, parallel;
    uint32_t index;                          /* of the next collective in the group */
    uint32_t next[WEFT_PROTOCOL_SIMPLE + 1]; /* the next free lane of LL, and of Simple */
};

/* Gives the next call its lanes. Returns the `first_lane` of its parallel plan. */
static uint16_t assign_lanes(struct assignment *assignment, const struct weft_layout *layout,
                             const struct choices *choices)
{
    const struct weft_choice *ordinary = &choices->ordinary.choice,
                             *parallel = &choices->parallel.choice;
    uint32_t ll_start = assignment->index++ % layout->protocols[WEFT_PROTOCOL_LL].lanes;
    uint32_t width = layout->protocols[parallel->protocol].lanes;
    uint32_t *next = &assignment->next[parallel->protocol], first = *next;

    occupy(&assignment->ordinary, ordinary->protocol == WEFT_PROTOCOL_LL ? ll_start : 0,
           ordinary->chunking.lanes, layout->protocols[ordinary->protocol].lanes,
           choices->ordinary.ns);
    occupy(&assignment->parallel, first, parallel->chunking.lanes, width, choices->parallel.ns);
    *next += parallel->chunking.lanes;
    *next -= *next < width ? 0 : width;
    return (uint16_t)(parallel->protocol == WEFT_PROTOCOL_LL ? (first + width - ll_start) % width
                                                             : first);
}

bool weft_parallel_group_is_possible(const struct weft_layout *layout)
{
    uint32_t ll = layout->protocols[WEFT_PROTOCOL_LL].lanes;

    return layout->exec_mode == WEFT_EXEC_CONCURRENT && !layout->has_tree && layout->nranks > 1 &&
           ll > 0 && ll <= all_lanes(layout) && all_lanes(layout) <= MOST_LANES;
}

uint64_t weft_parallel_group_plan(const struct weft_layout *layout, int rank,
                                  const struct weft_call *calls, size_t count,
                                  struct weft_plan *plans)
{
    uint64_t piece_ns =
        weft_parallel_group_is_possible(layout) ? piece_ns_of(layout, calls, count) : 0;
    const struct weft_call *last = NULL;
    struct assignment assignment;
    struct choices choices;

    if (piece_ns == 0)
        return 0;
    clear(&assignment.ordinary, all_lanes(layout));
    clear(&assignment.parallel, all_lanes(layout));
    assignment.next[WEFT_PROTOCOL_LL] = assignment.next[WEFT_PROTOCOL_SIMPLE] = 0;
    assignment.index = 0;
    for (const struct weft_call *call = calls; call < calls + count; call++) {
        if (weft_call_is_p2p_op(call))
            continue;
        if (!last || !are_planned_alike(last, call))
            choices = choices_for(layout, call, piece_ns);
        last = call;
        uint16_t first_lane = assign_lanes(&assignment, layout, &choices);

        if (plans) {
            *plans = weft_plan_chosen(layout, rank, call, &choices.parallel.choice);
            plans++->first_lane = first_lane;
        }
    }
    /* Comparing the ranks' groups takes two hops, and parallel plans need another launch. */
    uint64_t ns =
        longest(&assignment.parallel) + 2 * layout->local.latency_ns + layout->local.launch_ns;

    return ns < longest(&assignment.ordinary) ? ns : 0;
}
