/*
 * How ProcessGroupNCCL2 gives up on a communicator and replaces it. It holds one lock during every
 * NCCL call, ncclCommAbort too, so it can time out only what returns without waiting for peers.
 */
#include "client.h"

#include <unistd.h>

#define TIMEOUT_MICROSECONDS 20000

static ncclComm_t init_nonblocking(const struct client *client)
{
    struct weft_nccl_config config = client_config(false);

    return client_init(client, &config);
}

/* The call must still be in progress after a while. */
static void time_out(ncclComm_t comm, ncclResult_t result)
{
    EXPECT(result == ncclInProgress);
    usleep(TIMEOUT_MICROSECONDS);
    EXPECT(state_of(comm) == ncclInProgress);
}

/* The variables for the handles are on PyTorch's stack, so none may be set after the abort. */
static void torch_times_out_a_split_or_window(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t splits = init_nonblocking(&client), registers = init_nonblocking(&client);
    ncclComm_t child = NULL;
    ncclWindow_t window = NULL;

    if (client.index == 0) {
        time_out(splits, ncclCommSplit(splits, 0, 0, &child, NULL));
        report_doing("in a window's registration that no other rank makes");
        time_out(registers, ncclCommWindowRegister(registers, client.rank->arena.base, MIB, &window,
                                                   NCCL_WIN_COLL_SYMMETRIC));
    }
    board_meet();
    NCCL(ncclCommAbort(splits));
    NCCL(ncclCommAbort(registers));
    board_meet();
    EXPECT(child == NULL && window == NULL);
}

/* Rank 0 makes the ID, and the others wait for it, but pass none. */
static ncclResult_t start_growth(const struct client *client, ncclComm_t comm, int size,
                                 ncclComm_t *grown)
{
    struct weft_nccl_config config = client_config(false);
    int index = -1;
    ncclUniqueId id;

    if (comm)
        NCCL(ncclCommUserRank(comm, &index));
    if (index == 0)
        NCCL(ncclCommGetUniqueId(comm, &id));
    board_share(index == 0, &id, sizeof id);
    return comm ? ncclCommGrow(comm, size, NULL, -1, grown, (ncclConfig_t *)&config)
                : ncclCommGrow(NULL, size, &id, client->size - 1, grown, (ncclConfig_t *)&config);
}

/* The newcomer never comes. PyTorch then aborts the parent first, and the child after it. */
static void torch_times_out_a_growth(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = init_nonblocking(&client), grown = NULL;
    ncclResult_t result = start_growth(&client, comm, client.size + 1, &grown);

    AWAIT(comm, result);
    time_out(grown, result);
    board_meet();
    NCCL(ncclCommAbort(comm));
    NCCL(ncclCommAbort(grown));
}

/* The parent is aborted as soon as this rank's child is ready, whatever the others' state. */
static ncclComm_t take_child(ncclComm_t parent, ncclResult_t result, const ncclComm_t *child)
{
    if (parent)
        AWAIT(parent, result);
    AWAIT(*child, ncclInProgress);
    NCCL(ncclCommAbort(parent));
    return *child;
}

/* reconfigure() drops a rank, which comes back as the last. `order` has the world's ranks. */
static ncclComm_t replace_rank(const struct client *client, ncclComm_t comm, int lost, int *order)
{
    struct weft_nccl_config config = client_config(false);
    int leaver = order[lost], last = client->size - 1;
    ncclComm_t shrunk = NULL, grown = NULL;

    for (int i = lost; i < last; i++)
        order[i] = order[i + 1];
    order[last] = leaver;
    (void)client_await(comm, ncclInProgress); /* a revoke may be in progress */
    if (client->index == leaver)
        NCCL(ncclCommAbort(comm));
    else
        take_child(
            comm,
            ncclCommShrink(comm, &lost, 1, &shrunk, (ncclConfig_t *)&config, NCCL_SHRINK_ABORT),
            &shrunk);
    take_child(shrunk, start_growth(client, shrunk, client->size, &grown), &grown);
    client_expect_members(client, grown, order, client->size);
    return grown;
}

static void revoke_from_the_watchdog(struct driver *driver, const struct team *team)
{
    EXPECT(ncclCommRevoke(team_comm(team, driver->ranks), NCCL_REVOKE_DEFAULT) == ncclInProgress);
}

static void torch_reconfigures(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = init_nonblocking(&client);
    struct team team = client_team(&client, comm);
    int order[MAX_RANKS];

    for (int i = 0; i < client.size; i++)
        order[i] = i;
    release_stuck_call(driver, &team, false, revoke_from_the_watchdog);
    comm = replace_rank(&client, comm, client.size - 1, order);
    for (int round = 0; round < (options.long_forms ? 200 : 3); round++) {
        /* A rank revokes only if it has work in flight, so ranks differ in that. */
        if ((client.index + round) % 2)
            EXPECT(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT) == ncclInProgress);
        comm = replace_rank(&client, comm, round % client.size, order);
        board_meet();
    }
    NCCL(ncclCommDestroy(comm));
}

static void await_error(ncclComm_t comm)
{
    report_doing("waiting to hear that rank 1 has left");
    while (state_of(comm) == ncclSuccess)
        usleep(1000);
}

