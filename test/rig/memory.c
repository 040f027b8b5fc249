/*
 * Doubles of the driver's functions for shared memory. The real GPU can reach all of its memory, so
 * these note which described GPU owns each allocation, and refuse what that machine would.
 */
#include "double.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/*
 * An exported descriptor tells the importer its GPU by the number of its I/O signal, which travels
 * with it. No such signal is ever sent, since O_ASYNC is not set.
 */
#define SIGNAL_OF_GPU_0 (SIGRTMIN + 1)

/* An allocation's handle, or a mapping of one. */
struct record {
    struct record *next;
    unsigned long long start, length; /* a handle has the length 1 */
    int owner;                        /* RIG_NONE if the descriptor did not say */
    bool is_imported;
    unsigned granted; /* a bit for each described GPU that has access to the mapping */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *handles, *mappings;

static bool overlaps(const struct record *record, unsigned long long start,
                     unsigned long long length)
{
    return record->start < start + length && start < record->start + record->length;
}

static void forget(struct record **link, unsigned long long start, unsigned long long length)
{
    pthread_mutex_lock(&lock);
    while (*link) {
        struct record *record = *link;

        if (overlaps(record, start, length)) {
            *link = record->next;
            free(record);
        } else {
            link = &record->next;
        }
    }
    pthread_mutex_unlock(&lock);
}

/* The driver reuses the values of released handles, so a new record replaces any old one. */
static void note(struct record **list, struct record record)
{
    struct record *copy = malloc(sizeof *copy);

    if (!copy)
        abort();
    forget(list, record.start, record.length);
    pthread_mutex_lock(&lock);
    record.next = *list;
    *copy = record;
    *list = copy;
    pthread_mutex_unlock(&lock);
}

/* Has the length 0 if there is none, as for memory that a framework has mapped. */
static struct record record_at(struct record *const *list, unsigned long long at)
{
    pthread_mutex_lock(&lock);
    const struct record *record = *list;
    while (record && !overlaps(record, at, 1))
        record = record->next;
    struct record found = record ? *record : (struct record){.owner = RIG_NONE};
    pthread_mutex_unlock(&lock);
    return found;
}

static bool can_map(int gpu, int owner)
{
    /* All pairs of different GPUs are alike in this, so any other stands for an unknown owner. */
    return rig_can_map(rig_machine(), gpu, owner == RIG_NONE ? !gpu : owner);
}

/* Replaces a described GPU's ordinal with the real one's. False if there is no such GPU. */
static bool translate(CUmemLocation *location, int *gpu)
{
    *gpu = RIG_NONE;
    if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return true;
    *gpu = rig_gpu_of(location->id);
    location->id = RIG_REAL_GPU;
    return *gpu != RIG_NONE;
}

CUresult rig_cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                           CUmemAllocationGranularity_flags option)
{
    CUmemAllocationProp real = *properties;
    int gpu = RIG_NONE;

    if (!translate(&real.location, &gpu))
        return CUDA_ERROR_INVALID_DEVICE;
    return rig_real.MemGetAllocationGranularity(bytes, &real, option);
}

CUresult rig_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                         const CUmemAllocationProp *properties, unsigned long long flags)
{
    CUmemAllocationProp real = *properties;
    int gpu = RIG_NONE;

    if (!translate(&real.location, &gpu))
        return CUDA_ERROR_INVALID_DEVICE;
    CUresult result = rig_real.MemCreate(handle, bytes, &real, flags);
    if (result == CUDA_SUCCESS)
        note(&handles, (struct record){.start = *handle, .length = 1, .owner = gpu});
    return result;
}

CUresult rig_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    struct record record = record_at(&mappings, (uintptr_t)address);
    CUresult result = rig_real.MemRetainAllocationHandle(handle, address);

    if (result == CUDA_SUCCESS)
        note(&handles,
             (struct record){.start = *handle,
                             .length = 1,
                             .owner = record.length ? record.owner : rig_gpu_of_context(NULL),
                             .is_imported = record.is_imported});
    return result;
}

CUresult rig_cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                          CUmemAllocationHandleType type, unsigned long long flags)
{
    CUresult result = rig_real.MemExportToShareableHandle(fd, handle, type, flags);

    if (result == CUDA_SUCCESS && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        fcntl(*(int *)fd, F_SETSIG, SIGNAL_OF_GPU_0 + record_at(&handles, handle).owner);
    return result;
}

CUresult rig_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                            CUmemAllocationHandleType type)
{
    int owner = fcntl((int)(intptr_t)fd, F_GETSIG) - SIGNAL_OF_GPU_0;

    owner = owner < 0 ? RIG_NONE : owner;
    if (rig_machine()->view == RIG_SEES_ONE && owner != rig_gpu_of(0))
        return CUDA_ERROR_INVALID_DEVICE;
    CUresult result = rig_real.MemImportFromShareableHandle(handle, fd, type);
    if (result == CUDA_SUCCESS)
        note(&handles,
             (struct record){.start = *handle, .length = 1, .owner = owner, .is_imported = true});
    return result;
}

