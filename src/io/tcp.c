#include "io/tcp.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/tls.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h> /* the C library's struct tcp_info lacks tcpi_segs_in */
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define USUAL_TIMEOUT_S 30
#define KEEPALIVES 6       /* keepalive probes in one timeout, so that a few may be lost */
#define KEEPALIVES_MAX 127 /* the most that Linux lets go unanswered */
#define STALL_TICKS 4
#define STALL_ROUND_TRIPS 32 /* a smoothed round trip lags far behind a queue that is filling */
#define STALL_TICKS_MAX 20
#define ROUND_TRIP_KEPT_NS (5 * WEFT_NS_PER_S)
#define STATE_CLOSE_WAIT 8 /* TCP_CLOSE_WAIT, whose header clashes with linux/tcp.h */

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static socklen_t convert(const struct weft_address *address, uint16_t port,
                         union socket_address *converted)
{
    if (address->length == WEFT_IPV4_BYTES) {
        converted->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&converted->ipv4.sin_addr, address->bytes, WEFT_IPV4_BYTES);
        return sizeof converted->ipv4;
    }
    converted->ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                            .sin6_port = htons(port),
                                            .sin6_scope_id = weft_address_scope(address)};
    memcpy(&converted->ipv6.sin6_addr, address->bytes, WEFT_IPV6_BYTES);
    return sizeof converted->ipv6;
}

/* A socket works without these options, so a refusal is ignored. */
static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

/*
 * Both ends probe at the same moment. If a busy host delays one probe until the other has been
 * answered, its timestamp is old, and Linux drops it. An unanswered probe is repeated after only
 * half a period, so that the two do not meet again.
 */
void weft_tcp_keep_alive(int fd, int seconds)
{
    int period = seconds > KEEPALIVES ? seconds / KEEPALIVES : 1;
    int repeat = period > 1 ? period / 2 : 1;

    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, period);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, repeat);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, seconds / repeat + 1);
}

void weft_tcp_keep_probing(int fd, int seconds, int timeout_s)
{
    struct tcp_info info = {0};

    /* If the kernel does not count segments, the owner is blind, and the kernel has to give up. */
    if (weft_tcp_is_connected(fd) &&
        (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
         info.tcpi_segs_in == 0)) {
        weft_tcp_keep_alive(fd, timeout_s);
        return;
    }
    weft_tcp_keep_alive(fd, seconds);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVES_MAX);
}

bool weft_tcp_set_congestion(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

/*
 * A live kernel at the other end is never quiet for longer than its keepalive period, whatever its
 * process does: it acknowledges what we send, or else it probes us. TCP_USER_TIMEOUT cannot serve
 * here, as it also ends a connection whose window stays full because the reader is stopped.
 */
bool weft_tcp_is_silent(int fd, struct weft_tcp_watch *watch)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    /* If the kernel does not count segments, only the keepalives can notice silence. */
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 || info.tcpi_segs_in == 0)
        return false;
    watch->quiet_checks = info.tcpi_segs_in == watch->segments ? watch->quiet_checks + 1 : 0;
    watch->segments = info.tcpi_segs_in;
    return watch->quiet_checks >= WEFT_TCP_CHECKS;
}

/*
 * How many ticks of silence are a stall, given a connection's round trip. The longest recent one of
 * the process counts, since a connection learns of a long queue only once its packets are through.
 */
static unsigned ticks_for_stall(uint32_t round_trip_us)
{
    static _Atomic uint32_t longest_us;
    static _Atomic int64_t kept_until;
    int64_t now = weft_now_ns();

    if (round_trip_us >= longest_us || now > kept_until) {
        longest_us = round_trip_us;
        kept_until = now + ROUND_TRIP_KEPT_NS;
    }
    return (unsigned)weft_min(STALL_TICKS + (uint64_t)longest_us * STALL_ROUND_TRIPS /
                                                (WEFT_TCP_TICK_NS / 1000),
                              STALL_TICKS_MAX);
}

/*
 * A full window takes two unanswered probes to stall, since the peer rate-limits its answers. Lost
 * keepalives do not count, since a busy host drops some of those that it has delayed.
 */
