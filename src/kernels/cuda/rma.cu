// The kernels of the one-sided calls. A block is one team, and only its thread 0 polls. A put to a
// window that is not mapped here travels in pieces, through rings in host memory that the proxy
// sends from and receives into.
#include "format/rma.h"
#include "proxy_requests.cuh"
#include "simple_primitives.cuh"

// The slot of a ring for piece number `count`. FLAG_SET keeps stores to it from streaming.
static __device__ Span ring_span(char *ring, const weft_rma_args &args, uint32_t count,
                                 uint32_t bytes)
{
    return {weft_ring_slot(ring, args.piece_bytes, count), FLAG_SET, bytes};
}

static __device__ __forceinline__ void copy(Span from, Span to)
{
    simple_copy_pairs({&from, &to}, {1, from.bytes}, is_aligned(from) && is_aligned(to));
}

// Call on the whole team. Thread 0 spins until `ready(should_report)`; the argument says when to
// report the wait. After an abort this returns false, and the rank's later kernels do nothing.
template <typename Ready>
static __device__ bool await(const weft_rma_args &args, Ready ready)
{
    bool alive = true;
    if (team_thread() == 0)
        for (SpinCounter spins; alive;) {
            bool should_report = spins.check_is_due();
            if (ready(should_report))
                break;
            alive = !should_report || !load_relaxed(&args.host_flags->aborted);
        }
    if (!alive) {
        *args.abort_latch = 1;
        await_end_of_access(args.host_flags);
    }
    return team_all(alive);
}

// Whether the team may start. If the rank has given up or is suspended, this blocks the stream
// until the program aborts, and then returns false.
static __device__ bool may_start(const weft_rma_args &args)
{
    if (team_all(!*args.abort_latch))
        return true;
    if (team_thread() == 0 && load_relaxed(&args.host_flags->suspension))
        store_relaxed(&args.host_flags->suspension, uint32_t(WEFT_REPLAYED_WHILE_SUSPENDED));
    return await(args, [](bool) { return false; });
}

// The acquire pairs with the release store of the counter's only writer.
static __device__ bool has_reached(const weft_rma_args &args, const weft_rma_op &op,
                                   const uint32_t *counter, uint32_t goal, bool should_report)
{
    if (weft_count_reached(load_acquire(counter), goal))
        return true;
    if (should_report)
        store_byte(weft_wait_state_seen(args.recorder, op.own_doorbell, WEFT_AWAITS_SIGNAL), 1);
    return false;
}

static __device__ bool await_counter(const weft_rma_args &args, const weft_rma_op &put,
                                     const uint32_t *counter, uint32_t goal)
{
    return await(args, [&](bool should_report) {
        return has_reached(args, put, counter, goal, should_report);
    });
}

static __device__ bool put_through_ring(const weft_rma_args &args, const weft_rma_op &put,
                                        uint32_t &posted)
{
    weft_signal_table *signal_table = args.signal_table;
    uint64_t done = 0;
    do {
        uint32_t bytes = weft_rma_piece(&put, done, args.piece_bytes).bytes;
        if (!await_counter(args, put, &signal_table->taken, posted + 1 - WEFT_RING_PIECES))
            return false;
        if (!put.source)
            copy(user_span(put.from + done, bytes), ring_span(args.outbound, args, posted, bytes));
        team_sync();
        // After the barrier, the release covers the team's stores. Pairs with the acquire of the
        // proxy, which sends the piece.
        if (team_thread() == 0) {
            signal_table->outbound_pieces[posted % WEFT_RING_PIECES] =
                weft_rma_piece(&put, done, args.piece_bytes);
            store_release(&signal_table->posted, posted + 1);
        }
        posted++;
        done += bytes;
    } while (done < put.bytes);
    return true;
}

static __device__ void raise_signal(const weft_rma_op &put)
{
    uint32_t sent = load_relaxed(&put.counter->sent) + 1;
    store_relaxed(&put.counter->sent, sent);
    // Releases the team's stores, and those of an earlier weft_copy. Pairs with has_reached().
    store_release(put.raised, sent);
    if (!put.doorbell)
        return;
    // Pairs with the fence in weft_arm_signals: we ring the doorbell after that kernel clears it,
    // or that kernel sees the new count.
    __threadfence_system();
    store_relaxed(put.doorbell, 1u);
}

