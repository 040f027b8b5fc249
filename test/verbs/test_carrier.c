/* The verbs carrier on whichever libibverbs is loaded: the double, or the real one in a guest. */
#include "rig.h"

#include "base/descriptor.h"
#include "io/tcp.h"

#include <linux/filter.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static void add_pair(void)
{
    add_side(0);
    add_side(1);
    join_sides(0, 1);
}

static void puts_arrive_and_nothing_is_left_open(void **state)
{
    struct footprint before = measure_footprint();

    add_pair();
    assert_int_equal(sides[0].verbs->links[1]->qp_count, 2);
    exchange(0, 1, 200);
    close_sides(state);
    assert_footprint(before);
}

static void a_put_writes_only_its_own_bytes(void **state)
{
    size_t written = 0;

    (void)state;
    add_pair();
    exchange(0, 1, 4);
    for (size_t at = 0; at < BOX; at++)
        written += sides[0].in[at] != 0;
    assert_int_equal(written, size_of(0) + size_of(1) + size_of(2) + size_of(3));
}

static void several_queue_pairs_keep_puts_in_order(void **state)
{
    struct weft_id id = describe(0).id;

    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    setenv("NCCL_IB_QPS_PER_CONNECTION", "128", 1);
    add_side(0);
    setenv("NCCL_IB_QPS_PER_CONNECTION", "3", 1);
    add_side(1);
    join_sides(0, 1);
    exchange(0, 1, 600);

    const struct weft_verbs_link *link = sides[0].verbs->links[1];
    assert_int_equal(link->qp_count, 3);
    for (int data_qp = 0; data_qp < 3; data_qp++) {
        assert_in_range(link->qps[data_qp].arrived, 100, 300);
        assert_memory_equal(link->qps[data_qp].pair.peer_id, id.bytes, WEFT_ID_BYTES);
    }
}

static void the_id_arrives_intact(void **state)
{
    struct weft_id id = describe(0).id;

    (void)state;
    for (const char *byte = "\x7f\x80\xff"; *byte; byte++)
        assert_non_null(memchr(id.bytes, *byte, WEFT_ID_BYTES));
    assert_non_null(memchr(id.bytes, 0, WEFT_ID_BYTES));
    add_pair();
    assert_memory_equal(sides[0].verbs->links[1]->qps[0].pair.peer_id, id.bytes, WEFT_ID_BYTES);
    assert_memory_equal(sides[1].verbs->links[0]->qps[0].pair.peer_id, id.bytes, WEFT_ID_BYTES);
}

/* Whoever sees the other's ID first refuses it, and the other may then see only a hang-up. */
static void a_flip_anywhere_in_the_id_is_refused(void **state)
{
    bool accepted;

    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    add_side(0);
    for (int at = 0; at < WEFT_ID_BYTES; at++) {
        struct weft_net_self self = describe(1 + at);
        self.id.bytes[at] ^= (unsigned char)(1 << at % 8);
        open_side(self);
        make_boxes(self.rank, false);
        /* Rank 0's window is all that it needs, and an emulated guest registers slowly. */
        sides[self.rank].inbox.bytes = sides[self.rank].outbox.bytes = RANGE_BYTES;
        assert_int_equal(try_start(self.rank, &accepted), WEFT_OK);

        begin_capture();
        attach_sides(0, self.rank);
        weft_net_event ours = await_end(0, self.rank);
        weft_net_event theirs = await_end(self.rank, 0);
        assert_contains(end_capture(), "its unique ID differs from ours");
        assert_true(ours == WEFT_NET_FAILED || theirs == WEFT_NET_FAILED);
        assert_int_equal(sides[0].event[self.rank][WEFT_NET_CONNECTED], 0);
        assert_int_equal(sides[self.rank].event[0][WEFT_NET_CONNECTED], 0);
        close_side(self.rank);
    }
}

static void a_peer_that_does_not_poll_is_not_overrun(void **state)
{
    (void)state;
    add_pair();
    send_puts(0, 1, 10 * WEFT_VERBS_DEPTH);
    await_event_asleep(0, 1, WEFT_NET_DELIVERED, WEFT_VERBS_DEPTH / 2);
    for (int i = 0; i < 50; i++) {
        weft_carrier_verbs.poll(sides[0].verbs);
        pause_ms(1);
    }
    await_event(1, 0, WEFT_NET_ARRIVED, 10 * WEFT_VERBS_DEPTH);
}

static void an_arrival_wakes_a_sleeper(void **state)
{
    (void)state;
    add_pair();
    for (unsigned round = 1; round <= 3; round++) {
        exchange(0, 1, 1);
        struct pollfd sleeper = {weft_carrier_verbs.arm(sides[1].verbs), POLLIN, 0};
        assert_true(sleeper.fd >= 0);
        assert_int_equal(poll(&sleeper, 1, 20), 0);

        send_puts(0, 1, 1);
        assert_int_equal(weft_carrier_verbs.arm(sides[0].verbs), -1);
        weft_carrier_verbs.poll(sides[0].verbs);
        assert_int_equal(poll(&sleeper, 1, 30000), 1);
        assert_true(weft_carrier_verbs.poll(sides[1].verbs));
        assert_int_equal(sides[1].event[0][WEFT_NET_ARRIVED], 2 * round);
        send_puts(1, 0, 1);
    }
}

