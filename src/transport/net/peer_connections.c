/*
 * The side that connects sends a handshake, and the connection stands once the other side has
 * answered with its own. Each side answers at most one connection from a peer, and then stops its
 * own attempt. If both sides have sent handshakes, both could answer. So the lower rank then defers
 * the other's connection, and answers it only if its own attempt fails.
 */
#include "transport/net/peer_connections.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/connector.h"
#include "io/handshake.h"
#include "transport/net/handle.h"
#include "transport/net/put_queue.h"
#include "weft/log.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#define EVENTS_MAX 32

enum phase { UNUSED, CONNECTING, ATTACHED, CONNECTED, FAILING, ENDED };

struct weft_connect_attempt {
    LIST_ENTRY(weft_connect_attempt) link;
    int rank;
    int deferred_socket; /* the peer's unanswered connection to us, or -1 */
    unsigned char handshake[WEFT_HANDSHAKE_BYTES], answer[WEFT_HANDSHAKE_BYTES];
    struct weft_connector connector;
};

struct weft_peer {
    struct weft_connect_attempt *attempt;
    struct weft_put_queue early_puts; /* kept until the peer is CONNECTED */
    int socket;                       /* the main connection, which the carrier owns; or -1 */
    struct weft_tcp_watch watch;
    char address[WEFT_ADDRESS_TEXT_MAX];
};

weft_status weft_peers_open(struct weft_peers *peers, const struct weft_net_self *self)
{
    *peers =
        (struct weft_peers){.env.self = self, .epoll = weft_descriptor_epoll(), .due = INT64_MAX};
    if (peers->epoll >= 0) {
        peers->phases = calloc((size_t)self->nranks, sizeof *peers->phases);
        peers->by_rank = calloc((size_t)self->nranks, sizeof(struct weft_peer *));
        peers->failures = calloc((size_t)self->nranks, sizeof *peers->failures);
    }
    if (!peers->phases || !peers->by_rank || !peers->failures)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "cannot prepare to reach other hosts: %m; check `ulimit -n`");
    return WEFT_OK;
}

static void stop_attempt(struct weft_peer *peer)
{
    if (!peer->attempt)
        return;
    LIST_REMOVE(peer->attempt, link);
    weft_connector_stop(&peer->attempt->connector);
    weft_descriptor_close(peer->attempt->deferred_socket);
    free(peer->attempt);
    peer->attempt = NULL;
}

static void forget(struct weft_peers *peers, int rank)
{
    struct weft_peer *peer = peers->by_rank[rank];

    peers->phases[rank] = ENDED;
    if (!peer)
        return;
    stop_attempt(peer);
    weft_put_queue_clear(&peer->early_puts);
    free(peer);
    peers->by_rank[rank] = NULL;
    peers->count--;
}

/* Only marks the peer: FAILED is reported by the next poll, since we may be inside a callback. */
static void fail(struct weft_peers *peers, int rank)
{
    if (peers->by_rank[rank] && peers->by_rank[rank]->socket >= 0)
        shutdown(peers->by_rank[rank]->socket, SHUT_RDWR);
    if (peers->by_rank[rank])
        peers->by_rank[rank]->socket = -1;
    peers->phases[rank] = FAILING;
    peers->has_unreported = true;
}

static void fail_for_memory(struct weft_peers *peers, int rank)
{
    weft_log_error(peers->env.self->rank, "out of memory for the connection to rank %d", rank);
    fail(peers, rank);
}

/* Keeps this thread's last logged error as why `rank` failed. Returns false if out of memory. */
static bool keep_failure(struct weft_peers *peers, int rank)
{
    char *reason = strdup(weft_thread_error());

    if (!reason)
        return false;
    atomic_store(&peers->failures[rank], reason);
    atomic_store(&peers->has_failures, true);
    return true;
}

static void report_event(struct weft_peers *peers, weft_net_event event, int rank, uint32_t tag)
{
    if (event == WEFT_NET_FAILED && peers->withholds_log && keep_failure(peers, rank))
        return;
    weft_log_withhold(false);
    peers->callbacks.on_event(peers->callbacks.context, event, rank, tag);
    weft_log_withhold(peers->withholds_log);
}

bool weft_peers_report_failures(struct weft_peers *peers)
{
    if (!peers->has_unreported)
        return false;
    peers->has_unreported = false;
    for (int rank = 0; rank < peers->env.self->nranks; rank++) {
        if (peers->phases[rank] == FAILING) {
            forget(peers, rank);
            report_event(peers, WEFT_NET_FAILED, rank, 0);
        }
    }
    return true;
}

static struct weft_net_peer_range forward_range(void *context, int rank)
{
    const struct weft_peers *peers = context;

    return peers->callbacks.range(peers->callbacks.context, rank);
}

