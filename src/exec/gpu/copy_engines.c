#include "exec/gpu/copy_engines.h"

#include "base/environment.h"
#include "format/rma.h"
#include "plan/schedule.h"
#include "recorder/launch_log.h"

#include <stdlib.h>

/* The most blocks for a reduction or copy kernel. More would wait longer for free SMs. */
#define MOST_BLOCKS 16

/* A group's P2P ops get a stream of their own. They borrow an event while no plan is using it. */
#define P2P_STREAM WEFT_ENGINE_STREAMS
#define P2P_EVENT 0

/* P2P ops run beside the plans, so their work list goes after the plans' in the rank's table. */
#define P2P_TABLE_AT (WEFT_TABLE_BYTES - WEFT_INTERNAL_TABLE_BYTES)
_Static_assert(sizeof(struct weft_block_range) + WEFT_LAUNCH_MAX_PLANS * sizeof(struct weft_plan) <=
                   P2P_TABLE_AT,
               "the most plans fit before it");

/* CUDA's default number of hardware queues, for kernels and for copies. */
#define USUAL_QUEUES 8

static bool limits_queues(const char *variable)
{
    const char *text = weft_getenv(variable);
    long queues = text ? strtol(text, NULL, 10) : 0;

    return queues > 0 && queues < USUAL_QUEUES;
}

const char *weft_engines_reserve(struct weft_gpu *gpu)
{
    struct weft_gpu *nobody = NULL;

    if (limits_queues("CUDA_DEVICE_MAX_CONNECTIONS"))
        return "CUDA_DEVICE_MAX_CONNECTIONS is below 8";
    if (limits_queues("CUDA_DEVICE_MAX_COPY_CONNECTIONS"))
        return "CUDA_DEVICE_MAX_COPY_CONNECTIONS is below 8";
    if (!atomic_compare_exchange_strong(&gpu->device->engine_user, &nobody, gpu))
        return "another communicator of this process uses them";
    return NULL;
}

void weft_engines_unreserve(struct weft_gpu *gpu)
{
    struct weft_gpu *user = gpu;

    atomic_compare_exchange_strong(&gpu->device->engine_user, &user, NULL);
}

weft_status weft_engines_create(struct weft_gpu *gpu, char *scratch)
{
    struct weft_engines *engines = &gpu->engines;
    int rank = gpu->connections->rank;

    for (int i = WEFT_ENGINE_SEND; i <= P2P_STREAM; i++)
        WEFT_TRY(WEFT_CUDA(rank, StreamCreate, &engines->streams[i], CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < WEFT_ENGINE_EVENTS; i++)
        WEFT_TRY(WEFT_CUDA(rank, EventCreate, &engines->events[i], CU_EVENT_DISABLE_TIMING));
    engines->scratch = scratch;
    return WEFT_OK;
}

void weft_engines_destroy(const struct weft_gpu *gpu)
{
    const struct weft_engines *engines = &gpu->engines;

    for (int i = WEFT_ENGINE_SEND; i <= P2P_STREAM && engines->streams[i]; i++)
        weft_cuda.StreamDestroy(engines->streams[i]);
    for (int i = 0; i < WEFT_ENGINE_EVENTS && engines->events[i]; i++)
        weft_cuda.EventDestroy(engines->events[i]);
    if (engines->scratch && gpu->connections->inbox->host_flags->engines.finished)
        weft_log_info(gpu->connections->rank, "copy engines carried %u collectives",
                      gpu->connections->inbox->host_flags->engines.finished);
}

weft_status weft_engines_check_suspend(const struct weft_gpu *gpu)
{
    if (!gpu->engines.was_captured || !gpu->connections->inbox->params.in_gpu_memory ||
        !atomic_load(&gpu->claim.graphs))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_USAGE, gpu->dev_comm.rank,
                     "cannot suspend: with WEFT_COPY_ENGINES=1, a graph copies through the memory "
                     "that would be freed; destroy the communicator's graphs first");
}

/*
 * Under capture our own streams are not used, since each would be tied to the graph until the
 * capture ends. All nodes are captured on the call's stream instead, and a branch stands for each
 * of ours: it holds the nodes on which that stream's next node must depend.
 */
