/* The state of a rank's network endpoint, which net.c and peer_connections.c share. */
#ifndef WEFT_TRANSPORT_NET_INTERNAL_H
#define WEFT_TRANSPORT_NET_INTERNAL_H

#include "io/acceptor.h"
#include "transport/net/carrier.h"
#include "transport/net/interface_pairs.h"

#include <stdatomic.h>

struct weft_net {
    struct weft_net_self self; /* its strings are NULL, since the caller's may not last */
    struct weft_net_info info;
    struct weft_net_handle *handles;
    void *candidates[WEFT_CARRIER_COUNT]; /* open carriers; after the selection, only one */
    struct weft_carrier_offer offers[WEFT_CARRIER_COUNT];
    enum weft_carrier_id chosen;
    char description[96];
    struct weft_interfaces interfaces;
    struct weft_acceptor acceptor;
    struct weft_acceptor shadowed_acceptor; /* not opened unless an interface is shadowed */
    int wake;
    bool started, inbox_on_gpu;
    int64_t next_accept, next_check, next_tick;

    struct weft_carrier_env env;
    const struct weft_carrier_ops *ops;
    void *carrier;
    struct weft_net_callbacks callbacks;

    unsigned char *phases;    /* each rank's enum weft_peer_phase */
    struct weft_peer **peers; /* by rank; NULL until first used, and after the link has ended */
    int peer_count;           /* how many of `peers` are not NULL */
    int opening_count;        /* of dials, and of new connections that are to replace a link */
    int epoll;                /* readable when one of those has work */
    int64_t due;              /* when they have work that `epoll` will not announce */
    int64_t quiet_until[2];   /* planned, and forced, link changes log no warning before then */
    int64_t round_trip;       /* the longest to any peer, in nanoseconds */
    bool has_unreported;      /* some peer has failed, and FAILED is yet to be reported */

    _Atomic int64_t bypassed_until; /* until then, silent sockets are excused: RDMA still works */

    /* Another thread sets `keeps_failures`, and reads `has_failures` and `failures`. */
    atomic_bool keeps_failures, has_failures;
    char *_Atomic *failures;          /* by rank: why its link failed, or NULL */
    atomic_bool *exits, has_new_exit; /* by rank: weft_net_note_exit() was called */
    bool withholds_log;               /* errors in the current poll are kept and not printed */
};

/* peer_connections.c. Call weft_peers_close() even if this fails. */
weft_status weft_peers_open(struct weft_net *net);

/* The carrier's `on_event`. Updates the peer's phase, and then calls that of `net->callbacks`. */
void weft_peers_on_event(void *context, weft_net_event event, int rank, uint32_t tag);

/* failover.c. The carrier's `renew`. */
void weft_peers_renew(void *context, int rank, bool is_broken, const char *reason);

/*
 * The acceptor's callback, with the endpoint as `context`. Returns whether it took over `socket`.
 */
bool weft_peers_admit(void *context, const unsigned char handshake[WEFT_HANDSHAKE_BYTES],
                      int socket);

/* Advances the attempts to connect, and returns whether any had an event. */
bool weft_peers_advance(struct weft_net *net, int64_t now);

/* Fails each peer whose host has fallen silent. Call this WEFT_TCP_CHECKS times in each timeout. */
void weft_peers_check(struct weft_net *net);

/* Looks for connections that have stalled. Call this every WEFT_TCP_TICK_NS. */
void weft_peers_tick(struct weft_net *net);

/* Reports FAILED for the peers that have failed, and returns whether there were any. */
bool weft_peers_report_failures(struct weft_net *net);

void weft_peers_close(struct weft_net *net);

#endif
