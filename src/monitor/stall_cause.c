#include "monitor/stall_cause.h"

#include "base/random.h"
#include "monitor/survey/findings.h"

/* Having been asked, a process starts no survey for this long, unless it hears the result. */
#define DEFER_TICKS 30

static struct weft_survey survey; /* its `id` is 0 unless it is running */
static unsigned defer_ticks, wanted_ticks;
static uint64_t deferred_to; /* during `defer_ticks`, a survey with a higher ID is told to yield */

void weft_stall_cause_stop(void)
{
    weft_job_free(&survey.job);
    survey.id = 0;
    defer_ticks = 0;
}

/* The body has, for each worker of this process that waits: its GPU, number, culprit and a text. */
static void take_causes(struct weft_msg_reader *reader)
{
    defer_ticks = 0;
    while (reader->left > 0 && !reader->damaged) {
        int gpu_plus_one = (int)weft_msg_get(reader, 2, UINT16_MAX);
        int worker = (int)weft_msg_get(reader, 2, UINT16_MAX);
        struct weft_stall_cause cause = {.blamed = weft_msg_get(reader, 8, UINT64_MAX)};

        weft_msg_get_text(reader, cause.text, sizeof cause.text);
        for (struct weft_monitor *at = weft_process_first(); at && !reader->damaged;
             at = TAILQ_NEXT(at, link)) {
            cause.fresh_until = at->ticks + WEFT_CAUSE_FRESH_TICKS;
            if (at->cause.is_surveyed && at->worker == worker &&
                at->subject.log_subject.gpu_plus_one == gpu_plus_one)
                at->cause = cause;
        }
    }
}

static void write_causes(const struct weft_causes *causes, const struct weft_job_process *process,
                         struct weft_msg *body)
{
    const size_t full = WEFT_CONTROL_NOTE_MAX - WEFT_ROUTE_BYTES - WEFT_CAUSE_BYTES - 16;

    body->length = 0;
    for (const struct weft_job_worker *worker = process->workers; worker && body->length <= full;
         worker = worker->next_in_process) {
        const struct weft_cause *cause = causes->links[worker->index].cause;
        struct weft_text text = {0};

        if (cause)
            weft_text_add_culprit(&text, cause);
        weft_msg_put(body, (uint64_t)worker->identity.gpu + 1, 2);
        weft_msg_put(body, (uint64_t)worker->number, 2);
        weft_msg_put(
            body,
            cause && (cause->is_stalled || cause->is_reported) ? cause->culprit->process->id : 0,
            8);
        weft_msg_put_text(body, text.chars);
    }
}

/* Those furthest away go first, since a process on their route may exit once it knows the cause. */
static void send_causes(const struct weft_causes *causes)
{
    const struct weft_job *job = &survey.job;
    struct weft_msg body;

    for (size_t depth = WEFT_MOST_HOPS + 1; depth-- > 0;)
        for (size_t i = 0; i < job->worker_count; i++) {
            const struct weft_job_process *process = job->workers[i]->process;

            if (process->workers != job->workers[i] || !process->has_answered ||
                weft_survey_depth_of(process) != depth)
                continue;
            struct weft_route route = weft_survey_route_to(&survey, process);

            write_causes(causes, process, &body);
            if (depth > 0)
                weft_process_send(&route, body.bytes, body.length);
            else
                take_causes(&(struct weft_msg_reader){body.bytes, body.length, false});
        }
}

static void conclude_if_done(void)
{
    struct weft_causes causes;

    if (!survey.id || !survey.is_done)
        return;
    bool is_known = weft_causes_find(&survey.job, &causes) && !survey.job.lacks_memory;

    for (const struct weft_cause *cause = causes.first; cause && is_known; cause = cause->next) {
        struct weft_text text = {0};

        if (!cause->is_stalled || cause->is_reported)
            continue;
        weft_text_add_cause(&text, &causes, cause);
        weft_log_warning(WEFT_NO_RANK, "the job is stalled: %s", text.chars);
    }
    if (is_known)
        send_causes(&causes);
    weft_causes_free(&causes);
    weft_stall_cause_stop();
    /* If a stalled rank still lacks its cause, as when memory is short, we do not ask at once. */
    defer_ticks = is_known ? 1 : DEFER_TICKS;
    deferred_to = UINT64_MAX;
}

void weft_stall_cause_receive(const struct weft_route *route, struct weft_msg_reader *reader)
{
    struct weft_route yield = *route;
    uint64_t lowest = survey.id ? survey.id : defer_ticks > 0 ? deferred_to : UINT64_MAX;

    yield.kind = WEFT_SURVEY_YIELD;
    if (route->kind == WEFT_SURVEY_CAUSE) {
        take_causes(reader);
    } else if (route->kind == WEFT_SURVEY_ASK && lowest < route->survey) {
        weft_process_send(&yield, NULL, 0);
    } else if (route->kind == WEFT_SURVEY_ASK) {
        if (survey.id != route->survey)
            weft_stall_cause_stop();
        defer_ticks = DEFER_TICKS;
        deferred_to = route->survey;
        weft_process_answer(route);
    } else if (route->survey == survey.id && route->kind == WEFT_SURVEY_YIELD) {
        weft_stall_cause_stop();
        defer_ticks = DEFER_TICKS;
        deferred_to = route->survey;
    } else if (route->survey == survey.id) {
        weft_survey_receive(&survey, route, reader);
        conclude_if_done();
    }
}

/*
 * A deadlock is judged by the counts of calls in all communicators. So once a rank is halfway to a
 * report or a timeout, the GPUs of the others are asked for the records that they have kept.
 */
static void refresh_other_recorders(struct weft_monitor *monitor)
{
    bool is_halfway = weft_monitor_is_watching(monitor) &&
                      (weft_waits_are_overdue(monitor) ||
                       weft_waits_exceed(monitor, monitor->fail_after_ns / 2, 0));

    for (struct weft_monitor *at = weft_process_first();
         at && is_halfway && !monitor->has_refreshed_others; at = TAILQ_NEXT(at, link))
        if (at->longest < 0 && weft_monitor_is_watching(at))
            at->subject.refresh_recorder(at->subject.context);
    monitor->has_refreshed_others = is_halfway;
}

/*
 * All ranks stall in the same tick, and each would start a survey. So a process waits a tick more
 * for each power of four in its rank of its largest communicator.
 */
static unsigned ticks_before_survey(void)
{
    int rank = 0, nranks = 0;
    unsigned ticks = 0;

    for (const struct weft_monitor *at = weft_process_first(); at; at = TAILQ_NEXT(at, link)) {
        if (at->nranks > nranks) {
            rank = at->rank;
            nranks = at->nranks;
        }
    }
    for (; rank > 0; rank /= 4)
        ticks++;
    return ticks;
}

void weft_stall_cause_tick(void)
{
    bool is_wanted = false;

    for (struct weft_monitor *at = weft_process_first(); at; at = TAILQ_NEXT(at, link)) {
        refresh_other_recorders(at);
        is_wanted |= weft_monitor_is_watching(at) && weft_waits_need_report(at) &&
                     !weft_waits_have_cause(at);
    }
    wanted_ticks = is_wanted ? wanted_ticks + 1 : 0;
    if (survey.id) {
        weft_survey_tick(&survey);
    } else if (defer_ticks > 0) {
        defer_ticks--;
    } else if (is_wanted && wanted_ticks > ticks_before_survey() &&
               weft_random(&survey.id, sizeof survey.id) == WEFT_OK) {
        survey.id |= 1;
        weft_process_start_survey(&survey, WEFT_SURVEY_PATIENCE_TICKS);
    }
    conclude_if_done();
}