struct branch {
    CUgraphNode tips[1 + WEFT_ENGINE_EVENTS];
    size_t count; /* 0 until the first node, which then depends on the program's last nodes */
};

struct run {
    const struct weft_launch *launch;
    struct weft_gpu *gpu;
    int rank, nranks;
    struct branch branches[WEFT_ENGINE_STREAMS + 1];
    CUgraphNode recorded[WEFT_ENGINE_EVENTS];
    struct weft_engine_args args; /* for the kernels at the current plan's entry and exit */
    bool has_gpu_buffers; /* that plan's buffers are in GPU memory, so copy engines can serve */
};

static CUstream handle_of(const struct run *run, int stream)
{
    return run->launch->captured || stream == WEFT_ENGINE_CALL ? run->launch->stream
                                                               : run->gpu->engines.streams[stream];
}

/* Under capture, these make the node captured between them the next in the branch of `stream`. */
static weft_status begin_work(struct run *run, int stream)
{
    struct branch *branch = &run->branches[stream];

    if (branch->count == 0)
        return WEFT_OK;
    return WEFT_CUDA(run->rank, StreamUpdateCaptureDependencies, run->launch->stream, branch->tips,
                     branch->count, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static weft_status end_work(struct run *run, int stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    const CUgraphNode *tips = NULL;
    size_t count = 0;

    if (!run->launch->captured)
        return WEFT_OK;
    WEFT_TRY(WEFT_CUDA(run->rank, StreamGetCaptureInfo, run->launch->stream, &status, &id, &graph,
                       &tips, &count));
    if (count != 1)
        return weft_fail(WEFT_ERR_USAGE, run->rank, "the stream's capture changed during the call");
    run->branches[stream] = (struct branch){{tips[0]}, 1};
    return WEFT_OK;
}

static weft_status record_event(void *context, int stream, int event)
{
    struct run *run = context;

    if (!run->launch->captured)
        return WEFT_CUDA(run->rank, EventRecord, run->gpu->engines.events[event],
                         handle_of(run, stream));
    run->recorded[event] = run->branches[stream].tips[0];
    return WEFT_OK;
}

static weft_status wait_for_event(void *context, int stream, int event)
{
    struct run *run = context;
    struct branch *branch = &run->branches[stream];

    if (!run->launch->captured)
        return WEFT_CUDA(run->rank, StreamWaitEvent, handle_of(run, stream),
                         run->gpu->engines.events[event], 0);
    branch->tips[branch->count++] = run->recorded[event];
    return WEFT_OK;
}

static weft_status launch_kernel(struct run *run, int stream, CUfunction kernel, uint64_t blocks,
                                 unsigned threads, void *args)
{
    int most = run->launch->batches->work.most_blocks;

    blocks = weft_min(weft_min(blocks, (uint64_t)run->gpu->limits.blocks),
                      most && most < MOST_BLOCKS ? (uint64_t)most : MOST_BLOCKS);
    WEFT_TRY(begin_work(run, stream));
    WEFT_TRY(weft_device_launch_urgent(
        run->rank, run->gpu->device, kernel,
        (struct weft_grid){.blocks = (unsigned)blocks, .threads = threads}, handle_of(run, stream),
        args));
    return end_work(run, stream);
}

/*
 * Enqueues a copy, usually as a memcpy. Our own kernel does a copy within the GPU, which the driver
 * would run on SMs at only the stream's priority. It also does those of a call with host buffers,
 * since a host-to-host memcpy would block this thread.
 */
static weft_status copy(void *context, int stream, char *to, const char *from, uint64_t bytes)
{
    struct run *run = context;
    struct weft_copy_args args = {run->gpu->dev_comm.abort_latch, from, to, bytes};

    if (stream == WEFT_ENGINE_CALL || !run->has_gpu_buffers)
        return launch_kernel(run, stream, run->gpu->device->copy,
                             weft_divide_up(bytes, WEFT_COPY_TILE), WEFT_TEAM_THREADS, &args);
    WEFT_TRY(begin_work(run, stream));
    WEFT_TRY(WEFT_CUDA(run->rank, MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes,
                       handle_of(run, stream)));
    return end_work(run, stream);
}

static weft_status reduce(void *context, char *to, const char *const *from, uint32_t bytes)
{
    struct run *run = context;
    struct weft_engine_reduce_args args = {.scalars = run->args.flags[run->rank]->scalars,
                                           .bytes = bytes,
                                           .ranks = (uint8_t)run->nranks,
                                           .datatype = run->args.plan.datatype,
                                           .op = run->args.plan.op};

    args.to = to;
    for (int rank = 0; rank < run->nranks; rank++)
        args.from[rank] = from[rank];
    return launch_kernel(run, WEFT_ENGINE_CALL, run->gpu->device->engines_reduce,
                         weft_divide_up(bytes, WEFT_COPY_TILE), WEFT_ENGINE_REDUCE_THREADS, &args);
}

/* A stream operation that sets `word` to 1. The driver puts a system-scope fence before it. */
static CUstreamBatchMemOpParams raise_word(const uint32_t *word)
{
    return (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                                                     .address = (CUdeviceptr)word,
                                                     .value = 1}};
}

static weft_status add_operations(struct run *run, CUstreamBatchMemOpParams *operations,
                                  unsigned count)
{
    WEFT_TRY(begin_work(run, WEFT_ENGINE_CALL));
    WEFT_TRY(WEFT_CUDA(run->rank, StreamBatchMemOp, run->launch->stream, count, operations, 0));
    return end_work(run, WEFT_ENGINE_CALL);
}

static weft_status barrier(void *context, uint32_t index)
{
    struct run *run = context;
    const struct weft_device *device = run->gpu->device;
    CUstreamBatchMemOpParams operations[2 * WEFT_ENGINE_RANKS];
    unsigned count = 0;

    if (index == WEFT_ENGINE_ENTRY)
        WEFT_TRY(launch_kernel(run, WEFT_ENGINE_CALL, device->engines_enter, 1, WEFT_TEAM_THREADS,
                               &run->args));
    if (index == WEFT_ENGINE_EXIT)
        WEFT_TRY(launch_kernel(run, WEFT_ENGINE_CALL, device->engines_leave, 1, WEFT_ENGINE_RANKS,
                               &run->args));
    for (int peer = 0; peer < run->nranks && index >= WEFT_ENGINE_FIRST_ROUND; peer++)
        if (peer != run->rank)
            operations[count++] = raise_word(&run->args.flags[peer]->reached[index][run->rank]);
    for (int peer = 0; peer < run->nranks; peer++)
        if (peer != run->rank)
            operations[count++] =
                weft_cuda_wait_for_doorbell(&run->args.flags[run->rank]->reached[index][peer]);
    return add_operations(run, operations, count);
}

/* NULL counts as GPU memory: a rank passes it for a buffer that the call does not use. */
static bool is_gpu_buffer(const void *at)
{
    unsigned type = 0;

    return !at || (weft_cuda.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                 (CUdeviceptr)at) == CUDA_SUCCESS &&
                   type == CU_MEMORYTYPE_DEVICE);
}