bool weft_tcp_is_stalled(int fd, struct weft_tcp_watch *watch)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 || info.tcpi_segs_in == 0)
        return false;
    bool waits = info.tcpi_unacked > 0 || (info.tcpi_probes > 1 && info.tcpi_notsent_bytes > 0);

    watch->quiet_checks =
        waits && info.tcpi_segs_in == watch->segments ? watch->quiet_checks + 1 : 0;
    watch->segments = info.tcpi_segs_in;
    return waits && watch->quiet_checks >= ticks_for_stall(info.tcpi_rtt) &&
           info.tcpi_retransmits + info.tcpi_probes > 0;
}

bool weft_tcp_was_closed(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    return info.tcpi_state == STATE_CLOSE_WAIT;
}

/* Reads the socket's own address, or its peer's if `remote`. Returns the port. */
static uint16_t read_end(int fd, bool remote, struct weft_address *address)
{
    union socket_address end = {0};
    socklen_t length = sizeof end;

    if ((remote ? getpeername(fd, &end.any, &length) : getsockname(fd, &end.any, &length)) != 0)
        end = (union socket_address){0};
    *address = weft_address_of(&end.any);
    return ntohs(end.any.sa_family == AF_INET6 ? end.ipv6.sin6_port : end.ipv4.sin_port);
}

bool weft_tcp_is_connected(int fd)
{
    union socket_address end = {0};

    return getpeername(fd, &end.any, &(socklen_t){sizeof end}) == 0 &&
           (end.any.sa_family == AF_INET || end.any.sa_family == AF_INET6);
}

char *weft_tcp_peer_text(int fd, char text[WEFT_ADDRESS_TEXT_MAX])
{
    struct weft_address address;
    uint16_t port = read_end(fd, true, &address);

    return weft_address_text(&address, port, text);
}

void weft_tcp_ends(int fd, struct weft_address *ours, struct weft_address *theirs)
{
    read_end(fd, false, ours);
    read_end(fd, true, theirs);
}

bool weft_tcp_is_remote(int fd, struct weft_address *theirs)
{
    struct weft_address ours;

    weft_tcp_ends(fd, &ours, theirs);
    return memcmp(&ours, theirs, sizeof ours) != 0;
}

static void tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    weft_tcp_keep_alive(fd, USUAL_TIMEOUT_S);
}

int weft_tcp_listen(const struct weft_address *address, uint16_t *port)
{
    union socket_address local;
    socklen_t length = convert(address, *port, &local);
    int fd = weft_descriptor_socket(local.any.sa_family, SOCK_STREAM);

    if (fd < 0)
        return -1;
    /* A restarted job finds its fixed port in TIME_WAIT. */
    if (*port)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(fd, &local.any, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &local.any, &length) != 0) {
        weft_descriptor_close(fd);
        return -1;
    }
    *port = ntohs(local.any.sa_family == AF_INET ? local.ipv4.sin_port : local.ipv6.sin6_port);
    return fd;
}

int weft_tcp_accept(int listener)
{
    int fd = weft_descriptor_accept(listener);

    if (fd >= 0)
        tune(fd);
    return fd;
}

bool weft_tcp_bind_device(int fd, const char *device)
{
    return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, (socklen_t)strlen(device)) == 0;
}

/* SO_REUSEPORT is on only for a moment. With it, the kernel would not prefer the bound socket. */
int weft_tcp_listen_beside(int listener, const struct weft_tcp_source *at, uint16_t port)
{
    union socket_address local;
    socklen_t length = convert(&at->address, port, &local);
    int fd = weft_descriptor_socket(local.any.sa_family, SOCK_STREAM);

    if (fd < 0)
        return -1;
    set_option(listener, SOL_SOCKET, SO_REUSEPORT, 1);
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    bool listens = weft_tcp_bind_device(fd, at->device) && bind(fd, &local.any, length) == 0 &&
                   listen(fd, SOMAXCONN) == 0;

    set_option(listener, SOL_SOCKET, SO_REUSEPORT, 0);
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, 0);
    if (listens)
        return fd;
    weft_descriptor_close(fd);
    return -1;
}

/* Connecting a datagram socket picks a route, but sends nothing. */
bool weft_tcp_route(const struct weft_address *to, struct weft_address *source)
{
    union socket_address remote;
    socklen_t length = convert(to, IPPORT_DISCARD, &remote);
    int fd = weft_descriptor_socket(remote.any.sa_family, SOCK_DGRAM);
    bool routed = fd >= 0 && connect(fd, &remote.any, length) == 0;

    if (routed)
        read_end(fd, false, source);
    weft_descriptor_close(fd);
    return routed;
}

