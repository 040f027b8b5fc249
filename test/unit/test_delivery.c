/* Which GPU launches may leave their wait for delivery to a later one, on a driver that records. */
#include "exec/gpu/work_list.h"
#include "fake_driver.h"
#include "plan/label.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct weft_host_flags host_flags;
static struct weft_inbox inbox = {.host_flags = &host_flags};
static struct weft_proxy proxy;
static int host_of[1];
static struct weft_connections connections = {
    .tree.host_of = host_of, .inbox = &inbox, .proxy = &proxy, .layout.has_tree = true};
static struct weft_gpu gpu;
static uint32_t table, internal_table;
static struct weft_block_range launched;
static CUresult next_result;

static CUresult record_launch(const CUlaunchConfig *config, CUfunction kernel, void **args,
                              void **extra)
{
    (void)config, (void)kernel, (void)extra;
    memcpy(&launched, ((const struct weft_run_args *)args[0])->words, sizeof launched);
    return next_result;
}

static CUresult name_error(CUresult result, const char **text)
{
    (void)result;
    *text = "a refusal";
    return CUDA_SUCCESS;
}

static int new_rank(void **state)
{
    (void)state;
    gpu = (struct weft_gpu){.device = fake_driver_start(),
                            .connections = &connections,
                            .table = &table,
                            .internal_table = &internal_table,
                            .limits.blocks = 1};
    weft_cuda.LaunchKernelEx = record_launch;
    weft_cuda.GetErrorString = name_error;
    host_flags.delivery.launches = 0;
    next_result = CUDA_SUCCESS;
    return 0;
}

/* Launches one P2P op of that collective, and returns the serial number that its kernel got. */
static uint32_t serial_of(weft_collective collective, struct weft_launch launch, uint32_t begin,
                          uint32_t end)
{
    struct weft_p2p_op p2p_op = {
        .lanes = 1, .label = weft_label_make(&(struct weft_call){.collective = collective})};
    struct weft_gpu_batch batch = {&gpu, {.p2p_ops = &p2p_op, .p2p_op_count = 1}};

    launch.batches = &batch;
    launch.batch_count = 1;
    launch.table = launch.table ? launch.table : &table;
    assert_int_equal(weft_work_list_launch(&launch, begin, end) == WEFT_OK,
                     next_result == CUDA_SUCCESS);
    return launched.serial;
}

static uint32_t plain_serial(weft_collective collective)
{
    return serial_of(collective, (struct weft_launch){0}, 0, UINT32_MAX);
}

static void collectives_are_numbered_in_order_and_never_0(void **state)
{
    (void)state;
    assert_int_equal(plain_serial(WEFT_ALL_TO_ALL), 1);
    assert_int_equal(plain_serial(WEFT_GATHER), 2);
    assert_int_equal(host_flags.delivery.launches, 2);
    host_flags.delivery.launches = UINT32_MAX;
    assert_int_equal(plain_serial(WEFT_SCATTER), 1);
}

static void other_launches_neither_leave_their_wait_nor_take_one_over(void **state)
{
    struct weft_launch plain = {0};

    (void)state;
    assert_int_equal(plain_serial(WEFT_SEND), 0);
    assert_int_equal(plain_serial(WEFT_RECV), 0);
    assert_int_equal(serial_of(WEFT_GATHER, (struct weft_launch){.captured = true}, 0, UINT32_MAX),
                     0);
    assert_int_equal(
        serial_of(WEFT_GATHER, (struct weft_launch){.table = &internal_table}, 0, UINT32_MAX), 0);
    assert_int_equal(serial_of(WEFT_GATHER, plain, WEFT_IN_READY_RANGES, UINT32_MAX), 0);
    assert_int_equal(serial_of(WEFT_GATHER, plain, 0, 4), 0);
    assert_int_equal(host_flags.delivery.launches, 0);
}

static void a_launch_that_fails_takes_no_wait_over(void **state)
{
    (void)state;
    assert_int_equal(plain_serial(WEFT_GATHER), 1);
    next_result = CUDA_ERROR_INVALID_VALUE;
    plain_serial(WEFT_GATHER);
    assert_int_equal(host_flags.delivery.launches, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(collectives_are_numbered_in_order_and_never_0, new_rank),
        cmocka_unit_test_setup(other_launches_neither_leave_their_wait_nor_take_one_over, new_rank),
        cmocka_unit_test_setup(a_launch_that_fails_takes_no_wait_over, new_rank),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
