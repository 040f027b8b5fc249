/*
 * The part of the one-sided calls that runs on the proxy's thread. It carries each put whose target
 * window is not mapped in this process, one piece at a time, from the outbound ring to the target.
 *
 * A staged piece is copied to a slot of our staging buffer, put into a slot of the target's, and
 * copied on from there. A piece that has its window's remote key is put straight into its window,
 * from a registered buffer or from our slot. The target answers both kinds with a credit, which
 * never depends on what its program does.
 */
#ifndef WEFT_RMA_PROXY_PUTS_H
#define WEFT_RMA_PROXY_PUTS_H

#include "rma/internal.h"

/* The most pieces that may be in flight to one peer, and so how many slots each pair has. */
#define WEFT_RMA_DEPTH 4

/* A slot starts with its piece's description, and has the piece's bytes after this many. */
#define WEFT_RMA_HEADER_BYTES 64

/* The message in a put's tag holds one of these in its low 3 bits, and a value above them. */
enum weft_rma_message {
    WEFT_RMA_STAGED, /* the pair's next slot holds a piece */
    /* These two carry the index of the signal to raise, plus 1, or 0 for none. */
    WEFT_RMA_WRITTEN, /* a piece has been written straight into its window */
    WEFT_RMA_EMPTY,   /* a piece with no bytes */
    WEFT_RMA_CREDIT,
    /* On verbs a sender asks before each direct write, since the window may be deregistered. */
    WEFT_RMA_ASK, /* the value is the window's serial */
    WEFT_RMA_GRANT,
    WEFT_RMA_REFUSE,
};

#define WEFT_RMA_KIND_BITS 3
#define WEFT_RMA_VALUE_LIMIT (UINT32_C(1) << (WEFT_PROXY_MESSAGE_BITS - WEFT_RMA_KIND_BITS))

struct weft_rma_peer {
    uint64_t staging_key;
    uint32_t sent, credited, accepted, received; /* counts of pieces */
    uint32_t undelivered;      /* zero-copy pieces whose source the network may still read */
    uint32_t withheld_credits; /* that we owe the peer, while the inbound ring is congested */
    /* The pieces in flight, by count modulo the depth. A direct write must not overlap them. */
    struct weft_piece uncredited[WEFT_RMA_DEPTH];
    /* The peer's direct writes that we allowed, and that landed. `windows->lock` guards these. */
    uint32_t granted, landed, granted_windows[WEFT_RING_PIECES];
};

/* Whether a piece may be written straight into its window. */
enum weft_write_access {
    WEFT_ACCESS_NONE, /* the piece is staged, or the target has refused it */
    WEFT_ACCESS_ASKED,
    WEFT_ACCESS_GRANTED,
};

struct weft_rma_proxy {
    struct weft_windows *windows;
    struct weft_proxy *proxy; /* the rank's, or on one host, one started only for puts */
    struct weft_proxy_client client;
    bool uses_verbs;
    struct weft_pages staging; /* the slots from each rank, and then the slots to each rank */
    struct weft_net_region *staging_region;

    /* Only the proxy's thread uses the rest. */
    uint32_t examined; /* the count of outbound pieces whose `access` has been set */
    enum weft_write_access access[WEFT_RING_PIECES];
    bool withholds_credits;
    struct weft_rma_peer peers[]; /* by rank */
};

static inline uint32_t weft_rma_tag(enum weft_rma_message kind, uint32_t value)
{
    return weft_proxy_client_tag(value << WEFT_RMA_KIND_BITS | kind);
}

static inline void weft_rma_send(const struct weft_rma_proxy *rma, int peer,
                                 enum weft_rma_message kind, uint32_t value)
{
    weft_net_put(rma->proxy->net, peer, &(struct weft_net_put){.tag = weft_rma_tag(kind, value)});
}

/* The offset in a staging buffer of a slot in row `row`: the sender's rank, or nranks + target. */
static inline size_t weft_rma_slot_at(const struct weft_windows *windows, int row, uint32_t count)
{
    return ((size_t)row * WEFT_RMA_DEPTH + count % WEFT_RMA_DEPTH) *
           (WEFT_RMA_HEADER_BYTES + windows->piece_bytes);
}

/* The proxy calls these in each pass of its loop, and for each network event about a put. */
bool weft_rma_proxy_step(void *context);
void weft_rma_proxy_on_event(void *context, weft_net_event event, int rank, uint32_t message);

/* verbs_deregister_guard.c. These handle a peer's request to write, and its answer to ours. */
void weft_write_access_on_ask(struct weft_rma_proxy *rma, int rank, uint32_t serial);
void weft_write_access_on_answer(struct weft_rma_proxy *rma, int rank, bool is_granted);

/* Ends up to `most` of the oldest grants to `rank`, whose pieces have landed or never will. */
void weft_write_access_end_grants(struct weft_rma_proxy *rma, int rank, uint32_t most);

#endif
