/* Turns the executor's requests into puts: slices, credits, and requests for acknowledgements. */
#include "transport/proxy/internal.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "format/multihost.h"
#include "transport/proxy/receive_offers.h"

/*
 * How long a credit may wait for a slice to travel with, which the next call usually brings. Alone
 * it costs as much as a small slice. A stream wait may need every credit, so it gets them sooner.
 */
#define DEFER_CREDITS_NS 2000000
#define DEFER_STREAM_CREDITS_NS 100000

#define MOST_PROMPT_SLICES 64

/* Credits for slices this large are seldom deferred, since the peer would soon be waiting. */
#define PROMPT_CREDIT_BYTES (16 * WEFT_KIB)

static void check_memory(struct weft_proxy *proxy, bool sufficed)
{
    if (sufficed)
        return;
    weft_log_error(proxy->remote.rank, "out of memory for the slices that go to other hosts");
    weft_proxy_fail(proxy);
}

void weft_proxy_act_for_pool(void *context, const struct weft_pool_action *action)
{
    struct weft_proxy *proxy = context;
    struct weft_remote_links *remote = &proxy->remote;
    struct weft_pool_lane lane = action->lane;
    const struct weft_remote_link *link =
        &remote->links[remote->peers[lane.peer].links[WEFT_PROTOCOL_P2P]];
    struct weft_tag tag = {.protocol = WEFT_PROTOCOL_P2P,
                           .lane = lane.lane,
                           .kind = action->verb == WEFT_POOL_ASK ? WEFT_PUT_ASK : WEFT_PUT_ANSWER,
                           .mark = action->slot};

    struct weft_net_put put = {.tag = weft_tag_pack(tag)};

    /* An ASK must stay in order with our slices, and an ANSWER with our credits. */
    if (action->verb == WEFT_POOL_ASK) {
        check_memory(proxy, weft_backlog_add(proxy->backlog, lane.peer, WEFT_PUT_LATER, &put));
        return;
    }
    if (action->verb == WEFT_POOL_ANSWER) {
        weft_net_put(proxy->net, lane.peer, &put);
        return;
    }
    weft_proxy_store_placement(
        weft_remote_out_flags(remote, remote->flags.base, link) + lane.lane,
        weft_remote_placement(remote, link, lane.lane, action->count, action->slot, true));
    weft_proxy_wake_executor(proxy);
}

/*
 * Spins until every LL word of the slot has its flag. The kernel stored them before its request,
 * with no fence, so they are already on their way.
 */
static void await_flags(const struct weft_proxy *proxy, const char *slot, uint32_t bytes,
                        uint64_t mark, uint32_t count)
{
    const uint64_t *words = (const uint64_t *)slot;
    uint32_t flags[2] = {weft_ll_flag(mark, count),
                         weft_ll_flag(mark, count) ^ weft_ll_flag_xor(mark)};

    /* The acquires keep the carrier's reads of the slot from moving ahead of these loads. */
    for (size_t i = 0; i < bytes / sizeof *words && !atomic_load(&proxy->stopping);)
        i += __atomic_load_n(&words[i], __ATOMIC_ACQUIRE) >> 32 == flags[i % 2];
}

/* Clears the slice's `slot_meta`. If it has pool slots, aims the put at them and returns true. */
static bool use_lease(struct weft_proxy *proxy, const struct weft_remote_link *link, uint32_t lane,
                      uint32_t count, struct weft_net_put *put)
{
    struct weft_pool_put slots = weft_pool_filled(proxy->pool, weft_proxy_pool_lane(link, lane));

    weft_proxy_store_placement(
        weft_remote_out_flags(&proxy->remote, proxy->remote.flags.base, link) + lane,
        (struct weft_placement){.count = (uint16_t)count});
    put->pooled = slots.to != WEFT_POOL_FIXED;
    if (put->pooled) {
        put->from = (size_t)slots.from * WEFT_POOL_SLOT_BYTES;
        put->at = (size_t)slots.to * WEFT_POOL_SLOT_BYTES;
    }
    return put->pooled;
}

/*
 * Whether to have the next slice confirmed at once. That is so if the GPU has lately waited for
 * deliveries, on host memory, where every call waits, and with an adapter, which confirms for free.
 */
