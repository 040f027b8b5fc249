/*
 * This process's monitors together, and their part in surveys of the job: they pass messages on,
 * and answer them. Everything here needs weft_control_lock().
 */
#ifndef WEFT_MONITOR_PROCESS_H
#define WEFT_MONITOR_PROCESS_H

#include "monitor/internal.h"
#include "monitor/survey/survey.h"

/* The first of the monitors that take part in surveys, or NULL. They are in the order made. */
struct weft_monitor *weft_process_first(void);

/* Both may be called again. A monitor may take part only while its control runs. */
void weft_process_add(struct weft_monitor *monitor);
void weft_process_remove(struct weft_monitor *monitor);

/* Starts a survey from this process, which may be done at once. Its `id` must be set, and not 0. */
void weft_process_start_survey(struct weft_survey *survey, uint32_t patience_ticks);

/* Sends a message on its next hop, or drops it if this process has left that communicator. */
void weft_process_send(const struct weft_route *route, const unsigned char *body, size_t bytes);

/* Sends this process's reports back along the route by which an ASK has arrived. */
void weft_process_answer(const struct weft_route *asked);

/* Sends back who the rank at the end of a WHO's route is. */
void weft_process_name(const struct weft_route *asked);

#endif
