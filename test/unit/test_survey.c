/*
 * Surveys of simulated processes. The builder's `job` is the truth, from which the processes
 * answer. Answers that are due at one tick arrive in a seeded order.
 */
#include "jobs.h"
#include "monitor/survey/survey.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ANSWERS (4 * MOST_WORKERS)
#define MOST_TICKS 200

/* An answer on its way. A report comes in a message for each rank, and these keep their order. */
struct answer {
    struct weft_route route;
    int process;
    const struct weft_job_member *next; /* the rank that the next message reports */
    uint32_t due;
};

static struct simulation {
    struct weft_survey survey;
    unsigned seed;
    uint32_t now, delay_ticks;
    bool repeats; /* every answer comes again, a few ticks later */
    struct {
        bool is_stopped;
        weft_exit_reason exit_reason;
        uint64_t has_left; /* the fingerprint of a communicator that it has destroyed, or 0 */
        uint32_t extra_ticks;
        int questions;
    } processes[MOST_WORKERS];
    int asker;
    struct answer *answers[MOST_ANSWERS];
    size_t answer_count;
} sim;

static int process_at(uint64_t fingerprint, int rank)
{
    const struct weft_job_rank *found = weft_job_find_rank(&job, fingerprint, rank);

    assert_non_null(found);
    return (int)found->worker->process->id - 1;
}

/* Returns the process at the route's end. Each hop must start at a running one, where the last
 * ended. */
static int walk(const struct weft_route *route)
{
    int process = sim.asker;

    assert_in_range(route->hop_count, 1, WEFT_MOST_HOPS);
    for (size_t i = 0; i < route->hop_count; i++) {
        assert_false(sim.processes[process].is_stopped);
        assert_int_equal(process_at(route->hops[i].fingerprint, route->hops[i].from), process);
        process = process_at(route->hops[i].fingerprint, route->hops[i].to);
    }
    return process;
}

static bool has_left(const struct answer *answer)
{
    return answer->route.hops[answer->route.hop_count - 1].fingerprint ==
           sim.processes[answer->process].has_left;
}

/* Delivers the answer's next message. Returns whether that was its last. */
static bool deliver(struct answer *answer)
{
    static struct weft_msg body;
    struct weft_identity identity = identity_of(answer->process);

    body.length = 0;
    weft_identity_write(&identity, &body);
    if (answer->route.kind == WEFT_SURVEY_NAME) {
        weft_msg_put(&body,
                     has_left(answer) ? WEFT_DESTROYED : sim.processes[answer->process].exit_reason,
                     1);
    } else {
        if (answer->next->report.fingerprint != sim.processes[answer->process].has_left)
            weft_rank_report_write(&answer->next->report, &body);
        answer->next = answer->next->next;
        answer->route.kind = answer->next ? WEFT_SURVEY_REPORT : WEFT_SURVEY_LAST_REPORT;
    }
    weft_survey_receive(&sim.survey, &answer->route,
                        &(struct weft_msg_reader){body.bytes, body.length, false});
    return answer->route.kind != WEFT_SURVEY_REPORT;
}

static void post(struct answer answer, uint32_t ticks)
{
    struct answer *copy = malloc(sizeof *copy);

    assert_non_null(copy);
    assert_true(sim.answer_count < MOST_ANSWERS);
    answer.due = sim.now + ticks;
    *copy = answer;
    sim.answers[sim.answer_count++] = copy;
}

static void take_question(void *context, const struct weft_route *route)
{
    struct answer answer = {.route = *route, .process = walk(route)};
    bool is_who = route->kind == WEFT_SURVEY_WHO;
    uint32_t ticks = sim.delay_ticks + (is_who ? 0 : sim.processes[answer.process].extra_ticks);

    (void)context;
    assert_int_equal(route->survey, sim.survey.id);
    assert_int_equal(route->position, 0);
    answer.route.kind = is_who ? WEFT_SURVEY_NAME : WEFT_SURVEY_REPORT;
    answer.next = worker_at(answer.process)->members;
    sim.processes[answer.process].questions += !is_who;
    if (!is_who && (sim.processes[answer.process].is_stopped || has_left(&answer)))
        return;
    if (weft_route_has_arrived(route))
        deliver(&answer);
    else
        post(answer, ticks);
    if (sim.repeats)
        post(answer, ticks + (uint32_t)rand_r(&sim.seed) % 4);
}

