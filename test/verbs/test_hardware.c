/*
 * What real adapters do and Soft-RoCE does not. This runs on the double of libibverbs, which aborts
 * the process at any breach of their rules.
 */
#include "rig.h"

#include "double/double.h"

#include <sys/resource.h>

static const struct ibv_qp_attr *attributes(int rank, int peer)
{
    return &((const struct pair *)sides[rank].verbs->links[peer]->qps[0].pair.qp)->attr;
}

static void the_offer_names_a_port_or_a_reason(void **state)
{
    static const struct {
        const char *filter, *devices, *port, *reason;
    } cases[] = {
        {"=mlx5_1", "mlx5_11; mlx5_1", "mlx5_1:1", ""},
        {"mlx5_1", "mlx5_11; mlx5_1; mlx5_0", "mlx5_1:1+mlx5_11:1", ""},
        {"a::0:0", "a port=2; b", "a:1+a:2", ""},
        {"", "a; b link=eth gbps=400", "b:1", ""},
        {"", "a link=eth gid0=v2:fe80::1", "a:1", ""},
        {"", "a link=eth gid0=v2:fe80::1 gbps=400; b link=eth", "b:1", ""},
        {"a:2", "a port=2", "a:2", ""},
        {"", "a active=0; b open_errno=13; c", "c:1", ""},
        {"", "", "", "there is no InfiniBand or RoCE adapter"},
        {"c", "a; b open_errno=13", "", "NCCL_IB_HCA=c admits no adapter"},
        {"", "a open_errno=13", "", "a cannot be opened: Permission denied"},
        {"^b", "a active=0; b", "", "a has no active port"},
        {"", "a link=eth gid0=v1:10.0.0.1; b active=0", "", "a has no usable GID"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("NCCL_IB_HCA", cases[i].filter, 1);
        open_on(1, cases[i].devices);
        assert_string_equal(sides[1].offer.device, cases[i].port);
        assert_contains(sides[1].offer.why_not, cases[i].reason);
        close_side(1);
    }
    setenv("NCCL_IB_DISABLE", " True ", 1);
    open_on(0, "a");
    assert_string_equal(sides[0].offer.why_not, "NCCL_IB_DISABLE is set");
}

static void infiniband_has_a_grh_only_when_it_must(void **state)
{
    static const char *const peers[] = {"b", "b grh_required=1", "b subnet=2"};

    (void)state;
    setenv("NCCL_IB_GID_INDEX", "3", 1);
    for (size_t i = 0; i < COUNT(peers); i++) {
        join_on("a", peers[i]);
        exchange(0, 1, 8);
        assert_int_equal(attributes(0, 1)->ah_attr.is_global, i > 0);
    }
}

static void each_side_finds_its_own_gid(void **state)
{
    (void)state;
    join_on("a link=eth gid0=v2:fe80::1 gid3=unreadable gid6=v1:10.0.0.1 gid7=v2:10.0.0.1",
            "b link=eth gid0=unreadable gid2=v2:fd00::2 gid10=v1:10.0.0.2 gid11=v2:10.0.0.2");
    exchange(0, 1, 8);
    assert_int_equal(attributes(0, 1)->ah_attr.grh.sgid_index, 7);
    assert_int_equal(attributes(1, 0)->ah_attr.grh.sgid_index, 11);
}

static void settings_reach_the_queue_pair(void **state)
{
    (void)state;
    setenv("NCCL_IB_TIMEOUT", "0x16", 1);
    setenv("NCCL_IB_RETRY_CNT", " 5 ", 1);
    setenv("NCCL_IB_PKEY", "2,", 1);
    setenv("NCCL_IB_SL", "3", 1);
    setenv("NCCL_IB_TC", "106", 1);
    join_on("a pkey2=0x8001 grh_required=1", "b pkey2=0x8001 mtu=1024");
    exchange(0, 1, 8);

    const struct ibv_qp_attr *attr = attributes(0, 1);
    assert_int_equal(attr->timeout, 22);
    assert_int_equal(attr->retry_cnt, 5);
    assert_int_equal(attr->pkey_index, 2);
    assert_int_equal(attr->ah_attr.sl, 3);
    assert_int_equal(attr->ah_attr.grh.traffic_class, 106);
    assert_int_equal(attr->path_mtu, IBV_MTU_1024);
}

static void relaxed_ordering_covers_only_data(void **state)
{
    (void)state;
    for (int wanted = 0; wanted <= 2; wanted++) {
        setenv("NCCL_IB_PCI_RELAXED_ORDERING", (char[]){(char)('0' + wanted), 0}, 1);
        start_on("a", "b");
        const struct region *inbox = (struct region *)sides[0].verbs->ports->inbox_mr;
        const struct region *ids = (struct region *)sides[0].verbs->ports->cqs.newest->mr;
        assert_int_equal((inbox->access & IBV_ACCESS_RELAXED_ORDERING) != 0, wanted != 0);
        assert_int_equal(ids->access, IBV_ACCESS_LOCAL_WRITE);
    }
}

static void ports_that_cannot_meet_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"b", "one of us has InfiniBand and the other Ethernet"},
        {"b link=eth gid0=v2:fd00::2", "one of our GIDs is IPv4 and the other IPv6"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        start_on("a link=eth", cases[i][0]);
        begin_capture();
        attach_sides(0, 1);
        await_end(0, 1);
        await_end(1, 0);
        assert_contains(end_capture(), cases[i][1]);
        assert_int_equal(sides[0].event[1][WEFT_NET_CONNECTED], 0);
    }
}

