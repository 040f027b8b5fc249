#include "audit.h"

#include "format/chain.h"
#include "ranges.h"
#include "support.h"

#include <inttypes.h>
#include <stdlib.h>

/* Kernels move 16 bytes at a time. */
#define ALIGNMENT 16

struct survey {
    const struct weft_layout *layout;
    struct sim_verdict *verdict;
    struct sim_ranges taken;
};

static void claim(struct survey *survey, const char *name, uint64_t at, uint64_t bytes)
{
    const char *problem = NULL;

    if (bytes == 0 || bytes % ALIGNMENT || at % ALIGNMENT)
        problem = "is empty or misaligned";
    else if (at + bytes > survey->layout->mailbox_bytes)
        problem = "leaves the mailbox";
    else if (!sim_ranges_add(&survey->taken, at, bytes))
        problem = "overlaps another";
    if (problem)
        sim_fail(survey->verdict, SIM_FAULT_LAYOUT, "the %s of %" PRIu64 " bytes at %" PRIu64 " %s",
                 name, bytes, at, problem);
}

static void survey_protocol(struct survey *survey, const struct weft_protocol_layout *protocol)
{
    /* A FIFO's flags have a scalar for each slot, and a rank has counts for the layout's lanes. */
    if (protocol->depth == 0 || protocol->depth > WEFT_MAX_DEPTH ||
        protocol->first_lane + protocol->lanes > survey->layout->lanes)
        sim_fail(survey->verdict, SIM_FAULT_LAYOUT, "a protocol has %u lanes from %u, of depth %u",
                 protocol->lanes, protocol->first_lane, protocol->depth);
    for (uint32_t lane = 0; lane < protocol->lanes; lane++) {
        claim(survey, "set of flags",
              (protocol->first_lane + lane) * sizeof(struct weft_fifo_flags),
              sizeof(struct weft_fifo_flags));
        /* Counts that share a slot are for the model to find. */
        for (uint32_t count = 0; count < protocol->depth; count++)
            if (weft_slot_index(protocol->depth, count) == count)
                claim(survey, "slot",
                      protocol->slots_at +
                          weft_slot_at(protocol->depth, protocol->slot_bytes, lane, count),
                      protocol->slot_bytes);
    }
}

void sim_audit_layout(const struct weft_layout *layout, struct sim_verdict *verdict)
{
    struct survey survey = {.layout = layout, .verdict = verdict};

    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++)
        if (layout->protocols[i].lanes)
            survey_protocol(&survey, &layout->protocols[i]);
    sim_ranges_free(&survey.taken);
}

static bool is_sound_link(const struct sim_scenario *scenario, int rank, int link)
{
    const struct sim_place *place = &scenario->places[rank];
    int peer = place->neighbours.rank[link], back = place->back[link];
    int level = place->neighbours.level[link];
    const struct sim_place *other = &scenario->places[peer];

    return back < other->neighbours.count && other->neighbours.rank[back] == rank &&
           other->neighbours.level[back] == level && other->back[back] == link &&
           (level == 0) == (link < place->neighbours.local) &&
           sim_is_remote(scenario, rank, peer) == (level > 0 && peer != rank);
}

/* The layout budgets memory by the topology's counts. A proxy has one link of a kind to a peer. */
static bool has_sound_counts(const struct sim_scenario *scenario, int rank, int *linked_to)
{
    const struct sim_place *place = &scenario->places[rank];
    const struct weft_neighbours *neighbours = &place->neighbours;
    int remote[WEFT_MAX_LEVELS] = {0};

    for (int link = neighbours->local; link < neighbours->count; link++) {
        int peer = neighbours->rank[link], level = neighbours->level[link];

        if (peer == rank)
            continue;
        if (++remote[level] > scenario->topology.links[level] || linked_to[peer] == rank + 1)
            return false;
        linked_to[peer] = rank + 1;
    }
    return neighbours->local == place->route.level[0].members &&
           neighbours->count - neighbours->local <= WEFT_MAX_TREE_LINKS;
}

