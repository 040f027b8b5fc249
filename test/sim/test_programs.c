/* Sequences of calls with no barriers between them: collectives, messages, and both together. */
#include "base/sizes.h"
#include "trial.h"

static uint64_t draw_message_bytes(uint64_t *seed, const struct weft_protocol_layout *protocol,
                                   bool has_pool)
{
    uint64_t slot = has_pool && sim_random(seed, 2) ? WEFT_POOL_SLOT_BYTES : protocol->slot_bytes;
    uint64_t whole = (1 + sim_random(seed, 2 * WEFT_MAX_DEPTH + 1)) * protocol->lanes * slot;

    switch (sim_random(seed, 5)) {
    case 0:
        return 0;
    case 1:
        return whole - 1 + sim_random(seed, 3);
    case 2:
        return sim_random(seed, whole);
    default:
        return sim_random(seed, 2 << sim_random(seed, 20));
    }
}

static void add_message(uint64_t *seed, struct sim_scenario *scenario)
{
    int sender = (int)sim_random(seed, scenario->shape.nranks);
    int receiver = (int)sim_random(seed, scenario->shape.nranks);

    sim_scenario_send(scenario, sender, receiver,
                      draw_message_bytes(
                          seed, sim_protocol_between(scenario, WEFT_PROTOCOL_P2P, sender, receiver),
                          scenario->layout.pool_slots));
}

static void add_collective(uint64_t *seed, struct sim_scenario *scenario)
{
    weft_collective collective = (weft_collective)sim_random(seed, TRIAL_COLLECTIVES);
    struct sim_operation operation = trial_operation(seed, collective, scenario->shape.nranks);

    operation.count = trial_count(seed, scenario, operation);
    sim_scenario_add(scenario, operation);
}

/* Each rank ends its group with a chance of one in `odds`, so the sides cut differently. */
static void end_some_groups(uint64_t *seed, struct sim_scenario *scenario, uint64_t odds)
{
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        if (sim_random(seed, odds) == 0)
            sim_scenario_end_group(scenario, rank);
}

static struct sim_scenario draw_job(uint64_t *seed, weft_exec_mode exec_mode, bool spread)
{
    static const int ranks[] = {1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9};
    static const int hosts[] = {2, 2, 2, 3, 3, 4, 5, 9, 11};
    static const int blocks[] = {1, 1, 2, 2, 3, 4, 7};
    int block_count = SIM_PICK(seed, blocks),
        count = spread ? SIM_PICK(seed, hosts) : SIM_PICK(seed, ranks);

    if (spread)
        return trial_uneven_scenario(seed, exec_mode, count, count < 5 ? 3 : 2, block_count);
    return trial_scenario(seed, exec_mode, count, block_count);
}

static void try_programs(uint64_t seed, int programs, uint64_t percent_messages, bool spread)
{
    static const uint64_t odds[] = {1, 2, 4, 8, 30};

    for (int i = 0; i < programs; i += TRIAL_STRIDE) {
        struct sim_scenario scenario = draw_job(&seed, i % TRIAL_EXEC_MODES, spread);
        uint64_t group_odds = SIM_PICK(&seed, odds);

        for (uint64_t left = 2 + sim_random(&seed, 24); left > 0; left--) {
            if (sim_random(&seed, 100) < percent_messages)
                add_message(&seed, &scenario);
            else
                add_collective(&seed, &scenario);
            end_some_groups(&seed, &scenario, group_odds);
        }
        trial_each_policy(&seed, &scenario);
    }
}

static void random_collectives(void **state)
{
    (void)state;
    try_programs(1, 600, 0, false);
    try_programs(11, 100, 0, true);
}

static void random_messages(void **state)
{
    (void)state;
    try_programs(2, 6000, 100, false);
    try_programs(12, 1500, 100, true);
}

static void random_mixtures(void **state)
{
    (void)state;
    try_programs(3, 1200, 75, false);
    try_programs(13, 250, 75, true);
}

