/* Sends into registered buffers, where ranks and messages differ in what is registered. */
#include "format/p2p_zcopy.h"
#include "plan/planner.h"
#include "trial.h"

#define ALL_RANKS UINT32_MAX
#define LONG_ON_GPU (UINT64_C(64) << 20)

static void add_send(struct sim_scenario *scenario, int sender, int receiver, uint64_t bytes,
                     uint32_t registered)
{
    sim_scenario_send(scenario, sender, receiver, bytes);
    scenario->operations[scenario->operation_count - 1].registered = registered;
}

/* Each rank sends a buffer to the next, and receives into it. */
static void add_ring_in_place(struct sim_scenario *scenario, uint64_t bytes, uint32_t registered)
{
    int nranks = scenario->shape.nranks;
    uint32_t buffer = 1 + (uint32_t)scenario->operation_count;

    for (int rank = 0; rank < nranks; rank++) {
        add_send(scenario, rank, (rank + 1) % nranks, bytes, registered);
        scenario->operations[scenario->operation_count - 1].buffer = buffer;
    }
}

static void end_groups(struct sim_scenario *scenario)
{
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        sim_scenario_end_group(scenario, rank);
}

/* Sizes repeat, so that an old offer is often for a message like the next. */
static void add_random_calls(uint64_t *seed, struct sim_scenario *scenario)
{
    int nranks = scenario->shape.nranks;
    uint64_t sizes[3];

    for (size_t i = 0; i < SIM_LENGTH(sizes); i++)
        sizes[i] = 1 + sim_random(seed, UINT64_C(1) << (14 + sim_random(seed, 13)));
    if (scenario->layout.exec_mode != WEFT_EXEC_HOST)
        sizes[0] += LONG_ON_GPU;
    for (int left = 4 + (int)sim_random(seed, 16); left > 0; left--) {
        uint32_t registered = (uint32_t)sim_random(seed, ALL_RANKS);
        uint64_t bytes = SIM_PICK(seed, sizes), kind = sim_random(seed, 12);
        int sender = (int)sim_random(seed, nranks), receiver = (int)sim_random(seed, nranks);

        if (kind == 0) {
            end_groups(scenario);
            add_ring_in_place(scenario, bytes, registered);
        } else if (kind == 1 && scenario->layout.has_tree) {
            sim_scenario_add(scenario,
                             (struct sim_operation){
                                 .collective = WEFT_ALL_TO_ALL,
                                 .datatype = WEFT_UINT8,
                                 .placement = (sim_placement)sim_random(seed, SIM_PLACEMENT_COUNT),
                                 .count = 1 + bytes / nranks,
                                 .registered = registered});
        } else {
            add_send(scenario, sender, receiver, bytes, registered);
        }
        if (sim_random(seed, 2))
            sim_scenario_end_group(scenario, (int)sim_random(seed, nranks));
    }
}

static void random_programs(void **state)
{
    uint64_t seed = 1, zcopy_bytes[TRIAL_EXEC_MODES][2] = {{0}};

    (void)state;
    for (int i = 0; i < 1200; i += TRIAL_STRIDE) {
        weft_exec_mode exec_mode = i % TRIAL_EXEC_MODES;
        int blocks = 1 + (int)sim_random(&seed, 8), count = 2 + (int)sim_random(&seed, 3);
        bool spread = i % 4 == 0;
        struct sim_scenario scenario = spread
                                           ? trial_uneven_scenario(&seed, exec_mode, 2, 3, blocks)
                                           : trial_scenario(&seed, exec_mode, count, blocks);

        add_random_calls(&seed, &scenario);
        zcopy_bytes[exec_mode][spread] += trial_once(&seed, &scenario).zcopy_bytes;
    }
    for (int spread = 0; spread < 2; spread++) {
        assert_true(zcopy_bytes[WEFT_EXEC_HOST][spread] > 0);
        assert_true(zcopy_bytes[WEFT_EXEC_CONCURRENT][spread] > 0);
        assert_int_equal(zcopy_bytes[WEFT_EXEC_TIME_SLICED][spread], 0);
    }
}

static uint64_t zcopy_bytes_of(struct sim_scenario *scenario, struct sim_schedule schedule)
{
    struct sim_program program = sim_program_make(scenario);
    uint64_t bytes = trial_expect(&program, schedule, SIM_FAULT_NONE).zcopy_bytes;

    sim_program_free(&program);
    sim_scenario_free(scenario);
    return bytes;
}

static void at_most_one_fifo_is_staged_however_late_the_receiver(void **state)
{
    (void)state;
    for (weft_exec_mode exec_mode = 0; exec_mode < WEFT_EXEC_TIME_SLICED; exec_mode++)
        for (uint32_t registered = 0; registered < 4; registered++) {
            struct sim_scenario scenario = sim_scenario_make_even(exec_mode, 1, 2, 4);
            uint64_t fifo = trial_message_bytes(&scenario, WEFT_MAX_DEPTH);

            add_send(&scenario, 0, 1, 5 * fifo, registered);
            assert_int_equal(zcopy_bytes_of(&scenario, (struct sim_schedule){SIM_STARVED, 1, 1}),
                             registered & 2 ? 4 * fifo : 0);
        }
}

