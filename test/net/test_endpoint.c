/* Listening and dialling: strangers, crossed calls, and addresses that lead nowhere. */
#include "mock.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "io/connector.h"
#include "io/handshake.h"
#include "io/tcp.h"
#include "transport/net/carrier.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

static void strangers_neither_stall_nor_learn(void **state)
{
    static const char garbage[1000] = "GET / HTTP/1.1\r\n\r\n";

    (void)state;
    start_job(2);
    int silent = call(1);
    int brief = call(1);
    int noisy = call(1);
    begin_capture();
    say(brief, garbage, 3);
    say(noisy, garbage, sizeof garbage);
    weft_tcp_reset(call(1));
    assert_reaches(0, 1);
    expect_silent_hang_up(noisy);
    close_end(1);
    expect_silent_hang_up(silent);
    expect_silent_hang_up(brief);
    assert_string_equal(end_capture(), "");
}

static void a_flip_in_any_byte_of_the_key_is_refused(void **state)
{
    unsigned char handshake[WEFT_HANDSHAKE_BYTES];

    (void)state;
    start_job(2);
    for (size_t i = 0; i < WEFT_KEY_BYTES; i++) {
        int fd = call(1);
        weft_handshake_write(info_of(1).key, 0, 1, handshake);
        handshake[i] ^= 1 << i % 8;
        say(fd, handshake, sizeof handshake);
        expect_silent_hang_up(fd);
    }
    assert_int_equal(told(1, WEFT_NET_CONNECTED, 0), 0);
    assert_reaches(0, 1);
}

static void the_heir_to_a_port_learns_nothing_that_another_rank_accepts(void **state)
{
    unsigned char heard[WEFT_HANDSHAKE_BYTES], handshake[WEFT_HANDSHAKE_BYTES];

    (void)state;
    start_job(3);
    struct weft_endpoint gone = info_of(2).endpoint;
    close_end(2);
    int heir = weft_tcp_listen(&gone.addresses[0], &gone.port);
    weft_net_connect(ends[0].net, 2);
    int fd = accept_call(heir);
    while (recv(fd, heard, sizeof heard, MSG_PEEK) < (ssize_t)sizeof heard)
        poll_all();
    for (int rank = 0; rank < 2; rank++) {
        int attempt = call(rank);
        weft_handshake_write(heard, 2, rank, handshake);
        say(attempt, handshake, sizeof handshake);
        expect_silent_hang_up(attempt);
    }
    weft_descriptor_close(fd);
    weft_descriptor_close(heir);
}

static void wrong_ranks_and_second_calls_are_refused(void **state)
{
    static const int greetings[][2] = {{3, 1}, {-1, 1}, {INT32_MAX, 1}, {1, 1}, {2, 0}, {0, 1}};

    (void)state;
    start_job(3);
    assert_reaches(0, 1);
    for (size_t i = 0; i < COUNT(greetings); i++) {
        int fd = call(1);
        greet(fd, greetings[i][0], greetings[i][1]);
        expect_silent_hang_up(fd);
    }
    assert_reaches(0, 1);
}

static void a_crowd_of_silent_strangers_is_thinned(void **state)
{
    int crowd[200];

    (void)state;
    start_job(2);
    for (size_t i = 0; i < COUNT(crowd); i++) {
        crowd[i] = call(1);
        weft_net_poll(ends[1].net);
    }
    assert_reaches(0, 1);
    for (size_t i = 0; i < COUNT(crowd); i++)
        (i < COUNT(crowd) / 2 ? expect_silent_hang_up : weft_tcp_reset)(crowd[i]);
}

static void strangers_give_way_when_descriptors_run_out(void **state)
{
    struct rlimit limit;
    int crowd[8];

    (void)state;
    weft_descriptor_close(start_beside_mock(1));
    for (size_t i = 0; i < COUNT(crowd); i++)
        crowd[i] = call(1);
    int fd = call(1);
    greet(fd, 0, 1);
    getrlimit(RLIMIT_NOFILE, &limit);
    leave_descriptors(2);
    expect_handshake(fd, 1, 0);
    setrlimit(RLIMIT_NOFILE, &limit);
    weft_tcp_reset(fd);
    for (size_t i = 0; i < COUNT(crowd); i++)
        weft_tcp_reset(crowd[i]);
}

