/* Buffers that overlap: in place, among the calls of a group, and in ways that are refused. */
#include "cases.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

/* Longer than any FIFO between two of the worlds' ranks, unless the world limits its calls. */
#define LONG_MESSAGE ((gpu.count ? 13 : 3) * MIB)

/* Rank 0 begins late, so that its peers' blocks are there before it has sent its own. */
static void run_with_rank_0_late(struct driver *driver)
{
    batch_start(driver);
    if (driver_has(driver, 0))
        usleep(20000);
    batch_issue(driver);
    batch_finish(driver);
}

static void overlap_all_to_all_in_place(struct driver *driver)
{
    const size_t sizes[] = {SMALL, LARGE, MANY_CHUNKS};

    for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
        struct call call = varied(driver, NULL, ALL_TO_ALL, sizes[i / 2]);

        call.in_place = true;
        call.apart_on_odd_ranks = call.joins_group = i % 2;
        if (call.joins_group)
            add_transfer(driver, 0, driver->world_size - 1, LARGE, false);
        batch_add(driver, call);
        if (call.joins_group)
            add_transfer(driver, driver->world_size - 1, 0, MEDIUM, true);
        run_with_rank_0_late(driver);
    }
}

static void overlap_rings_in_place(struct driver *driver)
{
    const size_t sizes[] = {SMALL, LARGE, LONG_MESSAGE};

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        batch_add_ring_in_place(driver, varied(driver, NULL, TRANSFER, sizes[i]), 1);
        batch_add_ring_in_place(driver, varied(driver, NULL, TRANSFER, sizes[i]),
                                driver->world_size / 2);
        run_with_rank_0_late(driver);
    }
}

/* One rank's means for a group on a row of blocks, each of which starts full of one byte. */
struct row {
    int rank, size;
    ncclComm_t comm;
    CUstream stream;
    char *base;
    size_t bytes; /* of a block */
};

static char *block(struct row row, int index)
{
    return row.base + (size_t)index * row.bytes;
}

static uint8_t at_first(int rank, int index)
{
    return (uint8_t)(1 + 37 * rank + 5 * index);
}

static uint8_t sum_at_first(struct row row, int index)
{
    uint8_t sum = 0;

    for (int rank = 0; rank < row.size; rank++)
        sum += at_first(rank, index);
    return sum;
}

static int behind(struct row row, int distance)
{
    return (row.rank + distance * (row.size - 1)) % row.size;
}

static void send_to(struct row row, int index, int peer)
{
    NCCL(ncclSend(block(row, index), row.bytes, ncclUint8, peer, row.comm, row.stream));
}

static void receive_from(struct row row, int index, int peer)
{
    NCCL(ncclRecv(block(row, index), row.bytes, ncclUint8, peer, row.comm, row.stream));
}

static void all_reduce(struct row row, int from, int to)
{
    NCCL(ncclAllReduce(block(row, from), block(row, to), row.bytes, ncclUint8, ncclSum, row.comm,
                       row.stream));
}

static struct row row_of(struct driver *driver, const struct rank *rank, size_t at, size_t bytes)
{
    rank_select(rank);
    return (struct row){
        rank->index,      driver->world_size,    driver->everyone.comms[rank->index],
        rank->streams[0], rank->arena.base + at, bytes};
}

static void check_row(const struct rank *rank, struct row row, uint8_t (*wanted)(struct row, int))
{
    arena_download(rank, row.stream);
    for (int i = 0; i < 3 * row.size; i++) {
        const char *got = arena_view(rank, (size_t)(block(row, i) - rank->arena.base), row.bytes);
        uint8_t want = wanted(row, i);
        size_t right = 0;

        while (right < row.bytes && (uint8_t)got[right] == want)
            right++;
        if (right < row.bytes)
            report_wrong("rank %d, block %d of %zu bytes: byte %zu is %d, not %d", row.rank, i,
                         row.bytes, right, (uint8_t)got[right], want);
    }
}

/* Each rank has three blocks for every rank. With no `wanted`, the group only has to end. */
static void run_row(struct driver *driver, size_t bytes, void (*calls)(struct row),
                    uint8_t (*wanted)(struct row, int index))
{
    size_t at = 0;

    FOR_EACH_RANK (rank, driver) {
        at = arena_take(rank, 3 * (size_t)driver->world_size * bytes);
        for (int i = 0; i < 3 * driver->world_size; i++)
            arena_set(rank, at + (size_t)i * bytes, bytes, at_first(rank->index, i));
    }
    batch_start(driver);
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver)
        calls(row_of(driver, rank, at, bytes));
    NCCL(ncclGroupEnd());
    FOR_EACH_RANK (rank, driver) {
        rank_wait(rank, rank->streams[0]);
        if (wanted)
            check_row(rank, row_of(driver, rank, at, bytes), wanted);
    }
    batch_clear(driver);
}

