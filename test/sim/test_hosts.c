/* Single collectives on several hosts: every shape of tree, and the largest jobs. */
#include "base/sizes.h"
#include "trial.h"

static void try_alone(uint64_t *seed, struct sim_scenario scenario, struct sim_operation operation)
{
    sim_scenario_add(&scenario, operation);
    trial_once(seed, &scenario);
}

/* Tries both sides of each switch, on the same uneven layout. */
static void sweep(uint64_t *seed, weft_exec_mode exec_mode, int hosts, weft_collective collective)
{
    int most_local = hosts > WEFT_MAX_MEMBERS ? 2 : 3;
    uint64_t setup = *seed, counts[TRIAL_MAX_SWITCHES];
    struct sim_scenario scenario = trial_uneven_scenario(seed, exec_mode, hosts, most_local, 2);
    struct sim_operation operation = trial_operation(seed, collective, scenario.shape.nranks);
    size_t switches = trial_switches(&scenario, operation, counts);

    try_alone(seed, scenario, operation);
    for (size_t i = 0; i < 2 * switches; i++) {
        uint64_t again = setup;

        operation.count = counts[i / 2] - i % 2;
        try_alone(seed, trial_uneven_scenario(&again, exec_mode, hosts, most_local, 2), operation);
    }
}

static void every_switch(void **state)
{
    static const int hosts[] = {2, 3, 4, 9, 35};
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts) * TRIAL_EXEC_MODES * TRIAL_COLLECTIVES;
         i += TRIAL_STRIDE)
        sweep(&seed, i % TRIAL_EXEC_MODES, hosts[i % SIM_LENGTH(hosts)], i % TRIAL_COLLECTIVES);
}

/* Each level has its own op and weights, and a host with one rank may skip its reduction. */
static void every_op_on_every_depth(void **state)
{
    static const weft_collective reductions[] = {WEFT_ALL_REDUCE, WEFT_REDUCE_SCATTER, WEFT_REDUCE};
    static const int hosts[] = {2, 7, 32, 49};
    uint64_t seed = 2;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts) * SIM_LENGTH(reductions); i++)
        for (int variant = 0; variant < 4 * WEFT_OP_COUNT; variant += TRIAL_STRIDE) {
            struct sim_scenario scenario = trial_uneven_scenario(
                &seed, sim_random(&seed, TRIAL_EXEC_MODES), hosts[i % SIM_LENGTH(hosts)], 2, 1);
            struct sim_operation operation = trial_operation(
                &seed, reductions[i % SIM_LENGTH(reductions)], scenario.shape.nranks);

            operation.op = variant / 4;
            operation.datatype = variant & 1 ? WEFT_INT32 : WEFT_FLOAT32;
            operation.count = variant & 2 ? 1 : 5000;
            try_alone(&seed, scenario, operation);
        }
}

/* Hosts beyond the owners of a level reach the tree by another way. */
static void every_root(void **state)
{
    static const int hosts[] = {2, 3, 13, 33, 50};
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts); i++)
        for (int root = 0; root < 2 * hosts[i]; root += TRIAL_STRIDE) {
            struct sim_scenario scenario =
                trial_uneven_scenario(&seed, root % TRIAL_EXEC_MODES, hosts[i], 2, 1);

            for (weft_collective collective = WEFT_REDUCE; collective <= WEFT_BROADCAST;
                 collective++) {
                struct sim_operation operation = trial_operation(&seed, collective, 1);

                operation.root = root % scenario.shape.nranks;
                operation.count = trial_count(&seed, &scenario, operation);
                sim_scenario_add(&scenario, operation);
            }
            trial_once(&seed, &scenario);
        }
}

/* These cost the square of the ranks to simulate. */
static bool is_quadratic(weft_collective collective)
{
    return collective == WEFT_REDUCE_SCATTER || collective == WEFT_ALL_GATHER ||
           collective == WEFT_ALL_TO_ALL;
}

