/* When a time-sliced rank's thread blocks, on a driver whose events end when the test says. */
#include "base/clock.h"
#include "base/sizes.h"
#include "exec/gpu/colocated.h"
#include "exec/gpu/enqueue.h"
#include "exec/gpu/pacing.h"
#include "fake_driver.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NEVER INT_MAX

static struct weft_gpu gpu;
static char last_wait, done;
static int notes, noted_at, notes_recorded, polls, polls_until_finished;

static CUresult record(CUevent event, CUstream stream)
{
    (void)stream;
    if (event == (CUevent)&last_wait) {
        noted_at = notes;
        notes_recorded++;
    }
    return CUDA_SUCCESS;
}

static CUresult query(CUevent event)
{
    assert_ptr_equal(event, &last_wait);
    return ++polls < polls_until_finished ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags)
{
    (void)stream, (void)event, (void)flags;
    return CUDA_SUCCESS;
}

/* A stream's handle points to what the driver says of it. */
static CUresult stream_id(CUstream stream, unsigned long long *id)
{
    *id = ((const struct weft_stream *)stream)->id;
    return CUDA_SUCCESS;
}

static CUresult no_capture(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                           CUgraph *graph, const CUgraphNode **tips, size_t *tip_count)
{
    (void)stream;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    *id = *tip_count = 0;
    *graph = NULL;
    *tips = NULL;
    return CUDA_SUCCESS;
}

static int new_rank(void **state)
{
    (void)state;
    gpu = (struct weft_gpu){.device = fake_driver_start(),
                            .order.done = (CUevent)&done,
                            .pacing.last_wait = (CUevent)&last_wait};
    weft_cuda.EventRecord = record;
    weft_cuda.EventQuery = query;
    weft_cuda.StreamWaitEvent = wait_for_event;
    weft_cuda.StreamGetId = stream_id;
    weft_cuda.StreamGetCaptureInfo = no_capture;
    polls_until_finished = 3;
    return 0;
}

/* Notes one call as a launch does. The points are counted from 1, and the end follows the waits. */
static void launch(unsigned long long stream, int waits, size_t bytes)
{
    struct weft_plan plan = {.call_bytes = bytes};

    noted_at = notes_recorded = polls = 0;
    weft_pacing_note_stream(&gpu.pacing, &(struct weft_stream){.id = stream});
    for (notes = 1; notes <= waits; notes++)
        assert_int_equal(weft_pacing_note_wait(&gpu, NULL), WEFT_OK);
    assert_int_equal(weft_pacing_note_end(&gpu, NULL, &plan), WEFT_OK);
}

/* The point of a call that its thread is blocked until, or 0. */
static int blocked_until(unsigned long long stream, int waits, size_t bytes)
{
    int64_t blocked_ns = -60000 * WEFT_NS_PER_MS; /* so a busy machine cannot end it */

    launch(stream, waits, bytes);
    weft_pacing_block(&gpu, &blocked_ns);
    assert_int_equal(polls, notes_recorded ? polls_until_finished : 0);
    return noted_at;
}

static void a_rank_with_one_stream_is_blocked_until_its_last_wait(void **state)
{
    (void)state;
    assert_int_equal(blocked_until(7, 1, 4 * WEFT_MIB), 0);
    assert_int_equal(blocked_until(7, 1, 4 * WEFT_MIB), 0);
    assert_int_equal(blocked_until(7, 2, 4 * WEFT_MIB), 2);
    assert_int_equal(blocked_until(7, 5, 64 * WEFT_MIB), 5);
}

static void a_rank_that_has_changed_stream_is_blocked_to_the_end_of_calls_over_1_mib(void **state)
{
    (void)state;
    assert_int_equal(blocked_until(7, 1, 8), 0);
    assert_int_equal(blocked_until(9, 1, 8), 0);
    assert_int_equal(blocked_until(9, 1, WEFT_MIB), 0);
    assert_int_equal(blocked_until(9, 1, WEFT_MIB + 1), 2);
    assert_int_equal(blocked_until(9, 5, 64 * WEFT_MIB), 6);
    assert_int_equal(blocked_until(9, 0, 64 * WEFT_MIB), 0);
    assert_int_equal(blocked_until(7, 1, WEFT_MIB + 1), 2);
}

