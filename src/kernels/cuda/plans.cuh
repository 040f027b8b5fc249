// Runs a crew's plans.
#pragma once

#include "bulk_lane.cuh"
#include "packed_lane.cuh"

// Every rank takes plans, then rounds, then lanes, in rising order. So the earliest unfinished
// piece is running on all ranks, however many teams each has and wherever it cuts its launches.
__device__ __forceinline__ bool run_rounds(Desk &desk, uint32_t begin, uint32_t end)
{
    const weft_crew &crew = desk.crew;
    const weft_plan &plan = desk.plan;
    bool packed = plan.channel == WEFT_CHANNEL_PACKED;
    uint32_t teams = crew_teams(crew);
    uint32_t stride = packed || plan.lanes <= teams ? end - begin : 1;
    for (uint32_t round = begin; round < end; round += stride)
        for (uint32_t lane = team_in_crew(crew); lane < plan.lanes; lane += teams)
            if (!(packed ? run_packed_lane(crew.view, plan, lane, desk.ends)
                         : BulkLane(desk, lane).run(round, round + stride)))
                return false;
    return true;
}

// Waits for the peers' answers, and if all are offers, makes the plan's direct way its only step.
__device__ __forceinline__ bool choose_way(Desk &desk)
{
    bool accepted = true;
    if (!Turns(desk).await(WEFT_TURN_OFFERED, 1, accepted))
        return false;
    if (team_all(accepted) && team_thread() == 0) {
        desk.plan.direct.mode = WEFT_DIRECT_RUNS;
        desk.plan.rounds = desk.plan.direct.rounds;
        desk.plan.step_count = 1;
    }
    team_sync();
    return true;
}

__device__ __forceinline__ bool runs_stage(const Desk &desk, uint32_t stage)
{
    return desk.plan.direct.mode >= WEFT_DIRECT_OFFERS && desk.crew.begin <= stage &&
           stage < desk.crew.end;
}

// The movers are inlined once only, so both ways go through run_rounds().
__device__ __forceinline__ bool run_plan(Desk &desk)
{
    uint32_t begin = desk.crew.begin, end = desk.crew.end;
    if (desk.plan.direct.mode == WEFT_DIRECT_OFFERS) {
        begin = end = 0;
        if (runs_stage(desk, WEFT_STAGE_OFFER))
            Turns(desk).offer();
        if (runs_stage(desk, WEFT_STAGE_MOVE)) {
            if (!choose_way(desk))
                return false;
            end = UINT32_MAX;
        }
    }
    if (!run_rounds(desk, begin, min(end, desk.plan.rounds)))
        return false;
    if (!runs_stage(desk, WEFT_STAGE_SETTLE))
        return true;
    bool unused;
    team_sync();
    return Turns(desk).await(WEFT_TURN_DONE, 0, unused = true);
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
