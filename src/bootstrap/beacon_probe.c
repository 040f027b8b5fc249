#include "bootstrap/beacon_probe.h"

#include "bootstrap/dial.h"

#include <errno.h>

/* An unanswered probe starts afresh this often, since TCP's own retries come ever further apart. */
#define RESTART_TICKS 4

static void drop_socket(struct weft_conn *conn)
{
    struct weft_loop_handler handler = conn->handler;

    weft_conn_close(conn, true);
    conn->handler = handler;
}

/* Any error but a refusal leaves `conn` without a socket, for a later tick to try again. */
static bool connect_again(struct weft_beacon_probe *probe, struct weft_conn *conn)
{
    drop_socket(conn);
    if (probe->is_behind_nat)
        return true;
    conn->fd = weft_tcp_connect(&probe->address, probe->port);
    if (conn->fd < 0)
        return errno != ECONNREFUSED;
    probe->is_watched = false;
    if (!weft_conn_watch(conn, probe->loop))
        drop_socket(conn);
    return true;
}

bool weft_beacon_probe_start(struct weft_beacon_probe *probe, struct weft_conn *conn)
{
    probe->loop = conn->loop;
    probe->quiet_ticks = 0;
    return probe->port && connect_again(probe, conn);
}

/* A beacon that closes resets the connections that it holds, and then refuses. */
bool weft_beacon_probe_serve(struct weft_beacon_probe *probe, struct weft_conn *conn)
{
    unsigned char byte;
    ssize_t count = weft_tcp_receive(conn->fd, &byte, 1);

    /* A beacon sends nothing, so then another program has its port. */
    if (count >= 0)
        return count == 0;
    if (errno == ECONNREFUSED)
        return false;
    /* No FIN comes from a beacon either, since it accepts nothing. */
    if (errno == ECONNRESET)
        return !weft_tcp_was_closed(conn->fd) && connect_again(probe, conn);
    drop_socket(conn);
    return true;
}

bool weft_beacon_probe_tick(struct weft_beacon_probe *probe, struct weft_conn *conn)
{
    bool is_connected = weft_tcp_is_connected(conn->fd);

    if (is_connected && !probe->is_watched)
        weft_wire_start_watch(conn->fd, &probe->silence);
    probe->is_watched = is_connected;
    unsigned silent_ticks = is_connected ? weft_wire_count_silence(conn->fd, &probe->silence) : 0;

    probe->quiet_ticks = is_connected && silent_ticks == 0 ? 0 : probe->quiet_ticks + 1;
    if (probe->quiet_ticks > weft_dial_timeout_s() * WEFT_NS_PER_S / WEFT_TCP_TICK_NS)
        return false;
    bool restarts = is_connected ? silent_ticks >= WEFT_WIRE_STALL_TICKS
                                 : probe->quiet_ticks % RESTART_TICKS == 0;

    return !restarts || connect_again(probe, conn);
}
