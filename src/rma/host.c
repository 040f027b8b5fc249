/* Runs the one-sided calls on the CPU, for windows in host memory. */
#include "base/futex.h"
#include "rma/internal.h"

#include <string.h>

/* The acquire pairs with the release of the counter's one writer: a local peer, or our proxy. */
static bool has_reached(const uint32_t *count, uint32_t goal)
{
    return weft_count_reached(__atomic_load_n(count, __ATOMIC_ACQUIRE), goal);
}

static bool try_wait(const struct weft_rma_op *wait)
{
    if (!has_reached(&wait->counter->raised, wait->counter->awaited + wait->waits))
        return false;
    wait->counter->awaited += wait->waits;
    return true;
}

/* Queues the put's next piece for the proxy. Its bytes are copied, unless the put is zero-copy. */
static uint32_t post_piece(struct weft_cursor *cursor, const struct weft_rma_op *put)
{
    struct weft_windows *windows = cursor->batch->windows;
    struct weft_signal_table *table = windows->signal_table;
    struct weft_piece piece = weft_rma_piece(put, cursor->done, windows->piece_bytes);

    if (!piece.source && piece.bytes > 0)
        memcpy(weft_ring_slot(windows->outbound.address, windows->piece_bytes, table->posted),
               put->from + cursor->done, piece.bytes);
    table->outbound_pieces[table->posted % WEFT_RING_PIECES] = piece;
    /* Pairs with the proxy's acquire of `posted`. */
    __atomic_store_n(&table->posted, table->posted + 1, __ATOMIC_RELEASE);
    weft_rma_proxy_wake(windows);
    return piece.bytes;
}

/*
 * Hands a put to the proxy piece by piece, and returns true once the next call may start. That
 * waits until the target has all pieces, unless this put and the next are both to remote hosts.
 */
static bool try_proxied_put(struct weft_cursor *cursor, const struct weft_rma_op *put)
{
    const struct weft_windows *windows = cursor->batch->windows;
    const struct weft_signal_table *table = windows->signal_table;
    bool more_remote_puts =
        cursor->next + 1 < cursor->batch->count && !put[1].waits && !put[1].raised;

    while (!cursor->posted && has_reached(&table->taken, table->posted + 1 - WEFT_RING_PIECES)) {
        cursor->done += post_piece(cursor, put);
        cursor->posted = cursor->done == put->bytes;
    }
    if (!cursor->posted)
        return false;
    if ((put->raised || !more_remote_puts) && !has_reached(&table->accepted, table->posted))
        return false;
    cursor->posted = false;
    cursor->done = 0;
    return true;
}

static bool try_put(struct weft_cursor *cursor, const struct weft_rma_op *put)
{
    if (weft_rma_is_proxied(put) && !try_proxied_put(cursor, put))
        return false;
    if (put->to && put->bytes > 0)
        memmove(put->to, put->from, put->bytes);
    /* Pairs with the acquire in the peer's try_wait(), which then sees the bytes. */
    if (put->raised)
        __atomic_store_n(put->raised, ++put->counter->sent, __ATOMIC_RELEASE);
    if (put->doorbell)
        weft_futex_wake(put->doorbell);
    return true;
}

bool weft_host_rma_step(struct weft_cursor *cursor)
{
    size_t first = cursor->next;
    uint64_t done = cursor->done;

    *cursor->batch->started = true;
    for (; cursor->next < cursor->batch->count; cursor->next++) {
        const struct weft_rma_op *op = &cursor->ops[cursor->next];

        cursor->awaits = op->peer;
        if (!(op->waits ? try_wait(op) : try_put(cursor, op)))
            break;
    }
    return cursor->next != first || cursor->done != done;
}
