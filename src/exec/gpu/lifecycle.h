/* The life of a rank's struct weft_gpu: allocating it at init, suspending it, and freeing it. */
#ifndef WEFT_EXEC_GPU_LIFECYCLE_H
#define WEFT_EXEC_GPU_LIFECYCLE_H

#include "exec/gpu/gpu_state.h"

/*
 * Allocates the GPU memory, stream and events of a rank that so far has only its reference count,
 * device, limits and connections. Call this and the next three with the device's context current.
 */
weft_status weft_gpu_allocate(struct weft_gpu *gpu);

/*
 * Runs one phase of the kernel that resets the rank's FIFO counters to `first_epoch` and tests each
 * link by writing `probe`, and waits for it. An abort or a timeout ends the wait with an error.
 */
weft_status weft_gpu_prepare(struct weft_gpu *gpu, enum weft_prepare_phase phase,
                             uint32_t first_epoch, uint64_t probe);

/*
 * A suspended rank has no inbox, but the program can still launch a graph of its calls. So until
 * the rank resumes, its links point at scratch memory and its kernels give up at once.
 */
weft_status weft_gpu_suspend(struct weft_gpu *gpu);
weft_status weft_gpu_resume(struct weft_gpu *gpu);

/*
 * Starts a background copy of the calls that kernels noted only in GPU memory to the flight
 * recorder. Returns false if this rank has no such calls. Makes no CUDA call. Accepts NULL.
 */
bool weft_gpu_refresh_recorder(struct weft_gpu *gpu);

/*
 * Drops the references to registered buffers that launches have taken so far, in the background,
 * once those launches have ended. Makes no CUDA call, and does not wait.
 */
void weft_gpu_release_buffers(struct weft_gpu *gpu);

void weft_gpu_free_destroyed_graphs(struct weft_gpu *gpu);

/*
 * Drops a reference, and makes no CUDA call. After the last one, a background thread frees the rank
 * as soon as the process has no GPU work in flight.
 */
void weft_gpu_release(struct weft_gpu *gpu);

#endif
