/* The calls that vLLM 0.36 makes through ctypes, beside those of its PyTorch process groups. */
#include "client.h"

#include <string.h>
#include <unistd.h>

/* Every communicator is made without a config, and its first call sums one float. */
static ncclComm_t init_and_warm_up(const struct client *client)
{
    ncclComm_t comm = client_init_plain(client);

    client_sum(client, comm, 1);
    return comm;
}

static void *abort_comm(void *comm)
{
    return ncclCommAbort(comm) == ncclSuccess ? comm : NULL;
}

/* vLLM never destroys a communicator. It aborts it on a thread made for that. */
static void end(ncclComm_t comm)
{
    pthread_t thread;
    void *aborted = NULL;

    report_doing("in an abort on another thread");
    start_thread(&thread, abort_comm, comm);
    pthread_join(thread, &aborted);
    EXPECT(aborted == comm);
}

/* A rank's share of the tokens of a step. Rank 1 has none. */
static size_t tokens_of(int rank)
{
    return rank == 1 ? 0 : 5003 + 1000 * (size_t)rank;
}

static size_t tokens_before(int rank)
{
    size_t count = 0;

    while (rank-- > 0)
        count += tokens_of(rank);
    return count;
}

/*
 * all_gatherv() is a group of broadcasts, and reduce_scatterv() one of reduces. Every call of the
 * group gets the rank's own input or output, although only the root's has the call's size.
 */
static void vllm_gathers_and_scatters_unevenly(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = team_comm(&driver->everyone, client.rank);
    size_t own = tokens_of(client.index), all = tokens_before(client.size);
    float *input = tensor_filled(&client, own), *gathered = tensor_blank(&client, all);
    float *output = tensor_blank(&client, own), *terms = tensor_filled(&client, all);

    tensors_upload(&client);
    NCCL(ncclGroupStart());
    for (int root = 0; root < client.size; root++)
        NCCL(ncclBroadcast(own ? input : NULL, gathered + tokens_before(root), tokens_of(root),
                           ncclFloat32, root, comm, client.stream));
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupStart());
    for (int root = 0; root < client.size; root++)
        NCCL(ncclReduce(terms + tokens_before(root), own ? output : NULL, tokens_of(root),
                        ncclFloat32, ncclSum, root, comm, client.stream));
    NCCL(ncclGroupEnd());
    tensors_download(&client);
    for (int root = 0; root < client.size; root++)
        expect_copy(&client, gathered + tokens_before(root), tokens_of(root), root, 0);
    expect_sum(&client, output, own, tokens_before(client.index), 1);
    tensors_clear(&client);
}

/* Sleep mode suspends each communicator in turn. A server may be shut down while it sleeps. */
static void vllm_sleeps_and_wakes(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comms[] = {init_and_warm_up(&client), NULL};

    comms[1] = init_and_warm_up(&client);
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < LENGTH(comms); i++)
            NCCL(ncclCommSuspend(comms[i], NCCL_SUSPEND_MEM));
        for (size_t i = 0; round < 2 && i < LENGTH(comms); i++)
            NCCL(ncclCommResume(comms[i]));
        for (size_t i = 0; round < 2 && i < LENGTH(comms); i++)
            client_sum(&client, comms[i], TENSOR_COUNT);
    }
    for (size_t i = 0; i < LENGTH(comms); i++)
        end(comms[i]);
}

/* A rank aborts once its own stream is idle, although its peers may not have its data yet. */
static void vllm_aborts_after_its_last_call(struct driver *driver)
{
    struct client client = client_of(driver);

    for (int round = 0; round < (options.long_forms ? 200 : 4); round++) {
        ncclComm_t comm = init_and_warm_up(&client);
        size_t count = round % 4 < 2 ? 3 : 16 * TENSOR_COUNT;
        float *weights = tensor_filled(&client, count);

        tensors_upload(&client);
        if (client.index == client.size - 1)
            usleep(5000);
        NCCL(round % 2
                 ? ncclAllReduce(weights, weights, count, ncclFloat32, ncclSum, comm, client.stream)
                 : ncclBroadcast(client.index ? NULL : weights, weights, count, ncclFloat32, 0,
                                 comm, client.stream));
        tensors_download(&client);
        end(comm);
        if (round % 2)
            expect_sum(&client, weights, count, 0, 1);
        else
            expect_copy(&client, weights, count, 0, 0);
        tensors_clear(&client);
    }
}

struct background_init {
    const struct client *client;
    ncclUniqueId id;
    ncclComm_t comm;
    ncclResult_t result;
};

static void *init_in_the_background(void *argument)
{
    struct background_init *init = argument;

    rank_select(init->client->rank);
    init->result = ncclCommInitRank(&init->comm, init->client->size, init->id, init->client->index);
    return NULL;
}

/* Elastic expert parallelism makes its next communicators on a thread, while the engine serves. */
static void vllm_inits_while_it_serves(struct driver *driver)
{
    struct client client = client_of(driver);
    struct background_init init = {.client = &client, .id = client_share_id(&client)};
    pthread_t thread;

    start_thread(&thread, init_in_the_background, &init);
    for (int step = 0; step < 20; step++)
        client_sum(&client, team_comm(&driver->everyone, client.rank), TENSOR_COUNT);
    pthread_join(thread, NULL);
    NCCL(init.result);
    client_sum(&client, init.comm, 1);
    end(init.comm);
}

