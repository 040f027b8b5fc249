/*
 * Which interfaces carry large puts, by their byte counters. Each test gives its two ranks a
 * network namespace each, and joins those with veth pairs.
 */
#include "mock.h"

#include "base/clock.h"
#include "io/acceptor.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLICE_BYTES (RANGE_BYTES / 8)
#define CALL_BYTES (4 * RANGE_BYTES)

/*
 * Runs shell commands in the rank's namespace, where $n is 1 or 2 and $other is the other rank's.
 */
static bool try_on(int rank, const char *commands)
{
    char script[1024];

    snprintf(script, sizeof script,
             "set -e; PATH=$PATH:/usr/sbin:/sbin n=%d other=/proc/self/fd/%d; %s", rank + 1,
             ends[!rank].namespace, commands);
    enter(rank);
    return system(script) == 0; /* NOLINT(cert-env33-c): the commands are this file's own */
}

static void on(int rank, const char *commands)
{
    assert_true(try_on(rank, commands));
}

static void on_both(const char *commands)
{
    on(0, commands);
    on(1, commands);
}

static bool make_namespaces(void)
{
    for (int rank = 0; rank < 2; rank++) {
        if (unshare(CLONE_NEWNET) != 0)
            return false;
        ends[rank].namespace = open("/proc/thread-self/ns/net", O_RDONLY);
    }
    return try_on(0,
                  "for e in e0 e1; do ip link add $e type veth peer name $e netns $other; done") &&
           try_on(0, "ip link set lo up; ip link set e0 up; ip link set e1 up") &&
           try_on(1, "ip link set lo up; ip link set e0 up; ip link set e1 up");
}

static int make_hosts(void **state)
{
    use_tcp(state);
    unsetenv("NCCL_SOCKET_IFNAME");
    return make_namespaces() && try_on(0, "ip address add 10.1.0.$n/24 dev e0") &&
                   try_on(1, "ip address add 10.1.0.$n/24 dev e0")
               ? 0
               : -1;
}

static int remove_hosts(void **state)
{
    close(ends[0].namespace);
    close(ends[1].namespace);
    return close_job(state);
}

static void shape(const char *device, int megabits)
{
    char command[128];

    snprintf(command, sizeof command, "tc qdisc add dev %s root tbf rate %dmbit burst 16k limit 8m",
             device, megabits);
    on_both(command);
}

static size_t sent_by(int rank, const char *device)
{
    char label[IF_NAMESIZE + 2];
    unsigned long long bytes = 0;

    enter(rank);
    snprintf(label, sizeof label, " %s:", device);
    char *field = strstr(read_file("/proc/thread-self/net/dev"), label);
    assert_non_null(field);
    field += strlen(label);
    /* Eight counters of what was received come first. */
    for (int i = 0; i <= 8; i++)
        bytes = strtoull(field, &field, 10);
    return bytes;
}

/* Rank 0 and rank 1 each send the other CALL_BYTES, a window at a time. */
static void exchange(void)
{
    for (uint32_t round = 0; round < CALL_BYTES / RANGE_BYTES; round++) {
        unsigned count = told(0, WEFT_NET_DELIVERED, 1) + RANGE_BYTES / SLICE_BYTES;

        for (int rank = 0; rank < 2; rank++) {
            fill(outbox_of(rank, !rank), RANGE_BYTES, count + (uint32_t)rank);
            for (size_t at = 0; at < RANGE_BYTES; at += SLICE_BYTES)
                put(rank, !rank, at, SLICE_BYTES, 0, true);
        }
        for (int rank = 0; rank < 2; rank++) {
            await(rank, WEFT_NET_ARRIVED, !rank, count);
            await(rank, WEFT_NET_DELIVERED, !rank, count);
            assert_memory_equal(inbox_of(rank, !rank), outbox_of(!rank, rank), RANGE_BYTES);
        }
    }
}

