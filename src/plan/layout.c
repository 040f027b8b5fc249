#include "plan/layout.h"

#include "base/sizes.h"
#include "format/kernel_args.h"
#include "format/p2p_slot_placement.h"

#define SLOT_UNIT (1 * WEFT_KIB)
#define LEAST_SIMPLE_SLOT (2 * WEFT_KIB)

/* The most that a GPU's ranks send in a round, so that it stays in the L2 cache until read. */
#define CACHED_BYTES (32 * WEFT_MIB)

/* With fewer teams, SMs and not memory set the speed, so L2 discards only add work. */
#define LEAST_TEAMS_TO_DISCARD 64

#define DEFAULT_SEND_BYTES (40 * WEFT_MIB)

/*
 * The room for sends to each NVLink peer. A slot is free again about 18 microseconds after its
 * slice was begun, in which NVLink carries 6 MiB. Up to 8 ranks can afford that for every peer.
 */
#define NVLINK_P2P_BYTES (5888 * WEFT_KIB)
#define NVLINK_P2P_PEERS 7

/* Enough lanes for sends to a remote peer to keep a network adapter busy. */
#define REMOTE_P2P_LANES 4

/* The least that a remote peer's own P2P slots hold together, where there is a shared pool. */
#define LEAST_FIXED_BYTES (8 * WEFT_KIB)

/* On several hosts: the limits for a rank's Simple slots for local peers, and for tree_bytes(). */
#define LOCAL_BYTES (32 * WEFT_MIB)
#define TREE_BYTES (102 * WEFT_MIB)

/* With slots smaller than GOOD_SLOT, the fixed cost of a hop keeps a GPU from filling NVLink. */
#define GOOD_SLOT (64 * WEFT_KIB)
#define FAIR_SLOT (16 * WEFT_KIB)

#define MULTIHOST_LL_LANES 2

/* In a group of fewer hosts, a FIFO of one slot would be needed again before its credit is back. */
#define MEMBERS_FOR_ONE_SLOT 4

/* What one protocol may take of a rank's inbox, for all peers together. */
struct budget {
    uint64_t bytes;
    uint64_t least_slot, most_slot; /* in bytes; below least_slot, lanes are given up instead */
    uint64_t lanes;
    uint32_t depth;
    bool power_of_two; /* of slot sizes, so that a team's last pass over a slot is not half idle */
};

static void budget_for_host(struct budget budgets[WEFT_PROTOCOL_COUNT], uint64_t peers)
{
    /* A round's slices should stay in a core's cache between being written and being read. */
    uint64_t slot = weft_clamp(256 * WEFT_KIB / peers, 16 * WEFT_KIB, 128 * WEFT_KIB);
    struct budget each = {.bytes = WEFT_INBOX_BYTES / 3,
                          .least_slot = slot,
                          .most_slot = slot,
                          .lanes = 1,
                          .depth = WEFT_MAX_DEPTH};

    budgets[WEFT_PROTOCOL_SIMPLE] = budgets[WEFT_PROTOCOL_P2P] = each;
    each.least_slot = each.most_slot = WEFT_LL_SLOT_BYTES;
    if (peers < WEFT_MAX_LL_RANKS)
        budgets[WEFT_PROTOCOL_LL] = each;
}

/*
 * Sets each protocol's share of a GPU inbox. A launch of more than `ungated_teams` teams first
 * waits behind a spinning gate, which costs microseconds. LL calls are too short to gain that back,
 * and P2P ops cannot have one, so neither gets more lanes than that.
 */
