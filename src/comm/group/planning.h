/* Turns the calls that one rank makes in one group into work for its executor. */
#ifndef WEFT_COMM_GROUP_PLANNING_H
#define WEFT_COMM_GROUP_PLANNING_H

#include "comm/comm.h"

/* Plans the calls, whose arguments must have been checked. Free `work` even if this fails. */
weft_status weft_planning_make(struct weft_comm *comm, const struct weft_call *calls, size_t count,
                               struct weft_work *work);

/* Frees the plans and drops their references to registered buffers. Accepts all zeros. */
void weft_planning_free(struct weft_work *work);

/* How many microseconds the calls should take, by the cost model. */
float weft_planning_estimate(const struct weft_connections *connections,
                             const struct weft_call *calls, size_t count);

#endif
