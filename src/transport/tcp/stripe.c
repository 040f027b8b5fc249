#include "transport/tcp/stripe.h"

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/sizes.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* The most that one call moves, so that no other stripe waits long. */
#define IO_BYTES (512 * WEFT_KIB)
#define IO_PIECES 32

#define ACKS_AT_ONCE 256
#define DROPPED_AT_ONCE (4 * WEFT_KIB)

/* Call with `lock` held. An epoll event disarms the stripe, so whoever got it must rearm it. */
static int arm(struct weft_stripe *stripe, bool had_event)
{
    bool has_output = stripe->landed ? stripe->acks > 0 : stripe->written < stripe->pieces.count;
    struct epoll_event event = {.events = EPOLLONESHOT | EPOLLIN | (has_output ? EPOLLOUT : 0),
                                .data.ptr = stripe};

    if (stripe->fd < 0 || (!had_event && event.events == stripe->events))
        return 0;
    stripe->events = event.events;
    return epoll_ctl(stripe->epoll, EPOLL_CTL_MOD, stripe->fd, &event) == 0 ? 0 : errno;
}

static bool have_spare(int epoll, struct weft_stripe **spares)
{
    if (!*spares && (*spares = malloc(sizeof(struct weft_stripe))))
        **spares = (struct weft_stripe){.epoll = epoll,
                                        .io_lock = PTHREAD_MUTEX_INITIALIZER,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .fd = -1};
    return *spares != NULL;
}

struct weft_stripe *weft_stripe_open(int socket, int epoll, struct weft_stripe **spares,
                                     const struct weft_link_memory *memory,
                                     _Atomic uint32_t *landed)
{
    if (!have_spare(epoll, spares)) {
        weft_descriptor_close(socket);
        return NULL;
    }
    struct weft_stripe *stripe = *spares;
    struct epoll_event event = {.events = EPOLLONESHOT | EPOLLIN, .data.ptr = stripe};

    pthread_mutex_lock(&stripe->io_lock);
    pthread_mutex_lock(&stripe->lock);
    bool is_watched = epoll_ctl(stripe->epoll, EPOLL_CTL_ADD, socket, &event) == 0;

    stripe->fd = is_watched ? socket : -1;
    stripe->memory = memory;
    stripe->landed = landed;
    stripe->events = event.events;
    stripe->moved = stripe->acks = stripe->written = stripe->pieces.count = 0;
    atomic_store(&stripe->done, 0);
    atomic_store(&stripe->error, 0);
    pthread_mutex_unlock(&stripe->lock);
    pthread_mutex_unlock(&stripe->io_lock);
    if (!is_watched) {
        weft_descriptor_close(socket);
        return NULL;
    }
    *spares = stripe->next_spare;
    return stripe;
}

/* Call with `io_lock` held. */
static void close_socket(struct weft_stripe *stripe)
{
    pthread_mutex_lock(&stripe->lock);
    if (stripe->fd >= 0)
        epoll_ctl(stripe->epoll, EPOLL_CTL_DEL, stripe->fd, NULL);
    weft_descriptor_close(stripe->fd);
    stripe->fd = -1;
    pthread_mutex_unlock(&stripe->lock);
}

struct batch {
    unsigned char headers[IO_PIECES][WEFT_PIECE_HEADER_BYTES];
    struct iovec parts[2 * IO_PIECES];
    size_t part_count, bytes;
    size_t skip; /* bytes of the first piece that an earlier call has sent */
};

static void add_part(struct batch *batch, void *start, size_t bytes)
{
    size_t skipped = weft_min(batch->skip, bytes);

    batch->skip -= skipped;
    batch->bytes += bytes - skipped;
    batch->parts[batch->part_count++] =
        (struct iovec){.iov_base = (char *)start + skipped, .iov_len = bytes - skipped};
}

