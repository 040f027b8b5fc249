// The kernel that tells peers of a launch's large calls. If a peer is late it closes the gate: it
// clears a doorbell, on which the stream then waits. Thread i handles entry i. A gate is for
// collectives with local peers, for collectives with remote peers, or for P2P ops.
#pragma once

#include "proxy_requests.cuh"
#include "sm_crowding.cuh"

// Ranks that are in step arrive within this time, and then need no doorbell.
constexpr uint64_t GATE_POLL_NS = 12000;

// Orders all the block's stores before all its later loads. Pairs with the same in each peer's
// gate, and with the fences in the proxy, weft_gate_turn_off() and weft_gpu_abort(): of the ranks
// that announce a call or close a gate for it, the last to pass this sees what all the others
// stored.
__device__ __forceinline__ void fence_gate()
{
    __syncthreads();
    __threadfence_system();
    __syncthreads();
}

class GateEntry
{
  public:
    __device__ explicit GateEntry(const weft_announce_args &args)
        : dev_comm(args.dev_comm), entry(args.entries[threadIdx.x]),
          link(dev_comm.protocols[WEFT_PROTOCOL_P2P].of[entry.peer]),
          in(weft_arrivals_in(link.in_flags, link.lanes)),
          out(weft_arrivals_in(link.out_flags, link.lanes)),
          count(args.counts[entry.peer].of[entry.kind]), before(count)
    {
    }

    // Sends the peer our count of calls, and wakes it if it awaits that. Call on the whole block.
    __device__ void announce() const
    {
        __shared__ int announced_by_all;
        uint16_t after = count = before + entry.calls;
        if (link.remote)
            post_request(dev_comm.queue, {link.remote, 0, WEFT_REQUEST_ANNOUNCE, after, entry.kind},
                         false);
        else
            store_relaxed(&out->announced.of[entry.kind], after);
        announced_by_all = INT16_MAX;
        fence_gate();
        uint16_t awaited = load_relaxed(&in->awaited.of[entry.kind]);
        if (entry.kind == WEFT_GATE_COLLECTIVES)
            atomicMin(&announced_by_all, peers_lead());
        __syncthreads();
        if (!link.remote && weft_gate_passed(before, after, awaited) &&
            weft_gate_lead(awaited, before) <= announced_by_all)
            store_relaxed(link.gate_doorbell, 1u);
    }

    // Whether the peers behind this thread's doorbell have come. Call on the whole block.
    __device__ bool may_pass() const
    {
        bool has_come = peers_lead() > 0;
        bool all = __syncthreads_and(has_come), any = __syncthreads_or(has_come);
        return has_own_doorbell() ? has_come : entry.kind == WEFT_GATE_COLLECTIVES ? all : any;
    }

    // Clears the doorbell, and tells the peer at which count to ring it. Call on the whole block.
    __device__ void close() const
    {
        weft_host_flags *host_flags = dev_comm.host_flags;
        uint32_t *doorbell = has_own_doorbell() ? &host_flags->doorbells[link.own_doorbell]
                                                : &host_flags->any_doorbell;
        store_relaxed(&host_flags->gate_closed_at, uint32_t(now_ns()));
        store_relaxed(doorbell, 0u);
        store_relaxed(&out->awaited.of[weft_gate_matching_kind(entry.kind)], uint16_t(before + 1));
        // If a ring came before we cleared the doorbell, we now see its cause and ring it again.
        fence_gate();
        if (may_pass() || is_aborted(dev_comm) || load_relaxed(&host_flags->gates_are_off))
            store_relaxed(doorbell, 1u);
    }

  private:
    const weft_dev_comm &dev_comm;
    weft_gate_entry entry;
    const weft_link &link;
    weft_arrivals *in, *out;
    uint16_t &count, before;

    __device__ bool has_own_doorbell() const
    {
        return weft_gate_has_own_doorbell(entry.kind, link.remote);
    }

    // How many calls the peer has announced beyond those of our earlier launches.
    __device__ int peers_lead() const
    {
        return weft_gate_lead(load_relaxed(&in->announced.of[weft_gate_matching_kind(entry.kind)]),
                              before);
    }
};

__device__ __forceinline__ void announce_and_await(const weft_announce_args &args)
{
    await_previous_kernel();
    if (__syncthreads_or(load_relaxed(args.dev_comm.abort_latch)))
        return;
    GateEntry entry(args);
    entry.announce();
    if (threadIdx.x == 0 && args.entries->kind == WEFT_GATE_COLLECTIVES)
        choose_width(args.dev_comm, args.lacks_teams);
    if (!args.waits)
        return;
    uint64_t deadline = now_ns() + GATE_POLL_NS;
    do
        if (__syncthreads_and(entry.may_pass()))
            return;
    while (__syncthreads_and(now_ns() < deadline));
    entry.close();
}
