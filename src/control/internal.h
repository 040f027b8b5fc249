/*
 * The state that the files of this folder share. weft_control_lock() guards all of it.
 *
 * A connection carries frames one way: it is a tx_conn to the rank that connected, and an rx_conn
 * to the other. The sender opens with the handshake and a SERIAL frame. Further frames follow
 * without waiting for an answer, so without TLS they reach even a stopped process. The receiver
 * answers with its own handshake, and then acks each further frame with one byte. A broken rx_conn
 * says nothing about the peer's status, since a sender may close whenever all its frames are acked.
 *
 * A sender keeps each frame until its ack. If the connection is reset or stalls, it sends them all
 * again on a new one, at whichever address answers. The receiver drops those that it has had.
 */
#ifndef WEFT_CONTROL_INTERNAL_H
#define WEFT_CONTROL_INTERNAL_H

#include "control/endpoint.h"
#include "io/framed_conn.h"

/* A frame's kind is the weft_topic of a collective, or one of these. */
enum {
    WEFT_FRAME_NOTE = WEFT_TOPIC_COUNT, /* from weft_control_post() */
    WEFT_FRAME_SERIAL                   /* 32 bits: how many frames to this peer precede the next */
};

struct weft_control_peer {
    struct weft_tx_conn *tx;
    uint32_t sent, received;            /* frames, on all connections to and from the peer */
    uint8_t status;                     /* weft_peer_status */
    uint8_t unwanted[WEFT_TOPIC_COUNT]; /* frames to drop, as we gave up their collectives */
};

struct weft_control {
    TAILQ_ENTRY(weft_control) link;
    struct weft_control_self self;
    unsigned char key[WEFT_KEY_BYTES]; /* that a handshake to this rank must hold */
    struct weft_loop *loop; /* NULL with only one rank, once stopped, and in a fork's child */
    struct weft_loop_listener *listener;
    struct weft_control_address *addresses; /* by rank; NULL until weft_control_start() */
    struct weft_control_peer *peers;        /* by rank */
    struct weft_control_user user;
    int timeout_s; /* how long a peer's host may be silent */
    unsigned ticks;
    bool wants_look;
    weft_topic topic; /* of the latest collective */
    struct weft_control_wait wait;
    LIST_HEAD(, weft_tx_conn) tx_conns;
    LIST_HEAD(, weft_rx_conn) rx_conns;
    TAILQ_HEAD(, weft_frame) frames; /* received, and not yet taken by a collective */
};

/* peer_address.c */
void weft_control_write_address(const struct weft_control *control, uint64_t process,
                                struct weft_control_address *address);
const unsigned char *weft_control_key(const struct weft_control *control, int rank);
void weft_control_endpoint(const struct weft_control *control, int rank,
                           struct weft_endpoint *endpoint);

/* open_close.c. Unlocks until the event loop has run. False once `deadline` has passed. */
bool weft_control_wait(int64_t deadline);

/* tx_conn.c. Sets the process's share of outgoing connections from `ulimit -n`. */
void weft_tx_set_limit(void);

/* Sends a frame whose body is `head`, then `rest`. A failure shows in the peer's status. */
void weft_tx_send(struct weft_control *control, int peer, uint32_t kind, const void *head,
                  size_t head_bytes, const void *rest, size_t rest_bytes);

/* How long, in all, it is worth waiting for posted frames to reach the kernel. 0 if they have. */
int64_t weft_tx_linger_ns(const struct weft_control *control);

/* Advances every connector of the process. Returns when to do so again even without an event. */
int64_t weft_tx_advance_all(void);
void weft_tx_tick(struct weft_control *control);
void weft_tx_close_all(struct weft_control *control);

/* rx_conn.c. Takes over the socket of a peer that has shown our key, unless it returns false. */
bool weft_rx_open(struct weft_control *control, int peer, int socket);

/* Starts to read the connections that came before weft_control_start(). */
void weft_rx_start_all(struct weft_control *control);
void weft_rx_close_all(struct weft_control *control);

#endif
