/* What ranks launch when their kernels can run at the same time as their peers'. */
#include "job.h"

#include <string.h>

#define BLOCKS_ON_OWN_GPU 32
#define MOST_PLANS 1024

JOB_TEST(a_small_collective_is_one_launch_and_one_event, .processes = 2)
{
    size_t before = mock_op_count();

    all_reduce(rank, WEFT_KIB);
    const struct work *work = new_work();
    assert_string_equal(work->names, "run_ll");
    const struct weft_ll_args *args = work->of[0]->args;

    assert_int_equal(mock_op_count() - before, 2);
    assert_ptr_equal(work->of[0]->stream, rank->stream);
    assert_int_equal(work->of[0]->blocks, 1);
    assert_true(work->of[0]->overlaps);
    assert_int_equal(args->dev_comm.rank, rank->rank);
    assert_ptr_equal(args->plan.input, rank->input);
    assert_ptr_equal(args->plan.output, rank->output);
    assert_int_equal(args->input_bytes, WEFT_KIB);
}

JOB_TEST(only_the_root_of_a_broadcast_reads_its_input_ahead, .processes = 2)
{
    OK(ncclBroadcast(rank->input, rank->output, 64, ncclChar, 1, rank->comm, rank->stream));
    const struct work *work = new_work();

    assert_string_equal(work->names, "run_ll");
    assert_int_equal(((const struct weft_ll_args *)work->of[0]->args)->input_bytes,
                     rank->rank == 1 ? 64 : 0);
}

JOB_TEST(a_large_collective_is_one_launch_that_leaves_most_sms_free, .processes = 4)
{
    all_reduce(rank, 64 * WEFT_MIB);
    const struct work *work = new_work();
    assert_string_equal(work->names, "announce WAIT run");
    const struct mock_op *launch = last_of(work);
    const struct weft_plan *plan = items_of(launch, 0);

    assert_null(((const struct weft_run_args *)launch->args)->table);
    assert_int_equal(launch->blocks, BLOCKS_ON_OWN_GPU);
    assert_int_equal(launch->work_list->begin, 0);
    assert_int_equal(launch->work_list->end, UINT32_MAX);
    assert_int_equal(launch->work_list->lanes, plan->lanes);
    assert_int_equal(plan->call_bytes, 64 * WEFT_MIB);
    assert_int_equal(plan->protocol, WEFT_PROTOCOL_SIMPLE);
}

JOB_TEST(a_limit_on_blocks_holds, .processes = 2, .setting = "NCCL_MAX_CTAS=3")
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    all_reduce(rank, 64 * WEFT_MIB);
    assert_int_equal(last_of(new_work())->blocks, 3);
    config.maxCTAs = 2;
    OK(ncclAllReduceConfig(rank->input, rank->output, 16 * WEFT_MIB, ncclFloat, ncclSum, rank->comm,
                           rank->stream, (const ncclCollConfig_t *)&config));
    assert_int_equal(last_of(new_work())->blocks, 2);
}

JOB_TEST(collectives_and_p2p_ops_of_a_group_have_blocks_of_their_own, .processes = 3)
{
    int next = (rank->rank + 1) % 3, previous = (rank->rank + 2) % 3;

    OK(ncclGroupStart());
    receive_from(rank, previous, 8 * WEFT_MIB, 4 * WEFT_MIB);
    all_reduce(rank, 8 * WEFT_MIB);
    send_to(rank, next, 8 * WEFT_MIB, 4 * WEFT_MIB);
    OK(ncclGroupEnd());
    const struct work *work = new_work();
    const struct mock_op *launch = last_of(work);
    const struct weft_p2p_op *p2p_ops = items_of(launch, 1);

    assert_null(strstr(work->names, "run "));
    assert_int_equal(range_count_of(launch), 2);
    assert_in_range(launch->blocks, 2, BLOCKS_ON_OWN_GPU * 2);
    assert_int_equal(launch->work_list[0].queue_count, 0);
    assert_int_equal(launch->work_list[1].queue_count, 2);
    assert_true(p2p_ops[0].peer == next && !p2p_ops[0].receiving);
    assert_true(p2p_ops[1].peer == previous && p2p_ops[1].receiving);
    assert_ptr_equal(p2p_ops[1].output, rank->output + 8 * WEFT_MIB);
}

JOB_TEST(an_exchange_in_place_first_clears_the_progress_of_its_send, .processes = 2)
{
    struct rank in_place = *rank;

    in_place.output = in_place.input;
    shift(rank, WEFT_MIB);
    assert_string_equal(new_work()->names, "run");
    shift(&in_place, WEFT_MIB);
    const struct work *work = new_work();
    assert_string_equal(work->names, "upload run");
    const struct weft_p2p_op *p2p_ops = items_of(work->of[1], 0);

    assert_true(p2p_ops[0].awaited && p2p_ops[1].follows);
}

/* Checks that the launches hold `count` plans of all_reduce_many(), in order. */
static size_t count_launches_of_plans(const struct rank *rank, size_t count, size_t bytes)
{
    const struct work *work = new_work();
    size_t done = 0, launches = 0;

    for (size_t i = 0; i < work->count; i++) {
        const struct mock_op *launch = work->of[i];

        if (!launch->work_list)
            continue;
        const struct weft_plan *plans = items_of(launch, 0);

        assert_true(launch->work_list->work_count <= MOST_PLANS);
        for (uint32_t j = 0; j < launch->work_list->work_count; j++, done++) {
            assert_ptr_equal(plans[j].output, rank->output + done * bytes);
            assert_int_equal(plans[j].call_bytes, bytes);
        }
        launches++;
    }
    assert_int_equal(done, count);
    return launches;
}

