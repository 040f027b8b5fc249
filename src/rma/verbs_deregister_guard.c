/*
 * Keeps zero-copy pieces out of windows that have been deregistered, on verbs. There a write to
 * such a window would break the link, which collectives use too, yet a late put must be dropped.
 *
 * So the sender sends ASK for each piece, and the target answers in order with GRANT or REFUSE. To
 * deregister a window, the target waits only for the pieces that it has granted, and so never for
 * an idle peer. TCP needs none of this, since its receiver can drop the bytes.
 */
#include "base/clock.h"
#include "rma/proxy_puts.h"

/* A peer that is stopped in mid-put can outlast this. If it then writes, its link fails. */
#define LANDING_TIMEOUT_NS WEFT_NS_PER_S
#define PAUSE_NS 20000

void weft_write_access_on_ask(struct weft_rma_proxy *rma, int rank, uint32_t serial)
{
    struct weft_rma_peer *peer = &rma->peers[rank];

    pthread_mutex_lock(&rma->windows->lock);
    bool grants = peer->granted - peer->landed < WEFT_RING_PIECES &&
                  weft_windows_find_serial(rma->windows, serial);
    if (grants)
        peer->granted_windows[peer->granted++ % WEFT_RING_PIECES] = serial;
    pthread_mutex_unlock(&rma->windows->lock);
    weft_rma_send(rma, rank, grants ? WEFT_RMA_GRANT : WEFT_RMA_REFUSE, 0);
}

void weft_write_access_on_answer(struct weft_rma_proxy *rma, int rank, bool is_granted)
{
    const struct weft_signal_table *table = rma->windows->signal_table;

    for (uint32_t count = table->taken; count != weft_rma_posted(table); count++) {
        struct weft_zcopy_piece *zcopy = &rma->zcopy_pieces[count % WEFT_RING_PIECES];

        if (zcopy->access == WEFT_ACCESS_ASKED &&
            table->outbound_pieces[count % WEFT_RING_PIECES].peer == (uint32_t)rank) {
            zcopy->access = is_granted ? WEFT_ACCESS_GRANTED : WEFT_ACCESS_NONE;
            return;
        }
    }
}

void weft_write_access_end_grants(struct weft_rma_proxy *rma, int rank, uint32_t most)
{
    struct weft_rma_peer *peer = &rma->peers[rank];

    pthread_mutex_lock(&rma->windows->lock);
    peer->landed += (uint32_t)weft_min(peer->granted - peer->landed, most);
    pthread_mutex_unlock(&rma->windows->lock);
}

static bool has_grants(struct weft_windows *windows, uint64_t serial)
{
    const struct weft_rma_peer *peers = windows->rma->peers;
    bool found = false;

    pthread_mutex_lock(&windows->lock);
    for (const struct weft_rma_peer *peer = peers; peer < peers + windows->nranks; peer++)
        for (uint32_t count = peer->landed; count != peer->granted; count++)
            found |= peer->granted_windows[count % WEFT_RING_PIECES] == serial;
    pthread_mutex_unlock(&windows->lock);
    return found;
}

void weft_write_access_await(struct weft_windows *windows, const struct weft_window *window)
{
    int64_t deadline = weft_now_ns() + LANDING_TIMEOUT_NS;

    while (window->region && has_grants(windows, window->serial) && weft_now_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
}
