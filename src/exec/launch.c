#include "exec/launch.h"

#include "base/sizes.h"
#include "plan/legs.h"

#include <string.h>

/* One launch, unless there are more plans than a program holds. Transfers go with the last. */
static weft_status spin(const struct weft_launch *launch, size_t most_plans)
{
    size_t step = WEFT_PROGRAM_MAX_PLANS / launch->job_count;
    struct weft_gpu_job jobs[WEFT_MAX_RANKS];
    struct weft_launch some = *launch;

    some.jobs = jobs;
    for (size_t at = 0;; at += step) {
        bool last = at + step >= most_plans;

        for (size_t i = 0; i < launch->job_count; i++) {
            struct weft_work *work = &jobs[i].work;

            jobs[i] = launch->jobs[i];
            work->plan_count = weft_span(at, step, work->plan_count);
            work->plans = work->plan_count ? work->plans + at : NULL;
            work->transfer_count = last ? work->transfer_count : 0;
        }
        WEFT_TRY(weft_program_launch(&some, 0, UINT32_MAX));
        if (last)
            return WEFT_OK;
    }
}

/* Holds the stream, with the GPU free for other processes, until the peers have caught up. */
static weft_status wait_in_stream(const struct weft_gpu *gpu, CUstream stream, int channel,
                                  const int8_t waits[WEFT_MAX_RANKS])
{
    struct weft_arm_args args = {.view = gpu->view, .channel = (uint32_t)channel};
    CUstreamBatchMemOpParams operations[WEFT_MAX_RANKS];
    void *parameters[] = {&args};
    unsigned count = 0;

    memcpy(args.waits, waits, sizeof args.waits);
    for (int peer = 0; peer < gpu->view.nranks; peer++)
        if (waits[peer])
            operations[count++] = (CUstreamBatchMemOpParams){
                .waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                              .address = (CUdeviceptr)&gpu->view.board->bells[peer],
                              .value = 1,
                              .flags = CU_STREAM_WAIT_VALUE_EQ}};
    WEFT_TRY(WEFT_CUDA(gpu->view.rank, LaunchKernel, gpu->device->arm, 1, 1, 1, gpu->view.nranks, 1,
                       1, 0, stream, parameters, NULL));
    return WEFT_CUDA(gpu->view.rank, StreamBatchMemOp, stream, count, operations, 0);
}

/* Each job holds one plan of the same call. A new launch starts wherever any of them must wait. */
static weft_status stream_plan(const struct weft_launch *launch)
{
    uint32_t rounds = launch->jobs[0].work.plans->rounds, launched = 0;

    for (uint32_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < launch->job_count; i++) {
            const struct weft_gpu *gpu = launch->jobs[i].gpu;
            const struct weft_plan *plan = launch->jobs[i].work.plans;
            int8_t waits[WEFT_MAX_RANKS];

            if (!weft_legs_round_waits(plan, round, gpu->view.rank, gpu->view.nranks, waits))
                continue;
            if (launched < round)
                WEFT_TRY(weft_program_launch(launch, launched, round));
            launched = round;
            WEFT_TRY(wait_in_stream(gpu, launch->stream, plan->channel, waits));
        }
    return weft_program_launch(launch, launched, UINT32_MAX);
}

static weft_status stream_plans(const struct weft_launch *launch, size_t plan_count)
{
    struct weft_gpu_job jobs[WEFT_MAX_RANKS];
    struct weft_launch one = *launch;

    one.jobs = jobs;
    for (size_t at = 0; at < plan_count; at++) {
        for (size_t i = 0; i < launch->job_count; i++)
            jobs[i] = (struct weft_gpu_job){
                launch->jobs[i].gpu, {.plans = launch->jobs[i].work.plans + at, .plan_count = 1}};
        WEFT_TRY(stream_plan(&one));
    }
    return WEFT_OK;
}

static weft_status stream_transfers(const struct weft_launch *launch)
{
    const struct weft_work *work = &launch->jobs[0].work;
    struct weft_gpu_job job = {.gpu = launch->jobs[0].gpu};
    struct weft_launch one = *launch;
    struct weft_leg leg = {0};

    one.jobs = &job;
    while (weft_legs_next(&job.gpu->layout, job.gpu->view.rank, work->transfers,
                          work->transfer_count, &leg)) {
        job.work.transfers = work->transfers + leg.first;
        job.work.transfer_count = leg.count;
        if (leg.has_waits)
            WEFT_TRY(wait_in_stream(job.gpu, launch->stream, WEFT_CHANNEL_PAIR, leg.waits));
        WEFT_TRY(weft_program_launch(&one, leg.begin, leg.end));
    }
    return WEFT_OK;
}

weft_status weft_launch_jobs(const struct weft_launch *launch, bool may_wait)
{
    size_t most_plans = 0, fewest_plans = SIZE_MAX, transfers = 0;

    for (size_t i = 0; i < launch->job_count; i++) {
        const struct weft_gpu_job *job = &launch->jobs[i];

        most_plans = weft_max(most_plans, job->work.plan_count);
        fewest_plans = weft_min(fewest_plans, job->work.plan_count);
        transfers += job->work.transfer_count;
        may_wait &= job->gpu->terms.streams;
    }
    if (transfers > WEFT_PROGRAM_MAX_TRANSFERS)
        return weft_fail(WEFT_ERR_USAGE, launch->jobs[0].gpu->view.rank,
                         "ranks that share a process and a GPU have %zu sends and receives in one "
                         "group; split it to keep within %d",
                         transfers, WEFT_PROGRAM_MAX_TRANSFERS);
    /* A stream waits for one thing at a time, so work that must run side by side has to spin. */
    if (may_wait && transfers == 0 && fewest_plans == most_plans)
        return stream_plans(launch, most_plans);
    if (may_wait && most_plans == 0 && launch->job_count == 1)
        return stream_transfers(launch);
    return spin(launch, most_plans);
}

weft_status weft_launch_in_order(const struct weft_gpu_job *jobs, size_t count,
                                 const struct weft_stream *stream, bool may_wait)
{
    struct weft_launch launch = {jobs, count, stream->handle, jobs[0].gpu->table};

    for (size_t i = 0; i < count; i++)
        WEFT_TRY(weft_order_before(jobs[i].gpu, stream));
    /* Even a failure may leave kernels behind, which teardown must wait for. */
    weft_status status = weft_launch_jobs(&launch, may_wait);
    for (size_t i = 0; i < count && (status == WEFT_OK || !stream->capturing); i++)
        WEFT_TRY(weft_order_after(jobs[i].gpu, stream));
    return status;
}
