/* Writes a job's status as JSON. Where NCCL's own answer has the same fact, the key is NCCL's. */
#include "base/timestamp.h"
#include "monitor/survey/status_output.h"

#include <iconv.h>
#include <inttypes.h>
#include <string.h>

struct json {
    FILE *out;
    iconv_t decoder; /* stops at a byte that is not UTF-8 */
    bool is_first;   /* nothing has been written since the last bracket opened */
};

/* Starts a value, which in an object has a key. */
static void start(struct json *json, const char *key)
{
    fputs(json->is_first ? "" : ",", json->out);
    json->is_first = false;
    if (key)
        fprintf(json->out, "\"%s\":", key);
}

static void open_bracket(struct json *json, const char *key, char bracket)
{
    start(json, key);
    fputc(bracket, json->out);
    json->is_first = true;
}

static void close_bracket(struct json *json, char bracket)
{
    fputc(bracket, json->out);
    json->is_first = false;
}

static void put_character(FILE *out, uint32_t code)
{
    if (code > 0x10ffff)
        fputs("\\ufffd", out);
    else if (code > 0xffff)
        fprintf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    else if (code < ' ' || code > '~')
        fprintf(out, "\\u%04x", code);
    else if (code == '"' || code == '\\')
        fprintf(out, "\\%c", (int)code);
    else
        fputc((int)code, out);
}

/* Writes what is not UTF-8 as U+FFFD. */
static void put_text(struct json *json, const char *key, const char *text)
{
    char *in = (char *)text;

    start(json, key);
    fputc('"', json->out);
    for (size_t left = strlen(text); left > 0;) {
        wchar_t wide[64];
        char *end = (char *)wide;
        size_t room = sizeof wide;

        iconv(json->decoder, &in, &left, &end, &room);
        if (room == sizeof wide) {
            put_character(json->out, 0xfffd);
            in++;
            left--;
        }
        for (size_t i = 0; i < (sizeof wide - room) / sizeof *wide; i++)
            put_character(json->out, (uint32_t)wide[i]);
    }
    fputc('"', json->out);
}

/* A negative number stands for null. Integers, unlike "%f", read alike in every locale. */
static void put_number(struct json *json, const char *key, int64_t number)
{
    start(json, key);
    fprintf(json->out, number < 0 ? "null" : "%" PRId64, number);
}

static void put_bool(struct json *json, const char *key, bool value)
{
    start(json, key);
    fputs(value ? "true" : "false", json->out);
}

static void put_identity(struct json *json, const struct weft_job_worker *worker)
{
    put_text(json, "host", worker->identity.host);
    put_number(json, "pid", worker->identity.pid);
    put_number(json, "nvml_dev", worker->identity.gpu);
    put_number(json, "job_rank", worker->identity.job_rank);
}

static void put_finding(void *json, const struct weft_finding *finding)
{
    open_bracket(json, NULL, '{');
    put_text(json, "kind", finding->kind);
    put_identity(json, finding->worker);
    put_text(json, "text", finding->text.chars);
    close_bracket(json, '}');
}

static void put_wait(struct json *json, const struct weft_rank_report *report)
{
    struct weft_text call = {0};

    weft_text_add_blocked_call(&call, &report->blocked_call);
    open_bracket(json, "wait", '{');
    put_text(json, "call", call.chars);
    put_number(json, "ms", report->blocked_ms);
    open_bracket(json, "for", '[');
    for (size_t i = 0; i < report->awaited_count; i++)
        put_number(json, NULL, report->awaited[i]);
    close_bracket(json, ']');
    close_bracket(json, '}');
}

static void put_member(struct json *json, const struct weft_rank_report *report)
{
    put_number(json, "collectives", (int64_t)report->collectives);
    put_number(json, "sends_and_receives", (int64_t)report->p2p_ops);
    put_bool(json, "failed", report->error != WEFT_OK);
    put_bool(json, "suspended_or_revoked", report->is_paused);
    if (report->awaited_count > 0)
        put_wait(json, report);
}

/* Writes the ranks that have answered, or else the others. Returns how many there are. */
static int put_ranks(struct json *json, const struct weft_job_comm *comm, bool have_answered)
{
    int count = 0;

    open_bracket(json, have_answered ? "ranks" : "missing_ranks", '[');
    for (int number = 0; number < comm->nranks; number++) {
        const struct weft_job_rank *rank = &comm->ranks[number];

        if ((rank->member != NULL) != have_answered)
            continue;
        count++;
        open_bracket(json, NULL, '{');
        put_number(json, "rank", number);
        if (rank->worker)
            put_identity(json, rank->worker);
        if (rank->member)
            put_member(json, &rank->member->report);
        close_bracket(json, '}');
    }
    close_bracket(json, ']');
    return count;
}

static void put_comm(struct json *json, const struct weft_job_comm *comm)
{
    char hash[24];

    snprintf(hash, sizeof hash, "0x%" PRIx64, comm->fingerprint);
    open_bracket(json, NULL, '{');
    put_text(json, "hash", hash);
    put_text(json, "name", comm->name);
    put_number(json, "size", comm->nranks);
    put_number(json, "ranks_count", put_ranks(json, comm, true));
    put_number(json, "missing_ranks_count", put_ranks(json, comm, false));
    close_bracket(json, '}');
}

static void put_worker(struct json *json, const struct weft_findings *findings, size_t index)
{
    const struct weft_job_worker *worker = findings->job->workers[index];
    const struct weft_pace *pace = &findings->paces[index];

    open_bracket(json, NULL, '{');
    put_identity(json, worker);
    put_bool(json, "answers", worker->process->has_answered);
    put_number(json, "span_ms", pace->span_ms);
    put_number(json, "waited_ms", pace->waited_ms);
    put_number(json, "awaited_ms", pace->awaited_ms);
    put_number(json, "link_bytes_per_s", (int64_t)findings->link_speeds[index].own);
    put_number(json, "peers_link_bytes_per_s", (int64_t)findings->link_speeds[index].usual);
    close_bracket(json, '}');
}

static void put_job(struct json *json, const struct weft_findings *findings)
{
    const struct weft_job *job = findings->job;
    char text[WEFT_TIMESTAMP_BYTES];
    int comms = 0;

    open_bracket(json, NULL, '{');
    put_text(json, "weft_version", WEFT_VERSION);
    put_text(json, "timestamp",
             weft_timestamp_format("%F %T", (struct timespec){time(NULL), 0}, text));
    open_bracket(json, "findings", '[');
    weft_findings_visit(findings, put_finding, json);
    close_bracket(json, ']');
    open_bracket(json, "processes", '[');
    for (size_t i = 0; i < job->worker_count; i++)
        put_worker(json, findings, i);
    close_bracket(json, ']');
    open_bracket(json, "communicators", '[');
    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next, comms++)
        put_comm(json, comm);
    close_bracket(json, ']');
    put_number(json, "communicators_count", comms);
    close_bracket(json, '}');
}

void weft_status_write_json(FILE *out, const struct weft_findings *findings)
{
    struct json json = {.out = out, .decoder = iconv_open("WCHAR_T", "UTF-8"), .is_first = true};

    if (json.decoder == (iconv_t)-1) {
        fputs("ERROR: out of memory\n", out);
        return;
    }
    put_job(&json, findings);
    fputc('\n', out);
    iconv_close(json.decoder);
}
