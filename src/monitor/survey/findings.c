#include "monitor/survey/findings.h"

#include <stdlib.h>

/* A shorter wait is an ordinary one, for a peer's share of a step. */
#define LEAST_STALL_MS 3000

/* A longer chain of waits is told by its first and last ones. */
#define WAITS_AT_EACH_END 3

bool weft_findings_make(const struct weft_job *job, struct weft_findings *findings)
{
    *findings = (struct weft_findings){
        .job = job, .paces = weft_stragglers_find(job), .link_speeds = weft_slow_links_find(job)};
    return findings->paces && findings->link_speeds && weft_causes_find(job, &findings->causes);
}

void weft_findings_free(struct weft_findings *findings)
{
    weft_causes_free(&findings->causes);
    free(findings->paces);
    free(findings->link_speeds);
}

void weft_text_add_comm(struct weft_text *text, const struct weft_job_comm *comm)
{
    char words[WEFT_COMM_TEXT_BYTES];

    weft_text_add(text, "%s", weft_log_comm_text(comm->name, (uint32_t)comm->fingerprint, words));
}

static void add_worker(struct weft_text *text, const struct weft_job_worker *worker)
{
    char who[WEFT_IDENTITY_TEXT_BYTES];

    weft_text_add(text, "the process (%s)", weft_identity_text(&worker->identity, who));
}

static const char *silence_of(const struct weft_job_process *process)
{
    return process->exit_reason == WEFT_PRESENT ? "does not answer, and may be stopped"
                                                : weft_exit_reason_text(process->exit_reason);
}

/* For a worker at which a chain of waits ends, although it answers. */
static const char *lateness_of(const struct weft_job_worker *worker)
{
    bool has_failed = false;

    for (const struct weft_job_member *member = worker->members; member; member = member->next) {
        if (member->report.awaited_count > 0)
            return "waits for ranks that could not be asked";
        has_failed |= member->report.error != WEFT_OK;
    }
    return has_failed ? "waits for nobody but has a failed communicator, so see its output"
                      : "waits for nobody";
}

void weft_text_add_culprit(struct weft_text *text, const struct weft_cause *cause)
{
    static const char *const phrases[] = {
        [WEFT_CAUSE_ORDER] = "is in a deadlock, and made its calls in another order than the rest",
        [WEFT_CAUSE_DEADLOCK] = "is one of several in a deadlock, by the order of their calls",
        [WEFT_CAUSE_TRANSFER] = "is one of several that are all in the call, but get no data",
    };

    add_worker(text, cause->culprit);
    weft_text_add(text, ", which %s",
                  cause->kind == WEFT_CAUSE_LATE     ? lateness_of(cause->culprit)
                  : cause->kind == WEFT_CAUSE_SILENT ? silence_of(cause->culprit->process)
                                                     : phrases[cause->kind]);
}

static void add_wait(struct weft_text *text, const struct weft_wait_link *link,
                     const struct weft_wait_link *previous)
{
    const struct weft_job_member *member = link->member;

    if (!previous || previous->member->comm != member->comm) {
        weft_text_add(text, "%srank %d of ", previous ? ", which as " : "", member->report.rank);
        weft_text_add_comm(text, member->comm);
    } else {
        weft_text_add(text, ", which");
    }
    weft_text_add(text, " waits in ");
    weft_text_add_blocked_call(text, &member->report.blocked_call);
    weft_text_add(text, " for rank %d", link->peer);
}

static void add_chain(struct weft_text *text, const struct weft_causes *causes,
                      const struct weft_cause *cause)
{
    const struct weft_wait_link *link = &causes->links[cause->furthest->index], *previous = NULL;

    for (size_t told = 0; link->member && (told == 0 || link->distance > 0); told++) {
        if (told < WAITS_AT_EACH_END || link->distance <= WAITS_AT_EACH_END) {
            add_wait(text, link, previous);
            previous = link;
        } else if (previous) {
            weft_text_add(text, ", and so on, until ");
            previous = NULL;
        }
        link = &causes->links[weft_wait_link_target(link)->index];
    }
}

void weft_text_add_cause(struct weft_text *text, const struct weft_causes *causes,
                         const struct weft_cause *cause)
{
    weft_text_add(text, "%zu %s waited up to %u s for ", cause->waiters,
                  cause->waiters == 1 ? "rank has" : "ranks have",
                  (cause->longest_ms + 500) / 1000);
    weft_text_add_culprit(text, cause);
    weft_text_add(text, ": ");
    add_chain(text, causes, cause);
    weft_text_add(text, ", which is that process");
}

