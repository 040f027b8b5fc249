/*
 * The transport interface: what moves puts between hosts. The endpoint in net.c finds the peer and
 * gives each pair one TCP connection, on which both sides have shown the ID. A carrier takes it
 * from there: TCP sends the puts on it, and verbs uses it to set up queue pairs and to notice a
 * peer's end.
 */
#ifndef WEFT_TRANSPORT_CARRIER_H
#define WEFT_TRANSPORT_CARRIER_H

#include "transport/net/net.h"

/* A put of this size is worth a side connection. */
#define WEFT_CARRIER_LARGE_BYTES 32768

/* Ranks can use a carrier together only if their offers have the same non-zero `fabric`. */
struct weft_carrier_offer {
    uint8_t fabric;
    bool reaches_gpu;
    char device[64];
    char why_not[200]; /* when `fabric` is 0 */
};

/* `carrier` is what open() made. */
struct weft_carrier_ops {
    const char *name;
    /* Having nothing usable is not an error: the offer says so, and `*carrier` is NULL. */
    weft_status (*open)(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                        void **carrier);
    /* As weft_net_start(). */
    weft_status (*start)(void *carrier, const struct weft_net_memory *inbox,
                         const struct weft_net_memory *outbox, const struct weft_net_user *user,
                         bool *accepted);
    /*
     * Takes over a non-blocking socket from weft_descriptor_*, on which the kernel sends
     * keepalives. Tells CONNECTED, now or later, and at most one of CLOSED and FAILED, which may
     * also come instead. The socket stays open until the poll that tells the end: the endpoint
     * watches it, and shuts it down if the peer's host falls silent.
     */
    void (*attach)(void *carrier, int peer, int socket);
    /*
     * NULL if the carrier has no use for it. Takes over a further socket to a connected peer, for
     * large puts of `ours` or else of the peer's: one of each at most. The peer has it before we
     * do.
     */
    void (*attach_side)(void *carrier, int peer, int socket, bool ours);
    /* Only after CONNECTED. Queues without limit. */
    void (*put)(void *carrier, int peer, const struct weft_net_put *put);
    bool (*poll)(void *carrier);
    /* Returns a descriptor that becomes readable when a poll has work, or -1 if it has some now. */
    int (*arm)(void *carrier);
    void (*close)(void *carrier);
};

extern const struct weft_carrier_ops weft_carrier_verbs, weft_carrier_tcp;

#endif
