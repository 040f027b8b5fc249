/* Registering buffers, and the checks on memory. What calls do with them is in cases_direct.c. */
#include "trouble.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GROUP_LIMIT (1 << 20)

/* On host memory, how many buffers of 1 MiB from ncclMemAlloc this process has mapped.
 * Neighbours may share a line. The few pages that are mapped again for verbs count only if they
 * are all that is left. */
static int count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[BOARD_LINE], *dash = NULL;
    size_t bytes = 0;

    if (!maps)
        report_fatal("cannot read /proc/self/maps");
    while (fgets(line, sizeof line, maps)) {
        size_t start = strtoull(line, &dash, 16);

        if (strstr(line, "weft-heap"))
            bytes += strtoull(dash + 1, NULL, 16) - start;
    }
    fclose(maps);
    return bytes < MIB ? bytes > 0 : (int)(bytes / MIB);
}

/* Unmapping happens in the background. The watchdog ends a wait that does not. */
static void await_mappings(int count)
{
    report_doing("waiting for %d mappings, from %d", count, count_mappings());
    while (!gpu.count && count_mappings() != count)
        usleep(1000);
    board_meet();
}

static int ranks_on_host(const struct driver *driver)
{
    const struct world *world = driver->world;
    int host = world_host_of(world, world_process_of(world, driver->ranks->index)), count = 0;

    for (int rank = 0; rank < driver->world_size; rank++)
        count += world_host_of(world, world_process_of(world, rank)) == host;
    return count;
}

static int ranks_in_process(const struct driver *driver)
{
    return driver->world->threads * driver->world->ranks_per_thread;
}

static void allocate_each(struct driver *driver, char **buffers, size_t bytes)
{
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclMemAlloc((void **)&buffers[rank->index], bytes));
    }
}

static void free_each(struct driver *driver, char **buffers)
{
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclMemFree(buffers[rank->index]));
}

static void register_each(struct driver *driver, const struct team *team, char **buffers, size_t at,
                          void **handles)
{
    FOR_EACH_RANK (rank, driver) {
        NCCL(ncclCommRegister(team_comm(team, rank), buffers[rank->index] + at, KIB,
                              &handles[rank->index]));
        EXPECT(handles[rank->index]);
    }
}

static void deregister_each(struct driver *driver, const struct team *team, void **handles)
{
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommDeregister(team_comm(team, rank), handles[rank->index]));
}

static void register_maps_an_allocation_once(struct driver *driver)
{
    const struct team *team = &driver->everyone;
    char *buffers[MAX_RANKS] = {0};
    void *handles[3][MAX_RANKS] = {0};

    allocate_each(driver, buffers, MIB);
    for (size_t i = 0; i < LENGTH(handles); i++)
        register_each(driver, team, buffers, i * 1001, handles[i]);
    board_meet();
    EXPECT(gpu.count || count_mappings() == ranks_on_host(driver));
    deregister_each(driver, team, handles[0]);
    deregister_each(driver, team, handles[2]);
    exercise(driver, NULL);
    EXPECT(gpu.count || count_mappings() == ranks_on_host(driver));
    board_meet();
    deregister_each(driver, team, handles[1]);
    await_mappings(ranks_in_process(driver));
    free_each(driver, buffers);
    await_mappings(0);
}

static void register_then_free_then_deregister(struct driver *driver)
{
    char *buffers[MAX_RANKS] = {0};
    void *handles[MAX_RANKS] = {0};

    allocate_each(driver, buffers, MIB);
    register_each(driver, &driver->everyone, buffers, 0, handles);
    board_meet();
    free_each(driver, buffers);
    await_mappings(0);
    deregister_each(driver, &driver->everyone, handles);
}

/* Rank 0 ends first, with its buffer registered. The others then register with it gone. */
static void register_in_the_group_of_init(struct driver *driver)
{
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
    char *buffers[MAX_RANKS] = {0};
    void *handles[MAX_RANKS] = {0};

    allocate_each(driver, buffers, MIB);
    NCCL(ncclGroupStart());
    team_init(driver, &team, id);
    register_each(driver, &team, buffers, 0, handles);
    NCCL(ncclGroupEnd());
    board_meet();
    EXPECT(gpu.count || count_mappings() == ranks_on_host(driver));
    exercise(driver, &team);
    board_meet();
    if (driver_has(driver, 0))
        NCCL(ncclCommDestroy(team.comms[0]));
    board_meet();
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t comm = team.comms[rank->index];

        if (rank->index == 0)
            continue;
        NCCL(ncclCommDeregister(comm, handles[rank->index]));
        NCCL(ncclCommRegister(comm, buffers[rank->index], MIB, &handles[rank->index]));
        NCCL(ncclCommDestroy(comm));
    }
    free_each(driver, buffers);
    await_mappings(0);
}

