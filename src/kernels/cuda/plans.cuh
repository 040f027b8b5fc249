// Runs plans. Thread r of a team looks after rank r: it stages that rank's ends of the round's
// moves, waits for it, and signals it. The whole team moves the data in between.
#pragma once

#include "bulk.cuh"
#include "packed_lane.cuh"
#include "program.cuh"

#define DATATYPE_BYTES(NAME, name, bytes, accumulator) datatype == WEFT_##NAME ? bytes:

__device__ __forceinline__ uint64_t own_scalar(const weft_plan &plan)
{
    int datatype = plan.datatype;
    if (!plan.scalar_at)
        return plan.scalar;
    return load_bytes(static_cast<const char *>(plan.scalar_at), WEFT_DATATYPES(DATATYPE_BYTES) 0);
}

class BulkLane
{
  public:
    __device__ BulkLane(Desk &desk, uint32_t lane)
        : desk(desk), view(desk.crew.view), plan(desk.plan),
          channel(view.channels[WEFT_CHANNEL_BULK]), lane(lane)
    {
    }

    // Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run(uint32_t begin, uint32_t end)
    {
        bool alive = true;
        if (is_peer())
            port.open(view, channel, lane, rank());
        if (is_self())
            alive = !*view.halted;

        for (uint32_t round = begin; round < end; round++) {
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
                if (weft_step_runs(&plan, &plan.steps[s], round))
                    move(plan.steps[s], desk.moves[s]);
            team_sync();
            if (is_peer())
                port.signal(view, channel, lane, rank(), traffic, true);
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
        Stage stage = {plan, channel, lane, rank(), is_self()};
        for (int s = 0; s < plan.step_count; s++)
            if (weft_step_runs(&plan, &plan.steps[s], round))
                even &= stage(plan.steps[s], round, port, traffic, desk.moves[s]);
        Patience patience(view.board);
        while (!port.can_move(channel, lane, traffic))
            if (patience.ran_out())
                return false;
        if (plan.op == WEFT_PREMUL_SUM)
            trade_scalars(round);
        return true;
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

    __device__ __forceinline__ void move(const weft_step &step, const Move &staged) const
    {
        if (step.parts)
            bulk_copy_pairs(staged, step.parts, plan.slice_bytes, even);
        else if (step.kind == WEFT_STEP_COPY)
            bulk_copy(staged, step.to.count, even);
        else
            bulk_fold(staged, step.from.count, step.to.count, plan.datatype, plan.op, desk.scalars,
                      even);
    }
};

// Every rank takes plans, then rounds, then lanes, in rising order. So the earliest unfinished
// piece is running on all ranks, however many teams each has and wherever it cuts its launches.
__device__ __forceinline__ bool run_plan(Desk &desk)
{
    const weft_crew &crew = desk.crew;
    const weft_plan &plan = desk.plan;
    bool packed = plan.channel == WEFT_CHANNEL_PACKED;
    uint32_t teams = crew_teams(crew), end = min(crew.end, plan.rounds);
    uint32_t stride = packed || plan.lanes <= teams ? end - crew.begin : 1;
    for (uint32_t round = crew.begin; round < end; round += stride)
        for (uint32_t lane = team_in_crew(crew); lane < plan.lanes; lane += teams)
            if (!(packed ? run_packed_lane(crew.view, plan, lane, desk.moves)
                         : BulkLane(desk, lane).run(round, round + stride)))
                return false;
    return true;
}

__device__ __forceinline__ bool run_plans(const Program &program, Desk &desk)
{
    for (uint32_t i = 0; i < desk.crew.work_count; i++) {
        program.share(desk.plan, desk.crew.work_at + i * sizeof(weft_plan));
        if (!run_plan(desk))
            return false;
    }
    return true;
}
