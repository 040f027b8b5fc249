#include "exec/gpu/gpu_state.h"

#include <time.h>

#define DRAIN_POLL_NS 50000

bool weft_gpu_is_busy(const struct weft_gpu *gpu)
{
    CUstreamCaptureMode saved;

    if (!gpu->order.done || !weft_device_enter_quietly(gpu->device, &saved))
        return false;
    bool busy = weft_cuda.EventQuery(gpu->order.done) == CUDA_ERROR_NOT_READY;
    weft_device_leave(saved);
    return busy;
}

weft_status weft_gpu_drain(struct weft_gpu *gpu)
{
    CUstreamCaptureMode saved;
    CUresult result = CUDA_SUCCESS;

    /* A program may destroy a communicator as it exits, when the driver is already gone. */
    if (!weft_device_enter_quietly(gpu->device, &saved))
        return WEFT_OK;
    while ((result = weft_cuda.EventQuery(gpu->order.done)) == CUDA_ERROR_NOT_READY &&
           !weft_connections_fault(gpu->connections))
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_POLL_NS}, NULL);
    weft_device_leave(saved);
    if (result == CUDA_ERROR_NOT_READY)
        return weft_connections_fault(gpu->connections);
    return weft_cuda_check(gpu->dev_comm.rank, "EventQuery", result);
}

void weft_gpu_abort(struct weft_gpu *gpu)
{
    struct weft_host_flags *host_flags = gpu->connections->inbox->host_flags;

    __atomic_store_n(&host_flags->aborted, 1, __ATOMIC_RELAXED);
    /* Pairs with the fence after a kernel clears a doorbell: we ring later, or it sees this. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (int doorbell = 0; doorbell < WEFT_MAX_LINKS + gpu->connections->route.nranks; doorbell++)
        __atomic_store_n(&host_flags->doorbells[doorbell], 1, __ATOMIC_RELAXED);
    __atomic_store_n(&host_flags->any_doorbell, 1, __ATOMIC_RELAXED);
    for (int i = 0; gpu->engines.scratch && i < WEFT_ENGINE_BARRIERS(WEFT_ENGINE_ROUNDS); i++)
        for (int rank = 0; rank < WEFT_ENGINE_RANKS; rank++)
            __atomic_store_n(&host_flags->engines.reached[i][rank], 1, __ATOMIC_RELAXED);
}
