#include "memory/remap.h"

#include "memory/gpu_region.h"

/* Frees a region that was once emptied, and so is mapped only if it has an `allocation`. */
static void unmap_remapped(struct weft_region *region)
{
    weft_remap_empty(region);
    weft_cuda.MemAddressFree((CUdeviceptr)region->base, region->bytes);
}

void weft_remap_empty(struct weft_region *region)
{
    if (region->allocation || region->unmap != unmap_remapped)
        weft_cuda.MemUnmap((CUdeviceptr)region->base, region->bytes);
    if (region->allocation)
        weft_cuda.MemRelease(region->allocation);
    region->allocation = 0;
    region->unmap = unmap_remapped;
}

static weft_status fill(int rank, struct weft_region *region,
                        CUmemGenericAllocationHandle allocation)
{
    weft_status status =
        WEFT_CUDA(rank, MemMap, (CUdeviceptr)region->base, region->bytes, 0, allocation, 0);

    if (status == WEFT_OK)
        region->allocation = allocation;
    else
        weft_cuda.MemRelease(allocation);
    return status;
}

weft_status weft_remap_create(int rank, const struct weft_device *device,
                              struct weft_region *region)
{
    struct weft_region *fresh = NULL;

    WEFT_TRY(weft_gpu_region_create(rank, device, region->bytes, &fresh));
    CUmemGenericAllocationHandle allocation = fresh->allocation;
    fresh->allocation = 0;
    weft_remap_empty(fresh);
    weft_region_release(fresh);
    return fill(rank, region, allocation);
}

weft_status weft_remap_import(int rank, int fd, struct weft_region *region)
{
    CUmemGenericAllocationHandle allocation = 0;

    WEFT_TRY(WEFT_CUDA(rank, MemImportFromShareableHandle, &allocation, (void *)(intptr_t)fd,
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return fill(rank, region, allocation);
}
