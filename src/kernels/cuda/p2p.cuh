// Runs sends and receives. Each thread tracks one lane of one queue of P2P ops, and never waits:
// the team copies whichever slices are ready and polls again, so no peer can delay another's ops.
#pragma once

#include "fifo_flags.cuh"
#include "format/p2p_deps.h"
#include "format/p2p_slot_placement.h"
#include "p2p_zcopy.cuh"
#include "proxy_requests.cuh"
#include "simple_primitives.cuh"
#include "work_list.cuh"

// One thread's position in its lane of its queue. REMOTE is true in the kernel for several hosts;
// the kernel for one host is faster without the code for remote peers.
template <bool REMOTE>
class P2pCursor
{
  public:
    __device__ P2pCursor(const WorkList &work_list, const weft_block_range &block_range)
        : work_list(work_list), block_range(block_range),
          links(block_range.dev_comm.protocols[WEFT_PROTOCOL_P2P]), traits(0), lane(0), peer(0)
    {
        uint32_t item =
            team_in_block_range(block_range) + team_thread() * block_range_teams(block_range);
        uint32_t queue = item / block_range.lanes;
        lane = item % block_range.lanes;
        if (queue >= block_range.queue_count)
            return;
        index = work_list.word(block_range.queues_at + 4 * queue);
        end = work_list.word(block_range.queues_at + 4 * queue + 4);
        ready_range = block_range.begin == WEFT_IN_READY_RANGES
                          ? weft_ready_ranges(&block_range.dev_comm)[queue]
                          : weft_ready_range{block_range.begin, block_range.end};
        seek();
        opened = !finished() && has_other_peer();
        if (opened && REMOTE)
            flags.open(links, lane, peer);
        else if (opened)
            flags.open_simple(links, lane, peer, current().double_slot);
    }

    __device__ bool finished() const
    {
        return index == end;
    }

    // Begins an op on this lane. A zero-copy receive offers its buffer, through the proxy if the
    // peer is remote. An op that uses the pool asks the proxy for slots.
    __device__ void announce()
    {
        if (!(traits & MUST_ANNOUNCE))
            return;
        traits &= ~MUST_ANNOUNCE;
        if (!is_remote()) {
            weft_p2p_op p2p_op = current();
            make_offer(flags, offer_word(), weft_p2p_offer_address(&p2p_op));
            traits |= HANDSHAKE_OPEN;
            return;
        }
        if (traits & MAY_BE_ZCOPY && receiving && chunk == 0) {
            weft_p2p_op p2p_op = current();
            store_relaxed(&flags.out->offer.output, weft_p2p_offer_place(&p2p_op, lane));
            flags.request(block_range.dev_comm.queue, WEFT_REQUEST_OFFER, mark(), 0, true);
        }
        if (is_pooled())
            post_request(block_range.dev_comm.queue,
                         weft_request_to_begin(links.of[peer].remote, lane, receiving, chunk_end),
                         false);
    }

    // Whether the next slice has arrived, or has a free slot. Sets `placement` to where the proxy
    // has put it in a pooled op, and otherwise to a single chunk.
    __device__ bool ready(weft_placement &placement)
    {
        placement = {0, 1, 0};
        if (finished() || (is_pooled() && traits & MUST_ANNOUNCE))
            return false;
        if (is_pooled() && !receiving) {
            placement = read_placement(flags.out);
            return weft_placement_is_for(placement, fifo_count());
        }
        if (traits & MAY_BE_ZCOPY && !receiving && !is_remote())
            return has_room_and_target();
        if (traits & MAY_BE_ZCOPY && receiving
                ? !has_arrived_anywhere()
                : opened && !flags.can_move({!receiving, receiving}, mark()))
            return false;
        if (is_pooled())
            placement = read_placement(flags.in);
        return true;
    }

