/* A rank's side of the bootstrap. root.c has the other side, and wire.h what passes between them.
 */
#include "bootstrap/bootstrap.h"

#include "base/descriptor.h"
#include "bootstrap/dial.h"
#include "bootstrap/root.h"
#include "bootstrap/wire.h"
#include "socket/tcp.h"
#include "weft/log.h"

#include <stdlib.h>

struct weft_bootstrap {
    struct weft_id id;
    int rank;
    int nranks;
    const atomic_uint *cancel;
    int fd;
    bool joined;
    unsigned char beside_root[]; /* by rank: it is in the root's process; all 0 until joined */
};

static weft_status wait_for(const struct weft_bootstrap *bootstrap, short events)
{
    struct pollfd line = {.fd = bootstrap->fd, .events = events};

    return weft_dial_wait(&line, 1, bootstrap->rank, bootstrap->cancel);
}

static size_t compose(unsigned char message[WEFT_WIRE_MESSAGE_MAX], enum weft_wire_kind kind,
                      const void *body, size_t length)
{
    weft_wire_put_header(message, kind, length);
    if (length > 0)
        memcpy(message + WEFT_WIRE_HEADER_BYTES, body, length);
    return WEFT_WIRE_HEADER_BYTES + length;
}

/* A broken connection is left for the next read to find: the root's last words come first. */
static weft_status send_bytes(const struct weft_bootstrap *bootstrap, const unsigned char *bytes,
                              size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t sent = weft_tcp_send(bootstrap->fd, bytes + done, count - done);
        if (sent < 0)
            break;
        if (sent == 0)
            WEFT_TRY(wait_for(bootstrap, POLLOUT));
        done += (size_t)sent;
    }
    return WEFT_OK;
}

static weft_status report_lost_root(const struct weft_bootstrap *bootstrap)
{
    const unsigned char *maker = memchr(bootstrap->beside_root, true, (size_t)bootstrap->nranks);

    if (maker)
        return weft_fail(WEFT_ERR_REMOTE, bootstrap->rank,
                         "rank %d, which made the unique ID, has gone during init: %m; see its own "
                         "output",
                         (int)(maker - bootstrap->beside_root));
    return weft_fail(WEFT_ERR_REMOTE, bootstrap->rank,
                     "the process that made the unique ID (usually rank 0) has gone during init: "
                     "%m; see its own output");
}

static weft_status receive_bytes(const struct weft_bootstrap *bootstrap, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t received =
            weft_tcp_receive(bootstrap->fd, (unsigned char *)bytes + done, count - done);
        if (received < 0)
            return report_lost_root(bootstrap);
        if (received == 0)
            WEFT_TRY(wait_for(bootstrap, POLLIN));
        done += (size_t)received;
    }
    return WEFT_OK;
}

static weft_status receive_failure(const struct weft_bootstrap *bootstrap, size_t length)
{
    unsigned char body[WEFT_WIRE_BODY_MAX + 1] = {0};

    WEFT_TRY(receive_bytes(bootstrap, body, length));
    return weft_fail(weft_get32(body) == WEFT_WIRE_FAULT_USAGE ? WEFT_ERR_USAGE : WEFT_ERR_REMOTE,
                     bootstrap->rank, "%s", (const char *)body + WEFT_WIRE_FAULT_BYTES);
}

/* Sends a message, and reads a RESULT of `result_bytes`. */
static weft_status ask(const struct weft_bootstrap *bootstrap, enum weft_wire_kind kind,
                       const void *body, size_t length, void *result, size_t result_bytes)
{
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];

    WEFT_TRY(send_bytes(bootstrap, message, compose(message, kind, body, length)));
    WEFT_TRY(receive_bytes(bootstrap, message, WEFT_WIRE_HEADER_BYTES));

    size_t announced = weft_wire_length(message);
    if (weft_wire_kind(message) == WEFT_WIRE_RESULT && announced == result_bytes)
        return receive_bytes(bootstrap, result, result_bytes);
    if (weft_wire_kind(message) == WEFT_WIRE_FAILURE && announced <= WEFT_WIRE_BODY_MAX)
        return receive_failure(bootstrap, announced);
    return weft_fail(WEFT_ERR_REMOTE, bootstrap->rank,
                     "the process that made the unique ID sent a malformed message; load the same "
                     "Weft in every process");
}

static weft_status enter(struct weft_bootstrap *bootstrap)
{
    unsigned char body[WEFT_WIRE_JOIN_BYTES];

    weft_put32(body, (uint32_t)bootstrap->rank);
    weft_put32(body + 4, (uint32_t)bootstrap->nranks);
    body[8] = weft_root_serves(&bootstrap->id);
    WEFT_TRY(weft_dial(&bootstrap->id, bootstrap->rank, bootstrap->cancel, &bootstrap->fd));
    WEFT_TRY(ask(bootstrap, WEFT_WIRE_JOIN, body, sizeof body, bootstrap->beside_root,
                 (size_t)bootstrap->nranks));
    bootstrap->joined = true;
    return WEFT_OK;
}

weft_status weft_bootstrap_join(const struct weft_id *id, int rank, int nranks,
                                const atomic_uint *cancel, struct weft_bootstrap **bootstrap)
{
    *bootstrap = NULL;
    if (rank < 0 || rank >= nranks || nranks > WEFT_WIRE_RANKS_MAX)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "cannot be rank %d of %d: ranks count from 0 to one below the size", rank,
                         nranks);

    struct weft_bootstrap *made = calloc(1, sizeof *made + (size_t)nranks);
    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory during init");
    *made = (struct weft_bootstrap){
        .id = *id, .rank = rank, .nranks = nranks, .cancel = cancel, .fd = -1};

    weft_status status = enter(made);
    if (status == WEFT_OK)
        *bootstrap = made;
    else
        weft_bootstrap_leave(made, status, weft_thread_error());
    return status;
}

void weft_bootstrap_instance(const struct weft_bootstrap *bootstrap, struct weft_id *id)
{
    *id = bootstrap->id;
}

weft_status weft_bootstrap_allgather(struct weft_bootstrap *bootstrap, const void *mine, void *all,
                                     size_t bytes)
{
    if (bytes > WEFT_BOOTSTRAP_RECORD_MAX)
        return weft_fail(WEFT_ERR_INTERNAL, bootstrap->rank,
                         "a bootstrap record of %zu bytes is over the limit of %d", bytes,
                         WEFT_BOOTSTRAP_RECORD_MAX);
    return ask(bootstrap, WEFT_WIRE_RECORD, mine, bytes, all, (size_t)bootstrap->nranks * bytes);
}

void weft_bootstrap_leave(struct weft_bootstrap *bootstrap, weft_status status, const char *reason)
{
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];
    size_t length = 0;

    if (!bootstrap)
        return;
    if (status != WEFT_OK) {
        reason = reason && reason[0] ? reason : "it gave no reason";
        length = strnlen(reason, WEFT_WIRE_BODY_MAX);
        weft_root_abandon(&bootstrap->id, bootstrap->rank, bootstrap->joined, reason);
    }
    /* If this does not get through, the root takes the closed connection for a failure. */
    if (bootstrap->fd >= 0)
        weft_tcp_send(bootstrap->fd, message, compose(message, WEFT_WIRE_LEAVE, reason, length));
    weft_descriptor_close(bootstrap->fd);
    free(bootstrap);
}