/* Of what each rank sends in a job's first exchange. */
static void assert_percent_on_e1(int least, int most)
{
    start_job(2);
    exchange();
    for (int rank = 0; rank < 2; rank++) {
        size_t second = sent_by(rank, "e1");

        assert_in_range(100 * second / (sent_by(rank, "e0") + second), least, most);
    }
}

/*
 * Stripes are weighted by their measured rates, and a rank that waits for a core measures the
 * scheduler instead. So the links are slow enough to be the bottleneck on a busy machine too.
 * test_stripe_balance.c checks the exact balance, on a simulated clock.
 */
#define LINK_MEGABITS 20

static void assert_shared_evenly(void)
{
    shape("e0", LINK_MEGABITS);
    shape("e1", LINK_MEGABITS);
    assert_percent_on_e1(30, 70);
}

static void two_subnets_share_the_first_call(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    assert_shared_evenly();
    assert_string_equal(weft_net_describe(ends[0].net), "tcp (e0,e1)");
}

static void threads_share_them_too(void **state)
{
    setenv("NCCL_SOCKET_NTHREADS", "4", 1);
    two_subnets_share_the_first_call(state);
}

static void ipv6_is_a_path_beside_ipv4(void **state)
{
    (void)state;
    if (access("/proc/net/if_inet6", F_OK) != 0)
        skip();
    on_both("ip address add fd00:2::$n/64 dev e1 nodad");
    /* The first packets wait a second for the neighbour while the link's own address is checked. */
    on_both("while ip address show dev e1 | grep -q tentative; do sleep 0.1; done");
    assert_shared_evenly();
}

static void two_on_one_subnet_share_where_arp_keeps_them_apart(void **state)
{
    (void)state;
    on_both(
        "ip address add 10.1.0.10$n/24 dev e1; cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore;"
        "for e in all e0 e1; do echo 0 >$e/rp_filter; done");
    assert_shared_evenly();
}

static void a_second_on_one_subnet_is_otherwise_left_alone(void **state)
{
    (void)state;
    on_both("ip address add 10.1.0.10$n/24 dev e1; cd /proc/sys/net/ipv4/conf;"
            "for e in all e1; do echo 0 >$e/arp_ignore; echo 0 >$e/arp_filter; done");
    assert_percent_on_e1(0, 0);
}

static void data_leaves_by_the_named_one_of_two_on_a_subnet(void **state)
{
    (void)state;
    on_both("ip address add 10.1.0.10$n/24 dev e1; cd /proc/sys/net/ipv4/conf;"
            "for e in all e0 e1; do echo 0 >$e/arp_ignore; echo 0 >$e/rp_filter; done");
    setenv("NCCL_SOCKET_IFNAME", "=e1", 1);
    assert_percent_on_e1(99, 100);
}

static void routed_interfaces_are_paired_too(void **state)
{
    (void)state;
    on_both("ip address add 10.2.$n.1/24 dev e1; ip route add 10.2.0.0/16 dev e1");
    assert_shared_evenly();
}

static void an_excluded_interface_carries_nothing(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    setenv("NCCL_SOCKET_IFNAME", "^e1", 1);
    assert_percent_on_e1(0, 0);
}

static void a_slow_interface_carries_little(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    shape("e0", LINK_MEGABITS);
    shape("e1", LINK_MEGABITS / 10);
    assert_percent_on_e1(1, 20);
}

static void an_interface_that_swallows_packets_is_passed_in_silence(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1; ip neighbour add 10.2.0.$((3 - n)) lladdr "
            "02:00:00:00:00:01 dev e1");
    begin_capture();
    assert_percent_on_e1(0, 0);
    assert_string_equal(end_capture(), "");
}

/* Returns how many more descriptors the job has after large puts than after small ones. */
static int descriptors_for_large_puts(void)
{
    start_job(2);
    int before = measure_footprint().descriptors;
    assert_reaches(0, 1);
    assert_reaches(1, 0);
    assert_int_equal(measure_footprint().descriptors, before + 2);
    exchange();
    return measure_footprint().descriptors - (before + 2);
}

static void each_path_takes_a_stripe_each_way_and_only_for_large_puts(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1; ip address add 10.3.0.$n/24 dev e1");
    assert_int_equal(descriptors_for_large_puts(), 2 * (2 * 2 + 1));
}

