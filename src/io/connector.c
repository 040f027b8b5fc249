#include "io/connector.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/detour.h"
#include "io/interface_list.h"
#include "io/known_addresses.h"
#include "io/socket_owner.h"
#include "io/tls.h"
#include "io/tls_context.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#define HEAD_START_NS (200 * WEFT_NS_PER_MS)

/* A flooded acceptor resets connections whose handshake is slow, so a reset is retried. */
#define TRIES 4
#define RETRY_NS (20 * WEFT_NS_PER_MS)

/* How soon an address that is out of reach is tried again. */
#define UNREACHABLE_RETRY_NS (250 * WEFT_NS_PER_MS)

/* TCP's own retries come ever further apart, and could miss a link that returns in time. */
#define RESTART_NS (2 * WEFT_NS_PER_S)

static _Atomic unsigned recent_head_starts;

/* Closing alone would leave the socket in the epoll set while a child about to exec shares it. */
static int take_socket(struct weft_connector *connector, struct weft_connector_attempt *attempt)
{
    int fd = attempt->fd;

    if (fd >= 0)
        epoll_ctl(connector->epoll, EPOLL_CTL_DEL, fd, NULL);
    attempt->fd = -1;
    return fd;
}

/* The errors of connecting while an interface, a cable or a route is down. */
static bool is_unreachable(int error)
{
    return error == ENETUNREACH || error == EHOSTUNREACH || error == ENETDOWN ||
           error == EHOSTDOWN || error == EADDRNOTAVAIL || error == ETIMEDOUT;
}

static enum weft_connector_trust trust_in(const struct weft_address *address)
{
    struct weft_address source;

    if (weft_known_address_has(address))
        return WEFT_CONNECTOR_KNOWN;
    bool is_ours =
        weft_address_is_loopback(address) ||
        (weft_tcp_route(address, &source) && memcmp(&source, address, sizeof source) == 0);
    return is_ours ? WEFT_CONNECTOR_OURS : WEFT_CONNECTOR_REMOTE;
}

/*
 * An unreachable address is retried until the timeout, unless we have sent it anything, it has been
 * silent for that long, or the connection is `from` a chosen source and so only an extra path. Nor
 * is it if an address at least as likely to be the peer's has refused us, since the process has
 * then gone. A refusal at one of our own host's addresses proves nothing.
 */
static bool should_retry(const struct weft_connector *connector, unsigned i)
{
    const struct weft_connector_attempt *attempt = &connector->attempts[i];

    return !connector->from && !attempt->is_connected &&
           attempt->watch.quiet_checks <= WEFT_TCP_CHECKS &&
           (connector->refused_at == WEFT_CONNECTOR_OURS ||
            connector->refused_at < trust_in(&connector->endpoint.addresses[i]));
}

static void end_attempt(struct weft_connector *connector, unsigned i, int error)
{
    struct weft_connector_attempt *attempt = &connector->attempts[i];

    weft_descriptor_close(take_socket(connector, attempt));
    attempt->error = error;
    attempt->retry_at = 0;
    if (weft_tcp_is_hang_up(error) && ++attempt->hang_ups < TRIES)
        attempt->retry_at = weft_now_ns() + RETRY_NS * attempt->hang_ups;
    else if (weft_tcp_is_hang_up(error) || error == ECONNREFUSED)
        connector->refused_at =
            weft_max(connector->refused_at, trust_in(&connector->endpoint.addresses[i]));
    else if (error == ECONNABORTED) /* our own host has reset it, as `ss --kill` does */
        attempt->retry_at = weft_now_ns() + RETRY_NS;
    else if (is_unreachable(error) && should_retry(connector, i))
        attempt->retry_at = weft_now_ns() + UNREACHABLE_RETRY_NS;
    if (i + 1 == connector->started)
        connector->next_start = 0;
}

bool weft_connector_leads_back(const struct weft_connector *connector, unsigned i)
{
    const struct weft_endpoint *endpoint = &connector->endpoint;

    if (endpoint->count == 1 || trust_in(&endpoint->addresses[i]) != WEFT_CONNECTOR_OURS)
        return false;
    for (unsigned other = 0; other < endpoint->count; other++) {
        if (trust_in(&endpoint->addresses[other]) != WEFT_CONNECTOR_OURS)
            return true;
    }
    return false;
}

/* Starts to connect to address `i`. Returns the socket, or -1 with errno set. */
static int connect_to(const struct weft_connector *connector, unsigned i)
{
    const struct weft_address *to = &connector->endpoint.addresses[i];
    const struct weft_tcp_source *from =
        connector->detours[i].device[0] ? &connector->detours[i] : connector->from;

    /* Another user who has the port here could pass our handshake on to the real listener. */
    if (weft_connector_leads_back(connector, i) &&
        !weft_socket_owner_is_port_ours(connector->endpoint.port)) {
        errno = ECONNREFUSED;
        return -1;
    }
    return from ? weft_tcp_connect_from(from, to, connector->endpoint.port)
                : weft_tcp_connect(to, connector->endpoint.port);
}

