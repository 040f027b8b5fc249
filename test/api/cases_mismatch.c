/* Ranks whose calls differ. */
#include "trouble.h"

#include <unistd.h>

#define ODD_RANK 1
#define FILLER 0x5a

struct variant {
    call_kind kind;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root;
    const char *text;
};

static ncclResult_t make(const struct victim *victim, const struct variant *call)
{
    char *in = victim->buffer, *out = in + 8 * MIB;

    report_doing("in %s", call->text);
    switch (call->kind) {
    case REDUCE:
        return ncclReduce(in, out, call->count, call->type, call->op, call->root, victim->comm,
                          victim->stream);
    case BROADCAST:
        return ncclBroadcast(in, out, call->count, call->type, call->root, victim->comm,
                             victim->stream);
    case ALL_GATHER:
        return ncclAllGather(in, out, call->count, call->type, victim->comm, victim->stream);
    case ALL_TO_ALL:
        return ncclAlltoAll(in, out, call->count, call->type, victim->comm, victim->stream);
    default:
        return ncclAllReduce(in, out, call->count, call->type, call->op, victim->comm,
                             victim->stream);
    }
}

static void expect_mismatch(const struct victim *victim, ncclResult_t result, int number,
                            const char *odd, const char *usual)
{
    const char *hosts = victim->driver->world->hosts ? "rank 1 is on host a," : "all are on host";

    expect_failure(victim, result, ncclInvalidUsage,
                   "*: call %d differs across ranks: rank 1 called %s, ranks 0,2* called %s*; %s *",
                   number, odd, usual, hosts);
}

/* After one good call. In a rooted call, some ranks need nothing from the odd one, and finish. */
static void differ(struct driver *driver, struct variant odd, struct variant usual)
{
    struct victim victim;

    victim_open(driver, &victim);
    NCCL(victim_sum(&victim, 1));
    rank_wait(driver->ranks, victim.stream);
    board_meet();
    ncclResult_t result = make(&victim, victim.rank == ODD_RANK ? &odd : &usual);
    expect_mismatch(&victim, result, 2, odd.text, usual.text);
    if (usual.kind == REDUCE && victim.rank != usual.root)
        NCCL(ncclCommAbort(victim.comm));
    else
        abort_unfinished(&victim, result);
    rank_wait(driver->ranks, victim.stream);
}

static const struct variant small_sum = {ALL_REDUCE, 256, ncclFloat32,
                                         ncclSum,    0,   "AllReduce(256 x float32, sum)"};

static void mismatch_in_count(struct driver *driver)
{
    differ(driver,
           (struct variant){ALL_REDUCE, 409598, ncclFloat32, ncclSum, 0,
                            "AllReduce(409598 x float32, sum)"},
           (struct variant){ALL_REDUCE, 409600, ncclFloat32, ncclSum, 0,
                            "AllReduce(409600 x float32, sum)"});
    exercise(driver, NULL);
}

/* The last two pairs differ by 512 KiB, so their marks differ only in their high parts. */
static void mismatch_in_count_by_a_power_of_two(struct driver *driver)
{
    differ(driver,
           (struct variant){ALL_REDUCE, 524288, ncclFloat32, ncclSum, 0,
                            "AllReduce(524288 x float32, sum)"},
           (struct variant){ALL_REDUCE, 1, ncclFloat32, ncclSum, 0, "AllReduce(1 x float32, sum)"});
    differ(driver,
           (struct variant){ALL_REDUCE, 1179648, ncclFloat32, ncclSum, 0,
                            "AllReduce(1179648 x float32, sum)"},
           (struct variant){ALL_REDUCE, 1048576, ncclFloat32, ncclSum, 0,
                            "AllReduce(1048576 x float32, sum)"});
    differ(driver,
           (struct variant){ALL_TO_ALL, 524304, ncclInt8, ncclSum, 0, "AlltoAll(524304 x int8)"},
           (struct variant){ALL_TO_ALL, 16, ncclInt8, ncclSum, 0, "AlltoAll(16 x int8)"});
}

/* The odd rank's next call is just like the one in which the others wait. */
static void differ_by_an_empty_call(struct driver *driver, struct variant empty,
                                    struct variant usual)
{
    struct victim victim;

    victim_open(driver, &victim);
    if (victim.rank == ODD_RANK)
        NCCL(make(&victim, &empty));
    board_meet();
    ncclResult_t result = make(&victim, &usual);
    expect_mismatch(&victim, result, 1, empty.text, usual.text);
    abort_unfinished(&victim, result);
}

