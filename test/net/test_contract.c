/* What net.h promises, whichever carrier it uses: TCP, or the one that NCCL_NET names. */
#include "ends.h"

#include "transport/net/peer.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

static void the_transport_is_the_one_asked_for(void **state)
{
    const char *set = getenv("NCCL_NET"), *asked = set ? set : "Socket";

    (void)state;
    start_job(2);
    const char *fast = strcasecmp(asked, "IB") == 0 ? "verbs (" : "plugin (";
    assert_contains(weft_net_describe(ends[0].net), strcasecmp(asked, "Socket") ? fast : "tcp (");
}

static void a_put_changes_its_own_bytes_only(void **state)
{
    static const char zeros[POOL_BYTES + 3 * RANGE_BYTES];

    (void)state;
    start_job(3);
    fill(ends[2].outbox, sizeof zeros, 1);
    put(2, 0, RANGE_BYTES - 1001, 1001, WEFT_NET_OWN_TAG - 1, false);
    put(2, 0, RANGE_BYTES, 0, 0, false);
    await(0, WEFT_NET_ARRIVED, 2, 2);
    settle();
    assert_int_equal(ends[0].from[2].arrived[0], WEFT_NET_OWN_TAG - 1);
    assert_memory_equal(ends[0].inbox, zeros, sizeof zeros - 1001);
    assert_memory_equal(inbox_of(0, 2) + RANGE_BYTES - 1001, outbox_of(2, 0) + RANGE_BYTES - 1001,
                        1001);
    assert_int_equal(told(0, WEFT_NET_CONNECTED, 2), 1);
    assert_int_equal(told(2, WEFT_NET_CONNECTED, 0), 1);
    assert_int_equal(told(2, WEFT_NET_DELIVERED, 0), 0);
    assert_int_equal(told(1, WEFT_NET_CONNECTED, 0) + told(1, WEFT_NET_CONNECTED, 2), 0);
}

/* Fills the window with puts of mixed sizes, confirming every third. Returns their number. */
static uint32_t put_pieces(int rank, int peer)
{
    static const uint32_t sizes[] = {0, 1, 7, 24, 333, 4071, 4096, 8, 0, 16};
    uint32_t count = 0;

    fill(outbox_of(rank, peer), RANGE_BYTES, (uint32_t)rank);
    for (size_t at = 0; at < RANGE_BYTES; count++) {
        size_t bytes = count == 100 ? 300001 : sizes[count % COUNT(sizes)];
        bytes = bytes < RANGE_BYTES - at ? bytes : RANGE_BYTES - at;
        put(rank, peer, at, (uint32_t)bytes, count, count % 3 == 0);
        at += bytes;
    }
    return count;
}

static void puts_keep_their_order_in_both_directions(void **state)
{
    (void)state;
    start_job(2);
    uint32_t count = put_pieces(0, 1);
    put_pieces(1, 0);
    for (int rank = 0; rank < 2; rank++) {
        const struct record *record = &ends[rank].from[!rank];
        await(rank, WEFT_NET_ARRIVED, !rank, count);
        await(rank, WEFT_NET_DELIVERED, !rank, (count + 2) / 3);
        assert_memory_equal(inbox_of(rank, !rank), outbox_of(!rank, rank), RANGE_BYTES);
        for (uint32_t tag = 0; tag < count; tag++) {
            assert_int_equal(record->arrived[tag], tag);
            assert_int_equal(record->delivered[tag / 3], tag / 3 * 3);
        }
    }
}

static void a_pooled_put_goes_from_any_place_to_any_place(void **state)
{
    static const char zeros[POOL_BYTES + 3 * RANGE_BYTES];
    const size_t large = RANGE_BYTES + 77, last = POOL_BYTES - 9;

    (void)state;
    start_job(3);
    fill(ends[1].outbox, sizeof zeros, 1);
    fill(ends[2].outbox, sizeof zeros, 2);
    put_pooled(1, 0, POOL_BYTES - large, 3, large, 0);
    put_pooled(2, 0, 5, last, 9, 0);
    put_pooled(2, 0, POOL_BYTES, POOL_BYTES, 0, 1);
    await(0, WEFT_NET_ARRIVED, 1, 1);
    await(0, WEFT_NET_ARRIVED, 2, 2);
    assert_memory_equal(ends[0].inbox + 3, ends[1].outbox + POOL_BYTES - large, large);
    assert_memory_equal(ends[0].inbox + last, ends[2].outbox + 5, 9);
    memset(ends[0].inbox + 3, 0, large);
    memset(ends[0].inbox + last, 0, 9);
    assert_memory_equal(ends[0].inbox, zeros, sizeof zeros);
}

