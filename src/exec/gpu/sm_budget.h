/*
 * Decides how many blocks a rank may launch, given the process's other ranks on its GPU.
 *
 * A spinning block fills its SM. So all launches that may run at once must fit together, or they
 * could keep out the very blocks that they wait for. A rank takes the SMs of idle ranks. If one of
 * those then launches a collective, its stream waits for the first launch, and for a while
 * afterwards the two ranks divide the SMs. Ranks of different threads launch in no fixed order, so
 * they do not wait for each other, and an idle one keeps a block.
 *
 * A graph can be launched at any time, and a send or receive can wait for as long as the program
 * likes. So they take fewer blocks, and neither wait for other launches nor are waited for. A graph
 * keeps its blocks for as long as it exists.
 */
#ifndef WEFT_EXEC_GPU_SM_BUDGET_H
#define WEFT_EXEC_GPU_SM_BUDGET_H

#include "exec/gpu/gpu_state.h"

/* The blocks that each rank in a launch may use. A rank gets one even if these are 0. */
struct weft_block_budget {
    uint32_t blocks;         /* if the kernel starts only once all peers have made the call */
    uint32_t waiting_blocks; /* if the kernel may spin while a peer on this GPU is late */
    /*
     * The launch is long, and has room to go in clusters of two blocks. cuBLAS uses such clusters,
     * so each block that is launched alone would cost its kernels two SMs.
     */
    bool may_pair;
};

/* The minCTAs of the batch's calls, or else of its communicator; 0 if neither has one. */
static inline uint32_t weft_least_blocks(const struct weft_gpu_batch *batch)
{
    return (uint32_t)(batch->work.least_blocks ? batch->work.least_blocks
                                               : batch->gpu->limits.least_blocks);
}

/*
 * These add a rank to those that share the GPU's SMs, give up its share without blocking, and
 * unlink it before it is freed. The last two are harmless if it never joined.
 */
void weft_sm_budget_join(struct weft_gpu *gpu);
void weft_sm_budget_leave(struct weft_gpu *gpu);
void weft_sm_budget_remove_rank(struct weft_gpu *gpu);

/* A rank keeps SMs reserved while it has graphs. Removing one makes no CUDA call or wait. */
void weft_sm_budget_add_graph(struct weft_gpu *gpu);
void weft_sm_budget_remove_graph(struct weft_gpu *gpu);

/* The rank's equal share of the SMs, which it may take however busy the other ranks are. */
struct weft_block_budget weft_sm_budget_least(const struct weft_gpu *gpu);

/*
 * Claims blocks for a launch of one communicator's batches, and may make the stream wait for other
 * communicators' launches. Call with the device's context current. Call weft_sm_budget_launched()
 * once each rank's `done` event has been recorded, or the launch has failed.
 */
weft_status weft_sm_budget_claim(const struct weft_gpu_batch *batches, size_t count,
                                 const struct weft_stream *stream,
                                 struct weft_block_budget *budget);
void weft_sm_budget_launched(const struct weft_gpu_batch *batches, size_t count);

#endif
