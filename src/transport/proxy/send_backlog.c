#include "transport/proxy/send_backlog.h"

#include "base/sizes.h"
#include "transport/net/put_queue.h"

#include <sys/queue.h>

/* The carrier may queue as many bytes as the network takes in this time plus a round trip. */
#define QUEUE_NS 500000

/* Where the proxy is slower than the network, it may queue this many bytes, and so batch slices. */
#define MOST_FOR_SLOW_PROXY (4 * WEFT_MIB)

#define MOST_IN_ROUND 64

struct peer {
    struct weft_put_queue waiting[WEFT_PUT_PRIORITIES];
    struct weft_put_queue sent; /* puts that await their confirmation */
    uint64_t queued_bytes;      /* in the carrier's queue when we last asked */
    TAILQ_ENTRY(peer) unconfirmed_entry, queued_entry;
    bool in_round[WEFT_PUT_PRIORITIES];
    bool is_stalled, is_lost;
};

/* The order in which the waiting puts of one priority leave. */
struct order {
    struct weft_put_queue tickets; /* one for each waiting put, with its peer as the tag */
    int round[MOST_IN_ROUND];      /* the peers of the oldest tickets; the last goes next */
    int in_round;
};

struct weft_backlog {
    struct weft_backlog_params params;
    struct order orders[WEFT_PUT_PRIORITIES];
    TAILQ_HEAD(, peer) unconfirmed, queued; /* peers with `sent` puts; with `queued_bytes` */
    uint64_t undelivered;  /* puts that need a confirmation, waiting ones included */
    uint64_t queued_bytes; /* the sum over the peers that are not stalled */
    /* These measure the network's speed, over the time in which something is queued. */
    uint64_t period_bytes, last_period_bytes;
    uint64_t unopposed_bytes; /* taken by the sockets since they last left any bytes queued */
    int64_t period_ns, stepped_at, moved_at;
    struct peer peers[];
};

struct weft_backlog *weft_backlog_create(const struct weft_backlog_params *params)
{
    struct weft_backlog *backlog =
        calloc(1, sizeof *backlog + (size_t)params->nranks * sizeof(struct peer));

    if (backlog) {
        backlog->params = *params;
        TAILQ_INIT(&backlog->unconfirmed);
        TAILQ_INIT(&backlog->queued);
    }
    return backlog;
}

static void clear_peer(struct peer *peer)
{
    for (int priority = 0; priority < WEFT_PUT_PRIORITIES; priority++)
        weft_put_queue_clear(&peer->waiting[priority]);
    weft_put_queue_clear(&peer->sent);
}

void weft_backlog_destroy(struct weft_backlog *backlog)
{
    if (!backlog)
        return;
    for (int rank = 0; rank < backlog->params.nranks; rank++)
        clear_peer(&backlog->peers[rank]);
    for (int priority = 0; priority < WEFT_PUT_PRIORITIES; priority++)
        weft_put_queue_clear(&backlog->orders[priority].tickets);
    free(backlog);
}

static bool is_limited(const struct weft_backlog *backlog, const struct weft_net_put *put)
{
    return put->bytes >= WEFT_BACKLOG_LEAST_BYTES && backlog->params.least_queued > 0;
}

static void set_queued(struct weft_backlog *backlog, struct peer *peer, uint64_t bytes)
{
    if (peer->queued_bytes == 0 && bytes > 0)
        TAILQ_INSERT_TAIL(&backlog->queued, peer, queued_entry);
    else if (peer->queued_bytes > 0 && bytes == 0)
        TAILQ_REMOVE(&backlog->queued, peer, queued_entry);
    backlog->queued_bytes += peer->is_stalled ? 0 : bytes - peer->queued_bytes;
    peer->queued_bytes = bytes;
    peer->is_stalled &= bytes > 0;
}

/* The carrier also counts small puts, which we do not pace, so only `most` bytes are ours. */
static void refresh_queued(struct weft_backlog *backlog, struct peer *peer, uint64_t most)
{
    uint64_t bytes = backlog->params.queued(backlog->params.context, (int)(peer - backlog->peers));

    set_queued(backlog, peer, weft_min(bytes, most));
}

