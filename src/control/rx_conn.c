/* The connections that peers have made to a rank, on which it receives frames and acks them. */
#include "base/sizes.h"
#include "control/internal.h"
#include "io/tcp.h"

#include <errno.h>
#include <stdlib.h>

#define FRAMES_PER_TURN 256

struct weft_rx_conn {
    struct weft_conn conn;
    LIST_ENTRY(weft_rx_conn) link;
    struct weft_control *control;
    int peer;
    uint32_t serial; /* of the next frame */
    bool has_serial, sent_handshake;
};

static void close_rx(struct weft_rx_conn *rx)
{
    weft_conn_close(&rx->conn, true);
    LIST_REMOVE(rx, link);
    free(rx);
}

static bool take_serial(struct weft_rx_conn *rx, const struct weft_frame *frame)
{
    rx->has_serial = frame->kind == WEFT_FRAME_SERIAL && frame->bytes == 4;
    if (rx->has_serial)
        rx->serial = weft_get32(frame->body);
    return rx->has_serial;
}

/* Counts a frame, and returns false for a duplicate that another connection has brought. */
static bool is_new(struct weft_rx_conn *rx)
{
    uint32_t *received = &rx->control->peers[rx->peer].received;

    if ((int32_t)(++rx->serial - *received) <= 0)
        return false;
    *received = rx->serial;
    return true;
}

/* Takes over `frame`. False if it breaks the protocol. */
static bool take_frame(struct weft_rx_conn *rx, struct weft_frame *frame)
{
    struct weft_control *control = rx->control;
    uint8_t *unwanted = control->peers[rx->peer].unwanted;
    bool valid = true;

    if (!rx->has_serial) {
        valid = take_serial(rx, frame);
    } else if (frame->kind >= WEFT_TOPIC_COUNT) {
        valid = frame->kind == WEFT_FRAME_NOTE && frame->bytes <= WEFT_CONTROL_NOTE_MAX;
        /* An empty note only wants an ack. */
        if (valid && is_new(rx) && control->user.on_note && frame->bytes > 0)
            control->user.on_note(control->user.context, rx->peer, frame->body, frame->bytes);
    } else if (is_new(rx)) {
        if (unwanted[frame->kind] == 0) {
            frame->from = rx->peer;
            TAILQ_INSERT_TAIL(&control->frames, frame, link);
            return true;
        }
        unwanted[frame->kind]--;
    }
    free(frame);
    return valid;
}

/* The socket always has room for acks, since a sender reads them about as often as it sends. */
static void send_acks(struct weft_rx_conn *rx, size_t acks)
{
    unsigned char bytes[WEFT_HANDSHAKE_BYTES + FRAMES_PER_TURN] = {0};
    size_t handshake = rx->sent_handshake ? 0 : WEFT_HANDSHAKE_BYTES;

    if (handshake)
        weft_handshake_write(weft_control_key(rx->control, rx->peer), rx->control->self.rank,
                             rx->peer, bytes);
    if (handshake + acks > 0)
        weft_tcp_send(rx->conn.fd, bytes, handshake + acks);
    rx->sent_handshake = true;
}

/* Reads before it acks: an ack to an exited peer brings a reset, which loses unread data. */
static void serve(struct weft_loop_handler *handler)
{
    struct weft_rx_conn *rx = (struct weft_rx_conn *)handler;
    size_t limit =
        weft_max((size_t)rx->control->self.nranks * WEFT_CONTROL_RECORD_MAX, WEFT_CONTROL_NOTE_MAX);
    size_t acks = 0;

    while (acks < FRAMES_PER_TURN) {
        struct weft_frame *frame = weft_conn_read(&rx->conn, limit);

        if (!frame && errno == EAGAIN)
            break;
        acks += rx->has_serial;
        if (!frame || !take_frame(rx, frame)) {
            close_rx(rx);
            return;
        }
    }
    if (rx->has_serial)
        send_acks(rx, acks);
}

static void start(struct weft_rx_conn *rx)
{
    if (!weft_conn_watch(&rx->conn, rx->control->loop))
        close_rx(rx);
}

bool weft_rx_open(struct weft_control *control, int peer, int socket)
{
    struct weft_rx_conn *rx = malloc(sizeof *rx);

    if (!rx)
        return false;
    *rx = (struct weft_rx_conn){
        .conn = {.handler = {serve}, .fd = socket}, .control = control, .peer = peer};
    weft_tcp_keep_alive(socket, control->timeout_s);
    LIST_INSERT_HEAD(&control->rx_conns, rx, link);
    if (control->addresses)
        start(rx);
    return true;
}

static void for_each(struct weft_control *control, void (*act)(struct weft_rx_conn *))
{
    for (struct weft_rx_conn *rx = LIST_FIRST(&control->rx_conns), *next; rx; rx = next) {
        next = LIST_NEXT(rx, link);
        act(rx);
    }
}

void weft_rx_start_all(struct weft_control *control)
{
    for_each(control, start);
}

void weft_rx_close_all(struct weft_control *control)
{
    for_each(control, close_rx);
}
