/* The TCP carrier, as rank 0, against a mock rank 1 that writes frames by hand. */
#include "mock.h"

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/tcp.h"
#include "transport/tcp/stripe_set.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct fields {
    uint64_t at;
    uint32_t bytes, tag, kind, acks;
};

struct header {
    unsigned char bytes[WEFT_FRAME_HEADER_BYTES];
};

static struct header header_of(struct fields fields)
{
    const uint32_t words[] = {fields.bytes, fields.tag, fields.kind, fields.acks};
    struct header header;

    weft_put64(header.bytes, fields.at);
    for (size_t i = 0; i < COUNT(words); i++)
        weft_put32(header.bytes + 8 + 4 * i, words[i]);
    return header;
}

static void say_header(int fd, struct fields fields)
{
    say(fd, header_of(fields).bytes, WEFT_FRAME_HEADER_BYTES);
}

static void expect_header(int fd, struct fields fields)
{
    expect_bytes(fd, header_of(fields).bytes, WEFT_FRAME_HEADER_BYTES);
}

static int join(void)
{
    weft_descriptor_close(start_beside_mock(0));
    int fd = call(0);
    greet(fd, 1, 0);
    expect_handshake(fd, 0, 1);
    return fd;
}

static void frames_that_break_the_rules_fail_the_peer(void **state)
{
    static const struct fields bad[] = {
        {RANGE_BYTES - 7, 8, 0, WEFT_FRAME_PUT, 0},
        {RANGE_BYTES + 1, 0, 0, WEFT_FRAME_PUT, 0},
        {0, RANGE_BYTES + 1, 0, WEFT_FRAME_PUT, 0},
        {WEFT_PLACE_POOLED | (POOL_BYTES - 7), 8, 0, WEFT_FRAME_PUT, 0},
        {WEFT_PLACE_POOLED | (POOL_BYTES + 1), 0, 0, WEFT_FRAME_PUT, 0},
        {8, UINT32_MAX, 0, WEFT_FRAME_PUT, 0},
        {UINT64_MAX - 7, 8, 0, WEFT_FRAME_PUT, 0},
        {UINT64_C(1) << 32, 8, 0, WEFT_FRAME_PUT, 0},
        {0, 8, UINT32_C(1) << 31, WEFT_FRAME_PUT, 0},
        {0, 8, 0, 0, 0},
        {0, 8, 0, WEFT_FRAME_KINDS_END, 0},
        {0, 8, 0, WEFT_FRAME_ACK, 0},
        {0, 8, 0, WEFT_FRAME_ACK_REQUEST, 0},
        {0, 8, 0, WEFT_FRAME_PUT_STRIPED, 0},
        {0, 8, 0, WEFT_FRAME_PUT_AHEAD, 0},
        {0, 8, 0, WEFT_FRAME_WIDEN, 0},
        {0, 0, 0, WEFT_FRAME_ACK, 1},
        {0, 0, 0, WEFT_FRAME_ACK, UINT32_MAX},
    };
    static const char zeros[POOL_BYTES + 2 * RANGE_BYTES];

    for (size_t i = 0; i < COUNT(bad); i++) {
        int fd = join();
        say_header(fd, bad[i]);
        say(fd, "intruder", 8);
        begin_capture();
        await(0, WEFT_NET_FAILED, 1, 1);
        assert_contains(end_capture(), "rank 1 at 127.0.0.1:");
        assert_int_equal(told(0, WEFT_NET_ARRIVED, 1) + told(0, WEFT_NET_DELIVERED, 1), 0);
        assert_int_equal(memcmp(ends[0].inbox, zeros, sizeof zeros), 0);
        expect_silent_hang_up(fd);
        close_job(state);
    }
}

static void a_frame_may_come_byte_by_byte(void **state)
{
    struct header header = header_of((struct fields){5, 3, 77, WEFT_FRAME_PUT_WANTS_ACK, 0});
    int fd = join();

    (void)state;
    for (size_t i = 0; i < sizeof header.bytes + 3; i++) {
        assert_int_equal(told(0, WEFT_NET_ARRIVED, 1), 0);
        say(fd, i < sizeof header.bytes ? &header.bytes[i] : (const unsigned char *)"x", 1);
        poll_all();
    }
    expect_header(fd, (struct fields){.kind = WEFT_FRAME_ACK, .acks = 1});
    assert_int_equal(ends[0].from[1].arrived[0], 77);
    assert_string_equal(inbox_of(0, 1) + 5, "xxx");
    weft_tcp_reset(fd);
}