static void mismatch_of_an_empty_call(struct driver *driver)
{
    struct variant no_sum = {ALL_REDUCE, 0, ncclFloat32, ncclSum, 0, "AllReduce(0 x float32, sum)"};
    struct variant no_blocks = {ALL_TO_ALL, 0, ncclInt8, ncclSum, 0, "AlltoAll(0 x int8)"};
    struct variant blocks = {ALL_TO_ALL, 20, ncclInt8, ncclSum, 0, "AlltoAll(20 x int8)"};

    differ_by_an_empty_call(driver, no_sum, small_sum);
    differ_by_an_empty_call(driver, no_blocks, blocks);
    differ_by_an_empty_call(driver, no_sum, blocks);
}

/* A call's number must be compared whole, also between hosts, where an AlltoAll runs as sends. */
static void mismatch_of_128_empty_calls(struct driver *driver)
{
    struct variant empty = {ALL_TO_ALL, 0, ncclInt8, ncclSum, 0, "AlltoAll(0 x int8)"};
    struct variant blocks = {ALL_TO_ALL, 20, ncclInt8, ncclSum, 0, "AlltoAll(20 x int8)"};
    struct victim victim;

    victim_open(driver, &victim);
    for (int i = 0; victim.rank == ODD_RANK && i < 128; i++)
        NCCL(make(&victim, &empty));
    board_meet();
    ncclResult_t result = make(&victim, &blocks);
    expect_mismatch(&victim, result, 1, empty.text, blocks.text);
    abort_unfinished(&victim, result);
}

static void mismatch_in_type(struct driver *driver)
{
    differ(
        driver,
        (struct variant){ALL_REDUCE, 8, ncclFloat16, ncclSum, 0, "AllReduce(8 x float16, sum)"},
        (struct variant){ALL_REDUCE, 8, ncclBfloat16, ncclSum, 0, "AllReduce(8 x bfloat16, sum)"});
}

static void mismatch_in_op(struct driver *driver)
{
    differ(
        driver,
        (struct variant){ALL_REDUCE, 256, ncclFloat32, ncclMax, 0, "AllReduce(256 x float32, max)"},
        small_sum);
}

static void mismatch_in_root(struct driver *driver)
{
    differ(driver,
           (struct variant){REDUCE, 9, ncclInt32, ncclSum, 2, "Reduce(9 x int32, sum, root 2)"},
           (struct variant){REDUCE, 9, ncclInt32, ncclSum, 0, "Reduce(9 x int32, sum, root 0)"});
}

/* The two do not even use the same channel. */
static void mismatch_in_collective(struct driver *driver)
{
    differ(driver,
           (struct variant){ALL_GATHER, 300000, ncclInt8, ncclSum, 0, "AllGather(300000 x int8)"},
           small_sum);
}

static void mismatch_in_all_to_all(struct driver *driver)
{
    differ(driver, (struct variant){ALL_TO_ALL, 10, ncclInt8, ncclSum, 0, "AlltoAll(10 x int8)"},
           (struct variant){ALL_TO_ALL, 20, ncclInt8, ncclSum, 0, "AlltoAll(20 x int8)"});
}

/* On a GPU the group's calls run side by side, so later ones may finish first. */
static void mismatch_within_a_group(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    struct victim part = victim;
    NCCL(ncclGroupStart());
    for (int number = 1; number <= 100; number++, part.buffer += KIB)
        NCCL(victim_sum(&part, number == 3 && victim.rank == ODD_RANK ? 255 : 256));
    ncclResult_t result = ncclGroupEnd();
    expect_mismatch(&victim, result, 3, "AllReduce(255 x float32, sum)", small_sum.text);
    abort_unfinished(&victim, result);
}

/* Its size would change how the calls before it are cut. */
static void mismatch_late_in_a_group_that_would_run_in_parallel(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    struct victim part = victim;
    NCCL(ncclGroupStart());
    for (int number = 1; number <= 8; number++, part.buffer += 128 * KIB)
        NCCL(victim_sum(&part, number == 8 && victim.rank == ODD_RANK ? 131072 : 16384));
    ncclResult_t result = ncclGroupEnd();
    expect_mismatch(&victim, result, 8, "AllReduce(131072 x float32, sum)",
                    "AllReduce(16384 x float32, sum)");
    abort_unfinished(&victim, result);
}

static const struct variant from_1 = {BROADCAST, 8, ncclInt8,
                                      ncclSum,   1, "Broadcast(8 x int8, root 1)"};
static const struct variant from_0 = {BROADCAST, 8, ncclInt8,
                                      ncclSum,   0, "Broadcast(8 x int8, root 0)"};

