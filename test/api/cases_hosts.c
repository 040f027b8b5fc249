/* Ways to bring many hosts together. */
#include "cases.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Leaving out the first ranks changes the sizes of the hosts, and with interleaving their order. */
static void communicators_of_later_ranks(struct driver *driver)
{
    for (int first = 1; first <= 2 && first < driver->world_size - 1; first++) {
        struct team team;
        team_open(driver, &team, first, driver->world_size - first);
        for (ref_op op = 0; op < REF_OP_COUNT; op++)
            batch_add(driver, (struct call){.kind = (call_kind)(op % REDUCING_KINDS),
                                            .type = REF_BFLOAT16,
                                            .op = op,
                                            .bytes = first == 1 ? SMALL : MEDIUM,
                                            .team = &team});
        exercise(driver, &team);
        team_close(driver, &team);
    }
}

/* Holds the port, so that it is given to nothing else, but lets rank 0 listen on it. */
static int reserve_port(char *text, size_t bytes)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, length) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) != 0)
        report_fatal("cannot find a free port: %m");
    snprintf(text, bytes, "127.0.0.1:%d", ntohs(address.sin_port));
    return fd;
}

/* Twice on one port. The second time, rank 0 makes the only ID, and listens late. */
static void init_by_comm_id(struct driver *driver)
{
    char address[32] = "";
    int port = driver_has(driver, 0) ? reserve_port(address, sizeof address) : -1;
    struct team team;

    board_share(port >= 0, address, sizeof address);
    team_open_at(driver, &team, address);
    exercise(driver, &team);
    team_close(driver, &team);

    driver_set(driver, "NCCL_COMM_ID", address);
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
    if (driver_has(driver, 0))
        usleep(100000);
    team_init(driver, &team, id);
    driver_set(driver, "NCCL_COMM_ID", "");
    exercise(driver, &team);
    team_close(driver, &team);
    if (port >= 0)
        close(port);
}

/* Headers before 2.23 do not declare it. */
typedef ncclResult_t init_scalable(ncclComm_t *, int, int, int, ncclUniqueId *, ncclConfig_t *);

static void init_with_ids(struct driver *driver, int count)
{
    init_scalable *init = (init_scalable *)dlsym(RTLD_DEFAULT, "ncclCommInitRankScalable");
    ncclUniqueId ids[MAX_RANKS];
    struct team team;

    if (!init)
        report_fatal("the library has no ncclCommInitRankScalable");
    for (int i = 0; i < count; i++)
        ids[i] = team_prepare(driver, &team, i * driver->world_size / count, 1);
    team = (struct team){.size = driver->world_size};
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(init(&team.comms[rank->index], team.size, rank->index, count, ids, NULL));
    }
    driver_group_end(driver);
    exercise(driver, &team);
    team_close(driver, &team);
}

static void init_with_several_ids(struct driver *driver)
{
    init_with_ids(driver, 1);
    init_with_ids(driver, 2);
    init_with_ids(driver, driver->world_size);
}

static void forced_verbs_do_not_fall_back(struct driver *driver)
{
    struct team team;
    ncclComm_t comm = NULL;

    driver_set(driver, "NCCL_NET", "IB");
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
    report_doing("in an init that must fail");
    ncclResult_t result = ncclCommInitRank(&comm, team.size, id, driver->ranks->index);
    const char *message = ncclGetLastError(NULL);
    if (result != ncclInvalidUsage || !strstr(message, "NCCL_NET=IB"))
        report_wrong("rank %d got %d, and \"%s\"", driver->ranks->index, (int)result, message);
    driver_set(driver, "NCCL_NET", "");
    exercise(driver, NULL);
}

static bool has_hosts_on_loopback(const struct world *world)
{
    return world->hosts && world->place == LOOPBACK;
}

const struct test_case host_cases[] = {
    CASE(communicators_of_later_ranks, BASIC, world_has_hosts),
    CASE(init_by_comm_id, BASIC, has_hosts_on_loopback),
    CASE(init_with_several_ids, BASIC, world_has_hosts),
    CASE(forced_verbs_do_not_fall_back, NO_ADAPTER, NULL),
    {0},
};
