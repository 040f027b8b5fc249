/* How a process's ranks divide a GPU's SMs, on a driver whose events and streams are pretend. */
#include "base/clock.h"
#include "base/sizes.h"
#include "exec/gpu/sm_budget.h"
#include "plan/label.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define SMS 132
#define COMMS 16
#define WIDE 1000 /* lanes: more than any launch can have blocks */

/* Each communicator has one rank here. Its event is the address of its `busy`. */
static struct comm {
    struct weft_gpu gpu;
    struct weft_connections connections;
    struct weft_inbox inbox;
    struct weft_host_flags host_flags;
    bool busy;
} comms[COMMS];

static struct weft_device device;
static uint32_t waited_for; /* a bit for each communicator, in the latest launch */
static int queries;
static struct weft_block_budget allowed; /* in the latest launch */

static CUresult query_event(CUevent event)
{
    queries++;
    return *(bool *)event ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags)
{
    (void)stream, (void)flags;
    for (int i = 0; i < COMMS; i++)
        waited_for |= (uint32_t)((bool *)event == &comms[i].busy) << i;
    return CUDA_SUCCESS;
}

static void open_comms(int count, int processes, int blocks)
{
    device = (struct weft_device){.sms = SMS, .claims_lock = PTHREAD_MUTEX_INITIALIZER};
    weft_cuda = (struct weft_cuda){.EventQuery = query_event, .StreamWaitEvent = wait_for_event};
    queries = 0;
    for (struct comm *comm = comms; comm < comms + count; comm++) {
        *comm = (struct comm){.gpu = {.device = &device,
                                      .limits = {.blocks = blocks, .processes = processes},
                                      .connections = &comm->connections,
                                      .dev_comm.route.nranks = 4,
                                      .order.done = (CUevent)&comm->busy,
                                      .colocated = (struct weft_colocated *)comm},
                              .connections.inbox = &comm->inbox,
                              .inbox.host_flags = &comm->host_flags};
        weft_sm_budget_join(&comm->gpu);
    }
}

static uint32_t claim(int index, struct weft_work work, uint16_t lanes, struct weft_stream stream)
{
    struct weft_gpu_batch batch = {&comms[index].gpu, work};

    waited_for = 0;
    if (stream.capturing)
        weft_sm_budget_add_graph(batch.gpu);
    assert_int_equal(weft_sm_budget_claim(&batch, 1, &stream, &allowed), WEFT_OK);
    weft_sm_budget_launched(&batch, 1);
    comms[index].busy |= !stream.capturing;
    return (uint32_t)weft_clamp(allowed.blocks, 1,
                                weft_min(lanes, (uint64_t)batch.gpu->limits.blocks));
}

static uint32_t launch_on(int index, uint16_t lanes, struct weft_stream stream)
{
    struct weft_plan plan = {.lanes = lanes};

    return claim(index, (struct weft_work){.plans = &plan, .plan_count = 1}, lanes, stream);
}

static uint32_t receive(int index)
{
    struct weft_p2p_op p2p_op = {
        .lanes = 200, .label = weft_label_make(&(struct weft_call){.collective = WEFT_RECV})};

    return claim(index, (struct weft_work){.p2p_ops = &p2p_op, .p2p_op_count = 1}, p2p_op.lanes,
                 (struct weft_stream){.id = 1 + (unsigned)index});
}

/* On the communicator's own stream. Returns the blocks that the kernel would get. */
static uint32_t launch(int index, uint16_t lanes)
{
    return launch_on(index, lanes, (struct weft_stream){.id = 1 + (unsigned)index});
}

static uint32_t capture(int index)
{
    return launch_on(index, WIDE, (struct weft_stream){.capturing = true});
}

static void ranks_that_wait_leave_half_of_the_sms(void **state)
{
    (void)state;
    for (int processes = 2; processes <= 64; processes++) {
        open_comms(1, processes, SMS / processes);
        assert_int_equal(launch(0, WIDE), SMS / processes);
        assert_in_range(allowed.waiting_blocks * (uint32_t)(processes - 1), 1, SMS / 2);
    }
    open_comms(1, 1, 32);
    launch(0, WIDE);
    assert_in_range(allowed.waiting_blocks, 32, SMS);
}

