#include "trial.h"

#include "base/sizes.h"
#include "plan/grid.h"
#include "plan/planner.h"

#include <inttypes.h>
#include <stdlib.h>

/* Enough for every slot to be used again. */
#define MOST_CHUNKS (WEFT_MAX_DEPTH + 2)

#define MOST_RANK_SLICES 20000

/* Gives a small job the fewer lanes and shallower FIFOs that large ones get. Streams keep depth. */
static void draw_tight_layout(uint64_t *seed, struct weft_layout *layout)
{
    struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];

    simple->lanes = (uint16_t)weft_max(simple->lanes >> (1 + sim_random(seed, 4)), WEFT_FIFO_KINDS);
    for (int level = 1; level < WEFT_MAX_LEVELS && layout->exec_mode != WEFT_EXEC_TIME_SLICED;
         level++)
        layout->tree_depths[level] =
            (uint8_t)weft_max(layout->tree_depths[level] >> sim_random(seed, 3), 1);
}

struct sim_scenario trial_scenario_of(uint64_t *seed, struct sim_shape shape)
{
    /* Counts are compared as signed differences, so both wraps matter. */
    static const uint32_t wraps[] = {0, 0, 1u << 31};
    static const sim_executor sliced[] = {SIM_STREAM, SIM_STREAM, SIM_SPIN, SIM_BY_TURNS};
    int nranks = shape.nranks;

    shape.sharers = sim_random(seed, 2) ? 1 : 1 + (int)sim_random(seed, nranks);
    shape.waiting_blocks =
        (int)weft_waiting_blocks((uint32_t)shape.blocks, (uint32_t)shape.sharers);
    shape.all_time_sliced =
        shape.exec_mode == WEFT_EXEC_TIME_SLICED && !shape.hosts && sim_random(seed, 3);
    shape.over_verbs = shape.hosts && sim_random(seed, 2);
    /* The least that can be set gives even a few ranks a pool, of few slots. */
    shape.send_bytes = shape.hosts && sim_random(seed, 2) ? 2 * WEFT_MIB : 0;
    struct sim_scenario scenario = sim_scenario_make(shape);
    bool alike = sim_random(seed, 4) == 0;

    if (scenario.layout.has_tree && sim_random(seed, 5))
        draw_tight_layout(seed, &scenario.layout);
    scenario.first_epoch = SIM_PICK(seed, wraps);
    scenario.first_epoch -= (uint32_t)sim_random(seed, 2 * WEFT_MAX_DEPTH);
    for (struct sim_rank *rank = scenario.ranks; !alike && rank < scenario.ranks + nranks; rank++) {
        rank->teams = 1 + (uint32_t)sim_random(seed, sim_random(seed, 2) ? 3 : 2 * rank->teams);
        /* On several hosts the lanes do not depend on the blocks, and any team count can occur. */
        if (shape.hosts && sim_random(seed, 3) == 0)
            rank->teams = 1 + (uint32_t)sim_random(seed, weft_layout_most_teams(&scenario.layout));
        if (shape.exec_mode == WEFT_EXEC_TIME_SLICED)
            rank->executor = SIM_PICK(seed, sliced);
    }
    return scenario;
}

struct sim_scenario trial_scenario(uint64_t *seed, weft_exec_mode exec_mode, int nranks, int blocks)
{
    return trial_scenario_of(
        seed, (struct sim_shape){.exec_mode = exec_mode, .nranks = nranks, .blocks = blocks});
}

struct sim_scenario trial_uneven_scenario(uint64_t *seed, weft_exec_mode exec_mode, int hosts,
                                          int most_local, int blocks)
{
    int *labels = sim_allocate((size_t)hosts * most_local, sizeof *labels);
    struct sim_shape shape = {.exec_mode = exec_mode, .blocks = blocks, .hosts = labels};
    /* Some jobs have hosts of one size, and some of all sizes. */
    int least = 1 + (int)sim_random(seed, most_local);

    for (int host = 0; host < hosts; host++)
        for (int left = least + (int)sim_random(seed, most_local - least + 1); left > 0; left--)
            labels[shape.nranks++] = host;
    for (int rank = sim_random(seed, 3) ? shape.nranks - 1 : 0; rank > 0; rank--) {
        int other = (int)sim_random(seed, rank + 1), label = labels[other];

        labels[other] = labels[rank];
        labels[rank] = label;
    }
    struct sim_scenario scenario = trial_scenario_of(seed, shape);

    free(labels);
    return scenario;
}

