/*
 * The monitor's state, which the files of this folder share under the control's lock. Time is
 * counted in ticks of the thread weft-monitor, which are WEFT_CONTROL_TICK_NS apart.
 *
 * A rank that keeps waiting asks the awaited peer for its call history (peer_waits.c). The reply
 * shows whether their calls differ, and a refused connection shows that the peer is lost. For a
 * mismatch or a stall, all ranks fill in a status table (status_gossip.c). The resulting diagnosis
 * then spreads to every rank (diagnosis_broadcast.c). The cause of a stall may lie in another
 * communicator, so that is found by a survey of the whole job (stall_cause.c).
 */
#ifndef WEFT_MONITOR_INTERNAL_H
#define WEFT_MONITOR_INTERNAL_H

#include "monitor/activity.h"

#include <sys/queue.h>

/* Gossip goes to the next 8 ranks in rank order, and then to those 16, 32, 64... further on. */
#define WEFT_NEXT_RANKS 8
#define WEFT_MAX_GOSSIP_PEERS (WEFT_NEXT_RANKS + 10)
_Static_assert(WEFT_NEXT_RANKS << 11 >= WEFT_MAX_JOB_RANKS, "room for every power of two");

/* What the monitor knows of another rank, and of this rank's wait for it. */
struct weft_monitor_peer {
    struct weft_call_history *history; /* kept only if it has left, or is rank - 1 or rank + 1 */
    int64_t waited_ns;                 /* how long the present wait for it has lasted */
    uint32_t progress;         /* the rank's progress as that wait began; a change ends it */
    uint32_t asked_at;         /* the tick of our last request for its history */
    uint32_t version_sent;     /* the version of the status table that it was last sent */
    uint8_t reasons;           /* the wait's weft_await bits; 0 if there is no wait */
    uint8_t misses;            /* ticks since the wait last showed in the flight recorder */
    uint8_t exit_reason;       /* a weft_exit_reason */
    uint8_t grace_ticks;       /* ticks of waiting since it left; enough of them fail us */
    uint8_t link_failed_ticks; /* ticks since the link to it failed */
    uint8_t link_closed_ticks; /* ticks of waiting since it closed the link */
    bool has_outlived_link;    /* it answered after closing the link, so it has not died */
    bool knows_diagnosis;
};

/* The status table that the ranks are filling in. */
struct weft_gossip {
    struct weft_status_table table;
    bool open;            /* answers are still being collected */
    uint32_t opened_at;   /* the tick from which silent ranks are timed */
    uint32_t version;     /* rises as the table grows, so no peer gets the same one twice */
    bool refreshing;      /* the flight recorder is being updated from the GPU */
    unsigned eager_sends; /* how many more times the table may be sent between ticks */
    uint64_t stalls;      /* the number of the latest question about a stall */
};

struct weft_diagnosis {
    weft_status status; /* WEFT_OK while there is none */
    uint32_t set_at;    /* the tick from which its spreading is timed */
    bool published;     /* it has been logged, and has failed the rank */
    char text[WEFT_TEXT_BYTES];
};

#define WEFT_CAUSE_BYTES 256
#define WEFT_CAUSE_FRESH_TICKS 30

/* What a survey has found to be the cause of the rank's present wait. */
struct weft_stall_cause {
    bool is_surveyed;     /* the rank's latest report had this wait, so a cause may come for it */
    uint32_t fresh_until; /* the tick after which a report needs a new survey */
    uint64_t blamed;      /* the culprit's process, if a report has named it; else 0 */
    char text[WEFT_CAUSE_BYTES]; /* names the culprit; "" if the survey found none */
};

struct weft_monitor {
    TAILQ_ENTRY(weft_monitor) link; /* among those of the process, if it `is_listed` */
    bool is_listed, has_left;
    uint64_t serial; /* rises with each monitor that the process makes */
    struct weft_watched_rank subject;
    int rank, nranks, worker;
    int64_t report_after_ns, fail_after_ns; /* WEFT_STALL_REPORT and WEFT_TIMEOUT; 0 for never */
    bool exits_on_error;

    bool paused;
    bool did_final_check;
    weft_exit_reason exit_reason; /* this rank's own */
    uint32_t ticks;
    int64_t ticked_at_ns;
    uint64_t compared; /* our latest collective when we last sent our history to rank + 1 */

