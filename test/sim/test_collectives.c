/* Single collectives, at the sizes where plans change. */
#include "trial.h"

static void try_alone(uint64_t *seed, struct sim_scenario scenario, struct sim_operation operation)
{
    sim_scenario_add(&scenario, operation);
    trial_once(seed, &scenario);
}

/* The same layout each time, since the switches depend on it. */
static void try_count(uint64_t *seed, uint64_t setup, struct sim_shape shape,
                      struct sim_operation operation, uint64_t count)
{
    operation.count = count;
    try_alone(seed, trial_scenario(&setup, shape.exec_mode, shape.nranks, shape.blocks), operation);
}

/* Tries one element, and both sides of every `stride`th switch. */
static void sweep(uint64_t *seed, struct sim_shape shape, struct sim_operation operation,
                  size_t stride)
{
    uint64_t setup = *seed, counts[TRIAL_MAX_SWITCHES];
    struct sim_scenario scenario =
        trial_scenario(seed, shape.exec_mode, shape.nranks, shape.blocks);
    size_t switches = trial_switches(&scenario, operation, counts);

    try_alone(seed, scenario, operation);
    for (size_t i = sim_random(seed, stride * TRIAL_STRIDE); i < switches;
         i += stride * TRIAL_STRIDE) {
        try_count(seed, setup, shape, operation, counts[i] - 1);
        try_count(seed, setup, shape, operation, counts[i]);
    }
}

static void sweep_collectives(uint64_t *seed, int nranks, int blocks, size_t stride)
{
    for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++)
        for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
            sweep(seed,
                  (struct sim_shape){.exec_mode = exec_mode, .nranks = nranks, .blocks = blocks},
                  trial_operation(seed, collective, nranks), stride);
}

static void sweep_variants(uint64_t *seed, struct sim_shape shape, weft_collective collective)
{
    for (sim_placement placement = 0; placement < SIM_PLACEMENT_COUNT; placement++) {
        struct sim_operation operation = trial_operation(seed, collective, shape.nranks);

        operation.placement = placement;
        shape.blocks = 1 + (int)sim_random(seed, 6);
        sweep(seed, shape, operation, 1);
        /* The op that is planned differently must not be left to chance. */
        if (operation.op != WEFT_SUM) {
            operation.op = operation.op == WEFT_PREMUL_SUM ? WEFT_SUM : WEFT_PREMUL_SUM;
            sweep(seed, shape, operation, 1);
        }
    }
}

static void every_switch_on_few_ranks(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int nranks = 1; nranks <= 9; nranks++)
        for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++)
            for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
                sweep_variants(&seed, (struct sim_shape){.exec_mode = exec_mode, .nranks = nranks},
                               collective);
}

static void many_blocks(void **state)
{
    static const struct {
        int nranks, blocks;
    } cases[] = {{1, 132}, {2, 188}, {2, 66}, {3, 132}, {4, 33}, {5, 132}, {8, 16}, {8, 32}};
    uint64_t seed = 2;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(cases); i++)
        sweep_collectives(&seed, cases[i].nranks, cases[i].blocks, 1);
}

/* The cost grows with the square of the ranks, so the largest take a sample of the switches. */
static void many_ranks(void **state)
{
    uint64_t seed = 3;

    (void)state;
    sweep_collectives(&seed, 16, 8, 1);
    sweep_collectives(&seed, 31, 2, 1);
    sweep_collectives(&seed, 64, 1, 2);
    sweep_collectives(&seed, WEFT_MAX_LOCAL_RANKS, 1, 5);
}

/* Here the inbox, and not the blocks, limits the lanes, and slots are at their smallest. */
static void many_ranks_with_many_blocks(void **state)
{
    uint64_t seed = 4;

    (void)state;
    for (weft_exec_mode exec_mode = WEFT_EXEC_CONCURRENT; exec_mode < TRIAL_EXEC_MODES;
         exec_mode += TRIAL_STRIDE) {
        struct sim_scenario scenario = trial_scenario(&seed, exec_mode, WEFT_MAX_LOCAL_RANKS, 132);
        const struct weft_protocol_layout *simple =
            &scenario.layout.protocols[WEFT_PROTOCOL_SIMPLE];
        struct sim_operation operation =
            trial_operation(&seed, WEFT_ALL_REDUCE, WEFT_MAX_LOCAL_RANKS);

        operation.datatype = WEFT_INT8;
        operation.count = (uint64_t)WEFT_MAX_LOCAL_RANKS * simple->lanes * simple->slot_bytes + 1;
        try_alone(&seed, scenario, operation);
    }
}

/* Small counts leave the last parts short or empty, differently for each number of ranks. */
static void ragged_parts(void **state)
{
    uint64_t seed = 5;

    (void)state;
    for (int trial = 0; trial < 600; trial += TRIAL_STRIDE) {
        int nranks = 2 + (int)sim_random(&seed, 40);
        struct sim_operation operation = trial_operation(&seed, trial % TRIAL_COLLECTIVES, nranks);

        operation.count = 1 + sim_random(&seed, 2 << sim_random(&seed, 14));
        try_alone(&seed, trial_scenario(&seed, trial % TRIAL_EXEC_MODES, nranks, 2), operation);
    }
}

static void offsets_beyond_32_bits(void **state)
{
    static const uint64_t counts[] = {((uint64_t)1 << 31) + 3, ((uint64_t)5 << 30) + 1};
    uint64_t seed = 6;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(counts); i += TRIAL_STRIDE)
        for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++)
            for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++) {
                int nranks = 2 + (int)i;
                struct sim_operation operation = trial_operation(&seed, collective, nranks);

                operation.datatype = WEFT_INT8;
                operation.count = counts[i];
                try_alone(&seed, trial_scenario(&seed, exec_mode, nranks, 2), operation);
            }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_switch_on_few_ranks),
        cmocka_unit_test(many_blocks),
        cmocka_unit_test(many_ranks),
        cmocka_unit_test(many_ranks_with_many_blocks),
        cmocka_unit_test(ragged_parts),
        cmocka_unit_test(offsets_beyond_32_bits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
