// The main loop of a team that runs a launch's plans on one host.
#pragma once

#include "format/lane_map.h"
#include "ll_lane.cuh"
#include "parallel_group.cuh"
#include "simple_lane.cuh"

__device__ __forceinline__ weft_lane_map lane_map_of(const weft_block_range &block_range,
                                                     const weft_plan &plan, uint32_t index)
{
    return weft_lane_map_of(&plan, index, block_range.dev_comm.ll_lanes,
                            block_range.dev_comm.op_count_count);
}

// Runs rounds [begin, end) of the team's lanes of a Simple plan. Every rank takes plans, then
// rounds, then lanes in the same order. So the earliest unfinished piece of work is running on all
// ranks, however many teams each has and however it splits the rounds into launches. If no team has
// two lanes, each runs all its rounds in one go.
__device__ __forceinline__ bool run_rounds(TeamShared &shared, uint32_t begin, uint32_t end)
{
    const weft_block_range &block_range = shared.block_range;
    uint32_t teams = block_range_teams(block_range);
    bool one_each = block_range.lanes <= teams ||
                    (shared.plan.lanes <= teams &&
                     shared.plan.first_lane + shared.plan.lanes <= block_range.lanes);
    uint32_t stride = one_each ? end - begin : 1;
    for (uint32_t round = begin; round < end; round += stride)
        for (uint32_t launch_lane = team_in_block_range(block_range);
             launch_lane < block_range.lanes; launch_lane += teams) {
            uint32_t lane = weft_plan_lane_of(
                {shared.plan.first_lane, block_range.dev_comm.op_count_count}, launch_lane);
            // In a chained plan `lanes` may have been lowered, and `chain_lanes` has them all.
            if (lane < max(shared.plan.lanes, shared.plan.chain_lanes) &&
                !SimpleLane(shared, lane, launch_lane).run(round, round + stride))
                return false;
        }
    return true;
}

__device__ __forceinline__ bool run_ll_plan(TeamShared &shared)
{
    const weft_block_range &block_range = shared.block_range;
    for (uint32_t lane = 0;; lane++) {
        weft_lane_map map = lane_map_of(block_range, shared.plan, shared.index);
        lane = weft_team_lane(team_in_block_range(block_range), block_range_teams(block_range), map,
                              lane);
        if (lane >= shared.plan.lanes)
            return true;
        if (lane == 0 && team_thread() == WEFT_TEAM_THREADS - 1)
            call_of(shared).record();
        if (!LlLane(call_of(shared), lane, shared.spans).run(weft_launch_lane_of(map, lane), {}))
            return false;
    }
}

// Waits for all peers to offer their buffers or decline. If all offer, changes the team's copy of
// the plan to run zero-copy. Returns false, on the whole team, after an abort.
__device__ __forceinline__ bool choose_zcopy(TeamShared &shared)
{
    bool accepted = true;
    // Look twice, since an early offer may have been withdrawn by the time the last one arrives.
#pragma unroll 1
    for (int look = 0; look < 2; look++) {
        // Pairs with the fence in ZcopyHandshake::withdraw().
        if (look > 0 && accepted && team_thread() < shared.block_range.dev_comm.route.nranks)
            __threadfence_system();
        if (!ZcopyHandshake(shared).await(WEFT_ZCOPY_STATE_OFFERED, accepted))
            return false;
    }
    if (team_all(accepted) && team_thread() == 0) {
        shared.plan.zcopy.mode = WEFT_ZCOPY_RUNS;
        shared.plan.rounds = shared.plan.zcopy.rounds;
        shared.plan.step_count = 1;
    }
    team_sync();
    return true;
}

__device__ __forceinline__ bool runs_zcopy_phase(const TeamShared &shared, uint32_t phase)
{
    return shared.plan.zcopy.mode >= WEFT_ZCOPY_OFFERS && shared.block_range.begin <= phase &&
           phase < shared.block_range.end;
}

