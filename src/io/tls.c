/*
 * TLS moves whole records, so both directions hold one byte back to keep the socket's readiness
 * true. While libssl has decrypted bytes that nobody has read, their record's last byte stays in
 * the kernel. While encrypted bytes wait here for room, their last byte is not reported as sent.
 */
#include "io/tls.h"

#include "base/descriptor.h"
#include "base/fork.h"
#include "base/sizes.h"
#include "io/load_libssl.h"
#include "io/tls_context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define RECORD_BYTES ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define BATCH_BYTES (4 * RECORD_BYTES) /* encrypted for one system call */
#define PEEK_EXTRA_BYTES 512           /* for the headers and tags of records */

/* AES-GCM is safe for 2^24 records under one key, and libssl does not count them. */
#define RECORDS_PER_KEY (1U << 16)

#define PAGE_SOCKETS 1024
#define PAGES 4096

/* A copy of the start of the kernel's queue, which lasts for one call. */
struct window {
    size_t at, end;
    size_t wanted;          /* decrypted bytes that the caller still has room for */
    bool drained, has_read; /* the queue had no more; the caller has got some bytes */
    char bytes[BATCH_BYTES + PEEK_EXTRA_BYTES];
};

struct weft_tls {
    pthread_mutex_t lock;
    int fd;
    SSL *ssl;
    bool is_connected, is_established;

    struct window *window;
    size_t consumed; /* bytes that libssl has got, but that are still in the kernel's queue */
    bool is_starved; /* libssl's latest read found nothing */
    bool has_ended;
    int receive_error;

    char *out;
    size_t out_sent, out_end, out_room;
    int held; /* the last byte that was encrypted into `out` but reported as unsent, or -1 */
    unsigned records;
    int send_error;
};

typedef _Atomic(struct weft_tls *) entry;
static _Atomic(entry *) pages[PAGES]; /* by descriptor */
atomic_bool weft_tls_was_started;

/* A fork's child frees no connection, since another thread may have been using it. */
static void forget_in_child(void)
{
    for (size_t i = 0; weft_tls_was_started && i < PAGES; i++)
        pages[i] = NULL;
}

WEFT_FORK_SAFE_MUTEX(pages_lock, WEFT_FORK_LEVEL_DESCRIPTORS, forget_in_child())

static entry *entry_of(int fd)
{
    entry *page = fd >= 0 && fd / PAGE_SOCKETS < PAGES ? pages[fd / PAGE_SOCKETS] : NULL;

    return page ? &page[fd % PAGE_SOCKETS] : NULL;
}

struct weft_tls *weft_tls_find(int fd)
{
    entry *found = entry_of(fd);

    return found ? *found : NULL;
}

void weft_tls_end(int fd)
{
    struct weft_tls *tls = weft_tls_find(fd);

    if (!tls)
        return;
    *entry_of(fd) = NULL;
    weft_tls_context_free(tls->ssl);
    pthread_mutex_destroy(&tls->lock);
    free(tls->out);
    free(tls);
}

/* Takes the bytes that libssl has got out of the kernel's queue, except for the last `kept`. */
static void drop_consumed(struct weft_tls *tls, size_t kept)
{
    if (tls->consumed <= kept || tls->receive_error)
        return;
    size_t bytes = tls->consumed - kept;
    ssize_t dropped = recv(tls->fd, tls->window->bytes, bytes, MSG_TRUNC);

    if (dropped != (ssize_t)bytes)
        tls->receive_error = EIO;
    tls->consumed = kept;
}

static void refill(struct weft_tls *tls, size_t needed)
{
    struct window *window = tls->window;
    size_t bytes = weft_min(needed + window->wanted + PEEK_EXTRA_BYTES, sizeof window->bytes);

    drop_consumed(tls, 0);
    if (tls->receive_error)
        return;
    ssize_t count =
        TEMP_FAILURE_RETRY(recv(tls->fd, window->bytes, bytes, MSG_PEEK | MSG_DONTWAIT));
    if (count < 0 && errno != EAGAIN)
        tls->receive_error = errno;
    tls->has_ended = count == 0;
    window->at = 0;
    window->end = count > 0 ? (size_t)count : 0;
    window->drained = window->end < bytes;
}

/* libssl's read callback. It reports a closed or failed socket as merely having no data. */
static int read_for_libssl(BIO *bio, char *bytes, int count)
{
    struct weft_tls *tls = weft_ssl.BIO_get_data(bio);
    struct window *window = tls->window;

    if (window && window->at == window->end && !(window->drained && window->has_read))
        refill(tls, (size_t)count);
    tls->is_starved = !window || window->at == window->end;
    if (tls->is_starved) {
        weft_ssl.BIO_set_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
        return -1;
    }
    size_t given = weft_min((size_t)count, window->end - window->at);
    memcpy(bytes, window->bytes + window->at, given);
    window->at += given;
    tls->consumed += given;
    return (int)given;
}