/* The port is left for connect() to pick, which can reuse one for different peers. */
static bool bind_source(int fd, const struct weft_tcp_source *from)
{
    union socket_address local;
    socklen_t length = convert(&from->address, 0, &local);

    if (from->device[0])
        weft_tcp_bind_device(fd, from->device);
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, &local.any, length) == 0;
}

int weft_tcp_connect_from(const struct weft_tcp_source *from, const struct weft_address *address,
                          uint16_t port)
{
    union socket_address remote;
    socklen_t length = convert(address, port, &remote);
    int fd = weft_descriptor_socket(remote.any.sa_family, SOCK_STREAM);

    if (fd < 0)
        return -1;
    tune(fd);
    if ((from && !bind_source(fd, from)) ||
        (connect(fd, &remote.any, length) != 0 && errno != EINPROGRESS && errno != EINTR)) {
        weft_descriptor_close(fd);
        return -1;
    }
    return fd;
}

int weft_tcp_connect(const struct weft_address *address, uint16_t port)
{
    return weft_tcp_connect_from(NULL, address, port);
}

int weft_tcp_error(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : errno;
}

bool weft_tcp_is_hang_up(int error)
{
    return error == ECONNRESET || error == EPIPE;
}

bool weft_tcp_is_cut(int error)
{
    return weft_tcp_is_hang_up(error) || error == ETIMEDOUT || error == ECONNABORTED ||
           error == EHOSTUNREACH || error == ENETUNREACH || error == EHOSTDOWN ||
           error == ENETDOWN || error == ENETRESET || error == ENOTCONN;
}

ssize_t weft_tcp_sendmsg(int fd, const struct msghdr *message)
{
    struct weft_tls *tls = weft_tls_of(fd);

    return tls ? weft_tls_send(tls, message->msg_iov, message->msg_iovlen)
               : sendmsg(fd, message, MSG_NOSIGNAL);
}

ssize_t weft_tcp_recvmsg(int fd, struct msghdr *message)
{
    struct weft_tls *tls = weft_tls_of(fd);

    return tls ? weft_tls_receive(tls, message->msg_iov, message->msg_iovlen)
               : recvmsg(fd, message, 0);
}

ssize_t weft_tcp_recv(int fd, void *bytes, size_t count)
{
    struct weft_tls *tls = weft_tls_of(fd);

    return tls ? weft_tls_receive(tls, &(struct iovec){bytes, count}, 1)
               : recv(fd, bytes, count, 0);
}

bool weft_tcp_unacked(int fd, int *bytes)
{
    struct weft_tls *tls = weft_tls_of(fd);

    if (ioctl(fd, SIOCOUTQ, bytes) != 0)
        return false;
    if (tls)
        *bytes = weft_tls_unacked(tls, *bytes);
    return true;
}

ssize_t weft_tcp_send(int fd, const void *bytes, size_t count)
{
    struct weft_tls *tls = weft_tls_of(fd);
    ssize_t sent = tls ? weft_tls_send(tls, &(struct iovec){(void *)bytes, count}, 1)
                       : TEMP_FAILURE_RETRY(send(fd, bytes, count, MSG_NOSIGNAL));

    /* Callers take any error for a broken connection, and may wait for a read to fail too. */
    if (sent < 0 && weft_descriptor_exhausted(errno))
        shutdown(fd, SHUT_RDWR);
    return sent < 0 && errno == EAGAIN ? 0 : sent;
}

ssize_t weft_tcp_receive(int fd, void *bytes, size_t count)
{
    ssize_t received = TEMP_FAILURE_RETRY(weft_tcp_recv(fd, bytes, count));

    if (received == 0) {
        errno = ECONNRESET;
        return -1;
    }
    return received < 0 && errno == EAGAIN ? 0 : received;
}

void weft_tcp_reset(int fd)
{
    struct linger at_once = {.l_onoff = 1, .l_linger = 0};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    weft_descriptor_close(fd);
}

uint64_t weft_tcp_round_trip(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    return info.tcpi_min_rtt == UINT32_MAX ? 0 : (uint64_t)info.tcpi_min_rtt * 1000;
}
