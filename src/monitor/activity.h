/* What a rank has done lately: how long it has waited for others, and how fast its link ran. */
#ifndef WEFT_MONITOR_ACTIVITY_H
#define WEFT_MONITOR_ACTIVITY_H

#include "monitor/survey/report.h"
#include "monitor/watched_rank.h"

/* A snapshot is taken about once a second. */
#define WEFT_SNAPSHOTS_PER_PERIOD (WEFT_PERIOD_MS / 1000)
#define WEFT_SNAPSHOTS (WEFT_PERIODS * WEFT_SNAPSHOTS_PER_PERIOD + 1)

/* A rank's totals at one time. */
struct weft_snapshot {
    int64_t at_ns;
    uint64_t waited_ns, collectives, p2p_ops;
    struct weft_link_use link; /* since the snapshot before */
};

/* Starts as zeros. */
struct weft_activity {
    struct weft_snapshot snapshots[WEFT_SNAPSHOTS]; /* a ring */
    uint64_t count;                                 /* of all snapshots taken */
    uint64_t sampled_wait_ns; /* a GPU's waiting time in all, as the monitor has sampled it */
};

/* Takes a snapshot if one is due. */
void weft_activity_tick(struct weft_activity *activity, const struct weft_watched_rank *subject,
                        int64_t now);

/* Fills in the report's recent calls, waits and link speed. */
void weft_activity_report(const struct weft_activity *activity, struct weft_rank_report *report);

#endif
