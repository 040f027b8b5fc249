#include "gpu.h"

#include "board.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which early CUDA 12 headers lack. */
#define ATTRIBUTE_MPS_ENABLED 133

#define QUOTE(name) #name
#define LOOK_UP(name) gpu.name = (__typeof__(gpu.name))look_up(library, QUOTE(name));
#define LOOK_FOR(name) gpu.name = (__typeof__(gpu.name))dlsym(library, QUOTE(name));

struct gpu gpu;

static void *look_up(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function)
        report_fatal("the CUDA driver lacks %s", name);
    return function;
}

const char *gpu_open(int process)
{
    char number[16];

    snprintf(number, sizeof number, "%d", process);
    if (rig_job_of_process(&gpu.rig) && gpu.rig.machine->view != RIG_SEES_ALL)
        setenv(RIG_RANK_VARIABLE, number, 1);
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return "there is no CUDA driver";
    GPU_FUNCTIONS(LOOK_UP)
    LATER_GPU_FUNCTIONS(LOOK_FOR)

    CUresult result = gpu.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return "there is no GPU";
    gpu_check(result, "cuInit");
    CU(cuDeviceGetCount(&gpu.count));
    return gpu.count > 0 ? NULL : "there is no GPU";
}

bool gpu_under_mps(void)
{
    CUdevice device = 0;
    int enabled = 0;
    CU(cuDeviceGet(&device, 0));
    gpu.cuDeviceGetAttribute(&enabled, (CUdevice_attribute)ATTRIBUTE_MPS_ENABLED, device);
    return enabled != 0;
}

size_t gpu_free_bytes(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CU(cuMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void gpu_check(CUresult result, const char *call)
{
    const char *name = NULL;
    if (result == CUDA_SUCCESS)
        return;
    gpu.cuGetErrorName(result, &name);
    report_fatal("%s returned %d (%s)", call, (int)result, name ? name : "unknown");
}
