/* Ranks that leave, whether or not others still need them. */
#include "trouble.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Longer than any rank takes to decide that another is lost. */
#define LINGER_MICROSECONDS 1500000

#define MOST_FDS 1024

static ncclResult_t revoke_only(ncclComm_t comm)
{
    return ncclCommRevoke(comm, 0);
}

static void leave_while_needed(struct driver *driver, ncclResult_t (*leave)(ncclComm_t),
                               const char *deed)
{
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(victim_sum(&victim, 1));
    rank_wait(driver->ranks, victim.stream);
    if (victim.rank == victim.last) {
        NCCL(leave(victim.comm));
        board_meet();
        if (leave == revoke_only)
            NCCL(ncclCommDestroy(victim.comm));
        return;
    }
    ncclResult_t result = victim_sum(&victim, 7);
    expect_failure(
        &victim, result, ncclRemoteError,
        "*: rank %d (host *) has %s the communicator, but rank * waits for it in call 2, "
        "AllReduce(7 x float32, sum)*",
        victim.last, deed);
    abort_unfinished(&victim, result);
    board_meet();
}

static void loss_by_abort(struct driver *driver)
{
    leave_while_needed(driver, ncclCommAbort, "aborted");
}

static void loss_by_destroy(struct driver *driver)
{
    leave_while_needed(driver, ncclCommDestroy, "destroyed");
}

static void loss_by_revoke(struct driver *driver)
{
    leave_while_needed(driver, revoke_only, "revoked");
}

/* Both queues are longer than a near FIFO, so a stream waits for whichever can move. */
static void loss_during_a_long_exchange(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(victim_sum(&victim, 1));
    rank_wait(driver->ranks, victim.stream);
    if (victim.rank == victim.last) {
        NCCL(ncclCommAbort(victim.comm));
        board_meet();
        return;
    }
    NCCL(ncclGroupStart());
    ncclSend(victim.buffer, 8 * MIB, ncclInt8, victim.last, victim.comm, victim.stream);
    ncclRecv(victim.buffer + 8 * MIB, 8 * MIB, ncclInt8, victim.last, victim.comm, victim.stream);
    ncclResult_t result = ncclGroupEnd();
    expect_failure(&victim, result, ncclRemoteError,
                   "*: rank %d (host *) has aborted the communicator, but rank * waits for it*",
                   victim.last);
    abort_unfinished(&victim, result);
    board_meet();
}

/* Between hosts it is made of sends and receives. A stream that waits cannot say for which call. */
static void loss_in_an_all_to_all(struct driver *driver)
{
    bool names_call = !driver->world->gpu || options.expect_mps;
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(victim_sum(&victim, 1));
    rank_wait(driver->ranks, victim.stream);
    if (victim.rank == victim.last) {
        NCCL(ncclCommAbort(victim.comm));
        board_meet();
        return;
    }
    ncclResult_t result =
        ncclAlltoAll(victim.buffer, victim.buffer + MIB, 7, ncclInt8, victim.comm, victim.stream);
    expect_failure(&victim, result, ncclRemoteError, "*: rank %d (host *) has aborted *%s*",
                   victim.last, names_call ? "in call 2, AlltoAll(7 x int8)" : "");
    abort_unfinished(&victim, result);
    board_meet();
}

/* Rank 0 hears of the second loss between its failed call and its question about that. */
static void last_error_outlasts_another_diagnosis(struct driver *driver)
{
    struct victim victims[2];
    ncclResult_t result = ncclSuccess;

    for (int i = 0; i < 2; i++)
        victim_open(driver, &victims[i]);
    if (victims->rank == victims->last) {
        NCCL(ncclCommDestroy(victims[0].comm));
        NCCL(ncclCommDestroy(victims[1].comm));
    } else {
        result = victim_sum(&victims[0], 5);
        EXPECT(result == ncclRemoteError);
    }
    board_meet();
    if (victims->rank == 1)
        EXPECT(victim_sum(&victims[1], 7) == ncclRemoteError);
    if (victims->rank == 0) {
        await_lines(victims, 1, "weft: rank 0: *AllReduce(7 x*");
        EXPECT(strstr(ncclGetLastError(victims[0].comm), "AllReduce(5 x"));
        while (state_of(victims[1].comm) == ncclSuccess)
            usleep(1000);
        EXPECT(strstr(ncclGetLastError(victims[1].comm), "AllReduce(7 x"));
    }
    board_meet();
    for (int i = 0; i < 2 && result != ncclSuccess; i++)
        NCCL(ncclCommAbort(victims[i].comm));
}

