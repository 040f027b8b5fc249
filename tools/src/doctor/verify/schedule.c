/*
 * What each rank of --verify does, in order. Each pair has a communicator of its own, so that one
 * that hangs can be aborted and leave the rest to be checked. Pairs with no rank in common make
 * their communicators at the same time, but run their calls one after another, since they may share
 * a PCIe link.
 */
#include "../../fail.h"
#include "../findings.h"
#include "sizing.h"
#include "watchdog.h"

#include "driver/cuda.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Parts of the run's time: by when each kind of test should end, and when the ranks must. */
#define PAIRS_END 0.65
#define COLLECTIVES_END 0.85
#define RANKS_END 0.95

#define LONGEST_TEST_SECONDS 1.0

/* A rank that has hung with this many peers is not tried with more, since each hang takes time. */
enum { MOST_HANGS = 2 };

struct schedule {
    struct verify_run *run;
    const struct tool_world *world;
    struct tool_world members; /* of the present communicator */
    struct verify_comm *comm;
    struct bench_options options;
    struct bench_rank rank;
    struct tool_library *library;
    FILE *log;
    char description[sizeof((struct verify_rank *)0)->description];
    int tests_left;
    double tests_end;
};

static double hang_seconds(const struct verify_run *run)
{
    return fmax(2 * LONGEST_TEST_SECONDS, run->seconds / 12);
}

static void set_number(const char *name, const char *prefix, int number)
{
    char text[64];
    snprintf(text, sizeof text, "%s%d", prefix, number);
    setenv(name, text, 1);
}

/* The ranks keep to this host and to loopback, whatever job the settings were made for. */
static void set_variables(const struct schedule *schedule)
{
    static const char *const fixed[][2] = {
        {"NCCL_HOSTID", "localhost"}, {"NCCL_SOCKET_IFNAME", "=lo"}, {"NCCL_SOCKET_FAMILY", ""},
        {"NCCL_NET", "Socket"},       {"NCCL_COMM_ID", ""},          {"WEFT_JOB", ""},
        {"WEFT_EXIT_ON_ERROR", "0"},  {"WEFT_TIMEOUT", "0"},         {"NCCL_DEBUG", "INFO"}};

    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++)
        setenv(fixed[i][0], fixed[i][1], 1);
    /* open_pair() may change this one, but adding it then would race with the library's getenv. */
    set_number("NCCL_P2P_DISABLE", "", (int)weft_config_number(WEFT_SETTING_P2P_DISABLE));
    set_number("NCCL_DEBUG_FILE", "/proc/self/fd/", fileno(schedule->log));
    /* For profilers and other preloaded libraries, which tell ranks apart as under torchrun. */
    set_number("LOCAL_RANK", "", schedule->world->rank);
}

/* Takes what the library has logged of its latest init, as in "GPU 0 (...), transports ipc". */
static void read_description(struct schedule *schedule)
{
    char line[512];

    *schedule->description = '\0';
    clearerr(schedule->log);
    while (fgets(line, sizeof line, schedule->log)) {
        const char *message = strstr(line, "weft: "); /* after any timestamp */
        int start = 0;

        if (message)
            sscanf(message, "weft: rank %*[0-9]: communicator of %*[0-9] ranks on %n", &start);
        if (start)
            snprintf(schedule->description, sizeof schedule->description, "%.*s",
                     (int)strcspn(message + start, "\n"), message + start);
    }
}

/* Every member calls it, so the stage changes only once all have finished the one before. */
static void enter_stage(struct schedule *schedule, enum verify_stage stage, double seconds)
{
    tool_world_barrier(&schedule->members);
    if (!tool_library_has_failed(schedule->library))
        atomic_store(&schedule->comm->stage, stage);
    verify_watchdog_allow(seconds);
    tool_world_barrier(&schedule->members);
}

static void open_comm(struct schedule *schedule, struct tool_world members,
                      struct verify_comm *comm, double seconds)
{
    struct bench_data *data = &schedule->rank.buffers[BENCH_TESTED].data;

