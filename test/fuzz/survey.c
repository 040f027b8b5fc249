/* The answers to a survey, and the findings and status that are made from them. */
#include "fuzz.h"

#include "monitor/survey/status_output.h"
#include "monitor/survey/survey.h"

#include <stdlib.h>
#include <string.h>

/* Small numbers make reports meet in the same processes and communicators. */
#define PROCESSES 16
#define COMMS 8

/* A few bytes can claim thousands of ranks. A job with more than this gets no further input. */
#define MOST_RANKS 256

#define KEPT_QUESTIONS 32

static struct weft_survey survey;
static struct weft_route questions[KEPT_QUESTIONS];
static size_t question_count;

static void keep_question(void *context, const struct weft_route *route)
{
    struct weft_route *kept = &questions[question_count++ % KEPT_QUESTIONS];
    struct weft_msg message;

    (void)context;
    weft_route_write(route, &message);
    REQUIRE(weft_route_read(&(struct weft_msg_reader){message.bytes + 1, message.length - 1, false},
                            kept));
}

static struct weft_identity take_identity(struct input *input)
{
    uint8_t process = take_byte(input) % PROCESSES;

    return (struct weft_identity){
        .process = process, .job_rank = -1, .gpu = -1, .host = {(char)('a' + process / 2)}};
}

static void take_wait(struct input *input, struct weft_rank_report *report)
{
    uint8_t flags = take_byte(input);

    report->awaited_count = flags % 4;
    for (size_t i = 0; i < report->awaited_count; i++)
        report->awaited[i] = take_byte(input) % report->nranks;
    report->blocked_ms = flags & 4 ? 5000 : 200;
    report->blocked_call =
        (struct weft_blocked_call){.in_topic = flags & 8,
                                   .known = flags & 16,
                                   .number = report->collectives,
                                   .call.collective = flags & 32 ? WEFT_RECV : WEFT_ALL_REDUCE};
}

static struct weft_rank_report take_report(struct input *input)
{
    uint8_t comm = take_byte(input) % COMMS, flags = take_byte(input), counts = take_byte(input);
    struct weft_rank_report report = {.fingerprint = comm,
                                      .nranks = comm == COMMS - 1 ? 40 : 2 + comm / 2,
                                      .gpu = flags % 3 - 1,
                                      .error = flags == UINT8_MAX ? WEFT_ERR_TIMEOUT : WEFT_OK,
                                      .collectives = counts % 4,
                                      .p2p_ops = counts / 4 % 4,
                                      .has_collectives = flags & 4,
                                      .has_p2p_ops = flags & 8,
                                      .periods = flags & 16 ? 2 : WEFT_PERIODS,
                                      .sent_kib = flags & 32 ? 8192 : 0,
                                      .link_bytes_per_s = counts};

    report.rank = take_byte(input) % report.nranks;
    take_wait(input, &report);
    for (size_t period = 0; period < WEFT_PERIODS; period++)
        report.waited_ms[period] = counts / 16 * 300;
    return report;
}

/* As a monitor does, this hands the survey only what has come back to the process that asks. */
static void receive(const unsigned char *bytes, size_t count)
{
    struct weft_msg_reader reader = {bytes, count, false};
    struct weft_route route;

    if (weft_route_read(&reader, &route) && weft_route_has_arrived(&route) &&
        !weft_route_goes_out(&route))
        weft_survey_receive(&survey, &route, &reader);
}

