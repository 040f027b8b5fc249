/* Writes the work list for one kernel launch, sizes the grid, and launches the kernel. */
#ifndef WEFT_EXEC_GPU_WORK_LIST_H
#define WEFT_EXEC_GPU_WORK_LIST_H

#include "exec/gpu/sm_budget.h"

/* The batches of one rank, or of several co-located ranks, that run in the same kernels. */
struct weft_launch {
    const struct weft_gpu_batch *batches;
    size_t batch_count;
    CUstream stream;
    uint32_t *table; /* GPU memory for a work list that is too long for the kernel's arguments */
    struct weft_block_budget budget; /* ignored if `waits` is set */
    bool waits;                      /* stream waits do the waiting, so the kernel seldom spins */
    bool may_close_gates; /* the stream may wait for late peers before a kernel that spins */
    bool captured;        /* the stream is being captured into a graph */
    bool repeats;         /* the last launch left the same work list in `table` */
};

/*
 * Launches rounds [begin, end) of each plan, and those chunks of each queue of P2P ops, or each
 * queue's ready range if `begin` is WEFT_IN_READY_RANGES. A plan's last launch must end at
 * UINT32_MAX, or the kernel does not count the call.
 */
weft_status weft_work_list_launch(const struct weft_launch *launch, uint32_t begin, uint32_t end);

#endif
