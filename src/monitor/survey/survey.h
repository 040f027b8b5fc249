/*
 * A survey asks every process of a job about its ranks. The process that asks knows at first only
 * its own communicators, and learns of the others from the reports. It reaches each rank through a
 * member of its communicator that has answered, so a stopped process hides no other.
 *
 * This is a state machine, with no I/O and no clock.
 */
#ifndef WEFT_MONITOR_SURVEY_SURVEY_H
#define WEFT_MONITOR_SURVEY_SURVEY_H

#include "monitor/survey/job.h"
#include "monitor/survey/route.h"

/* The ticks without a new answer after which the remaining processes count as silent. */
#define WEFT_SURVEY_PATIENCE_TICKS 9

/* The caller fills in the fields up to `context`, and leaves the rest as zeros. */
struct weft_survey {
    uint64_t id;
    uint32_t patience_ticks;
    /* Sends a message that has no body. It may call weft_survey_receive() only for a WHO. */
    void (*send)(void *context, const struct weft_route *route);
    void *context;

    struct weft_job job; /* the caller adds its own ranks before the first tick, and frees it */
    uint32_t ticks, answered_at, round;
    size_t expected; /* how many ranks have `is_expected` */
    bool has_overdue, is_proceeding, is_done;
};

/* Call at once, and then every WEFT_CONTROL_TICK_NS until the survey `is_done`. */
void weft_survey_tick(struct weft_survey *survey);

/* Takes a report or a name that has arrived, and whose body `reader` is at. */
void weft_survey_receive(struct weft_survey *survey, const struct weft_route *route,
                         struct weft_msg_reader *reader);

/* The hops from the process that asks to one that has answered, and their route. */
size_t weft_survey_depth_of(const struct weft_job_process *process);
struct weft_route weft_survey_route_to(const struct weft_survey *survey,
                                       const struct weft_job_process *process);

#endif
