/* Turns the network's events into the flags and doorbells that the executor waits on. */
#include "transport/proxy/internal.h"

#include "base/sizes.h"
#include "format/p2p_zcopy.h"
#include "transport/proxy/receive_offers.h"

/* Only the proxy writes a remote link's counters. The release pairs with the executor's acquire. */
static uint32_t raise_count(uint32_t *counter)
{
    uint32_t count = __atomic_load_n(counter, __ATOMIC_RELAXED) + 1;

    __atomic_store_n(counter, count, __ATOMIC_RELEASE);
    return count;
}

/* Copies an LL slice from where TCP wrote it to where the kernel polls, a whole word at a time. */
static void bounce(const struct weft_remote_links *remote, const struct weft_remote_link *link,
                   size_t slot_at, uint32_t bytes)
{
    char *slot = remote->inbox.base + remote->peers[link->peer].range.at + slot_at;
    const uint64_t *landed = (const uint64_t *)(slot + link->slots_at);
    uint64_t *polled = (uint64_t *)(slot + link->polled_at);

    for (size_t i = 0; i < weft_min(bytes, link->slot_bytes) / sizeof *polled; i++)
        __atomic_store_n(&polled[i], landed[i], __ATOMIC_RELAXED);
}

static void arrive(struct weft_proxy *proxy, const struct weft_remote_link *link,
                   struct weft_tag tag, bool in_buffer)
{
    struct weft_remote_links *remote = &proxy->remote;
    uint64_t mark =
        (uint64_t)remote->peers[link->peer].mark_received << WEFT_MARK_LOW_BITS | tag.mark;
    struct weft_fifo_flags *in = weft_remote_in_flags(remote->flags.base, link) + tag.lane;
    struct weft_fifo_flags *out =
        weft_remote_out_flags(remote, remote->flags.base, link) + tag.lane;
    bool is_credit = tag.kind == WEFT_PUT_CREDIT;

    if (!is_credit && link->bounces)
        bounce(remote, link, weft_slot_at(link->depth, link->slot_bytes, tag.lane, in->filled),
               tag.mark);
    else if (!is_credit)
        __atomic_store_n(&in->marks[weft_slot_index(link->depth, in->filled)],
                         weft_p2p_mark_of_slice(mark, in_buffer), __ATOMIC_RELAXED);
    uint32_t count = raise_count(is_credit ? &in->freed : &in->filled);

    if (!is_credit && link->protocol == WEFT_PROTOCOL_LL)
        weft_proxy_count_ll_slice(proxy, link, tag.lane);
    if (!remote->device)
        return;
    /*
     * Pairs with the fence of the kernel that arms a doorbell: we see the count that the stream
     * waits for, or that kernel sees the new count.
     */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (count ==
        __atomic_load_n(is_credit ? &out->wants_freed : &out->wants_filled, __ATOMIC_RELAXED)) {
        __atomic_store_n(&proxy->host_flags->doorbells[link->own_doorbell], 1, __ATOMIC_RELAXED);
        __atomic_store_n(&proxy->host_flags->any_doorbell, 1, __ATOMIC_RELAXED);
    }
}

/* Passes a peer's put on to the pool. Returns false if the put breaks the pool's protocol. */
static bool update_pool(struct weft_proxy *proxy, const struct weft_remote_link *link,
                        struct weft_tag tag)
{
    struct weft_fifo_flags *in = weft_remote_in_flags(proxy->remote.flags.base, link) + tag.lane;
    struct weft_pool_lane lane = weft_proxy_pool_lane(link, tag.lane);
    uint32_t slot = WEFT_POOL_FIXED;

    switch (tag.kind) {
    case WEFT_PUT_SLICE:
    case WEFT_PUT_POOLED_SLICE:
        if (!weft_pool_arrived(proxy->pool, lane, tag.kind == WEFT_PUT_POOLED_SLICE, &slot))
            return false;
        weft_proxy_store_placement(
            in, weft_remote_placement(&proxy->remote, link, tag.lane, in->filled, slot, false));
        return true;
    case WEFT_PUT_CREDIT:
        return weft_pool_credited(proxy->pool, lane, 1);
    case WEFT_PUT_ASK:
        return weft_pool_asked(proxy->pool, lane);
    case WEFT_PUT_ANSWER:
        return weft_pool_answered(proxy->pool, lane, tag.mark);
    case WEFT_PUT_OFFER:
    case WEFT_PUT_ACK_REQUEST:
    case WEFT_PUT_ANNOUNCE:
        break;
    }
    return false;
}

