#include "profiler/plugin.h"

#include "base/config.h"
#include "base/debug_subsys.h"
#include "profiler/old_events.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The types whose parent, or whose parent's parent, is a collective or a P2P op. */
#define BELOW_CALLS                                                                                \
    (WEFT_EVENT_PROXY_OP | WEFT_EVENT_PROXY_STEP | WEFT_EVENT_CHANNEL | WEFT_EVENT_NET_PLUGIN)

/* There is one for the process, as in NCCL: plugins keep its address, to turn events on and off. */
static int mask;

/* As in NCCL, a plugin's warnings are printed only from NCCL_DEBUG=WARN up. */
WEFT_PRINTF(5)
static void log_line(int level, unsigned long subsystems, const char *file, int line,
                     const char *format, ...)
{
    int least = level == WEFT_PROFILER_LOG_WARN ? WEFT_DEBUG_WARN : WEFT_DEBUG_INFO;
    char text[1024] = "profiler: ";
    size_t length = strlen(text);
    va_list arguments;

    (void)file, (void)line;
    if (level >= WEFT_PROFILER_LOG_TRACE || weft_config_number(WEFT_SETTING_DEBUG) < least)
        return;
    va_start(arguments, format);
    vsnprintf(text + length, sizeof text - length, format, arguments);
    va_end(arguments);
    length = strlen(text);
    if (text[length - 1] == '\n')
        text[length - 1] = '\0';
    if (level == WEFT_PROFILER_LOG_WARN)
        weft_log_warning(WEFT_NO_RANK, "%s", text);
    else
        weft_subsys_log(subsystems, WEFT_NO_RANK, text);
}

static int call_init(struct weft_profiler_plugin *plugin)
{
    const struct weft_profiler_functions *functions = plugin->library->functions;

    if (plugin->library->version < 4)
        return functions->init_v1(&plugin->context, &mask);
    if (plugin->library->version == 4)
        return functions->init_v4(&plugin->context, &mask, plugin->comm_name, plugin->comm_id,
                                  plugin->hosts, plugin->nranks, plugin->rank, log_line);
    return functions->init_v5(&plugin->context, plugin->comm_id, &mask, plugin->comm_name,
                              plugin->hosts, plugin->nranks, plugin->rank, log_line);
}

bool weft_profiler_plugin_load(struct weft_profiler_plugin *plugin)
{
    plugin->library = weft_profiler_library_acquire(plugin->rank);
    return plugin->library;
}

bool weft_profiler_plugin_init(struct weft_profiler_plugin *plugin)
{
    const struct weft_profiler_library *library = plugin->library;
    int result = call_init(plugin);

    if (result == 0) {
        weft_log_info(plugin->rank, "profiler plugin %s, version %d, from %s",
                      library->functions->name ? library->functions->name : "without a name",
                      library->version, library->path);
        return true;
    }
    weft_log_warning(plugin->rank,
                     "not using the profiler plugin %s for this communicator: its init gave error "
                     "%d; NCCL_DEBUG=INFO shows the plugin's own messages",
                     library->path, result);
    plugin->library = NULL;
    weft_profiler_library_release();
    return false;
}

void weft_profiler_plugin_close(struct weft_profiler_plugin *plugin)
{
    if (!plugin->library)
        return;
    /* NCCL's inspector reports a failed init by a NULL context, which it cannot finalize. */
    if (plugin->context)
        plugin->library->functions->finalize(plugin->context);
    weft_profiler_library_release();
}

int weft_profiler_plugin_events(const struct weft_profiler_plugin *plugin)
{
    if (!plugin->library)
        return 0;
    int events = __atomic_load_n(&mask, __ATOMIC_RELAXED), version = plugin->library->version;

    if (events & BELOW_CALLS)
        events |= WEFT_EVENT_COLL | WEFT_EVENT_P2P;
    if (events & WEFT_EVENT_COLL)
        events |= WEFT_EVENT_GROUP | WEFT_EVENT_COLL_API;
    if (events & WEFT_EVENT_P2P)
        events |= WEFT_EVENT_GROUP | WEFT_EVENT_P2P_API;
    if (events & (WEFT_EVENT_GROUP | WEFT_EVENT_COLL_API | WEFT_EVENT_P2P_API | WEFT_EVENT_LAUNCH))
        events |= WEFT_EVENT_GROUP_API;
    if (version < 5)
        events &= (version < 3 ? WEFT_EVENT_CHANNEL : WEFT_EVENT_GROUP_API) - 1;
    return events;
}

void *weft_event_start(const struct weft_profiler_plugin *plugin, struct weft_event event,
                       const struct weft_call *call)
{
    const struct weft_profiler_library *library = plugin->library;
    struct weft_old_event old;
    void *handle = NULL;

    event.rank = plugin->rank;
    /* Before version 5 there are no API events, and a call's parent is its group. */
    if (call && library->version < 5)
        event.parent = event.type == WEFT_EVENT_COLL ? event.coll.group : event.p2p.group;
    if (library->version < 4) {
        old = weft_old_event_of(&event, call, library->version);
        old.comm_name = call ? plugin->comm_name : NULL;
        old.comm_id = call ? plugin->comm_id : 0;
    }
    int result = library->functions->start(plugin->context, &handle,
                                           library->version < 4 ? (void *)&old : &event);
    return result == 0 ? handle : NULL;
}

void weft_event_note(const struct weft_profiler_plugin *plugin, void *handle,
                     enum weft_event_state state, uint64_t time_ns)
{
    if (handle && plugin->library->version >= 4)
        plugin->library->functions->record_state(
            handle, state, state == WEFT_STATE_CHANNEL_STOPPED ? &time_ns : NULL);
}

void weft_event_stop(const struct weft_profiler_plugin *plugin, void *handle)
{
    if (handle)
        plugin->library->functions->stop(handle);
}
