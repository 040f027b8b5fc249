/* Making, suspending and ending communicators and memory. */
#include "family.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* PyTorch passes whatever was on its stack as the ID. */
static void one_rank_ignores_the_id(struct driver *driver)
{
    struct team alone = {.first = 0, .size = 1};
    ncclUniqueId id;

    ref_fill(REF_UINT8, 1, &id, sizeof id);
    team_init(driver, &alone, id);
    exercise(driver, &alone);
    team_close(driver, &alone);
}

/* Rank r is then on GPU r, as in the world. */
static void init_all_without_devices(struct driver *driver)
{
    struct team team = {.size = driver->world_size};

    if (gpu.count && gpu.count < team.size)
        team.size = gpu.count;
    NCCL(ncclCommInitAll(team.comms, team.size, NULL));
    exercise(driver, &team);
    team_close(driver, &team);
}

static void exercise_config(struct driver *driver, ncclConfig_t *config)
{
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclCommInitRankConfig(&team.comms[rank->index], team.size, id, rank->index, config));
    }
    driver_group_end(driver);
    exercise(driver, &team);
    team_close(driver, &team);
}

static void config_null_or_unset(struct driver *driver)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    exercise_config(driver, NULL);
    exercise_config(driver, &config);
}

static void config_with_one_block(struct driver *driver)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    config.maxCTAs = 1;
    exercise_config(driver, &config);
}

/* As NCCL 2.14 had it. The bytes after it would be refused if they were read. */
static void config_of_an_older_release(struct driver *driver)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    config.size = offsetof(ncclConfig_t, cgaClusterSize);
    config.version = 21403;
    memset((char *)&config + config.size, 0xf0, sizeof config - config.size);
    exercise_config(driver, &config);
}

static void config_of_a_newer_release(struct driver *driver)
{
    struct {
        ncclConfig_t known;
        int added[64];
    } config = {.known = NCCL_CONFIG_INITIALIZER};

    config.known.size = sizeof config;
    config.known.version = 29900;
    for (size_t i = 0; i < LENGTH(config.added); i++)
        config.added[i] = NCCL_CONFIG_UNDEF_INT;
    exercise_config(driver, &config.known);
}

static void expect_exportable(void *memory)
{
    CUmemGenericAllocationHandle handle = 0;
    int fd = -1;

    CU(cuMemRetainAllocationHandle(&handle, memory));
    CU(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    EXPECT(close(fd) == 0);
    CU(cuMemRelease(handle));
}

static void buffers_from_mem_alloc(struct driver *driver)
{
    struct arena usual[MAX_RANKS];

    FOR_EACH_RANK (rank, driver) {
        void *memory = NULL;
        rank_select(rank);
        NCCL(ncclMemAlloc(&memory, MIRROR_BYTES + 1));
        if (gpu.count)
            expect_exportable(memory);
        usual[rank->index] = rank->arena;
        rank->arena = (struct arena){memory, MIRROR_BYTES + 1};
    }
    exercise(driver, NULL);
    board_meet();
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclMemFree(rank->arena.base));
        rank->arena = usual[rank->index];
    }
    NCCL(ncclMemFree(NULL));
}

static void start_calls(struct driver *driver, struct team *team)
{
    team_open(driver, team, 0, driver->world_size);
    batch_add(driver, varied(driver, team, ALL_REDUCE, LARGE));
    batch_add(driver, varied(driver, team, BROADCAST, MEDIUM));
    batch_start(driver);
    FOR_EACH_RANK (rank, driver)
        rank_delay(rank, rank->streams[0]);
    batch_issue(driver);
}

static void finalize_then_destroy(struct driver *driver)
{
    struct team team;

    start_calls(driver, &team);
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommFinalize(team_comm(&team, rank)));
    driver_group_end(driver);
    FOR_EACH_RANK (rank, driver)
        EXPECT(state_of(team_comm(&team, rank)) == ncclSuccess);
    batch_finish(driver);
    team_close(driver, &team);
}

static void destroy_lets_calls_finish(struct driver *driver)
{
    struct team team;

    start_calls(driver, &team);
    team_close(driver, &team);
    batch_finish(driver);
}

static void destroy_waits_for_no_peer(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    exercise(driver, &team);
    for (int turn = 0; turn < team.size; turn++) {
        board_meet();
        if (driver_has(driver, turn))
            NCCL(ncclCommDestroy(team.comms[turn]));
    }
    NCCL(ncclCommDestroy(NULL));
    NCCL(ncclCommAbort(NULL));
}

static void abort_releases_a_collective(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    release_stuck_call(driver, &team, false, abort_each);
    exercise(driver, NULL);
}

