/*
 * Runs a program on a machine or on several hosts in simulated time. The executors are those that
 * model.h runs under hostile schedules. docs/simulator.md describes the model.
 */
#ifndef SIM_TIMED_RUN_H
#define SIM_TIMED_RUN_H

#include "../program.h"
#include "cluster.h"

struct sim_timing {
    struct sim_verdict verdict;
    uint64_t ns;         /* from when all ranks start until the last has finished */
    uint64_t host_bytes; /* on the busiest host's links, in their busier direction */
    uint32_t sms;        /* the most that any launch takes */
};

/* Each group of the program holds either plans, or sends and receives. */
struct sim_timing sim_timed_run(const struct sim_program *program,
                                const struct sim_cluster *cluster);

#endif
