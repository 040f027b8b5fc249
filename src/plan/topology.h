/* The tree of kernels/route.h, for a given placement of ranks on hosts. Pure. */
#ifndef WEFT_PLAN_TOPOLOGY_H
#define WEFT_PLAN_TOPOLOGY_H

#include "kernels/route.h"

/* Hosts are numbered in the order of their lowest ranks. */
struct weft_topology {
    int nranks, hosts, levels;
    int most_local;              /* ranks on one host */
    int groups[WEFT_MAX_LEVELS]; /* on each level */
    int owners[WEFT_MAX_LEVELS];
    uint64_t *addresses; /* by rank; valid if most_local is within WEFT_MAX_LOCAL_RANKS */
    int *host_of;        /* by rank */
    int *ranks;          /* by host, then in order */
    int *host_start;     /* where each host's start in `ranks`, then their count */
};

/* A rank's links for collectives. Above level 0, those to itself loop back. */
struct weft_neighbours {
    int count;
    int local; /* how many are on level 0 */
    int rank[WEFT_MAX_LINKS];
    uint32_t beneath[WEFT_MAX_LINKS]; /* the ranks that each speaks for */
};

/* Ranks with equal `host_ids` share a host. Returns false when out of memory. */
bool weft_topology_make(const uint64_t *host_ids, int nranks, struct weft_topology *topology);
void weft_topology_free(struct weft_topology *topology);

/* The route points into the topology. */
void weft_topology_route(const struct weft_topology *topology, int rank, struct weft_route *route,
                         struct weft_neighbours *neighbours);

#endif
