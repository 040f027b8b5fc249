// The kernels that begin and end a collective on the copy engines, and reduce its slices. None of
// them waits for a peer.
#include "abort_and_block.cuh"
#include "format/parallel_group.h"
#include "operands.cuh"
#include "reduce.cuh"

// Call on the whole block. If the rank has given up, this blocks the stream until the program
// aborts, and returns true.
static __device__ bool gives_up(const weft_dev_comm &dev_comm)
{
    if (!__syncthreads_or(threadIdx.x == 0 &&
                          (load_relaxed(dev_comm.abort_latch) || is_aborted(dev_comm))))
        return false;
    if (threadIdx.x == 0)
        abort_and_block(dev_comm, WEFT_CALL_STREAM);
    __syncthreads();
    return true;
}

// Sets or clears every peer's word in all of the call's barriers. Our own words stay 1.
static __device__ void set_barriers(const weft_engine_args &args, bool reached)
{
    weft_engine_flags &flags = *args.flags[args.dev_comm.own];
    for (uint32_t i = threadIdx.x; i < WEFT_ENGINE_BARRIERS(args.plan.rounds) * WEFT_ENGINE_RANKS;
         i += blockDim.x) {
        uint32_t rank = i % WEFT_ENGINE_RANKS;
        store_relaxed(&flags.reached[i / WEFT_ENGINE_RANKS][rank],
                      uint32_t(reached || rank == args.dev_comm.own));
    }
}

// Sends `peer` our mark. Of two ranks that make the same call, at least the later one finds the
// other's mark, and it opens the first barrier for both.
static __device__ void exchange_marks(const weft_engine_args &args, int peer, uint64_t mark)
{
    int own = args.dev_comm.own;
    weft_engine_flags &ours = *args.flags[own], &theirs = *args.flags[peer];
    store_relaxed(&theirs.marks[own], mark);
    // Pairs with the same fence on the peer: it sees our mark, or we see its mark.
    __threadfence_system();
    if (load_relaxed(&ours.marks[peer]) != mark)
        return;
    // Pairs with the fence before the peer's mark, so that its clearing cannot undo our store.
    __threadfence_system();
    store_relaxed(&theirs.reached[WEFT_ENGINE_ENTRY][own], 1u);
    store_relaxed(&ours.reached[WEFT_ENGINE_ENTRY][peer], 1u);
}

extern "C" __global__ void __launch_bounds__(WEFT_TEAM_THREADS)
    ncclDevKernel_weft_engines_enter(const __grid_constant__ weft_engine_args args)
{
    const weft_dev_comm &dev_comm = args.dev_comm;
    weft_engine_flags &flags = *args.flags[dev_comm.own];
    weft_op_count op_count = dev_comm.op_counts[0];
    Call call = {dev_comm, args.plan, op_count, 0};
    uint32_t rank = threadIdx.x;
    set_barriers(args, false);
    // Pairs with the fence in weft_gpu_abort(): it sets the words after this, or we see `aborted`.
    __threadfence_system();
    __syncthreads();
    if (gives_up(dev_comm)) {
        if (load_relaxed(&dev_comm.host_flags->aborted))
            set_barriers(args, true);
        return;
    }
    if (rank < dev_comm.route.nranks) {
        if (args.plan.op == WEFT_PREMUL_SUM)
            store_relaxed(&args.flags[rank]->scalars[dev_comm.own], own_scalar(args.plan));
        // Makes our scalar and our cleared barrier words visible to the peers before our mark.
        __threadfence_system();
        if (rank != dev_comm.own) {
            store_relaxed(&dev_comm.protocols[WEFT_PROTOCOL_LL].of[rank].out_flags->group_signature,
                          weft_group_signature_make(op_count.calls, 1, 0, false));
            exchange_marks(args, rank, call.mark() | WEFT_ENGINE_MARK_SET);
        }
    }
    if (threadIdx.x / WARP != 1)
        return;
    set_op_counts(dev_comm,
                  weft_op_count_add(op_count,
                                    {1, weft_history_of(&args.plan), dev_comm.ll_lanes > 1},
                                    dev_comm.ll_lanes),
                  0, 1);
    if (warp_thread() == 0) {
        call.record();
        store_relaxed(&flags.call, call.number());
        store_relaxed(&flags.barriers, WEFT_ENGINE_BARRIERS(args.plan.rounds));
    }
}

