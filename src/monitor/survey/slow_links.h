/*
 * Finds ranks whose network link sends more slowly than their peers'. Peers are the ranks of one
 * communicator that send about as much, and whose hosts have as many ranks to share a link.
 */
#ifndef WEFT_MONITOR_SURVEY_SLOW_LINKS_H
#define WEFT_MONITOR_SURVEY_SLOW_LINKS_H

#include "monitor/survey/job.h"

/* In bytes per second. Both are 0 unless the worker has sent enough to other hosts lately. */
struct weft_link_speed {
    uint64_t own, usual; /* the second is the median of its peers', or 0 if it has none */
};

/* Gives each worker's speed, by its index, to be freed with free(). NULL if memory has run out. */
struct weft_link_speed *weft_slow_links_find(const struct weft_job *job);

static inline bool weft_link_is_slow(struct weft_link_speed speed)
{
    return speed.own < speed.usual / 4 * 3;
}

#endif
