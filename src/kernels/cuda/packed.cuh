// Moves small slices with the flag in the data, which saves a fence and a trip to the peer.
// A thread handles 8 bytes. In a mailbox they become a line of two 8-byte words, each with a flag
// of its own, since no wider store is sure to arrive whole. Movers return false after an abort.
#pragma once

#include "move.cuh"
#include "reduce.cuh"

// A stale flag could match again once its count wraps, so each slot is wiped twice as often.
__device__ __forceinline__ bool packed_wipe_is_due(const End &slot, const weft_links &links)
{
    return ~slot.flag % (FLAG_COUNTS / 2) < links.depth;
}

__device__ __forceinline__ void packed_wipe(const End &slot, const weft_links &links, int link)
{
#pragma unroll 1
    for (uint32_t at = 0; at < links.of[link].slot_bytes; at += sizeof(uint4))
        *reinterpret_cast<uint4 *>(slot.at + at) = {};
}

__device__ __forceinline__ bool packed_is_whole(const End &end, uint32_t offset)
{
    return uintptr_t(end.at) % 8 == 0 && offset + 8 <= end.bytes;
}

__device__ __forceinline__ uint64_t packed_load_input(const End &from, uint32_t offset)
{
    return load_bytes(from.at + offset, from.bytes - offset);
}

__device__ __forceinline__ void packed_store(const End &to, uint32_t offset, uint64_t bits)
{
    uint64_t flag = uint64_t(to.flag) << 32;
    if (flag)
        asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to.at + 2 * offset),
                     "l"(flag | uint32_t(bits)), "l"(flag | bits >> 32));
    else if (packed_is_whole(to, offset))
        __stwb(reinterpret_cast<unsigned long long *>(to.at + offset), bits);
    else
        store_bytes(to.at + offset, bits, min(8u, to.bytes - offset));
}

// Whose slices a step reads.
struct Senders {
    const Call &call;
    const weft_set &set;
};

// Looks again at `count` members from `first` on, so that the poll need not note which are late.
// Out of line, to keep the poll short. Returns whether to go on waiting.
static __device__ __noinline__ bool packed_complain(const weft_view &view, const weft_plan &plan,
                                                    uint64_t number, const weft_set &set,
                                                    const End *from, int first, int count,
                                                    uint32_t offset)
{
    for (int s = 0; s < count; s++) {
        const uint32_t *line = reinterpret_cast<const uint32_t *>(from[s].at + 2 * offset);
        uint32_t flag = from[s].flag;
        if (flag && (load_relaxed(line + 1) != flag || load_relaxed(line + 3) != flag))
            note_wait(view, WEFT_CHANNEL_PACKED, weft_set_member(set, first + s),
                      WEFT_AWAITS_COLLECTIVE);
    }
    return Call{view, plan, {number - 1}, 0}.complain();
}

// Polls up to BATCH sources at once, until all have arrived. The caller's input gives `input`.
template <int BATCH>
__device__ __forceinline__ bool packed_await(const End *from, int count, uint32_t offset,
                                             uint64_t input, Senders senders, int first,
                                             uint64_t (&bits)[BATCH])
{
    for (Patience patience;;) {
        uint64_t low[BATCH] = {}, high[BATCH] = {};
#pragma unroll
        for (int s = 0; s < BATCH; s++)
            if (s < count && from[s].flag)
                asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                             : "=l"(low[s]), "=l"(high[s])
                             : "l"(from[s].at + 2 * offset));
        bool arrived = true;
#pragma unroll
        for (int s = 0; s < BATCH; s++) {
            uint32_t flag = s < count ? from[s].flag : 0;
            arrived &= uint32_t(low[s] >> 32) == flag && uint32_t(high[s] >> 32) == flag;
            bits[s] = flag ? uint32_t(low[s]) | high[s] << 32 : input;
        }
        if (arrived)
            return true;
        if (patience.ran_out() &&
            !packed_complain(senders.call.view, senders.call.plan, senders.call.number(),
                             senders.set, from, first, count, offset))
            return false;
    }
}

// Copies from[i] to to[i], for `count` slices of at most `most` bytes.
__device__ __forceinline__ bool packed_copy_pairs(Move move, uint32_t count, uint32_t most,
                                                  Senders senders)
{
    uint32_t lines = (most + 7) / 8;
    for (uint32_t n = team_thread(); n < count * lines; n += WEFT_TEAM_THREADS) {
        uint32_t i = n / lines, offset = n % lines * 8;
        End from = move.from[i];
        uint64_t bits[1];
        if (offset >= from.bytes)
            continue;
        if (!from.flag)
            bits[0] = packed_load_input(from, offset);
        else if (!packed_await(&move.from[i], 1, offset, 0, senders, i, bits))
            return false;
        packed_store(End(move.to[i]), offset, bits[0]);
    }
    return true;
}

// A copy or fold. The caller's input is source `own`, or is not used if that is negative.
struct PackedFan {
    Move move;
    int sources, own, targets;
    Senders senders;

    template <int BATCH, typename R>
    __device__ __forceinline__ bool run(R reducer) const
    {
        uint32_t bytes = move.from[0].bytes;
        for (uint32_t offset = team_thread() * 8; offset < bytes; offset += WEFT_TEAM_THREADS * 8) {
            uint64_t input = own < 0 ? 0 : packed_load_input(End(move.from[own]), offset);
            typename R::Total total = {};
#pragma unroll 1
            for (int base = 0; base < sources; base += BATCH) {
                uint64_t bits[BATCH];
                if (!packed_await(&move.from[base], sources - base, offset, input, senders, base,
                                  bits))
                    return false;
#pragma unroll
                for (int s = 0; s < BATCH; s++)
                    if (base + s < sources)
                        reducer.take(total, bits[s], base + s);
            }
            uint64_t result = reducer.result(total);
#pragma unroll 1
            for (int t = 0; t < targets; t++)
                packed_store(End(move.to[t]), offset, result);
        }
        return true;
    }

    __device__ __forceinline__ bool copy() const
    {
        return run<1>(Identity());
    }

    __device__ __forceinline__ bool fold(int datatype, int op) const
    {

        if (op == WEFT_SUM) {
            if (datatype == WEFT_FLOAT32)
                return run<8>(Reducer<FormatFLOAT32, ONLY_SUM>(op, sources, nullptr));
            if (datatype == WEFT_BFLOAT16)
                return run<8>(Reducer<FormatBFLOAT16, ONLY_SUM>(op, sources, nullptr));
            if (datatype == WEFT_FLOAT16)
                return run<8>(Reducer<FormatFLOAT16, ONLY_SUM>(op, sources, nullptr));
        }
        switch (datatype) {
#define CASE(NAME, ...)                                                                            \
    case WEFT_##NAME:                                                                              \
        return run<2>(Reducer<Format##NAME, EQUAL_WEIGHTS>(op, sources, nullptr));
            WEFT_DATATYPES(CASE)
#undef CASE
        }
        return false;
    }
};
