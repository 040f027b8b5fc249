/*
 * Replaces a link that has failed, whatever its carrier. The old link is left alone until there is
 * a new connection, so a false alarm costs nothing, and an end of the stream still means an exit.
 *
 * Only the lower rank's dials become main connections. The higher rank dials to ask for one, and to
 * learn from a refusal that the peer has gone. Once the lower rank has an answer:
 *
 * 1. It shuts the old main connection down. The carrier reports what has arrived, and then CLOSED.
 * 2. It sends a "resume message" on the new one, with its counts of the peer's puts.
 * 3. The higher rank ends its side of the old link likewise, and answers with its own counts.
 * 4. Each attaches the new connection, and sends the puts of its journal that the other lacks.
 *
 * So both sides of the old link have ended before a put leaves on the new one.
 */
#include "base/clock.h"
#include "base/descriptor.h"
#include "transport/net/peer.h"
#include "weft/log.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>

/* A dial starts afresh this often, since TCP's own retries soon come many seconds apart. */
#define DIAL_TICKS 4
#define HOME_TICKS 8

/* How long a connection that the peer's host has taken may wait for its process. */
#define ANSWER_TICKS 20

/* One fault hits many links. Those within this time of a warning are logged as INFO. */
#define QUIET_NS (2 * WEFT_NS_PER_S)

/* A handshake's target has the low bits of the sender's generation above the rank. */
#define GENERATION_SHIFT 16
#define GENERATION_MASK 0xfff
_Static_assert(WEFT_MAX_JOB_RANKS <= 1 << GENERATION_SHIFT, "a rank fits below the generation");

/* Byte offsets in a resume message. */
enum { GENERATION_AT = 0, IN_ORDER_AT = 4, OVERTAKING_AT = 12, MESSAGE_BYTES = 20 };

/* An authenticated connection that is not the main one yet. */
struct weft_resume_socket {
    LIST_ENTRY(weft_resume_socket) link;
    int fd;
    bool has_sent;
    size_t received;
    unsigned char message[MESSAGE_BYTES];
};

static bool leads(const struct weft_net *net, int rank)
{
    return net->self.rank < rank;
}

static int flags_for(uint32_t generation)
{
    return WEFT_CARRIER_RESUME_FLAG | (int)(generation & GENERATION_MASK) << GENERATION_SHIFT;
}

/* Takes over `fd`, unless it returns NULL. */
static struct weft_resume_socket *add_socket(struct weft_net *net, int rank, int fd)
{
    struct weft_resume_socket *added = malloc(sizeof *added);
    struct epoll_event event = {EPOLLIN | EPOLLET, {.u64 = (uint64_t)rank}};

    if (!added || epoll_ctl(net->epoll, EPOLL_CTL_ADD, fd, &event) != 0) {
        free(added);
        return NULL;
    }
    *added = (struct weft_resume_socket){.fd = fd};
    LIST_INSERT_HEAD(&net->peers[rank]->failover.sockets, added, link);
    net->opening_count++;
    return added;
}

static int take_socket(struct weft_net *net, struct weft_failover *failover,
                       struct weft_resume_socket *socket)
{
    int fd = socket->fd;

    if (failover->chosen == socket)
        failover->chosen = NULL;
    epoll_ctl(net->epoll, EPOLL_CTL_DEL, fd, NULL);
    LIST_REMOVE(socket, link);
    net->opening_count--;
    free(socket);
    return fd;
}

/* Drops a spare connection with a reset, since the peer would take a clean close for our exit. */
static void drop_socket(struct weft_net *net, struct weft_failover *failover,
                        struct weft_resume_socket *socket)
{
    weft_tcp_reset(take_socket(net, failover, socket));
}

void weft_failover_close(struct weft_net *net, struct weft_peer *peer)
{
    for (struct weft_resume_socket *at = LIST_FIRST(&peer->failover.sockets), *next; at;
         at = next) {
        next = LIST_NEXT(at, link);
        drop_socket(net, &peer->failover, at);
    }
}

static void dial(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];

    weft_peer_stop_attempt(net, peer);
    peer->failover.ticks = 0;
    if (!weft_peer_start_attempt(net, rank, flags_for(peer->failover.generation))) {
        weft_peer_fail_for_memory(net, rank);
    } else if (peer->failover.need == WEFT_NEED_HOME) {
        peer->attempt->connector.has_all_paths = true;
        peer->attempt->connector.endpoint.count = 1;
        peer->attempt->connector.endpoint.addresses[0] = peer->failover.home;
    }
}