static void a_rank_with_no_descriptors_turns_callers_away(void **state)
{
    struct rlimit limit;

    (void)state;
    setenv("WEFT_NET_TIMEOUT", "2", 1);
    weft_descriptor_close(start_beside_mock(1));
    int fd = call(1);
    greet(fd, 0, 1);
    begin_capture();
    getrlimit(RLIMIT_NOFILE, &limit);
    leave_descriptors(0);
    expect_silent_hang_up(fd);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_contains(end_capture(), "raise `ulimit -n`");
}

/* Whoever is ahead, and by however many steps, the pair ends with one connection. */
static void dialling_at_once_gives_one_connection(void **state)
{
    for (int order = 0; order < 32; order++) {
        start_job(2);
        int descriptors = measure_footprint().descriptors;
        weft_net_connect(ends[0].net, 1);
        weft_net_connect(ends[1].net, 0);
        for (int step = 0; step < 5; step++) {
            weft_net_sleep(ends[order >> step & 1].net, 0);
            weft_net_poll(ends[order >> step & 1].net);
        }
        assert_reaches(0, 1);
        assert_reaches(1, 0);
        settle();
        assert_int_equal(measure_footprint().descriptors, descriptors + 2);
        assert_int_equal(told(0, WEFT_NET_CONNECTED, 1), 1);
        assert_int_equal(told(1, WEFT_NET_CONNECTED, 0), 1);
        close_job(state);
    }
}

struct crossing {
    int its_call, our_call;
};

/* The end has greeted the mock, which greets back on a call of its own and listens no more. */
static struct crossing cross_calls(int rank)
{
    int listener = start_beside_mock(rank);

    weft_net_connect(ends[rank].net, !rank);
    struct crossing calls = {accept_call(listener), call(rank)};
    weft_descriptor_close(listener);
    expect_handshake(calls.its_call, rank, !rank);
    greet(calls.our_call, !rank, rank);
    settle();
    return calls;
}

static void of_crossed_calls_the_lower_rank_wins(void **state)
{
    struct crossing calls = cross_calls(0);

    greet(calls.its_call, 1, 0);
    await(0, WEFT_NET_CONNECTED, 1, 1);
    expect_silent_hang_up(calls.our_call);
    weft_tcp_reset(calls.its_call);
    close_job(state);

    calls = cross_calls(1);
    expect_handshake(calls.our_call, 1, 0);
    expect_silent_hang_up(calls.its_call);
    weft_tcp_reset(calls.our_call);
}

static void the_other_call_serves_if_the_winner_fails(void **state)
{
    struct crossing calls = cross_calls(0);

    (void)state;
    weft_tcp_reset(calls.its_call);
    expect_handshake(calls.our_call, 0, 1);
    await(0, WEFT_NET_CONNECTED, 1, 1);
    weft_tcp_reset(calls.our_call);
}

static void a_dial_that_was_evicted_tries_again(void **state)
{
    int listener = start_beside_mock(0);

    (void)state;
    weft_net_connect(ends[0].net, 1);
    weft_tcp_reset(accept_call(listener));
    int fd = accept_call(listener);
    greet(fd, 1, 0);
    await(0, WEFT_NET_CONNECTED, 1, 1);
    weft_tcp_reset(fd);
    weft_descriptor_close(listener);
}

/* Puts a listener of the test's own at the head of rank 1's card, and starts both ends. */
static int start_with_decoy(void)
{
    const struct weft_address decoy = {WEFT_IPV4_BYTES, {127, 0, 0, 2}};

    for (int rank = 0; rank < 2; rank++) {
        struct weft_net_self self = self_of(rank, 2);
        open_end(&self);
    }
    struct weft_net_info info = info_of(1);
    info.interfaces[info.endpoint.count] = info.interfaces[0];
    info.endpoint.addresses[info.endpoint.count++] = info.endpoint.addresses[0];
    info.endpoint.addresses[0] = decoy;
    weft_net_handle_write(&info, &handles[1]);
    start_end(0);
    start_end(1);
    int listener = weft_tcp_listen(&decoy, &info.endpoint.port);
    assert_true(listener >= 0);
    return listener;
}

static void an_address_that_swallows_packets_is_passed(void **state)
{
    int decoy = start_with_decoy();

    (void)state;
    listen(decoy, 0); /* with one call waiting, the kernel now ignores others */
    int waiting = call(1);
    assert_reaches(0, 1);
    weft_tcp_reset(waiting);
    weft_descriptor_close(decoy);
}

