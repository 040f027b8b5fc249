#include "comm/group/p2p_ops.h"

#include "plan/label.h"
#include "plan/p2p_queues.h"
#include "plan/planner.h"

#include <stdlib.h>

/* One send or receive, before it is sorted and cut into slices. */
struct message {
    int key, peer;
    bool receiving;
    weft_collective collective;
    uint32_t call;
    size_t order;
    const char *input;
    char *output;
    size_t bytes;
    uint32_t label;
};

struct list {
    struct message *messages; /* NULL if the messages are only being counted */
    size_t count;
    const struct weft_connections *connections;
    uint32_t call;        /* the index of the call that is being added */
    uint32_t collectives; /* how many collectives come before that call */
};

/*
 * The sort key of a message. Between hosts each rank starts with the rank after it, so that ranks
 * do not all send to one peer first. Time-sliced ranks keep the plain order of peers, since working
 * out their stream waits depends on it.
 */
static int key_of(const struct weft_connections *connections, int peer, bool receiving)
{
    int nranks = connections->tree.nranks;
    bool rotates =
        connections->tree.hosts > 1 && connections->layout.exec_mode != WEFT_EXEC_TIME_SLICED;

    return weft_queue_key_of(rotates ? (peer + nranks - connections->rank - 1) % nranks : peer,
                             receiving);
}

/* Adds a message for block number `block` of the call's input, or of its output if `receiving`. */
static void add(struct list *list, const struct weft_call *call, int peer, bool receiving,
                int block)
{
    size_t bytes = weft_call_bytes(call), at = bytes * (size_t)block;

    if (list->messages)
        list->messages[list->count] = (struct message){
            .key = key_of(list->connections, peer, receiving),
            .peer = peer,
            .receiving = receiving,
            .collective = call->collective,
            .call = list->call,
            .order = list->count,
            .input = receiving || !bytes ? NULL : (const char *)call->input + at,
            .output = !receiving || !bytes ? NULL : (char *)call->output + at,
            .bytes = bytes,
            .label = weft_label_in_group(weft_label_make(call),
                                         weft_call_is_p2p_op(call) ? 0 : list->collectives),
        };
    list->count++;
}

bool weft_p2p_ops_carry(const struct weft_connections *connections, const struct weft_call *call)
{
    return weft_call_is_p2p_op(call) ||
           (connections->tree.hosts > 1 && !weft_plan_can_multihost(call->collective) &&
            call->count > 0);
}

static void add_call(struct list *list, const struct weft_call *call)
{
    const struct weft_connections *connections = list->connections;
    weft_collective kind = call->collective;
    bool is_root = call->peer == connections->rank;

    if (!weft_p2p_ops_carry(connections, call))
        return;
    if (kind != WEFT_ALL_TO_ALL)
        add(list, call, call->peer, kind == WEFT_RECV || kind == WEFT_SCATTER, 0);
    for (int peer = 0; !weft_call_is_p2p_op(call) && peer < connections->tree.nranks; peer++) {
        if (kind == WEFT_ALL_TO_ALL || (kind == WEFT_SCATTER && is_root))
            add(list, call, peer, false, peer);
        if (kind == WEFT_ALL_TO_ALL || (kind == WEFT_GATHER && is_root))
            add(list, call, peer, true, peer);
    }
}

size_t weft_p2p_ops_in(const struct weft_connections *connections, const struct weft_call *call)
{
    struct list list = {.connections = connections};

    add_call(&list, call);
    return list.count;
}

static int compare(const void *a, const void *b)
{
    const struct message *first = a, *second = b;

    if (first->key != second->key)
        return first->key - second->key;
    return first->order < second->order ? -1 : 1;
}

/* The message at index `at` if it is a receive from self, or else NULL. */
static const struct message *own_receive(const struct list *list, int rank, size_t at)
{
    return at < list->count && list->messages[at].peer == rank && list->messages[at].receiving
               ? &list->messages[at]
               : NULL;
}

static weft_status plan_sorted(const struct weft_connections *connections, const struct list *list,
                               struct weft_p2p_op *p2p_ops, struct weft_callers *callers,
                               size_t *count)
{
    int rank = connections->rank;
    size_t receive_at = 0;

    while (receive_at < list->count && !own_receive(list, rank, receive_at))
        receive_at++;
    *count = 0;
    for (const struct message *message = list->messages; message < list->messages + list->count;
         message++) {
        int peer = message->peer;
        bool receiving = message->receiving;

        if (peer == rank && receiving)
            continue;
        const struct message *receive =
            peer == rank ? own_receive(list, rank, receive_at++) : message;
        if (!receive)
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "a Send to self needs its Recv in the same group");
        if (receive->bytes != message->bytes)
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "a Send of %zu bytes to self meets a Recv of %zu", message->bytes,
                             receive->bytes);
        /* A copy onto itself must write nothing: the group's other calls may use that buffer. */
        bool is_in_place = peer == rank && message->input == receive->output;

        callers[*count] = (struct weft_callers){message->call, receive->call};
        p2p_ops[*count] =
            weft_plan_p2p_op(&connections->layout, &connections->route, peer, receiving,
                             message->input, receive->output, is_in_place ? 0 : message->bytes);
        weft_plan_limit_tcp_window(&connections->layout, &connections->route, message->collective,
                                   &p2p_ops[*count]);
        p2p_ops[(*count)++].label = message->label;
    }
    if (own_receive(list, rank, receive_at))
        return weft_fail(WEFT_ERR_USAGE, rank, "a Recv from self needs its Send in the same group");
    return WEFT_OK;
}

weft_status weft_p2p_ops_plan(const struct weft_connections *connections,
                              const struct weft_call *calls, size_t call_count,
                              struct weft_p2p_op *p2p_ops, struct weft_callers *callers,
                              size_t *count)
{
    if (*count == 0)
        return WEFT_OK;
    struct list list = {.messages = malloc(*count * sizeof *list.messages),
                        .connections = connections};
    if (!list.messages)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    for (; list.call < call_count; list.call++) {
        add_call(&list, &calls[list.call]);
        list.collectives += !weft_call_is_p2p_op(&calls[list.call]);
    }
    qsort(list.messages, list.count, sizeof *list.messages, compare);
    weft_status status = plan_sorted(connections, &list, p2p_ops, callers, count);
    free(list.messages);
    return status;
}
