#include "io/acceptor.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "io/detour.h"
#include "io/interface_list.h"
#include "io/known_addresses.h"
#include "io/socket_owner.h"
#include "io/tcp.h"
#include "io/tls.h"
#include "io/tls_context.h"
#include "weft/log.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* With this many pending connections, plus `expected`, a new one must evict the oldest or wait. */
#define SPARE_PENDING 64
#define EVENTS_PER_SERVE 32

/* The port that is free on the first address may be taken on another. */
#define PORT_TRIES 32

struct weft_acceptor_pending {
    TAILQ_ENTRY(weft_acceptor_pending) link;
    int fd;
    int64_t accepted_at;
    size_t received;
    unsigned char handshake[WEFT_ID_BYTES];
};

/* An epoll event has a listening socket's index, or a pointer to a pending connection. */
static bool is_listener(const struct epoll_event *event)
{
    return event->data.u64 < 2 * (uint64_t)WEFT_ADDRESSES_MAX;
}

static bool watch_listener(struct weft_acceptor *acceptor, int operation)
{
    for (unsigned i = 0; i < acceptor->bound.count + acceptor->detour_count; i++) {
        struct epoll_event event = {acceptor->paused || acceptor->stalled ? 0 : EPOLLIN,
                                    {.u64 = i}};

        if (epoll_ctl(acceptor->epoll, operation, acceptor->fds[i], &event) != 0)
            return false;
    }
    return true;
}

static void close_listeners(struct weft_acceptor *acceptor)
{
    for (unsigned i = 0; i < acceptor->bound.count + acceptor->detour_count; i++)
        weft_descriptor_close(acceptor->fds[i]);
    acceptor->bound = (struct weft_endpoint){0};
    acceptor->detour_count = 0;
}

/* Skips an address that cannot be bound, such as a tentative IPv6 one. Sets errno on failure. */
static bool bind_all(struct weft_acceptor *acceptor)
{
    struct weft_endpoint *bound = &acceptor->bound;

    bound->port = acceptor->wanted.port;
    for (unsigned i = 0; i < acceptor->wanted.count; i++) {
        int fd = weft_tcp_listen(&acceptor->wanted.addresses[i], &bound->port);
        if (fd >= 0) {
            acceptor->fds[bound->count] = fd;
            bound->addresses[bound->count++] = acceptor->wanted.addresses[i];
        } else if (errno == EADDRINUSE || weft_descriptor_exhausted(errno) ||
                   (errno == EACCES && acceptor->wanted.port)) {
            close_listeners(acceptor);
            return false;
        }
    }
    return bound->count > 0;
}

/* A socket that cannot be opened is left out, since it is needed only once a cable has died. */
static void listen_for_detours(struct weft_acceptor *acceptor)
{
    const struct weft_endpoint *bound = &acceptor->bound;
    struct ifaddrs *list;

    if (weft_address_is_loopback(&bound->addresses[0]) || !weft_interface_list(&list))
        return;
    for (unsigned i = 0; i < bound->count; i++) {
        int fd = weft_detour_listen(list, acceptor->fds[i], bound, i);

        if (fd >= 0)
            acceptor->fds[bound->count + acceptor->detour_count++] = fd;
    }
    freeifaddrs(list);
}

weft_status weft_acceptor_addresses(bool local_only, struct weft_endpoint *wanted)
{
    WEFT_TRY(weft_address_find(local_only, wanted));
    /* Drops the last address, loopback: a remote rank that dialled it would reach its own host. */
    if (wanted->count > 1)
        wanted->count--;
    return WEFT_OK;
}

static bool create(struct weft_acceptor *acceptor)
{
    *acceptor = (struct weft_acceptor){
        .epoll = weft_descriptor_epoll(), .handshake_bytes = WEFT_HANDSHAKE_BYTES, .is_open = true};
    TAILQ_INIT(&acceptor->pending);
    return acceptor->epoll >= 0;
}

