/* The world is a run's rank processes, as in MPI. They talk without the library under test. */
#ifndef WEFT_TOOL_WORLD_H
#define WEFT_TOOL_WORLD_H

#include "launcher.h"

#include <stdbool.h>
#include <stddef.h>

enum { TOOL_WORLD_MAX_RANKS = 1024, TOOL_WORLD_MAX_MESSAGE = 128 };

/* Longer than waking a sleeper takes: see tool_world_start_clock. */
#define TOOL_WORLD_SPIN_SECONDS 1e-3

struct tool_world {
    int rank;
    int size;
    int local_rank; /* among the ranks of this machine */
    int local_size;
    int hosts;                         /* real ones */
    bool oversubscribed;               /* ranks outnumber cores, so nobody may spin */
    struct tool_shared_memory *shared; /* NULL unless the ranks were forked */
    int *sockets;                      /* under a launcher: one for each peer, or -1 */
};

typedef double tool_world_op(double a, double b);
typedef int tool_world_body(const struct tool_world *world, const void *context);

/*
 * Runs `body` in `size` forked processes and returns the highest status that it returned. If a rank
 * ends in any other way, or a signal asks to stop, it ends the rest, by SIGTERM and soon after by
 * SIGKILL, and returns non-zero.
 * CUDA does not survive a fork, so the caller must not have used it.
 */
int tool_world_run(int size, tool_world_body *body, const void *context);

/* Runs `body` in this process, as one of the ranks that a launcher has started. */
int tool_world_join(const struct tool_launch_info *launch, tool_world_body *body,
                    const void *context);

/*
 * A world of this rank and `other`, or of this rank alone if `other` is itself. It needs forked
 * ranks, and a barrier of the whole world before either rank takes another partner.
 */
struct tool_world tool_world_pair(const struct tool_world *world, int other);

/* Every rank makes each of these calls, in the same order. */
void tool_world_barrier(const struct tool_world *world);
void tool_world_broadcast(const struct tool_world *world, void *message, size_t bytes); /* from 0 */
double tool_world_sum(const struct tool_world *world, double value);
double tool_world_mean(const struct tool_world *world, double value);
double tool_world_max(const struct tool_world *world, double value);

/* A barrier that ranks leave as nearly together as they can. Returns tool_world_clock(). */
double tool_world_start_clock(const struct tool_world *world);

/* Monotonic seconds. */
double tool_world_clock(void);

/* The pause between two polls of something that cannot be slept on. */
void tool_world_pause(const struct tool_world *world);

#endif
