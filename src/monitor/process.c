#include "monitor/process.h"

#include "io/connector.h"
#include "monitor/own_report.h"

static TAILQ_HEAD(, weft_monitor) monitors = TAILQ_HEAD_INITIALIZER(monitors);

struct weft_monitor *weft_process_first(void)
{
    return TAILQ_FIRST(&monitors);
}

void weft_process_add(struct weft_monitor *monitor)
{
    struct weft_monitor *later = TAILQ_FIRST(&monitors);

    if (monitor->is_listed)
        return;
    while (later && later->serial < monitor->serial)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, monitor, link);
    else
        TAILQ_INSERT_TAIL(&monitors, monitor, link);
    monitor->is_listed = true;
}

void weft_process_remove(struct weft_monitor *monitor)
{
    if (monitor->is_listed)
        TAILQ_REMOVE(&monitors, monitor, link);
    monitor->is_listed = false;
}

/* The monitor of rank `own` of that communicator, if we have it, and `peer` is another rank. */
static struct weft_monitor *find_monitor(uint64_t fingerprint, int own, int peer)
{
    struct weft_monitor *monitor = TAILQ_FIRST(&monitors);

    while (monitor && (monitor->subject.fingerprint != fingerprint || monitor->rank != own))
        monitor = TAILQ_NEXT(monitor, link);
    return monitor && peer < monitor->nranks && peer != own ? monitor : NULL;
}

void weft_process_send(const struct weft_route *route, const unsigned char *body, size_t bytes)
{
    bool goes_out = weft_route_goes_out(route);
    const struct weft_hop *hop = &route->hops[route->position - !goes_out];
    int peer = goes_out ? hop->to : hop->from;
    struct weft_monitor *monitor =
        find_monitor(hop->fingerprint, goes_out ? hop->from : hop->to, peer);
    struct weft_route next = *route;
    struct weft_msg message;

    if (!monitor)
        return;
    next.position = goes_out ? route->position + 1 : route->position - 1;
    weft_route_write(&next, &message);
    weft_msg_put_bytes(&message, body, bytes);
    weft_control_post_best_effort(monitor->subject.control, peer, message.bytes, message.length);
}

static struct weft_identity own_identity(void)
{
    const struct weft_monitor *first = TAILQ_FIRST(&monitors);

    return weft_control_identity(first->subject.control, first->rank);
}

void weft_process_answer(const struct weft_route *asked)
{
    const size_t full = WEFT_CONTROL_NOTE_MAX - WEFT_ROUTE_BYTES - WEFT_RANK_REPORT_BYTES;
    struct weft_route route = *asked;
    struct weft_rank_report report;
    struct weft_msg body;

    for (struct weft_monitor *monitor = TAILQ_FIRST(&monitors); monitor;) {
        struct weft_identity identity = own_identity();

        body.length = 0;
        weft_identity_write(&identity, &body);
        for (; monitor && body.length <= full; monitor = TAILQ_NEXT(monitor, link)) {
            weft_own_report_make(monitor, &report);
            weft_rank_report_write(&report, &body);
        }
        route.kind = monitor ? WEFT_SURVEY_REPORT : WEFT_SURVEY_LAST_REPORT;
        weft_process_send(&route, body.bytes, body.length);
    }
}

/* Writes the answer to a WHO. False if this process has left the communicator in question. */
static bool write_name(const struct weft_route *asked, struct weft_route *route,
                       struct weft_msg *body)
{
    const struct weft_hop *last = &asked->hops[asked->hop_count - 1];
    struct weft_monitor *monitor = find_monitor(last->fingerprint, last->from, last->to);

    if (!monitor)
        return false;
    struct weft_identity identity = weft_control_identity(monitor->subject.control, last->to);

    *route = *asked;
    route->kind = WEFT_SURVEY_NAME;
    body->length = 0;
    weft_identity_write(&identity, body);
    weft_msg_put(body, weft_monitor_exit_reason(monitor, last->to), 1);
    return true;
}

void weft_process_name(const struct weft_route *asked)
{
    struct weft_route route;
    struct weft_msg body;

    if (asked->position > 0 && write_name(asked, &route, &body))
        weft_process_send(&route, body.bytes, body.length);
}

static void send_for_survey(void *survey, const struct weft_route *route)
{
    struct weft_route back;
    struct weft_msg body;

    if (!weft_route_has_arrived(route))
        weft_process_send(route, NULL, 0);
    else if (write_name(route, &back, &body))
        weft_survey_receive(survey, &back,
                            &(struct weft_msg_reader){body.bytes, body.length, false});
}

void weft_process_start_survey(struct weft_survey *survey, uint32_t patience_ticks)
{
    struct weft_identity identity = own_identity();
    struct weft_rank_report report;

    /* A question and its answer may each need a new connection. */
    patience_ticks += (uint32_t)(2 * weft_connector_recent_delay_ns() / WEFT_CONTROL_TICK_NS);
    *survey = (struct weft_survey){.id = survey->id,
                                   .patience_ticks = patience_ticks,
                                   .send = send_for_survey,
                                   .context = survey};
    for (struct weft_monitor *monitor = TAILQ_FIRST(&monitors); monitor;
         monitor = TAILQ_NEXT(monitor, link)) {
        weft_own_report_make(monitor, &report);
        weft_job_add_rank(&survey->job, &identity, &report);
    }
    weft_survey_tick(survey);
}