/*
 * The aborted communicator's last call ends, so that it could be freed, while the even ranks wait
 * for sends that the odd ranks have yet to launch.
 */
static void freeing_holds_up_no_launch(struct driver *driver)
{
    struct rank *rank = driver->ranks;
    char *unused = rank->arena.base + rank->arena.bytes - KIB;
    struct team team;

    driver_add_streams(driver, 2);
    team_open(driver, &team, 0, driver->world_size);
    batch_add_ring(driver, varied(driver, NULL, TRANSFER, SMALL), 1);
    batch_start(driver);
    rank_delay(rank, rank->streams[1]);
    NCCL(ncclAllReduce(unused, unused, 1, ncclInt8, ncclSum, team_comm(&team, rank),
                       rank->streams[1]));
    board_meet();
    NCCL(ncclCommAbort(team_comm(&team, rank)));
    if (rank->index % 2)
        usleep(200000);
    batch_issue(driver);
    batch_finish(driver);
    rank_wait(rank, rank->streams[1]);
}

static bool has_gpu_threads_in_processes(const struct world *world)
{
    return world->gpu && world->processes > 1 && world->threads > 1;
}

static void abort_in_a_group_releases_a_receive(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    release_stuck_call(driver, &team, true, abort_in_a_group);
    exercise(driver, NULL);
}

static ncclResult_t suspend_all(struct driver *driver, bool resumes)
{
    ncclResult_t result = ncclSuccess;

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t comm = team_comm(&driver->everyone, rank);
        result = resumes ? ncclCommResume(comm) : ncclCommSuspend(comm, NCCL_SUSPEND_MEM);
    }
    return end_with(driver, result);
}

static uint64_t statistic(const struct driver *driver, enum weft_nccl_memory_stat stat)
{
    uint64_t value = UINT64_MAX;

    NCCL(ncclCommMemStats(team_comm(&driver->everyone, driver->ranks), (ncclCommMemStat_t)stat,
                          &value));
    return value;
}

/* What is in use on the GPU, up to a constant, or the shared memory that this process maps. */
static int64_t bytes_in_use(const struct driver *driver)
{
    char line[128];
    int64_t kib = 0;

    board_meet();
    rank_select(driver->ranks);
    int64_t bytes = gpu.count ? -(int64_t)gpu_free_bytes() : 0;
    FILE *status = gpu.count ? NULL : fopen("/proc/self/smaps", "re");
    for (bool ours = false; status && fgets(line, sizeof line, status);) {
        ours = strstr(line, "memfd:weft") || (ours && strncmp(line, "VmFlags", 7) != 0);
        kib += ours && strncmp(line, "Rss:", 4) == 0 ? strtol(line + 4, NULL, 10) : 0;
    }
    if (status)
        fclose(status);
    board_meet();
    return bytes + kib * (int64_t)KIB;
}

static void suspend_gives_memory_back(struct driver *driver)
{
    uint64_t releasable = statistic(driver, WEFT_NCCL_STAT_SUSPEND);
    const struct rank *rank = driver->ranks;

    EXPECT(statistic(driver, WEFT_NCCL_STAT_TOTAL) ==
           releasable + statistic(driver, WEFT_NCCL_STAT_PERSIST));
    EXPECT(releasable > 0 || world_has_hosts(driver->world) || getenv("NCCL_P2P_DISABLE"));
    for (int round = 0; round < 2; round++) {
        exercise(driver, NULL);
        int64_t before = bytes_in_use(driver);
        NCCL(suspend_all(driver, false));
        /* On the host only the pages that were touched count. */
        uint64_t least = gpu.count ? releasable : smaller(releasable, 256 * KIB);
        /* The driver may take a moment to count memory as free. */
        for (int ms = 0;
             gpu.count && ms < 2000 && before + (int64_t)gpu_free_bytes() < (int64_t)least; ms++)
            usleep(1000);
        EXPECT(before - bytes_in_use(driver) >= (int64_t)least || least == 0);
        EXPECT(statistic(driver, WEFT_NCCL_STAT_SUSPENDED) == 1);
        GIVES(
            ncclInvalidUsage, "ncclCommResume",
            ncclBcast(rank->arena.base, 1, ncclInt8, 0, team_comm(&driver->everyone, rank), NULL));
        GIVES(ncclInvalidUsage, "is suspended", suspend_all(driver, false));
        NCCL(suspend_all(driver, true));
        EXPECT(statistic(driver, WEFT_NCCL_STAT_SUSPENDED) == 0);
    }
    exercise(driver, NULL);
}