bool weft_acceptor_listen(struct weft_acceptor *acceptor, const struct weft_endpoint *wanted)
{
    if (!create(acceptor))
        return false;
    acceptor->wanted = *wanted;
    for (int tries = 1; !bind_all(acceptor); tries++)
        if (errno != EADDRINUSE || wanted->port || tries == PORT_TRIES)
            return false;
    listen_for_detours(acceptor);
    return watch_listener(acceptor, EPOLL_CTL_ADD);
}

bool weft_acceptor_listen_unix(struct weft_acceptor *acceptor, int fd)
{
    if (!create(acceptor)) {
        weft_descriptor_close(fd);
        return false;
    }
    acceptor->is_unix = true;
    acceptor->handshake_bytes = 0;
    acceptor->grace_ns = WEFT_NS_PER_S; /* an evicted Unix client does not connect again */
    acceptor->fds[acceptor->bound.count++] = fd;
    return watch_listener(acceptor, EPOLL_CTL_ADD);
}

weft_status weft_acceptor_fail(int rank)
{
    return weft_fail(WEFT_ERR_SYSTEM, rank, "cannot listen for other ranks: %m; check %s",
                     weft_descriptor_exhausted(errno) ? "`ulimit -n`" : "`ip address`");
}

/* Frees `pending`, and returns its socket. */
static int remove_pending(struct weft_acceptor *acceptor, struct weft_acceptor_pending *pending)
{
    int fd = pending->fd;

    epoll_ctl(acceptor->epoll, EPOLL_CTL_DEL, fd, NULL);
    TAILQ_REMOVE(&acceptor->pending, pending, link);
    acceptor->pending_count--;
    free(pending);
    return fd;
}

/*
 * Resets the oldest pending connection, unless there is none or it is younger than `grace_ns`. If
 * that connection was only a slow rank's, the rank's connector tries again, but only a few times.
 */
static bool evict_oldest(struct weft_acceptor *acceptor, int64_t grace_ns)
{
    struct weft_acceptor_pending *oldest = TAILQ_FIRST(&acceptor->pending);

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head */
    if (!oldest || weft_now_ns() - oldest->accepted_at < grace_ns)
        return false;
    weft_tcp_reset(remove_pending(acceptor, oldest));
    return true;
}

/*
 * Reads what has come of a TCP connection's handshake. False if more is to come. A handshake is
 * judged only when whole, so that nobody can guess a key byte by byte.
 */
static bool read_handshake(const struct weft_acceptor *acceptor,
                           struct weft_acceptor_pending *pending)
{
    if (pending->received == 0 && weft_tls_has_key() && !weft_tls_of(pending->fd)) {
        unsigned char first;
        ssize_t peeked = recv(pending->fd, &first, 1, MSG_PEEK);

        if (peeked <= 0)
            return peeked == 0 || weft_tcp_error();
        if (first == WEFT_TLS_HELLO_BYTE ? !weft_tls_start(pending->fd, true)
                                         : !acceptor->admits_clear_text)
            return true;
    }
    ssize_t count = weft_tcp_receive(pending->fd, pending->handshake + pending->received,
                                     acceptor->handshake_bytes - pending->received);

    pending->received += count > 0 ? (size_t)count : 0;
    return count < 0 || pending->received == acceptor->handshake_bytes;
}

/* Admits a connection that has no more to wait for, or resets it if it broke or is refused. */
static void finish(const struct weft_acceptor *acceptor, const struct weft_acceptor_pending *done,
                   weft_acceptor_admit *admit, void *context)
{
    struct weft_address address;
    bool is_remote = !acceptor->is_unix && weft_tcp_is_remote(done->fd, &address);

    if (done->received < acceptor->handshake_bytes || !admit(context, done->handshake, done->fd))
        weft_tcp_reset(done->fd);
    else if (is_remote)
        weft_known_address_add(&address);
}