static void register_any_memory(struct driver *driver)
{
    char on_stack[100] = "";
    void *handles[3][MAX_RANKS];

    FOR_EACH_RANK (rank, driver) {
        ncclComm_t comm = team_comm(&driver->everyone, rank);

        NCCL(ncclCommRegister(comm, rank->arena.base, rank->arena.bytes, &handles[0][rank->index]));
        NCCL(ncclCommRegister(comm, on_stack, sizeof on_stack, &handles[1][rank->index]));
        NCCL(ncclCommRegister(comm, NULL, 0, &handles[2][rank->index]));
    }
    exercise(driver, NULL);
    for (size_t i = 0; i < LENGTH(handles); i++)
        deregister_each(driver, &driver->everyone, handles[i]);
}

static void register_refuses_bad_arguments(struct driver *driver)
{
    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks);
    char *buffer = driver->ranks->arena.base;
    void *handle = NULL;

    EXPECT(ncclCommRegister(NULL, buffer, 1, &handle) == ncclInvalidArgument);
    EXPECT(ncclCommRegister(comm, buffer, 1, NULL) == ncclInvalidArgument);
    EXPECT(ncclCommRegister(comm, NULL, 1, &handle) == ncclInvalidArgument);
    EXPECT(ncclCommRegister(comm, buffer, SIZE_MAX, &handle) == ncclInvalidArgument);
    NCCL(ncclCommDeregister(comm, NULL));
    NCCL(ncclCommRegister(comm, buffer, 1, &handle));
    EXPECT(ncclCommDeregister(comm, buffer) == ncclInvalidArgument);
    EXPECT(ncclCommDeregister(NULL, handle) == ncclInvalidArgument);
    NCCL(ncclCommDeregister(comm, handle));
    EXPECT(ncclCommDeregister(comm, handle) == ncclInvalidArgument);
}

static void register_many_small_buffers(struct driver *driver)
{
    enum { COUNT = 500, LINES_IN_PASSING = 16 };
    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks);
    void *buffers[COUNT], *handles[COUNT];
    size_t descriptors = count_entries("/proc/self/fd");

    for (int i = 0; i < COUNT; i++) {
        NCCL(ncclMemAlloc(&buffers[i], 8));
        NCCL(ncclCommRegister(comm, buffers[i], 8, &handles[i]));
    }
    board_meet();
    EXPECT(count_entries("/proc/self/fd") < descriptors + LINES_IN_PASSING);
    board_meet();
    for (int i = 0; i < COUNT; i++) {
        NCCL(ncclCommDeregister(comm, handles[i]));
        NCCL(ncclMemFree(buffers[i]));
    }
    await_mappings(0);
}

/* The stopped peer maps the buffer when it goes on, and must then hear that we gave up. */
static void register_beside_a_stopped_peer(struct driver *driver)
{
    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks);
    char *buffers[MAX_RANKS] = {0};
    void *handle = NULL;
    pid_t peer = getpid();

    allocate_each(driver, buffers, MIB);
    board_share(driver->index == 1, &peer, sizeof peer);
    if (driver->index == 1) {
        raise(SIGSTOP);
    } else {
        while (!is_stopped(peer))
            usleep(1000);
        NCCL(ncclCommRegister(comm, buffers[0], MIB, &handle));
        kill(peer, SIGCONT);
    }
    exercise(driver, NULL);
    await_mappings(1);
    NCCL(ncclCommDeregister(comm, handle));
    free_each(driver, buffers);
}

#define SEGMENT_BYTES (2 * MIB)

/* As PyTorch's expandable segments are made. */
static void map_segments(const struct rank *rank)
{
    CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = rank->device},
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = access.location};
    CUdeviceptr base = (CUdeviceptr)rank->arena.base;

    for (size_t at = 0; at < MIRROR_BYTES; at += SEGMENT_BYTES) {
        CUmemGenericAllocationHandle handle = 0;

        CU(cuMemCreate(&handle, SEGMENT_BYTES, &properties, 0));
        CU(cuMemMap(base + at, SEGMENT_BYTES, 0, handle, 0));
        CU(cuMemRelease(handle));
    }
    CU(cuMemSetAccess(base, MIRROR_BYTES, &access, 1));
}