static void start_attempt(struct weft_connector *connector, unsigned i)
{
    struct weft_connector_attempt *attempt = &connector->attempts[i];
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.u64 = connector->cookie}};
    int fd = connect_to(connector, i);

    *attempt = (struct weft_connector_attempt){
        .fd = fd,
        .started_at = weft_now_ns(),
        .hang_ups = attempt->hang_ups,
        .watch.quiet_checks = attempt->is_connected ? 0 : attempt->watch.quiet_checks};
    if (fd < 0 || (weft_tls_has_key() && !connector->in_clear_text && !weft_tls_start(fd, false)) ||
        epoll_ctl(connector->epoll, EPOLL_CTL_ADD, fd, &event) != 0)
        end_attempt(connector, i, errno);
    else
        weft_tcp_keep_alive(fd, connector->timeout_s);
}

/*
 * Sends the handshake, then reads the answer and nothing beyond it, until the socket would block.
 * Returns 0 or an errno value.
 */
static int run_handshake(const struct weft_connector *connector,
                         struct weft_connector_attempt *attempt)
{
    unsigned char answer[256];

    while (attempt->sent < connector->handshake_bytes) {
        ssize_t sent = weft_tcp_send(attempt->fd, connector->handshake + attempt->sent,
                                     connector->handshake_bytes - attempt->sent);
        if (sent <= 0)
            return sent < 0 ? errno : 0;
        attempt->sent += (size_t)sent;
    }
    while (attempt->received < connector->answer_bytes) {
        size_t wanted = weft_min(sizeof answer, connector->answer_bytes - attempt->received);
        ssize_t received = weft_tcp_receive(attempt->fd, answer, wanted);
        if (received <= 0)
            return received < 0 ? errno : 0;
        if (memcmp(answer, connector->answer + attempt->received, (size_t)received) != 0)
            return received == WEFT_TLS_REFUSAL_BYTES &&
                           memcmp(answer, WEFT_TLS_REFUSAL, WEFT_TLS_REFUSAL_BYTES) == 0
                       ? EKEYREJECTED
                       : EPROTO;
        attempt->received += (size_t)received;
    }
    return 0;
}

/* True once attempt `i` has the whole answer. */
static bool advance_attempt(struct weft_connector *connector, unsigned i, int64_t now)
{
    struct weft_connector_attempt *attempt = &connector->attempts[i];

    if (attempt->retry_at && now >= attempt->retry_at)
        start_attempt(connector, i);
    if (attempt->fd < 0)
        return false;
    int error = run_handshake(connector, attempt);
    const struct weft_tls *tls = weft_tls_of(attempt->fd);

    attempt->is_connected = tls ? weft_tls_is_connected(tls) : attempt->sent > 0;
    if (error)
        end_attempt(connector, i, error);
    return attempt->received == connector->answer_bytes;
}

int64_t weft_connector_recent_delay_ns(void)
{
    return recent_head_starts * HEAD_START_NS;
}

static int take_winner(struct weft_connector *connector, unsigned i)
{
    struct weft_address remote;

    if (weft_tcp_is_remote(connector->attempts[i].fd, &remote)) {
        weft_known_address_add(&remote);
        if (connector->endpoint.count > 1)
            recent_head_starts = i;
    }
    return take_socket(connector, &connector->attempts[i]);
}

static bool is_pending(const struct weft_connector_attempt *attempt)
{
    return attempt->fd >= 0 || attempt->retry_at;
}

/* Appends each address that may yet answer to the endpoint again, once for each detour to it. */
static void add_detours(struct weft_connector *connector)
{
    struct weft_endpoint *endpoint = &connector->endpoint;
    struct ifaddrs *list;

    if (!weft_interface_list(&list))
        return;
    for (unsigned i = 0; i < connector->started; i++) {
        if (!is_pending(&connector->attempts[i]))
            continue;
        for (unsigned count = weft_detour_sources(list, &endpoint->addresses[i],
                                                  connector->detours + endpoint->count,
                                                  WEFT_ADDRESSES_MAX - endpoint->count);
             count > 0; count--) {
            connector->attempts[endpoint->count].watch.quiet_checks =
                connector->attempts[i].watch.quiet_checks;
            endpoint->addresses[endpoint->count++] = endpoint->addresses[i];
        }
    }
    freeifaddrs(list);
}

/*
 * Adds the detours once every address has had its head start. If an attempt has connected, its
 * process is probably just slow, so they wait a while longer. Returns whether it added any.
 */