static bool is_tcp_connection(int fd)
{
    struct sockaddr_storage peer = {0};
    socklen_t bytes = sizeof peer;

    return getpeername(fd, (struct sockaddr *)&peer, &bytes) == 0 &&
           (peer.ss_family == AF_INET || peer.ss_family == AF_INET6);
}

/* Resets the connection at both ends, as a firewall would, unless that would drop unread bytes. */
static void reset(int fd)
{
    int unread = 0;

    while (ioctl(fd, FIONREAD, &unread) == 0 && unread > 0)
        usleep(1000);
    /* ThreadSanitizer takes connect() for making the socket, while the proxy is reading it. */
    EXPECT(syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                   sizeof(struct sockaddr)) == 0);
}

/* Makes one call. Then lists the last rank's connections, and returns how many there are. */
static int open_and_list(struct driver *driver, struct victim *victim, int fds[MOST_FDS])
{
    bool older[MOST_FDS];
    int count = 0;

    for (int fd = 0; fd < MOST_FDS; fd++)
        older[fd] = is_tcp_connection(fd);
    victim_open(driver, victim);
    NCCL(victim_sum(victim, 1));
    rank_wait(driver->ranks, victim->stream);
    board_meet();
    usleep(20000); /* for the last credits */
    for (int fd = 0; fd < MOST_FDS && victim->rank == victim->last; fd++)
        if (!older[fd] && is_tcp_connection(fd))
            fds[count++] = fd;
    return count;
}

/* A child hangs up once we have stopped, since a proxy that still ran would make new links. */
static void stop_and_hang_up(int *fds, int count)
{
    pid_t parent = getpid();

    /* The library closes its own descriptors in a child. */
    for (int i = 0; i < count; i++)
        fds[i] = dup(fds[i]);
    if (fork() != 0) {
        raise(SIGSTOP);
        return;
    }
    while (!is_stopped(parent))
        usleep(1000);
    for (int i = 0; i < count; i++)
        shutdown(fds[i], SHUT_WR);
    _exit(0);
}

static void reset_connection_fails_over(struct driver *driver)
{
    struct victim victim;
    int fds[MOST_FDS];

    for (int left = open_and_list(driver, &victim, fds); left > 0; left--)
        reset(fds[left - 1]);
    board_meet();
    exercise(driver, &victim.team);
    EXPECT(state_of(victim.comm) == ncclSuccess);
    await_lines(&victim, 1, "*has failed over: the connection was reset; it now uses*");
    board_meet();
    team_close(driver, &victim.team);
}

/* A process that is slow to die may hang up long before it stops listening. */
static void loss_by_hang_up_and_silence(struct driver *driver)
{
    struct victim victim;
    int fds[MOST_FDS], count = open_and_list(driver, &victim, fds);
    pid_t silent = pid_of(&victim, victim.last);

    if (victim.rank == victim.last)
        stop_and_hang_up(fds, count);
    ncclResult_t result = victim_sum(&victim, 7);
    expect_failure(&victim, result, ncclRemoteError, "*: rank %d (host *) has gone*", victim.last);
    if (victim.rank == 0)
        kill(silent, SIGKILL);
}

static void *receive_for_ever(void *argument)
{
    const struct victim *victim = argument;

    board_join(victim->driver->index);
    rank_select(victim->driver->ranks);
    ncclResult_t result =
        ncclRecv(victim->buffer, 1, ncclInt8, (victim->rank + 1) % (victim->last + 1), victim->comm,
                 victim->stream);
    EXPECT(gpu.count || result != ncclSuccess);
    return NULL;
}

/* Even ranks abort the two in one order, and odd ranks in the other. */
static void two_stuck_communicators_are_aborted(struct driver *driver)
{
    struct victim victims[2];
    pthread_t threads[2];

    driver_add_streams(driver, 2);
    for (int i = 0; i < 2; i++) {
        victim_open(driver, &victims[i]);
        victims[i].stream = driver->ranks->streams[i];
    }
    for (int i = 0; i < 2; i++)
        start_thread(&threads[i], receive_for_ever, &victims[i]);
    usleep(300000);
    board_meet();
    for (int i = 0; i < 2; i++)
        NCCL(ncclCommAbort(victims[(driver->index + i) % 2].comm));
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        rank_wait(driver->ranks, victims[i].stream);
    }
    board_meet();
    EXPECT(count_lines(&victims[0], "*waits for it*") == 0);
    exercise(driver, NULL);
}

