/*
 * Orders the sends and receives of a group that use the same buffer, where that cannot deadlock.
 *
 * Collectives use a shared buffer in the order of their calls, which all ranks share.
 * Sends and receives have no such order, so only the patterns below are served. In each, a receive
 * waits for the sends, which therefore carry what the buffer held before it.
 */
#include "format/p2p_deps.h"
#include "comm/group/group_end.h"
#include "plan/planner.h"
#include "plan/schedule.h"

#include <stdlib.h>

static const struct weft_p2p_op *p2p_op_of(const struct weft_buffer_use *use)
{
    return &use->entry->work.p2p_ops[use->item];
}

static bool is_send_or_recv(const struct weft_buffer_use *use)
{
    return weft_call_is_p2p_op(&use->entry->calls[use->call]);
}

static bool is_self_copy(const struct weft_buffer_use *use)
{
    return p2p_op_of(use)->peer == use->entry->comm->rank;
}

static bool same_queue(const struct weft_buffer_use *a, const struct weft_buffer_use *b)
{
    return weft_queue_key(p2p_op_of(a)) == weft_queue_key(p2p_op_of(b));
}

static const char *blame(const struct weft_buffer_use *a, const struct weft_buffer_use *b,
                         struct weft_buffer_use pair[2], const char *reason)
{
    pair[0] = *a;
    pair[1] = *b;
    return reason;
}

/*
 * Makes each use wait for the one before it. Ops of one queue (one peer, one direction) run in
 * order on each lane, so they need no dependency if they divide the buffer among the lanes alike.
 */
static const char *add_dependencies(const struct weft_buffer_use *uses, size_t count,
                                    struct weft_buffer_use pair[2])
{
    const struct weft_work *work = &uses->entry->work;

    for (const struct weft_buffer_use *use = uses + 1; use < uses + count; use++) {
        if (same_queue(use - 1, use) && weft_chunking_alike(p2p_op_of(use - 1), p2p_op_of(use)))
            continue;
        if (is_self_copy(use - 1) || is_self_copy(use))
            return blame(use - 1, use, pair, "one of them copies it within this rank");
        if (work->p2p_op_count > WEFT_MAX_DEPENDENT_P2P_OPS)
            return blame(use - 1, use, pair, "the group has too many sends and receives");
        weft_plan_dep((struct weft_p2p_op *)work->p2p_ops, use[-1].item, use->item);
    }
    return NULL;
}

/* Whether the earlier sends to the same peer leave a slot free, even if the peer receives none. */
static bool starts_at_once(const struct weft_buffer_use *send)
{
    const struct weft_p2p_op *p2p_op = p2p_op_of(send);
    uint64_t chunks = 0;

    for (uint32_t left = send->queue_index; left > 0 && chunks < WEFT_MAX_DEPTH; left--)
        chunks += (--p2p_op)->chunks;
    return chunks < WEFT_MAX_DEPTH;
}

/*
 * The receive will wait for the send. Suppose that the send is later in its queue than the receive
 * is in its own, and that the peer does the same. Then each send is behind a message whose receive
 * waits for the other rank's send, which is a deadlock.
 */
static const char *check_queue_order(const struct weft_buffer_use *send,
                                     const struct weft_buffer_use *receive,
                                     struct weft_buffer_use pair[2])
{
    if (send->queue_index <= receive->queue_index || starts_at_once(send))
        return NULL;
    return blame(send, receive, pair,
                 "the Send is behind more sends to its peer than the Recv is behind receives");
}

/* Whether the uses are one send and one receive, in either order, or repeats of that pair. */
static bool are_exchanges(const struct weft_buffer_use *uses, size_t count)
{
    if (count % 2 || uses[0].writes == uses[1].writes)
        return false;
    for (size_t i = 2; i < count; i++)
        if (!same_queue(&uses[i], &uses[i % 2]))
            return false;
    return true;
}

static const char *order_exchanges(struct weft_buffer_use *uses, size_t count,
                                   struct weft_buffer_use pair[2])
{
    const char *reason = NULL;

    for (struct weft_buffer_use *use = uses; use < uses + count && !reason; use += 2) {
        struct weft_buffer_use send = use[use->writes], receive = use[!use->writes];

        use[0] = send;
        use[1] = receive;
        reason = check_queue_order(&send, &receive, pair);
    }
    return reason;
}

static int by_p2p_op(const void *a, const void *b)
{
    const struct weft_buffer_use *first = a, *second = b;

    return first->item < second->item ? -1 : first->item > second->item;
}

/*
 * Programs connect or synchronise ranks by sending and receiving one small buffer with many peers.
 * A send that fits its FIFO finishes without its receiver, so such ops can be put in any order.
 */
static const char *order_small_messages(struct weft_buffer_use *uses, size_t count,
                                        struct weft_buffer_use pair[2])
{
    size_t sends = 0;
    const char *reason = NULL;

    qsort(uses, count, sizeof *uses, by_p2p_op);
    for (const struct weft_buffer_use *use = uses; use < uses + count; use++) {
        if (use > uses && same_queue(use - 1, use))
            return blame(
                use - 1, use, pair,
                "only one send and one receive can be repeated on a buffer that is shared");
        if (p2p_op_of(use)->pooled || p2p_op_of(use)->chunks > WEFT_MAX_DEPTH)
            return blame(use == uses ? use : uses, &uses[count - 1], pair,
                         "it is too large to take turns among several peers");
        sends += !p2p_op_of(use)->receiving;
    }
    weft_uses_sort_by_call(uses + sends, count - sends);
    for (size_t i = 0; i < sends && sends < count && !reason; i++)
        reason = check_queue_order(&uses[i], &uses[sends], pair);
    return reason;
}

const char *weft_p2p_deps_make(struct weft_buffer_use *uses, size_t count,
                               struct weft_buffer_use pair[2])
{
    size_t writers = 0, in_first_queue = 0;
    const char *reason = NULL;

    for (const struct weft_buffer_use *use = uses; use < uses + count; use++) {
        writers += use->writes;
        in_first_queue += same_queue(uses, use);
    }
    if (count < 2 || writers == 0)
        return NULL;
    for (const struct weft_buffer_use *use = uses + 1; use < uses + count; use++) {
        if (is_send_or_recv(use) != is_send_or_recv(uses))
            return blame(uses, use, pair, "sends and receives run beside collectives");
        if (is_send_or_recv(use) && is_self_copy(use) && is_self_copy(use - 1) &&
            use->writes != use[-1].writes)
            return blame(use - 1, use, pair, "both copy within this rank");
    }
    if (is_send_or_recv(uses) && in_first_queue < count)
        reason = (are_exchanges(uses, count) ? order_exchanges : order_small_messages)(uses, count,
                                                                                       pair);
    return reason ? reason : add_dependencies(uses, count, pair);
}
