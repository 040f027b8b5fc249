/*
 * Accepts connections, and keeps each one *pending* until its whole handshake has arrived. A
 * pending connection cannot block the others by staying silent, and is sent nothing but what TLS
 * needs. While the process has a key, every TCP connection must use TLS.
 */
#ifndef WEFT_IO_ACCEPTOR_H
#define WEFT_IO_ACCEPTOR_H

#include "io/address.h"
#include "io/handshake.h"

#include <sys/queue.h>

struct weft_acceptor {
    struct weft_endpoint wanted;     /* one port, on several addresses */
    struct weft_endpoint bound;      /* those of the wanted addresses that could be bound */
    int fds[2 * WEFT_ADDRESSES_MAX]; /* their listening sockets, and then those for detours */
    unsigned detour_count;
    int epoll;                                   /* readable when weft_acceptor_serve() has work */
    TAILQ_HEAD(, weft_acceptor_pending) pending; /* the oldest first */
    int pending_count;
    int expected;            /* how many ranks may connect at once; raises the limit on `pending` */
    size_t handshake_bytes;  /* WEFT_HANDSHAKE_BYTES; the owner may raise it up to WEFT_ID_BYTES */
    int64_t grace_ns;        /* a pending connection is not evicted while it is younger than this */
    unsigned starved_checks; /* accept() calls in a row with no descriptor free and none to evict */
    bool stalled;            /* it had no room for a connection, and awaits weft_acceptor_retry() */
    bool admits_clear_text;  /* `admit` also gets connections that lack TLS, to refuse them */
    bool is_open, is_unix, paused;
};

/* Takes over `socket` if the handshake is valid. On false, the acceptor resets the connection. */
typedef bool weft_acceptor_admit(void *context, const unsigned char *handshake, int socket);

/* The addresses to listen on for the ranks of this host alone, or for those of all hosts. */
weft_status weft_acceptor_addresses(bool local_only, struct weft_endpoint *wanted);

/*
 * Listens on the port in `wanted`, or on a free one if that is 0. False, with errno set, on
 * failure. Close the acceptor even then.
 */
bool weft_acceptor_listen(struct weft_acceptor *acceptor, const struct weft_endpoint *wanted);

/*
 * As weft_acceptor_listen(), but takes over a listening Unix socket. Connections from other users
 * are closed. Ours have no handshake: each is admitted, unread, once it has something to read.
 */
bool weft_acceptor_listen_unix(struct weft_acceptor *acceptor, int fd);

/* Logs, from errno, why listening failed, and returns the error. */
weft_status weft_acceptor_fail(int rank);

/* Does a bounded amount of work, and returns whether there was any. */
bool weft_acceptor_serve(struct weft_acceptor *acceptor, weft_acceptor_admit *admit, void *context);

/*
 * Has a stalled acceptor try once more. It stalls when it needs room or a descriptor, and may evict
 * no connection. With a `grace_ns` of 0, only a lack of descriptors stalls it.
 */
void weft_acceptor_retry(struct weft_acceptor *acceptor);

/* While an acceptor is paused, new connections wait in the kernel's backlog. */
void weft_acceptor_pause(struct weft_acceptor *acceptor, bool paused);

/* Closes the listening sockets, which refuses new connections and those in the backlog. */
void weft_acceptor_shut(struct weft_acceptor *acceptor);

/* Does nothing to an acceptor that is all zeros. */
void weft_acceptor_close(struct weft_acceptor *acceptor);

#endif
