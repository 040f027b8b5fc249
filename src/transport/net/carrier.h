/*
 * The interface that a carrier implements. net.c finds each peer and gives the pair one
 * authenticated TCP connection, its "main" connection. The carrier takes it from there. TCP sends
 * puts on it and on "stripes", which are further connections for large puts. Verbs uses it to set
 * up queue pairs, and to notice when the peer goes.
 */
#ifndef WEFT_TRANSPORT_NET_CARRIER_H
#define WEFT_TRANSPORT_NET_CARRIER_H

#include "io/tcp.h"
#include "transport/net/carrier_table.h"
#include "transport/net/types.h"

/* A put of at least this many bytes counts as large, and may be sent on stripes. */
#define WEFT_CARRIER_LARGE_BYTES 8192

/* Is added to the target's rank in a handshake, to ask for a stripe. */
#define WEFT_CARRIER_STRIPE_FLAG (1 << 30)

/* Formats for a lost peer. Both take its rank and address, and then a cause or the timeout. */
#define WEFT_CARRIER_LOSS "lost rank %d at %s: %s; check that host and the network"
#define WEFT_CARRIER_SILENCE                                                                       \
    "lost rank %d at %s: no packet has come from its host for %d s; check that host and the "      \
    "network, or raise WEFT_NET_TIMEOUT"

/* What net.c knows about the job once the carrier is selected. It outlives the carrier. */
struct weft_carrier_env {
    const struct weft_net_self *self;
    const struct weft_net_handle *handles;
    const struct weft_interfaces *interfaces;
    int timeout_s;
    char congestion[WEFT_TCP_CONGESTION_MAX]; /* TCP's algorithm, or "" for the system's */
};

/* Fills in `env->congestion`, and warns if WEFT_TCP_CONGESTION cannot be followed. */
void weft_carrier_choose_congestion(struct weft_carrier_env *env);

/* The secret that a handshake to `rank` must carry. */
const unsigned char *weft_carrier_key(const struct weft_carrier_env *env, int rank);

/*
 * Call both on every accepted connection, and the second on every one that we made. The first gives
 * false if the peer has gone. The second sets keepalives and congestion control.
 */
bool weft_carrier_answer_handshake(const struct weft_carrier_env *env, int peer, int socket);
void weft_carrier_tune(const struct weft_carrier_env *env, int peer, int socket);

/*
 * What open() found on this host. Ranks can use a carrier together only if their offers have the
 * same non-zero `fabric`, whose meaning is up to the carrier.
 */
struct weft_carrier_offer {
    uint8_t fabric;
    bool reaches_gpu;
    char device[64];
    char why_not[200]; /* the reason, if `fabric` is 0 */
};

struct weft_carrier_stripe_ops {
    /* Called before start(). Names the interfaces that the carrier will use in `offer->device`. */
    void (*configure)(void *carrier, struct weft_carrier_env *env,
                      struct weft_carrier_offer *offer);
    /* Takes over the socket of a stripe that a connected peer has opened, or returns false. */
    bool (*admit)(void *carrier, int peer, int socket);
    /* Checks stripes, WEFT_TCP_CHECKS times a timeout. The next poll reports any failure. */
    void (*check)(void *carrier);
    /* The time at which a poll has work that no descriptor will announce, or INT64_MAX. */
    int64_t (*due)(const void *carrier);
    /* The bytes of puts to `peer` that wait for room in a socket: see weft_net_queued(). */
    uint64_t (*queued)(const void *carrier, int peer);
};

/* A carrier's row in the table. Each function's `carrier` is the object that open() made. */
struct weft_carrier_ops {
    const char *name;      /* in messages */
    const char *nccl_name; /* the value of NCCL_NET that selects this carrier */
    /* An adapter sends and confirms puts, so the proxy need not pace them or save on messages. */
    bool is_rdma;
    /* Ends the message about two ranks whose offers have different fabrics. */
    const char *fabric_advice;

    /* Finding no usable device is no error: `offer->fabric` is then 0, and `*carrier` is NULL. */
    weft_status (*open)(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                        void **carrier);
    /* Registers the inbox and outbox. `*accepted` is false for GPU memory that it cannot use. */
    weft_status (*start)(void *carrier, const struct weft_net_memory *inbox,
                         const struct weft_net_memory *outbox,
                         const struct weft_net_callbacks *callbacks, bool *accepted);
    /* As weft_net_register() and weft_net_deregister(): any thread may call these after start(). */
    struct weft_net_region *(*register_region)(void *carrier, const struct weft_net_memory *memory);
    void (*deregister_region)(void *carrier, struct weft_net_region *region);
    /*
     * Starts a link over the main connection. Takes over `socket`, which is non-blocking, has
     * keepalives, and must be closed with weft_descriptor_close(). Reports CONNECTED, now or later,
     * and at most one of CLOSED and FAILED, which may also come instead. The socket must stay open
     * until that report, since net.c watches it and shuts it down if the peer's host falls silent.
     */
    void (*attach)(void *carrier, int peer, int socket);
    /* Ends the link to `peer` at once, if it has one. Any event that this reports is ignored. */
    void (*detach)(void *carrier, int peer);
    /* Queues a put, with no limit on their number. Is called only after CONNECTED. */
    void (*put)(void *carrier, int peer, const struct weft_net_put *put);
    bool (*poll)(void *carrier);
    /* Before a sleep: a descriptor that becomes readable on new work; -1 if there is work now. */
    int (*arm)(void *carrier);
    void (*close)(void *carrier);

    /* NULL unless the carrier makes further connections of its own. */
    const struct weft_carrier_stripe_ops *stripes;
};

#define WEFT_CARRIER_DECLARE(id, ops) extern const struct weft_carrier_ops ops;
WEFT_CARRIERS(WEFT_CARRIER_DECLARE)
#undef WEFT_CARRIER_DECLARE

extern const struct weft_carrier_ops *const weft_carriers[WEFT_CARRIER_COUNT];

#endif
