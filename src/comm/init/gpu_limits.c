#include "comm/init/gpu_limits.h"

#include "base/config.h"
#include "base/sizes.h"
#include "plan/grid.h"

#include <string.h>

weft_status weft_peer_infos_check(const struct weft_peer_infos *peers, int rank)
{
    const struct weft_peer_info *first = &peers->of[0];

    for (int other = 1; other < peers->count; other++) {
        if (peers->of[other].has_gpu != first->has_gpu)
            return weft_fail(
                WEFT_ERR_USAGE, rank,
                "rank %d uses a GPU but rank %d uses host memory: give all ranks a GPU, "
                "or set WEFT_DEVICE=host on all",
                first->has_gpu ? 0 : other, first->has_gpu ? other : 0);
    }
    return WEFT_OK;
}

bool weft_ranks_share_process(const struct weft_peer_infos *peers, int a, int b)
{
    return peers->of[a].process == peers->of[b].process;
}

bool weft_ranks_are_colocated(const struct weft_peer_infos *peers, int a, int b)
{
    return weft_ranks_share_process(peers, a, b) && peers->of[a].context == peers->of[b].context;
}

/* How many ranks, co-located ranks and CUDA contexts are on a rank's GPU, counting its own. */
struct sharers {
    int ranks, colocated, contexts;
};

static struct sharers sharers_of(const struct weft_peer_infos *peers, int rank)
{
    struct sharers sharers = {0};

    for (int other = 0; other < peers->count; other++) {
        int first = 0;

        if (memcmp(peers->of[other].uuid, peers->of[rank].uuid, sizeof peers->of[rank].uuid) != 0)
            continue;
        while (!weft_ranks_are_colocated(peers, first, other))
            first++;
        sharers.ranks++;
        sharers.colocated += weft_ranks_are_colocated(peers, other, rank);
        sharers.contexts += first == other;
    }
    return sharers;
}

struct weft_gpu_limits weft_gpu_limits_of(const struct weft_peer_infos *peers, int rank)
{
    const struct weft_peer_info *info = &peers->of[rank];
    struct sharers sharers = sharers_of(peers, rank);
    bool is_time_sliced = sharers.contexts > 1 && !info->under_mps;

    return (struct weft_gpu_limits){
        .least_blocks = (int)info->min_blocks,
        .ranks = info->under_mps ? sharers.ranks : sharers.colocated,
        .processes = info->under_mps ? sharers.contexts : 1,
        .uses_stream_waits = info->executor == WEFT_EXECUTOR_AUTO
                                 ? is_time_sliced
                                 : info->executor == WEFT_EXECUTOR_STREAM,
        .is_time_sliced = is_time_sliced,
        .all_time_sliced = is_time_sliced && sharers.contexts == peers->count,
    };
}

void weft_gpu_limits_set_blocks(struct weft_gpu_limits *limits, const struct weft_peer_infos *peers,
                                int rank, int link_blocks, bool is_staged)
{
    const struct weft_peer_info *info = &peers->of[rank];
    struct sharers sharers = sharers_of(peers, rank);
    /*
     * Without MPS, contexts take turns, and each has the whole GPU for its turn. A call that fails
     * may spin until it is aborted, so it leaves an SM for the process's other work.
     */
    uint64_t share =
        weft_max((info->sms - limits->is_time_sliced) / weft_max((uint64_t)limits->ranks, 1), 1);
    /* Co-located ranks' sends and receives with other ranks may run beside their merged launch. */
    if (sharers.colocated > 1 && sharers.colocated < peers->count)
        share = weft_max(share / 2, 1);
    uint64_t usual =
        (sharers.ranks == 1 || is_staged) && peers->count > 1 ? (uint64_t)link_blocks : share;
    uint64_t blocks =
        weft_clamp(usual, info->min_blocks, info->max_blocks ? info->max_blocks : share);

    limits->blocks = (int)weft_min(blocks, share);
    limits->waiting_blocks =
        (int)weft_min(blocks, weft_waiting_blocks((uint32_t)share, (uint32_t)limits->processes));
}

unsigned weft_spare_cores(const struct weft_peer_infos *peers, int rank, int cores_each)
{
    uint64_t cpus[WEFT_PEER_INFO_CPU_BYTES / 8] = {0};
    int ranks = 0, cores = 0;

    for (const struct weft_peer_info *info = peers->of; info < peers->of + peers->count; info++) {
        if (info->machine != peers->of[rank].machine)
            continue;
        ranks++;
        for (int word = 0; word < WEFT_PEER_INFO_CPU_BYTES / 8; word++)
            cpus[word] |= info->cpus[word];
    }
    for (int word = 0; word < WEFT_PEER_INFO_CPU_BYTES / 8; word++)
        cores += __builtin_popcountll(cpus[word]);
    return cores > ranks * cores_each ? (unsigned)(cores / ranks - cores_each) : 0;
}

bool weft_cores_suffice(const struct weft_peer_infos *peers, int rank, int cores_each)
{
    return weft_spare_cores(peers, rank, cores_each - 1) > 0;
}
