/*
 * Keeps the network from writing to windows that have been deregistered, on verbs. There a write to
 * such a window would break the link, which collectives use too, yet a late put must be dropped.
 *
 * So the sender sends ASK before each direct write to a window, and the target answers in order
 * with GRANT or REFUSE. To deregister a window, the target waits only for the pieces that it has
 * granted, and so never for an idle peer. TCP needs none of this, since its receiver can drop the
 * bytes.
 */
#include "base/clock.h"
#include "recorder/recorder.h"
#include "rma/proxy_puts.h"

/* How long a deregister waits for granted writes. If a stopped peer outlasts it, the rank fails. */
#define LANDING_TIMEOUT_NS WEFT_NS_PER_S
#define PAUSE_NS 20000

void weft_write_access_on_ask(struct weft_rma_proxy *rma, int rank, uint32_t serial)
{
    struct weft_rma_peer *peer = &rma->peers[rank];

    pthread_mutex_lock(&rma->windows->lock);
    bool grants = peer->granted - peer->landed < WEFT_RING_PIECES &&
                  !atomic_load(&rma->windows->closed) &&
                  weft_windows_find_serial(rma->windows, serial);
    if (grants)
        peer->granted_windows[peer->granted++ % WEFT_RING_PIECES] = serial;
    pthread_mutex_unlock(&rma->windows->lock);
    weft_rma_send(rma, rank, grants ? WEFT_RMA_GRANT : WEFT_RMA_REFUSE, 0);
}

void weft_write_access_on_answer(struct weft_rma_proxy *rma, int rank, bool is_granted)
{
    const struct weft_signal_table *table = rma->windows->signal_table;

    for (uint32_t count = table->taken; count != rma->examined; count++) {
        enum weft_write_access *access = &rma->access[count % WEFT_RING_PIECES];

        if (*access == WEFT_ACCESS_ASKED &&
            table->outbound_pieces[count % WEFT_RING_PIECES].peer == (uint32_t)rank) {
            *access = is_granted ? WEFT_ACCESS_GRANTED : WEFT_ACCESS_NONE;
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

/* A peer that has a grant for that window, or for any if `serial` is 0. -1 if there is none. */
static int find_grantee(struct weft_windows *windows, uint64_t serial)
{
    const struct weft_rma_peer *peers = windows->rma->peers;
    int found = -1;

    pthread_mutex_lock(&windows->lock);
    for (int rank = 0; rank < windows->nranks; rank++)
        for (uint32_t count = peers[rank].landed; count != peers[rank].granted; count++)
            if (serial == 0 || peers[rank].granted_windows[count % WEFT_RING_PIECES] == serial)
                found = rank;
    pthread_mutex_unlock(&windows->lock);
    return found;
}

/* Runs on the proxy's thread. Hanging up on a peer ends its grants. */
static void hang_up_on_grantees(void *argument)
{
    struct weft_windows *windows = argument;

    for (int rank; (rank = find_grantee(windows, 0)) >= 0;)
        weft_net_hang_up(windows->rma->proxy->net, rank);
}

void weft_write_access_revoke(struct weft_windows *windows)
{
    if (windows->rma && find_grantee(windows, 0) >= 0)
        weft_proxy_call(windows->rma->proxy, hang_up_on_grantees, windows);
}

/* Hangs up after a timeout, since the adapter may still accept a late write to the window. */
void weft_write_access_await(struct weft_windows *windows, const struct weft_window *window)
{
    int64_t deadline = weft_now_ns() + LANDING_TIMEOUT_NS;
    int late = -1;

    while (window->net_buffer && (late = find_grantee(windows, window->serial)) >= 0 &&
           weft_now_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    if (late < 0)
        return;
    weft_recorder_fail(windows->params.connections->inbox->host_flags,
                       weft_fail(WEFT_ERR_REMOTE, windows->rank,
                                 "rank %d has been in the middle of a put for 1 s, while its "
                                 "window is being deregistered: wait for its last signal first",
                                 late));
    weft_write_access_revoke(windows);
}