static void a_region_may_go_in_the_middle_of_a_frame(void **state)
{
    char target[9] = "";
    int fd = join();
    struct weft_net_region *region = register_at(0, target, 8);

    (void)state;
    say_header(fd, (struct fields){.at = region->key << WEFT_TCP_OFFSET_BITS,
                                   .bytes = 8,
                                   .kind = WEFT_FRAME_PUT});
    say(fd, "half", 4);
    while (!target[3])
        poll_all();
    weft_net_deregister(ends[0].net, region);
    say(fd, "more", 4);
    say_header(fd, (struct fields){.bytes = 4, .kind = WEFT_FRAME_PUT});
    say(fd, "next", 4);
    await(0, WEFT_NET_ARRIVED, 1, 2);
    assert_string_equal(target, "half");
    assert_string_equal(inbox_of(0, 1), "next");
    weft_tcp_reset(fd);
}

static void a_receipt_rides_on_a_put(void **state)
{
    int fd = join();

    (void)state;
    ends[0].echoes = true;
    say_header(fd, (struct fields){.tag = 9, .kind = WEFT_FRAME_PUT_WANTS_ACK});
    expect_header(fd, (struct fields){.tag = 9, .kind = WEFT_FRAME_PUT, .acks = 1});
    settle();
    close_end(0);
    expect_silent_hang_up(fd);
}

static void a_put_to_acknowledge_gets_a_receipt_only_after_a_reminder(void **state)
{
    int fd = join();
    char byte;

    (void)state;
    say_header(fd, (struct fields){.kind = WEFT_FRAME_PUT_WANTS_TCP_ACK});
    await(0, WEFT_NET_ARRIVED, 1, 1);
    settle();
    assert_int_equal(recv(fd, &byte, 1, MSG_DONTWAIT), -1);
    say_header(fd, (struct fields){.kind = WEFT_FRAME_ACK_REQUEST});
    expect_header(fd, (struct fields){.kind = WEFT_FRAME_ACK, .acks = 1});
    weft_tcp_reset(fd);
}

static void a_put_that_may_overtake_leaves_first(void **state)
{
    int fd = join();

    (void)state;
    put(0, 1, 0, 0, 1, false);
    weft_net_put(ends[0].net, 1, &(struct weft_net_put){.tag = 2, .overtakes = true});
    expect_header(fd, (struct fields){.tag = 2, .kind = WEFT_FRAME_PUT_AHEAD});
    expect_header(fd, (struct fields){.tag = 1, .kind = WEFT_FRAME_PUT});
    weft_tcp_reset(fd);
}

static void put_unhurried(uint32_t tag)
{
    weft_net_put(ends[0].net, 1,
                 &(struct weft_net_put){.tag = tag, .confirm = true, .lazy_confirm = true});
}

static void an_unhurried_put_is_confirmed_by_the_next_frame_that_comes_back(void **state)
{
    int fd = join();
    char byte;

    (void)state;
    put_unhurried(5);
    expect_header(fd, (struct fields){.tag = 5, .kind = WEFT_FRAME_PUT_LAZY});
    weft_net_sleep(ends[0].net, 0);
    settle();
    assert_int_equal(recv(fd, &byte, 1, MSG_DONTWAIT), -1);
    assert_int_equal(told(0, WEFT_NET_DELIVERED, 1), 0);
    say_header(fd, (struct fields){.kind = WEFT_FRAME_PUT_AHEAD, .acks = 1});
    await(0, WEFT_NET_DELIVERED, 1, 1);
    assert_int_equal(ends[0].from[1].delivered[0], 5);
    weft_tcp_reset(fd);
}

static void an_unhurried_put_gets_no_receipt_of_its_own(void **state)
{
    int fd = join();

    (void)state;
    say_header(fd, (struct fields){.kind = WEFT_FRAME_PUT_LAZY});
    await(0, WEFT_NET_ARRIVED, 1, 1);
    settle();
    put(0, 1, 0, 0, 7, false);
    expect_header(fd, (struct fields){.tag = 7, .kind = WEFT_FRAME_PUT, .acks = 1});
    weft_tcp_reset(fd);
}

