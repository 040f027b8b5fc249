/*
 * Cut cables and stopped peers. The program moves into a network namespace of its own, where taking
 * the loopback interface down loses every packet and resets nothing.
 */
#include "../unit/ranks.h"
#include "mock.h"

#include "base/clock.h"
#include "control/endpoint.h"
#include "io/tcp.h"
#include "transport/net/peer.h"

#include <linux/filter.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define TIMEOUT_S 2
#define FLOOD 64 /* puts of a whole window: more than the kernel holds */

enum { IDLE = 1, UNANSWERING, SENDING, STOPPED, DIALLED, RANKS };

static bool set_cable(bool plugged)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = plugged ? IFF_UP : 0};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    bool done = ioctl(fd, SIOCSIFFLAGS, &request) == 0;

    close(fd);
    return done;
}

/* The socket drops all that comes, but goes on sending its own keepalives. */
static void stop_answering(int fd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};

    /* With data unacknowledged, it would send no keepalives. */
    for (int unacked; weft_tcp_unacked(fd, &unacked) && unacked > 0;)
        pause_ms(10);
    assert_int_equal(setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){100}, sizeof(int)), 0);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
}

static void flood(int peer)
{
    for (uint32_t tag = 0; tag < FLOOD; tag++)
        put(0, peer, 0, RANGE_BYTES, tag, true);
}

static void poll_rank_zero_for(int seconds)
{
    int64_t end = weft_now_ns() + seconds * WEFT_NS_PER_S;

    while (weft_now_ns() < end) {
        if (!weft_net_poll(ends[0].net))
            weft_net_sleep(ends[0].net, WEFT_NS_PER_S / 10);
    }
}

/*
 * To the network, a rank that is not polled is a stopped process. The wait is long enough for the
 * kernel's probes of a full window to come more than a timeout apart. One peer's keepalives arrive
 * while ours get no answer, as happens on a busy host.
 */
static void only_a_cut_cable_fails_a_peer(void **state)
{
    char expected[64];

    (void)state;
    snprintf(expected, sizeof expected, "%d", TIMEOUT_S);
    setenv("WEFT_NET_TIMEOUT", expected, 1);
    start_job(RANKS);
    for (int peer = IDLE; peer <= STOPPED; peer++)
        assert_reaches(0, peer);
    settle();
    stop_answering(ends[UNANSWERING].net->peers[0]->socket);
    flood(STOPPED);
    weft_net_connect(ends[0].net, DIALLED);
    poll_rank_zero_for(3 * TIMEOUT_S + 1);
    for (int peer = IDLE; peer < RANKS; peer++)
        assert_int_equal(told(0, WEFT_NET_FAILED, peer) + told(0, WEFT_NET_CLOSED, peer), 0);
    assert_int_equal(ends[0].net->phases[UNANSWERING], WEFT_PEER_CONNECTED);

    flood(SENDING);
    weft_net_poll(ends[0].net);
    assert_true(set_cable(false));
    begin_capture();
    for (int peer = IDLE; peer < RANKS; peer++)
        await_asleep(0, WEFT_NET_FAILED, peer, 1);
    const char *log = end_capture();
    for (int peer = IDLE; peer <= STOPPED; peer++) {
        snprintf(expected, sizeof expected, "lost rank %d at 127.0.0.1:%u: no packet", peer,
                 info_of(peer).endpoint.port);
        assert_contains(log, expected);
    }
    assert_contains(log, "cannot connect to rank 5");
    weft_net_poll(ends[0].net);
}

static void a_dial_outlasts_an_interface_that_is_down(void **state)
{
    (void)state;
    start_job(2);
    assert_true(set_cable(false));
    weft_net_connect(ends[0].net, 1);
    poll_rank_zero_for(1);
    assert_true(set_cable(true));
    assert_int_equal(told(0, WEFT_NET_FAILED, 1), 0);
    assert_reaches(0, 1);
}

/* Rank 0 answers rank 1's first dial, and replaces that link before the answer has arrived. */
static void a_dial_that_is_given_up_is_no_exit(void **state)
{
    (void)state;
    start_job(2);
    weft_net_connect(ends[1].net, 0);
    const struct weft_connector *first = &ends[1].net->peers[0]->attempt->connector;

    while (!weft_connector_has_sent_handshake(first))
        weft_net_poll(ends[1].net);
    stop_answering(first->attempts[0].fd);
    await_asleep(0, WEFT_NET_CONNECTED, 1, 1);
    weft_peers_renew(ends[0].net, 1, true, "");
    while (!weft_connector_has_sent_handshake(&ends[0].net->peers[1]->attempt->connector))
        weft_net_poll(ends[0].net);
    while (ends[1].net->phases[0] == WEFT_PEER_CONNECTING)
        weft_net_poll(ends[1].net);
    /* Rank 0 sees the end of the first connection before the answer on the second. */
    while (ends[0].net->phases[1] == WEFT_PEER_CONNECTED)
        ends[0].net->ops->poll(ends[0].net->carrier);
    assert_int_equal(told(0, WEFT_NET_CLOSED, 1), 0);
    assert_reaches(0, 1);
}

