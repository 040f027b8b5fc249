/*
 * Cuts a group's GPU work into kernel launches and stream waits. It makes no CUDA call: the GPU
 * executor and the simulator each pass callbacks that carry the schedule out.
 */
#ifndef WEFT_PLAN_SCHEDULE_H
#define WEFT_PLAN_SCHEDULE_H

#include "format/p2p_ready.h"
#include "plan/layout.h"
#include "plan/p2p_queues.h"

/* The most that one launch can hold, over all its ranks. Only plans can be split over launches. */
#define WEFT_LAUNCH_MAX_PLANS 1024
#define WEFT_LAUNCH_MAX_P2P_OPS 16384

/* One rank's work. Co-located ranks have a batch each, and their batches share every launch. */
struct weft_schedule_batch {
    int rank;
    const struct weft_layout *layout;
    const struct weft_tree_route *route;
    const struct weft_plan *plans;
    const struct weft_p2p_op *p2p_ops;
    size_t plan_count, p2p_op_count;
    bool has_graphs; /* some call of the rank has been captured, and may be replayed at any time */
    /*
     * The only state that lasts from one group to the next, which weft_schedule() updates: whether
     * a staggered plan may have left the rank's peers with no free slot. It starts as false.
     */
    bool *fifos_may_be_full;
};

/* Items [first, first + count) of each batch, as far as it has them. A count of SIZE_MAX is all. */
struct weft_item_range {
    size_t first, count;
};

struct weft_scheduled_launch {
    struct weft_item_range plans, p2p_ops;
    /*
     * The rounds of each plan, or the chunks of each queue of P2P ops, to run: [begin, end). For a
     * zero-copy plan they count its three phases. A plan's last launch ends at UINT32_MAX, which
     * tells the kernel to count the call. WEFT_IN_READY_RANGES as `begin` lets the GPU choose.
     */
    uint32_t begin, end;
    bool spins;   /* the kernel itself waits for peers, since no stream wait does */
    bool repeats; /* the previous launch had the same work list, so it needs no upload */
};

/* The schedule stops at the first callback that fails. */
struct weft_schedule_callbacks {
    weft_status (*launch)(const void *context, const struct weft_scheduled_launch *launch);
    /* Makes the stream wait until all of `waits` are met, on that protocol's links of one batch. */
    weft_status (*wait)(const void *context, size_t batch, int protocol,
                        const struct weft_waits *waits);
    /* Makes the stream wait until any queue of batch 0 can move, as wait `index` of `count`. */
    weft_status (*wait_for_any)(const void *context, const struct weft_p2p_queues *p2p_queues,
                                uint32_t index, uint32_t count);
};

/* Calls the callbacks in stream order. Without `may_wait` it uses no stream waits. */
weft_status weft_schedule(const struct weft_schedule_batch *batches, size_t batch_count,
                          bool may_wait, const struct weft_schedule_callbacks *callbacks,
                          const void *context);

#endif
