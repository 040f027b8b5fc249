#include "exec/gpu/lifecycle.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/sizes.h"
#include "exec/gpu/background_call.h"
#include "exec/gpu/colocated.h"
#include "exec/gpu/copy_engines.h"
#include "exec/gpu/gate.h"
#include "exec/gpu/quiescence.h"
#include "exec/gpu/sm_budget.h"
#include "memory/gpu_region.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Init's test write may take this long, unless WEFT_TIMEOUT is set: other kernels can delay it. */
#define PROBE_TIMEOUT_S 300
#define PROBE_SPIN_NS (5 * WEFT_NS_PER_MS)
#define PROBE_POLL_NS 50000

/* CUDA's remote memory sync domain helps only stores that leave the GPU, so not on a shared GPU. */
static bool wants_remote_domain(const struct weft_gpu *gpu)
{
    int64_t chosen = weft_config_number(WEFT_SETTING_SYNC_DOMAIN);

    if (chosen >= 0)
        return chosen;
    return gpu->connections->route.nranks > 1 && gpu->limits.ranks == 1 &&
           !gpu->limits.is_time_sliced;
}

weft_status weft_gpu_allocate(struct weft_gpu *gpu)
{
    int rank = gpu->connections->rank;
    size_t state_bytes = weft_connections_state_bytes(gpu->connections);
    size_t bytes = state_bytes + WEFT_TABLE_BYTES + WEFT_INTERNAL_TABLE_BYTES;
    size_t scratch_bytes = gpu->connections->layout.engines ? WEFT_ENGINE_SCRATCH_BYTES : 0;

    pthread_mutex_init(&gpu->buffer_refs_lock, NULL);
    WEFT_TRY(weft_connections_add_recorder(gpu->connections));
    WEFT_TRY(weft_gpu_region_create(rank, gpu->device, bytes + scratch_bytes, &gpu->state));
    gpu->table = (uint32_t *)(gpu->state->base + state_bytes);
    gpu->internal_table = (uint32_t *)(gpu->state->base + state_bytes + WEFT_TABLE_BYTES);
    WEFT_TRY(WEFT_CUDA(rank, StreamCreate, &gpu->internal_stream, CU_STREAM_NON_BLOCKING));
    WEFT_TRY(WEFT_CUDA(rank, EventCreate, &gpu->scratch_event, CU_EVENT_DISABLE_TIMING));
    WEFT_TRY(WEFT_CUDA(rank, EventCreate, &gpu->order.done, CU_EVENT_DISABLE_TIMING));
    if (gpu->limits.is_paced)
        WEFT_TRY(WEFT_CUDA(rank, EventCreate, &gpu->pacing.last_wait, CU_EVENT_DISABLE_TIMING));
    if (scratch_bytes)
        WEFT_TRY(weft_engines_create(gpu, gpu->state->base + gpu->state->bytes - scratch_bytes));
    if (wants_remote_domain(gpu))
        weft_device_use_remote_domain(gpu->device);
    weft_gate_prepare(gpu);
    weft_quiescence_add_rank(gpu);
    return WEFT_OK;
}

/* Waits for init's test kernel. After a timeout, `done` keeps its memory from being freed early. */
static weft_status await_probe(const struct weft_gpu *gpu)
{
    const atomic_uint *cancel = gpu->connections->inbox->params.cancel;
    int64_t seconds = weft_config_number(WEFT_SETTING_TIMEOUT), start = weft_now_ns();
    int rank = gpu->connections->rank;
    CUresult result = CUDA_SUCCESS;

    seconds = seconds ? seconds : PROBE_TIMEOUT_S;
    WEFT_TRY(WEFT_CUDA(rank, EventRecord, gpu->order.done, gpu->internal_stream));
    while ((result = weft_cuda.EventQuery(gpu->order.done)) == CUDA_ERROR_NOT_READY) {
        int64_t waited_ns = weft_now_ns() - start;

        if (cancel && atomic_load(cancel))
            return weft_fail(WEFT_ERR_USAGE, rank, "init was aborted while it waited for its GPU");
        if (waited_ns >= seconds * WEFT_NS_PER_S)
            return weft_fail(WEFT_ERR_TIMEOUT, rank,
                             "the test write from GPU %d to its peers has not ended after %lld s: "
                             "either other work is blocking that GPU, or peer access hangs, which "
                             "NCCL_P2P_DISABLE=1 avoids (WEFT_TIMEOUT sets this limit)",
                             gpu->device->ordinal, (long long)seconds);
        if (waited_ns < PROBE_SPIN_NS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = PROBE_POLL_NS}, NULL);
    }
    return weft_cuda_check(rank, "EventQuery", result);
}