static void a_slow_route_is_waited_for(void **state)
{
    (void)state;
    join_on("a link=eth", "b link=eth modify_timeouts=3");
    exchange(0, 1, 8);
}

static uint32_t whole_window(uint32_t tag)
{
    return RANGE_BYTES - tag % 2;
}

/* Each put is more messages than a send queue holds. */
static void puts_are_split_at_the_smaller_limit(void **state)
{
    (void)state;
    size_of = whole_window;
    setenv("NCCL_IB_QPS_PER_CONNECTION", "2", 1);
    join_on("a max_msg_sz=256", "b");
    exchange(0, 1, 70);
}

static void inline_data_shrinks_to_fit(void **state)
{
    (void)state;
    join_on("a max_inline=20", "b max_inline=0");
    exchange(0, 1, 8);
    assert_int_equal(sides[0].verbs->ports->adapter.inline_bytes, 16);
    assert_int_equal(sides[1].verbs->ports->adapter.inline_bytes, 0);
}

static void completion_queues_hold_every_request(void **state)
{
    const int peers = 24;

    (void)state;
    open_on(0, "a max_cqe=600");
    start_side(0, false);
    for (int peer = 1; peer <= peers; peer++) {
        add_side(peer);
        join_sides(0, peer);
    }
    for (int peer = 1; peer <= peers; peer++) {
        send_puts(0, peer, 2 * WEFT_VERBS_DEPTH);
        send_puts(peer, 0, 2 * WEFT_VERBS_DEPTH);
    }
    weft_carrier_verbs.poll(sides[0].verbs);
    for (int peer = 1; peer <= peers; peer++)
        await_event_asleep(peer, 0, WEFT_NET_DELIVERED, WEFT_VERBS_DEPTH - 2);
    for (int peer = 1; peer <= peers; peer++)
        exchange(0, peer, 0);
}

static void too_little_locked_memory_names_ulimit(void **state)
{
    struct rlimit before;
    bool accepted;

    (void)state;
    open_on(0, "a memlock=3000000");
    make_boxes(0, false);
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){32 << 10, before.rlim_max}), 0);
    begin_capture();
    weft_status status = try_start(0, &accepted);
    setrlimit(RLIMIT_MEMLOCK, &before);
    assert_string_equal(end_capture(),
                        "weft: rank 0: cannot register 3 MiB with a:1: the locked-memory limit is "
                        "32 KiB; raise it with `ulimit -l`\n");
    assert_int_equal(status, WEFT_ERR_SYSTEM);
}

static void the_loss_of_the_only_adapter_is_an_error(void **state)
{
    static const char *const devices[] = {"a event=device_fatal event_after=3",
                                          "a event=cq_err event_after=3"};

    (void)state;
    for (size_t i = 0; i < COUNT(devices); i++) {
        join_on(devices[i], "b");
        begin_capture();
        send_puts(0, 1, 8);
        await_event_asleep(0, 1, WEFT_NET_FAILED, 1);
        const char *log = end_capture();
        assert_contains(log, "lost rank 1 over a:1: a:1 has failed: ");
        assert_string_equal(strchr(log, '\n'), "\n");
    }
}

