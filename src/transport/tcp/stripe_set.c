#include "transport/tcp/stripe_set.h"

#include <errno.h>

void weft_stripe_set_add_rx(struct weft_stripe_set *stripes, int socket)
{
    struct weft_stripe *stripe = weft_stripe_open(socket, stripes->copy_threads->epoll,
                                                  &stripes->copy_threads->spare_stripes,
                                                  &stripes->framer->memory, stripes->landed);

    if (stripe)
        stripes->rx[stripes->rx_count++] = stripe;
    stripes->framer->takes_striped = true;
}

bool weft_stripe_set_add_tx(struct weft_stripe_set *stripes, int socket,
                            const struct weft_path *path)
{
    struct weft_tx_stripe *tx = &stripes->tx[stripes->balance.count];

    weft_tcp_peer_text(socket, tx->address);
    tx->interface = path ? path->interface : 0;
    tx->stripe =
        weft_stripe_open(socket, stripes->copy_threads->epoll,
                         &stripes->copy_threads->spare_stripes, &stripes->framer->memory, NULL);
    if (!tx->stripe)
        return false;
    stripes->balance.of[stripes->balance.count++] =
        (struct weft_stripe_load){.interface = &stripes->meters[path ? path->interface : 0],
                                  .megabits = path ? path->megabits : 0};
    stripes->framer->large_puts =
        path ? WEFT_LARGE_PUTS_STRIPED : WEFT_LARGE_PUTS_STRIPED_IN_BURSTS;
    return true;
}

bool weft_stripe_set_is_busy(const struct weft_stripe_set *stripes)
{
    const struct weft_framer *framer = stripes->framer;

    for (unsigned i = 0; i < stripes->balance.count; i++) {
        if (stripes->balance.of[i].own.given != stripes->balance.of[i].own.done)
            return true;
    }
    return framer->unreported.count > 0 || framer->striped.count > 0 ||
           stripes->puts_given != framer->striped_confirmed;
}

/* Cuts puts into pieces while stripes take them, and sets a bit in `*used` for each that does. */
static bool give_pieces(struct weft_stripe_set *stripes, int64_t now, uint64_t *used)
{
    struct weft_framer *framer = stripes->framer;

    while (framer->striped.count > 0 &&
           stripes->puts_given - framer->striped_confirmed < WEFT_STRIPE_SLOTS) {
        struct weft_net_put piece = *weft_put_queue_at(&framer->striped, 0);
        uint32_t whole = piece.bytes;

        piece.bytes -= stripes->bytes_given;
        int chosen = weft_stripe_balance_assign(&stripes->balance, whole, &piece.bytes, now);
        if (chosen < 0)
            break;
        piece.at += stripes->bytes_given;
        piece.from += stripes->bytes_given;
        piece.tag = stripes->puts_given % WEFT_STRIPE_SLOTS;
        piece.confirm = stripes->balance.paced;
        if (!weft_stripe_push(stripes->tx[chosen].stripe, &piece))
            return false;
        *used |= UINT64_C(1) << chosen;
        stripes->bytes_given += piece.bytes;
        if (stripes->bytes_given == whole) {
            weft_put_queue_pop(&framer->striped);
            stripes->puts_given++;
            stripes->bytes_given = 0;
        }
    }
    return true;
}

static void note_progress(struct weft_stripe_set *stripes, int64_t now)
{
    for (unsigned i = 0; i < stripes->balance.count; i++)
        weft_stripe_load_advance(&stripes->balance.of[i], atomic_load(&stripes->tx[i].stripe->done),
                                 now);
}

int weft_stripe_set_send(struct weft_stripe_set *stripes, int64_t now, bool *moved)
{
    uint64_t used = 0;

    note_progress(stripes, now);
    if (!give_pieces(stripes, now, &used))
        return ENOMEM;
    *moved |= used != 0;
    for (; used; used &= used - 1)
        weft_stripe_flush(stripes->tx[__builtin_ctzll(used)].stripe,
                          stripes->copy_threads->count == 0);
    return 0;
}

static bool has_damaged_rx(const struct weft_stripe_set *stripes)
{
    for (unsigned i = 0; i < stripes->rx_count; i++) {
        if (atomic_load(&stripes->rx[i]->error) == EPROTO)
            return true;
    }
    return false;
}

int weft_stripe_set_report(struct weft_stripe_set *stripes, bool *moved)
{
    for (uint32_t bytes; (bytes = weft_framer_awaited_bytes(stripes->framer)) > 0;) {
        _Atomic uint32_t *slot = &stripes->landed[stripes->puts_reported % WEFT_STRIPE_SLOTS];
        /* Pairs with the release in stripe.c's receive_payload(). */
        uint32_t landed = atomic_load_explicit(slot, memory_order_acquire);

        if (landed != bytes)
            return landed > bytes || has_damaged_rx(stripes) ? EPROTO : 0;
        atomic_store(slot, 0);
        stripes->puts_reported++;
        *moved = true;
        weft_framer_report_awaited(stripes->framer);
    }
    return 0;
}

static void end_stripe(struct weft_stripe_set *stripes, struct weft_stripe *stripe)
{
    weft_stripe_end(stripe);
    stripe->next_spare = stripes->copy_threads->spare_stripes;
    stripes->copy_threads->spare_stripes = stripe;
}

void weft_stripe_set_end(struct weft_stripe_set *stripes)
{
    weft_stripe_set_stop_attempts(stripes);
    for (unsigned i = 0; i < stripes->balance.count; i++) {
        end_stripe(stripes, stripes->tx[i].stripe);
        weft_stripe_load_end(&stripes->balance.of[i]);
    }
    for (unsigned i = 0; i < stripes->rx_count; i++)
        end_stripe(stripes, stripes->rx[i]);
    stripes->balance.count = stripes->rx_count = 0;
}
