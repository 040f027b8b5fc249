/* Which buffers of captured calls are registered, and for how long the peers keep them mapped. */
#include "job.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

/* Long enough for a background thread that is free to unmap something to do so. */
#define GRACE_MS 150

#define CALL_BYTES (64 * WEFT_MIB)
#define MPS_CLIENTS .processes = 2, .share_a_gpu = true, .mock.under_mps = true

static char *cuda_malloc(const struct rank *rank)
{
    return mock_malloc(MOCK_CUDA_MALLOC, rank->gpu, BUFFER_BYTES, NULL);
}

static const struct weft_zcopy *last_zcopy(void)
{
    return &((const struct weft_plan *)items_of(last_of(new_work()), 0))->zcopy;
}

static const struct weft_zcopy *reduce_in_place(const struct rank *rank, char *buffer)
{
    struct rank in_place = *rank;

    in_place.input = in_place.output = buffer;
    all_reduce(&in_place, CALL_BYTES);
    return last_zcopy();
}

struct captured {
    CUgraph graph;
    const struct weft_zcopy *zcopy;
};

static struct captured capture(const struct rank *rank, char *buffer, enum weft_zcopy_mode expected)
{
    mock_begin_capture(rank->stream);
    const struct weft_zcopy *zcopy = reduce_in_place(rank, buffer);

    assert_int_equal(zcopy->mode, expected);
    return (struct captured){mock_end_capture(rank->stream), zcopy};
}

static void expect_mode(const struct rank *rank, char *buffer, enum weft_zcopy_mode expected)
{
    mock_destroy_graph(capture(rank, buffer, expected).graph);
}

/* Where this process would find the buffer that the other offers. */
static void *peers_buffer(const struct rank *rank, struct captured captured, const char *buffer)
{
    const uint64_t *offsets = mock_memory_at(captured.zcopy->output_offsets);
    uint64_t offset = __atomic_load_n(&offsets[!rank->rank], __ATOMIC_RELAXED);

    return from_next_process((void *)((uintptr_t)buffer + offset));
}

static void expect_shared(const struct rank *rank, struct captured captured, char *buffer,
                          int value)
{
    *(int *)mock_memory_at(buffer) = value + rank->rank;
    const int *seen = mock_memory_at(peers_buffer(rank, captured, buffer));

    assert_non_null(seen);
    assert_int_equal(*seen, value + !rank->rank);
    barrier();
}

JOB_TEST(graphs_share_one_mapping_until_the_last_is_destroyed, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);
    struct captured graphs[20];

    for (size_t i = 0; i < COUNT(graphs); i++) {
        graphs[i] = capture(rank, buffer + i * WEFT_MIB, WEFT_ZCOPY_OFFERS);
        assert_ptr_equal(graphs[i].zcopy->input_offsets, graphs[0].zcopy->output_offsets);
    }
    for (size_t i = 1; i < COUNT(graphs); i++)
        mock_destroy_graph(graphs[i].graph);
    pause_ms(GRACE_MS);
    expect_shared(rank, graphs[0], buffer + 4096, 100);
    assert_int_equal(mock_ipc_counts().attempts, 1);
    assert_int_equal(reduce_in_place(rank, buffer)->mode, WEFT_ZCOPY_DECLINES);
    mock_destroy_graph(graphs[0].graph);
    EVENTUALLY(mock_ipc_counts().open == 0);
    barrier();
    graphs[0] = capture(rank, buffer, WEFT_ZCOPY_OFFERS);
    expect_shared(rank, graphs[0], buffer, 200);
    mock_destroy_graph(graphs[0].graph);
    mock_free(buffer);
}

JOB_TEST(communicators_share_a_mapping_that_outlives_them, MPS_CLIENTS)
{
    struct rank other = *rank;
    char *buffer = cuda_malloc(rank);

    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, rank->rank, &other.comm, NULL));
    mock_forbid_allocation(true);
    new_work();
    struct captured first = capture(rank, buffer, WEFT_ZCOPY_OFFERS);
    struct captured second = capture(&other, buffer, WEFT_ZCOPY_OFFERS);

    barrier();
    OK(ncclCommDestroy(other.comm));
    mock_destroy_graph(first.graph);
    pause_ms(GRACE_MS);
    expect_shared(rank, second, buffer, 100);
    assert_int_equal(mock_ipc_counts().attempts, 1);
    mock_destroy_graph(second.graph);
    EVENTUALLY(mock_ipc_counts().open == 0);
    mock_free(buffer);
}

