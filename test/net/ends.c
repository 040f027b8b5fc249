#include "ends.h"

#include "base/clock.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#define PATIENCE_NS (60 * WEFT_NS_PER_S)

struct end ends[ENDS_MAX];
struct weft_net_handle handles[ENDS_MAX];

static size_t box_bytes;

struct weft_id job_id(void)
{
    struct weft_id id = {{0x00, 0x7f, 0x80, 0xff}};

    for (size_t i = 4; i < WEFT_ID_BYTES; i++)
        id.bytes[i] = (unsigned char)(37 * i);
    return id;
}

void enter(int rank)
{
    if (ends[rank].namespace)
        assert_int_equal(setns(ends[rank].namespace, CLONE_NEWNET), 0);
}

struct weft_net_self self_of(int rank, int nranks)
{
    return (struct weft_net_self){.id = job_id(), .rank = rank, .nranks = nranks};
}

void open_end(const struct weft_net_self *self)
{
    enter(self->rank);
    box_bytes = POOL_BYTES + (size_t)self->nranks * RANGE_BYTES;
    assert_int_equal(weft_net_open(self, &handles[self->rank], &ends[self->rank].net), WEFT_OK);
}

static struct weft_net_peer_range range(void *context, int peer)
{
    (void)context;
    return (struct weft_net_peer_range){POOL_BYTES + (size_t)peer * RANGE_BYTES, RANGE_BYTES};
}

static void on_event(void *context, weft_net_event event, int peer, uint32_t tag)
{
    struct end *end = context;
    struct record *record = &end->from[peer];

    record->after_the_end += record->counts[WEFT_NET_CLOSED] + record->counts[WEFT_NET_FAILED];
    unsigned place = record->counts[event]++;
    if (event == WEFT_NET_ARRIVED && place < TAGS_KEPT)
        record->arrived[place] = tag;
    if (event == WEFT_NET_DELIVERED && place < TAGS_KEPT)
        record->delivered[place] = tag;
    if (event == WEFT_NET_ARRIVED && end->arrival_ms)
        pause_ms(end->arrival_ms);
    if (event == WEFT_NET_ARRIVED && end->echoes)
        weft_net_put(end->net, peer, &(struct weft_net_put){.tag = tag});
}

static struct weft_net_memory map_box(char **box)
{
    *box = mmap(NULL, box_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(*box, MAP_FAILED);
    return (struct weft_net_memory){
        .base = *box, .bytes = box_bytes, .dmabuf = -1, .pool_bytes = POOL_BYTES};
}

void start_end(int rank)
{
    struct end *end = &ends[rank];
    struct weft_net_memory inbox = map_box(&end->inbox);
    struct weft_net_memory outbox = map_box(&end->outbox);
    struct weft_net_callbacks callbacks = {.context = end, .range = range, .on_event = on_event};
    bool accepted = false;

    inbox.on_gpu = outbox.on_gpu = end->on_gpu;
    assert_int_equal(weft_net_choose(end->net, handles), WEFT_OK);
    assert_int_equal(weft_net_start(end->net, &inbox, &outbox, &callbacks, &accepted), WEFT_OK);
    assert_true(accepted);
}

void start_job(int nranks)
{
    for (int rank = 0; rank < nranks; rank++) {
        struct weft_net_self self = self_of(rank, nranks);
        open_end(&self);
    }
    for (int rank = 0; rank < nranks; rank++)
        start_end(rank);
}

void close_end(int rank)
{
    weft_net_close(ends[rank].net);
    ends[rank].net = NULL;
}

int close_job(void **state)
{
    unsigned late_events = 0;

    (void)state;
    for (int rank = 0; rank < ENDS_MAX; rank++) {
        close_end(rank);
        if (ends[rank].inbox) {
            munmap(ends[rank].inbox, box_bytes);
            munmap(ends[rank].outbox, box_bytes);
        }
        for (int peer = 0; peer < ENDS_MAX; peer++)
            late_events += ends[rank].from[peer].after_the_end;
    }
    memset(ends, 0, sizeof ends);
    assert_int_equal(late_events, 0);
    return 0;
}

char *inbox_of(int rank, int peer)
{
    return ends[rank].inbox + range(NULL, peer).at;
}

char *outbox_of(int rank, int peer)
{
    return ends[rank].outbox + range(NULL, peer).at;
}

void fill(char *bytes, size_t count, uint32_t seed)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (char)((seed = seed * 1664525 + 1013904223) >> 24);
}

void put(int rank, int peer, size_t at, uint32_t bytes, uint32_t tag, bool confirm)
{
    enter(rank);
    weft_net_put(ends[rank].net, peer,
                 &(struct weft_net_put){.at = at, .bytes = bytes, .tag = tag, .confirm = confirm});
}

void put_pooled(int rank, int peer, size_t from, size_t at, uint32_t bytes, uint32_t tag)
{
    struct weft_net_put pooled = {
        .at = at, .bytes = bytes, .tag = tag, .confirm = true, .pooled = true, .from = from};

    enter(rank);
    weft_net_put(ends[rank].net, peer, &pooled);
}

struct weft_net_region *register_at(int rank, char *base, size_t bytes)
{
    struct weft_net_region *region = weft_net_register(
        ends[rank].net, &(struct weft_net_memory){.base = base, .bytes = bytes, .dmabuf = -1});

    assert_non_null(region);
    assert_true(region->base == base && region->bytes == bytes && region->key != 0);
    return region;
}

void put_to_region(int rank, int peer, const struct weft_net_region *source, size_t from,
                   uint64_t key, size_t at, uint32_t bytes)
{
    enter(rank);
    weft_net_put(ends[rank].net, peer,
                 &(struct weft_net_put){.source = source,
                                        .from = from,
                                        .key = key,
                                        .at = at,
                                        .bytes = bytes,
                                        .tag = bytes,
                                        .confirm = true});
}

unsigned told(int rank, weft_net_event event, int peer)
{
    return ends[rank].from[peer].counts[event];
}

void poll_all(void)
{
    bool moved = false;

    for (int rank = 0; rank < ENDS_MAX; rank++) {
        enter(rank);
        moved |= ends[rank].net && weft_net_poll(ends[rank].net);
    }
    if (!moved)
        pause_ms(1);
}

void await(int rank, weft_net_event event, int peer, unsigned count)
{
    int64_t deadline = weft_now_ns() + PATIENCE_NS;

    while (told(rank, event, peer) < count && weft_now_ns() < deadline)
        poll_all();
    assert_int_equal(told(rank, event, peer), count);
}

void await_asleep(int rank, weft_net_event event, int peer, unsigned count)
{
    enter(rank);
    while (told(rank, event, peer) < count) {
        if (!weft_net_poll(ends[rank].net))
            weft_net_sleep(ends[rank].net, -1);
    }
}

void settle(void)
{
    for (int i = 0; i < 20; i++)
        poll_all();
}

void assert_reaches(int rank, int peer)
{
    unsigned delivered = told(rank, WEFT_NET_DELIVERED, peer);
    unsigned arrived = told(peer, WEFT_NET_ARRIVED, rank);
    int words[] = {rank, peer, (int)arrived, -1};

    memcpy(outbox_of(rank, peer), words, sizeof words);
    put(rank, peer, 0, sizeof words, 0, true);
    await(peer, WEFT_NET_ARRIVED, rank, arrived + 1);
    assert_memory_equal(inbox_of(peer, rank), words, sizeof words);
    await(rank, WEFT_NET_DELIVERED, peer, delivered + 1);
}
