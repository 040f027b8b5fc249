/*
 * Bad arguments. Only rank 0 makes the bad calls, which shows that they involve no peer, and leaves
 * the process's last error to one thread.
 */
#include "cases.h"

#include <stdio.h>
#include <string.h>

#define BAD_TYPE ((ncclDataType_t)99)
#define BAD_OP ((ncclRedOp_t)12345)

static char earlier_error[BOARD_LINE];

/* Causes an error of another kind, so that the next message is known to be new. */
static void forget_last_error(void)
{
    EXPECT(ncclGroupEnd() == ncclInvalidUsage);
    snprintf(earlier_error, sizeof earlier_error, "%s", ncclGetLastError(NULL));
    EXPECT(earlier_error[0] != '\0');
}

static void expect_error(ncclResult_t result, ncclResult_t wanted, const char *call)
{
    const char *message = ncclGetLastError(NULL);

    if (result != wanted)
        report_wrong("%s returned %d, not %d", call, (int)result, (int)wanted);
    else if (message[0] == '\0' || strcmp(message, earlier_error) == 0)
        report_wrong("%s left no message for ncclGetLastError", call);
}

#define FAILS(wanted, call)                                                                        \
    (report_doing("in %s", #call), forget_last_error(), expect_error(call, wanted, #call))
#define REFUSED(call) FAILS(ncclInvalidArgument, call)

/* Rank 0's means for a good call. */
struct means {
    ncclComm_t comm;
    CUstream stream;
    void *buffer;
    int size;
};

static void try_on_rank_0(struct driver *driver, void (*attempts)(struct means))
{
    if (driver_has(driver, 0)) {
        ncclComm_t comm = driver->everyone.comms[0];
        ncclResult_t state = ncclInternalError;

        rank_select(driver->ranks);
        attempts((struct means){comm, driver->ranks->streams[0], driver->ranks->arena.base,
                                driver->world_size});
        NCCL(ncclCommGetAsyncError(comm, &state));
        EXPECT(state == ncclSuccess);
    }
    exercise(driver, NULL);
}

static void attempt_bad_calls(struct means m)
{
    void *b = m.buffer;

    REFUSED(ncclAllReduce(b, b, 1, ncclInt8, ncclSum, NULL, m.stream));
    REFUSED(ncclAllReduce(b, b, 1, BAD_TYPE, ncclSum, m.comm, m.stream));
    REFUSED(ncclAllReduce(b, b, 1, (ncclDataType_t)-1, ncclSum, m.comm, m.stream));
    REFUSED(ncclAllReduce(b, b, 1, ncclInt8, BAD_OP, m.comm, m.stream));
    REFUSED(ncclAllReduce(b, b, 1, ncclInt8, (ncclRedOp_t)-1, m.comm, m.stream));
    REFUSED(ncclAllReduce(NULL, b, 1, ncclInt8, ncclSum, m.comm, m.stream));
    REFUSED(ncclAllReduce(b, NULL, 1, ncclInt8, ncclSum, m.comm, m.stream));
    REFUSED(ncclAllReduce(b, b, SIZE_MAX / 4, ncclInt64, ncclSum, m.comm, m.stream));
    REFUSED(ncclReduceScatter(b, b, 1, ncclInt8, BAD_OP, m.comm, m.stream));
    REFUSED(ncclAllGather(b, b, SIZE_MAX / 2 + 1, ncclInt8, m.comm, m.stream));
    REFUSED(ncclAlltoAll(b, b, 1, BAD_TYPE, m.comm, m.stream));
    REFUSED(ncclReduce(b, b, 1, ncclInt8, ncclSum, m.size, m.comm, m.stream));
    REFUSED(ncclReduce(b, NULL, 1, ncclInt8, ncclSum, 0, m.comm, m.stream));
    REFUSED(ncclBroadcast(b, b, 1, ncclInt8, -1, m.comm, m.stream));
    REFUSED(ncclBroadcast(NULL, b, 1, ncclInt8, 0, m.comm, m.stream));
    REFUSED(ncclBcast(b, 1, ncclInt8, m.size, m.comm, m.stream));
    REFUSED(ncclGather(b, b, 1, ncclInt8, m.size, m.comm, m.stream));
    REFUSED(ncclScatter(b, b, 1, ncclInt8, -1, m.comm, m.stream));
    REFUSED(ncclSend(b, 1, ncclInt8, m.size, m.comm, m.stream));
    REFUSED(ncclSend(NULL, 1, ncclInt8, 1, m.comm, m.stream));
    REFUSED(ncclRecv(b, 1, ncclInt8, -1, m.comm, m.stream));
    FAILS(ncclInvalidUsage, ncclSend(b, 1, ncclInt8, 0, m.comm, m.stream));
    FAILS(ncclInvalidUsage, ncclRecv(b, 1, ncclInt8, 0, m.comm, m.stream));
}

static void attempt_bad_ops(struct means m)
{
    const ncclScalarResidence_t host = ncclScalarHostImmediate;
    float scalar = 2;
    ncclRedOp_t op = ncclSum;

    REFUSED(ncclRedOpCreatePreMulSum(NULL, &scalar, ncclFloat32, host, m.comm));
    REFUSED(ncclRedOpCreatePreMulSum(&op, NULL, ncclFloat32, host, m.comm));
    REFUSED(ncclRedOpCreatePreMulSum(&op, &scalar, BAD_TYPE, host, m.comm));
    REFUSED(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, host, NULL));
    REFUSED(ncclRedOpDestroy(ncclSum, m.comm));

    NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, host, m.comm));
    REFUSED(ncclAllReduce(m.buffer, m.buffer, 1, ncclInt32, op, m.comm, m.stream));
    NCCL(ncclRedOpDestroy(op, m.comm));
    REFUSED(ncclAllReduce(m.buffer, m.buffer, 1, ncclFloat32, op, m.comm, m.stream));
    REFUSED(ncclRedOpDestroy(op, m.comm));
}

