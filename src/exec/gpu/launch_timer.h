/*
 * Finds when a rank's launches begin and end on the GPU, for a profiler. CUDA events are recorded
 * around each launch, and a background thread polls them, so the calling thread never waits.
 */
#ifndef WEFT_EXEC_GPU_LAUNCH_TIMER_H
#define WEFT_EXEC_GPU_LAUNCH_TIMER_H

#include "driver/device.h"

struct weft_launch_timer;
struct weft_timed_launch;

/*
 * Gets a launch's times, on the clock of weft_now_ns(). Their difference is what the GPU measured.
 * ended() is called exactly once. Its time is 0 if the launch was not seen to end, and began() may
 * then not have been called. One timer's callbacks never run at the same time.
 */
struct weft_launch_watcher {
    void (*began)(void *context, int64_t time_ns);
    void (*ended)(void *context, int64_t time_ns);
    void *context;
};

/* Warns and gives NULL if it fails. */
struct weft_launch_timer *weft_launch_timer_create(int rank, const struct weft_device *device);

/* Gives events for one launch, or NULL if none can be had. Pass them to weft_launch_timer_watch().
 */
struct weft_timed_launch *weft_launch_timer_take(struct weft_launch_timer *timer);

/*
 * Call before and after the launch, with the device's context current, on a stream that is not
 * being captured. If the driver refuses, the launch is only left without times.
 */
void weft_timed_launch_begin(struct weft_timed_launch *launch, CUstream stream);
void weft_timed_launch_end(struct weft_timed_launch *launch, CUstream stream);

void weft_launch_timer_watch(struct weft_launch_timer *timer, struct weft_timed_launch *launch,
                             struct weft_launch_watcher watcher);

/*
 * Waits at most `wait_ns` for the watched launches, and gives the rest up. No callback follows.
 * Makes no CUDA call: the background thread frees the timer.
 */
void weft_launch_timer_close(struct weft_launch_timer *timer, int64_t wait_ns);

#endif
