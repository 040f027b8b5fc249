/* Sends, receives and groups. */
#include "cases.h"

static void exchange_where_one_rank_has_nothing(struct driver *driver)
{
    int size = driver->world_size;

    for (int from = 0; from < size; from++)
        for (int to = 0; to < size; to++)
            add_transfer(driver, from, to, from == 1 || to == 1 ? 0 : 1 + draw(driver, MEDIUM),
                         from + to > 0);
    batch_run(driver);
    exercise(driver, NULL);
}

static void rings_and_sends_to_self(struct driver *driver)
{
    for (size_t size = 0; size < LENGTH(path_sizes); size++)
        for (int distance = 0; distance < driver->world_size; distance++)
            batch_add_ring(driver, varied(driver, NULL, TRANSFER, path_sizes[size]), distance);
    batch_run(driver);
}

static void run_with_group_on_rank_0(struct driver *driver)
{
    batch_start(driver);
    if (driver_has(driver, 0))
        NCCL(ncclGroupStart());
    batch_issue(driver);
    if (driver_has(driver, 0))
        NCCL(ncclGroupEnd());
    batch_finish(driver);
}

/*
 * Rank 0 groups a large send to 1 with a receive from 2. Ranks 1 and 2 each receive and then send,
 * in calls of their own. That stalls if the two parts of rank 0's group move in lockstep.
 */
static void chain_through_a_group(struct driver *driver)
{
    for (int large = 0; large < 3; large++) {
        for (int from = 0; from < 3; from++)
            add_transfer(driver, from, (from + 1) % 3,
                         from == 0 || from == large ? MANY_CHUNKS : SMALL, false);
        run_with_group_on_rank_0(driver);
    }
}

/* Each queue is longer than its FIFO, and its transfers use different numbers of lanes. */
static void long_queues_both_ways(struct driver *driver)
{
    const size_t sizes[] = {SMALL, MANY_CHUNKS / 3, 0, MEDIUM, LARGE, 1};

    for (int distance = 0; distance < 3; distance++)
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            struct call call = varied(driver, NULL, TRANSFER, sizes[i]);

            call.joins_group = distance > 0 || i > 0;
            batch_add_ring(driver, call, distance);
        }
    batch_run(driver);
}

/* The other ranks make no call until the pair is done. */
static void pair_needs_no_other_rank(struct driver *driver)
{
    int last = driver->world_size - 1;

    add_transfer(driver, 0, last, LARGE, false);
    add_transfer(driver, last, 0, SMALL, false);
    batch_run(driver);
    board_meet();
}

static void group_of_3000_sends_and_receives(struct driver *driver)
{
    int size = driver->world_size;

    for (int i = 0; i < 1500 * size && i < MAX_CALLS; i++) {
        int from = i % size;
        int distance = i / size % size;
        add_transfer(driver, from, (from + distance) % size, draw(driver, 300), i > 0);
    }
    batch_run(driver);
}

static void group_of_300_collectives(struct driver *driver)
{
    for (int i = 0; i < 300; i++) {
        call_kind kind = (call_kind)draw(driver, COLLECTIVE_KINDS);
        struct call call = varied(driver, NULL, kind, i % 50 ? 1 + draw(driver, SMALL) : MEDIUM);
        call.joins_group = i > 0;
        batch_add(driver, call);
    }
    batch_run(driver);
}

/* A first call that hears from all, and then enough of middling size to run in parallel on a GPU.
 */
static void add_parallel_calls(struct driver *driver, int count, size_t most, bool grouped)
{
    for (int i = 0; i < count; i++) {
        call_kind kind = i ? (call_kind)draw(driver, COLLECTIVE_KINDS) : ALL_REDUCE;
        struct call call = varied(driver, NULL, kind, most / 4 + draw(driver, most));

        call.joins_group = grouped && i > 0;
        batch_add(driver, call);
    }
}

