#include "transport/tcp/framer.h"

#include "base/bytes.h"
#include "base/sizes.h"
#include "io/tcp.h"
#include "transport/net/carrier.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#define BATCH_FRAMES 64

/* The most bytes in one call, so that neither the other direction nor another peer waits long. */
#define SEND_BYTES (256 * WEFT_KIB)
#define RECEIVE_BYTES (512 * WEFT_KIB)

/* How far a read goes past the current put, to get the next header or some small puts too. */
#define LOOKAHEAD_BYTES (4 * WEFT_KIB)

#define EXPLICIT_ACK_PUTS 64

/* A put is part of a burst if its size times the number of puts under way comes to this much. */
#define BURST_BYTES (64 * WEFT_KIB)

#define TAG_LIMIT (UINT32_C(1) << 31)

/* The frames of one sendmsg(): the rest of the frame that is under way, and those after it. */
struct batch {
    struct weft_tcp_frame frames[1 + BATCH_FRAMES];
    struct iovec parts[2 * (1 + BATCH_FRAMES)];
    size_t frame_count, part_count, bytes;
};

static size_t bytes_left(const struct weft_tcp_frame *frame)
{
    return frame->header_left + frame->payload_left;
}

static unsigned char *header_rest(struct weft_tcp_frame *frame)
{
    return frame->header + WEFT_FRAME_HEADER_BYTES - frame->header_left;
}

static uint32_t kind_of(const struct weft_tcp_frame *frame)
{
    return weft_get32(frame->header + WEFT_FRAME_KIND);
}

static uint64_t place_of(const struct weft_tcp_frame *frame)
{
    return weft_get64(frame->header + WEFT_FRAME_AT);
}

/* Advances the frame by up to `bytes`, and returns how many of them were part of it. */
static size_t pass(struct weft_tcp_frame *frame, size_t bytes)
{
    size_t of_header = weft_min(bytes, frame->header_left);
    size_t of_payload = weft_min(bytes - of_header, frame->payload_left);

    frame->header_left -= of_header;
    frame->payload_left -= of_payload;
    if (frame->payload)
        frame->payload += of_payload;
    return of_header + of_payload;
}

/*
 * A sandbox that only imitates Linux always says that no bytes are outstanding, which would confirm
 * puts too early. It gives itself away by counting no segments.
 */
bool weft_framer_can_see_tcp_acks(int socket)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_segs_in > 0;
}

bool weft_framer_put(struct weft_framer *framer, const struct weft_net_put *put)
{
    return weft_put_queue_push(
        weft_net_put_may_overtake(put) ? &framer->overtaking : &framer->unsent, put);
}

void weft_framer_clear(struct weft_framer *framer)
{
    weft_put_queue_clear(&framer->striped);
    weft_put_queue_clear(&framer->unreported);
    weft_put_queue_clear(&framer->unsent);
    weft_put_queue_clear(&framer->overtaking);
    weft_put_queue_clear(&framer->unconfirmed);
}

/* Whether `unsent` has a put at index `place`, and that put is not waiting for the first stripe. */
static bool may_leave(const struct weft_framer *framer, size_t place)
{
    return place < framer->unsent.count &&
           (framer->large_puts != WEFT_LARGE_PUTS_DEFERRED ||
            weft_put_queue_at(&framer->unsent, place)->bytes < WEFT_CARRIER_LARGE_BYTES);
}

static uint32_t paced_bytes(const struct weft_net_put *put)
{
    return put->source && !put->is_slice ? 0 : put->bytes;
}

uint64_t weft_framer_queued(const struct weft_framer *framer)
{
    uint64_t bytes = weft_place_key(place_of(&framer->out)) ? 0 : framer->out.payload_left;

    for (size_t i = 0; may_leave(framer, i); i++)
        bytes += paced_bytes(weft_put_queue_at(&framer->unsent, i));
    for (size_t i = 0; i < framer->striped.count; i++)
        bytes += paced_bytes(weft_put_queue_at(&framer->striped, i));
    return bytes;
}

