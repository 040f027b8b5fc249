/* TLS on one loopback connection: it must behave as a socket without TLS does. */
#include "../unit/support.h"

#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/load_libssl.h"
#include "io/tcp.h"
#include "io/tls.h"
#include "weft/encryption.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define KEY "0123456789abcdef0123456789abcdef"
#define STREAM_BYTES (8 * WEFT_MIB)

static int client, server;
static unsigned char stream[STREAM_BYTES], copy[STREAM_BYTES];

static bool is_ready(int fd, short events, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, milliseconds) == 1;
}

static int connect_pair(void **state)
{
    const struct weft_address loopback = {.length = WEFT_IPV4_BYTES, .bytes = {127, 0, 0, 1}};
    uint16_t port = 0;
    int listener = weft_tcp_listen(&loopback, &port);

    (void)state;
    assert_int_equal(weft_encryption_set(KEY), WEFT_OK);
    client = weft_tcp_connect(&loopback, port);
    assert_true(is_ready(listener, POLLIN, 5000));
    server = weft_tcp_accept(listener);
    weft_descriptor_close(listener);
    assert_true(weft_tls_start(client, false) && weft_tls_start(server, true));
    return 0;
}

static int close_pair(void **state)
{
    (void)state;
    weft_descriptor_close(client);
    weft_descriptor_close(server);
    assert_null(weft_tls_of(client));
    assert_int_equal(weft_ssl.ERR_peek_error(), 0);
    return 0;
}

static ssize_t receive_when_ready(int fd, void *bytes, size_t count)
{
    assert_true(is_ready(fd, POLLIN, 5000));
    return weft_tcp_receive(fd, bytes, count);
}

static void shake_hands(void)
{
    char byte;

    assert_int_equal(weft_tcp_send(client, "a", 1), 0);
    assert_int_equal(receive_when_ready(server, &byte, 1), 0);
    assert_true(is_ready(client, POLLIN, 5000));
    assert_int_equal(weft_tcp_send(client, "a", 1), 1);
    while (receive_when_ready(server, &byte, 1) == 0)
        continue;
    assert_int_equal(byte, 'a');
}

static void decrypted_bytes_keep_the_socket_readable(void **state)
{
    char byte;

    (void)state;
    shake_hands();
    assert_int_equal(weft_tcp_send(client, "xyz", 3), 3);
    for (const char *expected = "xyz"; *expected; expected++) {
        assert_int_equal(receive_when_ready(server, &byte, 1), 1);
        assert_int_equal(byte, *expected);
    }
    assert_false(is_ready(server, POLLIN, 0));
}

static size_t draw(unsigned *seed, size_t limit)
{
    static const size_t most[] = {1, 2, 24, 5000, 16385, 200000};
    size_t bytes = 1 + (size_t)rand_r(seed) % most[(size_t)rand_r(seed) % COUNT(most)];

    return weft_min(bytes, limit);
}

/* As the framer may, this changes an unsent byte that began a part. */
static size_t send_some(unsigned *seed, size_t at, unsigned *short_sends)
{
    struct iovec parts[4];
    size_t end = at;

    for (size_t i = 0; i < COUNT(parts); end += parts[i++].iov_len)
        parts[i] = (struct iovec){stream + end, draw(seed, STREAM_BYTES - end)};
    ssize_t sent =
        weft_tcp_sendmsg(client, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT(parts)});
    assert_true(sent > 0 || errno == EAGAIN);
    *short_sends += sent != (ssize_t)(end - at);
    for (size_t i = 1; sent > 0 && i < COUNT(parts); i++)
        if (parts[i].iov_len && parts[i].iov_base == stream + at + sent)
            stream[at + (size_t)sent]++;
    return sent > 0 ? (size_t)sent : 0;
}

