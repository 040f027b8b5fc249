#include "exec/gpu/gate.h"

#include "base/clock.h"
#include "base/environment.h"
#include "plan/gate.h"
#include "plan/p2p_queues.h"

#include <stdlib.h>

/* After MOST_FORCED gates are opened by timeout within FORCED_WITHIN_NS, none closes for OFF_NS. */
#define MOST_FORCED 3
#define FORCED_WITHIN_NS (10 * WEFT_NS_PER_S)
#define OFF_NS (60 * WEFT_NS_PER_S)

/* For this long after a late peer is seen, smaller P2P ops than usual wait behind gates too. */
#define LATE_NS (30 * WEFT_NS_PER_S)

static bool is_remote(const struct weft_gpu *gpu, int peer)
{
    return !weft_connections_is_local(gpu->connections, peer);
}

/* The doorbell on which a gate waits for calls of `kind` from `peer`. */
static uint32_t *doorbell_of(const struct weft_gpu *gpu, struct weft_host_flags *host_flags,
                             int kind, int peer)
{
    if (!weft_gate_has_own_doorbell(kind, is_remote(gpu, peer)))
        return &host_flags->any_doorbell;
    return &host_flags
                ->doorbells[weft_connections_doorbell(gpu->connections, WEFT_PROTOCOL_P2P, peer)];
}

/* Rings every doorbell on which a gate may wait. Returns whether any was clear. */
static bool ring_all(const struct weft_gpu *gpu)
{
    const struct weft_neighbours *neighbours = &gpu->connections->neighbours;
    bool was_clear = false;

    for (int link = 0; link < neighbours->count; link++) {
        uint32_t *doorbell = doorbell_of(gpu, gpu->connections->inbox->host_flags,
                                         WEFT_GATE_COLLECTIVES, neighbours->rank[link]);

        if (!__atomic_load_n(doorbell, __ATOMIC_RELAXED)) {
            __atomic_store_n(doorbell, 1, __ATOMIC_RELAXED);
            was_clear = true;
        }
    }
    return was_clear;
}

void weft_gate_prepare(struct weft_gpu *gpu)
{
    const char *queues = weft_getenv("CUDA_DEVICE_MAX_CONNECTIONS");

    if (gpu->connections->layout.exec_mode != WEFT_EXEC_CONCURRENT)
        return;
    /*
     * Co-located ranks share launches, and so cannot wait for each other in a stream. With one
     * hardware queue, a gate would also hold up the kernels that it is to make room for.
     */
    gpu->gates.may_close =
        gpu->limits.ranks == gpu->limits.processes && (!queues || strtol(queues, NULL, 10) != 1);
    ring_all(gpu);
}

/* Launches the kernel that announces calls to `count` peers, and then the gate if `args->waits`. */
static weft_status announce(CUstream stream, const struct weft_gpu *gpu,
                            struct weft_announce_args *args, uint32_t count)
{
    struct weft_grid grid = {
        .blocks = 1, .threads = count, .overlaps = weft_device_may_overlap(gpu->device)};
    CUstreamBatchMemOpParams waits[WEFT_MAX_LINKS];
    int rank = gpu->dev_comm.rank;
    uint32_t wait_count = 0;

    if (count == 0)
        return WEFT_OK;
    args->dev_comm = gpu->dev_comm;
    args->counts = gpu->connections->gate_counts;
    WEFT_TRY(weft_device_launch(rank, gpu->device->announce, grid, stream, args));
    if (!args->waits)
        return WEFT_OK;
    for (const struct weft_gate_entry *entry = args->entries; entry < args->entries + count;
         entry++)
        if (!wait_count || weft_gate_has_own_doorbell(entry->kind, is_remote(gpu, entry->peer)))
            waits[wait_count++] = weft_cuda_wait_for_doorbell(
                doorbell_of(gpu, gpu->dev_comm.host_flags, entry->kind, entry->peer));
    return WEFT_CUDA(rank, StreamBatchMemOp, stream, wait_count, waits, 0);
}

static bool is_large_plan(const struct weft_gpu *gpu, const struct weft_plan *plan)
{
    return weft_gate_has_large_plan(&gpu->connections->layout, gpu->dev_comm.route.nranks, plan);
}

/*
 * Announces the batch's large collectives, with a gate for each level of the tree of hosts. A rank
 * that passes the last gate thus knows that other hosts' ranks have passed the earlier ones. No
 * gate closes if the batch has P2P ops, which it would delay, or starts with a small call, which
 * peers do not announce.
 */
static weft_status gate_plans(CUstream stream, const struct weft_gpu_batch *batch, bool may_close,
                              bool lacks_teams)
{
    const struct weft_gpu *gpu = batch->gpu;
    const struct weft_neighbours *neighbours = &gpu->connections->neighbours;
    const struct weft_work *work = &batch->work;
    uint16_t calls = 0;

    for (size_t i = 0; i < work->plan_count; i++)
        calls += is_large_plan(gpu, &work->plans[i]);
    for (int level = 0; calls > 0 && level < gpu->dev_comm.route.levels; level++) {
        struct weft_announce_args args = {.waits = may_close && !work->p2p_op_count &&
                                                   is_large_plan(gpu, work->plans),
                                          .lacks_teams = lacks_teams};
        uint32_t count = 0;

        for (int link = 0; link < neighbours->count; link++)
            if (neighbours->level[link] == level && neighbours->rank[link] != gpu->dev_comm.rank)
                args.entries[count++] = (struct weft_gate_entry){(uint16_t)neighbours->rank[link],
                                                                 WEFT_GATE_COLLECTIVES, calls};
        WEFT_TRY(announce(stream, gpu, &args, count));
    }
    return WEFT_OK;
}

