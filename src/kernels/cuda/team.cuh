// A team: the threads of a block that run one lane together, and how they wait.
#pragma once

#include "kernels/launch.h"

constexpr int WARP = 32;
constexpr int TEAM_WARPS = WEFT_TEAM_THREADS / WARP;

// Read anew each time. Otherwise the compiler hoists all that follows from it out of the round
// loop, and then spills that around the movers.
__device__ __forceinline__ uint32_t block_thread()
{
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

__device__ __forceinline__ int team_index()
{
    return block_thread() / WEFT_TEAM_THREADS;
}

__device__ __forceinline__ int team_thread()
{
    return block_thread() % WEFT_TEAM_THREADS;
}

// A barrier for the team alone. It orders the team's accesses as __syncthreads() does a block's.
__device__ __forceinline__ bool team_all(bool vote)
{
    uint32_t all;
    asm volatile("{ .reg .pred vote, all; setp.ne.u32 vote, %1, 0;"
                 "  barrier.red.and.pred all, %2, %3, vote; selp.u32 %0, 1, 0, all; }"
                 : "=r"(all)
                 : "r"(uint32_t(vote)), "r"(team_index()), "n"(WEFT_TEAM_THREADS)
                 : "memory");
    return all;
}

__device__ __forceinline__ void team_sync()
{
    team_all(true);
}

// Words that other GPUs, other processes and the CPU also use need system scope.
__device__ __forceinline__ uint32_t load_acquire(const uint32_t *at)
{
    uint32_t value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
    return value;
}

__device__ __forceinline__ void store_release(uint32_t *at, uint32_t value)
{
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}

template <typename T>
__device__ __forceinline__ T load_relaxed(const T *at)
{
    __builtin_assume(__isGlobal(at));
    return *static_cast<const volatile T *>(at);
}

template <typename T>
__device__ __forceinline__ void store_relaxed(T *at, T value)
{
    __builtin_assume(__isGlobal(at));
    *static_cast<volatile T *>(at) = value;
}

// The way out of every spin. The abort word is across PCIe, so it is read only now and then.
class Patience
{
  public:
    __device__ explicit Patience(const weft_board *board) : board(board)
    {
    }

    __device__ bool ran_out()
    {
        return ++spins % 1024 == 0 && load_relaxed(&board->aborted);
    }

  private:
    const weft_board *board;
    uint32_t spins = 0;
};
