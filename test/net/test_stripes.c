/* Stripes of the TCP carrier over loopback, and the threads that serve them. */
#include "mock.h"

#include "base/clock.h"
#include "transport/tcp/stripe.h"
#include "transport/tcp/thread_load.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Beside its stripes, a rank that has threads takes an epoll set and two eventfds. */
#define THREAD_DESCRIPTORS 3

/* The value of NCCL_SOCKET_NTHREADS with which the tests of traffic run. */
static const char *threads;

static void start_striped(int nranks)
{
    setenv("NCCL_SOCKET_NTHREADS", threads, 1);
    setenv("NCCL_NSOCKS_PERTHREAD", "2", 1);
    start_job(nranks);
}

/* Sends `total` bytes, lets any stripes connect, and then forgets the news. */
static void send_and_forget(int rank, int peer, uint32_t put_bytes, size_t total)
{
    unsigned count = total / put_bytes;

    for (unsigned i = 0; i < count; i++) {
        size_t at = (size_t)i * put_bytes % RANGE_BYTES;

        if (at == 0)
            await(peer, WEFT_NET_ARRIVED, rank, i);
        put(rank, peer, at, put_bytes, 0, true);
    }
    await(peer, WEFT_NET_ARRIVED, rank, count);
    await(rank, WEFT_NET_DELIVERED, peer, count);
    settle();
    ends[peer].from[rank].counts[WEFT_NET_ARRIVED] = 0;
    ends[rank].from[peer].counts[WEFT_NET_DELIVERED] = 0;
}

static void warm_up(int rank, int peer)
{
    send_and_forget(rank, peer, RANGE_BYTES, RANGE_BYTES);
}

static void await_growth(struct footprint from, int descriptors, int more_threads)
{
    for (int polls = 0;
         polls < 5000 && measure_footprint().descriptors < from.descriptors + descriptors; polls++)
        poll_all();
    settle();
    assert_int_equal(measure_footprint().descriptors, from.descriptors + descriptors);
    assert_int_equal(measure_footprint().threads, from.threads + more_threads);
}

static void the_settings_count_threads_and_stripes_from_the_first_large_put(void **state)
{
    struct footprint before = measure_footprint();

    setenv("NCCL_SOCKET_NTHREADS", " 3", 1);
    setenv("NCCL_NSOCKS_PERTHREAD", "2", 1);
    start_job(2);
    send_and_forget(0, 1, 8, 8);
    struct footprint connected = measure_footprint();
    send_and_forget(0, 1, 4096, RANGE_BYTES);
    await_growth(connected, 0, 0);
    warm_up(0, 1);
    await_growth(connected, 2 * (3 * 2 + THREAD_DESCRIPTORS), 2 * 3);
    close_job(state);
    assert_footprint(before);
}

/* The receiver is made busy by a user that takes long over each arrival. */
static void a_busy_receiver_starts_threads_only_on_spare_cores(void **state)
{
    static const struct {
        unsigned spare_cores;
        const char *setting;
        int threads;
    } cases[] = {{0, "", 0}, {1, "0", 0}, {1, "", 1}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct weft_net_self sender = self_of(0, 2), receiver = self_of(1, 2);

        setenv("NCCL_SOCKET_NTHREADS", cases[i].setting, 1);
        receiver.spare_cores = cases[i].spare_cores;
        open_end(&sender);
        open_end(&receiver);
        start_end(0);
        start_end(1);
        send_and_forget(0, 1, 8, 8);
        struct footprint connected = measure_footprint();
        ends[1].arrival_ms = 10;
        send_and_forget(0, 1, RANGE_BYTES / 4, WEFT_THREAD_LOAD_BYTES + RANGE_BYTES);
        /*
         * It asks for a stripe for each thread, its own included, and the sender adds an epoll set.
         */
        await_growth(connected, cases[i].threads ? 2 * 2 + THREAD_DESCRIPTORS + 1 : 0,
                     cases[i].threads);
        close_job(state);
    }
}

static bool is_high_load(int64_t busy_ns, int64_t pause_ns)
{
    struct weft_thread_load load = {0};

    for (int64_t start = 0; start < WEFT_NS_PER_S; start += busy_ns + pause_ns)
        weft_thread_load_add(&load, start, start + busy_ns);
    return weft_thread_load_is_high(&load);
}

static void a_slow_link_is_no_load_but_rare_long_calls_are(void **state)
{
    (void)state;
    assert_false(is_high_load(50000, 100000));
    assert_false(is_high_load(50000, 100 * WEFT_NS_PER_MS));
    assert_true(is_high_load(50000, 10000));
    assert_true(is_high_load(2 * WEFT_NS_PER_MS, 100 * WEFT_NS_PER_MS));
}

