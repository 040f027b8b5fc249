#include "exec/gpu/sm_budget.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "driver/sm_count.h"
#include "plan/grid.h"
#include "plan/label.h"
#include "plan/planner.h"

/* Ranks whose launches overlapped split the SMs for this long, which outlasts a training step. */
#define CONTENTION_NS (30 * WEFT_NS_PER_S)
/* How often the driver is asked whether launches that were concurrent still are. */
#define RECHECK_NS WEFT_NS_PER_S
/* Each idle rank of another thread keeps one block, up to 1/RESERVE_SHARE of the process's SMs. */
#define RESERVE_SHARE 8
/* A cluster needs its SMs in one GPC, so each GPC may have a free SM that no cluster can use. */
#define MOST_GPCS 12

void weft_sm_budget_join(struct weft_gpu *gpu)
{
    struct weft_device *device = gpu->device;

    pthread_mutex_lock(&device->claims_lock);
    gpu->claim.next = device->claims;
    gpu->claim.thread = pthread_self();
    device->claims = gpu;
    atomic_store(&gpu->claim.is_active, true);
    atomic_fetch_add(&device->ranks, 1);
    if (atomic_load(&device->processes) < gpu->limits.processes)
        atomic_store(&device->processes, gpu->limits.processes);
    pthread_mutex_unlock(&device->claims_lock);
}

void weft_sm_budget_leave(struct weft_gpu *gpu)
{
    if (atomic_exchange(&gpu->claim.is_active, false))
        atomic_fetch_sub(&gpu->device->ranks, 1);
}

void weft_sm_budget_remove_rank(struct weft_gpu *gpu)
{
    struct weft_gpu **link = &gpu->device->claims;

    pthread_mutex_lock(&gpu->device->claims_lock);
    while (*link && *link != gpu)
        link = &(*link)->claim.next;
    if (*link)
        *link = gpu->claim.next;
    pthread_mutex_unlock(&gpu->device->claims_lock);
}

void weft_sm_budget_add_graph(struct weft_gpu *gpu)
{
    pthread_mutex_lock(&gpu->device->claims_lock);
    if (atomic_fetch_add(&gpu->claim.graphs, 1) == 0)
        gpu->claim.graph_blocks = 0;
    pthread_mutex_unlock(&gpu->device->claims_lock);
}

void weft_sm_budget_remove_graph(struct weft_gpu *gpu)
{
    atomic_fetch_sub(&gpu->claim.graphs, 1);
}

static uint32_t processes_on(const struct weft_device *device)
{
    return (uint32_t)weft_max(atomic_load(&device->processes), 1);
}

/* An equal share of `sms` for each rank on the GPU, which any rank may always take. */
static uint32_t least_of(const struct weft_device *device, uint32_t sms)
{
    return sms / processes_on(device) / (uint32_t)weft_max(atomic_load(&device->ranks), 1);
}

static struct weft_block_budget budget_of(uint32_t blocks, uint32_t launches)
{
    return (struct weft_block_budget){blocks, weft_waiting_blocks(blocks, launches), false};
}

struct weft_block_budget weft_sm_budget_least(const struct weft_gpu *gpu)
{
    return budget_of(least_of(gpu->device, (uint32_t)gpu->device->sms),
                     (uint32_t)gpu->limits.ranks);
}

static bool has_send_or_receive(const struct weft_work *work)
{
    for (size_t i = 0; i < work->p2p_op_count; i++)
        if (weft_label_is_p2p_op(work->p2p_ops[i].label))
            return true;
    return false;
}

static bool is_long(const struct weft_work *work)
{
    return (work->plan_count && work->plans->call_bytes >= WEFT_MIB) ||
           (work->p2p_op_count && work->p2p_ops->bytes >= WEFT_MIB);
}

