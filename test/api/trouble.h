/* For cases in which a communicator fails. Their worlds have one rank in each thread. */
#ifndef TEST_TROUBLE_H
#define TEST_TROUBLE_H

#include "cases.h"

/* One driver's part in a communicator of all ranks. */
struct victim {
    struct driver *driver;
    struct team team;
    int rank, last;
    ncclComm_t comm;
    CUstream stream;
    char *buffer;
    size_t stderr_before;
};

/* Every driver calls it. */
void victim_open(struct driver *driver, struct victim *victim);

/* A sum of that many floats. */
ncclResult_t victim_sum(const struct victim *victim, size_t count);

/* The same as a graph, on a GPU. Lines on stderr are counted afresh from then on. */
CUgraphExec victim_capture_sum(struct victim *victim, size_t count);

/*
 * Given the result of the last call, waits until the rank has failed with `wanted`. The message
 * must match the shell pattern, be printed once, and explain later calls too.
 */
void expect_failure(const struct victim *victim, ncclResult_t result, ncclResult_t wanted,
                    const char *pattern, ...) __attribute__((format(printf, 4, 5)));

/* The call that gave `result` must not look finished, until this aborts the rank. */
void abort_unfinished(const struct victim *victim, ncclResult_t result);

/* The rank must have no error, and have printed none. */
void expect_health(const struct victim *victim);

/* How many lines on stderr match since the communicator was made, from any rank. */
int count_lines(const struct victim *victim, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));

/* Waits for that many. */
void await_lines(const struct victim *victim, int count, const char *pattern);

bool is_stopped(pid_t process);

/* Every driver calls it, and gets the process ID of that rank. */
pid_t pid_of(const struct victim *victim, int rank);

#endif
