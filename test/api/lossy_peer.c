/*
 * Preloaded, this makes the driver offer peer access that loses writes: mapping another process's
 * GPU memory succeeds, but maps private memory instead. tools/gpu-test checks that Weft falls back.
 */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <string.h>

static PFN_cuGetProcAddress_v11030 real_find;
static PFN_cuMemMap_v10020 real_map;
static PFN_cuMemImportFromShareableHandle_v10020 real_import;
static _Thread_local CUmemGenericAllocationHandle imported;

static CUresult import(CUmemGenericAllocationHandle *handle, void *fd,
                       CUmemAllocationHandleType type)
{
    CUresult result = real_import(handle, fd, type);

    imported = result == CUDA_SUCCESS ? *handle : 0;
    return result;
}

static CUresult map(CUdeviceptr at, size_t bytes, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    PFN_cuMemCreate_v10020 create = NULL;
    CUresult result = real_find("cuMemCreate", (void **)&create, 10020, 0);

    if (result == CUDA_SUCCESS && handle == imported)
        result = create(&handle, bytes, &properties, 0);
    imported = 0;
    return result == CUDA_SUCCESS ? real_map(at, bytes, offset, handle, flags) : result;
}

static CUresult find(const char *name, void **function, int version, cuuint64_t flags)
{
    CUresult result = real_find(name, function, version, flags);

    if (result == CUDA_SUCCESS && strcmp(name, "cuMemMap") == 0) {
        real_map = (PFN_cuMemMap_v10020)*function;
        *function = (void *)map;
    } else if (result == CUDA_SUCCESS && strcmp(name, "cuMemImportFromShareableHandle") == 0) {
        real_import = (PFN_cuMemImportFromShareableHandle_v10020)*function;
        *function = (void *)import;
    }
    return result;
}

void *dlsym(void *restrict handle, const char *restrict name)
{
    void *(*real_dlsym)(void *, const char *) =
        (void *(*)(void *, const char *))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");

    if (strcmp(name, "cuGetProcAddress") != 0)
        return real_dlsym(handle, name);
    real_find = (PFN_cuGetProcAddress_v11030)real_dlsym(handle, name);
    return (void *)find;
}
