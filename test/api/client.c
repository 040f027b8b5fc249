#include "client.h"

#include "rescue.h"

#include <unistd.h>

#define PERIOD 251
#define RANK_STEP 256
#define POLL_MICROSECONDS 200

struct client client_of(struct driver *driver)
{
    struct rank *rank = driver->ranks;
    int size = driver->world_size;

    rank_select(rank);
    return (struct client){.driver = driver,
                           .rank = rank,
                           .index = rank->index,
                           .size = size,
                           .ahead = (rank->index + 1) % size,
                           .behind = (rank->index + size - 1) % size,
                           .stream = rank->streams[0]};
}

bool suits_clients(const struct world *world)
{
    return world->gpu ? world_has_process_per_rank(world) : world->ranks_per_thread == 1;
}

ncclUniqueId client_share_id(const struct client *client)
{
    struct team unused;

    return team_prepare(client->driver, &unused, 0, client->size);
}

ncclComm_t client_init(const struct client *client, const void *config)
{
    ncclUniqueId id = client_share_id(client);
    ncclComm_t comm = NULL;
    ncclResult_t result =
        ncclCommInitRankConfig(&comm, client->size, id, client->index, (ncclConfig_t *)config);

    AWAIT(comm, result);
    rescue_note(comm);
    return comm;
}

ncclComm_t client_init_plain(const struct client *client)
{
    struct team team;

    team_open(client->driver, &team, 0, client->size);
    rescue_note(team.comms[client->index]);
    return team.comms[client->index];
}

struct weft_nccl_config client_config(bool blocking)
{
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;

    config.blocking = blocking;
    return config;
}

ncclResult_t client_await(ncclComm_t comm, ncclResult_t result)
{
    while (result == ncclInProgress && (result = state_of(comm)) == ncclInProgress)
        usleep(POLL_MICROSECONDS);
    return result;
}

struct team client_team(const struct client *client, ncclComm_t comm)
{
    struct team team = {.size = client->size};

    team.comms[client->index] = comm;
    return team;
}

void client_exercise(const struct client *client, ncclComm_t comm)
{
    struct team team = client_team(client, comm);

    exercise(client->driver, &team);
}

void client_expect_members(const struct client *client, ncclComm_t comm, const int *members,
                           int count)
{
    struct team team = client_team(client, comm);

    rescue_note(comm);
    expect_members(client->driver, team.comms, members, count);
}

static float *tensor_of(const struct client *client, size_t count, const float *period)
{
    size_t bytes = count * sizeof(float), offset = arena_take(client->rank, bytes);

    arena_repeat(client->rank, offset, bytes, period, PERIOD * sizeof(float));
    return (float *)(client->rank->arena.base + offset);
}

float *tensor_filled(const struct client *client, size_t count)
{
    float period[PERIOD];

    for (int i = 0; i < PERIOD; i++)
        period[i] = (float)(1 + i + RANK_STEP * client->index);
    return tensor_of(client, count, period);
}

float *tensor_blank(const struct client *client, size_t count)
{
    static const float zeros[PERIOD];

    return tensor_of(client, count, zeros);
}

void tensors_upload(const struct client *client)
{
    arena_upload(client->rank);
    rank_wait(client->rank, client->stream);
}

void tensors_download(const struct client *client)
{
    report_doing("waiting for its stream");
    arena_download(client->rank, client->stream);
}

void tensors_clear(const struct client *client)
{
    batch_clear(client->driver);
}

/* Element i must be `weight` times that of rank 0's filled tensor, plus `steps` times RANK_STEP. */
static void expect_values(const struct client *client, const float *at, size_t count, size_t first,
                          int weight, int steps)
{
    size_t offset = (size_t)((const char *)at - client->rank->arena.base);
    const float *seen = (const float *)arena_view(client->rank, offset, count * sizeof(float));

    for (size_t i = 0; i < count; i++) {
        float wanted = (float)(weight * (int)(1 + (first + i) % PERIOD) + RANK_STEP * steps);

        if (seen[i] != wanted) {
            report_wrong("rank %d: element %zu of %zu at offset %zu is %g, not %g", client->index,
                         i, count, offset, (double)seen[i], (double)wanted);
            return;
        }
    }
}

void expect_copy(const struct client *client, const float *at, size_t count, int from, size_t first)
{
    expect_values(client, at, count, first, 1, from);
}

void expect_sum(const struct client *client, const float *at, size_t count, size_t first, int scale)
{
    int size = client->size;

    expect_values(client, at, count, first, scale * size, scale * size * (size - 1) / 2);
}

void client_sum(const struct client *client, ncclComm_t comm, size_t count)
{
    float *tensor = tensor_filled(client, count);

    tensors_upload(client);
    AWAIT(comm, ncclAllReduce(tensor, tensor, count, ncclFloat32, ncclSum, comm, client->stream));
    tensors_download(client);
    expect_sum(client, tensor, count, 0, 1);
    tensors_clear(client);
}

struct pool pool_open(const struct client *client)
{
    struct pool pool = {.bytes = MIRROR_BYTES, .usual = client->rank->arena};

    NCCL(ncclMemAlloc(&pool.base, pool.bytes));
    client->rank->arena = (struct arena){pool.base, pool.bytes};
    return pool;
}

void pool_close(const struct client *client, const struct pool *pool)
{
    client->rank->arena = pool->usual;
    NCCL(ncclMemFree(pool->base));
}

static void *poll_until_stopped(void *argument)
{
    struct watchdog *watchdog = argument;

    board_join(watchdog->line);
    do {
        ncclResult_t state = state_of(watchdog->comm);

        if (state != ncclInProgress)
            nccl_check(state, "the watchdog's poll");
        usleep(POLL_MICROSECONDS);
    } while (!watchdog->stops);
    return NULL;
}

void watchdog_start(struct watchdog *watchdog, const struct client *client, ncclComm_t comm)
{
    *watchdog = (struct watchdog){.comm = comm, .line = MAX_RANKS - 1 - client->index};
    start_thread(&watchdog->thread, poll_until_stopped, watchdog);
}

void watchdog_stop(struct watchdog *watchdog)
{
    watchdog->stops = true;
    pthread_join(watchdog->thread, NULL);
}
