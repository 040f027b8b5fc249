#include "plan/tuner.h"

#include "plan/zcopy.h"

/*
 * A spinning gate adds about 4 us to a call. The extra lanes that it allows save about an eighth of
 * the time for moving bytes, or a third if the root's SMs move them all. Shorter calls than these
 * do without.
 */
#define WORTH_SPINNING_GATE_NS 32000
#define WORTH_SPINNING_GATE_AT_ROOT_NS 12000

static const struct weft_algorithm *const algorithms[] = {WEFT_ONE_HOST_ALGORITHMS(WEFT_ROW_ADDRESS)
                                                              NULL};

/*
 * A staged slice crosses PCIe as it is written, and again as it is read. The two overlap only in a
 * call of several rounds, so a round gets no more bytes than a GPU's link carries in this time.
 */
#define STAGED_ROUND_US 64
#define LEAST_STAGED_SLICE (16 * WEFT_KIB)

static uint64_t widest_slice(const struct weft_layout *layout)
{
    const struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];
    uint64_t widest = (layout->exec_mode == WEFT_EXEC_HOST ? 1 : 2) * (uint64_t)simple->slot_bytes;

    if (layout->exec_mode != WEFT_EXEC_CONCURRENT || layout->nranks == 1 ||
        layout->reach != WEFT_REACH_STAGED)
        return widest;
    uint64_t slice = weft_part_bytes(
        (layout->own_gpus ? layout->local.lone_mbs : layout->local.link_mbs) * STAGED_ROUND_US,
        simple->lanes * ((uint64_t)layout->nranks - 1));

    return weft_min(widest, weft_max(slice, LEAST_STAGED_SLICE));
}

/*
 * The largest slice for the Simple protocol. Large slices save rounds, so on a GPU a slice may take
 * two slots. But the slices that a GPU's ranks send in one round should fit in its L2 cache.
 */
static uint64_t most_simple_slice(const struct weft_layout *layout, weft_collective collective,
                                  const struct weft_choice *choice)
{
    const struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];
    uint64_t widest = widest_slice(layout);
    uint64_t senders = weft_is_among(collective, choice->algorithm->root_links_only)
                           ? 1
                           : (uint64_t)layout->sharers;
    uint64_t links = senders * ((uint64_t)layout->nranks - 1);
    uint64_t most = weft_min(widest, weft_layout_cached_slice(layout, links));
    /* A call of one chunk has the cache to itself, so a quarter more is allowed to save a round. */
    uint64_t single = weft_min(widest, most + most / 4);

    if (choice->part_bytes <= simple->lanes * single)
        return single;
    if (weft_is_among(collective, choice->algorithm->two_slices))
        return weft_min(weft_min(widest, simple->slot_bytes),
                        weft_layout_cached_slice(layout, 2 * links));
    return most;
}

/*
 * The smallest slice that is worth another lane: enough for about one access by each thread of the
 * lane's team. The threads divide a step's peers among themselves, except in an LL copy or
 * reduction, where each thread serves all peers.
 */
static uint64_t least_slice(const struct weft_layout *layout, weft_collective collective,
                            const struct weft_choice *choice)
{
    bool ll = choice->protocol == WEFT_PROTOCOL_LL;
    uint64_t team_bytes = ll ? 2 * WEFT_KIB : 8 * WEFT_KIB;

    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): one-shot serves every call */
    if (ll && weft_is_among(collective, choice->algorithm->no_parts))
        return team_bytes;
    return team_bytes / weft_clamp((uint64_t)layout->nranks - 1, 1, 8);
}

static void keep_if_quicker(const struct weft_layout *layout, struct weft_cost_terms *terms,
                            struct weft_choice *choice, struct weft_choice *best)
{
    terms->ll = choice->protocol == WEFT_PROTOCOL_LL;
    terms->staggered = choice->staggered;
    choice->moving_ns = weft_cost_moving_ns(&layout->local, terms);
    choice->ns = weft_cost_waiting_ns(&layout->local, terms) + choice->moving_ns;
    if (choice->ns < best->ns)
        *best = *choice;
}

/* Prices an algorithm with the Simple protocol, then staggered, then with the LL protocol. */
static void try_algorithm(const struct weft_layout *layout, const struct weft_call *call,
                          const struct weft_algorithm *algorithm, struct weft_choice *best)
{
    weft_collective collective = call->collective;
    uint64_t bytes = weft_call_bytes(call), ranks = (uint64_t)layout->nranks;
    uint64_t lanes = layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes;
    struct weft_cost_terms terms = algorithm->cost(collective, bytes, ranks);
    struct weft_choice choice = {.algorithm = algorithm, .protocol = WEFT_PROTOCOL_SIMPLE};

    terms.is_lone = weft_is_among(collective, algorithm->root_links_only);
    weft_cost_add_shared(&layout->local, ranks, &terms);
    choice.part_bytes =
        algorithm->part_bytes ? algorithm->part_bytes(collective, bytes, ranks, false) : bytes;
    choice.most_slice = most_simple_slice(layout, collective, &choice);
    terms.later_chunks = (choice.part_bytes - 1) / (lanes * choice.most_slice);
    keep_if_quicker(layout, &terms, &choice, best);

    choice.staggered = layout->local.sweep_ns && weft_is_among(collective, algorithm->can_stagger);
    if (choice.staggered)
        keep_if_quicker(layout, &terms, &choice, best);

    /* An LL plan carries no scalar, and has one chunk: its FIFOs are too short for a pipeline. */
    choice.protocol = WEFT_PROTOCOL_LL;
    choice.staggered = false;
    choice.part_bytes =
        algorithm->part_bytes ? algorithm->part_bytes(collective, bytes, ranks, true) : bytes;
    choice.most_slice = weft_layout_ll_slice(layout);
    terms.later_chunks = 0;
    if (call->op != WEFT_PREMUL_SUM && choice.part_bytes <= weft_layout_ll_bytes(layout))
        keep_if_quicker(layout, &terms, &choice, best);
}

