/*
 * A preloaded stand-in for the CUDA runtime, with which PyTorch's NCCL back end runs where there is
 * no GPU. Device memory is host memory and copies are made at once, so streams and events are
 * always idle. It cannot run kernels, and fails their launch.
 *
 * The functions take CUDA's arguments, but leave out those at the end that they do not read.
 */
#include <cuda.h>
#include <driver_types.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MEMORY_BYTES ((size_t)8 << 30)
#define PAGE_BYTES 4096

/* Named for the layout of cudaDeviceProp, so that a PyTorch for another CUDA does not get it. */
#if CUDA_VERSION < 13000
#define cudaGetDeviceProperties cudaGetDeviceProperties_v2
#endif

static _Thread_local int last_error;

#define DEFINE(name, ...)                                                                          \
    int name(__VA_ARGS__);                                                                         \
    int name(__VA_ARGS__)

#define SUCCEEDS(name)                                                                             \
    DEFINE(name, void)                                                                             \
    {                                                                                              \
        return cudaSuccess;                                                                        \
    }

#define FAILS(name)                                                                                \
    DEFINE(name, void)                                                                             \
    {                                                                                              \
        return last_error = cudaErrorNotSupported;                                                 \
    }

/* Writes `value` through its first argument. */
#define ANSWERS(name, value)                                                                       \
    DEFINE(name, __typeof__(value) *answer)                                                        \
    {                                                                                              \
        *answer = (value);                                                                         \
        return cudaSuccess;                                                                        \
    }

/* Writes 0 through the argument that follows a stream. */
#define ANSWERS_FOR_STREAM(name)                                                                   \
    DEFINE(name, void *stream, int *answer)                                                        \
    {                                                                                              \
        (void)stream;                                                                              \
        *answer = 0;                                                                               \
        return cudaSuccess;                                                                        \
    }

static uintptr_t new_handle(void)
{
    static atomic_uintptr_t count;

    return PAGE_BYTES * ++count;
}

SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

FAILS(cudaLaunchKernel)
FAILS(cudaLaunchKernelExC)
FAILS(cudaStreamBeginCapture)

ANSWERS(cudaGetDeviceCount, 1)
ANSWERS(cudaGetDevice, 0)
ANSWERS(cudaDeviceGetAttribute, 0)
ANSWERS(cudaDriverGetVersion, CUDA_VERSION)
ANSWERS(cudaEventCreateWithFlags, new_handle())
ANSWERS(cudaStreamCreateWithPriority, new_handle())

ANSWERS_FOR_STREAM(cudaStreamGetPriority)
ANSWERS_FOR_STREAM(cudaStreamIsCapturing)
ANSWERS_FOR_STREAM(cudaStreamGetCaptureInfo)

/* Code from nvcc calls this first for each launch, and skips the launch if it fails. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name is CUDA's */
FAILS(__cudaPushCallConfiguration)

DEFINE(cudaGetLastError, void)
{
    int error = last_error;

    last_error = cudaSuccess;
    return error;
}

DEFINE(cudaGetDeviceProperties, struct cudaDeviceProp *properties)
{
    *properties = (struct cudaDeviceProp){
        .name = "host memory", .major = 9, .totalGlobalMem = MEMORY_BYTES, .warpSize = 32};
    return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    static char context;

    *pctx = (CUcontext)&context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    *flags = 0;
    *active = dev == 0;
    return CUDA_SUCCESS;
}

DEFINE(cudaDeviceGetStreamPriorityRange, int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

DEFINE(cudaMemGetInfo, size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = MEMORY_BYTES;
    return cudaSuccess;
}

DEFINE(cudaPointerGetAttributes, struct cudaPointerAttributes *attributes)
{
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeDevice};
    return cudaSuccess;
}

DEFINE(cudaMalloc, void **memory, size_t bytes)
{
    return posix_memalign(memory, PAGE_BYTES, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

DEFINE(cudaFree, void *memory)
{
    free(memory);
    return cudaSuccess;
}

DEFINE(cudaMemcpyAsync, void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
    return cudaSuccess;
}

DEFINE(cudaMemsetAsync, void *to, int value, size_t bytes)
{
    memset(to, value, bytes);
    return cudaSuccess;
}

int cudaMemcpy(void *to, const void *from, size_t bytes) __attribute__((alias("cudaMemcpyAsync")));
int cudaMemset(void *to, int value, size_t bytes) __attribute__((alias("cudaMemsetAsync")));

DEFINE(cudaLaunchHostFunc, void *stream, void (*function)(void *), void *argument)
{
    (void)stream;
    function(argument);
    return cudaSuccess;
}