/* Were the good calls of a bad group kept, they would meet the peers' next calls, or nothing. */
static void attempt_bad_groups(struct means m)
{
    void *b = m.buffer;

    forget_last_error();
    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(b, b, 7, ncclInt8, ncclSum, m.comm, m.stream));
    NCCL(ncclSend(b, 7, ncclInt8, 1, m.comm, m.stream));
    EXPECT(ncclBcast(b, 1, ncclInt8, m.size, m.comm, m.stream) == ncclInvalidArgument);
    expect_error(ncclGroupEnd(), ncclInvalidArgument, "ending a group with a bad root");

    forget_last_error();
    NCCL(ncclGroupStart());
    NCCL(ncclAllGather(b, b, 7, ncclInt8, m.comm, m.stream));
    NCCL(ncclSend(b, 7, ncclInt8, 0, m.comm, m.stream));
    expect_error(ncclGroupEnd(), ncclInvalidUsage, "ending a group with a lone send to self");
}

static void attempt_bad_queries(struct means m)
{
    int number = 0;
    ncclResult_t state = ncclSuccess;

    REFUSED(ncclGetVersion(NULL));
    REFUSED(ncclGetUniqueId(NULL));
    REFUSED(ncclCommCount(NULL, &number));
    REFUSED(ncclCommCount(m.comm, NULL));
    REFUSED(ncclCommCuDevice(NULL, &number));
    REFUSED(ncclCommCuDevice(m.comm, NULL));
    REFUSED(ncclCommUserRank(NULL, &number));
    REFUSED(ncclCommUserRank(m.comm, NULL));
    REFUSED(ncclCommGetAsyncError(NULL, &state));
    REFUSED(ncclCommGetAsyncError(m.comm, NULL));
    REFUSED(ncclMemAlloc(NULL, 1));
}

static void attempt_bad_inits(struct means m)
{
    ncclConfig_t configs[] = {NCCL_CONFIG_INITIALIZER, NCCL_CONFIG_INITIALIZER,
                              NCCL_CONFIG_INITIALIZER, NCCL_CONFIG_INITIALIZER};
    ncclUniqueId id = {{0}};
    ncclComm_t comm = NULL;

    REFUSED(ncclCommInitRank(NULL, 1, id, 0));
    REFUSED(ncclCommInitRank(&comm, 0, id, 0));
    REFUSED(ncclCommInitRank(&comm, 1, id, 1));
    REFUSED(ncclCommInitRank(&comm, 1, id, -1));
    REFUSED(ncclCommInitRank(&comm, m.size, id, 0));
    REFUSED(ncclCommInitAll(NULL, 1, NULL));
    REFUSED(ncclCommInitAll(&comm, -1, NULL));
    if (gpu.count)
        REFUSED(ncclCommInitAll(&comm, 1, &gpu.count));

    configs[0].magic ^= 1;
    configs[1].blocking = 2;
    configs[2].maxCTAs = 0;
    configs[3].minCTAs = 4;
    configs[3].maxCTAs = 2;
    REFUSED(ncclCommInitRankConfig(&comm, 1, id, 0, &configs[0]));
    REFUSED(ncclCommInitRankConfig(&comm, 1, id, 0, &configs[1]));
    REFUSED(ncclCommInitRankConfig(&comm, 1, id, 0, &configs[2]));
    REFUSED(ncclCommInitRankConfig(&comm, 1, id, 0, &configs[3]));
}

static void attempt_with_handle(struct means m, ncclComm_t comm)
{
    int number = 0;
    ncclResult_t state = ncclSuccess;

    REFUSED(ncclAllReduce(m.buffer, m.buffer, 1, ncclInt8, ncclSum, comm, m.stream));
    REFUSED(ncclCommCount(comm, &number));
    REFUSED(ncclCommGetAsyncError(comm, &state));
    REFUSED(ncclCommFinalize(comm));
    REFUSED(ncclCommDestroy(comm));
    REFUSED(ncclCommAbort(comm));
}

/* A new communicator takes the place of the stale one. */
static void attempt_bad_handles(struct means m)
{
    ncclUniqueId id = {{0}};
    ncclComm_t stale = NULL, fresh = NULL;

    NCCL(ncclCommInitRank(&stale, 1, id, 0));
    NCCL(ncclCommDestroy(stale));
    NCCL(ncclCommInitRank(&fresh, 1, id, 0));
    attempt_with_handle(m, stale);
    attempt_with_handle(m, (ncclComm_t)&id);
    NCCL(ncclCommDestroy(fresh));
}

static void bad_handles(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_handles);
}

static void bad_calls(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_calls);
}

static void bad_ops(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_ops);
}

static void bad_groups(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_groups);
}

static void bad_queries(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_queries);
}

static void bad_inits(struct driver *driver)
{
    try_on_rank_0(driver, attempt_bad_inits);
}

const struct test_case argument_cases[] = {
    CASE(bad_handles, THOROUGH, NULL),
    CASE(bad_calls, THOROUGH, NULL),
    CASE(bad_ops, THOROUGH, NULL),
    CASE(bad_groups, THOROUGH, NULL),
    CASE(bad_queries, THOROUGH, NULL),
    CASE(bad_inits, THOROUGH, NULL),
    {0},
};