/* Put 1 leaves along with the unhurried one, and put 2 in a later send. */
static void puts_ask_for_receipts_only_while_an_unhurried_one_is_unconfirmed(void **state)
{
    int fd = join();

    (void)state;
    put_unhurried(0);
    put(0, 1, 0, 0, 1, true);
    expect_header(fd, (struct fields){.kind = WEFT_FRAME_PUT_LAZY});
    expect_header(fd, (struct fields){.tag = 1, .kind = WEFT_FRAME_PUT_WANTS_ACK});
    put(0, 1, 0, 0, 2, true);
    expect_header(fd, (struct fields){.tag = 2, .kind = WEFT_FRAME_PUT_WANTS_ACK});
    say_header(fd, (struct fields){.kind = WEFT_FRAME_ACK, .acks = 3});
    await(0, WEFT_NET_DELIVERED, 1, 3);
    put(0, 1, 0, 0, 3, true);
    expect_header(fd, (struct fields){.tag = 3,
                                      .kind = weft_framer_can_see_tcp_acks(fd)
                                                  ? WEFT_FRAME_PUT_WANTS_TCP_ACK
                                                  : WEFT_FRAME_PUT_WANTS_ACK});
    weft_tcp_reset(fd);
}

/* The mock reads nothing until rank 0 has hung up, and then finds all that the socket took. */
static void queued_bytes_are_those_that_the_socket_has_not_taken(void **state)
{
    enum { PUTS = 64, FRAME_BYTES = WEFT_FRAME_HEADER_BYTES + RANGE_BYTES };
    int fd = join();
    size_t taken = 0;

    (void)state;
    for (uint32_t tag = 0; tag < PUTS; tag++)
        put(0, 1, 0, RANGE_BYTES, tag, false);
    assert_int_equal(weft_net_queued(ends[0].net, 1), PUTS * RANGE_BYTES);
    settle();
    uint64_t queued = weft_net_queued(ends[0].net, 1);
    close_end(0);
    assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
    for (ssize_t got; (got = recv(fd, NULL, RANGE_BYTES, MSG_TRUNC)) > 0;)
        taken += (size_t)got;
    size_t headers = taken / FRAME_BYTES * WEFT_FRAME_HEADER_BYTES +
                     weft_min(taken % FRAME_BYTES, WEFT_FRAME_HEADER_BYTES);
    assert_in_range(queued, 1, PUTS * RANGE_BYTES - 1);
    assert_int_equal(queued, PUTS * RANGE_BYTES - (taken - headers));
    weft_tcp_reset(fd);
}

/* They use no link, so the backlog must not keep other peers waiting for them. */
static void puts_that_wait_for_the_first_stripe_are_not_queued(void **state)
{
    static const uint32_t sizes[] = {8, WEFT_CARRIER_LARGE_BYTES, 16};
    struct weft_framer framer = {.large_puts = WEFT_LARGE_PUTS_DEFERRED};

    (void)state;
    for (size_t i = 0; i < COUNT(sizes); i++)
        assert_true(weft_framer_put(&framer, &(struct weft_net_put){.bytes = sizes[i]}));
    assert_int_equal(weft_framer_queued(&framer), 8);
    framer.large_puts = WEFT_LARGE_PUTS_STRIPED;
    assert_int_equal(weft_framer_queued(&framer), 8 + WEFT_CARRIER_LARGE_BYTES + 16);
    weft_framer_clear(&framer);
}

static int call_for_stripe(void)
{
    int fd = call(0);

    greet(fd, 1, WEFT_CARRIER_STRIPE_FLAG);
    expect_handshake(fd, 0, 1);
    return fd;
}

struct piece {
    uint64_t at;
    uint32_t bytes;
    uint16_t slot;
};

static void say_piece(int fd, struct piece piece, const char *text)
{
    unsigned char bytes[WEFT_PIECE_HEADER_BYTES + 16] = {[WEFT_PIECE_WANTS_ACK] = 1};

    weft_put64(bytes + WEFT_PIECE_AT, piece.at);
    weft_put32(bytes + WEFT_PIECE_BYTES, piece.bytes);
    weft_put16(bytes + WEFT_PIECE_SLOT, piece.slot);
    memcpy(bytes + WEFT_PIECE_HEADER_BYTES, text, strlen(text) + 1);
    say(fd, bytes, WEFT_PIECE_HEADER_BYTES + strlen(text));
}