static void budget_for_gpu(struct budget budgets[WEFT_PROTOCOL_COUNT], weft_exec_mode exec_mode,
                           uint64_t peers, uint64_t teams, uint64_t ungated_teams)
{
    /* Slots have a least size, which limits the lanes, so their flags never need over 1 MiB. */
    uint64_t flag_bytes =
        weft_min(peers * WEFT_PROTOCOL_COUNT * teams * sizeof(struct weft_fifo_flags), WEFT_MIB);
    uint64_t bytes = WEFT_INBOX_BYTES - peers * WEFT_PAGE_BYTES - flag_bytes;
    uint64_t p2p_bytes = (exec_mode == WEFT_EXEC_TIME_SLICED ? 10 : 16) * WEFT_MIB;
    uint64_t simple_bytes = bytes - p2p_bytes;

    if (exec_mode == WEFT_EXEC_CONCURRENT) {
        uint64_t ll_bytes = 4 * WEFT_MIB;
        /* Fewer lanes get larger slots, so that calls of the same sizes can use the LL protocol. */
        uint64_t slot = weft_round_up(WEFT_LL_SLOT_BYTES * teams / ungated_teams, SLOT_UNIT);

        if (peers < WEFT_MAX_LL_RANKS)
            budgets[WEFT_PROTOCOL_LL] = (struct budget){.bytes = ll_bytes,
                                                        .least_slot = WEFT_LL_SLOT_BYTES,
                                                        .most_slot = slot,
                                                        .lanes = ungated_teams,
                                                        .depth = 2};

        simple_bytes -= ll_bytes;
    }
    budgets[WEFT_PROTOCOL_SIMPLE] =
        (struct budget){.bytes = simple_bytes,
                        .least_slot = LEAST_SIMPLE_SLOT,
                        .most_slot = 4 * WEFT_MIB,
                        .lanes = teams,
                        .depth = WEFT_MAX_DEPTH,
                        .power_of_two = exec_mode == WEFT_EXEC_CONCURRENT};
    /* A team needs a thread for each lane of each P2P queue: two queues a peer, and our own. */
    uint64_t p2p_lanes = (WEFT_TEAM_THREADS - 1) / (2 * peers + 1);
    budgets[WEFT_PROTOCOL_P2P] =
        (struct budget){.bytes = p2p_bytes,
                        .least_slot = 16 * WEFT_KIB,
                        .most_slot = 4 * WEFT_MIB,
                        .lanes = weft_min(ungated_teams / WEFT_BLOCK_TEAMS, p2p_lanes),
                        .depth = WEFT_MAX_DEPTH};
}

/* For ranks with a GPU each: moves memory from collectives to sends, and gives those all teams. */
static void budget_for_nvlink(struct budget budgets[WEFT_PROTOCOL_COUNT], uint64_t peers)
{
    struct budget *simple = &budgets[WEFT_PROTOCOL_SIMPLE], *p2p = &budgets[WEFT_PROTOCOL_P2P];
    uint64_t bytes = weft_max(p2p->bytes, peers * NVLINK_P2P_BYTES);

    if (peers > NVLINK_P2P_PEERS)
        return;
    simple->bytes -= bytes - p2p->bytes;
    p2p->bytes = bytes;
    p2p->lanes = weft_min(simple->lanes, 64);
}

static uint64_t power_of_two_within(uint64_t bytes)
{
    return (uint64_t)1 << (63 - __builtin_clzll(bytes));
}

static struct weft_protocol_layout fit_protocol(const struct budget *budget, uint64_t peers)
{
    if (budget->lanes == 0)
        return (struct weft_protocol_layout){0};
    uint64_t per_slot = budget->bytes / peers / budget->depth;
    uint64_t lanes = weft_clamp(per_slot / budget->least_slot, 1, budget->lanes);
    uint64_t slot = weft_clamp(per_slot / lanes, SLOT_UNIT, budget->most_slot);

    if (budget->power_of_two)
        slot = power_of_two_within(slot);
    return (struct weft_protocol_layout){
        .lanes = (uint16_t)lanes,
        .depth = budget->depth,
        .slot_bytes = (uint32_t)(slot / SLOT_UNIT * SLOT_UNIT),
    };
}

/* A kernel polls each lane of each P2P queue with a thread, and its blocks must have that many. */
static void limit_p2p_lanes(struct budget *p2p, const struct weft_layout_params *params)
{
    uint64_t queues = 2 * (uint64_t)params->job_ranks;

    p2p->lanes = weft_clamp(weft_min((uint64_t)params->blocks, 32) * WEFT_BLOCK_TEAMS *
                                WEFT_TEAM_THREADS / queues,
                            1, weft_min(p2p->lanes, WEFT_MAX_MULTIHOST_LANES));
}

