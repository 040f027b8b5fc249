#include "rendezvous.h"

#include "fail.h"
#include "rendezvous_address.h"

#include "base/bytes.h"
#include "base/descriptor.h"
#include "io/tcp.h"
#include "io/tls.h"
#include "io/tls_context.h"
#include "weft/encryption.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TIMEOUT_SECONDS = 120, HANDSHAKE_SECONDS = 2, RETRY_MS = 50 };

/* Messages are in the host's byte order. Ranks that differ in it do not recognise this number. */
#define MAGIC 0x74666577U

struct handshake {
    uint32_t magic, job, size;
    char secret[WEFT_JOB_NAME_BYTES]; /* padded with zeros */
    uint32_t rank;
    char host[64];
};

struct layout {
    int32_t local_rank, local_size, hosts;
};

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

/* For connecting, accepting and reading. 0 means no limit. */
static void set_timeout(int fd, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

/* TLS does not block for input, so this waits in its place, for as long as a read would have. */
static bool await_tls(int fd)
{
    struct timeval limit = {0};
    getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit});
    int milliseconds = limit.tv_sec ? (int)limit.tv_sec * 1000 : -1;
    return weft_tls_of(fd) &&
           TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds)) == 1;
}

static bool send_all(int fd, const void *message, size_t bytes)
{
    ssize_t sent;
    while ((sent = weft_tcp_send(fd, message, bytes)) == 0 && await_tls(fd))
        continue;
    return sent == (ssize_t)bytes;
}

static bool receive_all(int fd, void *message, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = weft_tcp_receive(fd, (char *)message + done, bytes - done);
        if (got < 0 || (got == 0 && !await_tls(fd)))
            return false;
        done += (size_t)got;
    }
    return true;
}

static void hang_up(int fd)
{
    weft_tls_end(fd);
    close(fd);
}

/* IDs pass here, so WEFT_KEY_FILE covers these connections too, unless they stay in the host. */
static bool is_encrypted(const struct tool_rendezvous_target *target)
{
    return weft_tls_has_key() && target->addresses[0].address.ss_family != AF_UNIX;
}

/* Tells a caller that has another key, or lacks one, so that it does not try again. */
static void refuse_key(int fd)
{
    static bool has_warned;
    if (!has_warned)
        tool_print_error("refused a caller whose WEFT_KEY_FILE does not match this rank's");
    has_warned = true;
    send(fd, WEFT_TLS_REFUSAL, WEFT_TLS_REFUSAL_BYTES, MSG_NOSIGNAL);
}

static bool receive_handshake(const struct tool_rendezvous_target *target, int fd,
                              struct handshake *handshake)
{
    unsigned char first;
    if (TEMP_FAILURE_RETRY(recv(fd, &first, 1, MSG_PEEK)) != 1)
        return false;
    bool matches = (first == WEFT_TLS_HELLO_BYTE) == is_encrypted(target);
    if (matches && (!is_encrypted(target) || weft_tls_start(fd, true)) &&
        receive_all(fd, handshake, sizeof *handshake))
        return true;
    if (!matches || errno == EPROTO)
        refuse_key(fd);
    return false;
}

static void require(bool worked, int peer)
{
    if (!worked)
        TOOL_FAIL("rank %d has gone; see its own output", peer);
}

static void send_to(const struct tool_world *world, int peer, const void *message, size_t bytes)
{
    require(send_all(world->sockets[peer], message, bytes), peer);
}

static void receive_from(const struct tool_world *world, int peer, void *message, size_t bytes)
{
    struct pollfd readable = {.fd = world->sockets[peer], .events = POLLIN};
    double spin_until = tool_world_clock() + TOOL_WORLD_SPIN_SECONDS;
    while (!world->oversubscribed && poll(&readable, 1, 0) == 0 && tool_world_clock() < spin_until)
        continue;
    require(receive_all(readable.fd, message, bytes), peer);
}