static int send_and_exit(void *port)
{
    add_side(1);
    weft_carrier_verbs.attach(sides[1].verbs, 0, dial_here(*(uint16_t *)port));
    await_event_asleep(1, 0, WEFT_NET_CONNECTED, 1);
    send_puts(1, 0, 20);
    await_event_asleep(1, 0, WEFT_NET_DELIVERED, 20);
    return 0;
}

static void a_peer_that_exits_is_closed_after_its_arrivals(void **state)
{
    uint16_t port;
    int listener = listen_here(&port);
    pid_t child = start_child(send_and_exit, &port);

    (void)state;
    add_side(0);
    weft_carrier_verbs.attach(sides[0].verbs, 1, accept_here(listener));
    await_event_asleep(0, 1, WEFT_NET_CONNECTED, 1);
    assert_int_equal(finish_child(child), 0);

    begin_capture();
    send_puts(0, 1, 2);
    weft_net_event end = await_end(0, 1);
    send_puts(0, 1, 2);
    poll_sides();
    assert_string_equal(end_capture(), "");
    assert_int_equal(end, WEFT_NET_CLOSED);
    assert_int_equal(sides[0].event[1][WEFT_NET_ARRIVED], 20);
}

/*
 * Rank 1's queue pair goes, and an empty put to it fails. Returns its socket, which is still open.
 */
static int fail_a_put(void)
{
    setenv("NCCL_IB_TIMEOUT", "14", 1);
    setenv("NCCL_IB_RETRY_CNT", "6", 1);
    add_pair();
    int socket = dup(sides[1].verbs->links[0]->socket);
    close_side(1);
    begin_capture();
    weft_carrier_verbs.put(sides[0].verbs, 1, &(struct weft_net_put){0});
    await_request(0, 1);
    return socket;
}

static void a_failed_put_is_forgiven_if_the_peer_then_hangs_up(void **state)
{
    (void)state;
    close(fail_a_put());
    weft_net_event end = await_end(0, 1);
    assert_string_equal(end_capture(), "");
    assert_int_equal(end, WEFT_NET_CLOSED);
}

static void a_failed_put_to_a_live_peer_asks_for_a_new_link(void **state)
{
    int socket = fail_a_put();

    (void)state;
    assert_string_equal(end_capture(), "");
    assert_int_equal(sides[0].breaks, 1);
    assert_contains(sides[0].reason, "a queue pair on ");
    close(socket);
}

static void a_cut_cable_ends_the_link_with_no_traffic(void **state)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &drop};

    (void)state;
    add_pair();
    int socket = sides[0].verbs->links[1]->socket;
    /* The kernel sends no keepalives while the handshake lacks an ack. */
    for (int unacked = 1; weft_tcp_unacked(socket, &unacked) && unacked > 0;)
        pause_ms(1);
    if (setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0)
        skip();
    weft_tcp_keep_alive(socket, 1);
    begin_capture();
    weft_net_event end = await_end(0, 1);
    assert_string_equal(end_capture(), "");
    assert_int_equal(end, WEFT_NET_CLOSED);
}

static void a_bad_handshake_is_refused(void **state)
{
    static const struct {
        size_t bytes;
        const char *complaint;
    } cases[] = {{WEFT_VERBS_HELLO_BYTES, "its handshake is damaged"}, {4000, "it says too much"}};
    unsigned char garbage[4000];
    int sockets[2];

    (void)state;
    memset(garbage, 0xff, sizeof garbage);
    add_side(0);
    for (int i = 0; i < (int)COUNT(cases); i++) {
        make_sockets(sockets);
        assert_int_equal(weft_tcp_send(sockets[1], garbage, cases[i].bytes), cases[i].bytes);
        begin_capture();
        weft_carrier_verbs.attach(sides[0].verbs, 1 + i, sockets[0]);
        await_event(0, 1 + i, WEFT_NET_FAILED, 1);
        assert_contains(end_capture(), cases[i].complaint);
        weft_descriptor_close(sockets[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(puts_arrive_and_nothing_is_left_open),
        TEST(a_put_writes_only_its_own_bytes),
        TEST(several_queue_pairs_keep_puts_in_order),
        TEST(the_id_arrives_intact),
        TEST(a_flip_anywhere_in_the_id_is_refused),
        TEST(a_peer_that_does_not_poll_is_not_overrun),
        TEST(an_arrival_wakes_a_sleeper),
        TEST(a_peer_that_exits_is_closed_after_its_arrivals),
        TEST(a_failed_put_is_forgiven_if_the_peer_then_hangs_up),
        TEST(a_failed_put_to_a_live_peer_asks_for_a_new_link),
        TEST(a_cut_cable_ends_the_link_with_no_traffic),
        TEST(a_bad_handshake_is_refused),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
