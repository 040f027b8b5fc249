// The counters and flags of a FIFO in a multihost plan, as one thread handles them for one slice.
#pragma once

#include "format/multihost.h"
#include "operands.cuh"
#include "proxy_requests.cuh"

// One source or target of a hop, kept in shared memory until the hop has run.
class HopFifo
{
  public:
    __device__ void open_buffer()
    {
        in = nullptr;
        ready = true;
    }

    // Returns the address of the FIFO's next slot to write if `sends`, or else to read.
    __device__ char *open(const weft_links &links, weft_fifo fifo, bool sends)
    {
        const weft_link &link = links.of[fifo.link];
        weft_counts stored = *weft_counts_of(&links, fifo.lane, fifo.link);
        HopFifo opened;
        opened.in = link.in_flags + fifo.lane;
        opened.out = link.out_flags + fifo.lane;
        opened.is_remote = link.remote != 0;
        if (link.remote)
            opened.remote = link.remote;
        opened.count = sends ? stored.sent : stored.received;
        opened.index = fifo.link;
        opened.lane = fifo.lane;
        opened.depth = link.depth;
        opened.unfreed = sends ? stored.unfreed : 0;
        opened.is_target = sends;
        opened.is_zcopy = false;
        opened.has_doorbell = link.doorbell != nullptr;
        opened.ready = sends && stored.unfreed < link.depth;
        *this = opened;
        return (sends ? link.out_slots : link.in_slots) +
               weft_slot_at(link.depth, link.slot_bytes, fifo.lane, opened.count);
    }

    __device__ bool is_buffer() const
    {
        return !in;
    }

    __device__ bool sends_remote() const
    {
        return in && is_remote && is_target;
    }

    __device__ bool loops_back() const
    {
        return in && !is_remote && in == out;
    }

    // Makes the proxy send this remote target's slice from a registered buffer, not the slot.
    __device__ void make_zcopy()
    {
        is_zcopy = true;
    }

    __device__ bool sends_zcopy() const
    {
        return in && is_zcopy;
    }

    // Tells the proxy where in that buffer the slice is. Call after poll(), before publish().
    __device__ void write_source(const weft_links &links, uint64_t place) const
    {
        store_relaxed(&links.of[index].out_flags[lane].sources[slot()], place);
    }

    __device__ int link() const
    {
        return index;
    }

    // How many slices the FIFO has carried before this one.
    __device__ uint32_t slices_before() const
    {
        return count;
    }

    __device__ bool is_ready() const
    {
        return ready;
    }

    // Whether a target's slot is free, or a source's slice has arrived with `mark`.
    __device__ bool poll(uint64_t mark)
    {
        if (ready)
            return true;
        // No acquire is needed, since stores that depend on this load are never speculated.
        if (is_target) {
            unfreed = count - load_relaxed(&in->freed);
            return ready = unfreed < depth;
        }
        // The mark is loaded together with the counter: loading it afterwards would double the
        // latency. A stale mark matches only if the slot's previous slice was of this same call.
        uint64_t seen = load_relaxed(&in->marks[slot()]);
        // Pairs with the fence in the peer's publish(), or with the proxy's release.
        return ready = weft_count_reached(load_acquire(&in->filled), count + 1) && seen == mark;
    }

    // The PreMulSum scalar that came with a local peer's slice.
    __device__ uint64_t meta() const
    {
        return load_relaxed(&in->slot_meta[slot()]);
    }

    __device__ void write_meta(uint64_t meta) const
    {
        if (!is_remote)
            store_relaxed(&out->slot_meta[slot()], meta);
    }

    // Adds the slice to the FIFO's counts, so that the next open() gets the next slot.
    __device__ void close(const weft_links &links) const
    {
        if (is_buffer())
            return;
        weft_counts *stored = weft_counts_of(&links, lane, index);
        if (is_target) {
            stored->sent = count + 1;
            stored->unfreed = unfreed + 1;
        } else {
            stored->received = count + 1;
        }
    }

    // Tells the receiver, or the proxy, of the slice. Call after writing it, and after a team
    // barrier. A local peer needs nothing more for an LL slice, whose flags are in the data.
    __device__ void publish(const weft_dev_comm &dev_comm, int protocol, uint64_t mark,
                            uint32_t bytes) const
    {
        bool ll = protocol == WEFT_PROTOCOL_LL;
        if (is_remote) {
            bool fenced = !ll || dev_comm.queue.outbox_on_gpu;
            weft_request_kind kind = !fenced           ? WEFT_REQUEST_LL
                                     : !ll && is_zcopy ? WEFT_REQUEST_ZCOPY
                                                       : WEFT_REQUEST_SLICE;
            post_request(dev_comm.queue, {remote, lane, kind, bytes, mark}, fenced);
        } else if (!ll) {
            store_relaxed(&out->marks[slot()], mark);
            // After the barrier, this releases the team's stores. Pairs with the peer's poll().
            fence_release();
            store_relaxed(&out->filled, count + 1);
            ring(dev_comm, &in->wants_filled);
        }
    }

    // Tells the sender that we have read the slice. Call after a team barrier. No fence is needed:
    // each of our loads fed a store before that barrier, so it has finished.
    __device__ void return_credit(const weft_dev_comm &dev_comm, uint32_t bytes) const
    {
        if (is_remote) {
            post_request(dev_comm.queue, {remote, lane, WEFT_REQUEST_CREDIT, bytes, 0}, false);
        } else {
            store_relaxed(&out->freed, count + 1);
            ring(dev_comm, &in->wants_freed);
        }
    }

  private:
    weft_fifo_flags *in; // null for one of the call's own buffers, where only `ready` is valid
    union {
        weft_fifo_flags *out;
        uint32_t remote;
    };
    uint32_t count;
    uint8_t index, lane;
    uint8_t depth : 4, unfreed : 4;
    uint8_t is_target : 1, is_remote : 1, has_doorbell : 1, ready : 1, is_zcopy : 1;

    __device__ uint32_t slot() const
    {
        return weft_slot_index(depth, count);
    }

    __device__ void ring(const weft_dev_comm &dev_comm, const uint32_t *wanted_count) const
    {
        if (!has_doorbell)
            return;
        // Pairs with fence_wakeup_requests(): we see the peer's request, or it sees our new count.
        __threadfence_system();
        if (load_relaxed(wanted_count) == count + 1)
            store_relaxed(dev_comm.protocols[WEFT_PROTOCOL_SIMPLE].of[index].doorbell, 1u);
    }
};

static_assert(WEFT_MAX_LINKS <= 256, "a HopFifo has a byte for its link");
