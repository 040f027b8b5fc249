/* Collectives on copy engines, which need ranks whose kernels run concurrently. */
#include "registered.h"
#include "trouble.h"

#include <string.h>
#include <unistd.h>

/* Too large for the LL protocol, and the second too large for a FIFO or for one pass of the slots.
 */
#define SEVERAL_ROUNDS (5 * MIB + 1234)
#define MANY_ROUNDS (64 * MIB)

static void close_expecting(struct driver *driver, struct team *team, size_t least)
{
    size_t calls = team_close_counting_engines(driver, team);

    if (calls < least)
        report_wrong("%zu collectives ran on copy engines, and not %zu", calls, least);
}

static void engines_carry_every_collective(struct driver *driver)
{
    struct team team;
    size_t calls = 0;

    team_open(driver, &team, 0, driver->world_size);
    for (call_kind kind = 0; kind < COLLECTIVE_KINDS; kind++) {
        for (int i = 0; i < 3; i++, calls++) {
            struct call call = varied(driver, &team, kind, i ? SEVERAL_ROUNDS : MANY_CHUNKS);

            call.in_place = i % 2;
            call.type = i ? call.type : REF_BFLOAT16;
            call.skew = i ? call.skew : ALIGNED;
            batch_add(driver, call);
            batch_add(driver, varied(driver, &team, ALL_REDUCE, i % 2 ? SMALL : MEDIUM));
        }
        batch_run(driver);
    }
    close_expecting(driver, &team, calls);
}

static void engines_reduce_every_type(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    for (ref_type type = 0; type < REF_TYPE_COUNT; type++) {
        for (ref_op op = 0; op < REF_OP_COUNT; op++)
            batch_add(driver, (struct call){.kind = ALL_REDUCE,
                                            .team = &team,
                                            .type = type,
                                            .op = op,
                                            .bytes = SEVERAL_ROUNDS,
                                            .in_place = true,
                                            .device_scalar = type % 2});
        batch_run(driver);
    }
    close_expecting(driver, &team, (size_t)REF_TYPE_COUNT * REF_OP_COUNT);
}

static void engines_run_from_graphs(struct driver *driver)
{
    struct call sum = {.kind = ALL_REDUCE, .type = REF_BFLOAT16, .bytes = MANY_ROUNDS};
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    sum.team = &team;
    batch_add(driver, sum);
    replay_batch(driver, 4);
    batch_add(driver, sum);
    batch_add(driver,
              (struct call){
                  .kind = TRANSFER, .team = &team, .bytes = LARGE, .peer = 1, .joins_group = true});
    replay_batch(driver, 2);
    batch_add(driver, sum);
    batch_run(driver);
    close_expecting(driver, &team, 7);
}

/* Rank 0 groups a sum with a receive, whose send comes first before the sum and then after it. */
static void engines_let_a_grouped_receive_progress(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    char *message = victim.buffer + MANY_ROUNDS;

    for (int sends_first = 0; sends_first < 2; sends_first++) {
        if (victim.rank == 1 && sends_first)
            NCCL(ncclSend(message, MANY_ROUNDS, ncclInt8, 0, victim.comm, victim.stream));
        NCCL(ncclGroupStart());
        NCCL(victim_sum(&victim, MANY_ROUNDS / 4));
        if (victim.rank == 0)
            NCCL(ncclRecv(message, MANY_ROUNDS, ncclInt8, 1, victim.comm, victim.stream));
        NCCL(ncclGroupEnd());
        if (victim.rank == 1 && !sends_first)
            NCCL(ncclSend(message, MANY_ROUNDS, ncclInt8, 0, victim.comm, victim.stream));
        rank_wait(driver->ranks, victim.stream);
    }
    close_expecting(driver, &victim.team, 2);
}

static void differ_on_engines(struct driver *driver, size_t odd_count)
{
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(victim_sum(&victim, MANY_ROUNDS / 4));
    ncclResult_t result = victim_sum(&victim, victim.rank == 1 ? odd_count : MANY_ROUNDS / 4);

    expect_failure(&victim, result, ncclInvalidUsage,
                   "*: call 2 differs across ranks: *rank 1 called AllReduce(%zu x float32*",
                   odd_count);
    abort_unfinished(&victim, result);
}

static void engines_stop_at_a_mismatch(struct driver *driver)
{
    differ_on_engines(driver, MANY_ROUNDS / 4 - 1);
    differ_on_engines(driver, 1);
}

/* The last rank aborts amid its copies, which go on and raise their words at the peers. */
static void engines_do_not_finish_beside_an_abort(struct driver *driver)
{
    ncclResult_t result = ncclSuccess;
    struct victim victim;

    victim_open(driver, &victim);
    for (int i = 0; i < 3 + (victim.rank != victim.last) && result == ncclSuccess; i++)
        result = victim_sum(&victim, (size_t)(1 + i % 2) * MANY_ROUNDS / 4);
    board_meet();
    if (victim.rank == victim.last) {
        NCCL(ncclCommAbort(victim.comm));
        rank_wait(driver->ranks, victim.stream);
    } else {
        expect_failure(&victim, result, ncclRemoteError,
                       "*: rank %d (host *) has aborted the communicator, but rank * waits for it*",
                       victim.last);
        abort_unfinished(&victim, result);
    }
    board_meet();
    exercise(driver, NULL);
}

static bool is_under_mps(const struct world *world)
{
    (void)world;
    return options.expect_mps;
}

static bool forces_engines(const struct world *world)
{
    return options.expect_mps && world->settings[1] && strstr(world->settings[1], "ENGINES=1");
}

const struct test_case engine_cases[] = {
    CASE(engines_carry_every_collective, ENGINES, forces_engines),
    CASE(engines_reduce_every_type, ENGINES, forces_engines),
    CASE(engines_run_from_graphs, ENGINES, is_under_mps),
    CASE(engines_let_a_grouped_receive_progress, ENGINES, is_under_mps),
    CASE(engines_stop_at_a_mismatch, ENGINES, is_under_mps),
    CASE(engines_do_not_finish_beside_an_abort, ENGINES, is_under_mps),
    {0},
};
