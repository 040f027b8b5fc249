/* The entry points behind ncclMemAlloc and ncclMemFree. */
#include "registry/registry.h"
#include "transport/proxy/net_buffers.h"
#include "weft/weft.h"

weft_status weft_memory_alloc(size_t bytes, void **pointer)
{
    struct weft_device *device = NULL;

    *pointer = NULL;
    if (bytes == 0)
        return WEFT_OK;
    WEFT_TRY(weft_device_choose(WEFT_NO_RANK, WEFT_CURRENT_DEVICE, &device));
    return weft_mem_alloc_create(device, bytes, pointer);
}

weft_status weft_memory_free(void *pointer)
{
    if (!pointer)
        return WEFT_OK;
    struct weft_region_ref block = weft_mem_alloc_take(pointer);
    if (!block.region)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "MemFree: %p did not come from MemAlloc, or is already freed", pointer);
    weft_registry_forget(block.region->base, block.region->bytes);
    weft_net_buffers_forget(block.region->base, block.region->bytes);
    weft_region_ref_release(block);
    return WEFT_OK;
}
