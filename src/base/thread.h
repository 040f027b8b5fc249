/* The library's own threads. */
#ifndef WEFT_BASE_THREAD_H
#define WEFT_BASE_THREAD_H

#include "weft/types.h"

#include <pthread.h>
#include <sched.h>

/*
 * Starts a thread with all signals blocked, so that the program's handlers never run on it, and
 * with its own copy of the environment. Only the first 15 characters of `name` are kept. With a
 * NULL `thread` it is detached.
 */
weft_status weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument);

/*
 * Confines the calling thread, and those that it starts, to the `cpus` that it is allowed, or to
 * all of them under NCCL_IGNORE_CPU_AFFINITY. Returns false, and does nothing, if those are fewer
 * than `least`, which is above 0. Otherwise sched_setaffinity() with `*before` undoes it.
 */
bool weft_thread_confine(const cpu_set_t *cpus, int least, cpu_set_t *before);

#endif