static weft_status run_plan(struct run *run, const struct weft_plan *plan)
{
    static const struct weft_engine_callbacks callbacks = {copy, reduce, barrier, record_event,
                                                           wait_for_event};
    const struct weft_connections *connections = run->gpu->connections;
    uint32_t slots_at = connections->layout.protocols[WEFT_PROTOCOL_SIMPLE].slots_at;
    struct weft_engine_memory memory = {.scratch = run->gpu->engines.scratch};

    for (int peer = 0; peer < run->nranks; peer++)
        if (peer != run->rank) {
            memory.own_slots[peer] = connections->inbox->peers[peer].in + slots_at;
            memory.peer_slots[peer] = connections->inbox->peers[peer].out + slots_at;
        }
    /* The CPU numbers calls by counting them, so it must count this one. Graph replays end that. */
    if (!run->gpu->order.captured) {
        weft_launch_log_add(connections->launch_log, plan, 0);
        weft_launch_log_count_launch(connections->launch_log, 1);
    }
    run->gpu->engines.was_captured |= run->launch->captured;
    run->args.plan = *plan;
    run->has_gpu_buffers = is_gpu_buffer(plan->input) && is_gpu_buffer(plan->output);
    return weft_engines_schedule(&connections->layout, run->rank, plan, &memory, &callbacks, run);
}

