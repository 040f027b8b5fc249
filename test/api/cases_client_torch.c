/*
 * The calls that ProcessGroupNCCL2, the NCCL back end of PyTorch 2.15 and 2.16, makes on a healthy
 * group. It awaits each result, and a watchdog thread polls the communicator meanwhile.
 */
#include "client.h"

#include <stdlib.h>
#include <string.h>

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer);

/* Tensors in a list may differ in size. Rank 0's is empty, and so has the address NULL. */
static size_t listed_count(int rank)
{
    return (size_t)rank * 3001;
}

/* all_gather() into a list is a group of broadcasts, in place but for the rank's own. */
static void gather_into_a_list(const struct client *client, ncclComm_t comm)
{
    float *own = tensor_filled(client, listed_count(client->index)), *list[MAX_RANKS] = {0};

    for (int root = 1; root < client->size; root++)
        list[root] = tensor_blank(client, listed_count(root));
    tensors_upload(client);
    NCCL(ncclGroupStart());
    for (int root = 0; root < client->size; root++)
        NCCL(ncclBroadcast(root && root == client->index ? own : list[root], list[root],
                           listed_count(root), ncclFloat32, root, comm, client->stream));
    AWAIT(comm, ncclGroupEnd());
    tensors_download(client);
    for (int root = 1; root < client->size; root++)
        expect_copy(client, list[root], listed_count(root), root, 0);
    tensors_clear(client);
}

/* reduce_scatter() from a list is a group of reduces. Each one's op is destroyed at once. */
static void reduce_from_a_list(const struct client *client, ncclComm_t comm)
{
    float *list = tensor_filled(client, TENSOR_COUNT * (size_t)client->size);
    float *output = tensor_blank(client, TENSOR_COUNT), factor = 2;

    tensors_upload(client);
    NCCL(ncclGroupStart());
    for (int root = 0; root < client->size; root++) {
        ncclRedOp_t op = ncclSum;

        NCCL(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat32, ncclScalarHostImmediate, comm));
        NCCL(ncclReduce(list + TENSOR_COUNT * (size_t)root, root == client->index ? output : NULL,
                        TENSOR_COUNT, ncclFloat32, op, root, comm, client->stream));
        NCCL(ncclRedOpDestroy(op, comm));
    }
    AWAIT(comm, ncclGroupEnd());
    tensors_download(client);
    expect_sum(client, output, TENSOR_COUNT, TENSOR_COUNT * (size_t)client->index, 2);
    tensors_clear(client);
}

/* An uneven all_to_all_single() sends to and receives from every rank, even what is empty. */
static void exchange_unevenly(const struct client *client, ncclComm_t comm)
{
    size_t count = listed_count(client->index), sent = 0, first = 0;
    float *input = tensor_filled(client, listed_count(client->size) * (size_t)client->size / 2);
    float *output = tensor_blank(client, count * (size_t)client->size);

    tensors_upload(client);
    NCCL(ncclGroupStart());
    for (int peer = 0; peer < client->size; peer++) {
        NCCL(ncclSend(input + sent, listed_count(peer), ncclFloat32, peer, comm, client->stream));
        NCCL(ncclRecv(count ? output + count * (size_t)peer : NULL, count, ncclFloat32, peer, comm,
                      client->stream));
        first = peer == client->index ? sent : first;
        sent += listed_count(peer);
    }
    AWAIT(comm, ncclGroupEnd());
    tensors_download(client);
    for (int peer = 0; peer < client->size; peer++)
        expect_copy(client, output + count * (size_t)peer, count, peer, first);
    tensors_clear(client);
}

static const void *default_config(const struct call *call, const struct rank *rank)
{
    static const struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    (void)call, (void)rank;
    return &config;
}

/*
 * The calls that map to one of NCCL's each. A call with async_op goes on the group's own stream,
 * and any other on the caller's. 2.16 uses the Config form if the caller gives a config.
 */
static void add_plain_calls(struct driver *driver, const struct team *team, int streams)
{
    static const call_kind used[] = {BCAST,          ALL_REDUCE, REDUCE, ALL_GATHER,
                                     REDUCE_SCATTER, ALL_TO_ALL, GATHER};

    for (size_t i = 0; i < 2 * LENGTH(used); i++) {
        struct call call = {.kind = used[i / 2], .type = REF_BFLOAT16, .team = team};

        call.bytes = i % 2 ? SMALL : MEDIUM;
        call.in_place = call.kind == ALL_REDUCE || call.kind == REDUCE;
        call.null_if_unused = true;
        call.stream = (int)(i % 3) % streams;
        call.configure = i % 2 && call.kind != BCAST ? default_config : NULL;
        batch_add(driver, call);
    }
    batch_add_ring(driver, (struct call){.team = team, .bytes = MEDIUM}, 1);
}

