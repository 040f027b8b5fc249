/*
 * Non-blocking TCP sockets, closed with weft_descriptor_close(). Nothing here logs: a failure is -1
 * with errno set.
 */
#ifndef WEFT_IO_TCP_H
#define WEFT_IO_TCP_H

#include "io/address.h"

#include <sys/socket.h>

/* Returns a listening socket. If `*port` is 0, it is set to a free port. */
int weft_tcp_listen(const struct weft_address *address, uint16_t *port);

int weft_tcp_accept(int listener);

/* Only starts to connect. The socket turns writable when that ends, and a send gives any error. */
int weft_tcp_connect(const struct weft_address *address, uint16_t port);

struct weft_tcp_source {
    struct weft_address address;
    char device[IF_NAMESIZE]; /* the interface to send by, or "" for the routing table's choice */
};

/* As weft_tcp_connect(), but from the source `from`, unless that is NULL. */
int weft_tcp_connect_from(const struct weft_tcp_source *from, const struct weft_address *address,
                          uint16_t port);

/* Has the socket use that interface alone. Before Linux 5.7 this works only for root. */
bool weft_tcp_bind_device(int fd, const char *device);

/* Returns a second socket at the address and port of `listener`, which is bound to a device. */
int weft_tcp_listen_beside(int listener, const struct weft_tcp_source *at, uint16_t port);

/* Gives the source address that the routing table picks for `to`. False if there is no route. */
bool weft_tcp_route(const struct weft_address *to, struct weft_address *source);

/* After a system call on a socket has failed: errno, or 0 if it is worth trying again. */
int weft_tcp_error(void);

/* Whether the errno value says that the other end has closed or reset the connection. */
bool weft_tcp_is_hang_up(int error);

/* Whether the errno value means a hang-up or a network fault, which reconnecting may cure. */
bool weft_tcp_is_cut(int error);

/* False for a socket that is still connecting or has been reset, and for any but a TCP socket. */
bool weft_tcp_is_connected(int fd);

/* Whether the other end has closed cleanly, with a FIN, which no network fault causes. */
bool weft_tcp_was_closed(int fd);

/*
 * As the system calls, but without SIGPIPE. A connection's bytes must move only through this file's
 * functions, since they may be encrypted. After a short send, the next must start with the first
 * byte that was not sent, as TLS may have encrypted it already. The caller may send other data only
 * if the send moved some bytes and stopped exactly between two iovecs.
 */
ssize_t weft_tcp_sendmsg(int fd, const struct msghdr *message);
ssize_t weft_tcp_recvmsg(int fd, struct msghdr *message);
ssize_t weft_tcp_recv(int fd, void *bytes, size_t count);

/* Gives an upper bound on the sent bytes that the peer's process cannot read yet. */
bool weft_tcp_unacked(int fd, int *bytes);

/*
 * Both return the bytes moved, or 0 with errno EAGAIN if they would block. The end of the stream is
 * the error ECONNRESET.
 */
ssize_t weft_tcp_send(int fd, const void *bytes, size_t count);
ssize_t weft_tcp_receive(int fd, void *bytes, size_t count);

/*
 * Has the kernel probe an idle connection, and end it somewhat more than `seconds` after the last
 * answer. The kernel of a stopped process still answers. New sockets have 30 seconds.
 */
void weft_tcp_keep_alive(int fd, int seconds);

/*
 * The same probes, for an owner that looks for silence itself. The kernel waits as long as it can,
 * since it counts only answers, and would end a connection on which the peer's probes still arrive.
 * Where the owner cannot see silence, this is weft_tcp_keep_alive() for `timeout_s` instead.
 */
void weft_tcp_keep_probing(int fd, int seconds, int timeout_s);

#define WEFT_TCP_CONGESTION_MAX 16 /* the bytes of an algorithm's name, with its zero */

/* False if the kernel lacks that congestion control, or does not allow it. */
bool weft_tcp_set_congestion(int fd, const char *name);

#define WEFT_TCP_CHECKS 10

/* The state of weft_tcp_is_silent() or weft_tcp_is_stalled() for a socket. Starts as zeros. */
struct weft_tcp_watch {
    uint32_t segments;
    unsigned quiet_checks;
};

/*
 * Notices a cut cable even while sent data is unacked, which keepalives do not. Call it
 * WEFT_TCP_CHECKS times in each timeout: true if no packet came during that many calls. Both ends
 * must have set weft_tcp_keep_alive() to that timeout.
 */
bool weft_tcp_is_silent(int fd, struct weft_tcp_watch *watch);

#define WEFT_TCP_TICK_NS 250000000

/*
 * A quicker sign of a cut cable, which heavy congestion can give too. Call it every
 * WEFT_TCP_TICK_NS: true if our packets have had no answer for a second, or for up to five while
 * round trips are long.
 */
bool weft_tcp_is_stalled(int fd, struct weft_tcp_watch *watch);

/* The other end's address and port, which are zeros once it has reset. Returns `text`. */
char *weft_tcp_peer_text(int fd, char text[WEFT_ADDRESS_TEXT_MAX]);

void weft_tcp_ends(int fd, struct weft_address *ours, struct weft_address *theirs);

/* Gives the other end's address. False if that equals ours, as it does within one host. */
bool weft_tcp_is_remote(int fd, struct weft_address *theirs);

/* Closes with a reset: unsent data is lost, and neither end keeps a port in TIME_WAIT. */
void weft_tcp_reset(int fd);

/* The connection's shortest round-trip time in nanoseconds, or 0 if the kernel does not say. */
uint64_t weft_tcp_round_trip(int fd);

#endif
