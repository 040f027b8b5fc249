/* Following a job's waits to the workers that cause them. */
#include "jobs.h"

#include <stdlib.h>

static const struct weft_wait_link *link_of(const struct weft_job_worker *worker)
{
    return &findings.causes.links[worker->index];
}

static const struct weft_cause *cause_of(int worker)
{
    return link_of(worker_at(worker))->cause;
}

static size_t count_causes(void)
{
    size_t count = 0;

    for (const struct weft_cause *cause = findings.causes.first; cause; cause = cause->next)
        count++;
    return count;
}

static const struct weft_cause *only_cause(enum weft_cause_kind kind, size_t waiters)
{
    examine_job();
    assert_int_equal(count_causes(), 1);
    assert_int_equal(findings.causes.first->kind, kind);
    assert_int_equal(findings.causes.first->waiters, waiters);
    return findings.causes.first;
}

static void a_job_without_waits_has_no_cause(void **state)
{
    (void)state;
    examine_job();
    assert_null(findings.causes.first);
    add_comm("world", 4, 0, 1);
    examine_job();
    assert_null(findings.causes.first);
}

/* Worker 0 waits for 1, 1 for 2, and 2 for 3, each in another communicator. Worker 4 is free. */
static void add_chain(void)
{
    add_comm("world", 5, 0, 1);
    wait_in_collective(add_comm("data", 2, 0, 1), 0, 1);
    wait_in_receive(add_comm("pipeline", 2, 1, 1), 0, 1);
    wait_in_collective(add_comm("tensor", 2, 2, 1), 0, 1);
}

static void a_chain_across_communicators_leads_to_the_late_worker(void **state)
{
    (void)state;
    add_chain();
    member_in("pipeline", 1)->report.blocked_ms = 9000;
    const struct weft_cause *cause = only_cause(WEFT_CAUSE_LATE, 3);

    assert_ptr_equal(cause->culprit, worker_at(3));
    assert_ptr_equal(cause->furthest, worker_at(0));
    assert_int_equal(cause->longest_ms, 9000);
    for (int worker = 0; worker < 3; worker++) {
        assert_int_equal(link_of(worker_at(worker))->distance, 3 - worker);
        assert_ptr_equal(weft_wait_link_target(link_of(worker_at(worker))), worker_at(worker + 1));
    }
    assert_null(link_of(worker_at(3))->member);
    assert_null(cause_of(4));
}

static void a_chain_leads_to_a_silent_process(void **state)
{
    (void)state;
    placement.is_silent[3] = true;
    add_chain();
    assert_ptr_equal(only_cause(WEFT_CAUSE_SILENT, 3)->culprit, worker_at(3));
}

static void a_chain_ends_before_a_rank_that_nobody_has_named(void **state)
{
    (void)state;
    placement.is_silent[3] = true;
    add_chain();
    job.last_comm->ranks[1].worker = NULL;
    assert_ptr_equal(only_cause(WEFT_CAUSE_LATE, 2)->culprit, worker_at(2));
}

static void one_waiter_makes_a_cause_stalled_or_reported(void **state)
{
    (void)state;
    add_chain();
    struct weft_rank_report *report = &member_in("pipeline", 1)->report;

    report->blamed = identity_of(2).process;
    assert_false(only_cause(WEFT_CAUSE_LATE, 3)->is_stalled);
    assert_false(findings.causes.first->is_reported);
    report->is_stalled = true;
    report->blamed = identity_of(3).process;
    assert_true(only_cause(WEFT_CAUSE_LATE, 3)->is_stalled);
    assert_true(findings.causes.first->is_reported);
}

static void ranks_that_wait_for_each_other_and_for_a_late_one_are_no_cycle(void **state)
{
    struct weft_job_comm *world = add_comm("world", 4, 0, 1);

    (void)state;
    for (int rank = 0; rank < 3; rank++)
        wait_in_collective(world, rank, (rank + 1) % 3);
    wait_in_collective(world, 2, 3);
    assert_ptr_equal(only_cause(WEFT_CAUSE_LATE, 3)->culprit, worker_at(3));
}