/*
 * The second round has new memory at addresses that are still registered. The third registers it.
 */
static void register_segments_that_are_replaced(struct driver *driver)
{
    struct arena usual[MAX_RANKS];
    void *handles[2][MAX_RANKS];

    FOR_EACH_RANK (rank, driver) {
        CUdeviceptr base = 0;

        rank_select(rank);
        CU(cuMemAddressReserve(&base, MIRROR_BYTES, 0, 0, 0));
        usual[rank->index] = rank->arena;
        rank->arena = (struct arena){(char *)base, MIRROR_BYTES};
    }
    for (int round = 0; round < 3; round++) {
        FOR_EACH_RANK (rank, driver) {
            rank_select(rank);
            map_segments(rank);
            if (round != 1)
                NCCL(ncclCommRegister(team_comm(&driver->everyone, rank), rank->arena.base,
                                      MIRROR_BYTES, &handles[round / 2][rank->index]));
        }
        batch_add(driver, varied(driver, NULL, ALL_REDUCE, LARGE));
        batch_add(driver, varied(driver, NULL, ALL_GATHER, LARGE));
        batch_run(driver);
        board_meet();
        FOR_EACH_RANK (rank, driver)
            CU(cuMemUnmap((CUdeviceptr)rank->arena.base, MIRROR_BYTES));
    }
    deregister_each(driver, &driver->everyone, handles[0]);
    deregister_each(driver, &driver->everyone, handles[1]);
    FOR_EACH_RANK (rank, driver) {
        CU(cuMemAddressFree((CUdeviceptr)rank->arena.base, MIRROR_BYTES));
        rank->arena = usual[rank->index];
    }
}

static void pageable_memory_is_refused_or_works(struct driver *driver)
{
    struct rank *rank = driver->ranks;
    ncclComm_t comm = team_comm(&driver->everyone, rank);
    char pageable[8] = "weft", *pinned = rank->mirror;
    CUdevice device = 0;
    int reaches = 0;

    CU(cuDeviceGet(&device, rank->device));
    CU(cuDeviceGetAttribute(&reaches, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device));
    memset(pinned, 0, sizeof pageable);
    rank_select(rank);
    NCCL(ncclGroupStart());
    NCCL(ncclRecv(pinned, sizeof pageable, ncclInt8, rank->index, comm, rank->streams[0]));
    ncclResult_t wanted = reaches ? ncclSuccess : ncclInvalidArgument;
    EXPECT(ncclSend(pageable, sizeof pageable, ncclInt8, rank->index, comm, rank->streams[0]) ==
           wanted);
    EXPECT(ncclGroupEnd() == wanted);
    rank_wait(rank, rank->streams[0]);
    EXPECT(strcmp(pinned, reaches ? pageable : "") == 0);
    board_meet();
    exercise(driver, NULL);
}

static void group_beyond_the_limit_is_refused_at_once(struct driver *driver)
{
    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks);
    int accepted = 0;

    if (driver_has(driver, 0)) {
        NCCL(ncclGroupStart());
        while (accepted <= GROUP_LIMIT && ncclSend(NULL, 0, ncclInt8, 1, comm, NULL) == ncclSuccess)
            accepted++;
        EXPECT(accepted == GROUP_LIMIT);
        EXPECT(ncclGroupEnd() == ncclInvalidUsage);
    }
    exercise(driver, NULL);
}

static bool is_two_host_processes(const struct world *world)
{
    return !world->gpu && !world->hosts && world->processes == 2 && world_ranks(world) == 2;
}

const struct test_case register_cases[] = {
    CASE(register_maps_an_allocation_once, BASIC, NULL),
    CASE(register_then_free_then_deregister, BASIC, NULL),
    CASE(register_in_the_group_of_init, BASIC, NULL),
    CASE(register_any_memory, BASIC, NULL),
    CASE(register_refuses_bad_arguments, THOROUGH, NULL),
    CASE(register_many_small_buffers, THOROUGH, is_two_host_processes),
    CASE(register_beside_a_stopped_peer, THOROUGH, is_two_host_processes),
    CASE(register_segments_that_are_replaced, BASIC, world_on_gpu),
    CASE(pageable_memory_is_refused_or_works, BASIC, world_on_gpu),
    CASE(group_beyond_the_limit_is_refused_at_once, THOROUGH, is_two_host_processes),
    {0},
};
