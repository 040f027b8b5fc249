#include "plan/stream_waits.h"

#include "base/sizes.h"
#include "format/p2p_deps.h"
#include "plan/p2p_queues.h"
#include "plan/staggered.h"

/* A cap, since every ready range costs launches even if the work has ended before it. */
#define MOST_READY_RANGES 65536

/* Each ready range's kernel skips over the finished P2P ops, which must take under a time slice. */
#define MOST_P2P_OPS_IN_READY_RANGES 1024

static bool receives_on(const struct weft_plan *plan, int link)
{
    for (int i = 0; i < plan->step_count; i++)
        if (weft_set_find(plan->steps[i].from, link) >= 0)
            return true;
    return false;
}

/* Waits for that many slices if `slices` is positive, and for free slots if it is negative. */
static void add_wait(struct weft_waits *waits, int link, int slices)
{
    if (slices)
        waits->of[waits->count++] =
            (struct weft_wait){.link = (uint16_t)link, .slices = (int8_t)slices};
}

/* A staggered plan runs two rounds in each launch. Their traffic is all counted in the first. */
static struct weft_traffic staggered_traffic(const struct weft_plan *plan, uint32_t round, int link)
{
    struct weft_traffic sum = {0, 0};
    bool starts_pair = round % WEFT_SWEEP_ROUNDS == WEFT_FIRST_SWEEP_ROUND;

    for (uint32_t i = 0; starts_pair && i < WEFT_SWEEP_ROUNDS; i++) {
        struct weft_traffic traffic = weft_plan_traffic(plan, round + i, link);

        sum.sends += traffic.sends;
        sum.receives += traffic.receives;
    }
    return sum;
}

/*
 * A peer frees our slots in the same launch in which it sends to us. So on a link where data comes
 * back, waiting for that data is enough. Free slots are waited for only if traffic goes one way, or
 * if a staggered plan may have filled the FIFO.
 */
void weft_waits_for_round(const struct weft_tree_route *route, const struct weft_plan *plan,
                          uint32_t round, bool fifos_may_be_full, struct weft_waits *waits)
{
    bool may_be_full = plan->is_staggered || (fifos_may_be_full && round == 0);

    if (plan->is_multihost) {
        weft_waits_for_multihost_round(route, plan, round, waits);
        return;
    }
    waits->zcopy_state = waits->count = 0;
    waits->double_slot = plan->double_slot;
    for (int link = 0; link < route->level[0].members; link++) {
        struct weft_traffic traffic = plan->is_staggered ? staggered_traffic(plan, round, link)
                                                         : weft_plan_traffic(plan, round, link);
        bool answers = traffic.receives || (!may_be_full && receives_on(plan, link));

        if (link != weft_position(route->address, 0))
            add_wait(waits, link, answers ? (int)traffic.receives : -(int)traffic.sends);
    }
}

void weft_waits_for_zcopy_phase(const struct weft_tree_route *route, uint32_t stage,
                                struct weft_waits *waits)
{
    waits->zcopy_state = weft_zcopy_phase_awaited_state(stage);
    waits->count = 0;
    waits->double_slot = false;
    for (int link = 0; stage != WEFT_ZCOPY_PHASE_OFFER && link < route->level[0].members; link++)
        add_wait(waits, link, link != weft_position(route->address, 0));
}

static uint64_t chunks_of(const struct weft_p2p_op *p2p_ops, size_t first, size_t end)
{
    uint64_t chunks = 0;

    for (size_t i = first; i < end; i++)
        chunks += p2p_ops[i].chunks;
    return chunks;
}