static void stripes_leave_descriptors_to_the_program(void **state)
{
    struct rlimit limit;

    (void)state;
    setenv("NCCL_NSOCKS_PERTHREAD", "64", 1);
    start_job(2);
    send_and_forget(0, 1, 8, 8);
    int before = measure_footprint().descriptors;
    getrlimit(RLIMIT_NOFILE, &limit);
    leave_descriptors(60);
    send_and_forget(0, 1, RANGE_BYTES, 8 * RANGE_BYTES);
    assert_in_range(measure_footprint().descriptors, before, before + 30);
    send_and_forget(0, 1, RANGE_BYTES, 8 * RANGE_BYTES);
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Fills the window, and confirms all but every fifth put. Returns their number. */
static uint32_t put_pieces(int rank, int peer, uint32_t seed)
{
    static const uint32_t sizes[] = {40001, 0, 8, 8192, 600011, 8191, 65536, 1};
    uint32_t count = 0;

    fill(outbox_of(rank, peer), RANGE_BYTES, seed);
    for (size_t at = 0; at < RANGE_BYTES; count++) {
        size_t bytes = sizes[(seed + count) % COUNT(sizes)];

        bytes = bytes < RANGE_BYTES - at ? bytes : RANGE_BYTES - at;
        put(rank, peer, at, (uint32_t)bytes, count, count % 5 != 4);
        at += bytes;
    }
    return count;
}

static void expect_pieces(int rank, int peer, uint32_t count)
{
    struct record *sent = &ends[rank].from[peer], *received = &ends[peer].from[rank];

    await(peer, WEFT_NET_ARRIVED, rank, count);
    assert_memory_equal(inbox_of(peer, rank), outbox_of(rank, peer), RANGE_BYTES);
    await(rank, WEFT_NET_DELIVERED, peer, count - count / 5);
    for (uint32_t tag = 0; tag < count; tag++) {
        assert_int_equal(received->arrived[tag], tag);
        if (tag % 5 != 4)
            assert_int_equal(sent->delivered[tag - tag / 5], tag);
    }
    received->counts[WEFT_NET_ARRIVED] = sent->counts[WEFT_NET_DELIVERED] = 0;
}

static void pooled_puts_are_striped_too(void **state)
{
    (void)state;
    start_striped(2);
    warm_up(0, 1);
    fill(ends[0].outbox, POOL_BYTES, 1);
    put_pooled(0, 1, 11, RANGE_BYTES, RANGE_BYTES, 0);
    await(1, WEFT_NET_ARRIVED, 0, 1);
    assert_memory_equal(ends[1].inbox + RANGE_BYTES, ends[0].outbox + 11, RANGE_BYTES);
}

static void puts_between_regions_are_striped_too(void **state)
{
    static char source[RANGE_BYTES + 11], target[RANGE_BYTES + 5];

    (void)state;
    start_striped(2);
    warm_up(0, 1);
    struct weft_net_region *from = register_at(0, source, sizeof source);
    struct weft_net_region *to = register_at(1, target, sizeof target);

    fill(source, sizeof source, 1);
    put_to_region(0, 1, from, 11, to->key, 5, RANGE_BYTES);
    await(1, WEFT_NET_ARRIVED, 0, 1);
    assert_memory_equal(target + 5, source + 11, RANGE_BYTES);
    await(0, WEFT_NET_DELIVERED, 1, 1);
    uint64_t old_key = to->key;

    weft_net_deregister(ends[1].net, to);
    put_to_region(0, 1, from, 0, old_key, 5, RANGE_BYTES);
    await(1, WEFT_NET_ARRIVED, 0, 2);
    await(0, WEFT_NET_DELIVERED, 1, 2);
    assert_memory_equal(target + 5, source + 11, RANGE_BYTES);
    weft_net_deregister(ends[0].net, from);
    ends[1].from[0].counts[WEFT_NET_ARRIVED] = ends[0].from[1].counts[WEFT_NET_DELIVERED] = 0;
    expect_pieces(0, 1, put_pieces(0, 1, 3));
}

static void puts_of_all_sizes_keep_their_order(void **state)
{
    (void)state;
    start_striped(2);
    warm_up(0, 1);
    warm_up(1, 0);
    for (uint32_t seed = 0; seed < 16; seed += 2) {
        uint32_t there = put_pieces(0, 1, seed), back = put_pieces(1, 0, seed + 1);

        expect_pieces(0, 1, there);
        expect_pieces(1, 0, back);
    }
}

/* To send more than an inbox holds, a test has threads write the same bytes to one place. */
static void skip_overlap_if_sanitized(void)
{
#ifdef __SANITIZE_THREAD__
    skip();
#endif
}

/* Far more than the kernel holds. The small put at the end is acknowledged, but must wait. */
static void flood(int rank, int peer)
{
    skip_overlap_if_sanitized();
    for (uint32_t tag = 0; tag <= 100; tag++)
        put(rank, peer, tag < 100 ? 8 : 0, tag < 100 ? RANGE_BYTES - 8 : 8, tag, true);
}

static void a_peer_that_does_not_read_holds_up_no_other(void **state)
{
    (void)state;
    start_striped(3);
    warm_up(0, 1);
    warm_up(0, 2);
    struct weft_net *stopped = ends[1].net;
    ends[1].net = NULL;
    flood(0, 1);
    settle();
    expect_pieces(0, 2, put_pieces(0, 2, 0));
    ends[1].net = stopped;
    assert_int_equal(told(0, WEFT_NET_DELIVERED, 1), 0);
    await(1, WEFT_NET_ARRIVED, 0, 101);
    await(0, WEFT_NET_DELIVERED, 1, 101);
}

static void either_end_may_hang_up_in_a_flood(void **state)
{
    struct footprint before = measure_footprint();

    for (int leaver = 0; leaver < 2; leaver++) {
        start_striped(2);
        warm_up(0, 1);
        flood(0, 1);
        while (told(0, WEFT_NET_DELIVERED, 1) == 0)
            poll_all();
        begin_capture();
        close_end(leaver);
        await(!leaver, WEFT_NET_CLOSED, leaver, 1);
        assert_string_equal(end_capture(), "");
        assert_in_range(told(1, WEFT_NET_ARRIVED, 0), told(0, WEFT_NET_DELIVERED, 1), 101);
        close_job(state);
        assert_footprint(before);
    }
}

static void more_puts_than_slots_wait_their_turn(void **state)
{
    enum { PUTS = 3 * WEFT_STRIPE_SLOTS + 1, BYTES = 8192 };

    (void)state;
    skip_overlap_if_sanitized();
    start_striped(2);
    warm_up(0, 1);
    fill(outbox_of(0, 1), RANGE_BYTES, 3);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        put(0, 1, (size_t)tag * BYTES % RANGE_BYTES, BYTES, tag, tag == PUTS - 1);
    while (weft_net_poll(ends[0].net))
        continue;
    /* Rank 1 has confirmed none, so no slot has been used twice. */
    assert_in_range(weft_net_queued(ends[0].net, 1), (PUTS - WEFT_STRIPE_SLOTS) * BYTES,
                    (PUTS - 1) * BYTES);
    await(0, WEFT_NET_DELIVERED, 1, 1);
    assert_int_equal(weft_net_queued(ends[0].net, 1), 0);
    close_end(0);
    await(1, WEFT_NET_CLOSED, 0, 1);
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), PUTS);
    assert_memory_equal(inbox_of(1, 0), outbox_of(0, 1), RANGE_BYTES);
}

