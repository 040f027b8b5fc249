// Runs one lane of a packed plan. Latency is all that counts here, and such a plan has one chunk,
// so its rounds are run as one: a warp for each step stages it, while another waits for room.
#pragma once

#include "packed.cuh"
#include "stage.cuh"

static_assert(WEFT_MAX_PACKED_RANKS <= WARP && WEFT_MAX_STEPS < TEAM_WARPS, "a warp for each step");

// The slices that the plan's first `steps` steps exchange with a peer.
__device__ __forceinline__ weft_traffic traffic_before(const weft_plan &plan, int steps, int peer)
{
    weft_traffic traffic = {0, 0};
#pragma unroll
    for (int s = 0; s < WEFT_MAX_STEPS; s++)
        if (s < steps) {
            traffic.sends += weft_set_find(plan.steps[s].to, peer) >= 0;
            traffic.receives += weft_set_find(plan.steps[s].from, peer) >= 0;
        }
    return traffic;
}

__device__ __forceinline__ bool await_room(const Call &call, const Port &port, int link,
                                           uint32_t sends)
{
    if (sends && !await_link(call, link, [&] { return port.has_room(sends); }))
        return false;
    for (uint32_t i = 0; i < sends; i++)
        packed_wipe_if_due(port.target(i, 0), call.view.channels[WEFT_CHANNEL_PACKED], link);
    return true;
}

constexpr int PACKED_ENDS = 2 * WEFT_MAX_STEPS * WEFT_MAX_PACKED_RANKS;

// Each step has a place of its own, so that no warp needs to know the others'.
__device__ __forceinline__ Move packed_move_of(End *ends, int step)
{
    End *from = ends + 2 * step * WEFT_MAX_PACKED_RANKS;
    return {from, from + WEFT_MAX_PACKED_RANKS};
}

__device__ __forceinline__ bool packed_move(const Call &call, const weft_step &step, Move move)
{
    const weft_plan &plan = call.plan;
    if (step.parts)
        return packed_copy_pairs(move, step.parts, plan.slice_bytes, {call, step.from});
    PackedFan fan = {move,
                     step.from.count,
                     weft_set_find(step.from, call.view.own),
                     step.to.count,
                     {call, step.from}};
    return step.kind == WEFT_STEP_COPY ? fan.copy() : fan.fold(plan.datatype, plan.op);
}

// The plan's `lane` uses the channel's lane that is `place` after the tally's. Returns false, on
// the whole team, after an abort.
__device__ __forceinline__ bool run_packed_lane(const Call &call, uint32_t lane, uint32_t place,
                                                End *ends)
{
    const weft_view &view = call.view;
    const weft_plan &plan = call.plan;
    const weft_links &links = view.channels[WEFT_CHANNEL_PACKED];
    int warp = team_thread() / WARP, link = team_thread() % WARP;
    bool own = link == view.own, alive = true;
    bool keeps_port = warp == plan.step_count && link < links.count && !own;
    weft_traffic traffic;
    Port port;
    uint32_t channel_lane;

    if (warp <= plan.step_count && link < links.count) {
        uint64_t number = call.number();
        channel_lane = weft_tally_lane(call.tally, place, view.packed_lanes);
        if (own)
            alive = !*view.halted;
        else
            port.open(links, channel_lane, link);
        traffic = traffic_before(plan, warp, link);
        if (warp < plan.step_count)
            Stage<false>{plan, lane, link, own, weft_mark(plan.label, number)}(
                plan.steps[warp], plan.steps[warp].lag, port, traffic, packed_move_of(ends, warp));
        else if (keeps_port)
            alive = await_room(call, port, link, traffic.sends);
    }
    if (!team_all(alive))
        return false;
    // While the first warps, which the smallest calls need, wait for the peers.
    if (lane == 0 && team_thread() == WEFT_TEAM_THREADS - WARP - 1)
        call.enter();

        // No barrier between steps. In place, a byte is overwritten only by the thread that sent
        // it, or with data that a peer made from it.
#pragma unroll 1
    for (int s = 0; s < plan.step_count && alive; s++)
        alive = packed_move(call, plan.steps[s], packed_move_of(ends, s));
    if (!team_all(alive))
        return false;
    if (keeps_port) {
        port.advance(traffic);
        port.signal(view.queue, traffic, false);
        port.close(links, channel_lane, link);
    }
    return true;
}
