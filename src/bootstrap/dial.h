/* *Dials* a node of the bootstrap tree: connects, shows the ID, and blocks until it is welcomed. */
#ifndef WEFT_BOOTSTRAP_DIAL_H
#define WEFT_BOOTSTRAP_DIAL_H

#include "base/clock.h"
#include "io/connector.h"
#include "io/framed_conn.h"

#include <poll.h>
#include <stdatomic.h>

#define WEFT_DIAL_CANCEL_MS 50 /* the longest that a wait goes without checking `cancel` */
#define WEFT_DIAL_WARN_NS (20 * WEFT_NS_PER_S)

/* The usual `deadline`: a process that accepts but does not answer may only be stopped. */
#define WEFT_DIAL_NEVER INT64_MAX

/* A rank that waits, and what may end its wait. */
struct weft_caller {
    int rank;
    const atomic_uint *cancel; /* may be NULL */
    /* May be NULL. Called whenever a poll has found nothing; an error ends the wait. */
    weft_status (*check)(const void *context);
    const void *context;
};

struct weft_dial_outcome {
    int fd; /* the socket on which the ID was welcomed, or negative */
    char report[WEFT_CONNECTOR_REPORT_BYTES]; /* without a socket: how each address failed */
};

/* How long a host may be silent or out of reach during init. */
int weft_dial_timeout_s(void);

/* What a dial sends, and what it expects back. */
struct weft_dial_greeting {
    struct weft_id handshake;
    unsigned char welcome[WEFT_WIRE_HEADER_BYTES];
};

/*
 * Sets up a dial for the caller to advance. `connector` points into `greeting`, and has a new
 * epoll descriptor, which the caller closes. False, with errno set, if there is none to be had.
 */
bool weft_dial_prepare(const struct weft_id *id, const struct weft_endpoint *to,
                       struct weft_dial_greeting *greeting, struct weft_connector *connector);

/* If nobody answers by `deadline`, this logs nothing and succeeds, but `outcome` has no socket. */
weft_status weft_dial(const struct weft_caller *caller, const struct weft_id *id,
                      const struct weft_endpoint *to, int64_t deadline,
                      struct weft_dial_outcome *outcome);

/*
 * Polls `fd` once, or only sleeps if it is -1. Fails if the caller's `cancel` is set or its `check`
 * fails.
 */
weft_status weft_dial_wait(const struct weft_caller *caller, int fd, short events,
                           int milliseconds);

/*
 * dial_root.c. Gives a socket on which the root, whose addresses are `root`, has welcomed `id`. For
 * a static ID, rank 0 first starts that root, which turns its `*id` into the root's own ID, and the
 * other ranks retry until it has.
 */
weft_status weft_dial_root(const struct weft_caller *caller, struct weft_id *id,
                           const struct weft_endpoint *root, int *fd);

#endif
