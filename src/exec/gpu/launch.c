#include "exec/gpu/launch.h"
#include "exec/gpu/copy_engines.h"

#include "base/sizes.h"
#include "exec/gpu/p2p_deps_reset.h"
#include "exec/gpu/pacing.h"
#include "exec/gpu/stream_order.h"
#include "plan/label.h"
#include "plan/schedule.h"

#define MOST_SHORT_ROUNDS 128

/* Narrows `work` to the plans and P2P ops that one launch runs. */
static void narrow(struct weft_work *work, const struct weft_scheduled_launch *part)
{
    work->plan_count = weft_span(part->plans.first, part->plans.count, work->plan_count);
    work->plans = work->plan_count ? work->plans + part->plans.first : NULL;
    work->parallel = part->plans.count == SIZE_MAX ? work->parallel : NULL;
    work->p2p_op_count = weft_span(part->p2p_ops.first, part->p2p_ops.count, work->p2p_op_count);
    work->p2p_ops = work->p2p_op_count ? work->p2p_ops + part->p2p_ops.first : NULL;
}

static weft_status launch_part(const void *context, const struct weft_scheduled_launch *part)
{
    const struct weft_launch *whole = context;
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS];
    struct weft_launch launch = *whole;
    bool ends_paced_plan =
        !part->spins && part->plans.count && part->end == UINT32_MAX && !launch.captured;

    launch.batches = batches;
    launch.waits = !part->spins;
    launch.repeats = part->repeats;
    for (size_t i = 0; i < launch.batch_count; i++) {
        batches[i] = whole->batches[i];
        narrow(&batches[i].work, part);
        if (ends_paced_plan)
            WEFT_TRY(weft_pacing_note_end(batches[i].gpu, launch.stream, batches[i].work.plans));
    }
    return weft_work_list_launch(&launch, part->begin, part->end);
}

/* Makes the stream wait for all of `waits`. A small kernel first tells each peer when to ring. */
static weft_status wait_for_all(const void *context, size_t batch, int protocol,
                                const struct weft_waits *waits)
{
    const struct weft_launch *launch = context;
    struct weft_gpu *gpu = launch->batches[batch].gpu;
    struct weft_arm_args args = {gpu->dev_comm, (uint32_t)protocol, *waits};
    struct weft_grid grid = {1, waits->count, false};
    CUstreamBatchMemOpParams operations[WEFT_MAX_LINKS];
    int rank = gpu->dev_comm.rank;

    if (protocol != WEFT_PROTOCOL_P2P && !launch->captured)
        WEFT_TRY(weft_pacing_note_wait(gpu, launch->stream));
    for (uint32_t i = 0; i < waits->count; i++) {
        uint16_t doorbell =
            weft_connections_doorbell(gpu->connections, protocol, waits->of[i].link);

        operations[i] = weft_cuda_wait_for_doorbell(&gpu->dev_comm.host_flags->doorbells[doorbell]);
    }
    WEFT_TRY(weft_device_launch(rank, gpu->device->arm, grid, launch->stream, &args));
    return WEFT_CUDA(rank, StreamBatchMemOp, launch->stream, waits->count, operations, 0);
}

/* Makes the stream wait until any P2P queue can move, and has a kernel note which chunks can. */
static weft_status wait_for_any(const void *context, const struct weft_p2p_queues *p2p_queues,
                                uint32_t index, uint32_t count)
{
    const struct weft_launch *launch = context;
    const struct weft_gpu *gpu = launch->batches[0].gpu;
    struct weft_ready_range_args args = {.dev_comm = gpu->dev_comm,
                                         .is_first = index == 0,
                                         .is_last = index + 1 == count,
                                         .p2p_queues = *p2p_queues};
    struct weft_grid grid = {1, p2p_queues->count, false};
    CUstreamBatchMemOpParams wait =
        weft_cuda_wait_for_doorbell(&gpu->dev_comm.host_flags->any_doorbell);
    int rank = gpu->dev_comm.rank;

    WEFT_TRY(weft_device_launch(rank, gpu->device->arm_p2p_queues, grid, launch->stream, &args));
    WEFT_TRY(WEFT_CUDA(rank, StreamBatchMemOp, launch->stream, 1, &wait, 0));
    return weft_device_launch(rank, gpu->device->find_ready, grid, launch->stream, &args);
}

bool weft_launch_is_short(const struct weft_work *work)
{
    uint64_t rounds = 0;

    for (size_t i = 0; i < work->plan_count; i++)
        rounds += work->plans[i].rounds;
    for (size_t i = 0; i < work->p2p_op_count; i++)
        rounds += work->p2p_ops[i].chunks;
    return rounds <= MOST_SHORT_ROUNDS;
}