JOB_TEST(a_long_work_list_goes_through_the_table, .processes = 2)
{
    all_reduce_many(rank, 2, 64);
    assert_string_equal(new_work()->names, "run");
    all_reduce_many(rank, 100, 64);
    assert_int_equal(count_launches_of_plans(rank, 100, 64), 1);
    all_reduce_many(rank, MOST_PLANS, 128);
    assert_int_equal(count_launches_of_plans(rank, MOST_PLANS, 128), 1);
    all_reduce_many(rank, 2 * MOST_PLANS + 1, 256);
    const struct work *work = new_work();

    assert_string_equal(work->of[0]->kernel, "weft_upload");
    assert_string_equal(last_of(work)->kernel, "weft_run_ll");
    all_reduce_many(rank, 2 * MOST_PLANS + 2, 32);
    assert_int_equal(count_launches_of_plans(rank, 2 * MOST_PLANS + 2, 32), 3);
}

JOB_TEST(a_group_of_middling_collectives_offers_to_run_them_side_by_side, .processes = 4)
{
    all_reduce_many(rank, 16, 256 * WEFT_KIB);
    const struct mock_op *launch = last_of(new_work());
    const struct weft_block_range *range = launch->work_list;
    const struct weft_plan *usual = items_of(launch, 0);

    assert_int_equal(range->parallel_at, range->work_at + 16 * sizeof *usual);
    assert_ptr_equal(usual[16 + 5].output, usual[5].output);
    assert_true(usual[16].lanes < usual[0].lanes);
}

JOB_TEST(a_collective_that_reads_an_earlier_ones_output_starts_a_new_launch, .processes = 2)
{
    struct rank second = *rank;

    second.input = rank->output;
    second.output = rank->output + WEFT_MIB;
    OK(ncclGroupStart());
    all_reduce(rank, 64);
    all_reduce(&second, 64);
    OK(ncclGroupEnd());
    assert_string_equal(new_work()->names, "run_ll run_ll");
}

JOB_TEST(too_much_for_one_launch_is_refused_if_it_has_p2p_ops, .processes = 2)
{
    OK(ncclGroupStart());
    all_reduce_many(rank, MOST_PLANS + 1, 64);
    send_to(rank, !rank->rank, WEFT_MIB, 64);
    receive_from(rank, !rank->rank, WEFT_MIB, 64);
    begin_capture();
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    assert_contains(end_capture(), "split it");
    assert_int_equal(new_work()->count, 0);
    all_reduce(rank, 64);
}

JOB_TEST(mps_clients_wait_for_each_other_behind_a_gate, .processes = 4, .share_a_gpu = true,
         .mock.under_mps = true)
{
    all_reduce(rank, WEFT_KIB);
    assert_string_equal(new_work()->names, "run_ll");
    all_reduce(rank, 64 * WEFT_MIB);
    const struct work *work = new_work();

    assert_string_equal(work->names, "announce WAIT spinning_gate run");
    assert_int_equal(work->of[2]->blocks * work->of[2]->threads, 32);
    assert_int_equal(work->of[3]->blocks, MOCK_SMS / 4);

    /* With no spinning gate, the three that may be waiting leave half of the SMs to the fourth. */
    shift(rank, 4 * WEFT_MIB);
    work = new_work();
    assert_string_equal(work->names, "run");
    assert_true(3 * work->of[0]->blocks <= MOCK_SMS / 2);
}

JOB_TEST(launches_between_hosts_are_numbered_for_their_delivery, .processes = 4, .hosts = 2)
{
    for (uint32_t call = 1; call <= 2; call++) {
        all_reduce(rank, call == 1 ? 64 : 8 * WEFT_MIB);
        const struct work *work = new_work();

        assert_string_equal(work->names, "run_multihost");
        assert_true(((const struct weft_plan *)items_of(work->of[0], 0))->is_multihost);
        assert_int_equal(work->of[0]->work_list->serial, call);
    }
    shift(rank, 64);
    assert_int_equal(last_of(new_work())->work_list->serial, 0);
}

JOB_TEST(an_all_to_all_between_hosts_is_an_empty_plan_and_then_p2p_ops, .processes = 4, .hosts = 2)
{
    OK(ncclAlltoAll(rank->input, rank->output, 64, ncclChar, rank->comm, rank->stream));
    const struct work *work = new_work();
    assert_string_equal(work->names, "begin_group run_multihost run_multihost");
    const struct weft_p2p_op *p2p_ops = items_of(work->of[2], 0);

    assert_int_equal(work->of[1]->work_list->queue_count, 0);
    assert_int_equal(work->of[2]->work_list->queue_count, 7);
    for (int i = 0; i < 4; i++)
        assert_int_equal(p2p_ops[i].peer, (rank->rank + 1 + i) % 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_small_collective_is_one_launch_and_one_event),
        TEST(only_the_root_of_a_broadcast_reads_its_input_ahead),
        TEST(a_large_collective_is_one_launch_that_leaves_most_sms_free),
        TEST(a_limit_on_blocks_holds),
        TEST(collectives_and_p2p_ops_of_a_group_have_blocks_of_their_own),
        TEST(an_exchange_in_place_first_clears_the_progress_of_its_send),
        TEST(a_long_work_list_goes_through_the_table),
        TEST(a_group_of_middling_collectives_offers_to_run_them_side_by_side),
        TEST(a_collective_that_reads_an_earlier_ones_output_starts_a_new_launch),
        TEST(too_much_for_one_launch_is_refused_if_it_has_p2p_ops),
        TEST(mps_clients_wait_for_each_other_behind_a_gate),
        TEST(launches_between_hosts_are_numbered_for_their_delivery),
        TEST(an_all_to_all_between_hosts_is_an_empty_plan_and_then_p2p_ops),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