/*
 * Sizes the slots for sends to and from remote peers. Each peer has fixed slots of its own, which
 * shrink as the job grows. Once they are under half of WEFT_POOL_SLOT_BYTES, at least three fifths
 * of the memory becomes a pool of large slots that all peers share. Time-sliced ranks have no pool,
 * since their streams must know the number of slices in advance.
 */
static void fit_remote_p2p(struct weft_layout *layout, const struct weft_layout_params *params,
                           uint64_t local_lanes)
{
    uint64_t inbox_bytes = (params->send_bytes ? params->send_bytes : DEFAULT_SEND_BYTES) / 2;
    uint64_t peers = (uint64_t)(params->job_ranks - params->topology->least_local);
    uint64_t lanes = weft_min(local_lanes, REMOTE_P2P_LANES), slots = lanes * WEFT_MAX_DEPTH;
    struct budget fixed = {.bytes = inbox_bytes,
                           .least_slot = 64 * WEFT_KIB,
                           .most_slot = WEFT_POOL_SLOT_BYTES,
                           .lanes = lanes,
                           .depth = WEFT_MAX_DEPTH};

    layout->remote_p2p = fit_protocol(&fixed, peers);
    if (params->exec_mode == WEFT_EXEC_TIME_SLICED ||
        inbox_bytes / peers / slots >= WEFT_POOL_SLOT_BYTES / 2)
        return;
    uint64_t slot =
        power_of_two_within(weft_max(inbox_bytes * 2 / 5 / peers, LEAST_FIXED_BYTES) / slots);
    uint64_t pool = inbox_bytes - weft_min(peers * slots * slot, inbox_bytes * 2 / 5);

    layout->remote_p2p.lanes = (uint16_t)lanes;
    layout->remote_p2p.slot_bytes = (uint32_t)slot;
    layout->pool_slots = (uint32_t)weft_min(pool / WEFT_POOL_SLOT_BYTES, WEFT_POOL_MAX_SLOTS);
}

/* The most that a rank's slots for remote links and for links to itself can take. */
static uint64_t tree_bytes(const struct weft_layout *layout, const struct weft_host_tree *tree)
{
    uint64_t bytes = 0;

    for (int protocol = 0; protocol < WEFT_PROTOCOL_P2P; protocol++)
        for (int level = 0; level < tree->levels; level++) {
            struct weft_protocol_layout remote =
                weft_layout_tree_link(layout, protocol, level, false);
            struct weft_protocol_layout loop = weft_layout_tree_link(layout, protocol, level, true);
            uint64_t copies = weft_layout_bounces(layout, protocol) ? 4 : 2;

            bytes += copies * (uint64_t)tree->links[level] * weft_protocol_bytes(&remote) +
                     weft_protocol_bytes(&loop);
        }
    return bytes;
}

static uint64_t local_bytes(const struct weft_layout *layout)
{
    return ((uint64_t)layout->nranks - 1) *
           weft_protocol_bytes(&layout->protocols[WEFT_PROTOCOL_SIMPLE]);
}

/*
 * Halves the deepest remote FIFOs, if any can be. Time-sliced ranks keep full depth, since a stream
 * has several rounds' slices in a FIFO at once.
 */
static bool halve_depth(struct weft_layout *layout, const struct weft_host_tree *tree)
{
    int deepest = 0;

    for (int level = 1; level < tree->levels && layout->exec_mode != WEFT_EXEC_TIME_SLICED; level++)
        if (layout->tree_depths[level] > (tree->owners[level] < MEMBERS_FOR_ONE_SLOT ? 2 : 1) &&
            (!deepest || layout->tree_depths[level] >= layout->tree_depths[deepest]))
            deepest = level;
    if (deepest)
        layout->tree_depths[deepest] /= 2;
    return deepest;
}