static void a_failed_dial_lists_the_addresses(void **state)
{
    int decoy = start_with_decoy();
    unsigned port = info_of(1).endpoint.port;
    char tried[128];

    (void)state;
    put(0, 1, 0, 8, 0, true);
    int fd = accept_call(decoy);
    close_end(1);
    greet(fd, 0, 1); /* as an echo server would */
    begin_capture();
    await_asleep(0, WEFT_NET_FAILED, 1, 1);
    const char *log = end_capture();
    snprintf(tried, sizeof tried,
             "127.0.0.2:%u (Protocol error), 127.0.0.1:%u (Connection refused)", port, port);
    assert_contains(log, "cannot connect to rank 1");
    assert_contains(log, tried);
    put(0, 1, 0, 8, 0, true);
    settle();
    weft_tcp_reset(fd);
    weft_descriptor_close(decoy);
}

/* Whether a dial gives up on a host whose first address swallows packets, once `second` refuses. */
static bool is_refused_at(const struct weft_address *second)
{
    struct weft_connector connector = {
        .endpoint = {0, 2, {{WEFT_IPV4_BYTES, {127, 0, 0, 2}}, *second}},
        .handshake = (const unsigned char *)"?",
        .answer = (const unsigned char *)"!",
        .handshake_bytes = 1,
        .answer_bytes = 1,
        .timeout_s = 30,
        .epoll = weft_descriptor_epoll()};
    int decoy = weft_tcp_listen(&connector.endpoint.addresses[0], &connector.endpoint.port);

    listen(decoy, 0);
    int waiting = weft_tcp_connect(&connector.endpoint.addresses[0], connector.endpoint.port);
    assert_int_equal(poll(&(struct pollfd){decoy, POLLIN, 0}, 1, -1), 1);
    while (connector.attempts[1].error == 0) {
        assert_int_equal(weft_connector_advance(&connector, weft_now_ns()), WEFT_CONNECTOR_WAITING);
        pause_ms(1);
    }
    bool refused = weft_connector_is_refused(&connector, weft_now_ns());
    weft_connector_stop(&connector);
    weft_descriptor_close(connector.epoll);
    weft_tcp_reset(waiting);
    weft_descriptor_close(decoy);
    return refused;
}

static int call_from(const struct weft_address *address, int rank)
{
    struct sockaddr_in from = {.sin_family = AF_INET}, to = from;
    struct weft_endpoint endpoint = info_of(rank).endpoint;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    memcpy(&from.sin_addr, address->bytes, WEFT_IPV4_BYTES);
    memcpy(&to.sin_addr, endpoint.addresses[0].bytes, WEFT_IPV4_BYTES);
    to.sin_port = htons(endpoint.port);
    assert_int_equal(bind(fd, (struct sockaddr *)&from, sizeof from), 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&to, sizeof to), 0);
    return fd;
}

/* A rank may never have dialled a peer, if that always called first. */
static void a_refusal_counts_where_a_rank_has_called_from(void **state)
{
    const struct weft_address far = {WEFT_IPV4_BYTES, {127, 0, 0, 3}};

    (void)state;
    start_job(2);
    int stranger = call_from(&far, 1);
    greet(stranger, 1, 1);
    expect_silent_hang_up(stranger);
    assert_false(is_refused_at(&far));

    int rank = call_from(&far, 1);
    greet(rank, 0, 1);
    await(1, WEFT_NET_CONNECTED, 0, 1);
    assert_true(is_refused_at(&far));
    weft_tcp_reset(rank);
}

/* Returns the mock's listener. With one call waiting there, the kernel ignores all others. */
static int reset_and_swallow_calls(int *waiting)
{
    int listener = start_beside_mock(0), fd = call(0);

    greet(fd, 1, 0);
    expect_handshake(fd, 0, 1);
    listen(listener, 0);
    *waiting = call(1);
    weft_tcp_reset(fd);
    return listener;
}

static void a_reset_with_no_path_left_fails_after_the_timeout(void **state)
{
    int waiting;

    (void)state;
    setenv("WEFT_NET_TIMEOUT", "2", 1);
    int listener = reset_and_swallow_calls(&waiting);
    int64_t start = weft_now_ns();

    begin_capture();
    await_asleep(0, WEFT_NET_FAILED, 1, 1);
    assert_contains(end_capture(), "the connection was reset, and no new link has worked for 2 s");
    assert_true(weft_now_ns() - start > 3 * WEFT_NS_PER_S / 2);
    weft_tcp_reset(waiting);
    weft_descriptor_close(listener);
}