extern "C" __global__ void __launch_bounds__(WEFT_TEAM_THREADS)
    ncclDevKernel_weft_copy(const __grid_constant__ weft_copy_args args)
{
    if (!team_all(!*args.abort_latch))
        return;
    for (uint64_t at = uint64_t(blockIdx.x) * WEFT_COPY_TILE; at < args.bytes;
         at += uint64_t(gridDim.x) * WEFT_COPY_TILE) {
        uint32_t bytes = args.bytes - at < WEFT_COPY_TILE ? args.bytes - at : WEFT_COPY_TILE;
        copy(user_span(args.from + at, bytes), user_span(args.to + at, bytes));
    }
}

// Runs puts. It ends only once the targets have accepted them, so the process may then exit.
extern "C" __global__ void __launch_bounds__(WEFT_TEAM_THREADS)
    ncclDevKernel_weft_put(const __grid_constant__ weft_rma_args args)
{
    uint32_t posted = args.outbound ? load_relaxed(&args.signal_table->posted) : 0;
    int unaccepted = -1;
    if (!may_start(args))
        return;
    for (uint32_t i = 0; i < args.count; i++) {
        const weft_rma_op &put = args.of[i];
        if (!weft_rma_is_proxied(&put)) {
            copy(user_span(put.from, put.bytes), user_span(put.to, put.bytes));
            team_sync();
        } else if (!put_through_ring(args, put, posted) ||
                   (put.raised &&
                    !await_counter(args, put, &args.signal_table->accepted, posted))) {
            return;
        }
        if (!put.raised)
            unaccepted = i;
        else if (team_thread() == 0)
            raise_signal(put);
    }
    if (unaccepted >= 0)
        await_counter(args, args.of[unaccepted], &args.signal_table->accepted, posted);
}

// What thread 0 has found for the team to do: copy a piece from the inbound ring, or finish.
struct DrainItem {
    Span from, to;
    bool finished;
};

// Looks for the next piece in the inbound ring. The acquire pairs with the release of the proxy,
// which fills the ring.
static __device__ bool find_piece(const weft_rma_args &args, uint32_t drained, DrainItem &item)
{
    weft_signal_table *signal_table = args.signal_table;
    if (load_acquire(&signal_table->pushed) == drained)
        return false;
    const weft_piece *piece = &signal_table->inbound_pieces[drained % WEFT_RING_PIECES];
    uint32_t bytes = load_relaxed(&piece->bytes);
    item.from = ring_span(load_relaxed(&signal_table->inbound), args, drained, bytes);
    item.to = user_span(reinterpret_cast<char *>(load_relaxed(&piece->at)), bytes);
    return true;
}

// Call on the whole team. Copies the item's piece to its window, or returns false if `finished`.
static __device__ bool drain_piece(const weft_rma_args &args, const DrainItem &item,
                                   uint32_t &drained)
{
    bool finished = item.finished;
    if (!finished)
        copy(item.from, item.to);
    team_sync();
    // Pairs with the acquire of the proxy, which then fills the slot again.
    if (!finished && team_thread() == 0)
        store_release(&args.signal_table->drained, ++drained);
    return !finished;
}

// Call on thread 0. The fence pairs with the one in unlock_ring(), so whoever takes the lock sees
// the count of drained pieces, and their bytes in the windows.
static __device__ bool try_lock_ring(const weft_rma_args &args)
{
    bool taken = atomicCAS(args.inbound_lock, 0, 1) == 0;
    __threadfence_system();
    return taken;
}

static __device__ void unlock_ring(const weft_rma_args &args)
{
    __threadfence_system();
    atomicExch(args.inbound_lock, 0);
}

// The state of one wait for signals, kept by thread 0.
class Waiter
{
  public:
    __device__ void start(const weft_rma_op &wait)
    {
        goal = load_relaxed(&wait.counter->awaited) + wait.waits;
        store_relaxed(&wait.counter->awaited, goal);
    }

