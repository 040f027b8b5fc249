#include "plan/label.h"

#include "format/mark.h"

_Static_assert(WEFT_MAX_JOB_RANKS <= 1 << (WEFT_LABEL_SHARED_BITS - WEFT_KIND_BITS),
               "a label has room for any root");

/* What must be equal in two calls that match. */
struct match_key {
    uint64_t bytes;
    uint32_t kind, root;
};

static uint32_t kind_of(weft_collective collective, weft_datatype datatype, weft_op op)
{
    _Static_assert(WEFT_COLLECTIVE_COUNT <= 16 && WEFT_DATATYPE_COUNT <= 16 && WEFT_OP_COUNT <= 8,
                   "a kind has 11 bits");
    return (uint32_t)collective | (uint32_t)datatype << WEFT_KIND_TYPE_AT |
           (uint32_t)op << WEFT_KIND_OP_AT;
}

static struct match_key match_key_of(const struct weft_signature *call)
{
    weft_collective collective = call->collective;
    uint64_t bytes = call->count * weft_datatypes[call->datatype].bytes;
    bool reduces = collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE_SCATTER ||
                   collective == WEFT_REDUCE;

    if (collective == WEFT_SEND || collective == WEFT_RECV)
        return (struct match_key){bytes, WEFT_SEND, 0};
    return (struct match_key){bytes,
                              reduces ? kind_of(collective, call->datatype, call->op) : collective,
                              (uint32_t)call->peer};
}

bool weft_signatures_agree(const struct weft_signature *a, const struct weft_signature *b)
{
    struct match_key first = match_key_of(a), second = match_key_of(b);

    if (first.bytes == 0 && second.bytes == 0 && first.kind != WEFT_SEND &&
        second.kind != WEFT_SEND)
        return true;
    return first.bytes == second.bytes && first.kind == second.kind && first.root == second.root;
}

uint32_t weft_label_make(const struct weft_call *call)
{
    struct match_key key = match_key_of(&(struct weft_signature){.collective = call->collective,
                                                                 .datatype = call->datatype,
                                                                 .op = call->op,
                                                                 .peer = call->peer,
                                                                 .count = call->count});
    uint32_t difference = key.kind ^ kind_of(call->collective, call->datatype, call->op);

    return key.kind | key.root << WEFT_KIND_BITS |
           difference >> WEFT_KIND_TYPE_AT << WEFT_LABEL_SHARED_BITS;
}

uint32_t weft_label_in_group(uint32_t label, uint32_t index)
{
    uint32_t numbered = (uint32_t)weft_label_collective(label) | index << WEFT_KIND_TYPE_AT;
    uint32_t difference = weft_label_kind(label) ^ numbered % (1u << WEFT_KIND_BITS);

    return numbered | difference >> WEFT_KIND_TYPE_AT << WEFT_LABEL_SHARED_BITS;
}

bool weft_label_is_p2p_op(uint32_t label)
{
    return weft_label_read(weft_label_kind(label), 0, 0).collective == WEFT_SEND;
}

struct weft_signature weft_label_read(uint32_t kind, uint64_t bytes, int peer)
{
    weft_datatype datatype = (weft_datatype)(kind >> WEFT_KIND_TYPE_AT & 15);

    return (struct weft_signature){.collective = (weft_collective)(kind & 15),
                                   .datatype = datatype,
                                   .op = (weft_op)(kind >> WEFT_KIND_OP_AT),
                                   .peer = peer,
                                   .count = bytes / weft_datatypes[datatype].bytes};
}