static bool wants_prompt_confirm(struct weft_proxy *proxy)
{
    bool is_prompt =
        proxy->prompt_slices > 0 || !proxy->remote.device || weft_net_is_rdma(proxy->net);

    proxy->slices_since_wait += proxy->slices_since_wait < MOST_PROMPT_SLICES;
    proxy->prompt_slices -= proxy->prompt_slices > 0;
    return is_prompt;
}

static bool goes_down(const struct weft_remote_link *link, uint32_t lane)
{
    return link->protocol != WEFT_PROTOCOL_P2P &&
           lane / (link->lanes / WEFT_FIFO_KINDS) == WEFT_FIFO_DOWN;
}

/* Aims the put at the slice's bytes in a registered buffer. False if it must not be sent. */
static bool use_buffer(struct weft_proxy *proxy, const struct weft_remote_link *link,
                       uint64_t place, struct weft_net_put *put)
{
    if (!weft_proxy_begin_access(proxy, link->peer))
        return false;
    put->source = weft_net_buffers_region(&proxy->buffers, place);
    put->from = place % WEFT_PLACE_OFFSET_LIMIT;
    put->is_slice = true;
    proxy->zcopy_sent += put->bytes;
    return true;
}

/* Sends a FIFO's next slice. Its outgoing flags' `filled` counts the slices that we have sent. */
static void put_slice(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    struct weft_remote_links *remote = &proxy->remote;
    const struct weft_remote_link *link = &remote->links[request.remote];
    struct weft_fifo_flags *out =
        weft_remote_out_flags(remote, remote->flags.base, link) + request.lane;
    uint32_t count = out->filled++;
    size_t at = link->slots_at + weft_slot_at(link->depth, link->slot_bytes, request.lane, count);
    bool ll = link->protocol == WEFT_PROTOCOL_LL;
    struct weft_tag tag = {.protocol = link->protocol,
                           .lane = request.lane,
                           .mark = ll ? request.bytes : weft_mark_low(request.mark)};
    struct weft_net_put put = {.at = at,
                               .bytes = request.bytes,
                               .user_data = ll ? 0 : weft_tag_for_high_mark(request.mark),
                               .confirm = true};

    if (request.kind == WEFT_REQUEST_LL)
        await_flags(proxy, remote->outbox.base + remote->peers[link->peer].range.at + at,
                    request.bytes, request.mark, count);
    if (weft_proxy_has_pool(proxy, link) && use_lease(proxy, link, request.lane, count, &put))
        tag.kind = WEFT_PUT_POOLED_SLICE;
    /* An empty slice may lie beyond the end of its buffer. */
    uint64_t source = request.kind == WEFT_REQUEST_ZCOPY && request.bytes > 0
                          ? out->sources[weft_slot_index(link->depth, count)]
                          : 0;

    if (source && !use_buffer(proxy, link, source & ~WEFT_SOURCE_IS_FIRST, &put))
        return;
    if (link->protocol == WEFT_PROTOCOL_P2P && (source || proxy->offers))
        weft_offers_use(proxy, request, source, &put);
    tag.lane += put.key ? WEFT_TAG_LANE_IN_BUFFER : 0;
    put.tag = weft_tag_pack(tag);
    put.lazy_confirm = !wants_prompt_confirm(proxy) && !put.pooled;
    check_memory(proxy, weft_backlog_add(
                            proxy->backlog, link->peer,
                            goes_down(link, request.lane) ? WEFT_PUT_FIRST : WEFT_PUT_LATER, &put));
}

/* Sends a mark's high bits ahead if they changed: only now, since the backlog reorders slices. */
void weft_proxy_send_put(void *context, int peer, const struct weft_net_put *put)
{
    struct weft_proxy *proxy = context;
    struct weft_remote_peer *to = &proxy->remote.peers[peer];
    uint32_t *mark_sent = &to->mark_sent;

    weft_meter_send(&proxy->meter, put->bytes);
    if (put->user_data && put->user_data != *mark_sent) {
        *mark_sent = put->user_data;
        weft_net_put(proxy->net, peer, &(struct weft_net_put){.tag = put->user_data});
    }
    if (!to->rail_outbox || put->source || put->bytes == 0) {
        weft_net_put(proxy->net, peer, put);
        return;
    }
    struct weft_net_put forwarded = *put;

    forwarded.source = to->rail_outbox->registered;
    forwarded.from = put->pooled ? put->from : to->out_at + put->at;
    weft_net_put(proxy->net, peer, &forwarded);
}