static int write_for_libssl(BIO *bio, const char *bytes, int count)
{
    struct weft_tls *tls = weft_ssl.BIO_get_data(bio);
    size_t needed = tls->out_end + (size_t)count;

    if (needed > tls->out_room) {
        char *grown = realloc(tls->out, needed);
        if (!grown) {
            tls->send_error = ENOMEM;
            return count;
        }
        tls->out = grown;
        tls->out_room = needed;
    }
    memcpy(tls->out + tls->out_end, bytes, (size_t)count);
    tls->out_end = needed;
    return count;
}

bool weft_tls_start(int fd, bool is_server)
{
    static const struct weft_tls_io io = {read_for_libssl, write_for_libssl};

    pthread_mutex_lock(&pages_lock);
    if (!entry_of(fd) && fd / PAGE_SOCKETS < PAGES)
        pages[fd / PAGE_SOCKETS] = calloc(PAGE_SOCKETS, sizeof(entry));
    pthread_mutex_unlock(&pages_lock);
    entry *place = entry_of(fd);
    struct weft_tls *tls = place ? malloc(sizeof *tls) : NULL;

    errno = ENOMEM;
    SSL *ssl = tls ? weft_tls_context_connection(is_server, &io, tls) : NULL;
    if (!ssl) {
        free(tls);
        return false;
    }
    *tls = (struct weft_tls){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = fd, .ssl = ssl, .held = -1};
    weft_descriptor_on_close(weft_tls_end);
    weft_tls_was_started = true;
    *place = tls;
    return true;
}

/* Sends the encrypted bytes. Returns 0 once none is left, or an errno value. */
static int flush(struct weft_tls *tls, int flags)
{
    while (!tls->send_error && tls->out_sent < tls->out_end) {
        ssize_t sent = send(tls->fd, tls->out + tls->out_sent, tls->out_end - tls->out_sent,
                            flags | MSG_NOSIGNAL);

        if (sent < 0 && errno == EAGAIN)
            return EAGAIN;
        if (sent < 0 && errno != EINTR)
            tls->send_error = errno;
        tls->out_sent += sent > 0 ? (size_t)sent : 0;
        tls->is_connected |= sent > 0;
    }
    if (!tls->send_error)
        tls->out_sent = tls->out_end = 0;
    return tls->send_error;
}

static void open_window(struct weft_tls *tls, struct window *window, size_t wanted)
{
    window->at = window->end = 0;
    window->wanted = wanted;
    window->drained = window->has_read = false;
    tls->window = window;
}

/* Dequeues what libssl has read. A byte stays while it has data, to keep the socket readable. */
static void close_window(struct weft_tls *tls)
{
    drop_consumed(tls, weft_ssl.SSL_pending(tls->ssl) > 0);
    tls->window = NULL;
}

/* Returns 0 once the handshake is over, or an errno value. A new socket has room for all of it. */
static int advance_handshake(struct weft_tls *tls)
{
    struct window window;
    int result = tls->receive_error;

    if (!result) {
        open_window(tls, &window, 0);
        result = weft_tls_context_handshake(tls->ssl);
        close_window(tls);
    }
    int flushed = flush(tls, 0);

    if (result && result != EAGAIN)
        tls->receive_error = result;
    if (tls->receive_error)
        return tls->receive_error;
    if (flushed && flushed != EAGAIN)
        return flushed;
    tls->is_established = result == 0;
    return result && tls->has_ended ? ECONNRESET : result;
}

static size_t total_of(const struct iovec *parts, size_t count)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    return total;
}

/* The bytes from offset `at` of the parts to the end of that part. `at` is below their total. */
static struct iovec rest_of_part(const struct iovec *parts, size_t at, bool *begins_part)
{
    for (; at >= parts->iov_len; parts++)
        at -= parts->iov_len;
    *begins_part = at == 0;
    return (struct iovec){(char *)parts->iov_base + at, parts->iov_len - at};
}

/* Encrypts `bytes` bytes from offset `at` as one record, which gathers them if they are apart. */
static void write_record(struct weft_tls *tls, const struct iovec *parts, size_t at, size_t bytes)
{
    char gathered[RECORD_BYTES];
    bool begins_part;
    struct iovec rest = rest_of_part(parts, at, &begins_part);
    const void *source = rest.iov_len >= bytes ? rest.iov_base : gathered;
    size_t written;

    for (size_t done = 0; source == gathered && done < bytes; done += rest.iov_len) {
        rest = rest_of_part(parts, at + done, &begins_part);
        memcpy(gathered + done, rest.iov_base, weft_min(rest.iov_len, bytes - done));
    }
    if ((++tls->records % RECORDS_PER_KEY == 0 && !weft_tls_context_update_key(tls->ssl)) ||
        !weft_ssl.SSL_write_ex(tls->ssl, source, bytes, &written)) {
        weft_ssl.ERR_clear_error();
        tls->send_error = tls->receive_error ? tls->receive_error : EIO;
    }
}

