/* The CUDA driver, opened at run time so that the library loads without one. */
#ifndef WEFT_DRIVER_CUDA_H
#define WEFT_DRIVER_CUDA_H

#include "weft/log.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which headers before CUDA 12.3 lack. */
#define WEFT_CUDA_MPS_ENABLED ((CUdevice_attribute)133)

/*
 * X(name, version) for each function that we call. Asking the driver for a version fixes the
 * function's signature, whichever CUDA headers the library was built with.
 */
#define WEFT_CUDA_FUNCTIONS(X)                                                                     \
    X(CtxGetCurrent, 4000)                                                                         \
    X(CtxGetDevice, 2000)                                                                          \
    X(CtxGetExecAffinity, 11040)                                                                   \
    X(CtxGetId, 12000)                                                                             \
    X(CtxGetStreamPriorityRange, 5050)                                                             \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxSynchronize, 2000)                                                                        \
    X(DeviceCanAccessPeer, 4000)                                                                   \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetP2PAttribute, 8000)                                                                 \
    X(DeviceGetPCIBusId, 4010)                                                                     \
    X(DeviceGetUuid, 11040)                                                                        \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(EventCreate, 2000)                                                                           \
    X(EventDestroy, 4000)                                                                          \
    X(EventQuery, 2000)                                                                            \
    X(EventRecord, 2000)                                                                           \
    X(FuncGetAttribute, 2020)                                                                      \
    X(GetErrorString, 6000)                                                                        \
    X(GraphAddDependencies, 10000)                                                                 \
    X(GraphAddEventRecordNode, 11010)                                                              \
    X(GraphRemoveDependencies, 10000)                                                              \
    X(GraphRetainUserObject, 11030)                                                                \
    X(IpcCloseMemHandle, 4010)                                                                     \
    X(IpcGetMemHandle, 4010)                                                                       \
    X(IpcOpenMemHandle, 11000)                                                                     \
    X(LaunchKernelEx, 11060)                                                                       \
    X(MemAddressFree, 10020)                                                                       \
    X(MemAddressReserve, 10020)                                                                    \
    X(MemCreate, 10020)                                                                            \
    X(MemExportToShareableHandle, 10020)                                                           \
    X(MemGetAddressRange, 3020)                                                                    \
    X(MemGetAllocationGranularity, 10020)                                                          \
    X(MemGetHandleForAddressRange, 11070)                                                          \
    X(MemHostGetDevicePointer, 3020)                                                               \
    X(MemHostRegister, 6050)                                                                       \
    X(MemHostUnregister, 4000)                                                                     \
    X(MemImportFromShareableHandle, 10020)                                                         \
    X(MemMap, 10020)                                                                               \
    X(MemRelease, 10020)                                                                           \
    X(MemRetainAllocationHandle, 11000)                                                            \
    X(MemSetAccess, 10020)                                                                         \
    X(MemUnmap, 10020)                                                                             \
    X(MemcpyAsync, 4000)                                                                           \
    X(MemcpyDtoHAsync, 3020)                                                                       \
    X(MemcpyHtoDAsync, 3020)                                                                       \
    X(MemsetD8Async, 3020)                                                                         \
    X(ModuleGetFunction, 2000)                                                                     \
    X(ModuleLoadData, 2000)                                                                        \
    X(PointerGetAttribute, 4000)                                                                   \
    X(StreamBatchMemOp, 11070)                                                                     \
    X(StreamCreate, 2000)                                                                          \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamGetCaptureInfo, 11030)                                                                 \
    X(StreamGetId, 12000)                                                                          \
    X(StreamIsCapturing, 10000)                                                                    \
    X(StreamSynchronize, 2000)                                                                     \
    X(StreamUpdateCaptureDependencies, 11030)                                                      \
    X(StreamWaitEvent, 3020)                                                                       \
    X(ThreadExchangeStreamCaptureMode, 10010)                                                      \
    X(UserObjectCreate, 11030)                                                                     \
    X(UserObjectRelease, 11030)

/* The optional functions are NULL with a driver before CUDA 12.4, which has no green contexts. */
#define WEFT_CUDA_HAS_GREEN_CONTEXTS (CUDA_VERSION >= 12040)
#if WEFT_CUDA_HAS_GREEN_CONTEXTS
#define WEFT_CUDA_OPTIONAL_FUNCTIONS(X)                                                            \
    X(CtxGetDevResource, 12040)                                                                    \
    X(GreenCtxGetDevResource, 12040)                                                               \
    X(StreamGetGreenCtx, 12040)
#else
#define WEFT_CUDA_OPTIONAL_FUNCTIONS(X)
#endif

#define WEFT_CUDA_MEMBER(name, version) PFN_cu##name##_v##version name;
struct weft_cuda {
    WEFT_CUDA_FUNCTIONS(WEFT_CUDA_MEMBER)
    WEFT_CUDA_OPTIONAL_FUNCTIONS(WEFT_CUDA_MEMBER)
};

extern struct weft_cuda weft_cuda;

/* Loads the driver, once. It is an error if one is there but unusable, but not if there is none. */
weft_status weft_cuda_open(int rank, bool *has_gpu);

/* Looks up a function that only some settings need, in a driver that is open. NULL if it has none.
 */
void *weft_cuda_find(const char *name, int version);

const char *weft_cuda_explain(CUresult result);

static inline weft_status weft_cuda_check(int rank, const char *function, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return WEFT_OK;
    return weft_fail(WEFT_ERR_CUDA, rank, "cu%s failed: %s", function, weft_cuda_explain(result));
}

/* Returns 0 if the driver does not know the attribute. */
static inline int weft_cuda_attribute(CUdevice gpu, CUdevice_attribute which)
{
    int value = 0;

    return weft_cuda.DeviceGetAttribute(&value, which, gpu) == CUDA_SUCCESS ? value : 0;
}

/* A stream operation that waits until the word at `doorbell` is 1. */
static inline CUstreamBatchMemOpParams weft_cuda_wait_for_doorbell(const uint32_t *doorbell)
{
    return (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                                    .address = (CUdeviceptr)doorbell,
                                                    .value = 1,
                                                    .flags = CU_STREAM_WAIT_VALUE_EQ}};
}

/* Calls a driver function. If it fails, logs an error for `rank` and gives WEFT_ERR_CUDA. */
#define WEFT_CUDA(rank, name, ...) weft_cuda_check(rank, #name, weft_cuda.name(__VA_ARGS__))

#endif