static void try_uneven(uint64_t *seed, int hosts, int most_local, weft_collective collective)
{
    weft_exec_mode exec_mode = (weft_exec_mode)sim_random(seed, TRIAL_EXEC_MODES);
    int blocks = 1 + (int)sim_random(seed, hosts * most_local > 200 ? 2 : 10);
    struct sim_scenario scenario =
        trial_uneven_scenario(seed, exec_mode, hosts, most_local, blocks);
    struct sim_operation operation = trial_operation(seed, collective, scenario.shape.nranks);

    if (is_quadratic(collective) && scenario.shape.nranks > 24)
        operation.count = 1 + sim_random(seed, 1000);
    else
        operation.count = trial_count(seed, &scenario, operation);
    try_alone(seed, scenario, operation);
}

static void random_layouts(void **state)
{
    uint64_t seed = 4;

    (void)state;
    for (int i = 0; i < 800; i += TRIAL_STRIDE) {
        int most_local = 1 + (int)sim_random(&seed, 1 << sim_random(&seed, 6));

        try_uneven(&seed, 2 + (int)sim_random(&seed, 100 / most_local), most_local,
                   i % TRIAL_COLLECTIVES);
    }
}

/* Both sides of each count of hosts that adds a level, and primes. */
static void deep_and_wide_layouts(void **state)
{
    static const struct {
        int hosts, most_local;
    } cases[] = {{31, 3},  {32, 3},  {47, 3},  {127, 2},  {3, WEFT_MAX_LOCAL_RANKS},
                 {31, 12}, {511, 1}, {512, 1}, {1031, 3}, {4097, 1}};
    uint64_t seed = 5;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(cases) * TRIAL_COLLECTIVES; i += TRIAL_STRIDE) {
        int hosts = cases[i / TRIAL_COLLECTIVES].hosts;

        if (hosts < 500 || !is_quadratic(i % TRIAL_COLLECTIVES))
            try_uneven(&seed, hosts, cases[i / TRIAL_COLLECTIVES].most_local,
                       i % TRIAL_COLLECTIVES);
    }
}

/* Rails that do not divide evenly, and hosts so unlike that some ranks of the large own no rail. */
static void lopsided_layouts(void **state)
{
    static const struct {
        int hosts, sizes[6]; /* the last that is given stands for the rest */
    } cases[] = {{2, {1, WEFT_MAX_LOCAL_RANKS}},
                 {3, {WEFT_MAX_LOCAL_RANKS, 100, 1}},
                 {5, {5, 7, 9, 11, 13}},
                 {4, {4, 2, 1}},
                 {20, {1, 8}},
                 {33, {16, 1, 3, 1}},
                 {35, {1, 1, 2, 7}}};
    int labels[512];
    uint64_t seed = 11;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(cases) * TRIAL_COLLECTIVES * 6; i += TRIAL_STRIDE) {
        size_t which = i % SIM_LENGTH(cases);
        struct sim_shape shape = {.exec_mode = i % TRIAL_EXEC_MODES, .blocks = 4, .hosts = labels};

        for (int host = 0, at = 0; host < cases[which].hosts; host++) {
            for (int left = cases[which].sizes[at]; left > 0; left--)
                labels[shape.nranks++] = host;
            at += cases[which].sizes[at + 1] > 0;
        }
        struct sim_scenario scenario = trial_scenario_of(&seed, shape);
        struct sim_operation operation =
            trial_operation(&seed, i % TRIAL_COLLECTIVES, shape.nranks);

        operation.count = trial_count(&seed, &scenario, operation);
        try_alone(&seed, scenario, operation);
    }
}

static void try_even(uint64_t *seed, weft_exec_mode exec_mode, int hosts, int local,
                     weft_collective collective, uint64_t bytes)
{
    struct sim_operation operation = trial_operation(seed, collective, hosts * local);

    operation.count = bytes / weft_datatypes[operation.datatype].bytes;
    try_alone(seed, sim_scenario_make_even(exec_mode, hosts, local, 2), operation);
}

