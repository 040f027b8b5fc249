/* Calls between hosts whose registered buffers the network reads and writes itself. */
#include "registered.h"
#include "trouble.h"

#include <string.h>
#include <unistd.h>

#define LONG_BYTES (4 * MIB)

static void network_reads_the_inputs_of_copies(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (int i = 0; i < 4; i++) {
        struct call call = varied(driver, &scene.team, i % 2 ? BROADCAST : ALL_GATHER, LONG_BYTES);

        call.in_place = i / 2;
        batch_queue(driver, call);
        batch_add(driver, varied(driver, &scene.team, ALL_REDUCE, SMALL));
    }
    batch_run(driver);
    registered_close_expecting(driver, &scene, 1, 0);
}

/* A rank that is alone on its host has nothing to add to its input before it sends it. */
static void network_reads_the_inputs_of_reductions(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (int i = 0; i < 2 * REDUCING_KINDS; i++) {
        struct call call = varied(driver, &scene.team, (call_kind)(i / 2), LONG_BYTES);

        call.op = i < 2 ? REF_SUM : call.op;
        call.in_place = i % 2;
        batch_queue(driver, call);
    }
    batch_run(driver);
    registered_close_expecting(driver, &scene, LONG_BYTES / 2, 0);
}

/* A rank that is this far ahead of another is on another host. */
static int distance_to_remote(const struct driver *driver)
{
    return driver->world_size / 2;
}

/*
 * More than a pair's FIFOs hold, so that the sender has the offer for some slices however late that
 * comes. Between hosts they hold at most half of WEFT_NET_SEND_MIB in each direction.
 */
static size_t beyond_fifos(void)
{
    return gpu.count ? 24 * MIB : 12 * MIB;
}

static void network_sends_from_buffer_to_buffer(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (int i = 0; i < 2; i++)
        batch_add_ring(driver, varied(driver, &scene.team, TRANSFER, beyond_fifos()),
                       distance_to_remote(driver));
    batch_run(driver);
    /* Each size is sent twice, so that an offer that came too late could pass for the next. */
    for (int i = 0; i < 8; i++)
        batch_add_ring(driver,
                       varied(driver, &scene.team, TRANSFER, i < 2 ? SMALL : i / 2 * MEDIUM * 2),
                       distance_to_remote(driver));
    batch_add_ring_in_place(driver, varied(driver, &scene.team, TRANSFER, LONG_BYTES),
                            distance_to_remote(driver));
    batch_run(driver);
    for (call_kind kind = ALL_TO_ALL; kind < COLLECTIVE_KINDS; kind++)
        batch_queue(driver, varied(driver, &scene.team, kind, LONG_BYTES));
    batch_run(driver);
    registered_close_expecting(driver, &scene, beyond_fifos(), 1);
}

#define GUARD 0xa5

static void fill(const struct victim *victim, unsigned char value)
{
    if (gpu.count)
        CU(cuMemsetD8Async((CUdeviceptr)victim->buffer, value, LONG_BYTES, victim->stream));
    else
        memset(victim->buffer, value, LONG_BYTES);
    rank_wait(victim->driver->ranks, victim->stream);
}

static bool is_filled(const struct victim *victim, unsigned char value)
{
    const struct rank *rank = victim->driver->ranks;
    const char *bytes = gpu.count ? rank->mirror : victim->buffer;

    if (gpu.count)
        CU(cuMemcpyDtoHAsync(rank->mirror, (CUdeviceptr)victim->buffer, LONG_BYTES,
                             victim->stream));
    rank_wait(rank, victim->stream);
    return bytes[0] == (char)value && memcmp(bytes, bytes + 1, LONG_BYTES - 1) == 0;
}

static void open_registered(struct driver *driver, struct victim *victim, unsigned char value)
{
    void *handle = NULL;

    victim_open(driver, victim);
    NCCL(ncclMemAlloc((void **)&victim->buffer, LONG_BYTES));
    NCCL(ncclCommRegister(victim->comm, victim->buffer, LONG_BYTES, &handle));
    fill(victim, value);
    board_meet();
    /* Registering has logged its outcome. */
    victim->stderr_before = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
    board_meet();
}

