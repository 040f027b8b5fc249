// The handshake by which ranks agree to run a call zero-copy: each offers its registered buffers or
// declines. Thread i of the team handles link i.
#pragma once

#include "work_list.cuh"

// Writes our weft_zcopy_state to a peer. OFFERED releases our offer, and DONE releases what the
// team read and wrote before its last barrier; both pair with read_zcopy_state(). DECLINED
// publishes nothing else, so it needs no fence.
__device__ __forceinline__ void send_zcopy_state(const weft_link &link, const Call &call,
                                                 uint32_t lane, int state)
{
    uint64_t number = call.number();
    if (state != WEFT_ZCOPY_STATE_DECLINED)
        fence_release();
    store_relaxed(&link.out_flags[lane].zcopy_state,
                  weft_zcopy_state_make(call.mark(), number, state));
    if (lane > 0 || !link.doorbell)
        return;
    // Pairs with fence_wakeup_requests(): we see the peer's request, or it sees our new state.
    __threadfence_system();
    uint32_t wanted = load_relaxed(&link.in_flags->wants_zcopy_state);
    if (weft_count_passed(weft_zcopy_state_order(number, state),
                          state == WEFT_ZCOPY_STATE_DECLINED ? state : 1, wanted))
        store_relaxed(link.doorbell, 1u);
}

__device__ __forceinline__ uint64_t read_zcopy_state(const weft_link &link, uint32_t lane)
{
    uint64_t word;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                 : "=l"(word)
                 : "l"(&link.in_flags[lane].zcopy_state)
                 : "memory");
    return word;
}

// How long withdraw() waits for a peer to finish: a few time slices of a shared GPU, plus the time
// that the call's bytes take across PCIe at 4 GB/s.
constexpr uint64_t WITHDRAW_TIMEOUT_NS = 400'000'000, LEAST_BYTES_PER_NS = 4;

class ZcopyHandshake
{
  public:
    __device__ explicit ZcopyHandshake(const TeamShared &shared)
        : call(call_of(shared)), block_range(shared.block_range),
          dev_comm(shared.block_range.dev_comm), plan(shared.plan),
          links(dev_comm.protocols[WEFT_PROTOCOL_SIMPLE])
    {
    }

    __device__ __forceinline__ void offer() const
    {
        if (!is_peer() || *dev_comm.abort_latch)
            return;
        weft_offer own = weft_offer_make(&plan, link(), own_scalar(plan));
#pragma unroll 1
        for (uint32_t lane = team_in_block_range(block_range); lane < plan.lanes;
             lane += block_range_teams(block_range)) {
            weft_fifo_flags *flags = &links.of[link()].out_flags[lane];
            weft_offer *offer = &flags->offer;
            store_relaxed(&flags->offer_mark, weft_mark_high(call.mark()));
            store_relaxed(&offer->input, own.input);
            store_relaxed(&offer->output, own.output);
            store_relaxed(&offer->scalar, own.scalar);
            send_zcopy_state(links.of[link()], call, lane, WEFT_ZCOPY_STATE_OFFERED);
        }
    }

    // Waits until every peer has reached `state` on all the team's lanes. Clears `accepted` on a
    // thread whose peer has not offered its buffers for this call. Returns false, on the whole
    // team, after an abort.
    __device__ __forceinline__ bool await(int state, bool &accepted) const
    {
        bool alive = link() != dev_comm.own || !*dev_comm.abort_latch;
#pragma unroll 1
        for (uint32_t lane = team_in_block_range(block_range);
             is_peer() && alive && lane < plan.lanes; lane += block_range_teams(block_range)) {
            uint64_t number = call.number(), word;
            alive = await_link(call, link(), [&] {
                return weft_zcopy_state_reached(word = read_zcopy_state(links.of[link()], lane),
                                                number, state);
            });
            accepted &= weft_zcopy_state_accepts(
                word, load_relaxed(&links.of[link()].in_flags[lane].offer_mark), call.mark(),
                number);
        }
        return team_all(alive);
    }

    // After an abort: takes our offer back, and waits for any peer that may be using our buffers.
    // Such a peer has offered too, and finishes in the time that its bytes take. A slower peer has
    // died, or still waits for another offer and will check ours again before it moves anything.
    __device__ __forceinline__ void withdraw() const
    {
        if (!is_peer())
            return;
        const weft_link &peer = links.of[link()];
        uint64_t offered =
            weft_zcopy_state_make(call.mark(), call.number(), WEFT_ZCOPY_STATE_OFFERED);
#pragma unroll 1
        for (uint32_t lane = team_in_block_range(block_range); lane < plan.lanes;
             lane += block_range_teams(block_range))
            store_relaxed(&peer.out_flags[lane].zcopy_state, WEFT_ZCOPY_STATE_WITHDRAWN);
        // Pairs with the fence in choose_zcopy(): we see the peer's offer, or it sees ours gone.
        __threadfence_system();
        uint64_t deadline =
            now_ns() + WITHDRAW_TIMEOUT_NS + plan.call_bytes * links.count / LEAST_BYTES_PER_NS;
#pragma unroll 1
        for (uint32_t lane = team_in_block_range(block_range); lane < plan.lanes;
             lane += block_range_teams(block_range))
            while (read_zcopy_state(peer, lane) == offered && now_ns() < deadline)
                __nanosleep(1000);
    }

  private:
    Call call;
    const weft_block_range &block_range;
    const weft_dev_comm &dev_comm;
    const weft_plan &plan;
    const weft_links &links;

    static __device__ int link()
    {
        return team_thread();
    }

    __device__ bool is_peer() const
    {
        return link() < links.count && link() != dev_comm.own;
    }
};
