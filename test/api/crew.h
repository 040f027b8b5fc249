/*
 * The processes of one world, as seen by the process that starts and watches them. That process
 * never calls NCCL or CUDA, so it can fork at any time. There is one crew at a time.
 */
#ifndef TEST_CREW_H
#define TEST_CREW_H

#include "world.h"

/* For the programs that run crews. */
enum { EXIT_USAGE = 2, EXIT_KILLED = 3, EXIT_SKIPPED = 77 };

typedef enum {
    CREW_PASSED,
    CREW_SKIPPED,
    CREW_UNAVAILABLE,
    CREW_FAILED,
    CREW_KILLED, /* failed, and the processes had to be ended */
} crew_outcome;

/* Call it before cmocka installs its signal handlers, which the crew must not inherit. */
void crew_save_signal_handlers(void);

/* Forks the processes, and has them make the communicator of all ranks. */
crew_outcome crew_start(const struct world *world);

/* Prints the reason for any outcome but CREW_PASSED. Some cases end the crew. */
crew_outcome crew_run(const struct test_case *job);

bool crew_is_running(void);

/* Whether any process of any crew has ended with no chance to abort its communicators. */
bool crew_has_killed(void);

/* All that the latest crew wrote to stderr. Valid until the next call. */
const char *crew_stderr(void);

double seconds_now(void);

#endif
