/* What a collective on copy engines puts on streams, and what becomes of that in an abort. */
#include "job.h"

#include <stdlib.h>
#include <string.h>

#define LARGE (64 * WEFT_MIB)
#define STAGED .processes = 2, .setting = "NCCL_P2P_DISABLE=1"
#define FORCED .processes = 3, .setting = "WEFT_COPY_ENGINES=1"

static const struct mock_op *find_kernel(size_t first, const char *name)
{
    for (size_t i = first; i < mock_op_count(); i++)
        if (strcmp(mock_op(i)->kernel, name) == 0)
            return mock_op(i);
    return NULL;
}

static size_t copied_bytes(size_t first)
{
    size_t bytes = 0;

    for (size_t i = first; i < mock_op_count(); i++)
        bytes += mock_op(i)->bytes;
    return bytes;
}

/* Every copy lies between the program's two kernels, and some run beside each other. */
static void check_copies(const struct mock_op *before, const struct mock_op *after)
{
    const struct mock_op *previous = NULL;
    size_t overlaps = 0;

    for (size_t i = before->index; i < after->index; i++) {
        const struct mock_op *op = mock_op(i);

        if (op->kind != MOCK_COPY)
            continue;
        assert_true(mock_precedes(before, op) && mock_precedes(op, after));
        overlaps += previous && !mock_precedes(previous, op);
        previous = op;
    }
    assert_true(overlaps > 8);
}

static void all_reduce_on_engines(const struct rank *rank)
{
    const struct mock_op *before = mock_program_kernel(rank->stream);

    all_reduce(rank, LARGE);
    check_copies(before, mock_program_kernel(rank->stream));
    assert_int_equal(copied_bytes(before->index), 2 * LARGE);
    const struct work *work = new_work();

    assert_string_equal(work->of[0]->kernel, "weft_engines_enter");
    assert_string_equal(work->of[work->count - 2]->kernel, "weft_engines_leave");
    for (size_t i = 0; i < work->count; i++) {
        assert_ptr_equal(work->of[i]->stream, rank->stream);
        if (work->of[i]->kind != MOCK_LAUNCH)
            continue;
        assert_contains(work->of[i]->kernel, "weft_engines_");
        assert_int_equal(work->of[i]->priority, MOCK_TOP_PRIORITY);
    }
    /* Kernels raise the first barrier and the last, and the stream raises the others. */
    assert_int_equal(work->of[1]->write_count + last_of(work)->write_count, 0);
    assert_int_equal(work->of[2]->write_count, 1);
}

JOB_TEST(a_large_staged_call_has_only_copies_and_short_kernels, STAGED)
{
    all_reduce_on_engines(rank);
    size_t first = mock_op_count();

    all_reduce(rank, WEFT_MIB);
    assert_int_equal(copied_bytes(first), 0);
}

JOB_TEST(so_it_has_under_mps_and_in_a_graph, STAGED, .share_a_gpu = true, .mock.under_mps = true)
{
    mock_begin_capture(rank->stream);
    all_reduce_on_engines(rank);
    all_reduce_on_engines(rank);
    /* Our own streams have not joined the capture, so they can serve a call outside it. */
    struct rank eager = *rank;

    eager.stream = mock_stream(rank->gpu);
    all_reduce_on_engines(&eager);
    mock_destroy_graph(mock_end_capture(rank->stream));
}

static void expect_kernels(struct rank *first)
{
    size_t before = mock_op_count();

    OK(ncclGroupStart());
    for (const struct rank *rank = first; rank; rank = rank->next)
        all_reduce(rank, LARGE);
    OK(ncclGroupEnd());
    assert_non_null(find_kernel(before, "weft_run"));
    assert_int_equal(copied_bytes(before), 0);
}

static void peer_access_time_slicing_and_shared_processes_keep_to_kernels(void **state)
{
    (void)state;
    run_job((struct job){.processes = 2}, expect_kernels);
    run_job((struct job){STAGED, .share_a_gpu = true}, expect_kernels);
    run_job((struct job){STAGED, .ranks_in_process = 2}, expect_kernels);
}

/* A communicator of the same ranks, whose pairs all use host memory. */
static ncclComm_t split(const struct rank *rank)
{
    ncclComm_t child = NULL;

    setenv("NCCL_P2P_DISABLE", "1", 1);
    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, rank->rank, &child, NULL));
    new_work();
    return child;
}

static void with_few_queues(struct rank *rank)
{
    struct rank child = *rank;
    const char *variables[] = {"CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DEVICE_MAX_COPY_CONNECTIONS"};

    for (size_t i = 0; i < 2 * COUNT(variables); i++) {
        if (rank->rank == 1)
            setenv(variables[i / 2], i % 2 ? "32" : "1", 1);
        child.comm = split(rank);
        if (i % 2)
            all_reduce_on_engines(&child);
        else
            expect_kernels(&child);
        OK(ncclCommDestroy(child.comm));
    }
}

/* A stream wait would block the program's other streams, such as those of a pipeline's sends. */
static void a_rank_with_few_hardware_queues_keeps_all_to_kernels(void **state)
{
    (void)state;
    run_job((struct job){.processes = 2}, with_few_queues);
}