    // Whether the op that ours follows, if any, has finished with the bytes of our next slice.
    __device__ bool dependency_is_met(weft_placement placement) const
    {
        if (!(traits & FOLLOWS))
            return true;
        weft_p2p_op p2p_op = current();
        weft_p2p_dep_goal goal = weft_p2p_dep_goal_of(
            &p2p_op, weft_p2p_run(&p2p_op, chunk, placement.chunks, lane), lane);
#pragma unroll 1
        for (uint32_t i = goal.first; i < goal.end; i++)
            if (read_progress(weft_p2p_progress_at(&links, i, goal.peer, goal.receiving)) <
                goal.progress)
                return false;
        return true;
    }

    __device__ void report_wait() const
    {
        if (!opened || finished())
            return;
        record(fifo_count());
        record_wait(block_range.dev_comm, WEFT_PROTOCOL_P2P, peer, weft_p2p_reason(receiving));
    }

    // Whether the sender wrote the arrived slice straight to our buffer, so that it needs no copy.
    __device__ bool is_in_buffer() const
    {
        return traits & SLICE_IS_ZCOPY && receiving;
    }

    __device__ void prepare(weft_placement placement, Span &from, Span &to) const
    {
        weft_p2p_op p2p_op = current();
        weft_slice slice = REMOTE ? weft_p2p_run(&p2p_op, chunk, placement.chunks, lane)
                                  : weft_p2p_slice(&p2p_op, chunk, lane);
        from = user_span(p2p_op.input + slice.at, slice.bytes);
        to = user_span(p2p_op.output + slice.at, slice.bytes);
        bool is_put_from_buffer = is_remote() && traits & MAY_BE_ZCOPY && !receiving;
        if (is_put_from_buffer)
            flags.write_source(weft_p2p_source(&p2p_op, slice.at, chunk));
        if (is_put_from_buffer)
            from = to = user_span(to.at, 0);
        else if (traits & SLICE_IS_ZCOPY)
            to = user_span(offered_buffer(flags) + slice.at, slice.bytes);
        else if (is_pooled() && receiving)
            from = {links.of[peer].in_slots + placement.at, FLAG_SET, padded(slice.bytes)};
        else if (is_pooled())
            to = {links.of[peer].out_slots + placement.at, FLAG_SET, padded(slice.bytes)};
        else if (receiving)
            from = flags.source(0, padded(slice.bytes));
        else if (opened)
            to = flags.target(0, padded(slice.bytes));
        if (opened && !receiving && !is_remote())
            flags.write_mark(0, weft_p2p_mark_of_slice(mark(), traits & SLICE_IS_ZCOPY));
    }

    // Call after the slice has been copied, and a team barrier. Signals it, and moves to the next.
    __device__ void advance(uint32_t chunks)
    {
        if (opened) {
            if (is_remote()) {
                weft_p2p_op p2p_op = current();
                flags.request(block_range.dev_comm.queue,
                              weft_p2p_request_kind(&p2p_op, chunk, chunks), mark(),
                              weft_p2p_run(&p2p_op, chunk, chunks, lane).bytes, !receiving);
            }
            flags.advance({!receiving, receiving});
            if (!is_remote())
                flags.signal(block_range.dev_comm, {!receiving, receiving}, false);
            // Record a send after its signal, so as not to delay that. A receive is recorded only
            // if it has to wait.
            if (!receiving && chunk == 0)
                record(fifo_count() - 1);
            // Store only our own direction's count: another thread may be updating the other.
            weft_counts *stored = weft_counts_of(&links, lane, peer);
            if (receiving)
                stored->received = flags.counts.received;
            else if (REMOTE)
                stored->sent = flags.counts.sent;
            else
                flags.store_sent(*stored);
        }
        slices++;
        chunk += REMOTE ? min(chunks, chunk_end - chunk) : 1;
        if (traits & AWAITED)
            publish_progress();
        if (chunk == chunk_end) {
            close_handshake();
            index++;
            seek();
        }
    }

    // Call on the whole team, after an abort. Returns once no peer writes to our buffers.
    __device__ void give_up()
    {
        bool has_offered = traits & HANDSHAKE_OPEN && receiving;
        close_handshake();
        // The peer may be waiting for one of our senders in the same way, so those go first.
        team_sync();
        if (has_offered)
            await_sender(flags, offer_word());
    }

