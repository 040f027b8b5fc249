/*
 * TLS on a non-blocking socket, for io/tcp.c. The socket still behaves as one without it: it is
 * readable whenever a receive would give bytes, and a send is short until the kernel has all of it.
 * So owners of sockets need not know of TLS. The handshake runs within the first sends and
 * receives.
 */
#ifndef WEFT_IO_TLS_H
#define WEFT_IO_TLS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#define WEFT_TLS_HELLO_BYTE 0x16 /* the first that a client sends */

/* A fatal handshake_failure alert, by which a listener says that it has another key, or none. */
#define WEFT_TLS_REFUSAL "\x15\x03\x03\x00\x02\x02\x28"
#define WEFT_TLS_REFUSAL_BYTES (sizeof WEFT_TLS_REFUSAL - 1)

struct weft_tls;

/* The socket uses TLS until weft_descriptor_close(). False, with errno set, on failure. */
bool weft_tls_start(int fd, bool is_server);

/* Frees a socket's TLS state. Call it before any close but weft_descriptor_close(). */
void weft_tls_end(int fd);

extern atomic_bool weft_tls_was_started;
struct weft_tls *weft_tls_find(int fd);

/* NULL if the socket does not use TLS. */
static inline struct weft_tls *weft_tls_of(int fd)
{
    return __builtin_expect(atomic_load_explicit(&weft_tls_was_started, memory_order_relaxed), 0)
               ? weft_tls_find(fd)
               : NULL;
}

/*
 * As sendmsg() and recvmsg(). The error is EKEYREJECTED if the peer refused the handshake, and
 * EBADMSG if bytes were altered on the way.
 */
ssize_t weft_tls_send(struct weft_tls *tls, const struct iovec *parts, size_t count);
ssize_t weft_tls_receive(struct weft_tls *tls, const struct iovec *parts, size_t count);

/* Whether the kernel has taken any byte, which shows that the socket has connected. */
bool weft_tls_is_connected(const struct weft_tls *tls);

/* An upper bound on the sent bytes that the peer cannot decrypt yet. The kernel holds `queued`. */
int weft_tls_unacked(struct weft_tls *tls, int queued);

#endif