struct sim_operation trial_operation(uint64_t *seed, weft_collective collective, int nranks)
{
    struct sim_operation operation = {.collective = collective, .count = 1};

    operation.datatype = (weft_datatype)sim_random(seed, WEFT_DATATYPE_COUNT);
    operation.placement = (sim_placement)sim_random(seed, SIM_PLACEMENT_COUNT);
    operation.root = (int)sim_random(seed, nranks);
    if (collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE_SCATTER ||
        collective == WEFT_REDUCE)
        operation.op = (weft_op)sim_random(seed, WEFT_OP_COUNT);
    return operation;
}

struct probe {
    const struct sim_scenario *scenario;
    struct sim_operation operation;
};

static uint64_t kind_of_cut(const struct weft_protocol_layout *protocol, uint64_t lanes,
                            uint64_t chunks)
{
    return weft_min(chunks, MOST_CHUNKS) << 2 | (lanes == protocol->lanes) << 1 | (lanes > 1);
}

static uint64_t kind_of_remote_message(const struct sim_scenario *scenario, uint64_t bytes)
{
    int peer = scenario->topology.ranks[scenario->shape.nranks - 1];
    struct weft_p2p_op p2p_op = weft_plan_p2p_op(&scenario->layout, &scenario->places[0].route,
                                                 peer, false, NULL, NULL, bytes);
    uint32_t slices =
        p2p_op.pooled ? p2p_op.chunks / sim_pool_chunks(&scenario->layout) : p2p_op.chunks;

    return kind_of_cut(&scenario->layout.remote_p2p, p2p_op.lanes, slices) << 1 | p2p_op.pooled;
}

/*
 * Owners take turns, so a FIFO goes round only after that many chunks for each owner. In a plan of
 * blocks every rank's goes through the FIFOs in turn, so a few slices of each are enough.
 */
static uint64_t kind_of_multihost(const struct weft_plan *plan)
{
    const struct weft_multihost *multihost = &plan->multihost;
    uint64_t length = multihost->in_blocks
                          ? weft_min(weft_divide_up(plan->part_bytes, plan->slice_bytes), 3)
                          : (uint64_t)(plan->lanes > 1) + (plan->chunks > 1) +
                                (plan->chunks > MOST_CHUNKS) +
                                (plan->chunks > WEFT_MULTIHOST_BATCH);

    return length << 24 | multihost->all_from << 16 | multihost->forwarded_from << 8 |
           multihost->chained << 4 | multihost->padding << 2 | multihost->rotates_rails << 1 |
           plan->protocol;
}

/* A number that changes only at the switches. */
static uint64_t kind_of(const struct probe *probe, uint64_t count)
{
    const struct sim_scenario *scenario = probe->scenario;
    struct sim_operation operation = probe->operation;

    operation.count = count;
    if (!sim_program_plans(scenario, operation.collective))
        return kind_of_remote_message(scenario, sim_bytes_of(&operation));
    struct weft_plan plan = sim_program_plan(scenario, 0, &operation, (struct sim_buffers){0});
    const struct weft_protocol_layout *protocol = &scenario->layout.protocols[plan.protocol];

    if (plan.is_multihost)
        return kind_of_multihost(&plan);
    return (uint64_t)plan.double_slot << 32 | (uint64_t)(plan.rounds - plan.chunks) << 16 |
           (uint64_t)plan.protocol << 8 | kind_of_cut(protocol, plan.lanes, plan.chunks);
}

/* A count in (low, high] whose kind differs from that of the count before, which is like `low`. */
static uint64_t bisect(const struct probe *probe, uint64_t low, uint64_t high)
{
    uint64_t kind = kind_of(probe, low);

    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;

        *(kind_of(probe, middle) == kind ? &low : &high) = middle;
    }
    return high;
}

/* The simulator's time goes by the slices that all ranks together handle. */
static bool is_too_long(const struct probe *probe, uint64_t count)
{
    const struct sim_scenario *scenario = probe->scenario;
    struct sim_operation operation = probe->operation;

    operation.count = count;
    if (!scenario->layout.has_tree)
        return false;
    if (!sim_program_plans(scenario, operation.collective))
        return sim_bytes_of(&operation) / scenario->layout.remote_p2p.slot_bytes *
                   scenario->shape.nranks >
               MOST_RANK_SLICES;
    struct weft_plan plan = sim_program_plan(scenario, 0, &operation, (struct sim_buffers){0});

    return (uint64_t)plan.chunks * plan.lanes * scenario->shape.nranks > MOST_RANK_SLICES;
}

