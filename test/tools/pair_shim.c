/*
 * An NCCL library for `weft doctor --verify`, which spoils some ranks' sends. It is linked against
 * the real one, where dlsym finds all that is not defined here. SHIM_FAULT is "KIND FROM TO", with
 * ranks as in LOCAL_RANK, or -1 for any. Most kinds spoil only communicators of two ranks.
 */
#include "../../compat/abi_types.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen(SHIM_TARGET, RTLD_NOW | RTLD_LOCAL), #name))

/* For every call of the kind "late". No busy machine is ten times slower than this. */
enum { LATE_PREDICTION_US = 5000 };

static char kind[16];
static int own_rank;
static bool spoils_sends, spoils_receives;
static bool is_grouped; /* as the calls are that are only simulated */

static bool kind_is(const char *name)
{
    return strcmp(kind, name) == 0;
}

static bool matches(long wanted, int rank)
{
    return wanted < 0 || wanted == rank;
}

static char *variable(const char *name)
{
    char *value = getenv(name);
    if (!value)
        abort();
    return value;
}

/* Appends a line to the file SHIM_LOG. */
static void note(const char *event)
{
    FILE *log = fopen(variable("SHIM_LOG"), "ae");
    fprintf(log, "rank %d %s\n", own_rank, event);
    fclose(log);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    char *fault = variable("SHIM_FAULT");
    int ranks[2], length = (int)strcspn(fault, " ");

    snprintf(kind, sizeof kind, "%.*s", length, fault);
    long from = strtol(fault + length, &fault, 10), to = strtol(fault, NULL, 10);
    own_rank = (int)strtol(variable("LOCAL_RANK"), NULL, 10);
    spoils_sends = spoils_receives = false;
    /* The command may have taken its buffers from a fake driver, which can run no kernel. */
    setenv("WEFT_DEVICE", "host", 1);
    if (variable("NCCL_P2P_DISABLE")[0] == '1')
        note("has no peer access");
    if (kind_is("absent") && nranks > 2 && own_rank == from)
        return ncclSuccess;
    ncclResult_t result = REAL(ncclCommInitRank)(comm, nranks, commId, rank);
    if (result != ncclSuccess || nranks != 2)
        return result;
    result = ncclAllGather(&own_rank, ranks, 1, ncclInt, *comm, NULL);
    spoils_sends = matches(from, own_rank) && matches(to, ranks[1 - rank]);
    spoils_receives = matches(to, own_rank) && matches(from, ranks[1 - rank]);
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    note("aborts");
    return REAL(ncclCommAbort)(comm);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    if (spoils_sends && !is_grouped) {
        if (kind_is("drop")) {
            note("drops a send");
            return ncclSuccess;
        }
        if (kind_is("error"))
            return ncclSystemError;
        if (kind_is("die"))
            raise(SIGKILL);
        if (kind_is("stick"))
            pause();
        if (kind_is("late"))
            usleep(12 * LATE_PREDICTION_US);
        /* 10 MB/s, for elements of 4 bytes. */
        if (kind_is("slow"))
            usleep((useconds_t)(count * 4 / 10));
    }
    return REAL(ncclSend)(sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    ncclResult_t result = REAL(ncclRecv)(recvbuff, count, datatype, peer, comm, stream);
    if (spoils_receives && !is_grouped && kind_is("flip") && count > 1000)
        ((char *)recvbuff)[count] ^= 1;
    return result;
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return REAL(ncclReduce)(sendbuff, recvbuff, count, datatype, kind_is("max") ? ncclMax : op,
                            root, comm, stream);
}

/* Some releases of nccl.h have no prototypes for these two. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t
ncclGroupSimulateEnd(ncclSimInfo_t *simInfo); /* NOLINT(readability-redundant-declaration) */

ncclResult_t ncclGroupStart(void)
{
    is_grouped = true;
    return REAL(ncclGroupStart)();
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo)
{
    is_grouped = false;
    ncclResult_t result = REAL(ncclGroupSimulateEnd)(simInfo);
    if (kind_is("late"))
        simInfo->estimatedTime = LATE_PREDICTION_US;
    return result;
}
