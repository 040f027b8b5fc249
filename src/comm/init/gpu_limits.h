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

/* Whether two ranks share a process and a CUDA context. */
bool weft_ranks_are_colocated(const struct weft_peer_infos *peers, int a, int b);

/* All but `blocks` and `waiting_blocks`, which must wait until the links are known. */
struct weft_gpu_limits weft_gpu_limits_of(const struct weft_peer_infos *peers, int rank);

/*
 * Sets `blocks` and `waiting_blocks`. `link_blocks` is the default where links set the speed: on a
 * GPU that is not shared, or if the ranks' data `is_staged` in host memory.
 */
void weft_gpu_limits_set_blocks(struct weft_gpu_limits *limits, const struct weft_peer_infos *peers,
                                int rank, int link_blocks, bool is_staged);

/* If the machine's cores were divided among its ranks, how many each has beyond `cores_each`. */
unsigned weft_spare_cores(const struct weft_peer_infos *peers, int rank, int cores_each);

/* Whether every rank on this rank's machine could have `cores_each` cores. */
bool weft_cores_suffice(const struct weft_peer_infos *peers, int rank, int cores_each);

#endif
