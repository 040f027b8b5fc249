/*
 * The interface that a carrier implements. net.c finds each peer and gives the pair one
 * authenticated TCP connection, its "main" connection. The carrier takes it from there. TCP sends
 * puts on it and on "stripes", which are further connections for large puts. Verbs uses it to set
 * up queue pairs, and to notice when the peer goes.
 *
 * Failover is net's work. It keeps the puts that may not have arrived, and sends them again on a
 * new link. A carrier only has to follow these rules:
 *
 * - For a fault that a new link might cure, such as a dead port or queue pair, call `renew` from
 *   the callbacks with `is_broken`, log nothing, and keep the socket open. Do so too if a link
 *   cannot start for want of a working port: net tries again until the timeout. The peer's exit may
 *   be the cause, which net finds out. Without `is_broken`, `renew` asks to replace a link that
 *   works, as when a port is back. The `reason` is a phrase for the log, such as
 *   "mlx5_0:1 is down".
 * - Report FAILED, with the reason logged, only for what a new link cannot cure.
 * - When the socket ends or is cut, end the link. Net shuts it down to that end, once it has a new
 *   one. First stop taking puts in. Then report ARRIVED, in order, for at least every put that the
 *   peer may have seen DELIVERED. Then report CLOSED, and close the socket only after that.
 * - After CLOSED nothing of that link touches memory or is reported. `attach` may then come again
 *   for the peer, though never from inside a call of the carrier's.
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

/* Is added to the target's rank in a handshake, to ask for a link to replace a failed one. */
#define WEFT_CARRIER_RESUME_FLAG (1 << 29)

/* Is added to the tag of an ARRIVED, for a put that a carrier with `overtakes` has sent ahead. */
#define WEFT_CARRIER_OVERTOOK (UINT32_C(1) << 31)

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
    bool has_adapter; /* the host has one for this carrier, even if it cannot be used */
    struct weft_net_rail rail;
    char device[64];
    char why_not[200]; /* the reason, if `fabric` is 0 */
};

struct weft_carrier_stripe_ops {
    /* Called before start(). Names the interfaces that the carrier will use in `offer->device`. */
    void (*configure)(void *carrier, struct weft_carrier_env *env,
                      struct weft_carrier_offer *offer);
    /* Takes over the socket of a stripe that a connected peer has opened, or returns false. */
    bool (*admit)(void *carrier, int peer, int socket);
    /* The first is called WEFT_TCP_CHECKS times a timeout, the second every WEFT_TCP_TICK_NS. */
    void (*check)(void *carrier);
    void (*tick)(void *carrier);
    /* The time at which a poll has work that no descriptor will announce, or INT64_MAX. */
    int64_t (*due)(const void *carrier);
    /* The bytes of puts to `peer` that wait for room in a socket. The proxy paces slices by it. */
    uint64_t (*queued)(const void *carrier, int peer);
};

/* A carrier's row in the table. Each function's `carrier` is the object that open() made. */
struct weft_carrier_ops {
    const char *name;      /* in messages */
    const char *nccl_name; /* the value of NCCL_NET that selects it; NULL for plugins */
    /* An adapter sends and confirms puts, so the proxy need not pace them or save on messages. */
    bool is_rdma;
    /*
     * The carrier sends puts that have `overtakes` set ahead of all later puts, in order among
     * themselves. They ARRIVE with WEFT_CARRIER_OVERTOOK. If false, all puts arrive in order.
     */
    bool overtakes;
    bool calls_cuda; /* the thread that polls must have the rank's CUDA context */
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
     * until that report, and during it, since net watches it, shuts it down, and asks how it ended.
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

    /* Names what a connected link runs on, for the log. May be NULL. */
    void (*describe_link)(const void *carrier, int peer, char *text, size_t room);

    /*
     * Whether the peer has answered by the carrier's own path since the last call, which also asks
     * it again. While it does, a silent main connection ends nothing. May be NULL.
     */
    bool (*is_answering)(void *carrier, int peer);

    /* NULL unless the carrier makes further connections of its own. */
    const struct weft_carrier_stripe_ops *stripes;
};

#define WEFT_CARRIER_DECLARE(id, ops) extern const struct weft_carrier_ops ops;
WEFT_CARRIERS(WEFT_CARRIER_DECLARE)
#undef WEFT_CARRIER_DECLARE

extern const struct weft_carrier_ops *const weft_carriers[WEFT_CARRIER_COUNT];

#endif