/* Launches `count` plans from `first` on, or on P2P_STREAM the P2P ops, as kernels. */
static weft_status run_in_kernels(struct run *run, int stream, size_t first, size_t count,
                                  weft_kernel_launcher *launch_kernels, bool may_wait)
{
    struct weft_gpu_batch batch = *run->launch->batches;
    struct weft_launch part = *run->launch;

    if (batch.work.p2p_op_count)
        part.budget.blocks = part.budget.waiting_blocks /= 2;
    if (stream == P2P_STREAM)
        part.table += P2P_TABLE_AT / sizeof *part.table;
    else
        batch.work.p2p_op_count = 0;
    batch.work.plans += first;
    batch.work.plan_count = count;
    batch.work.parallel = NULL;
    part.batches = &batch;
    part.stream = handle_of(run, stream);
    WEFT_TRY(begin_work(run, stream));
    WEFT_TRY(launch_kernels(&part, may_wait));
    return end_work(run, stream);
}

/* Under capture, adds a node with no effect, at which the graph's branches can fork or join. */
static weft_status add_empty_node(struct run *run)
{
    CUstreamBatchMemOpParams write =
        raise_word(&run->args.flags[run->rank]->reached[WEFT_ENGINE_ENTRY][run->rank]);

    return run->launch->captured ? add_operations(run, &write, 1) : WEFT_OK;
}

static weft_status make_follow(struct run *run, int waiter, int other)
{
    WEFT_TRY(record_event(run, other, P2P_EVENT));
    return wait_for_event(run, waiter, P2P_EVENT);
}

/*
 * The kernel of the P2P ops is launched before any stream wait, and waited for after the last. It
 * thus runs beside the collectives even if the two streams share a hardware queue.
 */
static weft_status run_group(struct run *run, weft_kernel_launcher *launch_kernels, bool may_wait)
{
    const struct weft_work *work = &run->launch->batches->work;

    if (work->p2p_op_count) {
        WEFT_TRY(add_empty_node(run));
        WEFT_TRY(make_follow(run, P2P_STREAM, WEFT_ENGINE_CALL));
        WEFT_TRY(run_in_kernels(run, P2P_STREAM, 0, 0, launch_kernels, false));
    }
    for (size_t first = 0, end = 0; first < work->plan_count; first = ++end) {
        while (end < work->plan_count && work->plans[end].protocol != WEFT_PROTOCOL_ENGINES)
            end++;
        if (end > first)
            WEFT_TRY(run_in_kernels(run, WEFT_ENGINE_CALL, first, end - first, launch_kernels,
                                    may_wait));
        if (end < work->plan_count)
            WEFT_TRY(run_plan(run, &work->plans[end]));
    }
    if (!work->p2p_op_count)
        return WEFT_OK;
    WEFT_TRY(make_follow(run, WEFT_ENGINE_CALL, P2P_STREAM));
    return add_empty_node(run);
}

weft_status weft_engines_launch(const struct weft_launch *launch, bool may_wait,
                                weft_kernel_launcher *launch_kernels)
{
    struct weft_gpu *gpu = launch->batches->gpu;
    struct run run = {.launch = launch,
                      .gpu = gpu,
                      .rank = gpu->dev_comm.rank,
                      .nranks = gpu->dev_comm.route.nranks,
                      .args.dev_comm = gpu->dev_comm};

    for (int rank = 0; rank < run.nranks; rank++)
        run.args.flags[rank] = &(rank == run.rank ? gpu->dev_comm.host_flags
                                                  : gpu->connections->inbox->peers[rank].host_flags)
                                    ->engines;
    weft_status status = run_group(&run, launch_kernels, may_wait);

    /* Teardown waits only for the call's stream, so after a failure that one waits for ours. */
    for (int i = WEFT_ENGINE_SEND; status != WEFT_OK && !launch->captured && i <= P2P_STREAM; i++)
        make_follow(&run, WEFT_ENGINE_CALL, i);
    return status;
}