weft_status weft_gpu_prepare(struct weft_gpu *gpu, enum weft_prepare_phase phase,
                             uint32_t first_epoch, uint64_t probe)
{
    struct weft_connections *connections = gpu->connections;
    struct weft_grid grid = {.blocks = (unsigned)weft_max(connections->route.nranks,
                                                          (uint64_t)connections->neighbours.count),
                             .threads = WEFT_TEAM_THREADS};

    if (phase == WEFT_PREPARE_RESET) {
        WEFT_TRY(weft_connections_dev_comm(connections, gpu->state->base, &gpu->dev_comm));
        WEFT_TRY(WEFT_CUDA(connections->rank, MemcpyHtoDAsync, (CUdeviceptr)gpu->state->base,
                           connections->tables, connections->table_bytes, gpu->internal_stream));
        WEFT_TRY(WEFT_CUDA(connections->rank, MemsetD8Async, (CUdeviceptr)connections->gate_counts,
                           0, weft_connections_gate_bytes(connections), gpu->internal_stream));
    }
    struct weft_prepare_args args = {
        .dev_comm = gpu->dev_comm, .phase = phase, .first_epoch = first_epoch, .probe = probe};
    WEFT_TRY(weft_device_launch(connections->rank, gpu->device->prepare, grid, gpu->internal_stream,
                                &args));
    return await_probe(gpu);
}

static weft_status upload_links(struct weft_gpu *gpu, const char *tables, bool abort_latch)
{
    int rank = gpu->dev_comm.rank;

    WEFT_TRY(WEFT_CUDA(rank, MemcpyHtoDAsync, (CUdeviceptr)gpu->state->base, tables,
                       gpu->connections->table_bytes, gpu->internal_stream));
    WEFT_TRY(WEFT_CUDA(rank, MemsetD8Async, (CUdeviceptr)gpu->dev_comm.abort_latch, abort_latch, 1,
                       gpu->internal_stream));
    return WEFT_CUDA(rank, StreamSynchronize, gpu->internal_stream);
}

/*
 * Suspend frees the inboxes, but a graph may still be replayed. So this points every local link in
 * `tables` at `internal_table`, the buffer for the internal stream's work lists. No graph uses that
 * buffer, and nothing else is launched while the rank is suspended.
 */
static void redirect_links(const struct weft_gpu *gpu, char *tables)
{
    for (int protocol = 0; protocol < WEFT_PROTOCOL_COUNT; protocol++) {
        const struct weft_links *links = &gpu->dev_comm.protocols[protocol];
        struct weft_link *link =
            (struct weft_link *)(tables + ((const char *)links->of - gpu->state->base));

        for (uint32_t i = 0; i < links->count; i++, link++) {
            if (link->remote || !link->in_flags)
                continue;
            link->in_flags = link->out_flags = (struct weft_fifo_flags *)gpu->internal_table;
            link->in_slots = link->out_slots = (char *)gpu->internal_table;
            link->slot_bytes = 0;
        }
    }
}

weft_status weft_gpu_suspend(struct weft_gpu *gpu)
{
    struct weft_connections *connections = gpu->connections;

    if (connections->route.nranks == 1)
        return WEFT_OK;
    WEFT_TRY(weft_engines_check_suspend(gpu));
    char *tables = malloc(connections->table_bytes);
    if (!tables)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    memcpy(tables, connections->tables, connections->table_bytes);
    redirect_links(gpu, tables);
    __atomic_store_n(&connections->inbox->host_flags->suspension, WEFT_SUSPENDED, __ATOMIC_RELAXED);
    weft_status status = upload_links(gpu, tables, true);
    free(tables);
    return status;
}