static int listen_at(const struct tool_endpoint *endpoint, const struct tool_socket_address *at)
{
    int fd = socket(at->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&at->address, at->length) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        TOOL_FAIL("cannot listen at %s, port %d: %s; give --rendezvous HOST:PORT with a free port "
                  "on rank 0's host",
                  endpoint->host, endpoint->port, strerror(errno));
    set_timeout(fd, TIMEOUT_SECONDS);
    return fd;
}

static _Noreturn void fail_to_accept(const struct tool_world *world)
{
    int missing = 1;
    while (world->sockets[missing] >= 0)
        missing++;
    if (errno == EAGAIN)
        TOOL_FAIL("rank %d has not come in %d s; see its own output", missing, TIMEOUT_SECONDS);
    TOOL_FAIL("cannot accept more ranks: %s; check `ulimit -n`", strerror(errno));
}

/* False for a connection that is not from this job. `handshakes` is indexed by rank. */
static bool accept_rank(const struct tool_world *world, const struct tool_rendezvous_target *target,
                        int listener, struct handshake *handshakes)
{
    struct handshake handshake;
    int fd = (int)TEMP_FAILURE_RETRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    if (fd < 0)
        fail_to_accept(world);
    set_timeout(fd, HANDSHAKE_SECONDS);
    if (tool_rendezvous_is_other_user(target, fd) || !receive_handshake(target, fd, &handshake) ||
        !weft_secret_matches(handshakes, &handshake, offsetof(struct handshake, rank)) ||
        handshake.rank >= handshake.size) {
        hang_up(fd);
        return false;
    }
    if (handshake.rank == 0 || world->sockets[handshake.rank] >= 0)
        TOOL_FAIL("two processes are rank %u; if two runs share this port, give each its own with "
                  "--rendezvous",
                  handshake.rank);
    world->sockets[handshake.rank] = fd;
    handshakes[handshake.rank] = handshake;
    return true;
}

static int compare_hosts(const void *a, const void *b)
{
    const struct handshake *one = a;
    const struct handshake *other = b;
    return strncmp(one->host, other->host, sizeof one->host);
}

static int compare_hosts_then_ranks(const void *a, const void *b)
{
    int order = compare_hosts(a, b);
    return order ? order
                 : (int)((const struct handshake *)a)->rank -
                       (int)((const struct handshake *)b)->rank;
}

/* Sends each other rank its layout, and returns rank 0's. */
static struct layout share_layouts(const struct tool_world *world, struct handshake *handshakes)
{
    struct layout own = {0};
    qsort(handshakes, (size_t)world->size, sizeof *handshakes, compare_hosts_then_ranks);
    for (int i = 0; i < world->size; i++)
        own.hosts += i == 0 || compare_hosts(&handshakes[i - 1], &handshakes[i]) != 0;
    for (int first = 0, end = 0; first < world->size; first = end) {
        while (end < world->size && compare_hosts(&handshakes[first], &handshakes[end]) == 0)
            end++;
        for (int i = first; i < end; i++) {
            struct layout layout = {i - first, end - first, own.hosts};
            if (handshakes[i].rank == 0)
                own = layout;
            else
                send_to(world, (int)handshakes[i].rank, &layout, sizeof layout);
        }
    }
    return own;
}

static struct layout receive_ranks(const struct tool_world *world,
                                   const struct tool_endpoint *endpoint,
                                   const struct tool_rendezvous_target *target,
                                   const struct handshake *own)
{
    weft_descriptor_raise_limit();

    struct handshake *handshakes = tool_alloc_or_fail((size_t)world->size, sizeof *handshakes);
    handshakes[0] = *own;
    int listener = listen_at(endpoint, &target->addresses[0]);
    for (int present = 1; present < world->size;)
        present += accept_rank(world, target, listener, handshakes);
    close(listener);
    struct layout layout = share_layouts(world, handshakes);
    free(handshakes);
    return layout;
}

