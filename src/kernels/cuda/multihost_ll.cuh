// Runs one lane of a multihost LL plan. Such a lane has only one slice. So at the start each
// stage's hop is prepared by a warp of its own, and the whole team then runs the stages in order.
#pragma once

#include "format/lane_map.h"
#include "ll_primitives.cuh"
#include "multihost_operands.cuh"

// The most sources and targets that a stage's hop can have. All stages together fit in
// MULTIHOST_SPANS: with LL a host has at most 32 ranks, and above it are at most two groups of 24
// members and one of 31, or four smaller groups.
__device__ __forceinline__ int spans_of_stage(const weft_tree_route &route, int stage)
{
    int levels = route.levels;
    if (stage == 0 || stage == 2 * levels)
        return 2;
    if (stage > levels)
        return 1 + route.level[2 * levels - 1 - stage].members;
    return route.level[stage - 1].members +
           (stage < levels ? route.level[stage].members + 1 : WEFT_MAX_LL_RANKS);
}

// The link of a hop's source number `source`, where `first` is the first in an array of them.
__device__ __forceinline__ int link_of(const HopFifo &first, int source)
{
    return (&first)[source].link();
}

class LlMultihostLane
{
  public:
    // `lane` is the plan's lane, and `protocol_lane` is the LL lane whose FIFOs it uses.
    __device__ LlMultihostLane(TeamShared &shared, uint32_t lane, uint32_t protocol_lane)
        : shared(shared), dev_comm(shared.block_range.dev_comm),
          links(dev_comm.protocols[WEFT_PROTOCOL_LL]), state(shared.multihost),
          call(call_of(shared)), lane(lane), protocol_lane(protocol_lane)
    {
    }

    // Runs the lane's stages in order. Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run() const
    {
        int stages = weft_multihost_stages(&dev_comm.route), warp = team_thread() / WARP;
        bool alive = !load_relaxed(dev_comm.abort_latch);
        set_team_flag_xor(call);
#pragma unroll 1
        for (int s = warp; s < stages; s += TEAM_WARPS)
            alive = prepare(s) && alive;
        if (!team_all(alive))
            return false;
#pragma unroll 1
        for (int s = 0; s < stages; s++) {
            if (!state.prepared[s].sources)
                continue;
            if (!team_all(run_stage(s)))
                return false;
            // One of the team's last warps, which small slices leave idle, signals the hop. The
            // other warps go on to the next stage meanwhile.
            if (warp == TEAM_WARPS - 1 - s % (TEAM_WARPS / 2))
                signal(state.prepared[s]);
        }
        team_sync();
        return true;
    }

  private:
    TeamShared &shared;
    const weft_dev_comm &dev_comm;
    const weft_links &links;
    MultihostState &state;
    Call call;
    uint32_t lane, protocol_lane;

    // Call on a whole warp. Works out the hop of stage `s`, and waits until its targets' slots are
    // free. Only earlier calls can be using those, so this wait cannot depend on a later stage.
    __device__ __forceinline__ bool prepare(int s) const
    {
        weft_hop hop = weft_multihost_hop(&dev_comm.route, &shared.plan, s, lane, 0);
        int sources = hop.bytes ? weft_hop_sources(&hop) : 0, first = 0;
        int count = hop.bytes ? sources + weft_hop_targets(&hop) : 0;
        bool alive = true;
#pragma unroll 1
        for (int before = 0; before < s; before++)
            first += spans_of_stage(dev_comm.route, before);
        if (warp_thread() == 0)
            state.prepared[s] = {hop, uint16_t(first), uint16_t(sources),
                                 uint16_t(count - sources)};
#pragma unroll 1
        for (int base = 0; base < count; base += WARP) {
            int i = base + warp_thread();
            if (i < count)
                alive = open(hop, i, first + i) && alive;
            __syncwarp();
            // The proxy polls the LL flags in the slots that it sends from. Flags wrap, so those
            // slots are zeroed too, or an old flag could pass for a new one.
            clear(alive && i < count && state.fifos[first + i].sends_remote(), first + i);
        }
        return alive;
    }

    __device__ __forceinline__ bool open(const weft_hop &hop, int index, int at) const
    {
        bool is_target = index >= weft_hop_sources(&hop);
        Span &span =
            open_span(shared, hop, fifo_of(shared, hop, index, protocol_lane), is_target, at);
        HopFifo &fifo = state.fifos[at];
        if (fifo.is_buffer())
            return true;
        span = {span.at, weft_ll_flag(call.mark(), fifo.slices_before()), hop.bytes};
        return !is_target || await_link(call, fifo.link(), [&] { return fifo.poll(0); });
    }

