/*
 * Answers `weft status` and ncclras, by a survey of the job. It runs on the thread weft-monitor,
 * and never waits for a client. Everything here needs weft_control_lock().
 */
#ifndef WEFT_MONITOR_STATUS_SERVER_H
#define WEFT_MONITOR_STATUS_SERVER_H

#include "monitor/process.h"

/* Call once a tick for the process. The first call starts to listen. */
void weft_status_server_tick(void);

/* Takes a report or a name that has come back for one of the server's surveys. */
void weft_status_server_receive(const struct weft_route *route, struct weft_msg_reader *reader);

/* Closes all sockets. A fork's child must not touch the event loop, which is its parent's too. */
void weft_status_server_stop(bool is_forked);

#endif
