/* The calls that SGLang 1.0 makes through ctypes. Its uneven collectives are the same as vLLM's. */
#include "client.h"

/*
 * SGLang declares NCCL 2.30.0's config, whose size takes in four bytes of padding. Later releases
 * have a field there, which here holds a value that would be refused.
 */
static ncclComm_t init_for_symmetric_memory(const struct client *client)
{
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;

    config.size = offsetof(struct weft_nccl_config, launchOrderImplicit);
    config.version = NCCL_VERSION(2, 30, 0);
    config.graphUsageMode = 1;
    config.CTAPolicy = NCCL_CTA_POLICY_ZERO;
    config.graphStreamOrdering = config.launchOrderImplicit = -1;
    ncclComm_t comm = client_init(client, &config);
    client_sum(client, comm, 1);
    return comm;
}

/* A step of decoding: sums in place and apart, a gather, and an all-to-all made of sends. */
static void add_step(struct driver *driver, const struct team *team)
{
    struct call call = {.kind = ALL_REDUCE, .type = REF_BFLOAT16, .bytes = SMALL, .team = team};

    batch_add(driver, call);
    call.in_place = true;
    batch_add(driver, call);
    call.kind = ALL_GATHER;
    call.bytes = MEDIUM;
    batch_add(driver, call);
    call = (struct call){.type = REF_BFLOAT16, .bytes = SMALL, .team = team};
    for (int distance = 0; distance < team->size; distance++) {
        call.joins_group = distance > 0;
        batch_add_ring(driver, call, distance);
    }
}

/* With symmetric memory SGLang turns graph mixing off, and keeps all calls on one stream. */
static void sglang_decodes_without_graph_mixing(struct driver *driver)
{
    struct client client = client_of(driver);

    driver_set(driver, "NCCL_GRAPH_MIXING_SUPPORT", "0");
    struct team team = client_team(&client, init_for_symmetric_memory(&client));
    add_step(driver, &team);
    batch_run(driver);
    if (gpu.count) {
        add_step(driver, &team);
        replay_batch(driver, 2);
    }
    team_close(driver, &team);
    driver_set(driver, "NCCL_GRAPH_MIXING_SUPPORT", "");
}

/*
 * All groups share one pool, and each makes windows of its segments. A finalizer releases a buffer
 * whenever its last tensor dies, so ranks do that at different times.
 */
static void sglang_shares_a_pool_between_groups(struct driver *driver)
{
    struct client client = client_of(driver);
    struct pool pool = pool_open(&client);
    ncclWindow_t windows[2];
    ncclComm_t comms[2];

    for (int i = 0; i < 2; i++) {
        comms[i] = init_for_symmetric_memory(&client);
        NCCL(ncclCommWindowRegister(comms[i], pool.base, pool.bytes, &windows[i],
                                    NCCL_WIN_COLL_SYMMETRIC));
        EXPECT(windows[i] != NULL);
    }
    for (int i = 0; i < 2; i++)
        client_sum(&client, comms[i], 16 * TENSOR_COUNT);
    for (int turn = 0; turn < 2; turn++) {
        if (client.index % 2 == turn) {
            NCCL(ncclCommWindowDeregister(comms[turn], windows[turn]));
            NCCL(ncclCommWindowDeregister(comms[!turn], windows[!turn]));
            pool_close(&client, &pool);
        }
        client_sum(&client, comms[turn], 16 * TENSOR_COUNT);
    }
    for (int i = 0; i < 2; i++)
        NCCL(ncclCommDestroy(comms[i]));
}

const struct test_case sglang_cases[] = {
    CASE(sglang_decodes_without_graph_mixing, MANY_COMMS, suits_clients),
    CASE(sglang_shares_a_pool_between_groups, MANY_COMMS, suits_clients),
    {0},
};
