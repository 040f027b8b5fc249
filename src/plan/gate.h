/*
 * Which calls are large enough to wait behind a gate (see format/gate.h). That follows from a
 * call's size and the layout, so both ends of a link agree.
 */
#ifndef WEFT_PLAN_GATE_H
#define WEFT_PLAN_GATE_H

#include "plan/layout.h"

/* No call is large whose message is smaller than this, whatever the links. */
#define WEFT_GATE_LEAST_BYTES ((uint64_t)1 << 20)

/* `bytes` is the call's `count` times the size of its datatype, and `nranks` is the job's. */
bool weft_gate_is_large(const struct weft_layout *layout, int nranks, weft_collective collective,
                        uint64_t bytes);

bool weft_gate_has_large_plan(const struct weft_layout *layout, int nranks,
                              const struct weft_plan *plan);

/* The P2P ops of a collective are never large: a gate for them would open for the first peer. */
bool weft_gate_has_large_op(const struct weft_layout *layout, bool is_remote,
                            const struct weft_p2p_op *p2p_op);

#endif
