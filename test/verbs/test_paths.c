/* Links over several ports, on the double: striping, rails, and ports that fail and come back. */
#include "rig.h"

#include "double/double.h"

#include <unistd.h>

#define RAILS "a rail=1; b rail=2; c rail=3"

static struct adapter *adapter_of(int rank, int place)
{
    return (struct adapter *)sides[rank].verbs->ports[place].adapter.context;
}

static uint64_t written_by(int rank, int place)
{
    return adapter_of(rank, place) ? adapter_of(rank, place)->written : 0;
}

static void expect_share(int rank, int place, unsigned percent)
{
    uint64_t all = 0, share;

    for (int i = 0; i < sides[rank].verbs->port_count; i++)
        all += written_by(rank, i);
    share = all ? written_by(rank, place) * 100 / all : 0;
    assert_in_range(share, percent ? percent - 2 : 0, percent + 2);
}

static void expect_ports(int rank, const char *expected)
{
    char text[96];

    weft_carrier_verbs.describe_link(sides[rank].verbs, !rank, text, sizeof text);
    assert_string_equal(text, expected);
}

static uint32_t every_second_is_empty(uint32_t tag)
{
    return tag % 2 ? 2048 : 0;
}

static void ports_share_the_bytes_by_their_speeds(void **state)
{
    (void)state;
    join_on("a gbps=400; b gbps=400; c gbps=200", "a gbps=400; b gbps=400; c gbps=200");
    exchange(0, 1, 1000);
    expect_share(0, 0, 40);
    expect_share(1, 2, 20);
    size_of = every_second_is_empty;
    join_on("a port=2", "a gbps=200");
    exchange(0, 1, 200);
    expect_share(0, 1, 50);
    join_on("a; b", "a");
    expect_ports(0, "a:1");
}

static void ports_meet_on_their_planes_and_subnets(void **state)
{
    (void)state;
    join_on("a link=eth rail=1 gid0=v2:10.0.1.1; b link=eth rail=2 gid0=v2:10.0.2.1",
            "a link=eth rail=2 gid0=v2:10.0.2.2; b link=eth rail=1 gid0=v2:10.0.1.2");
    exchange(0, 1, 20);
    setenv("NCCL_IB_HCA", "a::0:0,b::0:1,c::0:1,d::0:0", 1);
    join_on("a rail=1; b rail=2", "c rail=2; d rail=1");
    exchange(0, 1, 20);
    expect_ports(0, "a:1+b:1");
}

static struct weft_net_region *make_region(int rank, char *bytes, size_t count)
{
    struct weft_net_region *region = weft_carrier_verbs.register_region(
        sides[rank].verbs, &(struct weft_net_memory){.base = bytes, .bytes = count, .dmabuf = -1});

    assert_non_null(region);
    return region;
}

static uint32_t no_bytes(uint32_t tag)
{
    (void)tag;
    return 0;
}

/* Fills rank 1's region from rank 0's in 16 puts. The rig checks nothing but their order. */
static void copy_region(const struct weft_net_region *from, const struct weft_net_region *to)
{
    size_of = no_bytes;
    for (size_t at = 0; at < to->bytes; at += to->bytes / 16)
        weft_carrier_verbs.put(sides[0].verbs, 1,
                               &(struct weft_net_put){.at = at,
                                                      .from = at,
                                                      .bytes = (uint32_t)to->bytes / 16,
                                                      .tag = sides[0].sent[1]++,
                                                      .confirm = true,
                                                      .source = from,
                                                      .key = to->key});
    await_event(1, 0, WEFT_NET_ARRIVED, sides[0].sent[1]);
    await_event(0, 1, WEFT_NET_DELIVERED, sides[0].sent[1]);
    assert_memory_equal(to->base, from->base, to->bytes);
}

/*
 * Puts to rank 1 first come by its own port b. That goes down, and port a starts only then, and
 * gives the regions other rkeys.
 */
static void regions_work_at_every_port(void **state)
{
    enum { REGIONS = 20, BYTES = 4096 };
    static char source[BYTES], targets[REGIONS][BYTES];
    struct weft_net_region *to[REGIONS];

    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    join_on("a; b", "a; b down_after=1");
    struct weft_net_region *from = make_region(0, source, BYTES);
    for (int i = 0; i < REGIONS / 2; i++)
        to[i] = make_region(1, targets[i], BYTES);
    send_puts(1, 0, 1);
    await_request(0, 1);
    replace_link(0, 1);
    await_event(0, 1, WEFT_NET_ARRIVED, 1);
    expect_ports(1, "a:1");
    for (int i = REGIONS / 2; i < REGIONS; i++)
        to[i] = make_region(1, targets[i], BYTES);
    for (int i = 0; i < 2 * REGIONS; i++) {
        memset(source, 1 + i, BYTES);
        copy_region(from, to[i % REGIONS]);
    }
    assert_true(adapter_of(0, 0)->reads >= REGIONS);
    weft_carrier_verbs.deregister_region(sides[0].verbs, from);
    for (int i = 0; i < REGIONS; i++)
        weft_carrier_verbs.deregister_region(sides[1].verbs, to[i]);
}

