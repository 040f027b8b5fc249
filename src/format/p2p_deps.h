/*
 * How a P2P op waits for another op of its launch that uses the same buffer, as the receive of an
 * in-place exchange must wait for the send. The earlier op is `awaited`; the later one `follows`.
 *
 * After each slice, a lane of an awaited op publishes a progress word: the op's number, and the
 * byte offset below which the lane has nothing left to move. A slice of the following op moves once
 * the awaited lanes have passed its end. The words are cleared before the group's first launch.
 *
 * This cannot deadlock, because lanes move through the buffer in ascending order. A received slice
 * waits only for sends that start below its end, and those wait for a free slot only behind slices
 * that end before they start. So the lowest slice in a ring of exchanges can always move, however
 * each link slices the message.
 */
#ifndef WEFT_FORMAT_P2P_DEPS_H
#define WEFT_FORMAT_P2P_DEPS_H

#include "format/mailbox.h"

#define WEFT_MAX_DEPENDENT_P2P_OPS (1u << 20)

/* Which op a P2P op must wait for. It is stored in place of the op's unused buffer pointer. */
struct weft_p2p_dep {
    uint32_t number; /* this op's index among its rank's ops in the group */
    /* The remaining fields describe the op that this one waits for. `after` is that op's number. */
    uint32_t after;
    uint16_t peer;
    bool receiving;
    uint8_t lanes; /* its lanes, or 0 if both are sliced alike: lane i then waits for lane i */
};

WEFT_INLINE struct weft_p2p_dep weft_p2p_dep_of(const struct weft_p2p_op *p2p_op)
{
    uint64_t word = p2p_op->receiving ? p2p_op->receive_dep : p2p_op->send_dep;
    struct weft_p2p_dep dep = {(uint32_t)word % WEFT_MAX_DEPENDENT_P2P_OPS,
                               (uint32_t)(word >> 20) % WEFT_MAX_DEPENDENT_P2P_OPS,
                               (uint16_t)(word >> 40 & 0x7fff), (word >> 55 & 1) != 0,
                               (uint8_t)(word >> 56)};
    return dep;
}

static inline void weft_p2p_dep_set(struct weft_p2p_op *p2p_op, struct weft_p2p_dep dep)
{
    *(p2p_op->receiving ? &p2p_op->receive_dep : &p2p_op->send_dep) =
        dep.number | (uint64_t)dep.after << 20 | (uint64_t)dep.peer << 40 |
        (uint64_t)dep.receiving << 55 | (uint64_t)dep.lanes << 56;
}

/*
 * There is a progress word for each lane, peer and direction. They lie just before the P2P
 * protocol's weft_counts in memory, and this index counts backwards from there.
 */
WEFT_INLINE uint32_t weft_p2p_progress_index(uint32_t nranks, uint32_t lane, int peer,
                                             bool receiving)
{
    return (lane * nranks + (uint32_t)peer) * 2 + receiving;
}

WEFT_INLINE uint64_t *weft_p2p_progress_at(const struct weft_links *p2p_links, uint32_t lane,
                                           int peer, bool receiving)
{
    return (uint64_t *)p2p_links->counts - 1 -
           weft_p2p_progress_index(p2p_links->count, lane, peer, receiving);
}

/*
 * A progress word: the op's number plus 1 in bits 41-63, above the byte offset. It only rises as a
 * queue's ops run, and its upper 32 bits are never all 0.
 */
WEFT_INLINE uint64_t weft_p2p_progress_make(uint32_t number, uint64_t offset)
{
    return (uint64_t)(number + 1) << 41 | offset;
}

/* The progress word that a lane of an awaited op publishes once it has moved `chunks` chunks. */
WEFT_INLINE uint64_t weft_p2p_progress_after(const struct weft_p2p_op *p2p_op, uint32_t chunks,
                                             uint32_t lane)
{
    uint64_t next = weft_p2p_slice(p2p_op, chunks, lane).at;

    return weft_p2p_progress_make(weft_p2p_dep_of(p2p_op).number,
                                  chunks < p2p_op->chunks && next < p2p_op->bytes ? next
                                                                                  : p2p_op->bytes);
}

/*
 * What a slice of a following op waits for: lanes [first, end) of the queue with that peer and
 * direction must all have published at least `progress`.
 */
struct weft_p2p_dep_goal {
    uint64_t progress;
    uint32_t first, end;
    uint16_t peer;
    bool receiving;
};

WEFT_INLINE struct weft_p2p_dep_goal weft_p2p_dep_goal_of(const struct weft_p2p_op *p2p_op,
                                                          struct weft_slice slice, uint32_t lane)
{
    struct weft_p2p_dep dep = weft_p2p_dep_of(p2p_op);
    struct weft_p2p_dep_goal goal = {
        slice.bytes ? weft_p2p_progress_make(dep.after, slice.at + slice.bytes) : 0,
        dep.lanes ? 0 : lane, dep.lanes ? dep.lanes : lane + 1, dep.peer, dep.receiving};
    return goal;
}

#endif