// Runs the team's current Simple plan. Zero-copy and ordinary plans share one call of run_rounds(),
// so that its large copy and reduce loops are inlined only once.
__device__ __forceinline__ bool run_simple_plan(TeamShared &shared)
{
    uint32_t begin = shared.block_range.begin, end = shared.block_range.end;
    if (shared.plan.zcopy.mode == WEFT_ZCOPY_OFFERS) {
        begin = end = 0;
        if (runs_zcopy_phase(shared, WEFT_ZCOPY_PHASE_OFFER))
            ZcopyHandshake(shared).offer();
        if (runs_zcopy_phase(shared, WEFT_ZCOPY_PHASE_MOVE)) {
            if (!choose_zcopy(shared))
                return false;
            end = UINT32_MAX;
        }
    }
    if (!run_rounds(shared, begin, min(end, shared.plan.rounds)))
        return false;
    bool accepted = true;
    if (runs_zcopy_phase(shared, WEFT_ZCOPY_PHASE_FINISH) &&
        !ZcopyHandshake(shared).await(WEFT_ZCOPY_STATE_DONE, accepted))
        return false;
    // Record the call on a middle warp, which seldom has a link to close or to signal.
    if (team_thread() == WEFT_TEAM_THREADS / 2 &&
        weft_wrap(shared.plan.first_lane, block_range_teams(shared.block_range)) ==
            team_in_block_range(shared.block_range)) {
        Call call = call_of(shared);
        call.record();
        if (shared.plan.zcopy.mode == WEFT_ZCOPY_RUNS)
            store_relaxed(&call.dev_comm.recorder->zcopy_calls,
                          ++weft_exec_state_of(&call.dev_comm)->zcopy_calls);
    }
    return true;
}

// The first plan from `index` on in which our team has a lane, or at least `work_count` if there is
// none. Each warp checks 32 plans at once.
__device__ __forceinline__ uint32_t next_plan_for_team(const WorkList &work_list,
                                                       const weft_block_range &block_range,
                                                       uint32_t index)
{
    for (; index < block_range.work_count; index += WARP) {
        uint32_t i = index + team_thread() % WARP;
        bool ours = i >= block_range.work_count;
        if (!ours) {
            weft_plan plan = work_list.read<weft_plan>(block_range.work_at + i * sizeof(weft_plan));
            ours = weft_team_lane(team_in_block_range(block_range), block_range_teams(block_range),
                                  lane_map_of(block_range, plan, i), 0) < plan.lanes;
        }
        if (uint32_t found = __ballot_sync(~0u, ours))
            return index + __ffs(found) - 1;
    }
    return index;
}

// Waits for the stream's previous kernel. The team's last warp then reads the op count, sends the
// group signature and counts all of the launch's calls at once. Meanwhile the first warps prefetch
// what they will need to open their links.
__device__ __forceinline__ void begin_launch(TeamShared &shared)
{
    const weft_block_range &block_range = shared.block_range;
    const weft_dev_comm &dev_comm = block_range.dev_comm;
    const weft_links &links = dev_comm.protocols[WEFT_PROTOCOL_SIMPLE];
    uint32_t team = team_in_block_range(block_range);
    SignatureSender signature_sender(dev_comm, team);
    await_previous_kernel();
    if (team_thread() < links.count && shared.plan.protocol == WEFT_PROTOCOL_SIMPLE) {
        prefetch(dev_comm.abort_latch);
        prefetch(&links.of[team_thread()]);
        prefetch(&links.of[team_thread()].own_doorbell);
        prefetch(weft_counts_of(&links, team, team_thread()));
    }
    weft_op_count op_count = {};
    if (team_thread() >= WEFT_TEAM_THREADS - WARP) {
        uint32_t aborted = *dev_comm.abort_latch;
        shared.op_count = op_count = dev_comm.op_counts[team];
        signature_sender.send(aborted,
                              signature_of(dev_comm, op_count.calls, block_range.work_count,
                                           block_range.history, block_range.parallel_at));
    }
    team_sync();
    count_launch(block_range, op_count);
}

// Runs the team's part of all plans, of which `shared` holds the first. False after an abort.
__device__ __forceinline__ bool run_plans(const WorkList &work_list, TeamShared &shared)
{
    const weft_block_range &block_range = shared.block_range;
    if (team_in_block_range(block_range) >= block_range.dev_comm.op_count_count)
        return true;
    begin_launch(shared);
    if (block_range.parallel_at && !choose_plan_list(work_list, shared))
        return false;
    for (uint32_t index = 0; index < block_range.work_count; index++) {
        if (block_range.work_count > 1 &&
            !work_list.load_plan(shared, next_plan_for_team(work_list, block_range, index)))
            break;
        if (!(shared.plan.protocol == WEFT_PROTOCOL_LL ? run_ll_plan(shared)
                                                       : run_simple_plan(shared))) {
            if (shared.plan.zcopy.mode >= WEFT_ZCOPY_OFFERS)
                ZcopyHandshake(shared).withdraw();
            return false;
        }
        index = shared.index;
    }
    return true;
}
