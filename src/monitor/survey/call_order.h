/*
 * Judges which worker of a deadlock made its calls in the wrong order. Each of them waits in one
 * call, and is awaited in another that it has yet to make. The rest of the job shows in which order
 * those two calls belong, by how many calls it has made in the same or matching communicators.
 */
#ifndef WEFT_MONITOR_SURVEY_CALL_ORDER_H
#define WEFT_MONITOR_SURVEY_CALL_ORDER_H

#include "monitor/survey/job.h"

/* Whether `awaited` has yet to make the call in which `waiter` waits for it. */
bool weft_call_order_is_absent(const struct weft_job_member *waiter,
                               const struct weft_job_member *awaited);

/*
 * `blocked` and `awaited` are ranks of one worker, and `waiter` waits for the second. Returns how
 * many more workers are known to share that worker's order of the two calls than to have the other.
 */
long weft_call_order_support(const struct weft_job *job, const struct weft_job_member *blocked,
                             const struct weft_job_member *awaited,
                             const struct weft_job_member *waiter);

#endif