/* Both ranks send before they receive, in separate groups. */
static void a_send_that_fits_its_fifo_needs_no_receiver(void **state)
{
    (void)state;
    for (weft_exec_mode exec_mode = 0; exec_mode < WEFT_EXEC_TIME_SLICED; exec_mode++) {
        struct sim_scenario scenario = sim_scenario_make_even(exec_mode, 1, 2, 4);
        struct sim_call *calls = NULL;
        uint64_t seed = 1;

        for (int sender = 0; sender < 2; sender++) {
            add_send(&scenario, sender, !sender, trial_message_bytes(&scenario, WEFT_MAX_DEPTH),
                     ALL_RANKS);
            end_groups(&scenario);
        }
        calls = scenario.ranks[1].calls;
        calls[0].operation = 1;
        calls[1].operation = 0;
        trial_each_policy(&seed, &scenario);
    }
}

static void an_offer_at_the_wrong_address_is_found(void **state)
{
    struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_HOST, 1, 2, 1);

    (void)state;
    add_send(&scenario, 0, 1, trial_message_bytes(&scenario, 2 * WEFT_MAX_DEPTH), ALL_RANKS);
    struct sim_program program = sim_program_make(&scenario);

    program.ranks[1].p2p_ops->output += 128;
    trial_expect(&program, (struct sim_schedule){SIM_AHEAD, 1, 1}, SIM_FAULT_WRONG);
    sim_program_free(&program);
    sim_scenario_free(&scenario);
}

static void an_offer_names_one_message(void **state)
{
    uint64_t hash = weft_call_hash(1 << 24, WEFT_SEND), word = weft_p2p_offer_word(hash, 2, 5);

    (void)state;
    assert_true(word != WEFT_P2P_NO_OFFER);
    assert_true(word == weft_p2p_offer_word(hash, UINT32_MAX - 2, 0));
    for (int bit = 0; bit < 32; bit++)
        assert_true(word != weft_p2p_offer_word(hash, 2 + (1u << bit), 5));
    for (int bit = 0; bit < 40; bit++)
        assert_true(word != weft_p2p_offer_word(
                                weft_call_hash((1 << 24) + (UINT64_C(1) << bit), WEFT_SEND), 2, 5));
}

/* A GPU was measured to be slower with zero-copy up to 16 MiB, and quicker from 64. */
static void only_a_long_send_between_gpus_is_zero_copy(void **state)
{
    struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_CONCURRENT, 1, 2, 32);

    (void)state;
    for (uint64_t bytes = 1 << 20; bytes <= 4 * LONG_ON_GPU; bytes *= 4)
        assert_int_equal(weft_plan_p2p_op(&scenario.layout, &scenario.places[0].route, 1, false,
                                          NULL, NULL, bytes)
                             .zcopy,
                         bytes >= LONG_ON_GPU);
    sim_scenario_free(&scenario);
}

/* The proxy aims each slice as far from the offered place as it is from its lane's first source. */
static void each_lane_offers_a_remote_sender_its_own_part(void **state)
{
    struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_CONCURRENT, 2, 1, 32);
    struct weft_p2p_op op =
        weft_plan_p2p_op(&scenario.layout, &scenario.places[0].route, 1, true, NULL, NULL, 5 << 20);

    (void)state;
    assert_true(op.lanes > 1 && op.chunks > 1);
    op.input_place = WEFT_PLACE_OFFSET_LIMIT + 3;
    op.output_place = 2 * WEFT_PLACE_OFFSET_LIMIT + 5;
    for (uint32_t i = 0; i < 2u * op.lanes; i++) {
        uint32_t lane = i / 2;

        op.pooled = i % 2;
        uint64_t first = weft_p2p_source(&op, weft_p2p_slice(&op, 0, lane).at, 0);

        for (uint32_t chunk = 1; chunk < op.chunks; chunk++) {
            uint64_t at = weft_p2p_slice(&op, chunk, lane).at;

            assert_int_equal(weft_p2p_offer_place(&op, lane) + weft_p2p_source(&op, at, chunk) -
                                 (first - WEFT_SOURCE_IS_FIRST),
                             op.output_place + at);
        }
    }
    sim_scenario_free(&scenario);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs),
        cmocka_unit_test(at_most_one_fifo_is_staged_however_late_the_receiver),
        cmocka_unit_test(a_send_that_fits_its_fifo_needs_no_receiver),
        cmocka_unit_test(an_offer_at_the_wrong_address_is_found),
        cmocka_unit_test(an_offer_names_one_message),
        cmocka_unit_test(only_a_long_send_between_gpus_is_zero_copy),
        cmocka_unit_test(each_lane_offers_a_remote_sender_its_own_part),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
