/* Enters monitors in the process's surveys, and hands out those surveys' ticks and messages. */
#include "monitor/stall_cause.h"
#include "monitor/status_server.h"

#include <pthread.h>

static void stop(bool is_forked)
{
    weft_stall_cause_stop();
    weft_status_server_stop(is_forked);
}

void weft_surveys_join(struct weft_monitor *monitor)
{
    if (!monitor->has_left)
        weft_process_add(monitor);
}

void weft_surveys_leave(struct weft_monitor *monitor)
{
    monitor->has_left = true;
    weft_process_remove(monitor);
    if (!weft_process_first())
        stop(false);
}

void weft_surveys_tick(struct weft_monitor *monitor)
{
    if (monitor != weft_process_first())
        return;
    weft_stall_cause_tick();
    weft_status_server_tick();
}

void weft_surveys_receive(struct weft_msg_reader *reader)
{
    struct weft_route route;

    if (!weft_route_read(reader, &route) || !weft_process_first())
        return;
    if (!weft_route_has_arrived(&route))
        weft_process_send(&route, reader->at, reader->left);
    else if (route.kind == WEFT_SURVEY_WHO)
        weft_process_name(&route);
    else if (route.survey % 2)
        weft_stall_cause_receive(&route, reader);
    else if (route.kind == WEFT_SURVEY_ASK)
        weft_process_answer(&route);
    else if (!weft_route_goes_out(&route))
        weft_status_server_receive(&route, reader);
}

/* The fork held the control's lock, so the state is whole. The child may use none of it. */
static void forget_in_child(void)
{
    while (weft_process_first())
        weft_process_remove(weft_process_first());
    stop(true);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}
