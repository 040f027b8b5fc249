/* A libcuda.so.1 that only describes GPUs: three, of which the first two are peers. */
#include <cuda.h>
#include <stdio.h>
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
