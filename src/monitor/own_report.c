#include "monitor/own_report.h"

#include "base/sizes.h"

#include <string.h>

/* A shorter wait may be one of many, by a rank that is getting on with its calls. */
#define LEAST_WAIT_NS (2 * WEFT_CONTROL_TICK_NS)

/* A wait that has not shown for more ticks than this has probably ended. */
#define MOST_MISSES 3

static bool is_blocked_on(const struct weft_monitor_peer *peer)
{
    return peer->reasons && peer->misses <= MOST_MISSES &&
           peer->waited_ns - peer->misses * WEFT_CONTROL_TICK_NS >= LEAST_WAIT_NS;
}

static void add_waits_in_calls(const struct weft_monitor *monitor, struct weft_rank_report *report)
{
    if (!weft_monitor_is_watching(monitor) || monitor->longest < 0)
        return;
    for (int i = 0; i < monitor->nranks && report->awaited_count < WEFT_REPORT_AWAITED; i++) {
        int rank = (monitor->longest + i) % monitor->nranks;

        if (is_blocked_on(&monitor->peers[rank]))
            report->awaited[report->awaited_count++] = (uint16_t)rank;
    }
    if (report->awaited_count == 0)
        return;
    report->blocked_ms = (uint32_t)weft_min(
        monitor->peers[report->awaited[0]].waited_ns / WEFT_NS_PER_MS, UINT32_MAX);
    report->blocked_call = weft_waits_describe(monitor, report->awaited[0]);
    report->is_stalled = weft_waits_have_stalled(monitor);
    report->blamed = monitor->cause.blamed;
}

/* Adds the wait of a split, or of another exchange over the control connections. */
static void add_wait_in_topic(const struct weft_monitor *monitor, struct weft_rank_report *report)
{
    struct weft_control_wait wait = weft_control_current_wait(monitor->subject.control);

    if (wait.waited_ns < LEAST_WAIT_NS)
        return;
    report->awaited[report->awaited_count++] = (uint16_t)wait.peer;
    report->blocked_ms = (uint32_t)weft_min(wait.waited_ns / WEFT_NS_PER_MS, UINT32_MAX);
    report->blocked_call = (struct weft_blocked_call){
        .rank = monitor->rank, .peer = wait.peer, .in_topic = true, .topic = wait.topic};
}

void weft_own_report_make(struct weft_monitor *monitor, struct weft_rank_report *report)
{
    const struct weft_watched_rank *subject = &monitor->subject;

    *report = (struct weft_rank_report){
        .fingerprint = subject->fingerprint,
        .rank = monitor->rank,
        .nranks = monitor->nranks,
        .gpu = subject->log_subject.gpu_plus_one - 1,
        .worker = monitor->worker,
        .error = monitor->diagnosis.status != WEFT_OK ? monitor->diagnosis.status
                                                      : atomic_load(subject->error),
        .is_paused = monitor->paused,
        .collectives = weft_recorder_latest(&subject->recorder),
        .p2p_ops = atomic_load_explicit(subject->p2p_ops, memory_order_relaxed)};
    memcpy(report->name, subject->log_subject.name, sizeof report->name);
    add_waits_in_calls(monitor, report);
    monitor->cause.is_surveyed = report->awaited_count > 0;
    if (report->awaited_count == 0)
        add_wait_in_topic(monitor, report);
    weft_activity_report(&monitor->activity, report);
}