static bool is_among(uint64_t kind, const uint64_t *kinds, size_t count)
{
    while (count > 0 && kinds[count - 1] != kind)
        count--;
    return count > 0;
}

size_t trial_switches(const struct sim_scenario *scenario, struct sim_operation operation,
                      uint64_t counts[TRIAL_MAX_SWITCHES])
{
    struct probe probe = {scenario, operation};
    uint64_t kinds[TRIAL_MAX_SWITCHES];
    size_t found = 0;

    /* Short strides, since a kind can come back: a new algorithm starts again with few lanes. */
    for (uint64_t low = 1;
         low < 16 * WEFT_KIB * WEFT_MIB && !(found && is_too_long(&probe, low));) {
        uint64_t high = low + low / 2 + 1;

        if (kind_of(&probe, low) != kind_of(&probe, high)) {
            assert_true(found < TRIAL_MAX_SWITCHES);
            high = counts[found] = bisect(&probe, low, high);
            kinds[found] = kind_of(&probe, high);
            /* Between hosts, two ways that cost about the same can alternate many times. */
            found += !scenario->layout.has_tree || !is_among(kinds[found], kinds, found);
        }
        low = high;
    }
    assert_true(found > 0);
    return found;
}

uint64_t trial_count(uint64_t *seed, const struct sim_scenario *scenario,
                     struct sim_operation operation)
{
    uint64_t counts[TRIAL_MAX_SWITCHES] = {0};
    uint64_t count = counts[sim_random(seed, trial_switches(scenario, operation, counts))];

    if (sim_random(seed, 2))
        return count - 1 + sim_random(seed, 3);
    return 1 + sim_random(seed, count);
}

uint64_t trial_message_bytes(const struct sim_scenario *scenario, uint64_t chunks)
{
    const struct weft_protocol_layout *protocol =
        sim_protocol_between(scenario, WEFT_PROTOCOL_P2P, 0, scenario->shape.nranks - 1);

    return chunks * protocol->lanes * protocol->slot_bytes;
}

struct sim_costs trial_expect(const struct sim_program *program, struct sim_schedule schedule,
                              sim_fault fault)
{
    struct sim_outcome outcome = sim_model_run(program, schedule);

    if (outcome.verdict.fault != fault) {
        sim_scenario_print(program->scenario);
        fail_msg("expected \"%s\", found \"%s\" (%s) under policy %d for rank %d, seed %#" PRIx64,
                 sim_fault_name(fault), sim_fault_name(outcome.verdict.fault),
                 outcome.verdict.detail, schedule.policy, schedule.rank, schedule.seed);
    }
    return outcome.costs;
}

static int draw_singled_out(uint64_t *seed, const struct sim_scenario *scenario)
{
    if (scenario->topology.hosts > 1 && sim_random(seed, 3) == 0)
        return SIM_NETWORK;
    /* A root is the rank that can get furthest from the others. */
    return sim_random(seed, 2) ? scenario->operations[0].root
                               : (int)sim_random(seed, scenario->shape.nranks);
}

static struct sim_costs try_policies(uint64_t *seed, struct sim_scenario *scenario, int first,
                                     int end)
{
    struct sim_program program = sim_program_make(scenario);
    struct sim_costs costs = {0};

    for (int policy = first; policy < end; policy++) {
        int rank = draw_singled_out(seed, scenario);

        costs = trial_expect(&program, (struct sim_schedule){(sim_policy)policy, rank, *seed},
                             SIM_FAULT_NONE);
    }
    sim_program_free(&program);
    sim_scenario_free(scenario);
    return costs;
}

struct sim_costs trial_once(uint64_t *seed, struct sim_scenario *scenario)
{
    int policy = (int)sim_random(seed, SIM_POLICY_COUNT);

    return try_policies(seed, scenario, policy, policy + 1);
}

void trial_each_policy(uint64_t *seed, struct sim_scenario *scenario)
{
    try_policies(seed, scenario, 0, SIM_POLICY_COUNT);
}

void trial_add_chain(struct sim_scenario *scenario, uint64_t bytes)
{
    for (int sender = 0; sender < 3; sender++) {
        sim_scenario_send(scenario, sender, (sender + 1) % 3, bytes);
        sim_scenario_end_group(scenario, 1);
        sim_scenario_end_group(scenario, 2);
    }
}