/* Where traffic goes one way, only credits keep a rank from lapping its peers. */
static void one_call_repeated(void **state)
{
    uint64_t seed = 4;

    (void)state;
    for (int i = 0; i < 25 * TRIAL_EXEC_MODES * TRIAL_COLLECTIVES; i += TRIAL_STRIDE) {
        int count = 2 + (int)sim_random(&seed, 4);
        struct sim_scenario scenario =
            i % 5 ? trial_scenario(&seed, i % TRIAL_EXEC_MODES, count, 2)
                  : trial_uneven_scenario(&seed, i % TRIAL_EXEC_MODES, count, 2, 2);
        struct sim_operation operation =
            trial_operation(&seed, i % TRIAL_COLLECTIVES, scenario.shape.nranks);

        if (sim_random(&seed, 3))
            operation.count = trial_count(&seed, &scenario, operation);
        for (int call = 0; call < 3 * WEFT_MAX_DEPTH; call++) {
            sim_scenario_add(&scenario, operation);
            end_some_groups(&seed, &scenario, 2);
        }
        trial_each_policy(&seed, &scenario);
    }
}

/* Mostly LL plans, enough to go round the LL lanes several times in one launch. */
static void small_calls_side_by_side(void **state)
{
    static const uint64_t odds[] = {1, 3, 10, 100};
    uint64_t seed = 14;

    (void)state;
    for (int i = 0; i < 120; i += TRIAL_STRIDE) {
        struct sim_scenario scenario = draw_job(&seed, WEFT_EXEC_CONCURRENT, false);
        uint64_t group_odds = SIM_PICK(&seed, odds);

        for (int call = 0; call < 40; call++) {
            struct sim_operation operation =
                trial_operation(&seed, (weft_collective)sim_random(&seed, TRIAL_COLLECTIVES),
                                scenario.shape.nranks);

            operation.count += sim_random(&seed, 1 << sim_random(&seed, 15));
            sim_scenario_add(&scenario, operation);
            end_some_groups(&seed, &scenario, group_odds);
        }
        trial_each_policy(&seed, &scenario);
    }
}

static void chain_of_three(void **state)
{
    uint64_t seed = 5;

    (void)state;
    for (int i = 0; i < 20 * TRIAL_EXEC_MODES; i++)
        for (uint64_t chunks = 0; chunks <= 3 * WEFT_MAX_DEPTH; chunks++) {
            struct sim_scenario scenario =
                i % 5 ? trial_scenario(&seed, i % TRIAL_EXEC_MODES, 3, 1 + i % 4)
                      : trial_uneven_scenario(&seed, i % TRIAL_EXEC_MODES, 3, 1, 1 + i % 4);

            trial_add_chain(&scenario, trial_message_bytes(&scenario, chunks));
            trial_each_policy(&seed, &scenario);
        }
}

static void a_lone_send_runs_in_ready_ranges_only_if_longer_than_its_fifo(void **state)
{
    (void)state;
    for (uint64_t chunks = 1; chunks <= 3 * WEFT_MAX_DEPTH; chunks++) {
        struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_TIME_SLICED, 1, 3, 2);

        trial_add_chain(&scenario, trial_message_bytes(&scenario, chunks));
        struct sim_program program = sim_program_make(&scenario);
        assert_int_equal(program.ranks[0].launches->ready_ranges,
                         chunks > WEFT_MAX_DEPTH ? 2 * weft_divide_up(chunks, WEFT_MAX_DEPTH) : 0);
        assert_int_equal(program.ranks[1].launches->ready_ranges, 0);
        sim_program_free(&program);
        sim_scenario_free(&scenario);
    }
}

/*
 * A rank whose group holds a message as well spins, and its plans get only half of its blocks. Its
 * peer makes the same calls one by one, behind stream waits.
 */
static void few_spinning_teams_meet_a_stream(void **state)
{
    uint64_t seed = 8;

    (void)state;
    for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
        for (uint64_t chunks = 1; chunks <= 2 * WEFT_MAX_DEPTH; chunks++) {
            struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_TIME_SLICED, 1, 2, 2);
            const struct weft_protocol_layout *simple =
                &scenario.layout.protocols[WEFT_PROTOCOL_SIMPLE];
            struct sim_operation operation = {.collective = collective,
                                              .datatype = WEFT_UINT8,
                                              .count = chunks * simple->lanes * simple->slot_bytes};

            scenario.ranks[0].teams /= 2;
            sim_scenario_add(&scenario, operation);
            sim_scenario_end_group(&scenario, 1);
            sim_scenario_send(&scenario, 0, 1, 1);
            trial_each_policy(&seed, &scenario);
        }
}

