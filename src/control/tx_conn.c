/* The connections that a rank makes to send frames. How one ends tells the peer's status. */
#include "base/descriptor.h"
#include "base/sizes.h"
#include "control/internal.h"
#include "io/connector.h"
#include "io/tls_context.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Idle ticks before a connection is closed: usually, and once `usual_count` are open. */
#define IDLE_TICKS 30
#define CROWDED_IDLE_TICKS 1

/* `usual_count` is `ulimit -n` over this. Incoming connections take about as many again. */
#define DESCRIPTORS_PER_CONN 16

/*
 * The longest that a stop or exit waits for its last notes to leave: for a host to take the
 * connection, and for the process there to do its side of a TLS handshake.
 */
#define LINGER_NS (50 * WEFT_NS_PER_MS)
#define TLS_LINGER_NS (500 * WEFT_NS_PER_MS)

/* How often a connection is checked for a stall. */
#define STALL_CHECK_TICKS (WEFT_TCP_TICK_NS / WEFT_CONTROL_TICK_NS + 1)

struct weft_tx_conn {
    struct weft_conn conn;
    LIST_ENTRY(weft_tx_conn) link, connecting_link;
    struct weft_control *control;
    int peer;
    struct weft_connector *connector; /* sends all of conn.out; NULL once the peer has answered */
    unsigned char answer[WEFT_HANDSHAKE_BYTES];
    struct weft_tcp_watch watch, stall_watch;
    size_t unacked;        /* frames */
    struct weft_conn kept; /* has no socket; its output is a copy of those frames */
    unsigned idle_ticks;
    bool is_needed; /* it has been used for more than best-effort notes */
};

/* For all controls of the process. */
static LIST_HEAD(, weft_tx_conn) connecting;
static size_t open_count, usual_count;

void weft_tx_set_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    usual_count = limit.rlim_cur / DESCRIPTORS_PER_CONN + 1;
}

static void stop_connecting(struct weft_tx_conn *tx)
{
    if (!tx->connector)
        return;
    LIST_REMOVE(tx, connecting_link);
    weft_connector_stop(tx->connector);
    free(tx->connector);
    tx->connector = NULL;
}

static void close_tx(struct weft_tx_conn *tx, weft_peer_status status)
{
    struct weft_control_peer *peer = &tx->control->peers[tx->peer];

    stop_connecting(tx);
    /* The receiver answers the close with a reset, so no port is left in TIME_WAIT. */
    weft_conn_close(&tx->conn, false);
    weft_conn_close(&tx->kept, false);
    peer->tx = NULL;
    peer->status = (uint8_t)(status == WEFT_PEER_STATUS_UNREACHABLE && !tx->is_needed
                                 ? WEFT_PEER_STATUS_UNKNOWN
                                 : status);
    LIST_REMOVE(tx, link);
    open_count--;
    free(tx);
}

static weft_peer_status status_for(int error)
{
    if (weft_descriptor_exhausted(error))
        return WEFT_PEER_STATUS_STARVED;
    return error == ECONNREFUSED || weft_tcp_is_hang_up(error) || error == EPROTO
               ? WEFT_PEER_STATUS_GONE
               : WEFT_PEER_STATUS_UNREACHABLE;
}

/* The peer's status after a failed connect: the lowest weft_peer_status among its addresses. */
static weft_peer_status status_of_connector(const struct weft_connector *connector)
{
    weft_peer_status status = WEFT_PEER_STATUS_UNREACHABLE;

    for (unsigned i = 0; i < connector->started; i++) {
        weft_peer_status shown = status_for(connector->attempts[i].error);

        if (shown != WEFT_PEER_STATUS_GONE || !weft_connector_leads_back(connector, i))
            status = (weft_peer_status)weft_min(status, shown);
    }
    return status;
}

static void forget_acked(struct weft_tx_conn *tx, size_t frames)
{
    size_t bytes = 0;

    for (; frames > 0 && tx->unacked > 0; frames--, tx->unacked--)
        bytes += weft_wire_size(tx->kept.out + bytes);
    tx->kept.queued -= bytes;
    if (tx->kept.queued > 0)
        memmove(tx->kept.out, tx->kept.out + bytes, tx->kept.queued);
}