static void the_first_call_on_a_second_stream_is_blocked_to_its_end(void **state)
{
    (void)state;
    assert_int_equal(blocked_until(0, 1, 4 * WEFT_MIB), 0);
    assert_int_equal(blocked_until(9, 1, 4 * WEFT_MIB), 2);
}

static void a_capture_is_no_second_stream(void **state)
{
    (void)state;
    weft_pacing_note_stream(&gpu.pacing, &(struct weft_stream){.capturing = true, .id = 3});
    assert_int_equal(blocked_until(7, 1, 4 * WEFT_MIB), 0);
}

/* The groups hold no work. Each launches on the stream of the rank that it lists first. */
static void a_rank_counts_all_its_streams_in_a_group_and_none_of_another_ranks(void **state)
{
    struct weft_stream streams[] = {{.id = 7}, {.id = 8}, {.id = 9}};
    void *handles[] = {&streams[0], &streams[1], &streams[2]};
    struct weft_connections connections[] = {{.rank = 0}, {.rank = 1}};
    struct weft_gpu ranks[2];
    struct weft_gpu_request requests[3];
    bool touched = false;

    (void)state;
    for (size_t i = 0; i < 2; i++) {
        ranks[i] = (struct weft_gpu){
            .device = gpu.device, .limits.uses_stream_waits = true, .connections = &connections[i]};
        requests[i] = (struct weft_gpu_request){{.gpu = &ranks[i]}, &handles[i], 1, &touched, NULL};
        assert_int_equal(weft_colocated_join(&ranks[i], &(struct weft_id){0}, (int[]){0, 1}, 2),
                         WEFT_OK);
    }
    requests[2] = requests[0];
    assert_int_equal(weft_enqueue(requests, 2), WEFT_OK);
    assert_int_equal(weft_enqueue(requests + 1, 2), WEFT_OK);
    assert_int_equal(ranks[0].order.last_stream, 8);
    assert_int_equal(ranks[0].pacing.streams, WEFT_ONE_STREAM);
    assert_int_equal(ranks[1].pacing.streams, WEFT_ONE_STREAM);

    requests[1].stream_count = 2;
    assert_int_equal(weft_enqueue(requests, 2), WEFT_OK);
    assert_int_equal(ranks[0].pacing.streams, WEFT_ONE_STREAM);
    assert_int_equal(ranks[1].pacing.streams, WEFT_SEVERAL_STREAMS);
    for (size_t i = 0; i < 2; i++)
        weft_colocated_release(ranks[i].colocated);
}

static void a_rank_without_pacing_is_never_blocked(void **state)
{
    (void)state;
    gpu.pacing.last_wait = NULL;
    for (unsigned long long stream = 1; stream <= 3; stream++)
        assert_int_equal(blocked_until(stream, 5, 64 * WEFT_MIB), 0);
    assert_int_equal(gpu.pacing.waits, 0);
}

static void gives_up_after(int waits, int64_t limit_ns)
{
    int64_t blocked_ns = limit_ns - WEFT_NS_PER_MS;

    launch(7, waits, 64 * WEFT_MIB);
    weft_pacing_block(&gpu, &blocked_ns);
    assert_true(blocked_ns >= limit_ns);

    /* A group's ranks share the limit. */
    blocked_ns = limit_ns;
    launch(7, waits, 64 * WEFT_MIB);
    weft_pacing_block(&gpu, &blocked_ns);
    assert_int_equal(polls, 1);
}

static void a_late_peer_blocks_the_thread_for_a_limited_time(void **state)
{
    (void)state;
    polls_until_finished = NEVER;
    gives_up_after(2, 50 * WEFT_NS_PER_MS);
    gives_up_after(100, 500 * WEFT_NS_PER_MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_rank_with_one_stream_is_blocked_until_its_last_wait, new_rank),
        cmocka_unit_test_setup(
            a_rank_that_has_changed_stream_is_blocked_to_the_end_of_calls_over_1_mib, new_rank),
        cmocka_unit_test_setup(the_first_call_on_a_second_stream_is_blocked_to_its_end, new_rank),
        cmocka_unit_test_setup(a_capture_is_no_second_stream, new_rank),
        cmocka_unit_test_setup(a_rank_counts_all_its_streams_in_a_group_and_none_of_another_ranks,
                               new_rank),
        cmocka_unit_test_setup(a_rank_without_pacing_is_never_blocked, new_rank),
        cmocka_unit_test_setup(a_late_peer_blocks_the_thread_for_a_limited_time, new_rank),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