/* Each side acts only when poll() says so, so a byte that is stuck in either would stop both. */
static void short_sends_and_receives_keep_the_stream(void **state)
{
    const int small = 40000;
    unsigned seed = 1, short_sends = 0;
    size_t sent = 0, received = 0;

    (void)state;
    shake_hands();
    setsockopt(client, SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
    for (size_t i = 0; i < STREAM_BYTES; i++)
        stream[i] = (unsigned char)rand_r(&seed);
    while (received < STREAM_BYTES) {
        struct pollfd fds[] = {{client, sent < STREAM_BYTES ? POLLOUT : 0, 0}, {server, POLLIN, 0}};

        assert_true(poll(fds, 2, 5000) > 0);
        if (fds[0].revents)
            sent += send_some(&seed, sent, &short_sends);
        ssize_t count = fds[1].revents ? weft_tcp_receive(server, copy + received,
                                                          draw(&seed, STREAM_BYTES - received))
                                       : 0;
        assert_true(count >= 0);
        received += (size_t)count;
    }
    assert_true(short_sends > 0);
    assert_memory_equal(copy, stream, STREAM_BYTES);
}

static void the_key_is_updated_in_mid_stream(void **state)
{
    const size_t one_byte_record = 23;
    unsigned updates = 0;
    char byte, raw[256];

    (void)state;
    shake_hands();
    for (unsigned i = 0; i < 70000; i++) {
        assert_int_equal(weft_tcp_send(client, &(char){(char)i}, 1), 1);
        assert_true(is_ready(server, POLLIN, 5000));
        updates += recv(server, raw, sizeof raw, MSG_PEEK) > (ssize_t)one_byte_record;
        assert_int_equal(weft_tcp_receive(server, &byte, 1), 1);
        assert_int_equal(byte, (char)i);
    }
    assert_int_equal(updates, 1);
}

static void a_damaged_record_is_an_error_after_the_good_bytes(void **state)
{
    const char damaged[5 + 32] = "\x17\x03\x03\x00\x20";
    char bytes[8];

    (void)state;
    shake_hands();
    assert_int_equal(weft_tcp_send(client, "ok", 2), 2);
    assert_int_equal(send(client, damaged, sizeof damaged, 0), sizeof damaged);
    assert_int_equal(receive_when_ready(server, bytes, sizeof bytes), 2);
    assert_int_equal(receive_when_ready(server, bytes, sizeof bytes), -1);
    assert_int_equal(errno, EBADMSG);
}

static void a_closed_peer_gives_its_bytes_and_no_signal(void **state)
{
    char bytes[8];

    (void)state;
    shake_hands();
    assert_int_equal(weft_tcp_send(server, "bye", 3), 3);
    weft_descriptor_close(server);
    server = -1;
    while (weft_tcp_send(client, "a", 1) >= 0)
        continue;
    assert_true(weft_tcp_is_hang_up(errno));
    assert_int_equal(receive_when_ready(client, bytes, sizeof bytes), 3);
    assert_int_equal(receive_when_ready(client, bytes, sizeof bytes), -1);
    assert_true(weft_tcp_is_hang_up(errno));
}

static void another_key_is_rejected(void **state)
{
    char byte;

    (void)state;
    assert_int_equal(weft_tcp_send(client, "a", 1), 0);
    assert_int_equal(weft_encryption_set(KEY "!"), WEFT_OK);
    assert_int_equal(receive_when_ready(server, &byte, 1), -1);
    assert_int_equal(receive_when_ready(client, &byte, 1), -1);
    assert_int_equal(errno, EKEYREJECTED);
}

static int shake_hands_anew(void *argument)
{
    if (weft_tls_of(client))
        return 1;
    connect_pair(argument);
    shake_hands();
    return 0;
}

static void a_forked_child_starts_afresh(void **state)
{
    char byte;

    (void)state;
    shake_hands();
    assert_int_equal(finish_child(start_child(shake_hands_anew, NULL)), 0);
    assert_int_equal(weft_tcp_send(server, "b", 1), 1);
    assert_int_equal(receive_when_ready(client, &byte, 1), 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, close_pair)
    const struct CMUnitTest tests[] = {
        TEST(decrypted_bytes_keep_the_socket_readable),
        TEST(short_sends_and_receives_keep_the_stream),
        TEST(the_key_is_updated_in_mid_stream),
        TEST(a_damaged_record_is_an_error_after_the_good_bytes),
        TEST(a_closed_peer_gives_its_bytes_and_no_signal),
        TEST(another_key_is_rejected),
        TEST(a_forked_child_starts_afresh),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