/* An upper bound on the blocks that the batch can use. */
static uint32_t blocks_wanted(const struct weft_gpu_batch *batch)
{
    const struct weft_work *work = &batch->work;
    uint64_t most = (uint64_t)batch->gpu->limits.blocks, lanes = 0;

    for (size_t i = 0; i < work->p2p_op_count; i++)
        lanes = weft_max(lanes, work->p2p_ops[i].lanes);
    lanes *= work->p2p_op_count;
    if (work->plan_count && batch->gpu->connections->layout.has_tree)
        lanes += weft_max(weft_multihost_grid_of(&batch->gpu->connections->layout,
                                                 &batch->gpu->dev_comm.route, work->plans,
                                                 work->plan_count)
                              .blocks,
                          weft_least_blocks(batch));
    for (size_t i = 0; i < work->plan_count && !batch->gpu->connections->layout.has_tree; i++)
        lanes += work->plans[i].lanes;
    most = work->most_blocks ? weft_min(most, (uint64_t)work->most_blocks) : most;
    return (uint32_t)(work->parallel ? most : weft_min(lanes, most));
}

/* A launch that is asking for blocks. */
struct request {
    const struct weft_gpu *gpu;
    const struct weft_stream *stream;
    uint32_t sms;           /* the SMs that the stream may use, for all processes together */
    uint32_t wanted;        /* the blocks that each batch could use */
    uint32_t least;         /* the minCTAs that the program set, or 0 */
    bool may_wait_for_ever; /* it has a send or a receive, whose peer may never call */
    bool follows_p2p;       /* the rank's earlier send or receive may not have ended */
    bool pairs;             /* it goes in two-block clusters, and claims MOST_GPCS spare SMs */
    int64_t now;            /* the time in ns, or 0 until now_of() has read it */
};

/* What else the process has on the GPU when a launch asks for blocks. */
struct usage {
    uint32_t colocated;  /* the launching rank and its co-located ranks, which each take as many */
    uint32_t contenders; /* ranks of other communicators that are due an equal share */
    uint32_t reserved;   /* blocks kept for graphs, and for idle ranks of other threads */
    uint32_t in_flight;  /* blocks of launches that may not have ended */
    bool overlaps;       /* some launch is in flight, even if it uses only reserved blocks */
};

/*
 * Whether `other` competes with the request for SMs. A failed rank does not: its launch keeps only
 * one block, and never ends, so it must not be waited for.
 */
static bool competes(const struct request *request, const struct weft_gpu *other)
{
    return atomic_load(&other->claim.is_active) && other->colocated != request->gpu->colocated &&
           !weft_connections_fault(other->connections);
}

static bool may_overlap(const struct request *request, const struct weft_gpu *other)
{
    return competes(request, other) && other->claim.blocks > 0 &&
           (other->claim.launching || other->claim.stream != request->stream->id);
}

static int64_t now_of(struct request *request)
{
    return request->now ? request->now : (request->now = weft_now_ns());
}

static uint32_t graph_blocks_of(const struct weft_sm_claim *claim)
{
    return atomic_load(&claim->graphs) ? claim->graph_blocks : 0;
}

/*
 * The blocks that a rank uses beyond those reserved for its graphs. Its launches run one after
 * another, so calls outside graphs reuse the graphs' blocks.
 */
static uint32_t beyond_graphs(const struct weft_sm_claim *claim)
{
    return claim->blocks > graph_blocks_of(claim) ? claim->blocks - graph_blocks_of(claim) : 0;
}

static bool is_of_this_thread(const struct weft_sm_claim *claim)
{
    return pthread_equal(claim->thread, pthread_self());
}

static struct usage usage_of(struct request *request)
{
    struct usage usage = {0};
    uint32_t reserve =
        (uint32_t)weft_divide_up(request->sms / processes_on(request->gpu->device), RESERVE_SHARE);

