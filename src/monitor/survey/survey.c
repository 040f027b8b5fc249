#include "monitor/survey/survey.h"

#include "base/sizes.h"

/* A process that has answered passes the question on to this many ranks of a communicator. */
#define FAN_OUT 16

/* After this many ticks without any answer, the survey stops expecting those that it lacks. */
#define EXPECT_TICKS 2

/* After this many rounds in a communicator, no more of it is asked until a rank has answered. */
#define MOST_SILENT_ROUNDS 6

/* A prime above any number of ranks. */
#define STRIDE 2654435761U

/* A rank that is asked late in a survey still gets all the patience but for this. */
#define LATE_RANK_TICKS 5

size_t weft_survey_depth_of(const struct weft_job_process *process)
{
    size_t depth = 0;

    for (; process->reached_at; process = process->reached_at->relay->worker->process)
        depth++;
    return depth;
}

static struct weft_route route_to_rank(const struct weft_survey *survey, weft_survey_kind kind,
                                       const struct weft_job_rank *rank)
{
    struct weft_route route = {.kind = kind, .survey = survey->id};

    route.hop_count = rank ? weft_survey_depth_of(rank->relay->worker->process) + 1 : 0;
    for (size_t hop = route.hop_count; rank; rank = rank->relay->worker->process->reached_at) {
        const struct weft_job_comm *comm = rank->relay->comm;

        route.hops[--hop] = (struct weft_hop){comm->fingerprint, (uint16_t)rank->relay->report.rank,
                                              (uint16_t)(rank - comm->ranks)};
    }
    return route;
}

struct weft_route weft_survey_route_to(const struct weft_survey *survey,
                                       const struct weft_job_process *process)
{
    return route_to_rank(survey, WEFT_SURVEY_CAUSE, process->reached_at);
}

static void send_to(struct weft_survey *survey, weft_survey_kind kind,
                    const struct weft_job_rank *rank)
{
    struct weft_route route = route_to_rank(survey, kind, rank);

    survey->send(survey->context, &route);
}

/*
 * Ranks are asked in a scattered order that differs between surveys. So a block of dead hosts holds
 * no survey up, and surveys that run at once do not all start with the same ranks.
 */
static struct weft_job_rank *next_rank(const struct weft_survey *survey, struct weft_job_comm *comm)
{
    uint64_t at = (survey->id >> 32) + (uint64_t)comm->next_to_ask * STRIDE;

    return &comm->ranks[at % (uint64_t)comm->nranks];
}

static bool has_unasked(const struct weft_survey *survey, struct weft_job_comm *comm)
{
    while (comm->next_to_ask < comm->nranks && next_rank(survey, comm)->member)
        comm->next_to_ask++;
    return comm->next_to_ask < comm->nranks;
}

/*
 * A silent process would be asked again in each of its communicators, and each time cost a
 * connection and a wait. So once any rank is overdue, a rank is first named by its relay.
 */
static void ask_through(struct weft_survey *survey, const struct weft_job_member *relay)
{
    struct weft_job_comm *comm = relay->comm;
    bool is_in_reach = weft_survey_depth_of(relay->worker->process) < WEFT_MOST_HOPS;

    for (int asked = 0; asked < FAN_OUT && has_unasked(survey, comm); asked++) {
        struct weft_job_rank *rank = next_rank(survey, comm);

        comm->next_to_ask++;
        if (!is_in_reach)
            continue;
        rank->relay = relay;
        rank->asked_at = survey->ticks;
        rank->is_expected = true;
        rank->needs_name = survey->has_overdue;
        survey->expected++;
        send_to(survey, rank->needs_name ? WEFT_SURVEY_WHO : WEFT_SURVEY_ASK, rank);
    }
}

static const struct weft_job_member *nearest_member(const struct weft_job_comm *comm)
{
    const struct weft_job_member *nearest = NULL;

    for (const struct weft_job_rank *rank = comm->ranks; rank < comm->ranks + comm->nranks; rank++)
        if (rank->member && (!nearest || weft_survey_depth_of(rank->worker->process) <
                                             weft_survey_depth_of(nearest->worker->process)))
            nearest = rank->member;
    return nearest;
}

static bool needs_round(const struct weft_survey *survey, struct weft_job_comm *comm)
{
    return comm->silent_rounds < MOST_SILENT_ROUNDS && has_unasked(survey, comm);
}

/*
 * Starts a round in the largest communicators that have unasked ranks, but in only one for each
 * relay. The answers usually cover all the smaller ones, and any duplicates, so that most processes
 * are asked only once. Returns false if there are none.
 */
static bool ask_in_largest(struct weft_survey *survey)
{
    int largest = 0;

    survey->round++;
    for (struct weft_job_comm *comm = survey->job.comms; comm; comm = comm->next)
        if (needs_round(survey, comm))
            largest = (int)weft_max(largest, comm->nranks);
    for (struct weft_job_comm *comm = survey->job.comms; comm; comm = comm->next) {
        if (comm->nranks != largest || !needs_round(survey, comm))
            continue;
        const struct weft_job_member *relay = nearest_member(comm);

        if (!relay) {
            comm->next_to_ask = comm->nranks;
        } else if (relay->worker->round != survey->round) {
            size_t expected = survey->expected;

            relay->worker->round = survey->round;
            comm->is_being_asked = true;
            ask_through(survey, relay);
            comm->silent_rounds += survey->expected > expected;
        }
    }
    return largest > 0;
}

static void stop_expecting(struct weft_survey *survey, struct weft_job_rank *rank)
{
    survey->expected -= rank->is_expected;
    rank->is_expected = false;
}