static void cancel(struct weft_net *net, struct weft_peer *peer)
{
    weft_peer_stop_attempt(net, peer);
    peer->failover.need = WEFT_NEED_NONE;
    peer->failover.reason[0] = '\0';
    peer->failover.is_recovering = false;
    peer->failover.ticks = 0;
}

static void note_progress(struct weft_peer *peer)
{
    struct weft_failover *failover = &peer->failover;

    if (failover->need < WEFT_NEED_STALL &&
        peer->journal.dropped.in_order != failover->dropped_at_start) {
        failover->is_troubled = false;
        failover->checks = 0;
    }
}

/* Starts to replace the link. Dials now, or at the next tick if the last new link never worked. */
static void need_link(struct weft_net *net, int rank, enum weft_failover_need need,
                      const char *reason)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;
    bool is_dialling = failover->need > WEFT_NEED_HOME || failover->chosen;

    if (need <= failover->need)
        return;
    note_progress(peer);
    if (failover->need == WEFT_NEED_HOME || (*reason && !failover->is_recovering)) {
        snprintf(failover->reason, sizeof failover->reason, "%s", reason);
        failover->is_recovering = *reason && need >= WEFT_NEED_STALL;
    }
    failover->need = need;
    if (net->phases[rank] == WEFT_PEER_CONNECTING)
        net->phases[rank] = WEFT_PEER_DETACHED;
    if (!is_dialling && failover->is_troubled) {
        weft_peer_stop_attempt(net, peer);
        failover->ticks = DIAL_TICKS;
    } else if (!is_dialling) {
        dial(net, rank);
    }
    failover->is_troubled |= need >= WEFT_NEED_STALL;
}

void weft_peers_renew(void *context, int rank, bool is_broken, const char *reason)
{
    struct weft_net *net = context;

    if (net->phases[rank] == WEFT_PEER_ATTACHED || net->phases[rank] == WEFT_PEER_CONNECTED)
        need_link(net, rank, is_broken ? WEFT_NEED_FAULT : WEFT_NEED_RENEWAL, reason);
}

/*
 * Shuts the old main connection down. Our kernel then acknowledges no more bytes, so the carrier
 * can still read every put that the peer has seen acknowledged.
 */
static void drain(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];

    weft_peer_stop_attempt(net, peer);
    peer->failover.ticks = 0;
    net->due = 0;
    if (net->phases[rank] == WEFT_PEER_CONNECTING)
        net->phases[rank] = WEFT_PEER_DETACHED;
    if (net->phases[rank] >= WEFT_PEER_DRAINING)
        return;
    net->phases[rank] = WEFT_PEER_DRAINING;
    shutdown(peer->socket, SHUT_RDWR);
}

/* The peer has left. What it sent is still reported, and then CLOSED. */
static void give_up(struct weft_net *net, int rank)
{
    net->peers[rank]->failover.is_gone = true;
    drain(net, rank);
}

static void choose(struct weft_net *net, int rank, struct weft_resume_socket *socket,
                   uint32_t generation)
{
    struct weft_failover *failover = &net->peers[rank]->failover;

    if (failover->chosen)
        drop_socket(net, failover, failover->chosen);
    note_progress(net->peers[rank]);
    failover->is_troubled = true;
    failover->need = WEFT_NEED_FAULT;
    failover->chosen = socket;
    failover->generation = generation;
    drain(net, rank);
}

void weft_failover_on_closed(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    bool was_draining = net->phases[rank] == WEFT_PEER_DRAINING;

    if (!was_draining && !peer->failover.is_expected && weft_tcp_was_closed(peer->socket)) {
        weft_peer_end(net, WEFT_NET_CLOSED, rank);
        return;
    }
    peer->socket = -1;
    net->phases[rank] = WEFT_PEER_DETACHED;
    if (was_draining)
        net->due = 0;
    else
        need_link(net, rank, WEFT_NEED_FAULT,
                  peer->failover.is_expected ? "" : "the connection was reset");
}

/* Whether every address refused the dial. A lack of descriptors or routes is no refusal. */
static bool was_turned_away(const struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++) {
        int error = connector->attempts[i].error;

        if (error != ECONNREFUSED && error != EPROTO && !weft_tcp_is_hang_up(error))
            return false;
    }
    return true;
}

