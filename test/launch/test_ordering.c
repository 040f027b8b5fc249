/* How launches are ordered across streams, captured graphs and communicators. */
#include "job.h"

#include <string.h>

static const struct mock_op *launch_on(const struct rank *rank, cudaStream_t stream, size_t bytes)
{
    struct rank elsewhere = *rank;

    elsewhere.stream = stream;
    all_reduce(&elsewhere, bytes);
    return last_of(new_work());
}

/* How many operations of that kind there are from number `from` on. */
static size_t count_ops(size_t from, enum mock_kind kind)
{
    size_t count = 0;

    for (size_t i = from; i < mock_op_count(); i++)
        count += mock_op(i)->kind == kind;
    return count;
}

static const struct mock_op *only_op(size_t from, enum mock_kind kind)
{
    assert_int_equal(count_ops(from, kind), 1);
    while (mock_op(from)->kind != kind)
        from++;
    return mock_op(from);
}

JOB_TEST(a_ranks_calls_keep_their_order_across_streams, .processes = 2)
{
    cudaStream_t other = mock_stream(rank->gpu);
    const struct mock_op *first = launch_on(rank, rank->stream, 64);
    const struct mock_op *second = launch_on(rank, other, 64);
    const struct mock_op *third = launch_on(rank, NULL, 64);

    assert_ptr_equal(second->stream, other);
    assert_true(mock_precedes(first, second) && mock_precedes(second, third));
    launch_on(rank, NULL, 64);
    assert_int_equal(count_ops(third->index, MOCK_WAIT_EVENT), 0);
}

JOB_TEST(a_group_on_two_streams_follows_both_and_holds_up_both, .processes = 2)
{
    struct rank other = *rank;

    other.stream = mock_stream(rank->gpu);
    other.output += WEFT_MIB;
    const struct mock_op *before[] = {mock_program_kernel(rank->stream),
                                      mock_program_kernel(other.stream)};

    OK(ncclGroupStart());
    all_reduce(rank, 64);
    all_reduce(&other, 64);
    OK(ncclGroupEnd());
    const struct work *work = new_work();

    assert_string_equal(work->names, "run");
    assert_true(mock_precedes(before[0], work->of[0]) && mock_precedes(before[1], work->of[0]));
    assert_true(mock_precedes(work->of[0], mock_program_kernel(rank->stream)));
    assert_true(mock_precedes(work->of[0], mock_program_kernel(other.stream)));
}

JOB_TEST(the_launch_completion_event_is_recorded_before_the_kernel, .processes = 2)
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;
    size_t first = mock_op_count();

    config.launchCompletionEvent = mock_event(rank->gpu);
    OK(ncclAllReduceConfig(rank->input, rank->output, 16, ncclFloat, ncclSum, rank->comm,
                           rank->stream, (const ncclCollConfig_t *)&config));
    assert_ptr_equal(mock_op(first)->event, config.launchCompletionEvent);
    assert_true(mock_precedes(mock_op(first), last_of(new_work())));
}

JOB_TEST(a_graph_waits_for_the_ranks_event_once_and_records_it_last, .processes = 2)
{
    cudaStream_t branch = mock_stream(rank->gpu);
    const struct mock_op *calls[3];
    size_t start = mock_op_count();

    launch_on(rank, rank->stream, 64);
    const struct mock_op *eager_record = only_op(start, MOCK_RECORD_EVENT);

    start = mock_op_count();
    mock_begin_capture(rank->stream);
    mock_stream_follows(branch, rank->stream);
    calls[0] = launch_on(rank, rank->stream, 64);
    calls[1] = launch_on(rank, branch, 16 * WEFT_MIB);
    calls[2] = launch_on(rank, rank->stream, 64);
    const struct mock_op *later = mock_program_kernel(rank->stream);
    CUgraph graph = mock_end_capture(rank->stream);
    const struct mock_op *wait = only_op(start, MOCK_WAIT_EVENT);
    const struct mock_op *record = only_op(start, MOCK_RECORD_EVENT);

    assert_true(wait->event == eager_record->event && record->event == eager_record->event);
    assert_true(mock_precedes(wait, calls[0]) && mock_precedes(calls[0], calls[1]));
    assert_true(mock_precedes(calls[1], calls[2]) && mock_precedes(calls[2], record));
    assert_false(mock_precedes(record, later));

    /* A replay may have recorded the event on any stream, so now every call waits for it. */
    start = mock_op_count();
    launch_on(rank, rank->stream, 64);
    launch_on(rank, rank->stream, 64);
    assert_int_equal(count_ops(start, MOCK_WAIT_EVENT), 2);
    mock_destroy_graph(graph);
}

static const struct work *capture_a_large_call(const struct rank *rank)
{
    mock_begin_capture(rank->stream);
    all_reduce(rank, 64 * WEFT_MIB);
    mock_destroy_graph(mock_end_capture(rank->stream));
    return new_work();
}

JOB_TEST(a_time_sliced_rank_captures_its_waits_and_is_not_paced, .processes = 2,
         .share_a_gpu = true)
{
    mock_stall(true);
    const struct work *work = capture_a_large_call(rank);

    assert_non_null(strstr(work->names, "WAIT"));
    for (size_t i = 0; i < work->count; i++)
        assert_non_null(work->of[i]->graph);
    assert_int_equal(mock_queries_not_ready(), 0);
    mock_stall(false);
}

