// How a team reads the launch's work list, and what it keeps in shared memory. A block range is the
// blocks that run one rank's part of that list.
#pragma once

#include "fifo_flags.cuh"
#include "format/lane_map.h"
#include "multihost_state.cuh"

struct TeamShared {
    weft_block_range block_range;
    weft_plan plan;
    union {
        struct {                  // for P2P ops, and plans on one host
            weft_step zcopy_step; // this round's step, if the plan runs zero-copy
            Span spans[ROUND_SPANS];
            // Each step's first index in `spans`, or -1 if it does not run in this round.
            int16_t first_span[WEFT_MAX_STEPS];
            FifoFlags fifo_flags[WEFT_MAX_LOCAL_RANKS];
            uchar2 traffic[WEFT_MAX_LOCAL_RANKS];   // by link: this round's sends and receives
            uint64_t scalars[WEFT_MAX_LOCAL_RANKS]; // by link: its factor in a PreMulSum or average
        };
        MultihostState multihost;
    };
    weft_op_count op_count; // as it was when the launch began
    // The index of `plan` in the launch. Before the first plan, and for P2P ops, a scratch word.
    uint32_t index;
    uint64_t mark; // the current call's, which each slice must carry
};

class WorkList
{
  public:
    // Reads the kernel's arguments through an ordinary pointer. As constant memory, threads' reads
    // of different words would be serialised.
    __device__ explicit WorkList(const weft_run_args &args)
        : words(args.table ? args.table : args.words), block_range_count(args.block_range_count)
    {
    }

    __device__ uint32_t word(uint32_t at) const
    {
        return words[at / 4];
    }

    // The item at byte offset `at`, read by this thread alone.
    template <typename T>
    __device__ T read(uint32_t at) const
    {
        uint32_t bits[sizeof(T) / 4];
#pragma unroll
        for (uint32_t i = 0; i < sizeof(T) / 4; i++)
            bits[i] = word(at + 4 * i);
        T item;
        memcpy(&item, bits, sizeof item);
        return item;
    }

    // Call on the whole team. Copies plan `index` to `shared`, or returns false if there is none.
    __device__ bool load_plan(TeamShared &shared, uint32_t index) const
    {
        if (index >= shared.block_range.work_count)
            return false;
        team_sync();
        shared.index = index;
        copy(shared.plan, shared.block_range.work_at + index * sizeof(weft_plan), 0);
        team_sync();
        return true;
    }

    // Call on the whole team. Copies this block's block range, and its first plan, to `shared`.
    __device__ void load_block_range(TeamShared &shared) const
    {
        constexpr int BLOCK_RANGE_WORDS = sizeof(weft_block_range) / 4;
        static_assert(sizeof(weft_block_range) + sizeof(weft_plan) <= 4 * WEFT_INLINE_WORDS,
                      "a plan is read even where there is none");
        static_assert(BLOCK_RANGE_WORDS + sizeof(weft_plan) / 4 <= WEFT_TEAM_THREADS,
                      "a thread for each word of both");
        uint32_t at = 0, work_at = sizeof(weft_block_range);
        if (block_range_count > 1) {
            for (uint32_t i = team_thread(); i < block_range_count; i += WEFT_TEAM_THREADS) {
                weft_block_range block_range = read<weft_block_range>(i * sizeof block_range);
                if (blockIdx.x - block_range.first_block < block_range.blocks)
                    shared.index = i * sizeof block_range;
            }
            team_sync();
            at = shared.index;
            weft_block_range block_range = read<weft_block_range>(at);
            work_at = block_range.queue_count ? 0 : block_range.work_at;
            team_sync();
        }
        // If the work is P2P ops, the plan that is copied is garbage. It is never used, and the
        // work list always has that many bytes to read.
        copy(shared.block_range, at, 0);
        copy(shared.plan, work_at, BLOCK_RANGE_WORDS);
        shared.index = 0;
        team_sync();
    }

  private:
    const uint32_t *words;
    uint32_t block_range_count;

    // Copies the item at byte offset `at`, with a thread for each word, starting at thread `first`.
    template <typename T>
    __device__ void copy(T &item, uint32_t at, uint32_t first) const
    {
        uint32_t i = team_thread() - first;
        if (i < sizeof(T) / 4) {
            uint32_t bits = word(at + 4 * i);
            memcpy(__builtin_assume_aligned(reinterpret_cast<char *>(&item) + 4 * i, 4), &bits, 4);
        }
    }
};

// The team's number in its block range. Every block's first team comes before any second team, so
// that a few lanes get an SM each.
__device__ __forceinline__ uint32_t team_in_block_range(const weft_block_range &block_range)
{
    return team_index() * block_range.blocks + blockIdx.x - block_range.first_block;
}

__device__ __forceinline__ uint32_t block_range_teams(const weft_block_range &block_range)
{
    return blockDim.x / WEFT_TEAM_THREADS * block_range.blocks;
}

__device__ __forceinline__ Call call_of(const TeamShared &shared)
{
    return {shared.block_range.dev_comm, shared.plan, shared.op_count, shared.index};
}

// If this launch finishes the block range's plans, the team's last warp adds them to the op counts.
__device__ __forceinline__ void count_launch(const weft_block_range &block_range,
                                             weft_op_count op_count)
{
    uint32_t lanes = block_range.dev_comm.ll_lanes;
    if (block_range.end == UINT32_MAX && team_thread() >= WEFT_TEAM_THREADS - WARP)
        set_op_counts(block_range.dev_comm,
                      weft_op_count_add(op_count,
                                        {block_range.work_count, block_range.history,
                                         weft_wrap(block_range.work_count, lanes)},
                                        lanes),
                      team_in_block_range(block_range), block_range_teams(block_range));
}
