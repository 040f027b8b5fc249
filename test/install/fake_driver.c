/*
 * A libcuda.so.1 that describes three GPUs, of which the first two are peers. It runs no kernel,
 * but has what the weft command itself uses, with host memory for the GPUs'.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static CUresult count_gpus(int *count)
{
    *count = 3;
    return CUDA_SUCCESS;
}

static CUresult get_gpu(CUdevice *gpu, int ordinal)
{
    *gpu = ordinal;
    return CUDA_SUCCESS;
}

static CUresult get_name(char *name, int room, CUdevice gpu)
{
    snprintf(name, (size_t)room, "Fake %d", gpu);
    return CUDA_SUCCESS;
}

static CUresult get_bus(char *bus, int room, CUdevice gpu)
{
    snprintf(bus, (size_t)room, "FFFF:%02X:00.0", (unsigned)gpu);
    return CUDA_SUCCESS;
}

static CUresult get_attribute(int *value, CUdevice_attribute which, CUdevice gpu)
{
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = 8;
    else if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = 108;
    else
        *value =
            which == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED && gpu < 2;
    return CUDA_SUCCESS;
}

static CUresult are_peers(int *can, CUdevice from, CUdevice to)
{
    *can = from < 2 && to < 2;
    return CUDA_SUCCESS;
}

static CUresult refuse(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult succeed(void)
{
    return CUDA_SUCCESS;
}

static CUresult describe(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_NOT_SUPPORTED ? "not supported" : "another error";
    return CUDA_SUCCESS;
}

static _Thread_local CUcontext current;

static CUresult retain_context(CUcontext *context, CUdevice gpu)
{
    static char contexts[3];

    *context = (CUcontext)&contexts[gpu];
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

static CUresult need_context(void)
{
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult allocate(void **memory, size_t bytes)
{
    *memory = malloc(bytes);
    return need_context();
}

static CUresult release(void *memory)
{
    free(memory);
    return need_context();
}

static CUresult copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return need_context();
}

static CUresult set(void *to, unsigned char byte, size_t bytes)
{
    memset(to, byte, bytes);
    return need_context();
}

/* The command finds these by dlsym. Each may ignore the last of its arguments. */
#define EXPORT(symbol, function)                                                                   \
    extern __typeof__(function) export_##symbol __asm__(#symbol) __attribute__((alias(#function)))
EXPORT(cuGetErrorString, describe);
EXPORT(cuDeviceGetCount, count_gpus);
EXPORT(cuDeviceGet, get_gpu);
EXPORT(cuDeviceGetName, get_name);
EXPORT(cuDeviceGetAttribute, get_attribute);
EXPORT(cuDevicePrimaryCtxSetFlags_v2, succeed);
EXPORT(cuDevicePrimaryCtxRetain, retain_context);
EXPORT(cuCtxSetCurrent, set_context);
EXPORT(cuStreamCreate, need_context);
EXPORT(cuStreamDestroy_v2, need_context);
EXPORT(cuStreamQuery, need_context);
EXPORT(cuStreamSynchronize, need_context);
EXPORT(cuStreamBeginCapture_v2, refuse);
EXPORT(cuStreamEndCapture, refuse);
EXPORT(cuGraphInstantiateWithFlags, refuse);
EXPORT(cuGraphUpload, refuse);
EXPORT(cuGraphLaunch, refuse);
EXPORT(cuGraphDestroy, refuse);
EXPORT(cuGraphExecDestroy, refuse);
EXPORT(cuMemGetInfo_v2, refuse);
EXPORT(cuMemAlloc_v2, allocate);
EXPORT(cuMemFree_v2, release);
EXPORT(cuMemAllocHost_v2, allocate);
EXPORT(cuMemFreeHost, release);
EXPORT(cuMemcpyAsync, copy);
EXPORT(cuMemsetD8Async, set);

CUresult cuInit(unsigned Flags)
{
    return Flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* The header gives this name to a later version. */
#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    static const struct {
        const char *name;
        void *function;
    } known[] = {{"cuDeviceGetCount", (void *)count_gpus},
                 {"cuDeviceGet", (void *)get_gpu},
                 {"cuDeviceGetName", (void *)get_name},
                 {"cuDeviceGetPCIBusId", (void *)get_bus},
                 {"cuDeviceGetAttribute", (void *)get_attribute},
                 {"cuDevicePrimaryCtxRetain", (void *)retain_context},
                 {"cuDevicePrimaryCtxSetFlags", (void *)succeed},
                 {"cuDeviceCanAccessPeer", (void *)are_peers}};

    (void)version;
    (void)flags;
    *function = (void *)refuse;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(name, known[i].name) == 0)
            *function = known[i].function;
    }
    return CUDA_SUCCESS;
}
