/*
 * Which calls are large enough to wait for late peers in their stream, behind a gate. That follows
 * from a call's size and the layout, so both ends of a link agree.
 */
#ifndef WEFT_PLAN_GATE_H
#define WEFT_PLAN_GATE_H

#include "plan/layout.h"

/* A message below this size never gets a gate, whatever the links. */
#define WEFT_GATE_LEAST_BYTES ((uint64_t)1 << 20)

/* Whether a collective gets a gate. `bytes` is `count` elements, and `nranks` the whole job. */
bool weft_gate_is_large(const struct weft_layout *layout, int nranks, weft_collective collective,
                        uint64_t bytes);

bool weft_gate_has_large_plan(const struct weft_layout *layout, int nranks,
                              const struct weft_plan *plan);

/* Large P2P ops wait behind a gate, and medium ones only if peers have lately been late. */
typedef enum { WEFT_OP_SHORT, WEFT_OP_MEDIUM, WEFT_OP_LARGE } weft_op_size;

/* Classes a P2P op. Those of a collective are all short, as a gate would open for any one peer. */
weft_op_size weft_gate_size_of(const struct weft_layout *layout, bool is_remote,
                               const struct weft_p2p_op *p2p_op);

#endif
