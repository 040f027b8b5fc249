#include "exec/gpu/launch_timer.h"

#include "base/clock.h"
#include "exec/gpu/background_call.h"

#include <stdlib.h>

/* Further launches are not timed, so that a stalled GPU does not make the events grow for ever. */
#define MOST_LAUNCHES 8192
/* The thread ends once it has had nothing to watch for this long. */
#define IDLE_NS WEFT_NS_PER_S
#define CLOSE_POLL_NS 200000

struct weft_timed_launch {
    struct weft_timed_launch *next;
    CUevent begin, end;
    int recorded; /* how many of the two */
    struct weft_launch_watcher watcher;
    int64_t not_begun_ns;       /* the latest time at which it is known not to have begun */
    int64_t began_ns, ended_ns; /* 0 until they are known */
};

struct weft_launch_timer {
    const struct weft_device *device;
    PFN_cuEventElapsedTime_v2000 elapsed_time;
    /* Only the thread uses these: the launch that ended last, and when it last had any to watch. */
    struct weft_timed_launch *previous;
    int64_t busy_ns;
    pthread_mutex_t lock; /* guards the rest, and is held in callbacks but never in a CUDA call */
    struct weft_timed_launch *watched, **watched_end, *spare;
    int launches;
    bool has_thread, is_closed;
};

struct weft_launch_timer *weft_launch_timer_create(int rank, const struct weft_device *device)
{
    PFN_cuEventElapsedTime_v2000 elapsed_time = weft_cuda_find("cuEventElapsedTime", 2000);
    struct weft_launch_timer *timer = elapsed_time ? malloc(sizeof *timer) : NULL;

    if (!timer) {
        weft_log_warning(rank, "the profiler plugin gets no times of calls: %s",
                         elapsed_time ? "out of memory" : "the driver lacks cuEventElapsedTime");
        return NULL;
    }
    *timer = (struct weft_launch_timer){.device = device,
                                        .elapsed_time = elapsed_time,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .watched_end = &timer->watched};
    return timer;
}

/* Call with the lock held. */
static void keep_spare(struct weft_launch_timer *timer, struct weft_timed_launch *launch)
{
    if (!launch)
        return;
    *launch = (struct weft_timed_launch){
        .next = timer->spare, .begin = launch->begin, .end = launch->end};
    timer->spare = launch;
}

static bool create_events(const struct weft_device *device, struct weft_timed_launch *launch)
{
    CUevent *events[] = {&launch->begin, &launch->end};
    CUstreamCaptureMode saved;

    if (!weft_device_enter_quietly(device, &saved))
        return false;
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        if (!*events[i] && weft_cuda.EventCreate(events[i], CU_EVENT_DEFAULT) != CUDA_SUCCESS)
            *events[i] = NULL;
    weft_device_leave(saved);
    return launch->begin && launch->end;
}

struct weft_timed_launch *weft_launch_timer_take(struct weft_launch_timer *timer)
{
    pthread_mutex_lock(&timer->lock);
    struct weft_timed_launch *launch = timer->spare;
    if (launch)
        timer->spare = launch->next;
    else if (timer->launches < MOST_LAUNCHES && (launch = calloc(1, sizeof *launch)))
        timer->launches++;
    pthread_mutex_unlock(&timer->lock);
    if (!launch || (launch->begin && launch->end) || create_events(timer->device, launch))
        return launch;
    pthread_mutex_lock(&timer->lock);
    keep_spare(timer, launch);
    pthread_mutex_unlock(&timer->lock);
    return NULL;
}

void weft_timed_launch_begin(struct weft_timed_launch *launch, CUstream stream)
{
    launch->not_begun_ns = weft_now_ns();
    launch->recorded += weft_cuda.EventRecord(launch->begin, stream) == CUDA_SUCCESS;
}

void weft_timed_launch_end(struct weft_timed_launch *launch, CUstream stream)
{
    launch->recorded += weft_cuda.EventRecord(launch->end, stream) == CUDA_SUCCESS;
}

static bool measure(const struct weft_launch_timer *timer, CUevent from, CUevent to, int64_t *ns)
{
    float milliseconds = 0;
    bool is_known = timer->elapsed_time(&milliseconds, from, to) == CUDA_SUCCESS;

    *ns = (int64_t)((double)milliseconds * WEFT_NS_PER_MS);
    return is_known;
}

/*
 * The driver gives only the time between two events. So a launch is placed by its distance from the
 * previous one, but kept between the times at which the CPU saw that it had not begun, and that it
 * had. That corrects both the first launch's error and the drift between the two clocks.
 */
static int64_t place_begin(const struct weft_launch_timer *timer,
                           const struct weft_timed_launch *launch)
{
    const struct weft_timed_launch *previous = timer->previous;
    int64_t gap_ns = 0, now = weft_now_ns();

    if (!previous || !measure(timer, previous->end, launch->begin, &gap_ns))
        return launch->not_begun_ns;
    int64_t placed = previous->ended_ns + gap_ns;
    return placed < launch->not_begun_ns ? launch->not_begun_ns : placed > now ? now : placed;
}