    struct weft_monitor_peer *peers; /* by rank */
    uint8_t *reasons;                /* by rank: why we were waiting for it in this tick, or 0 */
    int longest;                     /* the peer for which we have waited longest, or -1 */
    int next_to_ask;                 /* where the round-robin of history requests goes on */
    bool stall_reported;
    bool has_refreshed_others; /* the other ranks' flight recorders, during the present wait */
    bool report_is_due; /* the status table is complete, and the report waits for its cause */
    int64_t sample_ns;  /* the time that the next look at a GPU's waits stands for */

    struct weft_activity activity;
    struct weft_stall_cause cause;
    struct weft_gossip gossip;
    struct weft_diagnosis diagnosis;
};

/* monitor.c */
void weft_monitor_send_history(struct weft_monitor *monitor, int peer, weft_msg_kind kind);

/* Starts a diagnosis if the peer's history conflicts with this rank's calls. */
void weft_monitor_compare(struct weft_monitor *monitor, int peer,
                          const struct weft_call_history *history);

/* Why the peer has left, as it told us or as the control connection to it shows. */
weft_exit_reason weft_monitor_exit_reason(struct weft_monitor *monitor, int peer);

/* Lists the living ranks that get our status tables and diagnosis. Returns the count. */
int weft_monitor_gossip_peers(struct weft_monitor *monitor, int targets[WEFT_MAX_GOSSIP_PEERS]);

/* Whether the monitor looks for faults: its rank is in use, and no fault has been found yet. */
static inline bool weft_monitor_is_watching(const struct weft_monitor *monitor)
{
    return !monitor->paused && monitor->exit_reason == WEFT_PRESENT &&
           monitor->diagnosis.status == WEFT_OK &&
           !(monitor->gossip.open && monitor->gossip.table.question.mismatch);
}

/* peer_waits.c */
void weft_waits_tick(struct weft_monitor *monitor, int64_t elapsed_ns);
struct weft_blocked_call weft_waits_describe(const struct weft_monitor *monitor, int peer);

static inline int64_t weft_waits_longest(const struct weft_monitor *monitor)
{
    return monitor->longest < 0 ? 0 : monitor->peers[monitor->longest].waited_ns;
}

/* Whether the rank is halfway to a stall report, and so joins one that another rank starts. */
static inline bool weft_waits_are_overdue(const struct weft_monitor *monitor)
{
    return monitor->report_after_ns && weft_waits_longest(monitor) >= monitor->report_after_ns / 2;
}

/* Whether the rank has waited for `limit_ns`, unless that is 0, and then for `more_ns`. */
static inline bool weft_waits_exceed(const struct weft_monitor *monitor, int64_t limit_ns,
                                     int64_t more_ns)
{
    return limit_ns && weft_waits_longest(monitor) >= limit_ns + more_ns;
}

static inline bool weft_waits_have_stalled(const struct weft_monitor *monitor)
{
    return weft_waits_exceed(monitor, monitor->report_after_ns, 0) ||
           weft_waits_exceed(monitor, monitor->fail_after_ns, 0);
}

static inline bool weft_waits_need_report(const struct weft_monitor *monitor)
{
    return weft_waits_exceed(monitor, monitor->fail_after_ns, 0) ||
           (!monitor->stall_reported && weft_waits_exceed(monitor, monitor->report_after_ns, 0));
}

static inline bool weft_waits_have_cause(const struct weft_monitor *monitor)
{
    return monitor->ticks < monitor->cause.fresh_until;
}

/* surveys.c. A monitor that has left never joins again. */
void weft_surveys_join(struct weft_monitor *monitor);
void weft_surveys_leave(struct weft_monitor *monitor);
void weft_surveys_tick(struct weft_monitor *monitor);
void weft_surveys_receive(struct weft_msg_reader *reader);

/* status_gossip.c */
void weft_gossip_report_mismatch(struct weft_monitor *monitor, uint64_t number, int peer,
                                 const struct weft_call_history *history);
void weft_gossip_receive(struct weft_monitor *monitor, struct weft_msg_reader *reader);
void weft_gossip_tick(struct weft_monitor *monitor);

/* diagnosis_broadcast.c. weft_diagnosis_set() does nothing if the rank has a diagnosis already. */
void weft_diagnosis_set(struct weft_monitor *monitor, weft_status status, const char *format, ...)
    WEFT_PRINTF(3);
void weft_diagnosis_send(struct weft_monitor *monitor, int peer);
void weft_diagnosis_receive(struct weft_monitor *monitor, int peer, struct weft_msg_reader *reader);
void weft_diagnosis_tick(struct weft_monitor *monitor);

#endif
