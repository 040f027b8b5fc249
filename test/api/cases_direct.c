/* Collectives on registered buffers. */
#include "registered.h"
#include "trouble.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void registered_open(struct driver *driver, struct registered *scene)
{
    team_open(driver, &scene->team, 0, driver->world_size);
    FOR_EACH_RANK (rank, driver) {
        scene->usual[rank->index] = rank->arena;
        rank_select(rank);
        NCCL(ncclMemAlloc((void **)&rank->arena.base, rank->arena.bytes));
        NCCL(ncclCommRegister(team_comm(&scene->team, rank), rank->arena.base, rank->arena.bytes,
                              &scene->handles[rank->index]));
    }
    board_meet();
}

void registered_drop(struct driver *driver, struct registered *scene, int index)
{
    if (!driver_has(driver, index))
        return;
    NCCL(ncclCommDeregister(scene->team.comms[index], scene->handles[index]));
    scene->handles[index] = NULL;
}

/* A rank on a GPU logs this in the background. The watchdog ends a wait for the wrong number. */
static void await_report(size_t log_start, int index, int direct)
{
    char line[64];
    bool found = false;

    snprintf(line, sizeof line, "rank %d: %d collectives worked", index, direct);
    report_doing("waiting for the log to say \"%s\"", line);
    while (!found) {
        char *log = read_whole_file(STDERR_FILENO);

        found = strstr(log + log_start, line);
        free(log);
        usleep(found ? 0 : 1000);
    }
}

void registered_close(struct driver *driver, struct registered *scene, int direct)
{
    char *log = read_whole_file(STDERR_FILENO);
    size_t log_start = strlen(log);

    free(log);

    for (int index = 0; index < driver->world_size; index++)
        registered_drop(driver, scene, index);
    team_close(driver, &scene->team);
    FOR_EACH_RANK (rank, driver) {
        if (direct >= 0)
            await_report(log_start, rank->index, direct);
        rank_select(rank);
        NCCL(ncclMemFree(rank->arena.base));
        rank->arena = scene->usual[rank->index];
    }
}

bool world_goes_direct(const struct world *world)
{
    return !world->hosts && !(world->settings[0] && strstr(world->settings[0], "P2P_DISABLE"));
}

/* Enough to go direct at any pace. */
static size_t direct_size(void)
{
    return gpu.count ? MANY_CHUNKS : LARGE;
}

static void direct_every_collective(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (call_kind kind = 0; kind < COLLECTIVE_KINDS; kind++) {
        batch_queue(driver, varied(driver, &scene.team, kind, direct_size()));
        batch_add(driver, varied(driver, &scene.team, ALL_REDUCE, 8));
    }
    batch_run(driver);
    registered_close(driver, &scene, COLLECTIVE_KINDS);
}

/* The reference is the same as for staged calls, so the bits are too. */
static void direct_every_op(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (ref_op op = 0; op < REF_OP_COUNT; op++) {
        struct call call =
            varied(driver, &scene.team, (call_kind)(op % REDUCING_KINDS), direct_size());

        call.op = op;
        if (op == REF_SUM || op == REF_AVG)
            call.type = REF_BFLOAT16;
        call.joins_group = op % 2 && !gpu.count;
        batch_queue(driver, call);
    }
    batch_run(driver);
    registered_close(driver, &scene, REF_OP_COUNT);
}

/* The last rank deregisters with a call still in flight, and later ones are staged. */
static void direct_until_one_rank_deregisters(struct driver *driver)
{
    struct registered scene;
    int last = driver->world_size - 1;

    registered_open(driver, &scene);
    batch_add(driver, varied(driver, &scene.team, ALL_REDUCE, direct_size()));
    batch_start(driver);
    batch_issue(driver);
    registered_drop(driver, &scene, last);
    batch_finish(driver);
    for (call_kind kind = 0; kind < GATHER; kind += gpu.count ? 4 : 1)
        batch_queue(driver, varied(driver, &scene.team, kind, direct_size()));
    batch_run(driver);
    registered_close(driver, &scene, 1);
}

static void direct_among_random_calls(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (int i = 0; i < 24; i++) {
        struct call call = varied(driver, &scene.team, (call_kind)draw(driver, KIND_COUNT),
                                  draw(driver, i % 3 ? LARGE : MEDIUM));

        call.joins_group = draw(driver, 2);
        batch_queue(driver, call);
    }
    batch_run(driver);
    registered_close(driver, &scene, -1);
}

/* As floats, any sum of these has another top byte. */
#define GUARD 0xa5

static void *revoke_soon(void *comm)
{
    usleep(100000);
    NCCL(ncclCommRevoke(comm, 0));
    return NULL;
}

static void give_up_a_sum(const struct victim *victim, size_t bytes)
{
    pthread_t revoker;

    if (pthread_create(&revoker, NULL, revoke_soon, victim->comm) != 0)
        report_fatal("cannot start a thread");
    victim_sum(victim, bytes / sizeof(float));
    pthread_join(revoker, NULL);
}

static void fill_with_guards(const struct victim *victim, size_t bytes)
{
    if (gpu.count)
        CU(cuMemsetD8Async((CUdeviceptr)victim->buffer, GUARD, bytes, victim->stream));
    else
        memset(victim->buffer, GUARD, bytes);
    rank_wait(victim->driver->ranks, victim->stream);
}

static char last_byte(const struct victim *victim, size_t bytes)
{
    const struct rank *rank = victim->driver->ranks;

    if (!gpu.count)
        return victim->buffer[bytes - 1];
    CU(cuMemcpyDtoHAsync(rank->mirror, (CUdeviceptr)victim->buffer + bytes - 1, 1, victim->stream));
    rank_wait(rank, victim->stream);
    return rank->mirror[0];
}

/* The last rank comes to the call once the others have revoked. Its share is the last part. */
static void direct_call_given_up_leaves_the_buffer_alone(struct driver *driver)
{
    size_t bytes = direct_size() / (4 * KIB) * (4 * KIB);
    struct victim victim;
    void *handle = NULL;

    victim_open(driver, &victim);
    NCCL(ncclMemAlloc((void **)&victim.buffer, bytes));
    NCCL(ncclCommRegister(victim.comm, victim.buffer, bytes, &handle));
    board_meet();
    if (victim.rank != victim.last)
        give_up_a_sum(&victim, bytes);
    fill_with_guards(&victim, bytes);
    board_meet();
    if (victim.rank == victim.last)
        abort_unfinished(&victim, victim_sum(&victim, bytes / sizeof(float)));
    board_meet();
    EXPECT(last_byte(&victim, bytes) == (char)GUARD);
    if (victim.rank != victim.last)
        NCCL(ncclCommDestroy(victim.comm));
    NCCL(ncclMemFree(victim.buffer));
}

const struct test_case direct_cases[] = {
    CASE(direct_every_collective, BASIC, world_goes_direct),
    CASE(direct_every_op, ARITHMETIC, world_goes_direct),
    CASE(direct_until_one_rank_deregisters, THOROUGH, world_goes_direct),
    CASE(direct_among_random_calls, THOROUGH, NULL),
    CASE(direct_call_given_up_leaves_the_buffer_alone, TROUBLE, world_goes_direct),
    {0},
};