void weft_failover_on_dial(struct weft_net *net, int rank, int result)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;
    const struct weft_connector *connector = &peer->attempt->connector;
    bool is_refused =
        result < 0 && (weft_connector_is_refused(connector, weft_now_ns()) ||
                       (result == WEFT_CONNECTOR_FAILED && was_turned_away(connector)));

    if (result == WEFT_CONNECTOR_WAITING && !is_refused)
        return;
    weft_peer_stop_attempt(net, peer);
    if (is_refused && failover->need < WEFT_NEED_STALL) {
        cancel(net, peer);
    } else if (is_refused) {
        give_up(net, rank);
    }
    if (result < 0)
        return;
    struct weft_resume_socket *socket = leads(net, rank) ? add_socket(net, rank, result) : NULL;

    if (socket)
        choose(net, rank, socket, failover->generation + 1);
    else
        weft_tcp_reset(result);
}

/* Takes the higher rank's request for a new link, unless that link is replaced already. */
static void take_request(struct weft_net *net, int rank, int flags)
{
    struct weft_failover *failover = &net->peers[rank]->failover;

    if (flags == flags_for(failover->generation))
        need_link(net, rank,
                  net->phases[rank] == WEFT_PEER_CONNECTING ? WEFT_NEED_FAULT : WEFT_NEED_RENEWAL,
                  "");
}

bool weft_failover_admit(struct weft_net *net, const unsigned char *handshake, int socket)
{
    int flags = flags_for(weft_get32(handshake + WEFT_HANDSHAKE_TO) >> GENERATION_SHIFT);
    int rank = weft_handshake_read(weft_carrier_key(&net->env, net->self.rank),
                                   net->self.rank | flags, net->self.nranks, handshake);

    if (rank < 0 || !net->peers[rank] || net->phases[rank] >= WEFT_PEER_FAILING ||
        !weft_carrier_answer_handshake(&net->env, rank, socket))
        return false;
    if (leads(net, rank)) {
        take_request(net, rank, flags);
        weft_descriptor_close(socket);
        return true;
    }
    if (net->phases[rank] == WEFT_PEER_CONNECTING)
        need_link(net, rank, WEFT_NEED_FAULT, "");
    net->peers[rank]->failover.is_expected = true;
    return add_socket(net, rank, socket) != NULL;
}

/* Reads the resume message, which tells the higher rank which connection the lower one chose. */
static void read_message(struct weft_net *net, int rank, struct weft_resume_socket *socket)
{
    struct weft_failover *failover = &net->peers[rank]->failover;
    ssize_t count = 1;

    while (socket->received < MESSAGE_BYTES &&
           (count = weft_tcp_receive(socket->fd, socket->message + socket->received,
                                     MESSAGE_BYTES - socket->received)) > 0)
        socket->received += (size_t)count;
    if (count == 0 || (count > 0 && socket == failover->chosen))
        return;
    uint32_t generation = weft_get32(socket->message + GENERATION_AT);

    if (count > 0 && generation > failover->generation && !failover->chosen)
        choose(net, rank, socket, generation);
    else
        drop_socket(net, failover, socket);
}

/* One send is enough, since a new socket has room for the whole message. */
static bool send_message(const struct weft_peer *peer, int fd)
{
    unsigned char message[MESSAGE_BYTES];

    weft_put32(message + GENERATION_AT, peer->failover.generation);
    weft_put64(message + IN_ORDER_AT, peer->arrived.in_order);
    weft_put64(message + OVERTAKING_AT, peer->arrived.overtaking);
    return weft_tcp_send(fd, message, sizeof message) == sizeof message;
}

/* Reports DELIVERED for the puts that arrived on the old link. False if the peer has ended. */
static bool settle_puts(struct weft_net *net, int rank, const unsigned char *message)
{
    struct weft_put_queue delivered = {0};
    struct weft_put_counts arrived = {weft_get64(message + IN_ORDER_AT),
                                      weft_get64(message + OVERTAKING_AT)};
    int error = weft_journal_settle(&net->peers[rank]->journal, arrived, &delivered);

    if (error == ENOMEM) {
        weft_peer_fail_for_memory(net, rank);
    } else if (error) {
        weft_log_error(net->self.rank,
                       "cannot resume the link to rank %d: it counts other messages than were "
                       "acknowledged; check for a proxy between the hosts that acknowledges for it",
                       rank);
        weft_peer_fail(net, rank);
    }
    if (delivered.count > 0)
        net->peers[rank]->failover.checks = 0;
    while (delivered.count > 0 && net->phases[rank] < WEFT_PEER_FAILING)
        weft_peer_report(net, WEFT_NET_DELIVERED, rank, weft_put_queue_pop(&delivered).tag);
    weft_put_queue_clear(&delivered);
    return net->phases[rank] < WEFT_PEER_FAILING;
}

