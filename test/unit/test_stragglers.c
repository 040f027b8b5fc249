/* Which workers are named as slow, from how long each has waited. */
#include "jobs.h"

#include <stdlib.h>

#define NOBODY (-1)

static void set_waits(const char *name, int worker, int ms_per_period)
{
    struct weft_rank_report *report = &member_in(name, worker)->report;

    report->has_collectives = !report->has_p2p_ops;
    report->periods = WEFT_PERIODS;
    for (int period = 0; period < WEFT_PERIODS; period++)
        report->waited_ms[period] = (uint16_t)ms_per_period;
}

/* A worker that is busy for `work` of each `step` waits for the rest of it. */
static int waits_for(int work, int step)
{
    return WEFT_PERIOD_MS - WEFT_PERIOD_MS * work / step;
}

/* In each step, every worker takes 100 units and `slow` takes more. A collective takes 10. */
static void add_world(int count, int slow, int percent)
{
    add_comm("world", count, 0, 1);
    for (int worker = 0; worker < count; worker++)
        set_waits("world", worker, waits_for(100 + (worker == slow) * percent, 110 + percent));
}

static const struct weft_pace *pace_of(int worker)
{
    return &findings.paces[worker_at(worker)->index];
}

/* Periods are whole milliseconds, so the percentage may come out one lower. */
static void assert_straggler(int slow, int percent)
{
    examine_job();
    for (int worker = 0; worker < (int)job.worker_count; worker++)
        if (worker != slow && pace_of(worker)->percent_slower != 0)
            fail_msg("worker %d is called %d%% slower", worker, pace_of(worker)->percent_slower);
    if (slow != NOBODY)
        assert_in_range(pace_of(slow)->percent_slower, percent - 1, percent);
}

static void a_worker_that_is_a_tenth_slower_is_named_alone(void **state)
{
    static const int counts[] = {2, 3, 8, 1024};

    for (size_t i = 0; i < COUNT(counts); i++) {
        clear_job(state);
        add_world(counts[i], counts[i] / 2, 10);
        assert_straggler(counts[i] / 2, 10);
    }
    assert_int_equal(pace_of(512)->span_ms, 20000);
    assert_int_equal(pace_of(512)->waited_ms, 4 * 417);
    assert_int_equal(pace_of(512)->awaited_ms, 4 * 417);
    assert_int_equal(pace_of(0)->waited_ms, 4 * 834);
    assert_int_equal(pace_of(0)->awaited_ms, 0);
}

static void a_healthy_job_names_nobody(void **state)
{
    for (int percent = 0; percent < 5; percent++) {
        clear_job(state);
        add_world(8, 3, percent);
        assert_straggler(NOBODY, 0);
    }
}

static void twice_as_much_of_very_little_work_names_nobody(void **state)
{
    (void)state;
    add_comm("world", 4, 0, 1);
    for (int worker = 0; worker < 4; worker++)
        set_waits("world", worker, waits_for(worker == 1 ? 2 : 1, 100));
    assert_straggler(NOBODY, 0);
}

/* The rest of worker 5's row waits for it there, and so comes late to the columns. */
static void those_who_come_late_by_waiting_for_the_straggler_are_not_named(void **state)
{
    (void)state;
    add_rows("tensor", 4, 16);
    add_columns("data", 4, 16);
    for (int worker = 0; worker < 16; worker++) {
        bool shares_row = worker / 4 == 1;

        set_waits("tensor", worker, shares_row && worker != 5 ? waits_for(100, 110) : 0);
        set_waits("data", worker, shares_row ? 0 : waits_for(100, 110));
    }
    assert_straggler(5, 10);
}

/* Four pipelines of four stages. Each goes at the pace of the slowest worker of all. */
static void add_pipelines(int slow)
{
    static const int work[] = {60, 80, 70, 100};

    add_rows("pipeline", 4, 16);
    add_columns("data", 4, 16);
    for (int worker = 0; worker < 16; worker++) {
        int own = work[worker % 4] * (worker == slow ? 110 : 100) / 100;

        member_in("pipeline", worker)->report.has_p2p_ops = true;
        set_waits("pipeline", worker, waits_for(own, 120) - 100);
        set_waits("data", worker, 100);
    }
}

static void pipeline_stages_with_unequal_work_name_nobody(void **state)
{
    (void)state;
    add_pipelines(NOBODY);
    assert_straggler(NOBODY, 0);
}

static void a_worker_that_is_slower_than_its_stage_is_named(void **state)
{
    (void)state;
    add_pipelines(7);
    assert_straggler(7, 10);
}