static void run_rows(struct driver *driver, void (*calls)(struct row),
                     uint8_t (*wanted)(struct row, int index))
{
    run_row(driver, 24, calls, wanted);
    run_row(driver, LARGE + 3, calls, wanted);
}

/* The second reads what the first writes, and the last writes what the first reads. */
static void call_dependent_collectives(struct row row)
{
    all_reduce(row, 0, 1);
    all_reduce(row, 1, 1);
    send_to(row, 3, behind(row, row.size - 1));
    receive_from(row, 4, behind(row, 1));
    NCCL(
        ncclBroadcast(block(row, 1), block(row, 2), row.bytes, ncclUint8, 1, row.comm, row.stream));
    all_reduce(row, 0, 0);
}

static uint8_t after_dependent_collectives(struct row row, int index)
{
    if (index < 3)
        return (uint8_t)(sum_at_first(row, 0) * (index ? row.size : 1));
    return index == 4 ? at_first(behind(row, 1), 3) : at_first(row.rank, index);
}

static void call_dependent_all_to_alls(struct row row)
{
    static const int parts[][2] = {{0, 0}, {0, 0}, {0, 0}, {0, 1}, {0, 1}, {1, 2}};

    for (size_t i = 0; i < LENGTH(parts); i++)
        NCCL(ncclAlltoAll(block(row, parts[i][0] * row.size), block(row, parts[i][1] * row.size),
                          row.bytes, ncclUint8, row.comm, row.stream));
}

static uint8_t after_dependent_all_to_alls(struct row row, int index)
{
    return index / row.size == 1 ? at_first(row.rank, index % row.size)
                                 : at_first(index % row.size, row.rank);
}

static void overlap_of_collectives_keeps_their_order(struct driver *driver)
{
    run_rows(driver, call_dependent_collectives, after_dependent_collectives);
    run_rows(driver, call_dependent_all_to_alls, after_dependent_all_to_alls);
}

/* As nccl-tests does with -m: in place, out of place, and to self. */
static void call_rings_repeatedly(struct row row)
{
    for (int i = 0; i < 3; i++) {
        receive_from(row, 0, behind(row, 1));
        send_to(row, 0, behind(row, row.size - 1));
        send_to(row, 1, behind(row, row.size - 1));
        receive_from(row, 2, behind(row, 1));
        send_to(row, 1, row.rank);
        receive_from(row, 1, row.rank);
        send_to(row, 1, row.rank);
        receive_from(row, 3, row.rank);
    }
}

static uint8_t after_repeated_rings(struct row row, int index)
{
    if (index == 0)
        return at_first(behind(row, 3), 0);
    return at_first(index == 2 ? behind(row, 1) : row.rank, index < 4 ? 1 : index);
}

static void call_all_peers_with_one_block(struct row row)
{
    for (int distance = 1; distance < row.size; distance++) {
        receive_from(row, 0, behind(row, distance));
        send_to(row, 0, behind(row, distance));
    }
}

static uint8_t after_all_peers(struct row row, int index)
{
    return at_first(index ? row.rank : behind(row, row.size - 1), index);
}

static void overlap_of_sends_and_receives(struct driver *driver)
{
    run_rows(driver, call_rings_repeatedly, after_repeated_rings);
    run_row(driver, 4, call_all_peers_with_one_block, after_all_peers);
}

/* Frameworks gather and scatter uneven parts so, and name their own part whoever is the root. */
static void call_each_root(struct row row)
{
    for (int root = 0; root < row.size; root++) {
        NCCL(ncclBroadcast(block(row, row.rank), block(row, root), row.bytes, ncclUint8, root,
                           row.comm, row.stream));
        NCCL(ncclReduce(block(row, row.size + root), block(row, row.size + row.rank), row.bytes,
                        ncclUint8, ncclSum, root, row.comm, row.stream));
    }
    send_to(row, row.rank, behind(row, row.size - 1));
    receive_from(row, 2 * row.size, behind(row, 1));
}

static uint8_t after_each_root(struct row row, int index)
{
    if (index < row.size)
        return at_first(index, index);
    if (index == 2 * row.size)
        return at_first(behind(row, 1), behind(row, 1));
    return index == row.size + row.rank ? sum_at_first(row, index) : at_first(row.rank, index);
}

