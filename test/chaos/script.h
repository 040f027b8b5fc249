/*
 * A script is a random list of steps, each a call or a group on one communicator. All processes
 * write the same one, and play their parts of it in order, so it cannot deadlock.
 */
#ifndef TEST_SCRIPT_H
#define TEST_SCRIPT_H

#include "call.h"
#include "plot.h"

#define MAX_CIRCLES 3
#define MAX_STEPS 64

/* A communicator of any of the processes. The harness sees it as a world of its own. */
struct circle {
    struct world world;
    char hosts[MAX_PLAYERS + 1];
    struct team team;
    int processes[MAX_PLAYERS]; /* by rank */
    int rank;                   /* of this process, or -1 */
    int stream;
    void *registration;
    int collectives; /* in the script so far */

    ncclResult_t error;
    char diagnosis[BOARD_LINE]; /* a shell pattern for the error that is due; empty: none is */
};

struct step {
    struct circle *circle;
    int first, end; /* in the driver's calls */
    int late_process;
    int late_microseconds;
    bool is_final; /* needs every rank, and comes after the mishap */
    enum { UNMADE, PENDING, FINISHED } state;
};

struct script {
    struct driver *driver;
    const struct plot *plot;
    struct circle circles[MAX_CIRCLES]; /* the first has all ranks */
    int circle_count;
    struct step steps[MAX_STEPS];
    int step_count;
    int fateful_step; /* or -1 */
    int odd_call;     /* or -1; the victim has its own version of it */
    size_t bytes_left;
};

/* Adds a circle, for which the caller then makes the communicator. */
struct circle *script_add_circle(struct script *script, const int *processes, int count);

/* The rank of a process, or -1. */
int circle_rank_of(const struct circle *circle, int process);

/* Gives the driver's rank its number in the circle. */
struct rank *circle_enter(struct driver *driver, const struct circle *circle);

static inline ncclComm_t *circle_comm(struct circle *circle)
{
    return &circle->team.comms[circle->rank];
}

/* With `fateful`, the plot's mishap is in it. */
void script_write(struct script *script, bool fateful);

/* In play.c. It returns once this process has every error that is due. */
void script_play(struct script *script);

void signal_self(int signal, int microseconds);

/* Checks the results of the finished steps. On a GPU, no stream may be held any more. */
void script_check(struct script *script);

/* A number below `limit`, the same in every process. */
static inline int script_draw(const struct script *script, int limit)
{
    return (int)(ref_random(&script->driver->random) % (uint64_t)limit);
}

/* The same, but each power of two is as likely as the next. */
static inline int script_draw_scale(const struct script *script, int bits)
{
    int least = 1 << script_draw(script, bits);

    return least + script_draw(script, least);
}

#endif