static void report_to_client(const struct weft_proxy *proxy, weft_net_event event, int peer,
                             uint32_t tag)
{
    if (proxy->client)
        proxy->client->on_event(proxy->client->context, event, peer, tag >> 2);
}

/* Acts on a put for a gate or for the pool. Returns false if the link may not carry that put. */
static bool accept_put(struct weft_proxy *proxy, const struct weft_remote_link *link,
                       struct weft_tag tag)
{
    if (tag.kind == WEFT_PUT_ANNOUNCE)
        return weft_proxy_take_announcement(proxy, link, tag);
    return weft_proxy_has_pool(proxy, link) ? update_pool(proxy, link, tag)
                                            : tag.kind <= WEFT_PUT_CREDIT;
}

static void take_delivery(struct weft_proxy *proxy, int peer)
{
    struct weft_net_put put = weft_backlog_delivered(proxy->backlog, peer);

    weft_meter_deliver(&proxy->meter, put.bytes, weft_backlog_is_empty(proxy->backlog));
    if (put.source)
        weft_proxy_end_access(proxy, peer, 1);
}

static void take_put(struct weft_proxy *proxy, weft_net_event event, int peer, struct weft_tag tag)
{
    uint32_t number = proxy->remote.peers[peer].links[tag.protocol];
    const struct weft_remote_link *link = &proxy->remote.links[number];
    bool in_buffer = tag.protocol == WEFT_PROTOCOL_P2P && tag.lane >= WEFT_TAG_LANE_IN_BUFFER;

    tag.lane -= in_buffer ? WEFT_TAG_LANE_IN_BUFFER : 0;
    if (event == WEFT_NET_DELIVERED)
        take_delivery(proxy, peer);
    if (tag.kind == WEFT_PUT_ACK_REQUEST)
        return;
    if (number == 0 || tag.lane >= link->lanes) {
        weft_log_error(proxy->remote.rank, "rank %d sent to a mailbox that does not exist", peer);
        weft_proxy_fail(proxy);
    } else if (event == WEFT_NET_DELIVERED) {
        if (weft_proxy_has_pool(proxy, link))
            weft_pool_delivered(proxy->pool, weft_proxy_pool_lane(link, tag.lane));
    } else if (tag.kind == WEFT_PUT_OFFER) {
        weft_offers_take(proxy, link, tag.lane, tag.mark);
    } else if ((in_buffer && !weft_offers_admit(proxy, link, tag.lane)) ||
               !accept_put(proxy, link, tag)) {
        weft_log_error(proxy->remote.rank,
                       "rank %d sent what it may not; load the same Weft in every process", peer);
        weft_proxy_fail(proxy);
    } else if (tag.kind < WEFT_PUT_ASK) {
        arrive(proxy, link, tag, in_buffer);
    }
}

void weft_proxy_on_event(void *context, weft_net_event event, int peer, uint32_t tag)
{
    struct weft_proxy *proxy = context;

    if (tag % 4 == WEFT_PROXY_CLIENT_PROTOCOL && !(tag & WEFT_TAG_IS_HIGH_MARK)) {
        report_to_client(proxy, event, peer, tag);
        return;
    }
    switch (event) {
    case WEFT_NET_CONNECTED:
        if (proxy->remote.peers[peer].links[WEFT_PROTOCOL_SIMPLE])
            atomic_fetch_sub(&proxy->unconnected, 1);
        return;
    case WEFT_NET_DELIVERED:
        take_put(proxy, event, peer, weft_tag_unpack(tag));
        return;
    case WEFT_NET_ARRIVED:
        if (tag & WEFT_TAG_IS_HIGH_MARK) {
            proxy->remote.peers[peer].mark_received = tag & ~WEFT_TAG_IS_HIGH_MARK;
            return;
        }
        take_put(proxy, event, peer, weft_tag_unpack(tag));
        break;
    case WEFT_NET_CLOSED:
        proxy->remote.peers[peer].closed = true;
        weft_proxy_end_access(proxy, peer, UINT32_MAX);
        report_to_client(proxy, event, peer, 0);
        if (proxy->pool)
            weft_pool_lose(proxy->pool, peer);
        /* The peer needs our puts no more, and may have left before it confirmed them. */
        weft_backlog_lose(proxy->backlog, peer);
        if (atomic_load(&proxy->unconnected) == 0)
            break;
        weft_log_error(proxy->remote.rank, "rank %d hung up during init", peer);
        /* fall through */
    case WEFT_NET_FAILED:
        weft_proxy_fail(proxy);
        return;
    }
    weft_proxy_wake_executor(proxy);
}
