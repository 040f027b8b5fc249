/* Opens the sockets on which a process is asked for its job's status. Failures are only logged. */
#ifndef WEFT_MONITOR_STATUS_LISTENER_H
#define WEFT_MONITOR_STATUS_LISTENER_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Listens for ncclras on a loopback port, which all processes of one user share. The kernel gives
 * each caller to any one of them. Returns the socket, or -1.
 */
int weft_status_listen_tcp(void);

/* Listens for `weft status` on an abstract Unix socket, named for this process. Or returns -1. */
int weft_status_listen_unix(uint64_t process);

/* Whether a caller on the Unix socket is this process's user, or root. */
bool weft_status_may_ask(int fd);

#endif
