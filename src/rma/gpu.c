/*
 * Launches the kernels of the one-sided calls. Co-located ranks may share a hardware queue, where a
 * wait kernel could block the very put that it needs. So those ranks wait on the CPU, and launch
 * the wait kernel once the signals have come. A captured wait cannot do that, and is instead
 * ordered behind the puts that co-located ranks make in the same group.
 */
#include "base/sizes.h"
#include "exec/gpu/pacing.h"
#include "exec/gpu/quiescence.h"
#include "exec/gpu/stream_order.h"
#include "rma/internal.h"

#include <string.h>

/* Consecutive puts, or consecutive waits, on one stream, which are launched together. */
struct op_run {
    struct weft_windows *windows;
    struct weft_gpu *gpu;
    struct weft_stream stream;
    const struct weft_rma_op *ops;
    const struct weft_put_refs *put_refs; /* one for each op */
    size_t count;
};

struct weft_rma_args weft_gpu_rma_args(const struct weft_windows *windows)
{
    const struct weft_dev_comm *dev_comm = &windows->params.gpu->dev_comm;

    return (struct weft_rma_args){
        .host_flags = dev_comm->host_flags,
        .recorder = dev_comm->recorder,
        .abort_latch = dev_comm->abort_latch,
        .inbound_lock = weft_inbound_lock(dev_comm),
        .signal_table =
            (struct weft_signal_table *)windows->signal_tables[windows->position].address,
        .outbound = windows->outbound.address,
        .piece_bytes = windows->piece_bytes,
    };
}

static weft_status launch(const struct op_run *run, CUfunction kernel, uint64_t blocks,
                          unsigned threads, void *args)
{
    struct weft_grid grid = {(unsigned)blocks, threads, false};

    return weft_device_launch(run->windows->rank, kernel, grid, run->stream.handle, args);
}

static weft_status flush_puts(const struct op_run *run, struct weft_rma_args *args)
{
    if (args->count > 0)
        WEFT_TRY(launch(run, run->gpu->device->put, 1, WEFT_TEAM_THREADS, args));
    args->count = 0;
    return WEFT_OK;
}

static bool has_zcopy(const struct weft_rma_args *args)
{
    for (uint32_t i = 0; i < args->count; i++)
        if (args->of[i].source)
            return true;
    return false;
}

static weft_status launch_puts(const struct op_run *run)
{
    struct weft_rma_args args = weft_gpu_rma_args(run->windows);

    for (size_t i = 0; i < run->count; i++) {
        struct weft_rma_op put = run->ops[i];

        /* A zero-copy put's source is read until its kernel ends, and a copy may overwrite it. */
        if (put.to && has_zcopy(&args))
            WEFT_TRY(flush_puts(run, &args));
        if (put.to && put.bytes > WEFT_COPY_TILE) {
            struct weft_copy_args copy = {.abort_latch = args.abort_latch,
                                          .from = put.from,
                                          .to = put.to,
                                          .bytes = put.bytes};
            uint64_t tiles = weft_divide_up(put.bytes, WEFT_COPY_TILE);

            WEFT_TRY(flush_puts(run, &args));
            WEFT_TRY(launch(run, run->gpu->device->copy,
                            weft_min(tiles, (uint64_t)run->gpu->limits.blocks), WEFT_TEAM_THREADS,
                            &copy));
            put.bytes = 0;
        }
        args.of[args.count++] = put;
    }
    return flush_puts(run, &args);
}

/* Blocks the stream on doorbells until each peer has signalled, which leaves the GPU free. */
static weft_status wait_in_stream(const struct op_run *run, struct weft_rma_args *args)
{
    CUstreamBatchMemOpParams operations[WEFT_LAUNCH_RMA_OPS];

    for (uint32_t i = 0; i < args->count; i++)
        operations[i] =
            weft_cuda_wait_for_doorbell(&args->host_flags->doorbells[args->of[i].own_doorbell]);
    WEFT_TRY(launch(run, run->gpu->device->arm_signals, 1, args->count, args));
    return WEFT_CUDA(run->windows->rank, StreamBatchMemOp, run->stream.handle, args->count,
                     operations, 0);
}

static weft_status launch_waits(const struct op_run *run)
{
    struct weft_rma_args args = weft_gpu_rma_args(run->windows);

    args.count = (uint32_t)run->count;
    memcpy(args.of, run->ops, run->count * sizeof *run->ops);
    if (run->gpu->limits.uses_stream_waits &&
        weft_stream_order_allows_waits(run->gpu, &run->stream))
        WEFT_TRY(wait_in_stream(run, &args));
    return launch(run, run->gpu->device->wait, 1, WEFT_TEAM_THREADS, &args);
}

static weft_status launch_in_order(const struct op_run *run)
{
    WEFT_TRY(weft_stream_order_before(run->gpu, &run->stream));
    for (size_t i = 0; i < run->count; i++) {
        struct weft_net_buffer *source = run->put_refs[i].source;

        if (source)
            weft_stream_order_keep_buffers(
                run->gpu, &run->stream,
                &(struct weft_work){.net_buffers = &source, .net_buffer_count = 1});
    }
    weft_rma_proxy_wake(run->windows);
    atomic_store(&run->gpu->claim.may_wait_for_ever, true);
    /* Even a launch that fails may leave earlier kernels running, which teardown must wait for. */
    weft_status status = run->ops->waits ? launch_waits(run) : launch_puts(run);
    if (status == WEFT_OK || !run->stream.capturing)
        WEFT_TRY(weft_stream_order_after(run->gpu, &run->stream));
    return status;
}

