// Runs one lane of an LL plan on one host. Only latency counts here. Such a plan has one chunk, so
// all its rounds run as one: warp s prepares the operands of step s, while the warp after the last
// step's waits for free slots. In each of those warps, thread i handles link i.
#pragma once

#include "format/parallel_group.h"
#include "link_operands.cuh"
#include "ll_primitives.cuh"

static_assert(WEFT_MAX_LL_RANKS <= WARP && WEFT_MAX_STEPS < TEAM_WARPS, "a warp for each step");

// The most slices that an LL plan sends to one peer.
constexpr uint32_t LL_SENDS = 2;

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

// Call on a whole warp. Thread i waits for `sends` free slots on link i, and the warp zeroes those
// whose LL flags will soon wrap. Returns false after an abort. This is seldom needed, and is not
// inlined because jumping over it would miss the instruction cache.
static __device__ __noinline__ bool await_free_slots(const weft_dev_comm &dev_comm,
                                                     const weft_plan &plan, uint64_t number,
                                                     uint32_t protocol_lane, uint32_t sends)
{
    const weft_links &links = dev_comm.protocols[WEFT_PROTOCOL_LL];
    int link = warp_thread();
    FifoFlags flags;
    if (sends)
        flags.open(links, protocol_lane, link);
    bool alive = !sends || await_link({dev_comm, plan, {number - 1}, 0}, link,
                                      [&] { return flags.has_free_slots(sends); });
    __syncwarp(); // no thread may zero a slot before the link's thread has seen it free
    for (uint32_t i = 0; i < LL_SENDS; i++) {
        Span slot = alive && i < sends ? flags.target(i, links.of[link].slot_bytes) : Span{};
        ll_clear(slot.at && ll_clear_is_due(slot, links), slot.at, slot.bytes);
    }
    return alive;
}

constexpr int LL_SPANS = 2 * WEFT_MAX_STEPS * WEFT_MAX_LL_RANKS;

// Where a step's operands go. Each has a fixed part of `spans`, so warps can fill them separately.
__device__ __forceinline__ Operands ll_operands_of(Span *spans, int step)
{
    Span *from = spans + 2 * step * WEFT_MAX_LL_RANKS;
    return {from, from + WEFT_MAX_LL_RANKS};
}

__device__ __forceinline__ bool ll_move(const Call &call, const weft_step &step, Operands operands,
                                        bool releases_next)
{
    const weft_plan &plan = call.plan;
    if (step.parts)
        return ll_copy_pairs(operands, step.parts, plan.slice_bytes, {call, step.from});
    // The next kernel may start only once every peer that we wait for is known to be running. Only
    // a reduction, or a plan's only step, receives from all of those.
    releases_next &= step.kind == WEFT_STEP_REDUCE || plan.step_count == 1;
    LlReduceCopy<weft_set> reduce_copy = {
        operands,      step.from.count,   weft_set_find(step.from, call.dev_comm.own),
        step.to.count, {call, step.from}, releases_next};
    return step.kind == WEFT_STEP_COPY
               ? reduce_copy.copy()
               : reduce_copy.reduce(plan.datatype, plan.op, reduce_copy.sources);
}

// Extra work for a lane of a call that has a launch to itself.
struct LlLaneOptions {
    bool sends_signature; // the lane also tells the peers which call this launch has
    bool releases_next;   // it is its block's last lane, so it may let the next kernel start
};

// A call of a few bytes runs on a single warp, so its latency is the number of instructions that
// run after the stream's previous kernel has ended. The constructor therefore does all the work
// that does not depend on that kernel, and run() does the rest.
class LlLane
{
  public:
    __device__ __forceinline__ LlLane(const Call &call, uint32_t lane, Span *spans)
        : call(call), plan(call.plan), links(call.dev_comm.protocols[WEFT_PROTOCOL_LL]),
          spans(spans), lane(lane)
    {
        if (!has_link())
            return;
        peer = links.of[link()];
        traffic = traffic_before(plan, warp(), link());
        // Keeps the compiler from delaying this computation until run() uses it.
        asm volatile("" : "+r"(traffic.sends), "+r"(traffic.receives));
        if (warp() == plan.step_count)
            return;
        const weft_step &step = plan.steps[warp()];
        Operands operands = ll_operands_of(spans, warp());
        LinkOperands link_operands(plan, step, step.lag, lane, link(), is_own());
        link_operands.put(operands);
        from = link_operands.reads ? &operands.from[link_operands.source] : nullptr;
        to = link_operands.writes ? &operands.to[link_operands.target] : nullptr;
    }

