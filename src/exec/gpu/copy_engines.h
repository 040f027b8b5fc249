/*
 * Runs large collectives on the GPU's copy engines, as memcpys, stream waits and short kernels.
 * Call these functions with the device's context current.
 */
#ifndef WEFT_EXEC_GPU_COPY_ENGINES_H
#define WEFT_EXEC_GPU_COPY_ENGINES_H

#include "exec/gpu/work_list.h"

/*
 * Reserves the GPU's copy engines for this rank's default use, or returns why it cannot. A stream
 * wait blocks every stream in its hardware queue, so with few queues the program's kernels would
 * stall. Only one rank of the process may hold the reservation, since two communicators called in
 * opposite orders on two ranks could block each other for ever. These two need no context.
 */
const char *weft_engines_reserve(struct weft_gpu *gpu);
void weft_engines_unreserve(struct weft_gpu *gpu);

/* These make and destroy the copies' streams and events. `scratch` is GPU memory for operands. */
weft_status weft_engines_create(struct weft_gpu *gpu, char *scratch);
void weft_engines_destroy(const struct weft_gpu *gpu);

/* Refuses ncclCommSuspend while a graph has copies through the inbox, which it would unmap. */
weft_status weft_engines_check_suspend(const struct weft_gpu *gpu);

/* Whether any plan of the launch is for copy engines. If so, the launch has a single batch. */
static inline bool weft_engines_have_work(const struct weft_launch *launch)
{
    const struct weft_work *work = &launch->batches->work;

    for (size_t i = 0; launch->batches->gpu->engines.scratch && i < work->plan_count; i++)
        if (work->plans[i].protocol == WEFT_PROTOCOL_ENGINES)
            return true;
    return false;
}

typedef weft_status weft_kernel_launcher(const struct weft_launch *launch, bool may_wait);

/* Enqueues the launch's copy-engine plans, and passes its other work to `launch_kernels`. */
weft_status weft_engines_launch(const struct weft_launch *launch, bool may_wait,
                                weft_kernel_launcher *launch_kernels);

#endif
