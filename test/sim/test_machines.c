/*
 * Ranks with a GPU each, on one host: chained plans, sends on NVLink, and the choices among them.
 */
#include "base/sizes.h"
#include "format/chain.h"
#include "format/parallel_group.h"
#include "plan/gate.h"
#include "plan/narrow.h"
#include "trial.h"

static const weft_collective chained[] = {WEFT_ALL_REDUCE, WEFT_REDUCE_SCATTER, WEFT_ALL_GATHER,
                                          WEFT_REDUCE, WEFT_BROADCAST};

/* Islands, uplinks and sockets of these many ranks each. */
static struct weft_machine machine_of(int nranks, uint32_t island, uint32_t uplink, uint32_t socket,
                                      uint32_t pcie_mbs)
{
    struct weft_rank_place places[WEFT_MACHINE_RANKS];

    for (uint32_t rank = 0; rank < (uint32_t)nranks; rank++)
        places[rank] = (struct weft_rank_place){.island = rank / island,
                                                .uplink = rank / uplink,
                                                .socket = rank / socket,
                                                .reach = WEFT_REACH_STAGED,
                                                .nvlink_mbs = 250000,
                                                .pcie_mbs = pcie_mbs};
    return weft_machine_of(places, nranks);
}

static struct sim_scenario scenario_on(struct weft_machine machine, int nranks, int blocks)
{
    return sim_scenario_make((struct sim_shape){.exec_mode = WEFT_EXEC_CONCURRENT,
                                                .nranks = nranks,
                                                .blocks = blocks,
                                                .sharers = 1,
                                                .machine = machine});
}

/* Its links are so slow that calls of a few chunks are chained. Ranks have any number of teams. */
static struct sim_scenario draw_grouped(uint64_t *seed, int nranks)
{
    uint32_t island = 1 << sim_random(seed, nranks > 4 ? 3 : 2), uplink = 2 + sim_random(seed, 2);
    struct sim_scenario scenario =
        scenario_on(machine_of(nranks, island, (uint32_t)weft_min(uplink, nranks - 1), 4, 50),
                    nranks, (nranks + 1) / 2 + (int)sim_random(seed, 4));

    scenario.first_epoch = -(uint32_t)sim_random(seed, 2 * WEFT_MAX_DEPTH);
    for (struct sim_rank *rank = scenario.ranks; rank < scenario.ranks + nranks; rank++)
        rank->teams =
            sim_random(seed, 2) ? rank->teams : 1 + (uint32_t)sim_random(seed, rank->teams);
    return scenario;
}

static struct weft_plan plan_of(const struct sim_scenario *scenario, struct sim_operation operation)
{
    return sim_program_plan(scenario, 0, &operation, (struct sim_buffers){0});
}

/* From a part of one chunk to enough for every slot to be used again. */
static struct sim_operation draw_operation(uint64_t *seed, const struct sim_scenario *scenario,
                                           weft_collective collective)
{
    uint64_t nranks = (uint64_t)scenario->shape.nranks;
    struct sim_operation operation = trial_operation(seed, collective, (int)nranks);
    uint64_t chunk = 8 * WEFT_KIB * scenario->layout.protocols[WEFT_PROTOCOL_SIMPLE].lanes /
                     (weft_is_among(collective, WEFT_ONE_MESSAGE) ? 1 : nranks);

    operation.count +=
        sim_random(seed, chunk << sim_random(seed, 4)) / weft_datatypes[operation.datatype].bytes;
    return operation;
}

