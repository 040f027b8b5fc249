#include "rig.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "io/tcp.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE_S 30
#define SLOT ((size_t)2 << 10) /* puts take turns among a window's slots */

struct side sides[RANKS];

static const struct weft_address loopback = {WEFT_IPV4_BYTES, {127, 0, 0, 1}};

static uint32_t mixed_size(uint32_t tag)
{
    static const uint32_t sizes[] = {SLOT, 0, 1, 64, 65, 1024, 1025, 8};

    return sizes[tag % COUNT(sizes)];
}

uint32_t (*size_of)(uint32_t tag) = mixed_size;

struct weft_net_self describe(int rank)
{
    struct weft_net_self self = {.rank = rank, .nranks = RANKS, .local_rank = rank};

    for (size_t i = 0; i < WEFT_ID_BYTES; i++)
        self.id.bytes[i] = i % 2 ? (unsigned char)(i * 29) : "\x00\x7f\x80\xff"[i / 2 % 4];
    return self;
}

void open_side(struct weft_net_self self)
{
    struct side *side = &sides[self.rank];
    void *carrier;

    *side = (struct side){.rank = self.rank};
    assert_int_equal(weft_carrier_verbs.open(&self, &side->offer, &carrier), WEFT_OK);
    assert_int_equal(carrier != NULL, side->offer.fabric != 0);
    side->verbs = carrier;
}

static struct weft_net_peer_range range_for(void *context, int peer)
{
    (void)context;
    return (struct weft_net_peer_range){(size_t)peer * RANGE_BYTES, RANGE_BYTES};
}

static size_t place_of(uint32_t tag)
{
    return size_of(tag) > SLOT ? 0 : tag * SLOT % RANGE_BYTES;
}

static char byte_at(int sender, size_t at)
{
    return (char)(1 + (at * 7 + (size_t)sender) % 251);
}

static void hear(void *context, weft_net_event event, int peer, uint32_t tag)
{
    struct side *side = context;
    unsigned *counts = side->event[peer];

    assert_int_equal(counts[WEFT_NET_CLOSED] + counts[WEFT_NET_FAILED], 0);
    if (event == WEFT_NET_ARRIVED || event == WEFT_NET_DELIVERED) {
        assert_int_equal(counts[WEFT_NET_CONNECTED], 1);
        assert_int_equal(tag, counts[event]);
    }
    counts[event]++;
    if (event != WEFT_NET_ARRIVED)
        return;
    const char *range = side->in + (size_t)peer * RANGE_BYTES;
    for (size_t at = place_of(tag); at < place_of(tag) + size_of(tag); at++) {
        if (range[at] != byte_at(peer, at))
            fail_msg("put %u from rank %d lacks its byte at %zu", tag, peer, at);
    }
}

static void hear_request(void *context, int peer, bool is_broken, const char *reason)
{
    struct side *side = context;

    (void)peer;
    ++*(is_broken ? &side->breaks : &side->renewals);
    snprintf(side->reason, sizeof side->reason, "%s", reason);
}