static void a_peer_that_is_known_to_have_left_needs_no_path(void **state)
{
    int waiting, listener = reset_and_swallow_calls(&waiting);

    (void)state;
    settle();
    assert_int_equal(told(0, WEFT_NET_CLOSED, 1), 0);
    weft_net_note_exit(ends[0].net, 1);
    await_asleep(0, WEFT_NET_CLOSED, 1, 1);
    weft_tcp_reset(waiting);
    weft_descriptor_close(listener);
}

static void only_the_key_can_replace_a_link(void **state)
{
    unsigned char handshake[WEFT_HANDSHAKE_BYTES];

    (void)state;
    start_job(2);
    assert_reaches(0, 1);
    begin_capture();
    for (int rank = 0; rank < 2; rank++) {
        int fd = call(rank);

        weft_handshake_write(info_of(!rank).key, !rank, rank | WEFT_CARRIER_RESUME_FLAG, handshake);
        say(fd, handshake, sizeof handshake);
        expect_silent_hang_up(fd);
    }
    assert_reaches(0, 1);
    assert_string_equal(end_capture(), "");
}

static void the_family_can_be_ipv6(void **state)
{
    const struct weft_address loopback = {WEFT_IPV6_BYTES, {[15] = 1}};
    uint16_t port = 0;
    int probe = weft_tcp_listen(&loopback, &port);

    (void)state;
    if (probe < 0)
        skip();
    weft_descriptor_close(probe);
    setenv("NCCL_SOCKET_FAMILY", "af_inet6", 1);
    start_job(2);
    struct weft_endpoint endpoint = info_of(1).endpoint;
    assert_int_equal(endpoint.count, 1);
    assert_memory_equal(&endpoint.addresses[0], &loopback, sizeof loopback);
    assert_string_equal(weft_net_describe(ends[0].net), "tcp (lo)");
    assert_reaches(0, 1);
}

static void assert_congestion(const char *setting, const char *expected, const char *warning)
{
    struct weft_net_self self = self_of(0, 2);
    struct weft_carrier_env env = {.self = &self, .handles = handles, .timeout_s = 30};
    char name[WEFT_TCP_CONGESTION_MAX] = "";
    int fd = weft_descriptor_socket(AF_INET, SOCK_STREAM);

    setenv("WEFT_TCP_CONGESTION", setting, 1);
    begin_capture();
    weft_carrier_choose_congestion(&env);
    const char *log = end_capture();
    assert_int_equal(*log != '\0', *warning != '\0');
    assert_contains(log, warning);
    weft_carrier_tune(&env, 1, fd);
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name - 1});
    assert_contains(name, expected);
    assert_null(strstr(name, "bbr"));
    weft_descriptor_close(fd);
}

static void congestion_control_is_as_set_and_otherwise_not_bbr(void **state)
{
    (void)state;
    start_job(2);
    assert_congestion("", "", "");
    assert_congestion(" Reno ", "reno", "");
    assert_congestion("fastest", "", "ignoring WEFT_TCP_CONGESTION=fastest");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TCP_TEST(strangers_neither_stall_nor_learn),
        TCP_TEST(a_flip_in_any_byte_of_the_key_is_refused),
        TCP_TEST(the_heir_to_a_port_learns_nothing_that_another_rank_accepts),
        TCP_TEST(wrong_ranks_and_second_calls_are_refused),
        TCP_TEST(a_crowd_of_silent_strangers_is_thinned),
        TCP_TEST(strangers_give_way_when_descriptors_run_out),
        TCP_TEST(a_rank_with_no_descriptors_turns_callers_away),
        TCP_TEST(dialling_at_once_gives_one_connection),
        TCP_TEST(of_crossed_calls_the_lower_rank_wins),
        TCP_TEST(the_other_call_serves_if_the_winner_fails),
        TCP_TEST(a_dial_that_was_evicted_tries_again),
        TCP_TEST(an_address_that_swallows_packets_is_passed),
        TCP_TEST(a_failed_dial_lists_the_addresses),
        TCP_TEST(a_refusal_counts_where_a_rank_has_called_from),
        TCP_TEST(a_reset_with_no_path_left_fails_after_the_timeout),
        TCP_TEST(a_peer_that_is_known_to_have_left_needs_no_path),
        TCP_TEST(only_the_key_can_replace_a_link),
        TCP_TEST(the_family_can_be_ipv6),
        TCP_TEST(congestion_control_is_as_set_and_otherwise_not_bbr),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
