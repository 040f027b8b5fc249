/* One rank's use of the profiler plugin. This hides the differences between its versions. */
#ifndef WEFT_PROFILER_PLUGIN_H
#define WEFT_PROFILER_PLUGIN_H

#include "profiler/load.h"
#include "weft/call.h"

struct weft_profiler_plugin {
    const struct weft_profiler_library *library; /* NULL if the rank has no plugin */
    void *context;
    /* Set these before its init. */
    const char *comm_name; /* or NULL */
    uint64_t comm_id;
    int rank, nranks, hosts;
};

/* False if there is no plugin. */
bool weft_profiler_plugin_load(struct weft_profiler_plugin *plugin);

/* Calls the loaded plugin's init. If that fails, warns and leaves the rank with no plugin. */
bool weft_profiler_plugin_init(struct weft_profiler_plugin *plugin);

/* Finalizes the plugin, if the rank has one. */
void weft_profiler_plugin_close(struct weft_profiler_plugin *plugin);

/*
 * The types of event to report now: those that the plugin asks for and their parents, as far as
 * its version has them. 0 if the rank has no plugin.
 */
int weft_profiler_plugin_events(const struct weft_profiler_plugin *plugin);

/*
 * Returns the event's handle, or NULL if the plugin declines it. `call` is that of a collective's
 * or a P2P op's event, and NULL for others.
 */
void *weft_event_start(const struct weft_profiler_plugin *plugin, struct weft_event event,
                       const struct weft_call *call);

/* These two do nothing for a NULL handle. Only WEFT_STATE_CHANNEL_STOPPED has a time. */
void weft_event_note(const struct weft_profiler_plugin *plugin, void *handle,
                     enum weft_event_state state, uint64_t time_ns);
void weft_event_stop(const struct weft_profiler_plugin *plugin, void *handle);

#endif
