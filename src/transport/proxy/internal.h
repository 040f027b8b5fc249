/*
 * What the proxy's files share. send.c turns the executor's requests into puts, receive.c turns the
 * peers' puts into flags, and proxy.c is the thread that runs both.
 */
#ifndef WEFT_TRANSPORT_PROXY_INTERNAL_H
#define WEFT_TRANSPORT_PROXY_INTERNAL_H

#include "base/futex.h"
#include "transport/proxy/buffer_access.h"

/* What a put between two proxies means. Only the two kinds of slice carry bytes. */
enum weft_put_kind {
    WEFT_PUT_SLICE,
    WEFT_PUT_CREDIT,
    /* For the pool: a slice in a leased slot, a request for a slot, and its grant. */
    WEFT_PUT_POOLED_SLICE,
    WEFT_PUT_ASK,
    WEFT_PUT_ANSWER,
    WEFT_PUT_ACK_REQUEST, /* makes the peer confirm earlier slices that had `lazy_confirm` */
    WEFT_PUT_OFFER,       /* 15 bits of the offer of a registered receive buffer */
    WEFT_PUT_ANNOUNCE,    /* for gates: `mark` has a count of calls, and above it their kind */
};

/* The fields of a put's tag. */
struct weft_tag {
    uint32_t protocol, lane;
    enum weft_put_kind kind;
    /*
     * The low bits of a slice's mark, or the slot that an ANSWER grants. An LL slice has its mark
     * in its data's flags, and gives its length in bytes here.
     */
    uint32_t mark;
};

/* Added to a tag's lane if the slice went straight to the receiver's buffer, not to a slot. */
#define WEFT_TAG_LANE_IN_BUFFER (WEFT_MAX_REMOTE_LANES / 2)

/* A tag has the protocol in bits 0-1, the lane in 2-7, the kind in 8-10 and the mark in 11-29. */
static inline uint32_t weft_tag_pack(struct weft_tag tag)
{
    return tag.protocol | tag.lane << 2 | (uint32_t)tag.kind << 8 | tag.mark << 11;
}

static inline struct weft_tag weft_tag_unpack(uint32_t bits)
{
    return (struct weft_tag){.protocol = bits % 4,
                             .lane = (bits >> 2) % WEFT_MAX_REMOTE_LANES,
                             .kind = bits >> 8 & 7,
                             .mark = bits >> 11};
}

/*
 * The high bits of a mark do not fit in a slice's tag. They go ahead of the slice, in an empty put
 * whose tag has this flag, unless the last slice to that peer had the same.
 */
#define WEFT_TAG_IS_HIGH_MARK (UINT32_C(1) << 30)

static inline uint32_t weft_tag_for_high_mark(uint64_t mark)
{
    return WEFT_TAG_IS_HIGH_MARK | weft_mark_high(mark);
}

static inline void weft_proxy_wake_executor(const struct weft_proxy *proxy)
{
    if (!proxy->remote.device)
        weft_futex_wake(&proxy->host_flags->asleep);
}

static inline void weft_proxy_fail(struct weft_proxy *proxy)
{
    uint32_t none = WEFT_OK;

    __atomic_compare_exchange_n(&proxy->host_flags->fault, &none, WEFT_ERR_REMOTE, false,
                                __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    weft_proxy_wake_executor(proxy);
}

static inline bool weft_proxy_has_pool(const struct weft_proxy *proxy,
                                       const struct weft_remote_link *link)
{
    return proxy->pool && link->protocol == WEFT_PROTOCOL_P2P;
}

static inline struct weft_pool_lane weft_proxy_pool_lane(const struct weft_remote_link *link,
                                                         uint32_t lane)
{
    return (struct weft_pool_lane){.peer = link->peer, .lane = lane};
}

/*
 * Tells the executor which slot a pooled slice has. The release pairs with a sending executor's
 * acquire of `slot_meta`. A receiving one acquires the FIFO's `filled` count instead.
 */
static inline void weft_proxy_store_placement(struct weft_fifo_flags *flags,
                                              struct weft_placement placement)
{
    __atomic_store_n(&flags->slot_meta[weft_slot_index(WEFT_MAX_DEPTH, placement.count)],
                     weft_placement_meta(placement), __ATOMIC_RELEASE);
}

/* gates.c. These send our count of large calls to a peer's gate, and take a peer's if valid. */
void weft_proxy_announce(struct weft_proxy *proxy, struct weft_proxy_request request);
bool weft_proxy_take_announcement(struct weft_proxy *proxy, const struct weft_remote_link *link,
                                  struct weft_tag tag);

/* receive.c. The network calls this for each of its events. `context` is the proxy. */
void weft_proxy_on_event(void *context, weft_net_event event, int peer, uint32_t tag);

/* send.c. Acts on the executor's new requests, and returns whether there were any. */
bool weft_proxy_serve_requests(struct weft_proxy *proxy);

/* Call when an LL slice has ARRIVED. Sends its credit if the kernel has read it already. */
void weft_proxy_count_ll_slice(struct weft_proxy *proxy, const struct weft_remote_link *link,
                               uint32_t lane);

/* Sends waiting slices and credits whose time has come. Returns when more are due, or INT64_MAX. */
int64_t weft_proxy_send_due(struct weft_proxy *proxy, int64_t now);

/* Tells the executor that all its slices are delivered, or else which peer it is waiting for. */
void weft_proxy_report_delivery(struct weft_proxy *proxy);

/* The backlog calls this when a put's turn has come. `context` is the proxy. */
void weft_proxy_send_put(void *context, int peer, const struct weft_net_put *put);

/* The pool calls this to have a slot asked for, granted or used. `context` is the proxy. */
void weft_proxy_act_for_pool(void *context, const struct weft_pool_action *action);

#endif
