/*
 * What the CPU and the kernels share for the one-sided calls. Each rank has a signal table in host
 * memory, which the ranks of its host map. Every word of it has one writer, and counts wrap.
 *
 * A put into a window that is mapped in this process is a plain copy. Any other put is "proxied":
 * it goes piece by piece through the outbound ring to our proxy, and on to the target's. For a GPU
 * window, the target's proxy passes the pieces to the inbound ring. The wait kernel copies them
 * from there into the window, or if no wait comes, the kernel weft_deliver does.
 *
 * A piece with a `key` is instead written straight into its window. One with a `source` too is
 * zero-copy: it takes an entry of the outbound ring, but its bytes stay where they are.
 *
 * A sender on the target's host raises the target's counter itself, once its pieces have been
 * accepted. For a remote sender the target's proxy raises it, with the last piece. Either way,
 * whoever sees the signal then sees a `received_pieces` that covers all earlier puts.
 */
#ifndef WEFT_FORMAT_RMA_H
#define WEFT_FORMAT_RMA_H

#include "format/mailbox.h"
#include "format/recorder.h"

#define WEFT_RING_PIECES 8
#define WEFT_NO_SIGNAL UINT32_MAX

/* The size of a zero-copy piece, and the most that a slot of either ring has. */
#define WEFT_LARGEST_PIECE ((uint32_t)256 << 10)

struct weft_piece {
    uint64_t window;
    uint64_t at; /* outbound: the offset in the window. Inbound: the address */
    uint32_t bytes;
    uint32_t peer, signal; /* the target and its signal; this and the rest are outbound only */
    uint64_t key;          /* the carrier's key to the target's window, or 0 if it has none */
    uint64_t source;       /* names the bytes in a registered buffer; 0 if they are in the ring */
};

/* The counts of one signal index between this rank and one peer. */
struct weft_counter {
    uint32_t raised;  /* signals from the peer; written by the peer, or by our proxy */
    uint32_t awaited; /* signals that our waits have consumed */
    uint32_t sent;    /* signals that we have sent, if the peer is local */
};

/* The counters follow this struct in memory, ordered by peer and then by signal. */
struct weft_signal_table {
    /* The executor counts pieces: put in the outbound ring, and taken from the inbound. */
    uint32_t posted, drained;
    uint32_t delivering; /* 1 while the kernel weft_deliver runs */
    uint32_t padding[13];
    /*
     * The proxy counts pieces: taken from the outbound ring, accepted by their targets, received
     * for a GPU window, and put in the inbound ring.
     */
    uint32_t taken, accepted, received_pieces, pushed;
    /* The inbound ring. It is no kernel argument, since a graph may be older than the ring. */
    char *inbound;
    struct weft_piece outbound_pieces[WEFT_RING_PIECES], inbound_pieces[WEFT_RING_PIECES];
};

/* A put, or if `waits` is not 0, a wait for that many signals. Addresses are the executor's. */
struct weft_rma_op {
    const char *from;
    char *to; /* NULL unless the target window is mapped in this process */
    uint64_t window, at, bytes;
    uint64_t key, source; /* the carrier's names for the window and for `from`; 0 if unregistered */
    struct weft_counter *counter; /* in our signal table, for the peer */
    uint32_t *raised;             /* in the peer's signal table, for us; NULL if it is remote */
    uint32_t *doorbell;           /* rung after raising the signal, to wake the peer; or NULL */
    uint32_t signal, waits;
    uint16_t peer, own_doorbell;
};

#define WEFT_LAUNCH_RMA_OPS 24

struct weft_rma_args {
    struct weft_host_flags *host_flags;
    struct weft_recorder *recorder;
    uint32_t *abort_latch, *inbound_lock;
    struct weft_signal_table *signal_table;
    char *outbound; /* the outbound ring; NULL if no put can be proxied */
    uint32_t piece_bytes, count;
    struct weft_rma_op of[WEFT_LAUNCH_RMA_OPS];
};

/* The bytes that a block copies at a time. A larger put gets a launch of its own. */
#define WEFT_COPY_TILE ((uint32_t)32 << 10)

struct weft_copy_args {
    const uint32_t *abort_latch;
    const char *from;
    char *to;
    uint64_t bytes;
};

WEFT_INLINE struct weft_counter *weft_signal_table_counter(struct weft_signal_table *signal_table,
                                                           uint32_t signals, int rank,
                                                           uint32_t signal)
{
    return (struct weft_counter *)(signal_table + 1) + (size_t)rank * signals + signal;
}

WEFT_INLINE bool weft_rma_is_proxied(const struct weft_rma_op *put)
{
    return !put->to && (put->bytes > 0 || !put->raised);
}

/* The piece of a proxied put that starts `done` bytes in. Only the last piece can have a signal. */
WEFT_INLINE struct weft_piece weft_rma_piece(const struct weft_rma_op *put, uint64_t done,
                                             uint32_t slot_bytes)
{
    uint32_t most = put->source ? WEFT_LARGEST_PIECE : slot_bytes;
    bool last = put->bytes - done <= most;
    struct weft_piece piece = {put->window,
                               put->at + done,
                               last ? (uint32_t)(put->bytes - done) : most,
                               put->peer,
                               last && !put->raised ? put->signal : WEFT_NO_SIGNAL,
                               put->key,
                               put->source ? put->source + done : 0};
    return piece;
}

WEFT_INLINE char *weft_ring_slot(char *ring, uint32_t piece_bytes, uint32_t count)
{
    return ring + (size_t)(count % WEFT_RING_PIECES) * piece_bytes;
}

#endif
