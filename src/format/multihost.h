/*
 * How a multihost plan runs. The host executor, the kernels and the simulators all read such a plan
 * through these functions. format/host_tree.h defines the tree, its levels and a slice's owners.
 *
 * A slice passes through stages: from a rank's input to its owner on that host (the leaf stage up),
 * up through its owner on each level, down through its owner on each level but the top, and to a
 * rank's output (the leaf stage down). A hop is what one rank does with one slice in one stage.
 *
 * Each lane has a cursor for each stage, which takes the lane's chunks in order and skips those in
 * which the rank has no hop. Cursors do not wait for each other: an executor polls them, and runs
 * any hop whose slices have arrived and whose slots are free. So a rank sends to all owners as far
 * ahead as their FIFOs allow, and every link stays busy, even with one lane.
 *
 * A link has a separate FIFO for each lane and each direction through the tree, so every FIFO has
 * one cursor at each end. The earliest unfinished chunk can therefore always move, with FIFOs of
 * any depth.
 */
#ifndef WEFT_FORMAT_MULTIHOST_H
#define WEFT_FORMAT_MULTIHOST_H

#include "format/host_tree.h"

#define WEFT_MAX_STAGES (2 * WEFT_MAX_LEVELS + 1)
#define WEFT_MAX_MULTIHOST_LANES 16
#define WEFT_MAX_MULTIHOST_ROLES 4

/*
 * A kernel looks this many chunks ahead of a cursor. It runs those hops together as a batch, if
 * they are copies with one target each and use different links.
 */
#define WEFT_MULTIHOST_BATCH 32

enum weft_fifo_kind {
    WEFT_FIFO_DOWN,
    WEFT_FIFO_UP,
    WEFT_FIFO_BYPASS, /* a shortcut from a rank's stage up to its own stage down on that level */
};

/* A link to another rank has only the first two kinds. */
#define WEFT_FIFO_KINDS 2

/* In place of a link's index: as a source this means the call's input, as a target its output. */
#define WEFT_OWN_BUFFER (-1)

/* A source or target of a hop. */
struct weft_fifo {
    int link;
    uint32_t lane; /* index among all the link's FIFOs, by kind and then by lane */
};

/*
 * The sources or the targets of a hop: some members of our group on one level. The set may wrap
 * from the last member to the first.
 */
struct weft_side {
    struct weft_set members;
    uint8_t level, kind; /* the level of the tree, and a weft_fifo_kind */
};

struct weft_hop {
    uint64_t input_at, output_at; /* byte offsets of the slice in the call's buffers */
    uint32_t bytes;               /* 0 if the rank has no hop */
    uint32_t rail;
    struct weft_side from, to;
    bool bypasses; /* whether `to` is followed by one more target, our own bypass FIFO */
    bool reduces;  /* whether the hop reduces its sources, or else copies its one source */
    uint8_t op;
    bool forwards_input; /* it copies our input, which the network can read in place */
    uint32_t ranks;      /* how many ranks' inputs are in the result; an average divides by this */
};

WEFT_INLINE int weft_multihost_stages(const struct weft_tree_route *route)
{
    return 2 * route->levels + 1;
}

/*
 * How many teams can share the stages of one lane. Each has a role, and weft_stage_role() gives
 * each stage to a role. That assignment is the same in every plan, so only one team ever uses an
 * end of a FIFO, and a launch needs no barrier between its plans. Roles 0 and 2 share an SM, as do
 * 1 and 3; only an AllReduce keeps both of a pair busy.
 */
WEFT_INLINE uint32_t weft_multihost_roles(const struct weft_tree_route *route)
{
    return route->level[0].members > 1 ? WEFT_MAX_MULTIHOST_ROLES : 2;
}

WEFT_INLINE uint32_t weft_stage_role(const struct weft_tree_route *route, int stage)
{
    uint32_t role = stage == 0 ? 2 : stage == 1 ? 1 : stage == 2 * route->levels ? 3 : 0;

    return role & (weft_multihost_roles(route) - 1);
}

