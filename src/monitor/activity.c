#include "monitor/activity.h"

#include "base/sizes.h"

static const struct weft_snapshot *snapshot_at(const struct weft_activity *activity, uint64_t age)
{
    return &activity->snapshots[(activity->count - 1 - age) % WEFT_SNAPSHOTS];
}

void weft_activity_tick(struct weft_activity *activity, const struct weft_watched_rank *subject,
                        int64_t now)
{
    if (activity->count > 0 &&
        now - snapshot_at(activity, 0)->at_ns < WEFT_NS_PER_S - WEFT_CONTROL_TICK_NS / 2)
        return;
    activity->snapshots[activity->count++ % WEFT_SNAPSHOTS] = (struct weft_snapshot){
        .at_ns = now,
        .waited_ns = activity->sampled_wait_ns +
                     atomic_load_explicit(subject->waited_ns, memory_order_relaxed),
        .collectives = weft_recorder_latest_made(&subject->recorder),
        .p2p_ops = atomic_load_explicit(subject->p2p_ops, memory_order_relaxed),
        .link = subject->recorder.has_remote_peers ? subject->take_link_use(subject->context)
                                                   : (struct weft_link_use){0}};
}

void weft_activity_report(const struct weft_activity *activity, struct weft_rank_report *report)
{
    if (activity->count == 0)
        return;
    uint64_t oldest_age = weft_min(activity->count, WEFT_SNAPSHOTS) - 1;
    const struct weft_snapshot *latest = snapshot_at(activity, 0);
    const struct weft_snapshot *oldest = snapshot_at(activity, oldest_age);

    report->has_p2p_ops = latest->p2p_ops != oldest->p2p_ops;
    /* A graph's replays on a GPU may leave no trace but their waits. */
    report->has_collectives = latest->collectives != oldest->collectives ||
                              (!report->has_p2p_ops && latest->waited_ns != oldest->waited_ns);
    report->periods = (uint8_t)(oldest_age / WEFT_SNAPSHOTS_PER_PERIOD);
    for (uint64_t period = 0; period < report->periods; period++) {
        const struct weft_snapshot *end = snapshot_at(activity, period * WEFT_SNAPSHOTS_PER_PERIOD);
        const struct weft_snapshot *start =
            snapshot_at(activity, (period + 1) * WEFT_SNAPSHOTS_PER_PERIOD);
        double share =
            (double)(end->waited_ns - start->waited_ns) / (double)(end->at_ns - start->at_ns);

        report->waited_ms[period] = (uint16_t)(WEFT_PERIOD_MS * (share < 1 ? share : 1));
    }
    for (uint64_t age = 0; age < oldest_age; age++) {
        const struct weft_link_use *link = &snapshot_at(activity, age)->link;

        report->sent_kib += link->bytes / 1024;
        report->link_bytes_per_s = weft_max(report->link_bytes_per_s, link->peak_bytes_per_s);
    }
}