/* Each put's source is wiped as soon as it is delivered. Odd puts are pooled. */
static void delivered_bytes_may_be_reused(void **state)
{
    enum { PUTS = 16, STRIDE = RANGE_BYTES / PUTS };
    static char expected[POOL_BYTES + 2 * RANGE_BYTES];

    (void)state;
    start_job(2);
    for (uint32_t tag = 0; tag < PUTS; tag++) {
        size_t at = (size_t)tag * STRIDE;
        uint32_t bytes = tag % 3 ? STRIDE : 8;

        fill(expected + (tag % 2 ? RANGE_BYTES : POOL_BYTES) + at, bytes, tag);
        fill((tag % 2 ? ends[0].outbox : outbox_of(0, 1)) + at, bytes, tag);
        if (tag % 2)
            put_pooled(0, 1, at, RANGE_BYTES + at, bytes, tag);
        else
            put(0, 1, at, bytes, tag, true);
    }
    for (uint32_t tag = 0; tag < PUTS; tag++) {
        while (told(0, WEFT_NET_DELIVERED, 1) <= tag)
            poll_all();
        assert_int_equal(ends[0].from[1].delivered[tag], tag);
        memset((tag % 2 ? ends[0].outbox : outbox_of(0, 1)) + (size_t)tag * STRIDE, 0, STRIDE);
    }
    await(1, WEFT_NET_ARRIVED, 0, PUTS);
    assert_memory_equal(ends[1].inbox, expected, sizeof expected);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        assert_int_equal(ends[1].from[0].arrived[tag], tag);
}

static void more_than_the_kernel_holds_waits_its_turn(void **state)
{
    enum { PUTS = 24 };

    (void)state;
    start_job(2);
    assert_reaches(0, 1);
    fill(outbox_of(1, 0), RANGE_BYTES, 5);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        put(1, 0, 0, RANGE_BYTES, tag, true);
    while (weft_net_poll(ends[1].net))
        continue;
    await(1, WEFT_NET_DELIVERED, 0, PUTS);
    await(0, WEFT_NET_ARRIVED, 1, PUTS);
    assert_memory_equal(inbox_of(0, 1), outbox_of(1, 0), RANGE_BYTES);
}

static void a_later_put_has_the_lazy_ones_confirmed(void **state)
{
    enum { PUTS = 8, STRIDE = RANGE_BYTES / PUTS };

    (void)state;
    start_job(2);
    fill(outbox_of(0, 1), RANGE_BYTES, 1);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        weft_net_put(ends[0].net, 1,
                     &(struct weft_net_put){.at = (size_t)tag * STRIDE,
                                            .bytes = STRIDE,
                                            .tag = tag,
                                            .confirm = true,
                                            .lazy_confirm = true});
    await(1, WEFT_NET_ARRIVED, 0, PUTS);
    assert_memory_equal(inbox_of(1, 0), outbox_of(0, 1), RANGE_BYTES);
    put(0, 1, 0, 0, PUTS, true);
    await(0, WEFT_NET_DELIVERED, 1, PUTS + 1);
    settle();
    assert_int_equal(told(0, WEFT_NET_DELIVERED, 1), PUTS + 1);
    for (uint32_t tag = 0; tag <= PUTS; tag++)
        assert_int_equal(ends[0].from[1].delivered[tag], tag);
}

static void an_answer_has_a_lazy_put_confirmed(void **state)
{
    (void)state;
    start_job(2);
    ends[1].echoes = true;
    weft_net_put(ends[0].net, 1,
                 &(struct weft_net_put){.bytes = 8, .confirm = true, .lazy_confirm = true});
    await(0, WEFT_NET_DELIVERED, 1, 1);
}