static char *map(int protection, int fd)
{
    char *bytes =
        mmap(NULL, BOX, protection, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

    assert_ptr_not_equal(bytes, MAP_FAILED);
    return bytes;
}

static void free_box(const struct weft_net_memory *box, char *view)
{
    if (!view)
        return;
    munmap(view, BOX);
    if (box->base != view)
        munmap(box->base, BOX);
    if (box->dmabuf >= 0)
        close(box->dmabuf);
}

static void make_box(struct weft_net_memory *box, char **view, bool on_gpu)
{
    int fd = on_gpu ? memfd_create("gpu", MFD_CLOEXEC) : -1;

    free_box(box, *view);
    assert_true(!on_gpu || ftruncate(fd, BOX) == 0);
    *view = map(PROT_READ | PROT_WRITE, fd);
    *box = (struct weft_net_memory){
        .base = on_gpu ? map(PROT_NONE, -1) : *view, .bytes = BOX, .on_gpu = on_gpu, .dmabuf = fd};
}

void make_boxes(int rank, bool on_gpu)
{
    make_box(&sides[rank].inbox, &sides[rank].in, on_gpu);
    make_box(&sides[rank].outbox, &sides[rank].out, on_gpu);
}

weft_status try_start(int rank, bool *accepted)
{
    struct side *side = &sides[rank];

    if (!side->verbs)
        fail_msg("%s", side->offer.why_not);
    return weft_carrier_verbs.start(
        side->verbs, &side->inbox, &side->outbox,
        &(struct weft_net_callbacks){side, range_for, hear, hear_request}, accepted);
}

void start_side(int rank, bool on_gpu)
{
    bool accepted = false;

    make_boxes(rank, on_gpu);
    assert_int_equal(try_start(rank, &accepted), WEFT_OK);
    assert_true(accepted);
}

void add_side(int rank)
{
    open_side(describe(rank));
    start_side(rank, false);
}

void close_side(int rank)
{
    struct side *side = &sides[rank];

    if (side->verbs)
        weft_carrier_verbs.close(side->verbs);
    free_box(&side->inbox, side->in);
    free_box(&side->outbox, side->out);
    *side = (struct side){0};
}

int close_sides(void **state)
{
    (void)state;
    for (int rank = 0; rank < RANKS; rank++)
        close_side(rank);
    size_of = mixed_size;
    clear_settings();
    return 0;
}

static int ready(int fd, short events)
{
    assert_int_equal(poll(&(struct pollfd){fd, events, 0}, 1, PATIENCE_S * 1000), 1);
    return fd;
}

int listen_here(uint16_t *port)
{
    *port = 0;
    return weft_tcp_listen(&loopback, port);
}

int dial_here(uint16_t port)
{
    return ready(weft_tcp_connect(&loopback, port), POLLOUT);
}

int accept_here(int listener)
{
    int socket = weft_tcp_accept(ready(listener, POLLIN));

    weft_descriptor_close(listener);
    return socket;
}

void make_sockets(int sockets[2])
{
    uint16_t port;
    int listener = listen_here(&port);

    sockets[0] = dial_here(port);
    sockets[1] = accept_here(listener);
}

void attach_sides(int one, int other)
{
    int sockets[2];

    make_sockets(sockets);
    weft_carrier_verbs.attach(sides[one].verbs, other, sockets[0]);
    weft_carrier_verbs.attach(sides[other].verbs, one, sockets[1]);
}

void join_sides(int one, int other)
{
    attach_sides(one, other);
    await_event(one, other, WEFT_NET_CONNECTED, 1);
    await_event(other, one, WEFT_NET_CONNECTED, 1);
}

void send_puts(int rank, int peer, unsigned count)
{
    struct side *side = &sides[rank];

    for (size_t at = 0; side->sent[peer] == 0 && at < RANGE_BYTES; at++)
        side->out[(size_t)peer * RANGE_BYTES + at] = byte_at(rank, at);
    for (; count > 0; count--) {
        uint32_t tag = side->sent[peer]++;
        weft_carrier_verbs.put(
            side->verbs, peer,
            &(struct weft_net_put){
                .at = place_of(tag), .bytes = size_of(tag), .tag = tag, .confirm = true});
    }
}

void exchange(int one, int other, unsigned count)
{
    send_puts(one, other, count);
    send_puts(other, one, count);
    for (weft_net_event event = WEFT_NET_ARRIVED; event <= WEFT_NET_DELIVERED; event++) {
        await_event(one, other, event, sides[one].sent[other]);
        await_event(other, one, event, sides[one].sent[other]);
    }
}

bool poll_sides(void)
{
    bool moved = false;

    for (const struct side *side = sides; side < sides + RANKS; side++)
        moved |= side->verbs && weft_carrier_verbs.poll(side->verbs);
    if (!moved)
        usleep(50);
    return moved;
}

static void poll_since(int64_t start)
{
    assert_true(weft_now_ns() < start + PATIENCE_S * WEFT_NS_PER_S);
    poll_sides();
}

void await_event(int rank, int peer, weft_net_event event, unsigned count)
{
    for (int64_t start = weft_now_ns(); sides[rank].event[peer][event] < count;)
        poll_since(start);
    assert_int_equal(sides[rank].event[peer][event], count);
}

weft_net_event await_end(int rank, int peer)
{
    const unsigned *counts = sides[rank].event[peer];

    for (int64_t start = weft_now_ns(); !counts[WEFT_NET_CLOSED] && !counts[WEFT_NET_FAILED];)
        poll_since(start);
    return counts[WEFT_NET_CLOSED] ? WEFT_NET_CLOSED : WEFT_NET_FAILED;
}

void await_event_asleep(int rank, int peer, weft_net_event event, unsigned count)
{
    while (sides[rank].event[peer][event] < count) {
        int fd = weft_carrier_verbs.arm(sides[rank].verbs);
        if (fd >= 0)
            ready(fd, POLLIN);
        weft_carrier_verbs.poll(sides[rank].verbs);
    }
}

void open_on(int rank, const char *devices)
{
    struct weft_net_self self = describe(rank);

    self.gpu_bus = "FFFF:FF:1F.0";
    setenv("WEFT_VERBS_DOUBLE", devices, 1);
    open_side(self);
}

void start_on(const char *first, const char *second)
{
    close_side(0);
    close_side(1);
    open_on(0, first);
    open_on(1, second);
    start_side(0, false);
    start_side(1, false);
}

void join_on(const char *first, const char *second)
{
    start_on(first, second);
    join_sides(0, 1);
}

const struct side *await_request(int one, int other)
{
    for (int64_t start = weft_now_ns();; poll_since(start))
        for (int i = 0; i < 2; i++)
            if (sides[i ? other : one].reason[0])
                return &sides[i ? other : one];
}

void replace_link(int one, int other)
{
    const int ranks[2] = {one, other};
    uint32_t lacking[2];

    shutdown(sides[one].verbs->links[other]->socket, SHUT_RDWR);
    assert_int_equal(await_end(one, other), WEFT_NET_CLOSED);
    assert_int_equal(await_end(other, one), WEFT_NET_CLOSED);
    for (int i = 0; i < 2; i++) {
        struct side *side = &sides[ranks[i]];
        unsigned *counts = side->event[ranks[!i]];
        unsigned arrived = sides[ranks[!i]].event[ranks[i]][WEFT_NET_ARRIVED];

        assert_true(counts[WEFT_NET_DELIVERED] <= arrived);
        lacking[i] = side->sent[ranks[!i]] - arrived;
        side->sent[ranks[!i]] = counts[WEFT_NET_DELIVERED] = arrived;
        counts[WEFT_NET_CONNECTED] = counts[WEFT_NET_CLOSED] = 0;
        side->reason[0] = '\0';
    }
    join_sides(one, other);
    send_puts(one, other, lacking[0]);
    send_puts(other, one, lacking[1]);
}
