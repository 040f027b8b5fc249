#include "memory/gpu_region.h"

#include "base/config.h"
#include "base/sizes.h"

static void unmap_range(struct weft_region *region)
{
    weft_cuda.MemUnmap((CUdeviceptr)region->base, region->bytes);
    weft_cuda.MemAddressFree((CUdeviceptr)region->base, region->bytes);
}

static void unmap(struct weft_region *region)
{
    unmap_range(region);
    weft_cuda.MemRelease(region->allocation);
}

static CUresult grant(const struct weft_region *region, CUdevice ordinal)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
        .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };

    return weft_cuda.MemSetAccess((CUdeviceptr)region->base, region->bytes, &access, 1);
}

bool weft_gpu_region_grant(const struct weft_region *region, CUdevice ordinal)
{
    return grant(region, ordinal) == CUDA_SUCCESS;
}

/* Maps mapping->allocation for the device, and releases it on failure. */
static CUresult map(const struct weft_device *device, struct weft_region *mapping)
{
    CUdeviceptr base = 0;
    CUresult result = weft_cuda.MemAddressReserve(&base, mapping->bytes, 0, 0, 0);

    if (result != CUDA_SUCCESS)
        goto release;
    result = weft_cuda.MemMap(base, mapping->bytes, 0, mapping->allocation, 0);
    if (result != CUDA_SUCCESS)
        goto free_address;
    mapping->base = (char *)base;
    result = grant(mapping, device->ordinal);
    if (result == CUDA_SUCCESS)
        return result;
    weft_cuda.MemUnmap(base, mapping->bytes);
free_address:
    weft_cuda.MemAddressFree(base, mapping->bytes);
release:
    weft_cuda.MemRelease(mapping->allocation);
    return result;
}

/* Allocates on the GPU `owner`, and maps that for the device. */
static CUresult create(const struct weft_device *device, CUdevice owner, size_t bytes,
                       struct weft_region *mapping)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = device->exports_memory ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                       : CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = owner},
        .allocFlags.gpuDirectRDMACapable = device->has_gpudirect,
    };
    size_t unit = 0;
    CUresult result = weft_cuda.MemGetAllocationGranularity(&unit, &properties,
                                                            CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);

    if (result != CUDA_SUCCESS)
        return result;
    *mapping = (struct weft_region){.bytes = weft_round_up(bytes, unit), .unmap = unmap};
    result = mapping->bytes < bytes
                 ? CUDA_ERROR_OUT_OF_MEMORY
                 : weft_cuda.MemCreate(&mapping->allocation, mapping->bytes, &properties, 0);
    return result == CUDA_SUCCESS ? map(device, mapping) : result;
}

weft_status weft_gpu_region_create(int rank, const struct weft_device *device, size_t bytes,
                                   struct weft_region **region)
{
    struct weft_region mapping;
    CUresult result = create(device, device->ordinal, bytes, &mapping);

    if (result != CUDA_SUCCESS)
        return weft_fail(WEFT_ERR_CUDA, rank, "cannot allocate %zu KiB on GPU %d: %s", bytes >> 10,
                         device->ordinal, weft_cuda_explain(result));
    return weft_region_adopt(rank, mapping, region);
}

weft_status weft_gpu_region_borrow(int rank, const struct weft_device *device, CUdevice owner,
                                   size_t bytes, struct weft_region **region)
{
    struct weft_region mapping;
    CUresult result = create(device, owner, bytes, &mapping);

    if (result == CUDA_SUCCESS)
        return weft_region_adopt(rank, mapping, region);
    weft_log_info(rank, "cannot use the memory of GPU %d: %s", owner, weft_cuda_explain(result));
    *region = NULL;
    return WEFT_OK;
}

weft_status weft_gpu_region_export(int rank, const struct weft_region *region, int *fd)
{
    return WEFT_CUDA(rank, MemExportToShareableHandle, fd, region->allocation,
                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

int weft_gpu_region_dmabuf(const struct weft_region *region)
{
    int fd = -1;

    if (!weft_config_number(WEFT_SETTING_DMABUF))
        return -1;
    CUresult result = weft_cuda.MemGetHandleForAddressRange(
        &fd, (CUdeviceptr)region->base, region->bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

    return result == CUDA_SUCCESS ? fd : -1;
}

/* Maps a peer's allocation at `at`. The mapping keeps it alive, so the handle is released. */
static CUresult map_descriptor(int fd, CUdeviceptr at, size_t bytes)
{
    CUmemGenericAllocationHandle allocation = 0;
    CUresult result = weft_cuda.MemImportFromShareableHandle(
        &allocation, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

    if (result != CUDA_SUCCESS)
        return result;
    result = weft_cuda.MemMap(at, bytes, 0, allocation, 0);
    weft_cuda.MemRelease(allocation);
    return result;
}

static CUresult map_descriptors(const struct weft_device *device, const int *fds,
                                const uint64_t *sizes, struct weft_region *mapping)
{
    CUdeviceptr base = 0;
    size_t mapped = 0;
    CUresult result = weft_cuda.MemAddressReserve(&base, mapping->bytes, 0, 0, 0);

    if (result != CUDA_SUCCESS)
        return result;
    mapping->base = (char *)base;
    while (mapped < mapping->bytes &&
           (result = map_descriptor(*fds++, base + mapped, *sizes)) == CUDA_SUCCESS)
        mapped += *sizes++;
    if (result == CUDA_SUCCESS)
        result = grant(mapping, device->ordinal);
    if (result == CUDA_SUCCESS)
        return result;
    if (mapped)
        weft_cuda.MemUnmap(base, mapped);
    weft_cuda.MemAddressFree(base, mapping->bytes);
    return result;
}

weft_status weft_gpu_region_import(int rank, const struct weft_device *device, const int *fds,
                                   const uint64_t *sizes, unsigned count,
                                   struct weft_region **region)
{
    struct weft_region mapping = {.unmap = unmap_range};

    for (unsigned i = 0; i < count; i++)
        mapping.bytes += sizes[i];
    CUresult result = map_descriptors(device, fds, sizes, &mapping);
    if (result == CUDA_SUCCESS)
        return weft_region_adopt(rank, mapping, region);
    weft_log_info(rank, "cannot map a peer's GPU memory: %s", weft_cuda_explain(result));
    *region = NULL;
    return WEFT_OK;
}

static void close_legacy(struct weft_region *region)
{
    weft_cuda.IpcCloseMemHandle((CUdeviceptr)region->base);
}

/* The driver counts a context's opens of a handle, so the program may have it open too. */
struct weft_region *weft_gpu_region_import_legacy(int rank, CUipcMemHandle handle, size_t bytes)
{
    CUdeviceptr base = 0;
    CUresult result = weft_cuda.IpcOpenMemHandle(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    struct weft_region mapping = {.base = (char *)base, .bytes = bytes, .unmap = close_legacy};
    struct weft_region *region = NULL;

    if (result == CUDA_SUCCESS)
        weft_region_adopt(rank, mapping, &region);
    else
        weft_log_info(rank, "cannot map a peer's cudaMalloc memory: %s", weft_cuda_explain(result));
    return region;
}
