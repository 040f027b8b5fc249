/* Loads the profiler double for a test, and finds what it has seen. */
#ifndef WEFT_TEST_PROFILER_SEEN_H
#define WEFT_TEST_PROFILER_SEEN_H

#include "double.h"

/* The double that use_double() loaded last. */
extern struct profiler_double *seen;

/* Clears the double of that version, has it ask for `mask`, and names it in NCCL_PROFILER_PLUGIN.
 */
void use_double(int version, int mask);

/* The rank's event number `index` of these `types`, counted from 0. Fails if there is none. */
const struct seen_event *event_of(int rank, int types, int index);
int count_events(int rank, int types);

/* The channel event of a collective or P2P op, or NULL if it has none yet. */
const struct seen_event *channel_of(const struct seen_event *call);

/* Nanoseconds since 1970, as in channel events. */
uint64_t wall_clock_ns(void);

#endif
