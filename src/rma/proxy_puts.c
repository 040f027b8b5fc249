/* Sends the pieces of puts from the outbound ring, and takes in those of peers. */
#include "rma/proxy_puts.h"
#include "base/bytes.h"
#include "base/futex.h"
#include "recorder/recorder.h"
#include "transport/proxy/buffer_access.h"

#include <string.h>

/* The offsets of a piece's fields in the header of a slot. */
enum { HEADER_WINDOW = 0, HEADER_AT = 8, HEADER_BYTES = 16, HEADER_SIGNAL = 20 };

static void wake_executor(const struct weft_windows *windows)
{
    if (!windows->params.gpu)
        weft_futex_wake(&windows->params.connections->inbox->host_flags->asleep);
}

/* Only the proxy writes `counter`. The release pairs with the executor's acquire. */
static void add_to_counter(const struct weft_windows *windows, uint32_t *counter, uint32_t amount)
{
    __atomic_store_n(counter, *counter + amount, __ATOMIC_RELEASE);
    wake_executor(windows);
}

/* A piece counts as accepted once it has its credit, and the network has done with its source. */
static void take_credits(struct weft_rma_proxy *rma, struct weft_rma_peer *peer, uint32_t most)
{
    peer->credited += (uint32_t)weft_min(peer->sent - peer->credited, most);
    uint32_t unaccepted = peer->credited - peer->accepted;

    if (unaccepted <= peer->undelivered)
        return;
    peer->accepted += unaccepted - peer->undelivered;
    add_to_counter(rma->windows, &rma->windows->signal_table->accepted,
                   unaccepted - peer->undelivered);
}

static struct weft_net_put put_to_window(const struct weft_piece *piece,
                                         const struct weft_net_region *source, size_t from)
{
    return (struct weft_net_put){.source = source,
                                 .from = from,
                                 .key = piece->key,
                                 .at = piece->at,
                                 .bytes = piece->bytes,
                                 .tag = weft_rma_tag(WEFT_RMA_WRITTEN, piece->signal + 1)};
}

/* Copies the piece to our staging slot, and puts it into its window or the target's slot. */
static void send_staged(struct weft_rma_proxy *rma, const struct weft_piece *piece, uint32_t count)
{
    const struct weft_windows *windows = rma->windows;
    int peer = (int)piece->peer;
    struct weft_net_put put = {.source = rma->staging_region,
                               .from = weft_rma_slot_at(windows, windows->nranks + peer, count),
                               .key = rma->peers[peer].staging_key,
                               .at = weft_rma_slot_at(windows, windows->rank, count),
                               .bytes = WEFT_RMA_HEADER_BYTES + piece->bytes,
                               .tag = weft_rma_tag(WEFT_RMA_STAGED, 0)};
    unsigned char *slot = (unsigned char *)rma->staging.address + put.from;

    weft_put64(slot + HEADER_WINDOW, piece->window);
    weft_put64(slot + HEADER_AT, piece->at);
    weft_put32(slot + HEADER_BYTES, piece->bytes);
    weft_put32(slot + HEADER_SIGNAL, piece->signal);
    memcpy(slot + WEFT_RMA_HEADER_BYTES,
           weft_ring_slot(windows->outbound.region->base, windows->piece_bytes,
                          windows->signal_table->taken),
           piece->bytes);
    if (piece->key)
        put = put_to_window(piece, rma->staging_region, put.from + WEFT_RMA_HEADER_BYTES);
    weft_net_put(rma->proxy->net, peer, &put);
}

/* Sends a piece from its registered source. The target's credit doubles as the acknowledgement. */
static void send_zcopy(struct weft_rma_proxy *rma, const struct weft_piece *piece)
{
    struct weft_proxy *proxy = rma->proxy;

    if (!weft_proxy_begin_access(proxy, (int)piece->peer))
        return;
    struct weft_net_put put =
        put_to_window(piece, weft_net_buffers_region(&proxy->buffers, piece->source),
                      piece->source % WEFT_PLACE_OFFSET_LIMIT);

    put.confirm = put.lazy_confirm = true;
    rma->peers[piece->peer].undelivered++;
    proxy->zcopy_sent += piece->bytes;
    weft_net_put(proxy->net, (int)piece->peer, &put);
}

