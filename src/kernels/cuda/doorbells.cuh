// The kernels that arm doorbells before a stream wait. A graph freezes the value that a stream
// waits for, but FIFO counters keep rising. So the stream waits for a doorbell to become 1, and
// these kernels clear that doorbell and tell the peer at which count to ring it.
#pragma once

#include "zcopy.cuh"

// Call between asking a peer for a wakeup and checking its counter. Pairs with the fences in
// FifoFlags::ring(), HopFifo::ring(), send_zcopy_state(), the proxy and weft_gpu_abort(): either
// they see our request and ring the doorbell, or we see their update and ring it ourselves.
__device__ __forceinline__ void fence_wakeup_requests()
{
    __threadfence_system();
}

__device__ __forceinline__ void record_armed(const weft_dev_comm &dev_comm, const weft_link &link,
                                             const FifoFlags &flags, int reason)
{
    weft_wait_state &wait_state = dev_comm.recorder->wait_states[link.own_doorbell];
    store_relaxed(&wait_state.moved, uint16_t(flags.counts.sent + flags.counts.received));
    store_byte(&wait_state.armed, reason);
}

// Clears one doorbell, and tells its peer when to ring it. Each of `args.waits` has a thread.
__device__ __forceinline__ void arm_doorbell(const weft_arm_args &args)
{
    const weft_links &links = args.dev_comm.protocols[args.protocol];
    weft_wait wait = args.waits.of[threadIdx.x];
    const weft_link &link = links.of[wait.link];
    uint32_t *doorbell = &args.dev_comm.host_flags->doorbells[link.own_doorbell];
    FifoFlags flags;
    flags.open_simple(links, wait.lane, wait.link, args.waits.double_slot);
    store_relaxed(doorbell, 0u);
    record_armed(args.dev_comm, link, flags,
                 args.protocol == WEFT_PROTOCOL_P2P ? weft_p2p_reason(wait.slices > 0)
                                                    : WEFT_AWAITS_COLLECTIVE);
    uint64_t number = args.dev_comm.op_counts->calls + 1;
    if (args.waits.zcopy_state)
        store_relaxed(&flags.out->wants_zcopy_state,
                      uint32_t(weft_zcopy_state_order(number, args.waits.zcopy_state)));
    else
        flags.request_wakeup(wait.slices);
    fence_wakeup_requests();
    bool ready = args.waits.zcopy_state ? weft_zcopy_state_reached(read_zcopy_state(link, 0),
                                                                   number, args.waits.zcopy_state)
                 : wait.slices > 0      ? int(flags.slices()) >= wait.slices
                                        : flags.has_free_slots(-wait.slices);
    if (ready || is_aborted(args.dev_comm))
        store_relaxed(doorbell, 1u);
}

// One queue of P2P ops, run between stream waits as far as it can move. Thread i has queue i.
class QueueInReadyRanges
{
  public:
    __device__ explicit QueueInReadyRanges(const weft_ready_range_args &args)
        : dev_comm(args.dev_comm), p2p_queue(args.p2p_queues.of[threadIdx.x]),
          link(dev_comm.protocols[WEFT_PROTOCOL_P2P].of[p2p_queue.peer]),
          ready_range(weft_ready_ranges(&dev_comm)[threadIdx.x]),
          done(args.is_first ? 0 : ready_range.end)
    {
        if (has_other_peer())
            flags.open(dev_comm.protocols[WEFT_PROTOCOL_P2P], 0, p2p_queue.peer);
    }

    __device__ void arm(bool is_first) const
    {
        // A receive that has caught up with the send it follows cannot move until that send does.
        bool blocked = p2p_queue.follows && done == (is_first ? 0 : followed().end);
        bool unfinished = done < p2p_queue.chunks,
             waits = unfinished && has_other_peer() && !blocked;
        int least = weft_ready_range_least(p2p_queue, done);
        if (threadIdx.x == 0)
            store_relaxed(&dev_comm.host_flags->any_doorbell, 0u);
        // A peer's two queues share one record. The receive's reason is written last, so that it
        // wins: it says more about a stall.
        if (waits && !p2p_queue.receiving)
            record_armed(dev_comm, link, flags, WEFT_ARMED_FOR_ANY | WEFT_AWAITS_RECEIVE);
        // The doorbell must be clear before a peer can see a wakeup request, or its ring could be
        // lost. Pairs with the same fences as fence_wakeup_requests().
        __threadfence_system();
        __syncthreads();
        if (waits && p2p_queue.receiving)
            record_armed(dev_comm, link, flags, WEFT_ARMED_FOR_ANY | WEFT_AWAITS_SEND);
        if (waits)
            flags.request_wakeup(p2p_queue.receiving ? least : -least);
        fence_wakeup_requests();
        bool can_move = unfinished && !blocked && ready() >= uint32_t(least);
        if (__syncthreads_and(!unfinished) || can_move || is_aborted(dev_comm))
            store_relaxed(&dev_comm.host_flags->any_doorbell, 1u);
    }

    __device__ void find_ready(bool is_last) const
    {
        if (done < p2p_queue.chunks && has_other_peer())
            record_armed(dev_comm, link, flags, 0);
        ready_range = weft_ready_range_after(p2p_queue, done, is_last ? UINT32_MAX : ready());
        // A queue that is followed follows no other, so its ready range is final at this barrier.
        __syncthreads();
        if (p2p_queue.follows)
            ready_range = weft_ready_range_behind(ready_range, followed().end);
    }

  private:
    const weft_dev_comm &dev_comm;
    weft_p2p_queue p2p_queue;
    const weft_link &link;
    weft_ready_range &ready_range;
    uint32_t done;
    FifoFlags flags;

    __device__ bool has_other_peer() const
    {
        return p2p_queue.peer != dev_comm.rank;
    }

    __device__ weft_ready_range followed() const
    {
        return weft_ready_ranges(&dev_comm)[p2p_queue.follows - 1];
    }

    __device__ uint32_t ready() const
    {
        return !has_other_peer()     ? UINT32_MAX
               : p2p_queue.receiving ? flags.slices()
                                     : flags.free_slot_count();
    }
};
