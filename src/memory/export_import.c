#include "memory/export_import.h"

#include "memory/gpu_region.h"
#include "memory/mem_alloc_host.h"

/* CUDA's ID of the allocation at `address`, which a process never reuses, or 0 if there is none. */
static uint64_t buffer_id(uint64_t address)
{
    unsigned long long id = 0;
    CUresult result = weft_cuda.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);

    return result == CUDA_SUCCESS ? id : 0;
}

static bool segment_at(uint64_t address, struct weft_segment *segment)
{
    unsigned type = 0;
    CUdeviceptr base = 0;
    size_t bytes = 0;

    if (weft_cuda.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) !=
            CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE ||
        weft_cuda.MemGetAddressRange(&base, &bytes, address) != CUDA_SUCCESS)
        return false;
    *segment = (struct weft_segment){base, bytes, buffer_id(base)};
    return segment->id != 0 && weft_range_holds(base, bytes, address, 1);
}

bool weft_segment_lasts(const struct weft_segment *segment)
{
    return buffer_id(segment->base) == segment->id;
}

bool weft_segment_is_replaced(const struct weft_segment *segment)
{
    uint64_t id = buffer_id(segment->base);

    return id != 0 && id != segment->id;
}

enum weft_allocator weft_segment_allocator(const struct weft_segment *segment,
                                           const struct weft_device *device)
{
    struct weft_region_ref block = weft_mem_alloc_find((void *)segment->base, segment->bytes);
    CUmemGenericAllocationHandle handle = 0;
    CUcontext context = NULL;
    unsigned is_capable = 0;

    weft_region_ref_release(block);
    if (block.region)
        return WEFT_ALLOCATOR_MEM_ALLOC;
    if (weft_cuda.MemRetainAllocationHandle(&handle, (void *)segment->base) == CUDA_SUCCESS) {
        weft_cuda.MemRelease(handle);
        return WEFT_ALLOCATOR_MEM_CREATE;
    }
    weft_cuda.PointerGetAttribute(&is_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                  segment->base);
    weft_cuda.PointerGetAttribute((void *)&context, CU_POINTER_ATTRIBUTE_CONTEXT, segment->base);
    return is_capable && context == device->context ? WEFT_ALLOCATOR_CUDA_MALLOC
                                                    : WEFT_ALLOCATOR_OTHER;
}

bool weft_allocation_export_legacy(const struct weft_segment *segment,
                                   struct weft_allocation *allocation)
{
    *allocation = (struct weft_allocation){.base = segment->base,
                                           .bytes = segment->bytes,
                                           .identity = segment->id,
                                           .count = 1,
                                           .sizes = {segment->bytes},
                                           .is_legacy = true};
    return weft_cuda.IpcGetMemHandle(&allocation->handle, segment->base) == CUDA_SUCCESS;
}

static int export_segment(const struct weft_segment *segment)
{
    CUmemGenericAllocationHandle handle = 0;
    int fd = -1;

    if (weft_cuda.MemRetainAllocationHandle(&handle, (void *)segment->base) != CUDA_SUCCESS)
        return -1;
    CUresult result = weft_cuda.MemExportToShareableHandle(
        &fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    weft_cuda.MemRelease(handle);
    return result == CUDA_SUCCESS ? fd : -1;
}

const char *weft_allocation_list_segments(const void *at, size_t bytes,
                                          struct weft_segment *segments, unsigned *count)
{
    uint64_t next = (uintptr_t)at, end = next + bytes;

    for (*count = 0; next < end; ++*count) {
        if (*count == WEFT_FD_MESSAGE_FDS)
            return "it spans too many allocations";
        if (!segment_at(next, &segments[*count]))
            return "it is not all in GPU memory";
        next = segments[*count].base + segments[*count].bytes;
    }
    return NULL;
}

/* `identity` is the sum of the segments' IDs. IDs only rise, so any remapping changes it. */
bool weft_allocation_export_gpu(const struct weft_segment *segments, unsigned count,
                                struct weft_allocation *allocation, struct weft_fd_message *message)
{
    *allocation = (struct weft_allocation){.base = segments->base, .count = count};
    for (unsigned i = 0; i < count; i++) {
        int fd = export_segment(&segments[i]);

        if (fd < 0)
            return false;
        message->fds[message->fd_count++] = fd;
        allocation->sizes[i] = segments[i].bytes;
        allocation->bytes += segments[i].bytes;
        allocation->identity += segments[i].id;
    }
    return true;
}

bool weft_allocation_export_host(const struct weft_region *region,
                                 struct weft_allocation *allocation,
                                 struct weft_fd_message *message)
{
    int fd = region ? weft_mem_alloc_host_export(region) : -1;

    if (fd < 0)
        return false;
    *allocation = (struct weft_allocation){.base = (uintptr_t)region->base,
                                           .bytes = region->bytes,
                                           .identity = region->serial,
                                           .offset = region->offset,
                                           .count = 1,
                                           .sizes = {region->bytes}};
    message->fds[message->fd_count++] = fd;
    return true;
}

struct weft_region_ref weft_allocation_import(int rank, const struct weft_device *device,
                                              const struct weft_allocation *allocation,
                                              const int *fds)
{
    struct weft_region_ref block = {.device = device};
    CUstreamCaptureMode saved;

    if (!device) {
        if (!allocation->is_legacy)
            block.region =
                weft_mem_alloc_host_import(fds[0], allocation->offset, allocation->bytes);
    } else if (weft_device_enter_quietly(device, &saved)) {
        if (allocation->is_legacy)
            block.region =
                weft_gpu_region_import_legacy(rank, allocation->handle, allocation->bytes);
        else
            weft_gpu_region_import(rank, device, fds, allocation->sizes, allocation->count,
                                   &block.region);
        weft_device_leave(saved);
    }
    return block;
}

bool weft_segment_is_reached_by(const struct weft_segment *segment,
                                const struct weft_device *device)
{
    CUstreamCaptureMode saved;
    CUdeviceptr seen = 0;
    unsigned access = 0;

    if (!weft_device_enter_quietly(device, &saved))
        return false;
    weft_cuda.PointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, segment->base);
    weft_cuda.PointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, segment->base);
    weft_device_leave(saved);
    return seen == segment->base && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
}
