#include "watchdog.h"

#include "../../fail.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#define POLL_NS 20000000

/* How long an abort gets to end the rank's calls and kernels. */
#define ABORT_SECONDS 2

static struct {
    pthread_mutex_t lock;
    sigset_t signals;
    struct tool_library *library;
    double end;
    double deadline; /* of the step */
    double failed_at;
    bool aborted;
} watchdog = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void abort_once(void)
{
    /* Init stores the handle before it waits for other ranks, so that it can be aborted too. */
    ncclComm_t comm = __atomic_load_n(&watchdog.library->comm, __ATOMIC_RELAXED);

    if (comm && !watchdog.aborted) {
        watchdog.aborted = true;
        watchdog.library->ncclCommAbort(comm);
    }
}

static _Noreturn void leave(void)
{
    const struct tool_library *library = watchdog.library;
    double deadline = tool_world_clock() + ABORT_SECONDS;

    if (library->failure) {
        tool_library_set_failure(library, TOOL_FAILURE_SIGNAL);
        abort_once();
        tool_device_enter(library->device);
        while (!tool_device_is_idle(library->device) && tool_world_clock() < deadline)
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    tool_fail_exit();
}

static void check_communicator(double now)
{
    if (now > watchdog.deadline)
        tool_library_set_failure(watchdog.library, TOOL_FAILURE_HANG);
    if (!tool_library_has_failed(watchdog.library))
        return;
    abort_once();
    watchdog.failed_at = fmin(watchdog.failed_at, tool_world_clock());
    if (now > watchdog.failed_at + ABORT_SECONDS) {
        tool_print_error("a rank is still stuck %d s after the abort; look for the GPU's Xid "
                         "errors in `dmesg`",
                         ABORT_SECONDS);
        leave();
    }
}

static void *watch(void *unused)
{
    for (;;) {
        int received =
            sigtimedwait(&watchdog.signals, NULL, &(struct timespec){.tv_nsec = POLL_NS});
        double now = tool_world_clock();

        pthread_mutex_lock(&watchdog.lock);
        if (watchdog.library->failure)
            check_communicator(now);
        if (now > watchdog.end)
            tool_print_error("the time is up; raise --timeout");
        if (received > 0 || now > watchdog.end)
            leave();
        pthread_mutex_unlock(&watchdog.lock);
    }
    return unused;
}

void verify_watchdog_start(struct tool_library *library, double end)
{
    pthread_t thread;

    watchdog.library = library;
    watchdog.end = end;
    sigemptyset(&watchdog.signals);
    sigaddset(&watchdog.signals, SIGHUP);
    sigaddset(&watchdog.signals, SIGINT);
    sigaddset(&watchdog.signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &watchdog.signals, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    int error = pthread_create(&thread, NULL, watch, NULL);
    if (error)
        TOOL_FAIL("cannot start a thread: %s; check `ulimit -u`", strerror(error));
    pthread_detach(thread);
}

void verify_watchdog_attach(atomic_int *failure)
{
    pthread_mutex_lock(&watchdog.lock);
    watchdog.library->failure = failure;
    watchdog.library->comm = NULL;
    watchdog.deadline = watchdog.failed_at = INFINITY;
    watchdog.aborted = false;
    pthread_mutex_unlock(&watchdog.lock);
}

void verify_watchdog_allow(double seconds)
{
    pthread_mutex_lock(&watchdog.lock);
    watchdog.deadline = tool_world_clock() + seconds;
    pthread_mutex_unlock(&watchdog.lock);
}

void verify_watchdog_detach(void)
{
    pthread_mutex_lock(&watchdog.lock);
    if (tool_library_has_failed(watchdog.library))
        abort_once();
    watchdog.library->failure = NULL;
    pthread_mutex_unlock(&watchdog.lock);
}
