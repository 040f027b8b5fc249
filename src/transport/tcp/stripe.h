/*
 * A stripe is a further TCP connection to a peer, which carries pieces of large puts one way. Each
 * piece says where it goes, so stripes never wait for each other or for the main connection. The
 * other way goes one byte, an ack, for each piece that asks for it.
 *
 * A stripe is in an epoll set with EPOLLONESHOT, and any thread that gets its event may serve it.
 * Only the proxy's thread makes the other calls.
 */
#ifndef WEFT_TRANSPORT_TCP_STRIPE_H
#define WEFT_TRANSPORT_TCP_STRIPE_H

#include "io/tcp.h"
#include "transport/net/put_queue.h"
#include "transport/tcp/link_memory.h"

#include <pthread.h>
#include <stdatomic.h>

/* The most puts to one peer on stripes at once. A put's "slot" is its counter in `landed`. */
#define WEFT_STRIPE_SLOTS 256

/* Byte offsets in a piece's header. */
enum {
    WEFT_PIECE_AT = 0,         /* the target, in 64 bits */
    WEFT_PIECE_BYTES = 8,      /* 32 bits */
    WEFT_PIECE_SLOT = 12,      /* 16 bits */
    WEFT_PIECE_WANTS_ACK = 14, /* 16 bits */
    WEFT_PIECE_HEADER_BYTES = 16
};

struct weft_stripe {
    struct weft_stripe *next_spare;
    int epoll;
    const struct weft_link_memory *memory;
    _Atomic uint32_t *landed; /* by slot, the bytes that have been received; NULL if we send */
    _Atomic uint64_t done;    /* the bytes of pieces that were sent, and acked if they asked */
    atomic_int error;         /* an errno value once the stripe has broken and been closed */

    pthread_mutex_t io_lock; /* held while the stripe is served; guards the next three */
    unsigned char header[WEFT_PIECE_HEADER_BYTES];
    size_t moved; /* bytes of the current piece that have moved, header included */
    size_t acks;  /* acks that we owe, or have received and not yet matched */

    /*
     * Guards the rest, and is taken after `io_lock`. Reading `fd` needs either lock, and changing
     * it needs both.
     */
    pthread_mutex_t lock;
    int fd;
    struct weft_put_queue pieces; /* `tag` is the slot, and `confirm` asks for an ack */
    size_t written;               /* how many of `pieces` have been sent whole */
    uint32_t events;              /* the epoll events that the stripe was last armed for */
};

/*
 * Takes over the socket, and reuses one of the `spares` if there is any. The stripe receives if it
 * has `landed`. NULL if out of memory.
 */
struct weft_stripe *weft_stripe_open(int socket, int epoll, struct weft_stripe **spares,
                                     const struct weft_link_memory *memory,
                                     _Atomic uint32_t *landed);

/* Queues a piece, which leaves after the next flush. False if there is no memory. */
bool weft_stripe_push(struct weft_stripe *stripe, const struct weft_net_put *piece);

/* Starts to send the queued pieces: on this thread if `here`, else on whichever gets the event. */
void weft_stripe_flush(struct weft_stripe *stripe, bool here);

/* Call after the stripe's epoll event. Moves a bounded number of bytes, and returns how many. */
size_t weft_stripe_serve(struct weft_stripe *stripe);

/* Whether the stripe's packets have gone unanswered for a second or more. False once closed. */
bool weft_stripe_is_stalled(struct weft_stripe *stripe, struct weft_tcp_watch *watch);

/* Closes the socket. No thread reads or writes a put's bytes for the stripe after this. */
void weft_stripe_end(struct weft_stripe *stripe);

/* Frees a list of ended stripes, once the copy threads have stopped. */
void weft_stripe_free_spares(struct weft_stripe **spares);

#endif
