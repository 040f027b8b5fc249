#include "trouble.h"

#include "../origin.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_MICROSECONDS 10000

/* Long enough for a stream that is not held to get its turn on a shared GPU. */
#define HOLD_MICROSECONDS 100000

#define FORMAT(text, pattern)                                                                      \
    char text[BOARD_LINE];                                                                         \
    va_list arguments;                                                                             \
    va_start(arguments, pattern);                                                                  \
    vsnprintf(text, sizeof(text), pattern, arguments);                                             \
    va_end(arguments)

static void forget_earlier_lines(struct victim *victim)
{
    board_meet();
    victim->stderr_before = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
    board_meet();
}

void victim_open(struct driver *driver, struct victim *victim)
{
    const struct rank *rank = driver->ranks;

    *victim = (struct victim){.driver = driver,
                              .rank = rank->index,
                              .last = driver->world_size - 1,
                              .stream = rank->streams[0],
                              .buffer = rank->arena.base};
    team_open(driver, &victim->team, 0, driver->world_size);
    rank_select(rank);
    victim->comm = team_comm(&victim->team, rank);
    forget_earlier_lines(victim);
}

ncclResult_t victim_sum(const struct victim *victim, size_t count)
{
    report_doing("in a sum of %zu floats", count);
    return ncclAllReduce(victim->buffer, victim->buffer, count, ncclFloat32, ncclSum, victim->comm,
                         victim->stream);
}

CUgraphExec victim_capture_sum(struct victim *victim, size_t count)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;

    board_meet();
    CU(cuStreamBeginCapture(victim->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    NCCL(victim_sum(victim, count));
    CU(cuStreamEndCapture(victim->stream, &graph));
    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CU(cuGraphUpload(executable, victim->stream));
    CU(cuGraphDestroy(graph));
    rank_wait(victim->driver->ranks, victim->stream);
    forget_earlier_lines(victim);
    return executable;
}

int count_lines(const struct victim *victim, const char *pattern, ...)
{
    char *text = read_whole_file(STDERR_FILENO),
         *rest = without_origins(text + victim->stderr_before);
    int count = 0;

    FORMAT(wanted, pattern);
    for (const char *line; (line = strsep(&rest, "\n"));)
        count += fnmatch(wanted, line, 0) == 0;
    free(text);
    return count;
}

void await_lines(const struct victim *victim, int count, const char *pattern)
{
    report_doing("waiting for %d lines like \"%s\"", count, pattern);
    while (count_lines(victim, "%s", pattern) < count)
        usleep(POLL_MICROSECONDS);
}

static void expect_message(const struct victim *victim, const char *pattern)
{
    const char *message = ncclGetLastError(victim->comm);

    if (fnmatch(pattern, message, 0) != 0)
        report_wrong("rank %d has \"%s\", not \"%s\"", victim->rank, message, pattern);
}

void expect_failure(const struct victim *victim, ncclResult_t result, ncclResult_t wanted,
                    const char *pattern, ...)
{
    FORMAT(message, pattern);
    report_doing("waiting for an error like \"%s\"", message);
    while (state_of(victim->comm) == ncclSuccess)
        usleep(POLL_MICROSECONDS);
    if (state_of(victim->comm) != wanted || (result != ncclSuccess && result != wanted))
        report_wrong("rank %d got %d, and has the state %d, not %d", victim->rank, (int)result,
                     (int)state_of(victim->comm), (int)wanted);
    expect_message(victim, message);
    /* Another error comes between, unless it could be taken for that of a sibling. */
    if (world_has_process_per_rank(victim->driver->world))
        EXPECT(ncclGroupEnd() == ncclInvalidUsage);
    EXPECT(victim_sum(victim, 1) == wanted);
    expect_message(victim, message);
    EXPECT(count_lines(victim, "weft: rank %d: *", victim->rank) == 1);
}

void abort_unfinished(const struct victim *victim, ncclResult_t result)
{
    atomic_bool went_on = false;

    if (gpu.count && result == ncclSuccess) {
        CU(cuLaunchHostFunc(victim->stream, raise_flag, &went_on));
        usleep(HOLD_MICROSECONDS);
    }
    if (went_on || (!gpu.count && result == ncclSuccess))
        report_wrong("a bad call looked finished on rank %d", victim->rank);
    NCCL(ncclCommAbort(victim->comm));
    report_doing("waiting for the stream of an aborted rank");
    rank_wait(victim->driver->ranks, victim->stream);
}

void expect_health(const struct victim *victim)
{
    EXPECT(state_of(victim->comm) == ncclSuccess);
    EXPECT(count_lines(victim, "weft: rank %d: *", victim->rank) ==
           count_lines(victim, "weft: rank %d: stalled: *", victim->rank));
}

bool is_stopped(pid_t process)
{
    char path[64], text[BOARD_LINE] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(text, sizeof text, file))
        report_fatal("cannot read %s", path);
    fclose(file);
    return strstr(text, ") T ");
}

pid_t pid_of(const struct victim *victim, int rank)
{
    pid_t pid = getpid();

    board_share(victim->rank == rank, &pid, sizeof pid);
    return pid;
}