struct visitor {
    void (*visit)(void *context, const struct weft_finding *finding);
    void *context;
    size_t count;
    struct weft_finding finding;
};

static struct weft_text *begin(struct visitor *visitor, const char *kind,
                               const struct weft_job_worker *worker)
{
    visitor->finding.kind = kind;
    visitor->finding.worker = worker;
    visitor->finding.text.length = 0;
    return &visitor->finding.text;
}

static void end(struct visitor *visitor)
{
    visitor->visit(visitor->context, &visitor->finding);
    visitor->count++;
}

static bool is_told(const struct weft_cause *cause)
{
    return cause && (cause->is_stalled || cause->longest_ms >= LEAST_STALL_MS ||
                     cause->kind == WEFT_CAUSE_SILENT);
}

static void visit_failures(struct visitor *visitor, const struct weft_job *job)
{
    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        for (int rank = 0; rank < comm->nranks; rank++) {
            const struct weft_job_member *member = comm->ranks[rank].member;

            if (!member || member->report.error == WEFT_OK)
                continue;
            struct weft_text *text = begin(visitor, "failed", member->worker);

            weft_text_add_comm(text, comm);
            weft_text_add(text, " has failed; its error is in the output of ");
            add_worker(text, member->worker);
            end(visitor);
            break;
        }
}

/* Visits the processes that do not answer, unless a stall's finding has named them. */
static void visit_silent(struct visitor *visitor, const struct weft_findings *findings)
{
    for (size_t i = 0; i < findings->job->worker_count; i++) {
        const struct weft_job_worker *worker = findings->job->workers[i];

        if (worker->process->has_answered || findings->causes.links[i].cause)
            continue;
        struct weft_text *text = begin(
            visitor, worker->process->exit_reason == WEFT_PRESENT ? "silent" : "gone", worker);

        add_worker(text, worker);
        weft_text_add(text, " %s", silence_of(worker->process));
        end(visitor);
    }
}

static void visit_stragglers(struct visitor *visitor, const struct weft_findings *findings)
{
    for (size_t i = 0; i < findings->job->worker_count; i++) {
        const struct weft_pace *pace = &findings->paces[i];

        if (pace->percent_slower == 0)
            continue;
        struct weft_text *text = begin(visitor, "slow", findings->job->workers[i]);

        add_worker(text, findings->job->workers[i]);
        weft_text_add(text,
                      " takes %d%% longer between calls than its peers, which have waited %.1f s "
                      "for it in the last %u s",
                      pace->percent_slower, pace->awaited_ms / 1e3, pace->span_ms / 1000);
        end(visitor);
    }
}

static void visit_slow_links(struct visitor *visitor, const struct weft_findings *findings)
{
    for (size_t i = 0; i < findings->job->worker_count; i++) {
        struct weft_link_speed speed = findings->link_speeds[i];

        if (!weft_link_is_slow(speed))
            continue;
        struct weft_text *text = begin(visitor, "slow_link", findings->job->workers[i]);

        add_worker(text, findings->job->workers[i]);
        weft_text_add(text, " sends to other hosts at %.1f MB/s at best, and its peers at %.1f",
                      (double)speed.own / 1e6, (double)speed.usual / 1e6);
        end(visitor);
    }
}

size_t weft_findings_visit(const struct weft_findings *findings,
                           void (*visit)(void *context, const struct weft_finding *finding),
                           void *context)
{
    struct visitor visitor = {.visit = visit, .context = context};

    for (const struct weft_cause *cause = findings->causes.first; cause; cause = cause->next) {
        if (!is_told(cause))
            continue;
        weft_text_add_cause(begin(&visitor, "stalled", cause->culprit), &findings->causes, cause);
        end(&visitor);
    }
    bool is_stalled = visitor.count > 0;

    visit_failures(&visitor, findings->job);
    visit_silent(&visitor, findings);
    /* In a stall, the culprit and the links to it would show as slow too. */
    if (is_stalled)
        return visitor.count;
    visit_slow_links(&visitor, findings);
    visit_stragglers(&visitor, findings);
    return visitor.count;
}