  private:
    enum {
        POOLED = 1,
        AWAITED = 2,
        FOLLOWS = 4,
        MAY_BE_ZCOPY = 8,
        MUST_ANNOUNCE = 16,
        HANDSHAKE_OPEN = 32, // our zero-copy offer, or our acceptance of one, still stands
        SLICE_IS_ZCOPY = 64  // the next slice goes straight to the receiver's buffer
    };
    const WorkList &work_list;
    const weft_block_range &block_range;
    const weft_links &links;
    uint32_t index = 0, end = 0, chunk, chunk_end;
    uint32_t slices;              // how many slices of the current op have been moved
    weft_ready_range ready_range; // counted from the start of the next op that seek() will look at
    uint64_t hash;                // the current op's weft_p2p_hash()
    // These share a register, because one more would spill. `traits` has the current op's flags.
    uint32_t traits : 8, lane : 8, peer : 16;
    bool receiving, opened = false;
    FifoFlags flags;

    __device__ bool is_remote() const
    {
        return REMOTE && flags.is_remote();
    }

    __device__ bool is_pooled() const
    {
        return REMOTE && traits & POOLED;
    }

    __device__ bool has_other_peer() const
    {
        return peer != block_range.dev_comm.rank;
    }

    __device__ weft_p2p_op current() const
    {
        return work_list.read<weft_p2p_op>(block_range.work_at + index * sizeof(weft_p2p_op));
    }

    __device__ uint32_t fifo_count() const
    {
        return receiving ? flags.counts.received : flags.counts.sent;
    }

    __device__ uint64_t mark() const
    {
        return weft_p2p_mark(hash, fifo_count());
    }

    __device__ uint64_t offer_word() const
    {
        return weft_p2p_offer_word(hash, fifo_count(), chunk);
    }

    // Whether a zero-copy receive's next slice has arrived, in its slot or straight in our buffer.
    __device__ bool has_arrived_anywhere()
    {
        bool zcopy = weft_p2p_slice_is_zcopy(
            load_relaxed(&flags.in->marks[weft_slot_index(links.depth, fifo_count())]), mark());
        traits = zcopy ? traits | SLICE_IS_ZCOPY : traits & ~SLICE_IS_ZCOPY;
        return flags.can_move({0, 1}, weft_p2p_mark_of_slice(mark(), zcopy));
    }

    // Whether a send has a free slot. It also accepts the receiver's offer of its buffer, if there
    // is one. Both are loaded together, so that a send which finds no offer loses no time.
    __device__ bool has_room_and_target()
    {
        uint64_t offered = read_offer(flags);
        bool has_room = flags.can_move({1, 0}, 0), stands = offered == offer_word();
        if (stands && !(traits & HANDSHAKE_OPEN)) {
            traits |= HANDSHAKE_OPEN | SLICE_IS_ZCOPY;
            stands = accept_offer(flags, offered);
            // Only this GPU adds to the word, so the atomic needs no support from PCIe.
            if (stands && lane == 0)
                atomicAdd(&block_range.dev_comm.recorder->zcopy_sends, 1);
        }
        if (!stands)
            close_handshake();
        return has_room;
    }

    __device__ void close_handshake()
    {
        if (traits & HANDSHAKE_OPEN)
            take_back(flags, receiving);
        traits &= ~(HANDSHAKE_OPEN | SLICE_IS_ZCOPY);
    }