static weft_op_size size_of(const struct weft_gpu *gpu, const struct weft_p2p_op *p2p_op)
{
    if (p2p_op->bytes < WEFT_GATE_LEAST_BYTES || p2p_op->peer == gpu->dev_comm.rank)
        return WEFT_OP_SHORT;
    return weft_gate_size_of(&gpu->connections->layout, is_remote(gpu, p2p_op->peer), p2p_op);
}

/*
 * Whether a gate would delay nothing: no P2P op of the batch can move until some peer has made its
 * call. A batch of sends that fit in their FIFOs could end without the receivers.
 */
static bool must_wait_for_a_peer(const struct weft_gpu_batch *batch)
{
    const struct weft_work *work = &batch->work;
    weft_op_size least =
        atomic_load_explicit(&batch->gpu->gates.meets_late_peers, memory_order_relaxed)
            ? WEFT_OP_MEDIUM
            : WEFT_OP_LARGE;
    bool needs_a_peer = false;
    size_t queues = 0;

    for (size_t at = 0; at < work->p2p_op_count; queues++) {
        const struct weft_p2p_op *first = &work->p2p_ops[at];

        if (size_of(batch->gpu, first) < least)
            return false;
        needs_a_peer |= first->receiving || first->bytes > WEFT_INBOX_BYTES / 2;
        at = weft_queue_end(work->p2p_ops, work->p2p_op_count, at);
    }
    return needs_a_peer && queues <= WEFT_MAX_LINKS && !work->plan_count;
}

static weft_status gate_p2p_ops(CUstream stream, const struct weft_gpu_batch *batch, bool may_close)
{
    const struct weft_work *work = &batch->work;
    struct weft_announce_args args;
    uint32_t count = 0;

    for (size_t at = 0; at < work->p2p_op_count;) {
        const struct weft_p2p_op *first = &work->p2p_ops[at];
        struct weft_gate_entry entry = {first->peer,
                                        first->receiving ? WEFT_GATE_RECEIVES : WEFT_GATE_SENDS, 0};

        for (size_t end = weft_queue_end(work->p2p_ops, work->p2p_op_count, at); at < end; at++)
            entry.calls += size_of(batch->gpu, &work->p2p_ops[at]) != WEFT_OP_SHORT;
        if (entry.calls == 0)
            continue;
        if (count == WEFT_MAX_LINKS) {
            WEFT_TRY(announce(stream, batch->gpu, &args, count));
            count = 0;
        }
        if (count == 0)
            args = (struct weft_announce_args){.waits = may_close && must_wait_for_a_peer(batch)};
        args.entries[count++] = entry;
    }
    return announce(stream, batch->gpu, &args, count);
}

weft_status weft_gate_launch(const struct weft_gpu_batch *batch, CUstream stream, bool may_wait,
                             bool lacks_teams)
{
    const struct weft_gpu *gpu = batch->gpu;
    bool may_close = may_wait && gpu->gates.may_close;

    /* If all ranks are co-located, none has a gate that needs announcements. */
    if (gpu->limits.processes == 1 && gpu->limits.ranks == gpu->dev_comm.route.nranks)
        return WEFT_OK;
    WEFT_TRY(gate_plans(stream, batch, may_close, lacks_teams));
    return batch->work.p2p_op_count ? gate_p2p_ops(stream, batch, may_close) : WEFT_OK;
}

/* Whether a gate is closed, or a P2P op has spun long for a local peer since the monitor looked. */
static bool is_kept_waiting(const struct weft_connections *connections)
{
    bool waits = !__atomic_load_n(&connections->inbox->host_flags->any_doorbell, __ATOMIC_RELAXED);

    for (int position = 0; position < connections->neighbours.local; position++)
        for (int receiving = 0; receiving < 2; receiving++)
            waits |= __atomic_load_n(
                weft_wait_state_seen(connections->recorder, position, weft_p2p_reason(receiving)),
                __ATOMIC_RELAXED);
    return waits;
}

/* Ranks seldom start together, so peers count as late only after waits in two looks in a row. */
static void watch_for_late_peers(struct weft_gpu *gpu, int64_t now)
{
    struct weft_gates *gates = &gpu->gates;
    bool waits = is_kept_waiting(gpu->connections);

    if (waits && gates->waited)
        gates->late_until_ns = now + LATE_NS;
    gates->waited = waits;
    atomic_store_explicit(&gates->meets_late_peers, now < gates->late_until_ns,
                          memory_order_relaxed);
}

void weft_gate_watch(struct weft_gpu *gpu)
{
    struct weft_host_flags *host_flags = gpu->connections->inbox->host_flags;
    struct weft_gates *gates = &gpu->gates;
    uint32_t closed_at = __atomic_load_n(&host_flags->gate_closed_at, __ATOMIC_RELAXED);
    bool is_same_gate = closed_at == gates->closed_at;
    int64_t now = weft_now_ns();

    if (!gates->may_close)
        return;
    watch_for_late_peers(gpu, now);
    gates->closed_at = closed_at;
    if (is_same_gate && ring_all(gpu)) {
        if (now - gates->first_forced_ns > FORCED_WITHIN_NS) {
            gates->first_forced_ns = now;
            gates->forced = 0;
        }
        if (++gates->forced == MOST_FORCED)
            gates->off_until_ns = now + OFF_NS;
    }
    __atomic_store_n(&host_flags->gates_are_off, now < gates->off_until_ns, __ATOMIC_RELAXED);
}

void weft_gate_turn_off(const struct weft_gpu *gpu)
{
    if (!gpu->gates.may_close)
        return;
    __atomic_store_n(&gpu->connections->inbox->host_flags->gates_are_off, 1, __ATOMIC_RELAXED);
    /* Pairs with a kernel's fence as it closes a gate: we ring after it, or it sees the flag. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    ring_all(gpu);
}
