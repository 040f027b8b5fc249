/*
 * Finds the workers that are slow but not stuck. All ranks leave a collective together, so the one
 * that comes last waits least. A worker that comes late only because it waited in another
 * communicator has spent that time waiting, so waits are summed over a worker's communicators.
 */
#ifndef WEFT_MONITOR_SURVEY_STRAGGLERS_H
#define WEFT_MONITOR_SURVEY_STRAGGLERS_H

#include "monitor/survey/job.h"

/* The times are those of the last `span_ms`. */
struct weft_pace {
    uint32_t span_ms;    /* 0 if the worker has made no calls lately, or is too new to tell */
    uint32_t waited_ms;  /* for other ranks */
    uint32_t awaited_ms; /* how much longer the others in one of its communicators waited */
    int percent_slower;  /* how much more time it takes between calls; 0 unless it is a straggler */
};

/* Gives each worker's pace, by its index, to be freed with free(). NULL if memory has run out. */
struct weft_pace *weft_stragglers_find(const struct weft_job *job);

#endif
