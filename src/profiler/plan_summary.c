#include "profiler/plan_summary.h"

#include "plan/copy_engines.h"
#include "plan/tuner.h"

/* A plan does not say which algorithm wrote it, so this asks the tuner again. */
static const char *one_host_algorithm(const struct weft_layout *layout,
                                      const struct weft_call *call)
{
    struct weft_choice choice = weft_choose(layout, call);

    weft_engines_choose(layout, call, &choice);
    return choice.algorithm->name;
}

struct weft_plan_summary weft_plan_summary_of(const struct weft_connections *connections,
                                              const struct weft_call *call,
                                              const struct weft_plan *plan)
{
    if (plan && call->count == 0)
        return (struct weft_plan_summary){"NONE", "NONE"};
    if (!plan || (connections->tree.hosts > 1 && !plan->is_multihost))
        return (struct weft_plan_summary){"SEND_RECV", "P2P"};
    const char *protocol = plan->protocol == WEFT_PROTOCOL_ENGINES ? "COPY_ENGINES"
                           : plan->protocol == WEFT_PROTOCOL_LL    ? "LL"
                                                                   : "SIMPLE";

    if (plan->is_multihost)
        return (struct weft_plan_summary){plan->multihost.chained ? "CHAIN" : "TREE", protocol};
    return (struct weft_plan_summary){one_host_algorithm(&connections->layout, call), protocol};
}