/* Four replicas of six stages, of which the third has the most work. */
static void stages_that_are_joined_in_pairs_are_told_apart(void **state)
{
    (void)state;
    add_columns("data", 6, 24);
    for (int worker = 0; worker < 24; worker++) {
        set_waits("data", worker, waits_for(worker % 6 == 2 ? 130 : worker == 9 ? 120 : 100, 130));
        if (worker % 6 < 5)
            report_at(add_comm("pair", 2, worker, 1), 0)->has_p2p_ops = true;
    }
    add_comm("world", 24, 0, 1);
    for (int worker = 0; worker < 24; worker++)
        set_waits("world", worker, 0);
    assert_straggler(9, 20);
}

static void a_worker_alone_in_its_stage_is_held_against_the_other_stages(void **state)
{
    struct weft_job_comm *pipeline = add_comm("pipeline", 4, 0, 1);

    (void)state;
    for (int stage = 0; stage < 4; stage++) {
        report_at(pipeline, stage)->has_p2p_ops = true;
        set_waits("pipeline", stage, waits_for(stage == 2 ? 125 : 100, 125));
    }
    assert_straggler(2, 25);
}

static void a_pause_names_nobody_unless_it_shows_in_three_periods(void **state)
{
    (void)state;
    add_comm("world", 8, 0, 1);
    for (int worker = 0; worker < 8; worker++)
        set_waits("world", worker, 0);
    for (int period = 0; period < 3; period++) {
        for (int worker = 1; worker < 8; worker++)
            member_in("world", worker)->report.waited_ms[period] = 4000;
        assert_straggler(period < 2 ? NOBODY : 0, 150);
    }
}

static void a_job_that_is_new_or_idle_names_nobody(void **state)
{
    (void)state;
    add_world(4, 1, 50);
    for (int worker = 0; worker < 4; worker++)
        member_in("world", worker)->report.periods = 2;
    assert_straggler(NOBODY, 0);
    assert_int_equal(pace_of(1)->span_ms, 10000);
    for (int worker = 0; worker < 4; worker++) {
        member_in("world", worker)->report.periods = WEFT_PERIODS;
        member_in("world", worker)->report.has_collectives = false;
    }
    assert_straggler(NOBODY, 0);
    assert_int_equal(pace_of(1)->span_ms, 0);
}

/* Replaces each worker's waits by what a sample every 100 ms would show of them. */
static void sample_waits(unsigned seed)
{
    for (size_t i = 0; i < job.worker_count; i++)
        for (int period = 0; period < WEFT_PERIODS; period++) {
            uint16_t *waited = &job.workers[i]->members->report.waited_ms[period];
            int hits = 0;

            for (int sample = 0; sample < WEFT_PERIOD_MS / 100; sample++)
                hits += rand_r(&seed) % WEFT_PERIOD_MS < *waited;
            *waited = (uint16_t)(100 * hits);
        }
}

static int count_named_by_noise(int count, int waited_ms, unsigned seed)
{
    int named = 0;

    clear_job(NULL);
    placement.has_gpus = true;
    add_comm("world", count, 0, 1);
    for (int worker = 0; worker < count; worker++)
        set_waits("world", worker, waited_ms);
    sample_waits(seed);
    examine_job();
    for (int worker = 0; worker < count; worker++)
        named += pace_of(worker)->percent_slower != 0;
    return named;
}

static void the_noise_of_sampling_gpus_names_nobody(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 20; seed++)
        assert_int_equal(count_named_by_noise(64, 200 * (int)seed, seed), 0);
}

static void the_noise_of_thousands_of_gpus_names_nobody(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 20; seed++)
        assert_int_equal(count_named_by_noise(MOST_WORKERS, 500, seed), 0);
}

static void a_much_slower_gpu_shows_through_the_noise(void **state)
{
    (void)state;
    placement.has_gpus = true;
    add_world(8, 3, 50);
    sample_waits(1);
    examine_job();
    for (int worker = 0; worker < 8; worker++)
        assert_in_range(pace_of(worker)->percent_slower, worker == 3 ? 30 : 0,
                        worker == 3 ? 70 : 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        job_test(a_worker_that_is_a_tenth_slower_is_named_alone),
        job_test(a_healthy_job_names_nobody),
        job_test(twice_as_much_of_very_little_work_names_nobody),
        job_test(those_who_come_late_by_waiting_for_the_straggler_are_not_named),
        job_test(pipeline_stages_with_unequal_work_name_nobody),
        job_test(a_worker_that_is_slower_than_its_stage_is_named),
        job_test(stages_that_are_joined_in_pairs_are_told_apart),
        job_test(a_worker_alone_in_its_stage_is_held_against_the_other_stages),
        job_test(a_pause_names_nobody_unless_it_shows_in_three_periods),
        job_test(a_job_that_is_new_or_idle_names_nobody),
        job_test(the_noise_of_sampling_gpus_names_nobody),
        job_test(the_noise_of_thousands_of_gpus_names_nobody),
        job_test(a_much_slower_gpu_shows_through_the_noise),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