/* The body of a conditional node can have nothing else. */
JOB_TEST(a_program_that_orders_its_graphs_gets_only_kernels, .processes = 2, .share_a_gpu = true,
         .setting = "NCCL_GRAPH_MIXING_SUPPORT=0")
{
    size_t start = mock_op_count();

    assert_string_equal(capture_a_large_call(rank)->names, "run");
    assert_int_equal(mock_op_count() - start, 1);
}

/* A replay may be blocked by the failure, and a revoke would let its stream run on bad data. */
JOB_TEST(a_grow_does_not_revoke_replays_that_it_cannot_see, .processes = 2, .share_a_gpu = true,
         .setting = "NCCL_GRAPH_MIXING_SUPPORT=0")
{
    ncclResult_t error = ncclSuccess;
    ncclComm_t child = NULL;

    capture_a_large_call(rank);
    barrier();
    begin_capture();
    if (rank->rank == 0) {
        assert_int_equal(ncclCommSplit(rank->comm, 0, 0, &child, NULL), ncclRemoteError);
        EVENTUALLY(ncclCommGetAsyncError(rank->comm, &error) || error == ncclRemoteError);
        assert_int_equal(ncclCommGrow(rank->comm, 3, NULL, -1, &child, NULL), ncclRemoteError);
        OK(ncclCommGetAsyncError(rank->comm, &error));
        assert_int_equal(error, ncclRemoteError);
    }
    OK(ncclCommAbort(rank->comm));
    end_capture();
    rank->comm = NULL;
}

JOB_TEST(a_group_cannot_be_half_captured, .processes = 2)
{
    struct rank other = *rank;

    other.stream = mock_stream(rank->gpu);
    other.output += WEFT_MIB;
    mock_begin_capture(rank->stream);
    OK(ncclGroupStart());
    all_reduce(rank, 64);
    all_reduce(&other, 64);
    begin_capture();
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    assert_contains(end_capture(), "captured into one graph");
    mock_check_thread();
    mock_destroy_graph(mock_end_capture(rank->stream));
    assert_int_equal(new_work()->count, 0);
}

JOB_TEST(communicators_that_cannot_both_be_resident_take_turns_and_then_share, .processes = 2,
         .share_a_gpu = true, .mock.under_mps = true)
{
    struct rank second = *rank;
    cudaStream_t stream = mock_stream(rank->gpu);

    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, rank->rank, &second.comm, NULL));
    mock_forbid_allocation(true);
    mock_stall(true);
    const struct mock_op *wide = launch_on(rank, rank->stream, 64 * WEFT_MIB);
    const struct mock_op *next = launch_on(&second, stream, 64 * WEFT_MIB);

    assert_int_equal(wide->blocks, MOCK_SMS / 2);
    assert_true(mock_precedes(wide, next));
    mock_stall(false);
    mock_stall(true);
    const struct mock_op *a = launch_on(rank, rank->stream, 64 * WEFT_MIB);
    const struct mock_op *b = launch_on(&second, stream, 64 * WEFT_MIB);

    assert_false(mock_precedes(a, b));
    assert_true(a->blocks + b->blocks <= MOCK_SMS / 2);
    mock_stall(false);
    OK(ncclCommDestroy(second.comm));
}

/* One group of two all-reduces that write the same buffer. */
static ncclResult_t write_twice(const struct rank *first, const struct rank *second)
{
    OK(ncclGroupStart());
    all_reduce(first, 64);
    all_reduce(second, 64);
    return ncclGroupEnd();
}

JOB_TEST(calls_that_share_a_buffer_get_a_launch_each_and_need_one_stream, .processes = 2)
{
    struct rank second = *rank;

    assert_int_equal(write_twice(rank, rank), ncclSuccess);
    assert_int_equal(new_work()->count, 2);
    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, rank->rank, &second.comm, NULL));
    mock_forbid_allocation(true);
    assert_int_equal(write_twice(rank, &second), ncclSuccess);
    second.stream = mock_stream(rank->gpu);
    begin_capture();
    assert_int_equal(write_twice(rank, &second), ncclInvalidArgument);
    assert_contains(end_capture(), "buffers overlap in a group");
    OK(ncclCommDestroy(second.comm));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_ranks_calls_keep_their_order_across_streams),
        TEST(a_group_on_two_streams_follows_both_and_holds_up_both),
        TEST(the_launch_completion_event_is_recorded_before_the_kernel),
        TEST(a_graph_waits_for_the_ranks_event_once_and_records_it_last),
        TEST(a_time_sliced_rank_captures_its_waits_and_is_not_paced),
        TEST(a_program_that_orders_its_graphs_gets_only_kernels),
        TEST(a_grow_does_not_revoke_replays_that_it_cannot_see),
        TEST(a_group_cannot_be_half_captured),
        TEST(communicators_that_cannot_both_be_resident_take_turns_and_then_share),
        TEST(calls_that_share_a_buffer_get_a_launch_each_and_need_one_stream),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
