#include "exec/gpu/background_call.h"

#include "base/clock.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define POLL_NS (200 * 1000L)
#define RETRY_NS (2 * WEFT_NS_PER_MS)
#define SLOW_RETRY_NS (100 * WEFT_NS_PER_MS)
#define SETTLE_NS (500 * WEFT_NS_PER_MS)

struct deferred {
    bool (*attempt)(void *);
    void *argument;
    long retry_ns;
};

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
/*
 * Counts threads that are starting or inside an attempt. A thread raises it and then reads
 * `exiting`, and stop_at_exit() does the reverse, so at least one sees the other.
 */
static atomic_int working;
static atomic_bool exiting;

static void pause_for(long nanoseconds)
{
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

void weft_background_call_settle(void)
{
    int64_t deadline = weft_now_ns() + SETTLE_NS;

    while (atomic_load(&working) > 0 && weft_now_ns() < deadline)
        pause_for(POLL_NS);
}

/* The driver's exit handler runs after this one, and must not find our threads in a CUDA call. */
static void stop_at_exit(void)
{
    atomic_store(&exiting, true);
    weft_background_call_settle();
}

static void forget_threads(void)
{
    atomic_store(&working, 0);
}

static void install_handlers(void)
{
    atexit(stop_at_exit);
    pthread_atfork(NULL, NULL, forget_threads);
}

static void *run_deferred(void *argument)
{
    struct deferred deferred = *(struct deferred *)argument;

    free(argument);
    while (!atomic_load(&exiting) && !deferred.attempt(deferred.argument)) {
        atomic_fetch_sub(&working, 1);
        pause_for(deferred.retry_ns);
        atomic_fetch_add(&working, 1);
    }
    atomic_fetch_sub(&working, 1);
    return NULL;
}

/* If no thread can be started, `attempt` is dropped and its memory leaks: here it could block. */
static void start(bool (*attempt)(void *), void *argument, long retry_ns)
{
    struct deferred *deferred = malloc(sizeof *deferred);

    if (!deferred)
        return;
    *deferred = (struct deferred){attempt, argument, retry_ns};
    pthread_once(&handlers_once, install_handlers);
    atomic_fetch_add(&working, 1);
    if (weft_thread_start(NULL, "weft-free", run_deferred, deferred) != WEFT_OK) {
        atomic_fetch_sub(&working, 1);
        free(deferred);
    }
}

void weft_background_call_start(bool (*attempt)(void *), void *argument)
{
    start(attempt, argument, RETRY_NS);
}

void weft_background_call_start_slow(bool (*attempt)(void *), void *argument)
{
    start(attempt, argument, SLOW_RETRY_NS);
}
