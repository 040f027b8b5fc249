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

/* A rank announces every P2P op that is not short. It waits for a medium one only at times. */
typedef enum { WEFT_OP_SHORT, WEFT_OP_MEDIUM, WEFT_OP_LARGE } weft_op_size;

/* The P2P ops of a collective all count as short: their gate would open for the first peer. */
weft_op_size weft_gate_size_of(const struct weft_layout *layout, bool is_remote,
                               const struct weft_p2p_op *p2p_op);

#endif
