/* All that follows from a survey, and its wording for stall reports and for `weft status`. */
#ifndef WEFT_MONITOR_SURVEY_FINDINGS_H
#define WEFT_MONITOR_SURVEY_FINDINGS_H

#include "monitor/survey/causes.h"
#include "monitor/survey/slow_links.h"
#include "monitor/survey/stragglers.h"

struct weft_findings {
    const struct weft_job *job;
    struct weft_causes causes;
    /* These two are by the index of the worker. */
    struct weft_pace *paces;
    struct weft_link_speed *link_speeds;
};

/* False if memory has run out. Free `findings` even then. */
bool weft_findings_make(const struct weft_job *job, struct weft_findings *findings);
void weft_findings_free(struct weft_findings *findings);

/* One thing that is wrong with a job. */
struct weft_finding {
    const char *kind; /* "stalled", "failed", "silent", "gone", "slow" or "slow_link" */
    const struct weft_job_worker *worker; /* that is to blame */
    struct weft_text text;                /* a sentence */
};

/* Calls `visit` for each finding, the gravest first. Returns how many there were. */
size_t weft_findings_visit(const struct weft_findings *findings,
                           void (*visit)(void *context, const struct weft_finding *finding),
                           void *context);

/* Appends the culprit and what it does: "the process at host n0, pid 7, which waits for nobody". */
void weft_text_add_culprit(struct weft_text *text, const struct weft_cause *cause);

/* Appends how many wait for the culprit, and one chain of waits that leads to it. */
void weft_text_add_cause(struct weft_text *text, const struct weft_causes *causes,
                         const struct weft_cause *cause);

/* Appends, for example, `communicator "data_parallel" 1a2b3c4d`. */
void weft_text_add_comm(struct weft_text *text, const struct weft_job_comm *comm);

#endif
