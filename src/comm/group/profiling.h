/* Tells the profilers of a group's ranks about their calls. Ranks that have none are left out. */
#ifndef WEFT_COMM_GROUP_PROFILING_H
#define WEFT_COMM_GROUP_PROFILING_H

#include "comm/group/rank_work.h"

/* Reports the calls that `entry` has gained in a group nested `depth` deep. */
weft_status weft_profiling_add_calls(struct weft_rank_work *entry, int depth);

/* Call these around the executors, once entries are planned. If the first fails, none may run. */
weft_status weft_profiling_begin(struct weft_rank_work *entries);
void weft_profiling_end(struct weft_rank_work *entries);

#endif
