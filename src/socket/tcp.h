/*
 * Non-blocking TCP sockets, closed with weft_descriptor_close(). Nothing here logs: a failure is -1
 * with errno set.
 */
#ifndef WEFT_SOCKET_TCP_H
#define WEFT_SOCKET_TCP_H

#include "socket/address.h"

#include <sys/types.h>

/* If `*port` is 0, it becomes a free one. */
int weft_tcp_listen(const struct weft_address *address, uint16_t *port);

int weft_tcp_accept(int listener);

/* Only starts to connect. The socket turns writable when that ends; a send then tells how. */
int weft_tcp_connect(const struct weft_address *address, uint16_t port);

/* Both give the bytes moved, 0 if they would block. The end of the stream is ECONNRESET. */
ssize_t weft_tcp_send(int fd, const void *bytes, size_t count);
ssize_t weft_tcp_receive(int fd, void *bytes, size_t count);

/* Closes with a reset: unsent data is lost, and neither end keeps a port in TIME_WAIT. */
void weft_tcp_reset(int fd);

#endif
