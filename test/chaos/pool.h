/* Runs side by side, each under a watching process of its own, since they mostly wait. */
#ifndef TEST_POOL_H
#define TEST_POOL_H

#include "crew.h"

#define MAX_JOBS 64

/*
 * Calls `run` in a new process with each number below `runs`, and then `note`, if there is one, in
 * this process. Prints the totals, and returns an exit status.
 */
int pool_run(int runs, int jobs, crew_outcome (*run)(int number),
             void (*note)(int number, bool passed));

/* Starts the world's processes, runs a case that ends them, and looks for any that are left. */
crew_outcome pool_watch(const struct world *world, const struct test_case *job);

#endif
