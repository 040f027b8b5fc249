/* Gives each peer exactly one main TCP connection, hands it to the carrier, and tracks it. */
#ifndef WEFT_TRANSPORT_NET_PEER_CONNECTIONS_H
#define WEFT_TRANSPORT_NET_PEER_CONNECTIONS_H

#include "io/handshake.h"
#include "transport/net/carrier.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* net.c fills in the first four members before any call but weft_peers_open() and _close(). */
struct weft_peers {
    struct weft_carrier_env env;
    const struct weft_carrier_ops *ops;
    void *carrier;
    struct weft_net_callbacks callbacks;

    unsigned char *phases; /* each rank's enum phase */
    /* NULL until the peer is first used, and after its link has ended. */
    struct weft_peer **by_rank;
    int count; /* how many of `by_rank` are not NULL */
    LIST_HEAD(, weft_connect_attempt) attempts;
    int epoll;           /* readable when an attempt to connect has work */
    int64_t due;         /* when an attempt has work that `epoll` will not announce */
    int64_t round_trip;  /* the longest to any peer, in nanoseconds */
    bool has_unreported; /* some peer has failed, and FAILED is yet to be reported */

    /* Another thread sets `keeps_failures`, and reads `has_failures` and `failures`. */
    atomic_bool keeps_failures, has_failures;
    char *_Atomic *failures; /* by rank: why its link failed, or NULL */
    bool withholds_log;      /* errors in the current poll are kept and not printed */
};

/* Call weft_peers_close() even if this fails. */
weft_status weft_peers_open(struct weft_peers *peers, const struct weft_net_self *self);

/* The callbacks for the carrier. They update a peer's phase, and then call `peers->callbacks`. */
struct weft_net_callbacks weft_peers_callbacks(struct weft_peers *peers);

/* As weft_net_connect(), weft_net_disconnect() and weft_net_put(). */
void weft_peers_connect(struct weft_peers *peers, int rank);
void weft_peers_disconnect(struct weft_peers *peers, int rank);
void weft_peers_put(struct weft_peers *peers, int rank, const struct weft_net_put *put);

/* The acceptor's callback, with the peers as `context`. Returns whether it took over `socket`. */
bool weft_peers_admit(void *context, const unsigned char handshake[WEFT_HANDSHAKE_BYTES],
                      int socket);

/* Advances the attempts to connect, and returns whether any had an event. */
bool weft_peers_advance(struct weft_peers *peers, int64_t now);

/* Fails each peer whose host has fallen silent. Call this WEFT_TCP_CHECKS times in each timeout. */
void weft_peers_check(struct weft_peers *peers);

/* Reports FAILED for the peers that have failed, and returns whether there were any. */
bool weft_peers_report_failures(struct weft_peers *peers);

void weft_peers_close(struct weft_peers *peers);

#endif
