/* Buffers that the library allocates for the program. */
#include "transport/ipc.h"
#include "weft/weft.h"

#include <pthread.h>
#include <stdlib.h>

#define HOST_ALIGNMENT 4096

struct buffer {
    struct buffer *next;
    void *base;
    struct weft_device *device; /* NULL on the host */
    struct weft_region *region;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers;

/* As in NCCL, every GPU that can reach the buffer may. */
static weft_status allocate_on_gpu(struct buffer *buffer, size_t bytes)
{
    CUdevice own = buffer->device->ordinal;
    int count = 0;

    WEFT_TRY(WEFT_CUDA(WEFT_NO_RANK, DeviceGetCount, &count));
    WEFT_TRY(weft_ipc_create(WEFT_NO_RANK, buffer->device, bytes, &buffer->region));
    for (CUdevice other = 0; other < count; other++) {
        int reaches = 0;

        if (other != own && weft_cuda.DeviceCanAccessPeer(&reaches, other, own) == CUDA_SUCCESS &&
            reaches)
            weft_ipc_grant(buffer->region, other);
    }
    buffer->base = buffer->region->base;
    return WEFT_OK;
}

static weft_status allocate(struct buffer *buffer, size_t bytes)
{
    CUstreamCaptureMode saved;

    WEFT_TRY(weft_device_choose(WEFT_NO_RANK, WEFT_CURRENT_DEVICE, &buffer->device));
    if (!buffer->device) {
        if (posix_memalign(&buffer->base, HOST_ALIGNMENT, bytes) != 0)
            return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                             "cannot allocate %zu KiB of host memory", bytes >> 10);
        return WEFT_OK;
    }
    WEFT_TRY(weft_device_enter(WEFT_NO_RANK, buffer->device, &saved));
    weft_status status = allocate_on_gpu(buffer, bytes);
    weft_device_leave(saved);
    return status;
}

weft_status weft_memory_alloc(size_t bytes, void **pointer)
{
    *pointer = NULL;
    if (bytes == 0)
        return WEFT_OK;
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory");
    weft_status status = allocate(buffer, bytes);
    if (status != WEFT_OK) {
        free(buffer);
        return status;
    }
    *pointer = buffer->base;
    pthread_mutex_lock(&lock);
    buffer->next = buffers;
    buffers = buffer;
    pthread_mutex_unlock(&lock);
    return WEFT_OK;
}

weft_status weft_memory_free(void *pointer)
{
    struct buffer **link = &buffers;
    CUstreamCaptureMode saved;

    if (!pointer)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    while (*link && (*link)->base != pointer)
        link = &(*link)->next;
    struct buffer *buffer = *link;
    if (buffer)
        *link = buffer->next;
    pthread_mutex_unlock(&lock);
    if (!buffer)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "MemFree: %p did not come from MemAlloc, or is already freed", pointer);
    if (!buffer->device) {
        free(buffer->base);
    } else if (weft_device_enter_quietly(buffer->device, &saved)) {
        weft_region_release(buffer->region);
        weft_device_leave(saved);
    }
    free(buffer);
    return WEFT_OK;
}
