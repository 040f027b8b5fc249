/* The GPU executor's row in the table of executors. Its work is done in exec/gpu. */
#include "base/config.h"
#include "comm/group/rank_work.h"
#include "comm/init/setup.h"
#include "exec/gpu/colocated.h"
#include "exec/gpu/copy_engines.h"
#include "exec/gpu/enqueue.h"
#include "exec/gpu/gate.h"
#include "exec/gpu/lifecycle.h"
#include "exec/gpu/quiescence.h"
#include "profiler/batch.h"

#include <stdio.h>
#include <stdlib.h>

static bool create(struct weft_comm *comm)
{
    comm->gpu = malloc(sizeof *comm->gpu);
    if (comm->gpu)
        *comm->gpu = (struct weft_gpu){
            .references = 1, .device = comm->device, .connections = comm->connections};
    return comm->gpu;
}

static void destroy(struct weft_comm *comm)
{
    weft_gate_turn_off(comm->gpu);
    weft_colocated_leave(comm->gpu);
    weft_engines_unreserve(comm->gpu);
    weft_gpu_release(comm->gpu);
}

static weft_status join_colocated(const struct weft_setup *setup)
{
    const struct weft_comm *comm = setup->comm;
    int colocated[WEFT_MAX_LOCAL_RANKS];
    size_t count = 0;

    for (int rank = 0; rank < comm->nranks; rank++) {
        if (!weft_ranks_are_colocated(&setup->peers, comm->rank, rank))
            continue;
        if (count == WEFT_MAX_LOCAL_RANKS)
            return weft_fail(WEFT_ERR_USAGE, comm->rank,
                             "at most %d ranks may share a process and a GPU",
                             WEFT_MAX_LOCAL_RANKS);
        colocated[count++] = rank;
    }
    return weft_colocated_join(comm->gpu, &setup->instance, colocated, count);
}

/* As in NCCL, NCCL_GRAPH_MIXING_SUPPORT overrides the config and NCCL_GRAPH_STREAM_ORDERING. */
static bool orders_graphs(const struct weft_comm *comm)
{
    int64_t mixing = weft_config_number(WEFT_SETTING_GRAPH_MIXING);

    if (mixing >= 0)
        return mixing;
    return !comm->options.orders_own_graphs && weft_config_number(WEFT_SETTING_GRAPH_ORDERING);
}

static weft_status connect_gpu(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;

    comm->gpu->limits = weft_gpu_limits_of(&setup->peers, comm->rank);
    comm->gpu->limits.is_paced = comm->gpu->limits.is_time_sliced && !comm->options.nonblocking &&
                                 weft_config_number(WEFT_SETTING_PACING);
    comm->gpu->limits.orders_graphs = orders_graphs(comm);
    WEFT_TRY(weft_device_load(comm->rank, comm->device));
    WEFT_TRY(weft_setup_links(setup));
    WEFT_TRY(weft_gpu_allocate(comm->gpu));
    comm->copy_stream = comm->gpu->internal_stream;
    comm->keeps_stream_order = comm->gpu->limits.ranks == comm->gpu->limits.processes;
    WEFT_TRY(join_colocated(setup));
    WEFT_TRY(weft_setup_probe(setup));
    return weft_setup_registration(setup);
}

static weft_status count_unread(struct weft_comm *comm, uint32_t *surplus)
{
    struct weft_gpu *gpu = comm->gpu;
    int rank = gpu->connections->rank;
    size_t bytes = weft_connections_state_bytes(gpu->connections);

    WEFT_TRY(weft_gpu_drain(gpu));
    if (weft_gpu_hides_replays(gpu))
        WEFT_TRY(weft_cuda_check(rank, "CtxSynchronize", weft_cuda.CtxSynchronize()));
    char *copy = malloc(bytes);
    if (!copy)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    weft_status status = WEFT_CUDA(rank, MemcpyDtoHAsync, copy, (CUdeviceptr)gpu->state->base,
                                   bytes, gpu->internal_stream);
    if (status == WEFT_OK)
        status = WEFT_CUDA(rank, StreamSynchronize, gpu->internal_stream);
    if (status == WEFT_OK)
        *surplus = weft_count_unread(&gpu->dev_comm, gpu->state->base, copy);
    free(copy);
    return status;
}

static weft_status suspend(struct weft_comm *comm)
{
    return weft_gpu_suspend(comm->gpu);
}

static weft_status resume(struct weft_comm *comm)
{
    return weft_gpu_resume(comm->gpu);
}

static weft_status run(struct weft_rank_work *entries, size_t count)
{
    struct weft_gpu_request one, *requests = count == 1 ? &one : malloc(count * sizeof one);
    struct weft_gpu_request *next = requests;

    if (!requests)
        return weft_fail(WEFT_ERR_SYSTEM, entries->comm->rank, "out of memory");
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (weft_rank_work_runs_on(entry, &weft_gpu_executor))
            *next++ =
                (struct weft_gpu_request){.batch = {entry->comm->gpu, entry->work},
                                          .streams = entry->streams,
                                          .stream_count = entry->stream_count,
                                          .started = &entry->started,
                                          .timed = weft_batch_profile_timed_launch(entry->profile)};
    weft_quiescence_prevent();
    weft_status status = weft_enqueue(requests, count);
    weft_quiescence_allow();
    if (requests != &one)
        free(requests);
    return status;
}

static void release_buffers(struct weft_comm *comm)
{
    weft_gpu_release_buffers(comm->gpu);
}

static weft_status drain(struct weft_comm *comm)
{
    return weft_gpu_drain(comm->gpu);
}

static bool is_busy(const struct weft_comm *comm)
{
    return weft_gpu_is_busy(comm->gpu);
}

static void abort_calls(struct weft_comm *comm)
{
    weft_gpu_abort(comm->gpu);
    weft_colocated_leave(comm->gpu);
    weft_engines_unreserve(comm->gpu);
}

static void describe(const struct weft_comm *comm, char *text, size_t size)
{
    snprintf(text, size, "GPU %d (%s, %d blocks): executor %s", comm->device->ordinal,
             comm->device->name, comm->gpu->limits.blocks,
             comm->gpu->limits.uses_stream_waits ? "stream" : "spin");
}

static size_t state_bytes(const struct weft_comm *comm)
{
    return comm->gpu->state->bytes;
}

const struct weft_executor weft_gpu_executor = {
    .create = create,
    .destroy = destroy,
    .connect = connect_gpu,
    .count_unread = count_unread,
    .suspend = suspend,
    .resume = resume,
    .run = run,
    .release_buffers = release_buffers,
    .drain = drain,
    .is_busy = is_busy,
    .abort = abort_calls,
    .describe = describe,
    .state_bytes = state_bytes,
    .for_gpu = true,
};