static void close_registered(const struct victim *victim)
{
    if (victim->comm)
        NCCL(ncclCommAbort(victim->comm));
    rank_wait(victim->driver->ranks, victim->stream);
    board_meet();
    NCCL(ncclMemFree(victim->buffer));
}

static void *revoke_soon(void *comm)
{
    usleep(100000);
    EXPECT(ncclCommRevoke(comm, 0) == ncclSuccess);
    return NULL;
}

/* The last rank has rank 0's offer, and sends only once that rank has given its receive up. */
static void network_leaves_a_receive_that_was_given_up_alone(struct driver *driver)
{
    struct victim victim;
    pthread_t revoker;

    open_registered(driver, &victim, driver_has(driver, 0) ? GUARD : 1);
    if (victim.rank == 0) {
        start_thread(&revoker, revoke_soon, victim.comm);
        ncclRecv(victim.buffer, LONG_BYTES, ncclInt8, victim.last, victim.comm, victim.stream);
        pthread_join(revoker, NULL);
        rank_wait(driver->ranks, victim.stream);
    }
    board_meet();
    if (victim.rank == victim.last) {
        start_thread(&revoker, revoke_soon, victim.comm);
        ncclSend(victim.buffer, LONG_BYTES, ncclInt8, 0, victim.comm, victim.stream);
        pthread_join(revoker, NULL);
        rank_wait(driver->ranks, victim.stream);
    }
    board_meet();
    EXPECT(victim.rank != 0 || is_filled(&victim, GUARD));
    close_registered(&victim);
}

/* The receive has made its offer by the time of the send, which must not take it. */
static void network_send_of_another_size_is_a_mismatch(struct driver *driver)
{
    struct victim victim;

    open_registered(driver, &victim, driver_has(driver, 0) ? GUARD : 1);
    if (victim.rank == victim.last) {
        usleep(50000);
        ncclSend(victim.buffer, LONG_BYTES, ncclInt8, 0, victim.comm, victim.stream);
    }
    if (victim.rank == 0)
        expect_failure(&victim,
                       ncclRecv(victim.buffer, LONG_BYTES - 1, ncclInt8, victim.last, victim.comm,
                                victim.stream),
                       ncclInvalidUsage, "*Send*");
    board_meet();
    NCCL(ncclCommAbort(victim.comm));
    victim.comm = NULL;
    EXPECT(victim.rank != 0 || is_filled(&victim, GUARD));
    close_registered(&victim);
}

/* The last rank deregisters with a call still in flight, and stages the later ones. */
static void network_calls_need_not_be_registered_alike(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    batch_add(driver, varied(driver, &scene.team, ALL_GATHER, LONG_BYTES));
    batch_start(driver);
    batch_issue(driver);
    registered_drop(driver, &scene, driver->world_size - 1);
    batch_finish(driver);
    for (call_kind kind = 0; kind < COLLECTIVE_KINDS; kind++)
        batch_queue(driver, varied(driver, &scene.team, kind, LONG_BYTES));
    batch_add_ring(driver, varied(driver, &scene.team, TRANSFER, LONG_BYTES), 1);
    batch_run(driver);
    registered_close_expecting(driver, &scene, 1, 0);
}

static bool has_one_rank_on_each_host(const struct world *world)
{
    for (int process = 1; process < world->processes; process++)
        for (int other = 0; other < process; other++)
            if (world_host_of(world, process) == world_host_of(world, other))
                return false;
    return world_has_process_per_rank(world);
}

const struct test_case network_cases[] = {
    CASE(network_reads_the_inputs_of_copies, NETWORK_ZCOPY, NULL),
    CASE(network_reads_the_inputs_of_reductions, NETWORK_ZCOPY, has_one_rank_on_each_host),
    CASE(network_sends_from_buffer_to_buffer, NETWORK_ZCOPY, NULL),
    CASE(network_leaves_a_receive_that_was_given_up_alone, NETWORK_ZCOPY, NULL),
    CASE(network_send_of_another_size_is_a_mismatch, NETWORK_ZCOPY, NULL),
    CASE(network_calls_need_not_be_registered_alike, NETWORK_ZCOPY, NULL),
    {0},
};