static void every_route_on_any_number_of_ranks(void **state)
{
    static const int ranks[] = {3, 4, 4, 5, 6, 6, 7, 8, 8, 10, 12, 16};
    int counts[SIM_LENGTH(chained)][2][2] = {0};
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < 1500; i++) {
        size_t kind = i % SIM_LENGTH(chained);
        struct sim_scenario scenario = draw_grouped(&seed, i < 20 ? 32 : SIM_PICK(&seed, ranks));
        struct sim_operation operation = draw_operation(&seed, &scenario, chained[kind]);
        struct weft_plan plan = plan_of(&scenario, operation);

        counts[kind][plan.chains_in_pairs][weft_chain_has_partials(plan.datatype, plan.op)] +=
            plan.chain_lanes > 0;
        sim_scenario_add(&scenario, operation);
        trial_once(&seed, &scenario);
    }
    for (size_t kind = 0; kind < SIM_LENGTH(chained); kind++)
        assert_true(counts[kind][false][true] >= 5 && counts[kind][true][true] >= 5);
    assert_true(counts[0][false][false] >= 5 && counts[0][true][false] >= 5);
}

static void end_some_groups(uint64_t *seed, struct sim_scenario *scenario, uint64_t odds)
{
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        if (sim_random(seed, odds) == 0)
            sim_scenario_end_group(scenario, rank);
}

/* They share FIFOs with plans that use two slots for a slice, and launches with parallel plans. */
static void chained_plans_among_others(void **state)
{
    uint64_t seed = 2;

    (void)state;
    for (int i = 0; i < 60; i += TRIAL_STRIDE) {
        struct sim_scenario scenario = draw_grouped(&seed, 3 + (int)sim_random(&seed, 6));

        for (int call = 0; call < 10; call++) {
            struct sim_operation operation = draw_operation(
                &seed, &scenario, (weft_collective)sim_random(&seed, TRIAL_COLLECTIVES));

            operation.count = weft_max(operation.count >> 8 * sim_random(&seed, 2), 1);
            sim_scenario_add(&scenario, operation);
            end_some_groups(&seed, &scenario, i % 2 ? 3 : 1000);
        }
        trial_each_policy(&seed, &scenario);
    }
}

/* Some ranks group a large call with the next, and all must then keep to its ordinary plan. */
static void narrow_plans_among_ordinary_ones(void **state)
{
    static const weft_collective rootless[] = {WEFT_ALL_REDUCE, WEFT_REDUCE_SCATTER,
                                               WEFT_ALL_GATHER, WEFT_ALL_TO_ALL};
    size_t narrow[2] = {0, 0};
    uint64_t seed = 5;

    (void)state;
    for (int i = 0; i < 70; i += TRIAL_STRIDE) {
        int nranks = 3 + (int)sim_random(&seed, 6);
        struct sim_scenario scenario =
            scenario_on(machine_of(nranks, 1 + i % 2, 1 + i % 3, 8, 50), nranks, 8);

        scenario.is_crowded = true;
        for (int rank = 0; rank < nranks; rank++)
            scenario.ranks[rank].teams = 1 + (uint32_t)sim_random(&seed, 16);
        for (int call = 0; call < 4; call++) {
            struct sim_operation operation =
                trial_operation(&seed, SIM_PICK(&seed, rootless), nranks);
            uint64_t bytes = WEFT_GATE_LEAST_BYTES + sim_random(&seed, WEFT_MIB);
            int grouping_rank = (int)sim_random(&seed, 4 * (uint64_t)nranks);

            operation.count += bytes / weft_datatypes[operation.datatype].bytes /
                               (operation.collective == WEFT_ALL_REDUCE ? 1 : (uint64_t)nranks);
            sim_scenario_add(&scenario, operation);
            for (int rank = 0; rank < nranks; rank++)
                if (rank != grouping_rank)
                    sim_scenario_end_group(&scenario, rank);
        }
        struct sim_program program = sim_program_make(&scenario);

        for (uint32_t call = 0; call < 4; call++)
            narrow[program.ranks->plans[call].chain_lanes > 0] +=
                program.ranks->plans[call].lanes <
                plan_of(&scenario, scenario.operations[call]).lanes;
        sim_program_free(&program);
        trial_once(&seed, &scenario);
    }
    assert_true(narrow[false] > 0 && narrow[true] > 0);
}

