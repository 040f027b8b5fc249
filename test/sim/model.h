/*
 * Runs all ranks of a program as the executors would, one round or chunk at a time. Memory is taken
 * to be sequentially consistent: this checks the plans and the order of waits, not the fences.
 */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "program.h"
#include "schedule.h"
#include "verdict.h"

struct sim_verdict sim_model_run(const struct sim_program *program, struct sim_schedule schedule);

#endif