/* Between GPUs a float32 reduction may pass on partial results, which a bfloat16 one must not. */
static void group_of_equal_sizes_in_two_types(struct driver *driver)
{
    for (call_kind kind = 0; kind < REDUCING_KINDS; kind++) {
        for (int i = 0; i < 8; i++)
            batch_add(driver, (struct call){.kind = kind,
                                            .type = i % 2 ? REF_BFLOAT16 : REF_FLOAT32,
                                            .bytes = 8 * MIB,
                                            .root = driver->world_size - 1,
                                            .joins_group = i > 0});
        batch_run(driver);
    }
}

static void groups_run_in_parallel(struct driver *driver)
{
    add_parallel_calls(driver, 40, 32 * KIB, true);
    add_parallel_calls(driver, 1, SMALL, true);
    add_parallel_calls(driver, 6, MEDIUM, true);
    add_parallel_calls(driver, 12, LARGE, true);
    add_parallel_calls(driver, 70, 32 * KIB, true);
    batch_run(driver);
}

/*
 * The last driver makes the first `alone` calls of 48 one by one, and cuts its group after `cut`.
 */
static void group_differently(struct driver *driver, int alone, int cut)
{
    bool differs = driver_has(driver, driver->world_size - 1);
    const int bounds[] = {differs ? alone : 0, differs ? cut : 24, 48};

    for (int i = 0; i < 48; i++)
        add_parallel_calls(driver, 1, 32 * KIB, false);
    batch_start(driver);
    batch_issue_range(driver, 0, bounds[0]);
    for (int i = 0; i < 2; i++) {
        NCCL(ncclGroupStart());
        batch_issue_range(driver, bounds[i], bounds[i + 1]);
        NCCL(ncclGroupEnd());
    }
    batch_finish(driver);
}

static void ranks_cut_their_groups_differently(struct driver *driver)
{
    group_differently(driver, 0, 24);
    group_differently(driver, 0, 23);
    group_differently(driver, 1, 24);
    group_differently(driver, 1, 25);
    group_differently(driver, 24, 24);
    group_differently(driver, 0, 48);
}

static void group_of_collectives_and_transfers(struct driver *driver)
{
    for (size_t size = 0; size < LENGTH(path_sizes); size++) {
        struct call ring = {.bytes = path_sizes[size], .joins_group = true};
        struct call last = varied(driver, NULL, BROADCAST, SMALL);
        last.joins_group = true;
        batch_add(driver, varied(driver, NULL, ALL_REDUCE, path_sizes[size]));
        batch_add_ring(driver, ring, 1);
        batch_add(driver, last);
    }
    batch_run(driver);
}

/*
 * The group shares out rank 0's blocks, and makes it spin where the others may wait in the stream.
 */
static void only_one_rank_groups_its_calls(struct driver *driver)
{
    batch_add(driver, varied(driver, NULL, ALL_REDUCE, MANY_CHUNKS));
    add_transfer(driver, 0, driver->world_size - 1, SMALL, false);
    run_with_group_on_rank_0(driver);
}

static void empty_groups(struct driver *driver)
{
    NCCL(ncclGroupStart());
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupStart());
    NCCL(ncclGroupStart());
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupEnd());
    exercise(driver, NULL);
}

