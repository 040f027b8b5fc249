/*
 * An ordinary NCCL program: one process sums a vector over a rank on each GPU. Weft also lets ranks
 * share a GPU, or use host memory where there is none, so this runs at least two ranks anywhere.
 *
 *     nvcc examples/all_reduce.c -o all_reduce $(pkg-config --cflags --libs weft)
 *     ./all_reduce
 */
#include <cuda_runtime.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 64, COUNT = 1 << 16 };

static int gpus;
static float values[COUNT];

static void check_nccl(ncclResult_t result)
{
    if (result != ncclSuccess) {
        fprintf(stderr, "NCCL: %s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
        exit(1);
    }
}

static void check_cuda(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void use_gpu_of(int rank)
{
    if (gpus > 0)
        check_cuda(cudaSetDevice(rank % gpus));
}

/* On a GPU this waits for the default stream, which the all-reduce uses too. */
static void copy(float *to, const float *from)
{
    if (gpus > 0)
        check_cuda(cudaMemcpy(to, from, sizeof values, cudaMemcpyDefault));
    else
        memcpy(to, from, sizeof values);
}

static float *make_input(int rank)
{
    void *buffer = NULL;

    use_gpu_of(rank);
    check_nccl(ncclMemAlloc(&buffer, sizeof values));
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i + rank);
    copy(buffer, values);
    return buffer;
}

static int count_wrong(const float *buffer, int rank, int ranks)
{
    int wrong = 0, sum_of_ranks = ranks * (ranks - 1) / 2;

    use_gpu_of(rank);
    copy(values, buffer);
    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != (float)(i * ranks + sum_of_ranks);
    return wrong;
}

int main(void)
{
    ncclComm_t comms[MAX_RANKS];
    float *buffers[MAX_RANKS];
    int devices[MAX_RANKS], wrong = 0;

    if (cudaGetDeviceCount(&gpus) != cudaSuccess)
        gpus = 0;
    int ranks = gpus < 2 ? 2 : gpus < MAX_RANKS ? gpus : MAX_RANKS;
    for (int rank = 0; rank < ranks; rank++) {
        devices[rank] = gpus > 0 ? rank % gpus : 0;
        buffers[rank] = make_input(rank);
    }
    check_nccl(ncclCommInitAll(comms, ranks, devices));

    /* One thread makes every rank's call, so they must be in one group. */
    check_nccl(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++)
        check_nccl(ncclAllReduce(buffers[rank], buffers[rank], COUNT, ncclFloat, ncclSum,
                                 comms[rank], NULL));
    check_nccl(ncclGroupEnd());

    for (int rank = 0; rank < ranks; rank++)
        wrong += count_wrong(buffers[rank], rank, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        check_nccl(ncclCommDestroy(comms[rank]));
        check_nccl(ncclMemFree(buffers[rank]));
    }
    printf("%d ranks on %s: %d wrong sums\n", ranks, gpus > 0 ? "GPUs" : "host memory", wrong);
    return wrong != 0;
}