static bool send_put(struct weft_backlog *backlog, int rank, const struct weft_net_put *put)
{
    struct peer *peer = &backlog->peers[rank];

    if (put->confirm && !weft_put_queue_push(&peer->sent, put))
        return false;
    if (put->confirm && peer->sent.count == 1)
        TAILQ_INSERT_TAIL(&backlog->unconfirmed, peer, unconfirmed_entry);
    backlog->params.send(backlog->params.context, rank, put);
    /* Ask the carrier how much it queued, since it may drop a put or keep it until it connects. */
    if (is_limited(backlog, put))
        refresh_queued(backlog, peer, peer->queued_bytes + put->bytes);
    return true;
}

bool weft_backlog_add(struct weft_backlog *backlog, int rank, enum weft_put_priority priority,
                      const struct weft_net_put *put)
{
    struct peer *peer = &backlog->peers[rank];

    if (peer->is_lost)
        return true;
    backlog->undelivered += put->confirm;
    if (!is_limited(backlog, put) && peer->waiting[priority].count == 0)
        return send_put(backlog, rank, put);
    /* Push the put before its ticket, so that a lack of memory leaves no ticket without a put. */
    return weft_put_queue_push(&peer->waiting[priority], put) &&
           weft_put_queue_push(&backlog->orders[priority].tickets,
                               &(struct weft_net_put){.tag = (uint32_t)rank});
}

static int distance_to(const struct weft_backlog *backlog, int rank)
{
    return (rank - backlog->params.rank + backlog->params.nranks) % backlog->params.nranks;
}

/*
 * A round sends one put to each of several peers. Takes tickets until a peer would have two, and
 * sorts them so that the peer that follows us most closely in rank goes first.
 */
static void start_round(struct weft_backlog *backlog, enum weft_put_priority priority)
{
    struct order *order = &backlog->orders[priority];

    while (order->tickets.count > 0 && order->in_round < MOST_IN_ROUND) {
        int rank = (int)weft_put_queue_at(&order->tickets, 0)->tag, at = order->in_round;

        if (backlog->peers[rank].in_round[priority])
            return;
        weft_put_queue_pop(&order->tickets);
        backlog->peers[rank].in_round[priority] = true;
        for (; at > 0 && distance_to(backlog, order->round[at - 1]) < distance_to(backlog, rank);
             at--)
            order->round[at] = order->round[at - 1];
        order->round[at] = rank;
        order->in_round++;
    }
}

static bool has_waiting(const struct order *order)
{
    return order->in_round > 0 || order->tickets.count > 0;
}

static bool send_next(struct weft_backlog *backlog, enum weft_put_priority priority)
{
    struct order *order = &backlog->orders[priority];

    if (order->in_round == 0)
        start_round(backlog, priority);
    int rank = order->round[--order->in_round];
    struct peer *peer = &backlog->peers[rank];

    peer->in_round[priority] = false;
    if (peer->is_lost)
        return true;
    struct weft_net_put put = weft_put_queue_pop(&peer->waiting[priority]);
    return send_put(backlog, rank, &put);
}

/* Returns how many bytes the sockets have taken from the carrier since the last call. */
static uint64_t refresh_all_queued(struct weft_backlog *backlog)
{
    uint64_t before = backlog->queued_bytes;

    for (struct peer *peer = TAILQ_FIRST(&backlog->queued), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, queued_entry);
        refresh_queued(backlog, peer, peer->queued_bytes);
    }
    return before - backlog->queued_bytes;
}

