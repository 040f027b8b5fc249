/* The CUDA driver, opened at run time so that the suite runs where there is none. */
#ifndef TEST_GPU_H
#define TEST_GPU_H

#include "rig/job.h"

#include <cuda.h>
#include <stdbool.h>

/* cuda.h renames many of these, as in cuMemAlloc_v2. Fields, look-ups and uses all follow it. */
#define GPU_FUNCTIONS(X)                                                                           \
    X(cuInit)                                                                                      \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxSetCurrent)                                                                             \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemMap)                                                                                    \
    X(cuMemSetAccess)                                                                              \
    X(cuMemUnmap)                                                                                  \
    X(cuMemRelease)                                                                                \
    X(cuMemsetD8Async)                                                                             \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuStreamCreate)                                                                              \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuFuncSetAttribute)                                                                          \
    X(cuModuleUnload)                                                                              \
    X(cuLaunchKernelEx)                                                                            \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphUpload)                                                                               \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphExecDestroy)                                                                          \
    X(cuGraphDestroy)

/* These are NULL with an older driver. */
#if CUDA_VERSION >= 12050
#define LATER_GPU_FUNCTIONS(X)                                                                     \
    X(cuGraphCreate)                                                                               \
    X(cuGraphAddNode)                                                                              \
    X(cuGraphConditionalHandleCreate)                                                              \
    X(cuStreamBeginCaptureToGraph)                                                                 \
    X(cuDeviceGetDevResource)                                                                      \
    X(cuDevSmResourceSplitByCount)                                                                 \
    X(cuDevResourceGenerateDesc)                                                                   \
    X(cuGreenCtxCreate)                                                                            \
    X(cuGreenCtxStreamCreate)
#else
#define LATER_GPU_FUNCTIONS(X)
#endif

#define GPU_FIELD(name) __typeof__(name) *(name);

extern struct gpu {
    int count;          /* 0 in a world on host memory */
    struct rig_job rig; /* its machine is NULL unless the suite runs under test/rig/rig */
    GPU_FUNCTIONS(GPU_FIELD)
    LATER_GPU_FUNCTIONS(GPU_FIELD)
} gpu;

/* Returns NULL, or why there is no GPU to use. */
const char *gpu_open(int process);

bool gpu_under_mps(void);

/* Of the current context's GPU. */
size_t gpu_free_bytes(void);

void gpu_check(CUresult result, const char *call);

#define CU(call) gpu_check(gpu.call, #call)

#endif
