#include "profiler/profiler.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/debug_subsys.h"

#include <stdlib.h>

/* A destroy has waited for the launches, but the timer's thread may not have seen them end yet. */
#define DESTROY_WAIT_NS WEFT_NS_PER_S
#define ABORT_WAIT_NS (10 * WEFT_NS_PER_MS)

/* A delay between reading the two clocks lowers the result, so this takes the highest of a few. */
static int64_t find_epoch(void)
{
    int64_t highest = INT64_MIN;

    for (int reading = 0; reading < 3; reading++) {
        struct timespec now;

        clock_gettime(CLOCK_REALTIME, &now);
        int64_t epoch = now.tv_sec * WEFT_NS_PER_S + now.tv_nsec - weft_now_ns();
        highest = epoch > highest ? epoch : highest;
    }
    return highest;
}

/* A plugin finds its GPU with cudaGetDevice(), so the rank's context is current during its init. */
static bool open_plugin(struct weft_profiler_plugin *plugin, const struct weft_device *device)
{
    CUstreamCaptureMode saved;

    if (!weft_profiler_plugin_load(plugin))
        return false;
    bool has_entered = device && weft_device_enter_quietly(device, &saved);
    bool is_open = weft_profiler_plugin_init(plugin);
    if (has_entered)
        weft_device_leave(saved);
    return is_open;
}

struct weft_profiler *weft_profiler_start(const struct weft_profiled_rank *rank)
{
    const struct weft_connections *connections = rank->connections;
    struct weft_profiler_plugin plugin = {.comm_name = rank->comm_name[0] ? rank->comm_name : NULL,
                                          .comm_id = rank->comm_id,
                                          .rank = connections->rank,
                                          .nranks = connections->tree.nranks,
                                          .hosts = connections->tree.hosts};
    bool logs_calls = weft_config_number(WEFT_SETTING_DEBUG) >= WEFT_DEBUG_INFO &&
                      weft_subsys_is_selected(WEFT_SUBSYS_COLL);

    if (!open_plugin(&plugin, rank->device) && !logs_calls)
        return NULL;
    struct weft_profiler *profiler = malloc(sizeof *profiler);
    if (!profiler) {
        weft_log_warning(plugin.rank, "out of memory: this communicator's calls are not profiled");
        weft_profiler_plugin_close(&plugin);
        return NULL;
    }
    *profiler = (struct weft_profiler){
        .of = *rank, .plugin = plugin, .logs_calls = logs_calls, .epoch_ns = find_epoch()};
    if (plugin.library && rank->device)
        profiler->timer = weft_launch_timer_create(plugin.rank, rank->device);
    return profiler;
}

void weft_profiler_end(struct weft_profiler *profiler, bool was_aborted)
{
    if (!profiler)
        return;
    if (profiler->timer)
        weft_launch_timer_close(profiler->timer, was_aborted ? ABORT_WAIT_NS : DESTROY_WAIT_NS);
    weft_profiler_plugin_close(&profiler->plugin);
    free(profiler);
}