/* Returns whether the call has a narrow plan. */
static bool check_large_call(const struct weft_layout *layout, const struct weft_call *call)
{
    struct weft_plan plan = weft_plan_collective(layout, 0, call);

    /* A lone LL plan is launched with no announcement, so its peers' counts would drift. */
    if (weft_gate_has_large_plan(layout, layout->nranks, &plan))
        assert_int_equal(plan.protocol, WEFT_PROTOCOL_SIMPLE);
    if (!weft_narrow_is_possible(layout, call))
        return false;
    plan = weft_narrow_plan(layout, 0, call, &plan);
    assert_int_equal(plan.protocol, WEFT_PROTOCOL_SIMPLE);
    assert_true(!plan.chain_lanes || plan.zcopy.mode == WEFT_ZCOPY_NEVER);
    return true;
}

static void large_plans_are_never_ll_and_never_both_chained_and_zero_copy(void **state)
{
    uint64_t seed = 6, narrow = 0;

    (void)state;
    for (int i = 0; i < 600; i++) {
        int nranks = 2 + (int)sim_random(&seed, i % 2 ? 7 : 31);
        struct weft_layout_params params = {.exec_mode = WEFT_EXEC_CONCURRENT,
                                            .local_ranks = nranks,
                                            .job_ranks = nranks,
                                            .blocks = 1 + (int)sim_random(&seed, 64),
                                            .sharers = 1,
                                            .machine = machine_of(nranks, 1 + sim_random(&seed, 2),
                                                                  1 + sim_random(&seed, 4), 4,
                                                                  3250 << sim_random(&seed, 5))};

        params.machine.reach = (uint32_t)sim_random(&seed, WEFT_REACH_STAGED + 1);
        struct weft_layout layout = weft_layout_make(&params);

        for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
            for (size_t count = 4096; count < 64 * WEFT_MIB; count += count / 2)
                narrow += check_large_call(&layout, &(struct weft_call){.collective = collective,
                                                                        .datatype = WEFT_FLOAT32,
                                                                        .count = count});
    }
    assert_true(narrow > 1000);
}

/* A rank may launch more teams than the layout has lanes, if a peer has a lower limit on blocks. */
static void a_narrow_plan_runs_only_on_teams_that_have_not_exited(void **state)
{
    (void)state;
    for (uint32_t most = 2; most <= 132; most += 2)
        for (uint32_t blocks = 1; blocks <= most; blocks++)
            for (uint32_t each = 1; each <= 2; each++)
                for (uint32_t lanes = 1; lanes <= most; lanes++) {
                    uint32_t kept = weft_narrow_blocks(blocks, each, most, lanes);
                    uint32_t last = (uint32_t)weft_min(lanes, (uint64_t)kept * each) - 1;

                    assert_true(kept <= blocks && last / kept * blocks + last % kept < most);
                }
    assert_int_equal(weft_narrow_blocks(32, 2, 64, 28), 14);
}

/* Calls of one size follow each other, and only those of float32 may have partial results. */
static void a_parallel_group_chooses_for_each_datatype(void **state)
{
    struct sim_scenario scenario = scenario_on(machine_of(4, 2, 1, 2, 52000), 4, 32);
    uint64_t seed = 4;

    (void)state;
    for (size_t call = 0; call < 32; call++)
        sim_scenario_add(&scenario,
                         (struct sim_operation){.collective = WEFT_REDUCE_SCATTER,
                                                .datatype = call % 2 ? WEFT_BFLOAT16 : WEFT_FLOAT32,
                                                .count = 128 * WEFT_KIB << call % 2});
    struct sim_program program = sim_program_make(&scenario);

    assert_int_equal(program.launches_parallel, 4);
    assert_true(program.ranks->plans->chain_lanes > 0);
    sim_program_free(&program);
    trial_each_policy(&seed, &scenario);
}

