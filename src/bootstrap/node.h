/*
 * One node of the bootstrap tree: its connections to the ranks below it, and what they are still
 * to be sent. The root node gathers their records; an inner node passes them up to its parent.
 * Every call needs the lock of the event loop that serves the node's connections.
 */
#ifndef WEFT_BOOTSTRAP_NODE_H
#define WEFT_BOOTSTRAP_NODE_H

#include "bootstrap/beacon_probe.h"
#include "bootstrap/root.h"
#include "bootstrap/uplink.h"

/* A node's connection to a child. */
struct weft_node_conn {
    struct weft_conn conn;
    LIST_ENTRY(weft_node_conn) link;
    struct weft_node *node;
    int rank;          /* at the other end; WEFT_NO_RANK before its JOIN */
    bool same_process; /* that rank is in this process */
    bool in_tree;      /* it has joined, and was not redirected */
    bool left;         /* it has sent LEAVE, so closing is no failure */
    bool owed_result;  /* some of the node's `result` has yet to be queued */
    size_t result_at;  /* bytes of that result's body queued so far */
    bool sent_failure;

    /* What lets the child go on after a cut. */
    struct weft_tcp_watch silence;
    bool is_cut; /* `conn` then belongs to `probe` */
    struct weft_beacon_probe probe;
    unsigned char token[WEFT_WIRE_TOKEN_BYTES];
    struct weft_wire_placement placement;
    uint32_t results;      /* how many RESULTs it has been owed, with its placement */
    uint32_t frames_taken; /* on all its connections */
    uint32_t serial;       /* how many of its frames precede the next on this connection */
};

struct weft_node {
    int owner;  /* the rank whose inner node this is; WEFT_NO_RANK for a root */
    int nranks; /* for an inner node */
    struct weft_id id;
    struct weft_job job; /* that of its ranks; unnamed, unless a static ID leads here */
    LIST_HEAD(, weft_node_conn) children;
    struct weft_uplink parent;
    bool has_parent; /* it is attached, and not lost */
    bool sent_failure_up;
    int64_t next_tick;
    struct weft_root root;
    struct weft_frame *result;        /* of the latest all-gather; NULL until all ranks joined */
    struct weft_wire_failure failure; /* every rank is sent this, even one that joins later */
    bool retired;                     /* its ID admits nobody any more */
    bool has_refused;                 /* a rank of another job, which is logged only once */
    bool has_refused_key;             /* a caller with the wrong encryption key, logged only once */

    /* For server.c. */
    LIST_ENTRY(weft_node) link;
    struct weft_loop_listener *listener;
    struct weft_id static_id; /* also leads here while the node expects ranks; or all zeros */
};

/* The caller fills in `id`. NULL if memory has run out. */
struct weft_node *weft_node_make(int owner, int nranks);
void weft_node_free(struct weft_node *node);

/* Takes over a socket that has shown the node's ID, unless it returns false. */
bool weft_node_add_child(struct weft_node *node, struct weft_loop *loop, int fd);

/* Takes over what the owner's uplink holds. */
void weft_node_attach(struct weft_node *node, struct weft_loop *loop,
                      const struct weft_uplink *parent);

/* Looks after connections that are silent or cut. Returns when to do so again, or INT64_MAX. */
int64_t weft_node_tend(struct weft_node *node, int64_t now);

/* Sends what it can of results, failures and records. Call it after every change to the node. */
void weft_node_flush(struct weft_node *node);

/* Whether ranks that have yet to connect should be able to. */
bool weft_node_expects_ranks(const struct weft_node *node);

/* After a flush: no rank is connected or expected, and nothing is left to send. */
bool weft_node_is_done(const struct weft_node *node);

#endif
