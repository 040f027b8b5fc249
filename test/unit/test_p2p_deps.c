/* What is launched on a GPU for calls that share a buffer, on a driver that records. */
#include "exec/gpu/colocated_match.h"
#include "exec/gpu/launch.h"
#include "fake_driver.h"
#include "format/p2p_deps.h"
#include "plan/planner.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RANKS 4
#define LANES 3
#define WORDS ((size_t)2 * RANKS * LANES)

static uint64_t state[WORDS + 1];
static struct weft_connections connections[RANKS];
static struct weft_gpu gpus[RANKS];
static struct weft_p2p_op p2p_ops[RANKS][2];
static struct weft_pending_work pending[RANKS];
static struct weft_colocated_members members;
static struct {
    uint32_t plans, p2p_ops;
} launches[8];
static size_t launch_count;

static CUresult record_launch(const CUlaunchConfig *config, CUfunction kernel, void **args,
                              void **extra)
{
    const struct weft_upload_args *upload = args[0];
    const struct weft_run_args *run = args[0];

    (void)extra;
    if (kernel == gpus->device->upload) {
        for (uint32_t i = 0; i < config->blockDimX; i++)
            weft_word_run_write(upload->word_runs[i], upload->stride, upload->table);
        return CUDA_SUCCESS;
    }
    for (uint32_t i = 0; i < run->block_range_count; i++) {
        struct weft_block_range block_range;

        memcpy(&block_range, (const char *)run->words + i * sizeof block_range, sizeof block_range);
        *(block_range.queue_count ? &launches[launch_count].p2p_ops
                                  : &launches[launch_count].plans) = block_range.work_count;
    }
    launch_count++;
    return CUDA_SUCCESS;
}

/* Each rank sends to the next in a ring of `size`, and receives into the same buffer. */
static void make_ring(int size, size_t member_count)
{
    struct weft_device *device = fake_driver_start();

    device->upload = (CUfunction)state;
    weft_cuda.LaunchKernelEx = record_launch;
    members = (struct weft_colocated_members){.count = member_count, .ranks = {0, 1, 2, 3}};
    memset(launches, 0, sizeof launches);
    launch_count = 0;
    for (int rank = 0; rank < size; rank++) {
        connections[rank].layout.protocols[WEFT_PROTOCOL_P2P].lanes = LANES;
        gpus[rank] = (struct weft_gpu){
            .device = device, .connections = &connections[rank], .limits.blocks = 2};
        gpus[rank].dev_comm =
            (struct weft_dev_comm){.rank = rank, .op_count_count = 1, .ll_lanes = 1};
        gpus[rank].dev_comm.protocols[WEFT_PROTOCOL_P2P] =
            (struct weft_links){.counts = (struct weft_counts *)&state[WORDS], .count = RANKS};
        p2p_ops[rank][0] = (struct weft_p2p_op){.peer = (rank + 1) % size, .lanes = 1};
        p2p_ops[rank][1] =
            (struct weft_p2p_op){.peer = (rank + size - 1) % size, .lanes = 1, .receiving = true};
        weft_plan_dep(p2p_ops[rank], 0, 1);
    }
}

static struct weft_gpu_batch batch_of(int rank, size_t first, size_t count)
{
    return (struct weft_gpu_batch){&gpus[rank],
                                   {.p2p_ops = p2p_ops[rank] + first, .p2p_op_count = count}};
}

static void only_the_awaited_queue_is_cleared(void **unused)
{
    (void)unused;
    make_ring(RANKS, 0);
    struct weft_gpu_batch batch = batch_of(1, 0, 2);

    memset(state, 0xff, sizeof state);
    assert_int_equal(
        weft_launch_batches(&(struct weft_launch){.batches = &batch, .batch_count = 1}, false), 0);
    for (uint32_t i = 0; i < WORDS; i++) {
        int peer = (int)(i / 2 % RANKS);
        uint64_t word = *weft_p2p_progress_at(&gpus[1].dev_comm.protocols[WEFT_PROTOCOL_P2P],
                                              i / 2 / RANKS, peer, i % 2);

        assert_int_equal(word < weft_p2p_progress_make(0, 0), peer == 2 && i % 2 == 0);
    }
    assert_int_equal(state[WORDS], UINT64_MAX);
}

static void a_plan_that_follows_starts_a_launch(void **unused)
{
    struct weft_plan plans[4];

    (void)unused;
    make_ring(RANKS, 0);
    for (int i = 0; i < 4; i++)
        plans[i] = (struct weft_plan){
            .protocol = WEFT_PROTOCOL_SIMPLE, .lanes = 1, .step_count = 1, .follows = i >= 2};
    struct weft_gpu_batch batch = batch_of(0, 0, 2);

    batch.work.plans = plans;
    batch.work.plan_count = 4;
    assert_int_equal(
        weft_launch_batches(&(struct weft_launch){.batches = &batch, .batch_count = 1}, false), 0);
    assert_int_equal(launch_count, 3);
    for (size_t i = 0; i < launch_count; i++) {
        assert_int_equal(launches[i].plans, i ? 1 : 2);
        assert_int_equal(launches[i].p2p_ops, i < 2 ? 0 : 2);
    }
}

/* Adds some of a rank's P2P ops, and checks how many the launch has, and how many follow. */
static void add_pending(struct weft_gpu_batch batch, size_t taken, size_t followers)
{
    int rank = batch.gpu->dev_comm.rank;
    struct weft_match match;

    weft_pending_work_init(&pending[rank], &members, &batch);
    assert_int_equal(weft_match_outside(&members, &pending[rank], 1, &match), WEFT_OK);
    assert_int_equal(match.count, 0);
    weft_match_free(&match);
    members.pending[rank] = &pending[rank];
    assert_int_equal(weft_match_inside(&members, &match), WEFT_OK);
    assert_int_equal(match.p2p_op_count, taken);
    for (size_t i = 0; i < match.p2p_op_count; i++)
        followers -= match.p2p_ops[i].follows;
    assert_int_equal(followers, 0);
    weft_match_free(&match);
}

static void a_ring_of_members_is_one_launch(void **unused)
{
    (void)unused;
    make_ring(RANKS, RANKS);
    for (int rank = 0; rank < RANKS - 1; rank++)
        add_pending(batch_of(rank, 0, 2), 0, 0);
    add_pending(batch_of(RANKS - 1, 0, 2), 2 * (size_t)RANKS, RANKS);
}

static void a_ring_that_leaves_the_members_is_one_launch(void **unused)
{
    (void)unused;
    make_ring(RANKS, RANKS - 1);
    add_pending(batch_of(2, 0, 2), 0, 0);
    add_pending(batch_of(1, 0, 2), 0, 0);
    add_pending(batch_of(0, 0, 2), 6, 3);
}

static void a_member_may_receive_and_only_then_send(void **unused)
{
    (void)unused;
    make_ring(2, 2);
    p2p_ops[1][0].awaited = p2p_ops[1][1].follows = false;
    add_pending(batch_of(0, 0, 2), 0, 0);
    add_pending(batch_of(1, 1, 1), 2, 0);
    add_pending(batch_of(1, 0, 1), 2, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_awaited_queue_is_cleared),
        cmocka_unit_test(a_plan_that_follows_starts_a_launch),
        cmocka_unit_test(a_ring_of_members_is_one_launch),
        cmocka_unit_test(a_ring_that_leaves_the_members_is_one_launch),
        cmocka_unit_test(a_member_may_receive_and_only_then_send),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
