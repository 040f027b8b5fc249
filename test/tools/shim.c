/*
 * An NCCL library that passes calls on to the one at SHIM_TARGET, and spoils the last rank's float
 * all-reduce in the way that SHIM_FAULT names at init. Like NCCL before 2.28, it has no all-to-all,
 * gather or scatter, and like any NCCL it may write to stdout.
 */
#include <dlfcn.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)find(#name))
#define FORWARD(type, name, parameters, arguments)                                                 \
    type name parameters;                                                                          \
    type name parameters                                                                           \
    {                                                                                              \
        return REAL(name) arguments; /* NOLINT(bugprone-macro-parentheses) */                      \
    }

static char fault[16];
static char *grouped[4]; /* the last element of each all-reduce since a group began */
static unsigned grouped_count;

static void *find(const char *name)
{
    return dlsym(dlopen(getenv("SHIM_TARGET"), RTLD_NOW | RTLD_LOCAL), name);
}

static int fault_is(const char *name)
{
    return strcmp(fault, name) == 0;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    const char *setting = getenv("SHIM_FAULT");
    if (setting && rank == nranks - 1)
        snprintf(fault, sizeof fault, "%s", setting);
    printf("shim: rank %d is pid %d\n", rank, (int)getpid());
    if (getenv("NCCL_HOSTID"))
        printf("shim: rank %d is on %s\n", rank, getenv("NCCL_HOSTID"));
    /* What is under test is the command, so the real library keeps to one host. */
    unsetenv("NCCL_HOSTID");
    fflush(stdout);
    ncclResult_t result = REAL(ncclCommInitRank)(comm, nranks, commId, rank);
    if (fault_is("quit"))
        _exit(1);
    return result;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    if (fault_is("error"))
        return ncclSystemError;
    if (fault_is("exit"))
        _exit(0);
    if (fault_is("die"))
        raise(SIGKILL);
    if (fault_is("hang"))
        pause();
    if (fault_is("slow"))
        usleep(20000);
    char *last = (char *)recvbuff + (count - 1) * sizeof(float);
    char before[sizeof(float)];
    memcpy(before, last, sizeof before);
    ncclResult_t result =
        REAL(ncclAllReduce)(sendbuff, recvbuff, count, datatype, op, comm, stream);
    if (fault_is("flip"))
        *last ^= 1;
    grouped[grouped_count++ % 4] = last;
    if (fault_is("skip"))
        memcpy(last, before, sizeof before);
    return result;
}

/* Some releases of nccl.h declare these two without a prototype. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

ncclResult_t ncclGroupStart(void)
{
    grouped_count = 0;
    return REAL(ncclGroupStart)();
}

ncclResult_t ncclGroupEnd(void)
{
    ncclResult_t result = REAL(ncclGroupEnd)();
    if (fault_is("third") && grouped_count == 4)
        *grouped[2] ^= 1;
    return result;
}

/* clang-format off */
FORWARD(ncclResult_t, ncclGetVersion, (int *version), (version))
FORWARD(const char *, ncclGetErrorString, (ncclResult_t result), (result))
FORWARD(const char *, ncclGetLastError, (ncclComm_t comm), (comm))
FORWARD(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *uniqueId), (uniqueId))
FORWARD(ncclResult_t, ncclCommDestroy, (ncclComm_t comm), (comm))
FORWARD(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *error), (comm, error))

#define DATA size_t count, ncclDataType_t datatype
#define WHERE ncclComm_t comm, cudaStream_t stream
FORWARD(ncclResult_t, ncclReduceScatter, (const void *send, void *recv, DATA, ncclRedOp_t op, WHERE),
        (send, recv, count, datatype, op, comm, stream))
FORWARD(ncclResult_t, ncclAllGather, (const void *send, void *recv, DATA, WHERE),
        (send, recv, count, datatype, comm, stream))
FORWARD(ncclResult_t, ncclReduce,
        (const void *send, void *recv, DATA, ncclRedOp_t op, int root, WHERE),
        (send, recv, count, datatype, op, root, comm, stream))
FORWARD(ncclResult_t, ncclBroadcast, (const void *send, void *recv, DATA, int root, WHERE),
        (send, recv, count, datatype, root, comm, stream))
FORWARD(ncclResult_t, ncclSend, (const void *send, DATA, int peer, WHERE),
        (send, count, datatype, peer, comm, stream))
FORWARD(ncclResult_t, ncclRecv, (void *recv, DATA, int peer, WHERE),
        (recv, count, datatype, peer, comm, stream))
/* clang-format on */