static bool consider_detours(struct weft_connector *connector, int64_t now)
{
    bool any_pending = false;

    if (connector->has_all_paths || connector->from || now < connector->next_start)
        return false;
    for (unsigned i = 0; i < connector->started; i++)
        any_pending |= is_pending(&connector->attempts[i]);
    if (!connector->detours_at)
        connector->detours_at = now + RESTART_NS;
    if (weft_connector_is_connected(connector) && now < connector->detours_at)
        return false;
    connector->has_all_paths = true;
    if (any_pending && connector->refused_at == WEFT_CONNECTOR_OURS)
        add_detours(connector);
    return connector->endpoint.count > connector->started;
}

int weft_connector_advance(struct weft_connector *connector, int64_t now)
{
    bool open = false;

    for (unsigned i = 0; i < connector->endpoint.count || consider_detours(connector, now); i++) {
        if (i == connector->started) {
            if (now < connector->next_start)
                break;
            connector->started++;
            connector->next_start = now + HEAD_START_NS;
            start_attempt(connector, i);
        }
        if (advance_attempt(connector, i, now))
            return take_winner(connector, i);
        open |= connector->attempts[i].fd >= 0;
    }
    return open || weft_connector_due(connector) != INT64_MAX ? WEFT_CONNECTOR_WAITING
                                                              : WEFT_CONNECTOR_FAILED;
}

int64_t weft_connector_due(const struct weft_connector *connector)
{
    int64_t due =
        connector->started < connector->endpoint.count ? connector->next_start : INT64_MAX;

    if (due == INT64_MAX && !connector->has_all_paths && !connector->from)
        due = connector->detours_at ? connector->detours_at : connector->next_start;
    for (unsigned i = 0; i < connector->started; i++) {
        if (connector->attempts[i].retry_at)
            due = weft_min(due, connector->attempts[i].retry_at);
    }
    return due;
}

void weft_connector_check(struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++) {
        struct weft_connector_attempt *attempt = &connector->attempts[i];
        bool unconnected = !attempt->is_connected && is_pending(attempt);

        if (unconnected ? attempt->watch.quiet_checks++ >= WEFT_TCP_CHECKS
                        : attempt->fd >= 0 && weft_tcp_is_silent(attempt->fd, &attempt->watch))
            end_attempt(connector, i, attempt->error ? attempt->error : ETIMEDOUT);
        else if (unconnected && attempt->fd >= 0 && !connector->from &&
                 weft_now_ns() - attempt->started_at > RESTART_NS)
            end_attempt(connector, i, ETIMEDOUT);
    }
}

bool weft_connector_is_connected(const struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++) {
        if (connector->attempts[i].fd >= 0 && connector->attempts[i].is_connected)
            return true;
    }
    return false;
}

bool weft_connector_has_sent_handshake(const struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++) {
        if (connector->attempts[i].fd >= 0 &&
            connector->attempts[i].sent == connector->handshake_bytes)
            return true;
    }
    return false;
}

bool weft_connector_is_refused(const struct weft_connector *connector, int64_t now)
{
    bool refused = false;

    for (unsigned i = 0; i < connector->started; i++) {
        const struct weft_connector_attempt *attempt = &connector->attempts[i];

        if (attempt->fd >= 0 && attempt->is_connected)
            return false;
        refused |= attempt->error == ECONNREFUSED &&
                   weft_known_address_has(&connector->endpoint.addresses[i]);
    }
    return refused && connector->started == connector->endpoint.count &&
           now >= connector->next_start;
}

bool weft_connector_is_key_rejected(const struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++)
        if (connector->attempts[i].error == EKEYREJECTED)
            return true;
    return false;
}

char *weft_connector_report(const struct weft_connector *connector,
                            char report[WEFT_CONNECTOR_REPORT_BYTES])
{
    const struct weft_endpoint *endpoint = &connector->endpoint;
    char address[WEFT_ADDRESS_TEXT_MAX];
    char buffer[64];
    size_t used = 0;

    report[0] = '\0';
    for (unsigned i = 0; i < connector->started && used < WEFT_CONNECTOR_REPORT_BYTES; i++) {
        int error = connector->attempts[i].error;
        const char *outcome = error ? strerror_r(error, buffer, sizeof buffer) : "no answer";
        const char *device = connector->detours[i].device;

        weft_address_text(&endpoint->addresses[i], endpoint->port, address);
        used += (size_t)snprintf(report + used, WEFT_CONNECTOR_REPORT_BYTES - used,
                                 "%s%s%s%s (%s%s)", i ? ", " : "", address, device[0] ? " by " : "",
                                 device, outcome, error == EMFILE ? ": raise `ulimit -n`" : "");
    }
    return report;
}

void weft_connector_stop(struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++)
        weft_descriptor_close(take_socket(connector, &connector->attempts[i]));
}

void weft_connector_reset(struct weft_connector *connector)
{
    for (unsigned i = 0; i < connector->started; i++)
        if (connector->attempts[i].fd >= 0)
            weft_tcp_reset(take_socket(connector, &connector->attempts[i]));
}
