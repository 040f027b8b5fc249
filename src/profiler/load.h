/* Finds the profiler plugin that NCCL would use. It stays loaded while any communicator uses it. */
#ifndef WEFT_PROFILER_LOAD_H
#define WEFT_PROFILER_LOAD_H

#include "profiler/abi.h"

struct weft_profiler_library {
    const struct weft_profiler_functions *functions;
    int version;
    const char *path;
};

/*
 * Gives a reference to the plugin, or NULL if there is none. Warns, once in a process, if
 * NCCL_PROFILER_PLUGIN names one that cannot be loaded.
 */
const struct weft_profiler_library *weft_profiler_library_acquire(int rank);
void weft_profiler_library_release(void);

#endif
