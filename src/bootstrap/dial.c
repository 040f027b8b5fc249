/*
 * Any of an ID's addresses may swallow packets or lead to some other program. So each gets a head
 * start, after which the next is tried beside it, and the first to bring a welcome wins.
 */
#include "bootstrap/dial.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "bootstrap/id.h"
#include "bootstrap/wire.h"
#include "socket/tcp.h"
#include "weft/log.h"

#include <errno.h>
#include <stdio.h>

#define CANCEL_CHECK_MS 50
#define HEAD_START_NS (200 * WEFT_NS_PER_MS)
#define CONNECT_LIMIT_NS (10 * WEFT_NS_PER_S) /* outlasts three lost SYNs */
#define REPORT_BYTES 1280

struct attempt {
    int64_t started;
    size_t sent; /* of the ID; 0 until connected */
    size_t received;
    unsigned char answer[WEFT_WIRE_HEADER_BYTES];
    int error; /* why it ended */
};

struct dial {
    const struct weft_id *id;
    struct weft_endpoint root;
    unsigned started;
    unsigned ended;
    struct attempt attempts[WEFT_ADDRESSES_MAX];
    struct pollfd polls[WEFT_ADDRESSES_MAX]; /* an attempt's fd is -1 once it has ended */
};

weft_status weft_dial_wait(struct pollfd *polls, unsigned count, int rank,
                           const atomic_uint *cancel)
{
    if (cancel && atomic_load(cancel))
        return weft_fail(WEFT_ERR_USAGE, rank, "init was aborted while it waited for other ranks");
    if (poll(polls, count, CANCEL_CHECK_MS) < 0 && errno != EINTR)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "cannot wait for other ranks: poll: %m");
    return WEFT_OK;
}

static void end_attempt(struct dial *dial, unsigned i, int error)
{
    weft_descriptor_close(dial->polls[i].fd);
    dial->polls[i].fd = -1;
    dial->attempts[i].error = error;
    dial->ended++;
}

static bool next_is_due(const struct dial *dial)
{
    if (dial->started == dial->root.count)
        return false;
    if (dial->started == 0 || dial->polls[dial->started - 1].fd < 0)
        return true;
    return weft_now_ns() - dial->attempts[dial->started - 1].started > HEAD_START_NS;
}

static weft_status start_next(struct dial *dial, int rank)
{
    unsigned i = dial->started++;
    int fd = weft_tcp_connect(&dial->root.addresses[i], dial->root.port);

    dial->polls[i] = (struct pollfd){.fd = fd, .events = POLLOUT};
    if (fd < 0 && weft_descriptor_exhausted(errno))
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "cannot open a socket to meet the other ranks: %m; raise `ulimit -n`");
    if (fd < 0)
        end_attempt(dial, i, errno);
    dial->attempts[i].started = weft_now_ns();
    return WEFT_OK;
}

/* Returns 0 or an errno value. */
static int converse(struct attempt *attempt, struct pollfd *line, const struct weft_id *id)
{
    bool sending = attempt->sent < WEFT_ID_BYTES;
    ssize_t moved =
        sending ? weft_tcp_send(line->fd, id->bytes + attempt->sent, WEFT_ID_BYTES - attempt->sent)
                : weft_tcp_receive(line->fd, attempt->answer + attempt->received,
                                   sizeof attempt->answer - attempt->received);

    if (moved < 0)
        return errno;
    *(sending ? &attempt->sent : &attempt->received) += (size_t)moved;
    line->events = attempt->sent < WEFT_ID_BYTES ? POLLOUT : POLLIN;
    if (attempt->received == sizeof attempt->answer &&
        (weft_wire_kind(attempt->answer) != WEFT_WIRE_WELCOME ||
         weft_wire_length(attempt->answer) != 0))
        return EPROTO;
    return 0;
}

/* True once the root has welcomed attempt `i`. */
static bool advance(struct dial *dial, unsigned i)
{
    struct attempt *attempt = &dial->attempts[i];
    int error = 0;

    if (dial->polls[i].fd < 0)
        return false;
    if (dial->polls[i].revents)
        error = converse(attempt, &dial->polls[i], dial->id);
    else if (attempt->sent == 0 && weft_now_ns() - attempt->started > CONNECT_LIMIT_NS)
        error = ETIMEDOUT;
    if (error)
        end_attempt(dial, i, error);
    return !error && attempt->received == sizeof attempt->answer;
}

static char *list_attempts(const struct dial *dial, char report[REPORT_BYTES])
{
    report[0] = '\0';
    for (unsigned i = 0; i < dial->started; i++) {
        char address[WEFT_ADDRESS_TEXT_MAX];
        char buffer[64];
        int error = dial->attempts[i].error;
        size_t used = strlen(report);
        snprintf(report + used, REPORT_BYTES - used, "%s%s (%s)", i ? ", " : "",
                 weft_address_text(&dial->root.addresses[i], dial->root.port, address),
                 error ? strerror_r(error, buffer, sizeof buffer) : "no answer");
    }
    return report;
}

/* A connected attempt has no time limit, since the root's process may only be stopped. */
static weft_status race(struct dial *dial, int rank, const atomic_uint *cancel, int *fd)
{
    int64_t warn_at = weft_now_ns() + 2 * CONNECT_LIMIT_NS;
    char report[REPORT_BYTES];

    for (;;) {
        while (next_is_due(dial))
            WEFT_TRY(start_next(dial, rank));
        if (dial->ended == dial->root.count)
            return weft_fail(WEFT_ERR_REMOTE, rank,
                             "nobody answers for this unique ID: it was already used, the process "
                             "that made it has gone, or that host is out of reach; tried %s; make "
                             "a new ID for each communicator, and check NCCL_SOCKET_IFNAME there",
                             list_attempts(dial, report));
        WEFT_TRY(weft_dial_wait(dial->polls, dial->started, rank, cancel));
        for (unsigned i = 0; i < dial->started; i++) {
            if (advance(dial, i)) {
                *fd = dial->polls[i].fd;
                dial->polls[i].fd = -1;
                return WEFT_OK;
            }
        }
        if (weft_now_ns() > warn_at) {
            warn_at = INT64_MAX;
            weft_log_warning(rank, "still waiting for the process that made the unique ID: %s",
                             list_attempts(dial, report));
        }
    }
}

weft_status weft_dial(const struct weft_id *id, int rank, const atomic_uint *cancel, int *fd)
{
    struct dial dial = {.id = id};

    WEFT_TRY(weft_id_parse(id, rank, &dial.root));
    weft_status status = race(&dial, rank, cancel, fd);
    for (unsigned i = 0; i < dial.started; i++)
        weft_descriptor_close(dial.polls[i].fd);
    return status;
}