/* The mock aborts if a mapping is closed while a kernel runs. */
JOB_TEST(a_mapping_is_opened_beside_a_call_but_closed_only_after_it, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);

    mock_stall(true);
    all_reduce(rank, 64);
    barrier();
    expect_mode(rank, buffer, WEFT_ZCOPY_OFFERS);
    barrier();
    EVENTUALLY(mock_queries_not_ready() > 5);
    assert_int_equal(mock_ipc_counts().open, 1);
    mock_stall(false);
    EVENTUALLY(mock_ipc_counts().open == 0);
    mock_free(buffer);
}

JOB_TEST(freed_memory_is_unmapped_although_its_graph_lasts, MPS_CLIENTS)
{
    char *buffers[2] = {cuda_malloc(rank)};

    mock_forbid_allocation(false);
    mock_set_current(rank->gpu);
    OK(ncclMemAlloc((void **)&buffers[1], CALL_BYTES));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        struct captured captured = capture(rank, buffers[i], WEFT_ZCOPY_OFFERS);
        void *mapped = peers_buffer(rank, captured, buffers[i]);

        assert_non_null(mock_memory_at(mapped));
        barrier();
        mock_abandon_graph(captured.graph);
        if (i == 0)
            mock_free(buffers[i]);
        else
            OK(ncclMemFree(buffers[i]));
        EVENTUALLY(!mock_memory_at(mapped));
        barrier();
        assert_true((uintptr_t)peers_buffer(rank, captured, buffers[i]) >> 57);
        mock_destroy_graph(captured.graph);
    }
}

/* The mock refuses to open the new memory while the old is open. */
JOB_TEST(new_memory_at_the_same_address_gets_a_mapping_of_its_own, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);
    struct captured old = capture(rank, buffer, WEFT_ZCOPY_OFFERS);

    expect_shared(rank, old, buffer, 100);
    mock_abandon_graph(old.graph);
    mock_free(buffer);
    mock_malloc(MOCK_CUDA_MALLOC, rank->gpu, BUFFER_BYTES, buffer);
    struct captured fresh = capture(rank, buffer, WEFT_ZCOPY_OFFERS);

    mock_destroy_graph(old.graph);
    pause_ms(GRACE_MS);
    expect_shared(rank, fresh, buffer, 200);
    assert_int_equal(mock_ipc_counts().open, 1);
    barrier();
    mock_destroy_graph(fresh.graph);
    mock_free(buffer);
}

/* A busy process has no quiescence, and launches of the old graph would go on using old memory. */
JOB_TEST(replaced_memory_is_revoked_beside_a_call, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);
    struct captured old = capture(rank, buffer, WEFT_ZCOPY_OFFERS);
    const uint64_t *offset =
        (const uint64_t *)mock_memory_at(old.zcopy->output_offsets) + !rank->rank;
    uint64_t before = __atomic_load_n(offset, __ATOMIC_RELAXED);

    barrier();
    mock_abandon_graph(old.graph);
    mock_stall(true);
    all_reduce(rank, 64);
    mock_free(buffer);
    pause_ms(GRACE_MS);
    assert_int_equal(__atomic_load_n(offset, __ATOMIC_RELAXED), before);
    mock_malloc(MOCK_CUDA_MALLOC, rank->gpu, BUFFER_BYTES, buffer);
    EVENTUALLY(__atomic_load_n(offset, __ATOMIC_RELAXED) != before);
    mock_stall(false);
    mock_destroy_graph(old.graph);
    mock_free(buffer);
}

JOB_TEST(a_peer_that_refuses_is_asked_once_for_each_allocation, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);

    mock_refuse_ipc(true);
    barrier();
    expect_mode(rank, buffer, WEFT_ZCOPY_DECLINES);
    barrier();
    int attempts = mock_ipc_counts().attempts;

    assert_true(attempts > 0);
    barrier();
    expect_mode(rank, buffer + WEFT_MIB, WEFT_ZCOPY_DECLINES);
    barrier();
    assert_int_equal(mock_ipc_counts().attempts, attempts);
    mock_free(buffer);
}

static unsigned failing_call;

