/*
 * Gives each peer exactly one main TCP connection, hands it to the carrier, and tracks it.
 *
 * The side that connects sends a handshake, and the connection stands once the other side has
 * answered with its own. Each side answers at most one connection from a peer, and then stops its
 * own attempt. If both sides have sent handshakes, both could answer. So the lower rank then defers
 * the other's connection, and answers it only if its own attempt fails.
 */
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/connector.h"
#include "transport/net/internal.h"
#include "transport/net/net.h"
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

weft_status weft_peers_open(struct weft_net *net)
{
    size_t nranks = (size_t)net->self.nranks;

    if ((net->epoll = weft_descriptor_epoll()) >= 0) {
        net->phases = calloc(nranks, sizeof *net->phases);
        net->peers = calloc(nranks, sizeof(struct weft_peer *));
        net->failures = calloc(nranks, sizeof *net->failures);
    }
    if (!net->phases || !net->peers || !net->failures)
        return weft_fail(WEFT_ERR_SYSTEM, net->self.rank,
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

static void forget(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];

    net->phases[rank] = ENDED;
    if (!peer)
        return;
    stop_attempt(peer);
    weft_put_queue_clear(&peer->early_puts);
    free(peer);
    net->peers[rank] = NULL;
    net->peer_count--;
}

/* Only marks the peer: FAILED is reported by the next poll, since we may be inside a callback. */
static void fail(struct weft_net *net, int rank)
{
    if (net->peers[rank] && net->peers[rank]->socket >= 0)
        shutdown(net->peers[rank]->socket, SHUT_RDWR);
    if (net->peers[rank])
        net->peers[rank]->socket = -1;
    net->phases[rank] = FAILING;
    net->has_unreported = true;
}

static void fail_for_memory(struct weft_net *net, int rank)
{
    weft_log_error(net->self.rank, "out of memory for the connection to rank %d", rank);
    fail(net, rank);
}

/* Keeps this thread's last logged error as why `rank` failed. Returns false if out of memory. */
static bool keep_failure(struct weft_net *net, int rank)
{
    char *reason = strdup(weft_thread_error());

    if (!reason)
        return false;
    atomic_store(&net->failures[rank], reason);
    atomic_store(&net->has_failures, true);
    return true;
}

static void report_event(struct weft_net *net, weft_net_event event, int rank, uint32_t tag)
{
    if (event == WEFT_NET_FAILED && net->withholds_log && keep_failure(net, rank))
        return;
    weft_log_withhold(false);
    net->callbacks.on_event(net->callbacks.context, event, rank, tag);
    weft_log_withhold(net->withholds_log);
}

bool weft_peers_report_failures(struct weft_net *net)
{
    if (!net->has_unreported)
        return false;
    net->has_unreported = false;
    for (int rank = 0; rank < net->self.nranks; rank++) {
        if (net->phases[rank] == FAILING) {
            forget(net, rank);
            report_event(net, WEFT_NET_FAILED, rank, 0);
        }
    }
    return true;
}

static void release_early_puts(struct weft_net *net, int rank)
{
    struct weft_put_queue puts = net->peers[rank]->early_puts;

    net->peers[rank]->early_puts = (struct weft_put_queue){0};
    net->phases[rank] = CONNECTED;
    for (size_t i = 0; i < puts.count; i++)
        weft_net_put(net, rank, weft_put_queue_at(&puts, i));
    weft_put_queue_clear(&puts);
}

void weft_peers_on_event(void *context, weft_net_event event, int rank, uint32_t tag)
{
    struct weft_net *net = context;

    if (net->phases[rank] >= FAILING)
        return;
    if (event == WEFT_NET_CONNECTED)
        release_early_puts(net, rank);
    else if (event == WEFT_NET_CLOSED || event == WEFT_NET_FAILED)
        forget(net, rank);
    report_event(net, event, rank, tag);
}

/* Returns NULL if there is no memory. */
static struct weft_peer *find_or_add(struct weft_net *net, int rank)
{
    if (!net->peers[rank] && (net->peers[rank] = malloc(sizeof(struct weft_peer)))) {
        *net->peers[rank] = (struct weft_peer){.socket = -1};
        net->peer_count++;
    }
    return net->peers[rank];
}

/* Starts to connect to `rank`. Returns false if there is no memory. */
static bool start_attempt(struct weft_net *net, int rank)
{
    struct weft_net_info info;
    struct weft_peer *peer = find_or_add(net, rank);
    struct weft_connect_attempt *attempt = peer ? malloc(sizeof *attempt) : NULL;

    if (!attempt)
        return false;
    *attempt = (struct weft_connect_attempt){.rank = rank, .deferred_socket = -1};
    /* This cannot fail: every handle was read when the carrier was selected. */
    weft_net_handle_read(&net->env.handles[rank], &info);
    weft_handshake_write(info.key, net->self.rank, rank, attempt->handshake);
    weft_handshake_write(weft_carrier_key(&net->env, net->self.rank), rank, net->self.rank,
                         attempt->answer);
    attempt->connector = (struct weft_connector){.endpoint = info.endpoint,
                                                 .handshake = attempt->handshake,
                                                 .answer = attempt->answer,
                                                 .handshake_bytes = WEFT_HANDSHAKE_BYTES,
                                                 .answer_bytes = WEFT_HANDSHAKE_BYTES,
                                                 .timeout_s = net->env.timeout_s,
                                                 .epoll = net->epoll,
                                                 .cookie = (uint64_t)rank};
    LIST_INSERT_HEAD(&net->attempts, attempt, link);
    peer->attempt = attempt;
    net->due = 0;
    return true;
}

void weft_net_connect(struct weft_net *net, int peer)
{
    if (net->phases[peer] != UNUSED)
        return;
    net->phases[peer] = CONNECTING;
    if (!start_attempt(net, peer))
        fail_for_memory(net, peer);
}

void weft_net_disconnect(struct weft_net *net, int peer)
{
    forget(net, peer);
    net->ops->detach(net->carrier, peer);
}

void weft_net_hang_up(struct weft_net *net, int peer)
{
    weft_net_disconnect(net, peer);
    net->callbacks.on_event(net->callbacks.context, WEFT_NET_CLOSED, peer, 0);
}

void weft_net_put(struct weft_net *net, int peer, const struct weft_net_put *put)
{
    weft_net_connect(net, peer);
    if (net->phases[peer] == CONNECTED)
        net->ops->put(net->carrier, peer, put);
    else if (net->phases[peer] < CONNECTED &&
             !weft_put_queue_push(&net->peers[peer]->early_puts, put))
        fail_for_memory(net, peer);
}

static void attach(struct weft_net *net, int rank, int socket)
{
    struct weft_peer *peer = net->peers[rank];

    stop_attempt(peer);
    peer->socket = socket;
    weft_tcp_peer_text(socket, peer->address);
    weft_carrier_tune(&net->env, rank, socket);
    net->round_trip = (int64_t)weft_max(net->round_trip, weft_tcp_round_trip(socket));
    net->phases[rank] = ATTACHED;
    net->ops->attach(net->carrier, rank, socket);
}

static bool answer(struct weft_net *net, int rank, int socket)
{
    if (!find_or_add(net, rank) || !weft_carrier_answer_handshake(&net->env, rank, socket)) {
        weft_tcp_reset(socket);
        return false;
    }
    attach(net, rank, socket);
    return true;
}

static void give_up(struct weft_net *net, struct weft_connect_attempt *attempt)
{
    char report[WEFT_CONNECTOR_REPORT_BYTES];
    int deferred_socket = attempt->deferred_socket;

    attempt->deferred_socket = -1;
    if (deferred_socket >= 0 && answer(net, attempt->rank, deferred_socket))
        return;
    weft_log_error(net->self.rank,
                   "cannot connect to rank %d: its process has gone, or its host is out of reach; "
                   "tried %s; check NCCL_SOCKET_IFNAME there, and any firewall",
                   attempt->rank, weft_connector_report(&attempt->connector, report));
    fail(net, attempt->rank);
}

/* May free `attempt` and start others, but frees no other, so a caller can walk the list. */
static void advance(struct weft_net *net, struct weft_connect_attempt *attempt, int64_t now)
{
    if (net->phases[attempt->rank] >= FAILING)
        return;
    int result = weft_connector_advance(&attempt->connector, now);
    if (result == WEFT_CONNECTOR_WAITING)
        net->due = weft_min(net->due, weft_connector_due(&attempt->connector));
    else if (result == WEFT_CONNECTOR_FAILED)
        give_up(net, attempt);
    else
        attach(net, attempt->rank, result);
}

/* A peer that has answered our attempt may open a stripe before we have read that answer. */
static bool admit_stripe(struct weft_net *net, const unsigned char *handshake, int socket)
{
    int rank =
        weft_handshake_read(weft_carrier_key(&net->env, net->self.rank),
                            net->self.rank | WEFT_CARRIER_STRIPE_FLAG, net->self.nranks, handshake);

    if (rank < 0 || !net->ops->stripes)
        return false;
    if (net->phases[rank] == CONNECTING)
        advance(net, net->peers[rank]->attempt, weft_now_ns());
    return net->phases[rank] == CONNECTED && net->ops->stripes->admit(net->carrier, rank, socket);
}

bool weft_peers_admit(void *context, const unsigned char handshake[WEFT_HANDSHAKE_BYTES],
                      int socket)
{
    struct weft_net *net = context;
    int rank = weft_handshake_read(weft_carrier_key(&net->env, net->self.rank), net->self.rank,
                                   net->self.nranks, handshake);

    if (rank < 0)
        return admit_stripe(net, handshake, socket);
    struct weft_connect_attempt *attempt =
        net->phases[rank] == CONNECTING ? net->peers[rank]->attempt : NULL;
    bool ours_wins =
        attempt && net->self.rank < rank && weft_connector_has_sent_handshake(&attempt->connector);

    if (ours_wins && attempt->deferred_socket < 0)
        attempt->deferred_socket = socket;
    else if (ours_wins || net->phases[rank] > CONNECTING)
        return false;
    else
        answer(net, rank, socket);
    return true;
}

bool weft_peers_advance(struct weft_net *net, int64_t now)
{
    struct epoll_event events[EVENTS_MAX];

    if (now >= net->due) {
        net->due = INT64_MAX;
        for (struct weft_connect_attempt *attempt = LIST_FIRST(&net->attempts), *next; attempt;
             attempt = next) {
            next = LIST_NEXT(attempt, link);
            advance(net, attempt, now);
        }
    }
    int count = LIST_EMPTY(&net->attempts) ? 0 : epoll_wait(net->epoll, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        const struct weft_peer *peer = net->peers[events[i].data.u64];
        if (peer && peer->attempt)
            advance(net, peer->attempt, now);
    }
    return count > 0;
}

void weft_peers_check(struct weft_net *net)
{
    for (int rank = 0; rank < net->self.nranks; rank++) {
        struct weft_peer *peer = net->peers[rank];
        if (!peer || net->phases[rank] >= FAILING)
            continue;
        if (peer->attempt) {
            weft_connector_check(&peer->attempt->connector);
            net->due = 0;
        }
        if (peer->socket >= 0 && weft_tcp_is_silent(peer->socket, &peer->watch)) {
            weft_log_error(net->self.rank, WEFT_CARRIER_SILENCE, rank, peer->address,
                           net->env.timeout_s);
            fail(net, rank);
        }
    }
    if (net->ops->stripes)
        net->ops->stripes->check(net->carrier);
}

void weft_peers_close(struct weft_net *net)
{
    for (int rank = 0; net->peer_count > 0; rank++)
        forget(net, rank);
    for (int rank = 0; net->has_failures && rank < net->self.nranks; rank++)
        free(net->failures[rank]);
    free((void *)net->failures);
    free(net->peers);
    free(net->phases);
    weft_descriptor_close(net->epoll);
}