/* What VLLM_BATCH_INVARIANT sets. */
static const char *const pins[][2] = {
    {"NCCL_MIN_NCHANNELS", "1"},   {"NCCL_MAX_NCHANNELS", "1"},
    {"NCCL_PROTO", "Simple"},      {"NCCL_ALGO", "ring,tree;allreduce:tree"},
    {"NCCL_NTHREADS", "1"},        {"NCCL_SOCKET_NTHREADS", "1"},
    {"NCCL_LAUNCH_MODE", "GROUP"}, {"NCCL_P2P_NET_DISABLE", "1"},
};

/* Sums fractions that round, and gives the last row of the result. */
static void sum_rows(const struct client *client, ncclComm_t comm, size_t rows, float (*row)[64])
{
    size_t bytes = rows * sizeof *row, offset = arena_take(client->rank, bytes);
    char *batch = client->rank->arena.base + offset;

    for (size_t i = 0; i < LENGTH(*row); i++)
        (*row)[i] = 1.0F / (float)(3 + i + 7 * (size_t)client->index);
    arena_repeat(client->rank, offset, bytes, row, sizeof *row);
    tensors_upload(client);
    NCCL(ncclAllReduce(batch, batch, bytes / sizeof(float), ncclFloat32, ncclSum, comm,
                       client->stream));
    tensors_download(client);
    memcpy(row, arena_view(client->rank, offset + bytes - sizeof *row, sizeof *row), sizeof *row);
    tensors_clear(client);
}

/* A row's sum must not depend on the batch. A trainer that shares the communicator has no pins. */
static void vllm_sums_do_not_depend_on_the_batch(struct driver *driver)
{
    struct client client = client_of(driver);
    float alone[64], last[64];

    for (size_t i = 0; i < LENGTH(pins); i++)
        driver_set(driver, pins[i][0], client.index ? pins[i][1] : "");
    ncclComm_t comm = init_and_warm_up(&client);
    for (size_t i = 0; i < LENGTH(pins); i++)
        driver_set(driver, pins[i][0], "");
    sum_rows(&client, comm, 1, &alone);
    for (size_t rows = 9; rows < 8000; rows *= 9) {
        sum_rows(&client, comm, rows, &last);
        for (size_t i = 0; i < LENGTH(last); i++)
            EXPECT(last[i] == alone[i]);
    }
    end(comm);
}

/* vLLM's struct ends where NCCL 2.31.2's does. With no GIN, it refuses DeepEP v2 and says why. */
static void vllm_finds_no_gin(struct driver *driver)
{
    struct weft_nccl_properties properties = {
        .size = offsetof(struct weft_nccl_properties, cftSupport),
        .magic = NCCL_API_MAGIC,
        .version = NCCL_VERSION(2, 31, 2),
        .ginType = 1,
        .railedGinType = 1,
        .deviceApiSupport = true,
        .cftSupport = true,
    };

    NCCL(ncclCommQueryProperties(team_comm(&driver->everyone, driver->ranks), &properties));
    EXPECT(properties.nRanks == driver->world_size && !properties.deviceApiSupport);
    EXPECT(properties.ginType == 0 && properties.railedGinType == 0);
    EXPECT(properties.cftSupport); /* it lies beyond the struct */
}

/*
 * With VLLM_USE_NCCL_SYMM_MEM a segment is allocated and made a window when it is first needed,
 * which on a GPU may be during a capture. No window is ever deregistered.
 */
static void vllm_makes_a_window_during_capture(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = init_and_warm_up(&client);
    ncclWindow_t window = NULL;
    CUgraphExec executable = NULL;
    CUgraph graph = NULL;

    if (gpu.count)
        CU(cuStreamBeginCapture(client.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    struct pool pool = pool_open(&client);
    NCCL(ncclCommWindowRegister(comm, pool.base, pool.bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
    /* These are small, so on a GPU they are only written to the host's copy of the arena. */
    float *input = tensor_filled(&client, TENSOR_COUNT),
          *output = tensor_blank(&client, TENSOR_COUNT);
    NCCL(ncclAllReduce(input, output, TENSOR_COUNT, ncclFloat32, ncclSum, comm, client.stream));
    if (gpu.count) {
        CU(cuStreamEndCapture(client.stream, &graph));
        CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
        tensors_upload(&client);
        board_meet();
        CU(cuGraphLaunch(executable, client.stream));
    }
    tensors_download(&client);
    expect_sum(&client, output, TENSOR_COUNT, 0, 1);
    tensors_clear(&client);
    /* The graph outlives the communicator. */
    end(comm);
    board_meet();
    if (gpu.count) {
        CU(cuGraphExecDestroy(executable));
        CU(cuGraphDestroy(graph));
    }
    pool_close(&client, &pool);
}

const struct test_case vllm_cases[] = {
    CASE(vllm_gathers_and_scatters_unevenly, THOROUGH, suits_clients),
    CASE(vllm_sleeps_and_wakes, MANY_COMMS, suits_clients),
    CASE(vllm_aborts_after_its_last_call, MANY_COMMS, suits_clients),
    CASE(vllm_inits_while_it_serves, MANY_COMMS, suits_clients),
    CASE(vllm_sums_do_not_depend_on_the_batch, MANY_COMMS, suits_clients),
    CASE(vllm_finds_no_gin, MANY_COMMS, suits_clients),
    CASE(vllm_makes_a_window_during_capture, MANY_COMMS, suits_clients),
    {0},
};
