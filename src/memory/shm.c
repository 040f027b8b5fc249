#include "memory/shm.h"

#include <linux/mempolicy.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_NUMA_NODES 1024

struct weft_pin {
    struct weft_pin *next;
    char *start;
};

/* Guards the `pins` of every region, since ranks of one process share regions. */
static pthread_mutex_t pin_lock = PTHREAD_MUTEX_INITIALIZER;

static void unmap(struct weft_region *region)
{
    while (region->pins) {
        struct weft_pin *pin = region->pins;

        region->pins = pin->next;
        weft_cuda.MemHostUnregister(pin->start);
        free(pin);
    }
    munmap(region->base, region->bytes);
}

weft_status weft_shm_import(int rank, int fd, size_t bytes, struct weft_region **region)
{
    char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (base == MAP_FAILED)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "cannot map %zu KiB of shared memory: %m",
                         bytes >> 10);
    struct weft_region mapping = {.base = base, .bytes = bytes, .unmap = unmap};
    return weft_region_adopt(rank, mapping, region);
}

weft_status weft_shm_create(int rank, size_t bytes, struct weft_region **region, int *fd)
{
    *fd = memfd_create("weft", MFD_CLOEXEC);
    if (*fd < 0 || ftruncate(*fd, (off_t)bytes) != 0)
        return weft_fail(
            WEFT_ERR_SYSTEM, rank,
            "cannot make %zu KiB of shared memory: %m; check `ulimit -n` and `ulimit -f`",
            bytes >> 10);
    return weft_shm_import(rank, *fd, bytes, region);
}

/* Containers often forbid mbind. A page then comes from the node of the CPU that first pins it. */
void weft_shm_place(const struct weft_region *region, const struct weft_device *device)
{
    uint64_t nodes[MAX_NUMA_NODES / 64] = {0};

    if (!device || !atomic_load(&device->has_numa_node))
        return;
    int node = atomic_load(&device->numa_node);
    if (node >= MAX_NUMA_NODES)
        return;
    nodes[node / 64] = (uint64_t)1 << node % 64;
    /* mbind ignores the last bit of the mask that it is given, hence the extra one. */
    syscall(SYS_mbind, region->base, region->bytes, MPOL_PREFERRED, nodes, MAX_NUMA_NODES + 1UL, 0);
}

static weft_status pin_once(int rank, struct weft_region *region, char *start, size_t bytes)
{
    for (struct weft_pin *pin = region->pins; pin; pin = pin->next)
        if (pin->start == start)
            return WEFT_OK;
    struct weft_pin *pin = malloc(sizeof *pin);
    if (!pin)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    weft_status status = WEFT_CUDA(rank, MemHostRegister, start, bytes,
                                   CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != WEFT_OK) {
        free(pin);
        return status;
    }
    *pin = (struct weft_pin){region->pins, start};
    region->pins = pin;
    return WEFT_OK;
}

weft_status weft_shm_pin(int rank, struct weft_region *region, size_t at, size_t bytes,
                         char **address)
{
    CUdeviceptr pointer = 0;

    pthread_mutex_lock(&pin_lock);
    weft_status status = pin_once(rank, region, region->base + at, bytes);
    pthread_mutex_unlock(&pin_lock);
    WEFT_TRY(status);
    WEFT_TRY(WEFT_CUDA(rank, MemHostGetDevicePointer, &pointer, region->base + at, 0));
    *address = (char *)pointer;
    return WEFT_OK;
}
