/* What an executor is given: everything that one rank does in one group. */
#ifndef WEFT_EXEC_WORK_H
#define WEFT_EXEC_WORK_H

#include "kernels/plan.h"

struct weft_work {
    const struct weft_plan *plans; /* run in order */
    size_t plan_count;
    const struct weft_transfer *transfers; /* sorted by weft_queue_key() */
    size_t transfer_count;
};

#endif