/* The team, of `teams`, that runs a lane's stage. `lanes` is the most of any plan in the launch. */
WEFT_INLINE uint32_t weft_stage_team(const struct weft_tree_route *route, int stage, uint32_t lane,
                                     uint32_t lanes, uint32_t teams)
{
    return (weft_stage_role(route, stage) * lanes + lane) % teams;
}

WEFT_INLINE struct weft_side weft_side_one(int level, int kind, int member)
{
    struct weft_side side = {{(uint16_t)member, 1, WEFT_NO_SKIP}, (uint8_t)level, (uint8_t)kind};

    return side;
}

/* All members of our group on `level` except `skip`, which may be WEFT_NO_SKIP. */
WEFT_INLINE struct weft_side weft_side_all(const struct weft_tree_route *route, int level, int kind,
                                           int skip)
{
    uint16_t count = (uint16_t)(route->level[level].members - (skip != WEFT_NO_SKIP));
    struct weft_side side = {{0, count, (uint16_t)skip}, (uint8_t)level, (uint8_t)kind};

    return side;
}

WEFT_INLINE int weft_side_member(const struct weft_tree_route *route, struct weft_side side,
                                 int index)
{
    int member = weft_set_member(side.members, index), count = route->level[side.level].members;

    return member < count ? member : member - count;
}

/*
 * The position of the rank that distributes a slice to the other ranks of our host. That is
 * normally the slice's owner. But a Broadcast's root already fills its links by sending the other
 * owners their slices, so the others take turns to distribute the slices that the root owns.
 */
WEFT_INLINE int weft_slice_route_distributor(const struct weft_tree_route *route,
                                             const struct weft_multihost *multihost,
                                             const struct weft_slice_route *slice_route)
{
    uint32_t owner = (uint32_t)weft_position(slice_route->path, 0), owners = route->level[0].owners;

    if (multihost->reduces || !multihost->rotates_rails || !multihost->bypasses || owners < 3 ||
        !weft_same_group(route->address, slice_route->root, 0) ||
        owner != (uint32_t)weft_position(slice_route->root, 0))
        return (int)owner;
    return (int)((owner + 1 + slice_route->path_index / route->rails % (owners - 1)) % owners);
}

/*
 * The members that get a slice on its way down through `level`. In a collective that only copies,
 * the member whose subtree holds the root may have the slice already, and is then left out.
 */
WEFT_INLINE struct weft_side weft_side_down(const struct weft_tree_route *route,
                                            const struct weft_multihost *multihost,
                                            const struct weft_slice_route *slice_route, int level)
{
    int root = weft_position(slice_route->root, level);
    bool has_it = !multihost->reduces && (level == 0 || multihost->bypasses) &&
                  weft_same_group(route->address, slice_route->root, level);

    if (!multihost->to_all)
        return weft_side_one(level, WEFT_FIFO_DOWN, root);
    return weft_side_all(route, level, WEFT_FIFO_DOWN, has_it ? root : WEFT_NO_SKIP);
}

/*
 * Sets the sources and op of a hop that reduces over our group on `level`. PreMulSum's scalars
 * apply only on level 0, and an integer average divides only at the top; elsewhere both are sums.
 */
WEFT_INLINE void weft_hop_reduce(const struct weft_tree_route *route, const struct weft_plan *plan,
                                 int level, struct weft_hop *hop)
{
    bool top = level == route->levels - 1;
    bool sums = plan->op == WEFT_PREMUL_SUM
                    ? level > 0
                    : plan->op == WEFT_AVG && !top && weft_is_integer(plan->datatype);

    hop->from = weft_side_all(route, level, WEFT_FIFO_UP, WEFT_NO_SKIP);
    hop->op = sums ? (uint8_t)WEFT_SUM : plan->op;
    hop->ranks = route->level[level].ranks;
    hop->reduces = hop->from.members.count > 1 || hop->op == WEFT_PREMUL_SUM;
}

/*
 * Sets the sources and targets of a hop in a chained Broadcast. Each host takes the slice from the
 * host before it, and passes it to itself and to the next host.
 */
