/*
 * Builds the tree that collectives follow on several hosts. On level 0 each host's ranks are a
 * group, and on each level above, groups of the level below are the members of larger groups. In a
 * group, the member that reduces a slice or passes it on is its owner. Slices are numbered into
 * rails, which each host divides among its owners.
 */
#ifndef WEFT_PLAN_HOST_TREE_H
#define WEFT_PLAN_HOST_TREE_H

#include "format/host_tree.h"

/* The whole tree, the same on every rank. Hosts are numbered in the order of their lowest ranks. */
struct weft_host_tree {
    int nranks, hosts, levels;
    int least_local, most_local; /* the fewest and the most ranks on any host */
    int rails, most_owners;      /* only a host's first most_owners ranks own rails */
    int groups[WEFT_MAX_LEVELS]; /* how many groups each level has */
    int owners[WEFT_MAX_LEVELS]; /* above level 0: how many members the smallest group has */
    int links[WEFT_MAX_LEVELS];  /* above level 0: the most links that a rank has to other hosts */
    /* addresses, roots and rails are valid only if most_local is within WEFT_MAX_LOCAL_RANKS. */
    uint64_t *addresses; /* by rank: its position in its group on each level, a byte each */
    uint64_t *roots;     /* the packed address of each entry of `ranks` */
    int *host_of;        /* by rank: the number of its host */
    int *ranks;          /* all ranks, sorted by host and then by rank */
    int *host_start;     /* by host: its first index in `ranks`; then nranks */
};

/* A rank's links for collectives: the peer and the level of each. Some lead to the rank itself. */
struct weft_neighbours {
    int count;
    int local; /* the first `local` links are on level 0 */
    int rank[WEFT_MAX_LINKS];
    uint8_t level[WEFT_MAX_LINKS];
    struct weft_member members[WEFT_MAX_TREE_LINKS];
};

/* Ranks with equal `host_ids` share a host. Returns false when out of memory. */
bool weft_host_tree_make(const uint64_t *host_ids, int nranks, struct weft_host_tree *tree);
void weft_host_tree_free(struct weft_host_tree *tree);

/* Fills in the tree as `rank` sees it. `route` points into `tree` and `neighbours` afterwards. */
void weft_host_tree_route(const struct weft_host_tree *tree, int rank,
                          struct weft_tree_route *route, struct weft_neighbours *neighbours);

/* Packs the address of `rank` as a multihost plan keeps its root. */
uint64_t weft_host_tree_root(const struct weft_host_tree *tree, int rank);

/* Whether, on each level from `level` up, all groups have the same number of members. */
bool weft_host_tree_is_even(const struct weft_host_tree *tree, int level);

#endif