/* Gives up the depth, lanes or slot size that costs least speed. Returns false if none is left. */
static bool shrink_tree_fifos(struct weft_layout *layout, const struct weft_host_tree *tree)
{
    struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];
    bool local_fits = local_bytes(layout) <= LOCAL_BYTES;

    if (simple->slot_bytes <= GOOD_SLOT && local_fits && halve_depth(layout, tree))
        return true;
    if (simple->slot_bytes <= FAIR_SLOT && simple->lanes > WEFT_FIFO_KINDS)
        simple->lanes /= 2;
    else if (simple->slot_bytes > LEAST_SIMPLE_SLOT)
        simple->slot_bytes /= 2;
    else
        return false;
    return true;
}

/* A GPU needs 16 lanes to fill NVLink and an adapter. A spinning kernel needs only 8 for TCP. */
static uint16_t multihost_simple_lanes(const struct weft_layout *layout)
{
    if (layout->exec_mode == WEFT_EXEC_HOST)
        return 1;
    return layout->network == WEFT_LINK_CLASS_TCP && layout->exec_mode == WEFT_EXEC_CONCURRENT
               ? WEFT_MAX_MULTIHOST_LANES / 2
               : WEFT_MAX_MULTIHOST_LANES;
}

static struct weft_protocol_layout multihost_ll(const struct weft_layout *layout,
                                                const struct weft_host_tree *tree)
{
    int links = 0;

    for (int level = 1; level < tree->levels; level++)
        links += tree->links[level];
    if (layout->exec_mode != WEFT_EXEC_CONCURRENT || layout->nranks > WEFT_MAX_LL_RANKS)
        return (struct weft_protocol_layout){0};
    return (struct weft_protocol_layout){
        .lanes = WEFT_FIFO_KINDS * (links > WEFT_MAX_MEMBERS ? 1 : MULTIHOST_LL_LANES),
        .depth = WEFT_MAX_DEPTH,
        .slot_bytes = WEFT_LL_SLOT_BYTES,
    };
}

/*
 * Sizes the FIFOs for collectives on several hosts. A slice keeps its size all the way through the
 * tree of hosts, so all slots are equal. A rank with many links gets shallower FIFOs before it gets
 * smaller slots, since each of those links carries only a small share of the slices.
 */
static void fit_tree(struct weft_layout *layout, const struct weft_host_tree *tree)
{
    layout->protocols[WEFT_PROTOCOL_LL] = multihost_ll(layout, tree);
    layout->protocols[WEFT_PROTOCOL_SIMPLE] = (struct weft_protocol_layout){
        .lanes = WEFT_FIFO_KINDS * multihost_simple_lanes(layout),
        .depth = layout->exec_mode == WEFT_EXEC_CONCURRENT ? 2 : WEFT_MAX_DEPTH,
        .slot_bytes = (layout->exec_mode == WEFT_EXEC_HOST ? 256 : 128) * WEFT_KIB,
    };
    layout->tree_depths[0] = (uint8_t)layout->protocols[WEFT_PROTOCOL_SIMPLE].depth;
    for (int level = 1; level < tree->levels; level++)
        layout->tree_depths[level] = WEFT_MAX_DEPTH;
    while ((local_bytes(layout) > LOCAL_BYTES || tree_bytes(layout, tree) > TREE_BYTES) &&
           shrink_tree_fifos(layout, tree))
        continue;
}

static weft_link_class local_link_class(const struct weft_layout_params *params)
{
    if (params->exec_mode != WEFT_EXEC_CONCURRENT)
        return params->exec_mode == WEFT_EXEC_HOST ? WEFT_LINK_CLASS_HOST
                                                   : WEFT_LINK_CLASS_SLICED_GPU;
    if (params->machine.reach != WEFT_REACH_NVLINK)
        return WEFT_LINK_CLASS_PCIE;
    return params->sharers >= params->local_ranks ? WEFT_LINK_CLASS_SHARED_GPU
                                                  : WEFT_LINK_CLASS_NVLINK;
}

/* The most blocks that a launch may have without waiting behind a spinning gate. */
static int ungated_blocks(const struct weft_layout_params *params)
{
    bool has_gates = params->waiting_blocks > 0 && params->exec_mode == WEFT_EXEC_CONCURRENT &&
                     params->job_ranks == params->local_ranks;

    return has_gates ? params->waiting_blocks : params->blocks;
}

