/* The line that NCCL_DEBUG_SUBSYS=COLL logs for each call. */
#include "host_ranks.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

/* The start of NCCL's line, and its buffers and communicator, as parsers of its log match them. */
#define START "[^ :]+:[0-9]+:[0-9]+ \\[0\\] NCCL INFO "
#define BUFFERS "sendbuff [^ ]+ recvbuff [^ ]+ "
#define COMM " comm 0x[0-9a-f]+ \\[nranks=2\\] stream \\(nil\\) "

static int count_lines(const char *log, const char *pattern)
{
    regex_t compiled;
    regmatch_t match;
    int count = 0;

    assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE), 0);
    for (; regexec(&compiled, log, 1, &match, 0) == 0; log += match.rm_eo)
        count++;
    regfree(&compiled);
    return count;
}

static void make_calls(struct host_rank *rank)
{
    ncclWaitSignalDesc_t wait = {.opCnt = 1, .peer = 1 - rank->rank};

    for (int i = 0; i < 10; i++)
        all_reduce(rank, 2);
    OK(ncclGroupStart());
    OK(ncclSend(rank->input, 3, ncclInt64, 1 - rank->rank, rank->comm, NULL));
    OK(ncclRecv(rank->output, 3, ncclInt64, 1 - rank->rank, rank->comm, NULL));
    OK(ncclGroupEnd());
    OK(ncclReduce(rank->input, rank->output, 500000, ncclFloat64, ncclMax, 1, rank->comm, NULL));
    OK(ncclSignal(1 - rank->rank, 0, 0, 0, rank->comm, NULL));
    OK(ncclWaitSignal(1, &wait, rank->comm, NULL));
}

static const char *log_of(const char *level, const char *subsystems)
{
    setenv("NCCL_DEBUG", level, 1);
    setenv("NCCL_DEBUG_SUBSYS", subsystems, 1);
    begin_capture();
    run_ranks(make_calls);
    return end_capture();
}

static void each_call_is_logged_with_its_algorithm(void **state)
{
    static const struct {
        int count;
        const char *pattern;
    } lines[] = {
        {2 * 15, "opCount"},
        {2 * 10, START "AllReduce: opCount [0-9] " BUFFERS "count 2 datatype 7 op 0 root 0" COMM
                       "Algo ONE_SHOT proto LL"},
        {2, "AllReduce: opCount 9 "},
        {1, "rank 0: " START "Send: opCount a sendbuff 0x[0-9a-f]+ recvbuff \\(nil\\) count 3 "
            "datatype 4 op 0 root 1" COMM "Algo SEND_RECV proto P2P"},
        {2, START "Reduce: opCount a " BUFFERS "count 500000 datatype 8 op 2 root 1" COMM
                  "Algo ONE_SHOT proto SIMPLE"},
        {2, START "Signal: opCount b "},
        {2, START "WaitSignal: opCount b "},
    };
    const char *log = log_of("INFO", "COLL");

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++)
        if (count_lines(log, lines[i].pattern) != lines[i].count)
            fail_msg("%d lines should match %s in:\n%s", lines[i].count, lines[i].pattern, log);
}

static void calls_are_logged_only_when_asked(void **state)
{
    (void)state;
    assert_null(strstr(log_of("INFO", ""), "opCount"));
    assert_null(strstr(log_of("WARN", "COLL"), "opCount"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(each_call_is_logged_with_its_algorithm),
        HOST_TEST(calls_are_logged_only_when_asked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