    schedule->members = members;
    schedule->comm = comm;
    /* The members have filled their buffers unequally often, but must go on from one seed. */
    data->ranks = members.size;
    data->seed = (uint64_t)tool_world_max(&members, (double)data->seed);
    verify_watchdog_attach(&comm->failure);
    enter_stage(schedule, VERIFY_INIT, seconds);
    tool_library_join(schedule->library);
    enter_stage(schedule, VERIFY_IDLE, INFINITY);
    read_description(schedule);
}

static void close_comm(struct schedule *schedule)
{
    enter_stage(schedule, VERIFY_DESTROY, hang_seconds(schedule->run));
    tool_library_close(schedule->library);
    enter_stage(schedule, VERIFY_DONE, INFINITY);
    verify_watchdog_detach();
}

static void run_test(struct schedule *schedule, const struct bench_collective *collective, int root,
                     struct verify_test *test)
{
    /* Some of each share is kept back for the inits to come. */
    double share = (schedule->tests_end - tool_world_clock()) / schedule->tests_left * 0.75;
    struct verify_sizing sizing = {
        .rank = &schedule->rank,
        .options = &schedule->options,
        .call = {.collective = collective,
                 .type = &bench_types[BENCH_TYPE_FLOAT],
                 .op = collective->origin == BENCH_FROM_REDUCTION ? &bench_ops[0] : NULL,
                 .root = root},
        .seconds = fmin(share, LONGEST_TEST_SECONDS),
        .hang_seconds = hang_seconds(schedule->run)};

    verify_sizing_run(sizing, test);
}

/* A round robin. Gives `rank` itself in the round that it sits out. */
static int partner_in(int round, int rank, int size)
{
    int circle = (size - 1) | 1; /* odd, so that each round leaves one of its ranks over */

    if (rank == circle)
        return round * (circle + 1) / 2 % circle;
    int partner = (round + circle - rank) % circle;
    return partner == rank && circle < size ? circle : partner;
}

/* Two GPUs alone may get peer access that they lack in a job on all, whose paths we must test. */
static bool gains_peer_access(const struct verify_run *run, int one, int other)
{
    struct weft_site alone[] = {run->sites[one], run->sites[other]};

    return weft_path_between(run->sites, run->size, one, other).detour &&
           !weft_path_between(alone, 2, 0, 1).detour;
}

static bool open_pair(struct schedule *schedule, int partner)
{
    struct verify_run *run = schedule->run;
    struct verify_rank *own = &run->ranks[schedule->world->rank];
    struct tool_world pair = tool_world_pair(schedule->world, partner);

    if (pair.size == 1 ||
        tool_world_max(&pair, own->hangs >= MOST_HANGS || tool_world_clock() > schedule->tests_end))
        return false;
    bool gains = gains_peer_access(run, schedule->world->rank, partner);
    if (gains)
        setenv("NCCL_P2P_DISABLE", "1", 1);
    open_comm(schedule, pair, verify_pair_comm(run, schedule->world->rank, partner),
              2 * hang_seconds(run));
    if (gains)
        setenv("NCCL_P2P_DISABLE", "0", 1);
    const char *transports = strstr(schedule->description, ", transports ");
    if (transports)
        sscanf(transports, ", transports %23[a-z]", own->peers[partner].transport);
    if (!tool_world_max(&pair, tool_library_has_failed(schedule->library)))
        return true;
    close_comm(schedule);
    return false;
}

static void test_pair(struct schedule *schedule, int low, int high)
{
    struct verify_rank *ranks = schedule->run->ranks;

    if (!tool_world_max(&schedule->members, tool_world_clock() > schedule->tests_end)) {
        enter_stage(schedule, VERIFY_CALLS, hang_seconds(schedule->run));
        run_test(schedule, &bench_send_to_root, 1, &ranks[low].peers[high].send);
        run_test(schedule, &bench_send_to_root, 0, &ranks[high].peers[low].send);
    }
    close_comm(schedule);
}