static void release_early_puts(struct weft_peers *peers, int rank)
{
    struct weft_put_queue puts = peers->by_rank[rank]->early_puts;

    peers->by_rank[rank]->early_puts = (struct weft_put_queue){0};
    peers->phases[rank] = CONNECTED;
    for (size_t i = 0; i < puts.count; i++)
        weft_peers_put(peers, rank, weft_put_queue_at(&puts, i));
    weft_put_queue_clear(&puts);
}

static void forward_event(void *context, weft_net_event event, int rank, uint32_t tag)
{
    struct weft_peers *peers = context;

    if (peers->phases[rank] >= FAILING)
        return;
    if (event == WEFT_NET_CONNECTED)
        release_early_puts(peers, rank);
    else if (event == WEFT_NET_CLOSED || event == WEFT_NET_FAILED)
        forget(peers, rank);
    report_event(peers, event, rank, tag);
}

struct weft_net_callbacks weft_peers_callbacks(struct weft_peers *peers)
{
    return (struct weft_net_callbacks){peers, forward_range, forward_event};
}

/* Returns NULL if there is no memory. */
static struct weft_peer *find_or_add(struct weft_peers *peers, int rank)
{
    if (!peers->by_rank[rank] && (peers->by_rank[rank] = malloc(sizeof(struct weft_peer)))) {
        *peers->by_rank[rank] = (struct weft_peer){.socket = -1};
        peers->count++;
    }
    return peers->by_rank[rank];
}

/* Starts to connect to `rank`. Returns false if there is no memory. */
static bool start_attempt(struct weft_peers *peers, int rank)
{
    struct weft_net_info info;
    struct weft_peer *peer = find_or_add(peers, rank);
    struct weft_connect_attempt *attempt = peer ? malloc(sizeof *attempt) : NULL;

    if (!attempt)
        return false;
    *attempt = (struct weft_connect_attempt){.rank = rank, .deferred_socket = -1};
    /* This cannot fail: every handle was read when the carrier was selected. */
    weft_net_handle_read(&peers->env.handles[rank], &info);
    weft_handshake_write(info.key, peers->env.self->rank, rank, attempt->handshake);
    weft_handshake_write(weft_carrier_key(&peers->env, peers->env.self->rank), rank,
                         peers->env.self->rank, attempt->answer);
    attempt->connector = (struct weft_connector){.endpoint = info.endpoint,
                                                 .handshake = attempt->handshake,
                                                 .answer = attempt->answer,
                                                 .handshake_bytes = WEFT_HANDSHAKE_BYTES,
                                                 .answer_bytes = WEFT_HANDSHAKE_BYTES,
                                                 .timeout_s = peers->env.timeout_s,
                                                 .epoll = peers->epoll,
                                                 .cookie = (uint64_t)rank};
    LIST_INSERT_HEAD(&peers->attempts, attempt, link);
    peer->attempt = attempt;
    peers->due = 0;
    return true;
}

void weft_peers_connect(struct weft_peers *peers, int rank)
{
    if (peers->phases[rank] != UNUSED)
        return;
    peers->phases[rank] = CONNECTING;
    if (!start_attempt(peers, rank))
        fail_for_memory(peers, rank);
}

void weft_peers_disconnect(struct weft_peers *peers, int rank)
{
    forget(peers, rank);
    peers->ops->detach(peers->carrier, rank);
}

void weft_peers_put(struct weft_peers *peers, int rank, const struct weft_net_put *put)
{
    weft_peers_connect(peers, rank);
    if (peers->phases[rank] == CONNECTED)
        peers->ops->put(peers->carrier, rank, put);
    else if (peers->phases[rank] < CONNECTED &&
             !weft_put_queue_push(&peers->by_rank[rank]->early_puts, put))
        fail_for_memory(peers, rank);
}

static void attach(struct weft_peers *peers, int rank, int socket)
{
    struct weft_peer *peer = peers->by_rank[rank];

    stop_attempt(peer);
    peer->socket = socket;
    weft_tcp_peer_text(socket, peer->address);
    weft_carrier_tune(&peers->env, rank, socket);
    peers->round_trip = (int64_t)weft_max(peers->round_trip, weft_tcp_round_trip(socket));
    peers->phases[rank] = ATTACHED;
    peers->ops->attach(peers->carrier, rank, socket);
}

static bool answer(struct weft_peers *peers, int rank, int socket)
{
    if (!find_or_add(peers, rank) || !weft_carrier_answer_handshake(&peers->env, rank, socket)) {
        weft_tcp_reset(socket);
        return false;
    }
    attach(peers, rank, socket);
    return true;
}