/* Delivers one message of those that are due. False if there is none. */
static bool deliver_any(void)
{
    size_t start = (size_t)rand_r(&sim.seed);

    for (size_t i = 0; i < sim.answer_count; i++) {
        struct answer **answer = &sim.answers[(start + i) % sim.answer_count];

        if ((*answer)->due > sim.now)
            continue;
        if (deliver(*answer)) {
            free(*answer);
            *answer = sim.answers[--sim.answer_count];
        }
        return true;
    }
    return false;
}

/* Runs a survey to its end, and then delivers what is still on its way. */
static void survey_from(int asker)
{
    struct weft_identity identity = identity_of(asker);

    sim.asker = asker;
    sim.survey = (struct weft_survey){
        .id = 42, .patience_ticks = WEFT_SURVEY_PATIENCE_TICKS, .send = take_question};
    for (const struct weft_job_member *own = worker_at(asker)->members; own; own = own->next)
        weft_job_add_rank(&sim.survey.job, &identity, &own->report);
    while (!sim.survey.is_done || sim.answer_count > 0) {
        weft_survey_tick(&sim.survey);
        assert_true(++sim.now < MOST_TICKS);
        while (deliver_any())
            continue;
    }
}

static int clear_simulation(void **state)
{
    while (sim.answer_count > 0)
        free(sim.answers[--sim.answer_count]);
    weft_job_free(&sim.survey.job);
    memset(&sim, 0, sizeof sim);
    return clear_job(state);
}

static void check_rank(const struct weft_job_comm *comm, int number)
{
    const struct weft_job_rank *rank =
        weft_job_find_rank(&sim.survey.job, comm->fingerprint, number);
    int process = process_at(comm->fingerprint, number);

    assert_non_null(rank);
    assert_ptr_equal(rank->worker, sim.survey.job.workers[process]);
    assert_int_equal(rank->member == NULL, sim.processes[process].is_stopped);
}

/* Every process is known once and in order, with all its ranks. Those that run have answered. */
static void check_survey(void)
{
    assert_int_equal(sim.survey.job.worker_count, job.worker_count);
    for (int i = 0; i < (int)job.worker_count; i++) {
        const struct weft_job_process *process = sim.survey.job.workers[i]->process;
        struct weft_route route = weft_survey_route_to(&sim.survey, process);

        assert_int_equal(process->id, identity_of(i).process);
        assert_int_equal(process->has_answered, !sim.processes[i].is_stopped);
        assert_int_equal(process->exit_reason, sim.processes[i].exit_reason);
        assert_int_equal(route.hop_count, weft_survey_depth_of(process));
        if (process->has_answered && i != sim.asker)
            assert_int_equal(walk(&route), i);
    }
    for (const struct weft_job_comm *comm = job.comms; comm; comm = comm->next)
        for (int rank = 0; rank < comm->nranks; rank++)
            check_rank(comm, rank);
}

/* A grid of 4 by 6 processes, with no communicator that has them all. */
static void start_grid(unsigned seed)
{
    clear_simulation(NULL);
    sim.seed = seed;
    sim.delay_ticks = seed % 3;
    add_rows("tensor", 4, 24);
    add_columns("data", 4, 24);
}

static void a_process_alone_is_done_at_once(void **state)
{
    (void)state;
    add_comm("world", 1, 0, 1);
    survey_from(0);
    check_survey();
    assert_int_equal(sim.survey.ticks, 1);
}

static void every_process_is_found_through_overlapping_communicators(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 48; seed++) {
        start_grid(seed);
        survey_from((int)seed % 24);
        check_survey();
        assert_true(sim.delay_ticks > 0 || sim.survey.ticks == 1);
    }
}

