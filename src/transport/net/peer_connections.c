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
#include "transport/net/net.h"
#include "transport/net/peer.h"
#include "weft/log.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#define EVENTS_MAX 32

/* After this many puts that want no DELIVERED, we add one that does, to shorten the journal. */
#define UNCONFIRMED_MAX 256

weft_status weft_peers_open(struct weft_net *net)
{
    size_t nranks = (size_t)net->self.nranks;

    if ((net->epoll = weft_descriptor_epoll()) >= 0) {
        net->phases = calloc(nranks, sizeof *net->phases);
        net->peers = calloc(nranks, sizeof(struct weft_peer *));
        net->failures = calloc(nranks, sizeof *net->failures);
        net->exits = calloc(nranks, sizeof *net->exits);
    }
    if (!net->phases || !net->peers || !net->failures || !net->exits)
        return weft_fail(WEFT_ERR_SYSTEM, net->self.rank,
                         "cannot prepare to reach other hosts: %m; check `ulimit -n`");
    return WEFT_OK;
}

void weft_peer_stop_attempt(struct weft_net *net, struct weft_peer *peer)
{
    if (!peer->attempt)
        return;
    net->opening_count--;
    weft_connector_reset(&peer->attempt->connector);
    weft_descriptor_close(peer->attempt->deferred_socket);
    free(peer->attempt);
    peer->attempt = NULL;
}

static void forget(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];

    net->phases[rank] = WEFT_PEER_ENDED;
    if (!peer)
        return;
    if (peer->attempt)
        weft_connector_stop(&peer->attempt->connector);
    weft_peer_stop_attempt(net, peer);
    weft_failover_close(net, peer);
    weft_put_queue_clear(&peer->journal.puts);
    free(peer);
    net->peers[rank] = NULL;
    net->peer_count--;
}

void weft_peer_fail(struct weft_net *net, int rank)
{
    if (net->peers[rank] && net->peers[rank]->socket >= 0)
        shutdown(net->peers[rank]->socket, SHUT_RDWR);
    if (net->peers[rank])
        net->peers[rank]->socket = -1;
    net->phases[rank] = WEFT_PEER_FAILING;
    net->has_unreported = true;
}

