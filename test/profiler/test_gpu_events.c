/* What a profiler plugin sees of calls on a GPU. This runs on the mock driver of test/launch. */
#include "../launch/job.h"
#include "seen.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MS UINT64_C(1000000)

static int mask;

/* The mock aborts at any event with timing, unless the job's settings allow those. */
#define TIMED .mock.allows_timing = true

static void load_double(void)
{
    use_double(7, mask);
}

/* A test whose job has the double, which asks for `events`. List it in main() as TEST(body). */
#define PROFILED_TEST(body, events, ...)                                                           \
    static void body(struct rank *rank);                                                           \
    static void run_##body(void **state)                                                           \
    {                                                                                              \
        (void)state;                                                                               \
        mask = events;                                                                             \
        run_job((struct job){.prepare = load_double, __VA_ARGS__}, body);                          \
    }                                                                                              \
    static void body(struct rank *rank)

static const struct seen_event *await_channel(const struct seen_event *call)
{
    EVENTUALLY(channel_of(call) && channel_of(call)->is_stopped);
    return channel_of(call);
}

/* The mock's clock advances by MOCK_KERNEL_NS for each launch, so a time says what it spans. */
static void assert_spans(const struct seen_event *call, const struct work *work)
{
    const struct seen_event *channel = await_channel(call);
    uint64_t expected_ns = 0;

    for (size_t i = 0; i < work->count; i++)
        expected_ns += work->of[i]->kind == MOCK_LAUNCH ? MOCK_KERNEL_NS : 0;
    assert_true(expected_ns > 0);
    assert_int_equal(channel->stop_ns - channel->start_ns, expected_ns);
    assert_int_equal(call->channels, 1);
    assert_int_not_equal(channel->thread, call->thread);
}

static void check_calls_and_groups(struct rank *rank)
{
    uint64_t before_ns = wall_clock_ns();
    int own = rank->rank;

    mock_program_kernel(rank->stream);
    all_reduce(rank, 1024);
    mock_program_kernel(rank->stream);
    const struct seen_event *first = event_of(own, COLL, 0);
    assert_spans(first, new_work());
    assert_in_range(channel_of(first)->start_ns, before_ns - MS, wall_clock_ns() + MS);
    assert_int_equal(first->count, 256);
    assert_ptr_equal(first->parent->stream, rank->stream);
    assert_false(first->parent->is_captured);
    assert_ptr_equal(event_of(own, LAUNCH, 0)->stream, rank->stream);
    assert_ptr_equal(event_of(own, LAUNCH, 0)->parent, first->parent->parent);

    all_reduce_many(rank, 3, 4 * WEFT_MIB);
    const struct work *work = new_work();
    for (int i = 1; i <= 3; i++) {
        assert_int_equal(event_of(own, COLL, i)->sequence, i);
        assert_ptr_equal(event_of(own, COLL, i)->input, rank->input + (i - 1) * 4 * WEFT_MIB);
        assert_spans(event_of(own, COLL, i), work);
    }
    shift(rank, 4096);
    work = new_work();
    assert_string_equal(event_of(own, P2P, 1)->function, "Recv");
    assert_spans(event_of(own, P2P, 0), work);
    assert_spans(event_of(own, P2P, 1), work);
    assert_int_equal(count_events(own, LAUNCH), 3);
}

PROFILED_TEST(spinning_calls_are_timed, ALL_EVENTS, .processes = 4, TIMED)
{
    check_calls_and_groups(rank);
    assert_string_equal(event_of(rank->rank, COLL, 0)->algorithm, "ONE_SHOT");
    assert_string_equal(event_of(rank->rank, COLL, 0)->protocol, "LL");
    assert_string_equal(event_of(rank->rank, COLL, 1)->algorithm, "TWO_SHOT");
    assert_string_equal(event_of(rank->rank, COLL, 1)->protocol, "SIMPLE");
}

PROFILED_TEST(time_sliced_calls_are_timed, ALL_EVENTS, .processes = 2, .share_a_gpu = true, TIMED)
{
    check_calls_and_groups(rank);
}

PROFILED_TEST(calls_between_hosts_are_timed, ALL_EVENTS, .processes = 2, .hosts = 2, TIMED)
{
    check_calls_and_groups(rank);
    assert_string_equal(event_of(rank->rank, COLL, 1)->algorithm, "TREE");
}

PROFILED_TEST(copy_engines_are_named, COLL, .processes = 2, .setting = "WEFT_COPY_ENGINES=1")
{
    all_reduce(rank, 128 * WEFT_MIB);
    assert_contains(new_work()->names, "engines_enter");
    assert_string_equal(event_of(rank->rank, COLL, 0)->protocol, "COPY_ENGINES");
}

PROFILED_TEST(a_merged_launch_times_each_rank, CHANNEL, .ranks_in_process = 2, .share_a_gpu = true,
              TIMED)
{
    OK(ncclGroupStart());
    all_reduce(rank, 1024);
    all_reduce(rank->next, 1024);
    OK(ncclGroupEnd());
    const struct work *work = new_work();

    assert_int_equal(range_count_of(last_of(work)), 2);
    assert_spans(event_of(0, COLL, 0), work);
    assert_spans(event_of(1, COLL, 0), work);
}

static void *call_from_thread(void *rank)
{
    all_reduce(rank, 1024);
    return NULL;
}

