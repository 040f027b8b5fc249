/*
 * Access to GPU memory, in place of GPUDirect. The adapter's thread copies with the CUDA driver,
 * while kernels may be spinning on the result. So it has a stream of its own, and all that it needs
 * is allocated when the first GPU memory is registered, since allocating can wait for a kernel.
 */
#include "double.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define FUNCTIONS(X)                                                                               \
    X(CtxGetCurrent, 4000)                                                                         \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxPushCurrent, 4000)                                                                        \
    X(MemHostRegister, 6050)                                                                       \
    X(MemHostUnregister, 4000)                                                                     \
    X(MemcpyDtoHAsync, 3020)                                                                       \
    X(MemcpyHtoDAsync, 3020)                                                                       \
    X(PointerGetAttribute, 4000)                                                                   \
    X(StreamCreate, 2000)                                                                          \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamSynchronize, 2000)                                                                     \
    X(ThreadExchangeStreamCaptureMode, 10010)

static struct {
#define MEMBER(name, version) PFN_cu##name##_v##version name;
    FUNCTIONS(MEMBER)
} cu;

struct gpu {
    CUcontext context;
    CUstream stream;
    char *bounce; /* pinned, and PIECE_BYTES long */
};

#define CU(name, ...) check(#name, cu.name(__VA_ARGS__))

static void check(const char *name, CUresult result)
{
    double_require(result == CUDA_SUCCESS, "cu%s failed with error %d", name, (int)result);
}

/* Whoever has GPU memory to register has loaded the driver. */
static void find_functions(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    PFN_cuGetProcAddress_v11030 find =
        library ? (PFN_cuGetProcAddress_v11030)dlsym(library, "cuGetProcAddress") : NULL;

    if (!find)
        return;
#define FIND(name, version)                                                                        \
    check(#name, find("cu" #name, (void **)&cu.name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM));
    FUNCTIONS(FIND)
}

static bool is_gpu_address(const char *address)
{
    unsigned type = 0;

    return cu.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address) ==
               CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_DEVICE;
}

/* A real adapter needs no context, so a thread that has none borrows the last that was seen. */
static struct gpu *open_gpu(void)
{
    static _Atomic(CUcontext) last;
    struct gpu *gpu = double_allocate(1, sizeof *gpu);

    gpu->bounce = aligned_alloc((size_t)getpagesize(), PIECE_BYTES);
    CU(CtxGetCurrent, &gpu->context);
    CUcontext current = gpu->context;
    last = gpu->context = current ? current : last;
    double_require(gpu->context && gpu->bounce, "registering GPU memory with no current context");
    CU(CtxPushCurrent, gpu->context);
    CU(MemHostRegister, gpu->bounce, PIECE_BYTES, CU_MEMHOSTREGISTER_PORTABLE);
    CU(StreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING);
    CU(CtxPopCurrent, &current);
    return gpu;
}

bool double_gpu_admit(struct adapter *adapter, const char *bytes, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!adapter->device.gpu)
        return false;
    pthread_once(&once, find_functions);
    if (!cu.PointerGetAttribute || !is_gpu_address(bytes) || !is_gpu_address(bytes + length - 1))
        return false;
    double_lock(&adapter->verbs);
    if (!adapter->gpu)
        adapter->gpu = open_gpu();
    double_unlock(adapter);
    return true;
}

static bool is_on_gpu(const struct adapter *adapter, const char *address)
{
    const struct region *region = adapter->gpu ? adapter->regions : NULL;

    while (region && !(region->on_gpu &&
                       (uintptr_t)address - (uintptr_t)region->bytes < region->verbs.length))
        region = region->next;
    return region;
}

/*
 * The driver's results are ignored, since it is unloaded while a process exits. Any other failure
 * shows as wrong bytes. The relaxed mode keeps another thread's capture from refusing these calls.
 */
void double_move(const struct adapter *adapter, char *to, const char *from, size_t bytes)
{
    const struct gpu *gpu = adapter->gpu;
    bool writes = is_on_gpu(adapter, to);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUcontext popped;

    if (bytes == 0)
        return;
    if (!writes && !is_on_gpu(adapter, from)) {
        memcpy(to, from, bytes);
        return;
    }
    if (cu.CtxPushCurrent(gpu->context) != CUDA_SUCCESS)
        return;
    cu.ThreadExchangeStreamCaptureMode(&mode);
    if (writes)
        cu.MemcpyHtoDAsync((CUdeviceptr)to, memcpy(gpu->bounce, from, bytes), bytes, gpu->stream);
    else
        cu.MemcpyDtoHAsync(gpu->bounce, (CUdeviceptr)from, bytes, gpu->stream);
    cu.StreamSynchronize(gpu->stream);
    if (!writes)
        memcpy(to, gpu->bounce, bytes);
    cu.ThreadExchangeStreamCaptureMode(&mode);
    cu.CtxPopCurrent(&popped);
}

void double_gpu_close(struct gpu *gpu)
{
    CUcontext popped;

    if (!gpu)
        return;
    if (cu.CtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
        cu.StreamDestroy(gpu->stream);
        cu.MemHostUnregister(gpu->bounce);
        cu.CtxPopCurrent(&popped);
    }
    free(gpu->bounce);
    free(gpu);
}
