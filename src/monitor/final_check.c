/*
 * The comparison of calls at finalize or destroy. Each rank sends its call history to rank - 1 and
 * rank + 1, waits for their acknowledgement, and then checks the histories that it has received. So
 * of two neighbours whose calls differ, at least the later one to finish finds out.
 */
#include "monitor/internal.h"
#include "monitor/monitor.h"
#include "plan/chunking.h"
#include "plan/planner.h"

#define ACK_TIMEOUT_NS WEFT_NS_PER_S
#define DIAGNOSIS_TIMEOUT_NS (2 * WEFT_NS_PER_S)
#define PAUSE_NS 100000

/*
 * Whether the ranks' calls could differ unnoticed. They cannot if the last collective took slices
 * from every rank, since its marks cover all earlier calls. Only such calls go unrecorded.
 */
static bool may_differ(const struct weft_recorder_reader *recorder)
{
    uint64_t latest = weft_recorder_latest_made(recorder);
    struct weft_signature call;

    if (!weft_recorder_call(recorder, latest, &call) || latest == 0)
        return false;
    return call.count == 0 || !weft_depends_on_all(call.collective) ||
           !weft_plan_can_multihost(call.collective);
}

static int neighbour(const struct weft_monitor *monitor, int side)
{
    return (monitor->rank + (side ? monitor->nranks - 1 : 1)) % monitor->nranks;
}

static bool lacks_ack(struct weft_monitor *monitor)
{
    for (int side = 0; side < 2; side++)
        if (weft_monitor_exit_reason(monitor, neighbour(monitor, side)) == WEFT_PRESENT &&
            weft_control_is_behind(monitor->subject.control, neighbour(monitor, side)))
            return weft_monitor_is_watching(monitor);
    return false;
}

static bool lacks_diagnosis(struct weft_monitor *monitor)
{
    if (monitor->diagnosis.status != WEFT_OK)
        return !monitor->diagnosis.published;
    return monitor->gossip.open && monitor->gossip.table.question.mismatch;
}

/* Call with the control's lock, which is released between polls so that weft-monitor runs. */
static void wait_while(struct weft_monitor *monitor, bool (*lacks)(struct weft_monitor *),
                       int64_t timeout_ns, const atomic_uint *cancel)
{
    int64_t deadline = weft_now_ns() + timeout_ns;

    while (lacks(monitor) && !atomic_load(cancel) && weft_now_ns() < deadline) {
        weft_control_unlock();
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
        weft_control_lock();
    }
}

static void compare_last_calls(struct weft_monitor *monitor, const atomic_uint *cancel)
{
    for (int side = 0; side < (monitor->nranks > 2 ? 2 : 1); side++)
        if (weft_monitor_exit_reason(monitor, neighbour(monitor, side)) == WEFT_PRESENT)
            weft_monitor_send_history(monitor, neighbour(monitor, side), WEFT_MSG_HISTORY);
    wait_while(monitor, lacks_ack, ACK_TIMEOUT_NS, cancel);
    for (int rank = 0; rank < monitor->nranks; rank++)
        if (monitor->peers[rank].history)
            weft_monitor_compare(monitor, rank, monitor->peers[rank].history);
}

void weft_monitor_final_check(struct weft_monitor *monitor, const atomic_uint *cancel)
{
    weft_control_lock();
    if (!monitor->did_final_check && weft_monitor_is_watching(monitor) &&
        may_differ(&monitor->subject.recorder))
        compare_last_calls(monitor, cancel);
    monitor->did_final_check = true;
    if (monitor->exit_reason == WEFT_PRESENT)
        wait_while(monitor, lacks_diagnosis, DIAGNOSIS_TIMEOUT_NS, cancel);
    weft_control_unlock();
}