/* Each of the others needs a block, so together they would have more than the process's SMs. */
static void a_collective_after_a_receive_is_narrow_or_can_be_waited_for(void **state)
{
    (void)state;
    open_comms(COMMS, 4, 33);
    receive(0);
    assert_int_equal(launch(0, WIDE), 33 / COMMS);

    comms[0].busy = false;
    assert_int_equal(launch(0, WIDE), 33);
    launch(1, WIDE);
    assert_int_equal(waited_for, 1);

    open_comms(1, 4, 33);
    receive(0);
    assert_int_equal(launch(0, WIDE), 33);
    assert_int_equal(queries, 0);
}

static void a_receive_is_never_waited_for_and_never_waits(void **state)
{
    (void)state;
    open_comms(2, 2, 66);
    assert_int_equal(receive(0), 33);
    assert_int_equal(launch(1, WIDE), 33);
    assert_int_equal(waited_for, 0);

    open_comms(2, 2, 66);
    assert_int_equal(launch(0, WIDE), 66);
    assert_int_equal(receive(1), 1);
    assert_int_equal(waited_for, 0);

    /* The event that would be waited for follows the receive. */
    open_comms(2, 2, 66);
    launch(0, WIDE);
    receive(0);
    assert_int_equal(launch(1, WIDE), 1);
    assert_int_equal(waited_for, 0);
}

static void idle_communicators_take_nothing(void **state)
{
    (void)state;
    open_comms(COMMS, 4, 33);
    for (int i = 0; i < COMMS; i++) {
        assert_int_equal(launch(i, WIDE), 33);
        assert_int_equal(waited_for, 0);
        comms[i].busy = false;
    }
    assert_int_equal(launch(0, WIDE), 33);
    queries = 0;
    assert_int_equal(launch(0, WIDE), 33);
    assert_int_equal(queries, 0);
}

static void launches_on_one_stream_each_take_all(void **state)
{
    (void)state;
    open_comms(COMMS, 2, 66);
    for (int i = 0; i < COMMS; i++) {
        assert_int_equal(launch_on(i, WIDE, (struct weft_stream){.id = 7}), 66);
        assert_int_equal(waited_for, 0);
    }
}

static void communicators_that_overlap_wait_once_and_then_share(void **state)
{
    (void)state;
    open_comms(COMMS, 2, 66);
    assert_int_equal(launch(0, WIDE), 66);
    assert_int_equal(launch(1, WIDE), 33);
    assert_int_equal(waited_for, 1);
    comms[0].busy = comms[1].busy = false;
    for (int i = 0; i < 6; i++) {
        assert_int_equal(launch(i % 2, WIDE), 33);
        assert_int_equal(waited_for, 0);
    }
}

static void a_few_small_calls_do_not_wait_for_room(void **state)
{
    (void)state;
    open_comms(COMMS, 4, 33);
    launch(0, WIDE);
    for (int i = 1; i < COMMS; i++) {
        launch(i, 1);
        assert_int_equal(waited_for, i > 10);
    }
}

static void a_gpu_of_its_own_has_room_for_four_whole_launches(void **state)
{
    (void)state;
    open_comms(COMMS, 1, 32);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(launch(i, WIDE), 32);
        assert_int_equal(waited_for, 0);
    }
    /* One query finds that launches overlap, and none is needed to find room. */
    assert_int_equal(queries, 1);
    assert_int_equal(launch(4, WIDE), SMS / 5);
    assert_int_equal(waited_for, 15);
}

static void a_failed_or_aborted_rank_is_not_waited_for(void **state)
{
    (void)state;
    open_comms(3, 2, 66);
    launch(0, WIDE);
    comms[0].host_flags.fault = WEFT_ERR_USAGE;
    assert_int_equal(launch(1, WIDE), 66);
    assert_int_equal(waited_for, 0);
    weft_sm_budget_leave(&comms[1].gpu);
    assert_int_equal(launch(2, WIDE), 66);
    assert_int_equal(waited_for, 0);
}

static void graphs_keep_their_blocks_until_they_are_gone(void **state)
{
    uint32_t kept = 0;

    (void)state;
    open_comms(COMMS, 1, 32);
    assert_int_equal(kept = capture(0), 32);
    for (int i = 1; i < 4; i++)
        kept += capture(i);
    assert_in_range(kept, 64, SMS - 32);
    assert_int_equal(launch(4, WIDE), 32);
    open_comms(2, 2, 66);
    assert_int_equal(capture(0), 33);
    assert_int_equal(launch(1, WIDE), 33);
    weft_sm_budget_remove_graph(&comms[0].gpu);
    assert_int_equal(launch(1, WIDE), 66);
}

