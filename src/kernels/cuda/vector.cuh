// 16-byte accesses to a slice. Ragged ones take any alignment and length, yet load whole aligned
// words, and store them too, except at a tile's edges.
#pragma once

#include "move.cuh"

struct Vector {
    uint64_t low, high;
};

// A warp covers ROW bytes with one access.
constexpr uint32_t ROW = WARP * sizeof(Vector);

__device__ __forceinline__ int warp_thread()
{
    return block_thread() % WARP;
}

// Mailboxes are never read through L1. The caller's memory is marked as streaming, so that it
// does not push the slices in flight out of L2.
__device__ __forceinline__ Vector load_word(const char *at, bool mailbox)
{
    Vector v;
    if (!mailbox)
        asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];" : "=l"(v.low), "=l"(v.high) : "l"(at));
    else
        asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(v.low), "=l"(v.high)
                     : "l"(at));
    return v;
}

__device__ __forceinline__ void store_word(char *at, Vector v, bool mailbox)
{
    if (!mailbox)
        asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(v.low), "l"(v.high));
    else
        asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(v.low), "l"(v.high));
}

// Bytes [skip, skip + 16) of a followed by b, for skip below 16.
__device__ __forceinline__ Vector funnel(Vector a, Vector b, uint32_t skip)
{
    uint64_t x = skip & 8 ? a.high : a.low, y = skip & 8 ? b.low : a.high;
    uint64_t z = skip & 8 ? b.high : b.low;
    uint32_t shift = skip % 8 * 8;
    return {x >> shift | y << 1 << (63 - shift), y >> shift | z << 1 << (63 - shift)};
}

template <typename T>
__device__ __forceinline__ void store_piece(char *word, Vector v, int &begin, int end, bool wanted)
{
    __builtin_assume(__isGlobal(word));
    if (!wanted || begin + int(sizeof(T)) > end)
        return;
    *reinterpret_cast<T *>(word + begin) = T((begin < 8 ? v.low : v.high) >> (begin % 8 * 8));
    begin += sizeof(T);
}

// Stores bytes [begin, end) of an aligned word in few pieces: each partial write is slow in L2.
__device__ __forceinline__ void store_edge(char *word, Vector v, int begin, int end)
{
    store_piece<uint8_t>(word, v, begin, end, begin & 1);
    store_piece<uint16_t>(word, v, begin, end, begin & 2);
    store_piece<uint32_t>(word, v, begin, end, begin & 4);
    store_piece<uint64_t>(word, v, begin, end, true);
    store_piece<uint32_t>(word, v, begin, end, true);
    store_piece<uint16_t>(word, v, begin, end, true);
    store_piece<uint8_t>(word, v, begin, end, true);
}

// A load in two halves, so that a thread can start several before it waits for the first.
template <bool RAGGED>
class Load
{
  public:
    __device__ void start(const End &from, uint32_t offset)
    {
        uint32_t skip = RAGGED ? uintptr_t(from.at) % 16 : 0;
        if (offset < from.bytes)
            first = load_word(from.at + offset - skip, from.flag);
        if (skip && offset + 16 - skip < from.bytes)
            second = load_word(from.at + offset - skip + 16, from.flag);
    }

    __device__ Vector finish(const End &from) const
    {
        uint32_t skip = RAGGED ? uintptr_t(from.at) % 16 : 0;
        return skip ? funnel(first, second, skip) : first;
    }

  private:
    Vector first = {}, second = {};
};

// Stores the bytes from `begin` on of the aligned word that starts `at` bytes into the slice.
__device__ __forceinline__ void store_clipped(const End &to, int at, Vector v, int begin, int end)
{
    end = min(end, int(to.bytes) - at);
    if (begin == 0 && end == 16)
        store_word(to.at + at, v, to.flag);
    else if (begin < end)
        store_edge(to.at + at, v, begin, end);
}

// A whole warp stores ROWS consecutive rows. `offset` is this thread's place in the first.
template <bool RAGGED, int ROWS>
__device__ __forceinline__ void store_rows(const End &to, uint32_t offset, const Vector (&v)[ROWS])
{
    if constexpr (!RAGGED) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (offset + r * ROW < to.bytes)
                store_word(to.at + offset + r * ROW, v[r], to.flag);
        return;
    }
    // Each aligned word takes its first `skip` bytes from the thread before.
    int skip = uintptr_t(to.at) % 16;
    bool first = warp_thread() == 0, last = warp_thread() == WARP - 1;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        Vector word = v[r];
        if (skip) {
            Vector give = last && r > 0 ? v[r - 1] : v[r];
            int before = (warp_thread() + WARP - 1) % WARP;
            Vector got = {__shfl_sync(~0u, give.low, before), __shfl_sync(~0u, give.high, before)};
            word = funnel(got, v[r], 16 - skip);
        }
        store_clipped(to, int(offset + r * ROW) - skip, word, first && r == 0 ? skip : 0, 16);
    }
    if (skip && last)
        store_clipped(to, int(offset + (ROWS - 1) * ROW) - skip + 16,
                      funnel(v[ROWS - 1], {}, 16 - skip), 0, skip);
}
