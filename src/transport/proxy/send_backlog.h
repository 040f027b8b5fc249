/*
 * Paces a proxy's slices, and tracks them until they are delivered. This is a state machine with no
 * I/O and no clock, so that a simulator can drive it too.
 *
 * TCP gives each connection an equal share of a host's bandwidth, whatever the plan needs. Some
 * receivers are then swamped while others idle, and the call ends on a few connections. So the TCP
 * carrier is given only what its sockets are about to send, and other slices wait here in order.
 * Slices for different peers leave in rank order, starting after ours, so that hosts do not all
 * start with the same receiver.
 *
 * A limit on undelivered bytes would not work: acknowledgements queue behind the peers' own slices,
 * come in bursts, and leave the network idle in between.
 */
#ifndef WEFT_TRANSPORT_PROXY_SEND_BACKLOG_H
#define WEFT_TRANSPORT_PROXY_SEND_BACKLOG_H

#include "transport/net/types.h"

#define WEFT_BACKLOG_NEVER INT64_MAX

/* If no socket takes a byte for this long, peers with queued bytes stop blocking the rest. */
#define WEFT_BACKLOG_STALL_NS 250000000

/* A put below this size leaves at once, unless one for its peer and priority is waiting. */
#define WEFT_BACKLOG_LEAST_BYTES 8192

/* Puts of one priority to one peer stay in order. */
enum weft_put_priority {
    WEFT_PUT_FIRST, /* a slice on its way down the tree, which finishes work that has begun */
    WEFT_PUT_LATER,
    WEFT_PUT_PRIORITIES
};

struct weft_backlog_params {
    int rank, nranks;
    uint64_t least_queued; /* bytes that the carrier may always have queued; 0 for no pacing */
    /* These act as weft_net_put() and weft_net_queued(). Neither may call into the backlog. */
    void (*send)(void *context, int peer, const struct weft_net_put *put);
    uint64_t (*queued)(void *context, int peer);
    void *context;
};

struct weft_backlog;

struct weft_backlog *weft_backlog_create(const struct weft_backlog_params *params);

void weft_backlog_destroy(struct weft_backlog *backlog);

/* Sends the put now or in a later step. Returns false if there is no memory. */
bool weft_backlog_add(struct weft_backlog *backlog, int rank, enum weft_put_priority priority,
                      const struct weft_net_put *put);

/*
 * Sends the puts that may leave. `round_trip` is the longest to any peer on an idle network, in
 * nanoseconds. Returns when to call this again even if nothing happens, or 0 if out of memory.
 */
int64_t weft_backlog_step(struct weft_backlog *backlog, int64_t now, int64_t round_trip);

/* Call when the network reports DELIVERED. Gives the oldest unconfirmed put to `rank`, or zeros. */
struct weft_net_put weft_backlog_delivered(struct weft_backlog *backlog, int rank);

/* Forgets the puts to a peer that has gone, and any later ones. */
void weft_backlog_lose(struct weft_backlog *backlog, int rank);

/* Whether every put that asked for a confirmation has had it. */
bool weft_backlog_is_empty(const struct weft_backlog *backlog);

/* Finds a peer that has yet to confirm a put, and that put's tag. False if there is none. */
bool weft_backlog_find_late(struct weft_backlog *backlog, int *rank, uint32_t *tag);

/* Sends `ack_request` to each peer whose last put has `lazy_confirm`. False if out of memory. */
bool weft_backlog_request_acks(struct weft_backlog *backlog,
                               const struct weft_net_put *ack_request);

#endif