static void the_programs_traffic_class_yields_to_the_settings(void **state)
{
    static const struct {
        const char *devices, *setting;
        int level, class;
    } cases[] = {{"a", "", 5, 0}, {"a link=eth", "", 0, 5}, {"a link=eth", "0", 0, 0}};
    struct weft_net_self self = describe(0);

    self.traffic_class = 5;
    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("NCCL_IB_TC", cases[i].setting, 1);
        open_on(1, cases[i].devices);
        open_side(self);
        start_side(0, false);
        start_side(1, false);
        join_sides(0, 1);
        assert_int_equal(attributes(0, 1)->ah_attr.sl, cases[i].level);
        assert_int_equal(attributes(0, 1)->ah_attr.grh.traffic_class, cases[i].class);
        close_sides(state);
    }
}

static uint32_t ece_of(int rank)
{
    return ((const struct pair *)sides[rank].verbs->links[!rank]->qps->pair.qp)->ece;
}

static void both_ends_take_the_ece_options_that_they_share(void **state)
{
    (void)state;
    join_on("a ece=6", "b ece=3");
    assert_true(ece_of(0) == 2 && ece_of(1) == 2);
    join_on("a ece=6", "b");
    assert_int_equal(ece_of(0), 0);
    setenv("NCCL_IB_ECE_ENABLE", "0", 1);
    join_on("a ece=6", "b ece=3");
    assert_true(ece_of(0) == 0 && ece_of(1) == 0);
}

static const struct adapter *adapter_of(int rank)
{
    return (const struct adapter *)sides[rank].verbs->ports->adapter.context;
}

/* The receive of such a put completes with no bytes, and must still be flushed. */
static void large_puts_may_be_routed_adaptively(void **state)
{
    static const struct {
        const char *devices, *setting;
        unsigned plain_writes;
    } cases[] = {{"a", "", 4}, {"a", "0", 0}, {"a link=eth", "", 0}, {"a link=eth", "1", 4}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        size_of = whole_window;
        setenv("NCCL_IB_ADAPTIVE_ROUTING", cases[i].setting, 1);
        open_on(0, cases[i].devices);
        open_on(1, cases[i].devices);
        start_side(0, false);
        start_side(1, true);
        join_sides(0, 1);
        exchange(0, 1, 4);
        assert_int_equal(adapter_of(0)->plain_writes, cases[i].plain_writes);
        assert_true(adapter_of(1)->reads > 0);
        close_sides(state);
    }
}

static void a_gpu_that_orders_writes_is_not_flushed(void **state)
{
    struct weft_net_self self = describe(0);

    self.orders_rdma_writes = true;
    for (int forced = 0; forced <= 1; forced++) {
        setenv("NCCL_NET_FORCE_FLUSH", forced ? "1" : "0", 1);
        open_on(1, "a");
        open_side(self);
        start_side(0, true);
        start_side(1, false);
        join_sides(0, 1);
        exchange(0, 1, 8);
        assert_int_equal(adapter_of(0)->reads > 0, forced);
        close_sides(state);
    }
}

static void a_changed_port_is_only_a_warning(void **state)
{
    (void)state;
    join_on("a event=gid_change event_after=3", "b");
    begin_capture();
    exchange(0, 1, 8);
    weft_carrier_verbs.arm(sides[0].verbs);
    assert_contains(end_capture(), "a:1 reports: ");
    exchange(0, 1, 8);
}

static void gpudirect_is_offered_as_far_as_the_level_says(void **state)
{
    (void)state;
    open_on(0, "a");
    assert_false(sides[0].offer.reaches_gpu);
    setenv("NCCL_NET_GDR_LEVEL", "sys", 1);
    open_on(1, "a");
    assert_true(sides[1].offer.reaches_gpu);
    open_side(describe(2));
    assert_false(sides[2].offer.reaches_gpu);
}

static void gpudirect_is_not_offered_if_the_adapter_may_not_read(void **state)
{
    (void)state;
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    setenv("NCCL_NET_GDR_READ", "0", 1);
    open_on(0, "a");
    assert_false(sides[0].offer.reaches_gpu);
}

/* Only a dmabuf can register the rig's GPU memory. */
static void dmabuf_can_be_turned_off(void **state)
{
    bool accepted = true;

    (void)state;
    setenv("NCCL_DMABUF_ENABLE", "0", 1);
    open_on(0, "a");
    make_boxes(0, true);
    assert_int_equal(try_start(0, &accepted), WEFT_OK);
    assert_false(accepted);
}

