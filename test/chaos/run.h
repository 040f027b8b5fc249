#ifndef TEST_RUN_H
#define TEST_RUN_H

#include "crew.h"

/* Starts the processes of one run and watches them, after `options.seed`. Prints any failure. */
crew_outcome run_chaos(const struct world *setting);

#endif