static void gather(struct weft_stripe *stripe, struct batch *batch)
{
    batch->part_count = batch->bytes = 0;
    batch->skip = stripe->moved;
    pthread_mutex_lock(&stripe->lock);
    size_t count = weft_min(stripe->pieces.count - stripe->written, IO_PIECES);
    for (size_t i = 0; i < count && batch->bytes < IO_BYTES; i++) {
        const struct weft_net_put *piece = weft_put_queue_at(&stripe->pieces, stripe->written + i);
        unsigned char *header = batch->headers[i];

        weft_put64(header + WEFT_PIECE_AT, weft_link_memory_place(piece));
        weft_put32(header + WEFT_PIECE_BYTES, piece->bytes);
        weft_put16(header + WEFT_PIECE_SLOT, (uint16_t)piece->tag);
        weft_put16(header + WEFT_PIECE_WANTS_ACK, piece->confirm);
        add_part(batch, header, WEFT_PIECE_HEADER_BYTES);
        add_part(batch, weft_link_memory_source(stripe->memory, piece), piece->bytes);
    }
    pthread_mutex_unlock(&stripe->lock);
}

/* Counts the pieces that have left, and drops finished ones. False if an ack matches no piece. */
static bool account(struct weft_stripe *stripe)
{
    pthread_mutex_lock(&stripe->lock);
    for (; stripe->written < stripe->pieces.count; stripe->written++) {
        size_t bytes =
            WEFT_PIECE_HEADER_BYTES + weft_put_queue_at(&stripe->pieces, stripe->written)->bytes;

        if (stripe->moved < bytes)
            break;
        stripe->moved -= bytes;
    }
    while (stripe->written > 0 && stripe->acks >= weft_put_queue_at(&stripe->pieces, 0)->confirm) {
        struct weft_net_put piece = weft_put_queue_pop(&stripe->pieces);

        stripe->written--;
        stripe->acks -= piece.confirm;
        atomic_fetch_add(&stripe->done, piece.bytes);
    }
    pthread_mutex_unlock(&stripe->lock);
    return stripe->acks == 0;
}

/* This and receive_pieces() return 0 or an errno value, and add what they moved to `*bytes`. */
static int send_pieces(struct weft_stripe *stripe, bool had_event, size_t *bytes)
{
    unsigned char acks[ACKS_AT_ONCE];
    struct batch batch;

    gather(stripe, &batch);
    /* An event with nothing to send is for an ack, or for the connection's end. */
    if (had_event && (batch.bytes == 0 || stripe->written > 0)) {
        ssize_t received = weft_tcp_receive(stripe->fd, acks, sizeof acks);
        if (received < 0)
            return errno;
        stripe->acks += (size_t)received;
    }
    struct msghdr message = {.msg_iov = batch.parts, .msg_iovlen = batch.part_count};
    ssize_t sent = batch.bytes ? weft_tcp_sendmsg(stripe->fd, &message) : 0;
    int error = sent < 0 ? weft_tcp_error() : 0;

    if (sent > 0) {
        stripe->moved += (size_t)sent;
        *bytes += (size_t)sent;
    }
    return account(stripe) ? error : EPROTO;
}

static uint32_t bytes_of_piece(const struct weft_stripe *stripe)
{
    return weft_get32(stripe->header + WEFT_PIECE_BYTES);
}

/* Reads the rest of the piece whose header has come, and the next header with it. */
static int receive_payload(struct weft_stripe *stripe, size_t *bytes, bool *drained)
{
    uint32_t size = bytes_of_piece(stripe);
    uint16_t slot = weft_get16(stripe->header + WEFT_PIECE_SLOT);
    bool wants_ack = weft_get16(stripe->header + WEFT_PIECE_WANTS_ACK);
    uint64_t place = weft_get64(stripe->header + WEFT_PIECE_AT);
    char *target = NULL, dropped[DROPPED_AT_ONCE];

    if (size == 0 || slot >= WEFT_STRIPE_SLOTS ||
        !weft_link_memory_lock(stripe->memory, place, size, &target))
        return EPROTO;
    size_t had = stripe->moved - WEFT_PIECE_HEADER_BYTES, left = size - had;
    size_t wanted = target ? left : weft_min(left, sizeof dropped);
    size_t ahead = wanted == left ? WEFT_PIECE_HEADER_BYTES : 0;
    struct iovec parts[] = {{.iov_base = target ? target + had : dropped, .iov_len = wanted},
                            {.iov_base = stripe->header, .iov_len = ahead}};
    ssize_t received =
        weft_tcp_recvmsg(stripe->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2});

    weft_link_memory_unlock(stripe->memory, place);
    *drained = received != (ssize_t)(wanted + ahead);
    if (received <= 0)
        return received == 0 ? ECONNRESET : weft_tcp_error();
    *bytes += (size_t)received;
    stripe->moved += (size_t)received;
    if ((size_t)received < left)
        return 0;
    stripe->moved = (size_t)received - left;
    stripe->acks += wants_ack;
    /* Pairs with the acquire in weft_stripe_set_report(): the piece's bytes are then visible. */
    atomic_fetch_add_explicit(&stripe->landed[slot], size, memory_order_release);
    return 0;
}

