/*
 * The inbox format. A rank's inbox holds one mailbox for each peer. Only that peer writes to it,
 * and only the owner reads it. For each lane of each channel a mailbox has a port, and a FIFO of
 * `depth` slots. Counters count slices, and wrap.
 */
#ifndef WEFT_KERNELS_MAILBOX_H
#define WEFT_KERNELS_MAILBOX_H

#include "kernels/plan.h"

#define WEFT_MAX_DEPTH 4

/* Larger communicators have no packed channel. */
#define WEFT_MAX_PACKED_RANKS 32

enum weft_channel_kind {
    WEFT_CHANNEL_PACKED, /* small collectives: every 8-byte word is 4 of data and a flag */
    WEFT_CHANNEL_BULK,   /* other collectives */
    WEFT_CHANNEL_PAIR,   /* sends and receives, which need not keep order with collectives */
    WEFT_CHANNEL_COUNT
};

struct weft_channel {
    uint16_t lanes, first_lane; /* lanes are numbered through all channels */
    uint32_t depth;             /* a power of two */
    uint32_t slot_bytes, slots_at;
};

struct weft_port {
    uint32_t filled; /* slices that the peer has put in this mailbox */
    uint32_t freed;  /* slices of ours that the peer has finished reading */
    /* The peer's stream waits until we raise its `filled` or `freed` to these values. */
    uint32_t wants_filled, wants_freed;
    uint64_t scalars[WEFT_MAX_DEPTH]; /* the peer's PreMulSum scalar for each slot */
    uint64_t padding[2];              /* to a cache line */
};

/* A mailbox opens with a line for the probe at init. The ports follow, and then the slots. */
#define WEFT_PORTS_AT sizeof(struct weft_port)

/* A rank's private counts for one lane and peer. */
struct weft_counts {
    uint32_t sent, received;
};

/* A rank's way to and from one peer. */
struct weft_link {
    char *in;       /* the peer's mailbox in our inbox */
    char *out;      /* our mailbox in the peer's inbox */
    uint32_t *bell; /* on the peer's board: our bell, or its `asleep`; NULL if it only spins */
};

/* The words of a rank, in shared host memory, that its CPU and its stream can both reach. */
struct weft_board {
    uint32_t aborted;
    uint32_t asleep; /* a futex: the host executor sets it, and whoever has news clears it */
    uint32_t padding[14];
    uint32_t bells[WEFT_MAX_RANKS]; /* what a stream waits on: 1 when that peer has caught up */
    uint8_t heard[WEFT_MAX_RANKS];  /* whether that peer's probe arrived */
};

WEFT_INLINE struct weft_port *weft_port_of(char *mailbox, const struct weft_channel *channel,
                                           uint32_t lane)
{
    return (struct weft_port *)(mailbox + WEFT_PORTS_AT) + channel->first_lane + lane;
}

WEFT_INLINE uint32_t weft_slot_index(const struct weft_channel *channel, uint32_t count)
{
    return count & (channel->depth - 1);
}

/* Where the slice goes that follows `count` earlier ones. */
WEFT_INLINE char *weft_slot_of(char *mailbox, const struct weft_channel *channel, uint32_t lane,
                               uint32_t count)
{
    uint32_t slot = lane * channel->depth + weft_slot_index(channel, count);
    return mailbox + channel->slots_at + (size_t)slot * channel->slot_bytes;
}

WEFT_INLINE bool weft_count_reached(uint32_t count, uint32_t goal)
{
    return (int32_t)(count - goal) >= 0;
}

/* The value of `freed` at which our count of sent slices may rise to `sent`. */
WEFT_INLINE uint32_t weft_freed_for(const struct weft_channel *channel, uint32_t sent)
{
    return sent - channel->depth;
}

#endif