/* Stores into this mapping succeed, and nobody ever sees them. */
static CUresult map_private_memory(CUdeviceptr at, size_t bytes)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, RIG_REAL_GPU}};
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = rig_real.MemCreate(&handle, bytes, &properties, 0);

    if (result != CUDA_SUCCESS)
        return result;
    result = rig_real.MemMap(at, bytes, 0, handle, 0);
    rig_real.MemRelease(handle);
    return result;
}

static int current_gpu(void)
{
    CUcontext context = NULL;

    rig_real.CtxGetCurrent(&context);
    return rig_gpu_of_context(context);
}

/* A legacy handle has no room for its GPU, so a link in the rig's folder, named after it, says. */
static void name_link(const CUipcMemHandle *handle, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX - 2 * sizeof *handle, "%s/", getenv(RIG_SYSFS_VARIABLE));

    for (size_t i = 0; i < sizeof *handle; i++)
        snprintf(path + length + 2 * i, 3, "%02x", (unsigned char)handle->reserved[i]);
}

CUresult rig_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr base)
{
    CUresult result = rig_real.IpcGetMemHandle(handle, base);
    char path[PATH_MAX], owner[] = {(char)('0' + current_gpu()), '\0'};

    if (result != CUDA_SUCCESS)
        return result;
    name_link(handle, path);
    return symlink(owner, path) == 0 || errno == EEXIST ? CUDA_SUCCESS : CUDA_ERROR_MAP_FAILED;
}

CUresult rig_cuIpcOpenMemHandle(CUdeviceptr *base, CUipcMemHandle handle, unsigned flags)
{
    char path[PATH_MAX], digit = 0;

    name_link(&handle, path);
    int owner = readlink(path, &digit, 1) == 1 ? digit - '0' : RIG_NONE;
    if (!can_map(current_gpu(), owner))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    return rig_real.IpcOpenMemHandle(base, handle, flags);
}

CUresult rig_cuMemMap(CUdeviceptr at, size_t bytes, size_t offset,
                      CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct record record = record_at(&handles, handle);
    bool loses_writes = rig_machine()->peer_access == RIG_PEER_ACCESS_LOSES_WRITES &&
                        record.is_imported && record.owner != current_gpu();
    CUresult result = loses_writes ? map_private_memory(at, bytes)
                                   : rig_real.MemMap(at, bytes, offset, handle, flags);

    record.start = at;
    record.length = bytes;
    if (result == CUDA_SUCCESS)
        note(&mappings, record);
    return result;
}

CUresult rig_cuMemUnmap(CUdeviceptr at, size_t bytes)
{
    forget(&mappings, at, bytes);
    return rig_real.MemUnmap(at, bytes);
}

/* Returns whether `gpu` may have access to the whole range. With `grants`, notes that it has. */
static bool visit_mappings(CUdeviceptr at, size_t bytes, int gpu, bool grants)
{
    bool allowed = true;

    pthread_mutex_lock(&lock);
    for (struct record *record = mappings; record; record = record->next)
        if (overlaps(record, at, bytes)) {
            allowed &= can_map(gpu, record->owner);
            record->granted |= (unsigned)grants << gpu;
        }
    pthread_mutex_unlock(&lock);
    return allowed;
}

CUresult rig_cuMemSetAccess(CUdeviceptr at, size_t bytes, const CUmemAccessDesc *access,
                            size_t count)
{
    for (; count > 0; count--, access++) {
        CUmemAccessDesc real = *access;
        int gpu = RIG_NONE;

        if (!translate(&real.location, &gpu) || gpu == RIG_NONE)
            return CUDA_ERROR_INVALID_DEVICE;
        if (!visit_mappings(at, bytes, gpu, false))
            return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
        /* All described GPUs are one to the real driver, so only the first grant is news to it. */
        bool is_granted =
            record_at(&mappings, at).granted && record_at(&mappings, at + bytes - 1).granted;
        CUresult result = is_granted ? CUDA_SUCCESS : rig_real.MemSetAccess(at, bytes, &real, 1);
        if (result != CUDA_SUCCESS)
            return result;
        visit_mappings(at, bytes, gpu, true);
    }
    return CUDA_SUCCESS;
}

/* Memory from cuMemAlloc belongs to its context, since no test enables peer access to it. */
static bool current_gpu_reaches(CUdeviceptr at)
{
    struct record mapping = record_at(&mappings, at);
    CUcontext context = NULL;
    unsigned type = 0;

    if (mapping.length)
        return mapping.granted >> current_gpu() & 1;
    if (rig_real.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at) != CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE)
        return true;
    rig_real.PointerGetAttribute((void *)&context, CU_POINTER_ATTRIBUTE_CONTEXT, at);
    return rig_gpu_of_context(context) == current_gpu();
}

CUresult rig_cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr at)
{
    CUresult result = rig_real.PointerGetAttribute(value, which, at);

    if (result != CUDA_SUCCESS)
        return result;
    if (which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && !current_gpu_reaches(at))
        return CUDA_ERROR_INVALID_VALUE;
    if (which == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS && !current_gpu_reaches(at))
        *(unsigned *)value = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
    return CUDA_SUCCESS;
}
