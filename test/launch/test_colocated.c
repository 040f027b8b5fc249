/* Ranks of one process share a launch if they are on one GPU, and not otherwise. */
#include "job.h"

#include <pthread.h>
#include <string.h>

#define COLOCATED(count) .ranks_in_process = (count), .share_a_gpu = true

static void all_reduce_in_one_group(const struct rank *first, size_t bytes)
{
    OK(ncclGroupStart());
    for (const struct rank *rank = first; rank; rank = rank->next)
        all_reduce(rank, bytes);
    OK(ncclGroupEnd());
}

/* The launch has a block range for each rank, after and before all else on each rank's stream. */
static void check_merged(const struct rank *first, const struct mock_op *launch,
                         const struct mock_op *const *before)
{
    uint32_t count = 0;

    for (const struct rank *rank = first; rank; rank = rank->next, count++) {
        assert_int_equal(launch->work_list[count].dev_comm.rank, rank->rank);
        assert_true(mock_precedes(before[count], launch));
        assert_true(mock_precedes(launch, mock_program_kernel(rank->stream)));
    }
    assert_int_equal(range_count_of(launch), count);
}

static void mark_streams(const struct rank *rank, const struct mock_op **marks)
{
    for (; rank; rank = rank->next)
        *marks++ = mock_program_kernel(rank->stream);
}

static const struct mock_op *only_run(void)
{
    const struct work *work = new_work();

    for (size_t i = 0; i + 1 < work->count; i++)
        assert_string_equal(work->of[i]->kernel, "weft_upload");
    assert_true(work->count > 0 && last_of(work)->work_list);
    return last_of(work);
}

JOB_TEST(ranks_on_separate_gpus_launch_in_their_own_contexts, .ranks_in_process = 4)
{
    all_reduce_in_one_group(rank, 64);
    const struct work *work = new_work();

    assert_string_equal(work->names, "run_ll run_ll run_ll run_ll");
    for (size_t i = 0; i < work->count; i++)
        assert_ptr_equal(work->of[i]->stream, rank[work->of[i]->gpu].stream);
}

JOB_TEST(ranks_of_one_group_share_a_launch, COLOCATED(4))
{
    const struct mock_op *before[MOST_RANKS_IN_PROCESS] = {0};

    mark_streams(rank, before);
    all_reduce_in_one_group(rank, 64 * WEFT_MIB);
    const struct mock_op *launch = only_run();

    check_merged(rank, launch, before);
    assert_int_equal(launch->blocks, MOCK_SMS);
}

static void *call_all_reduce(void *rank)
{
    all_reduce(rank, WEFT_MIB);
    return NULL;
}

static void *call_shift(void *rank)
{
    shift(rank, WEFT_MIB);
    return NULL;
}

static void run_threads(struct rank *first, void *(*call)(void *))
{
    pthread_t threads[MOST_RANKS_IN_PROCESS];
    size_t count = 0;

    for (struct rank *rank = first; rank; rank = rank->next)
        assert_int_equal(pthread_create(&threads[count++], NULL, call, rank), 0);
    while (count > 0)
        pthread_join(threads[--count], NULL);
}

JOB_TEST(ranks_of_separate_threads_share_a_launch, COLOCATED(3))
{
    const struct mock_op *before[MOST_RANKS_IN_PROCESS] = {0};

    for (int call = 0; call < 20; call++) {
        mark_streams(rank, before);
        run_threads(rank, call_all_reduce);
        check_merged(rank, only_run(), before);
    }
}

/* How many of the launch's P2P ops are between these ranks, in that direction. */
static int count_p2p_ops(const struct mock_op *launch, int rank, int peer, bool receiving)
{
    int count = 0;

    for (uint32_t i = 0; launch->work_list && i < range_count_of(launch); i++)
        for (uint32_t j = 0; j < launch->work_list[i].work_count; j++) {
            struct weft_p2p_op p2p_op;

            memcpy(&p2p_op, (const char *)items_of(launch, i) + j * sizeof p2p_op, sizeof p2p_op);
            count += launch->work_list[i].dev_comm.rank == rank && p2p_op.peer == peer &&
                     p2p_op.receiving == receiving;
        }
    return count;
}

