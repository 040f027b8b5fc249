/*
 * A rank's link to one remote peer. peer_connections.c makes its first main connection and passes
 * its puts and events. failover.c replaces the link when it fails.
 */
#ifndef WEFT_TRANSPORT_NET_PEER_H
#define WEFT_TRANSPORT_NET_PEER_H

#include "io/connector.h"
#include "transport/net/internal.h"
#include "transport/net/put_journal.h"

enum weft_peer_phase {
    WEFT_PEER_UNUSED,
    WEFT_PEER_CONNECTING,
    WEFT_PEER_ATTACHED,
    WEFT_PEER_CONNECTED,
    WEFT_PEER_DRAINING, /* we have shut the main connection down, and await the carrier's CLOSED */
    WEFT_PEER_DETACHED, /* between two links */
    WEFT_PEER_FAILING,
    WEFT_PEER_ENDED
};

/* Why a link is to be replaced. Each is more pressing than those before it. */
enum weft_failover_need {
    WEFT_NEED_NONE,
    WEFT_NEED_HOME,    /* it works, but should return to the peer address that it first used */
    WEFT_NEED_RENEWAL, /* it works, but the carrier or the peer wants another */
    WEFT_NEED_STALL,   /* its main connection is silent, and may yet recover */
    WEFT_NEED_FAULT,
};

struct weft_failover {
    enum weft_failover_need need;
    char reason[160];    /* for the log, or "" if only the peer knows one */
    bool is_recovering;  /* the reason is a fault, and not a path that is back */
    uint32_t generation; /* counts the connections that the lower rank has chosen */
    unsigned ticks;      /* since the latest dial began, or the latest connection was chosen */
    /* A link has failed, and no put has been DELIVERED since, for `checks` timeout checks. */
    bool is_troubled;
    unsigned checks;
    uint64_t dropped_at_start; /* puts delivered before this link; more show that it works */
    bool is_expected;          /* the lower rank has dialled, so a clean close is not its exit */
    bool is_gone;              /* report CLOSED once the link has drained */
    LIST_HEAD(, weft_resume_socket) sockets;
    struct weft_resume_socket *chosen; /* the one that will be the main connection, or NULL */
    struct weft_address home;          /* the peer's address on the first main connection */
    bool is_away; /* the current main connection is a detour, or not at `home` */
};

struct weft_connect_attempt {
    int rank;
    int deferred_socket; /* the peer's unanswered connection to us, or -1 */
    unsigned char handshake[WEFT_HANDSHAKE_BYTES], answer[WEFT_HANDSHAKE_BYTES];
    struct weft_connector connector;
};

struct weft_peer {
    struct weft_put_journal journal;
    struct weft_put_counts arrived;
    struct weft_connect_attempt *attempt;
    int socket; /* the main connection, which the carrier owns; or -1 */
    bool has_connected;
    struct weft_tcp_watch watch, stall_watch;
    char address[WEFT_ADDRESS_TEXT_MAX];
    struct weft_failover failover;
};

/* peer_connections.c. Dials, with `flags` added to the peer's rank. False if there is no memory. */
bool weft_peer_start_attempt(struct weft_net *net, int rank, int flags);
void weft_peer_stop_attempt(struct weft_net *net, struct weft_peer *peer);
void weft_peer_attach(struct weft_net *net, int rank, int socket);

/* Passes an event to the endpoint's user, who may make puts, or end the peer and so free it. */
void weft_peer_report(struct weft_net *net, weft_net_event event, int rank, uint32_t tag);

/* Frees the peer, and reports CLOSED or FAILED. */
void weft_peer_end(struct weft_net *net, weft_net_event event, int rank);

/* Only marks the peer: FAILED is reported by the next poll, since we may be inside a callback. */
void weft_peer_fail(struct weft_net *net, int rank);
void weft_peer_fail_for_memory(struct weft_net *net, int rank);

/* failover.c. Call these on the carrier's CONNECTED and CLOSED. The second may free the peer. */
void weft_failover_on_connected(struct weft_net *net, int rank);
void weft_failover_on_closed(struct weft_net *net, int rank);

/* Takes the result of weft_connector_advance() for a peer that is past CONNECTING. */
void weft_failover_on_dial(struct weft_net *net, int rank, int result);

/* As weft_peers_admit(), for a handshake that asks for a new link. */
bool weft_failover_admit(struct weft_net *net, const unsigned char *handshake, int socket);

/* Reads the peer's new connections, and starts the new link if it can. May free the peer. */
void weft_failover_advance(struct weft_net *net, int rank);

/* Call every WEFT_TCP_TICK_NS, and WEFT_TCP_CHECKS times in each timeout. */
void weft_failover_tick(struct weft_net *net, int rank);
void weft_failover_check(struct weft_net *net, int rank);

void weft_failover_close(struct weft_net *net, struct weft_peer *peer);

#endif
