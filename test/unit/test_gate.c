/* Which launches wait behind a gate, and how wide they are, on a driver that records. */
#include "exec/gpu/work_list.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Of one of four ranks that share 132 SMs. */
#define BLOCKS 33
#define WAITING_BLOCKS 22

static struct weft_device device = {.spinning_gate = (CUfunction)&device.spinning_gate,
                                    .upload = (CUfunction)&device.upload};
static struct weft_connections connections;
static struct weft_gpu gpu;

static struct {
    bool has_gate;
    unsigned blocks;
    struct weft_spinning_gate_args gate;
} launched;

static CUresult record_launch(const CUlaunchConfig *config, CUfunction kernel, void **args,
                              void **extra)
{
    (void)extra;
    if (kernel == device.spinning_gate) {
        assert_int_equal(launched.blocks, 0);
        launched.has_gate = true;
        memcpy(&launched.gate, args[0], sizeof launched.gate);
        return CUDA_SUCCESS;
    }
    if (kernel != device.upload)
        launched.blocks = config->gridDimX;
    return CUDA_SUCCESS;
}

static int new_rank(void **state)
{
    (void)state;
    weft_cuda.LaunchKernelEx = record_launch;
    gpu = (struct weft_gpu){.device = &device,
                            .connections = &connections,
                            .limits.blocks = BLOCKS,
                            .dev_comm = {.op_count_count = 2 * BLOCKS,
                                         .ll_lanes = 2 * BLOCKS,
                                         .route.nranks = 4,
                                         .protocols[WEFT_PROTOCOL_LL].count = 4}};
    return 0;
}

static void expect(struct weft_work work, bool has_gate, unsigned blocks)
{
    struct weft_gpu_batch batch = {&gpu, work};

    memset(&launched, 0, sizeof launched);
    assert_int_equal(
        weft_work_list_launch(&(struct weft_launch){&batch, 1, .budget = {BLOCKS, WAITING_BLOCKS}},
                              0, UINT32_MAX),
        WEFT_OK);
    assert_int_equal(launched.has_gate, has_gate);
    assert_int_equal(launched.blocks, blocks);
}

static struct weft_work work_of(const struct weft_plan *plans, size_t count)
{
    return (struct weft_work){.plans = plans, .plan_count = count};
}

static const struct weft_plan wide = {
    .call_bytes = 1, .lanes = 2 * BLOCKS, .protocol = WEFT_PROTOCOL_SIMPLE};

static void only_a_launch_that_needs_more_blocks_than_may_wait_has_a_gate(void **state)
{
    struct weft_plan plan = wide;

    (void)state;
    expect(work_of(&plan, 1), true, BLOCKS);
    plan.lanes = 2 * WAITING_BLOCKS;
    expect(work_of(&plan, 1), false, WAITING_BLOCKS);
    plan.lanes = 1;
    expect(work_of(&plan, 1), false, 1);
}

static void a_launch_that_cannot_have_a_gate_stays_narrow(void **state)
{
    struct weft_p2p_op send = {.lanes = 2 * BLOCKS};
    struct weft_plan plans[] = {wide, wide};

    (void)state;
    expect((struct weft_work){.p2p_ops = &send, .p2p_op_count = 1}, false, WAITING_BLOCKS);
    expect((struct weft_work){plans, NULL, 1, &send, .p2p_op_count = 1}, false, WAITING_BLOCKS);
    plans[0].call_bytes = 0;
    expect(work_of(plans, 2), false, WAITING_BLOCKS);

    /* A peer may launch the first call alone, and sends no signature for a rooted LL call. */
    plans[1].protocol = WEFT_PROTOCOL_LL;
    plans[0] = plans[1];
    expect(work_of(plans, 2), false, WAITING_BLOCKS);
    plans[0].depends_on_all = true;
    expect(work_of(plans, 2), true, BLOCKS);
    expect(work_of(plans, 1), false, WAITING_BLOCKS);
    gpu.dev_comm.protocols[WEFT_PROTOCOL_LL].count = 0;
    expect(work_of(&wide, 1), false, WAITING_BLOCKS);
}

/* Or peers could read different notices of one launch, and choose different lists of plans. */
static void a_gate_gives_the_notice_of_its_launch(void **state)
{
    struct weft_plan plans[] = {wide, wide};

    (void)state;
    expect((struct weft_work){plans, plans, .plan_count = 2}, true, BLOCKS);
    assert_int_equal(launched.gate.plan_count, 2);
    assert_true(launched.gate.has_parallel);
    assert_int_equal(launched.gate.history, 2 * weft_history_of(&wide));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(only_a_launch_that_needs_more_blocks_than_may_wait_has_a_gate,
                               new_rank),
        cmocka_unit_test_setup(a_launch_that_cannot_have_a_gate_stays_narrow, new_rank),
        cmocka_unit_test_setup(a_gate_gives_the_notice_of_its_launch, new_rank),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
