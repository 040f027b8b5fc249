/* The cost model's choices. */
#include "base/sizes.h"
#include "plan/chunking.h"
#include "plan/planner.h"
#include "plan/tuner.h"
#include "trial.h"

static struct weft_layout layout_on(weft_reach reach, int nranks)
{
    return weft_layout_make(&(struct weft_layout_params){.exec_mode = WEFT_EXEC_CONCURRENT,
                                                         .local_ranks = nranks,
                                                         .job_ranks = nranks,
                                                         .blocks = 32,
                                                         .sharers = 1,
                                                         .machine.reach = reach});
}

static struct weft_choice all_reduce(const struct weft_layout *layout, size_t bytes)
{
    return weft_choose(layout, &(struct weft_call){.collective = WEFT_ALL_REDUCE, .count = bytes});
}

static size_t first_two_shot_size(const struct weft_layout *layout)
{
    size_t bytes = 8;

    while (bytes < 1024 * WEFT_MIB && all_reduce(layout, bytes).algorithm == &weft_one_shot)
        bytes *= 2;
    return bytes;
}

static void small_calls_save_hops_and_large_ones_bytes(void **state)
{
    (void)state;
    for (weft_reach reach = WEFT_REACH_NVLINK; reach <= WEFT_REACH_STAGED; reach++) {
        struct weft_layout layout = layout_on(reach, 8);
        struct weft_choice small = all_reduce(&layout, 8),
                           large = all_reduce(&layout, 64 * WEFT_MIB);

        assert_true(small.algorithm == &weft_one_shot && small.protocol == WEFT_PROTOCOL_LL &&
                    !small.zcopy);
        assert_true(large.algorithm == &weft_two_shot && large.protocol == WEFT_PROTOCOL_SIMPLE);
    }
}

static void a_slower_link_or_more_ranks_switch_sooner(void **state)
{
    struct weft_layout nvlink = layout_on(WEFT_REACH_NVLINK, 8),
                       pcie = layout_on(WEFT_REACH_PCIE, 8);
    struct weft_layout fewer = layout_on(WEFT_REACH_NVLINK, 3), distant = nvlink;

    (void)state;
    distant.local.latency_ns *= 10;
    assert_true(first_two_shot_size(&pcie) < first_two_shot_size(&nvlink));
    assert_true(first_two_shot_size(&nvlink) < first_two_shot_size(&fewer));
    assert_true(first_two_shot_size(&nvlink) < first_two_shot_size(&distant));
}

static void time_grows_with_size(void **state)
{
    (void)state;
    for (int i = 0; i < TRIAL_EXEC_MODES * TRIAL_COLLECTIVES; i++) {
        struct weft_layout layout = weft_layout_make(
            &(struct weft_layout_params){.exec_mode = (weft_exec_mode)(i % TRIAL_EXEC_MODES),
                                         .local_ranks = 4,
                                         .job_ranks = 4,
                                         .blocks = 33,
                                         .sharers = 4});
        struct weft_call call = {.collective = (weft_collective)(i / TRIAL_EXEC_MODES)};
        uint64_t before = 0, ratio = 0;

        for (call.count = 8; call.count <= 4096 * WEFT_MIB; call.count *= 2) {
            uint64_t ns = weft_choose(&layout, &call).ns;

            assert_true(ns >= before);
            ratio = 100 * ns / weft_max(before, 1);
            before = ns;
        }
        assert_in_range(ratio, 195, 205);
    }
}

static void large_calls_on_a_shared_gpu_would_go_zcopy(void **state)
{
    (void)state;
    for (int nranks = 2; nranks <= 8; nranks++)
        for (int i = 0; i < 2 * TRIAL_COLLECTIVES; i++) {
            struct weft_layout layout = weft_layout_make(&(struct weft_layout_params){
                .exec_mode = i % 2 ? WEFT_EXEC_TIME_SLICED : WEFT_EXEC_CONCURRENT,
                .local_ranks = nranks,
                .job_ranks = nranks,
                .blocks = i % 2 ? 132 : 132 / nranks,
                .sharers = i % 2 ? 1 : nranks,
                .all_time_sliced = i % 2});
            struct weft_call call = {.collective = (weft_collective)(i / 2),
                                     .count = 80 * WEFT_MIB};

            call.count /= weft_is_among(call.collective, WEFT_ONE_MESSAGE) ? 1 : (size_t)nranks;
            if (!weft_choose(&layout, &call).zcopy)
                fail_msg("collective %d on %d ranks in mode %d", call.collective, nranks,
                         layout.exec_mode);
        }
}

