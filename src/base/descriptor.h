/*
 * Descriptors that stay in this process: closed on exec, and also in the child of a fork. A peer
 * learns of our death when our sockets close, which a child that kept them would prevent.
 *
 * The calls return -1 and set errno as the system's do. The descriptors are non-blocking.
 */
#ifndef WEFT_BASE_DESCRIPTOR_H
#define WEFT_BASE_DESCRIPTOR_H

#include <stdbool.h>

int weft_descriptor_socket(int domain, int type);
int weft_descriptor_accept(int listener);
int weft_descriptor_event(void);
int weft_descriptor_epoll(void);

/* Closes `fd`, unless it is -1 or a fork has closed it. Keeps errno. */
void weft_descriptor_close(int fd);

/* Makes weft_descriptor_close() call `release` first, which frees a socket's TLS state. */
void weft_descriptor_on_close(void (*release)(int fd));

/*
 * Raises the soft limit on descriptors to the hard one, as NCCL does. Only the first call acts, so
 * a limit that the program sets later stands.
 */
void weft_descriptor_raise_limit(void);

/* Whether `error` says that descriptors, or the kernel's memory for them, have run out. */
bool weft_descriptor_exhausted(int error);

#endif