static void stopped_processes_are_named_and_hide_no_other(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 200; seed++) {
        start_grid(seed);
        for (int count = 0; count < 3; count++)
            sim.processes[1 + rand_r(&sim.seed) % 23].is_stopped = true;
        survey_from(0);
        check_survey();
        assert_in_range(sim.survey.ticks, WEFT_SURVEY_PATIENCE_TICKS,
                        3 * WEFT_SURVEY_PATIENCE_TICKS);
    }
}

static void a_process_that_is_known_to_have_gone_is_not_waited_for(void **state)
{
    (void)state;
    start_grid(0);
    sim.processes[9].is_stopped = true;
    sim.processes[9].exit_reason = WEFT_VANISHED;
    survey_from(0);
    check_survey();
    assert_true(sim.survey.ticks < WEFT_SURVEY_PATIENCE_TICKS);
}

static void thousands_of_ranks_are_asked_once_each_in_a_few_ticks(void **state)
{
    (void)state;
    add_comm("world", MOST_WORKERS, 0, 1);
    add_rows("tensor", 8, MOST_WORKERS);
    add_columns("data", 8, MOST_WORKERS);
    sim.delay_ticks = 1;
    survey_from(1234);
    check_survey();
    assert_in_range(sim.survey.ticks, 1, 4);
    for (int process = 0; process < MOST_WORKERS; process++)
        assert_int_equal(sim.processes[process].questions, process != sim.asker);
}

/* For some of these, the survey's patience runs out before it gets past the stopped ranks. */
static void a_rank_that_is_asked_late_still_has_time_to_answer(void **state)
{
    for (int running = 1; running < 90; running++) {
        clear_simulation(state);
        add_comm("world", 90, 0, 1);
        for (int process = 1; process < 90; process++)
            sim.processes[process].is_stopped = process != running;
        sim.processes[running].extra_ticks = 3;
        survey_from(0);
        check_survey();
    }
}

static void a_block_of_stopped_processes_costs_no_time(void **state)
{
    (void)state;
    add_comm("world", MOST_WORKERS, 0, 1);
    for (int process = 0; process < MOST_WORKERS / 2; process++)
        sim.processes[process].is_stopped = true;
    survey_from(MOST_WORKERS - 1);
    check_survey();
    assert_in_range(sim.survey.ticks, 1, WEFT_SURVEY_PATIENCE_TICKS + 1);
}

static void a_process_that_is_cut_off_asks_only_some_of_the_rest(void **state)
{
    (void)state;
    add_comm("world", MOST_WORKERS, 0, 1);
    for (int process = 1; process < MOST_WORKERS; process++)
        sim.processes[process].is_stopped = true;
    survey_from(0);
    assert_int_equal(sim.survey.job.worker_count, 1 + 6 * 16);
    assert_in_range(sim.survey.ticks, 1, 2 * WEFT_SURVEY_PATIENCE_TICKS);
}

static void duplicates_of_the_world_cost_no_further_questions(void **state)
{
    (void)state;
    for (int copy = 0; copy < 100; copy++)
        add_comm("world", 64, 0, 1);
    sim.processes[40].is_stopped = true;
    survey_from(0);
    check_survey();
    assert_in_range(sim.survey.ticks, 1, WEFT_SURVEY_PATIENCE_TICKS + 1);
    /* The stopped one may be asked again before its name has come. */
    for (int process = 1; process < 64; process++)
        assert_in_range(sim.processes[process].questions, 1, 1 + (process == 40));
}

static void a_process_that_has_left_one_communicator_is_asked_in_another(void **state)
{
    (void)state;
    sim.processes[2].has_left = add_comm("world", 4, 0, 1)->fingerprint;
    add_rows("pair", 2, 4);
    survey_from(0);
    assert_true(sim.survey.job.workers[2]->process->has_answered);
    assert_int_equal(sim.survey.job.workers[2]->process->exit_reason, WEFT_PRESENT);
}

static void a_large_job_whose_first_answers_are_slow_is_found_whole(void **state)
{
    (void)state;
    add_comm("world", 300, 0, 1);
    for (int process = 0; process < 300; process++)
        sim.processes[process].extra_ticks = 7;
    survey_from(0);
    check_survey();
}