void sim_audit_links(const struct sim_scenario *scenario, struct sim_verdict *verdict)
{
    int *linked_to = sim_allocate(scenario->shape.nranks, sizeof *linked_to);

    for (int rank = 0; rank < scenario->shape.nranks; rank++) {
        for (int link = 0; link < scenario->places[rank].neighbours.count; link++)
            if (!is_sound_link(scenario, rank, link))
                sim_fail(verdict, SIM_FAULT_LINKS, "rank %d, link %d", rank, link);
        if (!has_sound_counts(scenario, rank, linked_to))
            sim_fail(verdict, SIM_FAULT_LINKS, "rank %d has too many links", rank);
    }
    free(linked_to);
}

/* Finding a link and naming a member must agree, since each executor uses only one of them. */
static bool is_sound_set(struct weft_set set, int links)
{
    if (set.count == 0)
        return true;
    int first = weft_set_member(set, 0), last = weft_set_member(set, set.count - 1);

    return last < links && weft_set_find(set, first) == 0 &&
           weft_set_find(set, last) == set.count - 1;
}

/* Each member must be in our group, and have a link on that level for the slice's rail. */
static bool is_sound_side(struct weft_side side, uint32_t rail, const struct sim_place *place)
{
    if (side.level >= place->route.levels ||
        side.members.count > place->route.level[side.level].members ||
        !is_sound_set(side.members, place->route.level[side.level].members + (side.level > 0)))
        return side.members.count == 0;
    for (int i = 0; i < side.members.count; i++) {
        int link = weft_member_link(&place->route, side.level,
                                    weft_side_member(&place->route, side, i), rail);

        if (link < 0 || link >= place->neighbours.count ||
            place->neighbours.level[link] != side.level)
            return false;
    }
    return true;
}

bool sim_audit_hop(const struct weft_hop *hop, const struct sim_place *place)
{
    return (hop->reduces ? weft_hop_sources(hop) > 0 : weft_hop_sources(hop) == 1) &&
           is_sound_side(hop->from, hop->rail, place) && is_sound_side(hop->to, hop->rail, place) &&
           (!hop->bypasses || place->route.level[hop->from.level + 1].members > 0);
}

static bool is_sound_step(const struct weft_step *step, int links)
{
    int sources = step->from.count, targets = step->to.count, parts = step->parts;

    if ((step->stagger && !parts) || !is_sound_set(step->from, links) ||
        !is_sound_set(step->to, links))
        return false;
    switch (step->kind) {
    case WEFT_STEP_COPY:
        return sources == 1 && targets && !parts;
    case WEFT_STEP_REDUCE:
        return sources && targets && !parts;
    case WEFT_STEP_SCATTER:
        return !sources && targets && parts == targets;
    case WEFT_STEP_GATHER:
        return sources && !targets && parts == sources;
    case WEFT_STEP_KEEP:
        /* Kernels stage part i on the thread of rank i. */
        return !sources && !targets && parts && parts <= links;
    default:
        return false;
    }
}

static bool has_sound_steps(const struct weft_plan *plan, int links)
{
    bool sound = plan->step_count <= WEFT_MAX_STEPS;

    for (int i = 0; sound && i < plan->step_count; i++)
        sound = is_sound_step(&plan->steps[i], links);
    return sound;
}

/* Only spinning kernels route lanes: a stream's waits would be those of lane 0 alone. */
static bool is_sound_chain(struct weft_plan plan, const struct weft_layout *layout, int rank)
{
    bool sound = layout->exec_mode == WEFT_EXEC_CONCURRENT &&
                 plan.protocol == WEFT_PROTOCOL_SIMPLE && plan.chain_lanes == plan.lanes &&
                 plan.lanes % weft_chain_stride(&plan, layout->nranks) == 0 &&
                 plan.zcopy.mode == WEFT_ZCOPY_NEVER && !plan.double_slot;

    for (uint32_t lane = 0; sound && lane < plan.chain_lanes; lane++) {
        weft_chain_route(&plan, rank, layout->nranks, lane);
        sound = has_sound_steps(&plan, layout->nranks);
    }
    return sound;
}

static bool is_sound_chunking(const struct weft_protocol_layout *protocol, uint32_t lanes,
                              uint32_t chunks)
{
    return lanes > 0 && lanes <= protocol->lanes && chunks > 0;
}

static bool is_sound_multihost(const struct weft_plan *plan, const struct weft_layout *layout)
{
    return plan->multihost.protocol_lanes == weft_layout_multihost_lanes(layout, plan->protocol) &&
           plan->lanes <= plan->multihost.protocol_lanes &&
           plan->lanes <= WEFT_MAX_MULTIHOST_LANES &&
           (layout->exec_mode != WEFT_EXEC_HOST || plan->lanes == 1) && !plan->double_slot &&
           plan->slice_bytes % ALIGNMENT == 0 &&
           (!plan->multihost.lead ||
            (layout->exec_mode == WEFT_EXEC_CONCURRENT && plan->protocol == WEFT_PROTOCOL_SIMPLE));
}

