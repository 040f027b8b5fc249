/*
 * GPU memory and pinned memory. An allocation is a memfd, so processes can share it. Its GPU
 * address stays closed to the CPU, so host code that touches GPU memory crashes, as it would.
 */
#include "internal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULE ((size_t)2 << 20)

static const char allocation_kind[] = "allocation", range_kind[] = "address range",
                  mapping_kind[] = "mapping", pin_kind[] = "pinned range";

struct mock_allocation {
    struct mock_object object; /* live while it has handles or mappings */
    int fd, handles, mappings;
};

struct address_range {
    struct mock_object object;
    char *base, *reserved; /* `base` is `reserved`, rounded up to a granule */
    size_t bytes;
};

static bool holds(const char *base, size_t bytes, const void *address)
{
    return (uintptr_t)address - (uintptr_t)base < bytes;
}

struct mock_mapping *mock_mapping_at(const void *address)
{
    for (struct mock_object *object = mock_objects; object; object = object->next) {
        struct mock_mapping *mapping = (struct mock_mapping *)object;

        if (object->is_live && (object->kind == mapping_kind || object->kind == pin_kind) &&
            holds(mapping->base, mapping->bytes, address))
            return mapping;
    }
    return NULL;
}

static char *shadow_of(const struct mock_mapping *mapping, const void *address)
{
    return mapping->shadow + ((const char *)address - mapping->base);
}

void *mock_memory_at(const void *address)
{
    MOCK_LOCK();
    const struct mock_mapping *mapping = mock_mapping_at(address);

    return mapping ? shadow_of(mapping, address) : NULL;
}

void *mock_reach(const struct mock_op *op, const void *address, size_t bytes, const char *what)
{
    if (!address || bytes == 0)
        return NULL;
    struct mock_mapping *mapping = mock_mapping_at(address);

    MOCK_REQUIRE(mapping && holds(mapping->base, mapping->bytes, (const char *)address + bytes - 1),
                 "%s, %zu bytes at %p, is not mapped", what, bytes, address);
    MOCK_REQUIRE(mapping->gpus >> op->gpu & 1, "GPU %d has no access to %s", op->gpu, what);
    if (op->stream)
        *(op->graph ? &mapping->last_captured_use : &mapping->last_use) = op;
    return shadow_of(mapping, address);
}

static struct mock_mapping *add_mapping(const char *kind, char *base, size_t bytes, int gpu)
{
    static unsigned long long last_id;
    struct mock_mapping *mapping = mock_create(kind, sizeof *mapping, gpu);

    mapping->base = mapping->shadow = base;
    mapping->bytes = bytes;
    mapping->id = ++last_id;
    return mapping;
}

static struct mock_mapping *remove_mapping(const char *kind, const char *base)
{
    struct mock_mapping *mapping = mock_mapping_at(base);

    MOCK_REQUIRE(mapping && mapping->base == base, "no %s starts at %p", kind, base);
    MOCK_REQUIRE(!mock_may_run(mapping->last_use) && !mock_may_run(mapping->last_captured_use),
                 "a kernel that uses the %s may still run", kind);
    mock_destroy(kind, mapping);
    return mapping;
}

struct mock_mapping *mock_map(char *base, size_t bytes, int fd, int gpu)
{
    struct mock_mapping *mapping = add_mapping(mapping_kind, base, bytes, gpu);

    mapping->shadow = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    MOCK_REQUIRE(mapping->shadow != MAP_FAILED, "no memory: %m");
    return mapping;
}

struct mock_mapping *mock_unmap(const char *base)
{
    struct mock_mapping *mapping = remove_mapping(mapping_kind, base);

    munmap(mapping->shadow, mapping->bytes);
    return mapping;
}

static CUmemGenericAllocationHandle add_allocation(int fd, int gpu)
{
    struct mock_allocation *allocation = mock_create(allocation_kind, sizeof *allocation, gpu);

    MOCK_REQUIRE(fd >= 0, "no descriptor: %m");
    allocation->fd = fd;
    allocation->handles = 1;
    return (CUmemGenericAllocationHandle)allocation;
}

static struct mock_allocation *allocation_of(CUmemGenericAllocationHandle handle)
{
    struct mock_allocation *allocation = mock_use(allocation_kind, (void *)handle);

