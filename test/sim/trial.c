#include "trial.h"

#include "base/sizes.h"
#include "plan/planner.h"

#include <inttypes.h>

/* Enough for every slot to be used again. */
#define MOST_CHUNKS (WEFT_MAX_DEPTH + 2)

struct sim_scenario trial_scenario(uint64_t *seed, weft_pace pace, int nranks, int blocks)
{
    /* Counts are compared as signed differences, so both wraps matter. */
    static const uint32_t wraps[] = {0, 0, 1u << 31};
    static const sim_executor sliced[] = {SIM_STREAM, SIM_STREAM, SIM_SPIN, SIM_BY_TURNS};
    int sharers = sim_random(seed, 2) ? 1 : 1 + (int)sim_random(seed, nranks);
    struct sim_scenario scenario =
        sim_scenario_make((struct sim_shape){pace, nranks, blocks, sharers});
    bool alike = sim_random(seed, 4) == 0;

    scenario.first_epoch = SIM_PICK(seed, wraps);
    scenario.first_epoch -= (uint32_t)sim_random(seed, 2 * WEFT_MAX_DEPTH);
    for (struct sim_rank *rank = scenario.ranks; !alike && rank < scenario.ranks + nranks; rank++) {
        rank->teams = 1 + (uint32_t)sim_random(seed, sim_random(seed, 2) ? 3 : 2 * rank->teams);
        if (pace == WEFT_PACE_SLICED)
            rank->executor = SIM_PICK(seed, sliced);
    }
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
    const struct weft_layout *layout;
    struct sim_operation operation;
};

/* A number that changes only at the switches. */
static uint64_t kind_of(const struct probe *probe, uint64_t count)
{
    static char buffer;
    struct weft_call call = {.collective = probe->operation.collective,
                             .datatype = probe->operation.datatype,
                             .op = probe->operation.op,
                             .count = count,
                             .input = &buffer,
                             .output = &buffer};
    struct weft_plan plan = weft_plan_collective(probe->layout, 0, &call);
    uint64_t all_lanes = plan.lanes == probe->layout->channels[plan.channel].lanes;

    return weft_min(plan.chunks, MOST_CHUNKS) << 24 | (uint64_t)(plan.rounds - plan.chunks) << 16 |
           (uint64_t)plan.channel << 8 | all_lanes << 1 | (plan.lanes > 1);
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

size_t trial_switches(const struct weft_layout *layout, struct sim_operation operation,
                      uint64_t counts[TRIAL_MAX_SWITCHES])
{
    struct probe probe = {layout, operation};
    size_t found = 0;

    /* Short strides, since a kind can come back: a new algorithm starts again with few lanes. */
    for (uint64_t low = 1; low < 16 * WEFT_KIB * WEFT_MIB;) {
        uint64_t high = low + low / 2 + 1;

        if (kind_of(&probe, low) != kind_of(&probe, high)) {
            assert_true(found < TRIAL_MAX_SWITCHES);
            high = counts[found++] = bisect(&probe, low, high);
        }
        low = high;
    }
    assert_true(found > 0);
    return found;
}

uint64_t trial_count(uint64_t *seed, const struct weft_layout *layout,
                     struct sim_operation operation)
{
    uint64_t counts[TRIAL_MAX_SWITCHES] = {0};
    uint64_t count = counts[sim_random(seed, trial_switches(layout, operation, counts))];

    if (sim_random(seed, 2))
        return count - 1 + sim_random(seed, 3);
    return 1 + sim_random(seed, count);
}

uint64_t trial_message_bytes(const struct weft_layout *layout, uint64_t chunks)
{
    const struct weft_channel *channel = &layout->channels[WEFT_CHANNEL_PAIR];

    return chunks * channel->lanes * channel->slot_bytes;
}

void trial_expect(const struct sim_program *program, struct sim_schedule schedule, sim_fault fault)
{
    struct sim_verdict verdict = sim_model_run(program, schedule);

    if (verdict.fault == fault)
        return;
    sim_scenario_print(program->scenario);
    fail_msg("expected \"%s\", found \"%s\" (%s) under policy %d for rank %d, seed %#" PRIx64,
             sim_fault_name(fault), sim_fault_name(verdict.fault), verdict.detail, schedule.policy,
             schedule.rank, schedule.seed);
}

static void try_policies(uint64_t *seed, struct sim_scenario *scenario, int first, int end)
{
    struct sim_program program = sim_program_make(scenario);

    for (int policy = first; policy < end; policy++) {
        /* A root is the rank that can get furthest from the others. */
        int rank = sim_random(seed, 2) ? scenario->operations[0].root
                                       : (int)sim_random(seed, scenario->shape.nranks);

        trial_expect(&program, (struct sim_schedule){(sim_policy)policy, rank, *seed},
                     SIM_FAULT_NONE);
    }
    sim_program_free(&program);
    sim_scenario_free(scenario);
}

void trial_once(uint64_t *seed, struct sim_scenario *scenario)
{
    int policy = (int)sim_random(seed, SIM_POLICY_COUNT);

    try_policies(seed, scenario, policy, policy + 1);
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
