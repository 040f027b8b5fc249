/*
 * Finds out whether a child whose connection was cut is alive, by holding a connection to its
 * beacon. That works while the child is stopped or busy, since only its kernel has to answer.
 */
#ifndef WEFT_BOOTSTRAP_BEACON_PROBE_H
#define WEFT_BOOTSTRAP_BEACON_PROBE_H

#include "bootstrap/wire.h"

struct weft_beacon_probe {
    struct weft_address address;
    uint16_t port;        /* 0 if the child has no beacon */
    bool is_behind_nat;   /* so `address` is not its own, and it just gets the whole timeout */
    unsigned quiet_ticks; /* since the child's host was last heard */
    struct weft_loop *loop;
    struct weft_tcp_watch silence; /* of the current socket, once that `is_watched` */
    bool is_watched;
};

/*
 * Resets the child's connection, `conn`, and from then on keeps the probe's socket there. Like the
 * calls below, it returns false if the child has gone, or has been out of reach for the timeout.
 */
bool weft_beacon_probe_start(struct weft_beacon_probe *probe, struct weft_conn *conn);

/* For an event on `conn`. */
bool weft_beacon_probe_serve(struct weft_beacon_probe *probe, struct weft_conn *conn);

/* Call it every WEFT_TCP_TICK_NS. */
bool weft_beacon_probe_tick(struct weft_beacon_probe *probe, struct weft_conn *conn);

#endif
