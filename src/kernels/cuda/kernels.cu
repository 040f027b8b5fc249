// The kernels' entry points. kernels/launch.h describes their arguments.
#include "plans.cuh"
#include "transfers.cuh"

static_assert(WEFT_MAX_RANKS <= WEFT_TEAM_THREADS, "a team has a thread for each rank");

constexpr int BLOCK_THREADS = WEFT_BLOCK_TEAMS * WEFT_TEAM_THREADS;

// A launch may let its kernel start while the stream's previous one is ending, which hides much of
// the launch's cost. These kernels never let the next one start early in turn: it could fill the
// GPU while they wait for a peer that needs it.
static __device__ void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    weft_run(const __grid_constant__ weft_run_args args)
{
    __shared__ Desk desks[WEFT_BLOCK_TEAMS];
    Desk &desk = desks[team_index()];
    Program program(args);
    await_previous_kernel();
    program.share_crew(desk);
    if (!(desk.crew.queue_count ? run_transfers(program, desk) : run_plans(program, desk)))
        *desk.crew.view.halted = 1;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    weft_run_packed(const __grid_constant__ weft_packed_args args)
{
    __shared__ Move moves[WEFT_BLOCK_TEAMS][WEFT_MAX_STEPS];
    uint32_t teams = blockDim.x / WEFT_TEAM_THREADS * gridDim.x;
    await_previous_kernel();
    for (uint32_t lane = team_index() * gridDim.x + blockIdx.x; lane < args.plan.lanes;
         lane += teams)
        if (!run_packed_lane(args.view, args.plan, lane, moves[team_index()])) {
            *args.view.halted = 1;
            return;
        }
}

extern "C" __global__ void weft_upload(const __grid_constant__ weft_upload_args args)
{
    for (uint32_t i = threadIdx.x; i < args.count; i += blockDim.x)
        args.table[i] = args.words[i];
}

// A stream can only wait for a constant that a graph has frozen, while our counts move on. So it
// waits for a bell, and this kernel tells each peer the count at which to ring it.
extern "C" __global__ void weft_arm(const __grid_constant__ weft_arm_args args)
{
    const weft_view &view = args.view;
    const weft_channel &channel = view.channels[args.channel];
    int peer = threadIdx.x, wait = args.waits[peer];
    if (wait == 0)
        return;
    Port port;
    port.open(view, channel, 0, peer);
    weft_port *theirs = weft_port_of(port.out, &channel, 0);
    uint32_t *bell = &view.board->bells[peer];
    store_relaxed(bell, 0u);
    if (wait > 0)
        store_relaxed(&theirs->wants_filled, port.counts.received + wait);
    else
        store_relaxed(&theirs->wants_freed, weft_freed_for(&channel, port.counts.sent - wait));
    // Pairs with the fences in Port::ring and weft_gpu_abort: whoever comes last rings the bell.
    __threadfence_system();
    bool ready = wait > 0 ? port.has_slices(channel, 0, wait) : port.has_room(channel, 0, -wait);
    if (ready || load_relaxed(&view.board->aborted))
        store_relaxed(bell, 1u);
}

static __device__ void reset_link(const weft_view &view, int peer, uint32_t epoch)
{
    char *mailbox = view.links[peer].in;
    for (const weft_channel &channel : view.channels)
        for (uint32_t lane = threadIdx.x; lane < channel.lanes; lane += blockDim.x) {
            *Port::home(view, channel, lane, peer) = {epoch, epoch};
            *weft_port_of(mailbox, &channel, lane) = {epoch, epoch, epoch, epoch};
        }
    const weft_channel &packed = view.channels[WEFT_CHANNEL_PACKED];
    uint4 *slots = reinterpret_cast<uint4 *>(mailbox + packed.slots_at);
    uint32_t words = packed.lanes * packed.depth * packed.slot_bytes / sizeof(uint4);
    for (uint32_t i = threadIdx.x; i < words; i += blockDim.x)
        slots[i] = {};
}

// The host puts a barrier of all ranks after each phase.
extern "C" __global__ void weft_prepare(const __grid_constant__ weft_prepare_args args)
{
    const weft_view &view = args.view;
    int peer = blockIdx.x;
    if (peer == view.rank) {
        *view.halted = 0;
        return;
    }
    const weft_link &link = view.links[peer];
    if (args.phase == WEFT_PREPARE_CHECK) {
        view.board->heard[peer] = load_relaxed(reinterpret_cast<uint64_t *>(link.in)) == args.probe;
        return;
    }
    reset_link(view, peer, args.first_epoch);
    if (link.out)
        store_relaxed(reinterpret_cast<uint64_t *>(link.out), args.probe);
}