/* False, with errno set, if the connection is broken. */
static bool read_acks(struct weft_tx_conn *tx)
{
    unsigned char acks[256];
    ssize_t count;

    while ((count = weft_tcp_receive(tx->conn.fd, acks, sizeof acks)) > 0)
        forget_acked(tx, (size_t)count);
    return count == 0;
}

/* Queues the handshake, and then the frames that lack an ack. */
static bool queue_opening(struct weft_tx_conn *tx)
{
    const struct weft_control *control = tx->control;
    unsigned char *bytes = weft_conn_reserve(&tx->conn, WEFT_HANDSHAKE_BYTES), serial[4];

    if (!bytes)
        return false;
    weft_handshake_write(weft_control_key(control, tx->peer), control->self.rank, tx->peer, bytes);
    weft_put32(serial, control->peers[tx->peer].sent - (uint32_t)tx->unacked);
    if (!weft_conn_queue(&tx->conn, WEFT_FRAME_SERIAL, serial, sizeof serial, NULL, 0) ||
        !(bytes = weft_conn_reserve(&tx->conn, tx->kept.queued)))
        return false;
    if (tx->kept.queued > 0)
        memcpy(bytes, tx->kept.out, tx->kept.queued);
    return true;
}

static void serve(struct weft_loop_handler *handler);

/* Starts a connection, in place of any that `tx` has. Frees `tx` if there is no memory. */
static void connect_tx(struct weft_tx_conn *tx)
{
    struct weft_control *control = tx->control;

    weft_conn_close(&tx->conn, tx->conn.fd >= 0);
    tx->conn.handler.serve = serve;
    if (!queue_opening(tx) || !(tx->connector = malloc(sizeof *tx->connector))) {
        close_tx(tx, WEFT_PEER_STATUS_STARVED);
        return;
    }
    *tx->connector = (struct weft_connector){.answer = tx->answer,
                                             .answer_bytes = WEFT_HANDSHAKE_BYTES,
                                             .timeout_s = control->timeout_s,
                                             .epoll = control->loop->epoll};
    weft_control_endpoint(control, tx->peer, &tx->connector->endpoint);
    /* The silence so far counts towards the timeout. */
    for (unsigned i = 0; i < tx->connector->endpoint.count; i++)
        tx->connector->attempts[i].watch.quiet_checks = tx->watch.quiet_checks;
    tx->watch = tx->stall_watch = (struct weft_tcp_watch){0};
    LIST_INSERT_HEAD(&connecting, tx, connecting_link);
}

/* Reconnects if frames are unacked: a firewall may reset, so only a refusal proves an exit. */
static void handle_break(struct weft_tx_conn *tx, int error)
{
    if (!weft_tcp_is_cut(error) || (tx->unacked > 0 && weft_tcp_was_closed(tx->conn.fd))) {
        close_tx(tx, status_for(error));
    } else if (tx->unacked == 0) {
        close_tx(tx, WEFT_PEER_STATUS_UNKNOWN);
    } else {
        weft_loop_wake(tx->control->loop);
        connect_tx(tx);
    }
}

static void serve(struct weft_loop_handler *handler)
{
    struct weft_tx_conn *tx = (struct weft_tx_conn *)handler;

    if (!tx->connector && (!read_acks(tx) || !weft_conn_flush(&tx->conn)))
        handle_break(tx, errno);
}

static bool is_excused(const struct weft_control *control)
{
    return control->self.excuses_silence && control->self.excuses_silence(control->self.context);
}