static void put_credit(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_link *link = &proxy->remote.links[request.remote];
    struct weft_tag tag = {
        .protocol = link->protocol, .lane = request.lane, .kind = WEFT_PUT_CREDIT};

    weft_net_put(proxy->net, link->peer,
                 &(struct weft_net_put){.tag = weft_tag_pack(tag),
                                        .overtakes = !weft_proxy_has_pool(proxy, link)});
}

/* Sends the deferred credits for `peer`, or all if that is negative. Returns whether any were. */
static bool send_deferred_credits(struct weft_proxy *proxy, int peer)
{
    uint32_t before = proxy->deferred_count;

    for (uint32_t i = before; i-- > 0;)
        if (peer < 0 || proxy->remote.links[proxy->deferred[i].remote].peer == peer) {
            put_credit(proxy, proxy->deferred[i]);
            proxy->deferred[i] = proxy->deferred[--proxy->deferred_count];
        }
    return proxy->deferred_count < before;
}

/*
 * Under half of a FIFO's credits may be deferred. A large slice's may only on TCP, where messages
 * are costly, and only if the peer has many other FIFOs to fill and uses no stream waits.
 */
static bool may_defer(const struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_link *link = &proxy->remote.links[request.remote];
    bool has_others = link->lanes >= WEFT_MAX_MULTIHOST_LANES && !proxy->peers_stream &&
                      !weft_net_is_rdma(proxy->net);
    uint32_t lacking = 1;

    for (uint32_t i = 0; i < proxy->deferred_count; i++)
        lacking +=
            proxy->deferred[i].remote == request.remote && proxy->deferred[i].lane == request.lane;
    return (request.bytes < PROMPT_CREDIT_BYTES || has_others) &&
           proxy->deferred_count < WEFT_PROXY_DEFERRED_CREDITS && 2 * lacking < link->depth;
}

static void put_or_defer(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_link *link = &proxy->remote.links[request.remote];
    bool is_credit =
        request.kind == WEFT_REQUEST_CREDIT || request.kind == WEFT_REQUEST_LAST_CREDIT;
    bool urgent = is_credit && weft_proxy_has_pool(proxy, link) &&
                  weft_pool_read(proxy->pool, weft_proxy_pool_lane(link, request.lane));

    if (is_credit && !urgent && may_defer(proxy, request)) {
        if (proxy->deferred_count == 0)
            proxy->deferred_since = weft_now_ns();
        proxy->deferred[proxy->deferred_count++] = request;
        return;
    }
    send_deferred_credits(proxy, link->peer);
    (is_credit ? put_credit : put_slice)(proxy, request);
}

void weft_proxy_count_ll_slice(struct weft_proxy *proxy, const struct weft_remote_link *link,
                               uint32_t lane)
{
    if (proxy->uncredited[link->first_fifo + lane]++ < 0)
        put_or_defer(proxy,
                     (struct weft_proxy_request){.remote = (uint32_t)(link - proxy->remote.links),
                                                 .lane = lane,
                                                 .kind = WEFT_REQUEST_CREDIT});
}

static void serve(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_link *link = &proxy->remote.links[request.remote];

    if (request.kind == WEFT_REQUEST_ANNOUNCE) {
        send_deferred_credits(proxy, link->peer);
        weft_proxy_announce(proxy, request);
        return;
    }
    if (request.kind == WEFT_REQUEST_BEGIN) {
        send_deferred_credits(proxy, link->peer);
        (weft_request_receives(request) ? weft_pool_begin_receive : weft_pool_begin_send)(
            proxy->pool, weft_proxy_pool_lane(link, request.lane), weft_request_chunks(request));
        return;
    }
    if (request.kind == WEFT_REQUEST_OFFER) {
        weft_offers_open(proxy, request);
        return;
    }
    if (request.kind == WEFT_REQUEST_LAST_CREDIT)
        weft_offers_close(proxy, request);
    /*
     * A kernel can read an LL slice that an adapter has written, before it has ARRIVED. A failover
     * would send that slice again, so its credit, which frees both of its slots, has to wait.
     */
    if (request.kind == WEFT_REQUEST_CREDIT && link->protocol == WEFT_PROTOCOL_LL &&
        proxy->uncredited[link->first_fifo + request.lane]-- <= 0)
        return;
    put_or_defer(proxy, request);
}