static void aliases_and_container_bridges_are_no_paths(void **state)
{
    (void)state;
    on_both("ip address add 10.3.0.$n/24 dev e0 label e0:1; ip link set e1 down;"
            "ip link set e1 name docker0; ip link set docker0 up; ip address add 10.2.0.$n/24 dev "
            "docker0");
    assert_int_equal(descriptors_for_large_puts(), 0);
}

/* Runs exchanges until the log has `text`. */
static void exchange_until_logged(const char *text)
{
    int64_t deadline = weft_now_ns() + 20 * WEFT_NS_PER_S;

    do {
        assert_true(weft_now_ns() < deadline);
        begin_capture();
        exchange();
    } while (!strstr(end_capture(), text));
}

static void a_stripe_leaves_a_cut_cable_and_returns(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    start_job(2);
    exchange();
    on(1, "ip link set e1 down");
    exchange_until_logged("by e1 fell silent; it now uses e0 to 10.1.0.");
    size_t before = sent_by(0, "e1");

    on(1, "ip link set e1 up");
    exchange_until_logged("by e1 is back, and in use");
    while (sent_by(0, "e1") < before + SLICE_BYTES)
        exchange();
}

static void the_main_connection_leaves_a_cut_cable_and_returns(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    start_job(2);
    assert_reaches(0, 1);
    assert_reaches(1, 0);
    on(0, "ip link set e0 down");
    begin_capture();
    assert_reaches(1, 0);
    assert_reaches(0, 1);
    const char *log = end_capture();
    assert_contains(log, "has failed over: no packet came from 10.1.0.");
    assert_contains(log, "; it now uses e1 to 10.2.0.");
    on(0, "ip link set e0 up");
    exchange_until_logged("was renewed: its first interface is back; it now uses e0 to 10.1.0.2:");
}

/*
 * Both interfaces of each host are on one subnet and one switch, so all routes lead through e0.
 * That of rank `cut` then loses every packet, and keeps its carrier.
 */
static void assert_survives_a_routed_cable(int cut)
{
    int switch_namespace =
        unshare(CLONE_NEWNET) == 0 ? open("/proc/thread-self/ns/net", O_RDONLY) : -1;
    char commands[512];

    on(0, "ip link delete e0; ip link delete e1");
    snprintf(
        commands, sizeof commands,
        "switch=/proc/self/fd/%d; [ $n = 2 ] || nsenter --net=$switch ip link add s up type "
        "bridge; for i in 0 1; do ip link add e$i up type veth peer name p$n$i netns $switch; "
        "nsenter --net=$switch ip link set p$n$i up master s; ip address add 10.1.0.$((10*i+n))/24 "
        "dev e$i; done; cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore; echo 2 "
        ">all/arp_announce; echo 0 | tee */rp_filter >/dev/null",
        switch_namespace);
    on_both(commands);
    start_job(2);
    exchange();
    snprintf(commands, sizeof commands,
             "nsenter --net=/proc/self/fd/%d ip link set p${n}0 nomaster", switch_namespace);
    on(cut, commands);
    begin_capture();
    exchange();
    assert_contains(end_capture(), cut == 0 ? "it now uses e1 to" : "to 10.1.0.12:");
    close(switch_namespace);
}

static unsigned detour_listeners(const char *names, int arp_ignore)
{
    struct weft_acceptor acceptor = {0};
    struct weft_endpoint wanted;
    char command[96];

    snprintf(command, sizeof command,
             "echo %d | tee /proc/sys/net/ipv4/conf/*/arp_ignore >/dev/null", arp_ignore);
    on(0, command);
    setenv("NCCL_SOCKET_IFNAME", names, 1);
    assert_int_equal(weft_acceptor_addresses(false, &wanted), WEFT_OK);
    assert_true(weft_acceptor_listen(&acceptor, &wanted));
    unsigned count = acceptor.detour_count;

    weft_acceptor_close(&acceptor);
    return count;
}

