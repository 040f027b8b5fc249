/* The ranges that an NVTX tool gets. A process looks for its tool once, so each case is forked. */
#include "host_ranks.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *lines;
static const int *inits;

static void use_tool(const char *mode)
{
    void *tool = dlopen(NVTX_DOUBLE, RTLD_NOW);

    assert_non_null(tool);
    lines = dlsym(tool, "nvtx_double_lines");
    inits = dlsym(tool, "nvtx_double_inits");
    setenv("NVTX_INJECTION64_PATH", NVTX_DOUBLE, 1);
    setenv("WEFT_TEST_NVTX", mode, 1);
}

/* `format` is a whole line after the domain, and may have the communicator's ID. */
__attribute__((format(printf, 1, 2))) static void assert_range(const char *format, ...)
{
    char line[512] = "NCCL:";
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, arguments);
    va_end(arguments);
    assert_contains(lines, line);
}

static uint64_t id_after(const char *range)
{
    assert_contains(lines, range);
    uint64_t id = strtoull(strchr(strstr(lines, range), '=') + 1, NULL, 10);

    assert_int_not_equal(id, 0);
    return id;
}

static void make_calls(struct host_rank *rank)
{
    ncclWaitSignalDesc_t wait = {.opCnt = 1, .peer = 1 - rank->rank};
    char *in = rank->input, *out = rank->output;
    ncclComm_t comm = rank->comm, child = NULL;

    all_reduce(rank, 2);
    OK(ncclReduceScatter(in, out, 3, ncclInt32, ncclAvg, comm, NULL));
    OK(ncclAllGather(in, out, 4, ncclUint8, comm, NULL));
    OK(ncclReduce(in, out, 5, ncclFloat64, ncclProd, 1, comm, NULL));
    OK(ncclBcast(in, 6, ncclFloat16, 1, comm, NULL));
    OK(ncclAlltoAll(in, out, 7, ncclInt8, comm, NULL));
    OK(ncclGather(in, out, 8, ncclInt8, 1, comm, NULL));
    OK(ncclScatter(in, out, 9, ncclInt8, 1, comm, NULL));
    OK(ncclGroupStart());
    OK(ncclSend(in, 10, ncclInt8, 1 - rank->rank, comm, NULL));
    OK(ncclRecv(out, 10, ncclInt8, 1 - rank->rank, comm, NULL));
    OK(ncclGroupEnd());
    OK(ncclSignal(1 - rank->rank, 0, 0, 0, comm, NULL));
    OK(ncclWaitSignal(1, &wait, comm, NULL));
    OK(ncclCommSplit(comm, 3, 5 - rank->rank, &child, NULL));
    OK(ncclCommAbort(child));
    OK(ncclCommFinalize(comm));
}

#define ID ", NCCL communicator ID=%" PRIu64
#define BYTES ID ", Message size [bytes]="
#define SECOND ", No. of ranks=2, Rank=1, CUDA device=-1"

static int check_payloads(void *unused)
{
    (void)unused;
    use_tool("");
    run_ranks(make_calls);
    uint64_t id = id_after("ncclCommInitRankConfig"), child = id_after("ncclCommSplit");

    assert_int_equal(*inits, 1);
    assert_range("ncclCommInitRankConfig" ID SECOND "\n", id);
    assert_range("ncclAllReduce" BYTES "8, Reduction operation=Sum\n", id);
    assert_range("ncclReduceScatter" BYTES "12, Reduction operation=Avg\n", id);
    assert_range("ncclAllGather" BYTES "4\n", id);
    assert_range("ncclReduce" BYTES "40, Root=1, Reduction operation=Product\n", id);
    assert_range("ncclBroadcast" BYTES "12, Root=1\n", id);
    assert_range("ncclAlltoAll" BYTES "7\n", id);
    assert_range("ncclGather" BYTES "8, Root=1\n", id);
    assert_range("ncclScatter" BYTES "9, Root=1\n", id);
    assert_range("ncclGroupStart\n");
    assert_range("ncclSend" BYTES "10, Peer rank=1\n", id);
    assert_range("ncclRecv" BYTES "10, Peer rank=1\n", id);
    assert_range("ncclGroupEnd\n");
    assert_range("ncclSignal" ID ", Peer rank=1, Context ID=0\n", id);
    assert_range("ncclWaitSignal" ID ", Number of peers=1, Context ID=0\n", id);
    assert_range("ncclCommSplit" ID ", Parent NCCL communicator ID=%" PRIu64 SECOND
                 ", Color=3, Key=4\n",
                 child, id);
    assert_range("ncclCommAbort" ID SECOND "\n", child);
    assert_range("ncclCommFinalize" ID "\n", id);
    assert_range("ncclCommDestroy" ID SECOND "\n", id);
    return 0;
}

static int check_bad_calls(void *unused)
{
    ncclUniqueId id = {{0}};
    ncclComm_t comm = NULL;

    (void)unused;
    use_tool("");
    OK(ncclCommInitAll(&comm, 1, NULL));
    OK(ncclCommDestroy(comm));
    begin_capture();
    assert_int_equal(ncclSend(&id, 1, ncclInt8, 0, comm, NULL), ncclInvalidArgument);
    const char *error = strstr(end_capture(), "destroyed");
    assert_true(error && !strstr(error + 1, "destroyed"));
    begin_capture();
    assert_int_equal(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument);
    end_capture();

    assert_range("ncclCommInitAll" ID ", No. of devices=1\n", id_after("ncclCommInitAll"));
    assert_range("ncclSend" BYTES "1, Peer rank=0\n", UINT64_C(0));
    assert_range("ncclCommInitRank");
    return 0;
}

static int check_tool_without_payloads(void *unused)
{
    (void)unused;
    use_tool("plain");
    run_ranks(make_calls);
    assert_range("ncclAllReduce\n");
    assert_null(strchr(lines, '='));
    return 0;
}

static int check_refusing_tool(void *unused)
{
    (void)unused;
    use_tool("refuse");
    run_ranks(make_calls);
    assert_int_equal(*inits, 1);
    assert_string_equal(lines, "");
    return 0;
}

static int check_disabled(void *unused)
{
    (void)unused;
    use_tool("");
    setenv("NCCL_NVTX_DISABLE", "1", 1);
    run_ranks(make_calls);
    assert_int_equal(*inits, 0);
    return 0;
}

static int check_missing_tool(void *unused)
{
    (void)unused;
    setenv("NVTX_INJECTION64_PATH", "/absent/tool.so", 1);
    begin_capture();
    run_ranks(make_calls);
    assert_contains(end_capture(), "making no NVTX ranges: /absent/tool.so");
    return 0;
}

static void run_forked(void **check)
{
    use_host_memory(NULL);
    assert_int_equal(finish_child(start_child(*check, NULL)), 0);
}

#define FORKED(check)                                                                              \
    {                                                                                              \
        .name = #check, .test_func = run_forked, .initial_state = (check)                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        FORKED(check_payloads),      FORKED(check_bad_calls), FORKED(check_tool_without_payloads),
        FORKED(check_refusing_tool), FORKED(check_disabled),  FORKED(check_missing_tool),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
