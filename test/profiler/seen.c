#include "seen.h"

#include "../unit/support.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct profiler_double *seen;

void use_double(int version, int mask)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, DOUBLES "/libnccl-profiler-v%d.so", version);
    void *library = dlopen(path, RTLD_NOW);
    assert_non_null(library);
    seen = dlsym(library, "profiler_double");
    assert_non_null(seen);
    memset(seen, 0, sizeof *seen);
    seen->first_mask = mask;
    setenv("NCCL_PROFILER_PLUGIN", path, 1);
}

const struct seen_event *event_of(int rank, int types, int index)
{
    for (int i = 0, left = index; i < seen->event_count; i++)
        if (seen->events[i].rank == rank && seen->events[i].type & types && left-- == 0)
            return &seen->events[i];
    fail_msg("rank %d has no event %d of types %#x", rank, index, (unsigned)types);
    return NULL;
}

int count_events(int rank, int types)
{
    int count = 0;

    for (int i = 0; i < seen->event_count; i++)
        count += seen->events[i].rank == rank && seen->events[i].type & types;
    return count;
}

const struct seen_event *channel_of(const struct seen_event *call)
{
    for (int i = 0; i < seen->event_count; i++)
        if (seen->events[i].type == CHANNEL && seen->events[i].parent == call)
            return &seen->events[i];
    return NULL;
}

uint64_t wall_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