/* Updates the measured speed, and returns how many bytes the carrier may now have queued. */
static uint64_t measure(struct weft_backlog *backlog, int64_t now, int64_t period)
{
    bool was_busy = backlog->queued_bytes > 0;
    uint64_t taken = refresh_all_queued(backlog);

    if (taken > 0 || !was_busy)
        backlog->moved_at = now;
    backlog->unopposed_bytes =
        backlog->queued_bytes || !was_busy
            ? 0
            : weft_min(backlog->unopposed_bytes + taken, MOST_FOR_SLOW_PROXY);
    backlog->period_bytes += taken;
    backlog->period_ns += was_busy ? now - backlog->stepped_at : 0;
    backlog->stepped_at = now;
    /* Sockets take bytes in bursts, so the mean is taken over 16 periods. */
    if (backlog->period_ns >= 16 * period) {
        backlog->last_period_bytes =
            backlog->period_bytes * (uint64_t)period / (uint64_t)backlog->period_ns;
        backlog->period_bytes = 0;
        backlog->period_ns = 0;
    }
    return weft_max(backlog->params.least_queued,
                    weft_max(backlog->last_period_bytes, backlog->unopposed_bytes));
}

static void stall_queued_peers(struct weft_backlog *backlog)
{
    struct peer *peer = NULL;

    TAILQ_FOREACH(peer, &backlog->queued, queued_entry)
    peer->is_stalled = true;
    backlog->queued_bytes = 0;
}

int64_t weft_backlog_step(struct weft_backlog *backlog, int64_t now, int64_t round_trip)
{
    uint64_t limit = measure(backlog, now, QUEUE_NS + round_trip);
    bool waits = false;

    if (now - backlog->moved_at >= WEFT_BACKLOG_STALL_NS) {
        stall_queued_peers(backlog);
        backlog->moved_at = now;
    }
    for (int priority = 0; priority < WEFT_PUT_PRIORITIES; priority++) {
        while (has_waiting(&backlog->orders[priority]) && backlog->queued_bytes < limit)
            if (!send_next(backlog, priority))
                return 0;
        waits |= has_waiting(&backlog->orders[priority]);
    }
    return waits ? backlog->moved_at + WEFT_BACKLOG_STALL_NS : WEFT_BACKLOG_NEVER;
}

struct weft_net_put weft_backlog_delivered(struct weft_backlog *backlog, int rank)
{
    struct peer *peer = &backlog->peers[rank];

    if (peer->sent.count == 0)
        return (struct weft_net_put){0};
    struct weft_net_put put = weft_put_queue_pop(&peer->sent);

    backlog->undelivered--;
    if (peer->sent.count == 0)
        TAILQ_REMOVE(&backlog->unconfirmed, peer, unconfirmed_entry);
    return put;
}

void weft_backlog_lose(struct weft_backlog *backlog, int rank)
{
    struct peer *peer = &backlog->peers[rank];

    set_queued(backlog, peer, 0);
    while (peer->sent.count > 0)
        weft_backlog_delivered(backlog, rank);
    for (int priority = 0; priority < WEFT_PUT_PRIORITIES; priority++)
        while (peer->waiting[priority].count > 0)
            backlog->undelivered -= weft_put_queue_pop(&peer->waiting[priority]).confirm;
    clear_peer(peer);
    peer->is_lost = true;
}

bool weft_backlog_is_empty(const struct weft_backlog *backlog)
{
    return backlog->undelivered == 0;
}

bool weft_backlog_find_late(struct weft_backlog *backlog, int *rank, uint32_t *tag)
{
    const struct peer *peer = TAILQ_FIRST(&backlog->unconfirmed);

    if (peer) {
        *rank = (int)(peer - backlog->peers);
        *tag = weft_put_queue_at(&peer->sent, 0)->tag;
    }
    return peer;
}

bool weft_backlog_request_acks(struct weft_backlog *backlog, const struct weft_net_put *ack_request)
{
    struct peer *peer = NULL;

    TAILQ_FOREACH(peer, &backlog->unconfirmed, unconfirmed_entry)
    {
        if (!weft_put_queue_at(&peer->sent, peer->sent.count - 1)->lazy_confirm)
            continue;
        backlog->undelivered++;
        if (!send_put(backlog, (int)(peer - backlog->peers), ack_request))
            return false;
    }
    return true;
}