static void a_port_that_is_down_is_left_and_then_used_again(void **state)
{
    (void)state;
    open_on(0, "a rail=1 down_after=40 down_ms=300; b rail=2");
    open_on(1, "a rail=1; b rail=2");
    start_side(0, true);
    start_side(1, false);
    join_sides(0, 1);
    send_puts(0, 1, 200);
    send_puts(1, 0, 200);
    assert_string_equal(await_request(0, 0)->reason, "a:1 is down");
    replace_link(0, 1);
    expect_ports(1, "b:1");
    exchange(0, 1, 0);

    assert_string_equal(await_request(0, 1)->reason, "a port is back");
    assert_true(sides[0].breaks == 1 && sides[0].renewals == 1);
    replace_link(0, 1);
    expect_ports(1, "a:1+b:1");
    exchange(0, 1, 50);
}

static void a_link_goes_on_without_what_has_failed(void **state)
{
    static const char *const cases[][3] = {
        {"a silent=1 down_after=40; b", "b:1", "a queue pair on a:1 failed: "},
        {"a event=device_fatal event_after=40; b", "b:1", "a:1 has failed: "},
        {"a event=qp_fatal event_after=40; b", "a:1+b:1", "a:1 reports: "},
        {"a down_after=40; b gbps=25", "b:1", "a:1 is down"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        join_on(cases[i][0], "a; b");
        send_puts(1, 0, 200);
        send_puts(0, 1, 200);
        assert_contains(await_request(0, 0)->reason, cases[i][2]);
        replace_link(0, 1);
        expect_ports(0, cases[i][1]);
        exchange(0, 1, 50);
    }
}

static void the_only_path_is_tried_again(void **state)
{
    (void)state;
    start_on("a link=eth", "b link=eth modify_timeouts=25");
    attach_sides(0, 1);
    assert_string_equal(await_request(0, 1)->reason,
                        "a queue pair on b:1 failed: Connection timed out");
    replace_link(0, 1);
    exchange(0, 1, 8);
}

static void poll_until(int rank, enum weft_verbs_stage stage)
{
    while (sides[rank].verbs->links[!rank]->stage < stage)
        weft_carrier_verbs.poll(sides[rank].verbs);
}

/* Holding its lock stops an adapter of the double. */
static void hold_adapters(int rank, int (*operation)(pthread_mutex_t *mutex))
{
    for (int place = 0; place < sides[rank].verbs->port_count; place++)
        if (adapter_of(rank, place))
            operation(&adapter_of(rank, place)->verbs.mutex);
}

/* Rank 1 does not answer on a new link, until rank 0 gives that up. This brings the deadline on. */
static void attach_in_silence(void)
{
    attach_sides(0, 1);
    poll_until(1, WEFT_LINK_QP_INFO);
    poll_until(0, WEFT_LINK_WAITING);
    poll_until(1, WEFT_LINK_VERIFYING);
    struct weft_verbs_link *link = sides[0].verbs->links[1];

    hold_adapters(1, pthread_mutex_lock);
    poll_until(0, WEFT_LINK_VERIFYING);
    bool has_deadline = link->deadline != 0;
    weft_verbs_wake_at(link->verbs, link->deadline = 1);
    while (!sides[0].breaks)
        weft_carrier_verbs.poll(sides[0].verbs);
    hold_adapters(1, pthread_mutex_unlock);
    assert_true(has_deadline);
}

static void new_paths_that_stay_silent_are_given_up_together(void **state)
{
    (void)state;
    start_on("a; b", "a; b");
    attach_in_silence();
    assert_string_equal(sides[0].reason, "a queue pair on a:1 failed: no answer");
    assert_int_equal(sides[0].verbs->links[1]->history.failed[0], 1 << 0);
    assert_int_equal(sides[0].verbs->links[1]->history.failed[1], 1 << 1);
}

/* Rank 0 has port a, and rank 1 port b. */
static void expect_rails_kept(void)
{
    send_puts(0, 1, 20);
    await_event(1, 0, WEFT_NET_ARRIVED, 20);
    send_puts(1, 0, 20);
    await_event(0, 1, WEFT_NET_ARRIVED, 20);
    expect_share(0, 1, 100);
    expect_share(1, 0, 100);
    assert_null(adapter_of(0, 2));
}

static void puts_leave_on_the_receivers_rail(void **state)
{
    static const char *const cases[][3] = {
        {"NCCL_CROSS_NIC", "0", RAILS},
        {"NCCL_IB_HCA", "a::7,b::8,c::9", RAILS},
        {"NCCL_CROSS_NIC", "2", "a rail=1 subnet=1; b rail=2 subnet=2; c rail=3 subnet=3"},
        {"NCCL_CROSS_NIC", "2",
         "a rail=1 gid0=ib:fe80:0:1::1; b rail=2 gid0=ib:fe80:0:2::1; c rail=3 gid0=ib:fec0::1"}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("NCCL_IB_MERGE_NICS", "0", 1);
        setenv(cases[i][0], cases[i][1], 1);
        join_on(cases[i][2], cases[i][2]);
        assert_true(sides[0].offer.rail.is_apart);
        expect_rails_kept();
        close_sides(state);
    }
}

static void rails_are_crossed_if_they_are_joined(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    setenv("NCCL_IB_HCA", "a::7,b::8", 1);
    setenv("NCCL_CROSS_NIC", "1", 1);
    join_on("a; b", "a; b");
    expect_ports(0, "a:1");
    expect_ports(1, "b:1");
}

static void a_connection_that_fails_shows_the_rails_apart(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    start_on(RAILS, RAILS);
    assert_false(sides[0].offer.rail.is_apart);
    attach_sides(0, 1);
    await_request(0, 1);
    begin_capture();
    replace_link(0, 1);
    assert_contains(end_capture(), "answers only on its own rail");
    expect_rails_kept();
    join_on(RAILS, RAILS);
    assert_true(sides[0].offer.rail.is_apart);
}

static void rails_that_an_earlier_communicator_crossed_stay_joined(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    join_on("p; q", "p; q");
    start_on("p; q", "p; q");
    attach_in_silence();
    replace_link(0, 1);
    assert_false(sides[0].verbs->keeps_rails);
}

/* Rank 1's host lacks the storage adapter s. Rank 0 has port a, and rank 1 port b. */
static void a_storage_subnet_makes_no_rails(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    join_on("a gbps=400; b gbps=400; s subnet=2", "a gbps=400; b gbps=400");
    assert_false(sides[0].offer.rail.is_apart);
    expect_ports(0, "a:1");
    expect_ports(1, "b:1");
}

/* Here s is as good as the others. Rank 1's port a has the place 0, which is not the subnet 0. */
static void a_subnet_is_not_taken_for_a_place(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    join_on("a; b; s subnet=2", "a; b");
    expect_ports(0, "a:1");
    expect_ports(1, "b:1");
}

/* Rank 1's host has one subnet left, so it does not number its rails as rank 0's does. */
static void a_spare_port_is_on_the_peers_subnet(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    start_on("a rail=1 subnet=7; b rail=2 subnet=8", "a active=0; b rail=2 subnet=8");
    attach_sides(0, 1);
    poll_until(1, WEFT_LINK_QP_INFO);
    poll_until(0, WEFT_LINK_QP_INFO);
    expect_ports(0, "b:1");
}

static void a_later_init_opens_only_its_own_ports(void **state)
{
    (void)state;
    setenv("NCCL_IB_MERGE_NICS", "0", 1);
    open_on(0, "x; y; z");
    open_on(1, "x; y; z");
    assert_int_equal(adapter_of(1, 1)->opening, adapter_of(0, 0)->opening + 1);
}

static void an_idle_link_can_tell_whether_the_peer_answers(void **state)
{
    (void)state;
    join_on("a", "b");
    for (int answers = 0; answers < 3; poll_sides())
        answers += weft_carrier_verbs.is_answering(sides[0].verbs, 1);
    int socket = dup(sides[1].verbs->links[0]->socket);
    close_side(1);
    while (!sides[0].breaks) {
        weft_carrier_verbs.is_answering(sides[0].verbs, 1);
        poll_sides();
    }
    assert_false(weft_carrier_verbs.is_answering(sides[0].verbs, 1));
    close(socket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ports_share_the_bytes_by_their_speeds),
        TEST(ports_meet_on_their_planes_and_subnets),
        TEST(regions_work_at_every_port),
        TEST(a_port_that_is_down_is_left_and_then_used_again),
        TEST(a_link_goes_on_without_what_has_failed),
        TEST(the_only_path_is_tried_again),
        TEST(new_paths_that_stay_silent_are_given_up_together),
        TEST(puts_leave_on_the_receivers_rail),
        TEST(rails_are_crossed_if_they_are_joined),
        TEST(a_connection_that_fails_shows_the_rails_apart),
        TEST(rails_that_an_earlier_communicator_crossed_stay_joined),
        TEST(a_storage_subnet_makes_no_rails),
        TEST(a_subnet_is_not_taken_for_a_place),
        TEST(a_spare_port_is_on_the_peers_subnet),
        TEST(a_later_init_opens_only_its_own_ports),
        TEST(an_idle_link_can_tell_whether_the_peer_answers),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