bool weft_proxy_serve_requests(struct weft_proxy *proxy)
{
    struct weft_request_words *requests =
        weft_remote_requests(&proxy->remote, proxy->remote.flags.base);
    uint32_t first = proxy->head;

    for (;; proxy->head++) {
        struct weft_request_words *place = &requests[proxy->head & proxy->remote.queue_mask];
        /* Pairs with the executor's release of the request: the slice is then visible. */
        struct weft_request_words words = {.what = __atomic_load_n(&place->what, __ATOMIC_ACQUIRE)};

        words.mark = __atomic_load_n(&place->mark, __ATOMIC_RELAXED);
        if (words.what == 0 || words.mark == 0)
            return proxy->head != first;
        __atomic_store_n(&place->what, 0, __ATOMIC_RELAXED);
        __atomic_store_n(&place->mark, 0, __ATOMIC_RELAXED);
        serve(proxy, weft_request_unpack(words));
    }
}

/* If a kernel waits for deliveries, asks the peers to acknowledge any lazily confirmed slices. */
static void request_wanted_acks(struct weft_proxy *proxy)
{
    const struct weft_delivery *delivery = &proxy->host_flags->delivery;
    uint32_t wanted = __atomic_load_n(&delivery->wanted, __ATOMIC_RELAXED);
    struct weft_net_put ack_request = {
        .tag = weft_tag_pack((struct weft_tag){.kind = WEFT_PUT_ACK_REQUEST}), .confirm = true};

    if (wanted != proxy->wanted) {
        proxy->prompt_slices = (uint32_t)weft_min(
            proxy->prompt_slices + 2 * proxy->slices_since_wait, MOST_PROMPT_SLICES);
        proxy->slices_since_wait = 0;
        proxy->wanted = wanted;
    }
    if (proxy->remote.device && !weft_count_reached(delivery->delivered, wanted))
        check_memory(proxy, weft_backlog_request_acks(proxy->backlog, &ack_request));
}

void weft_proxy_report_delivery(struct weft_proxy *proxy)
{
    struct weft_delivery *delivery = &proxy->host_flags->delivery;
    uint32_t bits = 0;
    int peer = 0;

    if (weft_backlog_is_empty(proxy->backlog) && delivery->delivered != proxy->head) {
        /* Pairs with the host executor's acquire: it may then reuse or deregister its buffers. */
        __atomic_store_n(&delivery->delivered, proxy->head, __ATOMIC_RELEASE);
        weft_proxy_wake_executor(proxy);
    }
    if (!weft_backlog_find_late(proxy->backlog, &peer, &bits) ||
        weft_tag_unpack(bits).kind == WEFT_PUT_ACK_REQUEST)
        return;
    uint32_t protocol = weft_tag_unpack(bits).protocol;
    uint32_t late = weft_delivery_late(
        proxy->remote.links[proxy->remote.peers[peer].links[protocol]].own_doorbell,
        protocol == WEFT_PROTOCOL_P2P ? WEFT_AWAITS_RECEIVE : WEFT_AWAITS_COLLECTIVE);

    if (delivery->late != late)
        __atomic_store_n(&delivery->late, late, __ATOMIC_RELAXED);
}

int64_t weft_proxy_send_due(struct weft_proxy *proxy, int64_t now)
{
    int64_t credits_due =
        proxy->deferred_since + (proxy->peers_stream ? DEFER_STREAM_CREDITS_NS : DEFER_CREDITS_NS);
    int64_t access_due = weft_proxy_check_access(proxy, now);
    int64_t pool_due = proxy->pool ? weft_pool_step(proxy->pool, now) : INT64_MAX;
    int64_t backlog_due = weft_backlog_step(proxy->backlog, now, weft_net_round_trip(proxy->net));

    check_memory(proxy, backlog_due != 0);
    request_wanted_acks(proxy);
    if (now >= credits_due)
        send_deferred_credits(proxy, -1);
    return (int64_t)weft_min(weft_min(weft_min(pool_due, backlog_due), access_due),
                             proxy->deferred_count ? credits_due : INT64_MAX);
}