struct weft_layout weft_layout_make(const struct weft_layout_params *params)
{
    struct weft_layout layout = {
        .exec_mode = params->exec_mode,
        .nranks = params->local_ranks,
        .sharers = params->sharers,
        .ungated_lanes = (uint16_t)(ungated_blocks(params) * WEFT_BLOCK_TEAMS),
        .local = weft_costs_of(local_link_class(params), params->local_ranks, params->sharers),
        .remote = weft_costs_of(params->network, params->job_ranks, 1),
        .has_tree = params->job_ranks > params->local_ranks,
        .network = params->network,
        .own_gpus = params->exec_mode == WEFT_EXEC_CONCURRENT && params->sharers == 1 &&
                    params->job_ranks == params->local_ranks && params->local_ranks > 1,
        .reach = (weft_reach)params->machine.reach,
        .engines = params->engines,
    };
    struct budget budgets[WEFT_PROTOCOL_COUNT] = {0};
    uint64_t peers = (uint64_t)params->local_ranks - 1;

    if (params->all_time_sliced)
        weft_costs_allow_staggering(&layout.local, params->local_ranks);
    if (params->exec_mode == WEFT_EXEC_HOST)
        budget_for_host(budgets, weft_max(peers, 1));
    else
        budget_for_gpu(budgets, params->exec_mode, peers,
                       (uint64_t)params->blocks * WEFT_BLOCK_TEAMS, layout.ungated_lanes);
    /* Only forced copy engines go with an inbox in GPU memory, which pays for their scratch. */
    if (layout.engines == WEFT_ENGINES_ALWAYS)
        budgets[WEFT_PROTOCOL_SIMPLE].bytes -= WEFT_ENGINE_SCRATCH_BYTES;
    if (layout.own_gpus) {
        weft_costs_fit_machine(&layout.local, &params->machine, layout.nranks);
        layout.has_pairs = weft_machine_has_pairs(&params->machine, layout.nranks);
        if (layout.reach == WEFT_REACH_NVLINK && layout.engines != WEFT_ENGINES_ALWAYS)
            budget_for_nvlink(budgets, peers);
    }
    if (layout.has_tree) {
        limit_p2p_lanes(&budgets[WEFT_PROTOCOL_P2P], params);
        fit_remote_p2p(&layout, params,
                       fit_protocol(&budgets[WEFT_PROTOCOL_P2P], weft_max(peers, 1)).lanes);
    }
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++)
        layout.protocols[i] = fit_protocol(&budgets[i], weft_max(peers, 1));
    if (layout.has_tree)
        fit_tree(&layout, params->topology);
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++) {
        layout.protocols[i].first_lane = (uint16_t)layout.lanes;
        layout.lanes += layout.protocols[i].lanes;
    }
    int teams = params->exec_mode == WEFT_EXEC_CONCURRENT
                    ? layout.protocols[WEFT_PROTOCOL_SIMPLE].lanes
                    : 0;
    layout.discards = teams * params->sharers >= LEAST_TEAMS_TO_DISCARD;
    layout.root_discards = teams >= LEAST_TEAMS_TO_DISCARD;
    /* One extra lane's flags, after the P2P lanes', hold the peer's announcements for gates. */
    uint64_t at = weft_round_up((layout.lanes + 1) * sizeof(struct weft_fifo_flags), SLOT_UNIT);
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++) {
        layout.protocols[i].slots_at = (uint32_t)at;
        at += weft_protocol_bytes(&layout.protocols[i]);
    }
    layout.mailbox_bytes = weft_round_up(at, WEFT_PAGE_BYTES);
    return layout;
}

uint64_t weft_layout_cached_slice(const struct weft_layout *layout, uint64_t slices)
{
    uint64_t bytes = CACHED_BYTES / slices / layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes;

    if (layout->exec_mode != WEFT_EXEC_CONCURRENT)
        return UINT64_MAX;
    return power_of_two_within(weft_max(bytes, LEAST_SIMPLE_SLOT));
}
