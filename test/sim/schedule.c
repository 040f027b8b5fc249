#include "schedule.h"

#include "support.h"

#include <stdbool.h>
#include <stdlib.h>

void sim_scheduler_add(struct sim_scheduler *scheduler, struct sim_task *task)
{
    const struct sim_schedule *schedule = &scheduler->schedule;
    bool favoured = schedule->policy == (task->rank == schedule->rank ? SIM_AHEAD : SIM_STARVED);
    struct sim_pool *pool = favoured ? &scheduler->favoured : &scheduler->others;

    /* A pool keeps shrinking and growing, so it is enlarged only beyond the most it has held. */
    if (pool->count == pool->most)
        pool->tasks = sim_grow(pool->tasks, pool->most++, sizeof *pool->tasks);
    pool->tasks[pool->count++] = task;
}

struct sim_task *sim_scheduler_take(struct sim_scheduler *scheduler)
{
    struct sim_pool *pool = scheduler->favoured.count ? &scheduler->favoured : &scheduler->others;

    if (pool->count == 0)
        return NULL;
    size_t chosen = sim_random(&scheduler->schedule.seed, pool->count);
    struct sim_task *task = pool->tasks[chosen];

    pool->tasks[chosen] = pool->tasks[--pool->count];
    return task;
}

void sim_scheduler_free(struct sim_scheduler *scheduler)
{
    free(scheduler->favoured.tasks);
    free(scheduler->others.tasks);
}
