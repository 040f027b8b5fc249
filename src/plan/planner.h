/* The planner turns calls into plans and P2P ops. It is pure: no CUDA, no I/O and no state. */
#ifndef WEFT_PLAN_PLANNER_H
#define WEFT_PLAN_PLANNER_H

#include "plan/label.h"
#include "plan/tuner.h"

/* The largest buffer of a call, in bytes. With more, a plan's count of chunks could overflow. */
#define WEFT_MAX_BYTES ((size_t)1 << 40)

/* Plans a collective on one host. `call` has passed its checks, and has a count above 0. */
struct weft_plan weft_plan_collective(const struct weft_layout *layout, int rank,
                                      const struct weft_call *call);

/* Plans a collective on one host, with a choice that the tuner has already made. */
struct weft_plan weft_plan_chosen(const struct weft_layout *layout, int rank,
                                  const struct weft_call *call, const struct weft_choice *choice);

/* Plans a collective on several hosts. Ranks' plans differ only in their buffers. */
struct weft_plan weft_plan_multihost(const struct weft_layout *layout,
                                     const struct weft_host_tree *tree,
                                     const struct weft_call *call);

/* The size of a kernel launch that runs multihost plans. */
struct weft_multihost_grid {
    uint32_t lanes; /* the most that any of its Simple plans has */
    uint32_t teams, blocks;
};

struct weft_multihost_grid weft_multihost_grid_of(const struct weft_layout *layout,
                                                  const struct weft_tree_route *route,
                                                  const struct weft_plan *plans, size_t count);

/* How many blocks a launch of P2P ops needs to fill the network. UINT32_MAX if all are local. */
uint32_t weft_p2p_useful_blocks(const struct weft_layout *layout, const struct weft_host_tree *tree,
                                int rank, const struct weft_p2p_op *p2p_ops, size_t count);

/*
 * A plan that moves nothing and waits for no one, but still gives the call its number. It is the
 * plan of a collective that has a count of 0 or runs as sends and receives, and the start of all
 * others.
 */
static inline struct weft_plan weft_plan_empty(const struct weft_call *call)
{
    uint64_t bytes = weft_call_bytes(call);

    return (struct weft_plan){
        .input = call->input,
        .output = call->output,
        .scalar_at = call->scalar_at,
        .scalar = call->scalar,
        .part_bytes = bytes,
        .call_bytes = bytes,
        .label = weft_label_make(call),
        .rounds = 1,
        .lanes = 1,
        .root = (uint16_t)call->peer,
        .protocol = WEFT_PROTOCOL_SIMPLE,
        .datatype = (uint8_t)call->datatype,
        .op = (uint8_t)call->op,
        .depends_on_all = weft_depends_on_all(call->collective),
    };
}

/* Plans any collective, on one host or several. */
struct weft_plan weft_plan_call(const struct weft_layout *layout, const struct weft_host_tree *tree,
                                int rank, const struct weft_call *call);

/* Plans a send, a receive, or a copy if `peer` is our rank, even of 0 bytes. It sets no label. */
struct weft_p2p_op weft_plan_p2p_op(const struct weft_layout *layout,
                                    const struct weft_tree_route *route, int peer, bool receiving,
                                    const void *input, void *output, size_t bytes);

/* Whether the op is worth running zero-copy. A send and its receive get the same answer. */
bool weft_p2p_op_suits_zcopy(const struct weft_layout *layout, const struct weft_tree_route *route,
                             const struct weft_p2p_op *p2p_op);

/* Makes a receive offer its registered buffer. The sender maps that at our address + `*offset`. */
void weft_plan_p2p_offer(struct weft_p2p_op *receive, const uint64_t *offset);

/*
 * If `p2p_op` is part of a large AlltoAll or Gather over TCP, gives it smaller slices, so that the
 * collective's connections advance at the same rate. Otherwise it does nothing.
 */
void weft_plan_limit_tcp_window(const struct weft_layout *layout,
                                const struct weft_tree_route *route, weft_collective collective,
                                struct weft_p2p_op *p2p_op);

/* Whether two P2P ops of equal size are divided into the same lanes and slices. */
bool weft_chunking_alike(const struct weft_p2p_op *a, const struct weft_p2p_op *b);

/*
 * Makes each slice of p2p_ops[follower] wait until p2p_ops[awaited] is done with those bytes of
 * their shared buffer. The two have the same size, and neither is a copy. A receive among them is
 * staged, since its sender cannot tell when the buffer is free.
 */
void weft_plan_dep(struct weft_p2p_op *p2p_ops, uint32_t awaited, uint32_t follower);

#endif
