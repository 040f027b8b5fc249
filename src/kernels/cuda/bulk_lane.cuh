// Runs one lane of a plan on the bulk channel. Thread i of the team looks after link i: it stages
// that link's ends of the round's moves, and waits for it. The whole team then moves the data.
// Threads at the team's other end signal the links, so that their fences overlap the next staging.
#pragma once

#include "bulk.cuh"
#include "program.cuh"
#include "stage.cuh"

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
          links(view.channels[WEFT_CHANNEL_BULK]), steps(plan.flows ? desk.steps : plan.steps),
          lane(lane)
    {
    }

    // Returns false, on the whole team, after an abort.
    __device__ __forceinline__ bool run(uint32_t begin, uint32_t end)
    {
        bool alive = true;
        if (link() < links.count)
            alive = open(begin);
        for (uint32_t round = begin; round < end; round++) {
            bool even = true;
            if (plan.flows && !make_steps(round))
                continue;
            if (link() < links.count)
                alive = prepare(round, even) && alive;
            // One barrier serves the usual case. A second tells an abort from a ragged slice.
            even = team_all(alive && even);
            if (!even && !team_all(alive))
                return false;
            move_all(even);
            signal();
        }
        if (is_peer())
            *weft_counts_of(&links, lane, link()) = port().counts;
        if (is_own() && end >= plan.rounds)
            view.calls[lane]++;
        return !plan.flows || end < plan.rounds || team_all(!is_peer() || await_delivery());
    }

  private:
    Desk &desk;
    const weft_view &view;
    const weft_plan &plan;
    const weft_links &links;
    const weft_step *steps;
    uint32_t lane;

    static __device__ int link()
    {
        return team_thread();
    }

    __device__ Port &port() const
    {
        return desk.ports[link()];
    }

    __device__ bool is_own() const
    {
        return link() == view.own;
    }

    __device__ bool is_peer() const
    {
        return link() < links.count && !is_own();
    }

    // Every link's thread writes the same mark, so that it can read it with no barrier.
    __device__ __forceinline__ bool open(uint32_t round) const
    {
        uint64_t number = view.calls[lane] + 1;
        if (!is_own())
            port().open(links, lane, link());
        desk.mark = weft_mark(plan.label, number);
        if (!is_own())
            return true;
        if (lane == 0 && round == 0)
            enter_plan(view, plan, number);
        return !*view.halted;
    }

    // Returns whether any of them runs.
    __device__ bool make_steps(uint32_t round) const
    {
        int s = team_thread();
        if (s < plan.step_count)
            desk.steps[s] = weft_flow_step(&view.route, &plan, s, round, lane);
        return !team_all(s >= plan.step_count || desk.steps[s].bytes == 0);
    }

    __device__ __forceinline__ bool prepare(uint32_t round, bool &even) const
    {
        weft_traffic traffic = {0, 0};
        Stage<true> stage = {plan, lane, link(), is_own(), 0};
        int used = 0;
#pragma unroll 1
        for (int s = 0; s < plan.step_count; s++) {
            bool runs = weft_step_runs(&plan, &steps[s], round);
            if (is_own())
                desk.move_at[s] = runs ? used : -1;
            if (!runs)
                continue;
            even &= stage(steps[s], round, port(), traffic, move_at(desk.ends + used, steps[s]));
            used += move_ends(steps[s]);
        }
        if (!await_link(view, WEFT_CHANNEL_BULK, link(),
                        [&] { return port().can_move(traffic, desk.mark); }))
            return false;
#pragma unroll 1
        for (uint32_t i = 0; i < traffic.sends; i++)
            port().write_mark(i, desk.mark);
        if (plan.op == WEFT_PREMUL_SUM && link() < view.route.level[0].members)
            trade_scalars(traffic);
        if (plan.op == WEFT_AVG && !weft_is_integer(plan.datatype))
            weigh();
        if (traffic.sends && port().is_far())
            note_lengths(round);
        port().advance(traffic);
        desk.traffic[link()] = make_uchar2(traffic.sends, traffic.receives);
        return true;
    }

    // Copies what it needs before the barrier, after which the next round may change it.
    __device__ __forceinline__ void signal() const
    {
        int signalled = WEFT_TEAM_THREADS - 1 - team_thread();
        uchar2 traffic = {0, 0};
        Port copy;
        if (signalled < links.count) {
            traffic = desk.traffic[signalled];
            copy = desk.ports[signalled];
        }
        team_sync();
        copy.signal(view.queue, {traffic.x, traffic.y}, true);
    }

    // Our scalar goes with every slice we send. A fold's slice is the first from a peer in a round.
    __device__ void trade_scalars(weft_traffic traffic) const
    {
        uint64_t scalar = own_scalar(plan);
        for (uint32_t i = 0; i < traffic.sends; i++)
            port().write_note(i, scalar);
        desk.scalars[link()] = traffic.receives ? port().read_note() : scalar;
    }

    // In an average, a link weighs as much as its share of the ranks beneath its level.
    __device__ void weigh() const
    {
        const weft_level *level = view.route.level;
        while (link() >= level->first_link + level->members)
            level++;
        uint32_t ranks = links.of[link()].ranks;
        desk.scalars[link()] = plan.datatype == WEFT_FLOAT64
                                   ? __double_as_longlong(double(ranks) / double(level->ranks))
                                   : __float_as_uint(float(ranks) / float(level->ranks));
    }

    // Only flows have far links.
    __device__ void note_lengths(uint32_t round) const
    {
        uint32_t sends = 0;
        for (int s = 0; s < plan.step_count; s++)
            if (weft_step_runs(&plan, &steps[s], round) && weft_set_find(steps[s].to, link()) >= 0)
                port().write_note(sends++, steps[s].bytes);
    }

    __device__ bool await_delivery() const
    {
        return await_link(view, WEFT_CHANNEL_BULK, link(), [&] { return port().is_delivered(); });
    }

    // Later steps first: they read slices that have just arrived in L2.
    __device__ __forceinline__ void move_all(bool even) const
    {
#pragma unroll 1
        for (int s = plan.step_count - 1; s >= 0; s--) {
            if (desk.move_at[s] < 0)
                continue;
            const weft_step *step = &steps[s];
            Move move = move_at(desk.ends + desk.move_at[s], *step);
            if (step->parts)
                bulk_copy_pairs(move, step->parts, plan.slice_bytes, even);
            else if (step->kind == WEFT_STEP_COPY)
                bulk_copy(move, step->to.count, even);
            else
                bulk_fold(move, *step, plan.datatype, desk.scalars + step->from.first, even);
        }
    }
};
