/* Chooses the calls of a group whose registered buffers the network will use with no copy. */
#include "base/sizes.h"
#include "comm/group/group_end.h"

#include <stdlib.h>

/* Smaller buffers are staged: a copy is quicker than the round trip that zero-copy needs. */
#define LEAST_BYTES (256 * WEFT_KIB)

/* The proxy's address for a registered range, or 0. The entry's work keeps a reference to it. */
static uint64_t find_place(struct weft_rank_work *entry, const void *at, size_t bytes)
{
    struct weft_work *work = &entry->work;
    uint64_t place = 0;
    struct weft_net_buffer *buffer =
        weft_net_buffers_find(&entry->comm->connections->proxy->buffers, at, bytes, &place);

    if (!buffer)
        return 0;
    if (!work->net_buffers)
        work->net_buffers =
            malloc((work->plan_count + work->p2p_op_count) * sizeof(struct weft_net_buffer *));
    if (!work->net_buffers) {
        weft_net_buffer_release(buffer);
        return 0;
    }
    work->net_buffers[work->net_buffer_count++] = buffer;
    return place;
}

/*
 * How many bytes of its input the network may read directly, or 0. In a reduction the rank must be
 * alone on its host, or it would send partial results instead. And the result must come back from
 * another host, which proves that the input was read before an in-place call overwrites it.
 */
static size_t forwarded_bytes(const struct weft_comm *comm, const struct weft_call *call,
                              const struct weft_plan *plan)
{
    const struct weft_tree_route *route = &comm->connections->route;

    if (!plan->is_multihost || plan->protocol != WEFT_PROTOCOL_SIMPLE ||
        plan->multihost.padding != WEFT_NOT_PADDED ||
        (call->collective == WEFT_BROADCAST && call->peer != comm->rank))
        return 0;
    if (plan->multihost.reduces && (route->level[0].members > 1 || call->op == WEFT_PREMUL_SUM ||
                                    plan->multihost.all_from < route->levels))
        return 0;
    return weft_call_bytes(call) *
           (call->collective == WEFT_REDUCE_SCATTER ? (size_t)comm->nranks : 1);
}

static void choose_for_plans(struct weft_rank_work *entry)
{
    struct weft_plan *plan = (struct weft_plan *)entry->work.plans;

    for (const struct weft_call *call = entry->calls; call < entry->calls + entry->call_count;
         call++) {
        if (weft_call_is_p2p_op(call))
            continue;
        size_t bytes = forwarded_bytes(entry->comm, call, plan);

        if (bytes >= LEAST_BYTES)
            plan->multihost.input_place = find_place(entry, plan->input, bytes);
        plan++;
    }
}

/*
 * Marks large ops with remote peers as zero-copy, unless any op of the group waits for another's
 * buffer. That wait ends once a slice is queued for the proxy, before the network has read it.
 */
static void choose_for_p2p_ops(struct weft_rank_work *entry)
{
    const struct weft_connections *connections = entry->comm->connections;
    struct weft_p2p_op *first = (struct weft_p2p_op *)entry->work.p2p_ops;
    struct weft_p2p_op *end = first + entry->work.p2p_op_count;

    for (const struct weft_p2p_op *op = first; op < end; op++)
        if (op->awaited)
            return;
    for (struct weft_p2p_op *op = first; op < end; op++) {
        if (op->bytes < LEAST_BYTES ||
            connections->tree.host_of[op->peer] == connections->tree.host_of[connections->rank])
            continue;
        uint64_t place = find_place(entry, op->receiving ? op->output : op->input, op->bytes);

        *(op->receiving ? &op->output_place : &op->input_place) = place;
        op->zcopy = place != 0;
    }
}

void weft_net_buffer_choose(struct weft_rank_work *entry)
{
    const struct weft_proxy *proxy = entry->comm->connections->proxy;

    if (!proxy || weft_net_buffers_are_empty(&proxy->buffers))
        return;
    choose_for_plans(entry);
    choose_for_p2p_ops(entry);
}
