/*
 * The executor's side of a pooled P2P op: a long send or receive between hosts. The proxy places
 * each of its slices either in the link's own small "fixed" slot, or in a large slot of a pool that
 * all remote peers share.
 *
 * A lane's chunks lie end to end in the buffer, and each is as large as a fixed slot. A slice has
 * one chunk in a fixed slot, and many in the pool. As a lane begins, the executor tells the proxy
 * how many chunks it has. For each slice it then reads a placement from `slot_meta` in the FIFO's
 * flags. A receiver finds it in its incoming flags, once the slice has arrived. A sender finds it
 * in its outgoing flags, where it also means that there is room.
 */
#ifndef WEFT_FORMAT_P2P_SLOT_PLACEMENT_H
#define WEFT_FORMAT_P2P_SLOT_PLACEMENT_H

#include "format/mailbox.h"

#define WEFT_POOL_SLOT_BYTES (256u << 10)
#define WEFT_POOL_MAX_SLOTS 64

struct weft_placement {
    int32_t at;      /* bytes from the link's first fixed slot; negative in the pool */
    uint16_t chunks; /* how many chunks fit there; 0 means "no placement" */
    uint16_t count;  /* the low bits of the slice's number in its FIFO */
};

WEFT_INLINE uint64_t weft_placement_meta(struct weft_placement placement)
{
    return (uint32_t)placement.at | (uint64_t)placement.chunks << 32 |
           (uint64_t)placement.count << 48;
}

WEFT_INLINE struct weft_placement weft_placement_of(uint64_t note)
{
    struct weft_placement placement = {(int32_t)(uint32_t)note, (uint16_t)(note >> 32),
                                       (uint16_t)(note >> 48)};
    return placement;
}

/* Checks `count` too: a fast sender may read an old placement before the proxy has cleared it. */
WEFT_INLINE bool weft_placement_is_for(struct weft_placement placement, uint32_t count)
{
    return placement.chunks > 0 && placement.count == (uint16_t)count;
}

/* The request that begins a lane: `bytes` holds the count of chunks, and `mark` the direction. */
WEFT_INLINE struct weft_proxy_request weft_request_to_begin(uint32_t remote, uint32_t lane,
                                                            bool receiving, uint32_t chunks)
{
    struct weft_proxy_request request = {remote, lane, WEFT_REQUEST_BEGIN, chunks, receiving};
    return request;
}

WEFT_INLINE bool weft_request_receives(struct weft_proxy_request begin)
{
    return begin.mark != 0;
}

WEFT_INLINE uint32_t weft_request_chunks(struct weft_proxy_request begin)
{
    return begin.bytes;
}

/* The slice that starts at `chunk` and has up to `most` chunks. Only pooled ops have several. */
WEFT_INLINE struct weft_slice weft_p2p_run(const struct weft_p2p_op *p2p_op, uint32_t chunk,
                                           uint32_t most, uint32_t lane)
{
    struct weft_slice slice = weft_p2p_slice(p2p_op, chunk, lane);
    uint32_t chunks = (uint32_t)weft_span(chunk, most, p2p_op->chunks);

    slice.bytes =
        (uint32_t)weft_span(slice.at, (uint64_t)chunks * p2p_op->slice_bytes, p2p_op->bytes);
    return slice;
}

#endif