/* The least lead is the likeliest to deadlock. Here it also meets forwarding and uneven hosts. */
static void all_gather_with_a_lead(void **state)
{
    static const int hosts[] = {2, 3, 5, 32, 35};
    uint64_t seed = 12;

    (void)state;
    for (int i = 0; i < 100; i += TRIAL_STRIDE) {
        int count = hosts[i % SIM_LENGTH(hosts)];
        struct sim_scenario scenario =
            trial_uneven_scenario(&seed, WEFT_EXEC_CONCURRENT, count, count < 10 ? 6 : 2, 4);
        struct sim_operation operation = trial_operation(&seed, WEFT_ALL_GATHER, 1);

        operation.count =
            (1 + sim_random(&seed, 4)) * 100 * WEFT_KIB / weft_datatypes[operation.datatype].bytes;
        sim_scenario_add(&scenario, operation);
        struct sim_program program = sim_program_make(&scenario);

        for (int rank = 0; rank < scenario.shape.nranks; rank++)
            program.ranks[rank].plans->multihost.lead = 1;
        trial_expect(&program, (struct sim_schedule){.policy = i % SIM_POLICY_COUNT, .seed = seed},
                     SIM_FAULT_NONE);
        sim_program_free(&program);
        sim_scenario_free(&scenario);
    }
}

static void on_4096_ranks(void **state)
{
    uint64_t seed = 6;

    (void)state;
    for (int i = 0; i < TRIAL_EXEC_MODES * TRIAL_COLLECTIVES; i += TRIAL_STRIDE) {
        weft_collective collective = i % TRIAL_COLLECTIVES;
        bool by_messages = collective == WEFT_GATHER || collective == WEFT_SCATTER;

        if (collective == WEFT_ALL_REDUCE)
            try_even(&seed, i % TRIAL_EXEC_MODES, 512, 8, collective, 8);
        if (!is_quadratic(collective))
            try_even(&seed, i % TRIAL_EXEC_MODES, 512, 8, collective,
                     by_messages ? 4000 : 32 * WEFT_KIB + 8);
    }
}

static void blocks_on_512_ranks(void **state)
{
    uint64_t seed = 7;

    (void)state;
    try_even(&seed, WEFT_EXEC_CONCURRENT, 64, 8, WEFT_ALL_GATHER, 8);
    try_even(&seed, WEFT_EXEC_HOST, 64, 8, WEFT_REDUCE_SCATTER, 8);
}

static void blocks_on_4096_ranks(void **state)
{
    uint64_t seed = 8;

    (void)state;
    try_even(&seed, WEFT_EXEC_HOST, 512, 8, WEFT_ALL_GATHER, 8);
    try_even(&seed, WEFT_EXEC_CONCURRENT, 512, 8, WEFT_REDUCE_SCATTER, 8);
}

static void on_the_most_ranks(void **state)
{
    static const weft_collective collectives[] = {WEFT_ALL_REDUCE, WEFT_REDUCE, WEFT_BROADCAST};
    uint64_t seed = 9;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(collectives); i += TRIAL_STRIDE) {
        try_even(&seed, (i + 2) % TRIAL_EXEC_MODES, WEFT_MAX_JOB_RANKS, 1, collectives[i],
                 2 * WEFT_KIB);
        try_even(&seed, (i + 1) % TRIAL_EXEC_MODES, WEFT_MAX_JOB_RANKS / WEFT_MAX_LOCAL_RANKS,
                 WEFT_MAX_LOCAL_RANKS, collectives[i], 8);
    }
}

static void offsets_beyond_32_bits(void **state)
{
    uint64_t seed = 10;

    (void)state;
    for (int i = 0; i < TRIAL_COLLECTIVES; i++)
        try_even(&seed, i % TRIAL_EXEC_MODES, 2, 1, i, ((uint64_t)1 << 32) + 8);
}

/* An argument picks tests by name, with * for any text. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_switch),
        cmocka_unit_test(every_op_on_every_depth),
        cmocka_unit_test(every_root),
        cmocka_unit_test(random_layouts),
        cmocka_unit_test(deep_and_wide_layouts),
        cmocka_unit_test(lopsided_layouts),
        cmocka_unit_test(all_gather_with_a_lead),
        cmocka_unit_test(on_4096_ranks),
        cmocka_unit_test(blocks_on_512_ranks),
        cmocka_unit_test(blocks_on_4096_ranks),
        cmocka_unit_test(on_the_most_ranks),
        cmocka_unit_test(offsets_beyond_32_bits),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