/* The mock counts the launches of a whole GPU, so each span must hold the one that they share. */
PROFILED_TEST(threads_that_share_a_launch_both_time_it, CHANNEL, .ranks_in_process = 2,
              .share_a_gpu = true, TIMED)
{
    pthread_t other;

    assert_int_equal(pthread_create(&other, NULL, call_from_thread, rank->next), 0);
    all_reduce(rank, 1024);
    pthread_join(other, NULL);
    const struct work *work = new_work();

    assert_spans(event_of(0, COLL, 0), work);
    assert_spans(event_of(1, COLL, 0), work);
}

PROFILED_TEST(no_times_are_taken_unless_asked, COLL | P2P | LAUNCH, .processes = 2)
{
    all_reduce(rank, 1024);
    assert_int_equal(count_events(rank->rank, COLL), 1);
    assert_int_equal(count_events(rank->rank, CHANNEL), 0);
}

/* The mock aborts if an event with timing is recorded in a capture. */
PROFILED_TEST(captured_calls_are_seen_but_not_timed, ALL_EVENTS, .processes = 2, TIMED)
{
    all_reduce(rank, 1024);
    mock_begin_capture(rank->stream);
    all_reduce(rank, 2048);
    shift(rank, 4096);
    await_channel(event_of(rank->rank, COLL, 0));
    mock_destroy_graph(mock_end_capture(rank->stream));
    all_reduce(rank, 1024);
    await_channel(event_of(rank->rank, COLL, 2));

    for (int i = 1; i <= 3; i++) {
        const struct seen_event *call = event_of(rank->rank, COLL | P2P, i);

        assert_int_equal(call->count, i == 1 ? 512 : 4096);
        assert_true(call->parent->is_captured && call->parent->parent->is_captured);
        assert_int_equal(call->channels, 0);
        assert_null(channel_of(call));
    }
    assert_int_equal(event_of(rank->rank, COLL, 2)->sequence, 2);
}

PROFILED_TEST(a_call_is_reported_only_once_it_runs, CHANNEL, .processes = 2, TIMED)
{
    mock_stall(true);
    all_reduce(rank, 1024);
    all_reduce(rank, 1024);
    size_t queries = mock_queries_not_ready();
    EVENTUALLY(mock_queries_not_ready() > queries + 2);
    assert_int_equal(count_events(rank->rank, CHANNEL), 0);
    uint64_t stalled_ns = wall_clock_ns();
    queries = mock_queries_not_ready();
    EVENTUALLY(mock_queries_not_ready() > queries + 2);
    mock_stall(false);
    const struct seen_event *first = await_channel(event_of(rank->rank, COLL, 0));
    const struct seen_event *second = await_channel(event_of(rank->rank, COLL, 1));

    assert_true(first->start_ns + MS >= stalled_ns);
    assert_int_equal(second->start_ns, first->stop_ns);
}

PROFILED_TEST(destroy_reports_the_last_calls, CHANNEL, .processes = 2, TIMED)
{
    for (int i = 0; i < 100; i++)
        all_reduce(rank, 1024);
    OK(ncclCommDestroy(rank->comm));
    rank->comm = NULL;
    assert_true(seen->comms[0].is_finalized);
    for (int i = 0; i < 100; i++)
        assert_true(channel_of(event_of(rank->rank, COLL, i))->stop_ns > 0);
}

PROFILED_TEST(abort_does_not_wait_for_the_gpu, CHANNEL, .processes = 2, TIMED)
{
    mock_stall(true);
    all_reduce(rank, 1024);
    barrier();
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
    assert_true(seen->comms[0].is_finalized);
    mock_stall(false);
    assert_int_equal(count_events(rank->rank, CHANNEL), 0);
}

PROFILED_TEST(a_call_runs_although_its_events_cannot_be_made, CHANNEL, .processes = 2, TIMED)
{
    mock_fail_call(2);
    all_reduce(rank, 1024);
    assert_string_equal(mock_failed_call(), "cuEventCreate");
    assert_string_equal(new_work()->names, "run_ll");
    assert_int_equal(event_of(rank->rank, COLL, 0)->channels, 0);
    all_reduce(rank, 1024);
    assert_spans(event_of(rank->rank, COLL, 1), new_work());
}

static atomic_int gpus_in_init;

static void note_gpu(void)
{
    CUdevice gpu = 0;

    assert_int_equal(mock_cuCtxGetDevice(&gpu), CUDA_SUCCESS);
    atomic_fetch_or(&gpus_in_init, 1 << gpu);
}

static void load_double_noting_gpus(void)
{
    use_double(7, 0);
    seen->in_init = note_gpu;
}

JOB_TEST(init_has_the_ranks_context, .ranks_in_process = 3, .prepare = load_double_noting_gpus)
{
    (void)rank;
    assert_int_equal(gpus_in_init, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(spinning_calls_are_timed),
        TEST(time_sliced_calls_are_timed),
        TEST(calls_between_hosts_are_timed),
        TEST(copy_engines_are_named),
        TEST(a_merged_launch_times_each_rank),
        TEST(threads_that_share_a_launch_both_time_it),
        TEST(no_times_are_taken_unless_asked),
        TEST(captured_calls_are_seen_but_not_timed),
        TEST(a_call_is_reported_only_once_it_runs),
        TEST(destroy_reports_the_last_calls),
        TEST(abort_does_not_wait_for_the_gpu),
        TEST(a_call_runs_although_its_events_cannot_be_made),
        TEST(init_has_the_ranks_context),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