/* Returns the connection once rank 0 has answered on it, or -1. */
static int try_connect(const struct tool_rendezvous_target *target, int which,
                       const struct handshake *own, struct layout *layout)
{
    const struct tool_socket_address *to = &target->addresses[which];
    int fd = socket(to->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    set_timeout(fd, 2 * HANDSHAKE_SECONDS);
    bool connected = connect(fd, (const struct sockaddr *)&to->address, to->length) == 0 &&
                     !tool_rendezvous_is_other_user(target, fd) &&
                     (!is_encrypted(target) || weft_tls_start(fd, false));
    *layout = (struct layout){0};
    set_timeout(fd, TIMEOUT_SECONDS);
    if (connected && send_all(fd, own, sizeof *own) && receive_all(fd, layout, sizeof *layout) &&
        layout->local_rank >= 0 && layout->local_rank < layout->local_size &&
        layout->local_size <= (int32_t)own->size)
        return fd;
    if (errno == EKEYREJECTED || memcmp(layout, WEFT_TLS_REFUSAL, WEFT_TLS_REFUSAL_BYTES) == 0)
        TOOL_FAIL("rank 0 has another encryption key, or only one of us has one; give every rank "
                  "the same WEFT_KEY_FILE");
    hang_up(fd);
    return -1;
}

static struct layout find_rank_0(const struct tool_world *world,
                                 const struct tool_endpoint *endpoint,
                                 const struct tool_rendezvous_target *target,
                                 const struct handshake *own)
{
    double deadline = tool_world_clock() + TIMEOUT_SECONDS;
    struct layout layout;
    for (int which = 0; (world->sockets[0] = try_connect(target, which, own, &layout)) < 0;
         which = (which + 1) % target->count) {
        if (tool_world_clock() > deadline)
            TOOL_FAIL("no answer from rank 0 at %s, port %d, in %d s; see its own output, check "
                      "that it has the same user and WEFT_JOB, or give --rendezvous HOST:PORT",
                      endpoint->host, endpoint->port, TIMEOUT_SECONDS);
        poll(NULL, 0, RETRY_MS);
    }
    return layout;
}

void tool_rendezvous_open(struct tool_world *world, const struct tool_launch_info *launch)
{
    struct handshake own = {.magic = MAGIC,
                            .job = launch->job,
                            .size = (uint32_t)world->size,
                            .rank = (uint32_t)world->rank};
    struct tool_rendezvous_target target;
    if (weft_encryption_prepare() != WEFT_OK)
        tool_fail_exit();
    tool_rendezvous_resolve(launch, &target);
    memcpy(own.secret, target.secret, sizeof own.secret);
    gethostname(own.host, sizeof own.host - 1);
    world->sockets = tool_alloc_or_fail((size_t)world->size, sizeof *world->sockets);
    for (int peer = 0; peer < world->size; peer++)
        world->sockets[peer] = -1;

    struct layout layout = world->rank == 0 ? receive_ranks(world, &launch->endpoint, &target, &own)
                                            : find_rank_0(world, &launch->endpoint, &target, &own);
    world->local_rank = launch->local_rank >= 0 ? launch->local_rank : layout.local_rank;
    world->local_size = layout.local_size;
    world->hosts = layout.hosts;
    for (int peer = 0; peer < world->size; peer++) {
        if (world->sockets[peer] < 0)
            continue;
        set_timeout(world->sockets[peer], 0);
        set_option(world->sockets[peer], IPPROTO_TCP, TCP_NODELAY, 1);
    }
}

void tool_rendezvous_close(const struct tool_world *world)
{
    for (int peer = 0; peer < world->size; peer++) {
        if (world->sockets[peer] >= 0)
            hang_up(world->sockets[peer]);
    }
    free(world->sockets);
}

void tool_rendezvous_broadcast(const struct tool_world *world, void *message, size_t bytes)
{
    if (world->rank != 0)
        receive_from(world, 0, message, bytes);
    for (int peer = 1; world->rank == 0 && peer < world->size; peer++)
        send_to(world, peer, message, bytes);
}

double tool_rendezvous_all_reduce(const struct tool_world *world, double value, tool_world_op *op)
{
    if (world->rank != 0)
        send_to(world, 0, &value, sizeof value);
    for (int peer = 1; world->rank == 0 && peer < world->size; peer++) {
        double part;
        receive_from(world, peer, &part, sizeof part);
        value = op(value, part);
    }
    tool_rendezvous_broadcast(world, &value, sizeof value);
    return value;
}