/* Returns false if the launch has yet to end. One that cannot be timed is left with no end. */
static bool find_times(struct weft_launch_timer *timer, struct weft_timed_launch *launch)
{
    int64_t asked_ns = weft_now_ns(), duration_ns = 0;
    CUresult result = launch->began_ns ? CUDA_SUCCESS : weft_cuda.EventQuery(launch->begin);

    if (result == CUDA_ERROR_NOT_READY)
        launch->not_begun_ns = asked_ns;
    if (result == CUDA_SUCCESS && !launch->began_ns) {
        launch->began_ns = place_begin(timer, launch);
        pthread_mutex_lock(&timer->lock);
        if (!timer->is_closed)
            launch->watcher.began(launch->watcher.context, launch->began_ns);
        pthread_mutex_unlock(&timer->lock);
    }
    if (result == CUDA_SUCCESS)
        result = weft_cuda.EventQuery(launch->end);
    if (result == CUDA_SUCCESS && measure(timer, launch->begin, launch->end, &duration_ns))
        launch->ended_ns = launch->began_ns + duration_ns;
    return result != CUDA_ERROR_NOT_READY;
}

/* Call with the lock held. */
static void report_first(struct weft_launch_timer *timer)
{
    struct weft_timed_launch *launch = timer->watched;

    timer->watched = launch->next;
    if (!timer->watched)
        timer->watched_end = &timer->watched;
    launch->next = NULL;
    launch->watcher.ended(launch->watcher.context, launch->ended_ns);
    keep_spare(timer, launch->ended_ns ? timer->previous : launch);
    if (launch->ended_ns)
        timer->previous = launch;
}

/* A rank's launches end in order, so only the oldest is polled. Call with the lock held. */
static void report_ended(struct weft_launch_timer *timer)
{
    while (timer->watched && !timer->is_closed) {
        struct weft_timed_launch *launch = timer->watched;
        CUstreamCaptureMode saved;
        bool is_over = true;

        timer->busy_ns = weft_now_ns();
        pthread_mutex_unlock(&timer->lock);
        if (launch->recorded == 2 && weft_device_enter_quietly(timer->device, &saved)) {
            is_over = find_times(timer, launch);
            weft_device_leave(saved);
        }
        pthread_mutex_lock(&timer->lock);
        if (!is_over || timer->is_closed)
            return;
        report_first(timer);
    }
}

static void destroy(struct weft_launch_timer *timer)
{
    struct weft_timed_launch *lists[] = {timer->watched, timer->spare, timer->previous};
    CUstreamCaptureMode saved;
    bool has_entered = timer->launches && weft_device_enter_quietly(timer->device, &saved);

    for (size_t i = 0; i < sizeof lists / sizeof(void *); i++)
        for (struct weft_timed_launch *launch = lists[i], *next; launch; launch = next) {
            if (has_entered && launch->begin)
                weft_cuda.EventDestroy(launch->begin);
            if (has_entered && launch->end)
                weft_cuda.EventDestroy(launch->end);
            next = launch->next;
            free(launch);
        }
    if (has_entered)
        weft_device_leave(saved);
    free(timer);
}

/* The background thread repeats this every 2 ms, until it returns true. */
static bool poll_launches(void *argument)
{
    struct weft_launch_timer *timer = argument;

    pthread_mutex_lock(&timer->lock);
    report_ended(timer);
    bool is_closed = timer->is_closed;
    bool is_idle = !timer->watched && weft_now_ns() - timer->busy_ns > IDLE_NS;
    timer->has_thread = !is_idle;
    pthread_mutex_unlock(&timer->lock);
    if (is_closed)
        destroy(timer);
    return is_closed || is_idle;
}

static void unlock_and_poll(struct weft_launch_timer *timer)
{
    bool needs_thread = !timer->has_thread;

    timer->has_thread = true;
    pthread_mutex_unlock(&timer->lock);
    if (needs_thread)
        weft_background_call_start(poll_launches, timer);
}

void weft_launch_timer_watch(struct weft_launch_timer *timer, struct weft_timed_launch *launch,
                             struct weft_launch_watcher watcher)
{
    launch->next = NULL;
    launch->watcher = watcher;
    pthread_mutex_lock(&timer->lock);
    *timer->watched_end = launch;
    timer->watched_end = &launch->next;
    unlock_and_poll(timer);
}

void weft_launch_timer_close(struct weft_launch_timer *timer, int64_t wait_ns)
{
    int64_t deadline = weft_now_ns() + wait_ns;

    pthread_mutex_lock(&timer->lock);
    while (timer->watched && weft_now_ns() < deadline) {
        pthread_mutex_unlock(&timer->lock);
        nanosleep(&(struct timespec){.tv_nsec = CLOSE_POLL_NS}, NULL);
        pthread_mutex_lock(&timer->lock);
    }
    for (const struct weft_timed_launch *launch = timer->watched; launch; launch = launch->next)
        launch->watcher.ended(launch->watcher.context, 0);
    timer->is_closed = true;
    unlock_and_poll(timer);
}