WEFT_INLINE void weft_hop_chain(const struct weft_tree_route *route,
                                const struct weft_slice_route *slice_route, struct weft_hop *hop)
{
    int count = route->level[1].members, own = weft_position(route->address, 1);
    int root = weft_position(slice_route->root, 1), next = own + 1 < count ? own + 1 : 0;

    hop->to = weft_side_one(1, WEFT_FIFO_DOWN, own == root ? next : own);
    if (own == root)
        return;
    hop->from = weft_side_one(1, WEFT_FIFO_DOWN, (own ? own : count) - 1);
    hop->to.members.count += next != root;
}

/*
 * The next four functions each set a hop's `from` and `to` for one kind of stage, and return
 * whether this rank has a hop in that stage.
 */

WEFT_INLINE bool weft_hop_leaf_up(const struct weft_tree_route *route,
                                  const struct weft_multihost *multihost,
                                  const struct weft_slice_route *slice_route, struct weft_hop *hop)
{
    int own = weft_position(route->address, 0),
        distributor = weft_slice_route_distributor(route, multihost, slice_route);

    hop->from = weft_side_one(0, WEFT_FIFO_UP, own);
    hop->to = weft_side_one(0, WEFT_FIFO_UP, distributor);
    return own != distributor && (multihost->reduces || route->address == slice_route->root);
}

/* Takes the slice from our group on `level`, and passes it up, or from the top back down. */
WEFT_INLINE bool weft_hop_up(const struct weft_tree_route *route, const struct weft_plan *plan,
                             const struct weft_slice_route *slice_route, int level,
                             struct weft_hop *hop)
{
    const struct weft_multihost *multihost = &plan->multihost;
    int above = level + 1;
    bool owns = weft_on_path(route->address, slice_route->path, level);

    if (above == route->levels)
        hop->to = weft_side_down(route, multihost, slice_route, multihost->all_from - 1);
    else if (above >= multihost->all_from)
        hop->to = weft_side_all(route, above, WEFT_FIFO_UP, WEFT_NO_SKIP);
    else
        hop->to = weft_side_one(above, WEFT_FIFO_UP, weft_position(slice_route->path, above));
    if (multihost->reduces) {
        weft_hop_reduce(route, plan, level, hop);
        return owns;
    }
    bool distributes = level ? owns
                             : weft_position(route->address, 0) ==
                                   weft_slice_route_distributor(route, multihost, slice_route);

    hop->from = weft_side_one(level, WEFT_FIFO_UP, weft_position(slice_route->root, level));
    hop->bypasses = distributes && multihost->bypasses && above < route->levels &&
                    route->level[level].members > 1;
    if (multihost->chained && level == 1)
        weft_hop_chain(route, slice_route, hop);
    if (!owns)
        hop->to.members.count = 0;
    return (owns || hop->bypasses) && weft_same_group(route->address, slice_route->root, level);
}

/* Takes the slice from the level above, and passes it to our group on `level`. */
WEFT_INLINE bool weft_hop_down(const struct weft_tree_route *route,
                               const struct weft_multihost *multihost,
                               const struct weft_slice_route *slice_route, int level,
                               struct weft_hop *hop)
{
    int above = level + 1;
    bool beneath_root = weft_same_group(route->address, slice_route->root, level);
    bool distributes = level ? weft_on_path(route->address, slice_route->path, level)
                             : weft_position(route->address, 0) ==
                                   weft_slice_route_distributor(route, multihost, slice_route);

    if (!multihost->reduces && multihost->bypasses && beneath_root)
        hop->from = weft_side_one(above, WEFT_FIFO_BYPASS, weft_position(route->address, above));
    else
        hop->from = weft_side_one(above, WEFT_FIFO_DOWN, weft_position(slice_route->path, above));
    hop->to = weft_side_down(route, multihost, slice_route, level);
    return distributes && above < multihost->all_from && (multihost->to_all || beneath_root) &&
           (hop->to.members.count > 0 || !multihost->bypasses);
}

/* Takes the slice to our output. The root of a collective that only copies reads its input. */
WEFT_INLINE bool weft_hop_leaf_down(const struct weft_tree_route *route,
                                    const struct weft_plan *plan,
                                    const struct weft_slice_route *slice_route,
                                    struct weft_hop *hop)
{
    const struct weft_multihost *multihost = &plan->multihost;
    int own = weft_position(route->address, 0),
        distributor = weft_slice_route_distributor(route, multihost, slice_route);
    bool is_root = route->address == slice_route->root;

