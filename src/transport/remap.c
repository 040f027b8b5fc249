#include "transport/remap.h"

static void free_addresses(struct weft_region *region)
{
    weft_cuda.MemAddressFree((CUdeviceptr)region->base, region->bytes);
}

static void unmap_memory(struct weft_region *region)
{
    weft_cuda.MemUnmap((CUdeviceptr)region->base, region->bytes);
    region->unmap = free_addresses;
}

void weft_remap_empty(struct weft_region *region)
{
    if (region->unmap == free_addresses)
        return;
    unmap_memory(region);
    weft_cuda.MemRelease(region->allocation);
}

weft_status weft_remap_fill(int rank, struct weft_region *region, struct weft_region *fresh)
{
    void (*unmap)(struct weft_region *) = fresh->unmap;
    CUmemGenericAllocationHandle allocation = fresh->allocation;

    unmap_memory(fresh);
    weft_region_release(fresh);
    weft_status status =
        WEFT_CUDA(rank, MemMap, (CUdeviceptr)region->base, region->bytes, 0, allocation, 0);
    if (status != WEFT_OK) {
        weft_cuda.MemRelease(allocation);
        return status;
    }
    region->allocation = allocation;
    region->unmap = unmap;
    return WEFT_OK;
}
