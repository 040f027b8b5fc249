/*
 * What reports one rank's calls: to the profiler plugin, to the log, or to both. A rank that has
 * neither has no profiler, and its calls only test for that.
 */
#ifndef WEFT_PROFILER_PROFILER_H
#define WEFT_PROFILER_PROFILER_H

#include "exec/connections.h"
#include "exec/gpu/launch_timer.h"
#include "profiler/plugin.h"
#include "weft/weft.h"

/* The rank that a profiler is for. What it points to must outlast the profiler. */
struct weft_profiled_rank {
    weft_handle handle;
    const char *comm_name; /* "" if it has none */
    uint64_t comm_id;
    const struct weft_connections *connections;
    const struct weft_device *device; /* NULL on host memory */
};

struct weft_profiler {
    struct weft_profiled_rank of;
    struct weft_profiler_plugin plugin;
    struct weft_launch_timer *timer; /* NULL unless the rank has a GPU and a plugin */
    bool logs_calls;
    int64_t epoch_ns; /* added to weft_now_ns(), it gives the time since 1970 */
    /* How many collectives the rank has called: in all, and of each kind. */
    _Atomic uint64_t collectives, of_kind[WEFT_COLLECTIVE_COUNT];
};

/* Call at the end of the rank's init. NULL if nothing asks for its calls, or nothing can have them.
 */
struct weft_profiler *weft_profiler_start(const struct weft_profiled_rank *rank);

/*
 * Reports the ends of the rank's last launches, and finalizes the plugin. If the rank
 * `was_aborted`, it waits only a moment for those. Accepts NULL.
 */
void weft_profiler_end(struct weft_profiler *profiler, bool was_aborted);

#endif
