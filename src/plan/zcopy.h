/*
 * Zero-copy: the ranks read and write each other's registered buffers, and use no slots. It is not
 * a row in the table of algorithms, but an addition to any Simple plan on one host, since it runs
 * only if all ranks turn out to offer registered buffers.
 */
#ifndef WEFT_PLAN_ZCOPY_H
#define WEFT_PLAN_ZCOPY_H

#include "format/zcopy.h"
#include "plan/cost.h"
#include "weft/call.h"

struct weft_cost_terms weft_zcopy_cost(weft_collective collective, uint64_t bytes, uint64_t ranks);

/* Whether zero-copy runs at full speed between separate GPUs whose slowest path is `reach`. */
bool weft_zcopy_suits_links(weft_collective collective, weft_reach reach, int nranks);

/* Adds zero-copy to a finished plan. The plan declines it, until the caller offers its buffers. */
void weft_zcopy_allow(weft_collective collective, int nranks, struct weft_plan *plan);

/* The bytes of a rank's buffers that its peers would touch, which must all be registered. */
struct weft_zcopy_extent {
    uint64_t input_bytes, output_bytes;
};

struct weft_zcopy_extent weft_zcopy_extent_of(const struct weft_plan *plan, int rank, int nranks);

#endif
