/* One communication call, as the program made it. */
#ifndef WEFT_CALL_H
#define WEFT_CALL_H

#include "weft/types.h"

typedef enum {
    WEFT_ALL_REDUCE,
    WEFT_REDUCE_SCATTER,
    WEFT_ALL_GATHER,
    WEFT_REDUCE,
    WEFT_BROADCAST,
    WEFT_ALL_TO_ALL,
    WEFT_GATHER,
    WEFT_SCATTER,
    WEFT_SEND,
    WEFT_RECV,
    WEFT_COLLECTIVE_COUNT
} weft_collective;

struct weft_call {
    weft_collective collective;
    weft_datatype datatype;
    weft_op op;
    int peer; /* of a send or receive; else the collective's root */
    size_t count;
    const void *input;
    void *output;
    void *stream;
    /*
     * For WEFT_PREMUL_SUM the caller sets `premul`, from weft_premul_create(). The engine then
     * fills in `scalar` with the factor's bits, or `scalar_at` if it is to be read when the call
     * runs.
     */
    int premul;
    uint64_t scalar;
    const void *scalar_at;
    int min_blocks, max_blocks; /* for this call alone; 0 when unset */
    void *launched;             /* a CUDA event to record as the call starts, or NULL */
    uint64_t tag;               /* the program's userProfilerTag, or 0 */
};

static inline bool weft_call_is_p2p_op(const struct weft_call *call)
{
    return call->collective == WEFT_SEND || call->collective == WEFT_RECV;
}

/* The size of `count` elements, which for some collectives is only one rank's part of a buffer. */
static inline size_t weft_call_bytes(const struct weft_call *call)
{
    return call->count * weft_datatypes[call->datatype].bytes;
}

const char *weft_collective_name(weft_collective collective);
bool weft_collective_reduces(weft_collective collective);

/* What a call's `peer` means: "root", "peer", or NULL for nothing. */
const char *weft_collective_peer_is(weft_collective collective);

#endif
