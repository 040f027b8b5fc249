/* A rank's share of its GPU and its cores. Pure, so all ranks reach the same conclusions. */
#ifndef WEFT_COMM_INIT_GPU_LIMITS_H
#define WEFT_COMM_INIT_GPU_LIMITS_H

#include "comm/init/peer_info.h"

struct weft_peer_infos {
    int count;
    struct weft_peer_info *of;
};

/* Fails unless all ranks use GPUs, or all use host memory. */
weft_status weft_peer_infos_check(const struct weft_peer_infos *peers, int rank);

bool weft_ranks_share_process(const struct weft_peer_infos *peers, int a, int b);

bool weft_ranks_are_colocated(const struct weft_peer_infos *peers, int a, int b);

/* How the rank may use its GPU, apart from the counts of blocks, which depend on the links. */
struct weft_gpu_limits weft_gpu_limits_of(const struct weft_peer_infos *peers, int rank);

/*
 * Sets the most blocks for the rank's launches. `link_blocks` is enough to fill the links, and is
 * the default if they are the bottleneck: on a GPU that is not shared, or if data `is_staged` in
 * host memory. Otherwise the default is the rank's share of the SMs.
 */
void weft_gpu_limits_set_blocks(struct weft_gpu_limits *limits, const struct weft_peer_infos *peers,
                                int rank, int link_blocks, bool is_staged);

/* The rank's equal share of its machine's cores, less `cores_each`, or 0. */
unsigned weft_spare_cores(const struct weft_peer_infos *peers, int rank, int cores_each);

/* Whether every rank on this rank's machine could have `cores_each` cores. */
bool weft_cores_suffice(const struct weft_peer_infos *peers, int rank, int cores_each);

#endif