/* Advances the connector, which may free `tx`. Returns when to do so again, or INT64_MAX. */
static int64_t advance(struct weft_tx_conn *tx)
{
    struct weft_connector *connector = tx->connector;

    connector->handshake = tx->conn.out;
    connector->handshake_bytes = tx->conn.queued;
    int64_t now = weft_now_ns();
    int socket = weft_connector_advance(connector, now);
    if (socket == WEFT_CONNECTOR_WAITING && !weft_connector_is_refused(connector, now))
        return weft_connector_due(connector);
    if (socket < 0 && status_of_connector(connector) == WEFT_PEER_STATUS_UNREACHABLE &&
        is_excused(tx->control)) {
        stop_connecting(tx);
        connect_tx(tx);
        return now + WEFT_TCP_TICK_NS;
    }
    if (socket < 0) {
        close_tx(tx, status_of_connector(connector));
        return INT64_MAX;
    }
    stop_connecting(tx);
    tx->conn.fd = socket;
    tx->conn.queued = 0;
    if (!weft_conn_watch(&tx->conn, tx->control->loop))
        close_tx(tx, WEFT_PEER_STATUS_STARVED);
    return INT64_MAX;
}

int64_t weft_tx_advance_all(void)
{
    int64_t due = INT64_MAX;

    for (struct weft_tx_conn *tx = LIST_FIRST(&connecting), *next; tx; tx = next) {
        next = LIST_NEXT(tx, connecting_link);
        due = (int64_t)weft_min((uint64_t)due, (uint64_t)advance(tx));
    }
    return due;
}

static void open_tx(struct weft_control *control, int peer)
{
    struct weft_tx_conn *tx = control->loop ? malloc(sizeof *tx) : NULL;

    control->peers[peer].tx = tx;
    control->peers[peer].status = tx ? WEFT_PEER_STATUS_UNKNOWN : WEFT_PEER_STATUS_STARVED;
    if (!tx)
        return;
    *tx = (struct weft_tx_conn){.conn.fd = -1, .kept.fd = -1, .control = control, .peer = peer};
    weft_handshake_write(control->key, peer, control->self.rank, tx->answer);
    LIST_INSERT_HEAD(&control->tx_conns, tx, link);
    open_count++;
    connect_tx(tx);
}

/* The connection to `rank`, opened if need be. If NULL, that peer's status says why. */
static struct weft_tx_conn *use_tx(struct weft_control *control, int rank)
{
    struct weft_control_peer *peer = &control->peers[rank];

    if (!peer->tx && peer->status <= WEFT_PEER_STATUS_STARVED)
        open_tx(control, rank);
    if (peer->tx)
        peer->tx->idle_ticks = 0;
    return peer->tx;
}

/* As use_tx(). Silence from before the connection was needed does not count towards the timeout. */
static struct weft_tx_conn *need_tx(struct weft_control *control, int rank)
{
    struct weft_tx_conn *tx = use_tx(control, rank);

    if (!tx || tx->is_needed)
        return tx;
    tx->is_needed = true;
    tx->watch.quiet_checks = 0;
    for (unsigned i = 0; tx->connector && i < tx->connector->endpoint.count; i++)
        tx->connector->attempts[i].watch.quiet_checks = 0;
    return tx;
}

weft_peer_status weft_control_peer_status(const struct weft_control *control, int peer)
{
    return (weft_peer_status)control->peers[peer].status;
}

weft_peer_status weft_control_probe(struct weft_control *control, int peer)
{
    struct weft_tx_conn *tx = need_tx(control, peer);

    if (tx && tx->connector)
        advance(tx);
    return weft_control_peer_status(control, peer);
}

/* `tx` may be NULL. */
static void send_frame(struct weft_tx_conn *tx, uint32_t kind, const void *head, size_t head_bytes,
                       const void *rest, size_t rest_bytes)
{
    if (!tx)
        return;
    tx->unacked++;
    tx->control->peers[tx->peer].sent++;
    if (!weft_conn_queue(&tx->kept, kind, head, head_bytes, rest, rest_bytes) ||
        !weft_conn_queue(&tx->conn, kind, head, head_bytes, rest, rest_bytes) ||
        !weft_conn_flush(&tx->conn))
        handle_break(tx, errno);
    else if (tx->connector)
        advance(tx);
}

