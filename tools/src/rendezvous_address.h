/*
 * The address at which ranks that a launcher started reach rank 0, chosen so that no outsider is
 * given the ID. Ranks that share a secret use TCP. Others must be on one host, and use a Unix
 * socket, where the kernel names each end's user. Any error fails the process.
 */
#ifndef WEFT_TOOL_RENDEZVOUS_ADDRESS_H
#define WEFT_TOOL_RENDEZVOUS_ADDRESS_H

#include "launcher.h"

#include "bootstrap/job_admission.h"

#include <sys/socket.h>

enum { TOOL_RENDEZVOUS_MAX_ADDRESSES = 16 };

struct tool_socket_address {
    struct sockaddr_storage address;
    socklen_t length;
};

struct tool_rendezvous_target {
    char secret[WEFT_JOB_NAME_BYTES]; /* padded with zeros; all zeros at a Unix socket */
    int count;
    struct tool_socket_address
        addresses[TOOL_RENDEZVOUS_MAX_ADDRESSES]; /* rank 0 listens at the first */
};

void tool_rendezvous_resolve(const struct tool_launch_info *launch,
                             struct tool_rendezvous_target *target);

/* Whether the other end of a connection is another user's, at a Unix socket. */
bool tool_rendezvous_is_other_user(const struct tool_rendezvous_target *target, int fd);

#endif
