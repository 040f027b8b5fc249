// Runs a crew's plans.
#pragma once

#include "bulk_lane.cuh"
#include "packed_lane.cuh"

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
            if (!(packed ? run_packed_lane(crew.view, plan, lane, desk.ends)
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