bool weft_framer_has_output(const struct weft_framer *framer)
{
    return bytes_left(&framer->out) > 0 || may_leave(framer, 0) || framer->overtaking.count > 0 ||
           framer->owes_ack || framer->owes_ack_request || framer->width_to_ask;
}

static void add_part(struct batch *batch, void *start, size_t bytes)
{
    bytes = weft_min(bytes, SEND_BYTES - batch->bytes);
    if (bytes > 0)
        batch->parts[batch->part_count++] = (struct iovec){start, bytes};
    batch->bytes += bytes;
}

static void add_frame(struct batch *batch, const struct weft_tcp_frame *frame)
{
    struct weft_tcp_frame *added = &batch->frames[batch->frame_count++];

    *added = *frame;
    add_part(batch, header_rest(added), added->header_left);
    add_part(batch, added->payload, added->payload_left);
}

static void add_new_frame(struct batch *batch, const struct weft_framer *framer,
                          enum weft_frame_kind kind, const struct weft_net_put *put)
{
    struct weft_tcp_frame frame = {.header_left = WEFT_FRAME_HEADER_BYTES,
                                   .payload = weft_link_memory_source(&framer->memory, put),
                                   .payload_left = kind == WEFT_FRAME_PUT_STRIPED ? 0 : put->bytes};

    weft_put64(frame.header + WEFT_FRAME_AT, weft_link_memory_place(put));
    weft_put32(frame.header + WEFT_FRAME_BYTES, put->bytes);
    weft_put32(frame.header + WEFT_FRAME_TAG, put->tag);
    weft_put32(frame.header + WEFT_FRAME_KIND, kind);
    weft_put32(frame.header + WEFT_FRAME_ACKS, framer->acks_due);
    add_frame(batch, &frame);
}

static bool is_for_stripes(const struct weft_framer *framer, const struct weft_net_put *put)
{
    size_t under_way = framer->unsent.count + framer->unconfirmed.count;

    return put->bytes >= WEFT_CARRIER_LARGE_BYTES &&
           (framer->large_puts == WEFT_LARGE_PUTS_STRIPED ||
            (framer->large_puts == WEFT_LARGE_PUTS_STRIPED_IN_BURSTS &&
             under_way * put->bytes >= BURST_BYTES));
}

static enum weft_frame_kind kind_for(const struct weft_framer *framer,
                                     const struct weft_net_put *put, bool follows_lazy)
{
    if (is_for_stripes(framer, put))
        return WEFT_FRAME_PUT_STRIPED;
    if (!put->confirm)
        return WEFT_FRAME_PUT;
    if (put->lazy_confirm)
        return WEFT_FRAME_PUT_LAZY;
    /* Puts are confirmed in order, so a TCP ACK cannot confirm a put that is behind a lazy one. */
    return framer->sees_tcp_acks && framer->explicit_ack_puts == 0 && !follows_lazy
               ? WEFT_FRAME_PUT_WANTS_TCP_ACK
               : WEFT_FRAME_PUT_WANTS_ACK;
}

static bool has_room(const struct batch *batch)
{
    return batch->frame_count < 1 + BATCH_FRAMES && batch->bytes < SEND_BYTES;
}