/*
 * Whether the piece overlaps one in flight, which could land later and overwrite it. Two windows
 * may share memory at the target, so any piece for another window counts as overlapping.
 */
static bool overlaps_uncredited(const struct weft_rma_peer *peer, const struct weft_piece *piece)
{
    for (uint32_t count = peer->credited; count != peer->sent; count++) {
        const struct weft_piece *earlier = &peer->uncredited[count % WEFT_RMA_DEPTH];

        if (earlier->bytes > 0 &&
            (earlier->window != piece->window ||
             (earlier->at < piece->at + piece->bytes && piece->at < earlier->at + earlier->bytes)))
            return true;
    }
    return false;
}

/*
 * Sends a piece, or returns false if it must wait. If the target has deregistered the window, only
 * the signal is sent. A piece for a rank that has hung up counts as accepted.
 */
static bool try_send(struct weft_rma_proxy *rma, const struct weft_piece *piece,
                     enum weft_write_access access)
{
    struct weft_rma_peer *peer = &rma->peers[piece->peer];
    bool is_gone = rma->proxy->remote.peers[piece->peer].closed;

    access = is_gone ? WEFT_ACCESS_NONE : access;
    if (peer->sent - peer->credited == WEFT_RMA_DEPTH || access == WEFT_ACCESS_ASKED ||
        (access == WEFT_ACCESS_GRANTED && overlaps_uncredited(peer, piece)))
        return false;
    uint32_t count = peer->sent++;

    peer->uncredited[count % WEFT_RMA_DEPTH] = *piece;
    if (is_gone)
        take_credits(rma, peer, 1);
    else if (piece->bytes == 0 || (piece->key && access != WEFT_ACCESS_GRANTED))
        weft_rma_send(rma, (int)piece->peer, WEFT_RMA_EMPTY, piece->signal + 1);
    else if (piece->source)
        send_zcopy(rma, piece);
    else
        send_staged(rma, piece, count);
    return true;
}

static bool send_pieces(struct weft_rma_proxy *rma)
{
    struct weft_signal_table *table = rma->windows->signal_table;
    /* Pairs with the executor's release of `posted`: the outbound pieces are then visible. */
    uint32_t posted = __atomic_load_n(&table->posted, __ATOMIC_ACQUIRE), first = table->taken;

    /* Write access is asked for the whole ring at once, so that the round trips overlap. */
    for (; rma->examined != posted; rma->examined++) {
        const struct weft_piece *piece = &table->outbound_pieces[rma->examined % WEFT_RING_PIECES];
        bool asks = piece->key && rma->uses_verbs;

        rma->access[rma->examined % WEFT_RING_PIECES] = asks         ? WEFT_ACCESS_ASKED
                                                        : piece->key ? WEFT_ACCESS_GRANTED
                                                                     : WEFT_ACCESS_NONE;
        if (asks)
            weft_rma_send(rma, (int)piece->peer, WEFT_RMA_ASK, (uint32_t)piece->window);
    }
    while (table->taken != posted &&
           try_send(rma, &table->outbound_pieces[table->taken % WEFT_RING_PIECES],
                    rma->access[table->taken % WEFT_RING_PIECES]))
        add_to_counter(rma->windows, &table->taken, 1);
    return table->taken != first;
}

static bool send_withheld_credits(struct weft_rma_proxy *rma)
{
    if (!rma->withholds_credits || weft_inbound_is_congested(rma->windows))
        return false;
    rma->withholds_credits = false;
    for (int peer = 0; peer < rma->windows->nranks; peer++)
        for (; rma->peers[peer].withheld_credits > 0; rma->peers[peer].withheld_credits--)
            weft_rma_send(rma, peer, WEFT_RMA_CREDIT, 0);
    return true;
}

bool weft_rma_proxy_step(void *context)
{
    struct weft_rma_proxy *rma = context;
    bool moved = send_pieces(rma);

    /* Only GPU windows have an inbound ring, so on host memory these three find nothing to do. */
    moved |= weft_inbound_refill(rma->windows);
    moved |= send_withheld_credits(rma);
    weft_deliver_if_overdue(rma->windows);
    return moved;
}

