/*
 * The narrow plan of a large collective on one host. Its ordinary plan takes every SM that makes it
 * any quicker, which is right while the program has nothing else to run. The narrow plan takes only
 * the SMs that it can keep busy, so it lasts longer but costs the program's own kernels less.
 *
 * A launch carries both plans, and the ranks use the narrow one if any of them has lately had to
 * wait for SMs.
 */
#ifndef WEFT_PLAN_NARROW_H
#define WEFT_PLAN_NARROW_H

#include "plan/layout.h"

/* Whether the call has a narrow plan, when it is the only collective of its launch. */
bool weft_narrow_is_possible(const struct weft_layout *layout, const struct weft_call *call);

/* Makes the narrow plan. It offers the same registered buffers for zero-copy as `ordinary`. */
struct weft_plan weft_narrow_plan(const struct weft_layout *layout, int rank,
                                  const struct weft_call *call, const struct weft_plan *ordinary);

#endif
