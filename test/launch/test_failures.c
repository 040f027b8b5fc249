/*
 * Makes each driver call of init, and of each kind of launch, fail in turn. The library must report
 * it, put the thread's context back, and free everything once the communicator is aborted.
 */
#include "job.h"

#include <string.h>

static unsigned failing_call;

/* The library has a default for these queries, and uses host memory if it cannot share a GPU's. */
static bool has_fallback(const char *function)
{
    static const char *const functions[] = {"cuCtxGetCurrent", "cuDeviceGetAttribute",
                                            "cuDeviceGetCount", "cuDeviceGetUuid",
                                            "cuMemSetAccess"};

    for (size_t i = 0; i < COUNT(functions); i++)
        if (strcmp(function, functions[i]) == 0)
            return true;
    return false;
}

static void init_with_a_failure(void)
{
    ncclComm_t comms[2] = {0};

    mock_fail_call(failing_call);
    ncclResult_t result = ncclCommInitAll(comms, 2, NULL);
    const char *failed = mock_failed_call();

    mock_fail_call(0);
    mock_check_thread();
    if (!failed)
        assert_int_equal(result, ncclSuccess);
    else if (result == ncclSuccess && !has_fallback(failed))
        fail_msg("init succeeded although %s failed", failed);
    for (int rank = 0; rank < 2 && result == ncclSuccess; rank++)
        OK(ncclCommAbort(comms[rank]));
}

static void a_failure_in_init_is_reported_and_leaks_nothing(void **state)
{
    (void)state;
    for (failing_call = 1; run_processes((struct job){0}, init_with_a_failure);)
        failing_call++;
    assert_true(failing_call > 50);
}

/* Adds one rank's calls to a group. */
typedef void add_calls(const struct rank *rank);

static add_calls *calls_under_test;
static bool captures;

static void collective_on_two_streams(const struct rank *rank)
{
    struct rank other = *rank;

    other.stream = mock_stream(rank->gpu);
    other.output += WEFT_MIB;
    all_reduce(rank, 64);
    all_reduce(&other, 64);
}

static void many_collectives(const struct rank *rank)
{
    all_reduce_many(rank, 20, 64);
}

static void large_collective(const struct rank *rank)
{
    all_reduce(rank, 24 * WEFT_MIB);
}

static void exchange_in_place(const struct rank *rank)
{
    struct rank in_place = *rank;

    in_place.input = rank->output;
    shift(&in_place, 16 * WEFT_MIB);
}

static ncclResult_t run_group(const struct rank *first)
{
    OK(ncclGroupStart());
    for (const struct rank *rank = first; rank; rank = rank->next)
        calls_under_test(rank);
    return ncclGroupEnd();
}

/* The second group of a capture takes other paths than the first. */
static void launch_with_a_failure(struct rank *first)
{
    if (captures)
        mock_begin_capture(first->stream);
    mock_fail_call(first->rank == 0 ? failing_call : 0);
    ncclResult_t result = run_group(first);

    if (captures && result == ncclSuccess)
        result = run_group(first);
    mock_check_thread();
    assert_int_equal(result, mock_failed_call() ? ncclUnhandledCudaError : ncclSuccess);
    if (mock_failed_call())
        assert_contains(ncclGetLastError(first->comm), mock_failed_call());
    mock_fail_call(0);
    if (captures)
        mock_destroy_graph(mock_end_capture(first->stream));
    barrier();
    for (struct rank *rank = first; rank; rank = rank->next) {
        OK(ncclCommAbort(rank->comm));
        rank->comm = NULL;
    }
}

static void fail_each_call(struct job job, add_calls *calls, bool in_capture)
{
    calls_under_test = calls;
    captures = in_capture;
    for (failing_call = 1; run_job(job, launch_with_a_failure);)
        failing_call++;
    assert_true(failing_call > 5);
}

static void so_is_one_in_a_spinning_launch(void **state)
{
    (void)state;
    fail_each_call((struct job){.ranks_in_process = 2}, collective_on_two_streams, false);
    fail_each_call((struct job){.ranks_in_process = 2, .share_a_gpu = true}, many_collectives,
                   false);
    /* A failure to register a captured buffer is no error, so this registers none. */
    fail_each_call((struct job){.processes = 3,
                                .share_a_gpu = true,
                                .mock.under_mps = true,
                                .setting = "NCCL_GRAPH_REGISTER=0"},
                   large_collective, true);
}

static void so_is_one_between_stream_waits(void **state)
{
    struct job job = {.processes = 2, .share_a_gpu = true};

    (void)state;
    fail_each_call(job, large_collective, false);
    fail_each_call(job, exchange_in_place, false);
}

static void collective_on_engines(const struct rank *rank)
{
    all_reduce(rank, 2 * WEFT_MIB);
}

static void so_is_one_on_copy_engines(void **state)
{
    (void)state;
    fail_each_call((struct job){.processes = 2, .setting = "WEFT_COPY_ENGINES=1"},
                   collective_on_engines, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_in_init_is_reported_and_leaks_nothing),
        cmocka_unit_test(so_is_one_in_a_spinning_launch),
        cmocka_unit_test(so_is_one_between_stream_waits),
        cmocka_unit_test(so_is_one_on_copy_engines),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
