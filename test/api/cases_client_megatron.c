/* The NCCL calls that Megatron-LM's use of PyTorch's process groups comes to. */
#include "client.h"

#include <string.h>

#define BUCKETS 3
#define MICROBATCHES 4

/* Its YAML file gives each kind of group a config. The network's name may be in either case. */
static ncclComm_t split_with_config(const struct client *client, int colour, int min_ctas,
                                    int max_ctas)
{
    const struct world *world = client->driver->world;
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;
    ncclComm_t child = NULL;

    config.cgaClusterSize = 2;
    config.minCTAs = min_ctas;
    config.maxCTAs = max_ctas;
    if (!world->network || strncmp(world->network, "tcp", 3) == 0)
        config.netName = "socket";
    NCCL(ncclCommSplit(team_comm(&client->driver->everyone, client->rank), colour, client->index,
                       &child, (ncclConfig_t *)&config));
    return child;
}

/* Tensor-parallel pairs, and the data-parallel groups across them, are used by turns. */
static void megatron_makes_configured_groups(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t tensor = split_with_config(&client, client.index / 2, 2, 32);
    ncclComm_t data = split_with_config(&client, client.index % 2, WEFT_NCCL_UNSET, 4);
    int pair[2], replicas[MAX_RANKS], pair_size = 0, replica_count = 0;

    for (int rank = 0; rank < client.size; rank++) {
        if (rank / 2 == client.index / 2)
            pair[pair_size++] = rank;
        if (rank % 2 == client.index % 2)
            replicas[replica_count++] = rank;
    }
    for (int step = 0; step < 2; step++) {
        client_expect_members(&client, tensor, pair, pair_size);
        client_expect_members(&client, data, replicas, replica_count);
    }
    NCCL(ncclCommDestroy(tensor));
    NCCL(ncclCommDestroy(data));
}

/* The distributed optimizer reduces and gathers adjacent buckets in place, in one group each. */
static void step_optimizer(const struct client *client, ncclComm_t comm)
{
    size_t bucket = TENSOR_COUNT * (size_t)client->size, own = TENSOR_COUNT * (size_t)client->index;
    float *buffer = tensor_filled(client, BUCKETS * bucket), *end = buffer + BUCKETS * bucket;

    tensors_upload(client);
    NCCL(ncclGroupStart());
    for (float *at = buffer; at < end; at += bucket)
        NCCL(ncclReduceScatter(at, at + own, TENSOR_COUNT, ncclFloat32, ncclSum, comm,
                               client->stream));
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupStart());
    for (float *at = buffer; at < end; at += bucket)
        NCCL(ncclAllGather(at + own, at, TENSOR_COUNT, ncclFloat32, comm, client->stream));
    NCCL(ncclGroupEnd());
    tensors_download(client);
    expect_sum(client, buffer, BUCKETS * bucket, 0, 1);
    tensors_clear(client);
}

/* With nccl_ub, the whole pool is deregistered and registered again each time that it is entered.
 */
static void megatron_steps_in_a_registered_pool(struct driver *driver)
{
    struct client client = client_of(driver);
    ncclComm_t comm = client_init(&client, NULL);

    step_optimizer(&client, comm);
    struct pool pool = pool_open(&client);
    for (int entry = 0; entry < 3; entry++) {
        void *registration = NULL;
        ncclWindow_t window = NULL;

        NCCL(ncclCommRegister(comm, pool.base, pool.bytes, &registration));
        if (entry > 0)
            NCCL(ncclCommWindowRegister(comm, pool.base, pool.bytes, &window,
                                        NCCL_WIN_COLL_SYMMETRIC));
        step_optimizer(&client, comm);
        NCCL(ncclCommWindowDeregister(comm, window));
        NCCL(ncclCommDeregister(comm, registration));
    }
    NCCL(ncclCommDestroy(comm));
    pool_close(&client, &pool);
}

/* A stage's tensors for each microbatch. It passes on its own, which start one element later. */
struct stage {
    const struct client *client;
    ncclComm_t comm;
    float *own, *activations[MICROBATCHES], *gradients[MICROBATCHES];
};

/* One batch_isend_irecv() with a neighbour, if there is one. A microbatch of -1 means none. */
static void communicate(const struct stage *stage, int peer, int sent, int received)
{
    const struct client *client = stage->client;
    float *const *into = peer < client->index ? stage->activations : stage->gradients;

    if (peer < 0 || peer == client->size)
        return;
    NCCL(ncclGroupStart());
    if (sent >= 0)
        NCCL(ncclSend(stage->own + sent, TENSOR_COUNT, ncclFloat32, peer, stage->comm,
                      client->stream));
    if (received >= 0 && received < MICROBATCHES)
        NCCL(
            ncclRecv(into[received], TENSOR_COUNT, ncclFloat32, peer, stage->comm, client->stream));
    NCCL(ncclGroupEnd());
}

/* The 1F1B schedule. Neighbours group their sends and receives differently as it starts and ends.
 */
static void run_schedule(const struct stage *stage)
{
    int next = stage->client->index + 1, previous = next - 2;
    int warm_up = (int)smaller((size_t)(stage->client->size - next), MICROBATCHES);

    for (int forward = 0; forward < warm_up; forward++) {
        communicate(stage, previous, -1, forward);
        communicate(stage, next, forward, -1);
    }
    communicate(stage, previous, -1, warm_up);
    for (int backward = 0; backward < MICROBATCHES; backward++) {
        int forward = warm_up + backward;

        communicate(stage, next, forward < MICROBATCHES ? forward : -1, backward);
        communicate(stage, previous, backward, forward + 1);
    }
}

static void megatron_runs_a_pipeline(struct driver *driver)
{
    struct client client = client_of(driver);
    struct stage stage = {.client = &client,
                          .comm = team_comm(&driver->everyone, client.rank),
                          .own = tensor_filled(&client, TENSOR_COUNT + MICROBATCHES)};

    for (size_t i = 0; i < MICROBATCHES; i++) {
        stage.activations[i] = tensor_blank(&client, TENSOR_COUNT);
        stage.gradients[i] = tensor_blank(&client, TENSOR_COUNT);
    }
    tensors_upload(&client);
    run_schedule(&stage);
    tensors_download(&client);
    for (size_t i = 0; i < MICROBATCHES; i++) {
        if (client.index > 0)
            expect_copy(&client, stage.activations[i], TENSOR_COUNT, client.behind, i);
        if (client.ahead > 0)
            expect_copy(&client, stage.gradients[i], TENSOR_COUNT, client.ahead, i);
    }
    tensors_clear(&client);
}

const struct test_case megatron_cases[] = {
    CASE(megatron_makes_configured_groups, MANY_COMMS, suits_clients),
    CASE(megatron_steps_in_a_registered_pool, MANY_COMMS, suits_clients),
    CASE(megatron_runs_a_pipeline, THOROUGH, suits_clients),
    {0},
};
