/*
 * The cost model. A call takes a launch, a latency for each hop, and the time for its busiest rank
 * to move its bytes through its own memory or over its links, or for a group of ranks to move
 * theirs over a link or a memory that they share, whichever is slowest. The model uses only
 * integers, so that all ranks choose the same algorithm.
 */
#ifndef WEFT_PLAN_COST_H
#define WEFT_PLAN_COST_H

#include "plan/machine.h"

/* The link class: what carries data between two ranks. */
typedef enum {
    WEFT_LINK_CLASS_HOST,       /* the host memory of one machine */
    WEFT_LINK_CLASS_SHARED_GPU, /* the memory of one GPU, on which the ranks' kernels run at once */
    WEFT_LINK_CLASS_SLICED_GPU, /* the memory of one GPU, which the ranks time-slice */
    WEFT_LINK_CLASS_NVLINK,
    WEFT_LINK_CLASS_PCIE,
    WEFT_LINK_CLASS_VERBS,
    WEFT_LINK_CLASS_TCP,
} weft_link_class;

/* The figures for one link class. `_ns` is nanoseconds, and `_mbs` is 10^6 bytes a second. */
struct weft_costs {
    uint64_t launch_ns;  /* to start any call */
    uint64_t simple_ns;  /* added to the launch, unless the plan uses the LL protocol */
    uint64_t latency_ns; /* for a word that a rank writes to reach all its peers */
    uint64_t fence_ns;   /* added to the latency, unless the plan uses the LL protocol */
    uint64_t chunk_ns;   /* for each chunk after the first; 0 where chunks overlap in time */
    uint64_t zcopy_ns;   /* for the ranks of a zero-copy call to agree on their buffers */
    uint64_t memory_mbs; /* one rank's reads and writes together, while all ranks are busy */
    uint64_t link_mbs;   /* what one rank can send to all its peers together */
    uint64_t root_mbs;   /* memory_mbs for a root whose peers have little to do */
    uint64_t sweep_ns;   /* for each rank to get a time slice; 0 if plans cannot be staggered */
    /* Where consecutive ranks share a slower link to all the others: how many do, or else 0. */
    uint64_t group_ranks;
    uint64_t group_mbs, lone_mbs; /* MB/s of that link: for the whole group, and for one rank */
    /* Where all pairs stage through host memory: what that carries for all together, or else 0. */
    uint64_t staged_mbs;
    uint64_t stage_ns;    /* multihost: added to each stage's latency, unless it uses LL */
    uint64_t team_mbs;    /* what one team of a kernel, or one CPU core, can copy */
    uint64_t message_ns;  /* the proxies' CPU time for each slice that crosses the network */
    uint64_t fastest_mbs; /* the fastest network of this class, for one rank */
};

/* The figures for `ranks` ranks that talk to each other, of which `sharers` share a GPU at once. */
struct weft_costs weft_costs_of(weft_link_class link_class, int ranks, int sharers);

/* Fits the figures to a host whose `ranks` ranks have a GPU each. */
void weft_costs_fit_machine(struct weft_costs *costs, const struct weft_machine *machine,
                            int ranks);

/* Sets sweep_ns, for ranks that all time-slice one GPU. */
void weft_costs_allow_staggering(struct weft_costs *costs, int ranks);

/* What the busiest rank does in one call. */
struct weft_cost_terms {
    uint64_t hops;         /* times that data passes from rank to rank, one after another */
    uint64_t later_chunks; /* chunks of each lane after its first */
    uint64_t memory_bytes; /* bytes read plus bytes written, in buffers and slots */
    uint64_t link_bytes;   /* bytes sent, or bytes received if those are more */
    uint64_t group_bytes;  /* the same for the busiest group of ranks, where there are groups */
    uint64_t staged_bytes; /* bytes that all ranks send together, where there is a staged_mbs */
    bool ll, zcopy, staggered;
    bool is_lone;         /* every byte that moves is sent by one rank, or received by one */
    bool root_only_sends; /* all ranks but the root receive; ignored if `is_lone` */
    bool at_root;         /* the root does most of the work, so root_mbs applies */
};

/* Adds the load on links or memory that ranks share, if link_bytes is spread evenly over peers. */
void weft_cost_add_shared(const struct weft_costs *costs, uint64_t ranks,
                          struct weft_cost_terms *terms);

/* A call's time is the sum of these two: its latencies, and the time to move its bytes. */
uint64_t weft_cost_waiting_ns(const struct weft_costs *costs, const struct weft_cost_terms *terms);
uint64_t weft_cost_moving_ns(const struct weft_costs *costs, const struct weft_cost_terms *terms);

static inline uint64_t weft_cost_ns(const struct weft_costs *costs,
                                    const struct weft_cost_terms *terms)
{
    return weft_cost_waiting_ns(costs, terms) + weft_cost_moving_ns(costs, terms);
}

#endif
