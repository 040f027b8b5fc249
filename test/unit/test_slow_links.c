/* Which workers are named for a slow network link, and whom they are held against. */
#include "jobs.h"

#include <stdio.h>

#define FULL_SPEED UINT64_C(12000000000)
#define SENT_KIB (1 << 20)

static struct weft_job_comm *add_senders(const char *name, int nranks)
{
    struct weft_job_comm *comm = add_comm(name, nranks, 0, 1);

    for (int rank = 0; rank < nranks; rank++) {
        report_at(comm, rank)->sent_kib = SENT_KIB;
        report_at(comm, rank)->link_bytes_per_s = FULL_SPEED;
    }
    return comm;
}

static struct weft_link_speed speed_of(int worker)
{
    return findings.link_speeds[worker_at(worker)->index];
}

/* A bit for each worker whose link is slow. */
static unsigned slow_workers(void)
{
    unsigned slow = 0;

    examine_job();
    for (int worker = 0; worker < (int)job.worker_count; worker++)
        slow |= (unsigned)weft_link_is_slow(speed_of(worker)) << worker;
    return slow;
}

static void a_link_at_half_speed_is_named_alone(void **state)
{
    for (int nranks = 2; nranks <= 8; nranks++) {
        clear_job(state);
        struct weft_job_comm *world = add_senders("world", nranks);

        assert_int_equal(slow_workers(), 0);
        report_at(world, 1)->link_bytes_per_s = FULL_SPEED / 2;
        assert_int_equal(slow_workers(), 1 << 1);
        assert_int_equal(speed_of(1).own, FULL_SPEED / 2);
        assert_int_equal(speed_of(1).usual, FULL_SPEED);
    }
}

static void a_link_is_slow_below_three_quarters_of_the_median(void **state)
{
    struct weft_job_comm *world = add_senders("world", 5);

    (void)state;
    report_at(world, 0)->link_bytes_per_s = FULL_SPEED * 4;
    report_at(world, 2)->link_bytes_per_s = FULL_SPEED / 4 * 3;
    assert_int_equal(slow_workers(), 0);
    report_at(world, 2)->link_bytes_per_s--;
    assert_int_equal(slow_workers(), 1 << 2);
}

static void every_rank_of_a_host_with_a_slow_link_is_named(void **state)
{
    (void)state;
    placement.workers_per_host = 2;
    struct weft_job_comm *world = add_senders("world", 8);

    report_at(world, 4)->link_bytes_per_s = report_at(world, 5)->link_bytes_per_s = FULL_SPEED / 2;
    assert_int_equal(slow_workers(), 1 << 4 | 1 << 5);
}

static void a_host_whose_link_has_more_ranks_to_share_it_is_not_named(void **state)
{
    struct weft_job_comm *world = add_senders("world", 6);

    (void)state;
    for (int worker = 0; worker < 2; worker++) {
        snprintf(worker_at(worker)->identity.host, WEFT_HOST_NAME_BYTES, "crowded");
        report_at(world, worker)->link_bytes_per_s = FULL_SPEED / 2;
    }
    assert_int_equal(slow_workers(), 0);
    assert_int_equal(speed_of(0).usual, FULL_SPEED / 2);
}

static void a_rank_that_sends_far_more_or_less_has_no_peers(void **state)
{
    struct weft_job_comm *world = add_senders("world", 6);

    (void)state;
    report_at(world, 1)->sent_kib = SENT_KIB / 4;
    report_at(world, 2)->sent_kib = SENT_KIB * 4;
    report_at(world, 3)->sent_kib = SENT_KIB * 3 / 2;
    for (int rank = 1; rank <= 3; rank++)
        report_at(world, rank)->link_bytes_per_s = FULL_SPEED / 2;
    assert_int_equal(slow_workers(), 1 << 3);
    assert_int_equal(speed_of(1).own, FULL_SPEED / 2);
    assert_int_equal(speed_of(1).usual, 0);
}

static void ranks_that_have_sent_under_4_mib_have_no_speed(void **state)
{
    struct weft_job_comm *world = add_senders("world", 4);

    (void)state;
    report_at(world, 1)->link_bytes_per_s = FULL_SPEED / 2;
    for (int rank = 0; rank < 4; rank++)
        report_at(world, rank)->sent_kib = 4096;
    assert_int_equal(slow_workers(), 1 << 1);
    report_at(world, 1)->sent_kib--;
    assert_int_equal(slow_workers(), 0);
    assert_int_equal(speed_of(1).own, 0);
}

static void a_link_that_is_quick_in_any_communicator_is_not_named(void **state)
{
    struct weft_job_comm *first = add_senders("first", 8), *second = add_senders("second", 8);

    (void)state;
    report_at(first, 1)->link_bytes_per_s = report_at(second, 2)->link_bytes_per_s = FULL_SPEED / 2;
    report_at(first, 3)->link_bytes_per_s = report_at(second, 3)->link_bytes_per_s = FULL_SPEED / 2;
    assert_int_equal(slow_workers(), 1 << 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        job_test(a_link_at_half_speed_is_named_alone),
        job_test(a_link_is_slow_below_three_quarters_of_the_median),
        job_test(every_rank_of_a_host_with_a_slow_link_is_named),
        job_test(a_host_whose_link_has_more_ranks_to_share_it_is_not_named),
        job_test(a_rank_that_sends_far_more_or_less_has_no_peers),
        job_test(ranks_that_have_sent_under_4_mib_have_no_speed),
        job_test(a_link_that_is_quick_in_any_communicator_is_not_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