static bool is_sound_plan(const struct weft_plan *plan, const struct weft_layout *layout, int rank,
                          const struct sim_operation *operation)
{
    bool pads = plan->is_multihost && plan->multihost.padding == WEFT_PADDED_INPUT;
    bool sound = plan->protocol < WEFT_PROTOCOL_P2P && plan->is_multihost == layout->has_tree &&
                 is_sound_chunking(&layout->protocols[plan->protocol], plan->lanes, plan->chunks) &&
                 plan->rounds > 0 &&
                 (pads || (plan->datatype == operation->datatype && plan->op == operation->op));

    if (!sound || (plan->protocol == WEFT_PROTOCOL_LL && plan->chunks != 1))
        return false;
    /* A multihost plan's hops are audited as they are made. */
    if (plan->is_multihost)
        return is_sound_multihost(plan, layout);
    /* Only the Simple protocol between local GPU ranks has slices that take two slots. */
    if (plan->double_slot &&
        (plan->protocol != WEFT_PROTOCOL_SIMPLE || layout->exec_mode == WEFT_EXEC_HOST))
        return false;
    return plan->chain_lanes ? is_sound_chain(*plan, layout, rank)
                             : has_sound_steps(plan, layout->nranks);
}

static bool agree(const struct weft_plan *a, const struct weft_plan *b)
{
    return a->protocol == b->protocol && a->lanes == b->lanes && a->slice_bytes == b->slice_bytes &&
           a->part_bytes == b->part_bytes && a->chunks == b->chunks && a->rounds == b->rounds &&
           a->double_slot == b->double_slot && a->is_staggered == b->is_staggered &&
           a->first_lane == b->first_lane && a->chain_lanes == b->chain_lanes &&
           a->chains_in_pairs == b->chains_in_pairs;
}

static void audit_rank(const struct sim_program *program, int rank, struct sim_verdict *verdict)
{
    const struct sim_scenario *scenario = program->scenario;
    const struct sim_work *work = &program->ranks[rank];

    for (size_t i = 0; i < work->plan_count; i++) {
        const struct weft_plan *plan = &work->plans[i];
        uint32_t number = work->plan_operations[i];

        if (!is_sound_plan(plan, &scenario->layout, rank, &scenario->operations[number]))
            sim_fail(verdict, SIM_FAULT_MALFORMED, "rank %d, operation %u", rank, number);
        if (!agree(plan, &program->ranks[0].plans[i]))
            sim_fail(verdict, SIM_FAULT_DISAGREEMENT, "ranks 0 and %d, operation %u", rank, number);
        if (plan->op == WEFT_PREMUL_SUM && plan->protocol == WEFT_PROTOCOL_LL)
            sim_fail(verdict, SIM_FAULT_SCALAR, "operation %u uses the LL protocol", number);
    }
    for (size_t i = 0; i < work->launch_count; i++)
        if (work->launches[i].wait_count > WEFT_MAX_LINKS)
            sim_fail(verdict, SIM_FAULT_MALFORMED, "rank %d, the waits of launch %zu", rank, i);
    for (size_t i = 0; i < work->p2p_op_count; i++)
        if ((work->p2p_ops[i].pooled && !scenario->layout.pool_slots) ||
            (work->p2p_ops[i].double_slot &&
             (scenario->layout.has_tree || scenario->layout.exec_mode != WEFT_EXEC_CONCURRENT)) ||
            !is_sound_chunking(
                sim_protocol_between(scenario, WEFT_PROTOCOL_P2P, rank, work->p2p_ops[i].peer),
                work->p2p_ops[i].lanes, work->p2p_ops[i].chunks))
            sim_fail(verdict, SIM_FAULT_MALFORMED, "rank %d, the P2P op of operation %u", rank,
                     work->p2p_op_operations[i]);
}

void sim_audit_program(const struct sim_program *program, struct sim_verdict *verdict)
{
    for (int rank = 0; rank < program->scenario->shape.nranks; rank++)
        audit_rank(program, rank, verdict);
}
