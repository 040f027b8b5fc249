#include "memory/mem_alloc_host.h"

#include "base/fork.h"
#include "base/sizes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The memfd. Offsets are never reused, since a peer may still have a freed buffer mapped. */
static struct {
    int fd;
    uint64_t end;
    size_t regions;
    uint64_t inherited; /* after a fork: regions up to this serial are in the parent's memfd */
    uint64_t latest;    /* the highest serial of a region in the memfd */
} file = {.fd = -1};

static void close_file(void)
{
    if (file.fd >= 0)
        close(file.fd);
    file.fd = -1;
    file.end = file.regions = 0;
}

static void leave_file_to_parent(void)
{
    close_file();
    file.inherited = file.latest;
}

WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_REGIONS, leave_file_to_parent())

static void unmap_pages(struct weft_region *region)
{
    munmap(region->base, region->bytes);
}

static void unmap_and_free(struct weft_region *region)
{
    unmap_pages(region);
    pthread_mutex_lock(&lock);
    if (region->serial > file.inherited) {
        fallocate(file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)region->offset,
                  (off_t)region->bytes);
        if (--file.regions == 0)
            close_file();
    }
    pthread_mutex_unlock(&lock);
}

/* Checks RLIMIT_FSIZE first, since growing a file past it would raise SIGXFSZ. */
static bool extend_file(size_t bytes)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || file.end + bytes > limit.rlim_cur)
        return false;
    if (file.fd < 0)
        file.fd = memfd_create("weft-heap", MFD_CLOEXEC);
    return file.fd >= 0 && ftruncate(file.fd, (off_t)(file.end + bytes)) == 0;
}

/* Replaces a new region's private pages with pages of the memfd, if that is possible. */
static void move_to_file(struct weft_region *region)
{
    char *base = MAP_FAILED;

    if (extend_file(region->bytes))
        base =
            mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd, (off_t)file.end);
    if (base == MAP_FAILED) {
        if (file.regions == 0)
            close_file();
        return;
    }
    unmap_pages(region);
    region->base = base;
    region->offset = file.end;
    region->unmap = unmap_and_free;
    file.end += region->bytes;
    file.regions++;
    file.latest = weft_max(file.latest, region->serial);
}

/* Maps private memory first, since Linux refuses an absurd size for that but not for a memfd. */
weft_status weft_mem_alloc_host_create(size_t bytes, struct weft_region **region)
{
    char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (base == MAP_FAILED)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "cannot allocate %zu KiB of host memory",
                         bytes >> 10);
    struct weft_region mapping = {.base = base,
                                  .bytes = weft_round_up(bytes, (uint64_t)sysconf(_SC_PAGESIZE)),
                                  .unmap = unmap_pages};
    WEFT_TRY(weft_region_adopt(WEFT_NO_RANK, mapping, region));
    pthread_mutex_lock(&lock);
    move_to_file(*region);
    pthread_mutex_unlock(&lock);
    return WEFT_OK;
}

int weft_mem_alloc_host_export(const struct weft_region *region)
{
    pthread_mutex_lock(&lock);
    bool in_file = region->unmap == unmap_and_free && region->serial > file.inherited;
    int fd = in_file ? fcntl(file.fd, F_DUPFD_CLOEXEC, 0) : -1;
    pthread_mutex_unlock(&lock);
    return fd;
}

struct weft_region *weft_mem_alloc_host_import(int fd, uint64_t offset, uint64_t bytes)
{
    struct weft_region mapping = {.bytes = bytes, .unmap = unmap_pages}, *region = NULL;
    struct stat status;

    if (fstat(fd, &status) != 0 || offset > (uint64_t)status.st_size ||
        bytes > (uint64_t)status.st_size - offset)
        return NULL;
    mapping.base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (mapping.base != MAP_FAILED)
        weft_region_adopt(WEFT_NO_RANK, mapping, &region);
    return region;
}