/* On one host nobody waits. With `leaves`, the odd rank has gone before the others call. */
static void two_roots(struct driver *driver, bool leaves)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    victim_open(driver, &victim);
    if (victim.rank == ODD_RANK)
        result = make(&victim, &from_1);
    if (leaves && victim.rank == ODD_RANK)
        NCCL(ncclCommDestroy(victim.comm));
    if (leaves)
        board_meet();
    if (leaves && victim.rank == ODD_RANK)
        return;
    if (victim.rank != ODD_RANK)
        result = make(&victim, &from_0);
    expect_mismatch(&victim, result, 1, from_1.text, from_0.text);
    NCCL(ncclCommAbort(victim.comm));
    rank_wait(driver->ranks, victim.stream);
}

static void mismatch_of_two_roots(struct driver *driver)
{
    two_roots(driver, false);
}

/* The odd rank's extra call needs no answer, so its next one comes to those that wait in their
 * first. */
static void mismatch_of_an_extra_broadcast_before_an_all_to_all(struct driver *driver)
{
    struct variant blocks = {ALL_TO_ALL, 20, ncclInt8, ncclSum, 0, "AlltoAll(20 x int8)"};
    struct victim victim;

    victim_open(driver, &victim);
    ncclResult_t result = victim.rank == ODD_RANK ? make(&victim, &from_1) : ncclSuccess;
    if (result == ncclSuccess)
        result = make(&victim, &blocks);
    expect_mismatch(&victim, result, 1, from_1.text, blocks.text);
    abort_unfinished(&victim, result);
}

static void mismatch_of_a_root_that_has_left(struct driver *driver)
{
    two_roots(driver, true);
}

/* Every rank is its own root, so none waits, and all leave at once. */
static void leave_after_own_broadcast(struct driver *driver, bool finalizes)
{
    struct variant own = from_0;
    struct victim victim;

    victim_open(driver, &victim);
    own.root = victim.rank;
    ncclResult_t result = make(&victim, &own);
    result = result == ncclSuccess ? state_of(victim.comm) : result;
    ncclResult_t finalized = finalizes ? ncclCommFinalize(victim.comm) : ncclSuccess;
    ncclResult_t destroyed = ncclCommDestroy(victim.comm);
    if (result == ncclInvalidUsage || (finalizes ? finalized : destroyed) == ncclInvalidUsage)
        board->signal = true;
    board_meet();
    EXPECT(board->signal);
    EXPECT(count_lines(&victim, "weft: rank *: call 1 differs across ranks: *Broadcast*") > 0);
    board_meet();
    board->signal = false;
    rank_wait(driver->ranks, victim.stream);
}

static void mismatch_of_roots_that_leave_at_once(struct driver *driver)
{
    leave_after_own_broadcast(driver, true);
    leave_after_own_broadcast(driver, false);
}

/* The slices that the two roots leave unread are not in the way of a large call. */
static void mismatch_of_two_roots_stops_the_next_call(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    ncclResult_t result = make(&victim, victim.rank == ODD_RANK ? &from_1 : &from_0);
    if (result == ncclSuccess)
        result = victim_sum(&victim, MEDIUM);
    expect_mismatch(&victim, result, 1, from_1.text, from_0.text);
    abort_unfinished(&victim, result);
}

static void mismatch_in_a_replay(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    CUgraphExec executable = victim_capture_sum(&victim, 100);
    CU(cuGraphLaunch(executable, victim.stream));
    rank_wait(driver->ranks, victim.stream);
    if (victim.rank == ODD_RANK)
        CU(cuGraphLaunch(executable, victim.stream));
    else
        NCCL(make(&victim, &small_sum));
    expect_mismatch(&victim, ncclSuccess, 2, "AllReduce(100 x float32, sum)", small_sum.text);
    abort_unfinished(&victim, ncclSuccess);
    CU(cuGraphExecDestroy(executable));
}

static void expect_untouched(struct rank *rank, size_t bytes)
{
    arena_download(rank, rank->streams[0]);
    const char *view = arena_view(rank, 0, bytes);

    for (size_t at = 0; at < bytes; at++)
        if (view[at] != FILLER)
            report_fatal("a receive that failed wrote byte %zu", at);
}

/* Rank 0 sends 1,024 bytes to the last rank. With `leaves`, it has gone before the receive. */
static void misfit(struct driver *driver, size_t received, bool leaves)
{
    struct rank *rank = driver->ranks;
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    victim_open(driver, &victim);
    arena_set(rank, arena_take(rank, 4 * KIB), 4 * KIB, victim.rank ? FILLER : 0);
    arena_upload(rank);
    if (victim.rank == 0)
        NCCL(ncclSend(victim.buffer, 256, ncclFloat32, victim.last, victim.comm, victim.stream));
    if (leaves && victim.rank == 0)
        NCCL(ncclCommDestroy(victim.comm));
    board_meet();
    if (victim.rank == victim.last)
        result = ncclRecv(victim.buffer + KIB, received, ncclUint8, 0, victim.comm, victim.stream);
    if (!leaves || victim.rank != 0)
        expect_failure(&victim, result, ncclInvalidUsage,
                       "*rank 0 (host *) called Send(256 x float32, peer %d), "
                       "rank %d (host *) called Recv(%zu x uint8, peer 0)*",
                       victim.last, victim.last, received);
    if (victim.rank == victim.last) {
        abort_unfinished(&victim, result);
        expect_untouched(rank, 4 * KIB);
    } else if (!leaves || victim.rank != 0) {
        NCCL(ncclCommAbort(victim.comm));
    }
    rank_wait(rank, victim.stream);
    batch_clear(driver);
}

