/* Lets a profiler see when the host executor begins and ends each of a batch's plans and P2P ops.
 */
#ifndef WEFT_EXEC_HOST_OBSERVER_H
#define WEFT_EXEC_HOST_OBSERVER_H

#include "weft/types.h"

struct weft_host_observer {
    /* `index` is among the batch's plans, or else its P2P ops. One that fails has no end. */
    void (*note)(void *context, bool is_plan, size_t index, bool has_ended);
    void *context;
};

#endif