static void give_up(struct weft_peers *peers, struct weft_connect_attempt *attempt)
{
    char report[WEFT_CONNECTOR_REPORT_BYTES];
    int deferred_socket = attempt->deferred_socket;

    attempt->deferred_socket = -1;
    if (deferred_socket >= 0 && answer(peers, attempt->rank, deferred_socket))
        return;
    weft_log_error(peers->env.self->rank,
                   "cannot connect to rank %d: its process has gone, or its host is out of reach; "
                   "tried %s; check NCCL_SOCKET_IFNAME there, and any firewall",
                   attempt->rank, weft_connector_report(&attempt->connector, report));
    fail(peers, attempt->rank);
}

/* May free `attempt` and start others, but frees no other, so a caller can walk the list. */
static void advance(struct weft_peers *peers, struct weft_connect_attempt *attempt, int64_t now)
{
    if (peers->phases[attempt->rank] >= FAILING)
        return;
    int result = weft_connector_advance(&attempt->connector, now);
    if (result == WEFT_CONNECTOR_WAITING)
        peers->due = weft_min(peers->due, weft_connector_due(&attempt->connector));
    else if (result == WEFT_CONNECTOR_FAILED)
        give_up(peers, attempt);
    else
        attach(peers, attempt->rank, result);
}

/* A peer that has answered our attempt may open a stripe before we have read that answer. */
static bool admit_stripe(struct weft_peers *peers, const unsigned char *handshake, int socket)
{
    const struct weft_net_self *self = peers->env.self;
    int rank = weft_handshake_read(weft_carrier_key(&peers->env, self->rank),
                                   self->rank | WEFT_CARRIER_STRIPE_FLAG, self->nranks, handshake);

    if (rank < 0 || !peers->ops->stripes)
        return false;
    if (peers->phases[rank] == CONNECTING)
        advance(peers, peers->by_rank[rank]->attempt, weft_now_ns());
    return peers->phases[rank] == CONNECTED &&
           peers->ops->stripes->admit(peers->carrier, rank, socket);
}

bool weft_peers_admit(void *context, const unsigned char handshake[WEFT_HANDSHAKE_BYTES],
                      int socket)
{
    struct weft_peers *peers = context;
    const struct weft_net_self *self = peers->env.self;
    int rank = weft_handshake_read(weft_carrier_key(&peers->env, self->rank), self->rank,
                                   self->nranks, handshake);

    if (rank < 0)
        return admit_stripe(peers, handshake, socket);
    struct weft_connect_attempt *attempt =
        peers->phases[rank] == CONNECTING ? peers->by_rank[rank]->attempt : NULL;
    bool ours_wins = attempt && peers->env.self->rank < rank &&
                     weft_connector_has_sent_handshake(&attempt->connector);

    if (ours_wins && attempt->deferred_socket < 0)
        attempt->deferred_socket = socket;
    else if (ours_wins || peers->phases[rank] > CONNECTING)
        return false;
    else
        answer(peers, rank, socket);
    return true;
}

bool weft_peers_advance(struct weft_peers *peers, int64_t now)
{
    struct epoll_event events[EVENTS_MAX];

    if (now >= peers->due) {
        peers->due = INT64_MAX;
        for (struct weft_connect_attempt *attempt = LIST_FIRST(&peers->attempts), *next; attempt;
             attempt = next) {
            next = LIST_NEXT(attempt, link);
            advance(peers, attempt, now);
        }
    }
    int count = LIST_EMPTY(&peers->attempts) ? 0 : epoll_wait(peers->epoll, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        const struct weft_peer *peer = peers->by_rank[events[i].data.u64];
        if (peer && peer->attempt)
            advance(peers, peer->attempt, now);
    }
    return count > 0;
}

void weft_peers_check(struct weft_peers *peers)
{
    for (int rank = 0; rank < peers->env.self->nranks; rank++) {
        struct weft_peer *peer = peers->by_rank[rank];
        if (!peer || peers->phases[rank] >= FAILING)
            continue;
        if (peer->attempt) {
            weft_connector_check(&peer->attempt->connector);
            peers->due = 0;
        }
        if (peer->socket >= 0 && weft_tcp_is_silent(peer->socket, &peer->watch)) {
            weft_log_error(peers->env.self->rank, WEFT_CARRIER_SILENCE, rank, peer->address,
                           peers->env.timeout_s);
            fail(peers, rank);
        }
    }
    if (peers->ops->stripes)
        peers->ops->stripes->check(peers->carrier);
}

void weft_peers_close(struct weft_peers *peers)
{
    for (int rank = 0; peers->count > 0; rank++)
        forget(peers, rank);
    for (int rank = 0; peers->has_failures && rank < peers->env.self->nranks; rank++)
        free(peers->failures[rank]);
    free((void *)peers->failures);
    free(peers->by_rank);
    free(peers->phases);
    weft_descriptor_close(peers->epoll);
}
