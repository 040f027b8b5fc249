/* Which findings a job has, their order and their wording. */
#include "jobs.h"
#include "monitor/survey/status_output.h"

#include <string.h>

static void a_chain_is_told_from_its_furthest_waiter(void **state)
{
    struct weft_job_comm *data = add_comm("data", 3, 0, 1);

    (void)state;
    wait_in_collective(data, 0, 1);
    wait_in_collective(data, 1, 2);
    wait_in_receive(add_comm("pipeline", 2, 2, 1), 0, 1);
    report_at(data, 1)->blocked_ms = 7500;
    assert_string_equal(
        findings_text(),
        "stalled: 3 ranks have waited up to 8 s for the process (host n3, pid 103), which waits "
        "for nobody: rank 0 of communicator \"data\" 00000001 waits in a collective for rank 1, "
        "which waits in a collective for rank 2, which as rank 0 of communicator \"pipeline\" "
        "00000002 waits in a Recv for rank 1, which is that process\n");
}

/* Each rank waits for the next. The last waits for the first if `is_cycle`, and else for nobody. */
static const char *text_of_chain(int nranks, bool is_cycle)
{
    clear_job(NULL);
    struct weft_job_comm *world = add_comm("world", nranks, 0, 1);

    for (int rank = 0; rank < nranks - !is_cycle; rank++)
        wait_in_receive(world, rank, (rank + 1) % nranks);
    return findings_text();
}

static void a_long_chain_is_told_by_three_waits_at_each_end(void **state)
{
    (void)state;
    assert_null(strstr(text_of_chain(7, false), "and so on"));
    assert_contains(text_of_chain(8, false), "for rank 3, and so on, until rank 4 of");
    assert_string_equal(
        text_of_chain(100, false),
        "stalled: 99 ranks have waited up to 5 s for the process (host n99, pid 199), which waits "
        "for nobody: rank 0 of communicator \"world\" 00000001 waits in a Recv for rank 1, which "
        "waits in a Recv for rank 2, which waits in a Recv for rank 3, and so on, until rank 96 of "
        "communicator \"world\" 00000001 waits in a Recv for rank 97, which waits in a Recv for "
        "rank 98, which waits in a Recv for rank 99, which is that process\n");
}

static void a_cycle_is_told_once_round_from_its_culprit(void **state)
{
    (void)state;
    assert_string_equal(
        text_of_chain(2, true),
        "stalled: 1 rank has waited up to 5 s for the process (host n0, pid 100), which is one of "
        "several in a deadlock, by the order of their calls: rank 0 of communicator \"world\" "
        "00000001 waits in a Recv for rank 1, which waits in a Recv for rank 0, which is that "
        "process\n");
    assert_contains(text_of_chain(100, true), "for rank 3, and so on, until rank 97 of");
    assert_contains(text_of_chain(100, true), "for rank 0, which is that process\n");
}

static void the_wrong_order_and_a_stuck_transfer_have_their_own_words(void **state)
{
    struct weft_job_comm *world = add_comm("world", 3, 0, 1);

    wait_in_collective(world, 0, 2);
    wait_in_collective(world, 1, 2);
    wait_in_collective(add_comm("other", 3, 0, 1), 2, 0);
    assert_contains(findings_text(), "(host n2, pid 102), which is in a deadlock, and made its "
                                     "calls in another order than the rest: rank 2 of");
    clear_job(state);
    world = add_comm("world", 2, 0, 1);
    wait_in_collective(world, 0, 1);
    wait_in_collective(world, 1, 0);
    assert_contains(findings_text(), "are all in the call, but get no data");
}

static void a_wait_under_three_seconds_is_told_only_if_it_has_stalled(void **state)
{
    struct weft_job_comm *world = add_comm("world", 2, 0, 1);

    (void)state;
    wait_in_collective(world, 0, 1);
    report_at(world, 0)->blocked_ms = 3000;
    assert_contains(findings_text(), "stalled: 1 rank has waited up to 3 s");
    report_at(world, 0)->blocked_ms = 2999;
    assert_string_equal(findings_text(), "");
    report_at(world, 0)->is_stalled = true;
    assert_contains(findings_text(), "stalled: ");
}

