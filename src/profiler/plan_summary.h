/* Says how a call runs, in the words that plugins and the log get. */
#ifndef WEFT_PROFILER_PLAN_SUMMARY_H
#define WEFT_PROFILER_PLAN_SUMMARY_H

#include "exec/connections.h"
#include "weft/call.h"

/* The strings last for ever, since plugins keep them. */
struct weft_plan_summary {
    const char *algorithm, *protocol;
};

/* `plan` is NULL for a send or a receive. */
struct weft_plan_summary weft_plan_summary_of(const struct weft_connections *connections,
                                              const struct weft_call *call,
                                              const struct weft_plan *plan);

#endif