static struct weft_plan large_plan(const struct weft_layout *layout, weft_collective collective)
{
    return weft_plan_collective(
        layout, 0, &(struct weft_call){.collective = collective, .count = 1024 * WEFT_MIB});
}

/* Each round costs context switches, so it must fill the half of a FIFO that its peer has freed. */
static void time_sliced_rounds_fill_half_of_each_fifo(void **state)
{
    struct weft_layout layout =
        weft_layout_make(&(struct weft_layout_params){.exec_mode = WEFT_EXEC_TIME_SLICED,
                                                      .local_ranks = 4,
                                                      .job_ranks = 4,
                                                      .blocks = 132,
                                                      .sharers = 1});
    uint32_t half = layout.protocols[WEFT_PROTOCOL_SIMPLE].slot_bytes * WEFT_MAX_DEPTH / 2;

    (void)state;
    for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++) {
        struct weft_plan plan = large_plan(&layout, collective);

        assert_in_range(plan.slice_bytes * (collective == WEFT_ALL_REDUCE ? 2 : 1), half * 9 / 10,
                        half);
        assert_false(plan.discards_l2);
    }
}

static void concurrent_ranks_share_the_cache_by_their_traffic(void **state)
{
    struct weft_layout layout =
        weft_layout_make(&(struct weft_layout_params){.exec_mode = WEFT_EXEC_CONCURRENT,
                                                      .local_ranks = 8,
                                                      .job_ranks = 8,
                                                      .blocks = 16,
                                                      .sharers = 8});

    (void)state;
    assert_int_equal(large_plan(&layout, WEFT_ALL_REDUCE).slice_bytes, 8 * WEFT_KIB);
    assert_int_equal(large_plan(&layout, WEFT_ALL_GATHER).slice_bytes, 16 * WEFT_KIB);
    assert_int_equal(large_plan(&layout, WEFT_GATHER).slice_bytes, 64 * WEFT_KIB);
    assert_true(large_plan(&layout, WEFT_ALL_REDUCE).discards_l2);
    assert_false(large_plan(&layout, WEFT_GATHER).discards_l2);
}

/* Four processes share 132 SMs, and each may keep 22 of its 33 while a peer is late. */
static void only_long_calls_take_more_lanes_than_may_wait(void **state)
{
    struct weft_layout layout =
        weft_layout_make(&(struct weft_layout_params){.exec_mode = WEFT_EXEC_CONCURRENT,
                                                      .local_ranks = 4,
                                                      .job_ranks = 4,
                                                      .blocks = 33,
                                                      .waiting_blocks = 22,
                                                      .sharers = 4});
    static const struct {
        weft_collective collective;
        size_t mib;
        int protocol, lanes;
    } cases[] = {{WEFT_ALL_REDUCE, 1, WEFT_PROTOCOL_LL, 44},
                 {WEFT_ALL_REDUCE, 4, WEFT_PROTOCOL_SIMPLE, 44},
                 {WEFT_ALL_REDUCE, 8, WEFT_PROTOCOL_SIMPLE, 66},
                 {WEFT_REDUCE, 2, WEFT_PROTOCOL_SIMPLE, 44},
                 {WEFT_REDUCE, 4, WEFT_PROTOCOL_SIMPLE, 66}};

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct weft_choice choice =
            weft_choose(&layout, &(struct weft_call){.collective = cases[i].collective,
                                                     .datatype = WEFT_FLOAT32,
                                                     .count = cases[i].mib * WEFT_MIB / 4});

        assert_int_equal(choice.protocol, cases[i].protocol);
        assert_int_equal(choice.chunking.lanes, cases[i].lanes);
    }
    assert_int_equal(layout.protocols[WEFT_PROTOCOL_P2P].lanes, 22);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_calls_save_hops_and_large_ones_bytes),
        cmocka_unit_test(a_slower_link_or_more_ranks_switch_sooner),
        cmocka_unit_test(time_grows_with_size),
        cmocka_unit_test(large_calls_on_a_shared_gpu_would_go_zcopy),
        cmocka_unit_test(time_sliced_rounds_fill_half_of_each_fifo),
        cmocka_unit_test(concurrent_ranks_share_the_cache_by_their_traffic),
        cmocka_unit_test(only_long_calls_take_more_lanes_than_may_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