static void mismatch_of_a_short_receive(struct driver *driver)
{
    misfit(driver, 512, false);
}

static void mismatch_of_a_receive_that_is_512_kib_longer(struct driver *driver)
{
    misfit(driver, 1024 + 512 * KIB, false);
}

static void mismatch_of_a_long_receive_from_a_rank_that_has_left(struct driver *driver)
{
    misfit(driver, 2048, true);
}

/* One rank is late, so that the others compare their journals with its. */
static void copies_may_differ_in_type(struct driver *driver)
{
    struct victim victim;
    struct variant bytes = {ALL_GATHER, 64, ncclInt8, ncclSum, 0, "an all-gather of bytes"};
    struct variant floats = {ALL_GATHER, 16, ncclFloat32, ncclSum, 0, "an all-gather of floats"};

    victim_open(driver, &victim);
    NCCL(make(&victim, victim.rank == ODD_RANK ? &floats : &bytes));
    if (victim.rank == ODD_RANK) {
        NCCL(ncclSend(victim.buffer, 16, ncclFloat32, 0, victim.comm, victim.stream));
        usleep(600000);
    }
    if (victim.rank == 0)
        NCCL(ncclRecv(victim.buffer, 64, ncclInt8, ODD_RANK, victim.comm, victim.stream));
    NCCL(victim_sum(&victim, 1));
    rank_wait(driver->ranks, victim.stream);
    expect_health(&victim);
    team_close(driver, &victim.team);
}

/* The news must get past a run of ranks that have gone, the first among them. */
static void mismatch_is_told_across_a_gap(struct driver *driver)
{
    struct victim victim;
    ncclResult_t result = ncclSuccess;

    victim_open(driver, &victim);
    bool stays = victim.rank == ODD_RANK || victim.rank >= victim.last - 1;
    if (!stays)
        NCCL(ncclCommDestroy(victim.comm));
    board_meet();
    if (victim.rank == victim.last)
        NCCL(ncclSend(victim.buffer, 2, ncclInt8, ODD_RANK, victim.comm, victim.stream));
    if (victim.rank == ODD_RANK)
        result = ncclRecv(victim.buffer, 1, ncclInt8, victim.last, victim.comm, victim.stream);
    if (!stays)
        return;
    expect_failure(&victim, result, ncclInvalidUsage, "*a send and its receive differ*");
    NCCL(ncclCommAbort(victim.comm));
}

const struct test_case mismatch_cases[] = {
    CASE(mismatch_in_count, TROUBLE | SIBLING_TROUBLE | CROWD, NULL),
    CASE(mismatch_in_count_by_a_power_of_two, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_of_an_empty_call, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_of_128_empty_calls, TROUBLE, NULL),
    CASE(mismatch_of_roots_that_leave_at_once, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_in_type, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_in_op, MORE_TROUBLE, NULL),
    CASE(mismatch_in_root, MORE_TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_in_collective, TROUBLE, NULL),
    CASE(mismatch_in_all_to_all, MORE_TROUBLE, NULL),
    CASE(mismatch_within_a_group, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_late_in_a_group_that_would_run_in_parallel, TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_of_two_roots, MORE_TROUBLE | SIBLING_TROUBLE, NULL),
    CASE(mismatch_of_two_roots_stops_the_next_call, TROUBLE | SIBLING_TROUBLE, world_has_one_host),
    CASE(mismatch_of_an_extra_broadcast_before_an_all_to_all, TROUBLE, NULL),
    CASE(mismatch_of_a_root_that_has_left, MORE_TROUBLE, world_has_one_host),
    CASE(mismatch_in_a_replay, TROUBLE, world_on_gpu),
    CASE(mismatch_of_a_receive_that_is_512_kib_longer, TROUBLE, NULL),
    CASE(mismatch_of_a_short_receive, TROUBLE, NULL),
    CASE(mismatch_of_a_long_receive_from_a_rank_that_has_left, MORE_TROUBLE, NULL),
    CASE(copies_may_differ_in_type, MORE_TROUBLE, NULL),
    CASE(mismatch_is_told_across_a_gap, CROWD, NULL),
    {0},
};