/*
 * Between GPUs, links limit a call whether or not it is zero-copy. But zero-copy takes far less of
 * the program's memory bandwidth, so it is chosen once its handshake is a small part of the time.
 */
static bool gains_by_zcopy(const struct weft_layout *layout, const struct weft_call *call,
                           uint64_t staged_ns)
{
    uint64_t ranks = (uint64_t)layout->nranks;
    struct weft_cost_terms terms = weft_zcopy_cost(call->collective, weft_call_bytes(call), ranks);

    if (!layout->own_gpus)
        return weft_cost_ns(&layout->local, &terms) < staged_ns;
    terms.is_lone = call->collective == WEFT_GATHER || call->collective == WEFT_SCATTER;
    weft_cost_add_shared(&layout->local, ranks, &terms);
    return weft_zcopy_suits_links(call->collective, layout->reach, layout->nranks) &&
           weft_cost_ns(&layout->local, &terms) < staged_ns + staged_ns / 8;
}

static bool serves(const struct weft_algorithm *algorithm, const struct weft_layout *layout,
                   const struct weft_call *call)
{
    return layout->nranks > 1 && weft_is_among(call->collective, algorithm->collectives) &&
           (!algorithm->serves || algorithm->serves(layout, call));
}

static struct weft_choice choose_for_lanes(const struct weft_layout *layout,
                                           const struct weft_call *call)
{
    uint64_t bytes = weft_call_bytes(call);
    struct weft_choice best = {.ns = UINT64_MAX};

    if (layout->nranks == 1) {
        struct weft_choice copy = {
            .algorithm = &weft_one_shot, .protocol = WEFT_PROTOCOL_SIMPLE, .part_bytes = bytes};

        copy.most_slice = layout->protocols[WEFT_PROTOCOL_SIMPLE].slot_bytes;
        keep_if_quicker(layout, &(struct weft_cost_terms){.memory_bytes = 2 * bytes}, &copy, &best);
    }
    for (const struct weft_algorithm *const *row = algorithms; *row; row++)
        if ((*row)->cost && serves(*row, layout, call))
            try_algorithm(layout, call, *row, &best);
    best.chunking =
        weft_chunking_make(best.part_bytes, layout->protocols[best.protocol].lanes, best.most_slice,
                           least_slice(layout, call->collective, &best));
    best.zcopy = layout->nranks > 1 && best.protocol != WEFT_PROTOCOL_LL &&
                 gains_by_zcopy(layout, call, best.ns);
    for (const struct weft_algorithm *const *row = algorithms; *row; row++)
        if ((*row)->choose && serves(*row, layout, call)) {
            struct weft_choice choice = (*row)->choose(layout, call);

            best = choice.ns < best.ns ? choice : best;
        }
    return best;
}

struct weft_choice weft_choose(const struct weft_layout *layout, const struct weft_call *call)
{
    struct weft_choice choice = choose_for_lanes(layout, call);
    bool at_root = weft_is_among(call->collective, choice.algorithm->root_links_only);

    if (choice.chunking.lanes <= layout->ungated_lanes ||
        choice.moving_ns >= (at_root ? WORTH_SPINNING_GATE_AT_ROOT_NS : WORTH_SPINNING_GATE_NS))
        return choice;
    struct weft_layout ungated = *layout;

    ungated.protocols[WEFT_PROTOCOL_SIMPLE].lanes = (uint16_t)weft_max(layout->ungated_lanes, 1);
    return choose_for_lanes(&ungated, call);
}

uint64_t weft_estimate_ns(const struct weft_layout *layout, const struct weft_host_tree *tree,
                          int rank, const struct weft_call *call)
{
    uint64_t bytes = weft_call_bytes(call);
    struct weft_cost_terms terms = {.hops = 1, .memory_bytes = 2 * bytes, .link_bytes = bytes};
    uint64_t group = layout->local.group_ranks;

    if (group && (uint64_t)rank / group != (uint64_t)call->peer / group) {
        terms.group_bytes = bytes;
        terms.is_lone = true;
    }
    if (weft_call_is_p2p_op(call))
        return weft_cost_ns(tree->host_of[rank] == tree->host_of[call->peer] ? &layout->local
                                                                             : &layout->remote,
                            &terms);
    if (call->count == 0)
        return layout->local.launch_ns;
    if (tree->hosts == 1)
        return weft_choose(layout, call).ns;
    if (weft_plan_can_multihost(call->collective))
        return weft_multihost_choose(&(struct weft_multihost_call){layout, tree, call}).ns;
    terms = weft_one_shot.cost(call->collective, bytes, (uint64_t)tree->nranks);
    return weft_cost_ns(&layout->remote, &terms);
}
