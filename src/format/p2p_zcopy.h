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
 * the mutex `move_lock`. On a GPU it is one that has accepted the offer: a sender says so before it
 * first writes, checks the offer again, and takes its acceptance back once it will write no more.
 *
 * With a remote peer the two proxies make and use the offer. A send has `zcopy` there only if its
 * own buffer is registered, and then copies nothing.
 */
#ifndef WEFT_FORMAT_P2P_ZCOPY_H
#define WEFT_FORMAT_P2P_ZCOPY_H

#include "format/mailbox.h"

#define WEFT_P2P_ZCOPY_BIT (UINT64_C(1) << 63)

/* Stored where no offer, or no acceptance of one, stands. */
#define WEFT_P2P_NO_OFFER UINT64_C(0)

/*
 * The word with which a lane of a receive offers its buffer to the sender. `hash` covers the op's
 * size and label, and the FIFO's count is `count` after `chunk` of its chunks. The word holds the
 * mark of the op's first slice, and above it the rest of that slice's count. So a send that differs
 * never takes it for its own, and nor does the next send of the same size.
 */
WEFT_INLINE uint64_t weft_p2p_offer_word(uint64_t hash, uint32_t count, uint32_t chunk)
{
    uint32_t first = count - chunk;

    return weft_p2p_mark(hash, first) | (uint64_t)(first >> WEFT_MARK_LOW_BITS) << WEFT_MARK_BITS |
           WEFT_P2P_ZCOPY_BIT;
}

/* Our buffer's address at the sender. It is read late, as freeing a graph's buffer changes it. */
WEFT_INLINE uint64_t weft_p2p_offer_address(const struct weft_p2p_op *receive)
{
    return (uintptr_t)receive->output + *receive->output_offset;
}

/* The mark to send with a slice. It has an extra bit if the slice is in the receiver's buffer. */
WEFT_INLINE uint64_t weft_p2p_mark_of_slice(uint64_t mark, bool zcopy)
{
    return zcopy ? mark | WEFT_P2P_ZCOPY_BIT : mark;
}

/* Whether the slot's mark `seen` says that the slice we await went straight to our buffer. */
WEFT_INLINE bool weft_p2p_slice_is_zcopy(uint64_t seen, uint64_t mark)
{
    return seen == weft_p2p_mark_of_slice(mark, true);
}

/*
 * Where in its registered buffer a receive wants this lane's first slice from a remote peer. The
 * sender's proxy works out the later slices from their distance to the first in its own buffer.
 */
WEFT_INLINE uint64_t weft_p2p_offer_place(const struct weft_p2p_op *receive, uint32_t lane)
{
    return receive->output_place + weft_p2p_slice(receive, 0, lane).at;
}

/* Tells the proxy where a send's slice is in its registered buffer, and if it is a lane's first. */
WEFT_INLINE uint64_t weft_p2p_source(const struct weft_p2p_op *send, uint64_t at, uint32_t chunk)
{
    return send->input_place + at + (chunk == 0 ? WEFT_SOURCE_IS_FIRST : 0);
}

/* What to ask of the proxy after moving `chunks` chunks from `chunk` on: a put, or a credit. */
WEFT_INLINE enum weft_request_kind weft_p2p_request_kind(const struct weft_p2p_op *p2p_op,
                                                         uint32_t chunk, uint32_t chunks)
{
    if (!p2p_op->receiving)
        return p2p_op->zcopy ? WEFT_REQUEST_ZCOPY : WEFT_REQUEST_SLICE;
    return p2p_op->zcopy && p2p_op->chunks - chunk <= chunks ? WEFT_REQUEST_LAST_CREDIT
                                                             : WEFT_REQUEST_CREDIT;
}

#endif