JOB_TEST(a_send_is_launched_with_its_receive_and_other_peers_go_aside, COLOCATED(2), .processes = 2,
         .mock.under_mps = true)
{
    int low = rank[0].rank, high = rank[1].rank, pairs = 0, outside = 0;

    run_threads(rank, call_shift);
    const struct work *work = new_work();

    for (size_t i = 0; i < work->count; i++) {
        const struct mock_op *launch = work->of[i];
        int sends = count_p2p_ops(launch, low, high, false);
        int receives_from_outside = count_p2p_ops(launch, low, (low + 3) % 4, true);
        int sends_outside = count_p2p_ops(launch, high, (high + 1) % 4, false);

        assert_int_equal(count_p2p_ops(launch, high, low, true), sends);
        pairs += sends;
        outside += receives_from_outside + sends_outside;
        if (receives_from_outside + sends_outside == 0)
            continue;
        assert_true(launch->stream != rank[0].stream && launch->stream != rank[1].stream);
        assert_int_equal(((const struct weft_run_args *)launch->args)->stream_bit, 2);
        assert_true(mock_precedes(launch, mock_program_kernel(rank[sends_outside].stream)));
    }
    assert_int_equal(pairs, 1);
    assert_int_equal(outside, 2);
}

JOB_TEST(each_graph_holds_only_its_own_ranks_work, COLOCATED(2))
{
    mock_begin_capture(rank[0].stream);
    mock_begin_capture(rank[1].stream);
    all_reduce_in_one_group(rank, 64 * WEFT_MIB);
    CUgraph graphs[] = {mock_end_capture(rank[0].stream), mock_end_capture(rank[1].stream)};
    const struct work *work = new_work();

    assert_string_equal(work->names, "run run");
    assert_true(work->of[0]->blocks + work->of[1]->blocks <= MOCK_SMS);
    for (size_t i = 0; i < 2; i++)
        assert_ptr_equal(work->of[i]->graph, graphs[work->of[i]->work_list->dev_comm.rank]);
    mock_destroy_graph(graphs[0]);
    mock_destroy_graph(graphs[1]);
}

/* The wait is called first, and on another branch of the graph. */
JOB_TEST(a_captured_wait_follows_the_put_that_it_needs, COLOCATED(2))
{
    ncclWaitSignalDesc_t wait = {.opCnt = 1, .peer = 1};
    ncclWindow_t windows[2];

    mock_forbid_allocation(false);
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        OK(ncclCommWindowRegister(rank[i].comm, rank[i].output, BUFFER_BYTES, &windows[i], 0));
    OK(ncclGroupEnd());
    mock_forbid_allocation(true);
    mock_begin_capture(rank[0].stream);
    mock_stream_follows(rank[1].stream, rank[0].stream);
    OK(ncclGroupStart());
    OK(ncclWaitSignal(1, &wait, rank[0].comm, rank[0].stream));
    OK(ncclPutSignal(rank[1].input, 64, ncclChar, 0, windows[1], 0, 0, 0, 0, rank[1].comm,
                     rank[1].stream));
    OK(ncclGroupEnd());
    mock_stream_follows(rank[0].stream, rank[1].stream);
    const struct work *work = new_work();

    assert_string_equal(work->names, "put wait");
    assert_true(mock_precedes(work->of[0], work->of[1]));
    mock_destroy_graph(mock_end_capture(rank[0].stream));
}

static void *call_until_aborted(void *argument)
{
    const struct rank *rank = argument;

    assert_int_not_equal(
        ncclAllReduce(rank->input, rank->output, 16, ncclFloat, ncclSum, rank->comm, rank->stream),
        ncclSuccess);
    mock_check_thread();
    return NULL;
}

JOB_TEST(an_abort_ends_the_wait_for_a_rank_that_never_calls, COLOCATED(2))
{
    size_t before = mock_op_count();
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, call_until_aborted, rank), 0);
    EVENTUALLY(mock_op_count() > before);
    OK(ncclCommAbort(rank[0].comm));
    pthread_join(thread, NULL);
    OK(ncclCommAbort(rank[1].comm));
    rank[0].comm = rank[1].comm = NULL;
    assert_int_equal(new_work()->count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ranks_on_separate_gpus_launch_in_their_own_contexts),
        TEST(ranks_of_one_group_share_a_launch),
        TEST(ranks_of_separate_threads_share_a_launch),
        TEST(a_send_is_launched_with_its_receive_and_other_peers_go_aside),
        TEST(each_graph_holds_only_its_own_ranks_work),
        TEST(a_captured_wait_follows_the_put_that_it_needs),
        TEST(an_abort_ends_the_wait_for_a_rank_that_never_calls),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