/* Builds the batch anew for each send, so that every new header has the latest `acks_due`. */
static void gather(const struct weft_framer *framer, struct batch *batch)
{
    bool follows_lazy = framer->lazy_count > 0;

    batch->frame_count = batch->part_count = batch->bytes = 0;
    add_frame(batch, &framer->out);
    if (framer->owes_ack_request)
        add_new_frame(batch, framer, WEFT_FRAME_ACK_REQUEST, &(struct weft_net_put){0});
    if (framer->width_to_ask)
        add_new_frame(batch, framer, WEFT_FRAME_WIDEN,
                      &(struct weft_net_put){.tag = framer->width_to_ask});
    for (size_t i = 0; i < framer->overtaking.count && has_room(batch); i++)
        add_new_frame(
            batch, framer, WEFT_FRAME_PUT_AHEAD,
            &(struct weft_net_put){.tag = weft_put_queue_at(&framer->overtaking, i)->tag});
    for (size_t i = 0; may_leave(framer, i) && has_room(batch); i++) {
        const struct weft_net_put *put = weft_put_queue_at(&framer->unsent, i);
        add_new_frame(batch, framer, kind_for(framer, put, follows_lazy), put);
        follows_lazy |= put->lazy_confirm;
    }
    if (framer->owes_ack && batch->frame_count == 1)
        add_new_frame(batch, framer, WEFT_FRAME_ACK, &(struct weft_net_put){0});
}

/* Call when a frame's first byte has left, to dequeue its put. Returns false if out of memory. */
static bool begin_to_send(struct weft_framer *framer, const struct weft_tcp_frame *frame)
{
    uint32_t kind = kind_of(frame);

    framer->out = *frame;
    framer->begun += bytes_left(frame);
    framer->owes_ack = framer->owes_tcp_ack = framer->owes_ack_request = false;
    if (kind == WEFT_FRAME_WIDEN)
        framer->width_to_ask = 0;
    if (kind == WEFT_FRAME_PUT_AHEAD)
        weft_put_queue_pop(&framer->overtaking);
    if (kind < WEFT_FRAME_PUT)
        return true;
    struct weft_net_put put = weft_put_queue_pop(&framer->unsent);
    if (kind == WEFT_FRAME_PUT)
        return true;
    if (kind != WEFT_FRAME_PUT_STRIPED)
        put.bytes = 0;
    else if (!weft_put_queue_push(&framer->striped, &put))
        return false;
    put.at = kind == WEFT_FRAME_PUT_WANTS_TCP_ACK ? framer->begun : 0;
    framer->lazy_count += put.lazy_confirm;
    framer->explicit_ack_puts -= framer->explicit_ack_puts > 0;
    return weft_put_queue_push(&framer->unconfirmed, &put);
}

static int account(struct weft_framer *framer, const struct batch *batch, size_t sent)
{
    sent -= pass(&framer->out, sent);
    for (size_t i = 1; i < batch->frame_count && sent > 0; i++) {
        if (!begin_to_send(framer, &batch->frames[i]))
            return ENOMEM;
        sent -= pass(&framer->out, sent);
    }
    return 0;
}

int weft_framer_send(struct weft_framer *framer)
{
    struct batch batch;

    gather(framer, &batch);
    struct msghdr message = {.msg_iov = batch.parts, .msg_iovlen = batch.part_count};
    ssize_t sent = weft_tcp_sendmsg(framer->fd, &message);
    framer->full = sent != (ssize_t)batch.bytes;
    return sent < 0 ? weft_tcp_error() : account(framer, &batch, (size_t)sent);
}

static void report(const struct weft_framer *framer, weft_net_event event, uint32_t tag)
{
    framer->callbacks->on_event(framer->callbacks->context, event, framer->peer, tag);
}

static void confirm_oldest(struct weft_framer *framer)
{
    struct weft_net_put put = weft_put_queue_pop(&framer->unconfirmed);

    framer->confirmed++;
    framer->lazy_count -= put.lazy_confirm;
    framer->striped_confirmed += put.bytes > 0;
    if (put.confirm)
        report(framer, WEFT_NET_DELIVERED, put.tag);
}

/* The stream offset that TCP must acknowledge to confirm the oldest put, or 0 if none will. */
static uint64_t awaited_tcp_ack(const struct weft_framer *framer)
{
    uint64_t end = framer->unconfirmed.count ? weft_put_queue_at(&framer->unconfirmed, 0)->at : 0;

    return end > framer->ack_requested_to ? end : 0;
}

