/* What an executor is given: everything that one rank does in one group. */
#ifndef WEFT_EXEC_WORK_H
#define WEFT_EXEC_WORK_H

#include "format/plan.h"
#include "registry/registry.h"
#include "transport/proxy/net_buffers.h"

/*
 * The indices of the group's calls that supplied a P2P op's input and its output. They differ only
 * if the op is a copy, made from a send to self and its receive.
 */
struct weft_callers {
    uint32_t reader, writer;
};

struct weft_work {
    const struct weft_plan *plans; /* one for each collective, in the order of the calls */
    /* NULL, or second plans that use fewer lanes. The kernel runs them only if the ranks agree. */
    const struct weft_plan *parallel;
    size_t plan_count;
    const struct weft_p2p_op *p2p_ops; /* grouped by peer, with all sends before all receives */
    size_t p2p_op_count;
    struct weft_callers *callers; /* one for each of `p2p_ops` */
    struct weft_export **exports; /* the registered buffers that zero-copy plans and receives use */
    size_t export_count;
    struct weft_net_buffer **net_buffers; /* registered buffers that the network uses, or NULL */
    size_t net_buffer_count;
    int least_blocks, most_blocks; /* the calls' own minCTAs and maxCTAs, or 0 */
    void *launched;                /* a CUDA event to record before the first launch, or NULL */
};

#endif