static void resume(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;

    if (!settle_puts(net, rank, failover->chosen->message))
        return;
    failover->need = WEFT_NEED_NONE;
    failover->ticks = 0;
    failover->dropped_at_start = peer->journal.dropped.in_order;
    int fd = take_socket(net, failover, failover->chosen);

    failover->is_expected = !LIST_EMPTY(&failover->sockets);
    weft_peer_attach(net, rank, fd);
}

void weft_failover_advance(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;

    for (struct weft_resume_socket *at = LIST_FIRST(&failover->sockets), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        read_message(net, rank, at);
    }
    struct weft_resume_socket *chosen = failover->chosen;

    if (!failover->is_gone && atomic_load(&net->exits[rank]))
        give_up(net, rank);
    if (net->phases[rank] != WEFT_PEER_DETACHED)
        return;
    if (failover->is_gone)
        weft_peer_end(net, WEFT_NET_CLOSED, rank);
    else if (chosen && !chosen->has_sent && !(chosen->has_sent = send_message(peer, chosen->fd)))
        drop_socket(net, failover, chosen);
    else if (chosen && chosen->received == MESSAGE_BYTES)
        resume(net, rank);
}

static void log_new_link(struct weft_net *net, int rank, const struct weft_address *ours)
{
    const struct weft_failover *failover = &net->peers[rank]->failover;
    const struct weft_interface *interface = weft_interfaces_find(&net->interfaces, ours);
    char path[96];
    int64_t now = weft_now_ns(), *quiet_until = &net->quiet_until[failover->is_recovering];
    bool warns = now >= *quiet_until;

    if (net->ops->describe_link)
        net->ops->describe_link(net->carrier, rank, path, sizeof path);
    else if (net->ops->is_rdma)
        snprintf(path, sizeof path, "%s", net->offers[net->chosen].device);
    else
        snprintf(path, sizeof path, "%s to %s", interface ? interface->device : "TCP",
                 net->peers[rank]->address);
    if (warns)
        *quiet_until = now + QUIET_NS;
    (warns ? weft_log_warning : weft_log_info)(
        net->self.rank, "the link to rank %d %s: %s; it now uses %s", rank,
        failover->is_recovering ? "has failed over" : "was renewed", failover->reason, path);
}

void weft_failover_on_connected(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;
    struct weft_address ours, theirs, routed;
    struct weft_net_info info;

    weft_tcp_ends(peer->socket, &ours, &theirs);
    weft_net_handle_read(&net->env.handles[rank], &info);
    if (!peer->has_connected)
        failover->home = theirs;
    bool is_detour = peer->has_connected && weft_tcp_route(&theirs, &routed) &&
                     memcmp(&ours, &routed, sizeof ours) != 0;

    failover->is_away = !net->ops->is_rdma && weft_endpoint_has(&info.endpoint, &failover->home) &&
                        (is_detour || memcmp(&theirs, &failover->home, sizeof theirs) != 0);
    if (failover->need != WEFT_NEED_NONE)
        return;
    if (failover->reason[0])
        log_new_link(net, rank, &ours);
    failover->reason[0] = '\0';
    failover->is_recovering = false;
}

/* Whether the peer's host has accepted our dial, so that its process may only be stopped. */
static bool awaits_answer(const struct weft_peer *peer)
{
    return peer->attempt && weft_connector_is_connected(&peer->attempt->connector);
}