static void each_silent_process_is_named_once_and_after_failures(void **state)
{
    (void)state;
    placement.is_silent[1] = placement.is_silent[2] = placement.is_silent[3] = true;
    struct weft_job_comm *world = add_comm("world", 6, 0, 1);

    wait_in_collective(world, 0, 3);
    report_at(world, 0)->blocked_ms = 200;
    worker_at(2)->process->exit_reason = WEFT_EXITED;
    report_at(world, 4)->error = report_at(world, 5)->error = WEFT_ERR_TIMEOUT;
    assert_string_equal(
        findings_text(),
        "stalled: 1 rank has waited up to 0 s for the process (host n3, pid 103), which does not "
        "answer, and may be stopped: rank 0 of communicator \"world\" 00000001 waits in a "
        "collective for rank 3, which is that process\n"
        "failed: communicator \"world\" 00000001 has failed; its error is in the output of the "
        "process (host n4, pid 104)\n"
        "silent: the process (host n1, pid 101) does not answer, and may be stopped\n"
        "gone: the process (host n2, pid 102) has exited\n");
}

static void a_worker_is_named_by_its_gpu(void **state)
{
    (void)state;
    placement.workers_per_process = 4;
    placement.has_gpus = true;
    wait_in_collective(add_comm("world", 8, 0, 1), 4, 6);
    assert_contains(findings_text(), "for the process (host n1, pid 101, GPU 2), which waits for");
}

static void a_stall_hides_slowness(void **state)
{
    struct weft_job_comm *world = add_comm("world", 4, 0, 1);

    (void)state;
    for (int rank = 0; rank < 4; rank++) {
        struct weft_rank_report *report = report_at(world, rank);

        report->has_collectives = true;
        report->periods = WEFT_PERIODS;
        for (int period = 0; period < WEFT_PERIODS; period++)
            report->waited_ms[period] = rank == 1 ? 0 : 1000;
        report->sent_kib = 1 << 20;
        report->link_bytes_per_s = rank == 2 ? 50000000 : 100000000;
    }
    assert_string_equal(findings_text(),
                        "slow_link: the process (host n2, pid 102) sends to other hosts at 50.0 "
                        "MB/s at best, and its peers at 100.0\n"
                        "slow: the process (host n1, pid 101) takes 25% longer between calls than "
                        "its peers, which have waited 4.0 s for it in the last 20 s\n");
    wait_in_collective(world, 0, 1);
    assert_contains(findings_text(), "stalled: ");
    assert_null(strstr(findings_text(), "slow"));
}

static void json_escapes_a_name_and_replaces_bytes_that_are_not_utf_8(void **state)
{
    char json[4096] = "";
    FILE *out = fmemopen(json, sizeof json, "w");

    (void)state;
    assert_non_null(out);
    wait_in_collective(add_comm("a\"\\\xc3\xa9\xff", 2, 0, 1), 0, 1);
    examine_job();
    weft_status_write_json(out, &findings);
    fclose(out);
    assert_contains(json, "\"findings\":[{\"kind\":\"stalled\",\"host\":\"n1\",\"pid\":101,");
    assert_contains(json, "\"name\":\"a\\\"\\\\\\u00e9\\ufffd\",\"size\":2,");
    assert_contains(json, "\"wait\":{\"call\":\"a collective\",\"ms\":5000,\"for\":[1]}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        job_test(a_chain_is_told_from_its_furthest_waiter),
        job_test(a_long_chain_is_told_by_three_waits_at_each_end),
        job_test(a_cycle_is_told_once_round_from_its_culprit),
        job_test(the_wrong_order_and_a_stuck_transfer_have_their_own_words),
        job_test(a_wait_under_three_seconds_is_told_only_if_it_has_stalled),
        job_test(each_silent_process_is_named_once_and_after_failures),
        job_test(a_worker_is_named_by_its_gpu),
        job_test(a_stall_hides_slowness),
        job_test(json_escapes_a_name_and_replaces_bytes_that_are_not_utf_8),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