static void run_round(struct schedule *schedule, int round)
{
    const struct tool_world *world = schedule->world;
    int partner = partner_in(round, world->rank, world->size);
    bool is_open = open_pair(schedule, partner);

    for (int low = 0; low < world->size; low++) {
        int high = partner_in(round, low, world->size);
        if (high <= low)
            continue;
        tool_world_barrier(world);
        if (is_open && (world->rank == low || world->rank == high))
            test_pair(schedule, low, high);
        schedule->tests_left -= 2;
    }
    tool_world_barrier(world);
    schedule->run->ranks[world->rank].hangs +=
        verify_pair_comm(schedule->run, world->rank, partner)->failure == TOOL_FAILURE_HANG;
}

static void test_pairs(struct schedule *schedule)
{
    int size = schedule->world->size;

    schedule->tests_left = size * (size - 1);
    schedule->tests_end = schedule->run->start + schedule->run->seconds * PAIRS_END;
    for (int round = 0; round < ((size - 1) | 1); round++)
        run_round(schedule, round);
}

static void test_collectives(struct schedule *schedule)
{
    struct verify_run *run = schedule->run;
    const struct tool_world *world = schedule->world;

    schedule->tests_end = run->start + run->seconds * COLLECTIVES_END;
    open_comm(schedule, *world, &run->everyone, 2 * hang_seconds(run));
    if (*schedule->description)
        memcpy(run->ranks[world->rank].description, schedule->description,
               sizeof schedule->description);
    enter_stage(schedule, VERIFY_CALLS, hang_seconds(run));
    for (int i = 0; i < BENCH_COLLECTIVES; i++) {
        const struct bench_collective *collective = &bench_collectives[i];

        schedule->tests_left = BENCH_COLLECTIVES - i;
        if (!tool_world_max(world, tool_world_clock() > schedule->tests_end))
            run_test(schedule, collective, bench_collective_has_root(collective) ? 0 : -1,
                     &run->collectives[i]);
    }
    close_comm(schedule);
}

/* A first init loads the kernels, and may have to compile them, which must not count as a hang. */
static void introduce_rank(struct schedule *schedule)
{
    const struct tool_world *world = schedule->world;
    struct verify_rank *own = &schedule->run->ranks[world->rank];
    int gpus = schedule->rank.device.gpus;
    bool has_gpu = false;
    cpu_set_t cpus;

    if (gpus && weft_cuda_open(WEFT_NO_RANK, &has_gpu) == WEFT_OK && has_gpu)
        weft_site_describe(WEFT_NO_RANK, world->rank % gpus, true,
                           &schedule->run->sites[world->rank], &cpus);
    open_comm(schedule, tool_world_pair(world, world->rank), &own->peers[world->rank].comm,
              INFINITY);
    memcpy(own->description, schedule->description, sizeof own->description);
    close_comm(schedule);
    if (own->peers[world->rank].comm.failure)
        TOOL_FAIL("rank %d cannot make a communicator even by itself", world->rank);
    if (world->rank == 0) {
        schedule->run->on_host = !gpus;
        schedule->run->oversubscribed = world->oversubscribed;
    }
    tool_world_barrier(world);
}

int verify_schedule_run(const struct tool_world *world, const void *context)
{
    /* The watchdog uses it until the process has ended. */
    static struct schedule schedule;
    struct verify_run *run = (struct verify_run *)context;
    struct bench_rank *rank = &schedule.rank;

    schedule = (struct schedule){
        .run = run,
        .world = world,
        .members = *world,
        .options = {.libraries = 1, .group_calls = 1, .checks = 1, .max_bytes = run->max_bytes},
        .rank = {.options = &schedule.options, .world = &schedule.members},
        .library = &rank->libraries[BENCH_TESTED],
        .log = doctor_findings_scratch()};
    set_variables(&schedule);
    verify_watchdog_start(schedule.library, run->start + run->seconds * RANKS_END);
    tool_device_open(&rank->device, world);
    tool_library_load(schedule.library, run->library, &schedule.members, &rank->device);
    bench_buffers_open(&rank->buffers[BENCH_TESTED], schedule.library, TOOL_UNREGISTERED,
                       run->max_bytes, 0);
    introduce_rank(&schedule);
    test_pairs(&schedule);
    test_collectives(&schedule);
    bench_buffers_close(&rank->buffers[BENCH_TESTED]);
    tool_device_close(&rank->device);
    return TOOL_EXIT_OK;
}