static void gpu_memory_works_by_dmabuf_and_by_peer_memory(void **state)
{
    bool accepted = false;

    (void)state;
    setenv("NCCL_IB_QPS_PER_CONNECTION", "2", 1);
    open_on(0, "a");
    start_side(0, true);
    open_on(1, "b dmabuf=0");
    make_boxes(1, false);
    sides[1].inbox.on_gpu = sides[1].outbox.on_gpu = true;
    assert_int_equal(try_start(1, &accepted), WEFT_OK);
    assert_true(accepted);
    join_sides(0, 1);
    exchange(0, 1, 300);
    assert_true(sides[0].verbs->ports->flush.done > 0 && sides[1].verbs->ports->flush.done > 0);
}

static void gpu_memory_out_of_reach_gives_way_to_host_memory(void **state)
{
    bool accepted = true;

    (void)state;
    open_on(0, "a dmabuf=0");
    make_boxes(0, true);
    begin_capture();
    weft_status status = try_start(0, &accepted);
    assert_string_equal(end_capture(), "");
    assert_int_equal(status, WEFT_OK);
    assert_false(accepted);

    start_side(0, false);
    add_side(1);
    join_sides(0, 1);
    exchange(0, 1, 8);
    assert_int_equal(sides[0].verbs->ports->flush.done, 0);
}

static uint32_t empty_at_first(uint32_t tag)
{
    return tag == 1 ? 8 : 0;
}

/* The receiver's adapter sends the ID, and fails its next request, which is the flush. */
static void an_arrival_in_gpu_memory_waits_for_the_flush(void **state)
{
    (void)state;
    size_of = empty_at_first;
    open_on(0, "a cut_after=1");
    start_side(0, true);
    open_on(1, "b");
    start_side(1, false);
    join_sides(0, 1);
    send_puts(1, 0, 3);
    assert_contains(await_request(0, 1)->reason, "a:1 cannot read GPU memory: ");
    await_event(1, 0, WEFT_NET_DELIVERED, 3);
    assert_int_equal(sides[0].event[1][WEFT_NET_ARRIVED], 1);
    /* What the sender has seen delivered must not be lost with the link. */
    close_side(1);
    assert_int_equal(await_end(0, 1), WEFT_NET_CLOSED);
    assert_int_equal(sides[0].event[1][WEFT_NET_ARRIVED], 3);
}

static void a_hang_up_waits_for_the_flush(void **state)
{
    (void)state;
    open_on(0, "a");
    start_side(0, true);
    add_side(1);
    join_sides(0, 1);
    send_puts(1, 0, 8);
    await_event_asleep(1, 0, WEFT_NET_DELIVERED, 8);
    close_side(1);
    await_event_asleep(0, 1, WEFT_NET_CLOSED, 1);
    assert_int_equal(sides[0].event[1][WEFT_NET_ARRIVED], 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_offer_names_a_port_or_a_reason),
        TEST(infiniband_has_a_grh_only_when_it_must),
        TEST(each_side_finds_its_own_gid),
        TEST(settings_reach_the_queue_pair),
        TEST(relaxed_ordering_covers_only_data),
        TEST(ports_that_cannot_meet_are_refused),
        TEST(a_slow_route_is_waited_for),
        TEST(puts_are_split_at_the_smaller_limit),
        TEST(inline_data_shrinks_to_fit),
        TEST(completion_queues_hold_every_request),
        TEST(too_little_locked_memory_names_ulimit),
        TEST(the_loss_of_the_only_adapter_is_an_error),
        TEST(the_programs_traffic_class_yields_to_the_settings),
        TEST(both_ends_take_the_ece_options_that_they_share),
        TEST(large_puts_may_be_routed_adaptively),
        TEST(a_gpu_that_orders_writes_is_not_flushed),
        TEST(a_changed_port_is_only_a_warning),
        TEST(gpudirect_is_offered_as_far_as_the_level_says),
        TEST(gpudirect_is_not_offered_if_the_adapter_may_not_read),
        TEST(dmabuf_can_be_turned_off),
        TEST(gpu_memory_works_by_dmabuf_and_by_peer_memory),
        TEST(gpu_memory_out_of_reach_gives_way_to_host_memory),
        TEST(an_arrival_in_gpu_memory_waits_for_the_flush),
        TEST(a_hang_up_waits_for_the_flush),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
