/*
 * Turns a rank's endless waits into errors and stall reports. The monitor runs on the thread
 * weft-monitor and only reads the flight recorder, so calls pay nothing for it. docs/failures.md
 * lists the faults that it finds.
 */
#ifndef WEFT_MONITOR_MONITOR_H
#define WEFT_MONITOR_MONITOR_H

#include "monitor/watched_rank.h"

struct weft_monitor;

/* Makes a monitor, and fills in `user` with the callbacks for the rank's control connections. */
weft_status weft_monitor_create(const struct weft_watched_rank *subject,
                                struct weft_control_user *user, struct weft_monitor **monitor);

/*
 * Numbers the rank among those that share its process and GPU, so that surveys can tell which ranks
 * of different communicators one thread calls. A child passes its parent's number as `inherited`,
 * and others -1. Returns the number. Call before weft_control_start().
 */
int weft_monitor_set_worker(struct weft_monitor *monitor,
                            const struct weft_control_address *addresses, int inherited);

/* A paused monitor looks for no faults. If its rank then aborts, peers are told of a revoke. */
void weft_monitor_pause(struct weft_monitor *monitor, bool paused);

/*
 * Call once the rank's last call has ended. Compares its calls with its neighbours', to find a
 * mismatch that made no rank wait, and returns once such a mismatch has failed the rank. Waits at
 * most a second for a neighbour that is stopped, and two more for the diagnosis of a mismatch.
 */
void weft_monitor_final_check(struct weft_monitor *monitor, const atomic_uint *cancel);

/* Sends peers the rank's last calls, and says that it is destroyed. Later calls do nothing. */
void weft_monitor_leave(struct weft_monitor *monitor);

/* Makes the diagnosis the latest error again, without printing it. False if there is none. */
bool weft_monitor_explain(const struct weft_monitor *monitor);

/* Stop the control connections first, since they call the monitor. Accepts NULL. */
void weft_monitor_free(struct weft_monitor *monitor);

#endif
