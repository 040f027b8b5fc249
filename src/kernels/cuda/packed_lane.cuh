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

// Seldom needed, and out of line, since a jump over it would miss the instruction cache.
static __device__ __noinline__ bool await_room(const weft_view &view, const weft_plan &plan,
                                               uint64_t number, uint32_t channel_lane, int link,
                                               uint32_t sends)
{
    const weft_links &links = view.channels[WEFT_CHANNEL_PACKED];
    Port port;
    port.open(links, channel_lane, link);
    if (!await_link({view, plan, {number - 1}, 0}, link, [&] { return port.has_room(sends); }))
        return false;
    for (uint32_t i = 0; i < sends; i++)
        if (packed_wipe_is_due(port.target(i, 0), links))
            packed_wipe(port.target(i, 0), links, link);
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

// A call of a few bytes runs on a single warp, so its time is the number of instructions after the
// previous kernel has ended. All that needs none of that kernel's results is done first.
class PackedLane
{
  public:
    __device__ __forceinline__ PackedLane(const Call &call, uint32_t lane, End *ends)
        : call(call), plan(call.plan), links(call.view.channels[WEFT_CHANNEL_PACKED]), ends(ends),
          lane(lane)
    {
        if (!has_link())
            return;
        peer = links.of[link()];
        traffic = traffic_before(plan, warp(), link());
        asm volatile("" : "+r"(traffic.sends), "+r"(traffic.receives)); // not sunk to its use
        if (warp() == plan.step_count)
            return;
        const weft_step &step = plan.steps[warp()];
        Move move = packed_move_of(ends, warp());
        Spot spot(plan, step, step.lag, lane, link(), is_own());
        spot.put(move);
        from = spot.reads ? &move.from[spot.source] : nullptr;
        to = spot.writes ? &move.to[spot.target] : nullptr;
    }

    // Uses the channel's lane that is `place` after the tally's. Returns false, on the whole team,
    // after an abort.
    __device__ __forceinline__ bool run(uint32_t place)
    {
        bool keeps_port = has_link() && warp() == plan.step_count && !is_own();
        uint32_t channel_lane = weft_tally_lane(call.tally, place, call.view.packed_lanes);
        // Read first and used last, so that it overlaps the links' loads.
        uint32_t halted = load_relaxed(call.view.halted);
        bool opened = !has_link() || is_own() || open(channel_lane);
        if (!team_all(opened & !halted))
            return false;
        // This falls to a warp that the smallest calls do not need.
        if (keeps_port) {
            port.advance(traffic);
            port.close(links, channel_lane, link());
        }

        bool alive = true;
        // No barrier between steps. In place, a byte is overwritten only by the thread that sent
        // it, or with data that a peer made from it.
#pragma unroll 1
        for (int s = 0; s < plan.step_count && alive; s++)
            alive = packed_move(call, plan.steps[s], packed_move_of(ends, s));
        if (!team_all(alive))
            return false;
        if (keeps_port && traffic.receives)
            port.free_slots();
        return true;
    }

  private:
    const Call &call;
    const weft_plan &plan;
    const weft_links &links;
    End *ends, *from = nullptr, *to = nullptr;
    uint32_t lane;
    weft_link peer;
    weft_traffic traffic;
    Port port;

    static __device__ int warp()
    {
        return team_thread() / WARP;
    }

    static __device__ int link()
    {
        return team_thread() % WARP;
    }

    __device__ bool has_link() const
    {
        return warp() <= plan.step_count && link() < links.count;
    }

    __device__ bool is_own() const
    {
        return link() == call.view.own;
    }

    __device__ __forceinline__ bool open(uint32_t channel_lane)
    {
        port.open(links, channel_lane, link(), peer);
        if (warp() == plan.step_count)
            return !traffic.sends || has_room() ||
                   await_room(call.view, plan, call.number(), channel_lane, link(), traffic.sends);
        if (from)
            aim(*from, port.source(traffic.receives, 0));
        if (to)
            aim(*to, port.target(traffic.sends, 0));
        return true;
    }

    // A plan sends a peer at most two slices.
    __device__ __forceinline__ bool has_room() const
    {
        return port.has_room(traffic.sends) & !packed_wipe_is_due(port.target(0, 0), links) &
               !packed_wipe_is_due(port.target(1, 0), links);
    }

    __device__ __forceinline__ void aim(End &end, End slot) const
    {
        end.at = slot.at;
        end.flag = slot.flag | call.mark() * FLAG_COUNTS;
    }
};
