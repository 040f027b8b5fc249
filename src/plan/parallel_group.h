/*
 * Parallel plans for a group's collectives, for spinning kernels on one host.
 *
 * A single call is quickest on many lanes, but each of those lanes pays the call's whole latency,
 * and in a group that adds up. So a parallel plan has only as many lanes as its share of the
 * group's bytes, and the calls run side by side. The ranks use these plans only if they all grouped
 * their calls alike, which they check as the launch starts.
 */
#ifndef WEFT_PLAN_PARALLEL_GROUP_H
#define WEFT_PLAN_PARALLEL_GROUP_H

#include "plan/layout.h"

/*
 * Writes a parallel plan for each collective among the calls, unless `plans` is NULL. Returns their
 * time after the launch in nanoseconds, or 0 if they gain nothing and must not be used.
 */
uint64_t weft_parallel_group_plan(const struct weft_layout *layout, int rank,
                                  const struct weft_call *calls, size_t count,
                                  struct weft_plan *plans);

/* Whether the ranks' executors can run parallel plans at all. */
bool weft_parallel_group_is_possible(const struct weft_layout *layout);

#endif
