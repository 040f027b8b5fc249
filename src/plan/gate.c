#include "plan/gate.h"

#include "plan/algo/algorithm.h"
#include "plan/label.h"

/* The time that a gate adds when no peer is late, and the extra for each other rank on the GPU. */
#define GATE_NS 4000
#define SHARER_NS 2500

/* A large call takes at least this many times as long as its gate. */
#define GATES_IN_A_CALL 16

/* A send this many times shorter than a large one is still announced, since that costs little. */
#define MEDIUM_OPS_IN_LARGE 8

/* The least size of a large call between hosts: what a fast network moves in 16 gates' time. */
#define REMOTE_BYTES (16 * WEFT_MIB)

/* The least size of a large call on one host. Sending a byte takes about 3 memory accesses. */
static uint64_t local_bytes(const struct weft_layout *layout)
{
    const struct weft_costs *costs = &layout->local;
    uint64_t gate_ns = GATE_NS + costs->latency_ns + ((uint64_t)layout->sharers - 1) * SHARER_NS;

    return weft_max(weft_min(costs->link_mbs, costs->memory_mbs / 3) * GATES_IN_A_CALL * gate_ns /
                        1000,
                    WEFT_GATE_LEAST_BYTES);
}

bool weft_gate_is_large(const struct weft_layout *layout, int nranks, weft_collective collective,
                        uint64_t bytes)
{
    bool is_whole =
        collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE || collective == WEFT_BROADCAST;
    uint64_t message = is_whole ? bytes : bytes * (uint64_t)nranks;

    if (message < WEFT_GATE_LEAST_BYTES || layout->exec_mode != WEFT_EXEC_CONCURRENT || nranks == 1)
        return false;
    if (layout->has_tree)
        return message >= REMOTE_BYTES;
    /* An AllReduce sends its message twice. A rooted call loses more: its root cannot run ahead. */
    if (collective == WEFT_ALL_REDUCE)
        message *= 2;
    else if (!weft_depends_on_all(collective))
        message /= 2;
    return message >= local_bytes(layout);
}

bool weft_gate_has_large_plan(const struct weft_layout *layout, int nranks,
                              const struct weft_plan *plan)
{
    return plan->is_multihost == layout->has_tree &&
           weft_gate_is_large(layout, nranks, (weft_collective)weft_label_collective(plan->label),
                              plan->call_bytes);
}

weft_op_size weft_gate_size_of(const struct weft_layout *layout, bool is_remote,
                               const struct weft_p2p_op *p2p_op)
{
    if (p2p_op->bytes < WEFT_GATE_LEAST_BYTES || layout->exec_mode != WEFT_EXEC_CONCURRENT ||
        !weft_label_is_p2p_op(p2p_op->label))
        return WEFT_OP_SHORT;
    if (p2p_op->bytes >= (is_remote ? REMOTE_BYTES / 4 : local_bytes(layout)))
        return WEFT_OP_LARGE;
    return !is_remote && p2p_op->bytes >= local_bytes(layout) / MEDIUM_OPS_IN_LARGE ? WEFT_OP_MEDIUM
                                                                                    : WEFT_OP_SHORT;
}
