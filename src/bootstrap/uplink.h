/*
 * A connection to the node above, which is made again if it is reset or falls silent. wire.h has
 * the protocol. Nothing here blocks, so both a rank's thread and an event loop can serve one.
 */
#ifndef WEFT_BOOTSTRAP_UPLINK_H
#define WEFT_BOOTSTRAP_UPLINK_H

#include "bootstrap/wire.h"

/* While `redial` is set, no descriptor announces progress, so read this often. */
#define WEFT_UPLINK_REDIAL_MS 10

/* The owner fills in the fields up to `join`, and leaves the rest as zeros. */
struct weft_uplink {
    struct weft_conn conn;         /* its fd is -1 between two connections, and once lost */
    int rank;                      /* that owns the node above; WEFT_NO_RANK for the root */
    struct weft_id id;             /* that node's */
    struct weft_endpoint endpoint; /* where it listens */
    struct weft_wire_join join;    /* but for `resume` */

    uint32_t results, frames_sent; /* on all connections */
    uint32_t frames_kept;          /* those sent since the latest RESULT, which are in `kept` */
    struct weft_conn kept;         /* only its output is used */

    struct weft_redial *redial;
    struct weft_tcp_watch silence;
    int64_t next_tick;
    unsigned breaks; /* since the last tick that found a connection */
    bool is_lost;

    /* A beacon must stay open once announced, so there is one for each source address so far. */
    unsigned beacon_count;
    struct weft_beacon {
        struct weft_address address;
        uint16_t port;
        int fd;
    } beacons[WEFT_ADDRESSES_MAX];
};

/* Queues the JOIN on the first connection. False if memory has run out. */
bool weft_uplink_join(struct weft_uplink *link);

/*
 * Has `to` take over what `from` holds, just after that has read its placement. The frames that
 * were queued on `to`, which had no connection, are then sent on this one.
 */
void weft_uplink_move(struct weft_uplink *to, const struct weft_uplink *from);

/* Queues a frame whose body is `tag`, then `rest`. False if memory has run out. */
bool weft_uplink_queue(struct weft_uplink *link, enum weft_wire_kind kind, uint32_t tag,
                       const void *rest, size_t bytes);
bool weft_uplink_queue_failure(struct weft_uplink *link, const struct weft_wire_failure *failure);

/*
 * Sends what is queued, and then reads as weft_conn_read() does. A network fault gives EAGAIN,
 * until the node has gone or stayed out of reach for the timeout. Call it at least every
 * WEFT_TCP_TICK_NS while waiting.
 */
struct weft_frame *weft_uplink_read(struct weft_uplink *link, size_t limit);

/* Closes the connection cleanly, and for good. The beacons stay, to show that the rank lives. */
void weft_uplink_disconnect(struct weft_uplink *link);

/* Also closes the beacons. */
void weft_uplink_close(struct weft_uplink *link);

#endif
