/*
 * The target's end of a staged put, whose pieces arrive in the proxy's buffer and not in the
 * window. The proxy copies a piece for a host window into place. One for a GPU window goes into the
 * inbound ring, from which a kernel copies it, or if that ring is full, into the overflow queue
 * behind it.
 *
 * Senders cannot simply be made to wait for the ring. Two ranks may each put much to the other
 * before either waits, and the kernel weft_deliver may be stuck behind those very puts in a
 * hardware queue. So senders wait only while the overflow queue is over a limit and kernels are
 * seen to drain the ring. Each stall costs the senders time, so it raises the limit: a program that
 * repeats the same puts does not pay again.
 *
 * Even in a stall the queue holds each byte of a window at most once, since a new piece overwrites
 * the queued bytes that it overlaps. Those then land early, as a put's bytes may.
 */
#include "base/clock.h"
#include "rma/internal.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct weft_overflow_piece {
    struct weft_overflow_piece *next;
    struct weft_piece piece;
    uint64_t end; /* the address after its bytes, though a discard sets `piece.bytes` to 0 */
    char bytes[];
};

/* The acquire pairs with a kernel's release of `drained`: it has then finished with the slot. */
static bool ring_has_room(const struct weft_signal_table *table)
{
    return table->pushed - __atomic_load_n(&table->drained, __ATOMIC_ACQUIRE) < WEFT_RING_PIECES;
}

static void push_to_ring(struct weft_windows *windows, const struct weft_piece *piece,
                         const char *bytes)
{
    struct weft_signal_table *table = windows->signal_table;

    memcpy(weft_ring_slot(windows->inbound.region->base, windows->piece_bytes, table->pushed),
           bytes, piece->bytes);
    table->inbound_pieces[table->pushed % WEFT_RING_PIECES] = *piece;
    /* Pairs with a kernel's acquire of `pushed`. */
    __atomic_store_n(&table->pushed, table->pushed + 1, __ATOMIC_RELEASE);
}

static size_t size_of(const struct weft_overflow_piece *queued)
{
    return sizeof *queued + (queued->end - queued->piece.at);
}

/* Pieces of one window that overlap compare as equal. No two in the queue do. */
static int compare(const void *left, const void *right)
{
    const struct weft_overflow_piece *a = left, *b = right;

    if (a->piece.window != b->piece.window)
        return a->piece.window < b->piece.window ? -1 : 1;
    return (a->piece.at >= b->end) - (b->piece.at >= a->end);
}

/*
 * The queued piece that has address `at` of a window, or NULL. Lowers `*end` to where that piece
 * ends, or else to where the next begins.
 */
static struct weft_overflow_piece *find_queued(const struct weft_windows *windows, uint64_t serial,
                                               uint64_t at, uint64_t *end)
{
    struct weft_overflow_piece key = {.piece = {.window = serial, .at = at}, .end = *end}, **found;

    while ((found = tfind(&key, &windows->overflow_index, compare)) && (*found)->piece.at > at)
        key.end = (*found)->piece.at;
    *end = found ? weft_min(key.end, (*found)->end) : key.end;
    return found ? *found : NULL;
}

/* Pairs with the wait kernel's acquire of `received_pieces`, after that of the signal. */
static void count_received(struct weft_signal_table *table)
{
    __atomic_store_n(&table->received_pieces, table->received_pieces + 1, __ATOMIC_RELEASE);
}

static weft_status append(struct weft_windows *windows, struct weft_piece piece, const char *bytes)
{
    struct weft_overflow_piece *queued = malloc(sizeof *queued + piece.bytes);

    if (queued)
        *queued = (struct weft_overflow_piece){.piece = piece, .end = piece.at + piece.bytes};
    if (!queued || !tsearch(queued, &windows->overflow_index, compare)) {
        free(queued);
        return weft_fail(WEFT_ERR_SYSTEM, windows->rank,
                         "out of memory for rank %u's puts: call ncclWaitSignal sooner",
                         piece.peer);
    }
    memcpy(queued->bytes, bytes, piece.bytes);
    if (!windows->overflow)
        windows->overflow_moved_at = weft_now_ns();
    *windows->overflow_end = queued;
    windows->overflow_end = &queued->next;
    windows->overflow_bytes += size_of(queued);
    count_received(windows->signal_table);
    return WEFT_OK;
}

