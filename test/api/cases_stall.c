/* Ranks that are alive but late. */
#include "trouble.h"

#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void open_with(struct driver *driver, struct victim *victim, const char *variable,
                      const char *seconds)
{
    driver_set(driver, variable, seconds);
    victim_open(driver, victim);
    driver_set(driver, variable, "");
}

static void finish_in_health(struct victim *victim)
{
    rank_wait(victim->driver->ranks, victim->stream);
    exercise(victim->driver, &victim->team);
    expect_health(victim);
    team_close(victim->driver, &victim->team);
}

/* On a GPU the call that stalls is a replay. */
static void stall_is_reported_and_ends(struct driver *driver)
{
    struct victim victim;
    char report[BOARD_LINE];

    open_with(driver, &victim, "WEFT_STALL_REPORT", "1");
    snprintf(
        report, sizeof report,
        "*: stalled: * in call 2, AllReduce(6 x float32, sum); ranks 0-%d have made that call, "
        "rank %d has not; rank %d is not waiting (last began call 1, AllReduce(5 x *",
        victim.last - 1, victim.last, victim.last);
    CUgraphExec replay = gpu.count ? victim_capture_sum(&victim, 6) : NULL;
    NCCL(victim_sum(&victim, 5));
    if (victim.rank == victim.last)
        await_lines(&victim, 1, report);
    if (replay)
        CU(cuGraphLaunch(replay, victim.stream));
    else
        NCCL(victim_sum(&victim, 6));
    finish_in_health(&victim);
    if (replay)
        CU(cuGraphExecDestroy(replay));
    EXPECT(count_lines(&victim, "*the job is stalled: * which waits for nobody: * in call 2,*") ==
           1);
    EXPECT(count_lines(&victim, "*: stalled: * in call 2,*") == 1);
}

/* Rank 0 goes on waiting after its own report, and must not be counted on for the second. */
static void later_stall_of_a_higher_rank_is_reported(struct driver *driver)
{
    struct victim victim;

    open_with(driver, &victim, "WEFT_STALL_REPORT", "1");
    if (victim.rank == 1)
        await_lines(&victim, 1, "weft: rank 0: stalled: *");
    if (victim.rank < 2)
        NCCL(ncclRecv(victim.buffer, 1, ncclInt8, victim.last, victim.comm, victim.stream));
    if (victim.rank == victim.last)
        await_lines(&victim, 1, "weft: rank 1: stalled: *");
    for (int peer = 0; peer < 2 && victim.rank == victim.last; peer++)
        NCCL(ncclSend(victim.buffer, 1, ncclInt8, peer, victim.comm, victim.stream));
    finish_in_health(&victim);
}

static void stall_times_out(struct driver *driver)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    open_with(driver, &victim, "WEFT_TIMEOUT", "1");
    if (victim.rank == 0)
        result = ncclRecv(victim.buffer, 3, ncclInt8, victim.last, victim.comm, victim.stream);
    expect_failure(&victim, result, (ncclResult_t)WEFT_NCCL_TIMEOUT,
                   "*WEFT_TIMEOUT*rank 0 has waited * s for rank %d (host *) in Recv(3 x int8, *",
                   victim.last);
    NCCL(ncclCommAbort(victim.comm));
}

/* The all-reduce reaches the journal only when the stall is looked into, which is no progress. */
static void stall_after_a_quiet_call_times_out_on_time(struct driver *driver)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    open_with(driver, &victim, "WEFT_TIMEOUT", "4");
    NCCL(victim_sum(&victim, 5));
    rank_wait(driver->ranks, victim.stream);
    board_meet();
    time_t start = time(NULL);
    if (victim.rank == 0)
        result = ncclRecv(victim.buffer, 3, ncclInt8, victim.last, victim.comm, victim.stream);
    expect_failure(&victim, result, (ncclResult_t)WEFT_NCCL_TIMEOUT,
                   "*WEFT_TIMEOUT*rank 0 has waited * s*");
    EXPECT(time(NULL) - start < 8);
    NCCL(ncclCommAbort(victim.comm));
}

/* The last rank is a little late for each call, and in all for longer than the timeout. */
static void trickle(struct driver *driver, bool sums)
{
    struct victim victim;

    open_with(driver, &victim, "WEFT_TIMEOUT", "2");
    for (int i = 0; i < 12; i++) {
        if (victim.rank == victim.last)
            usleep(250000);
        if (sums)
            NCCL(victim_sum(&victim, 5));
        else if (victim.rank == victim.last)
            NCCL(ncclSend(victim.buffer, 1, ncclInt8, 0, victim.comm, victim.stream));
        else if (victim.rank == 0)
            NCCL(ncclRecv(victim.buffer, 1, ncclInt8, victim.last, victim.comm, victim.stream));
    }
    rank_wait(driver->ranks, victim.stream);
    board_meet();
    finish_in_health(&victim);
}

static void trickle_of_receives_is_no_stall(struct driver *driver)
{
    trickle(driver, false);
}

static void trickle_of_sums_is_no_stall(struct driver *driver)
{
    trickle(driver, true);
}

/* For longer than WEFT_NET_TIMEOUT in these worlds. */
static void stopped_rank_is_reported_and_goes_on(struct driver *driver)
{
    struct victim victim;

    open_with(driver, &victim, "WEFT_STALL_REPORT", "1");
    pid_t sleeper = pid_of(&victim, 1);
    if (victim.rank == 1)
        raise(SIGSTOP);
    if (victim.rank == 0) {
        await_lines(&victim, 1, "*stalled: *; rank 1 does not answer, and may be stopped*");
        usleep(options.long_forms ? 60000000 : 500000);
        kill(sleeper, SIGCONT);
    }
    NCCL(victim_sum(&victim, LARGE));
    finish_in_health(&victim);
}

/* The waiting rank is stopped for longer than its timeout, and its peer sends once it is back. */
static void stopped_rank_raises_no_alarm(struct driver *driver)
{
    struct victim victim;

    open_with(driver, &victim, "WEFT_TIMEOUT", "2");
    pid_t sleeper = pid_of(&victim, 1);
    if (victim.rank == 1)
        NCCL(ncclRecv(victim.buffer, 1, ncclInt8, 0, victim.comm, NULL));
    if (victim.rank == 0) {
        usleep(250000);
        kill(sleeper, SIGSTOP);
        usleep(2000000);
        kill(sleeper, SIGCONT);
        usleep(250000);
        NCCL(ncclSend(victim.buffer, 1, ncclInt8, 1, victim.comm, NULL));
    }
    board_meet();
    finish_in_health(&victim);
}

const struct test_case stall_cases[] = {
    CASE(stall_is_reported_and_ends, TROUBLE | SIBLING_TROUBLE | CROWD, NULL),
    CASE(later_stall_of_a_higher_rank_is_reported, MORE_TROUBLE, NULL),
    CASE(stall_times_out, MORE_TROUBLE, NULL),
    CASE(stall_after_a_quiet_call_times_out_on_time, SIBLING_TROUBLE, world_on_gpu),
    CASE(trickle_of_receives_is_no_stall, TROUBLE | SIBLING_TROUBLE, world_on_gpu),
    CASE(trickle_of_sums_is_no_stall, TROUBLE | SIBLING_TROUBLE, world_on_gpu),
    CASE(stopped_rank_is_reported_and_goes_on, MORE_TROUBLE, NULL),
    CASE(stopped_rank_raises_no_alarm, MORE_TROUBLE, world_has_one_host),
    {0},
};
