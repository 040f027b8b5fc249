/*
 * Zero-copy sends, which write straight into a local peer's registered receive buffer.
 *
 * As a lane of such a receive begins, it offers its buffer to the sender. The sender never waits
 * for that. It stages slices until it finds an offer for its op, and writes the rest to the buffer.
 * Either way a slice takes its turn in the FIFO, and its mark says where its bytes are. So counts,
 * credits and waits are those of a staged op, and the ranks need not have registered alike.
 *
 * The receiver takes its offer back when the lane ends, or when it gives the op up. In the second
 * case it then waits for a sender that may still be writing. On host memory that is one which holds
 * its move lock. On a GPU it is one that has accepted the offer: a sender says so before it first
 * writes, checks the offer again, and takes its acceptance back once it will write no more.
 *
 * With a remote peer the two proxies do all that: see transport/proxy/receive_offers.h. A send has
 * `zcopy` there only if its own buffer is registered, and then copies nothing.
 */
#ifndef WEFT_FORMAT_P2P_ZCOPY_H
#define WEFT_FORMAT_P2P_ZCOPY_H

#include "format/mailbox.h"

#define WEFT_P2P_ZCOPY_BIT (UINT64_C(1) << 63)

/* In place of an offer word, or of its acceptance. */
#define WEFT_P2P_NO_OFFER UINT64_C(0)

/*
 * The word with which a lane of a receive offers its buffer, in the `zcopy_state` of its FIFO.
 * `hash` is the op's weft_p2p_hash(), and the FIFO's count is `count` after `chunk` of its chunks.
 * The word holds the mark of the op's first slice, and above it the rest of that slice's count. So
 * a send that differs never takes it for its own, and nor does the next send of the same size.
 */
WEFT_INLINE uint64_t weft_p2p_offer_word(uint64_t hash, uint32_t count, uint32_t chunk)
{
    uint32_t first = count - chunk;

    return weft_p2p_mark(hash, first) | (uint64_t)(first >> WEFT_MARK_LOW_BITS) << WEFT_MARK_BITS |
           WEFT_P2P_ZCOPY_BIT;
}

/* The offset is read as the op runs, since the registry changes it if a graph's buffer is freed. */
WEFT_INLINE uint64_t weft_p2p_offer_address(const struct weft_p2p_op *receive)
{
    return (uintptr_t)receive->output + *receive->output_offset;
}

/* The mark that travels with a slice, if `zcopy` says whether it is in the receiver's buffer. */
WEFT_INLINE uint64_t weft_p2p_mark_of_slice(uint64_t mark, bool zcopy)
{
    return zcopy ? mark | WEFT_P2P_ZCOPY_BIT : mark;
}

/* Whether the slice that we await with `mark` is in our buffer, if its slot's mark is `seen`. */
WEFT_INLINE bool weft_p2p_slice_is_zcopy(uint64_t seen, uint64_t mark)
{
    return seen == weft_p2p_mark_of_slice(mark, true);
}

/*
 * What a lane of a zero-copy receive offers to a remote peer: the place of the lane's first slice.
 * The sender's proxy adds how far each later slice is from that lane's first in its own buffer.
 */
WEFT_INLINE uint64_t weft_p2p_offer_place(const struct weft_p2p_op *receive, uint32_t lane)
{
    return receive->output_place + weft_p2p_slice(receive, 0, lane).at;
}

/* What a zero-copy send to a remote peer puts in `sources` for the slice at `at`, in `chunk`. */
WEFT_INLINE uint64_t weft_p2p_source(const struct weft_p2p_op *send, uint64_t at, uint32_t chunk)
{
    return send->input_place + at + (chunk == 0 ? WEFT_SOURCE_IS_FIRST : 0);
}

/* The request for a slice of `chunks` chunks, from `chunk` on, that is to or from a remote peer. */
WEFT_INLINE enum weft_request_kind weft_p2p_request_kind(const struct weft_p2p_op *p2p_op,
                                                         uint32_t chunk, uint32_t chunks)
{
    if (!p2p_op->receiving)
        return p2p_op->zcopy ? WEFT_REQUEST_ZCOPY : WEFT_REQUEST_SLICE;
    return p2p_op->zcopy && p2p_op->chunks - chunk <= chunks ? WEFT_REQUEST_LAST_CREDIT
                                                             : WEFT_REQUEST_CREDIT;
}

#endif