#if WEFT_CUDA_HAS_GREEN_CONTEXTS
static CUresult green_context_of(CUstream stream, CUgreenCtx *green)
{
    *green = (CUgreenCtx)stream;
    return CUDA_SUCCESS;
}

static CUresult resource_of(CUgreenCtx green, CUdevResource *resource, CUdevResourceType type)
{
    (void)type;
    resource->sm.smCount = *(unsigned *)green;
    return CUDA_SUCCESS;
}

static void a_stream_of_a_green_context_has_only_its_sms(void **state)
{
    unsigned sms = 16;

    (void)state;
    open_comms(2, 1, 66);
    comms[1].gpu.colocated = comms[0].gpu.colocated;
    weft_cuda.StreamGetGreenCtx = green_context_of;
    weft_cuda.GreenCtxGetDevResource = resource_of;
    assert_int_equal(launch_on(0, WIDE, (struct weft_stream){(CUstream)&sms, .id = 5}), 8);
    assert_int_equal(launch(0, WIDE), 66);
}
#endif

/*
 * A launch can run beside another rank's unless it waited for that. So the latest launch, and the
 * widest unfinished one of each rank that it did not wait for, must fit, but for single blocks.
 */
static void launches_that_may_run_at_once_always_fit(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (int trial = 0; trial < 300; trial++) {
        int processes = 1 + trial % 4, count = 2 + trial % (COMMS - 1);
        uint32_t widest[COMMS] = {0};

        open_comms(count, processes, processes > 1 ? SMS / processes : 32);
        for (int step = 0; step < 200; step++) {
            int index = rand_r(&seed) % count;

            if (rand_r(&seed) % 3 == 0) {
                comms[index].busy = false;
                widest[index] = 0;
                continue;
            }
            comms[index].gpu.limits.least_blocks = trial % 5 ? 0 : 20;
            uint32_t blocks = launch(index, rand_r(&seed) % 2 ? WIDE : 1 + rand_r(&seed) % 8),
                     all = blocks;
            for (int other = 0; other < count; other++)
                all += other != index && !(waited_for >> other & 1) ? widest[other] : 0;
            assert_true(blocks == 1 || all <= (uint32_t)(SMS / processes));
            widest[index] = blocks > widest[index] ? blocks : widest[index];
        }
    }
}

/* Time is made to pass by moving `concurrent_until` back. */
static void dependent_launch_stays_off_for_30_s_after_the_last_overlap(void **state)
{
    (void)state;
    open_comms(2, 1, 32);
    device.overlaps_launches = true;
    launch(0, 1);
    assert_true(weft_device_may_overlap(&device));
    launch(1, 1);
    device.concurrent_until -= 20 * WEFT_NS_PER_S;
    launch(1, 1);
    comms[0].busy = false;
    device.concurrent_until -= 20 * WEFT_NS_PER_S;
    launch(1, 1);
    assert_false(weft_device_may_overlap(&device));
    device.concurrent_until -= 12 * WEFT_NS_PER_S;
    launch(1, 1);
    assert_true(weft_device_may_overlap(&device));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_that_wait_leave_half_of_the_sms),
        cmocka_unit_test(a_collective_after_a_receive_is_narrow_or_can_be_waited_for),
        cmocka_unit_test(a_receive_is_never_waited_for_and_never_waits),
        cmocka_unit_test(idle_communicators_take_nothing),
        cmocka_unit_test(launches_on_one_stream_each_take_all),
        cmocka_unit_test(communicators_that_overlap_wait_once_and_then_share),
        cmocka_unit_test(a_few_small_calls_do_not_wait_for_room),
        cmocka_unit_test(a_gpu_of_its_own_has_room_for_four_whole_launches),
        cmocka_unit_test(a_failed_or_aborted_rank_is_not_waited_for),
        cmocka_unit_test(graphs_keep_their_blocks_until_they_are_gone),
#if WEFT_CUDA_HAS_GREEN_CONTEXTS
        cmocka_unit_test(a_stream_of_a_green_context_has_only_its_sms),
#endif
        cmocka_unit_test(launches_that_may_run_at_once_always_fit),
        cmocka_unit_test(dependent_launch_stays_off_for_30_s_after_the_last_overlap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