static void destroy_while_suspended(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommSuspend(team_comm(&team, rank), NCCL_SUSPEND_MEM));
    driver_group_end(driver);
    team_close(driver, &team);
    exercise(driver, NULL);
}

static void suspend_refuses_to_lose_a_send(struct driver *driver)
{
    bool sends = driver_has(driver, 0);

    batch_add(driver, (struct call){.kind = TRANSFER, .peer = 1, .bytes = SMALL});
    batch_start(driver);
    if (sends)
        batch_issue(driver);
    GIVES(ncclInvalidUsage, "has not been received", suspend_all(driver, false));
    if (!sends)
        batch_issue(driver);
    batch_finish(driver);
    NCCL(suspend_all(driver, false));
    NCCL(suspend_all(driver, true));
}

static void graph_replays_after_resume(struct driver *driver)
{
    const struct rank *rank = driver->ranks;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;

    batch_add(driver, (struct call){.kind = ALL_REDUCE, .type = REF_FLOAT32, .bytes = SMALL});
    batch_add(driver, (struct call){.kind = ALL_REDUCE, .type = REF_FLOAT32, .bytes = LARGE});
    batch_add_ring(driver, (struct call){.bytes = MEDIUM}, 1);
    rank_select(rank);
    CU(cuStreamBeginCapture(rank->streams[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    batch_issue(driver);
    CU(cuStreamEndCapture(rank->streams[0], &graph));
    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int round = 0; round < 2; round++) {
        NCCL(suspend_all(driver, false));
        NCCL(suspend_all(driver, true));
        batch_start(driver);
        CU(cuGraphLaunch(executable, rank->streams[0]));
        batch_check(driver, 0);
    }
    batch_clear(driver);
    board_meet();
    CU(cuGraphExecDestroy(executable));
    CU(cuGraphDestroy(graph));
}

static int end_in_child(ncclComm_t comm, void *buffer)
{
    return ncclBcast(buffer, 1, ncclInt8, 0, comm, NULL) == ncclInvalidUsage &&
                   ncclCommDestroy(comm) == ncclSuccess && ncclCommAbort(comm) == ncclSuccess
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}

/* Sanitizers would check the child for leaks, with the other threads' stacks gone. */
static void forked_child_harms_nothing(struct driver *driver)
{
    int status = -1;
    pid_t child = fork();

    if (child == 0) {
        status =
            end_in_child(team_comm(&driver->everyone, driver->ranks), driver->ranks->arena.base);
#ifndef __SANITIZE_ADDRESS__
        if (!gpu.count)
            exit(status);
#endif
        _exit(status);
    }
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    exercise(driver, NULL);
    EXPECT(state_of(team_comm(&driver->everyone, driver->ranks)) == ncclSuccess);
}

static bool has_process_per_gpu_rank(const struct world *world)
{
    return world->gpu && world_has_process_per_rank(world);
}

static bool has_one_thread(const struct world *world)
{
    return world_drivers(world) == 1;
}

/* Other worlds may be using the GPU at the same time. */
static bool has_its_memory_to_itself(const struct world *world)
{
    return !world->gpu || world->topics & FOOTPRINT;
}

const struct test_case lifetime_cases[] = {
    CASE(init_all_without_devices, THOROUGH, has_one_thread),
    CASE(one_rank_ignores_the_id, THOROUGH, NULL),
    CASE(config_null_or_unset, THOROUGH, NULL),
    CASE(config_with_one_block, THOROUGH, NULL),
    CASE(config_of_an_older_release, THOROUGH, NULL),
    CASE(config_of_a_newer_release, THOROUGH, NULL),
    CASE(buffers_from_mem_alloc, THOROUGH, NULL),
    CASE(finalize_then_destroy, THOROUGH, NULL),
    CASE(destroy_lets_calls_finish, BASIC, NULL),
    CASE(destroy_waits_for_no_peer, THOROUGH, NULL),
    CASE(abort_releases_a_collective, BASIC, world_shares_board),
    CASE(freeing_holds_up_no_launch, BASIC, has_gpu_threads_in_processes),
    CASE(abort_in_a_group_releases_a_receive, BASIC, world_shares_board),
    CASE(suspend_gives_memory_back, MANY_COMMS | FOOTPRINT, has_its_memory_to_itself),
    CASE(destroy_while_suspended, MANY_COMMS, NULL),
    CASE(suspend_refuses_to_lose_a_send, THOROUGH, world_has_process_per_rank),
    CASE(graph_replays_after_resume, BASIC, has_process_per_gpu_rank),
    CASE(forked_child_harms_nothing, MANY_COMMS, world_has_process_per_rank),
    {0},
};
