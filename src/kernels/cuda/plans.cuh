// Runs plans. Thread r of a team looks after rank r: it stages that rank's ends of the round's
// moves, waits for it, and signals it. The whole team moves the data in between.
#pragma once

#include "bulk.cuh"
#include "packed.cuh"
#include "port.cuh"
#include "program.cuh"

#define DATATYPE_BYTES(NAME, name, bytes, accumulator) datatype == WEFT_##NAME ? bytes:

__device__ __forceinline__ uint64_t own_scalar(const weft_plan &plan)
{
    int datatype = plan.datatype;
    if (!plan.scalar_at)
        return plan.scalar;
    return load_bytes(static_cast<const char *>(plan.scalar_at), WEFT_DATATYPES(DATATYPE_BYTES) 0);
}

template <bool PACKED>
class Lane
{
  public:
    __device__ Lane(Desk &desk, uint32_t lane)
        : desk(desk), view(desk.crew.view), plan(desk.plan),
          channel(view.channels[PACKED ? WEFT_CHANNEL_PACKED : WEFT_CHANNEL_BULK]), lane(lane)
    {
    }

    // Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run()
    {
        bool alive = true;
        if (is_peer())
            port.open(view, channel, lane, rank());
        if (is_self())
            alive = !*view.halted;
        uint32_t end = min(desk.crew.end, plan.rounds);
        for (uint32_t round = desk.crew.begin; round < end; round++) {
            traffic = {0, 0};
            even = true;
            if (rank() < view.nranks)
                alive = prepare(round) && alive;
            // One barrier serves the usual case. A second tells an abort from a ragged slice.
            even = team_all(alive && even);
            if (!even && !team_all(alive))
                return false;
            // Later steps first: they read slices that have just arrived in L2.
            for (int s = plan.step_count - 1; s >= 0; s--)
                if (alive && weft_step_runs(&plan, &plan.steps[s], round))
                    alive = move(plan.steps[s], desk.moves[s]);
            if (!team_all(alive))
                return false;
            if (is_peer())
                port.signal(view, channel, lane, rank(), traffic, !PACKED);
        }
        if (is_peer())
            *Port::home(view, channel, lane, rank()) = port.counts;
        return true;
    }

  private:
    Desk &desk;
    const weft_view &view;
    const weft_plan &plan;
    const weft_channel &channel;
    uint32_t lane;
    Port port;
    weft_traffic traffic;
    bool even;

    static __device__ int rank()
    {
        return team_thread();
    }

    __device__ bool is_self() const
    {
        return rank() == view.rank;
    }

    __device__ bool is_peer() const
    {
        return rank() < view.nranks && !is_self();
    }

    __device__ bool prepare(uint32_t round)
    {
        for (int s = 0; s < plan.step_count; s++)
            if (weft_step_runs(&plan, &plan.steps[s], round))
                stage(plan.steps[s], desk.moves[s], round);
        Patience patience(view.board);
        while (traffic.sends && !port.has_room(channel, lane, traffic.sends))
            if (patience.ran_out())
                return false;
        while (!PACKED && traffic.receives && !port.has_slices(channel, lane, traffic.receives))
            if (patience.ran_out())
                return false;
        if (PACKED)
            for (uint32_t i = 0; i < traffic.sends; i++)
                packed_wipe_if_due(slot_end(port.out, channel, lane, port.counts.sent + i, 0),
                                   channel);
        else if (plan.op == WEFT_PREMUL_SUM)
            trade_scalars(round);
        return true;
    }

    __device__ void stage(const weft_step &step, Move &move, uint32_t round)
    {
        int source = weft_set_find(step.from, rank()), target = weft_set_find(step.to, rank());
        bool pairwise = step.parts, keeps = step.kind == WEFT_STEP_KEEP;
        int position = keeps && rank() < step.parts ? rank() : max(source, target);
        if (position < 0)
            return;
        weft_slice slice = weft_step_slice(&plan, &step, round, lane, position);
        uint32_t bytes = pairwise && !keeps && is_self() ? 0 : slice.bytes;
        End from = user_end(plan.input + step.input_at + slice.at, bytes);
        End to = user_end(plan.output + step.output_at + slice.at, bytes);
        if (source >= 0 && !is_self())
            from =
                slot_end(port.in, channel, lane, port.counts.received + traffic.receives++, bytes);
        if (target >= 0 && !is_self())
            to = slot_end(port.out, channel, lane, port.counts.sent + traffic.sends++, bytes);
        if (source >= 0 || pairwise)
            place(move.from[pairwise ? position : source], from);
        if (target >= 0 || pairwise)
            place(move.to[pairwise ? position : target], to);
    }

    __device__ void place(End &spot, const End &end)
    {
        spot = end;
        even &= PACKED || is_even(end);
    }

    // Our scalar goes with every slice we send. A fold's slice is the first from a peer in a round.
    __device__ void trade_scalars(uint32_t round)
    {
        uint64_t scalar = own_scalar(plan);
        for (uint32_t i = 0; i < traffic.sends; i++) {
            uint32_t slot = weft_slot_index(&channel, port.counts.sent + i);
            store_relaxed(&weft_port_of(port.out, &channel, lane)->scalars[slot], scalar);
        }
        if (traffic.receives) {
            uint32_t slot = weft_slot_index(&channel, port.counts.received);
            scalar = load_relaxed(&weft_port_of(port.in, &channel, lane)->scalars[slot]);
        }
        for (int s = 0; s < plan.step_count; s++) {
            const weft_step &step = plan.steps[s];
            int source = weft_set_find(step.from, rank());
            if (step.kind == WEFT_STEP_FOLD && source >= 0 && weft_step_runs(&plan, &step, round))
                desk.scalars[source] = scalar;
        }
    }

    __device__ __forceinline__ bool move(const weft_step &step, const Move &staged) const
    {
        int sources = step.from.count, targets = step.to.count;
        if (PACKED) {
            if (step.parts)
                return packed_copy_pairs(staged, step.parts, plan.slice_bytes, view.board);
            PackedFan fan = {staged, sources, weft_set_find(step.from, view.rank), targets,
                             view.board};
            return step.kind == WEFT_STEP_COPY ? fan.copy() : fan.fold(plan.datatype, plan.op);
        }
        if (step.kind == WEFT_STEP_COPY)
            bulk_copy(staged, targets, even);
        else if (step.kind == WEFT_STEP_FOLD)
            bulk_fold(staged, sources, targets, plan.datatype, plan.op, desk.scalars, even);
        else
            bulk_copy_pairs(staged, step.parts, plan.slice_bytes, even);
        return true;
    }
};

// Every rank takes plans, and then lanes, in rising order. So the lowest unfinished lane is running
// on all ranks, however many teams each has.
__device__ __forceinline__ bool run_plans(const Program &program, Desk &desk)
{
    const weft_crew &crew = desk.crew;
    for (uint32_t i = 0; i < crew.work_count; i++) {
        program.share(desk.plan, crew.work_at + i * sizeof(weft_plan));
        for (uint32_t lane = team_in_crew(crew); lane < desk.plan.lanes; lane += crew_teams(crew)) {
            bool packed = desk.plan.channel == WEFT_CHANNEL_PACKED;
            if (!(packed ? Lane<true>(desk, lane).run() : Lane<false>(desk, lane).run()))
                return false;
        }
    }
    return true;
}
