/* The entry to the GPU executor: puts a group's work on the program's streams. */
#ifndef WEFT_EXEC_GPU_ENQUEUE_H
#define WEFT_EXEC_GPU_ENQUEUE_H

#include "exec/gpu/gpu_state.h"
#include "exec/gpu/launch_timer.h"

/* One rank's calls of a group. They run after the work now on `streams`, and before later work. */
struct weft_gpu_request {
    struct weft_gpu_batch batch;
    void *const *streams;
    size_t stream_count;
    bool *started; /* set once anything may have been launched, after which an error is fatal */
    struct weft_timed_launch *timed; /* NULL unless a profiler wants the times of the calls */
};

/*
 * Launches the requests, at most one for each rank. This may wait for co-located ranks' threads to
 * make their calls. It waits for the GPU only briefly during a long time-sliced collective, and for
 * the earlier work of a co-located rank that has been captured and now has P2P ops.
 */
weft_status weft_enqueue(const struct weft_gpu_request *requests, size_t count);

#endif