static void overlap_of_unused_buffers_is_none(struct driver *driver)
{
    run_rows(driver, call_each_root, after_each_root);
}

static void expect_refusal(ncclResult_t result, const char *pattern)
{
    const char *message = ncclGetLastError(NULL);

    if (result != ncclInvalidArgument || fnmatch(pattern, message, 0) != 0)
        report_wrong("got result %d and \"%s\", not \"%s\"", (int)result, message, pattern);
}

static void attempt_overlapping_calls(struct row row)
{
    char *first = row.base, *last = block(row, row.size - 1) + 1;
    ncclRedOp_t op = ncclSum;

    expect_refusal(ncclAllReduce(first, first + 1, 2, ncclUint8, op, row.comm, row.stream),
                   "*AllReduce: the send buffer (2 bytes at *) overlaps *sendbuff == recvbuff");
    expect_refusal(ncclAllGather(last, first, row.bytes, ncclUint8, row.comm, row.stream),
                   "*AllGather: *overlaps*");
    expect_refusal(ncclReduceScatter(first, last, row.bytes, ncclUint8, op, row.comm, row.stream),
                   "*ReduceScatter: *overlaps*");
    expect_refusal(ncclAlltoAll(last, first, row.bytes, ncclUint8, row.comm, row.stream),
                   "*AlltoAll: *overlaps*");
    expect_refusal(ncclGather(last, first, row.bytes, ncclUint8, 0, row.comm, row.stream),
                   "*Gather: *overlaps*");
    expect_refusal(ncclScatter(first, last, row.bytes, ncclUint8, 0, row.comm, row.stream),
                   "*Scatter: *overlaps*");
    NCCL(ncclRedOpCreatePreMulSum(&op, first + 1, ncclUint8, ncclScalarDevice, row.comm));
    expect_refusal(ncclAllReduce(first, first, 2, ncclUint8, op, row.comm, row.stream),
                   "*scalar at * lies in the receive buffer");
    NCCL(ncclRedOpDestroy(op, row.comm));
}

static void attempt_overlapping_groups(struct row row)
{
    struct row shifted = row, large = row;

    shifted.base++;
    large.bytes = 100 * MIB;
    NCCL(ncclGroupStart());
    send_to(row, 0, 1);
    receive_from(shifted, 0, 1);
    expect_refusal(ncclGroupEnd(), "*call 1, Send(16 x uint8, peer 1), reads 16 bytes at *, and "
                                   "rank 0's call 2, Recv(16 x uint8, peer 1), writes *whole*");
    NCCL(ncclGroupStart());
    send_to(row, 0, 0);
    receive_from(shifted, 0, 0);
    expect_refusal(ncclGroupEnd(), "*call 1, Send*call 2, Recv*whole*");
    NCCL(ncclGroupStart());
    all_reduce(row, 0, 1);
    receive_from(row, 0, 1);
    expect_refusal(ncclGroupEnd(), "*call 1, AllReduce*reads*call 2, Recv*beside collectives*");
    NCCL(ncclGroupStart());
    send_to(large, 1, 1);
    send_to(large, 0, 1);
    receive_from(large, 0, 1);
    receive_from(large, 1, 1);
    expect_refusal(ncclGroupEnd(), "*call 2, Send*call 3, Recv*behind more sends*");
    NCCL(ncclGroupStart());
    receive_from(large, 0, 1);
    receive_from(large, 0, row.size - 1);
    send_to(large, 0, 1);
    expect_refusal(ncclGroupEnd(), "*buffers overlap in a group*");
}

/* Only rank 0 calls, which shows that nothing is launched. */
static void overlap_is_refused(struct driver *driver)
{
    struct team alone;

    driver_add_streams(driver, 2);
    team_open(driver, &alone, 0, 1);
    if (driver_has(driver, 0)) {
        struct row row = row_of(driver, driver->ranks, 0, 16), own = row;

        own.size = 1;
        own.comm = alone.comms[0];
        own.stream = driver->ranks->streams[1];
        attempt_overlapping_calls(row);
        attempt_overlapping_calls(own);
        attempt_overlapping_groups(row);
        NCCL(ncclGroupStart());
        all_reduce(row, 0, 1);
        all_reduce(own, 1, 2);
        /* Were it counted, the next AlltoAll would differ from the peers'. */
        NCCL(ncclAlltoAll(NULL, NULL, 0, ncclUint8, row.comm, row.stream));
        expect_refusal(ncclGroupEnd(), "*AllReduce*AllReduce*different ranks or communicators*");
    }
    batch_add(driver, varied(driver, NULL, ALL_TO_ALL, SMALL));
    exercise(driver, &alone);
    team_close(driver, &alone);
    exercise(driver, NULL);
}

