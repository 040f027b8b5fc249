#include "outage_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORDS_MAX (64 << 10) /* in one rank's block */
#define BUFFER_BYTES ((size_t)OUTAGE_RANKS_MAX * WORDS_MAX * sizeof(uint32_t))
#define PAUSE_MS 1000

enum call { ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL, WINDOW, CALLS };

static struct {
    struct outage_job *job;
    int rank, nranks;
    ncclComm_t comm;
    uint32_t *input, *output;
    uint32_t calls;
} own;

static void check(ncclResult_t result)
{
    if (result == ncclSuccess)
        return;
    fprintf(stderr, "rank %d: call %u failed: %s\n", own.rank, own.calls, ncclGetLastError(NULL));
    _exit(EXIT_FAILURE);
}

/* Differs in each call, so that a slice of an earlier one shows. */
static uint32_t word_of(int rank, size_t index)
{
    return ((uint32_t)index + 1) * (2654435761U + 2 * own.calls) + (uint32_t)rank * 40503;
}

static uint32_t expected_word(enum call call, size_t count, int root, size_t index)
{
    uint32_t sum = 0;

    if (call == BROADCAST)
        return word_of(root, index);
    if (call != ALL_REDUCE)
        return word_of((int)(index / count),
                       index % count + (call == ALL_TO_ALL ? (size_t)own.rank * count : 0));
    for (int rank = 0; rank < own.nranks; rank++)
        sum += word_of(rank, index);
    return sum;
}

static void exchange_with_all(size_t count)
{
    check(ncclGroupStart());
    for (int peer = 0; peer < own.nranks; peer++) {
        check(ncclSend(own.input + peer * count, count, ncclUint32, peer, own.comm, NULL));
        check(ncclRecv(own.output + peer * count, count, ncclUint32, peer, own.comm, NULL));
    }
    check(ncclGroupEnd());
}

/* These are collectives of the control connections. */
static void register_a_window(void)
{
    ncclWindow_t window = NULL;

    check(ncclCommWindowRegister(own.comm, own.output, BUFFER_BYTES, &window, NCCL_WIN_DEFAULT));
    check(ncclCommWindowDeregister(own.comm, window));
}

static void make_call(enum call call, uint64_t *random)
{
    size_t count = 1 + outage_draw(random, WORDS_MAX >> 4 * outage_draw(random, 4));
    int root = (int)outage_draw(random, (uint32_t)own.nranks);
    size_t blocks = call == ALL_GATHER || call == ALL_TO_ALL ? (size_t)own.nranks : call != WINDOW;

    own.calls++;
    for (size_t i = 0; i < blocks * count; i++)
        own.input[i] = word_of(own.rank, i);
    if (call == ALL_REDUCE)
        check(ncclAllReduce(own.input, own.output, count, ncclUint32, ncclSum, own.comm, NULL));
    else if (call == ALL_GATHER)
        check(ncclAllGather(own.input, own.output, count, ncclUint32, own.comm, NULL));
    else if (call == BROADCAST)
        check(ncclBroadcast(own.input, own.output, count, ncclUint32, root, own.comm, NULL));
    else if (call == ALL_TO_ALL)
        exchange_with_all(count);
    else
        register_a_window();
    for (size_t i = 0; i < blocks * count; i++) {
        if (own.output[i] == expected_word(call, count, root, i))
            continue;
        fprintf(stderr, "rank %d: WRONG RESULT at word %zu of call %u, of kind %d and count %zu\n",
                own.rank, i, own.calls, call, count);
        _exit(EXIT_FAILURE);
    }
}

/* Splits the last rank off, and takes it in again. */
static ncclComm_t split_and_grow(void)
{
    int last = own.nranks - 1;
    ncclComm_t smaller = NULL, grown = NULL;
    ncclUniqueId id;

    check(ncclCommSplit(own.comm, own.rank == last ? NCCL_SPLIT_NOCOLOR : 0, 0, &smaller, NULL));
    if (own.rank == 0)
        check(ncclCommGetUniqueId(smaller, &id));
    check(ncclBroadcast(&id, &id, sizeof id, ncclUint8, 0, own.comm, NULL));
    check(ncclCommGrow(smaller, own.nranks, own.rank == 0 || !smaller ? &id : NULL,
                       smaller ? -1 : last, &grown, NULL));
    if (smaller)
        check(ncclCommDestroy(smaller));
    return grown;
}

/* Makes another communicator of all ranks, and uses each of its links. */
static void regroup(uint64_t *random)
{
    ncclComm_t first = own.comm, made = NULL;

    if (outage_draw(random, 2))
        made = split_and_grow();
    else
        check(ncclCommSplit(first, 0, 0, &made, NULL));
    own.comm = made;
    make_call(ALL_TO_ALL, random);
    check(ncclCommDestroy(made));
    own.comm = first;
}

/* An interface that is down when a process first looks is not used, so a held rank looks early. */
static void await_release(void)
{
    ncclUniqueId unused;

    check(ncclGetUniqueId(&unused));
    own.job->waiting++;
    while (own.job->holds_last_rank)
        usleep(5000);
}

static void join(void)
{
    struct outage_job *job = own.job;
    void *handle = NULL;

    if (own.rank == 0) {
        check(ncclGetUniqueId(&job->id));
        job->has_id = true;
    }
    while (!job->has_id)
        usleep(5000);
    if (own.rank == own.nranks - 1 && job->holds_last_rank)
        await_release();
    else
        job->waiting++;
    check(ncclCommInitRank(&own.comm, own.nranks, job->id, own.rank));
    check(ncclMemAlloc((void **)&own.input, BUFFER_BYTES));
    check(ncclMemAlloc((void **)&own.output, BUFFER_BYTES));
    if (job->seed / 2 % 2) {
        check(ncclCommRegister(own.comm, own.input, BUFFER_BYTES, &handle));
        check(ncclCommRegister(own.comm, own.output, BUFFER_BYTES, &handle));
    }
    job->initialised++;
}

/* Every round uses every link. A rank leaves right after its last call, as programs do. */
void outage_play(struct outage_job *job, int rank)
{
    uint64_t random = job->seed;
    enum { ENDS, REGROUPS, WISHES };
    int wishes[WISHES] = {0};

    own.job = job;
    own.rank = rank;
    own.nranks = job->nranks;
    join();
    while (!wishes[ENDS]) {
        for (int ms = 0; ms < PAUSE_MS && !job->is_busy && !job->must_end; ms += 50)
            usleep(50000);
        wishes[ENDS] = job->must_end;
        wishes[REGROUPS] = job->regroups;
        check(ncclAllReduce(wishes, wishes, WISHES, ncclInt32, ncclMax, own.comm, NULL));
        if (wishes[REGROUPS])
            regroup(&random);
        make_call(ALL_TO_ALL, &random);
        make_call(outage_draw(&random, CALLS), &random);
        job->rounds += rank == 0;
    }
    if ((job->seed / 4 + (uint64_t)rank) % 2)
        check(ncclCommDestroy(own.comm));
    exit(EXIT_SUCCESS);
}
