#include "exec/gpu/colocated_match.h"

#include "base/sizes.h"
#include "format/p2p_deps.h"
#include "plan/p2p_queues.h"

#include <stdlib.h>

int weft_colocated_index(const struct weft_colocated_members *members, int rank)
{
    for (size_t index = 0; index < members->count; index++)
        if (members->ranks[index] == rank)
            return (int)index;
    return -1;
}

/* The member index of a P2P op's peer, or -1 for an outside rank or a copy to self. */
static int peer_index(const struct weft_colocated_members *members,
                      const struct weft_pending_work *pending, const struct weft_p2p_op *p2p_op)
{
    return p2p_op->peer == pending->batch.gpu->dev_comm.rank
               ? -1
               : weft_colocated_index(members, p2p_op->peer);
}

void weft_pending_work_init(struct weft_pending_work *pending,
                            const struct weft_colocated_members *members,
                            const struct weft_gpu_batch *batch)
{
    const struct weft_work *work = &batch->work;

    *pending = (struct weft_pending_work){.batch = *batch};
    for (size_t first = 0, end = 0; first < work->p2p_op_count; first = end) {
        int index = peer_index(members, pending, &work->p2p_ops[first]);

        end = weft_queue_end(work->p2p_ops, work->p2p_op_count, first);
        if (index >= 0)
            pending->queues[work->p2p_ops[first].receiving][index] =
                (struct weft_pending_queue){.next = (uint32_t)first, .end = (uint32_t)end};
    }
    for (const struct weft_p2p_op *at = work->p2p_ops; at < work->p2p_ops + work->p2p_op_count;
         at++)
        if (at->follows) {
            pending->has_deps = true;
            pending->has_outside_dep |=
                (peer_index(members, pending, at) < 0) !=
                (weft_colocated_index(members, weft_p2p_dep_of(at).peer) < 0);
        }
}

static uint32_t untaken(const struct weft_pending_work *pending, bool receiving, size_t index)
{
    return pending ? pending->queues[receiving][index].end - pending->queues[receiving][index].next
                   : 0;
}

static size_t untaken_plans(const struct weft_pending_work *pending)
{
    return pending ? pending->batch.work.plan_count - pending->next_plan : 0;
}

int weft_pending_work_needs(const struct weft_colocated_members *members,
                            const struct weft_pending_work *pending, size_t index)
{
    if (untaken_plans(pending) && !untaken_plans(members->pending[index]))
        return WEFT_AWAITS_COLLECTIVE;
    if (untaken(pending, true, index))
        return WEFT_AWAITS_SEND;
    return untaken(pending, false, index) ? WEFT_AWAITS_RECEIVE : 0;
}

static weft_status start_match(struct weft_match *match, size_t p2p_ops)
{
    match->count = match->p2p_op_count = 0;
    match->p2p_ops = malloc((p2p_ops + 1) * sizeof *match->p2p_ops);
    return match->p2p_ops ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory");
}

/* Adds a batch of `plans` plans and the match's P2P ops from `first` on, unless it is empty. */
static void add_batch(struct weft_match *match, const struct weft_pending_work *pending,
                      size_t plans, size_t first)
{
    struct weft_work work = pending->batch.work;

    work.plans = plans ? work.plans + pending->next_plan : NULL;
    work.parallel = plans == work.plan_count ? work.parallel : NULL;
    work.plan_count = plans;
    work.p2p_ops = match->p2p_ops + first;
    work.p2p_op_count = match->p2p_op_count - first;

    if (work.plan_count || work.p2p_op_count)
        match->batches[match->count++] = (struct weft_gpu_batch){pending->batch.gpu, work};
}

static void add_outside(const struct weft_colocated_members *members,
                        const struct weft_pending_work *pending, struct weft_match *match)
{
    const struct weft_work *work = &pending->batch.work;

    for (size_t i = 0; i < work->p2p_op_count; i++)
        if (peer_index(members, pending, &work->p2p_ops[i]) < 0)
            match->p2p_ops[match->p2p_op_count++] = work->p2p_ops[i];
}

weft_status weft_match_outside(const struct weft_colocated_members *members,
                               const struct weft_pending_work *all_pending, size_t count,
                               struct weft_match *match)
{
    size_t p2p_ops = 0;

    for (size_t i = 0; i < count; i++)
        p2p_ops += all_pending[i].batch.work.p2p_op_count;
    WEFT_TRY(start_match(match, p2p_ops));
    for (const struct weft_pending_work *pending = all_pending; pending < all_pending + count;
         pending++) {
        size_t first = match->p2p_op_count;

        if (!pending->has_outside_dep)
            add_outside(members, pending, match);
        add_batch(match, pending, 0, first);
    }
    return WEFT_OK;
}

/* The queue of the P2P op that `dep` waits for. That op's peer must be a member. */
static const struct weft_pending_queue *followed(const struct weft_colocated_members *members,
                                                 const struct weft_pending_work *pending,
                                                 struct weft_p2p_dep dep)
{
    return &pending->queues[dep.receiving][weft_colocated_index(members, dep.peer)];
}

/*
 * How many of the ops chosen from `queue` can go in this launch. The count stops at the first op
 * that waits for the buffer of one which is in neither this launch nor an earlier one.
 */
