/*
 * A scenario as the executors get it: the library's own plans and transfers for each rank, cut into
 * launches as src/exec/launch.c cuts them. It is plain data, so a test can corrupt it.
 */
#ifndef SIM_PROGRAM_H
#define SIM_PROGRAM_H

#include "plan/legs.h"
#include "scenario.h"

/* A kernel with the stream waits before it, or a group on the host. It ends before the next. */
struct sim_launch {
    size_t first_plan, plan_count;
    size_t first_transfer, transfer_count;
    uint32_t begin, end; /* the rounds or chunks to run */
    int wait_channel;
    int8_t waits[WEFT_MAX_RANKS];
};

struct sim_work {
    struct weft_plan *plans;
    struct weft_transfer *transfers;
    uint32_t *plan_operations, *transfer_operations;
    size_t plan_count, transfer_count;
    struct sim_launch *launches;
    size_t launch_count;
};

struct sim_program {
    const struct sim_scenario *scenario;
    struct sim_work *ranks;
};

struct sim_program sim_program_make(const struct sim_scenario *scenario);
void sim_program_free(struct sim_program *program);

#endif