/* A failure in registering leaves the call staged, and one in launching is an error. */
static void capture_with_a_failure(struct rank *rank)
{
    char *buffer = cuda_malloc(rank);

    mock_begin_capture(rank->stream);
    if (rank->rank == 0) {
        mock_fail_call(failing_call);
        ncclResult_t result = ncclAllReduce(buffer, rank->output, CALL_BYTES, ncclChar, ncclSum,
                                            rank->comm, rank->stream);

        mock_fail_call(0);
        mock_check_thread();
        assert_true(result == ncclSuccess || mock_failed_call());
        if (!mock_failed_call())
            assert_int_equal(last_zcopy()->mode, WEFT_ZCOPY_OFFERS);
    }
    mock_destroy_graph(mock_end_capture(rank->stream));
    barrier();
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
    mock_free(buffer);
}

static void a_failed_driver_call_leaks_nothing(void **state)
{
    (void)state;
    for (failing_call = 1; run_job((struct job){MPS_CLIENTS}, capture_with_a_failure);)
        failing_call++;
    assert_true(failing_call > 10);
}

/* The peer maps the first buffer when it goes on, and must then hear that we gave up. */
JOB_TEST(a_peer_that_does_not_answer_is_not_asked_again, MPS_CLIENTS)
{
    pid_t peer = (pid_t)(intptr_t)from_next_process((void *)(intptr_t)getpid());
    char *buffers[] = {cuda_malloc(rank), cuda_malloc(rank), cuda_malloc(rank)};

    if (rank->rank == 1) {
        raise(SIGSTOP);
        EVENTUALLY(mock_ipc_counts().attempts > 0 && mock_ipc_counts().open == 0);
    } else {
        EVENTUALLY(is_stopped(peer));
        for (size_t i = 0; i < COUNT(buffers); i++)
            expect_mode(rank, buffers[i], WEFT_ZCOPY_DECLINES);
        kill(peer, SIGCONT);
    }
    barrier();
    assert_int_equal(mock_ipc_counts().attempts, rank->rank);
    for (size_t i = 0; i < COUNT(buffers); i++)
        mock_free(buffers[i]);
}

/* As PyTorch's expandable segments are made. It is the program's, but the mock counts its leaks. */
static char *map_segments(const struct rank *rank)
{
    CUmemAllocationProp properties = {.location.id = rank->gpu};
    CUmemAccessDesc access = {.location.id = rank->gpu};
    CUdeviceptr base = 0;

    mock_forbid_allocation(false);
    assert_int_equal(mock_cuMemAddressReserve(&base, CALL_BYTES, 0, 0, 0), CUDA_SUCCESS);
    for (size_t at = 0; at < CALL_BYTES; at += CALL_BYTES / 4) {
        CUmemGenericAllocationHandle handle = 0;

        assert_int_equal(mock_cuMemCreate(&handle, CALL_BYTES / 4, &properties, 0), CUDA_SUCCESS);
        assert_int_equal(mock_cuMemMap(base + at, CALL_BYTES / 4, 0, handle, 0), CUDA_SUCCESS);
        assert_int_equal(mock_cuMemRelease(handle), CUDA_SUCCESS);
    }
    assert_int_equal(mock_cuMemSetAccess(base, CALL_BYTES, &access, 1), CUDA_SUCCESS);
    return (char *)base;
}

static void unmap_segments(char *base)
{
    assert_int_equal(mock_cuMemUnmap((CUdeviceptr)base, CALL_BYTES), CUDA_SUCCESS);
    assert_int_equal(mock_cuMemAddressFree((CUdeviceptr)base, CALL_BYTES), CUDA_SUCCESS);
}

JOB_TEST(memory_whose_addresses_may_get_other_pages_is_staged, MPS_CLIENTS)
{
    char *pooled = mock_malloc(MOCK_POOL, rank->gpu, CALL_BYTES, NULL);
    char *segments = map_segments(rank);

    expect_mode(rank, pooled, WEFT_ZCOPY_DECLINES);
    expect_mode(rank, segments, WEFT_ZCOPY_DECLINES);
    mock_free(pooled);
    unmap_segments(segments);
}

JOB_TEST(the_programs_segments_are_registered_if_it_asks, MPS_CLIENTS,
         .setting = "NCCL_GRAPH_REGISTER=1")
{
    char *segments = map_segments(rank), *last = segments + CALL_BYTES - sizeof(int);
    struct captured captured = capture(rank, segments, WEFT_ZCOPY_OFFERS);
    void *mapped = peers_buffer(rank, captured, segments);

    expect_shared(rank, captured, last, 100);
    mock_abandon_graph(captured.graph);
    unmap_segments(segments);
    EVENTUALLY(!mock_memory_at(mapped));
    mock_destroy_graph(captured.graph);
}

