// A warp's accesses to a tile of a slice, in rows of 16-byte words. Ragged ones take any alignment
// and length. They too load and store whole aligned words, and shift the bytes between threads.
#pragma once

#include "move.cuh"

struct Vector {
    uint64_t low, high;
};

// A warp covers ROW bytes with one access.
constexpr uint32_t ROW = WARP * sizeof(Vector);
constexpr uint32_t LINE = 128, SECTOR = 32; // of the L2 cache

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

__device__ __forceinline__ Vector word_of_thread(Vector v, int thread)
{
    return {__shfl_sync(~0u, v.low, thread), __shfl_sync(~0u, v.high, thread)};
}

// Bytes [skip, skip + 16) of a followed by b, for skip below 16.
__device__ __forceinline__ Vector funnel(Vector a, Vector b, uint32_t skip)
{
    uint64_t longs[3] = {skip & 8 ? a.high : a.low, skip & 8 ? b.low : a.high,
                         skip & 8 ? b.high : b.low};
    uint32_t words[6];
    memcpy(words, longs, sizeof words);
#pragma unroll
    for (int i = 0; i < 5; i++)
        words[i] = skip & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skip);
    memcpy(&a, words, sizeof a);
    return a;
}

__device__ __forceinline__ char byte_of(Vector v, uint32_t index)
{
    return char((index & 8 ? v.high : v.low) >> index % 8 * 8);
}

__device__ __forceinline__ uint32_t skip_of(const End &end)
{
    return uintptr_t(end.at) % sizeof(Vector);
}

// Loads the aligned words in which the rows of the tile at `at` start.
template <bool RAGGED, int ROWS>
__device__ __forceinline__ void load_rows(const End &from, uint32_t at, Vector (&v)[ROWS])
{
    int offset = at + warp_thread() * sizeof(Vector) - (RAGGED ? skip_of(from) : 0);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        v[r] = {};
        if (offset + r * int(ROW) < int(from.bytes) && (!RAGGED || from.bytes))
            v[r] = load_word(from.at + offset + r * ROW, from.flag);
    }
}

// The word after those, if the tile reaches into it. The tile ends at `end`.
__device__ __forceinline__ Vector load_overhang(const End &from, uint32_t end)
{
    uint32_t skip = skip_of(from);
    return skip && end - skip < from.bytes ? load_word(from.at + end - skip, from.flag) : Vector{};
}

// Turns what was loaded into the tile's rows. Only the warp's first thread needs the overhang.
template <int ROWS>
__device__ __forceinline__ void shift_rows(Vector (&v)[ROWS], Vector overhang, uint32_t skip)
{
    int thread = warp_thread();
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        Vector give = thread > 0 ? v[r] : r + 1 < ROWS ? v[r + 1] : overhang;
        v[r] = funnel(v[r], word_of_thread(give, thread + 1), skip);
    }
}

// Has the caller's memory at `at` brought into L2, in time for the warp's next tile.
__device__ __forceinline__ void prefetch_line(const End &from, uint32_t at)
{
    if (!from.flag && at < from.bytes)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(from.at + at));
}

// A slice that has been read is dead, yet L2 would keep it and write it back. This drops line
// `index` of those that lie wholly in [at, end), which no other warp reads. Call it after the
// stores that the warp's loads fed.
__device__ __forceinline__ void discard_line(const End &from, uint32_t at, uint32_t end,
                                             uint32_t index)
{
#if __CUDA_ARCH__ >= 800
    at += -uintptr_t(from.at + at) % LINE + index * LINE;
    if (from.flag & FLAG_DISCARD && at + LINE <= min(end, from.bytes))
        asm volatile("discard.global.L2 [%0], 128;" ::"l"(from.at + at) : "memory");
#endif
}

// Stores aligned words, as far as they lie in the slice.
template <bool RAGGED>
class Stores
{
  public:
    __device__ explicit Stores(const End &to) : to(to)
    {
    }

    __device__ void put(int offset, Vector v)
    {
        if (offset + int(sizeof v) <= int(to.bytes)) {
            store_word(to.at + offset, v, to.flag);
        } else if (RAGGED && offset < int(to.bytes)) {
            last = v;
            last_at = offset;
        }
    }

    // The slice's last word is seldom a part of one, so its code is kept out of the rows.
    __device__ void finish()
    {
#pragma unroll 1
        for (uint32_t i = 0; RAGGED && last_at + i < to.bytes; i++)
            store_relaxed(to.at + last_at + i, byte_of(last, i));
    }

  private:
    End to;
    Vector last = {};
    uint32_t last_at = INT32_MAX;
};

// To a target that starts on a word.
template <bool RAGGED, int ROWS>
__device__ __forceinline__ void store_rows(const End &to, uint32_t at, const Vector (&v)[ROWS])
{
    Stores<RAGGED> stores(to);
    at += warp_thread() * sizeof(Vector);
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        stores.put(at + r * ROW, v[r]);
    stores.finish();
}

// To one that does not. Each word takes its first `skip` bytes from the thread before, and the
// tile's first word takes them from its last. That one word then holds both edges.
template <int ROWS>
__device__ __forceinline__ void store_shifted_rows(const End &to, uint32_t at,
                                                   const Vector (&v)[ROWS])
{
    uint32_t skip = skip_of(to), thread = warp_thread();
    Stores<true> stores(to);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        Vector give = thread < WARP - 1 ? v[r] : v[(r + ROWS - 1) % ROWS];
        Vector word = funnel(word_of_thread(give, thread + WARP - 1), v[r], sizeof word - skip);
        if (r > 0 || thread > 0)
            stores.put(at + thread * sizeof word + r * ROW - skip, word);
        if (r > 0)
            continue;
        // All in one access, since each partial write is slow in L2.
        uint32_t offset = at + thread - skip + (thread < skip ? ROWS * ROW : 0);
        char edge = byte_of(word_of_thread(word, 0), thread);
        if (thread < sizeof word && offset < to.bytes)
            store_relaxed(to.at + offset, edge);
    }
    stores.finish();
}