static void fork_a_child(bool execs)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0 && execs && execlp("true", "true", NULL) != 0)
        abort();
    if (child == 0)
        exit(EXIT_SUCCESS);
    /* Any status will do: a leak checker blames the child for what other threads held. */
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
}

/* A goodbye from a child would make the ranks that wait for its parent fail. */
static void children_exit_and_exec(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    exercise(driver, &victim.team);
    if (victim.rank == 0) {
        fork_a_child(false);
        fork_a_child(true);
        usleep(LINGER_MICROSECONDS / 2);
    }
    NCCL(victim_sum(&victim, 1));
    expect_health(&victim);
    team_close(driver, &victim.team);
}

/* The child lives until the survivor has ended. */
static void leave_a_child_alive(pid_t survivor)
{
    if (fork() != 0)
        return;
    for (int waited = 0; waited < options.watchdog_seconds * 100 && kill(survivor, 0) == 0;
         waited++)
        usleep(10000);
    _exit(0);
}

/*
 * Rank 0, which made the ID, is killed. The others wait in a chain, and each exits as soon as it
 * has the error, so all but one would otherwise blame a neighbour.
 */
static void loss_by_kill_in_a_chain(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    pid_t killed = pid_of(&victim, 0), survivor = pid_of(&victim, 1);
    if (victim.rank == 0) {
        leave_a_child_alive(survivor);
        raise(SIGKILL);
    }
    ncclResult_t result = ncclRecv(victim.buffer, 5, ncclInt8, victim.rank - 1, victim.comm, NULL);
    expect_failure(
        &victim, result, ncclRemoteError,
        "*: rank 0 (host *, pid %d[,)]* has gone *rank 1 waits for it in Recv(5 x int8, peer 0)*",
        (int)killed);
    _exit(0);
}

static void *kill_soon(void *unused)
{
    usleep(30000);
    kill(getpid(), SIGKILL);
    return unused;
}

static void loss_by_kill_amid_calls(struct driver *driver)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;
    pthread_t killer;

    victim_open(driver, &victim);
    pid_t killed = pid_of(&victim, victim.last);
    if (victim.rank == victim.last)
        start_thread(&killer, kill_soon, NULL);
    /* On a GPU calls return at once, so there the others make one more than the victim. */
    for (int made = 0; result == ncclSuccess && (!gpu.count || made < 2); made++) {
        if (gpu.count && made == 1 && victim.rank == victim.last)
            pause();
        result = victim_sum(&victim, LARGE / 4);
    }
    expect_failure(
        &victim, result, ncclRemoteError,
        "*: rank %d (host *, pid %d[,)]* has gone *in call *, AllReduce(%zu x float32, sum)*",
        victim.last, (int)killed, LARGE / 4);
    abort_unfinished(&victim, result);
}

/* Rank 2 fails before it comes to the split, and then needs those who are in it for a shrink. */
static void loss_by_kill_ends_a_split(struct driver *driver)
{
    struct victim victim;
    ncclComm_t child = NULL;
    int dead = 0;

    victim_open(driver, &victim);
    if (victim.rank == dead)
        raise(SIGKILL);
    ncclResult_t result = victim.rank == 2
                              ? ncclRecv(victim.buffer, 1, ncclInt8, dead, victim.comm, NULL)
                              : ncclCommSplit(victim.comm, 0, 0, &child, NULL);
    EXPECT(result == ncclRemoteError && !child);
    expect_failure(&victim, result, ncclRemoteError, "*: rank 0 (host *) has gone*");
    NCCL(ncclCommShrink(victim.comm, &dead, 1, &child, NULL, NCCL_SHRINK_ABORT));
    victim.comm = child;
    NCCL(victim_sum(&victim, 1));
}

static void loss_by_kill_while_suspended(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(ncclCommSuspend(victim.comm, NCCL_SUSPEND_MEM));
    board_meet();
    if (victim.rank == 0)
        raise(SIGKILL);
    /* Rank 2 never comes, so rank 1 waits for it until the communicator fails. */
    ncclResult_t result = victim.rank == 2 ? ncclSuccess : ncclCommResume(victim.comm);
    expect_failure(&victim, result, ncclRemoteError, "*: rank 0 (host *) has gone*");
}

