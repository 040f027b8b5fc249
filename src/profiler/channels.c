#include "profiler/channels.h"

#include "base/clock.h"

#include <stdlib.h>

static void start_channel(const struct weft_profiler *profiler, struct weft_channel *channel,
                          int64_t time_ns)
{
    struct weft_event event = {.type = WEFT_EVENT_CHANNEL,
                               .parent = channel->parent,
                               .channel.start_ns = (uint64_t)(profiler->epoch_ns + time_ns)};

    if (channel->parent && !channel->has_started)
        channel->event = weft_event_start(&profiler->plugin, event, NULL);
    channel->has_started = true;
}

/* A `time_ns` of 0 is for a call that was not seen to end, whose event is stopped without a time.
 */
static void stop_channel(const struct weft_profiler *profiler, struct weft_channel *channel,
                         int64_t time_ns)
{
    if (time_ns)
        weft_event_note(&profiler->plugin, channel->event, WEFT_STATE_CHANNEL_STOPPED,
                        (uint64_t)(profiler->epoch_ns + time_ns));
    weft_event_stop(&profiler->plugin, channel->event);
    channel->event = NULL;
}

static void start_all(void *context, int64_t time_ns)
{
    struct weft_channels *channels = context;

    for (size_t i = 0; i < channels->count; i++)
        start_channel(channels->profiler, &channels->of[i], time_ns);
}

static void stop_all_and_free(void *context, int64_t time_ns)
{
    struct weft_channels *channels = context;

    for (size_t i = 0; i < channels->count; i++)
        stop_channel(channels->profiler, &channels->of[i], time_ns);
    free(channels);
}

static void note_part(struct weft_channels *channels, uint32_t call, bool has_ended)
{
    struct weft_channel *channel = &channels->of[call];

    if (!has_ended)
        start_channel(channels->profiler, channel, weft_now_ns());
    else if (--channel->parts == 0)
        stop_channel(channels->profiler, channel, weft_now_ns());
}

/* A send to self and its receive are one P2P op, which is then a part of both calls. */
static void note_progress(void *context, bool is_plan, size_t index, bool has_ended)
{
    struct weft_channels *channels = context;

    if (is_plan) {
        note_part(channels, channels->plan_calls[index], has_ended);
        return;
    }
    note_part(channels, channels->callers[index].reader, has_ended);
    note_part(channels, channels->callers[index].writer, has_ended);
}

static void observe_host(struct weft_channels *channels, const struct weft_call *calls,
                         const struct weft_work *work)
{
    size_t plans = 0;

    channels->observer = (struct weft_host_observer){note_progress, channels};
    channels->callers = work->callers;
    channels->plan_calls = (uint32_t *)(channels->of + channels->count);
    for (uint32_t call = 0; call < channels->count; call++)
        if (!weft_call_is_p2p_op(&calls[call])) {
            channels->plan_calls[plans++] = call;
            channels->of[call].parts++;
        }
    for (size_t i = 0; i < work->p2p_op_count; i++) {
        channels->of[work->callers[i].reader].parts++;
        channels->of[work->callers[i].writer].parts++;
    }
}

struct weft_channels *weft_channels_create(const struct weft_profiler *profiler,
                                           const struct weft_call *calls, size_t count,
                                           const struct weft_work *work)
{
    struct weft_channels *channels =
        calloc(1, sizeof *channels + count * (sizeof *channels->of + sizeof *channels->plan_calls));

    if (!channels)
        return NULL;
    channels->profiler = profiler;
    channels->count = count;
    if (!profiler->of.device) {
        observe_host(channels, calls, work);
        return channels;
    }
    channels->launch = profiler->timer ? weft_launch_timer_take(profiler->timer) : NULL;
    if (channels->launch)
        return channels;
    free(channels);
    return NULL;
}

void weft_channels_finish(struct weft_channels *channels)
{
    if (channels->launch)
        weft_launch_timer_watch(
            channels->profiler->timer, channels->launch,
            (struct weft_launch_watcher){start_all, stop_all_and_free, channels});
    else
        stop_all_and_free(channels, 0);
}