bool weft_framer_has_tcp_ack_work(const struct weft_framer *framer)
{
    return framer->owes_tcp_ack || awaited_tcp_ack(framer);
}

void weft_framer_send_tcp_ack(struct weft_framer *framer)
{
    /* An even TCP_QUICKACK value sends the delayed ACK now, and lets the next be delayed. */
    const int this_once = 2;

    if (framer->owes_tcp_ack)
        setsockopt(framer->fd, IPPROTO_TCP, TCP_QUICKACK, &this_once, sizeof this_once);
    framer->owes_tcp_ack = false;
}

int weft_framer_poll_tcp_acks(struct weft_framer *framer)
{
    int queued, count = 0;

    if (!awaited_tcp_ack(framer) || !weft_tcp_unacked(framer->fd, &queued))
        return -1;
    uint64_t outstanding = (uint64_t)queued + bytes_left(&framer->out);
    for (; awaited_tcp_ack(framer) && awaited_tcp_ack(framer) + outstanding <= framer->begun;
         count++)
        confirm_oldest(framer);
    return count;
}

void weft_framer_request_ack(struct weft_framer *framer)
{
    if (!awaited_tcp_ack(framer))
        return;
    framer->owes_ack_request = true;
    framer->ack_requested_to = framer->begun;
    framer->explicit_ack_puts = EXPLICIT_ACK_PUTS;
}

/* Acts on a header that has come whole. Returns false if it breaks the protocol. */
static bool begin_frame(struct weft_framer *framer)
{
    const unsigned char *header = framer->in.header;
    uint32_t bytes = weft_get32(header + WEFT_FRAME_BYTES), kind = kind_of(&framer->in);
    uint32_t acks = weft_get32(header + WEFT_FRAME_ACKS) - framer->acks_received;
    uint32_t acknowledged = framer->confirmed - framer->acks_received;

    if (!weft_link_memory_lock(&framer->memory, place_of(&framer->in), bytes, &framer->in.payload))
        return false;
    weft_link_memory_unlock(&framer->memory, place_of(&framer->in));
    if (kind == 0 || kind >= WEFT_FRAME_KINDS_END || (kind < WEFT_FRAME_PUT && bytes > 0) ||
        weft_get32(header + WEFT_FRAME_TAG) >= TAG_LIMIT ||
        acks > acknowledged + framer->unconfirmed.count ||
        (kind == WEFT_FRAME_PUT_STRIPED && (!framer->takes_striped || bytes == 0)))
        return false;
    framer->in.payload_left = kind == WEFT_FRAME_PUT_STRIPED ? 0 : bytes;
    framer->large_bytes += bytes >= WEFT_CARRIER_LARGE_BYTES ? bytes : 0;
    framer->acks_received += acks;
    for (; acks > acknowledged; acks--)
        confirm_oldest(framer);
    return true;
}

/*
 * Reports a put that has come whole, or queues it behind a striped put whose bytes are missing,
 * since puts are reported in order. Returns false if there is no memory.
 */
static bool end_frame(struct weft_framer *framer)
{
    const unsigned char *header = framer->in.header;
    uint32_t kind = kind_of(&framer->in);
    struct weft_net_put put = {
        .bytes = kind == WEFT_FRAME_PUT_STRIPED ? weft_get32(header + WEFT_FRAME_BYTES) : 0,
        .tag = weft_get32(header + WEFT_FRAME_TAG),
        .confirm = kind > WEFT_FRAME_PUT,
    };

    if (kind >= WEFT_FRAME_PUT && (put.bytes > 0 || framer->unreported.count > 0))
        return weft_put_queue_push(&framer->unreported, &put);
    if (kind == WEFT_FRAME_WIDEN)
        framer->width_wanted = put.tag;
    framer->acks_due += put.confirm;
    framer->owes_tcp_ack |= kind == WEFT_FRAME_PUT_WANTS_TCP_ACK;
    framer->owes_ack |= kind == WEFT_FRAME_PUT_WANTS_ACK || kind == WEFT_FRAME_ACK_REQUEST;
    if (kind >= WEFT_FRAME_PUT_AHEAD)
        report(framer, WEFT_NET_ARRIVED,
               put.tag | (kind == WEFT_FRAME_PUT_AHEAD ? WEFT_CARRIER_OVERTOOK : 0));
    return true;
}

