// The counters and flags of one lane of one link, as a single thread reads and updates them. Used
// by plans on one host, and by P2P ops.
#pragma once

#include "operands.cuh"
#include "proxy_requests.cuh"

class FifoFlags
{
  public:
    weft_fifo_flags *in, *out;
    struct {
        uint32_t sent, received;
    } counts;

    __device__ void open(const weft_links &links, uint32_t lane, int index)
    {
        open(links, lane, index, links.of[index]);
    }

    __device__ void open(const weft_links &links, uint32_t lane, int index, const weft_link &link)
    {
        weft_counts stored = *weft_counts_of(&links, lane, index);
        counts = {stored.sent, stored.received};
        in = link.in_flags + lane;
        out = link.out_flags + lane;
        in_slots = link.in_slots + weft_slot_at(links.depth, link.slot_bytes, lane, 0);
        out_slots = link.out_slots + weft_slot_at(links.depth, link.slot_bytes, lane, 0);
        // Lane 0 takes part in everything that a stream waits for, so it alone rings the doorbell.
        doorbell = lane == 0 ? link.doorbell : nullptr;
        slot_bytes = link.slot_bytes;
        remote = link.remote;
        depth = links.depth;
        remote_lane = lane;
        double_slot = recent_double_slots = 0;
    }

    // For a local link's Simple or P2P FIFOs, whose slices may take two slots.
    __device__ void open_simple(const weft_links &links, uint32_t lane, int index,
                                bool is_double_slot)
    {
        open(links, lane, index);
        double_slot = is_double_slot;
        recent_double_slots = weft_counts_of(&links, lane, index)->recent_double_slots;
    }

    // Sets whether slices take two slots from now on, which can differ from one P2P op to the next.
    __device__ void set_double_slot(bool is_double_slot)
    {
        double_slot = is_double_slot;
    }

    // Writes back only the counts of sent slices, where another thread keeps those received.
    __device__ void store_sent(weft_counts &stored) const
    {
        stored.sent = counts.sent;
        stored.recent_double_slots = recent_double_slots;
    }

    // Writes the counts back to GPU memory, for the next open().
    __device__ void close(const weft_links &links, uint32_t lane, int index) const
    {
        *weft_counts_of(&links, lane, index) = {counts.sent, counts.received, 0,
                                                recent_double_slots};
    }

    __device__ bool is_remote() const
    {
        return remote;
    }

    // The slot `ahead` slices after the next one to read, or for target() the next one to write.
    __device__ Span source(uint32_t ahead, uint32_t bytes) const
    {
        return slot(in_slots, counts.received + ahead, bytes);
    }

    __device__ Span target(uint32_t ahead, uint32_t bytes) const
    {
        return slot(out_slots, counts.sent + ahead, bytes);
    }

    // These two write what travels with a slice. Call them once its slot is free, and before the
    // team barrier that precedes signal().
    __device__ void write_meta(uint32_t ahead, uint64_t meta) const
    {
        store_relaxed(&out->slot_meta[weft_slot_index(depth, counts.sent + ahead)], meta);
    }

    __device__ void write_mark(uint32_t ahead, uint64_t mark) const
    {
        store_relaxed(&out->marks[weft_slot_index(depth, counts.sent + ahead)], mark);
    }

    // Tells the proxy where the next slice is in a registered buffer. Call once its slot is free.
    __device__ void write_source(uint64_t source) const
    {
        store_relaxed(&out->sources[weft_slot_index(depth, counts.sent)], source);
    }

    __device__ uint64_t read_meta() const
    {
        return load_relaxed(&in->slot_meta[weft_slot_index(depth, counts.received)]);
    }

    // Checks for room at the peer with no acquire. That suffices for arming a doorbell, and for
    // writing an LL slot, because stores that depend on this load are never speculated.
    __device__ bool has_free_slots(uint32_t slices) const
    {
        return has_free_slots(slices, read_freed());
    }

    __device__ uint32_t read_freed() const
    {
        return load_relaxed(&in->freed);
    }

    __device__ bool has_free_slots(uint32_t slices, uint32_t freed) const
    {
        return weft_count_reached(freed, freed_for(slices));
    }

    // How many slices have arrived, and below, how many slots are free. Neither load acquires.
    __device__ uint32_t slices() const
    {
        return load_relaxed(&in->filled) - counts.received;
    }

    __device__ uint32_t free_slot_count() const
    {
        return load_relaxed(&in->freed) - weft_freed_for(depth, counts.sent);
    }

