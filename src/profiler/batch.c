#include "profiler/batch.h"

#include "format/kernel_args.h"
#include "profiler/call_log.h"
#include "profiler/nccl_terms.h"

#include <stdlib.h>

#define WARP_THREADS 32

struct weft_batch_profile *weft_batch_profile_create(struct weft_profiler *profiler)
{
    struct weft_batch_profile *profile = calloc(1, sizeof *profile);

    if (profile)
        profile->profiler = profiler;
    return profile;
}

static bool is_being_captured(const struct weft_device *device, CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUstreamCaptureMode saved;

    if (!device || !weft_device_enter_quietly(device, &saved))
        return false;
    CUresult result = weft_cuda.StreamIsCapturing(stream, &status);
    weft_device_leave(saved);
    return result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static void start_group_api(struct weft_batch_profile *profile, int depth)
{
    const struct weft_profiler_plugin *plugin = &profile->profiler->plugin;
    struct weft_event event = {.type = WEFT_EVENT_GROUP_API,
                               .group_api = {profile->is_captured, depth}};

    profile->has_group_api = true;
    profile->group_api = weft_event_start(plugin, event, NULL);
    weft_event_note(plugin, profile->group_api, WEFT_STATE_GROUP_START_RETURNED, 0);
}

static struct weft_event api_event(const struct weft_batch_profile *profile,
                                   const struct weft_call *call)
{
    const char *function = weft_collective_name(call->collective);
    const char *datatype = weft_nccl_datatype_name(call->datatype);

    if (weft_call_is_p2p_op(call))
        return (struct weft_event){.type = WEFT_EVENT_P2P_API,
                                   .parent = profile->group_api,
                                   .p2p_api = {function, call->count, datatype, call->stream,
                                               profile->is_captured, call->tag}};
    return (struct weft_event){.type = WEFT_EVENT_COLL_API,
                               .parent = profile->group_api,
                               .coll_api = {function, call->count, datatype, call->peer,
                                            call->stream, profile->is_captured, call->tag}};
}

static bool make_room(struct weft_batch_profile *profile)
{
    if (profile->count < profile->capacity)
        return true;
    size_t capacity = profile->capacity ? 2 * profile->capacity : 4;
    struct weft_call_events *events = reallocarray(profile->events, capacity, sizeof *events);

    if (!events)
        return false;
    profile->events = events;
    profile->capacity = capacity;
    return true;
}

bool weft_batch_profile_add(struct weft_batch_profile *profile, const struct weft_call *call,
                            int depth)
{
    const struct weft_profiler *profiler = profile->profiler;

    if (!make_room(profile))
        return false;
    struct weft_call_events *events = &profile->events[profile->count++];
    *events = (struct weft_call_events){.types = weft_profiler_plugin_events(&profiler->plugin)};
    if (!events->types)
        return true;
    profile->is_captured = is_being_captured(profiler->of.device, call->stream);
    if (events->types & WEFT_EVENT_GROUP_API && !profile->has_group_api)
        start_group_api(profile, depth);
    struct weft_event event = api_event(profile, call);
    if (events->types & (int)event.type)
        events->api = weft_event_start(&profiler->plugin, event, NULL);
    weft_event_stop(&profiler->plugin, events->api);
    return true;
}

/*
 * NCCL's inspector knows no size for ncclUint8, and NCCL itself reports a Broadcast or an AllGather
 * as ncclInt8. So bytes that are only copied go by that name. The API event has the true one.
 */
static const char *moved_datatype(const struct weft_call *call)
{
    bool copies_bytes = call->datatype == WEFT_UINT8 && !weft_collective_reduces(call->collective);

    return weft_nccl_datatype_name(copies_bytes ? WEFT_INT8 : call->datatype);
}

static struct weft_event p2p_event(const struct weft_call *call, void *group, uint8_t channels)
{
    return (struct weft_event){
        .type = WEFT_EVENT_P2P,
        .p2p = {.function = weft_collective_name(call->collective),
                .buffer = call->collective == WEFT_SEND ? call->input : call->output,
                .datatype = moved_datatype(call),
                .count = call->count,
                .peer = call->peer,
                .channels = channels,
                .group = group,
                .tag = call->tag}};
}

static struct weft_event coll_event(const struct weft_batch_profile *profile,
                                    const struct weft_call *call, struct weft_plan_summary summary,
                                    uint8_t channels)
{
    struct weft_profiler *profiler = profile->profiler;

    return (struct weft_event){
        .type = WEFT_EVENT_COLL,
        .coll = {.sequence = atomic_fetch_add(&profiler->of_kind[call->collective], 1),
                 .function = weft_collective_name(call->collective),
                 .input = call->input,
                 .output = call->output,
                 .count = call->count,
                 .root = call->peer,
                 .datatype = moved_datatype(call),
                 .channels = channels,
                 .warps = profiler->of.device ? WEFT_TEAM_THREADS / WARP_THREADS : 0,
                 .algorithm = summary.algorithm,
                 .protocol = summary.protocol,
                 .group = profile->group,
                 .tag = call->tag}};
}

/*
 * Collectives are numbered even while the plugin wants no events, so that the numbers agree on all
 * ranks. A plugin waits for as many channel events as a call has channels, so a call that is not
 * timed has none.
 */
static void begin_call(struct weft_batch_profile *profile, size_t index,
                       const struct weft_call *call, const struct weft_plan *plan)
{
    struct weft_profiler *profiler = profile->profiler;
    struct weft_call_events *events = &profile->events[index];
    bool wants_times = events->types & WEFT_EVENT_CHANNEL;
    uint8_t channels = !wants_times || profile->channels;
    uint64_t number = atomic_fetch_add(&profiler->collectives, plan != NULL);
    struct weft_plan_summary summary = {0};

    if (events->types || profiler->logs_calls)
        summary = weft_plan_summary_of(profiler->of.connections, call, plan);
    if (profiler->logs_calls)
        weft_call_log(profiler, call, number, summary);
    struct weft_event event = plan ? coll_event(profile, call, summary, channels)
                                   : p2p_event(call, profile->group, channels);
    event.parent = events->api;
    if (events->types & (int)event.type)
        events->call = weft_event_start(&profiler->plugin, event, call);
    if (wants_times && profile->channels)
        profile->channels->of[index].parent = events->call;
}

void weft_batch_profile_begin(struct weft_batch_profile *profile, const struct weft_call *calls,
                              const struct weft_work *work)
{
    const struct weft_profiler *profiler = profile->profiler;
    const struct weft_plan *plan = work->plans;
    struct weft_event launch = {
        .type = WEFT_EVENT_LAUNCH, .parent = profile->group_api, .launch = {calls->stream}};
    int types = 0;

    for (size_t i = 0; i < profile->count; i++)
        types |= profile->events[i].types;
    if (profile->has_group_api)
        weft_event_note(&profiler->plugin, profile->group_api, WEFT_STATE_GROUP_END_CALLED, 0);
    if (types & WEFT_EVENT_LAUNCH && profiler->of.device)
        profile->launch = weft_event_start(&profiler->plugin, launch, NULL);
    if (types & WEFT_EVENT_GROUP)
        profile->group = weft_event_start(&profiler->plugin,
                                          (struct weft_event){.type = WEFT_EVENT_GROUP}, NULL);
    if (types & WEFT_EVENT_CHANNEL && !profile->is_captured)
        profile->channels = weft_channels_create(profiler, calls, profile->count, work);
    for (size_t i = 0; i < profile->count; i++)
        begin_call(profile, i, &calls[i], weft_call_is_p2p_op(&calls[i]) ? NULL : plan++);
}

void weft_batch_profile_end(struct weft_batch_profile *profile)
{
    const struct weft_profiler_plugin *plugin = &profile->profiler->plugin;

    for (size_t i = 0; i < profile->count; i++)
        weft_event_stop(plugin, profile->events[i].call);
    weft_event_stop(plugin, profile->group);
    weft_event_stop(plugin, profile->launch);
    if (profile->channels)
        weft_channels_finish(profile->channels);
    profile->channels = NULL;
}

void weft_batch_profile_free(struct weft_batch_profile *profile)
{
    if (profile->has_group_api)
        weft_event_stop(&profile->profiler->plugin, profile->group_api);
    free(profile->events);
    free(profile);
}