static void puts_wait_for_all_pieces_of_an_earlier_one(void **state)
{
    int fd = join(), first = call_for_stripe(), second = call_for_stripe();
    const uint32_t order[] = {3, 0, 1, 2};

    (void)state;
    say_piece(second, (struct piece){.at = 6, .bytes = 3, .slot = 1}, "ghi");
    say_piece(second, (struct piece){.at = 4, .bytes = 2}, "ef");
    say_header(fd, (struct fields){.bytes = 6, .tag = 0, .kind = WEFT_FRAME_PUT_STRIPED});
    say_header(fd, (struct fields){.tag = 1, .kind = WEFT_FRAME_PUT});
    say_header(fd, (struct fields){.at = 6, .bytes = 3, .tag = 2, .kind = WEFT_FRAME_PUT_STRIPED});
    say_header(fd, (struct fields){.tag = 3, .kind = WEFT_FRAME_PUT_AHEAD});
    expect_bytes(second, "\0\0", 2);
    settle();
    await(0, WEFT_NET_ARRIVED, 1, 1);
    say_piece(first, (struct piece){.bytes = 4}, "abcd");
    expect_header(fd, (struct fields){.kind = WEFT_FRAME_ACK, .acks = 2});
    assert_memory_equal(ends[0].from[1].arrived, order, sizeof order);
    assert_string_equal(inbox_of(0, 1), "abcdefghi");
    weft_tcp_reset(first);
    weft_tcp_reset(second);
    weft_tcp_reset(fd);
}

static void pieces_that_break_the_rules_fail_the_peer(void **state)
{
    static const struct piece bad[] = {
        {.at = RANGE_BYTES - 7, .bytes = 8},
        {.at = WEFT_PLACE_POOLED | (POOL_BYTES - 7), .bytes = 8},
        {.at = UINT64_MAX - 7, .bytes = 8},
        {.bytes = 0},
        {.bytes = 8, .slot = WEFT_STRIPE_SLOTS},
    };
    static const char zeros[POOL_BYTES + 2 * RANGE_BYTES];

    for (size_t i = 0; i < COUNT(bad); i++) {
        int fd = join(), stripe = call_for_stripe();

        say_header(fd, (struct fields){.bytes = 8, .kind = WEFT_FRAME_PUT_STRIPED});
        say_piece(stripe, bad[i], "intruder");
        begin_capture();
        await(0, WEFT_NET_FAILED, 1, 1);
        assert_contains(end_capture(), "sent a message that is damaged");
        assert_int_equal(memcmp(ends[0].inbox, zeros, sizeof zeros), 0);
        weft_tcp_reset(stripe);
        expect_silent_hang_up(fd);
        close_job(state);
    }
}

/* Rank 0 dials the stripe because the mock asks for one. */
static void a_stripe_that_is_reset_alone_brings_a_new_link(void **state)
{
    (void)state;
    setenv("WEFT_NET_TIMEOUT", "5", 1);
    int listener = start_beside_mock(0), fd = call(0);
    greet(fd, 1, 0);
    say_header(fd, (struct fields){.tag = 1, .kind = WEFT_FRAME_WIDEN});
    int stripe = accept_call(listener);
    greet(stripe, 1, 0);
    settle();
    put(0, 1, 0, RANGE_BYTES, 0, true);
    expect_handshake(fd, 0, 1);
    expect_header(fd, (struct fields){.bytes = RANGE_BYTES, .kind = WEFT_FRAME_PUT_STRIPED});
    weft_tcp_reset(stripe);

    /* The wire's format is spelt out: flags above the rank, then a generation and two counts. */
    int next = accept_call(listener);
    expect_bytes(next, info_of(1).key, 16);
    expect_bytes(next, (unsigned char[8]){[4] = 1, [7] = 0x20}, 8);
    greet(next, 1, 0);
    expect_bytes(next, (unsigned char[20]){1}, 20);
    begin_capture();
    say(next, (unsigned char[20]){1}, 20);
    expect_header(next, (struct fields){.bytes = RANGE_BYTES, .kind = WEFT_FRAME_PUT_WANTS_ACK});
    assert_contains(end_capture(), "the link to rank 1 has failed over: a stripe to 127.0.0.1:");
    weft_tcp_reset(next);
    weft_tcp_reset(fd);
    weft_descriptor_close(listener);
}