static void repeated_and_slow_answers_do_no_harm(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 200; seed++) {
        start_grid(seed);
        sim.repeats = true;
        for (int process = 0; process < 24; process++)
            sim.processes[process].extra_ticks = (uint32_t)rand_r(&sim.seed) % 6;
        sim.processes[1 + seed % 23].is_stopped = seed % 2;
        survey_from(0);
        check_survey();
    }
}

static void an_answer_after_the_end_changes_nothing(void **state)
{
    (void)state;
    add_comm("world", 3, 0, 1);
    sim.processes[2].extra_ticks = 2 * WEFT_SURVEY_PATIENCE_TICKS;
    survey_from(0);
    assert_true(sim.survey.ticks < sim.now);
    sim.processes[2].is_stopped = true;
    check_survey();
}

static void an_answer_that_was_not_asked_for_is_ignored(void **state)
{
    static const struct weft_hop hops[] = {{1, 0, 1}, {1, 0, 2}, {2, 0, 1}};
    struct weft_identity identity = identity_of(0);
    struct weft_job_comm *world = add_comm("world", 2, 0, 1);

    (void)state;
    weft_job_add_rank(&sim.survey.job, &identity, report_at(world, 0));
    for (size_t i = 0; i < COUNT(hops); i++)
        deliver(&(struct answer){.route = {.hop_count = 1, .hops = {hops[i]}},
                                 .process = 1,
                                 .next = world->ranks[1].member});
    assert_int_equal(sim.survey.job.worker_count, 1);
}

static void a_process_keeps_the_route_by_which_it_first_answered(void **state)
{
    struct weft_identity identity = identity_of(0);
    struct weft_job_comm *world = add_comm("world", 2, 0, 1);

    (void)state;
    sim.survey.send = take_question;
    weft_job_add_rank(&sim.survey.job, &identity, report_at(world, 0));
    weft_survey_tick(&sim.survey);
    deliver(&(struct answer){.route = sim.answers[0]->route, .next = world->ranks[0].member});
    assert_null(sim.survey.job.workers[0]->process->reached_at);
}

static void a_line_of_pairs_is_followed_as_far_as_a_route_goes(void **state)
{
    (void)state;
    for (int first = 0; first < WEFT_MOST_HOPS + 10; first++)
        add_comm("pair", 2, first, 1);
    survey_from(0);
    assert_int_equal(sim.survey.job.worker_count, WEFT_MOST_HOPS + 1);
    assert_int_equal(weft_survey_depth_of(sim.survey.job.workers[WEFT_MOST_HOPS]->process),
                     WEFT_MOST_HOPS);
}

#define survey_test(test) cmocka_unit_test_teardown(test, clear_simulation)

int main(void)
{
    const struct CMUnitTest tests[] = {
        survey_test(a_process_alone_is_done_at_once),
        survey_test(every_process_is_found_through_overlapping_communicators),
        survey_test(stopped_processes_are_named_and_hide_no_other),
        survey_test(a_process_that_is_known_to_have_gone_is_not_waited_for),
        survey_test(thousands_of_ranks_are_asked_once_each_in_a_few_ticks),
        survey_test(a_rank_that_is_asked_late_still_has_time_to_answer),
        survey_test(a_block_of_stopped_processes_costs_no_time),
        survey_test(a_process_that_is_cut_off_asks_only_some_of_the_rest),
        survey_test(duplicates_of_the_world_cost_no_further_questions),
        survey_test(a_process_that_has_left_one_communicator_is_asked_in_another),
        survey_test(a_large_job_whose_first_answers_are_slow_is_found_whole),
        survey_test(repeated_and_slow_answers_do_no_harm),
        survey_test(an_answer_after_the_end_changes_nothing),
        survey_test(an_answer_that_was_not_asked_for_is_ignored),
        survey_test(a_process_keeps_the_route_by_which_it_first_answered),
        survey_test(a_line_of_pairs_is_followed_as_far_as_a_route_goes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
