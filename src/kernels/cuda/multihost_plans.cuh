// The main loop of a team that runs a launch's plans on several hosts.
#pragma once

#include "multihost_ll.cuh"
#include "multihost_simple.cuh"
#include "proxy_requests.cuh"

// Runs the team's part of all plans, of which `shared` holds the first. False after an abort.
__device__ __forceinline__ bool run_multihost(const WorkList &work_list, TeamShared &shared)
{
    const weft_block_range &block_range = shared.block_range;
    const weft_dev_comm &dev_comm = block_range.dev_comm;
    uint32_t team = team_in_block_range(block_range);
    if (team >= dev_comm.op_count_count)
        return true;
    await_previous_kernel();
    if (team_thread() == 0)
        shared.op_count = dev_comm.op_counts[team];
    team_sync();
    count_launch(block_range, shared.op_count);
    for (uint32_t index = 0; index < block_range.work_count; index++) {
        if (index > 0)
            work_list.load_plan(shared, index);
        if (shared.plan.is_multihost &&
            !(shared.plan.protocol == WEFT_PROTOCOL_LL ? run_ll_multihost(shared)
                                                       : run_simple_multihost(shared)))
            return false;
        if (team == 0 && team_thread() == 0)
            call_of(shared).record();
    }
    return block_range.end != UINT32_MAX ||
           await_delivery(block_range, [&] { call_of(shared).report_wait(); });
}