static enum weft_zcopy_mode expected_mode;

static void capture_both_kinds(struct rank *rank)
{
    char *buffer = cuda_malloc(rank);

    expect_mode(rank, buffer, expected_mode);
    expect_mode(rank, rank->output, expected_mode);
    mock_free(buffer);
}

static void settings_and_time_slicing_decide(void **state)
{
    (void)state;
    expected_mode = WEFT_ZCOPY_DECLINES;
    run_job((struct job){MPS_CLIENTS, .setting = "NCCL_GRAPH_REGISTER=0"}, capture_both_kinds);
    run_job((struct job){MPS_CLIENTS, .setting = "WEFT_ZERO_COPY=0"}, capture_both_kinds);
    run_job((struct job){.processes = 2, .share_a_gpu = true}, capture_both_kinds);
    run_job((struct job){MPS_CLIENTS, .setting = "NCCL_GRAPH_MIXING_SUPPORT=0"},
            capture_both_kinds);
    expected_mode = WEFT_ZCOPY_OFFERS;
    run_job((struct job){MPS_CLIENTS, .setting = "NCCL_LOCAL_REGISTER=0"}, capture_both_kinds);
    run_job((struct job){.processes = 2, .share_a_gpu = true, .setting = "NCCL_GRAPH_REGISTER=1"},
            capture_both_kinds);
}

JOB_TEST(a_registration_of_cuda_malloc_memory_does_not_use_a_graphs_mapping, MPS_CLIENTS)
{
    char *buffer = cuda_malloc(rank);
    struct captured captured = capture(rank, buffer, WEFT_ZCOPY_OFFERS);
    void *handle = NULL;

    OK(ncclCommRegister(rank->comm, buffer, BUFFER_BYTES, &handle));
    barrier();
    assert_int_equal(reduce_in_place(rank, buffer)->mode, WEFT_ZCOPY_DECLINES);
    mock_destroy_graph(captured.graph);
    EVENTUALLY(mock_ipc_counts().open == 0);
    mock_free(buffer);
}

JOB_TEST(a_group_that_gains_by_running_in_parallel_is_not_registered, MPS_CLIENTS)
{
    struct rank large = *rank;

    large.input = large.output = cuda_malloc(rank);
    mock_begin_capture(rank->stream);
    OK(ncclGroupStart());
    all_reduce(&large, CALL_BYTES);
    all_reduce_many(rank, 8, WEFT_MIB);
    OK(ncclGroupEnd());
    assert_int_equal(last_zcopy()->mode, WEFT_ZCOPY_DECLINES);
    barrier();
    assert_int_equal(mock_ipc_counts().attempts, 0);
    mock_destroy_graph(mock_end_capture(rank->stream));
    mock_free(large.input);
}

JOB_TEST(ranks_of_one_process_use_the_buffers_own_addresses, .ranks_in_process = 2,
         .share_a_gpu = true)
{
    char *buffer = cuda_malloc(rank);
    struct captured captured = capture(rank, buffer, WEFT_ZCOPY_OFFERS);

    assert_int_equal(((const uint64_t *)mock_memory_at(captured.zcopy->output_offsets))[1], 0);
    assert_int_equal(mock_ipc_counts().attempts, 0);
    mock_destroy_graph(captured.graph);
    mock_free(buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(graphs_share_one_mapping_until_the_last_is_destroyed),
        TEST(communicators_share_a_mapping_that_outlives_them),
        TEST(a_mapping_is_opened_beside_a_call_but_closed_only_after_it),
        TEST(freed_memory_is_unmapped_although_its_graph_lasts),
        TEST(new_memory_at_the_same_address_gets_a_mapping_of_its_own),
        TEST(replaced_memory_is_revoked_beside_a_call),
        TEST(a_peer_that_refuses_is_asked_once_for_each_allocation),
        cmocka_unit_test(a_failed_driver_call_leaks_nothing),
        TEST(a_peer_that_does_not_answer_is_not_asked_again),
        TEST(memory_whose_addresses_may_get_other_pages_is_staged),
        TEST(the_programs_segments_are_registered_if_it_asks),
        cmocka_unit_test(settings_and_time_slicing_decide),
        TEST(a_registration_of_cuda_malloc_memory_does_not_use_a_graphs_mapping),
        TEST(a_group_that_gains_by_running_in_parallel_is_not_registered),
        TEST(ranks_of_one_process_use_the_buffers_own_addresses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