    hop->to = weft_side_one(0, WEFT_FIFO_UP, own);
    if (is_root && !multihost->reduces) {
        hop->from = hop->to;
        return plan->input + slice_route->input_at != plan->output + slice_route->output_at;
    }
    hop->from = weft_side_one(0, WEFT_FIFO_DOWN, distributor);
    return (own != distributor || multihost->padding == WEFT_PADDED_OUTPUT) &&
           (multihost->to_all || is_root);
}

/* This rank's hop in `stage`, for the slice that `lane` handles in `chunk`. */
WEFT_INLINE struct weft_hop weft_multihost_hop(const struct weft_tree_route *route,
                                               const struct weft_plan *plan, int stage,
                                               uint32_t lane, uint32_t chunk)
{
    struct weft_slice_route slice_route = weft_slice_route_of(route, plan, lane, chunk);
    struct weft_hop hop;
    int levels = route->levels;

    hop.bypasses = hop.reduces = false;
    hop.op = WEFT_SUM;
    hop.ranks = 1;
    bool runs = stage == 0        ? weft_hop_leaf_up(route, &plan->multihost, &slice_route, &hop)
                : stage <= levels ? weft_hop_up(route, plan, &slice_route, stage - 1, &hop)
                : stage == 2 * levels ? weft_hop_leaf_down(route, plan, &slice_route, &hop)
                                      : weft_hop_down(route, &plan->multihost, &slice_route,
                                                      2 * levels - 1 - stage, &hop);

    hop.forwards_input =
        plan->multihost.input_place && !hop.reduces &&
        (plan->multihost.reduces ? stage == 1 : route->address == slice_route.root);
    hop.input_at = slice_route.input_at;
    hop.output_at = slice_route.output_at;
    hop.rail = slice_route.rail;
    hop.bytes = runs ? slice_route.bytes : 0;
    return hop;
}

WEFT_INLINE int weft_hop_sources(const struct weft_hop *hop)
{
    return hop->from.members.count;
}

/* A hop may have no target: a slice that returns to a root that is alone on its host is dropped. */
WEFT_INLINE int weft_hop_targets(const struct weft_hop *hop)
{
    return hop->to.members.count + hop->bypasses;
}

/*
 * Whether a hop that forwards our registered input can leave a target's slot unwritten. It can for
 * a remote target, since the proxy sends straight from the input. It can for our link to ourselves
 * in a plain copy, since the next hop reads the input too. All flags move as usual.
 */
WEFT_INLINE bool weft_hop_skips_slot(const struct weft_plan *plan, bool is_remote, bool loops_back)
{
    return is_remote || (loops_back && !plan->multihost.reduces);
}

WEFT_INLINE uint32_t weft_fifo_lane(const struct weft_multihost *multihost, int kind, uint32_t lane)
{
    return (uint32_t)kind * multihost->protocol_lanes + lane;
}

WEFT_INLINE bool weft_side_is_peer(const struct weft_tree_route *route, struct weft_side side,
                                   int index)
{
    return weft_side_member(route, side, index) != weft_position(route->address, side.level);
}

/*
 * The FIFO for member number `index` of a side. On level 0 our own position means the call's
 * buffers, except for a padded output: that goes through a FIFO to the leaf stage down, which keeps
 * only our block. `lane` is the protocol's lane, since each LL call starts on a different one.
 */
WEFT_INLINE struct weft_fifo weft_side_fifo(const struct weft_tree_route *route,
                                            const struct weft_multihost *multihost,
                                            struct weft_side side, int index, uint32_t rail,
                                            uint32_t lane)
{
    int member = weft_side_member(route, side, index);
    bool is_buffer = side.level == 0 && member == weft_position(route->address, 0) &&
                     (side.kind == WEFT_FIFO_UP || multihost->padding != WEFT_PADDED_OUTPUT);
    struct weft_fifo fifo = {is_buffer ? WEFT_OWN_BUFFER
                                       : weft_member_link(route, side.level, member, rail),
                             weft_fifo_lane(multihost, side.kind, lane)};

    return fifo;
}