// Tells the peers that our call ended well, unless it was aborted. An abort sets its flag before it
// opens any barrier, so if the flag is clear, all ranks really reached every barrier.
extern "C" __global__ void __launch_bounds__(WARP)
    ncclDevKernel_weft_engines_leave(const __grid_constant__ weft_engine_args args)
{
    uint32_t own = args.dev_comm.own, rank = threadIdx.x;
    if (gives_up(args.dev_comm) || rank >= args.dev_comm.route.nranks)
        return;
    weft_engine_flags &flags = *args.flags[rank];
    if (rank == own)
        store_relaxed(&flags.finished, load_relaxed(&flags.finished) + 1);
    else
        store_relaxed(&flags.reached[WEFT_ENGINE_EXIT][own], 1u);
}

// A thread has this many loads of 16 bytes in flight.
constexpr int ROWS = 4;

// Reduces the first `words` words of 16 bytes. All operands must be aligned to those.
template <typename Reducer>
static __device__ __forceinline__ void reduce_words(const weft_engine_reduce_args &args,
                                                    uint32_t words, const Reducer &reducer)
{
    uint32_t threads = gridDim.x * blockDim.x;
    for (uint32_t first = blockIdx.x * blockDim.x + threadIdx.x; first < words;
         first += ROWS * threads) {
        typename Reducer::Total low[ROWS] = {}, high[ROWS] = {};
#pragma unroll 1
        for (int rank = 0; rank < args.ranks; rank++) {
            const ulonglong2 *from = reinterpret_cast<const ulonglong2 *>(args.from[rank]);
            ulonglong2 loaded[ROWS] = {};
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                if (first + row * threads < words)
                    loaded[row] = __ldcs(from + first + row * threads);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                reducer.take(low[row], loaded[row].x, rank);
                reducer.take(high[row], loaded[row].y, rank);
            }
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (first + row * threads < words)
                reinterpret_cast<ulonglong2 *>(args.to)[first + row * threads] = {
                    reducer.result(low[row]), reducer.result(high[row])};
    }
}

// Reduces the bytes from `begin` on, 8 at a time, at any alignment.
template <typename Reducer>
static __device__ __forceinline__ void reduce_rest(const weft_engine_reduce_args &args,
                                                   uint32_t begin, const Reducer &reducer)
{
    for (uint32_t at = begin + 8 * (blockIdx.x * blockDim.x + threadIdx.x); at < args.bytes;
         at += 8 * gridDim.x * blockDim.x) {
        uint32_t bytes = min(args.bytes - at, 8u);
        typename Reducer::Total total = {};
#pragma unroll 1
        for (int rank = 0; rank < args.ranks; rank++)
            reducer.take(total, load_bytes(args.from[rank] + at, bytes), rank);
        uint64_t bits = reducer.result(total);
        if (bytes == 8 && uintptr_t(args.to) % 8 == 0)
            *reinterpret_cast<uint64_t *>(args.to + at) = bits;
        else
            store_bytes(args.to + at, bits, bytes);
    }
}

// Reduces the slice. One-byte types skip reduce_words(), where they take too many registers.
template <typename Format>
static __device__ __forceinline__ void reduce_as(const weft_engine_reduce_args &args,
                                                 const uint64_t *scalars)
{
    Reducer<Format, FROM_SCALARS> reducer(args.op, args.ranks, scalars);
    uint32_t words = 0;
    if constexpr (Format::COUNT < 8) {
        uintptr_t addresses = uintptr_t(args.to);
        for (int rank = 0; rank < args.ranks; rank++)
            addresses |= uintptr_t(args.from[rank]);
        words = addresses % 16 ? 0 : args.bytes / 16;
        reduce_words(args, words, reducer);
    }
    reduce_rest(args, 16 * words, reducer);
}

extern "C" __global__ void __launch_bounds__(WEFT_ENGINE_REDUCE_THREADS, 1)
    ncclDevKernel_weft_engines_reduce(const __grid_constant__ weft_engine_reduce_args args)
{
    __shared__ uint64_t scalars[WEFT_ENGINE_RANKS];
    if (threadIdx.x < args.ranks && args.op == WEFT_PREMUL_SUM)
        scalars[threadIdx.x] = load_relaxed(&args.scalars[threadIdx.x]);
    if (threadIdx.x < args.ranks && args.op == WEFT_AVG)
        scalars[threadIdx.x] = args.datatype == WEFT_FLOAT64
                                   ? __double_as_longlong(1.0 / double(args.ranks))
                                   : __float_as_uint(1.0f / float(args.ranks));
    __syncthreads();
    switch (args.datatype) {
#define CASE(NAME, ...)                                                                            \
    case WEFT_##NAME:                                                                              \
        return reduce_as<Format##NAME>(args, scalars);
        WEFT_DATATYPES(CASE)
#undef CASE
    }
}