    // Uses the FIFOs of the LL lane that is `launch_lane` after the one on which the launch starts.
    // Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run(uint32_t launch_lane, LlLaneOptions options)
    {
        bool updates_counts = has_link() && warp() == plan.step_count && !is_own();
        uint32_t protocol_lane =
            weft_op_count_lane(call.op_count, launch_lane, call.dev_comm.ll_lanes);
        // Loaded first and used last, so that its latency overlaps that of the links' counters.
        uint32_t aborted = load_relaxed(call.dev_comm.abort_latch);
        bool opened = !has_link() || is_own() || open(protocol_lane);
        if (warp() == plan.step_count && __builtin_expect(!__all_sync(~0u, opened), false))
            opened = await_free_slots(call.dev_comm, plan, call.number(), protocol_lane,
                                      updates_counts ? traffic.sends : 0);
        set_team_flag_xor(call);
        if (!team_all(opened & !aborted))
            return false;
        // A lane that only sends has its free slots by now, so it waits for no peer any more.
        if (options.releases_next && only_sends())
            release_next_kernel();
        // Done by the warp after the last step's, which moves no data in the smallest calls.
        if (updates_counts) {
            flags.advance(traffic);
            flags.close(links, protocol_lane, link());
            if (options.sends_signature)
                store_relaxed(&(flags.out - protocol_lane)->group_signature,
                              weft_group_signature_make(call.op_count.calls, 1, 0, false));
        }

        bool alive = true;
        // Steps need no barrier between them, even in place: a byte of input is overwritten only by
        // the thread that sent it, or with data that a peer computed from it.
#pragma unroll 1
        for (int s = 0; s < plan.step_count && alive; s++)
            alive = ll_move(call, plan.steps[s], ll_operands_of(spans, s), options.releases_next);
        if (!team_all(alive))
            return false;
        if (updates_counts && traffic.receives)
            flags.return_credits();
        return true;
    }

  private:
    const Call &call;
    const weft_plan &plan;
    const weft_links &links;
    Span *spans, *from = nullptr, *to = nullptr;
    uint32_t lane;
    weft_link peer;
    weft_traffic traffic;
    FifoFlags flags;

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
        return link() == call.dev_comm.own;
    }

    __device__ __forceinline__ bool only_sends() const
    {
        const weft_step &step = plan.steps[0];
        return plan.step_count == 1 &&
               (step.kind == WEFT_STEP_SCATTER ||
                (step.kind == WEFT_STEP_COPY && step.from.first == call.dev_comm.own));
    }

    // Points this thread's operands at their slots. On the warp that checks for free slots, returns
    // false if await_free_slots() is needed.
    __device__ __forceinline__ bool open(uint32_t protocol_lane)
    {
        flags.open(links, protocol_lane, link(), peer);
        if (warp() == plan.step_count)
            return !traffic.sends || has_free_slots();
        if (from)
            set_slot(*from, flags.source(traffic.receives, 0));
        if (to)
            set_slot(*to, flags.target(traffic.sends, 0));
        return true;
    }

    __device__ __forceinline__ bool has_free_slots() const
    {
        static_assert(LL_SENDS == 2, "both slots are looked at");
        return flags.has_free_slots(traffic.sends) & !ll_clear_is_due(flags.target(0, 0), links) &
               !ll_clear_is_due(flags.target(1, 0), links);
    }

    __device__ __forceinline__ void set_slot(Span &span, Span slot) const
    {
        span.at = slot.at;
        span.flag = slot.flag | weft_mark_low(call.mark()) * FLAG_COUNTS;
    }
};