/* The buffers and device scalars are filled only just before the outermost group ends. */
static void nested_groups(struct driver *driver)
{
    struct team second;
    struct team fresh[2];

    driver_add_streams(driver, 3);
    team_open(driver, &second, 0, driver->world_size);
    ncclUniqueId ids[] = {team_prepare(driver, &fresh[0], 0, driver->world_size),
                          team_prepare(driver, &fresh[1], 0, 2)};
    batch_add(driver, (struct call){.kind = ALL_REDUCE,
                                    .type = REF_FLOAT32,
                                    .op = REF_PREMUL_SUM,
                                    .device_scalar = true,
                                    .bytes = MEDIUM});
    batch_add(driver,
              (struct call){.kind = ALL_GATHER, .bytes = SMALL, .team = &second, .stream = 1});
    batch_add_ring(driver, (struct call){.bytes = MEDIUM, .team = &second, .stream = 1}, 1);
    batch_add_ring(driver, (struct call){.bytes = SMALL, .stream = 2}, 1);

    NCCL(ncclGroupStart());
    team_init(driver, &fresh[0], ids[0]);
    NCCL(ncclGroupStart());
    batch_issue(driver);
    team_init(driver, &fresh[1], ids[1]);
    NCCL(ncclGroupEnd());
    batch_start(driver);
    NCCL(ncclGroupEnd());
    batch_finish(driver);

    for (size_t i = 0; i < LENGTH(fresh); i++) {
        exercise(driver, &fresh[i]);
        team_close(driver, &fresh[i]);
    }
    team_close(driver, &second);
}

static size_t random_size(struct driver *driver)
{
    static const size_t limits[] = {2, 64, 64, SMALL, SMALL, 32 * KIB, 32 * KIB, MEDIUM, LARGE};
    return draw(driver, limits[draw(driver, LENGTH(limits))]);
}

static void add_random_group(struct driver *driver, size_t streams)
{
    size_t calls = draw(driver, 3) ? 1 : 2 + draw(driver, 5);

    for (size_t i = 0; i < calls; i++) {
        call_kind kind = draw(driver, 3) ? (call_kind)draw(driver, COLLECTIVE_KINDS) : TRANSFER;
        struct call call = varied(driver, NULL, kind, random_size(driver));
        call.stream = (int)draw(driver, streams);
        call.joins_group = i > 0;
        if (kind == TRANSFER && draw(driver, 2))
            batch_add_ring(driver, call, (int)draw(driver, (size_t)driver->world_size));
        else
            batch_add(driver, call);
    }
}

static void run_random_groups(struct driver *driver, int batches, int streams)
{
    driver_add_streams(driver, streams);
    for (int batch = 0; batch < batches; batch++) {
        for (int i = 0; i < 40; i++) {
            add_random_group(driver, (size_t)streams);
            if (i == 20)
                batch_add(driver,
                          varied(driver, NULL, (call_kind)draw(driver, KIND_COUNT), MANY_CHUNKS));
        }
        batch_run(driver);
    }
}

static void random_calls(struct driver *driver)
{
    run_random_groups(driver, 2, 1);
}

static void random_calls_on_several_streams(struct driver *driver)
{
    run_random_groups(driver, 5, 3);
}

static bool has_three_ranks(const struct world *world)
{
    return world_ranks(world) >= 3;
}

static bool has_four_gpu_processes(const struct world *world)
{
    return world_has_process_per_gpu_rank(world) && world_has_one_host(world) &&
           world_ranks(world) >= 4;
}

const struct test_case group_cases[] = {
    CASE(exchange_where_one_rank_has_nothing, BASIC, NULL),
    CASE(rings_and_sends_to_self, BASIC, NULL),
    CASE(chain_through_a_group, BASIC, has_three_ranks),
    CASE(long_queues_both_ways, BASIC, NULL),
    CASE(pair_needs_no_other_rank, BASIC, has_three_ranks),
    CASE(group_of_collectives_and_transfers, BASIC, NULL),
    CASE(only_one_rank_groups_its_calls, BASIC, NULL),
    CASE(groups_run_in_parallel, BASIC, NULL),
    CASE(group_of_equal_sizes_in_two_types, BASIC, has_four_gpu_processes),
    CASE(ranks_cut_their_groups_differently, BASIC, NULL),
    CASE(random_calls, BASIC, NULL),
    CASE(group_of_3000_sends_and_receives, THOROUGH, NULL),
    CASE(group_of_300_collectives, THOROUGH, NULL),
    CASE(empty_groups, THOROUGH, NULL),
    CASE(nested_groups, THOROUGH, NULL),
    CASE(random_calls_on_several_streams, THOROUGH, NULL),
    {0},
};