/* Two threads may call them in opposite orders, and each call's waits could block the other's. */
JOB_TEST(one_communicator_of_a_gpu_has_them_at_a_time, STAGED)
{
    struct rank second = *rank;

    second.comm = split(rank);
    expect_kernels(&second);
    new_work();
    all_reduce_on_engines(rank);
    OK(ncclCommDestroy(rank->comm));
    rank->comm = split(&second);
    all_reduce_on_engines(rank);
    OK(ncclCommDestroy(second.comm));
}

static void group_with_sends(const struct rank *rank)
{
    struct rank part = *rank;
    const struct mock_op *before = mock_program_kernel(rank->stream);

    OK(ncclGroupStart());
    for (int i = 0; i < 3; i++) {
        part.input += LARGE;
        part.output += LARGE;
        all_reduce(&part, i == 1 ? LARGE : 64);
    }
    shift(rank, 16 * WEFT_MIB);
    OK(ncclGroupEnd());
    const struct mock_op *after = mock_program_kernel(rank->stream),
                         *sends = find_kernel(before->index, "weft_run"),
                         *small = find_kernel(before->index, "weft_run_ll"),
                         *enter = find_kernel(before->index, "weft_engines_enter"),
                         *leave = find_kernel(before->index, "weft_engines_leave");

    check_copies(before, after);
    assert_true(sends->work_list->queue_count == 2 && sends->index < small->index);
    assert_true(mock_precedes(before, sends) && mock_precedes(sends, after));
    assert_false(mock_precedes(sends, leave));
    assert_true(mock_precedes(small, enter));
    assert_true(mock_precedes(leave, find_kernel(leave->index, "weft_run_ll")));
}

JOB_TEST(sends_run_beside_the_collectives_of_their_group, FORCED)
{
    group_with_sends(rank);
    mock_begin_capture(rank->stream);
    group_with_sends(rank);
    mock_destroy_graph(mock_end_capture(rank->stream));
}

JOB_TEST(an_abort_releases_every_wait, STAGED)
{
    mock_stall(true);
    all_reduce(rank, BUFFER_BYTES);
    const struct work *work = new_work();

    assert_int_equal(*last_of(work)->words[0], 0);
    barrier();
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
    for (size_t i = 0; i < work->count; i++)
        for (size_t word = 0; word < work->of[i]->word_count; word++)
            assert_int_equal(*work->of[i]->words[word], 1);
    mock_stall(false);
}

static ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state = ncclSuccess;

    OK(ncclCommGetAsyncError(comm, &state));
    return state;
}

/* The mock runs no kernel, so this writes what a call would have by its last barrier. */
JOB_TEST(a_peer_that_aborts_before_the_exit_is_diagnosed, STAGED)
{
    all_reduce(rank, LARGE);
    const struct weft_engine_args *args = new_work()->of[0]->args;
    struct weft_engine_flags *flags = args->flags[rank->rank];
    uint32_t barriers = WEFT_ENGINE_BARRIERS(args->plan.rounds);

    if (rank->rank == 0) {
        for (uint32_t i = 0; i < barriers; i++) {
            __atomic_store_n(&flags->reached[i][0], 1, __ATOMIC_RELAXED);
            __atomic_store_n(&flags->reached[i][1], i != WEFT_ENGINE_EXIT, __ATOMIC_RELAXED);
        }
        __atomic_store_n(&flags->call, 1, __ATOMIC_RELAXED);
        __atomic_store_n(&flags->barriers, barriers, __ATOMIC_RELEASE);
        EVENTUALLY(state_of(rank->comm) == ncclRemoteError);
        assert_contains(ncclGetLastError(rank->comm), "waits for it in call 1, AllReduce");
    }
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
}

static ncclResult_t suspend_with_a_graph(const struct rank *rank)
{
    mock_begin_capture(rank->stream);
    all_reduce(rank, LARGE);
    CUgraph graph = mock_end_capture(rank->stream);
    ncclResult_t result = ncclCommSuspend(rank->comm, NCCL_SUSPEND_MEM);

    mock_destroy_graph(graph);
    mock_forbid_allocation(false);
    if (result != ncclSuccess)
        OK(ncclCommSuspend(rank->comm, NCCL_SUSPEND_MEM));
    OK(ncclCommResume(rank->comm));
    return result;
}

JOB_TEST(a_graph_may_outlive_a_suspension_of_staged_links, STAGED)
{
    assert_int_equal(suspend_with_a_graph(rank), ncclSuccess);
}

JOB_TEST(but_not_one_that_unmaps_its_slots, FORCED)
{
    assert_int_equal(suspend_with_a_graph(rank), ncclInvalidUsage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_large_staged_call_has_only_copies_and_short_kernels),
        TEST(so_it_has_under_mps_and_in_a_graph),
        cmocka_unit_test(peer_access_time_slicing_and_shared_processes_keep_to_kernels),
        cmocka_unit_test(a_rank_with_few_hardware_queues_keeps_all_to_kernels),
        TEST(one_communicator_of_a_gpu_has_them_at_a_time),
        TEST(sends_run_beside_the_collectives_of_their_group),
        TEST(an_abort_releases_every_wait),
        TEST(a_peer_that_aborts_before_the_exit_is_diagnosed),
        TEST(a_graph_may_outlive_a_suspension_of_staged_links),
        TEST(but_not_one_that_unmaps_its_slots),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
