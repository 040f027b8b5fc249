#include "jobs.h"

#include "base/sizes.h"

#include <stdio.h>
#include <string.h>

struct placement placement;
struct weft_job job;
struct weft_findings findings;

static struct weft_job_worker *workers[MOST_WORKERS];

static int workers_per_process(void)
{
    return (int)weft_max(placement.workers_per_process, 1);
}

struct weft_identity identity_of(int worker)
{
    int process = worker / workers_per_process();
    struct weft_identity identity = {.process = (uint64_t)process + 1,
                                     .pid = (uint32_t)process + 100,
                                     .job_rank = -1,
                                     .gpu = -1};

    snprintf(identity.host, sizeof identity.host, "n%d",
             worker / (int)weft_max(placement.workers_per_host, workers_per_process()));
    return identity;
}

struct weft_job_worker *worker_at(int worker)
{
    assert_non_null(workers[worker]);
    return workers[worker];
}

static void add_rank(struct weft_rank_report *report, int worker)
{
    struct weft_identity identity = identity_of(worker);
    int place = worker % workers_per_process();

    report->gpu = placement.has_gpus ? place : -1;
    report->worker = placement.has_gpus ? 0 : place;
    weft_job_add_rank(&job, &identity, report);
}

struct weft_job_comm *add_comm(const char *name, int nranks, int first, int stride)
{
    uint64_t fingerprint = job.comms ? job.last_comm->fingerprint + 1 : 1;
    struct weft_rank_report report = {.fingerprint = fingerprint, .nranks = nranks};

    snprintf(report.name, sizeof report.name, "%s", name);
    for (report.rank = 0; report.rank < nranks; report.rank++)
        if (!placement.is_silent[first + report.rank * stride])
            add_rank(&report, first + report.rank * stride);
    assert_non_null(weft_job_find_rank(&job, fingerprint, 0));
    for (int rank = 0, worker = first; rank < nranks; rank++, worker += stride) {
        struct weft_job_rank *added = &job.last_comm->ranks[rank];
        struct weft_identity identity = identity_of(worker);

        if (!added->worker)
            added->worker = weft_job_add_process(&job, &identity);
        workers[worker] = added->worker;
    }
    return job.last_comm;
}

void add_rows(const char *name, int nranks, int count)
{
    for (int first = 0; first < count; first += nranks)
        add_comm(name, nranks, first, 1);
}

void add_columns(const char *name, int stride, int count)
{
    for (int first = 0; first < stride; first++)
        add_comm(name, count / stride, first, stride);
}

struct weft_rank_report *report_at(struct weft_job_comm *comm, int rank)
{
    assert_non_null(comm->ranks[rank].member);
    return &comm->ranks[rank].member->report;
}

struct weft_job_member *member_in(const char *name, int worker)
{
    struct weft_job_member *member = worker_at(worker)->members;

    while (member && strcmp(member->comm->name, name) != 0)
        member = member->next;
    assert_non_null(member);
    return member;
}

static void wait_in(struct weft_rank_report *report, weft_collective collective, int peer)
{
    bool is_receive = collective == WEFT_RECV;

    assert_true(report->awaited_count < WEFT_REPORT_AWAITED);
    report->awaited[report->awaited_count++] = (uint16_t)peer;
    if (report->awaited_count > 1)
        return;
    report->collectives += !is_receive;
    report->p2p_ops += is_receive;
    report->blocked_ms = BLOCKED_MS;
    report->blocked_call =
        (struct weft_blocked_call){.rank = report->rank,
                                   .peer = peer,
                                   .number = is_receive ? 0 : report->collectives,
                                   .call.collective = collective};
}

void wait_in_collective(struct weft_job_comm *comm, int rank, int peer)
{
    wait_in(report_at(comm, rank), WEFT_ALL_REDUCE, peer);
}

void wait_in_receive(struct weft_job_comm *comm, int rank, int peer)
{
    wait_in(report_at(comm, rank), WEFT_RECV, peer);
}

void examine_job(void)
{
    weft_findings_free(&findings);
    weft_job_sort(&job);
    assert_true(weft_findings_make(&job, &findings));
}

static void add_finding(void *text, const struct weft_finding *finding)
{
    weft_text_add(text, "%s: %s\n", finding->kind, finding->text.chars);
}

const char *findings_text(void)
{
    static struct weft_text text;

    text = (struct weft_text){0};
    examine_job();
    weft_findings_visit(&findings, add_finding, &text);
    return text.chars;
}

int clear_job(void **state)
{
    (void)state;
    weft_findings_free(&findings);
    weft_job_free(&job);
    findings = (struct weft_findings){0};
    placement = (struct placement){0};
    memset(workers, 0, sizeof workers);
    return 0;
}
