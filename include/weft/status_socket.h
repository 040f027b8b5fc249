/*
 * How `weft status` finds a process: by an abstract Unix socket, whose name is this prefix and the
 * process's random ID in 16 hexadecimal digits. docs/status.md has the commands that it takes.
 */
#ifndef WEFT_STATUS_SOCKET_H
#define WEFT_STATUS_SOCKET_H

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define WEFT_STATUS_SOCKET_PREFIX "weft-status-"

/* Returns the address's length. */
static inline socklen_t weft_status_socket_address(uint64_t process, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          WEFT_STATUS_SOCKET_PREFIX "%016" PRIx64, process);

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

#endif
