#include "bootstrap/uplink.h"

#include "base/descriptor.h"
#include "bootstrap/dial.h"

#include <errno.h>
#include <stdlib.h>

/* A node that ends this many connections in quick succession will never keep one. */
#define BREAKS_MAX 32

struct weft_redial {
    struct weft_dial_greeting greeting;
    struct weft_connector connector;
    int64_t next_check;

    /* Of an inner node's connection, and NULL for a rank's. */
    struct weft_loop *loop;
    struct weft_loop_handler handler;
};

/* The port of a beacon at the connection's source address, or 0 if none can be opened. */
static uint16_t find_beacon(struct weft_uplink *link)
{
    struct weft_beacon beacon = {0};
    struct weft_address theirs;

    weft_tcp_ends(link->conn.fd, &beacon.address, &theirs);
    for (unsigned i = 0; i < link->beacon_count; i++)
        if (memcmp(&link->beacons[i].address, &beacon.address, sizeof beacon.address) == 0)
            return link->beacons[i].port;
    if (link->beacon_count == WEFT_ADDRESSES_MAX || !weft_tcp_is_connected(link->conn.fd) ||
        (beacon.fd = weft_tcp_listen(&beacon.address, &beacon.port)) < 0)
        return 0;
    link->beacons[link->beacon_count++] = beacon;
    return beacon.port;
}

/* Queues the bytes of `kept` from offset `from` on the connection. */
static bool queue_kept(struct weft_uplink *link, size_t from)
{
    size_t bytes = link->kept.queued - from;
    unsigned char *copy = bytes ? weft_conn_reserve(&link->conn, bytes) : NULL;

    if (copy)
        memcpy(copy, link->kept.out + from, bytes);
    return copy || !bytes;
}

bool weft_uplink_join(struct weft_uplink *link)
{
    struct weft_wire_resume *resume = &link->join.resume;

    weft_wire_start_watch(link->conn.fd, &link->silence);
    weft_tcp_ends(link->conn.fd, &resume->source, &(struct weft_address){0});
    weft_put16(resume->beacon_port, find_beacon(link));
    weft_put32(resume->results, link->results);
    weft_put32(resume->frames_before, link->frames_sent - link->frames_kept);
    return weft_conn_queue(&link->conn, WEFT_WIRE_JOIN, &link->join, sizeof link->join, NULL, 0) &&
           queue_kept(link, 0);
}

void weft_uplink_move(struct weft_uplink *to, const struct weft_uplink *from)
{
    struct weft_uplink moved = *from;

    moved.conn = to->conn;
    moved.conn.fd = from->conn.fd;
    moved.kept = to->kept;
    moved.frames_sent = moved.frames_kept = to->frames_kept;
    *to = moved;
}

bool weft_uplink_queue(struct weft_uplink *link, enum weft_wire_kind kind, uint32_t tag,
                       const void *rest, size_t bytes)
{
    size_t from = link->kept.queued;

    if (!weft_wire_queue_tagged(&link->kept, kind, tag, rest, bytes))
        return false;
    if (!link->redial && !queue_kept(link, from)) {
        link->kept.queued = from;
        return false;
    }
    link->frames_sent++;
    link->frames_kept++;
    return true;
}

bool weft_uplink_queue_failure(struct weft_uplink *link, const struct weft_wire_failure *failure)
{
    return weft_uplink_queue(link, WEFT_WIRE_FAILURE, failure->fault, failure->text,
                             strlen(failure->text));
}

static void stop_redial(struct weft_uplink *link)
{
    if (!link->redial)
        return;
    weft_connector_stop(&link->redial->connector);
    weft_descriptor_close(link->redial->connector.epoll);
    free(link->redial);
    link->redial = NULL;
}

/* Drops the connection with a reset, since the node would take a clean close for our death. */
static void start_redial(struct weft_uplink *link)
{
    struct weft_redial *redial = ++link->breaks <= BREAKS_MAX ? malloc(sizeof *redial) : NULL;

    if (redial)
        *redial = (struct weft_redial){.loop = link->conn.loop, .handler = link->conn.handler};
    weft_conn_close(&link->conn, true);
    if (redial &&
        weft_dial_prepare(&link->id, &link->endpoint, &redial->greeting, &redial->connector)) {
        link->redial = redial;
        return;
    }
    free(redial);
    link->is_lost = true;
}

static void advance_redial(struct weft_uplink *link, int64_t now)
{
    struct weft_redial *redial = link->redial;
    char address[WEFT_ADDRESS_TEXT_MAX];

    if (now >= redial->next_check) {
        redial->next_check = now + redial->connector.timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS;
        weft_connector_check(&redial->connector);
    }
    int fd = weft_connector_advance(&redial->connector, now);

    if (fd == WEFT_CONNECTOR_WAITING && !weft_connector_is_refused(&redial->connector, now))
        return;
    if (fd >= 0)
        link->conn = (struct weft_conn){.handler = redial->handler, .fd = fd};
    link->is_lost = fd < 0 || (redial->loop && !weft_conn_watch(&link->conn, redial->loop)) ||
                    !weft_uplink_join(link);
    stop_redial(link);
    if (!link->is_lost)
        weft_log_info((int)weft_get32(link->join.rank),
                      "a connection broke during init; it now uses TCP to %s",
                      weft_tcp_peer_text(fd, address));
}

/* Ticks are counted, so that no node is blamed for time that we spent stopped or busy. */
static void tend(struct weft_uplink *link)
{
    int64_t now = weft_now_ns();

    if (link->conn.fd >= 0 && now >= link->next_tick) {
        link->next_tick = now + WEFT_TCP_TICK_NS;
        link->breaks = 0;
        if (weft_wire_count_silence(link->conn.fd, &link->silence) >= WEFT_WIRE_STALL_TICKS)
            start_redial(link);
    }
    if (link->redial)
        advance_redial(link, now);
}

/* A send error is left for the read to find, as the node may have sent a FAILURE before it. */
struct weft_frame *weft_uplink_read(struct weft_uplink *link, size_t limit)
{
    weft_conn_flush(&link->conn);
    struct weft_frame *frame = link->conn.fd >= 0 ? weft_conn_read(&link->conn, limit) : NULL;

    /* The node has taken every record that went into a RESULT. */
    if (frame && frame->kind == WEFT_WIRE_RESULT) {
        link->results++;
        link->kept.queued = link->frames_kept = 0;
    }
    if (frame)
        return frame;
    if (link->conn.fd >= 0 && errno != EAGAIN) {
        if (!weft_wire_was_cut(link->conn.fd, errno))
            return NULL;
        start_redial(link);
    }
    tend(link);
    weft_conn_flush(&link->conn);
    errno = link->is_lost ? ECONNRESET : EAGAIN;
    return NULL;
}

void weft_uplink_disconnect(struct weft_uplink *link)
{
    stop_redial(link);
    weft_conn_close(&link->conn, false);
    link->is_lost = true;
}

void weft_uplink_close(struct weft_uplink *link)
{
    weft_uplink_disconnect(link);
    for (unsigned i = 0; i < link->beacon_count; i++)
        weft_descriptor_close(link->beacons[i].fd);
    free(link->kept.out);
    *link = (struct weft_uplink){.conn.fd = -1, .rank = link->rank, .is_lost = true};
}