static void a_host_that_stays_out_of_reach_fails(void **state)
{
    (void)state;
    setenv("WEFT_NET_TIMEOUT", "2", 1);
    start_job(2);
    assert_true(set_cable(false));
    begin_capture();
    weft_net_connect(ends[0].net, 1);
    await_asleep(0, WEFT_NET_FAILED, 1, 1);
    assert_contains(end_capture(), "cannot connect to rank 1");
    assert_true(set_cable(true));
}

static void init_outlasts_an_interface_that_is_down(void **state)
{
    struct weft_id id = new_id();
    struct rank ranks[] = {{.id = id, .size = 2}, {.id = id, .number = 1, .size = 2}};

    (void)state;
    assert_true(set_cable(false));
    for (int i = 0; i < 2; i++)
        start_rank(&ranks[i]);
    pause_ms(1000);
    assert_true(set_cable(true));
    for (int i = 0; i < 2; i++)
        assert_rank(&ranks[i], WEFT_OK, "");
}

/* Returns the status of rank 1 once the note has been acked, or given up. */
static weft_peer_status post_and_wait(struct weft_control *control, bool is_needed)
{
    weft_control_lock();
    (is_needed ? weft_control_post : weft_control_post_best_effort)(control, 1, "", 0);
    while (weft_control_is_behind(control, 1)) {
        weft_control_unlock();
        pause_ms(10);
        weft_control_lock();
    }
    weft_peer_status status = weft_control_peer_status(control, 1);

    weft_control_unlock();
    return status;
}

/* Or `weft status` during an outage would end an idle communicator that could have outlasted it. */
static void a_best_effort_note_gives_up_on_no_peer(void **state)
{
    struct weft_control_address addresses[2];
    struct weft_control *controls[2];

    (void)state;
    setenv("WEFT_NET_TIMEOUT", "2", 1);
    for (int rank = 0; rank < 2; rank++)
        assert_int_equal(weft_control_open(&(struct weft_control_self){.rank = rank, .nranks = 2},
                                           &addresses[rank], &controls[rank]),
                         WEFT_OK);
    /* No route leads to the first address. The second refuses, as a container bridge's would. */
    weft_endpoint_pack(&(struct weft_endpoint){9, 2, {{4, {10, 1, 0, 2}}, {4, {127, 0, 0, 1}}}},
                       addresses[1].bytes);
    for (int rank = 0; rank < 2; rank++)
        weft_control_start(controls[rank],
                           memcpy(malloc(sizeof addresses), addresses, sizeof addresses),
                           &(struct weft_control_user){0});
    assert_int_equal(post_and_wait(controls[0], false), WEFT_PEER_STATUS_UNKNOWN);
    assert_int_equal(post_and_wait(controls[0], true), WEFT_PEER_STATUS_UNREACHABLE);
    for (int rank = 0; rank < 2; rank++)
        weft_control_free(controls[rank]);
}

/* Looks as often as the longest stall takes. Ticks are counted, so they need not be spaced. */
static bool is_stalled(int fd)
{
    struct weft_tcp_watch watch = {0};
    bool stalled = false;

    for (int tick = 0; tick < 30; tick++)
        stalled = weft_tcp_is_stalled(fd, &watch);
    return stalled;
}

static void lost_keepalives_are_no_stall_but_unanswered_data_is(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);

    (void)state;
    assert_int_equal(bind(listener, (struct sockaddr *)&address, length), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &length), 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, length), 0);
    weft_tcp_keep_probing(fd, 1, TIMEOUT_S);
    int peer = accept(listener, NULL, NULL);

    stop_answering(peer);
    pause_ms(2500);
    assert_false(is_stalled(fd));
    assert_int_equal(send(fd, "x", 1, MSG_NOSIGNAL), 1);
    pause_ms(1000);
    assert_true(is_stalled(fd));
    close(fd);
    close(peer);
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lost_keepalives_are_no_stall_but_unanswered_data_is),
        TCP_TEST(a_dial_outlasts_an_interface_that_is_down),
        cmocka_unit_test(init_outlasts_an_interface_that_is_down),
        TCP_TEST(a_dial_that_is_given_up_is_no_exit),
        TCP_TEST(a_host_that_stays_out_of_reach_fails),
        TCP_TEST(a_best_effort_note_gives_up_on_no_peer),
        TCP_TEST(only_a_cut_cable_fails_a_peer),
    };

    if ((unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) ||
        !set_cable(true)) {
        perror("skipped: cannot make a network namespace");
        return 77;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
