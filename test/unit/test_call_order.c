/* Which worker of a deadlock is blamed for the order of its calls. */
#include "jobs.h"
#include "monitor/survey/call_order.h"

#define EARLIER_CALLS 10

/* The names of the communicators in which a worker makes two blocking collectives. */
static const char *orders[MOST_WORKERS][2];

static void set_order(int first_worker, int count, const char *first, const char *second)
{
    for (int worker = first_worker; worker < first_worker + count; worker++) {
        orders[worker][0] = first;
        orders[worker][1] = second;
    }
}

static bool has_begun(struct weft_job_comm *comm, int rank)
{
    return report_at(comm, rank)->collectives > EARLIER_CALLS;
}

static bool have_all_begun(struct weft_job_comm *comm)
{
    for (int rank = 0; rank < comm->nranks; rank++)
        if (!has_begun(comm, rank))
            return false;
    return true;
}

/* A rank waits for all that are absent from its call, or in a ring only for the one before it. */
static void block(const struct weft_job_member *member, bool is_ring)
{
    struct weft_job_comm *comm = member->comm;
    int rank = member->report.rank;

    report_at(comm, rank)->collectives--;
    for (int peer = 0; peer < comm->nranks; peer++)
        if (peer != rank && member->report.awaited_count < WEFT_REPORT_AWAITED &&
            (is_ring ? (peer + 1) % comm->nranks == rank : !has_begun(comm, peer)))
            wait_in_collective(comm, rank, peer);
}

/* Makes each worker's calls, as far as they go. Returns the one cause of the waits that result. */
static const struct weft_cause *run_calls(bool is_ring)
{
    int count = (int)job.worker_count;

    for (int worker = 0; worker < count; worker++) {
        member_in(orders[worker][0], worker)->report.collectives = EARLIER_CALLS + 1;
        member_in(orders[worker][1], worker)->report.collectives = EARLIER_CALLS;
    }
    for (int worker = 0; worker < count; worker++)
        if (have_all_begun(member_in(orders[worker][0], worker)->comm))
            member_in(orders[worker][1], worker)->report.collectives++;
    for (int worker = 0; worker < count; worker++) {
        bool is_past_first = have_all_begun(member_in(orders[worker][0], worker)->comm);

        block(member_in(orders[worker][is_past_first], worker), is_ring);
    }
    examine_job();
    assert_non_null(findings.causes.first);
    assert_null(findings.causes.first->next);
    assert_int_equal(findings.causes.first->waiters, count - 1);
    return findings.causes.first;
}

static void check_culprit(int count, int group_size, int culprit, bool is_ring)
{
    static const char *const names[] = {"world", "group"};

    for (int first = 0; first < 2; first++) {
        clear_job(NULL);
        add_comm("world", count, 0, 1);
        add_rows("group", group_size, count);
        set_order(0, count, names[first], names[!first]);
        set_order(culprit, 1, names[!first], names[first]);
        const struct weft_cause *cause = run_calls(is_ring);

        if (cause->kind != WEFT_CAUSE_ORDER || cause->culprit != worker_at(culprit))
            fail_msg("worker %d of %d, in groups of %d with %s first: kind %d blames worker %zu",
                     culprit, count, group_size, names[first], cause->kind, cause->culprit->index);
    }
}

static void the_one_worker_out_of_order_is_blamed_wherever_it_is(void **state)
{
    (void)state;
    for (int group_size = 2; group_size <= 8; group_size *= 2)
        for (int culprit = 0; culprit < 8; culprit++) {
            check_culprit(8, group_size, culprit, false);
            check_culprit(8, group_size, culprit, true);
        }
}

static void two_workers_outvote_a_third(void **state)
{
    (void)state;
    for (int culprit = 0; culprit < 3; culprit++)
        check_culprit(3, 3, culprit, false);
}

static void one_worker_among_hundreds_is_blamed(void **state)
{
    (void)state;
    check_culprit(512, 8, 333, false);
    check_culprit(512, 8, 333, true);
    check_culprit(512, 512, 333, false);
    check_culprit(512, 512, 333, true);
}

static void nobody_is_blamed_when_the_orders_are_equally_common(void **state)
{
    for (int count = 2; count <= 4; count += 2) {
        clear_job(state);
        add_comm("a", count, 0, 1);
        add_comm("b", count, 0, 1);
        set_order(0, count, "a", "b");
        set_order(0, count / 2, "b", "a");
        assert_int_equal(run_calls(false)->kind, WEFT_CAUSE_DEADLOCK);
    }
}