/* Between hosts there is no connection yet, so it is the transport that meets the loss first. */
static void loss_by_exit_before_a_send(struct driver *driver)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    victim_open(driver, &victim);
    if (victim.rank == victim.last)
        return;
    usleep(100000);
    if (victim.rank == 0)
        result = ncclSend(victim.buffer, 64 * MIB, ncclInt8, victim.last, victim.comm, NULL);
    expect_failure(&victim, result, ncclRemoteError,
                   "*: rank %d (host *) has exited, but rank 0 waits for it in Send(*",
                   victim.last);
}

/* Meanwhile the others wait for each other, so their monitors are at work. */
static void rank_that_is_done_may_vanish(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    batch_add(
        driver,
        (struct call){.kind = TRANSFER, .bytes = SMALL, .peer = victim.last, .team = &victim.team});
    batch_add(driver, (struct call){.kind = TRANSFER,
                                    .bytes = SMALL,
                                    .root = victim.last,
                                    .peer = 1,
                                    .team = &victim.team});
    batch_start(driver);
    if (victim.rank == victim.last)
        usleep(LINGER_MICROSECONDS);
    batch_issue(driver);
    if (victim.rank == 0)
        _exit(0);
    batch_finish(driver);
    expect_health(&victim);
}

static void exit_on_error_ends_every_process(struct driver *driver)
{
    struct victim victim;

    driver_set(driver, "WEFT_EXIT_ON_ERROR", "1");
    victim_open(driver, &victim);
    /* The last rank waits for the others' messages, with no monitor of its own to end it. */
    if (victim.rank == victim.last) {
        NCCL(ncclCommDestroy(victim.comm));
        await_lines(&victim, victim.last, "*has destroyed the communicator, but*");
        await_lines(&victim, victim.last, "*WEFT_EXIT_ON_ERROR*");
        _exit(EXIT_FAILURE);
    }
    victim_sum(&victim, 1);
    report_fatal("rank %d outlived its error", victim.rank);
}

/* One scene gives each host an address that swallows packets, which must not hide the loss. */
static bool is_in_namespaces(const struct world *world)
{
    return world->place == NAMESPACES;
}

/* Such a world also runs under MPS, which those for faults do not. */
static bool has_gpu_hosts(const struct world *world)
{
    return world->gpu && world->hosts;
}

const struct test_case loss_cases[] = {
    CASE(loss_by_abort, TROUBLE, NULL),
    CASE(loss_during_a_long_exchange, TROUBLE, NULL),
    CASE(loss_in_an_all_to_all, MORE_TROUBLE, NULL),
    CASE(loss_in_an_all_to_all, THOROUGH, has_gpu_hosts),
    CASE(loss_by_destroy, MORE_TROUBLE, NULL),
    CASE(loss_by_revoke, MORE_TROUBLE, world_has_hosts),
    CASE(last_error_outlasts_another_diagnosis, MORE_TROUBLE, world_has_one_host),
    CASE(reset_connection_fails_over, MORE_TROUBLE, world_has_hosts),
    CASE(two_stuck_communicators_are_aborted, TROUBLE, NULL),
    CASE(children_exit_and_exec, MORE_TROUBLE, NULL),
    ENDING_CASE(loss_by_kill_in_a_chain, MORE_TROUBLE | CROWD, NULL, SOME_ARE_KILLED),
    ENDING_CASE(loss_by_hang_up_and_silence, MORE_TROUBLE, world_has_hosts, SOME_ARE_KILLED),
    ENDING_CASE(loss_by_kill_ends_a_split, MORE_TROUBLE, NULL, SOME_ARE_KILLED),
    ENDING_CASE(loss_by_kill_while_suspended, MORE_TROUBLE, world_has_one_host, SOME_ARE_KILLED),
    ENDING_CASE(loss_by_exit_before_a_send, MORE_TROUBLE, NULL, EXITS),
    ENDING_CASE(rank_that_is_done_may_vanish, MORE_TROUBLE, NULL, EXITS),
    ENDING_CASE(exit_on_error_ends_every_process, MORE_TROUBLE, NULL, EXITS_IN_FAILURE),
    ENDING_CASE(loss_by_kill_amid_calls, TROUBLE, world_has_process_per_rank, SOME_ARE_KILLED),
    ENDING_CASE(loss_by_kill_amid_calls, BRIEF, is_in_namespaces, SOME_ARE_KILLED),
    {0},
};