/*
 * If no rank is lost, reconfigure() grows without a shrink. Here rank 1 has revoked while rank 0
 * waited for it. The others had no work in flight, so they have not revoked, but have heard of it.
 */
static void torch_grows_after_a_peer_has_revoked(struct driver *driver)
{
    struct client client = client_of(driver);
    struct weft_nccl_config config = client_config(false);
    int last = client.size - 1;
    ncclUniqueId id = client_share_id(&client);
    ncclComm_t comm = NULL, grown = NULL;

    if (client.index != last) {
        ncclResult_t result =
            ncclCommInitRankConfig(&comm, last, id, client.index, (ncclConfig_t *)&config);
        AWAIT(comm, result);
    }
    if (client.index == 1)
        AWAIT(comm, ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    if (client.index == 0)
        (void)ncclRecv(client.rank->arena.base, 1, ncclInt8, 1, comm, client.stream);
    if (comm && client.index != 1)
        await_error(comm);
    if (client.index == 0)
        AWAIT(comm, ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    take_child(comm, start_growth(&client, comm, client.size, &grown), &grown);
    client_sum(&client, grown, TENSOR_COUNT);
    NCCL(ncclCommDestroy(grown));
}

/* Such a grow must still fail if the rank has not revoked, but gone. */
static void torch_cannot_grow_after_a_peer_has_aborted(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = client_init(&client, NULL), grown = NULL;
    ncclUniqueId id;

    if (client.index == 1) {
        NCCL(ncclCommAbort(comm));
        return;
    }
    if (client.index == 0)
        (void)ncclRecv(client.rank->arena.base, 1, ncclInt8, 1, comm, client.stream);
    await_error(comm);
    if (client.index == 0)
        NCCL(ncclCommGetUniqueId(comm, &id));
    EXPECT(ncclCommGrow(comm, client.size + 1, NULL, -1, &grown, NULL) == ncclRemoteError);
    EXPECT(grown == NULL);
    NCCL(ncclCommAbort(comm));
    rank_wait(client.rank, client.stream);
}

/* shrink_group() ends the parent on every rank: by destroy, or with SHRINK_ABORT by abort. */
static void torch_shrinks_a_group(struct driver *driver)
{
    struct client client = client_of(driver);
    struct weft_nccl_config config = client_config(true);
    int lost = 0, rest[MAX_RANKS];

    for (int i = 1; i < client.size; i++)
        rest[i - 1] = i;
    for (int flags = NCCL_SHRINK_DEFAULT; flags <= NCCL_SHRINK_ABORT; flags++) {
        ncclComm_t comm = client_init(&client, &config), child = NULL;

        client_sum(&client, comm, TENSOR_COUNT);
        if (client.index != lost)
            NCCL(ncclCommShrink(comm, &lost, 1, &child, (ncclConfig_t *)&config, flags));
        NCCL(flags ? ncclCommAbort(comm) : ncclCommDestroy(comm));
        if (child)
            client_expect_members(&client, child, rest, client.size - 1);
        NCCL(ncclCommDestroy(child));
    }
}

/* By rank, for the thread that release_stuck_call() starts. */
static void *registrations[MAX_RANKS];
static ncclWindow_t windows[MAX_RANKS];

static void deregister_and_abort(struct driver *driver, const struct team *team)
{
    int index = driver->ranks->index;

    NCCL(ncclCommWindowDeregister(team->comms[index], windows[index]));
    NCCL(ncclCommDeregister(team->comms[index], registrations[index]));
    NCCL(ncclCommAbort(team->comms[index]));
}

/* The watchdog's thread has no CUDA context, and deregisters the buffer of the stuck call. */
static void torch_watchdog_aborts(struct driver *driver)
{
    struct client client = client_of(driver);
    struct team team = client_team(&client, client_init(&client, NULL));
    struct pool pool = pool_open(&client);
    ncclComm_t comm = team.comms[client.index];

    NCCL(ncclCommRegister(comm, pool.base, pool.bytes, &registrations[client.index]));
    NCCL(ncclCommWindowRegister(comm, pool.base, pool.bytes, &windows[client.index],
                                NCCL_WIN_COLL_SYMMETRIC));
    release_stuck_call(driver, &team, false, deregister_and_abort);
    pool_close(&client, &pool);
}

/* Few worlds, since an error takes a second to be diagnosed. */
static bool is_four_local_processes(const struct world *world)
{
    return world->processes == 4 && world_has_process_per_rank(world) && !world->hosts;
}

const struct test_case torch_recovery_cases[] = {
    CASE(torch_times_out_a_split_or_window, MANY_COMMS, suits_clients),
    CASE(torch_times_out_a_growth, MANY_COMMS, suits_clients),
    CASE(torch_reconfigures, MANY_COMMS, suits_clients),
    CASE(torch_grows_after_a_peer_has_revoked, THOROUGH, is_four_local_processes),
    CASE(torch_cannot_grow_after_a_peer_has_aborted, THOROUGH, is_four_local_processes),
    CASE(torch_shrinks_a_group, MANY_COMMS, suits_clients),
    CASE(torch_watchdog_aborts, MANY_COMMS, suits_clients),
    {0},
};
