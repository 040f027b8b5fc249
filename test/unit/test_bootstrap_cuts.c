/* Connections of the bootstrap that are reset, while their ranks live or as they die. */
#include "ranks.h"

#include "bootstrap/wire.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TWO_LEVELS (3 * WEFT_WIRE_FAN_OUT)

static atomic_uint sends, resets;
static unsigned reset_every;        /* sends; 0 for never */
static _Atomic pid_t sees_nat;      /* the process that does, or 0 */
static _Thread_local int last_sent; /* the socket on which this thread last sent */

/* ThreadSanitizer would take connect() for making the socket. */
static void reset(int fd)
{
    resets += syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                      sizeof(struct sockaddr)) == 0;
}

/*
 * Stands in for the C library's, and resets the connection before, amid or after some sends. A dial
 * is spared, since it gives up after a few resets.
 */
ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    bool is_dial = n == WEFT_ID_BYTES || *(const unsigned char *)buf == WEFT_WIRE_WELCOME;
    unsigned number = is_dial ? 0 : ++sends;

    last_sent = fd;
    if (is_dial || !reset_every || number % reset_every != 0)
        return sendto(fd, buf, n, flags, NULL, 0);
    sendto(fd, buf, n * (number / reset_every % 3) / 2, flags, NULL, 0);
    reset(fd);
    return (ssize_t)n;
}

/* Stands in for the C library's. Behind NAT, an accepted connection comes from another address. */
int getpeername(int fd, __SOCKADDR_ARG addr, socklen_t *len)
{
    int result = (int)syscall(SYS_getpeername, fd, addr.__sockaddr__, len);

    if (result == 0 && getpid() == sees_nat && addr.__sockaddr__->sa_family == AF_INET)
        addr.__sockaddr_in__->sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
    return result;
}

/* A root that exits can no longer repeat its last result. */
static int run_and_stay(void *rank)
{
    run_rank(rank);
    return pause();
}

/* The root has a process of its own, and the other ranks and their inner nodes share this one. */
static void assert_job_meets(int size)
{
    struct rank *ranks = share_ranks(&(struct weft_id){{0}}, size);
    pid_t maker = start_maker(&ranks[0], run_and_stay);

    for (int i = 1; i < size; i++) {
        ranks[i].id = ranks[0].id;
        start_rank(&ranks[i]);
    }
    for (int i = 1; i < size; i++)
        assert_rank(&ranks[i], WEFT_OK, "");
    kill(maker, SIGKILL);
    finish_child(maker);
    free_ranks(ranks, size);
}

static void ranks_meet_whichever_frames_are_lost(void **state)
{
    (void)state;
    for (reset_every = 5; reset_every < 12; reset_every++) {
        resets = 0;
        assert_job_meets(4);
        assert_job_meets(TWO_LEVELS);
        assert_true(resets > 0);
    }
}

/* A static ID stops leading to the root once all ranks have joined. */
static void ranks_of_a_static_id_meet_too(void **state)
{
    struct weft_address loopback = {4, {127, 0, 0, 1}};
    uint16_t port = 0;
    char address[32];

    (void)state;
    weft_tcp_reset(weft_tcp_listen(&loopback, &port));
    snprintf(address, sizeof address, "127.0.0.1:%u", port);
    setenv("NCCL_COMM_ID", address, 1);
    struct weft_id id = new_id();

    unsetenv("NCCL_COMM_ID");
    reset_every = 7;
    assert_ranks_meet(&id, 4);
}

static weft_status reset_and_stop(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    reset(last_sent);
    raise(SIGSTOP);
    return exchange_records(rank, bootstrap);
}

/* Waits for the root's list of missing ranks. A process that dies with it unread sends a reset. */
static weft_status die_with_bytes_unread(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    (void)rank, (void)bootstrap;
    poll(&(struct pollfd){.fd = last_sent, .events = POLLIN}, 1, -1);
    return (weft_status)raise(SIGKILL);
}

/* Rank 1 runs `body` in a process of its own, and gets the signal `then`, if any, once stopped. */
static void assert_rank_zero_ends(weft_status (*body)(struct rank *, struct weft_bootstrap *),
                                  int then, weft_status status, const char *words)
{
    struct rank *ranks = share_ranks((struct weft_id[]){new_id()}, 2);

    reset_every = 0;
    ranks[1].body = body;
    fork_rank(&ranks[1]);
    start_rank(&ranks[0]);
    if (then) {
        assert_int_equal(waitpid(ranks[1].process, NULL, WUNTRACED), ranks[1].process);
        pause_ms(300);
        kill(ranks[1].process, then);
    }
    assert_rank(&ranks[0], status, words);
    finish_child(ranks[1].process);
    free_ranks(ranks, 2);
}

static void a_stopped_rank_keeps_its_place(void **state)
{
    (void)state;
    assert_rank_zero_ends(reset_and_stop, SIGCONT, WEFT_OK, "");
}

static void so_does_one_behind_nat(void **state)
{
    (void)state;
    sees_nat = getpid();
    assert_rank_zero_ends(reset_and_stop, SIGCONT, WEFT_OK, "");
    sees_nat = 0;
}

static void a_death_is_named_without_a_timeout(void **state)
{
    (void)state;
    assert_rank_zero_ends(die_with_bytes_unread, 0, WEFT_ERR_REMOTE, "rank 1 failed during init");
    assert_rank_zero_ends(reset_and_stop, SIGKILL, WEFT_ERR_REMOTE, "rank 1 failed during init");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tidy_test(ranks_meet_whichever_frames_are_lost), tidy_test(ranks_of_a_static_id_meet_too),
        tidy_test(a_stopped_rank_keeps_its_place),       tidy_test(so_does_one_behind_nat),
        tidy_test(a_death_is_named_without_a_timeout),
    };

    clear_settings();
    /* Longer than this test may run, so that no outcome can come from it. */
    setenv("WEFT_NET_TIMEOUT", "900", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
