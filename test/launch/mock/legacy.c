/* The program's cudaMalloc memory, and legacy IPC. A handle names a memfd of its process. */
#include "internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(sizeof(struct mock_ipc_handle) <= sizeof(CUipcMemHandle), "it fits a handle");

static struct mock_ipc_counts counts;
static bool refuses;

static char *reserve(size_t bytes)
{
    char *base = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    MOCK_REQUIRE(base != MAP_FAILED, "no addresses: %m");
    return base;
}

char *mock_malloc(enum mock_allocator allocator, int gpu, size_t bytes, char *at)
{
    MOCK_LOCK();
    int fd = memfd_create("mock-gpu", MFD_CLOEXEC);

    MOCK_REQUIRE(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, "no memory: %m");
    struct mock_mapping *mapping = mock_map(at ? at : reserve(bytes), bytes, fd, gpu);

    mapping->allocator = allocator;
    mapping->fd = fd;
    mapping->gpus = 1u << gpu;
    return mapping->base;
}

void mock_free(char *base)
{
    MOCK_LOCK();
    close(mock_unmap(base)->fd);
}

struct mock_ipc_counts mock_ipc_counts(void)
{
    MOCK_LOCK();
    return counts;
}

void mock_refuse_ipc(bool refused)
{
    MOCK_LOCK();
    refuses = refused;
}

CUresult mock_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr base)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT | MOCK_DISTURBS_CAPTURE);
    const struct mock_mapping *mapping = mock_mapping_at((void *)base);

    MOCK_REQUIRE(mapping && mapping->base == (char *)base && mapping->allocator == MOCK_CUDA_MALLOC,
                 "not the base of memory from cudaMalloc");
    struct mock_ipc_handle made = {getpid(), mapping->fd, base, mapping->bytes, mapping->id};

    memset(handle, 0, sizeof *handle);
    memcpy(handle, &made, sizeof made);
    return CUDA_SUCCESS;
}

/* An open mapping of memory that is, or was, at these addresses in the handle's process. */
static struct mock_mapping *find_opened(const struct mock_ipc_handle *handle)
{
    for (struct mock_object *object = mock_objects; object; object = object->next) {
        struct mock_mapping *mapping = (struct mock_mapping *)object;

        if (object->is_live && strcmp(object->kind, "mapping") == 0 &&
            object->gpu == mock_current_gpu() && mapping->opened.process == handle->process &&
            mapping->opened.base == handle->base)
            return mapping;
    }
    return NULL;
}

static struct mock_mapping *map_handle(const struct mock_ipc_handle *handle)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->process, handle->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    struct mock_mapping *mapping =
        mock_map(reserve(handle->bytes), handle->bytes, fd, mock_current_gpu());

    close(fd);
    mapping->opened = *handle;
    mapping->gpus = 1u << mock_current_gpu();
    counts.open++;
    return mapping;
}

CUresult mock_cuIpcOpenMemHandle(CUdeviceptr *base, CUipcMemHandle handle, unsigned flags)
{
    MOCK_ENTER(MOCK_NEEDS_CONTEXT | MOCK_DISTURBS_CAPTURE);
    struct mock_ipc_handle wanted;

    memcpy(&wanted, &handle, sizeof wanted);
    MOCK_REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "that flag is required");
    MOCK_REQUIRE(wanted.process != getpid(), "the handle is this process's own");
    counts.attempts++;
    if (refuses)
        return CUDA_ERROR_MAP_FAILED;
    struct mock_mapping *mapping = find_opened(&wanted);
    if (mapping && mapping->opened.id != wanted.id)
        return CUDA_ERROR_ALREADY_MAPPED;
    mapping = mapping ? mapping : map_handle(&wanted);
    if (!mapping)
        return CUDA_ERROR_INVALID_HANDLE;
    mapping->opens++;
    *base = (CUdeviceptr)mapping->base;
    return CUDA_SUCCESS;
}

CUresult mock_cuIpcCloseMemHandle(CUdeviceptr base)
{
    MOCK_ENTER(MOCK_NEEDS_CONTEXT | MOCK_DISTURBS_CAPTURE);
    struct mock_mapping *mapping = mock_mapping_at((void *)base);

    MOCK_REQUIRE(mapping && mapping->opens > 0, "no handle is open there");
    MOCK_REQUIRE(!mock_is_busy(), "it would wait for kernels, and hold up other launches");
    if (--mapping->opens == 0) {
        mock_unmap((char *)base);
        counts.open--;
    }
    return CUDA_SUCCESS;
}