/* P2P ops must run beside everything else in their group, so they cannot be split off. */
weft_status weft_launch_check(const struct weft_gpu_batch *batches, size_t count)
{
    size_t plans = 0, p2p_ops = 0;

    for (const struct weft_gpu_batch *batch = batches; batch < batches + count; batch++) {
        plans = weft_max(plans, batch->work.plan_count * count);
        p2p_ops += batch->work.p2p_op_count;
    }
    if (p2p_ops == 0 || (p2p_ops <= WEFT_LAUNCH_MAX_P2P_OPS && plans <= WEFT_LAUNCH_MAX_PLANS))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_USAGE, batches[0].gpu->dev_comm.rank,
                     "a group has %zu sends and receives and %zu collectives for one communicator "
                     "and GPU, where %d and %d fit together: split it",
                     p2p_ops, plans, WEFT_LAUNCH_MAX_P2P_OPS, WEFT_LAUNCH_MAX_PLANS);
}

weft_status weft_launch_batches(const struct weft_launch *launch, bool may_wait)
{
    static const struct weft_schedule_callbacks callbacks = {launch_part, wait_for_all,
                                                             wait_for_any};
    struct weft_schedule_batch batches[WEFT_MAX_LOCAL_RANKS];
    struct weft_launch gated = *launch;

    gated.may_close_gates = may_wait;
    WEFT_TRY(weft_launch_check(launch->batches, launch->batch_count));
    if (weft_engines_have_work(launch))
        return weft_engines_launch(launch, may_wait, weft_launch_batches);
    for (size_t i = 0; i < launch->batch_count; i++) {
        const struct weft_work *work = &launch->batches[i].work;
        struct weft_gpu *gpu = launch->batches[i].gpu;

        batches[i] = (struct weft_schedule_batch){.rank = gpu->dev_comm.rank,
                                                  .layout = &gpu->connections->layout,
                                                  .route = &gpu->connections->route,
                                                  .plans = work->plans,
                                                  .p2p_ops = work->p2p_ops,
                                                  .plan_count = work->plan_count,
                                                  .p2p_op_count = work->p2p_op_count,
                                                  .has_graphs = gpu->order.captured,
                                                  .fifos_may_be_full = &gpu->fifos_may_be_full};
        may_wait &= gpu->limits.uses_stream_waits;
        if (gpu->connections->proxy)
            weft_proxy_wake(gpu->connections->proxy);
    }
    WEFT_TRY(weft_p2p_deps_reset(launch));
    return weft_schedule(batches, launch->batch_count, may_wait, &callbacks, &gated);
}

static bool has_collective_p2p_ops(const struct weft_work *work)
{
    for (size_t i = 0; work->plan_count && i < work->p2p_op_count; i++)
        if (!weft_label_is_p2p_op(work->p2p_ops[i].label))
            return true;
    return false;
}

weft_status weft_launch_begin_group(const struct weft_gpu_batch *batch,
                                    const struct weft_stream *stream)
{
    struct weft_gpu *gpu = batch->gpu;

    if (!has_collective_p2p_ops(&batch->work))
        return WEFT_OK;
    WEFT_TRY(weft_stream_order_before(gpu, stream));
    WEFT_TRY(weft_device_launch(gpu->dev_comm.rank, gpu->device->begin_group,
                                (struct weft_grid){1, 1, false}, stream->handle, &gpu->dev_comm));
    return weft_stream_order_after(gpu, stream);
}

static weft_status launch_and_record(const struct weft_launch *launch,
                                     const struct weft_stream *stream, bool may_wait)
{
    const struct weft_gpu_batch *batches = launch->batches;
    /* Even a failure may leave kernels behind, so `done` is recorded for teardown to wait on. */
    weft_status status = weft_launch_batches(
        launch, may_wait && weft_stream_order_allows_waits(batches[0].gpu, stream));

    for (size_t i = 0; i < launch->batch_count && (status == WEFT_OK || !stream->capturing); i++) {
        WEFT_TRY(weft_stream_order_after(batches[i].gpu, stream));
        weft_stream_order_keep_buffers(batches[i].gpu, stream, &batches[i].work);
    }
    return status;
}

weft_status weft_launch_in_order(const struct weft_gpu_batch *batches, size_t count,
                                 const struct weft_stream *stream, bool may_wait)
{
    struct weft_launch launch = {.batches = batches,
                                 .batch_count = count,
                                 .stream = stream->handle,
                                 .table = batches[0].gpu->table,
                                 .captured = stream->capturing};

    for (size_t i = 0; i < count; i++)
        WEFT_TRY(weft_stream_order_before(batches[i].gpu, stream));
    WEFT_TRY(weft_sm_budget_claim(batches, count, stream, &launch.budget));
    weft_status status = launch_and_record(&launch, stream, may_wait);
    weft_sm_budget_launched(batches, count);
    return status;
}