/* The mock reads nothing until the end, when rank 0's socket has been reset as by an exit. */
static void only_what_the_peers_kernel_holds_is_delivered(void **state)
{
    enum { PUTS = 256, BYTES = 16384 };
    int fd = join();
    size_t held = 0;

    (void)state;
    if (!weft_framer_can_see_tcp_acks(fd)) {
        weft_tcp_reset(fd);
        skip();
    }
    /* A link's first put needs a frame, since a failover may drop the connection unread. */
    put(0, 1, 0, 0, 0, true);
    expect_header(fd, (struct fields){.kind = WEFT_FRAME_PUT_WANTS_ACK});
    settle();
    assert_int_equal(told(0, WEFT_NET_DELIVERED, 1), 0);
    say_header(fd, (struct fields){.kind = WEFT_FRAME_ACK, .acks = 1});
    await(0, WEFT_NET_DELIVERED, 1, 1);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        put(0, 1, 0, BYTES, tag, true);
    for (int polls = 0; polls < 20000 && told(0, WEFT_NET_DELIVERED, 1) == 1; polls++)
        poll_all();
    settle();
    unsigned delivered = told(0, WEFT_NET_DELIVERED, 1) - 1;
    assert_in_range(delivered, 1, PUTS - 1);
    close_end(0);
    say(fd, "x", 1);
    pause_ms(20);
    for (ssize_t got; (got = recv(fd, NULL, RANGE_BYTES, MSG_TRUNC | MSG_DONTWAIT)) > 0;)
        held += (size_t)got;
    assert_in_range(held, delivered * (WEFT_FRAME_HEADER_BYTES + BYTES), PUTS * BYTES / 2);
    weft_tcp_reset(fd);
}

/* Rank 0 first learns of the reset from a send, while the arrivals are still unread. */
static void arrivals_are_told_before_a_reset(void **state)
{
    int fd = join();

    (void)state;
    for (uint32_t tag = 0; tag < 3; tag++)
        say_header(fd, (struct fields){.tag = tag, .kind = WEFT_FRAME_PUT});
    say_header(fd, (struct fields){.bytes = 100, .kind = WEFT_FRAME_PUT});
    pause_ms(50);
    weft_tcp_reset(fd);
    put(0, 1, 0, RANGE_BYTES, 0, true);
    begin_capture();
    await(0, WEFT_NET_CLOSED, 1, 1);
    assert_string_equal(end_capture(), "");
    assert_int_equal(told(0, WEFT_NET_ARRIVED, 1), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TCP_TEST(frames_that_break_the_rules_fail_the_peer),
        TCP_TEST(a_frame_may_come_byte_by_byte),
        TCP_TEST(a_region_may_go_in_the_middle_of_a_frame),
        TCP_TEST(a_receipt_rides_on_a_put),
        TCP_TEST(a_put_to_acknowledge_gets_a_receipt_only_after_a_reminder),
        TCP_TEST(a_put_that_may_overtake_leaves_first),
        TCP_TEST(an_unhurried_put_is_confirmed_by_the_next_frame_that_comes_back),
        TCP_TEST(an_unhurried_put_gets_no_receipt_of_its_own),
        TCP_TEST(puts_ask_for_receipts_only_while_an_unhurried_one_is_unconfirmed),
        TCP_TEST(queued_bytes_are_those_that_the_socket_has_not_taken),
        cmocka_unit_test(puts_that_wait_for_the_first_stripe_are_not_queued),
        TCP_TEST(puts_wait_for_all_pieces_of_an_earlier_one),
        TCP_TEST(pieces_that_break_the_rules_fail_the_peer),
        TCP_TEST(a_stripe_that_is_reset_alone_brings_a_new_link),
        TCP_TEST(only_what_the_peers_kernel_holds_is_delivered),
        TCP_TEST(arrivals_are_told_before_a_reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
