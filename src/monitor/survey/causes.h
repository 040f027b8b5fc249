/*
 * Follows a job's waits from one communicator to the next, to a worker that waits for nobody, or to
 * a cycle. That is the cause of every wait on the way. These are pure functions.
 */
#ifndef WEFT_MONITOR_SURVEY_CAUSES_H
#define WEFT_MONITOR_SURVEY_CAUSES_H

#include "monitor/survey/job.h"

enum weft_cause_kind {
    WEFT_CAUSE_LATE,     /* the culprit answers, and waits for nobody */
    WEFT_CAUSE_SILENT,   /* it does not answer, or has gone */
    WEFT_CAUSE_ORDER,    /* it is on a cycle, and made its calls in another order than most */
    WEFT_CAUSE_DEADLOCK, /* it is on a cycle, but nothing shows whose order is the wrong one */
    WEFT_CAUSE_TRANSFER, /* it is on a cycle of ranks that are all in the same call */
};

struct weft_cause {
    enum weft_cause_kind kind;
    const struct weft_job_worker *culprit;
    const struct weft_job_worker *furthest; /* the waiter from which its chain of waits is told */
    size_t waiters;                         /* workers, without the culprit */
    uint32_t longest_ms;
    bool is_stalled;  /* some rank has waited long enough for a report */
    bool is_reported; /* a report has named this culprit already */
    struct weft_cause *next;
};

/* What a worker waits for. The waits of a chain lead to the culprit, and on a cycle back to it. */
struct weft_wait_link {
    struct weft_cause *cause;             /* NULL if it is not held up, and holds up nobody */
    const struct weft_job_member *member; /* that waits; NULL at the end of a chain */
    int peer;                             /* the rank that it waits for */
    size_t distance;                      /* the number of waits from here to the culprit */
};

struct weft_causes {
    struct weft_cause *first;     /* the one with the most waiters comes first */
    struct weft_wait_link *links; /* by the index of the worker */
};

/* False if memory has run out. Free `causes` even then. */
bool weft_causes_find(const struct weft_job *job, struct weft_causes *causes);
void weft_causes_free(struct weft_causes *causes);

/* The worker that `link` waits for. Call it only if the link has a member. */
static inline const struct weft_job_worker *weft_wait_link_target(const struct weft_wait_link *link)
{
    return link->member->comm->ranks[link->peer].worker;
}

#endif
