// A warp's accesses to a tile of a slice, in rows of 16-byte words. Ragged ones take any alignment
// and length. They too load and store whole aligned words, and shift the bytes between threads.
#pragma once

#include "move.cuh"

struct Vector {
    uint32_t part[4];

    __device__ uint64_t half(bool high) const
    {
        return high ? part[2] | uint64_t(part[3]) << 32 : part[0] | uint64_t(part[1]) << 32;
    }

    static __device__ Vector of(uint64_t low, uint64_t high)
    {
        return {uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)};
    }
};

// A warp covers ROW bytes with one access.
constexpr uint32_t ROW = WARP * sizeof(Vector);
constexpr uint32_t LINE = 128, SECTOR = 32; // of the L2 cache

// Mailboxes are never read through L1, and the caller's memory is read alike: given a choice of two
// loads, the compiler waits for each before it starts the next. Without the hint, a staged call
// takes a fifth longer on an H100, as if what had been read stayed in L2.
__device__ __forceinline__ Vector load_word(const char *at)
{
    Vector v;
    asm volatile("ld.relaxed.sys.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.part[0]), "=r"(v.part[1]), "=r"(v.part[2]), "=r"(v.part[3])
                 : "l"(at));
    return v;
}

// The caller's memory is marked as streaming, so that it does not push slices in flight out of L2.
__device__ __forceinline__ void store_word(char *at, Vector v, bool to_mailbox, bool to_caller)
{
    asm volatile(
        "{ .reg .pred mailbox, caller; setp.ne.u32 mailbox, %5, 0; setp.ne.u32 caller, %6, 0;"
        "  @mailbox st.global.v4.u32 [%0], {%1, %2, %3, %4};"
        "  @caller st.global.cs.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(at),
        "r"(v.part[0]), "r"(v.part[1]), "r"(v.part[2]), "r"(v.part[3]), "r"(uint32_t(to_mailbox)),
        "r"(uint32_t(to_caller)));
}

__device__ __forceinline__ Vector word_of_thread(Vector v, int thread)
{
#pragma unroll
    for (uint32_t &part : v.part)
        part = __shfl_sync(~0u, part, thread);
    return v;
}

__device__ __forceinline__ char byte_of(Vector v, uint32_t index)
{
    return char(v.half(index & 8) >> index % 8 * 8);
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
    int left = RAGGED && !from.bytes ? 0 : int(from.bytes) - offset;
    const char *word = from.at + offset;
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        v[r] = left > r * int(ROW) ? load_word(word + r * ROW) : Vector{};
}

// The word after those, if the tile reaches into it. The tile ends at `end`.
__device__ __forceinline__ Vector load_overhang(const End &from, uint32_t end)
{
    uint32_t skip = skip_of(from);
    return skip && end - skip < from.bytes ? load_word(from.at + end - skip) : Vector{};
}

// Bytes [skip, skip + 16) of a followed by b, for skip below 16.
__device__ __forceinline__ Vector funnel(Vector a, Vector b, uint32_t skip)
{
    uint32_t parts[8];
    memcpy(parts, &a, sizeof a);
    memcpy(parts + 4, &b, sizeof b);
#pragma unroll
    for (int i = 0; i < 6; i++)
        parts[i] = skip & 8 ? parts[i + 2] : parts[i];
#pragma unroll
    for (int i = 0; i < 5; i++)
        parts[i] = skip & 4 ? parts[i + 1] : parts[i];
#pragma unroll
    for (int i = 0; i < 4; i++)
        a.part[i] = __funnelshift_r(parts[i], parts[i + 1], 8 * skip);
    return a;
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

// Stores the aligned words of the tile at `at` that lie wholly in the slice, except perhaps the
// first.
template <int ROWS>
__device__ __forceinline__ void store_rows(const End &to, int at, const Vector (&v)[ROWS],
                                           bool with_first = true)
{
    int thread = warp_thread(), offset = at + thread * sizeof(Vector), left = to.bytes - offset;
    char *word = to.at + offset;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        bool fits = left >= int(r * ROW + sizeof(Vector)) && (r > 0 || thread > 0 || with_first);
        store_word(word + r * ROW, v[r], fits && to.flag, fits && !to.flag);
    }
}

// Stores the one word, if any, that the slice's end cuts short.
template <int ROWS>
__device__ __forceinline__ void store_last_word(const End &to, int at, const Vector (&v)[ROWS],
                                                bool with_first)
{
    int thread = warp_thread(), offset = at + thread * sizeof(Vector), left = to.bytes - offset;
    if (int(to.bytes) - at >= int(ROWS * ROW))
        return;
    Vector last = {};
    int bytes = 0;
#pragma unroll
    for (int r = 0; r < ROWS; r++, left -= ROW)
        if (left > 0 && left < int(sizeof last) && (r > 0 || thread > 0 || with_first)) {
            last = v[r];
            bytes = left;
        }
#pragma unroll 1
    for (int i = 0; i < bytes; i++)
        store_relaxed(to.at + to.bytes - bytes + i, byte_of(last, i));
}

// To any target. Each word takes its first `skip` bytes from the thread before, and the tile's
// first word takes them from its last. That one word then holds both edges.
template <int ROWS>
__device__ __forceinline__ void store_ragged_rows(const End &to, uint32_t at,
                                                  const Vector (&v)[ROWS])
{
    uint32_t skip = skip_of(to), thread = warp_thread();
    Vector words[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        words[r] = v[r];
    if (skip) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            Vector give = thread < WARP - 1 ? v[r] : v[(r + ROWS - 1) % ROWS];
            words[r] = funnel(word_of_thread(give, thread + WARP - 1), v[r], sizeof(Vector) - skip);
        }
        // All in one access, since each partial write is slow in L2.
        uint32_t offset = at + thread - skip + (thread < skip ? ROWS * ROW : 0);
        char edge = byte_of(word_of_thread(words[0], 0), thread);
        if (thread < sizeof(Vector) && offset < to.bytes)
            store_relaxed(to.at + offset, edge);
    }
    store_rows(to, at - skip, words, !skip);
    store_last_word(to, at - skip, words, !skip);
}