    MOCK_REQUIRE(allocation->handles > 0, "the handle has been released");
    return allocation;
}

static void free_if_unused(struct mock_allocation *allocation)
{
    allocation->object.is_live = allocation->handles + allocation->mappings > 0;
    if (!allocation->object.is_live)
        close(allocation->fd);
}

CUresult mock_cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags option)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    (void)option;
    mock_check_gpu(properties->location.id);
    *bytes = GRANULE;
    return CUDA_SUCCESS;
}

CUresult mock_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_ALLOCATES | MOCK_DISTURBS_CAPTURE);
    int fd = memfd_create("mock-gpu", MFD_CLOEXEC);

    MOCK_REQUIRE(bytes > 0 && bytes % GRANULE == 0 && !flags, "%zu bytes are no granules", bytes);
    MOCK_REQUIRE(ftruncate(fd, (off_t)bytes) == 0, "no memory: %m");
    mock_check_gpu(properties->location.id);
    *handle = add_allocation(fd, properties->location.id);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemRelease(CUmemGenericAllocationHandle handle)
{
    MOCK_ENTER(0);
    struct mock_allocation *allocation = allocation_of(handle);

    allocation->handles--;
    free_if_unused(allocation);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    const struct mock_mapping *mapping = mock_mapping_at(address);

    if (!mapping || !mapping->allocation)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->allocation->handles++;
    *handle = (CUmemGenericAllocationHandle)mapping->allocation;
    return CUDA_SUCCESS;
}