void weft_peer_fail_for_memory(struct weft_net *net, int rank)
{
    weft_log_error(net->self.rank, "out of memory for the connection to rank %d", rank);
    weft_peer_fail(net, rank);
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

void weft_peer_report(struct weft_net *net, weft_net_event event, int rank, uint32_t tag)
{
    if (tag == WEFT_NET_OWN_TAG ||
        (event == WEFT_NET_FAILED && net->withholds_log && keep_failure(net, rank)))
        return;
    weft_log_withhold(false);
    net->callbacks.on_event(net->callbacks.context, event, rank, tag);
    weft_log_withhold(net->withholds_log);
}

void weft_peer_end(struct weft_net *net, weft_net_event event, int rank)
{
    forget(net, rank);
    weft_peer_report(net, event, rank, 0);
}

bool weft_peers_report_failures(struct weft_net *net)
{
    if (!net->has_unreported)
        return false;
    net->has_unreported = false;
    for (int rank = 0; rank < net->self.nranks; rank++) {
        if (net->phases[rank] == WEFT_PEER_FAILING)
            weft_peer_end(net, WEFT_NET_FAILED, rank);
    }
    return true;
}

static void add_put(struct weft_net *net, int rank, const struct weft_net_put *put)
{
    if (net->phases[rank] >= WEFT_PEER_FAILING)
        return;
    if (!weft_journal_add(&net->peers[rank]->journal, put))
        weft_peer_fail_for_memory(net, rank);
    else if (net->phases[rank] == WEFT_PEER_CONNECTED)
        net->ops->put(net->carrier, rank, put);
}

static const struct weft_net_put own_put = {.tag = WEFT_NET_OWN_TAG, .confirm = true};

/* A link that replaces another also gets a put of our own, whose delivery shows that it works. */
static void start_link(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    bool is_first = !peer->has_connected;

    weft_failover_on_connected(net, rank);
    peer->has_connected = true;
    net->phases[rank] = WEFT_PEER_CONNECTED;
    for (size_t i = 0; net->phases[rank] == WEFT_PEER_CONNECTED && i < peer->journal.puts.count;
         i++)
        net->ops->put(net->carrier, rank, weft_put_queue_at(&peer->journal.puts, i));
    if (net->phases[rank] == WEFT_PEER_CONNECTED && peer->failover.generation > 0)
        add_put(net, rank, &own_put);
    if (is_first && net->phases[rank] < WEFT_PEER_FAILING)
        weft_peer_report(net, WEFT_NET_CONNECTED, rank, 0);
}

void weft_peers_on_event(void *context, weft_net_event event, int rank, uint32_t tag)
{
    struct weft_net *net = context;
    struct weft_peer *peer = net->peers[rank];

    if (net->phases[rank] >= WEFT_PEER_FAILING)
        return;
    switch (event) {
    case WEFT_NET_ARRIVED:
        ++*(tag & WEFT_CARRIER_OVERTOOK ? &peer->arrived.overtaking : &peer->arrived.in_order);
        weft_peer_report(net, event, rank, tag & ~WEFT_CARRIER_OVERTOOK);
        break;
    case WEFT_NET_DELIVERED:
        weft_journal_deliver(&peer->journal);
        weft_peer_report(net, event, rank, tag);
        break;
    case WEFT_NET_CONNECTED:
        if (net->phases[rank] == WEFT_PEER_ATTACHED)
            start_link(net, rank);
        break;
    case WEFT_NET_CLOSED:
        weft_failover_on_closed(net, rank);
        break;
    case WEFT_NET_FAILED:
        weft_peer_end(net, event, rank);
        break;
    }
}

/* The peer's state, which is made on first use. NULL if there is no memory. */
static struct weft_peer *find_or_add(struct weft_net *net, int rank)
{
    if (!net->peers[rank] && (net->peers[rank] = malloc(sizeof(struct weft_peer)))) {
        *net->peers[rank] =
            (struct weft_peer){.journal.has_overtaking = net->ops->overtakes, .socket = -1};
        net->peer_count++;
    }
    return net->peers[rank];
}

bool weft_peer_start_attempt(struct weft_net *net, int rank, int flags)
{
    struct weft_net_info info;
    struct weft_peer *peer = find_or_add(net, rank);
    struct weft_connect_attempt *attempt = peer ? malloc(sizeof *attempt) : NULL;

    if (!attempt)
        return false;
    *attempt = (struct weft_connect_attempt){.rank = rank, .deferred_socket = -1};
    /* This cannot fail: every handle was read when the carrier was selected. */
    weft_net_handle_read(&net->env.handles[rank], &info);
    weft_handshake_write(info.key, net->self.rank, rank | flags, attempt->handshake);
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
    net->opening_count++;
    peer->attempt = attempt;
    net->due = 0;
    return true;
}

void weft_net_connect(struct weft_net *net, int peer)
{
    if (net->phases[peer] != WEFT_PEER_UNUSED)
        return;
    net->phases[peer] = WEFT_PEER_CONNECTING;
    if (!weft_peer_start_attempt(net, peer, 0))
        weft_peer_fail_for_memory(net, peer);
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
    add_put(net, peer, put);
    if (net->peers[peer] && net->peers[peer]->journal.unconfirmed >= UNCONFIRMED_MAX)
        add_put(net, peer, &own_put);
}

void weft_peer_attach(struct weft_net *net, int rank, int socket)
{
    struct weft_peer *peer = net->peers[rank];

    weft_peer_stop_attempt(net, peer);
    peer->socket = socket;
    peer->watch = peer->stall_watch = (struct weft_tcp_watch){0};
    weft_tcp_peer_text(socket, peer->address);
    weft_carrier_tune(&net->env, rank, socket);
    net->round_trip = (int64_t)weft_max(net->round_trip, weft_tcp_round_trip(socket));
    net->phases[rank] = WEFT_PEER_ATTACHED;
    net->ops->attach(net->carrier, rank, socket);
}

static bool answer(struct weft_net *net, int rank, int socket)
{
    if (!find_or_add(net, rank) || !weft_carrier_answer_handshake(&net->env, rank, socket)) {
        weft_tcp_reset(socket);
        return false;
    }
    weft_peer_attach(net, rank, socket);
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
    weft_peer_fail(net, attempt->rank);
}

/* Advances an attempt to connect, and may free it. */
static void advance(struct weft_net *net, struct weft_connect_attempt *attempt, int64_t now)
{
    if (net->phases[attempt->rank] >= WEFT_PEER_FAILING)
        return;
    int result = weft_connector_advance(&attempt->connector, now);
    if (result == WEFT_CONNECTOR_WAITING)
        net->due = weft_min(net->due, weft_connector_due(&attempt->connector));
    if (net->phases[attempt->rank] != WEFT_PEER_CONNECTING)
        weft_failover_on_dial(net, attempt->rank, result);
    else if (result == WEFT_CONNECTOR_FAILED)
        give_up(net, attempt);
    else if (result >= 0)
        weft_peer_attach(net, attempt->rank, result);
}

static void advance_peer(struct weft_net *net, int rank, int64_t now)
{
    if (net->peers[rank] && net->peers[rank]->attempt)
        advance(net, net->peers[rank]->attempt, now);
    if (net->peers[rank] && net->phases[rank] < WEFT_PEER_FAILING)
        weft_failover_advance(net, rank);
}

/* A peer that has answered our attempt may open a stripe before we have read that answer. */
static bool admit_stripe(struct weft_net *net, const unsigned char *handshake, int socket)
{
    int rank =
        weft_handshake_read(weft_carrier_key(&net->env, net->self.rank),
                            net->self.rank | WEFT_CARRIER_STRIPE_FLAG, net->self.nranks, handshake);

    if (rank < 0 || !net->ops->stripes)
        return false;
    if (net->phases[rank] != WEFT_PEER_CONNECTED)
        advance_peer(net, rank, weft_now_ns());
    return net->phases[rank] == WEFT_PEER_CONNECTED &&
           net->ops->stripes->admit(net->carrier, rank, socket);
}

bool weft_peers_admit(void *context, const unsigned char handshake[WEFT_HANDSHAKE_BYTES],
                      int socket)
{
    struct weft_net *net = context;
    int rank = weft_handshake_read(weft_carrier_key(&net->env, net->self.rank), net->self.rank,
                                   net->self.nranks, handshake);

    if (rank < 0)
        return admit_stripe(net, handshake, socket) || weft_failover_admit(net, handshake, socket);
    struct weft_connect_attempt *attempt =
        net->phases[rank] == WEFT_PEER_CONNECTING ? net->peers[rank]->attempt : NULL;
    bool ours_wins =
        attempt && net->self.rank < rank && weft_connector_has_sent_handshake(&attempt->connector);

    if (ours_wins && attempt->deferred_socket < 0)
        attempt->deferred_socket = socket;
    else if (ours_wins || net->phases[rank] > WEFT_PEER_CONNECTING)
        return false;
    else
        answer(net, rank, socket);
    return true;
}

bool weft_peers_advance(struct weft_net *net, int64_t now)
{
    struct epoll_event events[EVENTS_MAX];

    if (atomic_exchange(&net->has_new_exit, false) || now >= net->due) {
        net->due = INT64_MAX;
        for (int rank = 0; rank < net->self.nranks; rank++)
            advance_peer(net, rank, now);
    }
    int count = net->opening_count == 0 ? 0 : epoll_wait(net->epoll, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++)
        advance_peer(net, (int)events[i].data.u64, now);
    return count > 0;
}

void weft_peers_check(struct weft_net *net)
{
    for (int rank = 0; rank < net->self.nranks; rank++) {
        if (net->phases[rank] == WEFT_PEER_CONNECTING) {
            weft_connector_check(&net->peers[rank]->attempt->connector);
            net->due = 0;
        } else if (net->peers[rank] && net->phases[rank] < WEFT_PEER_FAILING) {
            weft_failover_check(net, rank);
        }
    }
    if (net->ops->stripes)
        net->ops->stripes->check(net->carrier);
}

void weft_peers_tick(struct weft_net *net)
{
    for (int rank = 0; rank < net->self.nranks; rank++) {
        if (net->phases[rank] > WEFT_PEER_CONNECTING && net->phases[rank] < WEFT_PEER_FAILING)
            weft_failover_tick(net, rank);
    }
    if (net->ops->stripes)
        net->ops->stripes->tick(net->carrier);
}

void weft_peers_close(struct weft_net *net)
{
    for (int rank = 0; net->peer_count > 0; rank++)
        forget(net, rank);
    for (int rank = 0; net->has_failures && rank < net->self.nranks; rank++)
        free(net->failures[rank]);
    free((void *)net->failures);
    free(net->exits);
    free(net->peers);
    free(net->phases);
    weft_descriptor_close(net->epoll);
}