static void bytes_are_queued_only_for_a_connected_peer(void **state)
{
    (void)state;
    start_job(3);
    put(0, 1, 0, RANGE_BYTES, 0, true);
    assert_int_equal(weft_net_queued(ends[0].net, 1), 0);
    await(0, WEFT_NET_DELIVERED, 1, 1);
    assert_int_equal(weft_net_queued(ends[0].net, 1), 0);
    for (uint32_t tag = 0; tag < 64; tag++)
        put(0, 1, 0, 1000, tag, true);
    assert_int_equal(weft_net_queued(ends[0].net, 1), weft_net_is_rdma(ends[0].net) ? 0 : 64000);
    assert_int_equal(weft_net_queued(ends[0].net, 2), 0);
    for (uint32_t tag = 0; tag < 64; tag++)
        put(0, 1, 0, RANGE_BYTES, tag, true);
    close_end(1);
    await(0, WEFT_NET_CLOSED, 1, 1);
    assert_int_equal(weft_net_queued(ends[0].net, 1), 0);
}

static void the_user_may_put_while_it_is_told(void **state)
{
    (void)state;
    start_job(2);
    ends[1].echoes = true;
    for (uint32_t tag = 0; tag < 200; tag++)
        put(0, 1, 0, 8, tag, true);
    await(0, WEFT_NET_ARRIVED, 1, 200);
    for (uint32_t tag = 0; tag < 200; tag++)
        assert_int_equal(ends[0].from[1].arrived[tag], tag);
}

static void everyone_dials_everyone(void **state)
{
    enum { RANKS = 5 };

    (void)state;
    start_job(RANKS);
    for (int pair = 0; pair < RANKS * RANKS; pair++) {
        if (pair / RANKS != pair % RANKS)
            weft_net_connect(ends[pair / RANKS].net, pair % RANKS);
    }
    for (int pair = 0; pair < RANKS * RANKS; pair++) {
        if (pair / RANKS == pair % RANKS)
            continue;
        assert_reaches(pair / RANKS, pair % RANKS);
        assert_int_equal(told(pair / RANKS, WEFT_NET_CONNECTED, pair % RANKS), 1);
    }
}

static void a_peer_may_dial_before_we_start(void **state)
{
    (void)state;
    for (int rank = 0; rank < 2; rank++) {
        struct weft_net_self self = self_of(rank, 2);
        open_end(&self);
    }
    start_end(0);
    put(0, 1, 0, 8, 3, true);
    settle();
    assert_int_equal(told(0, WEFT_NET_CONNECTED, 1), 0);
    start_end(1);
    await(0, WEFT_NET_DELIVERED, 1, 1);
}

static void what_was_delivered_is_told_before_the_hang_up(void **state)
{
    struct footprint before = measure_footprint();

    (void)state;
    start_job(2);
    for (uint32_t tag = 0; tag < 100; tag++)
        put(0, 1, 0, 1000, tag, tag == 99);
    await(0, WEFT_NET_DELIVERED, 1, 1);
    begin_capture();
    close_end(0);
    await(1, WEFT_NET_CLOSED, 0, 1);
    put(1, 0, 0, 8, 0, true);
    settle();
    assert_string_equal(end_capture(), "");
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), 100);
    assert_int_equal(told(1, WEFT_NET_DELIVERED, 0), 0);
    close_end(1);
    assert_footprint(before);
}

static char source[RANGE_BYTES + 8], target[RANGE_BYTES + 8];

static void a_put_between_regions_goes_in_order_with_the_others(void **state)
{
    static char expected[sizeof target];
    const uint32_t large = RANGE_BYTES - 100;

    (void)state;
    start_job(2);
    struct weft_net_region *from = register_at(0, source + 1, RANGE_BYTES);
    struct weft_net_region *to = register_at(1, target + 3, RANGE_BYTES);

    fill(source, sizeof source, 1);
    memset(target, 0, sizeof target);
    put_to_region(0, 1, from, 100, to->key, 2, large);
    put(0, 1, 0, 8, 8, true);
    put_to_region(0, 1, from, 0, to->key, RANGE_BYTES - 9, 9);
    await(1, WEFT_NET_ARRIVED, 0, 3);
    memcpy(expected + 3 + 2, source + 1 + 100, large);
    memcpy(expected + 3 + RANGE_BYTES - 9, source + 1, 9);
    assert_memory_equal(target, expected, sizeof target);
    await(0, WEFT_NET_DELIVERED, 1, 3);
    assert_memory_equal(ends[1].from[0].arrived, ((uint32_t[]){large, 8, 9}), 12);
    assert_memory_equal(ends[0].from[1].delivered, ((uint32_t[]){large, 8, 9}), 12);

    put_to_region(0, 1, from, 0, to->key, 0, 1000);
    assert_int_equal(weft_net_queued(ends[0].net, 1), 0);
    await(0, WEFT_NET_DELIVERED, 1, 4);
    await(1, WEFT_NET_ARRIVED, 0, 4);
    weft_net_deregister(ends[0].net, from);
    weft_net_deregister(ends[1].net, to);
    assert_reaches(0, 1);
    assert_null(weft_net_register(
        ends[0].net, &(struct weft_net_memory){.base = source, .bytes = 8, .on_gpu = true}));
}

