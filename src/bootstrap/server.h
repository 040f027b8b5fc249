/*
 * The thread that serves all the bootstrap nodes of this process: the roots of the IDs that it has
 * made, and the inner nodes of its ranks. The thread exists only while there is a node.
 */
#ifndef WEFT_BOOTSTRAP_SERVER_H
#define WEFT_BOOTSTRAP_SERVER_H

#include "bootstrap/uplink.h"

/*
 * Makes a new ID and starts to listen for its ranks. `local_only` keeps to the loopback address.
 * Without it, NCCL_COMM_ID gives a static ID, for which rank 0 listens only when it joins. A static
 * ID serves any number of joins, one after another, and needs no retiring.
 */
weft_status weft_bootstrap_make_id(struct weft_id *id, bool local_only);

/* As weft_bootstrap_make_id(), but ignores NCCL_COMM_ID. */
weft_status weft_bootstrap_make_secret_id(struct weft_id *id, bool local_only);

/* Stops listening for `id` if this process made it. Any other 128 bytes are ignored in silence. */
void weft_bootstrap_retire_id(const struct weft_id *id);

/*
 * Starts the root of the static ID `*id` at `wanted`, and replaces `*id` with that root's own ID.
 * If it cannot listen, it logs nothing and succeeds, but `*error` is an errno value in place of 0.
 */
weft_status weft_server_open_static(struct weft_id *id, const struct weft_endpoint *wanted,
                                    int *error);

/* Starts an inner node for `rank`, and makes its ID. */
weft_status weft_server_open_node(int rank, int nranks, bool local_only, struct weft_id *id);

/* Gives that node its uplink. Takes over what `parent` holds in any case. */
void weft_server_attach_node(const struct weft_id *id, struct weft_uplink *parent);

/* The inner node takes no more ranks, and ends once those that it has are gone. */
void weft_server_retire_node(const struct weft_id *id);

/* Whether this process has a node for `id`, and whether it has one that has failed. */
bool weft_server_has_node(const struct weft_id *id);
bool weft_server_has_failed(const struct weft_id *id);

/*
 * If this process has a node for `id`, sends `failure` to the other ranks. Unlike a FAILURE frame
 * to that node, this needs no descriptor, and is done before the caller can exit. A caller that
 * never `joined` cannot fail ranks that have all joined without it.
 */
void weft_server_fail_node(const struct weft_id *id, bool joined,
                           const struct weft_wire_failure *failure);

#endif