/* Queues a piece, overwriting queued bytes at the same addresses, even those of another window. */
static weft_status push_to_overflow(struct weft_windows *windows, struct weft_piece piece,
                                    const char *bytes)
{
    for (const struct weft_window *window = windows->list; window; window = window->next)
        for (uint64_t at = piece.at, end; at < (end = piece.at + piece.bytes); at = end) {
            struct weft_overflow_piece *queued = find_queued(windows, window->serial, at, &end);
            struct weft_piece part = {.window = piece.window,
                                      .at = at,
                                      .bytes = (uint32_t)(end - at),
                                      .peer = piece.peer};

            if (queued)
                memcpy(queued->bytes + (at - queued->piece.at), bytes + (at - piece.at),
                       part.bytes);
            else if (window->serial == piece.window)
                WEFT_TRY(append(windows, part, bytes + (at - piece.at)));
        }
    return WEFT_OK;
}

static weft_status accept_into(struct weft_windows *windows, const struct weft_window *window,
                               struct weft_piece piece, const char *bytes)
{
    struct weft_signal_table *table = windows->signal_table;

    if (!weft_range_holds(0, window->bytes, piece.at, piece.bytes))
        return weft_fail(WEFT_ERR_REMOTE, windows->rank, "rank %u put past the end of a window",
                         piece.peer);
    char *to = window->base + piece.at;

    if (!windows->params.gpu) {
        memcpy(to, bytes, piece.bytes);
        return WEFT_OK;
    }
    piece.at = (uintptr_t)to;
    if (windows->overflow || !ring_has_room(table))
        return push_to_overflow(windows, piece, bytes);
    push_to_ring(windows, &piece, bytes);
    count_received(table);
    return WEFT_OK;
}

weft_status weft_inbound_accept(struct weft_windows *windows, struct weft_piece piece,
                                const char *bytes)
{
    pthread_mutex_lock(&windows->lock);
    const struct weft_window *window = weft_windows_find_serial(windows, piece.window);
    weft_status status = window && !atomic_load(&windows->closed)
                             ? accept_into(windows, window, piece, bytes)
                             : WEFT_OK;
    pthread_mutex_unlock(&windows->lock);
    return status;
}

static void pop_overflow(struct weft_windows *windows)
{
    struct weft_overflow_piece *first = windows->overflow;

    windows->overflow = first->next;
    if (!windows->overflow)
        windows->overflow_end = &windows->overflow;
    tdelete(first, &windows->overflow_index, compare);
    windows->overflow_bytes -= size_of(first);
    free(first);
}

static bool is_stalled(const struct weft_windows *windows)
{
    return weft_now_ns() - windows->overflow_moved_at >= WEFT_OVERFLOW_STALL_NS;
}

bool weft_inbound_refill(struct weft_windows *windows)
{
    if (!windows->overflow || !ring_has_room(windows->signal_table))
        return false;
    if (is_stalled(windows))
        windows->stalled_bytes = weft_max(windows->stalled_bytes, windows->overflow_bytes);
    do {
        pthread_mutex_lock(&windows->lock);
        push_to_ring(windows, &windows->overflow->piece, windows->overflow->bytes);
        pop_overflow(windows);
        pthread_mutex_unlock(&windows->lock);
    } while (windows->overflow && ring_has_room(windows->signal_table));
    windows->overflow_moved_at = weft_now_ns();
    return true;
}

bool weft_inbound_is_congested(const struct weft_windows *windows)
{
    return windows->overflow_bytes >= WEFT_OVERFLOW_LIMIT_BYTES + windows->stalled_bytes &&
           !is_stalled(windows);
}

static void discard_piece(struct weft_piece *piece, uint64_t serial)
{
    if (piece->window == serial)
        __atomic_store_n(&piece->bytes, 0, __ATOMIC_RELAXED);
}

void weft_inbound_discard(struct weft_windows *windows, uint64_t serial)
{
    for (struct weft_overflow_piece *queued = windows->overflow; queued; queued = queued->next)
        discard_piece(&queued->piece, serial);
    for (int i = 0; i < WEFT_RING_PIECES; i++)
        discard_piece(&windows->signal_table->inbound_pieces[i], serial);
}

void weft_inbound_free(struct weft_windows *windows)
{
    while (windows->overflow)
        pop_overflow(windows);
}