void weft_tx_send(struct weft_control *control, int peer, uint32_t kind, const void *head,
                  size_t head_bytes, const void *rest, size_t rest_bytes)
{
    send_frame(need_tx(control, peer), kind, head, head_bytes, rest, rest_bytes);
}

void weft_control_post_best_effort(struct weft_control *control, int peer, const void *note,
                                   size_t bytes)
{
    send_frame(use_tx(control, peer), WEFT_FRAME_NOTE, note, bytes, NULL, 0);
}

void weft_control_post(struct weft_control *control, int peer, const void *note, size_t bytes)
{
    weft_tx_send(control, peer, WEFT_FRAME_NOTE, note, bytes, NULL, 0);
}

bool weft_control_has_room(const struct weft_control *control, int peer, bool pressing)
{
    return control->peers[peer].tx || open_count < (pressing ? 2 : 1) * usual_count;
}

bool weft_control_is_behind(const struct weft_control *control, int peer)
{
    const struct weft_tx_conn *tx = control->peers[peer].tx;

    return tx && tx->unacked > 0;
}

/* A connector that waits to retry is not waited for: most likely the peer's control has stopped. */
static bool is_flushed(const struct weft_tx_conn *tx)
{
    if (!tx->connector)
        return tx->conn.queued == 0;
    return tx->unacked == 0 || weft_connector_has_sent_handshake(tx->connector) ||
           tx->connector->attempts[0].retry_at;
}

int64_t weft_tx_linger_ns(const struct weft_control *control)
{
    int64_t most = 0;

    for (const struct weft_tx_conn *tx = LIST_FIRST(&control->tx_conns); tx;
         tx = LIST_NEXT(tx, link)) {
        if (is_flushed(tx))
            continue;
        if (weft_tls_has_key() && tx->connector && weft_connector_is_connected(tx->connector))
            return TLS_LINGER_NS;
        most = LINGER_NS;
    }
    return most;
}

bool weft_control_is_flushed(const struct weft_control *control)
{
    return weft_tx_linger_ns(control) == 0;
}

/* Whether our packets go unanswered, or the peer has been silent for most of the timeout. */
static bool has_stalled(struct weft_tx_conn *tx, bool is_check)
{
    if (is_check)
        weft_tcp_is_silent(tx->conn.fd, &tx->watch);
    return tx->watch.quiet_checks >= WEFT_TCP_CHECKS - 2 ||
           (tx->control->ticks % STALL_CHECK_TICKS == 0 &&
            weft_tcp_is_stalled(tx->conn.fd, &tx->stall_watch));
}

/* Ticks are counted, not timed, so that our own time in SIGSTOP does not count against a peer. */
void weft_tx_tick(struct weft_control *control)
{
    int64_t period = control->timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS / WEFT_CONTROL_TICK_NS;
    bool check = ++control->ticks % weft_max((uint64_t)period, 1) == 0 && !control->self.one_host;
    unsigned idle_ticks = open_count >= usual_count ? CROWDED_IDLE_TICKS : IDLE_TICKS;

    for (struct weft_tx_conn *tx = LIST_FIRST(&control->tx_conns), *next; tx; tx = next) {
        next = LIST_NEXT(tx, link);
        if (tx->unacked == 0 && ++tx->idle_ticks > idle_ticks)
            close_tx(tx, WEFT_PEER_STATUS_UNKNOWN);
        else if (check && tx->connector)
            weft_connector_check(tx->connector);
        else if (!tx->connector && !control->self.one_host && has_stalled(tx, check))
            connect_tx(tx);
    }
}

void weft_tx_close_all(struct weft_control *control)
{
    for (struct weft_tx_conn *tx = LIST_FIRST(&control->tx_conns), *next; tx; tx = next) {
        next = LIST_NEXT(tx, link);
        /* Closing with acks unread would reset, and lose what the kernel has yet to send. */
        if (tx->conn.fd >= 0)
            read_acks(tx);
        close_tx(tx, WEFT_PEER_STATUS_UNKNOWN);
    }
}