    for (const struct weft_gpu *other = request->gpu->device->claims; other;
         other = other->claim.next) {
        const struct weft_sm_claim *claim = &other->claim;
        bool overlaps = may_overlap(request, other);

        usage.colocated += other->colocated == request->gpu->colocated;
        if (!competes(request, other))
            continue;
        bool contends = (overlaps && claim->blocks > 1) ||
                        (claim->contends_until && claim->contends_until > now_of(request));

        usage.reserved += graph_blocks_of(claim);
        usage.in_flight += overlaps ? beyond_graphs(claim) : 0;
        usage.overlaps |= overlaps;
        usage.contenders += contends;
        if (reserve > 0 && !overlaps && !contends && !graph_blocks_of(claim) &&
            !is_of_this_thread(claim)) {
            usage.reserved++;
            reserve--;
        }
    }
    usage.colocated += usage.colocated == 0;
    return usage;
}

static uint32_t unreserved(const struct request *request, struct usage usage)
{
    uint32_t ours = request->sms / processes_on(request->gpu->device);

    return ours > usage.reserved ? ours - usage.reserved : 0;
}

/*
 * The share for a graph, a send or a receive, which other launches cannot wait for. It leaves room
 * for one launch with the rank's most blocks, and half of what then remains for others of its kind.
 */
static uint32_t cautious_share(const struct request *request, struct usage usage)
{
    uint32_t left = unreserved(request, usage) / usage.colocated;
    uint32_t least = least_of(request->gpu->device, request->sms);
    uint32_t needed = least + (uint32_t)request->gpu->limits.blocks;

    return left > needed ? least + (left - needed) / 2 : (uint32_t)weft_min(left, least);
}

static uint32_t fair_share(const struct request *request, struct usage usage)
{
    uint32_t share = unreserved(request, usage) / (usage.colocated + usage.contenders);

    if (request->may_wait_for_ever || request->follows_p2p)
        share = (uint32_t)weft_min(share, cautious_share(request, usage));
    return (uint32_t)weft_max(weft_max(share, request->least),
                              least_of(request->gpu->device, request->sms));
}

/* The blocks that each co-located rank can have without waiting for any launch to end. */
static uint32_t room_in(const struct request *request, struct usage usage)
{
    uint32_t ours = request->sms / processes_on(request->gpu->device);
    uint32_t used = usage.reserved + usage.in_flight;

    return ours > used ? (ours - used) / usage.colocated : 0;
}

static void forget_if_idle(struct weft_gpu *gpu)
{
    if (gpu->claim.blocks && !gpu->claim.launching &&
        weft_cuda.EventQuery(gpu->order.done) != CUDA_ERROR_NOT_READY) {
        gpu->claim.blocks = 0;
        atomic_store(&gpu->claim.may_wait_for_ever, false);
    }
}

static void forget_idle_ranks(const struct request *request)
{
    for (struct weft_gpu *other = request->gpu->device->claims; other; other = other->claim.next)
        if (may_overlap(request, other))
            forget_if_idle(other);
}

/* Keeps programmatic dependent launch off for CONTENTION_NS after communicators overlap. */
static void note_concurrency(struct request *request, struct usage *usage)
{
    struct weft_device *device = request->gpu->device;
    int64_t until = atomic_load_explicit(&device->concurrent_until, memory_order_relaxed);

    if (until ? until > now_of(request) + CONTENTION_NS : !usage->overlaps)
        return;
    if (usage->overlaps) {
        forget_idle_ranks(request);
        *usage = usage_of(request);
    }
    if (usage->overlaps)
        until = now_of(request) + CONTENTION_NS + RECHECK_NS;
    else if (until && until <= now_of(request))
        until = 0;
    atomic_store_explicit(&device->concurrent_until, until, memory_order_relaxed);
}

/*
 * Notes that ranks whose launches overlap this one are due an equal share of the SMs. Returns
 * whether there are any. A launch of one block counts only if it finds no room, which is rare.
 */
static bool note_overlaps(struct request *request, bool is_short_of_room)
{
    bool contends = false;

    for (struct weft_gpu *other = request->gpu->device->claims; other; other = other->claim.next)
        if (may_overlap(request, other) && other->claim.blocks > 1 &&
            (request->wanted > 1 || is_short_of_room)) {
            other->claim.contends_until = now_of(request) + CONTENTION_NS;
            contends = true;
        }
    return contends;
}

