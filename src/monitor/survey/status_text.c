/* Writes a job's status for people: findings first, then its communicators and processes. */
#include "base/rank_ranges.h"
#include "base/sizes.h"
#include "monitor/survey/status_output.h"

#include <inttypes.h>

#define BRIEF_ROWS 32

static void write_finding(void *out, const struct weft_finding *finding)
{
    fprintf(out, "%s: %s\n", finding->kind, finding->text.chars);
}

void weft_status_write_findings(FILE *out, const struct weft_findings *findings)
{
    if (weft_findings_visit(findings, write_finding, out) == 0)
        fputs("Nothing is holding the job up.\n", out);
}

static bool is_waiting(const struct weft_job_rank *rank)
{
    return rank->member && rank->member->report.awaited_count > 0;
}

static bool has_failed(const struct weft_job_rank *rank)
{
    return rank->member && rank->member->report.error != WEFT_OK;
}

static bool is_paused(const struct weft_job_rank *rank)
{
    return rank->member && rank->member->report.is_paused;
}

static bool is_missing(const struct weft_job_rank *rank)
{
    return !rank->member;
}

static void write_ranks(FILE *out, const struct weft_job_comm *comm, const char *state,
                        bool (*is_in_state)(const struct weft_job_rank *rank))
{
    bool chosen[WEFT_MAX_JOB_RANKS], any = false;
    char ranges[WEFT_RANK_RANGES_BYTES];

    for (int rank = 0; rank < comm->nranks; rank++)
        any |= chosen[rank] = is_in_state(&comm->ranks[rank]);
    if (any)
        fprintf(out, "; %s: %s", state, weft_rank_ranges_text(chosen, comm->nranks, ranges));
}

static void write_comm(FILE *out, const struct weft_job_comm *comm)
{
    uint64_t least = UINT64_MAX, most = 0;

    for (int rank = 0; rank < comm->nranks; rank++) {
        const struct weft_job_member *member = comm->ranks[rank].member;

        least = member ? weft_min(least, member->report.collectives) : least;
        most = member ? weft_max(most, member->report.collectives) : most;
    }
    fprintf(out, "  %08" PRIx32 " %s%s%s%d ranks, at call %" PRIu64, (uint32_t)comm->fingerprint,
            *comm->name ? "\"" : "", comm->name, *comm->name ? "\", " : "", comm->nranks,
            weft_min(least, most));
    if (most > least)
        fprintf(out, " to %" PRIu64, most);
    write_ranks(out, comm, "waiting", is_waiting);
    write_ranks(out, comm, "failed", has_failed);
    write_ranks(out, comm, "suspended or revoked", is_paused);
    write_ranks(out, comm, "missing", is_missing);
    fputc('\n', out);
}

static void write_worker(FILE *out, const struct weft_findings *findings, size_t index)
{
    const struct weft_job_worker *worker = findings->job->workers[index];
    const struct weft_wait_link *link = &findings->causes.links[index];
    const struct weft_pace *pace = &findings->paces[index];
    struct weft_link_speed speed = findings->link_speeds[index];
    char who[WEFT_IDENTITY_TEXT_BYTES];

    fprintf(out, "  %s: ", weft_identity_text(&worker->identity, who));
    if (!worker->process->has_answered)
        fputs("no answer", out);
    else if (pace->span_ms == 0)
        fputs("no calls lately", out);
    else
        fprintf(out, "in %u s it waited %.1f s, and the others %.1f s for it", pace->span_ms / 1000,
                pace->waited_ms / 1e3, pace->awaited_ms / 1e3);
    if (speed.own)
        fprintf(out, "; its link reaches %.1f MB/s", (double)speed.own / 1e6);
    if (speed.usual)
        fprintf(out, ", %" PRIu64 "%% of its peers'", 100 * speed.own / speed.usual);
    if (link->member)
        fprintf(out, "; rank %d of %08" PRIx32 " has waited %.1f s for rank %d",
                link->member->report.rank, (uint32_t)link->member->comm->fingerprint,
                link->member->report.blocked_ms / 1e3, link->peer);
    fputc('\n', out);
}

static void write_rest(FILE *out, size_t count, size_t rows)
{
    if (count > rows)
        fprintf(out, "  and %zu more, which --verbose lists\n", count - rows);
}

void weft_status_write_text(FILE *out, const struct weft_findings *findings, bool is_verbose)
{
    const struct weft_job *job = findings->job;
    size_t rows = is_verbose ? SIZE_MAX : BRIEF_ROWS, comms = 0;

    weft_status_write_findings(out, findings);
    fputs("\nCommunicators\n", out);
    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        if (comms++ < rows)
            write_comm(out, comm);
    write_rest(out, comms, rows);
    fputs("\nProcesses\n", out);
    for (size_t i = 0; i < job->worker_count && i < rows; i++)
        write_worker(out, findings, i);
    write_rest(out, job->worker_count, rows);
}
