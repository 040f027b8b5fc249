/* The line that NCCL_DEBUG_SUBSYS=COLL logs for each call. */
#ifndef WEFT_PROFILER_CALL_LOG_H
#define WEFT_PROFILER_CALL_LOG_H

#include "profiler/plan_summary.h"
#include "profiler/profiler.h"
#include "weft/buffers.h"

/* `number` is how many collectives the rank has called before. */
void weft_call_log(const struct weft_profiler *profiler, const struct weft_call *call,
                   uint64_t number, struct weft_plan_summary summary);

void weft_call_log_one_sided(const struct weft_profiler *profiler,
                             const struct weft_one_sided *call);

#endif
