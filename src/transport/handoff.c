/*
 * A caller connects and sends one packet: the ID and a 32-bit slot. The answer is one byte, with
 * the descriptor attached if that slot is on offer. Anyone else is hung up on.
 */
#include "transport/handoff.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/random.h"
#include "base/thread.h"
#include "weft/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define REQUEST_BYTES (WEFT_ID_BYTES + 4)

/* Callers that have yet to speak. When there are more, the one that has waited longest goes. */
#define CALLERS_MAX (2 * WEFT_MAX_LOCAL_RANKS)

/* The stop's shutdown() ends a poll at once on Linux. Sandboxes that imitate it may need this. */
#define STOP_CHECK_MS 200

#define STARVED_PAUSE_MS 10
#define STARVED_LIMIT_NS WEFT_NS_PER_S

struct weft_handoff {
    struct weft_id id;
    int rank;
    pthread_t thread;
    atomic_int listener; /* whoever swaps in -1 closes it */
    atomic_int slots[WEFT_HANDOFF_SLOTS];

    /* The thread's own. */
    struct pollfd polls[1 + CALLERS_MAX]; /* the listener, then callers, the oldest first */
    unsigned poll_count;
    int64_t starved_at; /* since when accepting has failed for lack of descriptors, or 0 */
};

/* A one-byte message with room for one descriptor. */
struct parcel {
    struct msghdr message;
    struct iovec data;
    unsigned char byte;
    _Alignas(struct cmsghdr) unsigned char control[CMSG_SPACE(sizeof(int))];
};

static void init_parcel(struct parcel *parcel)
{
    memset(parcel, 0, sizeof *parcel);
    parcel->data = (struct iovec){.iov_base = &parcel->byte, .iov_len = 1};
    parcel->message.msg_iov = &parcel->data;
    parcel->message.msg_iovlen = 1;
    parcel->message.msg_control = parcel->control;
    parcel->message.msg_controllen = sizeof parcel->control;
}

/* The leading zero byte makes the address abstract. */
static socklen_t make_address(const struct weft_handoff_name *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0weft-"};
    char *end = strchr(address->sun_path + 1, '\0');

    for (size_t i = 0; i < sizeof name->bytes; i++)
        end += snprintf(end, 3, "%02x", name->bytes[i]);
    return (socklen_t)(end - (char *)address);
}