/* Chains a float32 sum, and then tells the plans and the oracle that the call is another. */
static void expect_refusal_of_partials(weft_datatype datatype, weft_op op)
{
    struct sim_scenario scenario = scenario_on(machine_of(4, 1, 2, 4, 50), 4, 2);

    sim_scenario_add(&scenario, (struct sim_operation){.collective = WEFT_REDUCE,
                                                       .datatype = WEFT_FLOAT32,
                                                       .count = WEFT_MIB});
    struct sim_program program = sim_program_make(&scenario);

    trial_expect(&program, (struct sim_schedule){0}, SIM_FAULT_NONE);
    scenario.operations->count = sim_bytes_of(scenario.operations) / weft_datatypes[datatype].bytes;
    scenario.operations->datatype = datatype;
    scenario.operations->op = op;
    for (int rank = 0; rank < 4; rank++) {
        program.ranks[rank].plans->datatype = (uint8_t)datatype;
        program.ranks[rank].plans->op = (uint8_t)op;
    }
    trial_expect(&program, (struct sim_schedule){0}, SIM_FAULT_REDUCE);
    sim_program_free(&program);
    sim_scenario_free(&scenario);
}

static void the_oracle_refuses_partial_results_that_change_bits(void **state)
{
    (void)state;
    expect_refusal_of_partials(WEFT_BFLOAT16, WEFT_SUM);
    expect_refusal_of_partials(WEFT_FLOAT32, WEFT_AVG);
    expect_refusal_of_partials(WEFT_FLOAT32, WEFT_PREMUL_SUM);
}

static void sends_with_one_slot_and_two_share_a_fifo(void **state)
{
    uint64_t seed = 3, doubles = 0;

    (void)state;
    for (int i = 0; i < 100; i += TRIAL_STRIDE) {
        struct sim_scenario scenario = scenario_on((struct weft_machine){0}, 2 + i % 7, 1 + i % 2);

        for (int message = 0; message < 12; message++) {
            int sender = (int)sim_random(&seed, 2);
            uint64_t bytes =
                sim_random(&seed, trial_message_bytes(&scenario, sim_random(&seed, 2) ? 3 : 16));

            doubles += weft_plan_p2p_op(&scenario.layout, &scenario.places->route, 1, false, NULL,
                                        NULL, bytes)
                           .double_slot;
            sim_scenario_send(&scenario, sender, !sender, bytes);
            end_some_groups(&seed, &scenario, 3);
        }
        trial_each_policy(&seed, &scenario);
    }
    assert_true(doubles > 10);
}

static struct weft_choice choice_on(struct weft_layout_params params, weft_collective collective,
                                    size_t bytes)
{
    params.job_ranks = params.local_ranks;
    struct weft_layout layout = weft_layout_make(&params);

    return weft_choose(&layout, &(struct weft_call){.collective = collective, .count = bytes});
}

static void only_large_calls_of_spinning_kernels_in_groups_are_chained(void **state)
{
    const struct weft_layout_params usual = {.exec_mode = WEFT_EXEC_CONCURRENT,
                                             .local_ranks = 8,
                                             .blocks = 8,
                                             .sharers = 1,
                                             .machine = machine_of(8, 1, 2, 4, 26000)};
    struct weft_layout_params others[] = {usual, usual, usual, usual, usual};

    (void)state;
    others[0].exec_mode = WEFT_EXEC_TIME_SLICED;
    others[1].exec_mode = WEFT_EXEC_HOST;
    others[2].sharers = 2;
    others[3].blocks = 3;
    others[4].machine = machine_of(8, 1, 1, 8, 26000);
    for (size_t kind = 0; kind < SIM_LENGTH(chained); kind++) {
        assert_ptr_equal(choice_on(usual, chained[kind], 64 * WEFT_MIB).algorithm, &weft_chain);
        assert_ptr_not_equal(choice_on(usual, chained[kind], 64 * WEFT_KIB).algorithm, &weft_chain);
        for (size_t i = 0; i < SIM_LENGTH(others); i++)
            assert_ptr_not_equal(choice_on(others[i], chained[kind], 64 * WEFT_MIB).algorithm,
                                 &weft_chain);
    }
}

