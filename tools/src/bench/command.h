/* --exec: another program as the ranks, on the bench's pretend hosts and shaped links. */
#ifndef WEFT_BENCH_COMMAND_H
#define WEFT_BENCH_COMMAND_H

#include "options.h"

/* Runs the shell command as this rank. Unless it succeeds, the process fails. */
void bench_command_run(const struct bench_options *options, const struct tool_world *world);

#endif
