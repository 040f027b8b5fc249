/* What a fresh communicator is made of, and what it says about itself. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void expect_footprint(const char *what, size_t before, size_t limit)
{
    size_t after = gpu_free_bytes();

    if (after + limit < before)
        report_wrong("%s took %zu KiB of GPU memory, more than %zu", what, (before - after) / KIB,
                     limit / KIB);
}

/* Nothing else may be using the GPU. Loading the kernels counts towards the first figure. */
static void footprint(struct driver *driver)
{
    struct rank *last = &driver->ranks[driver->rank_count - 1];
    size_t sharing = 0;
    struct team alone;

    FOR_EACH_RANK (rank, driver)
        sharing += rank->device == last->device;
    exercise(driver, NULL);
    rank_select(last);
    expect_footprint("the ranks on one GPU", driver->free_before_init, sharing * 64 * MIB);

    size_t before = gpu_free_bytes();
    team_open(driver, &alone, last->index, 1);
    exercise(driver, &alone);
    rank_select(last);
    expect_footprint("a communicator of one rank", before, 2 * MIB);
    team_close(driver, &alone);
}

static const char *expected_executor(const struct driver *driver, const struct rank *rank)
{
    const char *forced = getenv("WEFT_EXECUTOR");
    int per_process = driver->world_size / driver->world->processes;

    if (!gpu.count)
        return "host";
    if (forced && (strcmp(forced, "spin") == 0 || strcmp(forced, "stream") == 0))
        return forced;
    int gpus = gpu.rig.machine ? gpu.rig.count : gpu.count;
    for (int peer = rank->index % gpus; peer < driver->world_size; peer += gpus)
        if (peer / per_process != rank->index / per_process && !gpu_under_mps())
            return "stream";
    return "spin";
}

static bool network_fits(const struct world *world, const char *list)
{
    const char *tcp = strstr(list, "tcp"), *verbs = strstr(list, "verbs");
    const char *plugin = strstr(list, "plugin"), *named = tcp ? tcp : verbs ? verbs : plugin;

    if (!world->network || !named)
        return !world->network && !named;
    return !!tcp + !!verbs + !!plugin == 1 &&
           strncmp(named, world->network, strlen(world->network)) == 0;
}

static int processes_on_host_of(const struct rank *rank)
{
    const struct world *world = rank->world;
    int host = world_host_of(world, world_process_of(world, rank->index));
    int count = 0;

    for (int process = 0; process < world->processes; process++)
        count += world_host_of(world, process) == host;
    return count;
}

/* On the rig it is known which pairs of GPUs should use peer access. */
static bool local_transports_fit_rig(const struct rank *rank, bool process, bool ipc, bool shm)
{
    const struct world *world = rank->world;
    int own = world_process_of(world, rank->index);
    bool wants_process = false, wants_ipc = false, wants_shm = false;

    for (int peer = 0; peer < world_ranks(world); peer++) {
        int other = world_process_of(world, peer);

        if (peer == rank->index || world_host_of(world, other) != world_host_of(world, own))
            continue;
        bool stores = rig_job_expects_peer_stores(&gpu.rig, rank->index, peer);
        wants_process |= stores && other == own;
        wants_ipc |= stores && other != own;
        wants_shm |= !stores;
    }
    return process == wants_process && ipc == wants_ipc && shm == wants_shm;
}

static bool transports_fit(const struct driver *driver, const struct rank *rank, const char *list)
{
    const struct world *world = driver->world;
    const char *disabled = getenv("NCCL_P2P_DISABLE");
    bool process = strstr(list, "process");
    bool ipc = strstr(list, "ipc");
    bool shm = strstr(list, "shm");

    if (!network_fits(world, list))
        return false;
    if (gpu.count && disabled && strcmp(disabled, "1") == 0)
        return shm && !ipc;
    if (gpu.rig.machine)
        return local_transports_fit_rig(rank, process, ipc, shm);
    if (gpu.count > 1 && shm) /* some of the GPUs may lack peer access */
        return true;
    if (driver->world_size > world->processes && !process)
        return false;
    if (processes_on_host_of(rank) == 1)
        return !ipc && !shm;
    return gpu.count ? ipc && !shm : shm && !ipc;
}

/* The first line that a rank logs is about the communicator of all ranks. */
static void executor_and_transports(struct driver *driver)
{
    char *log = read_whole_file(STDERR_FILENO);

    if (driver->world->encrypted && !strstr(log, "TCP connections are encrypted"))
        report_wrong("no line says that connections are encrypted in:\n%s", log);
    FOR_EACH_RANK (rank, driver) {
        char start[96];
        char executor[16];
        char transports[64];
        snprintf(start, sizeof start, "weft: rank %d: communicator of %d ranks on ", rank->index,
                 driver->world_size);
        const char *line = strstr(log, start);
        const char *rest = line ? strstr(line, ": executor ") : NULL;
        const char *wanted = expected_executor(driver, rank);

        if (!rest ||
            sscanf(rest, ": executor %15[a-z], transports %63[^\n]", executor, transports) != 2)
            report_wrong("no line \"%s...\" names executor and transports in:\n%s", start, log);
        else if (strcmp(executor, wanted) != 0 || !transports_fit(driver, rank, transports))
            report_wrong("rank %d uses executor %s (expected %s) and transports %s", rank->index,
                         executor, wanted, transports);
    }
    free(log);
}

static void queries(struct driver *driver)
{
    int version = 0;

    NCCL(ncclGetVersion(&version));
    EXPECT(version == 23207);
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t comm = team_comm(&driver->everyone, rank);
        int count = -2;
        int device = -2;
        int index = -2;
        ncclResult_t state = ncclInternalError;

        NCCL(ncclCommCount(comm, &count));
        NCCL(ncclCommCuDevice(comm, &device));
        NCCL(ncclCommUserRank(comm, &index));
        NCCL(ncclCommGetAsyncError(comm, &state));
        EXPECT(count == driver->world_size);
        EXPECT(device == rank->device);
        EXPECT(index == rank->index);
        EXPECT(state == ncclSuccess);
        EXPECT(ncclGetLastError(comm) != NULL);
    }
    EXPECT(ncclGetLastError(NULL) != NULL);
}

static void error_strings_differ(struct driver *driver)
{
    (void)driver;
    for (ncclResult_t code = ncclSuccess; code <= ncclInProgress; code++) {
        EXPECT(strlen(ncclGetErrorString(code)) > 0);
        EXPECT(strcmp(ncclGetErrorString(code), ncclGetErrorString((ncclResult_t)99)) != 0);
        for (ncclResult_t other = ncclSuccess; other < code; other++)
            EXPECT(strcmp(ncclGetErrorString(code), ncclGetErrorString(other)) != 0);
    }
}

static bool is_one_process(const struct world *world)
{
    return world->processes == 1;
}

const struct test_case setup_cases[] = {
    CASE(executor_and_transports, ALL_TOPICS, NULL),
    CASE(footprint, FOOTPRINT, is_one_process),
    CASE(queries, BASIC, NULL),
    CASE(error_strings_differ, THOROUGH, NULL),
    {0},
};
