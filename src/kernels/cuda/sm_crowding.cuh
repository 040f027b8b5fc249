// Finds out whether the program's kernels want the SMs too. If they do, a large collective runs by
// its narrow plan, on fewer blocks. On an idle GPU all blocks of a launch start at once, and on a
// crowded one the last must wait for an SM.
#pragma once

#include "team.cuh"

constexpr int32_t CROWDED_SPREAD_NS = 6000;

// A GPU counts as crowded if any of this many latest launches found it so. One launch can miss it,
// by starting between two of the program's kernels.
constexpr int CROWDED_LAUNCHES = 4;

// Notes when the first and last blocks start. Call on one thread of each block.
__device__ __forceinline__ void note_block_start(const weft_block_range &block_range)
{
    weft_crowding &crowding = weft_exec_state_of(&block_range.dev_comm)->crowding;
    uint32_t block = blockIdx.x - block_range.first_block;
    if (block == 0)
        crowding.first_block_ns = uint32_t(now_ns());
    if (block + 1 == block_range.blocks)
        crowding.last_block_ns = uint32_t(now_ns());
}

// Counts a call that runs by its narrow plan, for the log. Call on one thread.
__device__ __forceinline__ void count_narrow_call(const weft_dev_comm &dev_comm)
{
    store_relaxed(&dev_comm.recorder->narrow_calls,
                  ++weft_exec_state_of(&dev_comm)->crowding.narrow_calls);
}

// Decides whether the next launch asks the ranks for its narrow plan. Call on one thread before it.
__device__ __forceinline__ void choose_width(const weft_dev_comm &dev_comm, bool lacks_teams)
{
    weft_crowding &crowding = weft_exec_state_of(&dev_comm)->crowding;
    uint32_t history = crowding.history;
    if (crowding.first_block_ns | crowding.last_block_ns)
        history = history << 1 |
                  (int32_t(crowding.last_block_ns - crowding.first_block_ns) > CROWDED_SPREAD_NS);
    crowding = {0, 0, history, lacks_teams || history % (1 << CROWDED_LAUNCHES),
                crowding.narrow_calls};
}