static void torch_makes_every_call(struct driver *driver)
{
    struct client client = client_of(driver);
    struct watchdog watchdog;

    driver_add_streams(driver, 2);
    for (int blocking = 0; blocking < 2; blocking++) {
        struct weft_nccl_config config = client_config(blocking);
        ncclComm_t comm = client_init(&client, &config);
        struct team team = client_team(&client, comm);

        watchdog_start(&watchdog, &client, comm);
        add_plain_calls(driver, &team, 2);
        batch_run(driver);
        gather_into_a_list(&client, comm);
        reduce_from_a_list(&client, comm);
        exchange_unevenly(&client, comm);
        client_sum(&client, comm, 1); /* barrier() */
        watchdog_stop(&watchdog);
        /* There is no ncclCommFinalize first, and the handle cannot be polled afterwards. */
        NCCL(ncclCommDestroy(comm));
    }
}

static void torch_captures_beside_its_watchdog(struct driver *driver)
{
    struct client client = client_of(driver);
    struct watchdog watchdog;

    watchdog_start(&watchdog, &client, team_comm(&driver->everyone, client.rank));
    add_plain_calls(driver, &driver->everyone, 1);
    replay_batch(driver, 2);
    watchdog_stop(&watchdog);
}

/* Above TORCH_NCCL_RANKS_PER_ROOT ranks, several of them each make an ID. */
static ncclComm_t init_with_many_ids(const struct client *client)
{
    struct weft_nccl_config config = client_config(false);
    ncclUniqueId ids[2];
    ncclComm_t comm = NULL;

    for (int i = 0; i < 2; i++) {
        bool is_root = client->index == i * client->size / 2;

        if (is_root)
            NCCL(ncclGetUniqueId(&ids[i]));
        board_share(is_root, &ids[i], sizeof ids[i]);
    }
    ncclResult_t result = ncclCommInitRankScalable(&comm, client->size, client->index, 2, ids,
                                                   (ncclConfig_t *)&config);
    AWAIT(comm, result);
    return comm;
}

/*
 * All ranks split, with the lowest member as the colour, and poll the parent and then the child.
 * The config's strings may be freed once the call has returned.
 */
static void split_off(const struct client *client, ncclComm_t parent, const int *members, int count,
                      bool blocking)
{
    struct weft_nccl_config config = client_config(blocking);
    int colour = NCCL_SPLIT_NOCOLOR, key = client->index;
    char *name = strdup("a group");
    ncclComm_t child = NULL;

    for (int i = 0; i < count; i++)
        if (members[i] == client->index)
            colour = members[count - 1], key = i;
    config.commName = name;
    ncclResult_t result = ncclCommSplit(parent, colour, key, &child, (ncclConfig_t *)&config);
    free(name);
    AWAIT(parent, result);
    EXPECT((child != NULL) == (colour != NCCL_SPLIT_NOCOLOR));
    if (child) {
        NCCL(state_of(child));
        client_expect_members(client, child, members, count);
        NCCL(ncclCommDestroy(child));
    }
}

static void torch_makes_subgroups(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t parent = init_with_many_ids(&client);
    int falling[MAX_RANKS] = {0};
    struct watchdog watchdog;

    for (int i = 0; i < client.size; i++)
        falling[i] = client.size - 1 - i;
    watchdog_start(&watchdog, &client, parent);
    split_off(&client, parent, falling, client.size, false);
    split_off(&client, parent, falling, client.size - 1, true);
    split_off(&client, parent, falling, 0, false);
    watchdog_stop(&watchdog);
    client_exercise(&client, parent);
    NCCL(ncclCommDestroy(parent));
}

/* The estimator opens a group, within which the calls open their own. */
static void torch_estimates_time(struct driver *driver)
{
    struct client client = client_of(driver);
    struct weft_nccl_sim_info info = WEFT_NCCL_SIM_INFO_INITIALIZER;
    ncclComm_t comm = team_comm(&driver->everyone, client.rank);
    float *tensor = tensor_filled(&client, TENSOR_COUNT);

    tensors_upload(&client);
    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(tensor, tensor, TENSOR_COUNT, ncclFloat32, ncclSum, comm, client.stream));
    NCCL(ncclGroupStart());
    NCCL(ncclBcast(tensor, TENSOR_COUNT, ncclFloat32, 0, comm, client.stream));
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupSimulateEnd((ncclSimInfo_t *)&info));
    EXPECT(info.estimatedTime > 0);
    tensors_download(&client);
    expect_copy(&client, tensor, TENSOR_COUNT, client.index, 0);
    tensors_clear(&client);
    client_sum(&client, comm, TENSOR_COUNT);
}

/* The allocator's hook registers each segment of a pool, and a window is then made of it too. */
struct segment {
    void *registration;
    ncclWindow_t window;
};

static void register_segment(ncclComm_t comm, const struct pool *pool, struct segment *segment)
{
    NCCL(ncclCommRegister(comm, pool->base, pool->bytes, &segment->registration));
    AWAIT(comm, ncclCommWindowRegister(comm, pool->base, pool->bytes, &segment->window,
                                       NCCL_WIN_COLL_SYMMETRIC));
    /* PyTorch takes a NULL window to mean that the communicator can have none. */
    EXPECT(segment->window != NULL);
}

static void deregister_segment(ncclComm_t comm, const struct segment *segment)
{
    NCCL(ncclCommWindowDeregister(comm, segment->window));
    NCCL(ncclCommDeregister(comm, segment->registration));
}

