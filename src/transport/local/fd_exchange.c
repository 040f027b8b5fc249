/*
 * A request is the communicator's ID and a 32-bit slot. The reply is one byte, with the descriptor
 * attached if that slot is on offer. A request with another ID gets no reply.
 */
#include "transport/local/fd_exchange.h"

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/random.h"
#include "weft/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define REQUEST_BYTES (WEFT_ID_BYTES + 4)
#define CANCEL_CHECK_MS 20

struct weft_fd_exchange {
    struct weft_id id;
    int rank;
    struct weft_unix_server *server;
    atomic_int slots[WEFT_FD_EXCHANGE_SLOTS];
};

static void serve_request(void *context, const struct weft_fd_message *request, int client)
{
    struct weft_fd_exchange *exchange = context;

    if (request->length != REQUEST_BYTES || !weft_id_matches(&exchange->id, request->bytes))
        return;
    uint32_t slot = weft_get32(request->bytes + WEFT_ID_BYTES);
    int fd = slot < WEFT_FD_EXCHANGE_SLOTS ? atomic_load(&exchange->slots[slot]) : -1;
    struct weft_fd_message reply = {.length = 1, .fd_count = fd >= 0, .fds = {fd}};
    if (!weft_fd_message_send(client, &reply) && errno != EPIPE && errno != ECONNRESET)
        weft_log_error(exchange->rank, "cannot pass memory to a peer: %m; check `ulimit -n`");
}

weft_status weft_fd_exchange_start(const struct weft_id *id, int rank,
                                   struct weft_fd_exchange_name *name,
                                   struct weft_fd_exchange **exchange)
{
    *exchange = NULL;
    WEFT_TRY(weft_random(name->bytes, sizeof name->bytes));

    struct weft_fd_exchange *made = calloc(1, sizeof *made);
    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory during init");
    made->id = *id;
    made->rank = rank;
    for (unsigned slot = 0; slot < WEFT_FD_EXCHANGE_SLOTS; slot++)
        atomic_init(&made->slots[slot], -1);

    weft_status status =
        weft_unix_server_open(rank, name->bytes, serve_request, made, &made->server);
    if (status == WEFT_OK)
        *exchange = made;
    else
        free(made);
    return status;
}

void weft_fd_exchange_offer(struct weft_fd_exchange *exchange, unsigned slot, int fd)
{
    atomic_store(&exchange->slots[slot], fd);
}

void weft_fd_exchange_stop(struct weft_fd_exchange *exchange)
{
    if (exchange)
        weft_unix_server_close(exchange->server);
    free(exchange);
}

static weft_status connect_to_peer(int conn, int rank, int peer,
                                   const struct weft_fd_exchange_name *name)
{
    if (weft_unix_connect(conn, name->bytes))
        return WEFT_OK;
    if (errno == EPERM)
        return weft_fail(WEFT_ERR_USAGE, rank,
                         "cannot share memory with rank %d, which runs as another user; run all "
                         "ranks of a host as one user",
                         peer);
    return weft_fail(WEFT_ERR_REMOTE, rank,
                     "cannot reach rank %d to share memory: %m; it has gone, or runs on "
                     "another host or in another network namespace",
                     peer);
}

/* Waits for a reply, with no limit: a dead peer's socket closes. Returns false if cancelled. */
static bool await_reply(int conn, const atomic_uint *cancel)
{
    while (poll(&(struct pollfd){conn, POLLIN, 0}, 1, CANCEL_CHECK_MS) <= 0)
        if (cancel && atomic_load(cancel))
            return false;
    return true;
}

static weft_status request_fd(int conn, const struct weft_id *id, int rank, int peer, unsigned slot,
                              const atomic_uint *cancel, int *fd)
{
    struct weft_fd_message message = {.length = REQUEST_BYTES};

    memcpy(message.bytes, id->bytes, WEFT_ID_BYTES);
    weft_put32(message.bytes + WEFT_ID_BYTES, slot);
    bool sent = weft_fd_message_send(conn, &message);
    if (sent && !await_reply(conn, cancel))
        return weft_fail(WEFT_ERR_USAGE, rank,
                         "the communicator was aborted while it waited for rank %d's memory", peer);
    if (!sent || !weft_fd_message_receive(conn, &message))
        return weft_fail(WEFT_ERR_REMOTE, rank,
                         "rank %d hung up instead of sharing its memory: it has gone or failed; "
                         "see its own output",
                         peer);
    if (message.fd_count == 1) {
        *fd = message.fds[0];
        return WEFT_OK;
    }
    weft_fd_message_close_fds(&message);
    if (message.lost_fds)
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "no file descriptor is free for rank %d's memory; raise `ulimit -n`",
                         peer);
    return weft_fail(WEFT_ERR_INTERNAL, rank, "rank %d offers no memory in slot %u", peer, slot);
}

weft_status weft_fd_exchange_fetch(const struct weft_id *id, int rank, int peer,
                                   const struct weft_fd_exchange_name *name, unsigned slot,
                                   const atomic_uint *cancel, int *fd)
{
    int conn = weft_unix_conn();

    *fd = -1;
    if (conn < 0)
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "cannot open a socket to rank %d: %m; check `ulimit -n`", peer);

    /* Makes the socket blocking, or connecting would fail while the peer's backlog is full. */
    fcntl(conn, F_SETFL, 0);
    weft_status status = connect_to_peer(conn, rank, peer, name);
    if (status == WEFT_OK)
        status = request_fd(conn, id, rank, peer, slot, cancel, fd);
    weft_descriptor_close(conn);
    return status;
}