/* A bound listener misses packets that ARP has moved, and cannot answer by the other's gateway. */
static void a_listener_is_bound_only_where_that_cannot_harm(void **state)
{
    (void)state;
    on(0, "ip address add 10.1.0.11/24 dev e1");
    assert_int_equal(detour_listeners("e0,e1", 1), 1);
    assert_int_equal(detour_listeners("e0,e1", 0), 0);
    assert_int_equal(detour_listeners("e1", 1), 0);
}

static void a_dial_goes_around_our_own_dead_cable(void **state)
{
    (void)state;
    assert_survives_a_routed_cable(0);
}

static void a_listener_answers_around_its_dead_cable(void **state)
{
    (void)state;
    assert_survives_a_routed_cable(1);
}

/* Silence may only mean that a long queue has grown, and a new link would add to the load. */
static void a_link_with_long_round_trips_is_given_more_time(void **state)
{
    (void)state;
    on_both("ip address add 10.2.0.$n/24 dev e1");
    start_job(2);
    assert_reaches(0, 1);
    shape("e0", 4);
    unsigned delivered = told(0, WEFT_NET_DELIVERED, 1);

    for (uint32_t i = 0; i < 64; i++)
        put(0, 1, (size_t)i * 4096, 4096, 0, true);
    await(0, WEFT_NET_DELIVERED, 1, delivered + 48);
    on(1, "ip link set e0 down");
    put(0, 1, RANGE_BYTES / 2, 4096, 0, true);
    begin_capture();
    for (int64_t end = weft_now_ns() + 9 * WEFT_NS_PER_S / 4; weft_now_ns() < end;)
        poll_all();
    assert_string_equal(end_capture(), "");
}

#define HOSTS_TEST(name) cmocka_unit_test_setup_teardown(name, make_hosts, remove_hosts)

static void write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);

    dprintf(fd, "%s", text);
    close(fd);
}

/* `ip` keeps our rights in a new user namespace only if we are root there. */
static bool become_root(void)
{
    char map[32];

    snprintf(map, sizeof map, "0 %u 1", getuid());
    if (unshare(CLONE_NEWUSER) != 0)
        return false;
    write_text("/proc/self/uid_map", map);
    return true;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HOSTS_TEST(two_subnets_share_the_first_call),
        HOSTS_TEST(threads_share_them_too),
        HOSTS_TEST(ipv6_is_a_path_beside_ipv4),
        HOSTS_TEST(two_on_one_subnet_share_where_arp_keeps_them_apart),
        HOSTS_TEST(a_second_on_one_subnet_is_otherwise_left_alone),
        HOSTS_TEST(data_leaves_by_the_named_one_of_two_on_a_subnet),
        HOSTS_TEST(routed_interfaces_are_paired_too),
        HOSTS_TEST(an_excluded_interface_carries_nothing),
        HOSTS_TEST(a_slow_interface_carries_little),
        HOSTS_TEST(an_interface_that_swallows_packets_is_passed_in_silence),
        HOSTS_TEST(each_path_takes_a_stripe_each_way_and_only_for_large_puts),
        HOSTS_TEST(aliases_and_container_bridges_are_no_paths),
        HOSTS_TEST(a_stripe_leaves_a_cut_cable_and_returns),
        HOSTS_TEST(the_main_connection_leaves_a_cut_cable_and_returns),
        HOSTS_TEST(a_listener_is_bound_only_where_that_cannot_harm),
        HOSTS_TEST(a_dial_goes_around_our_own_dead_cable),
        HOSTS_TEST(a_listener_answers_around_its_dead_cable),
        HOSTS_TEST(a_link_with_long_round_trips_is_given_more_time),
    };

    if ((unshare(CLONE_NEWNET) != 0 && !become_root()) || !make_namespaces() ||
        !try_on(0, "tc qdisc add dev e0 root tbf rate 1mbit burst 16k limit 1m")) {
        fputs("skipped: cannot make shaped links between network namespaces\n", stderr);
        return 77;
    }
    remove_hosts(NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
