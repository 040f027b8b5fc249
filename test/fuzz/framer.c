/* What the TCP carrier reads from main connections and stripes, arriving in parts of any size. */
#include "fuzz.h"

#include "base/descriptor.h"
#include "transport/net/carrier.h"
#include "transport/tcp/framer.h"
#include "transport/tcp/stripe.h"

#include <unistd.h>

#define RANGE_BYTES 6000
#define POOL_BYTES 5000
#define REGION_BYTES 4000
#define UNCONFIRMED 5

static void on_event(void *delivered, weft_net_event event, int peer, uint32_t tag)
{
    (void)peer;
    REQUIRE(tag < WEFT_CARRIER_OVERTOOK || event == WEFT_NET_ARRIVED);
    if (event == WEFT_NET_DELIVERED)
        REQUIRE(tag < UNCONFIRMED && tag == (*(uint32_t *)delivered)++);
}

static char inbox[POOL_BYTES + RANGE_BYTES], outbox[POOL_BYTES + RANGE_BYTES];
static char registered[REGION_BYTES];
static struct weft_tcp_regions regions = WEFT_TCP_REGIONS_INITIALIZER;
static const struct weft_link_memory memory = {.regions = &regions,
                                               .inbox = inbox,
                                               .outbox = outbox,
                                               .pool_bytes = POOL_BYTES,
                                               .range = {.at = POOL_BYTES, .bytes = RANGE_BYTES}};

static void read_frames(struct input input)
{
    uint32_t delivered = 0;
    int peer, error = 0;
    struct weft_framer framer = {
        .fd = connect_peer(&peer),
        .memory = memory,
        .callbacks = &(struct weft_net_callbacks){.context = &delivered, .on_event = on_event},
        .takes_striped = true};

    for (uint32_t tag = 0; tag < UNCONFIRMED; tag++)
        weft_framer_put(&framer, &(struct weft_net_put){.tag = tag, .confirm = true});
    while (input.size > 0 && !error) {
        struct input piece = take_piece(&input);
        bool moved = false;

        say(peer, piece.data, piece.size);
        error = weft_framer_receive(&framer, &moved);
        REQUIRE(moved == (piece.size > 0));
        if (weft_framer_awaited_bytes(&framer) > 0)
            weft_framer_report_awaited(&framer);
        if (!error && weft_framer_has_output(&framer))
            error = weft_framer_send(&framer);
    }
    weft_framer_clear(&framer);
    weft_descriptor_close(framer.fd);
    close(peer);
}

static void read_stripe(struct input input)
{
    _Atomic uint32_t landed[WEFT_STRIPE_SLOTS] = {0};
    size_t said = 0, counted = 0;
    int peer, epoll = weft_descriptor_epoll();
    struct weft_stripe *spares = NULL;
    struct weft_stripe *stripe =
        weft_stripe_open(connect_peer(&peer), epoll, &spares, &memory, landed);

    REQUIRE(stripe);
    while (input.size > 0 && !stripe->error) {
        struct input piece = take_piece(&input);

        say(peer, piece.data, piece.size);
        said += piece.size;
        weft_stripe_serve(stripe);
    }
    for (size_t slot = 0; slot < WEFT_STRIPE_SLOTS; slot++)
        counted += landed[slot];
    REQUIRE(counted <= said);
    weft_stripe_end(stripe);
    weft_stripe_free_spares(&stripe);
    weft_descriptor_close(epoll);
    close(peer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    if (!regions.list)
        REQUIRE(weft_tcp_regions_add(
            &regions, &(struct weft_net_memory){.base = registered, .bytes = REGION_BYTES}));
    read_frames(input);
    read_stripe(input);
    return 0;
}