static void host_memory_limits_ranks_that_all_stage_through_it(void **state)
{
    struct weft_layout_params params = {.exec_mode = WEFT_EXEC_CONCURRENT,
                                        .local_ranks = 4,
                                        .job_ranks = 4,
                                        .blocks = 8,
                                        .sharers = 1,
                                        .machine = machine_of(4, 1, 1, 4, 52000)};
    struct weft_layout layout = weft_layout_make(&params);
    struct weft_call call = {.collective = WEFT_REDUCE, .count = 64 * WEFT_MIB};

    (void)state;
    for (call.peer = 0; call.peer < 4; call.peer++)
        assert_ptr_equal(weft_choose(&layout, &call).algorithm,
                         call.peer == 3 ? &weft_chain : &weft_two_shot);
    uint64_t staged_ns = choice_on(params, WEFT_ALL_GATHER, 64 * WEFT_MIB).ns;

    params.machine.reach = WEFT_REACH_PCIE;
    assert_true(choice_on(params, WEFT_ALL_GATHER, 64 * WEFT_MIB).ns < staged_ns * 2 / 3);
    /* A chain would spare the link between two sockets, but their memory is the limit. */
    params.local_ranks = 8;
    params.machine = machine_of(8, 1, 1, 4, 52000);
    assert_ptr_not_equal(choice_on(params, WEFT_REDUCE_SCATTER, 8 * WEFT_MIB).algorithm,
                         &weft_chain);
}

static void registered_buffers_are_used_where_the_links_suit(void **state)
{
    const weft_collectives expected[] = {
        [WEFT_REACH_NVLINK] = WEFT_ROOTLESS | WEFT_ONLY(GATHER) | WEFT_ONLY(SCATTER),
        [WEFT_REACH_PCIE] = WEFT_ONLY(ALL_GATHER) | WEFT_ONLY(ALL_TO_ALL) | WEFT_ONLY(GATHER),
        [WEFT_REACH_STAGED] = 0};

    (void)state;
    for (uint32_t reach = 0; reach < SIM_LENGTH(expected); reach++)
        for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++) {
            struct weft_layout_params params = {.exec_mode = WEFT_EXEC_CONCURRENT,
                                                .local_ranks = 8,
                                                .blocks = 32,
                                                .sharers = 1,
                                                .machine.reach = reach};

            assert_int_equal(choice_on(params, collective, 32 * WEFT_MIB).zcopy,
                             weft_is_among(collective, expected[reach]));
            assert_false(choice_on(params, collective, 64 * WEFT_KIB).zcopy);
        }
}

static void unlike_hosts_combine_to_the_slower_in_any_order(void **state)
{
    struct weft_machine pairs = machine_of(4, 2, 1, 2, 52000), pcie = machine_of(4, 1, 2, 4, 26000);
    struct weft_machine both = weft_machine_combine(pairs, pcie),
                        reversed = weft_machine_combine(pcie, pairs);

    (void)state;
    assert_memory_equal(&both, &reversed, sizeof both);
    assert_true(both.pcie_mbs == 26000 && both.island_starts == 4 && both.socket_starts == 0);
    assert_true(weft_machine_blocks(&pcie, true) < weft_machine_blocks(&pairs, true));
    assert_int_equal(weft_machine_blocks(&pcie, false), weft_machine_blocks(&pairs, true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_route_on_any_number_of_ranks),
        cmocka_unit_test(chained_plans_among_others),
        cmocka_unit_test(narrow_plans_among_ordinary_ones),
        cmocka_unit_test(large_plans_are_never_ll_and_never_both_chained_and_zero_copy),
        cmocka_unit_test(a_narrow_plan_runs_only_on_teams_that_have_not_exited),
        cmocka_unit_test(a_parallel_group_chooses_for_each_datatype),
        cmocka_unit_test(the_oracle_refuses_partial_results_that_change_bits),
        cmocka_unit_test(sends_with_one_slot_and_two_share_a_fifo),
        cmocka_unit_test(only_large_calls_of_spinning_kernels_in_groups_are_chained),
        cmocka_unit_test(host_memory_limits_ranks_that_all_stage_through_it),
        cmocka_unit_test(registered_buffers_are_used_where_the_links_suit),
        cmocka_unit_test(unlike_hosts_combine_to_the_slower_in_any_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