static unsigned ends_told(int rank, int peer)
{
    return told(rank, WEFT_NET_FAILED, peer) + told(rank, WEFT_NET_CLOSED, peer);
}

/* Over TCP the key's extra bit would be shifted out of the header, and leave a valid key. */
static void a_key_that_no_region_can_have_ends_its_link(void **state)
{
    (void)state;
    start_job(2);
    target[0] = 0;
    source[0] = 1;
    struct weft_net_region *from = register_at(0, source, RANGE_BYTES);
    struct weft_net_region *to = register_at(1, target, RANGE_BYTES);

    begin_capture();
    put_to_region(0, 1, from, 0, to->key ^ 1 << 24, 0, 8);
    while (!ends_told(0, 1) || !ends_told(1, 0))
        poll_all();
    assert_contains(end_capture(), "rank ");
    assert_int_equal(target[0], 0);
    weft_net_deregister(ends[0].net, from);
    weft_net_deregister(ends[1].net, to);
}

/*
 * Rank 1 puts past the end of a region. Rank 2 puts into one that has been deregistered, or over
 * TCP, which would only drop that put, into one that has never existed.
 */
static void a_put_outside_registered_memory_only_ends_its_link(void **state)
{
    static const char zeros[sizeof target];

    (void)state;
    start_job(4);
    memset(target, 0, sizeof target);
    memset(source, 1, sizeof source);
    struct weft_net_region *gone = register_at(0, target, RANGE_BYTES);
    uint64_t bad_key = gone->key + (weft_net_is_rdma(ends[0].net) ? 0 : 2);

    weft_net_deregister(ends[0].net, gone);
    struct weft_net_region *to = register_at(0, target, RANGE_BYTES);
    for (int rank = 1; rank <= 2; rank++) {
        struct weft_net_region *from = register_at(rank, source, RANGE_BYTES);

        begin_capture();
        put_to_region(rank, 0, from, 0, rank == 1 ? to->key : bad_key,
                      rank == 1 ? RANGE_BYTES - 7 : 0, 8);
        while (!ends_told(rank, 0) || !ends_told(0, rank))
            poll_all();
        assert_contains(end_capture(), "rank ");
        assert_true(told(rank, WEFT_NET_FAILED, 0) || told(0, WEFT_NET_FAILED, rank));
        assert_int_equal(told(0, WEFT_NET_ARRIVED, rank), 0);
        weft_net_deregister(ends[rank].net, from);
    }
    assert_memory_equal(target, zeros, sizeof target);
    weft_net_deregister(ends[0].net, to);
    assert_reaches(3, 0);
}

static void nothing_moves_after_a_disconnect(void **state)
{
    static const char zeros[RANGE_BYTES];

    (void)state;
    start_job(3);
    assert_reaches(0, 1);
    for (uint32_t tag = 0; tag < 64; tag++) {
        put(0, 1, 0, RANGE_BYTES, tag, true);
        put(1, 0, 0, RANGE_BYTES, tag, true);
    }
    fill(outbox_of(1, 0), RANGE_BYTES, 1);
    poll_all();
    struct record before = ends[0].from[1];

    begin_capture();
    weft_net_disconnect(ends[0].net, 1);
    weft_net_disconnect(ends[0].net, 1);
    memset(inbox_of(0, 1), 0, RANGE_BYTES);
    memset(outbox_of(0, 1), 'x', RANGE_BYTES);
    put(0, 1, 0, 8, 0, true);
    await(1, WEFT_NET_CLOSED, 0, 1);
    settle();
    assert_string_equal(end_capture(), "");
    assert_memory_equal(inbox_of(0, 1), zeros, RANGE_BYTES);
    assert_null(memchr(inbox_of(1, 0), 'x', RANGE_BYTES));
    assert_memory_equal(ends[0].from[1].counts, before.counts, sizeof before.counts);
    assert_reaches(0, 2);
}

