/* What each rank tells the others about itself at init. */
#ifndef WEFT_COMM_INIT_PEER_INFO_H
#define WEFT_COMM_INIT_PEER_INFO_H

#include "comm/comm.h"
#include "topology/topology.h"

#define WEFT_PEER_INFO_CPU_BYTES 128

/* Every field is 64 bits wide, since the struct is all-gathered as such words. */
struct weft_peer_info {
    uint64_t host, machine, process; /* NCCL_HOSTID can make one machine several hosts */
    uint64_t first_epoch, send_mib;  /* WEFT_FIRST_EPOCH, WEFT_NET_SEND_MIB: rank 0's apply */
    uint64_t nonce;                  /* random; rank 0's identifies the communicator */
    struct weft_path_rules rules;
    uint64_t has_gpu, context, uuid[2];
    uint64_t sms, under_mps;
    uint64_t executor; /* enum weft_executor_choice */
    uint64_t min_blocks, max_blocks;
    uint64_t cpus[WEFT_PEER_INFO_CPU_BYTES / 8]; /* a bit for each CPU in its affinity mask */
};

weft_status weft_peer_info_make(const struct weft_comm *comm, struct weft_peer_info *info);

#endif
