#include "transport/proxy.h"

#include "base/clock.h"
#include "base/futex.h"
#include "base/thread.h"
#include "transport/pace.h"

#include <sched.h>
#include <stdlib.h>

/* How long to keep polling after the last event, where there is a core to spare. */
#define SPIN_NS 50000
#define GPU_SPIN_NS (10 * WEFT_NS_PER_MS)

/* Sending a credit costs as much as sending a small slice, and the next call usually brings one. */
#define HOLD_CREDITS_NS 100000

#define TAG_MARK_AT 12

/* A put carries one slice and its mark, or no bytes and a count of slots that were freed. */
static uint32_t make_tag(enum weft_channel_kind channel, uint32_t lane, uint32_t freed)
{
    return (uint32_t)channel << 8 | lane << 4 | freed;
}

static void wake_executor(const struct weft_proxy *proxy)
{
    if (!proxy->far.device)
        weft_futex_wake(&proxy->board->asleep);
}

static void fail(struct weft_proxy *proxy)
{
    uint32_t none = WEFT_OK;

    __atomic_compare_exchange_n(&proxy->board->fault, &none, WEFT_ERR_REMOTE, false,
                                __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    wake_executor(proxy);
}

/* Only the proxy writes a far link's counters. The release pairs with the executor's acquire. */
static uint32_t raise_count(uint32_t *counter, uint32_t rise)
{
    uint32_t count = __atomic_load_n(counter, __ATOMIC_RELAXED) + rise;

    __atomic_store_n(counter, count, __ATOMIC_RELEASE);
    return count;
}

static void arrive(struct weft_proxy *proxy, const struct weft_far_link *link, uint32_t lane,
                   uint32_t freed, uint32_t mark)
{
    struct weft_port *in = weft_far_in_ports(proxy->far.ports.base, link) + lane;
    struct weft_port *out = weft_far_out_ports(&proxy->far, proxy->far.ports.base, link) + lane;
    uint32_t rise = freed ? freed : 1;

    if (!freed)
        __atomic_store_n(&in->marks[weft_slot_index(WEFT_MAX_DEPTH, in->filled)], mark,
                         __ATOMIC_RELAXED);
    uint32_t count = raise_count(freed ? &in->freed : &in->filled, rise);

    if (!proxy->far.device || lane > 0)
        return;
    /* Pairs with publish_wishes(): we see the stream's wish, or it sees the new count. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    uint32_t goal =
        __atomic_load_n(freed ? &out->wants_freed : &out->wants_filled, __ATOMIC_RELAXED);
    if (weft_count_passed(count, rise, goal)) {
        __atomic_store_n(&proxy->board->bells[link->own_bell], 1, __ATOMIC_RELAXED);
        __atomic_store_n(&proxy->board->any_bell, 1, __ATOMIC_RELAXED);
    }
}

static void take_put(struct weft_proxy *proxy, weft_net_news news, int peer, uint32_t tag)
{
    uint32_t channel = tag >> 8 & 15, lane = tag >> 4 & 15;
    uint32_t number = channel < WEFT_CHANNEL_COUNT ? proxy->far.peers[peer].links[channel] : 0;
    const struct weft_far_link *link = &proxy->far.links[number];

    if (number == 0 || lane >= link->lanes) {
        weft_log_error(proxy->far.rank, "rank %d sent to a mailbox that does not exist", peer);
        fail(proxy);
    } else if (news == WEFT_NET_ARRIVED) {
        arrive(proxy, link, lane, tag & 15, tag >> TAG_MARK_AT);
    } else {
        raise_count(&weft_far_in_ports(proxy->far.ports.base, link)[lane].delivered, 1);
    }
}

/* A peer that has gone has nothing left to lose, and may have left before it confirmed. */
static void write_off(struct weft_proxy *proxy, int peer)
{
    struct weft_far *far = &proxy->far;

    for (int channel = 0; channel < WEFT_CHANNEL_COUNT; channel++) {
        const struct weft_far_link *link = &far->links[far->peers[peer].links[channel]];

        for (uint32_t lane = 0; lane < link->lanes; lane++)
            __atomic_store_n(&weft_far_in_ports(far->ports.base, link)[lane].delivered,
                             weft_far_out_ports(far, far->ports.base, link)[lane].filled,
                             __ATOMIC_RELAXED);
    }
}

static void tell(void *context, weft_net_news news, int peer, uint32_t tag)
{
    struct weft_proxy *proxy = context;

    switch (news) {
    case WEFT_NET_CONNECTED:
        if (proxy->far.peers[peer].links[WEFT_CHANNEL_BULK])
            atomic_fetch_sub(&proxy->unconnected, 1);
        return;
    case WEFT_NET_ARRIVED:
    case WEFT_NET_DELIVERED:
        take_put(proxy, news, peer, tag);
        break;
    case WEFT_NET_CLOSED:
        proxy->far.peers[peer].closed = true;
        write_off(proxy, peer);
        if (atomic_load(&proxy->unconnected) == 0)
            break;
        weft_log_error(proxy->far.rank, "rank %d hung up during init", peer);
        /* fall through */
    case WEFT_NET_FAILED:
        fail(proxy);
        return;
    }
    wake_executor(proxy);
}

static struct weft_net_window window_of(void *context, int peer)
{
    return ((const struct weft_proxy *)context)->far.peers[peer].window;
}

/* The out port's `filled` counts the slices that we have put. */
static void serve(struct weft_proxy *proxy, uint32_t request)
{
    struct weft_traffic traffic;
    uint32_t number = 0, lane = 0;

    weft_request_read(request, &number, &lane, &traffic);
    const struct weft_far_link *link = &proxy->far.links[number];
    struct weft_port *out = weft_far_out_ports(&proxy->far, proxy->far.ports.base, link) + lane;

    if (traffic.receives)
        weft_net_put(
            proxy->net, link->peer,
            &(struct weft_net_put){.tag = make_tag(link->channel, lane, traffic.receives)});
    for (uint32_t i = 0; i < traffic.sends; i++, out->filled++)
        weft_net_put(
            proxy->net, link->peer,
            &(struct weft_net_put){
                .at = link->slots_at +
                      weft_slot_at(WEFT_MAX_DEPTH, link->slot_bytes, lane, out->filled),
                .bytes = (uint32_t)out->notes[weft_slot_index(WEFT_MAX_DEPTH, out->filled)],
                .tag = make_tag(link->channel, lane, 0) |
                       out->marks[weft_slot_index(WEFT_MAX_DEPTH, out->filled)] << TAG_MARK_AT,
                .confirm = true,
            });
    if (proxy->far.peers[link->peer].closed) {
        write_off(proxy, link->peer);
        wake_executor(proxy);
    }
}

static bool release_credits(struct weft_proxy *proxy)
{
    bool any = proxy->held_count > 0;

    while (proxy->held_count > 0)
        serve(proxy, proxy->held[--proxy->held_count]);
    return any;
}

/* A single credit is held back, unless its FIFO already lacks one. Anything else goes at once. */
static void serve_or_hold(struct weft_proxy *proxy, uint32_t request)
{
    struct weft_traffic traffic;
    uint32_t number = 0, lane = 0;

    weft_request_read(request, &number, &lane, &traffic);
    bool hold =
        !traffic.sends && traffic.receives == 1 && proxy->held_count < WEFT_PROXY_HELD_CREDITS;
    for (uint32_t i = 0; i < proxy->held_count; i++)
        hold &= proxy->held[i] != request;
    if (!hold) {
        serve(proxy, request);
        release_credits(proxy);
        return;
    }
    if (proxy->held_count == 0)
        proxy->held_since = weft_now_ns();
    proxy->held[proxy->held_count++] = request;
}

static bool serve_requests(struct weft_proxy *proxy)
{
    uint32_t *requests = weft_far_requests(&proxy->far, proxy->far.ports.base);
    uint32_t first = proxy->head;

    for (;; proxy->head++) {
        uint32_t *place = &requests[proxy->head & proxy->far.queue_mask];
        /* Pairs with the executor's release: the slices and their lengths are then visible. */
        uint32_t request = __atomic_load_n(place, __ATOMIC_ACQUIRE);

        if (request == 0)
            return proxy->head != first;
        __atomic_store_n(place, 0, __ATOMIC_RELAXED);
        serve_or_hold(proxy, request);
    }
}

/* Returns whether somebody woke us, or there was work after all. */
static bool doze(struct weft_proxy *proxy, int64_t idle)
{
    weft_futex_announce(&proxy->asleep);
    bool busy = serve_requests(proxy) || release_credits(proxy);
    if (!busy && !atomic_load(&proxy->stopping))
        weft_net_sleep(proxy->net, weft_pace_nap(proxy->far.device, idle));
    return !__atomic_exchange_n(&proxy->asleep, 0, __ATOMIC_RELAXED) || busy;
}

static void *run(void *argument)
{
    struct weft_proxy *proxy = argument;
    int64_t spin = !proxy->spins ? 0 : proxy->far.device ? GPU_SPIN_NS : SPIN_NS;
    int64_t last_event = weft_now_ns();

    while (!atomic_load(&proxy->stopping)) {
        bool moved = serve_requests(proxy);

        moved |= weft_net_poll(proxy->net);
        int64_t now = weft_now_ns(), idle = now - last_event;
        if (now - proxy->held_since > HOLD_CREDITS_NS)
            moved |= release_credits(proxy);
        if (!moved && idle < spin)
            sched_yield();
        else if (moved || doze(proxy, idle))
            last_event = weft_now_ns();
    }
    return NULL;
}

weft_status weft_proxy_start(struct weft_proxy *proxy, uint32_t first_epoch)
{
    struct weft_far *far = &proxy->far;
    struct weft_net_user user = {proxy, window_of, tell};

    WEFT_TRY(weft_far_allocate(far, proxy->net, &user));
    for (const struct weft_far_link *link = far->links + 1; link <= far->links + far->link_count;
         link++) {
        for (uint32_t lane = 0; lane < link->lanes; lane++)
            weft_far_out_ports(far, far->ports.base, link)[lane].filled = first_epoch;
        if (link->channel == WEFT_CHANNEL_BULK) {
            proxy->unconnected++;
            weft_net_connect(proxy->net, link->peer);
        }
    }
    WEFT_TRY(weft_thread_start(&proxy->thread, "weft-proxy", run, proxy));
    proxy->started = true;
    return WEFT_OK;
}

void weft_proxy_wake(struct weft_proxy *proxy)
{
    if (weft_futex_claim(&proxy->asleep))
        weft_net_wake(proxy->net);
}

void weft_proxy_destroy(struct weft_proxy *proxy)
{
    if (!proxy)
        return;
    if (proxy->started) {
        atomic_store(&proxy->stopping, true);
        weft_proxy_wake(proxy);
        pthread_join(proxy->thread, NULL);
    }
    weft_net_close(proxy->net);
    weft_far_destroy(&proxy->far);
    free(proxy);
}