static uint16_t port_of(int rank)
{
    return ends[rank].net->info.endpoint.port;
}

/*
 * Resets the connections that rank 0 has made, as a firewall would. The call that does so would
 * also drop unread bytes, which a reset from the network does not, so those are read first.
 */
static void reset_connections(void)
{
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in peer = {0};
        int unread = 0;

        while (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
               peer.sin_family == AF_INET && ntohs(peer.sin_port) == port_of(1) &&
               ioctl(fd, FIONREAD, &unread) == 0) {
            if (unread == 0) {
                assert_int_equal(connect(fd, &(struct sockaddr){0}, sizeof(struct sockaddr)), 0);
                break;
            }
            weft_net_sleep(ends[0].net, 0);
            weft_net_poll(ends[0].net);
        }
    }
}

enum { MIXED_PUTS = 600, MIXED_BYTES = RANGE_BYTES / MIXED_PUTS, OVERTAKING_TAG = 1 << 20 };

/* Of every six, one overtakes, one is between regions, one is lazy, and one is not confirmed. */
static struct weft_net_put mixed_put(uint32_t number, const struct weft_net_region *from,
                                     uint64_t key)
{
    size_t at = (size_t)number * MIXED_BYTES;

    if (number % 6 == 0)
        return (struct weft_net_put){.tag = OVERTAKING_TAG + number, .overtakes = true};
    return (struct weft_net_put){.at = at,
                                 .from = at,
                                 .bytes = MIXED_BYTES,
                                 .tag = number,
                                 .source = number % 6 == 1 ? from : NULL,
                                 .key = number % 6 == 1 ? key : 0,
                                 .confirm = number % 6 != 2,
                                 .lazy_confirm = number % 6 == 3};
}

static void assert_each_mixed_put_came_once(int rank)
{
    const struct record *record = &ends[rank].from[!rank];
    uint32_t in_order = 0, overtaking = 0, confirmed = 0;

    for (uint32_t i = 0; i < MIXED_PUTS; i++) {
        if (record->arrived[i] >= OVERTAKING_TAG) {
            assert_int_equal(record->arrived[i], OVERTAKING_TAG + 6 * overtaking++);
        } else {
            in_order += 1 + (in_order % 6 == 5);
            assert_int_equal(record->arrived[i], in_order);
        }
        if (i % 6 != 0 && i % 6 != 2)
            assert_int_equal(record->delivered[confirmed++], i);
    }
    assert_int_equal(told(rank, WEFT_NET_ARRIVED, !rank), MIXED_PUTS);
    assert_int_equal(told(rank, WEFT_NET_DELIVERED, !rank), confirmed);
    assert_int_equal(told(rank, WEFT_NET_CONNECTED, !rank), 1);
    assert_int_equal(ends_told(rank, !rank), 0);
}

/* Wipes the sources of the puts that are DELIVERED, so that sending one again would show. */
static void wipe_delivered(int rank, char *region)
{
    unsigned count = told(rank, WEFT_NET_DELIVERED, !rank);
    size_t bytes = count ? (ends[rank].from[!rank].delivered[count - 1] + 1) * MIXED_BYTES : 0;

    memset(outbox_of(rank, !rank), 0, bytes);
    memset(region, 0, bytes);
}