/* A check of every pair would outlast the watchdog. */
static void overlap_is_found_among_a_million_calls(struct driver *driver)
{
    const int calls = 1 << 20;

    if (driver_has(driver, 0)) {
        struct row row = row_of(driver, driver->ranks, 0, 2);

        NCCL(ncclGroupStart());
        for (int i = 1; i < calls; i++)
            EXPECT(ncclRecv(block(row, i * 1021 % calls), 2, ncclUint8, 1, row.comm, NULL) == 0);
        row.base++;
        send_to(row, 0, 1);
        expect_refusal(ncclGroupEnd(), "*Recv*call 1048576, Send*");
    }
    exercise(driver, NULL);
}

static void call_shifted_ring(struct row row)
{
    send_to(row, 0, behind(row, row.size - 1));
    row.base++;
    receive_from(row, 0, behind(row, 1));
}

static void overlap_runs_if_not_checked(struct driver *driver)
{
    driver_set(driver, "WEFT_CHECK_OVERLAP", "0");
    run_rows(driver, call_shifted_ring, NULL);
    driver_set(driver, "WEFT_CHECK_OVERLAP", "1");
    exercise(driver, NULL);
}

#define CHAINS 6
#define CHAIN_CALLS 250

/*
 * Each call reads the output of the one before, and so is a kernel of its own. Together they are
 * more than a GPU's queue holds, and all of one rank's are listed before any of the next's.
 */
static void overlap_in_more_launches_than_a_queue_holds(struct driver *driver)
{
    const size_t chain_bytes = (CHAIN_CALLS + 1) * sizeof(int32_t);
    struct team *teams = allocate_zeroed(CHAINS, sizeof *teams);

    for (int chain = 0; chain < CHAINS; chain++)
        team_open(driver, &teams[chain], 0, driver->world_size);
    FOR_EACH_RANK (rank, driver)
        arena_repeat(rank, MIRROR_BYTES, CHAINS * chain_bytes, &rank->index, sizeof rank->index);
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver)
        for (int chain = 0; chain < CHAINS; chain++) {
            int32_t *at = (int32_t *)(rank->arena.base + MIRROR_BYTES + chain * chain_bytes);

            for (int i = 0; i < CHAIN_CALLS; i++)
                NCCL(ncclAllReduce(at + i, at + i + 1, 1, ncclInt32, ncclSum,
                                   team_comm(&teams[chain], rank), rank->streams[0]));
        }
    NCCL(ncclGroupEnd());
    FOR_EACH_RANK (rank, driver) {
        const uint32_t *got =
            (const uint32_t *)arena_view(rank, MIRROR_BYTES, CHAINS * chain_bytes);
        uint32_t size = (uint32_t)driver->world_size, wanted = size * (size - 1) / 2;
        int wrong = 0;

        for (int i = 1; i <= CHAIN_CALLS; i++, wanted *= size)
            for (int chain = 0; chain < CHAINS; chain++)
                wrong += got[chain * (CHAIN_CALLS + 1) + i] != wanted;
        EXPECT(wrong == 0);
    }
    for (int chain = 0; chain < CHAINS; chain++)
        team_close(driver, &teams[chain]);
    free(teams);
}

/* With an even number of ranks, the sums would soon be 0. */
static bool has_a_thread_with_three_ranks(const struct world *world)
{
    return world_drivers(world) == 1 && world_ranks(world) == 3;
}

static bool has_a_thread_on_host_memory(const struct world *world)
{
    return !world->gpu && world_drivers(world) == 1;
}

const struct test_case overlap_cases[] = {
    CASE(overlap_all_to_all_in_place, BASIC | POOL, NULL),
    CASE(overlap_rings_in_place, BASIC | POOL, NULL),
    CASE(overlap_of_collectives_keeps_their_order, BASIC, NULL),
    CASE(overlap_of_sends_and_receives, BASIC, NULL),
    CASE(overlap_of_unused_buffers_is_none, BASIC, NULL),
    CASE(overlap_is_refused, BASIC, NULL),
    CASE(overlap_is_found_among_a_million_calls, THOROUGH, has_a_thread_on_host_memory),
    CASE(overlap_in_more_launches_than_a_queue_holds, BASIC, has_a_thread_with_three_ranks),
    CASE(overlap_runs_if_not_checked, THOROUGH, NULL),
    {0},
};
