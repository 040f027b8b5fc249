// Runs one lane of a Simple plan on one host. In each round, thread i of the team handles link i:
// it prepares that link's operands, and waits for its slices and free slots. The whole team then
// moves the data. The team's last threads signal the links, so that their fences overlap the first
// threads' work on the next round.
#pragma once

#include "format/chain.h"
#include "link_operands.cuh"
#include "simple_primitives.cuh"
#include "zcopy.cuh"

// Call on the whole team. Writes the steps of a chained plan's lane into the team's copy of the
// plan, and returns the number under which the lane runs there. It is not inlined, so that it takes
// no registers from other plans.
static __device__ __noinline__ uint32_t route_lane(TeamShared &shared, uint32_t lane)
{
    const weft_dev_comm &dev_comm = shared.block_range.dev_comm;
    int nranks = dev_comm.protocols[WEFT_PROTOCOL_SIMPLE].count;
    team_sync();
    if (team_thread() == 0)
        weft_chain_route(&shared.plan, dev_comm.own, nranks, lane);
    team_sync();
    return lane / weft_chain_stride(&shared.plan, nranks);
}

class SimpleLane
{
  public:
    __device__ SimpleLane(TeamShared &shared, uint32_t lane, uint32_t launch_lane)
        : shared(shared), dev_comm(shared.block_range.dev_comm), plan(shared.plan),
          links(dev_comm.protocols[WEFT_PROTOCOL_SIMPLE]),
          steps(is_zcopy() ? &shared.zcopy_step : plan.steps), lane(lane), launch_lane(launch_lane)
    {
    }

    // Runs the lane's rounds [begin, end). Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run(uint32_t begin, uint32_t end)
    {
        bool alive = true;
        if (link() < links.count)
            alive = open(begin);
        if (plan.chain_lanes)
            lane = route_lane(shared, lane);
        for (uint32_t round = begin; round < end; round++) {
            bool aligned = true;
            if (is_zcopy() && !make_zcopy_step(round))
                continue;
            if (link() < links.count)
                alive = (is_zcopy() ? prepare_zcopy(aligned) : prepare(round, aligned)) && alive;
            // One barrier serves the usual case. A second tells an abort from an unaligned slice.
            aligned = team_all(alive && aligned);
            if (!aligned && !team_all(alive))
                return false;
            move_all(aligned);
            signal(round);
        }
        if (end >= plan.rounds && is_zcopy() && is_peer())
            send_zcopy_state(links.of[link()], call_of(shared), lane, WEFT_ZCOPY_STATE_DONE);
        if (is_peer())
            flags().close(links, launch_lane, link());
        return true;
    }

  private:
    TeamShared &shared;
    const weft_dev_comm &dev_comm;
    const weft_plan &plan;
    const weft_links &links;
    const weft_step *steps;
    // The plan's lane, and the lane whose FIFOs it uses. They differ only in a parallel group.
    uint32_t lane, launch_lane;

    static __device__ int link()
    {
        return team_thread();
    }

    __device__ bool is_zcopy() const
    {
        return plan.zcopy.mode == WEFT_ZCOPY_RUNS;
    }

    __device__ FifoFlags &flags() const
    {
        return shared.fifo_flags[link()];
    }

    __device__ bool is_own() const
    {
        return link() == dev_comm.own;
    }

    __device__ bool is_peer() const
    {
        return link() < links.count && !is_own();
    }

    // Loads this thread's link, and returns false after an abort. Every link's thread stores the
    // same `shared.mark`, so that each can read it back with no barrier.
    __device__ __forceinline__ bool open(uint32_t round) const
    {
        if (!is_own())
            flags().open_simple(links, launch_lane, link(), plan.double_slot);
        shared.mark = call_of(shared).mark();
        // After an abort, do not send DECLINED. It compares as later than DONE, so a peer would
        // think that we had finished the aborted zero-copy call.
        if (round == 0 && !is_own() && plan.zcopy.mode != WEFT_ZCOPY_NEVER && !is_zcopy() &&
            !*dev_comm.abort_latch)
            send_zcopy_state(links.of[link()], call_of(shared), lane, WEFT_ZCOPY_STATE_DECLINED);
        return !is_own() || !*dev_comm.abort_latch;
    }

    // Sets the round's zero-copy step. False if it moves no bytes. Call on the whole team.
    __device__ bool make_zcopy_step(uint32_t round) const
    {
        if (team_thread() == 0)
            shared.zcopy_step = weft_zcopy_step(&plan, dev_comm.own, links.count, round, lane);
        return !team_all(team_thread() > 0 || shared.zcopy_step.bytes == 0);
    }

