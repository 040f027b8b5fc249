/* Long use must not add up to anything. */
#include "cases.h"

#include <malloc.h>
#include <unistd.h>

/* Of memory, for the allocator's caches. */
#define SLACK_BYTES (32 * KIB)

struct holdings {
    size_t descriptors, threads, mappings, heap_bytes;
};

static struct holdings measure(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif

    return (struct holdings){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                             count_entries("/proc/self/map_files"), heap.uordblks + heap.hblkhd};
}

static bool has_grown(struct holdings before, struct holdings now)
{
    return now.descriptors > before.descriptors || now.threads > before.threads ||
           now.mappings > before.mappings + 8 || now.heap_bytes > before.heap_bytes + SLACK_BYTES;
}

/* Some threads and connections end in their own time. */
static void expect_flat(struct holdings before)
{
    struct holdings now = measure();

    for (int waited = 0; has_grown(before, now) && waited < 1000; waited++) {
        usleep(10000);
        now = measure();
    }
    if (has_grown(before, now))
        report_wrong("descriptors, threads, mappings and bytes went from %zu, %zu, %zu and %zu to "
                     "%zu, %zu, %zu and %zu",
                     before.descriptors, before.threads, before.mappings, before.heap_bytes,
                     now.descriptors, now.threads, now.mappings, now.heap_bytes);
}

static void make_groups(struct driver *driver, ncclComm_t comm, int count)
{
    char *buffer = driver->ranks->arena.base;
    int rank = 0, size = 0;

    NCCL(ncclCommUserRank(comm, &rank));
    NCCL(ncclCommCount(comm, &size));
    int peer = (rank + 1) % size;
    report_doing("making %d groups", count);
    for (int i = 0; i < count; i++) {
        ncclGroupStart();
        ncclSend(buffer, 8, ncclInt8, peer, comm, NULL);
        ncclRecv(buffer + 8, 8, ncclInt8, peer, comm, NULL);
        ncclAllReduce(buffer + 16, buffer + 16, 8, ncclInt8, ncclSum, comm, NULL);
        nccl_check(ncclGroupEnd(), "a group");
    }
}

static void cycle(struct driver *driver, int count, int groups)
{
    for (int i = 0; i < count; i++) {
        struct team team;

        team_open(driver, &team, 0, driver->world_size);
        ncclComm_t comm = team_comm(&team, driver->ranks);
        make_groups(driver, comm, groups);
        NCCL(i % 2 ? ncclCommAbort(comm) : ncclCommDestroy(comm));
    }
}

/* The world's own communicator goes first, so that nothing may stay for its sake. */
static void cycles_leave_nothing(struct driver *driver)
{
    team_close(driver, &driver->everyone);
    cycle(driver, 2, 1);
    struct holdings before = measure();
    before.threads = 4; /* ".", "..", the main thread and the driver */
    cycle(driver, options.long_forms ? 1000 : 50, 1);
    expect_flat(before);
}

/* Most of the short form is on a lone rank, since on a busy machine each exchange is slow. */
static void groups_leave_nothing(struct driver *driver)
{
    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks), alone = NULL;

    NCCL(ncclCommInitRank(&alone, 1, (ncclUniqueId){{0}}, 0));
    make_groups(driver, comm, 10);
    make_groups(driver, alone, 10);
    struct holdings before = measure();
    before.descriptors += 2; /* the monitors' connections, one each way */
    make_groups(driver, comm, options.long_forms ? 1000000 : 200);
    make_groups(driver, alone, 20000);
    expect_flat(before);
    NCCL(ncclCommDestroy(alone));
}

const struct test_case leak_cases[] = {
    CASE(groups_leave_nothing, LEAKS, NULL),
    ENDING_CASE(cycles_leave_nothing, LEAKS, NULL, EXITS),
    {0},
};
