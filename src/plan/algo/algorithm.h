/*
 * The tables of algorithms. The tuner prices every row that serves a call, and takes the quickest,
 * or of equally quick rows the first. A new algorithm is a file in this folder, listed in
 * meson.build, and a row here. It must reduce in rank order, so that no result depends on the
 * algorithm.
 */
#ifndef WEFT_PLAN_ALGO_ALGORITHM_H
#define WEFT_PLAN_ALGO_ALGORITHM_H

#include "plan/chunking.h"
#include "plan/layout.h"
#include "weft/call.h"

#define WEFT_ONE_HOST_ALGORITHMS(ROW) ROW(weft_one_shot) ROW(weft_two_shot) ROW(weft_chain)
#define WEFT_MULTIHOST_ALGORITHMS(ROW)                                                             \
    ROW(weft_tree_all_reduce) ROW(weft_tree_rooted) ROW(weft_tree_blocks)

/* A set of collectives, as in WEFT_ONLY(REDUCE) | WEFT_ONLY(GATHER). */
typedef uint32_t weft_collectives;
#define WEFT_ONLY(name) (1u << WEFT_##name)

/* The collectives whose buffers hold one message each. The others have a block for each rank. */
#define WEFT_ONE_MESSAGE (WEFT_ONLY(ALL_REDUCE) | WEFT_ONLY(REDUCE) | WEFT_ONLY(BROADCAST))
#define WEFT_ROOTED                                                                                \
    (WEFT_ONLY(REDUCE) | WEFT_ONLY(BROADCAST) | WEFT_ONLY(GATHER) | WEFT_ONLY(SCATTER))
#define WEFT_ROOTLESS                                                                              \
    (WEFT_ONLY(ALL_REDUCE) | WEFT_ONLY(REDUCE_SCATTER) | WEFT_ONLY(ALL_GATHER) |                   \
     WEFT_ONLY(ALL_TO_ALL))

static inline bool weft_is_among(weft_collective collective, weft_collectives set)
{
    return set >> collective & 1;
}

/* Whether every rank's result depends on every rank's input. */
static inline bool weft_depends_on_all(weft_collective collective)
{
    return weft_is_among(collective, WEFT_ROOTLESS);
}

/* The tuner's choice for a collective on one host. */
struct weft_choice {
    const struct weft_algorithm *algorithm;
    enum weft_protocol protocol;
    bool staggered;
    bool zcopy;          /* zero-copy would be quicker still, if all buffers are registered */
    uint64_t ns;         /* the estimated time without zero-copy */
    uint64_t moving_ns;  /* the part of `ns` that is spent moving bytes, and not waiting */
    uint64_t part_bytes; /* the most that a step sends to one peer, which `chunking` divides */
    uint64_t most_slice; /* the most bytes that a slice may have */
    struct weft_chunking chunking;
};

/* One rank's plan on one host, while an algorithm adds its steps with plan/algo/steps.h. */
struct weft_plan_builder {
    struct weft_plan *plan; /* its buffers, root, op, protocol and part_bytes are already set */
    const struct weft_layout *layout;
    weft_collective collective;
    int rank, nranks;
    uint64_t bytes; /* of the call's `count` elements */
};

/* An algorithm for two or more ranks on one host. */
struct weft_algorithm {
    const char *name; /* for profilers and the log */
    weft_collectives collectives;
    /* Whether it can run this call of one of those collectives. NULL means that it always can. */
    bool (*serves)(const struct weft_layout *layout, const struct weft_call *call);
    /*
     * The hops and bytes of a call whose `count` elements take `bytes`. From these the tuner picks
     * the protocol and the chunks.
     */
    struct weft_cost_terms (*cost)(weft_collective collective, uint64_t bytes, uint64_t ranks);
    /*
     * In place of cost(), for an algorithm that picks its own protocol and chunks, and works out
     * its own time. The tuner only compares that time with the others'.
     */
    struct weft_choice (*choose)(const struct weft_layout *layout, const struct weft_call *call);
    /* The bytes that a step sends to one peer over the whole call. NULL means all of `bytes`. */
    uint64_t (*part_bytes)(weft_collective collective, uint64_t bytes, uint64_t ranks, bool ll);
    /* Adds this rank's steps. Returns the largest lag that a step has on any rank. */
    int (*write)(const struct weft_plan_builder *builder);
    /* Each of these is the set of collectives for which the algorithm has that property. */
    weft_collectives two_slices;      /* a link carries two slices in a round, and not one */
    weft_collectives root_links_only; /* all data goes to the root or comes from it */
    weft_collectives only_root_reads; /* no other rank reads a slot */
    weft_collectives no_parts;        /* no step is a scatter or a gather */
    weft_collectives can_stagger;     /* worth staggering, where ranks time-slice a GPU */
};

/* A call on several hosts, and what the tuner knows of those hosts. */
struct weft_multihost_call {
    const struct weft_layout *layout;
    const struct weft_host_tree *tree;
    const struct weft_call *call;
};

/* What the busiest host does in a multihost plan. All but `hops` are counted in slices. */
struct weft_network_terms {
    uint64_t slices;   /* that pass through the host */
    uint64_t sends;    /* that it sends to other hosts */
    uint64_t tail;     /* that one rank sends at the end, while the rest of the network is idle */
    uint64_t hops;     /* times that a slice crosses the network */
    bool has_one_peer; /* the host sends to one other host only */
};

/*
 * A family of algorithms for several hosts, with variants numbered from 0. The tuner picks the
 * protocol and the number of slices. If any row names a collective, some row must serve every call
 * of it. The collectives that no row names run as sends and receives.
 */
struct weft_multihost_algorithm {
    weft_collectives collectives;
    int variants;
    bool (*serves)(const struct weft_multihost_call *request, int variant);
    /* Sets where slices come from and go to. Fields that depend on their count are set later. */
    struct weft_multihost (*write)(const struct weft_multihost_call *request, int variant);
    /* The traffic of what write() returned, if the message, or each block, is `slices` slices. */
    struct weft_network_terms (*cost)(const struct weft_multihost_call *request,
                                      const struct weft_multihost *multihost, uint64_t slices);
};

#define WEFT_ROW_ADDRESS(name) &(name),
#define WEFT_DECLARE_ROW(name) extern const struct weft_algorithm name;
#define WEFT_DECLARE_MULTIHOST_ROW(name) extern const struct weft_multihost_algorithm name;
WEFT_ONE_HOST_ALGORITHMS(WEFT_DECLARE_ROW)
WEFT_MULTIHOST_ALGORITHMS(WEFT_DECLARE_MULTIHOST_ROW)

#endif
