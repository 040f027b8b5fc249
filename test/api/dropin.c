/*
 * An ordinary NCCL program that knows nothing of Weft, for `tools/gpu-test --dropin`. It forks two
 * ranks, checks a few calls, and fails unless they came from the library file named as its
 * argument.
 */
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 2
#define COUNT 300000 /* for each rank */
#define TOTAL (RANKS * COUNT)

#define CHECK(condition) check(condition, #condition)
#define CUDA(call) CHECK((call) == cudaSuccess)
#define NCCL(call) CHECK((call) == ncclSuccess)

static int rank;
static cudaStream_t stream;
static float host[TOTAL];

static void check(int holds, const char *condition)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d: failed: %s\n", rank, condition);
    exit(EXIT_FAILURE);
}

static void check_library(const char *wanted)
{
    Dl_info info;
    struct stat used;
    struct stat named;
    int version = 0;

    CHECK(dladdr((void *)ncclAllReduce, &info) != 0);
    NCCL(ncclGetVersion(&version));
    printf("rank %d: ncclAllReduce is from %s, version %d\n", rank, info.dli_fname, version);
    CHECK(stat(info.dli_fname, &used) == 0 && stat(wanted, &named) == 0);
    CHECK(used.st_dev == named.st_dev && used.st_ino == named.st_ino);
}

/* The input of rank r is r + 1 times this, so sums over both ranks are 3 times it, exactly. */
static float unit(int index)
{
    return (float)(1 + index % 1021);
}

static void expect(const char *call, const float *output, int count, int first, int factor)
{
    int wrong = 0;

    CUDA(cudaMemcpyAsync(host, output, count * sizeof(float), cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
    for (int i = 0; i < count; i++)
        wrong += host[i] != (float)factor * unit(first + i);
    if (wrong)
        fprintf(stderr, "rank %d: %s: %d of %d wrong\n", rank, call, wrong, count);
    CHECK(wrong == 0);
}

static void make_calls(ncclComm_t comm, const float *input, float *output)
{
    int peer = 1 - rank;

    NCCL(ncclAllReduce(input, output, 5, ncclFloat, ncclSum, comm, stream));
    expect("small ncclAllReduce", output, 5, 0, 3);
    NCCL(ncclAllReduce(input, output, TOTAL, ncclFloat, ncclSum, comm, stream));
    expect("ncclAllReduce", output, TOTAL, 0, 3);
    NCCL(ncclBroadcast(input, output, TOTAL, ncclFloat, 0, comm, stream));
    expect("ncclBroadcast", output, TOTAL, 0, 1);
    NCCL(ncclReduceScatter(input, output, COUNT, ncclFloat, ncclMax, comm, stream));
    expect("ncclReduceScatter", output, COUNT, rank * COUNT, 2);
    NCCL(ncclAllGather(input, output, COUNT, ncclFloat, comm, stream));
    for (int source = 0; source < RANKS; source++)
        expect("ncclAllGather", output + source * COUNT, COUNT, 0, source + 1);

    NCCL(ncclGroupStart());
    NCCL(ncclSend(input, TOTAL, ncclFloat, peer, comm, stream));
    NCCL(ncclRecv(output, TOTAL, ncclFloat, peer, comm, stream));
    NCCL(ncclGroupEnd());
    expect("ncclRecv", output, TOTAL, 0, peer + 1);
}

static void run_rank(int id_pipe)
{
    ncclUniqueId id;
    ncclComm_t comm = NULL;
    float *buffers = NULL;
    int devices = 0;

    CUDA(cudaGetDeviceCount(&devices));
    CUDA(cudaSetDevice(rank % devices));
    CUDA(cudaStreamCreate(&stream));
    CUDA(cudaMalloc((void **)&buffers, 2 * sizeof host));
    for (int i = 0; i < TOTAL; i++)
        host[i] = (float)(rank + 1) * unit(i);
    CUDA(cudaMemcpy(buffers, host, sizeof host, cudaMemcpyHostToDevice));

    if (rank == 0) {
        NCCL(ncclGetUniqueId(&id));
        CHECK(write(id_pipe, &id, sizeof id) == sizeof id);
    } else {
        CHECK(read(id_pipe, &id, sizeof id) == sizeof id);
    }
    NCCL(ncclCommInitRank(&comm, RANKS, id, rank));
    make_calls(comm, buffers, buffers + TOTAL);
    NCCL(ncclCommDestroy(comm));
    CUDA(cudaFree(buffers));
    printf("rank %d: all results are right\n", rank);
}

int main(int argc, char **argv)
{
    int id_pipe[2];
    int status = 0;

    CHECK(argc == 2);
    CHECK(pipe(id_pipe) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    rank = child == 0;
    if (rank == 1)
        prctl(PR_SET_PDEATHSIG, SIGKILL);

    check_library(argv[1]);
    run_rank(id_pipe[1 - rank]);
    if (rank == 0)
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    return EXIT_SUCCESS;
}