/* The ends are polled in a random order, so resets also hit links that are being replaced. */
static void no_put_is_lost_or_doubled_by_resets(void **state)
{
    static char regions[2][2][RANGE_BYTES], expected[RANGE_BYTES];
    struct weft_net_region *from[2], *to[2];
    uint32_t random = 1;

    (void)state;
    start_job(2);
    weft_net_connect(ends[0].net, 1);
    await(0, WEFT_NET_CONNECTED, 1, 1);
    fill(expected, RANGE_BYTES, 7);
    for (int rank = 0; rank < 2; rank++) {
        memcpy(outbox_of(rank, !rank), expected, RANGE_BYTES);
        from[rank] =
            register_at(rank, memcpy(regions[rank][0], expected, RANGE_BYTES), RANGE_BYTES);
        to[rank] = register_at(rank, regions[rank][1], RANGE_BYTES);
    }
    begin_capture();
    for (uint32_t number = 0; number < MIXED_PUTS; number++) {
        for (int rank = 0; rank < 2; rank++) {
            struct weft_net_put next = mixed_put(number, from[rank], to[!rank]->key);

            weft_net_put(ends[rank].net, !rank, &next);
        }
        int polled = (int)((random = random * 1664525 + 1013904223) >> 31);
        if (number % 3 == 0) {
            weft_net_sleep(ends[polled].net, 0);
            weft_net_poll(ends[polled].net);
            wipe_delivered(polled, regions[polled][0]);
        }
        if (number % 120 == 60 || number % 240 == 75)
            reset_connections();
        while (number % 120 == 119 && told(0, WEFT_NET_DELIVERED, 1) < (number + 1) / 6 * 4)
            poll_all();
    }
    for (int rank = 0; rank < 2; rank++)
        await(rank, WEFT_NET_DELIVERED, !rank, MIXED_PUTS / 6 * 4);
    settle();
    assert_contains(end_capture(), "has failed over: the connection was reset; it now uses ");
    for (int rank = 0; rank < 2; rank++) {
        assert_each_mixed_put_came_once(rank);
        for (size_t at = 0, number = 0; number < MIXED_PUTS; number++, at += MIXED_BYTES) {
            const char *landed = number % 6 == 1 ? regions[rank][1] : inbox_of(rank, !rank);

            if (number % 6 != 0)
                assert_memory_equal(landed + at, expected + at, MIXED_BYTES);
        }
        weft_net_deregister(ends[rank].net, from[rank]);
        weft_net_deregister(ends[rank].net, to[rank]);
    }
}

/* Either rank's carrier may ask. Large puts are under way, and none lands again once it ARRIVED. */
static void a_carrier_may_have_its_link_renewed(void **state)
{
    enum { PUTS = 8, STRIDE = RANGE_BYTES / PUTS };
    static const char zeros[RANGE_BYTES];

    (void)state;
    start_job(2);
    assert_reaches(0, 1);
    for (int round = 0; round < 4; round++) {
        unsigned before = told(1, WEFT_NET_ARRIVED, 0), wiped = 0;

        fill(outbox_of(0, 1), RANGE_BYTES, (uint32_t)round);
        for (uint32_t tag = 0; tag < PUTS; tag++)
            put(0, 1, (size_t)tag * STRIDE, STRIDE, tag, true);
        uint32_t generation = ends[0].net->peers[1]->failover.generation;

        memset(ends[round % 2].net->quiet_until, 0, sizeof ends[0].net->quiet_until);
        begin_capture();
        weft_peers_renew(ends[round % 2].net, !(round % 2), round / 2, "a test asks");
        while (wiped < PUTS || ends[0].net->peers[1]->failover.generation == generation) {
            poll_all();
            for (; before + wiped < told(1, WEFT_NET_ARRIVED, 0); wiped++) {
                char *landed = inbox_of(1, 0) + (size_t)wiped * STRIDE;

                assert_memory_equal(landed, outbox_of(0, 1) + (size_t)wiped * STRIDE, STRIDE);
                memset(landed, 0, STRIDE);
            }
        }
        await(0, WEFT_NET_DELIVERED, 1, before + PUTS);
        assert_reaches(1, 0);
        settle();
        assert_contains(end_capture(), round / 2 ? "has failed over: a test asks; it now uses "
                                                 : "was renewed: a test asks; it now uses ");
        assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), before + PUTS);
        assert_memory_equal(inbox_of(1, 0), zeros, RANGE_BYTES);
    }
}

static void a_peer_that_exits_after_a_reset_has_hung_up(void **state)
{
    for (int leaver = 0; leaver < 2; leaver++) {
        struct footprint before = measure_footprint();

        start_job(2);
        assert_reaches(0, 1);
        put(leaver, !leaver, 0, 8, 0, true);
        unsigned delivered = told(leaver, WEFT_NET_DELIVERED, !leaver) + 1;

        await(leaver, WEFT_NET_DELIVERED, !leaver, delivered);
        begin_capture();
        reset_connections();
        close_end(leaver);
        await(!leaver, WEFT_NET_CLOSED, leaver, 1);
        assert_string_equal(end_capture(), "");
        assert_int_equal(told(!leaver, WEFT_NET_ARRIVED, leaver), delivered);
        close_job(state);
        assert_int_equal(measure_footprint().descriptors, before.descriptors);
    }
}