    // Returns whether `item` now has something for the team to do. The wait is finished once the
    // signal has come, and every piece that arrived before it has been drained. The acquires pair
    // with the releases of the proxy.
    __device__ bool find(const weft_rma_args &args, const weft_rma_op &wait, uint32_t drained,
                         bool should_report, DrainItem &item)
    {
        weft_signal_table *signal_table = args.signal_table;
        if (!signalled && has_reached(args, wait, &wait.counter->raised, goal, should_report)) {
            signalled = true;
            received_pieces = load_acquire(&signal_table->received_pieces);
        }
        item.finished = signalled && weft_count_reached(drained, received_pieces);
        return item.finished || find_piece(args, drained, item);
    }

  private:
    uint32_t goal = 0, received_pieces = 0;
    bool signalled = false;
};

static __device__ void run_waits(const weft_rma_args &args)
{
    __shared__ DrainItem item;
    uint32_t drained = team_thread() == 0 ? load_relaxed(&args.signal_table->drained) : 0;
    for (uint32_t i = 0; i < args.count; i++) {
        const weft_rma_op &wait = args.of[i];
        Waiter waiter;
        if (team_thread() == 0)
            waiter.start(wait);
        do {
            if (!await(args, [&](bool should_report) {
                    return waiter.find(args, wait, drained, should_report, item);
                }))
                return;
        } while (drain_piece(args, item, drained));
    }
}

// Waits for signals, and drains the inbound ring. Its lock's other holder never waits.
extern "C" __global__ void __launch_bounds__(WEFT_TEAM_THREADS)
    ncclDevKernel_weft_wait(const __grid_constant__ weft_rma_args args)
{
    if (!may_start(args))
        return;
    while (team_thread() == 0 && !try_lock_ring(args))
        continue;
    run_waits(args);
    if (team_thread() == 0)
        unlock_ring(args);
}

// Drains the pieces that are in the inbound ring, unless weft_wait is doing so. It stops after
// MOST_PIECES, so that a steady flow of puts cannot keep it running.
extern "C" __global__ void __launch_bounds__(WEFT_TEAM_THREADS)
    ncclDevKernel_weft_deliver(const __grid_constant__ weft_rma_args args)
{
    constexpr int MOST_PIECES = 8 * WEFT_RING_PIECES;
    __shared__ DrainItem item;
    uint32_t drained = 0;
    if (!team_all(team_thread() > 0 || try_lock_ring(args)))
        return;
    if (team_thread() == 0) {
        store_relaxed(&args.signal_table->delivering, 1u);
        // Pairs with the fence in weft_deliver_await(): a thread that deregisters a window sees
        // that we run, or we see that it has discarded that window's pieces.
        __threadfence_system();
        drained = load_relaxed(&args.signal_table->drained);
    }
    int pieces = 0;
    do {
        if (team_thread() == 0)
            item.finished = pieces++ == MOST_PIECES || !find_piece(args, drained, item);
        team_sync();
    } while (drain_piece(args, item, drained));
    if (team_thread() == 0) {
        store_release(&args.signal_table->delivering, 0);
        unlock_ring(args);
    }
}

// Arms the doorbell of each wait, on a thread each. Any signal from the peer rings it, whatever the
// count. If that is too early, weft_wait only spins for the rest.
extern "C" __global__ void
ncclDevKernel_weft_arm_signals(const __grid_constant__ weft_rma_args args)
{
    const weft_rma_op &wait = args.of[threadIdx.x];
    uint32_t *doorbell = &args.host_flags->doorbells[wait.own_doorbell];
    store_relaxed(doorbell, 0u);
    store_byte(&args.recorder->wait_states[wait.own_doorbell].armed, WEFT_AWAITS_SIGNAL);
    // Pairs with the fences in raise_signal(), the proxy and weft_gpu_abort().
    __threadfence_system();
    uint32_t goal = load_relaxed(&wait.counter->awaited) + wait.waits;
    if (weft_count_reached(load_relaxed(&wait.counter->raised), goal) ||
        load_relaxed(&args.host_flags->aborted) || load_relaxed(&args.host_flags->suspension))
        store_relaxed(doorbell, 1u);
}
