/* Calls between hosts whose registered buffers the network reads and writes itself. */
#include "cases.h"
#include "registered.h"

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
    CASE(network_calls_need_not_be_registered_alike, NETWORK_ZCOPY, NULL),
    {0},
};