static bool receives_from(const struct weft_p2p_op *p2p_ops, size_t count, int peer)
{
    size_t low = 0, high = count;
    int key = weft_queue_key_of(peer, true);

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (weft_queue_key(&p2p_ops[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && weft_queue_key(&p2p_ops[low]) == key;
}

/*
 * Whether any send could find its FIFO full, if the program repeats this group. A peer that also
 * sends to us is at most one group behind, so half of its FIFO is free.
 */
static bool sends_may_block(const struct weft_p2p_op *p2p_ops, size_t count, int rank,
                            uint32_t depth)
{
    for (size_t first = 0, end = 0; first < count && !p2p_ops[first].receiving; first = end) {
        int peer = p2p_ops[first].peer;

        end = weft_queue_end(p2p_ops, count, first);
        if (peer != rank &&
            (chunks_of(p2p_ops, first, end) > depth / 2 || !receives_from(p2p_ops, count, peer)))
            return true;
    }
    return false;
}

/*
 * Returns 1 plus the index of the queue that the queue [first, end) waits for, or 0 if it waits for
 * none. Ready ranges count chunks, so they can order two queues only if one follows the other chunk
 * for chunk from the start. For any other dependency this returns -1.
 */
static int p2p_queue_followed(const struct weft_p2p_op *p2p_ops, size_t first, size_t end)
{
    struct weft_p2p_dep head = weft_p2p_dep_of(&p2p_ops[first]);
    bool follows = p2p_ops[first].follows;

    for (size_t i = first; i < end; i++) {
        struct weft_p2p_dep dep = weft_p2p_dep_of(&p2p_ops[i]);

        if (p2p_ops[i].follows != follows ||
            (follows && (!p2p_ops[i].receiving || dep.receiving || dep.lanes ||
                         dep.peer != head.peer || dep.after != head.after + (i - first))))
            return -1;
    }
    if (!follows)
        return 0;
    int p2p_queue = 1;

    for (size_t at = 0; at < first; at = weft_queue_end(p2p_ops, first, at), p2p_queue++)
        if (p2p_ops[at].awaited && weft_p2p_dep_of(&p2p_ops[at]).number == head.after)
            return p2p_queue;
    return -1;
}

/* Returns enough ready ranges even if only one queue moves in each, by a full FIFO. */
uint32_t weft_count_ready_ranges(const struct weft_layout *layout, int rank,
                                 const struct weft_p2p_op *p2p_ops, size_t count,
                                 struct weft_p2p_queues *p2p_queues)
{
    uint32_t depth = layout->protocols[WEFT_PROTOCOL_P2P].depth;
    uint64_t ready_ranges = 0, longest = 0, sends = 0;

    p2p_queues->count = 0;
    if (count > MOST_P2P_OPS_IN_READY_RANGES)
        return 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const struct weft_p2p_op *head = &p2p_ops[first];
        uint64_t chunks = chunks_of(p2p_ops, first, end = weft_queue_end(p2p_ops, count, first));
        int follows = p2p_queue_followed(p2p_ops, first, end);

        if (p2p_queues->count == WEFT_MAX_P2P_QUEUES || chunks >= UINT32_MAX || follows < 0)
            return 0;
        p2p_queues->of[p2p_queues->count++] = (struct weft_p2p_queue){
            .chunks = (uint32_t)chunks,
            .peer = head->peer,
            .receiving = head->receiving,
            .first_chunks = (uint8_t)(head->receiving ? 1 : weft_min(head->chunks, depth)),
            .follows = (uint8_t)follows};
        if (head->peer != rank) {
            ready_ranges += weft_divide_up(chunks, depth);
            longest = weft_max(longest, chunks);
            sends += head->receiving ? 0 : end - first;
        }
    }
    bool would_spin =
        longest > depth || (sends > 1 && sends_may_block(p2p_ops, count, rank, depth));

    return p2p_queues->count > 1 && would_spin ? (uint32_t)weft_min(ready_ranges, MOST_READY_RANGES)
                                               : 0;
}

/*
 * A single queue has a fixed order, so each phase is one FIFO's worth of one P2P op. A receive
 * first waits for only one slice, since until a kernel has checked its mark the send may be
 * shorter.
 */
static void next_of_queue(const struct weft_p2p_op *p2p_ops, uint32_t depth,
                          struct weft_p2p_phase *phase)
{
    const struct weft_p2p_op *p2p_op = &p2p_ops[phase->first];
    int chunks = (int)weft_min(p2p_op->chunks - phase->begin, depth);

    phase->count = 1;
    phase->end = phase->begin + (uint32_t)chunks;
    add_wait(&phase->waits, p2p_op->peer, !p2p_op->receiving ? -chunks : phase->begin ? chunks : 1);
}

/* Whether these receives all fit in their FIFOs. If so, `waits` asks for one slice of each. */
static bool receives_fit(const struct weft_p2p_op *receives, size_t count, uint32_t depth,
                         struct weft_waits *waits)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        end = weft_queue_end(receives, count, first);
        if (chunks_of(receives, first, end) > depth || waits->count == WEFT_MAX_LINKS)
            return false;
        add_wait(waits, receives[first].peer, (int)(end - first));
    }
    return true;
}

/* If only one send goes to a peer, waits for its free slots, since that can delay no other send. */
static void wait_for_only_send(const struct weft_p2p_op *p2p_ops, size_t sends, int rank,
                               uint32_t depth, struct weft_waits *waits)
{
    const struct weft_p2p_op *only = NULL;

    for (const struct weft_p2p_op *send = p2p_ops; send < p2p_ops + sends; send++) {
        if (send->peer == rank)
            continue;
        if (only)
            return;
        only = send;
    }
    if (only)
        add_wait(waits, only->peer, -(int)weft_min(only->chunks, depth));
}

/*
 * Several queues have no safe fixed order, since a peer may be waiting for any of them. But
 * receives that fit in their FIFOs block no sender, so they can be a second phase after the sends,
 * unless a send waits for one. Failing that, everything is one phase, whose kernel spins.
 */
static void next_of_many(const struct weft_p2p_op *p2p_ops, size_t count, int rank, uint32_t depth,
                         struct weft_p2p_phase *phase)
{
    size_t sends = 0;
    bool sends_lead = true;

    for (; sends < count && !p2p_ops[sends].receiving; sends++)
        sends_lead &= !(p2p_ops[sends].follows && weft_p2p_dep_of(&p2p_ops[sends]).receiving);
    bool fit = sends_lead && receives_fit(p2p_ops + sends, count - sends, depth, &phase->waits);

    if (!fit || phase->first < sends)
        phase->waits.count = 0;
    if (fit && phase->first < sends && sends_may_block(p2p_ops, count, rank, depth))
        wait_for_only_send(p2p_ops, sends, rank, depth, &phase->waits);
    phase->count = (fit && phase->first < sends ? sends : count) - phase->first;
    phase->end = UINT32_MAX;
}

bool weft_next_p2p_phase(const struct weft_layout *layout, int rank,
                         const struct weft_p2p_op *p2p_ops, size_t count,
                         struct weft_p2p_phase *phase)
{
    uint32_t depth = layout->protocols[WEFT_PROTOCOL_P2P].depth;

    if (phase->count == 1 && phase->end < p2p_ops[phase->first].chunks)
        *phase = (struct weft_p2p_phase){.first = phase->first, .begin = phase->end};
    else
        *phase = (struct weft_p2p_phase){.first = phase->first + phase->count};
    if (phase->first == count)
        return false;
    if (p2p_ops[0].peer != rank &&
        weft_queue_key(&p2p_ops[0]) == weft_queue_key(&p2p_ops[count - 1]))
        next_of_queue(p2p_ops, depth, phase);
    else
        next_of_many(p2p_ops, count, rank, depth, phase);
    return true;
}
