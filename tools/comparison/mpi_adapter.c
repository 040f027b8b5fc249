/*
 * MPI's float all-reduce behind the NCCL API, so that `weft bench --against`, under mpirun, times
 * and checks it exactly as it does Weft. It needs no header of NVIDIA's, and refuses any other
 * call.
 */
#include <limits.h>
#include <mpi.h>
#include <stddef.h>
#include <string.h>

/* The values of nccl.h. */
enum { SUCCESS = 0, SYSTEM_ERROR = 2, INVALID_USAGE = 5, FLOAT32 = 7, SUM = 0 };
struct unique_id {
    char bytes[128];
};

static int from_mpi(int result)
{
    return result == MPI_SUCCESS ? SUCCESS : SYSTEM_ERROR;
}

/* MPI's own version, in NCCL's form. */
int ncclGetVersion(int *version)
{
#ifdef OPEN_MPI
    *version = OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION;
#else
#error "the comparison is with Open MPI: put its mpicc and mpirun first on PATH"
#endif
    return SUCCESS;
}

const char *ncclGetErrorString(int result)
{
    return result == INVALID_USAGE ? "only a float sum all-reduce is offered"
                                   : "an MPI call failed";
}

const char *ncclGetLastError(void *comm)
{
    return "";
}

int ncclGetUniqueId(struct unique_id *id)
{
    memset(id, 0, sizeof *id);
    return SUCCESS;
}

int ncclCommInitRank(void **comm, int ranks, struct unique_id id, int rank)
{
    *comm = NULL;
    return from_mpi(MPI_Init(NULL, NULL));
}

int ncclCommDestroy(void *comm)
{
    return from_mpi(MPI_Finalize());
}

int ncclAllReduce(const void *send, void *recv, size_t count, int type, int op, void *comm,
                  void *stream)
{
    if (type != FLOAT32 || op != SUM || count > INT_MAX)
        return INVALID_USAGE;
    return from_mpi(MPI_Allreduce(send == recv ? MPI_IN_PLACE : send, recv, (int)count, MPI_FLOAT,
                                  MPI_SUM, MPI_COMM_WORLD));
}

#define REFUSE(name)                                                                               \
    int name(void)                                                                                 \
    {                                                                                              \
        return INVALID_USAGE;                                                                      \
    }

REFUSE(ncclCommGetAsyncError)
REFUSE(ncclGroupStart)
REFUSE(ncclGroupEnd)
REFUSE(ncclReduceScatter)
REFUSE(ncclAllGather)
REFUSE(ncclReduce)
REFUSE(ncclBroadcast)
REFUSE(ncclSend)
REFUSE(ncclRecv)