/* A rank that only returns credits asks for no DELIVERED, and must not keep its puts for ever. */
static void puts_that_have_arrived_are_forgotten(void **state)
{
    enum { PUTS = 3000 };

    (void)state;
    start_job(2);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        weft_net_put(ends[0].net, 1, &(struct weft_net_put){.tag = tag, .overtakes = true});
    await(1, WEFT_NET_ARRIVED, 0, PUTS);
    settle();
    assert_in_range(ends[0].net->peers[1]->journal.puts.count, 0, 256);
    assert_int_equal(told(0, WEFT_NET_DELIVERED, 1), 0);
}

static void *serve_rank_one(void *count)
{
    await_asleep(1, WEFT_NET_ARRIVED, 0, *(unsigned *)count);
    while (weft_net_poll(ends[1].net))
        continue;
    return NULL;
}

/* A missed wake-up would hang here. */
static void traffic_ends_a_sleep(void **state)
{
    unsigned rounds = 100;
    pthread_t thread;

    (void)state;
    start_job(2);
    ends[1].echoes = true;
    assert_int_equal(pthread_create(&thread, NULL, serve_rank_one, &rounds), 0);
    for (unsigned round = 1; round <= rounds; round++) {
        put(0, 1, 0, round % 25 ? 8 : RANGE_BYTES, round, true);
        weft_net_sleep(ends[0].net, -1);
        await_asleep(0, WEFT_NET_ARRIVED, 1, round);
        await_asleep(0, WEFT_NET_DELIVERED, 1, round);
    }
    pthread_join(thread, NULL);
}

static void *wake_soon(void *net)
{
    pause_ms(20);
    weft_net_wake(net);
    return NULL;
}

static void a_wake_or_the_time_limit_ends_a_sleep(void **state)
{
    pthread_t thread;

    (void)state;
    start_job(2);
    settle();
    weft_net_wake(ends[0].net);
    weft_net_sleep(ends[0].net, -1);
    weft_net_sleep(ends[0].net, 1000);
    assert_int_equal(pthread_create(&thread, NULL, wake_soon, ends[0].net), 0);
    weft_net_sleep(ends[0].net, -1);
    pthread_join(thread, NULL);
    assert_false(weft_net_poll(ends[0].net));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_transport_is_the_one_asked_for, close_job),
        cmocka_unit_test_teardown(a_put_changes_its_own_bytes_only, close_job),
        cmocka_unit_test_teardown(puts_keep_their_order_in_both_directions, close_job),
        cmocka_unit_test_teardown(a_pooled_put_goes_from_any_place_to_any_place, close_job),
        cmocka_unit_test_teardown(delivered_bytes_may_be_reused, close_job),
        cmocka_unit_test_teardown(more_than_the_kernel_holds_waits_its_turn, close_job),
        cmocka_unit_test_teardown(a_later_put_has_the_lazy_ones_confirmed, close_job),
        cmocka_unit_test_teardown(an_answer_has_a_lazy_put_confirmed, close_job),
        cmocka_unit_test_teardown(bytes_are_queued_only_for_a_connected_peer, close_job),
        cmocka_unit_test_teardown(the_user_may_put_while_it_is_told, close_job),
        cmocka_unit_test_teardown(everyone_dials_everyone, close_job),
        cmocka_unit_test_teardown(a_peer_may_dial_before_we_start, close_job),
        cmocka_unit_test_teardown(what_was_delivered_is_told_before_the_hang_up, close_job),
        cmocka_unit_test_teardown(a_put_between_regions_goes_in_order_with_the_others, close_job),
        cmocka_unit_test_teardown(a_key_that_no_region_can_have_ends_its_link, close_job),
        cmocka_unit_test_teardown(a_put_outside_registered_memory_only_ends_its_link, close_job),
        cmocka_unit_test_teardown(nothing_moves_after_a_disconnect, close_job),
        cmocka_unit_test_teardown(no_put_is_lost_or_doubled_by_resets, close_job),
        cmocka_unit_test_teardown(a_carrier_may_have_its_link_renewed, close_job),
        cmocka_unit_test_teardown(a_peer_that_exits_after_a_reset_has_hung_up, close_job),
        cmocka_unit_test_teardown(puts_that_have_arrived_are_forgotten, close_job),
        cmocka_unit_test_teardown(traffic_ends_a_sleep, close_job),
        cmocka_unit_test_teardown(a_wake_or_the_time_limit_ends_a_sleep, close_job),
    };

    unsetenv("NCCL_DEBUG");
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