/* A group's message must not wait for its plans, even the most that it may have. */
static void message_in_a_group_of_many_plans(void **state)
{
    uint64_t seed = 9;

    (void)state;
    for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++) {
        struct sim_scenario scenario = sim_scenario_make_even(exec_mode, 1, 2, 1);

        sim_scenario_send(&scenario, 0, 1, 1);
        sim_scenario_end_group(&scenario, 1);
        for (int i = 0; i < WEFT_LAUNCH_MAX_PLANS; i++)
            sim_scenario_add(&scenario, trial_operation(&seed, WEFT_ALL_REDUCE, 2));
        trial_each_policy(&seed, &scenario);
    }
}

/* Rank 1 makes the same calls in groups of other sizes. */
static void a_group_too_large_for_one_launch(void **state)
{
    uint64_t seed = 15;
    struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_CONCURRENT, 1, 2, 2);

    (void)state;
    for (int i = 0; i <= 2 * WEFT_LAUNCH_MAX_PLANS; i++) {
        sim_scenario_add(&scenario, trial_operation(&seed, i % TRIAL_COLLECTIVES, 2));
        if (sim_random(&seed, 300) == 0)
            sim_scenario_end_group(&scenario, 1);
    }
    struct sim_program program = sim_program_make(&scenario);

    assert_int_equal(program.ranks[0].launch_count, 3);
    assert_int_equal(program.ranks[0].launches[2].first_plan, 2 * WEFT_LAUNCH_MAX_PLANS);
    sim_program_free(&program);
    trial_each_policy(&seed, &scenario);
}

/* One group on each rank, with a queue to and from everyone. Rank 1's messages are all empty. */
static void try_exchange(uint64_t *seed, weft_exec_mode exec_mode, int nranks, int blocks,
                         bool fitting)
{
    struct sim_scenario scenario = trial_scenario(seed, exec_mode, nranks, blocks);
    uint64_t most = trial_message_bytes(&scenario, WEFT_MAX_DEPTH * (fitting ? 1 : 2));

    for (int sender = 0; sender < nranks; sender++)
        for (int receiver = 0; receiver < nranks; receiver++)
            sim_scenario_send(&scenario, sender, receiver,
                              sender == 1 || receiver == 1 ? 0 : sim_random(seed, most + 1));
    trial_once(seed, &scenario);
}

static void exchanges(void **state)
{
    static const int ranks[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 31, 64, WEFT_MAX_LOCAL_RANKS};
    uint64_t seed = 6;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(ranks); i += TRIAL_STRIDE)
        for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++) {
            try_exchange(&seed, exec_mode, ranks[i], 132, true);
            try_exchange(&seed, exec_mode, ranks[i], 3, false);
        }
}

/* More peers than a list of stream waits can name. */
static void exchange_with_many_hosts(void **state)
{
    uint64_t seed = 10;

    (void)state;
    for (int hosts = WEFT_MAX_LINKS - 1; hosts <= WEFT_MAX_LINKS + 2; hosts += TRIAL_STRIDE) {
        struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_TIME_SLICED, hosts, 1, 1);

        sim_scenario_add(&scenario, trial_operation(&seed, WEFT_ALL_TO_ALL, hosts));
        trial_once(&seed, &scenario);
    }
}

static void messages_beyond_32_bits(void **state)
{
    uint64_t seed = 7;

    (void)state;
    for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++) {
        struct sim_scenario scenario = trial_scenario(&seed, exec_mode, 3, 4);

        trial_add_chain(&scenario, ((uint64_t)1 << 32) + 3);
        sim_scenario_send(&scenario, 0, 0, ((uint64_t)1 << 32) + 3);
        trial_each_policy(&seed, &scenario);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_collectives),
        cmocka_unit_test(random_messages),
        cmocka_unit_test(random_mixtures),
        cmocka_unit_test(one_call_repeated),
        cmocka_unit_test(small_calls_side_by_side),
        cmocka_unit_test(chain_of_three),
        cmocka_unit_test(a_lone_send_runs_in_ready_ranges_only_if_longer_than_its_fifo),
        cmocka_unit_test(exchanges),
        cmocka_unit_test(exchange_with_many_hosts),
        cmocka_unit_test(messages_beyond_32_bits),
        cmocka_unit_test(few_spinning_teams_meet_a_stream),
        cmocka_unit_test(message_in_a_group_of_many_plans),
        cmocka_unit_test(a_group_too_large_for_one_launch),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