/*
 * Whether our stream may wait for the launch of `claim`. One that is still being made has no event
 * yet. Two threads may launch in the opposite order on another rank, so waiting could deadlock, and
 * is done only if minCTAs asks for blocks that do not fit.
 */
static bool can_be_waited_for(const struct request *request, const struct weft_sm_claim *claim)
{
    return !claim->launching && !atomic_load(&claim->may_wait_for_ever) &&
           !atomic_load(&claim->graphs) && (request->least > 0 || is_of_this_thread(claim));
}

/* Makes the stream wait for launches of over `share` blocks, and subtracts them from `usage`. */
static weft_status wait_for_wider(const struct request *request, uint32_t share,
                                  struct usage *usage)
{
    for (const struct weft_gpu *other = request->gpu->device->claims; other;
         other = other->claim.next) {
        if (!may_overlap(request, other) || !can_be_waited_for(request, &other->claim) ||
            other->claim.blocks <= weft_max(share, 1))
            continue;
        WEFT_TRY(WEFT_CUDA(request->gpu->dev_comm.rank, StreamWaitEvent, request->stream->handle,
                           other->order.done, 0));
        usage->in_flight -= (uint32_t)weft_min(beyond_graphs(&other->claim), usage->in_flight);
    }
    return WEFT_OK;
}

/*
 * Whether a launch of one block may start although there is no room. A program often uses a small
 * call to agree on aborting another that is stuck, so the small one must not wait for it. A few
 * blocks too many do no harm: every process still gets some onto the GPU, and those finish.
 */
static bool may_exceed_room(const struct request *request, struct usage usage)
{
    uint32_t processes = processes_on(request->gpu->device), ours = request->sms / processes;

    return request->wanted == 1 &&
           usage.reserved + usage.in_flight + 1 < ours + ours / weft_max(processes - 1, 1);
}

/*
 * Other launches cannot wait for a collective that is queued behind a send or a receive. If it took
 * their SMs they would run beyond the budget, so until that op ends it takes only as many blocks as
 * a send may. The driver is asked whether it has ended only if those are too few.
 */
static bool follows_p2p(const struct request *request, struct usage usage,
                        const struct weft_gpu_batch *batches, size_t count)
{
    bool follows = false;

    for (size_t i = 0; i < count && !request->may_wait_for_ever; i++) {
        struct weft_gpu *gpu = batches[i].gpu;

        if (atomic_load(&gpu->claim.may_wait_for_ever) &&
            weft_max(cautious_share(request, usage), 1) < request->wanted)
            forget_if_idle(gpu);
        follows |= atomic_load(&gpu->claim.may_wait_for_ever);
    }
    return follows;
}

static weft_status fit_in(struct request *request, struct usage usage, uint32_t *blocks,
                          bool *contends)
{
    *blocks = (uint32_t)weft_min(fair_share(request, usage), room_in(request, usage));
    if (*blocks >= request->wanted)
        return WEFT_OK;
    forget_idle_ranks(request);
    usage = usage_of(request);
    uint32_t share = fair_share(request, usage);
    bool is_short_of_room = room_in(request, usage) < weft_clamp(share, 1, request->wanted);

    *contends = note_overlaps(request, is_short_of_room);
    /* With minCTAs a launch exceeds its share, so it waits for all launches of several blocks. */
    if (is_short_of_room && !request->may_wait_for_ever && !may_exceed_room(request, usage))
        WEFT_TRY(wait_for_wider(request, request->least ? 1 : share, &usage));
    *blocks = (uint32_t)weft_min(share, room_in(request, usage));
    return WEFT_OK;
}

