/* The order in which an acceptor and its event loop work. Each case runs in a new process. */
#include "support.h"

#include "base/descriptor.h"
#include "io/event_loop.h"
#include "io/tcp.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CLIENTS 5

static const struct weft_endpoint loopback = {0, 1, {{WEFT_IPV4_BYTES, {127, 0, 0, 1}}}};
static struct weft_acceptor acceptor;
static int admitted;

/* Each handshake starts with its client's number, so one that is lost or late stops the count. */
static bool count_in_order(void *context, const unsigned char *handshake, int socket)
{
    (void)context;
    admitted += handshake[0] == admitted;
    weft_descriptor_close(socket);
    return true;
}

static void connect_clients(const struct weft_acceptor *to)
{
    for (int i = 0; i < CLIENTS; i++) {
        unsigned char handshake[WEFT_HANDSHAKE_BYTES] = {(unsigned char)i};
        int fd = weft_tcp_connect(&loopback.addresses[0], to->bound.port);

        if (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 10000) != 1 ||
            weft_tcp_send(fd, handshake, sizeof handshake) != sizeof handshake)
            abort();
    }
}

static void fill_backlog(void)
{
    if (!weft_acceptor_listen(&acceptor, &loopback))
        abort();
    connect_clients(&acceptor);
}

/* Returns how many have been admitted once there is nothing left to do. */
static int serve(void)
{
    while (poll(&(struct pollfd){acceptor.epoll, POLLIN, 0}, 1, 100) == 1)
        weft_acceptor_serve(&acceptor, count_in_order, NULL);
    return admitted;
}

static int serve_with_one_descriptor(void *unused)
{
    (void)unused;
    fill_backlog();
    leave_descriptors(1);
    return serve();
}

static void a_handshake_that_has_arrived_is_never_evicted(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(serve_with_one_descriptor, NULL)), CLIENTS);
}

static int pause_and_resume(void *unused)
{
    (void)unused;
    fill_backlog();
    weft_acceptor_pause(&acceptor, true);
    weft_acceptor_retry(&acceptor);
    if (serve() != 0)
        return -1;
    weft_acceptor_pause(&acceptor, false);
    return serve();
}

static void a_pause_leaves_connections_in_the_backlog(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(pause_and_resume, NULL)), CLIENTS);
}

/* A pause that ends must not count as a retry, or the loop could miss the count that it awaits. */
static int pause_while_starved(void *unused)
{
    (void)unused;
    fill_backlog();
    leave_descriptors(0);
    serve();
    weft_acceptor_pause(&acceptor, true);
    weft_acceptor_pause(&acceptor, false);
    serve();
    return (int)acceptor.starved_checks;
}

static void only_a_retry_wakes_a_starved_acceptor(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(pause_while_starved, NULL)), 1);
}

static struct weft_loop *loop;
static int removed;
static struct one_shot {
    struct weft_loop_handler handler;
    int fd;
} one_shots[CLIENTS];

static void remove_self(struct weft_loop_handler *handler)
{
    removed += weft_loop_watch(loop, EPOLL_CTL_DEL, ((struct one_shot *)handler)->fd, 0, NULL);
}

/* Ends the process with the count of events served, the first time that there are any. */
static int64_t exit_with_count(void *unused)
{
    (void)unused;
    if (admitted + removed > 0)
        _exit(admitted + removed);
    return INT64_MAX;
}

static int serve_a_burst(void *unused)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct weft_loop_owner owner = {
        .thread_name = "burst", .lock = &lock, .admit = count_in_order, .tend = exit_with_count};

    (void)unused;
    pthread_mutex_lock(&lock);
    if (weft_loop_start(&owner, 0, &loop) != WEFT_OK)
        abort();
    connect_clients(&weft_loop_listen(loop, &loopback, 0)->acceptor);
    for (int i = 0; i < CLIENTS; i++) {
        one_shots[i] = (struct one_shot){{remove_self}, eventfd(1, 0)};
        weft_loop_watch(loop, EPOLL_CTL_ADD, one_shots[i].fd, EPOLLIN, &one_shots[i].handler);
    }
    pthread_mutex_unlock(&lock);
    return pause();
}

/* Otherwise a monitor could see that a peer has gone, while that peer's last note lies unread. */
static void a_loop_serves_what_has_arrived_before_it_tends(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(serve_a_burst, NULL)), 2 * CLIENTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_handshake_that_has_arrived_is_never_evicted),
        cmocka_unit_test(a_pause_leaves_connections_in_the_backlog),
        cmocka_unit_test(only_a_retry_wakes_a_starved_acceptor),
        cmocka_unit_test(a_loop_serves_what_has_arrived_before_it_tends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