static void a_chain_goes_through_the_rank_that_is_absent_from_the_call(void **state)
{
    struct weft_job_comm *data = add_comm("data", 4, 0, 1);

    (void)state;
    wait_in_collective(data, 0, 1);
    wait_in_collective(data, 0, 2);
    wait_in_collective(data, 1, 3);
    wait_in_collective(add_comm("tensor", 2, 2, 1), 0, 1);
    assert_ptr_equal(only_cause(WEFT_CAUSE_LATE, 3)->culprit, worker_at(3));
    assert_int_equal(link_of(worker_at(0))->peer, 2);
}

static void a_cycle_within_one_call_is_blamed_on_the_transfer(void **state)
{
    struct weft_job_comm *world = add_comm("world", 4, 0, 1);

    (void)state;
    for (int rank = 0; rank < 4; rank++)
        wait_in_collective(world, rank, (rank + 1) % 4);
    const struct weft_cause *cause = only_cause(WEFT_CAUSE_TRANSFER, 3);

    assert_ptr_equal(cause->furthest, cause->culprit);
}

static void a_cycle_is_not_blamed_on_those_who_only_wait_for_it(void **state)
{
    struct weft_job_comm *world = add_comm("world", 7, 0, 1);

    (void)state;
    for (int rank = 0; rank < 7; rank++)
        wait_in_receive(world, rank, rank < 6 ? rank + 1 : 4);
    assert_in_range(only_cause(WEFT_CAUSE_DEADLOCK, 6)->culprit->index, 4, 6);
}

static void independent_causes_are_kept_apart_with_the_greatest_first(void **state)
{
    (void)state;
    placement.is_silent[5] = true;
    struct weft_job_comm *world = add_comm("world", 8, 0, 1);

    wait_in_receive(world, 0, 1);
    for (int rank = 2; rank < 5; rank++)
        wait_in_receive(world, rank, 5);
    wait_in_receive(world, 6, 7);
    wait_in_receive(world, 7, 6);
    examine_job();
    assert_int_equal(count_causes(), 3);
    assert_ptr_equal(findings.causes.first, cause_of(2));
    assert_int_equal(cause_of(2)->kind, WEFT_CAUSE_SILENT);
    assert_int_equal(cause_of(2)->waiters, 3);
    assert_int_equal(cause_of(0)->kind, WEFT_CAUSE_LATE);
    assert_ptr_equal(cause_of(0)->culprit, worker_at(1));
    assert_int_equal(cause_of(6)->kind, WEFT_CAUSE_DEADLOCK);
    assert_ptr_equal(cause_of(6), cause_of(7));
}

/* Taken as wholes, the two processes would wait for each other. */
static void the_workers_of_a_process_wait_separately(void **state)
{
    for (int has_gpus = 0; has_gpus < 2; has_gpus++) {
        clear_job(state);
        placement.workers_per_process = 2;
        placement.has_gpus = has_gpus;
        struct weft_job_comm *world = add_comm("world", 4, 0, 1);

        wait_in_collective(world, 0, 2);
        wait_in_collective(add_comm("pair", 2, 1, 1), 1, 0);
        assert_int_equal(job.worker_count, 4);
        assert_ptr_equal(worker_at(0)->process, worker_at(1)->process);
        assert_ptr_equal(only_cause(WEFT_CAUSE_LATE, 2)->culprit, worker_at(1));
        assert_null(cause_of(3));
    }
}

static void a_chain_of_thousands_has_one_cause(void **state)
{
    struct weft_job_comm *world = add_comm("world", MOST_WORKERS, 0, 1);

    (void)state;
    for (int rank = 0; rank + 1 < MOST_WORKERS; rank++)
        wait_in_receive(world, rank, rank + 1);
    assert_ptr_equal(only_cause(WEFT_CAUSE_LATE, MOST_WORKERS - 1)->furthest, worker_at(0));
    assert_int_equal(link_of(worker_at(0))->distance, MOST_WORKERS - 1);
}

static void add_random_waits(struct weft_job_comm *comm, int percent, unsigned *seed)
{
    for (int rank = 0; rank < comm->nranks; rank++) {
        if (!comm->ranks[rank].member || rand_r(seed) % 100 >= percent)
            continue;
        bool is_receive = rand_r(seed) % 4 == 0;

        report_at(comm, rank)->collectives = (uint64_t)rand_r(seed) % 2;
        for (int count = 1 + rand_r(seed) % 4 / 3; count > 0; count--) {
            int peer = (rank + 1 + rand_r(seed) % (comm->nranks - 1)) % comm->nranks;

            (is_receive ? wait_in_receive : wait_in_collective)(comm, rank, peer);
        }
    }
}

