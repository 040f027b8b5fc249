#include "transport/ipc.h"

#include "base/sizes.h"

static void unmap(struct weft_region *region)
{
    weft_cuda.MemUnmap((CUdeviceptr)region->base, region->bytes);
    weft_cuda.MemAddressFree((CUdeviceptr)region->base, region->bytes);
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

bool weft_ipc_grant(const struct weft_region *region, CUdevice ordinal)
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

weft_status weft_ipc_create(int rank, const struct weft_device *device, size_t bytes,
                            struct weft_region **region)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = device->exports_memory ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                       : CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal},
        .allocFlags.gpuDirectRDMACapable = device->has_gpudirect,
    };
    size_t unit = 0;

    WEFT_TRY(WEFT_CUDA(rank, MemGetAllocationGranularity, &unit, &properties,
                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    struct weft_region mapping = {.bytes = weft_round_up(bytes, unit), .unmap = unmap};
    CUresult result = mapping.bytes < bytes
                          ? CUDA_ERROR_OUT_OF_MEMORY
                          : weft_cuda.MemCreate(&mapping.allocation, mapping.bytes, &properties, 0);
    if (result == CUDA_SUCCESS)
        result = map(device, &mapping);
    if (result != CUDA_SUCCESS)
        return weft_fail(WEFT_ERR_CUDA, rank, "cannot allocate %zu KiB on GPU %d: %s", bytes >> 10,
                         device->ordinal, weft_cuda_explain(result));
    return weft_region_adopt(rank, mapping, region);
}

weft_status weft_ipc_export(int rank, const struct weft_region *region, int *fd)
{
    return WEFT_CUDA(rank, MemExportToShareableHandle, fd, region->allocation,
                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

int weft_ipc_dmabuf(const struct weft_region *region)
{
    int fd = -1;
    CUresult result = weft_cuda.MemGetHandleForAddressRange(
        &fd, (CUdeviceptr)region->base, region->bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

    return result == CUDA_SUCCESS ? fd : -1;
}

weft_status weft_ipc_import(int rank, const struct weft_device *device, int fd, size_t bytes,
                            struct weft_region **region)
{
    struct weft_region mapping = {.bytes = bytes, .unmap = unmap};
    CUresult result = weft_cuda.MemImportFromShareableHandle(
        &mapping.allocation, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

    if (result == CUDA_SUCCESS)
        result = map(device, &mapping);
    if (result == CUDA_SUCCESS)
        return weft_region_adopt(rank, mapping, region);
    weft_log_info(rank, "cannot map a peer's GPU memory: %s", weft_cuda_explain(result));
    *region = NULL;
    return WEFT_OK;
}