weft_status weft_gpu_resume(struct weft_gpu *gpu)
{
    uint32_t *suspension = &gpu->connections->inbox->host_flags->suspension,
             suspended = WEFT_SUSPENDED;

    /*
     * If a graph was replayed during the suspension, `abort_latch` stays set so that kernels do
     * nothing, and the monitor reports the error.
     */
    if (__atomic_load_n(suspension, __ATOMIC_RELAXED) != WEFT_SUSPENDED)
        return WEFT_OK;
    WEFT_TRY(upload_links(gpu, gpu->connections->tables, false));
    __atomic_compare_exchange_n(suspension, &suspended, WEFT_NOT_SUSPENDED, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
    return WEFT_OK;
}

/*
 * Copies from the GPU the entries of calls that kernels did not write to the flight recorder. It
 * runs on a thread and a stream of its own, since other GPU work could block either.
 */
static bool copy_gpu_calls(void *argument)
{
    struct weft_gpu *gpu = argument;
    struct weft_recorder *recorder = gpu->connections->recorder;
    CUstreamCaptureMode saved;
    CUstream stream = NULL;

    if (weft_device_enter_quietly(gpu->device, &saved)) {
        if (weft_cuda.StreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
            weft_cuda.MemcpyDtoHAsync(recorder->gpu_calls,
                                      (CUdeviceptr)weft_gpu_calls(&gpu->dev_comm),
                                      sizeof recorder->gpu_calls, stream);
            weft_cuda.StreamSynchronize(stream);
            weft_cuda.StreamDestroy(stream);
        }
        weft_device_leave(saved);
    }
    weft_gpu_release(gpu);
    return true;
}

bool weft_gpu_refresh_recorder(struct weft_gpu *gpu)
{
    if (!gpu || gpu->connections->layout.exec_mode != WEFT_EXEC_CONCURRENT)
        return false;
    atomic_fetch_add(&gpu->references, 1);
    weft_background_call_start(copy_gpu_calls, gpu);
    return true;
}

struct deferred_refs {
    struct weft_gpu *gpu;
    struct weft_buffer_refs refs;
};

static bool try_release_refs(void *argument)
{
    struct deferred_refs *deferred = argument;

    if (weft_gpu_is_busy(deferred->gpu))
        return false;
    weft_buffer_refs_release(&deferred->refs);
    weft_gpu_release(deferred->gpu);
    free(deferred);
    return true;
}

void weft_gpu_release_buffers(struct weft_gpu *gpu)
{
    pthread_mutex_lock(&gpu->buffer_refs_lock);
    bool has_refs = gpu->buffer_refs.exports.count || gpu->buffer_refs.net_buffers.count;
    struct deferred_refs *deferred = has_refs ? malloc(sizeof *deferred) : NULL;
    if (deferred) {
        *deferred = (struct deferred_refs){gpu, gpu->buffer_refs};
        gpu->buffer_refs = (struct weft_buffer_refs){0};
    }
    pthread_mutex_unlock(&gpu->buffer_refs_lock);
    if (!deferred)
        return;
    atomic_fetch_add(&gpu->references, 1);
    weft_background_call_start(try_release_refs, deferred);
}

void weft_gpu_free_destroyed_graphs(struct weft_gpu *gpu)
{
    for (struct weft_graph **link = &gpu->order.graphs; *link;) {
        struct weft_graph *graph = *link;

        if (atomic_load(&graph->is_destroyed)) {
            *link = graph->next;
            free(graph);
        } else {
            link = &graph->next;
        }
    }
}

/*
 * Frees the rank, or returns false if the process still has GPU work in flight. Unpinning would
 * wait for that work, which might also still use this memory.
 */
static bool try_free(void *argument)
{
    struct weft_gpu *gpu = argument;
    CUstreamCaptureMode saved;
    if (!weft_quiescence_begin())
        return false;
    weft_quiescence_remove_rank(gpu);
    weft_sm_budget_remove_rank(gpu);
    weft_buffer_refs_release(&gpu->buffer_refs);
    bool entered = weft_device_enter_quietly(gpu->device, &saved);
    if (entered && gpu->order.done)
        weft_cuda.EventDestroy(gpu->order.done);
    if (entered && gpu->pacing.last_wait)
        weft_cuda.EventDestroy(gpu->pacing.last_wait);
    if (entered && gpu->scratch_event)
        weft_cuda.EventDestroy(gpu->scratch_event);
    if (entered && gpu->internal_stream)
        weft_cuda.StreamDestroy(gpu->internal_stream);
    if (entered)
        weft_engines_destroy(gpu);
    weft_region_release(gpu->state);
    weft_connections_destroy(gpu->connections);
    if (entered)
        weft_device_leave(saved);
    weft_quiescence_end();
    weft_gpu_free_destroyed_graphs(gpu);
    weft_colocated_release(gpu->colocated);
    free(gpu);
    return true;
}

void weft_gpu_release(struct weft_gpu *gpu)
{
    if (atomic_fetch_sub(&gpu->references, 1) == 1)
        weft_background_call_start(try_free, gpu);
}