static uint32_t runnable(const struct weft_colocated_members *members,
                         const struct weft_pending_work *pending,
                         const struct weft_pending_queue *queue)
{
    for (uint32_t i = 0; i < queue->taking; i++) {
        const struct weft_p2p_op *p2p_op = &pending->batch.work.p2p_ops[queue->next + i];
        struct weft_p2p_dep dep = weft_p2p_dep_of(p2p_op);

        if (p2p_op->follows && dep.after >= followed(members, pending, dep)->next +
                                                followed(members, pending, dep)->taking)
            return i;
    }
    return queue->taking;
}

static bool takes_all(const struct weft_colocated_members *members,
                      const struct weft_pending_work *pending)
{
    for (size_t i = 0; i < 2 * members->count; i++)
        if (pending->queues[i % 2][i / 2].taking < untaken(pending, i % 2, i / 2))
            return false;
    return true;
}

/*
 * Removes from the launch each of a member's P2P ops that waits for an op outside it, and the
 * peer's matching op. With `whole`, removes all of the member's ops unless all can go. Returns
 * whether anything changed.
 */
static bool take_fewer(struct weft_colocated_members *members, size_t index, bool whole)
{
    struct weft_pending_work *pending = members->pending[index];
    bool changed = false, none = whole && !takes_all(members, pending);

    for (size_t i = 0; i < 2 * members->count; i++) {
        struct weft_pending_queue *queue = &pending->queues[i % 2][i / 2];
        uint32_t count = none ? 0 : whole ? queue->taking : runnable(members, pending, queue);

        if (count == queue->taking)
            continue;
        queue->taking = members->pending[i / 2]->queues[!(i % 2)][index].taking = count;
        changed = true;
    }
    return changed;
}

/*
 * Chooses how many ops of each queue go into the next launch. A ring of in-place exchanges that
 * passes through outside ranks moves only if all its ranks do. So while any member has a dependency
 * between an inside and an outside op, each member with dependencies has all its ops taken or none.
 */
static void choose_p2p_ops(struct weft_colocated_members *members)
{
    bool whole = false, changed = true;

    for (size_t index = 0; index < members->count; index++) {
        struct weft_pending_work *pending = members->pending[index];

        whole |= pending && pending->has_outside_dep;
        for (size_t i = 0; pending && i < 2 * members->count; i++)
            pending->queues[i % 2][i / 2].taking = (uint32_t)weft_min(
                untaken(pending, i % 2, i / 2), untaken(members->pending[i / 2], !(i % 2), index));
    }
    while (changed) {
        changed = false;
        for (size_t index = 0; index < members->count; index++)
            if (members->pending[index] && members->pending[index]->has_deps)
                changed |= take_fewer(members, index, whole);
    }
}

static void add_matched(const struct weft_colocated_members *members, struct weft_match *match,
                        size_t index, size_t plans)
{
    struct weft_pending_work *pending = members->pending[index];
    size_t first = match->p2p_op_count;

    for (int receiving = 0; receiving < 2; receiving++)
        for (size_t other = 0; other < members->count; other++) {
            const struct weft_pending_queue *queue = &pending->queues[receiving][other];

            for (uint32_t i = 0; i < queue->taking; i++) {
                struct weft_p2p_op p2p_op = pending->batch.work.p2p_ops[queue->next + i];
                struct weft_p2p_dep dep = weft_p2p_dep_of(&p2p_op);

                /*
                 * Drop a dependency on an op of an earlier launch. That op will have ended, and
                 * this launch may clear the progress word that says so.
                 */
                if (p2p_op.follows && !pending->has_outside_dep)
                    p2p_op.follows = dep.after >= followed(members, pending, dep)->next;
                match->p2p_ops[match->p2p_op_count++] = p2p_op;
            }
        }
    if (pending->has_outside_dep && match->p2p_op_count > first) {
        add_outside(members, pending, match);
        pending->has_outside_dep = false;
    }
    add_batch(match, pending, plans, first);
}

static void mark_taken(struct weft_colocated_members *members, const struct weft_gpu_batch *batch)
{
    struct weft_pending_work *pending =
        members->pending[weft_colocated_index(members, batch->gpu->dev_comm.rank)];

    pending->next_plan += batch->work.plan_count;
    for (size_t i = 0; i < 2 * members->count; i++)
        pending->queues[i % 2][i / 2].next += pending->queues[i % 2][i / 2].taking;
}

/* The length of the next run of plans that are all empty calls, or all not, as `empty` says. */
static size_t next_plans(const struct weft_pending_work *pending, bool empty)
{
    size_t count = 0;

    while (count < untaken_plans(pending) &&
           (pending->batch.work.plans[pending->next_plan + count].call_bytes == 0) == empty)
        count++;
    return count;
}

weft_status weft_match_inside(struct weft_colocated_members *members, struct weft_match *match)
{
    size_t plans = SIZE_MAX, p2p_ops = 0;

    for (size_t index = 0; index < members->count; index++) {
        const struct weft_pending_work *pending = members->pending[index];

        plans = weft_min(plans, next_plans(pending, false));
        p2p_ops += pending ? pending->batch.work.p2p_op_count : 0;
    }
    WEFT_TRY(start_match(match, p2p_ops));
    choose_p2p_ops(members);
    /* A call of count 0 needs no other member, so it is taken whenever no collective is ready. */
    for (size_t index = 0; index < members->count; index++)
        if (members->pending[index])
            add_matched(members, match, index,
                        plans ? plans : next_plans(members->pending[index], true));
    for (size_t i = 0; i < match->count; i++)
        mark_taken(members, &match->batches[i]);
    return WEFT_OK;
}

void weft_match_free(struct weft_match *match)
{
    free(match->p2p_ops);
}
