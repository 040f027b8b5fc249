/*
 * Makes a communicator and uses it once, again and again, while one rank lacks something. Each
 * attempt must work or give a clean error on every rank, and must leave nothing behind.
 */
#include "driver.h"
#include "fragile.h"
#include "hardships.h"
#include "holdings.h"
#include "pool.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RANKS 3
#define TALLY "hard attempts: "

/* Threads make the order of calls vary, so one attempt that meets no new call is not the end. */
#define CALM_ATTEMPTS 3

/* The driver keeps some for itself. An inbox is larger. */
#define GPU_SLACK_BYTES (6 * MIB)

#define WORLD(title) .name = (title), .processes = RANKS, .threads = 1, .ranks_per_thread = 1

static const struct world shm = {WORLD("host-shm")};
static const struct world tcp = {WORLD("host-tcp"), .hosts = "aba",
                                 .settings = {"NCCL_NET=Socket", "WEFT_NET_TIMEOUT=3"}};
static const struct world verbs = {WORLD("host-double"), .hosts = "aba",
                                   .settings = {"NCCL_NET=IB"}, .adapters = {"double0"}};
static const struct world on_gpu = {WORLD("gpu-shm"), .gpu = true};

/* Rank 0 makes the ID, and the last rank only joins. */
static const struct trial {
    const struct world *world;
    const struct hardship *hardship;
    int victim;
} trials[] = {
    {&shm, &failing_calls, 0},        {&shm, &failing_calls, 2},
    {&tcp, &failing_calls, 0},        {&tcp, &failing_calls, 2},
    {&verbs, &failing_calls, 1},      {&shm, &few_descriptors, 0},
    {&shm, &few_descriptors, 2},      {&tcp, &few_descriptors, 0},
    {&tcp, &few_descriptors, 1},      {&verbs, &little_locked_memory, 1},
    {&on_gpu, &little_gpu_memory, 2},
};

static const struct trial *chosen[sizeof trials / sizeof *trials], *trial;

struct outcome {
    ncclResult_t init, call;
    char cause[120]; /* from the victim: what went wrong for it, if anything */
};

static void expect_clean_error(const struct driver *driver, ncclResult_t result, ncclComm_t comm)
{
    const char *message = ncclGetLastError(comm);
    bool is_own = driver->index == trial->victim && result != ncclRemoteError;

    if (result != ncclSystemError && result != ncclRemoteError &&
        !(gpu.count && result == ncclUnhandledCudaError))
        report_wrong("rank %d got %d: %s", driver->index, (int)result, message);
    if (!message[0] || (is_own && !strstr(message, trial->hardship->advice)))
        report_wrong("rank %d got \"%s\", without \"%s\"", driver->index, message,
                     trial->hardship->advice);
}

static ncclResult_t init(const struct driver *driver, ncclUniqueId id, ncclComm_t *comm)
{
    report_doing("in init");
    ncclResult_t result = ncclCommInitRank(comm, RANKS, id, driver->index);

    if (result != ncclSuccess)
        expect_clean_error(driver, result, NULL);
    EXPECT((result == ncclSuccess) == (*comm != NULL));
    return result;
}

/* Between hosts, the first call makes the connections. */
static ncclResult_t use(const struct driver *driver, ncclComm_t comm)
{
    const struct rank *rank = driver->ranks;
    int value = 1 << driver->index;

    arena_repeat(rank, 0, sizeof value, &value, sizeof value);
    arena_upload(rank);
    report_doing("in the first call");
    ncclResult_t result = ncclAllReduce(rank->arena.base, rank->arena.base, 1, ncclInt32, ncclSum,
                                        comm, rank->streams[0]);

    while (result == ncclSuccess && gpu.count &&
           gpu.cuStreamQuery(rank->streams[0]) == CUDA_ERROR_NOT_READY) {
        usleep(1000);
        NCCL(ncclCommGetAsyncError(comm, &result));
    }
    if (result != ncclSuccess) {
        expect_clean_error(driver, result, comm);
        return result;
    }
    arena_download(rank, rank->streams[0]);
    memcpy(&value, arena_view(rank, 0, sizeof value), sizeof value);
    EXPECT(value == (1 << RANKS) - 1);
    return result;
}

static void lift(struct outcome *outcome, bool failed)
{
    const char *cause = trial->hardship->lift(failed);

    snprintf(outcome->cause, sizeof outcome->cause, "%s", cause ? cause : "");
}

static struct outcome attempt(const struct driver *driver, int level)
{
    static const ncclUniqueId none;
    struct outcome outcome = {.init = ncclSystemError};
    bool suffers = driver->index == trial->victim;
    ncclUniqueId id = none;
    ncclComm_t comm = NULL;