/* Whether it is worth waiting any longer for the answer of a rank that has been asked. */
static bool may_yet_answer(const struct weft_survey *survey, const struct weft_job_rank *rank)
{
    const struct weft_job_process *process = rank->worker ? rank->worker->process : NULL;

    if (process && !process->is_answering && (process->has_answered || rank->is_unreachable))
        return false;
    return survey->ticks - survey->answered_at < survey->patience_ticks ||
           survey->ticks - rank->asked_at + LATE_RANK_TICKS < survey->patience_ticks;
}

/*
 * Once no rank is expected, asks further ones, or else sees whether the survey is done. It does
 * nothing for a name that comes back from within a send, since the sender goes on to call it.
 */
static void proceed(struct weft_survey *survey)
{
    if (survey->is_proceeding)
        return;
    survey->is_proceeding = true;
    while (survey->expected == 0 && ask_in_largest(survey))
        continue;
    survey->is_proceeding = false;
    if (survey->expected > 0)
        return;
    for (const struct weft_job_comm *comm = survey->job.comms; comm; comm = comm->next)
        for (const struct weft_job_rank *rank = comm->ranks; rank < comm->ranks + comm->nranks;
             rank++)
            if (rank->relay && may_yet_answer(survey, rank))
                return;
    weft_job_sort(&survey->job);
    survey->is_done = true;
}

/* Has the relays of overdue ranks say who those are, since only peers can name a silent process. */
static void name_overdue_ranks(struct weft_survey *survey)
{
    for (struct weft_job_comm *comm = survey->job.comms; comm; comm = comm->next)
        for (struct weft_job_rank *rank = comm->ranks; rank < comm->ranks + comm->nranks; rank++) {
            if (!rank->is_expected)
                continue;
            stop_expecting(survey, rank);
            survey->has_overdue |= !rank->member;
            if (!rank->member && !rank->needs_name)
                send_to(survey, WEFT_SURVEY_WHO, rank);
        }
}

void weft_survey_tick(struct weft_survey *survey)
{
    if (survey->is_done)
        return;
    survey->is_proceeding = true;
    if (++survey->ticks - survey->answered_at >= EXPECT_TICKS)
        name_overdue_ranks(survey);
    survey->is_proceeding = false;
    proceed(survey);
}

static void take_name(struct weft_survey *survey, struct weft_job_rank *rank,
                      const struct weft_identity *identity, struct weft_msg_reader *reader)
{
    weft_exit_reason exit_reason = (weft_exit_reason)weft_msg_get(reader, 1, WEFT_UNREACHABLE);

    if (reader->damaged)
        return;
    if (!rank->member)
        rank->worker = weft_job_add_process(&survey->job, identity);
    struct weft_job_process *process = rank->worker ? rank->worker->process : NULL;

    if (!process)
        return;
    /* A process that has left this communicator may well answer in another. */
    rank->is_unreachable =
        exit_reason != WEFT_PRESENT && exit_reason != WEFT_REVOKED && exit_reason != WEFT_FAILED;
    if (!rank->needs_name || !process->is_asked)
        process->exit_reason =
            rank->is_unreachable && !process->has_answered ? exit_reason : WEFT_PRESENT;
    bool is_new = !rank->is_unreachable && !process->is_asked && !process->has_answered;

    process->is_asked |= !rank->is_unreachable;
    if (!rank->needs_name)
        return;
    rank->needs_name = false;
    rank->asked_at = is_new ? survey->ticks : 0;
    if (is_new)
        send_to(survey, WEFT_SURVEY_ASK, rank);
    else
        stop_expecting(survey, rank);
}

/* Returns the process if it has answered, and else NULL. */
static struct weft_job_process *take_reports(struct weft_survey *survey,
                                             const struct weft_job_rank *rank,
                                             const struct weft_identity *identity,
                                             struct weft_msg_reader *reader)
{
    struct weft_job_worker *worker = weft_job_add_process(&survey->job, identity);
    struct weft_rank_report report;

    if (!worker)
        return NULL;
    /* The relay has answered before this process, so following relays always leads back to us. */
    if (!worker->process->has_answered) {
        worker->process->reached_at = rank;
        worker->process->exit_reason = WEFT_PRESENT;
        worker->process->is_answering = true;
        survey->answered_at = survey->ticks;
    }
    while (reader->left > 0 && weft_rank_report_read(reader, &report))
        weft_job_add_rank(&survey->job, identity, &report);
    return worker->process->has_answered ? worker->process : NULL;
}

void weft_survey_receive(struct weft_survey *survey, const struct weft_route *route,
                         struct weft_msg_reader *reader)
{
    const struct weft_hop *last = &route->hops[route->hop_count - 1];
    struct weft_job_rank *rank = weft_job_find_rank(&survey->job, last->fingerprint, last->to);
    struct weft_identity identity = weft_identity_read(reader);

    if (survey->is_done || reader->damaged || !rank || !rank->relay)
        return;
    if (route->kind == WEFT_SURVEY_NAME) {
        take_name(survey, rank, &identity, reader);
        proceed(survey);
        return;
    }
    struct weft_job_process *process = take_reports(survey, rank, &identity, reader);

    if (!process || route->kind != WEFT_SURVEY_LAST_REPORT)
        return;
    process->is_answering = false;
    stop_expecting(survey, rank);
    rank->relay->comm->silent_rounds = 0;
    survey->is_proceeding = true;
    for (const struct weft_job_worker *worker = process->workers;
         worker && process->reached_at == rank; worker = worker->next_in_process)
        for (const struct weft_job_member *member = worker->members; member; member = member->next)
            if (member->comm->is_being_asked)
                ask_through(survey, member);
    survey->is_proceeding = false;
    proceed(survey);
}