    // The acquire pairs with the proxy's release as it writes the placement: the previous user of a
    // slot from the pool has then finished with it.
    __device__ weft_placement read_placement(const weft_fifo_flags *of) const
    {
        uint64_t meta;
        asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                     : "=l"(meta)
                     : "l"(&of->slot_meta[weft_slot_index(WEFT_MAX_DEPTH, fifo_count())])
                     : "memory");
        return weft_placement_of(meta);
    }

    // After the team's barrier, the release covers all of its loads and stores of the slice. Pairs
    // with read_progress().
    __device__ void publish_progress() const
    {
        weft_p2p_op p2p_op = current();
        uint64_t *word = weft_p2p_progress_at(&links, lane, peer, receiving);
        asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(word),
                     "l"(weft_p2p_progress_after(&p2p_op, chunk, lane))
                     : "memory");
    }

    // Pairs with publish_progress() on another thread of this launch.
    static __device__ uint64_t read_progress(const uint64_t *word)
    {
        uint64_t progress;
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(progress) : "l"(word) : "memory");
        return progress;
    }

    // Puts the op in the flight recorder. `number` is the FIFO's count at the op's next slice.
    __device__ void record(uint32_t number) const
    {
        if (finished() || lane > 0)
            return;
        weft_p2p_op p2p_op = current();
        number -= REMOTE ? slices : chunk;
        write_entry(weft_p2p_entry_at(block_range.dev_comm.recorder, &p2p_op, number),
                    weft_p2p_entry(&p2p_op, number));
    }

    // Moves on to the next op that has chunks for this lane in this launch.
    __device__ void seek()
    {
        for (; !finished(); index++) {
            weft_p2p_op p2p_op = current();
            peer = p2p_op.peer;
            receiving = p2p_op.receiving;
            hash = weft_p2p_hash(&p2p_op, *weft_calls_before_group(&block_range.dev_comm));
            traits = p2p_op.pooled * POOLED | p2p_op.awaited * AWAITED | p2p_op.follows * FOLLOWS;
            if (!REMOTE)
                flags.set_double_slot(p2p_op.double_slot);
            slices = chunk = ready_range.begin;
            chunk_end = min(ready_range.end, p2p_op.chunks);
            ready_range = weft_ready_range_beyond(ready_range, p2p_op.chunks);
            if (lane < p2p_op.lanes && chunk < chunk_end) {
                traits |= p2p_op.zcopy * MAY_BE_ZCOPY |
                          (p2p_op.pooled || (p2p_op.zcopy && receiving)) * MUST_ANNOUNCE;
                return;
            }
        }
    }
};

// Runs the team's lanes of all P2P ops. Returns false, on the whole team, after an abort.
template <bool REMOTE>
__device__ __forceinline__ bool run_p2p_ops(const WorkList &work_list, TeamShared &shared)
{
    const weft_dev_comm &dev_comm = shared.block_range.dev_comm;
    Operands operands = {shared.spans, shared.spans + WEFT_MAX_LOCAL_RANKS};
    await_previous_kernel();
    P2pCursor<REMOTE> cursor(work_list, shared.block_range);
    SpinCounter spins;
    bool alive = !*dev_comm.abort_latch;
    while (!team_all(cursor.finished())) {
        weft_placement placement;
        bool chosen = cursor.ready(placement), aligned = true, check_is_due = spins.check_is_due();
        if (check_is_due && !chosen)
            cursor.report_wait();
        // Checked only after the report, since the peer is not to blame for a wait on our own op.
        chosen = chosen && cursor.dependency_is_met(placement);
        if (team_thread() == 0) {
            shared.index = 0;
            alive = alive && !(check_is_due && is_aborted(dev_comm));
        }
        if (!team_all(alive)) {
            cursor.give_up();
            return false;
        }
        cursor.announce();
        // Each slice that is listed gets warps, so one that needs no copy is left out.
        if (chosen && !cursor.is_in_buffer()) {
            uint32_t i = atomicAdd(&shared.index, 1);
            chosen = i < WEFT_MAX_LOCAL_RANKS;
            if (chosen) {
                cursor.prepare(placement, operands.from[i], operands.to[i]);
                aligned = is_aligned(operands.from[i]) && is_aligned(operands.to[i]);
            }
        }
        aligned = team_all(aligned);
        uint32_t count = min(shared.index, WEFT_MAX_LOCAL_RANKS), max_bytes = 0;
        if (count > 0) {
            for (uint32_t i = 0; i < count; i++)
                max_bytes = max(max_bytes, operands.from[i].bytes);
            simple_copy_pairs(operands, {count, max_bytes}, aligned);
            team_sync();
        }
        if (chosen)
            cursor.advance(placement.chunks);
    }
    // A launch of ready ranges does not wait for delivery to one peer, since the next launch may
    // have slices for another. A last launch with no chunks waits for all of them.
    return !REMOTE || shared.block_range.begin == WEFT_IN_READY_RANGES ||
           await_delivery(shared.block_range, [] {});
}