/*
 * Call before each write to the incoming payload, and unlock afterwards. Returns false, with
 * nothing locked, if the payload's region has been deregistered by now.
 */
static bool lock_payload(struct weft_framer *framer)
{
    uint64_t place = place_of(&framer->in);
    char *start = NULL;

    if (!weft_place_key(place))
        return true;
    if (weft_link_memory_lock(&framer->memory, place, 0, &start) && !start)
        weft_link_memory_unlock(&framer->memory, place);
    if (!start)
        framer->in.payload = NULL;
    return start != NULL;
}

/* Consumes bytes that were read ahead, as headers and payloads. Returns 0 or an errno value. */
static int parse(struct weft_framer *framer, const unsigned char *bytes, size_t count)
{
    struct weft_tcp_frame *frame = &framer->in;

    while (count > 0) {
        if (bytes_left(frame) == 0)
            frame->header_left = WEFT_FRAME_HEADER_BYTES;
        bool in_header = frame->header_left > 0;
        size_t piece = weft_min(count, in_header ? frame->header_left : frame->payload_left);
        if (in_header) {
            memcpy(header_rest(frame), bytes, piece);
        } else if (lock_payload(framer)) {
            memcpy(frame->payload, bytes, piece);
            weft_link_memory_unlock(&framer->memory, place_of(frame));
        }
        bytes += pass(frame, piece);
        count -= piece;
        if (in_header && frame->header_left == 0 && !begin_frame(framer))
            return EPROTO;
        if (bytes_left(frame) == 0 && !end_frame(framer))
            return ENOMEM;
    }
    return 0;
}

int weft_framer_receive(struct weft_framer *framer, bool *moved)
{
    unsigned char lookahead[LOOKAHEAD_BYTES];

    for (size_t total = 0; total < RECEIVE_BYTES;) {
        /* A payload that is being dropped goes through `lookahead`. */
        size_t left =
            framer->in.payload_left > 0 && lock_payload(framer) ? framer->in.payload_left : 0;
        size_t in_place = weft_min(left, RECEIVE_BYTES);
        size_t ahead = in_place == left ? sizeof lookahead : 0;
        struct iovec parts[] = {{framer->in.payload, in_place}, {lookahead, ahead}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
        ssize_t received = in_place ? weft_tcp_recvmsg(framer->fd, &message)
                                    : weft_tcp_recv(framer->fd, lookahead, ahead);
        if (in_place)
            weft_link_memory_unlock(&framer->memory, place_of(&framer->in));
        if (received <= 0)
            return received == 0 ? ECONNRESET : weft_tcp_error();

        *moved = true;
        size_t placed = pass(&framer->in, weft_min((size_t)received, in_place));
        if (placed > 0 && framer->in.payload_left == 0 && !end_frame(framer))
            return ENOMEM;
        int error = parse(framer, lookahead, (size_t)received - placed);
        if (error || (size_t)received < in_place + ahead)
            return error;
        total += (size_t)received;
    }
    return 0;
}

uint32_t weft_framer_awaited_bytes(const struct weft_framer *framer)
{
    return framer->unreported.count > 0 ? weft_put_queue_at(&framer->unreported, 0)->bytes : 0;
}

void weft_framer_report_awaited(struct weft_framer *framer)
{
    do {
        struct weft_net_put put = weft_put_queue_pop(&framer->unreported);

        framer->acks_due += put.confirm;
        framer->owes_ack |= put.confirm;
        report(framer, WEFT_NET_ARRIVED, put.tag);
    } while (framer->unreported.count > 0 && weft_framer_awaited_bytes(framer) == 0);
}