static void watch_main_connection(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    char reason[sizeof peer->failover.reason];

    /* An idle connection stalls only once it has been silent for most of the timeout. */
    if (weft_tcp_is_stalled(peer->socket, &peer->stall_watch) ||
        peer->watch.quiet_checks >= WEFT_TCP_CHECKS - 2) {
        snprintf(reason, sizeof reason, "no packet came from %s", peer->address);
        need_link(net, rank, WEFT_NEED_STALL, reason);
    } else if (peer->failover.need == WEFT_NEED_STALL) {
        cancel(net, peer);
        peer->failover.is_troubled = false;
        peer->failover.checks = 0;
    } else if (peer->failover.is_away && leads(net, rank) && peer->failover.ticks >= HOME_TICKS) {
        need_link(net, rank, WEFT_NEED_HOME, "its first interface is back");
    }
}

void weft_failover_tick(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;
    unsigned addresses = peer->attempt ? peer->attempt->connector.endpoint.count : 0;

    failover->ticks++;
    note_progress(peer);
    if (net->phases[rank] <= WEFT_PEER_CONNECTED && peer->socket >= 0)
        watch_main_connection(net, rank);
    if (failover->chosen && failover->ticks > ANSWER_TICKS)
        drop_socket(net, failover, failover->chosen);
    if (failover->need != WEFT_NEED_NONE && !failover->chosen && !failover->is_gone &&
        net->phases[rank] < WEFT_PEER_FAILING &&
        failover->ticks >= (awaits_answer(peer) ? ANSWER_TICKS : DIAL_TICKS + addresses))
        dial(net, rank);
}

/*
 * Whether the main connection is silent, but the peer still answers by RDMA. The link then needs no
 * socket, so the kernel must not end the connection for want of keepalives.
 */
static bool is_bypassed(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    int64_t check_ns = net->env.timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS;

    if (!net->ops->is_answering || net->phases[rank] != WEFT_PEER_CONNECTED ||
        peer->watch.quiet_checks < WEFT_TCP_CHECKS / 2 - 1 ||
        !net->ops->is_answering(net->carrier, rank) ||
        peer->watch.quiet_checks <= WEFT_TCP_CHECKS / 2)
        return false;
    bool has_stalled = peer->failover.need == WEFT_NEED_STALL;

    /* Other connections that have stalled need time to come back once the network has. */
    atomic_store(&net->bypassed_until,
                 weft_now_ns() + (has_stalled ? WEFT_TCP_CHECKS : 3) * check_ns);
    if (!has_stalled)
        return true;
    setsockopt(peer->socket, SOL_SOCKET, SO_KEEPALIVE, &(int){0}, sizeof(int));
    if (peer->watch.quiet_checks == WEFT_TCP_CHECKS && weft_now_ns() >= net->quiet_until[true]) {
        net->quiet_until[true] = weft_now_ns() + QUIET_NS;
        weft_log_warning(net->self.rank,
                         "no packet has come from rank %d at %s for %d s, but it answers over %s, "
                         "so the job goes on; new links and failover need that network back",
                         rank, peer->address, net->env.timeout_s, net->ops->name);
    }
    return true;
}

/* Timeouts count checks, so that no peer is blamed for time that we spent stopped. */
void weft_failover_check(struct weft_net *net, int rank)
{
    struct weft_peer *peer = net->peers[rank];
    struct weft_failover *failover = &peer->failover;
    bool is_silent = peer->socket >= 0 && weft_tcp_is_silent(peer->socket, &peer->watch);
    char cause[sizeof failover->reason + 64];

    if (is_bypassed(net, rank) && failover->need <= WEFT_NEED_STALL) {
        failover->checks = 0;
        return;
    }
    if (awaits_answer(peer) && failover->need >= WEFT_NEED_STALL) {
        if (failover->ticks >= DIAL_TICKS)
            failover->checks = peer->watch.quiet_checks = 0;
        return;
    }
    failover->checks += failover->is_troubled;
    if (failover->chosen && failover->checks <= WEFT_TCP_CHECKS)
        return;
    if (is_silent) {
        weft_log_error(net->self.rank, WEFT_CARRIER_SILENCE, rank, peer->address,
                       net->env.timeout_s);
        weft_peer_fail(net, rank);
    } else if (failover->need >= WEFT_NEED_STALL && failover->checks > WEFT_TCP_CHECKS) {
        snprintf(cause, sizeof cause, "%s, and no new link has worked for %d s",
                 failover->reason[0] ? failover->reason : "it has ended the link",
                 net->env.timeout_s);
        weft_log_error(net->self.rank, WEFT_CARRIER_LOSS, rank, peer->address, cause);
        weft_peer_fail(net, rank);
    }
}
