#include "family.h"

#include <string.h>
#include <unistd.h>

void expect_result(ncclResult_t result, ncclResult_t wanted, const char *words, const char *call)
{
    const char *message = ncclGetLastError(NULL);

    if (result != wanted || !strstr(message, words))
        report_wrong("%s gave %d and \"%s\", not %d and \"%s\"", call, (int)result, message,
                     (int)wanted, words);
}

ncclResult_t end_with(const struct driver *driver, ncclResult_t result)
{
    return driver->rank_count > 1 ? ncclGroupEnd() : result;
}

static int place_among(const int *members, int count, const struct rank *rank)
{
    while (count-- > 0 && members[count] != rank->index)
        continue;
    return count;
}

static void expect_gathered(const struct rank *rank, ncclComm_t comm, const int *members, int count)
{
    int size = -1, place = -1, device = -2;

    NCCL(ncclCommCount(comm, &size));
    NCCL(ncclCommUserRank(comm, &place));
    NCCL(ncclCommCuDevice(comm, &device));
    EXPECT(size == count && place == place_among(members, count, rank) && device == rank->device);
    arena_download(rank, rank->streams[0]);
    size_t bytes = (size_t)count * sizeof *members;
    EXPECT(memcmp(arena_view(rank, sizeof(int), bytes), members, bytes) == 0);
}

void expect_members(struct driver *driver, const ncclComm_t *comms, const int *members, int count)
{
    size_t bytes = (size_t)(count + 1) * sizeof(int);

    FOR_EACH_RANK (rank, driver) {
        if (place_among(members, count, rank) < 0)
            continue;
        arena_set(rank, arena_take(rank, bytes), bytes, 0xff);
        arena_repeat(rank, 0, sizeof(int), &rank->index, sizeof(int));
        arena_upload(rank);
    }
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        if (place_among(members, count, rank) >= 0)
            NCCL(ncclAllGather(rank->arena.base, rank->arena.base + sizeof(int), 1, ncclInt32,
                               comms[rank->index], rank->streams[0]));
    driver_group_end(driver);
    FOR_EACH_RANK (rank, driver)
        if (place_among(members, count, rank) >= 0)
            expect_gathered(rank, comms[rank->index], members, count);
    batch_clear(driver);
}

void expect_range(struct driver *driver, const ncclComm_t *comms, int first, int end)
{
    int members[MAX_RANKS];

    for (int i = first; i < end; i++)
        members[i - first] = i;
    expect_members(driver, comms, members, end - first);
}

void destroy_all(struct driver *driver, ncclComm_t *comms)
{
    FOR_EACH_RANK (rank, driver) {
        NCCL(ncclCommDestroy(comms[rank->index]));
        comms[rank->index] = NULL;
    }
}

struct rescue {
    struct driver *driver;
    const struct team *team;
    void (*release)(struct driver *, const struct team *);
};

static void *release_after_a_while(void *argument)
{
    const struct rescue *rescue = argument;

    /* A line of its own, since the driver goes on writing to its. */
    board_join(MAX_RANKS - 1 - rescue->driver->index);
    usleep(STUCK_MICROSECONDS);
    board->signal = true;
    rescue->release(rescue->driver, rescue->team);
    return NULL;
}

/* Returns the first error, if any. */
static ncclResult_t call_without_last_rank(struct driver *driver, const struct team *team,
                                           bool receive)
{
    ncclResult_t result = ncclSuccess;
    int last = team->size - 1;

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        void *buffer = rank->arena.base;
        ncclComm_t comm = team_comm(team, rank);
        if (rank->index == last || result != ncclSuccess)
            continue;
        result = receive ? ncclRecv(buffer, LARGE, ncclInt8, last, comm, rank->streams[0])
                         : ncclAllReduce(buffer, buffer, SMALL, ncclInt8, ncclSum, comm,
                                         rank->streams[0]);
    }
    return end_with(driver, result);
}

void release_stuck_call(struct driver *driver, const struct team *team, bool receive,
                        void (*release)(struct driver *, const struct team *))
{
    struct rescue rescue = {driver, team, release};
    int last = team->size - 1;
    pthread_t thread;

    board->signal = false;
    board_meet();
    report_doing("in a call that cannot finish, waiting to be released");
    start_thread(&thread, release_after_a_while, &rescue);
    ncclResult_t result = call_without_last_rank(driver, team, receive);
    FOR_EACH_RANK (rank, driver)
        rank_wait(rank, rank->streams[0]);
    if (driver->ranks->index != last)
        EXPECT(board->signal && (gpu.count || result != ncclSuccess));
    pthread_join(thread, NULL);
    board_meet();
}

void abort_each(struct driver *driver, const struct team *team)
{
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommAbort(team_comm(team, rank)));
}

void abort_in_a_group(struct driver *driver, const struct team *team)
{
    NCCL(ncclGroupStart());
    abort_each(driver, team);
    NCCL(ncclGroupEnd());
}

bool can_lose_a_process(const struct world *world)
{
    return world->processes == 4 && world_ranks(world) == 4 &&
           (!world->hosts || world->topics & MANY_COMMS);
}

bool can_lose_a_host_process(const struct world *world)
{
    return !world->gpu && can_lose_a_process(world);
}
