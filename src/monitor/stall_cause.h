/*
 * Finds the cause of a stall, once for the job. A process whose rank has stalled starts a survey.
 * If several do, the one with the lowest ID goes on. It prints the cause, and sends it to all the
 * others, whose reports wait for it. Everything here needs weft_control_lock().
 */
#ifndef WEFT_MONITOR_STALL_CAUSE_H
#define WEFT_MONITOR_STALL_CAUSE_H

#include "monitor/process.h"

/* Call once a tick for the process. */
void weft_stall_cause_tick(void);

/* Takes a message of a stall's survey that has arrived, but for a WHO. */
void weft_stall_cause_receive(const struct weft_route *route, struct weft_msg_reader *reader);

/* Gives up any survey. Call when the process's last monitor has gone. */
void weft_stall_cause_stop(void);

#endif
