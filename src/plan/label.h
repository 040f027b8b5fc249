/* A call's label: its collective, datatype, op and root in 32 bits, from which marks are made. */
#ifndef WEFT_PLAN_LABEL_H
#define WEFT_PLAN_LABEL_H

#include "weft/call.h"

/* A call without its buffers: the part that ranks compare. */
struct weft_signature {
    weft_collective collective;
    weft_datatype datatype;
    weft_op op; /* WEFT_SUM where the call has none */
    int peer;   /* or the root; 0 where the call has neither */
    uint64_t count;
};

/*
 * Whether two ranks' collectives match, or a send and a receive. Calls that only copy need equal
 * bytes, but not equal datatypes. Any two empty collectives match.
 */
bool weft_signatures_agree(const struct weft_signature *a, const struct weft_signature *b);

uint32_t weft_label_make(const struct weft_call *call);

/*
 * Between hosts, AlltoAll, Gather and Scatter run as sends and receives. This gives those P2P ops
 * their label, which includes `index`, the number of collectives before theirs in its group. So the
 * slices of one such collective cannot pass for those of another. `index` must be below 2^21.
 */
uint32_t weft_label_in_group(uint32_t label, uint32_t index);

/* Whether the label is that of a send or a receive, and not of a collective. */
bool weft_label_is_p2p_op(uint32_t label);

/* Turns the result of weft_label_kind() back into a signature. A receive comes back as a send. */
struct weft_signature weft_label_read(uint32_t kind, uint64_t bytes, int peer);

#endif
