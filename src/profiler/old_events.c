#include "profiler/old_events.h"

#include "profiler/nccl_terms.h"

#include <string.h>

/* Version 1 numbers algorithms and protocols. Of Weft's algorithms, only the tree has a number. */
enum { ALGORITHM_TREE = 0, ALGORITHM_UNDEFINED = UINT8_MAX, PROTOCOL_LL = 0, PROTOCOL_SIMPLE = 2 };

static const uint8_t function_numbers[WEFT_COLLECTIVE_COUNT] = {
    [WEFT_BROADCAST] = 0,  [WEFT_REDUCE] = 1, [WEFT_ALL_GATHER] = 2, [WEFT_REDUCE_SCATTER] = 3,
    [WEFT_ALL_REDUCE] = 4, [WEFT_SEND] = 6,   [WEFT_RECV] = 7,       [WEFT_ALL_TO_ALL] = 8,
    [WEFT_SCATTER] = 9,    [WEFT_GATHER] = 10};

static void convert_coll_v1(const struct weft_event *event, const struct weft_call *call,
                            struct weft_old_event *old)
{
    old->coll_v1 = (__typeof__(old->coll_v1)){
        .sequence = event->coll.sequence,
        .function = function_numbers[call->collective],
        .input = call->input,
        .output = call->output,
        .count = call->count,
        .root = call->peer,
        .datatype = (uint8_t)weft_nccl_datatype_number(call->datatype),
        .op = (uint32_t)weft_nccl_op_number(call),
        .channels = event->coll.channels,
        .warps = event->coll.warps,
        .algorithm =
            strcmp(event->coll.algorithm, "TREE") == 0 ? ALGORITHM_TREE : ALGORITHM_UNDEFINED,
        .protocol = strcmp(event->coll.protocol, "LL") == 0 ? PROTOCOL_LL : PROTOCOL_SIMPLE};
}

static void convert_coll(const struct weft_event *event, int version, struct weft_old_event *old)
{
    old->coll = (__typeof__(old->coll)){.sequence = event->coll.sequence,
                                        .function = event->coll.function,
                                        .input = event->coll.input,
                                        .output = event->coll.output,
                                        .count = event->coll.count,
                                        .root = event->coll.root,
                                        .datatype = event->coll.datatype};
    *(version == 2 ? &old->coll.plan_v2 : &old->coll.plan_v3) = (struct weft_old_plan){
        event->coll.channels, event->coll.warps, event->coll.algorithm, event->coll.protocol};
}

struct weft_old_event weft_old_event_of(const struct weft_event *event,
                                        const struct weft_call *call, int version)
{
    struct weft_old_event old = {
        .type = (uint8_t)event->type, .parent = event->parent, .rank = event->rank};

    if (event->type == WEFT_EVENT_COLL && version == 1)
        convert_coll_v1(event, call, &old);
    else if (event->type == WEFT_EVENT_COLL)
        convert_coll(event, version, &old);
    else if (event->type == WEFT_EVENT_P2P && version == 1)
        old.p2p_v1 = (__typeof__(old.p2p_v1)){function_numbers[call->collective], event->p2p.buffer,
                                              (uint8_t)weft_nccl_datatype_number(call->datatype),
                                              call->count, call->peer};
    else if (event->type == WEFT_EVENT_P2P)
        old.p2p = (__typeof__(old.p2p)){event->p2p.function, event->p2p.buffer, event->p2p.datatype,
                                        call->count, call->peer};
    return old;
}