/* Counts the signals with `like`'s index that `ops` send to `peer`, or if `waited`, await. */
static uint64_t count_signals(const struct weft_rma_op *ops, size_t count, int peer,
                              const struct weft_rma_op *like, bool waited)
{
    uint64_t total = 0;

    for (const struct weft_rma_op *op = ops; op < ops + count; op++)
        if (op->peer == peer && op->signal == like->signal)
            total += waited ? op->waits : !op->waits;
    return total;
}

/* The first peer whose signal these waits still lack, or -1. Call only while the rank is idle. */
static int find_missing(const struct op_run *run)
{
    const struct weft_windows *windows = run->windows;

    for (size_t i = 0; i < run->count; i++) {
        const struct weft_rma_op *wait = &run->ops[i];
        const struct weft_counter *counter = weft_signal_table_counter(
            windows->signal_table, windows->signals, wait->peer, wait->signal);
        uint64_t waits = count_signals(run->ops, i + 1, wait->peer, wait, true);

        if (!weft_count_reached(__atomic_load_n(&counter->raised, __ATOMIC_RELAXED),
                                counter->awaited + (uint32_t)waits))
            return wait->peer;
    }
    return -1;
}

static bool is_colocated(const struct weft_cursor *a, const struct weft_cursor *b)
{
    return a != b && b->batch->windows->params.gpu &&
           a->batch->windows->params.gpu->colocated == b->batch->windows->params.gpu->colocated;
}

/* Whether `colocated` has yet to launch a signal of this group that the run waits for. */
static bool is_owed(const struct weft_cursor *cursor, const struct op_run *run,
                    const struct weft_cursor *colocated)
{
    int own = run->windows->rank, peer = colocated->batch->windows->rank;

    for (size_t i = 0; i < run->count; i++) {
        const struct weft_rma_op *wait = &run->ops[i];
        uint64_t taken = count_signals(cursor->ops, cursor->next + i + 1, peer, wait, true);
        uint64_t given = count_signals(colocated->ops, colocated->batch->count, own, wait, false);

        if (wait->peer == peer && count_signals(colocated->ops, colocated->next, own, wait, false) <
                                      weft_min(taken, given))
            return true;
    }
    return false;
}

/* Makes captured waits depend on a co-located rank's calls, as graph branches may share a queue. */
static weft_status order_after(const struct op_run *run, const struct weft_cursor *colocated)
{
    int rank = run->windows->rank;
    struct weft_stream theirs;

    if (colocated->next == 0)
        return WEFT_OK;
    WEFT_TRY(
        weft_stream_inspect(rank, colocated->batch->calls[colocated->next - 1].stream, &theirs));
    if (!theirs.capturing || theirs.id != run->stream.id || theirs.handle == run->stream.handle)
        return WEFT_OK;
    return weft_stream_wait_for_stream(run->gpu, run->stream.handle, theirs.handle);
}

static weft_status try_run(struct weft_cursor *cursor, struct op_run *run,
                           const struct weft_cursor *all, size_t count, bool forced)
{
    bool shares_queue = run->ops->waits && run->windows->params.has_colocated;

    WEFT_TRY(weft_stream_inspect(run->windows->rank, run->stream.handle, &run->stream));
    weft_pacing_note_stream(&run->gpu->pacing, &run->stream);
    cursor->awaits = -1;
    if (shares_queue && !run->stream.capturing &&
        (weft_gpu_is_busy(run->gpu) || (cursor->awaits = find_missing(run)) >= 0))
        return WEFT_OK;
    for (size_t i = 0; shares_queue && run->stream.capturing && i < count; i++) {
        if (!is_colocated(cursor, &all[i]))
            continue;
        if (!forced && is_owed(cursor, run, &all[i]))
            return WEFT_OK;
        WEFT_TRY(order_after(run, &all[i]));
    }
    *cursor->batch->started = true;
    cursor->next += run->count;
    return launch_in_order(run);
}

weft_status weft_gpu_rma_step(struct weft_cursor *cursor, const struct weft_cursor *all,
                              size_t count, bool forced, bool *moved)
{
    struct weft_windows *windows = cursor->batch->windows;
    const struct weft_one_sided *calls = &cursor->batch->calls[cursor->next];
    size_t first = cursor->next, most = weft_min(cursor->batch->count - first, WEFT_LAUNCH_RMA_OPS);
    struct op_run run = {.windows = windows,
                         .gpu = windows->params.gpu,
                         .stream = {.handle = calls->stream},
                         .ops = &cursor->ops[first],
                         .put_refs = &cursor->put_refs[first],
                         .count = 1};
    CUstreamCaptureMode saved;

    while (run.count < most && calls[run.count].stream == calls->stream &&
           !run.ops[run.count].waits == !run.ops->waits)
        run.count++;
    weft_quiescence_prevent();
    weft_status status = weft_device_enter(windows->rank, run.gpu->device, &saved);
    if (status == WEFT_OK) {
        status = try_run(cursor, &run, all, count, forced);
        weft_device_leave(saved);
    }
    weft_quiescence_allow();
    *moved |= cursor->next != first;
    return status;
}
