// The entry points of all kernels but those for one-sided calls and copy engines.
#include "abort_and_block.cuh"
#include "doorbells.cuh"
#include "gate.cuh"
#include "local_plans.cuh"
#include "multihost_plans.cuh"
#include "p2p.cuh"
#include "spinning_gate.cuh"

static_assert(WEFT_MAX_LINKS <= WEFT_TEAM_THREADS, "a team has a thread for each link");

constexpr int BLOCK_THREADS = WEFT_BLOCK_TEAMS * WEFT_TEAM_THREADS;

template <bool REMOTE>
static __device__ __forceinline__ void run_work_list(const weft_run_args &args)
{
    __shared__ TeamShared shared_by_team[WEFT_BLOCK_TEAMS];
    TeamShared &shared = shared_by_team[team_index()];
    WorkList work_list(args);
    if (args.table)
        await_previous_kernel();
    work_list.load_block_range(shared);
    if (!(shared.block_range.queue_count ? run_p2p_ops<REMOTE>(work_list, shared)
          : REMOTE                       ? run_multihost(work_list, shared)
                                         : run_plans(work_list, shared)) &&
        team_thread() == 0)
        abort_and_block(shared.block_range.dev_comm, args.stream_bit);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    ncclDevKernel_weft_run(const __grid_constant__ weft_run_args args)
{
    run_work_list<false>(args);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    ncclDevKernel_weft_run_multihost(const __grid_constant__ weft_run_args args)
{
    run_work_list<true>(args);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    ncclDevKernel_weft_run_ll(const __grid_constant__ weft_ll_args args)
{
    __shared__ Span spans[WEFT_BLOCK_TEAMS][LL_SPANS];
    uint32_t teams = blockDim.x / WEFT_TEAM_THREADS * gridDim.x;
    const weft_dev_comm &dev_comm = args.dev_comm;
    uint32_t team = team_index() * gridDim.x + blockIdx.x;
    if (team >= dev_comm.op_count_count)
        return;
    weft_op_count op_count, next;
    Call call = {dev_comm, args.plan, op_count, 0};
    uint32_t lane = team;
    do {
        LlLane ll(call, lane, spans[team_index()]);
        uint32_t offset = team_thread() * 8, at = lane * args.plan.slice_bytes + offset;
        bool has_input = offset < args.plan.slice_bytes && at < args.input_bytes;
        await_previous_kernel();
        op_count = dev_comm.op_counts[team];
        if (has_input)
            prefetch(args.plan.input + at);
        // The last warp counts and records the call, as it idles while others prepare the steps.
        if (team_thread() >= WEFT_TEAM_THREADS - WARP) {
            next =
                weft_op_count_add(op_count, {1, weft_history_of(&args.plan), dev_comm.ll_lanes > 1},
                                  dev_comm.ll_lanes);
            set_op_counts(dev_comm, next, team + teams, teams);
            if (lane == 0 && team_thread() == WEFT_TEAM_THREADS - 1)
                call.record();
        }
        LlLaneOptions options = {
            lane == 0 && weft_group_signature_is_due(&args.plan, op_count.calls),
            blockDim.x == WEFT_TEAM_THREADS && lane + teams >= args.plan.lanes};
        if (lane < args.plan.lanes && !ll.run(lane, options)) {
            if (team_thread() == 0)
                abort_and_block(dev_comm, WEFT_CALL_STREAM);
            return;
        }
    } while ((lane += teams) < args.plan.lanes);
    // Overwriting the team's op count is safe now. A team that ran a lane has passed a barrier
    // since reading it, and in a team with no lane only this last warp uses it.
    __syncwarp();
    if (team_thread() == WEFT_TEAM_THREADS - 1)
        dev_comm.op_counts[team] = next;
}

extern "C" __global__ void
ncclDevKernel_weft_announce(const __grid_constant__ weft_announce_args args)
{
    announce_and_await(args);
}

extern "C" __global__ void
ncclDevKernel_weft_spinning_gate(const __grid_constant__ weft_spinning_gate_args args)
{
    await_all_peers(args);
}

// Saves the number of collectives so far, for the marks of a group's P2P ops. Runs on one thread.
extern "C" __global__ void
ncclDevKernel_weft_begin_group(const __grid_constant__ weft_dev_comm dev_comm)
{
    await_previous_kernel();
    *weft_calls_before_group(&dev_comm) = uint32_t(dev_comm.op_counts->calls);
}

// Runs on one thread for each of `args.word_runs`.
extern "C" __global__ void ncclDevKernel_weft_upload(const __grid_constant__ weft_upload_args args)
{
    weft_word_run word_run = args.word_runs[threadIdx.x];
    await_previous_kernel();
    weft_word_run_write(word_run, args.stride, args.table);
}

extern "C" __global__ void ncclDevKernel_weft_arm(const __grid_constant__ weft_arm_args args)
{
    arm_doorbell(args);
}

extern "C" __global__ void
ncclDevKernel_weft_arm_p2p_queues(const __grid_constant__ weft_ready_range_args args)
{
    QueueInReadyRanges(args).arm(args.is_first);
}

extern "C" __global__ void
ncclDevKernel_weft_find_ready(const __grid_constant__ weft_ready_range_args args)
{
    QueueInReadyRanges(args).find_ready(args.is_last);
}

// Resets a link's counters and flags, but not `probe`, which the peer may be writing just now.
static __device__ void reset_link(const weft_links &links, int index, int protocol, uint32_t epoch)
{
    const weft_link &link = links.of[index];
    for (uint32_t lane = threadIdx.x; lane < link.lanes; lane += blockDim.x) {
        weft_fifo_flags &flags = link.in_flags[lane];
        *weft_counts_of(&links, lane, index) = {epoch, epoch};
        flags.filled = flags.freed = flags.wants_filled = flags.wants_freed = epoch;
        flags.group_signature = flags.zcopy_state = flags.wants_zcopy_state = 0;
    }
    if (protocol == WEFT_PROTOCOL_P2P && link.in_flags && threadIdx.x == 0)
        *weft_arrivals_in(link.in_flags, link.lanes) = {};
    uint32_t words = protocol == WEFT_PROTOCOL_LL
                         ? link.lanes * links.depth * link.slot_bytes / sizeof(uint4)
                         : 0;
    for (uint32_t i = threadIdx.x; i < words; i += blockDim.x)
        reinterpret_cast<uint4 *>(link.in_slots)[i] = {};
}

static __device__ void reset_exec_state(const weft_dev_comm &dev_comm, uint32_t epoch)
{
    weft_exec_state &state = *weft_exec_state_of(&dev_comm);
    state.parallel_decision = state.abort_latch = state.zcopy_calls = state.blocked_streams = 0;
    state.inbound_lock = 0;
    state.crowding = {};
    *dev_comm.queue.tail = epoch;
    for (uint32_t i = threadIdx.x; i < dev_comm.op_count_count; i += blockDim.x)
        dev_comm.op_counts[i] = {};
    for (uint32_t i = threadIdx.x; i < WEFT_RECORDER_CALLS; i += blockDim.x)
        weft_gpu_calls(&dev_comm)[i] = {};
}

// Resets and tests the links at init. The CPU runs a barrier of all ranks after each phase.
extern "C" __global__ void
ncclDevKernel_weft_prepare(const __grid_constant__ weft_prepare_args args)
{
    const weft_dev_comm &dev_comm = args.dev_comm;
    int index = blockIdx.x;
    if (args.phase == WEFT_PREPARE_RESET) {
        if (index == 0)
            reset_exec_state(dev_comm, args.first_epoch);
        for (int kind = 0; kind < WEFT_PROTOCOL_COUNT; kind++)
            if (index < dev_comm.protocols[kind].count)
                reset_link(dev_comm.protocols[kind], index, kind, args.first_epoch);
    }
    if (index >= dev_comm.route.level[0].members || index == dev_comm.own)
        return;
    const weft_link &link = dev_comm.protocols[WEFT_PROTOCOL_SIMPLE].of[index];
    if (args.phase == WEFT_PREPARE_CHECK)
        dev_comm.host_flags->probe_arrived[index] =
            load_relaxed(&link.in_flags->probe) == args.probe;
    else if (link.out_flags)
        store_relaxed(&link.out_flags->probe, args.probe);
}
