/*
 * A gate keeps a launch off the GPU until its peers have reached the same call, so that it holds no
 * SMs while one is late. It is a small kernel, weft_announce, and then a stream wait.
 *
 * Each pair of ranks counts the calls between them that are long enough for a gate. Every launch
 * with such a call first announces its new counts to the peers. If the launch may wait and they
 * have not announced that call, the kernel clears a doorbell and tells them which count it awaits.
 * The announcement that ends the wait then rings the doorbell. Doorbells are 1 at all other times,
 * so a gate that finds its peers there writes nothing to host memory.
 *
 * A gate only saves SMs. The launch behind it waits for its peers and checks their marks as any
 * other does, so a gate may be opened early.
 */
#ifndef WEFT_FORMAT_GATE_H
#define WEFT_FORMAT_GATE_H

#include "format/mailbox.h"

enum weft_gate_kind { WEFT_GATE_COLLECTIVES, WEFT_GATE_SENDS, WEFT_GATE_RECEIVES, WEFT_GATE_KINDS };

/* The kind of call with which a peer matches ours: its receives match our sends, and so on. */
WEFT_INLINE int weft_gate_matching_kind(int kind)
{
    return kind == WEFT_GATE_COLLECTIVES ? kind : WEFT_GATE_SENDS + WEFT_GATE_RECEIVES - kind;
}

/* How many calls that are long enough for a gate a rank has launched with one peer. They wrap. */
struct weft_gate_counts {
    uint16_t of[WEFT_GATE_KINDS];
};

/* What a peer tells us: its own counts, and the counts of ours for which its stream waits. */
struct weft_arrivals {
    struct weft_gate_counts announced, awaited;
};

/* Finds a peer's announcements, which are stored after the flags of its P2P link's last lane. */
WEFT_INLINE struct weft_arrivals *weft_arrivals_in(struct weft_fifo_flags *flags, uint32_t lanes)
{
    return (struct weft_arrivals *)(flags + lanes);
}

/* A peer to which a launch announces its calls. For P2P ops each direction has an entry. */
struct weft_gate_entry {
    uint16_t peer : 14, kind : 2;
    uint16_t calls; /* how many of that kind the launch has with that peer */
};

static_assert(WEFT_MAX_JOB_RANKS <= 1 << 14, "an entry can name any rank");

/*
 * Whether a gate waits on this peer's own doorbell, and not on the one that all peers share. Each
 * doorbell costs a microsecond. P2P ops need only one, since any peer lets them start, and so do
 * local peers, since the last to come sees that it is. Remote peers do not see each other.
 */
WEFT_INLINE bool weft_gate_has_own_doorbell(int kind, bool is_remote)
{
    return kind == WEFT_GATE_COLLECTIVES && is_remote;
}

/* By how much `count` is beyond `goal`, for counts that wrap. */
WEFT_INLINE int weft_gate_lead(uint16_t count, uint16_t goal)
{
    return (int16_t)(count - goal);
}

/* Whether a count reached `goal` as it rose from `before` to `count`. */
WEFT_INLINE bool weft_gate_passed(uint16_t before, uint16_t count, uint16_t goal)
{
    return (uint16_t)(count - goal) < (uint16_t)(count - before);
}

#endif