CUresult mock_cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type, unsigned long long flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    MOCK_REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags, "not a descriptor");
    *(int *)fd = fcntl(allocation_of(handle)->fd, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

/* The mock cannot tell which GPU another process allocated on. */
CUresult mock_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                             CUmemAllocationHandleType type)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    MOCK_REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, "not a descriptor");
    *handle = add_allocation(fcntl((int)(intptr_t)fd, F_DUPFD_CLOEXEC, 0), MOCK_GPUS);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemGetHandleForAddressRange(void *handle, CUdeviceptr base, size_t bytes,
                                            CUmemRangeHandleType type, unsigned long long flags)
{
    (void)handle, (void)base, (void)bytes, (void)type, (void)flags;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult mock_cuMemAddressReserve(CUdeviceptr *base, size_t bytes, size_t alignment,
                                  CUdeviceptr hint, unsigned long long flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    struct address_range *range = mock_create(range_kind, sizeof *range, -1);

    MOCK_REQUIRE(bytes % GRANULE == 0 && alignment <= GRANULE && !hint && !flags, "bad arguments");
    range->reserved =
        mmap(NULL, bytes + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    MOCK_REQUIRE(range->reserved != MAP_FAILED, "no addresses: %m");
    range->base = range->reserved + -(uintptr_t)range->reserved % GRANULE;
    range->bytes = bytes;
    *base = (CUdeviceptr)range->base;
    return CUDA_SUCCESS;
}

static struct address_range *range_at(CUdeviceptr address)
{
    for (struct mock_object *object = mock_objects; object; object = object->next) {
        struct address_range *range = (struct address_range *)object;

        if (object->is_live && object->kind == range_kind &&
            holds(range->base, range->bytes, (void *)address))
            return range;
    }
    mock_abort("%#llx is not reserved", address);
}

/* The addresses are never used again, so a stale pointer cannot reach a later allocation. */
CUresult mock_cuMemAddressFree(CUdeviceptr base, size_t bytes)
{
    MOCK_ENTER(0);
    struct address_range *range = range_at(base);

    MOCK_REQUIRE(range->base == (char *)base && range->bytes == bytes, "not the whole range");
    for (size_t at = 0; at < bytes; at += GRANULE)
        MOCK_REQUIRE(!mock_mapping_at(range->base + at), "the range is still mapped");
    mock_destroy(range_kind, range);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemMap(CUdeviceptr base, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    struct mock_allocation *allocation = allocation_of(handle);

    MOCK_REQUIRE(range_at(base) == range_at(base + bytes - 1) && !mock_mapping_at((void *)base) &&
                     !offset && !flags,
                 "the addresses are not reserved, or not free");
    mock_map((char *)base, bytes, allocation->fd, allocation->object.gpu)->allocation = allocation;
    allocation->mappings++;
    return CUDA_SUCCESS;
}

CUresult mock_cuMemSetAccess(CUdeviceptr base, size_t bytes, const CUmemAccessDesc *access,
                             size_t count)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    for (size_t at = 0; at < bytes; at += GRANULE) {
        struct mock_mapping *mapping = mock_mapping_at((char *)base + at);

        MOCK_REQUIRE(mapping, "the range is not all mapped");
        for (size_t i = 0; i < count; i++) {
            mock_check_gpu(access[i].location.id);
            mapping->gpus |= mock_settings.has_one_gpu ? ~0u : 1u << access[i].location.id;
        }
    }
    return CUDA_SUCCESS;
}

CUresult mock_cuMemUnmap(CUdeviceptr base, size_t bytes)
{
    MOCK_ENTER(0);
    for (size_t at = 0; at < bytes;) {
        struct mock_mapping *mapping = mock_unmap((char *)base + at);

        mapping->allocation->mappings--;
        free_if_unused(mapping->allocation);
        at += mapping->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult mock_cuMemHostRegister(void *base, size_t bytes, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT | MOCK_ALLOCATES | MOCK_DISTURBS_CAPTURE);
    MOCK_REQUIRE(!mock_mapping_at(base) && !mock_mapping_at((char *)base + bytes - 1),
                 "the memory is pinned already");
    add_mapping(pin_kind, base, bytes, -1)->gpus =
        flags & CU_MEMHOSTREGISTER_PORTABLE ? ~0u : 1u << mock_current_gpu();
    return CUDA_SUCCESS;
}

CUresult mock_cuMemHostUnregister(void *base)
{
    MOCK_ENTER(MOCK_NEEDS_CONTEXT | MOCK_DISTURBS_CAPTURE);
    MOCK_REQUIRE(!mock_is_busy(), "it would wait for kernels, and hold up other launches");
    remove_mapping(pin_kind, base);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    MOCK_REQUIRE(mock_mapping_at(host) && !flags, "the memory is not pinned");
    *address = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

CUresult mock_cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    const struct mock_mapping *mapping = mock_mapping_at((void *)address);

    if (!mapping)
        return CUDA_ERROR_NOT_FOUND;
    *base = (CUdeviceptr)mapping->base;
    *bytes = mapping->bytes;
    return CUDA_SUCCESS;
}

CUresult mock_cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address)
{
    MOCK_ENTER(0);
    const struct mock_mapping *mapping = mock_mapping_at((void *)address);

    if (!mapping)
        return CUDA_ERROR_INVALID_VALUE;
    bool has_access = mock_current_gpu() >= 0 && mapping->gpus >> mock_current_gpu() & 1;

    if (which == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value =
            mapping->object.kind == pin_kind ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    else if (which == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        *(bool *)value = mapping->allocator == MOCK_CUDA_MALLOC;
    else if (which == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)value = mock_context_of(mapping->allocation ? -1 : mapping->object.gpu);
    else if (which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = mapping->allocation ? mapping->allocation->object.gpu : mapping->object.gpu;
    else if (which == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(unsigned long long *)value = mapping->id;
    else if (which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(CUdeviceptr *)value = has_access ? address : 0;
    else if (which == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS)
        *(unsigned *)value = has_access ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : 0;
    else
        mock_abort("attribute %d is not modelled", which);
    return CUDA_SUCCESS;
}

/* Copies and fills happen at once, and are not recorded. */
static void *reach_now(CUdeviceptr address, size_t bytes, CUstream stream)
{
    mock_require_uncaptured(stream);
    return mock_reach(&(struct mock_op){.gpu = mock_current_gpu()}, (void *)address, bytes,
                      "the memory");
}

CUresult mock_cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    memcpy(reach_now(to, bytes, stream), from, bytes);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    memcpy(to, reach_now(from, bytes, stream), bytes);
    return CUDA_SUCCESS;
}

CUresult mock_cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    memset(reach_now(to, bytes, stream), value, bytes);
    return CUDA_SUCCESS;
}