    // Asks the peer to ring our doorbell once that many slices have arrived, or if `slices` is
    // negative, once that many slots are free.
    __device__ void request_wakeup(int slices) const
    {
        if (slices > 0)
            store_relaxed(&out->wants_filled, counts.received + slices);
        else
            store_relaxed(&out->wants_freed, freed_for(-slices));
    }

    // Whether the slices to receive have arrived with `mark`, and the slots to send into are free.
    // The slot's mark is loaded together with the counter, since loading it afterwards would double
    // the latency. A stale mark can match only if the slot's previous slice was of this same call.
    __device__ bool can_move(weft_traffic traffic, uint64_t mark) const
    {
        uint64_t seen = traffic.receives
                            ? load_relaxed(&in->marks[weft_slot_index(depth, counts.received)])
                            : mark;
        if (!traffic.receives && !traffic.sends)
            return true;
        // Pairs with the fence in the peer's signal(), or with the proxy's release. The peer's
        // slices are then visible, and its L2 discards of the slots that it freed have finished.
        static_assert(offsetof(weft_fifo_flags, freed) == offsetof(weft_fifo_flags, filled) + 4,
                      "one load");
        uint2 peer = load_acquire_pair(&in->filled);
        return (!traffic.receives ||
                weft_count_reached(peer.x, counts.received + traffic.receives)) &&
               (!traffic.sends || weft_count_reached(peer.y, freed_for(traffic.sends))) &&
               seen == mark;
    }

    __device__ void advance(weft_traffic done)
    {
        recent_double_slots =
            weft_recent_double_slots(recent_double_slots, done.sends, double_slot);
        counts.sent += done.sends;
        counts.received += done.receives;
    }

    // Tells the peer that we have read its slices. No fence is needed: each of our loads fed a
    // store before the team's barrier, so it has finished.
    __device__ void return_credits() const
    {
        store_relaxed(&out->freed, counts.received);
    }

    // Tells a local peer what we sent and read. Call after advance(), the copies and a team
    // barrier. If the team `discards` the slots that it read from L2, they are freed only after a
    // fence, or a late discard could destroy the peer's next slice.
    __device__ void signal(const weft_dev_comm &dev_comm, weft_traffic done, bool discards) const
    {
        if (!done.sends && !done.receives)
            return;
        bool discarded = discards && done.receives;
        if (done.receives && !discarded)
            return_credits();
        // After the barrier, this fence releases the whole team's stores and discards. Pairs with
        // the acquire in the peer's can_move().
        if (done.sends || discarded)
            fence_release();
        if (done.sends)
            store_relaxed(&out->filled, counts.sent);
        if (discarded)
            return_credits();
        if (doorbell)
            ring(done, dev_comm.own);
    }

    // As signal(), for a remote peer: asks the proxy to send a slice of `bytes`, its credit or an
    // offer.
    __device__ void request(const weft_queue &queue, weft_request_kind kind, uint64_t mark,
                            uint32_t bytes, bool fenced) const
    {
        post_request(queue, {remote, remote_lane, kind, bytes, mark}, fenced);
    }

  private:
    char *in_slots, *out_slots;
    uint32_t *doorbell;
    uint32_t slot_bytes;
    uint16_t remote; // only 16 bits, so that one FifoFlags for each link fits in shared memory
    uint8_t depth, remote_lane : 4, double_slot : 1, recent_double_slots : 2;

    __device__ uint32_t freed_for(uint32_t slices) const
    {
        return weft_freed_for_double_slots(depth, counts.sent, recent_double_slots, slices,
                                           double_slot);
    }

    __device__ Span slot(char *slots, uint32_t count, uint32_t bytes) const
    {
        return {slots + weft_slot_at(depth, slot_bytes, 0, weft_slot_count(count, double_slot)),
                count % FLAG_COUNTS | FLAG_SET, bytes};
    }

    __device__ void ring(weft_traffic done, int own) const
    {
        // Pairs with fence_wakeup_requests(): we see the peer's request, or it sees our new counts.
        __threadfence_system();
        if (weft_count_passed(counts.sent, done.sends, load_relaxed(&in->wants_filled)) ||
            weft_count_passed(counts.received, done.receives, load_relaxed(&in->wants_freed))) {
            store_relaxed(doorbell, 1u);
            store_relaxed(weft_any_doorbell_of(doorbell, own), 1u);
        }
    }
};
