/* Offers a few file descriptors, in numbered slots, to the other ranks of a host. */
#ifndef WEFT_TRANSPORT_LOCAL_FD_EXCHANGE_H
#define WEFT_TRANSPORT_LOCAL_FD_EXCHANGE_H

#include "io/unix_server.h"

#include <stdatomic.h>

#define WEFT_FD_EXCHANGE_SLOTS 4

/* The name of the exchange's Unix socket. It is random only to be unique, and is not secret. */
struct weft_fd_exchange_name {
    unsigned char bytes[WEFT_UNIX_SERVER_NAME_BYTES];
};

struct weft_fd_exchange;

/* Starts a thread that serves clients that have our uid and send `id`. */
weft_status weft_fd_exchange_start(const struct weft_id *id, int rank,
                                   struct weft_fd_exchange_name *name,
                                   struct weft_fd_exchange **exchange);

/*
 * Serves `fd` as `slot` from now on. The caller still owns `fd`, and keeps it open until the stop.
 */
void weft_fd_exchange_offer(struct weft_fd_exchange *exchange, unsigned slot, int fd);

/* Stops the thread and frees the exchange, which may be NULL. */
void weft_fd_exchange_stop(struct weft_fd_exchange *exchange);

/*
 * Gets the descriptor that rank `peer` offers as `slot`. It is close-on-exec, and the caller must
 * close it. Gives up with WEFT_ERR_USAGE soon after `*cancel` becomes non-zero; `cancel` may be
 * NULL.
 */
weft_status weft_fd_exchange_fetch(const struct weft_id *id, int rank, int peer,
                                   const struct weft_fd_exchange_name *name, unsigned slot,
                                   const atomic_uint *cancel, int *fd);

#endif
