/*
 * The tuner picks the algorithm, protocol and slice size that the cost model finds quickest for a
 * call. Every rank makes the same choice, without talking to the others.
 */
#ifndef WEFT_PLAN_TUNER_H
#define WEFT_PLAN_TUNER_H

#include "plan/algo/algorithm.h"

/* The tuner's choice for a collective on several hosts. */
struct weft_multihost_choice {
    struct weft_multihost multihost; /* its routes, before slices are dealt to lanes */
    enum weft_protocol protocol;
    uint64_t part_bytes; /* of the message, or of each block */
    uint64_t slices;     /* how many part_bytes is cut into; rounding up may leave fewer */
    uint64_t ns;
};

struct weft_choice weft_choose(const struct weft_layout *layout, const struct weft_call *call);

/* Whether the collective has a multihost plan. If not, it runs there as sends and receives. */
bool weft_plan_can_multihost(weft_collective collective);

/* Picks the quickest multihost algorithm. The collective must be one that has any. */
struct weft_multihost_choice weft_multihost_choose(const struct weft_multihost_call *request);

/* How long any call should take on buffers that are not registered, on one host or several. */
uint64_t weft_estimate_ns(const struct weft_layout *layout, const struct weft_host_tree *tree,
                          int rank, const struct weft_call *call);

#endif
