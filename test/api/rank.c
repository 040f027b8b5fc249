#include "rank.h"

#include "board.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALIGNMENT 256
#define LARGEST_MIRRORED (2 * MIB)
#define DELAY_MICROSECONDS 20000

void rank_open(struct rank *rank, const struct world *world, int index)
{
    rank->world = world;
    rank->index = index;
    rank->device = gpu.count ? index % gpu.count : -1;
    if (gpu.count) {
        CUdevice device = 0;
        CU(cuDeviceGet(&device, rank->device));
        CU(cuDevicePrimaryCtxRetain(&rank->context, device));
        rank_add_streams(rank, 1);
        CU(cuEventCreate(&rank->event, CU_EVENT_DISABLE_TIMING));
        CU(cuMemHostAlloc((void **)&rank->mirror, MIRROR_BYTES + VIEW_BYTES, 0));
    }
    rank->arena = arena_allocate(rank, ARENA_BYTES);
}

void rank_select(const struct rank *rank)
{
    if (gpu.count)
        CU(cuCtxSetCurrent(rank->context));
}

void rank_add_streams(struct rank *rank, int count)
{
    rank_select(rank);
    for (int i = 0; gpu.count && i < count; i++)
        if (!rank->streams[i])
            CU(cuStreamCreate(&rank->streams[i], CU_STREAM_NON_BLOCKING));
}

void rank_wait(const struct rank *rank, CUstream stream)
{
    rank_select(rank);
    if (gpu.count)
        CU(cuStreamSynchronize(stream));
}

static void sleep_in_stream(void *unused)
{
    (void)unused;
    usleep(DELAY_MICROSECONDS);
}

void rank_follow(const struct rank *later, const struct rank *earlier)
{
    rank_select(earlier);
    CU(cuEventRecord(earlier->event, earlier->streams[0]));
    rank_select(later);
    CU(cuStreamWaitEvent(later->streams[0], earlier->event, 0));
}

void rank_delay(const struct rank *rank, CUstream stream)
{
    rank_select(rank);
    if (gpu.count)
        CU(cuLaunchHostFunc(stream, sleep_in_stream, NULL));
}

struct arena arena_allocate(const struct rank *rank, size_t bytes)
{
    if (gpu.count) {
        CUdeviceptr address = 0;
        rank_select(rank);
        CU(cuMemAlloc(&address, bytes));
        return (struct arena){(char *)address, bytes};
    }
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        report_fatal("cannot map %zu bytes", bytes);
    madvise(base, bytes, MADV_HUGEPAGE);
    return (struct arena){base, bytes};
}

void arena_free(const struct rank *rank, struct arena arena)
{
    rank_select(rank);
    if (gpu.count)
        CU(cuMemFree((CUdeviceptr)arena.base));
    else
        munmap(arena.base, arena.bytes);
}

size_t arena_take(struct rank *rank, size_t bytes)
{
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes <= LARGEST_MIRRORED && rank->mirrored_used + bytes <= MIRROR_BYTES) {
        rank->mirrored_used += bytes;
        return rank->mirrored_used - bytes;
    }
    size_t offset = MIRROR_BYTES + rank->unmirrored_used;
    if (offset + bytes > rank->arena.bytes)
        report_fatal("the test asks for more than its arena of %zu bytes", rank->arena.bytes);
    rank->unmirrored_used += bytes;
    return offset;
}

static bool is_on_host(size_t offset)
{
    return !gpu.count || offset < MIRROR_BYTES;
}

static char *on_host(const struct rank *rank, size_t offset)
{
    return (gpu.count ? rank->mirror : rank->arena.base) + offset;
}

static CUdeviceptr on_gpu(const struct rank *rank, size_t offset)
{
    return (CUdeviceptr)(rank->arena.base + offset);
}

void arena_set(const struct rank *rank, size_t offset, size_t bytes, unsigned char value)
{
    if (is_on_host(offset)) {
        memset(on_host(rank, offset), value, bytes);
    } else if (bytes > 0) {
        rank_select(rank);
        CU(cuMemsetD8Async(on_gpu(rank, offset), value, bytes, rank->streams[0]));
    }
}

static void repeat_on_host(char *target, size_t bytes, const void *pattern, size_t pattern_bytes)
{
    size_t done = smaller(bytes, pattern_bytes);
    memcpy(target, pattern, done);
    for (; done < bytes; done *= 2)
        memcpy(target + done, target, smaller(done, bytes - done));
}

void arena_repeat(const struct rank *rank, size_t offset, size_t bytes, const void *pattern,
                  size_t pattern_bytes)
{
    if (bytes == 0)
        return;
    if (is_on_host(offset)) {
        repeat_on_host(on_host(rank, offset), bytes, pattern, pattern_bytes);
        return;
    }

    CUstream stream = rank->streams[0];
    char *staging = rank->mirror + MIRROR_BYTES;
    size_t done = smaller(bytes, VIEW_BYTES / pattern_bytes * pattern_bytes);
    repeat_on_host(staging, done, pattern, pattern_bytes);
    rank_select(rank);
    CU(cuMemcpyHtoDAsync(on_gpu(rank, offset), staging, done, stream));
    for (; done < bytes; done *= 2)
        CU(cuMemcpyDtoDAsync(on_gpu(rank, offset + done), on_gpu(rank, offset),
                             smaller(done, bytes - done), stream));
    rank_wait(rank, stream);
}

void arena_upload(const struct rank *rank)
{
    rank_select(rank);
    if (gpu.count && rank->mirrored_used > 0)
        CU(cuMemcpyHtoDAsync(on_gpu(rank, 0), rank->mirror, rank->mirrored_used, rank->streams[0]));
}

void arena_download(const struct rank *rank, CUstream stream)
{
    rank_select(rank);
    if (gpu.count && rank->mirrored_used > 0)
        CU(cuMemcpyDtoHAsync(rank->mirror, on_gpu(rank, 0), rank->mirrored_used, stream));
    rank_wait(rank, stream);
}

const char *arena_view(const struct rank *rank, size_t offset, size_t bytes)
{
    if (is_on_host(offset))
        return on_host(rank, offset);
    char *staging = rank->mirror + MIRROR_BYTES;
    rank_select(rank);
    CU(cuMemcpyDtoHAsync(staging, on_gpu(rank, offset), bytes, rank->streams[0]));
    rank_wait(rank, rank->streams[0]);
    return staging;
}