static void note_claim(struct weft_gpu *gpu, struct request *request, uint32_t blocks,
                       bool contends)
{
    struct weft_sm_claim *claim = &gpu->claim;
    uint32_t taken = (uint32_t)weft_clamp(weft_max(blocks, request->least), 1, request->wanted) +
                     (request->pairs ? MOST_GPCS : 0);

    if (request->stream->capturing) {
        claim->graph_blocks = (uint32_t)weft_max(claim->graph_blocks, taken);
        return;
    }
    if (contends)
        claim->contends_until = now_of(request) + CONTENTION_NS;
    /* Forget the rank's larger launch if it has ended, or other ranks would keep waiting for it. */
    if (claim->blocks > blocks && blocks > 0)
        forget_if_idle(gpu);
    claim->blocks = (uint32_t)weft_max(claim->blocks, taken);
    claim->stream = request->stream->id;
    claim->thread = pthread_self();
    claim->launching = true;
    if (request->may_wait_for_ever)
        atomic_store(&claim->may_wait_for_ever, true);
}

/* The SMs that `stream` may use. The driver is asked only when the rank changes streams. */
static uint32_t sms_of(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    struct weft_sm_claim *claim = &gpu->claim;

    if (claim->cached_sms == 0 || claim->cached_stream != stream->id) {
        claim->cached_sms = weft_sms_of_stream(stream->handle, (uint32_t)gpu->device->sms);
        claim->cached_stream = stream->id;
    }
    return claim->cached_sms ? claim->cached_sms : (uint32_t)gpu->device->sms;
}

weft_status weft_sm_budget_claim(const struct weft_gpu_batch *batches, size_t count,
                                 const struct weft_stream *stream, struct weft_block_budget *budget)
{
    struct request request = {.gpu = batches[0].gpu,
                              .stream = stream,
                              .sms = sms_of(batches[0].gpu, stream),
                              .wanted = 1};
    weft_status status = WEFT_OK;
    uint32_t launches =
                 (uint32_t)weft_max(weft_divide_up((uint64_t)request.gpu->limits.ranks, count),
                                    processes_on(request.gpu->device)),
             blocks = 0;
    bool contends = false;

    /* No claim is needed if kernels do not spin: the rank uses stream waits, or has no peers. */
    if (request.gpu->limits.uses_stream_waits || request.gpu->dev_comm.route.nranks == 1) {
        *budget = budget_of(least_of(request.gpu->device, request.sms), launches);
        return WEFT_OK;
    }
    for (const struct weft_gpu_batch *batch = batches; batch < batches + count; batch++) {
        request.wanted = (uint32_t)weft_max(request.wanted, blocks_wanted(batch));
        request.least = (uint32_t)weft_max(request.least, weft_least_blocks(batch));
        request.may_wait_for_ever |= has_send_or_receive(&batch->work);
    }
    pthread_mutex_lock(&batches[0].gpu->device->claims_lock);
    struct usage usage = usage_of(&request);

    if (stream->capturing) {
        blocks = cautious_share(&request, usage);
    } else {
        note_concurrency(&request, &usage);
        request.follows_p2p = follows_p2p(&request, usage, batches, count);
        status = fit_in(&request, usage, &blocks, &contends);
    }
    *budget = budget_of(blocks, launches);
    budget->may_pair = request.pairs = request.wanted > 1 &&
                                       request.wanted + MOST_GPCS <= budget->waiting_blocks &&
                                       request.gpu->device->has_clusters && is_long(&batches->work);
    for (size_t i = 0; i < count && status == WEFT_OK; i++)
        note_claim(batches[i].gpu, &request, blocks, contends);
    pthread_mutex_unlock(&batches[0].gpu->device->claims_lock);
    return status;
}

void weft_sm_budget_launched(const struct weft_gpu_batch *batches, size_t count)
{
    pthread_mutex_lock(&batches[0].gpu->device->claims_lock);
    for (size_t i = 0; i < count; i++)
        batches[i].gpu->claim.launching = false;
    pthread_mutex_unlock(&batches[0].gpu->device->claims_lock);
}