static void raise_signal(const struct weft_windows *windows, int peer, uint32_t signal)
{
    const struct weft_connections *connections = windows->params.connections;
    uint16_t doorbell = weft_connections_doorbell(connections, WEFT_PROTOCOL_P2P, peer);

    add_to_counter(
        windows,
        &weft_signal_table_counter(windows->signal_table, windows->signals, peer, signal)->raised,
        1);
    /* Pairs with the kernel's fence as it clears the doorbell: we ring later, or it sees this. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(&connections->inbox->host_flags->doorbells[doorbell], 1, __ATOMIC_RELAXED);
}

static weft_status receive_piece(struct weft_rma_proxy *rma, int peer, bool is_staged,
                                 uint32_t value)
{
    struct weft_windows *windows = rma->windows;
    const unsigned char *slot = (unsigned char *)rma->staging.address +
                                weft_rma_slot_at(windows, peer, rma->peers[peer].received++);
    struct weft_piece piece = {.peer = (uint32_t)peer, .signal = value - 1};

    if (is_staged) {
        piece.window = weft_get64(slot + HEADER_WINDOW);
        piece.at = weft_get64(slot + HEADER_AT);
        piece.bytes = weft_get32(slot + HEADER_BYTES);
        piece.signal = weft_get32(slot + HEADER_SIGNAL);
    }
    bool signals = piece.signal != WEFT_NO_SIGNAL;

    if (piece.bytes > windows->piece_bytes || (signals && piece.signal >= windows->signals))
        return weft_fail(WEFT_ERR_REMOTE, windows->rank, "rank %d sent a put that cannot be read",
                         peer);
    if (piece.bytes > 0)
        WEFT_TRY(weft_inbound_accept(windows, piece, (const char *)slot + WEFT_RMA_HEADER_BYTES));
    if (signals)
        raise_signal(windows, peer, piece.signal);
    rma->withholds_credits |= weft_inbound_is_congested(windows);
    if (rma->withholds_credits)
        rma->peers[peer].withheld_credits++;
    else
        weft_rma_send(rma, peer, WEFT_RMA_CREDIT, 0);
    return WEFT_OK;
}

void weft_rma_proxy_on_event(void *context, weft_net_event event, int rank, uint32_t message)
{
    struct weft_rma_proxy *rma = context;
    struct weft_rma_peer *peer = &rma->peers[rank];
    struct weft_connections *connections = rma->windows->params.connections;
    enum weft_rma_message kind = message % (1 << WEFT_RMA_KIND_BITS);
    uint32_t value = message >> WEFT_RMA_KIND_BITS;
    weft_status status = WEFT_OK;

    if (event == WEFT_NET_ARRIVED && kind == WEFT_RMA_WRITTEN && rma->uses_verbs)
        weft_write_access_end_grants(rma, rank, 1);
    if (event == WEFT_NET_CLOSED) {
        /* The peer needs our pieces no more, and may have left before it answered them. */
        weft_write_access_end_grants(rma, rank, WEFT_RING_PIECES);
        peer->undelivered = 0;
        take_credits(rma, peer, weft_connections_fault(connections) ? 0 : WEFT_RMA_DEPTH);
    } else if (event == WEFT_NET_DELIVERED) {
        peer->undelivered--;
        weft_proxy_end_access(rma->proxy, rank, 1);
        take_credits(rma, peer, 0);
    } else if (kind == WEFT_RMA_ASK) {
        weft_write_access_on_ask(rma, rank, value);
    } else if (kind > WEFT_RMA_ASK) {
        weft_write_access_on_answer(rma, rank, kind == WEFT_RMA_GRANT);
    } else if (weft_connections_fault(connections)) {
        /* A piece may have been lost, and a later signal would claim that it had arrived. */
        return;
    } else if (kind == WEFT_RMA_CREDIT) {
        take_credits(rma, peer, 1);
    } else {
        status = receive_piece(rma, rank, kind == WEFT_RMA_STAGED, value);
    }
    if (status != WEFT_OK)
        weft_recorder_fail(connections->inbox->host_flags, status);
}