/* The pairs have no names, so only the turn in which they were made matches them up. */
static void other_pairs_show_which_of_two_deadlocked_workers_is_wrong(void **state)
{
    struct weft_job_comm *comms[3][2];

    (void)state;
    for (int pair = 0; pair < 3; pair++)
        for (int turn = 0; turn < 2; turn++)
            comms[pair][turn] = add_comm("", 2, 2 * pair, 1);
    wait_in_collective(comms[0][0], 0, 1);
    wait_in_collective(comms[0][1], 1, 0);
    for (int turn = 0; turn < 2; turn++) {
        for (int other = 2; other < 6; other++) {
            report_at(comms[other / 2][turn], other % 2)->collectives = 1;
            report_at(comms[other / 2][!turn], other % 2)->collectives = 0;
        }
        examine_job();
        assert_int_equal(findings.causes.first->kind, WEFT_CAUSE_ORDER);
        assert_ptr_equal(findings.causes.first->culprit, worker_at(!turn));
    }
}

static void support_is_the_workers_with_an_order_less_those_with_the_other(void **state)
{
    (void)state;
    add_comm("a", 6, 0, 1);
    add_comm("b", 6, 0, 1);
    set_order(0, 6, "a", "b");
    set_order(5, 1, "b", "a");
    run_calls(false);
    assert_int_equal(
        weft_call_order_support(&job, member_in("a", 0), member_in("b", 0), member_in("b", 5)), 4);
    assert_int_equal(
        weft_call_order_support(&job, member_in("b", 5), member_in("a", 5), member_in("a", 0)), -4);
}

/* Counts give no order among the receives of one communicator, or for a split. */
static void calls_that_counts_do_not_order_blame_nobody(void **state)
{
    for (int has_split = 0; has_split < 2; has_split++) {
        clear_job(state);
        struct weft_job_comm *world = add_comm("world", 4, 0, 1);

        for (int rank = 0; rank < 4; rank++)
            (has_split ? wait_in_collective : wait_in_receive)(world, rank, rank == 0);
        report_at(world, 0)->blocked_call.in_topic = has_split;
        examine_job();
        assert_int_equal(findings.causes.first->kind, WEFT_CAUSE_DEADLOCK);
    }
}

static void a_receive_is_compared_only_with_those_of_its_own_stage(void **state)
{
    struct weft_job_comm *world = add_comm("world", 6, 0, 1);

    (void)state;
    add_rows("pipeline", 2, 6);
    for (int worker = 0; worker < 6; worker++)
        if (worker != 1)
            wait_in_collective(world, worker, 1);
    wait_in_receive(member_in("pipeline", 1)->comm, 1, 0);
    assert_int_equal(weft_call_order_support(&job, member_in("pipeline", 1), member_in("world", 1),
                                             member_in("world", 0)),
                     1 - 2);
}

static void a_rank_is_absent_unless_it_waits_in_the_same_kind_of_collective_call(void **state)
{
    struct weft_job_comm *world = add_comm("world", 5, 0, 1);
    const struct weft_job_member *waiter = world->ranks[0].member;

    (void)state;
    wait_in_collective(world, 0, 4);
    wait_in_collective(world, 1, 4);
    wait_in_receive(world, 2, 4);
    wait_in_collective(world, 3, 4);
    report_at(world, 3)->blocked_call.in_topic = true;
    for (int rank = 1; rank < 5; rank++)
        assert_int_equal(weft_call_order_is_absent(waiter, world->ranks[rank].member), rank > 1);
    assert_true(weft_call_order_is_absent(world->ranks[2].member, waiter));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        job_test(the_one_worker_out_of_order_is_blamed_wherever_it_is),
        job_test(two_workers_outvote_a_third),
        job_test(one_worker_among_hundreds_is_blamed),
        job_test(nobody_is_blamed_when_the_orders_are_equally_common),
        job_test(other_pairs_show_which_of_two_deadlocked_workers_is_wrong),
        job_test(support_is_the_workers_with_an_order_less_those_with_the_other),
        job_test(calls_that_counts_do_not_order_blame_nobody),
        job_test(a_receive_is_compared_only_with_those_of_its_own_stage),
        job_test(a_rank_is_absent_unless_it_waits_in_the_same_kind_of_collective_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
