/* Making and ending communicators and memory. */
#include "cases.h"

#include <string.h>
#include <unistd.h>

#define STUCK_MICROSECONDS 200000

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
    FOR_EACH_RANK (rank, driver) {
        ncclResult_t state = ncclInternalError;
        NCCL(ncclCommGetAsyncError(team_comm(&team, rank), &state));
        EXPECT(state == ncclSuccess);
    }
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

struct abort_order {
    struct driver *driver;
    const struct team *team;
    bool in_group;
};

static void *abort_after_a_while(void *argument)
{
    const struct abort_order *order = argument;

    board_join(order->driver->index);
    usleep(STUCK_MICROSECONDS);
    board->signal = true;
    if (order->in_group)
        NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, order->driver)
        NCCL(ncclCommAbort(team_comm(order->team, rank)));
    if (order->in_group)
        NCCL(ncclGroupEnd());
    report_doing("its ranks are aborted, but a call or stream is still stuck");
    return NULL;
}

/* Makes a call that needs the last rank on all the others. Returns the first error, if any. */
static ncclResult_t call_without_last_rank(struct driver *driver, const struct team *team,
                                           bool receive)
{
    ncclResult_t result = ncclSuccess;
    int last = team->size - 1;

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        void *buffer = rank->arena.base;
        ncclComm_t comm = team_comm(team, rank);
        if (rank->index == last || result != ncclSuccess)
            continue;
        result = receive ? ncclRecv(buffer, LARGE, ncclInt8, last, comm, rank->streams[0])
                         : ncclAllReduce(buffer, buffer, SMALL, ncclInt8, ncclSum, comm,
                                         rank->streams[0]);
    }
    return driver->rank_count > 1 ? ncclGroupEnd() : result;
}

static void abort_stuck_ranks(struct driver *driver, bool receive, bool in_group)
{
    struct team team;
    struct abort_order order = {driver, &team, in_group};
    bool takes_part = driver->ranks->index < driver->world_size - 1;
    pthread_t thread;

    team_open(driver, &team, 0, driver->world_size);
    board->signal = false;
    board_meet();
    report_doing("in a call that cannot finish, waiting to be aborted");
    if (pthread_create(&thread, NULL, abort_after_a_while, &order) != 0)
        report_fatal("cannot start a thread");

    ncclResult_t result = call_without_last_rank(driver, &team, receive);
    FOR_EACH_RANK (rank, driver)
        rank_wait(rank, rank->streams[0]);
    if (takes_part && !board->signal)
        report_wrong("a call that lacks a rank ended before any abort, with result %d", result);
    if (takes_part && !gpu.count)
        EXPECT(result != ncclSuccess);
    pthread_join(thread, NULL);
    exercise(driver, NULL);
}

static void abort_releases_a_collective(struct driver *driver)
{
    abort_stuck_ranks(driver, false, false);
}

static void abort_in_a_group_releases_a_receive(struct driver *driver)
{
    abort_stuck_ranks(driver, true, true);
}

static bool has_one_thread(const struct world *world)
{
    return world_drivers(world) == 1;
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
    CASE(abort_in_a_group_releases_a_receive, BASIC, world_shares_board),
    {0},
};
