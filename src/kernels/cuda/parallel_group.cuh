// Decides whether a group's collectives run one after another, or by the launch's parallel plans.
// Those are used only if all ranks send equal group signatures, which say what calls a launch
// holds. A signature publishes no other memory, so it needs no fence.
#pragma once

#include "format/parallel_group.h"
#include "sm_crowding.cuh"
#include "work_list.cuh"

__device__ __forceinline__ bool is_ll_peer(const weft_dev_comm &dev_comm, int link)
{
    return uint32_t(link) < dev_comm.protocols[WEFT_PROTOCOL_LL].count && link != dev_comm.own;
}

// The group signature of `count` calls after `done` others. Bit 0 votes for the parallel plans.
__device__ __forceinline__ uint64_t signature_of(const weft_dev_comm &dev_comm, uint64_t done,
                                                 uint32_t count, uint32_t history,
                                                 bool has_parallel)
{
    bool votes =
        has_parallel && (count > 1 || weft_exec_state_of(&dev_comm)->crowding.wants_narrow);
    return weft_group_signature_make(done, count, history, has_parallel) | votes;
}

// Sends the launch's group signature. In the last warp of team 0, thread i writes it to peer i. The
// constructor may run before the stream's previous kernel has ended, but send() may not.
class SignatureSender
{
  public:
    __device__ __forceinline__ SignatureSender(const weft_dev_comm &dev_comm, uint32_t team)
    {
        int link = team_thread() - (WEFT_TEAM_THREADS - WARP);
        if (team == 0 && is_ll_peer(dev_comm, link))
            to = &dev_comm.protocols[WEFT_PROTOCOL_LL].of[link].out_flags->group_signature;
    }

    // Sends nothing after an abort, since a newer signature would tell the peers that this rank had
    // finished the aborted launch.
    __device__ __forceinline__ void send(bool aborted, uint64_t signature) const
    {
        if (to && !aborted)
            store_relaxed(to, signature);
    }

  private:
    uint64_t *to = nullptr;
};

// Team 0 compares the signatures, and publishes the result for the other teams. It runs lane 0 of
// the first call, so no peer can finish that call and replace its signature before team 0 reads it.
__device__ __forceinline__ bool decide_parallel(const TeamShared &shared, bool &accepted)
{
    const weft_block_range &block_range = shared.block_range;
    const weft_link *links = block_range.dev_comm.protocols[WEFT_PROTOCOL_LL].of;
    int link = team_thread();
    uint64_t done = shared.op_count.calls;
    uint64_t own = signature_of(block_range.dev_comm, done, block_range.work_count,
                                block_range.history, true),
             signature = own;
    bool alive = !is_ll_peer(block_range.dev_comm, link) || await_link(call_of(shared), link, [&] {
        return weft_group_signature_is_beyond(
            signature = load_relaxed(&links[link].in_flags->group_signature), done);
    });
    accepted = team_all((signature ^ own) <= WEFT_GROUP_SIGNATURE_VOTE) &&
               !team_all(!(signature & WEFT_GROUP_SIGNATURE_VOTE));
    alive = team_all(alive);
    if (alive && team_thread() == 0)
        store_relaxed(weft_parallel_decision(&block_range.dev_comm),
                      (done + block_range.work_count) << 1 | accepted);
    return alive;
}

__device__ __forceinline__ bool await_parallel_decision(const TeamShared &shared, bool &accepted)
{
    const weft_dev_comm &dev_comm = shared.block_range.dev_comm;
    uint64_t last = shared.op_count.calls + shared.block_range.work_count, decision = 1;
    bool alive = true;
    if (team_thread() == 0)
        for (SpinCounter spins;
             alive && (decision = load_relaxed(weft_parallel_decision(&dev_comm))) >> 1 != last;)
            alive = !spins.check_is_due() || !is_aborted(dev_comm);
    accepted = team_all(decision & 1);
    return team_all(alive);
}

// Call on the whole team. Loads the narrow plan, and gives its lanes to the first few blocks. The
// other blocks are left with no plans, and so exit.
__device__ __forceinline__ void narrow_block_range(const WorkList &work_list, TeamShared &shared)
{
    weft_block_range &block_range = shared.block_range;
    work_list.load_plan(shared, 0);
    if (block_thread() == WARP && blockIdx.x == block_range.first_block)
        count_narrow_call(block_range.dev_comm);
    if (team_thread() == 0) {
        block_range.lanes = shared.plan.lanes;
        block_range.blocks =
            weft_narrow_blocks(block_range.blocks, blockDim.x / WEFT_TEAM_THREADS,
                               block_range.dev_comm.op_count_count, block_range.lanes);
        block_range.work_count = blockIdx.x - block_range.first_block < block_range.blocks;
    }
    team_sync();
}

// For a launch that has parallel plans: switches to them if all ranks agree. Returns false, on the
// whole team, after an abort.
__device__ __forceinline__ bool choose_plan_list(const WorkList &work_list, TeamShared &shared)
{
    bool accepted = false, is_single = shared.block_range.work_count == 1;
    if (is_single && block_thread() == 0)
        note_block_start(shared.block_range);
    if (!team_all(!load_relaxed(shared.block_range.dev_comm.abort_latch)) ||
        !(team_in_block_range(shared.block_range) == 0 ? decide_parallel(shared, accepted)
                                                       : await_parallel_decision(shared, accepted)))
        return false;
    if (accepted && team_thread() == 0)
        shared.block_range.work_at = shared.block_range.parallel_at;
    team_sync();
    if (accepted && is_single)
        narrow_block_range(work_list, shared);
    return true;
}
