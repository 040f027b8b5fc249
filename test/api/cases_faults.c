/* Ranks and cables that go away. Each case ends the world, and the next starts it anew. */
#include "cases.h"
#include "place.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* _exit runs no handler, so whatever the library has not yet delivered by then is lost. */
static void sender_exits_at_once(struct driver *driver)
{
    const struct world *world = driver->world;
    struct call call = {.kind = TRANSFER, .bytes = LARGE};

    while (world_host_of(world, call.peer) == world_host_of(world, 0))
        call.peer++;
    batch_add(driver, call);
    call.bytes = SMALL;
    batch_add(driver, call);
    batch_start(driver);
    batch_issue_range(driver, 0, 1);
    if (driver_has(driver, 0)) {
        batch_issue_range(driver, 1, 2);
        rank_wait(driver->ranks, driver->ranks->streams[0]);
        _exit(0);
    }
    usleep(100000);
    batch_issue_range(driver, 1, 2);
    batch_finish(driver);
}

static void *kill_own_process(void *microseconds)
{
    usleep((useconds_t)(uintptr_t)microseconds);
    kill(getpid(), SIGKILL);
    return NULL;
}

/* No rank may crash before its own turn. namespaces.sh then looks for what they have left. */
static void killed_during_init(struct driver *driver)
{
    uintptr_t microseconds = 1000 + draw(driver, 20000) + 10000 * (size_t)driver->index;
    pthread_t killer;

    board_meet();
    start_thread(&killer, kill_own_process, (void *)microseconds);
    for (;;) {
        struct team team;
        ncclComm_t comm = NULL;
        ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
        if (ncclCommInitRank(&comm, team.size, id, driver->ranks->index) == ncclSuccess)
            ncclCommAbort(comm);
    }
}

/* Off the switch, host b's link stays up and its packets vanish. */
static void plug_host_b(const struct driver *driver, bool plugged)
{
    char *command[] = {"ip",     "-netns", "weft-switch", "link", "set",
                       "port-b", "master", "switch",      NULL};
    pid_t child = 0;
    int status = 0;

    if (!plugged) {
        command[6] = "nomaster";
        command[7] = NULL;
    }
    board_meet();
    if (driver->index == 0 && (posix_spawnp(&child, "ip", NULL, NULL, command, environ) != 0 ||
                               waitpid(child, &status, 0) != child || status != 0))
        report_fatal("ip could not move a cable");
    board_meet();
}

static void cut_cable(struct driver *driver, bool receive)
{
    const struct rank *rank = driver->ranks;
    ncclComm_t comm = team_comm(&driver->everyone, rank);
    void *buffer = rank->arena.base;
    int across = driver->world_size / 2;
    ncclResult_t state = ncclSuccess;

    batch_add_ring(driver, (struct call){.bytes = SMALL}, across);
    exercise(driver, NULL);
    plug_host_b(driver, false);
    report_doing("in a call across a cut cable");
    ncclResult_t result = receive
                              ? ncclRecv(buffer, SMALL, ncclInt8,
                                         (rank->index + across) % driver->world_size, comm, NULL)
                              : ncclAllReduce(buffer, buffer, LARGE, ncclInt8, ncclSum, comm, NULL);
    NCCL(ncclCommGetAsyncError(comm, &state));
    if (result != ncclRemoteError || state != ncclRemoteError)
        report_wrong("rank %d got %d, and has the state %d: %s", rank->index, (int)result,
                     (int)state, ncclGetLastError(comm));
    /* No rank may learn of it from another's abort. */
    board_meet();
    NCCL(ncclCommAbort(comm));
    plug_host_b(driver, true);
}

static void cable_is_cut_in_a_collective(struct driver *driver)
{
    cut_cable(driver, false);
}

/* Nobody sends, so only keepalives can tell. */
static void cable_is_cut_in_a_receive(struct driver *driver)
{
    cut_cable(driver, true);
}

static void rank_with_loopback_alone_lists_the_addresses(struct driver *driver)
{
    struct team team;
    ncclComm_t comm = NULL;
    ncclUniqueId id = team_prepare(driver, &team, 0, 2);

    if (driver_has(driver, driver->world_size - 1)) {
        place_enter_namespace("island");
        report_doing("in an init that cannot reach rank 0");
        EXPECT(ncclCommInitRank(&comm, team.size, id, 1) != ncclSuccess);
        if (!strstr(ncclGetLastError(NULL), "10.78.0.1"))
            report_wrong("rank 0's address is not in \"%s\"", ncclGetLastError(NULL));
    }
    board_meet();
}

static bool has_process_per_rank_on_hosts(const struct world *world)
{
    return world->hosts && world_shares_board(world) && world_has_process_per_rank(world);
}

const struct test_case fault_cases[] = {
    ENDING_CASE(sender_exits_at_once, BASIC, has_process_per_rank_on_hosts, EXITS),
    ENDING_CASE(killed_during_init, FAULTS, NULL, IS_KILLED),
    ENDING_CASE(rank_with_loopback_alone_lists_the_addresses, FAULTS, NULL, EXITS),
    ENDING_CASE(cable_is_cut_in_a_collective, FAULTS, NULL, EXITS),
    ENDING_CASE(cable_is_cut_in_a_receive, FAULTS, NULL, EXITS),
    {0},
};