    if (suffers)
        trial->hardship->impose(level);
    if (driver->index == 0 && ncclGetUniqueId(&id) != ncclSuccess)
        id = none;
    board_share(driver->index == 0, &id, sizeof id);
    bool has_id = memcmp(&id, &none, sizeof id) != 0;

    if (has_id)
        outcome.init = init(driver, id, &comm);
    /* The others cannot hear of a rank that never reached them. They wait, so it may try again. */
    if (suffers && !comm) {
        lift(&outcome, true);
        suffers = false;
        if (has_id)
            outcome.init = ncclCommInitRank(&comm, RANKS, id, driver->index);
    }
    if (comm)
        outcome.call = use(driver, comm);
    if (suffers)
        lift(&outcome, outcome.call != ncclSuccess);
    NCCL(ncclCommDestroy(comm));
    return outcome;
}

/* Returns the victim's outcome. A rank may leave init before it hears that another has failed. */
static struct outcome compare(const struct driver *driver, struct outcome own)
{
    struct outcome all[RANKS];
    bool works = own.init == ncclSuccess && own.call == ncclSuccess;

    for (int rank = 0; rank < RANKS; rank++) {
        all[rank] = own;
        board_share(driver->index == rank, &all[rank], sizeof own);
        EXPECT(!works || all[rank].init == ncclSuccess);
    }
    if (!works && !all[trial->victim].cause[0] && trial->hardship == &failing_calls)
        report_wrong("rank %d failed for no reason", driver->index);
    return all[trial->victim];
}

static void expect_no_leak(struct holdings before, int allocations, const char *cause)
{
    holdings_expect(before, cause);
    report_doing("waiting for memory to be freed after %s", cause);
    while (fragile_holdings() > allocations)
        usleep(1000);
    board_meet();
}

static void suffer(struct driver *driver)
{
    int hard_attempts = 0;

    arena_take(driver->ranks, sizeof(int));
    /* The CUDA driver keeps what it takes for a first launch. */
    EXPECT(use(driver, team_comm(&driver->everyone, driver->ranks)) == ncclSuccess);
    team_close(driver, &driver->everyone);
    struct holdings before = holdings_at_rest();
    int allocations = fragile_holdings();

    board_meet();
    size_t gpu_bytes = gpu.count ? gpu_free_bytes() : 0;

    for (int level = 0, calm = 0; calm < CALM_ATTEMPTS; level++) {
        board_meet();
        struct outcome outcome = compare(driver, attempt(driver, level));

        expect_no_leak(before, allocations, outcome.cause);
        if (board->complaint_count > 0)
            report_fatal("that was at level %d, with: %s", level, outcome.cause);
        hard_attempts += outcome.cause[0] != '\0';
        calm = outcome.cause[0] ? 0 : calm + 1;
    }
    EXPECT(hard_attempts > 0);
    fprintf(stderr, TALLY "%d\n", hard_attempts);
    EXPECT(!gpu.count || gpu_free_bytes() + GPU_SLACK_BYTES >= gpu_bytes);
    board_meet();
}

static void name_trial(const struct trial *named, char name[BOARD_LINE])
{
    snprintf(name, BOARD_LINE, "%s-%s-%d", named->world->name, named->hardship->name,
             named->victim);
}

static crew_outcome run(int number)
{
    char name[BOARD_LINE];
    double began = seconds_now();

    trial = chosen[number];
    options.watchdog_seconds = trial->world->gpu ? 40 : 240;
    name_trial(trial, name);
    crew_outcome outcome =
        pool_watch(trial->world, &(struct test_case){name, suffer, .ending = EXITS});

    const char *tally = strstr(crew_stderr(), TALLY);

    if (outcome == CREW_PASSED)
        printf("%s: passed in %.1f s; %.*s\n", name, seconds_now() - began,
               (int)strcspn(tally, "\n"), tally);
    return outcome;
}

int main(int argc, char **argv)
{
    char name[BOARD_LINE];
    int count = 0;

    for (size_t i = 0; i < LENGTH(trials); i++) {
        name_trial(&trials[i], name);
        if (argc != 2)
            puts(name);
        else if (fnmatch(argv[1], name, 0) == 0)
            chosen[count++] = &trials[i];
    }
    if (count == 0) {
        fputs("usage: hard_init PATTERN\nRuns the trials that match. Without one, lists them.\n",
              stderr);
        return EXIT_USAGE;
    }
    return pool_run(count, count, run, NULL);
}
