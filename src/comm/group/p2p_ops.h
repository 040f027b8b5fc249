/* Turns the calls of a rank's group into P2P ops, sorted by direction and peer. */
#ifndef WEFT_COMM_GROUP_P2P_OPS_H
#define WEFT_COMM_GROUP_P2P_OPS_H

#include "exec/connections.h"
#include "exec/work.h"
#include "weft/call.h"

/*
 * Whether P2P ops move the call's data. That is so for a send or a receive, and between hosts for
 * the collectives that have no multihost plan.
 */
bool weft_p2p_ops_carry(const struct weft_connections *connections, const struct weft_call *call);

/* How many sends and receives the call becomes, which is 0 if it runs as a plan. */
size_t weft_p2p_ops_in(const struct weft_connections *connections, const struct weft_call *call);

/*
 * Makes the calls' P2P ops, and notes which call each is from, in `p2p_ops` and `callers`. Pass the
 * sum of weft_p2p_ops_in() as `*count`. It may come back smaller, since a send to self and its
 * receive become one copy.
 */
weft_status weft_p2p_ops_plan(const struct weft_connections *connections,
                              const struct weft_call *calls, size_t call_count,
                              struct weft_p2p_op *p2p_ops, struct weft_callers *callers,
                              size_t *count);

#endif
