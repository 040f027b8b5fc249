#include "transport/net/framer.h"

#include "base/bytes.h"
#include "base/sizes.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define BATCH_FRAMES 64

/* The most in one turn, so that neither direction, nor any other peer, waits long. */
#define SEND_BYTES (256 * WEFT_KIB)
#define RECEIVE_BYTES (512 * WEFT_KIB)

/* Read beyond the current put: the next header, or a run of small puts, in the same system call. */
#define LOOKAHEAD_BYTES (4 * WEFT_KIB)

#define TAG_LIMIT (UINT32_C(1) << 31)

/* The frame that is under way, and those after it. */
struct batch {
    struct weft_frame frames[1 + BATCH_FRAMES];
    struct iovec parts[2 * (1 + BATCH_FRAMES)];
    size_t frame_count, part_count, bytes;
};

static size_t bytes_left(const struct weft_frame *frame)
{
    return frame->header_left + frame->payload_left;
}

static unsigned char *header_rest(struct weft_frame *frame)
{
    return frame->header + WEFT_FRAME_HEADER_BYTES - frame->header_left;
}

/* Returns how many of the bytes were this frame's. */
static size_t pass(struct weft_frame *frame, size_t bytes)
{
    size_t of_header = weft_min(bytes, frame->header_left);
    size_t of_payload = weft_min(bytes - of_header, frame->payload_left);

    frame->header_left -= of_header;
    frame->payload_left -= of_payload;
    if (of_payload > 0)
        frame->payload += of_payload;
    return of_header + of_payload;
}

bool weft_framer_has_output(const struct weft_framer *framer)
{
    return bytes_left(&framer->out) > 0 || framer->unsent.count > 0 ||
           framer->receipts_sent != framer->receipts_due;
}

static void add_part(struct batch *batch, void *start, size_t bytes)
{
    bytes = weft_min(bytes, SEND_BYTES - batch->bytes);
    if (bytes > 0)
        batch->parts[batch->part_count++] = (struct iovec){start, bytes};
    batch->bytes += bytes;
}

static void add_frame(struct batch *batch, const struct weft_frame *frame)
{
    struct weft_frame *added = &batch->frames[batch->frame_count++];

    *added = *frame;
    add_part(batch, header_rest(added), added->header_left);
    add_part(batch, added->payload, added->payload_left);
}

static void add_new_frame(struct batch *batch, const struct weft_framer *framer,
                          enum weft_frame_kind kind, const struct weft_net_put *put)
{
    struct weft_frame frame = {.header_left = WEFT_FRAME_HEADER_BYTES,
                               .payload = framer->outbox + put->at,
                               .payload_left = put->bytes};

    weft_put64(frame.header + WEFT_FRAME_AT, put->at);
    weft_put32(frame.header + WEFT_FRAME_BYTES, put->bytes);
    weft_put32(frame.header + WEFT_FRAME_TAG, put->tag);
    weft_put32(frame.header + WEFT_FRAME_KIND, kind);
    weft_put32(frame.header + WEFT_FRAME_RECEIPTS, framer->receipts_due);
    add_frame(batch, &frame);
}

/* Made anew for each send, so that the next header to leave has the latest count of receipts. */
static void gather(const struct weft_framer *framer, struct batch *batch)
{
    size_t puts = weft_min(framer->unsent.count, BATCH_FRAMES);

    batch->frame_count = batch->part_count = batch->bytes = 0;
    add_frame(batch, &framer->out);
    for (size_t i = 0; i < puts && batch->bytes < SEND_BYTES; i++) {
        const struct weft_net_put *put = weft_put_queue_at(&framer->unsent, i);
        add_new_frame(batch, framer, put->confirm ? WEFT_FRAME_PUT_TO_CONFIRM : WEFT_FRAME_PUT,
                      put);
    }
    if (puts == 0 && framer->receipts_sent != framer->receipts_due)
        add_new_frame(batch, framer, WEFT_FRAME_RECEIPT, &(struct weft_net_put){0});
}

/* A frame leaves the queue with its first byte. */
static int account(struct weft_framer *framer, const struct batch *batch, size_t sent)
{
    sent -= pass(&framer->out, sent);
    for (size_t i = 1; i < batch->frame_count && sent > 0; i++) {
        framer->out = batch->frames[i];
        sent -= pass(&framer->out, sent);
        framer->receipts_sent = framer->receipts_due;
        if (framer->unsent.count == 0)
            break;
        struct weft_net_put put = weft_put_queue_pop(&framer->unsent);
        if (put.confirm && !weft_put_queue_push(&framer->unconfirmed, &put))
            return ENOMEM;
    }
    return 0;
}

