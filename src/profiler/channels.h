/*
 * The kernel channel events of one rank's calls in a group, from which a plugin learns when each
 * call ran. Weft times whole calls and not their lanes, so each call has one channel.
 */
#ifndef WEFT_PROFILER_CHANNELS_H
#define WEFT_PROFILER_CHANNELS_H

#include "exec/host/observer.h"
#include "exec/work.h"
#include "profiler/profiler.h"

struct weft_channel {
    void *parent; /* the call's event, or NULL if the call is to have no channel */
    void *event;
    bool has_started;
    size_t parts; /* on host memory: its plan and P2P ops that have yet to end */
};

struct weft_channels {
    const struct weft_profiler *profiler;
    /* On a GPU, the events to record around the launch. All of its calls get those times. */
    struct weft_timed_launch *launch;
    /* On host memory, what the executor tells of each plan and P2P op. */
    struct weft_host_observer observer;
    const struct weft_callers *callers;
    uint32_t *plan_calls; /* for each plan, the index of its call */
    size_t count;
    struct weft_channel of[];
};

/* Prepares to time planned calls that are not being captured. NULL if they cannot be timed. */
struct weft_channels *weft_channels_create(const struct weft_profiler *profiler,
                                           const struct weft_call *calls, size_t count,
                                           const struct weft_work *work);

/* Call once the executor has returned. On a GPU the events, and the free, follow in the background.
 */
void weft_channels_finish(struct weft_channels *channels);

#endif
