/*
 * Turns the schedule of plan/copy_engines.h into copies, stream waits and short kernels. Call these
 * functions with the device's context current.
 */
#ifndef WEFT_EXEC_GPU_COPY_ENGINES_H
#define WEFT_EXEC_GPU_COPY_ENGINES_H

#include "exec/gpu/work_list.h"

/*
 * Returns NULL if the rank may use copy engines without being asked to, or else why not. A stream
 * wait blocks every stream that shares its hardware queue. With few queues, that would stop the
 * program's kernels and sends. And two communicators whose threads called them in opposite orders
 * on two ranks could block each other for ever. So one rank of a GPU has them, until it unreserves.
 * These two need no context.
 */
const char *weft_engines_reserve(struct weft_gpu *gpu);
void weft_engines_unreserve(struct weft_gpu *gpu);

/* Makes the streams and events of a rank whose layout allows copy engines, and destroys them. */
weft_status weft_engines_create(struct weft_gpu *gpu, char *scratch);
void weft_engines_destroy(const struct weft_gpu *gpu);

/* Fails if a graph has copies that would touch memory which a suspension unmaps. */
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

/* Runs such a launch, and passes its other plans and its P2P ops to `launch_kernels`. */
weft_status weft_engines_launch(const struct weft_launch *launch, bool may_wait,
                                weft_kernel_launcher *launch_kernels);

#endif