/*
 * The offset at which the next batch of bytes to encrypt ends. If the socket fills, the batch's
 * last byte is reported as unsent although it is encrypted, so the caller must send it again. A
 * caller may replace an iovec of which nothing was sent, so no batch ends on the first byte of one,
 * unless that is the first byte of the whole send.
 */
static size_t end_of_batch(const struct iovec *parts, size_t at, size_t total)
{
    size_t batch_end = weft_min(at + BATCH_BYTES, total);

    for (bool begins_part = true; begins_part && batch_end > weft_max(at, 1);
         batch_end -= begins_part)
        rest_of_part(parts, batch_end - 1, &begins_part);
    return batch_end;
}

/* Encrypts and sends. Returns 0 or an errno value, and adds to `*sent` in either case. */
static int send_parts(struct weft_tls *tls, const struct iovec *parts, size_t total, size_t *sent)
{
    bool begins_part;

    if (tls->send_error)
        return tls->send_error;
    if (tls->held >= 0 && total > 0) {
        if (*(unsigned char *)rest_of_part(parts, 0, &begins_part).iov_base != tls->held)
            return EINVAL;
        int error = flush(tls, 0);
        if (error)
            return error;
        tls->held = -1;
        *sent = 1;
    }
    for (size_t batch_end; (batch_end = end_of_batch(parts, *sent, total)) > *sent;) {
        for (size_t at = *sent; at < batch_end && !tls->send_error; at += RECORD_BYTES)
            write_record(tls, parts, at, weft_min(batch_end - at, RECORD_BYTES));
        int error = flush(tls, end_of_batch(parts, batch_end, total) > batch_end ? MSG_MORE : 0);
        /* Even after an error, the peer must not get bytes that the caller takes for unsent. */
        if (error == EAGAIN || (error && tls->out_sent > 0)) {
            *sent = batch_end - 1;
            tls->held = *(unsigned char *)rest_of_part(parts, *sent, &begins_part).iov_base;
        }
        if (error)
            return error;
        *sent = batch_end;
    }
    return 0;
}

/* Returns 0 at the end of the stream, or an errno value, and adds to `*received` in either case. */
static int receive_parts(struct weft_tls *tls, const struct iovec *parts, size_t total,
                         size_t *received)
{
    struct window window;
    bool begins_part;

    open_window(tls, &window, total);
    while (window.wanted > 0 && !tls->receive_error) {
        struct iovec rest = rest_of_part(parts, *received, &begins_part);
        size_t count;

        tls->is_starved = false;
        if (!weft_ssl.SSL_read_ex(tls->ssl, rest.iov_base, rest.iov_len, &count)) {
            if (!tls->is_starved) {
                weft_ssl.ERR_clear_error();
                tls->receive_error = EBADMSG;
            }
            break;
        }
        *received += count;
        window.wanted -= count;
        window.has_read = true;
    }
    close_window(tls);
    if (tls->receive_error)
        return tls->receive_error;
    return tls->has_ended ? 0 : EAGAIN;
}

/* Sends or receives. An error after some bytes have moved is left for the next call to return. */
static ssize_t move(struct weft_tls *tls, const struct iovec *parts, size_t count, bool sends)
{
    size_t moved = 0;

    pthread_mutex_lock(&tls->lock);
    int error = tls->is_established ? 0 : advance_handshake(tls);
    if (!error)
        error = (sends ? send_parts : receive_parts)(tls, parts, total_of(parts, count), &moved);
    pthread_mutex_unlock(&tls->lock);
    errno = error;
    return moved > 0 || !error ? (ssize_t)moved : -1;
}

ssize_t weft_tls_send(struct weft_tls *tls, const struct iovec *parts, size_t count)
{
    return move(tls, parts, count, true);
}

ssize_t weft_tls_receive(struct weft_tls *tls, const struct iovec *parts, size_t count)
{
    return move(tls, parts, count, false);
}

bool weft_tls_is_connected(const struct weft_tls *tls)
{
    return tls->is_connected;
}

/* The peer can read nothing of a record until all of it has come. */
int weft_tls_unacked(struct weft_tls *tls, int queued)
{
    pthread_mutex_lock(&tls->lock);
    size_t encrypted = (size_t)queued + tls->out_end - tls->out_sent;
    pthread_mutex_unlock(&tls->lock);
    return encrypted ? (int)(encrypted + RECORD_BYTES) : 0;
}