    // Call on a whole warp. Zeroes the slot of span `at`, for each thread that `may` and whose slot
    // is due, as its LL flags will soon wrap. Returns whether this thread's slot was zeroed.
    __device__ __forceinline__ bool clear(bool may, int at) const
    {
        bool due = may && ll_clear_is_due(state.spans[at], links);
        ll_clear(due, due ? state.spans[at].at : nullptr,
                 due ? links.of[state.fifos[at].link()].slot_bytes : 0);
        __syncwarp();
        return due;
    }

    __device__ __forceinline__ bool run_stage(int s) const
    {
        const PreparedHops &prepared = state.prepared[s];
        const weft_hop &hop = prepared.hop;
        Operands operands = {state.spans + prepared.first,
                             state.spans + prepared.first + prepared.sources};
        Senders<HopFifo> senders = {call, state.fifos[prepared.first]};
        if (hop_clips(shared, s))
            return copy_clipped(operands.from, clip_of(shared, hop), senders);
        if (hop_pads(shared, s))
            pad_input(shared, hop);
        int own = hop.from.level || hop.from.kind != WEFT_FIFO_UP
                      ? -1
                      : weft_set_find(hop.from.members, dev_comm.own);
        LlReduceCopy<HopFifo> reduce_copy = {operands,         prepared.sources, own,
                                             prepared.targets, senders,          false};
        // A float average uses LL only if the tree's groups are equal, so sources weigh alike.
        int divisor = weft_is_integer(shared.plan.datatype) ? hop.ranks : prepared.sources;
        return hop.reduces ? reduce_copy.reduce(shared.plan.datatype, hop.op, divisor)
                           : reduce_copy.copy();
    }

    // Copies our own block out of a padded slice. It waits for all of the slice, even the part that
    // it drops, since the slot is freed afterwards.
    __device__ __forceinline__ bool copy_clipped(const Span *from, weft_clip clip,
                                                 Senders<HopFifo> senders) const
    {
        char *block = shared.plan.output + clip.block_at;
        for (uint32_t at = team_thread() * 8; at < from->bytes; at += WEFT_TEAM_THREADS * 8) {
            uint64_t bits[1];
            if (!ll_await({from, 0, 1, at, false}, 0, senders, team_flag_xor(), bits))
                return false;
#pragma unroll
            for (uint32_t i = 0; i < 8; i++)
                if (at + i - clip.slice_at < clip.bytes)
                    block[at + i - clip.slice_at] = char(bits[0] >> 8 * i);
        }
        return true;
    }

    // Publishes a hop's slices and returns its credits. Call on a whole warp.
    __device__ __forceinline__ void signal(const PreparedHops &prepared) const
    {
        int source = prepared.first + warp_thread(), target = source + prepared.sources;
        uint32_t line_bytes = (prepared.hop.bytes + 7) / 8 * 16;
        if (warp_thread() < prepared.targets && !state.fifos[target].is_buffer())
            state.fifos[target].publish(dev_comm, WEFT_PROTOCOL_LL, call.mark(), line_bytes);
        __syncwarp();
        bool frees = warp_thread() < prepared.sources && !state.fifos[source].is_buffer();
        // The zeros must land before the sender sees our credit and writes the slot again. Pairs
        // with the load that sees that credit, in the sender's poll() or in the proxy.
        if (clear(frees, source))
            fence_release();
        if (frees)
            state.fifos[source].return_credit(dev_comm, line_bytes);
        for (int i = warp_thread(); i < prepared.sources + prepared.targets; i += WARP)
            state.fifos[prepared.first + i].close(links);
    }
};

// Runs the team's lanes of the current plan. Each call starts one LL lane further on than the call
// before, so that a group's small calls run concurrently.
__device__ __forceinline__ bool run_ll_multihost(TeamShared &shared)
{
    const weft_block_range &block_range = shared.block_range;
    uint32_t lanes = block_range.dev_comm.ll_lanes;
#pragma unroll 1
    for (uint32_t lane = 0; lane < shared.plan.lanes; lane++) {
        uint32_t protocol_lane =
            weft_op_count_lane(shared.op_count, weft_wrap(shared.index + lane, lanes), lanes);
        if (weft_wrap(protocol_lane, block_range_teams(block_range)) ==
                team_in_block_range(block_range) &&
            !LlMultihostLane(shared, lane, protocol_lane).run())
            return false;
    }
    return true;
}