/* Answers a question that was asked, mostly well formed, so that inputs get past the checks. */
static void answer(struct input *input, weft_survey_kind kind, bool has_damage)
{
    struct weft_route route = questions[take_byte(input) % KEPT_QUESTIONS];
    struct weft_identity identity = take_identity(input);
    struct weft_msg message;

    route.kind = kind;
    weft_route_write(&route, &message);
    weft_identity_write(&identity, &message);
    if (kind == WEFT_SURVEY_NAME)
        weft_msg_put(&message, take_byte(input) % 16, 1);
    for (int count = kind == WEFT_SURVEY_NAME ? 0 : take_byte(input) % 4; count > 0; count--) {
        struct weft_rank_report report = take_report(input);

        weft_rank_report_write(&report, &message);
    }
    if (has_damage) {
        size_t at = message.length - 1 - take_byte(input) % message.length;
        struct input piece = take_piece(input);

        take_bytes(&piece, message.bytes + at,
                   piece.size < message.length - at ? piece.size : message.length - at);
    }
    receive(message.bytes + 1, message.length - 1);
}

static void take_step(struct input *input)
{
    uint8_t step = take_byte(input);

    if (step % 8 == 7) {
        struct input piece = take_piece(input);

        receive(piece.data, piece.size);
    } else if (step % 8 == 6) {
        weft_survey_tick(&survey);
    } else {
        answer(input,
               step % 8 == 5   ? WEFT_SURVEY_NAME
               : step % 8 == 4 ? WEFT_SURVEY_REPORT
                               : WEFT_SURVEY_LAST_REPORT,
               step >= 128);
    }
}

static bool is_small(const struct weft_job *job)
{
    int ranks = 0;

    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        ranks += comm->nranks;
    return ranks <= MOST_RANKS;
}

/* Each link leads a step nearer to its culprit, and each process can be told of it. */
static void check_links(const struct weft_findings *findings)
{
    const struct weft_wait_link *links = findings->causes.links;

    for (size_t i = 0; i < survey.job.worker_count; i++) {
        const struct weft_job_worker *worker = survey.job.workers[i];

        REQUIRE(weft_survey_route_to(&survey, worker->process).hop_count <= WEFT_MOST_HOPS);
        if (!links[i].member) {
            REQUIRE(!links[i].cause || links[i].cause->culprit == worker);
            continue;
        }
        const struct weft_wait_link *next = &links[weft_wait_link_target(&links[i])->index];

        REQUIRE(next->cause == links[i].cause);
        REQUIRE(links[i].distance == (links[i].cause->culprit == worker ? 0 : next->distance + 1));
    }
}

/* The text is one line, whose strings all end, and whose outermost bracket closes last. */
static void check_json(const char *text)
{
    bool is_in_string = false;
    int depth = 0;

    do {
        REQUIRE((unsigned char)*text >= ' ');
        if (*text == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string)
            depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
        else if (*text == '\\')
            REQUIRE(*++text == '"' || *text == '\\' || *text == 'u');
        text++;
    } while (depth > 0);
    REQUIRE(strcmp(text, "\n") == 0);
}

static void write_status(const struct weft_findings *findings, bool is_verbose)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);

    REQUIRE(out);
    weft_status_write_json(out, findings);
    REQUIRE(fflush(out) == 0);
    check_json(text);
    weft_status_write_text(out, findings, is_verbose);
    REQUIRE(fclose(out) == 0 && strlen(text) == length);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    struct weft_identity identity = take_identity(&input);
    struct weft_findings findings;

    survey =
        (struct weft_survey){.patience_ticks = WEFT_SURVEY_PATIENCE_TICKS, .send = keep_question};
    memset(questions, 0, sizeof questions);
    question_count = 0;
    for (int count = 0; count < 2; count++) {
        struct weft_rank_report report = take_report(&input);

        weft_job_add_rank(&survey.job, &identity, &report);
    }
    weft_survey_tick(&survey);
    while (input.size > 0 && is_small(&survey.job))
        take_step(&input);
    for (int ticks = 0; !survey.is_done && is_small(&survey.job); ticks++) {
        REQUIRE(ticks < MOST_RANKS);
        weft_survey_tick(&survey);
    }
    REQUIRE(weft_findings_make(&survey.job, &findings));
    check_links(&findings);
    write_status(&findings, size % 2);
    weft_findings_free(&findings);
    weft_job_free(&survey.job);
    return 0;
}