WEFT_INLINE struct weft_fifo weft_hop_source(const struct weft_tree_route *route,
                                             const struct weft_multihost *multihost,
                                             const struct weft_hop *hop, int index, uint32_t lane)
{
    return weft_side_fifo(route, multihost, hop->from, index, hop->rail, lane);
}

WEFT_INLINE struct weft_fifo weft_hop_target(const struct weft_tree_route *route,
                                             const struct weft_multihost *multihost,
                                             const struct weft_hop *hop, int index, uint32_t lane)
{
    int above = hop->from.level + 1;

    if (index < hop->to.members.count)
        return weft_side_fifo(route, multihost, hop->to, index, hop->rail, lane);
    return weft_side_fifo(
        route, multihost,
        weft_side_one(above, WEFT_FIFO_BYPASS, weft_position(route->address, above)), 0, hop->rail,
        lane);
}

/*
 * A small AllGather or ReduceScatter may run as an AllReduce of all blocks laid end to end. This is
 * the part of one of its slices that lies in our own block.
 */
struct weft_clip {
    uint64_t block_at; /* its byte offset in the block */
    uint32_t slice_at; /* its byte offset in the slice */
    uint32_t bytes;
};

WEFT_INLINE struct weft_clip weft_multihost_clip(const struct weft_plan *plan, uint32_t rank,
                                                 uint64_t at, uint32_t bytes)
{
    uint64_t block = rank * plan->call_bytes, first = at > block ? at : block;
    struct weft_clip clip = {0, 0, 0};

    if (first < at + bytes && first < block + plan->call_bytes) {
        clip.block_at = first - block;
        clip.slice_at = (uint32_t)(first - at);
        clip.bytes = (uint32_t)weft_span(first, bytes - clip.slice_at, block + plan->call_bytes);
    }
    return clip;
}

/* The stage that distributes slices from other hosts to the ranks of our host. */
WEFT_INLINE int weft_distribution_stage(const struct weft_tree_route *route)
{
    return 2 * route->levels - 1;
}

/*
 * Limits how far a stage that sends between hosts may run ahead. Returns the first chunk that
 * `stage` may not take yet, while the lane's weft_distribution_stage(), which runs on the same
 * team, is at chunk `distributed`. Without a limit, every lane of an AllGather sends its first
 * slice to all hosts at once, and receivers idle until nearly all of those have arrived. With it,
 * slices leave in about the order in which they are needed. The earliest unfinished chunk is never
 * held back.
 */
WEFT_INLINE uint32_t weft_stage_limit(const struct weft_tree_route *route,
                                      const struct weft_multihost *multihost, int stage,
                                      uint32_t distributed)
{
    int stages_before = weft_distribution_stage(route) - stage;

    if (multihost->lead == 0 || stage < route->levels || stages_before <= 0)
        return UINT32_MAX;
    return distributed + (uint32_t)(multihost->lead * route->most_owners * (2 * stages_before - 1));
}

/*
 * A stream cannot poll, so it runs a multihost plan in rounds, with stream waits between them. In
 * each round a stage takes a fixed number of chunks. This returns how many rounds after stage 0
 * `stage` takes the same chunks. FIFOs are deep enough for the chunks of all the rounds between two
 * stages, so no round waits for a later one.
 */
WEFT_INLINE uint32_t weft_stage_delay(int levels, const struct weft_multihost *multihost, int stage)
{
    int skipped = stage > levels ? levels - multihost->all_from : 0;
    int network_hops = stage - skipped - 1 - (stage == 2 * levels);

    return stage == 0 ? 0 : 1 + (uint32_t)network_hops * multihost->lag + (stage == 2 * levels);
}

/* How many chunks `stage` has taken before `round`. From `plan->rounds` on, that is all of them. */
WEFT_INLINE uint32_t weft_stage_chunks(const struct weft_tree_route *route,
                                       const struct weft_plan *plan, int stage, uint32_t round)
{
    uint32_t delay = weft_stage_delay(route->levels, &plan->multihost, stage);

    if (round >= plan->rounds)
        return plan->chunks;
    return (uint32_t)weft_span(
        0, round > delay ? (round - delay) * plan->multihost.round_chunks : 0, plan->chunks);
}

#endif