    // Prepares this thread's link for a round, and waits until it is ready. Clears `aligned` if one
    // of its spans is not. Returns false after an abort.
    __device__ __forceinline__ bool prepare(uint32_t round, bool &aligned) const
    {
        weft_traffic traffic = {0, 0};

        // Loaded early, so that a first round that only sends need not wait for a load of its own.
        uint32_t freed = round == 0 && !is_own() ? flags().read_freed() : 0;
        int used = 0;
#pragma unroll 1
        for (int s = 0; s < plan.step_count; s++) {
            bool runs = weft_step_runs_in_part(&plan, &steps[s], round);
            if (is_own())
                shared.first_span[s] = runs ? used : -1;
            if (!runs)
                continue;
            uint32_t own_round = weft_step_round(&steps[s], round, link());
            LinkOperands link_operands(plan, steps[s], own_round, lane, link(), is_own());
            runs = weft_step_runs(&plan, &steps[s], own_round);
            if (runs && link_operands.reads) {
                link_operands.from =
                    flags().source(traffic.receives++, padded(link_operands.from.bytes));
                link_operands.from.flag |= discards(round) ? FLAG_DISCARD : 0;
            }
            if (runs && link_operands.writes)
                link_operands.to = flags().target(traffic.sends++, padded(link_operands.to.bytes));
            aligned &= link_operands.put(operands_at(shared.spans + used, steps[s]));
            used += span_count(steps[s]);
        }
        bool ready =
            round == 0 && !traffic.receives && flags().has_free_slots(traffic.sends, freed);
        if (!ready && !await_link(call_of(shared), link(),
                                  [&] { return flags().can_move(traffic, shared.mark); }))
            return false;
#pragma unroll 1
        for (uint32_t i = 0; i < traffic.sends; i++)
            flags().write_mark(i, shared.mark);
        if (plan.op == WEFT_PREMUL_SUM)
            exchange_scalars(traffic);
        if (plan.op == WEFT_AVG)
            shared.scalars[link()] = weight_of(plan, 1, links.count);
        flags().advance(traffic);
        shared.traffic[link()] = make_uchar2(traffic.sends, traffic.receives);
        return true;
    }

    // As prepare(), for a zero-copy round. A peer's buffers get FLAG_SET, so that stores to them
    // are ordinary ones, as to a slot, and not streaming ones, as to our own output.
    __device__ __forceinline__ bool prepare_zcopy(bool &aligned) const
    {
        const weft_step &step = steps[0];
        const char *input = plan.input, *output = plan.output;
        uint32_t flag = is_own() ? 0 : FLAG_SET, bytes = step.bytes;
        if (!is_own()) {
            input = reinterpret_cast<const char *>(load_relaxed(&flags().in->offer.input));
            output = reinterpret_cast<const char *>(load_relaxed(&flags().in->offer.output));
        }
        Operands operands = operands_at(shared.spans, step);
        int source = weft_set_find(step.from, link()), target = weft_set_find(step.to, link());
        if (source >= 0)
            aligned &= is_aligned(
                operands.from[source] = {const_cast<char *>(input) + step.input_at, flag, bytes});
        if (target >= 0)
            aligned &= is_aligned(
                operands.to[target] = {const_cast<char *>(output) + step.output_at, flag, bytes});
        if (plan.op == WEFT_PREMUL_SUM)
            shared.scalars[link()] =
                is_own() ? own_scalar(plan) : load_relaxed(&flags().in->offer.scalar);
        if (plan.op == WEFT_AVG)
            shared.scalars[link()] = weight_of(plan, 1, links.count);
        shared.first_span[0] = 0;
        shared.traffic[link()] = make_uchar2(0, 0);
        return true;
    }

    // Whether to drop the round's slots from L2. Not in the last round: a discard needs a fence
    // before its slot is freed, which there would only delay the end of the call.
    __device__ bool discards(uint32_t round) const
    {
        return plan.discards_l2 && !is_zcopy() && round + 1 < plan.rounds;
    }

    // Signals each link. Its state is copied before the barrier, as the next round overwrites it.
    __device__ __forceinline__ void signal(uint32_t round) const
    {
        int signalled = WEFT_TEAM_THREADS - 1 - team_thread();
        uchar2 traffic = {0, 0};
        FifoFlags copy;
        if (signalled < links.count) {
            traffic = shared.traffic[signalled];
            copy = shared.fifo_flags[signalled];
        }
        team_sync();
        copy.signal(dev_comm, {traffic.x, traffic.y}, discards(round));
    }

    // Sends our PreMulSum scalar with every slice. The peer's is read from its first slice of the
    // round, which is the one that is reduced.
    __device__ void exchange_scalars(weft_traffic traffic) const
    {
        uint64_t scalar = own_scalar(plan);
        for (uint32_t i = 0; i < traffic.sends; i++)
            flags().write_meta(i, scalar);
        shared.scalars[link()] = traffic.receives ? flags().read_meta() : scalar;
    }

    // The parts that a scatter or gather copies. Ours is skipped if unused, to idle no warps.
    __device__ __forceinline__ Pairs pairs_of(const weft_step &step) const
    {
        bool scatters = step.kind == WEFT_STEP_SCATTER;
        int own = step.moves_own ? -1 : weft_set_find(scatters ? step.to : step.from, dev_comm.own);
        return {uint32_t(step.parts - (own >= 0)), plan.slice_bytes, uint32_t(own), scatters};
    }

    // Runs the round's steps, last first: those read slices that have just arrived, and are in L2.
    __device__ __forceinline__ void move_all(bool aligned) const
    {
#pragma unroll 1
        for (int s = plan.step_count - 1; s >= 0; s--) {
            if (shared.first_span[s] < 0)
                continue;
            const weft_step *step = &steps[s];
            Operands operands = operands_at(shared.spans + shared.first_span[s], *step);
            if (step->parts)
                simple_copy_pairs(operands, pairs_of(*step), aligned);
            else if (step->kind == WEFT_STEP_COPY)
                simple_copy(operands, step->to.count, aligned);
            else
                simple_reduce(operands, {step->from.count, step->to.count, step->op, step->ranks},
                              plan.datatype, shared.scalars + step->from.first, aligned);
        }
    }
};