/* Each one-sided call is alone in a group. The target lies within the window's segment. */
static void put_around_the_ring(const struct client *client, ncclComm_t comm, ncclWindow_t window)
{
    float *source = tensor_filled(client, TENSOR_COUNT),
          *target = tensor_blank(client, TENSOR_COUNT);
    size_t offset = (size_t)((char *)target - client->rank->arena.base);
    ncclWaitSignalDesc_t from_behind = {.opCnt = 1, .peer = client->behind};

    tensors_upload(client);
    board_meet();
    NCCL(ncclGroupStart());
    NCCL(ncclPutSignal(source, TENSOR_COUNT, ncclFloat32, client->ahead, window, offset, 0, 0, 0,
                       comm, client->stream));
    AWAIT(comm, ncclGroupEnd());
    NCCL(ncclGroupStart());
    NCCL(ncclWaitSignal(1, &from_behind, comm, client->stream));
    AWAIT(comm, ncclGroupEnd());
    tensors_download(client);
    expect_copy(client, target, TENSOR_COUNT, client->behind, 0);
    tensors_clear(client);
    client_sum(client, comm, 1);
}

static void torch_puts_into_a_pool(struct driver *driver)
{
    struct client client = client_of(driver);
    struct pool pool = pool_open(&client);
    struct segment segments[2];
    ncclComm_t comms[2];

    for (int blocking = 0; blocking < 2; blocking++) {
        struct weft_nccl_config config = client_config(blocking);

        comms[blocking] = client_init(&client, &config);
        register_segment(comms[blocking], &pool, &segments[blocking]);
    }
    for (int i = 0; i < 2; i++) {
        put_around_the_ring(&client, comms[i], segments[i].window);
        client_sum(&client, comms[i], 16 * TENSOR_COUNT);
        deregister_segment(comms[i], &segments[i]);
        NCCL(ncclCommDestroy(comms[i]));
    }
    pool_close(&client, &pool);
}

static void expect_suspended(ncclComm_t comm, bool suspended)
{
    uint64_t values[WEFT_NCCL_STAT_TOTAL + 1];

    for (size_t stat = 0; stat < LENGTH(values); stat++)
        NCCL(ncclCommMemStats(comm, (ncclCommMemStat_t)stat, &values[stat]));
    EXPECT(values[WEFT_NCCL_STAT_SUSPENDED] == suspended);
    EXPECT(values[WEFT_NCCL_STAT_TOTAL] ==
           values[WEFT_NCCL_STAT_SUSPEND] + values[WEFT_NCCL_STAT_PERSIST]);
}

/* The allocator's hook stays attached, so a pool that grows meanwhile registers its segment. */
static void torch_allocates_while_suspended(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = client_init(&client, NULL);
    struct watchdog watchdog;
    struct segment segment;

    watchdog_start(&watchdog, &client, comm);
    client_sum(&client, comm, TENSOR_COUNT);
    NCCL(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    expect_suspended(comm, true);
    struct pool pool = pool_open(&client);
    register_segment(comm, &pool, &segment);
    GIVES(ncclInvalidUsage, "is suspended", ncclSignal(client.ahead, 0, 0, 0, comm, client.stream));
    NCCL(ncclCommResume(comm));
    expect_suspended(comm, false);
    put_around_the_ring(&client, comm, segment.window);
    watchdog_stop(&watchdog);
    deregister_segment(comm, &segment);
    NCCL(ncclCommDestroy(comm));
    pool_close(&client, &pool);
}

/*
 * Symmetric memory's NCCL back end asks for peers' pointers without checking the properties. It
 * must get an error that says why, and not an address, and the group must go on working.
 */
static void torch_symmetric_memory_is_refused(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = client_init(&client, NULL);
    struct pool pool = pool_open(&client);
    struct segment segment;
    void *pointer = NULL;

    register_segment(comm, &pool, &segment);
    GIVES(ncclInvalidUsage, "does not have NCCL's device API",
          ncclGetPeerDevicePointer(segment.window, 0, client.ahead, &pointer));
    EXPECT(pointer == NULL);
    deregister_segment(comm, &segment);
    client_sum(&client, comm, TENSOR_COUNT);
    NCCL(ncclCommDestroy(comm));
    pool_close(&client, &pool);
}

static bool suits_clients_on_gpu(const struct world *world)
{
    return world->gpu && suits_clients(world);
}

const struct test_case torch_cases[] = {
    CASE(torch_makes_every_call, MANY_COMMS, suits_clients),
    CASE(torch_captures_beside_its_watchdog, THOROUGH, suits_clients_on_gpu),
    CASE(torch_makes_subgroups, MANY_COMMS, suits_clients),
    CASE(torch_estimates_time, MANY_COMMS, suits_clients),
    CASE(torch_puts_into_a_pool, MANY_COMMS, suits_clients),
    CASE(torch_allocates_while_suspended, MANY_COMMS, suits_clients),
    CASE(torch_symmetric_memory_is_refused, MANY_COMMS, suits_clients),
    {0},
};
