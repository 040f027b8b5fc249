#include "base/thread.h"

#include "base/config.h"
#include "base/environment.h"
#include "weft/log.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct start {
    void *(*run)(void *);
    void *argument;
    char **environment;
};

static void *run_thread(void *argument)
{
    struct start start = *(struct start *)argument;

    free(argument);
    weft_environment_adopt(start.environment);
    void *result = start.run(start.argument);

    weft_environment_adopt(NULL);
    return result;
}

/* Returns 0 or an errno value. */
static int create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    char **environment = weft_environment_copy();
    struct start *start = environment ? malloc(sizeof *start) : NULL;

    if (start)
        *start = (struct start){run, argument, environment};
    int error = start ? pthread_create(thread, NULL, run_thread, start) : ENOMEM;

    if (error != 0) {
        free(start);
        free(environment);
    }
    return error;
}

weft_status weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    sigset_t all;
    sigset_t previous;
    pthread_t started;

    /* A new thread inherits the mask, so no signal can reach it before it first runs. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = create(&started, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error != 0) {
        errno = error;
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                         "cannot start the thread %s: %m; check `ulimit -u` and free memory", name);
    }

    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(started, short_name);
    if (thread)
        *thread = started;
    else
        pthread_detach(started);
    return WEFT_OK;
}

bool weft_thread_confine(const cpu_set_t *cpus, int least, cpu_set_t *before)
{
    cpu_set_t wanted = *cpus;

    if (CPU_COUNT(cpus) < least || sched_getaffinity(0, sizeof *before, before) != 0)
        return false;
    if (!weft_config_number(WEFT_SETTING_IGNORE_CPU_AFFINITY))
        CPU_AND(&wanted, cpus, before);
    return CPU_COUNT(&wanted) >= least && sched_setaffinity(0, sizeof wanted, &wanted) == 0;
}