static int error_unless_transient(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : errno;
}

int weft_framer_send(struct weft_framer *framer)
{
    struct batch batch;

    gather(framer, &batch);
    struct msghdr message = {.msg_iov = batch.parts, .msg_iovlen = batch.part_count};
    ssize_t sent = sendmsg(framer->fd, &message, MSG_NOSIGNAL);
    framer->full = sent != (ssize_t)batch.bytes;
    return sent < 0 ? error_unless_transient() : account(framer, &batch, (size_t)sent);
}

static void tell(const struct weft_framer *framer, weft_net_news news, uint32_t tag)
{
    framer->user->tell(framer->user->context, news, framer->peer, tag);
}

/* False if the header breaks the rules. */
static bool begin_frame(struct weft_framer *framer)
{
    const unsigned char *header = framer->in.header;
    uint64_t at = weft_get64(header + WEFT_FRAME_AT);
    uint32_t bytes = weft_get32(header + WEFT_FRAME_BYTES);
    uint32_t kind = weft_get32(header + WEFT_FRAME_KIND);
    uint32_t receipts = weft_get32(header + WEFT_FRAME_RECEIPTS) - framer->receipts_heard;
    size_t room = kind == WEFT_FRAME_RECEIPT ? 0 : framer->window_bytes;

    if (kind < WEFT_FRAME_PUT || kind > WEFT_FRAME_RECEIPT || at > room || bytes > room - at ||
        weft_get32(header + WEFT_FRAME_TAG) >= TAG_LIMIT || receipts > framer->unconfirmed.count)
        return false;
    framer->in.payload = framer->inbox + at;
    framer->in.payload_left = bytes;
    framer->receipts_heard += receipts;
    while (receipts-- > 0)
        tell(framer, WEFT_NET_DELIVERED, weft_put_queue_pop(&framer->unconfirmed).tag);
    return true;
}

static void end_frame(struct weft_framer *framer)
{
    uint32_t kind = weft_get32(framer->in.header + WEFT_FRAME_KIND);

    framer->receipts_due += kind == WEFT_FRAME_PUT_TO_CONFIRM;
    if (kind != WEFT_FRAME_RECEIPT)
        tell(framer, WEFT_NET_ARRIVED, weft_get32(framer->in.header + WEFT_FRAME_TAG));
}

/* Uses up all of the lookahead. False if a header breaks the rules. */
static bool parse(struct weft_framer *framer, const unsigned char *bytes, size_t count)
{
    struct weft_frame *frame = &framer->in;

    while (count > 0) {
        if (bytes_left(frame) == 0)
            frame->header_left = WEFT_FRAME_HEADER_BYTES;
        bool in_header = frame->header_left > 0;
        size_t piece = weft_min(count, in_header ? frame->header_left : frame->payload_left);
        memcpy(in_header ? (char *)header_rest(frame) : frame->payload, bytes, piece);
        bytes += pass(frame, piece);
        count -= piece;
        if (in_header && frame->header_left == 0 && !begin_frame(framer))
            return false;
        if (bytes_left(frame) == 0)
            end_frame(framer);
    }
    return true;
}

int weft_framer_receive(struct weft_framer *framer, bool *moved)
{
    unsigned char lookahead[LOOKAHEAD_BYTES];

    for (size_t total = 0; total < RECEIVE_BYTES;) {
        size_t direct = weft_min(framer->in.payload_left, RECEIVE_BYTES);
        size_t ahead = direct == framer->in.payload_left ? sizeof lookahead : 0;
        struct iovec parts[] = {{framer->in.payload, direct}, {lookahead, ahead}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
        ssize_t received =
            direct ? recvmsg(framer->fd, &message, 0) : recv(framer->fd, lookahead, ahead, 0);
        if (received <= 0)
            return received == 0 ? ECONNRESET : error_unless_transient();

        *moved = true;
        size_t placed = pass(&framer->in, weft_min((size_t)received, direct));
        if (placed > 0 && framer->in.payload_left == 0)
            end_frame(framer);
        if (!parse(framer, lookahead, (size_t)received - placed))
            return EPROTO;
        if ((size_t)received < direct + ahead)
            break;
        total += (size_t)received;
    }
    return 0;
}