enum { ROUNDS = 200 };

static void *echo_as_rank_one(void *unused)
{
    await_asleep(1, WEFT_NET_CLOSED, 0, 1);
    return unused;
}

/* A missed wake-up would hang here. */
static void striped_traffic_ends_a_sleep(void **state)
{
    pthread_t thread;

    (void)state;
    start_striped(2);
    ends[1].echoes = true;
    assert_int_equal(pthread_create(&thread, NULL, echo_as_rank_one, NULL), 0);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        put(0, 1, 0, round % 8 ? 70000 : RANGE_BYTES, round, true);
        await_asleep(0, WEFT_NET_ARRIVED, 1, round);
        await_asleep(0, WEFT_NET_DELIVERED, 1, round);
    }
    close_end(0);
    pthread_join(thread, NULL);
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), ROUNDS);
}

static void *do_nothing(void *unused)
{
    return unused;
}

int main(void)
{
    const struct CMUnitTest counts[] = {
        TCP_TEST(the_settings_count_threads_and_stripes_from_the_first_large_put),
        TCP_TEST(a_busy_receiver_starts_threads_only_on_spare_cores),
        TCP_TEST(a_slow_link_is_no_load_but_rare_long_calls_are),
        TCP_TEST(stripes_leave_descriptors_to_the_program),
    };
    const struct CMUnitTest traffic[] = {
        TCP_TEST(pooled_puts_are_striped_too),
        TCP_TEST(puts_between_regions_are_striped_too),
        TCP_TEST(puts_of_all_sizes_keep_their_order),
        TCP_TEST(a_peer_that_does_not_read_holds_up_no_other),
        TCP_TEST(either_end_may_hang_up_in_a_flood),
        TCP_TEST(more_puts_than_slots_wait_their_turn),
        TCP_TEST(striped_traffic_ends_a_sleep),
    };
    /* The user's thread copies alone, with another, and not at all. */
    static const char *const variants[] = {"0", "1", "3"};
    pthread_t first;

    /* ThreadSanitizer starts a thread of its own along with a program's first. */
    pthread_create(&first, NULL, do_nothing, NULL);
    pthread_join(first, NULL);
    int failures = cmocka_run_group_tests(counts, NULL, NULL);

    for (size_t i = 0; i < COUNT(variants); i++) {
        threads = variants[i];
        failures += cmocka_run_group_tests_name(threads, traffic, NULL, NULL);
    }
    return failures;
}