static void add_pending(struct weft_acceptor *acceptor, const struct weft_acceptor_pending *fresh)
{
    struct weft_acceptor_pending *pending = malloc(sizeof *pending);
    struct epoll_event event = {EPOLLIN, {.ptr = pending}};

    if (!pending || epoll_ctl(acceptor->epoll, EPOLL_CTL_ADD, fresh->fd, &event) != 0) {
        free(pending);
        weft_tcp_reset(fresh->fd);
        return;
    }
    *pending = *fresh;
    pending->accepted_at = weft_now_ns();
    TAILQ_INSERT_TAIL(&acceptor->pending, pending, link);
    acceptor->pending_count++;
}

static void stall(struct weft_acceptor *acceptor)
{
    acceptor->stalled = true;
    watch_listener(acceptor, EPOLL_CTL_MOD);
}

/* Returns a new connection's socket, or -1. */
static int accept_one(struct weft_acceptor *acceptor, int listening)
{
    int fd;
    bool starved;

    if (acceptor->pending_count >= SPARE_PENDING + acceptor->expected &&
        !evict_oldest(acceptor, acceptor->grace_ns)) {
        stall(acceptor);
        return -1;
    }
    do {
        fd = acceptor->is_unix ? weft_descriptor_accept(listening) : weft_tcp_accept(listening);
        starved = fd < 0 && weft_descriptor_exhausted(errno);
    } while (starved && evict_oldest(acceptor, acceptor->grace_ns));
    acceptor->starved_checks =
        starved && acceptor->pending_count == 0 ? acceptor->starved_checks + 1 : 0;
    if (starved)
        stall(acceptor);
    if (fd < 0 || !acceptor->is_unix || weft_socket_owner_is_peer_ours(fd))
        return fd;
    weft_descriptor_close(fd);
    return -1;
}

/*
 * Every handshake that has arrived is read before a connection is accepted. So clients are admitted
 * in order of arrival, and a flood cannot evict one whose handshake is there.
 */
bool weft_acceptor_serve(struct weft_acceptor *acceptor, weft_acceptor_admit *admit, void *context)
{
    struct epoll_event events[EVENTS_PER_SERVE];
    int count = epoll_wait(acceptor->epoll, events, EVENTS_PER_SERVE, 0);

    for (int i = 0; i < count; i++) {
        if (is_listener(&events[i]) ||
            (!acceptor->is_unix && !read_handshake(acceptor, events[i].data.ptr)))
            continue;
        struct weft_acceptor_pending done = *(struct weft_acceptor_pending *)events[i].data.ptr;
        remove_pending(acceptor, events[i].data.ptr);
        finish(acceptor, &done, admit, context);
    }
    for (int i = 0; i < count && count < EVENTS_PER_SERVE; i++) {
        if (!is_listener(&events[i]))
            continue;
        struct weft_acceptor_pending fresh = {
            .fd = accept_one(acceptor, acceptor->fds[events[i].data.u64])};
        if (fresh.fd < 0) /* so that one retry adds at most 1 to starved_checks */
            break;
        if (acceptor->is_unix ? poll(&(struct pollfd){fresh.fd, POLLIN, 0}, 1, 0) == 1
                              : read_handshake(acceptor, &fresh))
            finish(acceptor, &fresh, admit, context);
        else
            add_pending(acceptor, &fresh);
    }
    return count > 0;
}

void weft_acceptor_retry(struct weft_acceptor *acceptor)
{
    acceptor->stalled = false;
    watch_listener(acceptor, EPOLL_CTL_MOD);
}

void weft_acceptor_pause(struct weft_acceptor *acceptor, bool paused)
{
    if (acceptor->paused == paused)
        return;
    acceptor->paused = paused;
    watch_listener(acceptor, EPOLL_CTL_MOD);
}

void weft_acceptor_shut(struct weft_acceptor *acceptor)
{
    watch_listener(acceptor, EPOLL_CTL_DEL);
    close_listeners(acceptor);
    acceptor->starved_checks = 0;
    acceptor->stalled = false;
}

void weft_acceptor_close(struct weft_acceptor *acceptor)
{
    if (!acceptor->is_open)
        return;
    while (evict_oldest(acceptor, 0))
        continue;
    close_listeners(acceptor);
    acceptor->is_open = false;
    weft_descriptor_close(acceptor->epoll);
}
