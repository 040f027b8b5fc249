#include "transport/proxy/receive_offers.h"

#include "transport/proxy/internal.h"

#include <stdlib.h>

/* An offer travels in parts. A tag's mark holds one, and above it the part's index or LAST_PART. */
#define PART_BITS 15
#define PART_MASK ((UINT64_C(1) << PART_BITS) - 1)
#define FIELD_PARTS 5
#define LAST_PART (FIELD_COUNT * FIELD_PARTS)

enum field { KEY, AT, MARK, FIELD_COUNT };

_Static_assert((LAST_PART + 1) << PART_BITS <= 1 << WEFT_MARK_LOW_BITS, "a part fits in a tag");

struct offer {
    uint64_t of[FIELD_COUNT];
};

/* The offers of receive buffers on one lane, to and from one peer. */
struct weft_lane_offers {
    struct offer theirs;   /* the peer's offer to us; its KEY is 0 if there is none */
    uint64_t first_source; /* the place of the first slice of our latest zero-copy send, or 0 */
    uint64_t first_mark;
    bool is_open; /* the peer may still write to the buffer that we offered */
    /* In lane 0 only: the fields as we have last sent them to the peer, and had them from it. */
    struct offer sent, received;
};

/* A link's offers, allocated on first use as most ranks make none. NULL if there is no memory. */
static struct weft_lane_offers *lanes_of(struct weft_proxy *proxy,
                                         const struct weft_remote_link *link)
{
    if (!proxy->offers && !proxy->lacks_offers)
        proxy->offers = calloc(proxy->remote.fifo_count, sizeof *proxy->offers);
    /* Never try again: parts of offers have been lost, so later ones could not be assembled. */
    proxy->lacks_offers = !proxy->offers;
    return proxy->offers ? proxy->offers + link->first_fifo : NULL;
}

static void send_part(struct weft_proxy *proxy, int peer, uint32_t lane, uint32_t index,
                      uint64_t value)
{
    struct weft_tag tag = {.protocol = WEFT_PROTOCOL_P2P,
                           .lane = lane,
                           .kind = WEFT_PUT_OFFER,
                           .mark = index << PART_BITS | (uint32_t)(value & PART_MASK)};

    weft_net_put(proxy->net, peer,
                 &(struct weft_net_put){.tag = weft_tag_pack(tag), .overtakes = true});
}

/*
 * The executor may by now have replaced the buffer's place with that of its next receive. That is
 * harmless: the sender has then sent all slices of this receive, and never uses the offer.
 */
void weft_offers_open(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_links *remote = &proxy->remote;
    const struct weft_remote_link *link = &remote->links[request.remote];
    struct weft_lane_offers *lanes = lanes_of(proxy, link);

    if (!lanes || !weft_proxy_begin_access(proxy, link->peer))
        return;
    uint64_t place = __atomic_load_n(
        &weft_remote_out_flags(remote, remote->flags.base, link)[request.lane].offer.output,
        __ATOMIC_ACQUIRE);
    struct offer offer = {{[KEY] = weft_net_buffers_region(&proxy->buffers, place)->key,
                           [AT] = place % WEFT_PLACE_OFFSET_LIMIT,
                           [MARK] = request.mark}};

    for (uint32_t index = 0; index < LAST_PART; index++) {
        uint32_t field = index / FIELD_PARTS, shift = index % FIELD_PARTS * PART_BITS;

        if ((offer.of[field] ^ lanes->sent.of[field]) >> shift & PART_MASK)
            send_part(proxy, link->peer, request.lane, index, offer.of[field] >> shift);
    }
    send_part(proxy, link->peer, request.lane, LAST_PART, 0);
    lanes->sent = offer;
    lanes[request.lane].is_open = true;
}

void weft_offers_close(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    const struct weft_remote_link *link = &proxy->remote.links[request.remote];
    struct weft_lane_offers *lanes = lanes_of(proxy, link);

    if (!lanes || !lanes[request.lane].is_open)
        return;
    lanes[request.lane].is_open = false;
    weft_proxy_end_access(proxy, link->peer, 1);
}

bool weft_offers_admit(struct weft_proxy *proxy, const struct weft_remote_link *link, uint32_t lane)
{
    proxy->zcopy_received++;
    return proxy->offers && proxy->offers[link->first_fifo + lane].is_open;
}

void weft_offers_take(struct weft_proxy *proxy, const struct weft_remote_link *link, uint32_t lane,
                      uint32_t bits)
{
    struct weft_lane_offers *lanes = lanes_of(proxy, link);
    uint32_t index = bits >> PART_BITS, shift = index % FIELD_PARTS * PART_BITS;

    if (!lanes)
        return;
    if (index >= LAST_PART) {
        lanes[lane].theirs = lanes->received;
        return;
    }
    uint64_t *field = &lanes->received.of[index / FIELD_PARTS];

    *field = (*field & ~(PART_MASK << shift)) | (bits & PART_MASK) << shift;
}

/*
 * An offer that is not for this slice's op is for an earlier one, since the peer cannot begin its
 * next receive before it has this slice. The offset is bounded here, and the key by the carrier.
 * The peer's carrier then checks that the bytes lie in the region that the key names.
 */
void weft_offers_use(struct weft_proxy *proxy, struct weft_proxy_request request, uint64_t source,
                     struct weft_net_put *put)
{
    struct weft_lane_offers *lanes = lanes_of(proxy, &proxy->remote.links[request.remote]);
    uint64_t place = source & ~WEFT_SOURCE_IS_FIRST;

    if (!lanes)
        return;
    struct weft_lane_offers *lane = &lanes[request.lane];
    uint64_t *offer = lane->theirs.of;

    if (source == 0 || source & WEFT_SOURCE_IS_FIRST) {
        lane->first_source = place;
        lane->first_mark = request.mark;
    }
    if (lane->first_source == 0 || offer[MARK] != lane->first_mark ||
        offer[AT] >= WEFT_PLACE_OFFSET_LIMIT)
        offer[KEY] = 0;
    uint64_t at = offer[AT] + (place - lane->first_source);

    if (offer[KEY] == 0 || at + put->bytes > WEFT_PLACE_OFFSET_LIMIT)
        return;
    put->key = offer[KEY];
    put->at = at;
    put->pooled = false;
}