static int receive_header(struct weft_stripe *stripe, bool *drained)
{
    size_t left = WEFT_PIECE_HEADER_BYTES - stripe->moved;
    ssize_t received = weft_tcp_receive(stripe->fd, stripe->header + stripe->moved, left);

    if (received < 0)
        return errno;
    stripe->moved += (size_t)received;
    *drained = (size_t)received < left;
    return 0;
}

static int receive_pieces(struct weft_stripe *stripe, size_t *bytes)
{
    static const unsigned char acks[ACKS_AT_ONCE];
    bool drained = false;
    int error = 0;

    while (!error && !drained && *bytes < IO_BYTES)
        error = stripe->moved < WEFT_PIECE_HEADER_BYTES ? receive_header(stripe, &drained)
                                                        : receive_payload(stripe, bytes, &drained);
    if (error || stripe->acks == 0)
        return error;
    ssize_t sent = weft_tcp_send(stripe->fd, acks, weft_min(stripe->acks, sizeof acks));
    if (sent < 0)
        return errno;
    stripe->acks -= (size_t)sent;
    return 0;
}

static size_t do_io(struct weft_stripe *stripe, bool had_event)
{
    size_t bytes = 0;
    int error = 0;

    pthread_mutex_lock(&stripe->io_lock);
    if (stripe->fd >= 0)
        error = stripe->landed ? receive_pieces(stripe, &bytes)
                               : send_pieces(stripe, had_event, &bytes);
    pthread_mutex_lock(&stripe->lock);
    error = error ? error : arm(stripe, had_event);
    pthread_mutex_unlock(&stripe->lock);
    if (error) {
        close_socket(stripe);
        atomic_store(&stripe->error, error);
    }
    pthread_mutex_unlock(&stripe->io_lock);
    return bytes;
}

size_t weft_stripe_serve(struct weft_stripe *stripe)
{
    return do_io(stripe, true);
}

bool weft_stripe_push(struct weft_stripe *stripe, const struct weft_net_put *piece)
{
    pthread_mutex_lock(&stripe->lock);
    bool pushed = weft_put_queue_push(&stripe->pieces, piece);
    pthread_mutex_unlock(&stripe->lock);
    return pushed;
}

void weft_stripe_flush(struct weft_stripe *stripe, bool here)
{
    if (here) {
        do_io(stripe, false);
        return;
    }
    pthread_mutex_lock(&stripe->lock);
    int error = arm(stripe, false);
    pthread_mutex_unlock(&stripe->lock);
    if (error) {
        weft_stripe_end(stripe);
        atomic_store(&stripe->error, error);
    }
}

bool weft_stripe_is_stalled(struct weft_stripe *stripe, struct weft_tcp_watch *watch)
{
    pthread_mutex_lock(&stripe->lock);
    bool stalled = stripe->fd >= 0 && weft_tcp_is_stalled(stripe->fd, watch);
    pthread_mutex_unlock(&stripe->lock);
    return stalled;
}

void weft_stripe_end(struct weft_stripe *stripe)
{
    pthread_mutex_lock(&stripe->io_lock);
    close_socket(stripe);
    pthread_mutex_unlock(&stripe->io_lock);
}

void weft_stripe_free_spares(struct weft_stripe **spares)
{
    for (struct weft_stripe *stripe; (stripe = *spares); free(stripe)) {
        *spares = stripe->next_spare;
        weft_put_queue_clear(&stripe->pieces);
        pthread_mutex_destroy(&stripe->io_lock);
        pthread_mutex_destroy(&stripe->lock);
    }
}
