#include "driver.h"

#include "batch.h"
#include "place.h"
#include "rescue.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct driver drivers[MAX_RANKS];

void start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    if (pthread_create(thread, NULL, run, argument) != 0)
        report_fatal("cannot start a thread");
}

void *allocate_zeroed(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

char *read_whole_file(int fd)
{
    struct stat status;
    size_t bytes = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    char *text = allocate_zeroed(bytes + 1, 1);
    if (pread(fd, text, bytes, 0) < 0)
        abort();
    return text;
}

void nccl_check(ncclResult_t result, const char *call)
{
    if (result != ncclSuccess)
        report_fatal("%s returned %d (%s): %s", call, (int)result, ncclGetErrorString(result),
                     ncclGetLastError(NULL));
}

bool driver_has(const struct driver *driver, int rank)
{
    return rank / driver->rank_count == driver->index;
}

void driver_group_start(const struct driver *driver)
{
    if (driver->rank_count > 1)
        NCCL(ncclGroupStart());
}

void driver_group_end(const struct driver *driver)
{
    if (driver->rank_count > 1)
        NCCL(ncclGroupEnd());
}

void driver_add_streams(struct driver *driver, int count)
{
    FOR_EACH_RANK (rank, driver)
        rank_add_streams(rank, count);
    board_meet();
}

bool team_has(const struct team *team, const struct rank *rank)
{
    return rank->index >= team->first && rank->index < team->first + team->size;
}

ncclComm_t team_comm(const struct team *team, const struct rank *rank)
{
    return team->comms[rank->index - team->first];
}

ncclUniqueId team_prepare(struct driver *driver, struct team *team, int first, int size)
{
    ncclUniqueId id = {{0}};

    *team = (struct team){.first = first, .size = size};
    if (driver_has(driver, first))
        NCCL(ncclGetUniqueId(&id));
    if (world_shares_board(driver->world))
        board_share(driver_has(driver, first), &id, sizeof id);
    else
        NCCL(ncclBcast(&id, sizeof id, ncclInt8, first, team_comm(&driver->everyone, driver->ranks),
                       NULL));
    return id;
}

void team_init(struct driver *driver, struct team *team, ncclUniqueId id)
{
    driver_group_start(driver);
    FOR_EACH_MEMBER (rank, driver, team) {
        int member = rank->index - team->first;
        rank_select(rank);
        NCCL(ncclCommInitRank(&team->comms[member], team->size, id, member));
        /* At once, even in a group. */
        EXPECT(team->comms[member] != NULL);
    }
    driver_group_end(driver);
}

void team_open(struct driver *driver, struct team *team, int first, int size)
{
    if (!driver->world->init_all) {
        team_init(driver, team, team_prepare(driver, team, first, size));
        return;
    }
    int devices[MAX_RANKS];
    for (int member = 0; member < size; member++)
        devices[member] = gpu.count ? driver->ranks[first + member].device : 0;
    *team = (struct team){.first = first, .size = size};
    NCCL(ncclCommInitAll(team->comms, size, devices));
}

void driver_set(struct driver *driver, const char *variable, const char *value)
{
    board_meet();
    if (driver == driver->leader)
        setenv(variable, value, 1);
    board_meet();
}

void team_open_at(struct driver *driver, struct team *team, const char *address)
{
    ncclUniqueId id;

    *team = (struct team){.size = driver->world_size};
    driver_set(driver, "NCCL_COMM_ID", address);
    NCCL(ncclGetUniqueId(&id));
    team_init(driver, team, id);
    driver_set(driver, "NCCL_COMM_ID", "");
}

void team_close(struct driver *driver, struct team *team)
{
    FOR_EACH_MEMBER (rank, driver, team)
        NCCL(ncclCommDestroy(team_comm(team, rank)));
}

static void set_up(struct driver *driver)
{
    report_doing("setting up its ranks");
    driver->calls = allocate_zeroed(MAX_CALLS, sizeof *driver->calls);
    driver->ranks = allocate_zeroed((size_t)driver->rank_count, sizeof *driver->ranks);
    for (int i = 0; i < driver->rank_count; i++) {
        rank_open(&driver->ranks[i], driver->world, driver->index * driver->rank_count + i);
        driver->ranks[i].placements = allocate_zeroed(MAX_CALLS, sizeof(struct placement));
    }
    if (gpu.count)
        driver->free_before_init = gpu_free_bytes();
    /* By default one communicator gets the copy engines, and their cases each open their own. */
    bool leaves_engines = driver->world->topics & ENGINES && !getenv("WEFT_COPY_ENGINES");

    board_meet();
    if (leaves_engines)
        driver_set(driver, "WEFT_COPY_ENGINES", "0");
    if (world_shares_board(driver->world))
        team_open(driver, &driver->everyone, 0, driver->world_size);
    else
        team_open_at(driver, &driver->everyone, FIRST_GUEST);
    if (leaves_engines)
        driver_set(driver, "WEFT_COPY_ENGINES", "");
}

/* Rank 0 only sends, so it may be gone before its peers have started. */
static void exit_without_destroy(struct driver *driver)
{
    batch_add(driver, (struct call){.kind = BROADCAST, .bytes = SMALL});
    batch_start(driver);
    if (!driver_has(driver, 0))
        usleep(50000);
    batch_issue(driver);
    batch_finish(driver);
}

const struct test_case first_case = {"init", set_up, 0, NULL, GOES_ON};
const struct test_case last_case = {"exit_without_destroy", exit_without_destroy, 0, NULL, EXITS};

/* A case draws the same numbers whichever cases ran before it. */
static uint64_t seed_for(const struct test_case *job)
{
    uint64_t seed = options.seed;
    for (const char *letter = job->name; *letter; letter++)
        seed = seed * 131 + (unsigned char)*letter;
    return seed;
}

static void *drive(void *argument)
{
    struct driver *driver = argument;

    board_join(driver->index);
    for (const struct test_case *job = NULL; !job || job->ending == GOES_ON;) {
        while (sem_wait(&board->start[driver->index]) != 0)
            continue;
        job = board->job;
        driver->random = seed_for(job);
        job->run(driver);
        report_doing("finished");
        sem_post(&board->done);
    }
    return NULL;
}

static void set_key_file(void)
{
    static const char key[] = "a key of over thirty-two characters\n";
    char path[32];
    int fd = memfd_create("key", MFD_CLOEXEC);

    if (write(fd, key, sizeof key - 1) < 0)
        report_fatal("cannot write a key file");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    setenv("WEFT_KEY_FILE", path, 1);
}

static void apply_settings(const struct world *world, int process)
{
    setenv("WEFT_DEVICE", world->gpu ? "gpu" : "host", 1);
    setenv("NCCL_DEBUG", "INFO", 1);
    unsetenv("NCCL_DEBUG_FILE");
    setenv("NCCL_CONF_FILE", "/dev/null", 1);
    /*
     * Set now, so that a case can change them without moving the environment under other threads.
     */
    setenv("WEFT_FIRST_EPOCH", "", 0);
    setenv("WEFT_STALL_REPORT", "", 1);
    setenv("WEFT_TIMEOUT", "", 1);
    setenv("WEFT_EXIT_ON_ERROR", "", 1);
    setenv("NCCL_COMM_ID", "", 1);
    setenv("NCCL_NET", "", 1);
    if (world->encrypted)
        set_key_file();
    if (world->mixed_executors)
        setenv("WEFT_EXECUTOR", process % 2 ? "stream" : "spin", 1);
    for (size_t i = 0; i < LENGTH(world->settings) && world->settings[i]; i++)
        putenv(world->settings[i]);
}

static void open_gpu(int process)
{
    report_doing("starting CUDA");
    const char *missing = gpu_open(process);
    if (missing)
        report_unavailable(missing);
    if (options.expect_mps && !gpu_under_mps())
        report_fatal("this process was meant to be a client of MPS, but is not");
}

void drivers_run(const struct world *world, int process)
{
    pthread_t threads[MAX_RANKS];
    int count = world->threads;

    board_join(process * count);
    place_enter(world, process);
    apply_settings(world, process);
    if (world->gpu)
        open_gpu(process);
    if (options.expect_mps)
        rescue_start();
    for (int i = 0; i < count; i++) {
        drivers[i] = (struct driver){.world = world,
                                     .index = process * count + i,
                                     .world_size = world_ranks(world),
                                     .rank_count = world->ranks_per_thread,
                                     .leader = &drivers[0]};
        start_thread(&threads[i], drive, &drivers[i]);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