static void add_random_job(unsigned seed)
{
    int count = 2 + rand_r(&seed) % 24, percent = 20 + rand_r(&seed) % 120;

    placement.is_silent[1] = rand_r(&seed) % 4 == 0;
    add_random_waits(add_comm("world", count, 0, 1), percent, &seed);
    for (int comms = rand_r(&seed) % 6; comms > 0; comms--) {
        int nranks = 2 + rand_r(&seed) % (count - 1);
        int first = rand_r(&seed) % (count - nranks + 1);

        add_random_waits(add_comm("part", nranks, first, 1), percent / 4, &seed);
    }
}

static bool waits(const struct weft_job_worker *worker)
{
    const struct weft_job_member *member = worker->members;

    while (member && member->report.awaited_count == 0)
        member = member->next;
    return member;
}

/* Follows the links from a waiter to its culprit, and returns how many there are. */
static size_t follow_links(const struct weft_job_worker *worker)
{
    const struct weft_cause *cause = link_of(worker)->cause;
    size_t count = 0;

    do {
        const struct weft_wait_link *link = link_of(worker);
        bool is_awaited = false;

        assert_ptr_equal(link->cause, cause);
        assert_non_null(link->member);
        assert_ptr_equal(link->member->worker, worker);
        for (size_t i = 0; i < link->member->report.awaited_count; i++)
            is_awaited |= link->member->report.awaited[i] == link->peer;
        assert_true(is_awaited);
        assert_true(++count <= job.worker_count);
        worker = weft_wait_link_target(link);
    } while (worker != cause->culprit);
    return count;
}

static void check_cause(const struct weft_cause *cause)
{
    bool has_end = cause->kind == WEFT_CAUSE_LATE || cause->kind == WEFT_CAUSE_SILENT;
    size_t waiters = 0;

    assert_int_equal(waits(cause->culprit), !has_end);
    assert_int_equal(cause->culprit->process->has_answered, cause->kind != WEFT_CAUSE_SILENT);
    if (!has_end)
        follow_links(cause->culprit);
    for (size_t i = 0; i < job.worker_count; i++) {
        const struct weft_wait_link *link = &findings.causes.links[i];

        if (link->cause != cause || job.workers[i] == cause->culprit)
            continue;
        waiters++;
        assert_int_equal(link->distance, follow_links(job.workers[i]));
        assert_true(!has_end || link->distance <= link_of(cause->furthest)->distance);
    }
    assert_int_equal(cause->waiters, waiters);
    assert_in_range(waiters, 1, findings.causes.first->waiters);
}

static void in_random_jobs_every_waiter_is_linked_to_a_culprit(void **state)
{
    int kinds[WEFT_CAUSE_TRANSFER + 1] = {0};

    for (unsigned seed = 0; seed < 2000; seed++) {
        clear_job(state);
        add_random_job(seed);
        examine_job();
        for (size_t i = 0; i < job.worker_count; i++)
            if (waits(job.workers[i]) && !findings.causes.links[i].cause)
                fail_msg("with seed %u, worker %zu has no cause", seed, i);
        for (const struct weft_cause *cause = findings.causes.first; cause; cause = cause->next) {
            check_cause(cause);
            kinds[cause->kind]++;
        }
    }
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        assert_true(kinds[kind] >= 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        job_test(a_job_without_waits_has_no_cause),
        job_test(a_chain_across_communicators_leads_to_the_late_worker),
        job_test(a_chain_leads_to_a_silent_process),
        job_test(a_chain_ends_before_a_rank_that_nobody_has_named),
        job_test(one_waiter_makes_a_cause_stalled_or_reported),
        job_test(ranks_that_wait_for_each_other_and_for_a_late_one_are_no_cycle),
        job_test(a_chain_goes_through_the_rank_that_is_absent_from_the_call),
        job_test(a_cycle_within_one_call_is_blamed_on_the_transfer),
        job_test(a_cycle_is_not_blamed_on_those_who_only_wait_for_it),
        job_test(independent_causes_are_kept_apart_with_the_greatest_first),
        job_test(the_workers_of_a_process_wait_separately),
        job_test(a_chain_of_thousands_has_one_cause),
        job_test(in_random_jobs_every_waiter_is_linked_to_a_culprit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
