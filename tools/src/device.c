#include "device.h"

#include "base/config.h"
#include "fail.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which early CUDA 12 headers lack. */
#define MPS_ENABLED ((CUdevice_attribute)133)

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit)                                                                                      \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxSetFlags)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxSetCurrent)                                                                             \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphUpload)                                                                               \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemAllocHost)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemsetD8Async)

/* cuda.h renames functions by macro (cuMemAlloc_v2), so names are expanded before being quoted. */
#define QUOTE(name) #name
#define DECLARE(name) __typeof__(name) *(name);
#define RESOLVE(name) driver.name = (__typeof__(name) *)find(handle, QUOTE(name));
#define CUDA(name, ...) check(#name, driver.name(__VA_ARGS__))

static struct {
    DRIVER_FUNCTIONS(DECLARE)
} driver;

static const char *describe(CUresult result)
{
    const char *text = NULL;
    return driver.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

static void check(const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS)
        TOOL_FAIL("%s failed: %s (CUDA error %d)", call, describe(result), (int)result);
}

static void *find(void *handle, const char *name)
{
    void *function = dlsym(handle, name);
    if (!function)
        TOOL_FAIL("the CUDA driver lacks %s; update it, or set WEFT_DEVICE=host", name);
    return function;
}

static int count_gpus(void)
{
    bool on_host = weft_config_number(WEFT_SETTING_DEVICE) == WEFT_DEVICE_HOST;
    void *handle = on_host ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return 0;
    DRIVER_FUNCTIONS(RESOLVE)
    CUresult result = driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return 0;
    /* Falling back here would pass off host figures to someone who has a GPU. */
    if (result != CUDA_SUCCESS)
        TOOL_FAIL("cannot start the CUDA driver: %s; set WEFT_DEVICE=host to run without it",
                  describe(result));
    int count;
    CUDA(cuDeviceGetCount, &count);
    return count;
}

void tool_device_open(struct tool_device *device, const struct tool_world *world)
{
    *device = (struct tool_device){.gpus = count_gpus()};
    if (!device->gpus)
        return;
    CUdevice gpu;
    int mps = 0;
    CUDA(cuDeviceGet, &gpu, world->local_rank % device->gpus);
    CUDA(cuDeviceGetName, device->name, sizeof device->name, gpu);
    CUDA(cuDeviceGetAttribute, &device->sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu);
    device->mps = driver.cuDeviceGetAttribute(&mps, MPS_ENABLED, gpu) == CUDA_SUCCESS && mps;
    if (world->oversubscribed)
        CUDA(cuDevicePrimaryCtxSetFlags, gpu, CU_CTX_SCHED_BLOCKING_SYNC);
    CUDA(cuDevicePrimaryCtxRetain, &device->context, gpu);
    tool_device_enter(device);
    CUDA(cuStreamCreate, &device->stream, CU_STREAM_NON_BLOCKING);
}

struct tool_device tool_device_with_new_stream(const struct tool_device *device)
{
    struct tool_device second = *device;
    CUDA(cuStreamCreate, &second.stream, CU_STREAM_NON_BLOCKING);
    return second;
}

void tool_device_enter(const struct tool_device *device)
{
    if (device->gpus)
        CUDA(cuCtxSetCurrent, device->context);
}

/* The context stays until exit, since a library's threads may still be freeing memory in it. */
void tool_device_close(const struct tool_device *device)
{
    if (device->gpus)
        CUDA(cuStreamDestroy, device->stream);
}

char *tool_device_alloc(const struct tool_device *device, enum tool_memory kind, size_t bytes)
{
    void *memory = NULL;
    if (!device->gpus) {
        if (posix_memalign(&memory, 4096, bytes) != 0)
            TOOL_FAIL("cannot allocate %zu bytes of host memory; try a smaller size", bytes);
    } else if (kind == TOOL_MEMORY_STAGING) {
        CUDA(cuMemAllocHost, &memory, bytes);
    } else {
        CUdeviceptr address;
        CUresult result = driver.cuMemAlloc(&address, bytes);
        if (result != CUDA_SUCCESS)
            TOOL_FAIL("cannot allocate %zu bytes on the GPU: %s; try a smaller size", bytes,
                      describe(result));
        memcpy(&memory, &address, sizeof memory);
    }
    return memory;
}

void tool_device_free(const struct tool_device *device, enum tool_memory kind, char *memory)
{
    if (!device->gpus)
        free(memory);
    else if (kind == TOOL_MEMORY_STAGING)
        CUDA(cuMemFreeHost, memory);
    else
        CUDA(cuMemFree, (uintptr_t)memory);
}

static size_t resident_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    const char *second = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    return second ? strtoul(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

struct tool_footprint tool_device_footprint(const struct tool_device *device)
{
    size_t unused = 0;
    size_t total = 0;
    if (device->gpus)
        CUDA(cuMemGetInfo, &unused, &total);
    return (struct tool_footprint){.gpu = total - unused, .resident = resident_bytes()};
}

void tool_device_copy(const struct tool_device *device, char *to, const char *from, size_t bytes)
{
    if (!device->gpus)
        memcpy(to, from, bytes);
    else if (bytes)
        CUDA(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, device->stream);
}

void tool_device_set(const struct tool_device *device, char *to, unsigned char byte, size_t bytes)
{
    if (!device->gpus)
        memset(to, byte, bytes);
    else if (bytes)
        CUDA(cuMemsetD8Async, (uintptr_t)to, byte, bytes, device->stream);
}

void tool_device_wait(const struct tool_device *device)
{
    if (device->gpus)
        CUDA(cuStreamSynchronize, device->stream);
}

bool tool_device_is_idle(const struct tool_device *device)
{
    CUresult result = device->gpus ? driver.cuStreamQuery(device->stream) : CUDA_SUCCESS;
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    check("cuStreamQuery", result);
    return true;
}

void tool_device_begin_graph(const struct tool_device *device)
{
    /* Not global: NVIDIA's library allocates on other threads when it connects during capture. */
    CUDA(cuStreamBeginCapture, device->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec tool_device_end_graph(const struct tool_device *device)
{
    CUgraph captured;
    CUgraphExec graph;
    CUDA(cuStreamEndCapture, device->stream, &captured);
    CUDA(cuGraphInstantiateWithFlags, &graph, captured, 0);
    /* The executable graph holds its own references to whatever the library attached. */
    CUDA(cuGraphDestroy, captured);
    /* Or the first launch, which is timed, would do it. */
    CUDA(cuGraphUpload, graph, device->stream);
    tool_device_wait(device);
    return graph;
}

void tool_device_launch_graph(const struct tool_device *device, CUgraphExec graph)
{
    CUDA(cuGraphLaunch, graph, device->stream);
}

void tool_device_free_graph(CUgraphExec graph)
{
    CUDA(cuGraphExecDestroy, graph);
}
