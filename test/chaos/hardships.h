/* What one rank may lack during init. Each is tried at level 0, 1, ... until it no longer bites. */
#ifndef TEST_HARDSHIPS_H
#define TEST_HARDSHIPS_H

#include <stdbool.h>

struct hardship {
    const char *name;
    void (*impose)(int level);

    /* Told whether init failed. Returns what went wrong for the rank, or NULL if nothing did. */
    const char *(*lift)(bool failed);

    const char *advice; /* words in the rank's own error */
};

extern const struct hardship failing_calls, few_descriptors, little_locked_memory,
    little_gpu_memory;

#endif