static bool is_our_user(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

static void send_descriptor(const struct weft_handoff *handoff, int caller, int fd)
{
    struct parcel parcel;

    init_parcel(&parcel);
    struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    if (fd < 0)
        parcel.message.msg_controllen = 0;
    if (sendmsg(caller, &parcel.message, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET)
        weft_log_error(handoff->rank, "cannot pass memory to a peer: %m; check `ulimit -n`");
}

/* False if the caller has yet to speak. */
static bool answer(struct weft_handoff *handoff, int caller)
{
    unsigned char request[REQUEST_BYTES + 1]; /* so that a longer packet shows */
    ssize_t received = recv(caller, request, sizeof request, 0);

    if (received < 0 && errno == EAGAIN)
        return false;
    if (received == REQUEST_BYTES && weft_id_matches(&handoff->id, request)) {
        uint32_t slot = weft_get32(request + WEFT_ID_BYTES);
        send_descriptor(handoff, caller,
                        slot < WEFT_HANDOFF_SLOTS ? atomic_load(&handoff->slots[slot]) : -1);
    }
    return true;
}

static void hang_up(struct weft_handoff *handoff, unsigned i)
{
    weft_descriptor_close(handoff->polls[i].fd);
    handoff->poll_count--;
    memmove(&handoff->polls[i], &handoff->polls[i + 1],
            (handoff->poll_count - i) * sizeof handoff->polls[0]);
}

/* Waits for descriptors to come free. If none do, closes the listener, so that callers fail. */
static void starve(struct weft_handoff *handoff)
{
    if (!handoff->starved_at)
        handoff->starved_at = weft_now_ns();
    if (weft_now_ns() - handoff->starved_at < STARVED_LIMIT_NS) {
        poll(NULL, 0, STARVED_PAUSE_MS);
    } else if (handoff->poll_count > 1) {
        hang_up(handoff, 1);
    } else {
        weft_log_error(handoff->rank, "cannot accept a peer's connection: %m; raise `ulimit -n`");
        weft_descriptor_close(atomic_exchange(&handoff->listener, -1));
    }
}

static void accept_caller(struct weft_handoff *handoff)
{
    int caller = weft_descriptor_accept(handoff->polls[0].fd);

    if (caller < 0) {
        if (weft_descriptor_exhausted(errno))
            starve(handoff);
        return;
    }
    handoff->starved_at = 0;
    if (!is_our_user(caller) || answer(handoff, caller)) {
        weft_descriptor_close(caller);
        return;
    }
    if (handoff->poll_count == 1 + CALLERS_MAX)
        hang_up(handoff, 1);
    handoff->polls[handoff->poll_count++] = (struct pollfd){.fd = caller, .events = POLLIN};
}

static void *serve(void *argument)
{
    struct weft_handoff *handoff = argument;

    while (atomic_load(&handoff->listener) >= 0) {
        if (poll(handoff->polls, handoff->poll_count, STOP_CHECK_MS) <= 0)
            continue;
        for (unsigned i = handoff->poll_count - 1; i > 0; i--) {
            if (handoff->polls[i].revents && answer(handoff, handoff->polls[i].fd))
                hang_up(handoff, i);
        }
        if (handoff->polls[0].revents)
            accept_caller(handoff);
    }
    while (handoff->poll_count > 1)
        hang_up(handoff, handoff->poll_count - 1);
    return NULL;
}

static weft_status listen_and_serve(struct weft_handoff *handoff,
                                    const struct weft_handoff_name *name)
{
    struct sockaddr_un address;
    socklen_t length = make_address(name, &address);
    int fd = weft_descriptor_socket(AF_UNIX, SOCK_SEQPACKET);

    atomic_init(&handoff->listener, fd);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, SOMAXCONN) != 0)
        return weft_fail(WEFT_ERR_SYSTEM, handoff->rank,
                         "cannot open a Unix socket to share memory: %m; check `ulimit -n`");
    handoff->polls[handoff->poll_count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    return weft_thread_start(&handoff->thread, "weft-handoff", serve, handoff);
}

weft_status weft_handoff_start(const struct weft_id *id, int rank, struct weft_handoff_name *name,
                               struct weft_handoff **handoff)
{
    *handoff = NULL;
    WEFT_TRY(weft_random(name->bytes, sizeof name->bytes));

    struct weft_handoff *made = calloc(1, sizeof *made);
    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory during init");
    made->id = *id;
    made->rank = rank;
    for (unsigned slot = 0; slot < WEFT_HANDOFF_SLOTS; slot++)
        atomic_init(&made->slots[slot], -1);

    weft_status status = listen_and_serve(made, name);
    if (status != WEFT_OK) {
        weft_descriptor_close(atomic_load(&made->listener));
        free(made);
        return status;
    }
    *handoff = made;
    return WEFT_OK;
}

void weft_handoff_offer(struct weft_handoff *handoff, unsigned slot, int fd)
{
    atomic_store(&handoff->slots[slot], fd);
}

void weft_handoff_stop(struct weft_handoff *handoff)
{
    if (!handoff)
        return;

    int listener = atomic_exchange(&handoff->listener, -1);
    if (listener >= 0)
        shutdown(listener, SHUT_RDWR);
    pthread_join(handoff->thread, NULL);
    weft_descriptor_close(listener);
    free(handoff);
}

static weft_status send_request(int line, const struct weft_id *id, int rank, int peer,
                                const struct weft_handoff_name *name, unsigned slot)
{
    unsigned char request[REQUEST_BYTES];
    struct sockaddr_un address;
    socklen_t length = make_address(name, &address);

    if (TEMP_FAILURE_RETRY(connect(line, (struct sockaddr *)&address, length)) != 0)
        return weft_fail(WEFT_ERR_REMOTE, rank,
                         "cannot reach rank %d to share memory: %m; it has gone, or runs on "
                         "another host or in another network namespace",
                         peer);
    if (!is_our_user(line))
        return weft_fail(WEFT_ERR_USAGE, rank,
                         "cannot share memory with rank %d, which runs as another user; run all "
                         "ranks of a host as one user",
                         peer);

    /* If this fails, so does the receive that follows. */
    memcpy(request, id->bytes, WEFT_ID_BYTES);
    weft_put32(request + WEFT_ID_BYTES, slot);
    if (TEMP_FAILURE_RETRY(send(line, request, sizeof request, MSG_NOSIGNAL)) < 0)
        shutdown(line, SHUT_RDWR);
    return WEFT_OK;
}

static weft_status receive_descriptor(int line, int rank, int peer, unsigned slot, int *fd)
{
    struct parcel parcel;

    init_parcel(&parcel);
    if (TEMP_FAILURE_RETRY(recvmsg(line, &parcel.message, MSG_CMSG_CLOEXEC)) <= 0)
        return weft_fail(WEFT_ERR_REMOTE, rank,
                         "rank %d hung up instead of sharing its memory: it has gone or failed; "
                         "see its own output",
                         peer);

    struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len >= CMSG_LEN(sizeof *fd)) {
        memcpy(fd, CMSG_DATA(header), sizeof *fd);
        return WEFT_OK;
    }
    if (parcel.message.msg_flags & MSG_CTRUNC)
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "no file descriptor is free for rank %d's memory; raise `ulimit -n`",
                         peer);
    return weft_fail(WEFT_ERR_INTERNAL, rank, "rank %d offers no memory in slot %u", peer, slot);
}

weft_status weft_handoff_fetch(const struct weft_id *id, int rank, int peer,
                               const struct weft_handoff_name *name, unsigned slot, int *fd)
{
    int line = weft_descriptor_socket(AF_UNIX, SOCK_SEQPACKET);

    *fd = -1;
    if (line < 0)
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "cannot open a socket to rank %d: %m; check `ulimit -n`", peer);

    /* Blocking, and with no time limit: a dead peer hangs up, and a stopped one may go on. */
    fcntl(line, F_SETFL, 0);
    weft_status status = send_request(line, id, rank, peer, name, slot);
    if (status == WEFT_OK)
        status = receive_descriptor(line, rank, peer, slot, fd);
    weft_descriptor_close(line);
    return status;
}
