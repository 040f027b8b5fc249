/* Windows and the one-sided calls. */
#include "registered.h"
#include "trouble.h"
#include "windows.h"

#include <unistd.h>

static void window_puts_of_many_sizes(struct driver *driver)
{
    static const size_t sizes[] = {0, 1, SMALL, 32 * KIB + 1, MEDIUM};
    struct window window;

    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        open_window(driver, &window, &driver->everyone, kind);
        for (size_t i = 0; i < LENGTH(sizes); i++)
            all_to_all(driver, &window, (int)i, sizes[i]);
        exercise(driver, NULL);
        close_window(driver, &window);
    }
}

/* No rank waits until every rank's put has finished. */
static void window_puts_need_no_call_by_the_target(struct driver *driver)
{
    struct window window;

    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        open_window(driver, &window, &driver->everyone, kind);
        start_round(driver, &window, kind, WINDOW_BYTES);
        FOR_EACH_RANK (rank, driver)
            put(&window, rank, source_of(rank) + 1, ahead(driver, rank), 1, BIG);
        settle(driver);
        FOR_EACH_RANK (rank, driver) {
            wait_for(window.team, rank, behind(driver, rank), 1);
            expect_put(look(&window, rank, WINDOW_BYTES) + 1, BIG, behind(driver, rank), kind);
        }
        close_window(driver, &window);
    }
}

/* The target only looks at its window. Its wait comes afterwards, and must write nothing. */
static void window_puts_arrive_with_no_wait(struct driver *driver)
{
    struct window window;

    open_window(driver, &window, &driver->everyone, PRIVATE);
    start_round(driver, &window, 0, WINDOW_BYTES);
    FOR_EACH_RANK (rank, driver)
        put(&window, rank, source_of(rank) + 1, ahead(driver, rank), 1, BIG);
    settle(driver);
    report_doing("looking for the end of a put");
    FOR_EACH_RANK (rank, driver) {
        while (!has_landed(look(&window, rank, WINDOW_BYTES) + 1, BIG, behind(driver, rank), 0))
            usleep(2000);
        expect_put(look(&window, rank, WINDOW_BYTES) + 1, BIG, behind(driver, rank), 0);
    }
    start_round(driver, &window, 1, WINDOW_BYTES);
    FOR_EACH_RANK (rank, driver) {
        wait_for(window.team, rank, behind(driver, rank), 1);
        EXPECT(!has_landed(look(&window, rank, WINDOW_BYTES) + 1, BIG, behind(driver, rank), 0));
    }
    close_window(driver, &window);
}

/*
 * Before either rank waits, each puts more than may queue for a GPU. Every put takes its bytes from
 * another offset, and those of the last must stay.
 */
static void window_puts_flood_both_ranks(struct driver *driver)
{
    enum { PUTS = 32 };
    struct window window;

    open_window(driver, &window, &driver->everyone, PRIVATE);
    start_round(driver, &window, 0, WINDOW_BYTES);
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        for (int offset = PUTS; offset >= 1; offset--)
            put(&window, rank, source_of(rank) + offset, ahead(driver, rank), 1, BIG);
        wait_for(window.team, rank, behind(driver, rank), PUTS);
    }
    NCCL(ncclGroupEnd());
    FOR_EACH_RANK (rank, driver)
        expect_put(look(&window, rank, WINDOW_BYTES) + 1, BIG, behind(driver, rank), 0);
    close_window(driver, &window);
}

/* The first put is slow, since it goes through the proxy. Later ones must not be taken for it. */
static void window_signals_keep_order_across_paths(struct driver *driver)
{
    const struct team *team = &driver->everyone;
    struct window slow, quick;

    open_window(driver, &quick, team, SHAREABLE);
    open_window(driver, &slow, team, PRIVATE);
    start_round(driver, &quick, 0, KIB);
    start_round(driver, &slow, 0, WINDOW_BYTES);
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        put(&slow, rank, source_of(rank) + 1, ahead(driver, rank), 32, BIG);
        NCCL(ncclSignal(ahead(driver, rank), 0, 0, 0, team_comm(team, rank), rank->streams[0]));
        put(&quick, rank, source_of(rank) + 1, ahead(driver, rank), 1, 8);
        wait_for(team, rank, behind(driver, rank), 1);
    }
    NCCL(ncclGroupEnd());
    FOR_EACH_RANK (rank, driver) {
        expect_put(look(&slow, rank, WINDOW_BYTES) + 32, BIG, behind(driver, rank), 0);
        wait_for(team, rank, behind(driver, rank), 2);
        expect_put(look(&quick, rank, KIB) + 1, 8, behind(driver, rank), 0);
    }
    close_window(driver, &slow);
    close_window(driver, &quick);
}

/* Rank 0's bytes go round, each rank passing on what it has waited for. */
static void issue_round_trip(struct driver *driver, const struct window *window)
{
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        const char *from = rank->index ? window->bases[rank->index] : source_of(rank);

        if (rank->index > 0)
            wait_for(window->team, rank, behind(driver, rank), 1);
        put(window, rank, from + 1, ahead(driver, rank), 1, SMALL);
        if (rank->index == 0)
            wait_for(window->team, rank, behind(driver, rank), 1);
    }
    NCCL(ncclGroupEnd());
}

static void check_round_trip(struct driver *driver, const struct window *window, int round)
{
    FOR_EACH_RANK (rank, driver)
        expect_put(look(window, rank, SMALL + 2) + 1, SMALL, 0, round);
}

/* Counters start just below their wrap, and the window is registered in the group of the init. */
static void window_calls_keep_their_order_in_a_group(struct driver *driver)
{
    struct team team;
    struct window window = {.team = &team, .kind = PRIVATE};

    driver_set(driver, "WEFT_FIRST_EPOCH", "0xfffffffe");
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
    NCCL(ncclGroupStart());
    team_init(driver, &team, id);
    register_window(driver, &window);
    NCCL(ncclGroupEnd());
    driver_set(driver, "WEFT_FIRST_EPOCH", "");
    for (int round = 0; round < 4; round++) {
        start_round(driver, &window, round, SMALL + 2);
        issue_round_trip(driver, &window);
        check_round_trip(driver, &window, round);
    }
    settle(driver);
    team_close(driver, &team);
}

/* The sources are in a registered buffer, then in the window, and last in neither. */
static void window_puts_are_zero_copy_between_hosts(struct driver *driver)
{
    struct registered scene;
    struct window window;

    registered_open(driver, &scene);
    open_window(driver, &window, &scene.team, SHAREABLE);
    all_to_all(driver, &window, 0, 1);
    all_to_all(driver, &window, 1, 3 * MEDIUM);
    start_round(driver, &window, 2, SMALL + 2);
    issue_round_trip(driver, &window);
    check_round_trip(driver, &window, 2);
    settle(driver);
    for (int index = 0; index < driver->world_size; index++)
        registered_drop(driver, &scene, index);
    all_to_all(driver, &window, 3, 3 * MEDIUM);
    close_window(driver, &window);
    registered_close_expecting(driver, &scene, 3 * MEDIUM, 0);
}

/* One graph holds the calls of all the thread's ranks, each on a branch of its own. */
static CUgraphExec capture(struct driver *driver, const struct window *window, bool race)
{
    struct rank *first = driver->ranks;
    CUgraphExec executable = NULL;
    CUgraph graph = NULL;

    rank_select(first);
    CU(cuStreamBeginCapture(first->streams[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (int i = 1; i < driver->rank_count; i++)
        rank_follow(&first[i], first);
    if (race)
        issue_round_trip(driver, window);
    else
        issue_all_to_all(driver, window, MEDIUM);
    for (int i = 1; i < driver->rank_count; i++)
        rank_follow(first, &first[i]);
    rank_select(first);
    CU(cuStreamEndCapture(first->streams[0], &graph));
    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CU(cuGraphUpload(executable, first->streams[0]));
    CU(cuGraphDestroy(graph));
    settle(driver);
    return executable;
}

static void replay(struct driver *driver, CUgraphExec executable)
{
    rank_select(driver->ranks);
    CU(cuGraphLaunch(executable, driver->ranks->streams[0]));
    rank_wait(driver->ranks, driver->ranks->streams[0]);
}

static void window_calls_replay_between_eager_ones(struct driver *driver)
{
    struct window window;

    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        open_window(driver, &window, &driver->everyone, kind);
        CUgraphExec exchange = capture(driver, &window, false),
                    race = capture(driver, &window, true);
        for (int round = 0; round < 9; round += 3) {
            start_round(driver, &window, round, place_of(driver->world_size, MEDIUM));
            replay(driver, exchange);
            check_all_to_all(driver, &window, round, MEDIUM);
            start_round(driver, &window, round + 1, SMALL + 2);
            replay(driver, race);
            check_round_trip(driver, &window, round + 1);
            all_to_all(driver, &window, round + 2, SMALL);
        }
        settle(driver);
        CU(cuGraphExecDestroy(exchange));
        CU(cuGraphExecDestroy(race));
        close_window(driver, &window);
    }
}

static void *abort_soon(void *comm)
{
    usleep(50000);
    atomic_store(&board->signal, true);
    NCCL(ncclCommAbort(comm));
    return NULL;
}

/* Rank 0's last wait is for a signal that was sent only under other numbers. */
static void window_signals_are_counted_apart(struct driver *driver)
{
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);

    config.numRmaCtx = config.numRmaSig = 2;
    atomic_store(&board->signal, false);
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclCommInitRankConfig(&team.comms[rank->index], team.size, id, rank->index,
                                    (ncclConfig_t *)&config));
    }
    driver_group_end(driver);
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t comm = team.comms[rank->index];
        ncclWaitSignalDesc_t waits[] = {{1, behind(driver, rank), 1, 0},
                                        {2, behind(driver, rank), 0, 1}};

        for (int i = 0; i < 6; i++)
            NCCL(ncclSignal(ahead(driver, rank), i % 2, !(i % 2), 0, comm, rank->streams[0]));
        NCCL(ncclWaitSignal(LENGTH(waits), waits, comm, rank->streams[0]));
    }
    NCCL(ncclGroupEnd());
    settle(driver);
    if (driver_has(driver, 0)) {
        ncclWaitSignalDesc_t never = {1, behind(driver, driver->ranks), 1, 1};
        pthread_t aborter;

        start_thread(&aborter, abort_soon, team.comms[0]);
        ncclResult_t result = ncclWaitSignal(1, &never, team.comms[0], driver->ranks->streams[0]);
        rank_wait(driver->ranks, driver->ranks->streams[0]);
        EXPECT(atomic_load(&board->signal) && (gpu.count || result != ncclSuccess));
        pthread_join(aborter, NULL);
        team.comms[0] = NULL;
    }
    board_meet();
    team_close(driver, &team);
}

/* Its signal still counts, and its bytes go nowhere. */
static void window_put_after_the_target_has_freed_it(struct driver *driver)
{
    struct window window;

    open_window(driver, &window, &driver->everyone, SHAREABLE);
    if (driver_has(driver, 0))
        drop_window(&window, driver->ranks);
    board_meet();
    FOR_EACH_RANK (rank, driver)
        if (rank->index > 0)
            put(&window, rank, source_of(rank), 0, 0, MEDIUM);
    for (int peer = 1; driver_has(driver, 0) && peer < driver->world_size; peer++)
        wait_for(window.team, driver->ranks, peer, 1);
    settle(driver);
    FOR_EACH_RANK (rank, driver)
        if (rank->index > 0)
            drop_window(&window, rank);
    exercise(driver, NULL);
}

static void window_wait_names_a_peer_that_has_left(struct driver *driver)
{
    struct victim victim;

    victim_open(driver, &victim);
    ncclWaitSignalDesc_t wait = {.opCnt = 1, .peer = victim.last};
    NCCL(ncclSignal(victim.last, 0, 0, 0, victim.comm, victim.stream));
    settle(driver);
    /* The first signal has logged the way that puts take. */
    victim.stderr_before = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
    board_meet();
    if (victim.rank == victim.last) {
        NCCL(ncclCommDestroy(victim.comm));
        return;
    }
    ncclResult_t result = ncclWaitSignal(1, &wait, victim.comm, victim.stream);
    expect_failure(&victim, result, ncclRemoteError,
                   "*: rank %d (host *) has destroyed the communicator*WaitSignal*", victim.last);
    abort_unfinished(&victim, result);
}

/* Rank 0 waits nearly all the time, for longer than the timeout, but no one wait is long. */
static void window_steady_signals_are_no_stall(struct driver *driver)
{
    struct victim victim;

    driver_set(driver, "WEFT_TIMEOUT", "2");
    victim_open(driver, &victim);
    driver_set(driver, "WEFT_TIMEOUT", "");
    NCCL(ncclSignal(victim.rank, 0, 0, 0, victim.comm, victim.stream));
    for (int i = 0; i < 30; i++) {
        if (victim.rank == 0)
            wait_for(&victim.team, driver->ranks, victim.last, 1);
        if (victim.rank == victim.last) {
            usleep(100000);
            NCCL(ncclSignal(0, 0, 0, 0, victim.comm, victim.stream));
        }
    }
    settle(driver);
    expect_health(&victim);
    team_close(driver, &victim.team);
}

/* _exit runs no handler, so whatever the proxy has not delivered by then is lost. */
static void window_sender_exits_at_once(struct driver *driver)
{
    const struct rank *rank = driver->ranks;
    int last = driver->world_size - 1;
    struct window window;

    open_window(driver, &window, &driver->everyone, PRIVATE);
    start_round(driver, &window, 0, WINDOW_BYTES);
    if (rank->index == last) {
        put(&window, rank, source_of(rank) + 1, 0, 1, BIG);
        rank_wait(rank, rank->streams[0]);
        _exit(0);
    }
    if (rank->index == 0) {
        wait_for(window.team, rank, last, 1);
        expect_put(look(&window, rank, WINDOW_BYTES) + 1, BIG, last, 0);
    }
}

#define REFUSED(call) EXPECT((call) == ncclInvalidArgument)

static void attempt_bad_puts(ncclComm_t comm, ncclWindow_t window, char *buffer, int size)
{
    ncclWindow_t made_up = (ncclWindow_t)buffer;

    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, size, window, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, -1, window, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(NULL, 1, ncclInt8, 1, window, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, (ncclDataType_t)99, 1, window, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, 1, NULL, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, 1, made_up, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclFloat16, 1, window, size_on(1) - 1, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 2, ncclInt8, 1, window, SIZE_MAX, 0, 0, 0, comm, NULL));
    REFUSED(
        ncclPutSignal(buffer, SIZE_MAX / 2 + 2, ncclFloat16, 1, window, 0, 0, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, 1, window, 0, 1, 0, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, 1, window, 0, 0, 1, 0, comm, NULL));
    REFUSED(ncclPutSignal(buffer, 1, ncclInt8, 1, window, 0, 0, 0, 1, comm, NULL));
}

static void attempt_other_bad_calls(ncclComm_t comm, ncclWindow_t window, char *buffer, int size)
{
    ncclWaitSignalDesc_t waits[] = {{0, 1, 0, 0}, {1, size, 0, 0}, {1, 1, 1, 0}, {1, 1, 0, -1}};
    ncclWindow_t other = window;
    void *pointer = NULL;

    REFUSED(ncclCommWindowRegister(comm, NULL, 1, &other, 0));
    EXPECT(other == NULL);
    REFUSED(ncclCommWindowRegister(comm, buffer, 0, &other, 0));
    REFUSED(ncclCommWindowRegister(comm, buffer, 1, NULL, 0));
    REFUSED(ncclCommWindowRegister(NULL, buffer, 1, &other, 0));
    NCCL(ncclCommWindowDeregister(comm, NULL));
    REFUSED(ncclCommDeregister(comm, window));
    REFUSED(ncclWinGetUserPtr(comm, NULL, &pointer));
    REFUSED(ncclWinGetUserPtr(comm, window, NULL));
    REFUSED(ncclSignal(size, 0, 0, 0, comm, NULL));
    REFUSED(ncclSignal(1, 0, 0, 1, comm, NULL));
    REFUSED(ncclWaitSignal(0, waits, comm, NULL));
    REFUSED(ncclWaitSignal(1, NULL, comm, NULL));
    for (size_t i = 0; i < LENGTH(waits); i++)
        REFUSED(ncclWaitSignal(1, &waits[i], comm, NULL));
}

/* The last put reaches the end of rank 1's window, which is past the end of rank 0's. */
static void window_refuses_bad_arguments(struct driver *driver)
{
    const struct rank *first = driver->ranks;
    ncclComm_t comm = team_comm(&driver->everyone, first);
    struct window window;
    void *pointer = NULL;

    open_window(driver, &window, &driver->everyone, SHAREABLE);
    ncclWindow_t handle = window.handles[first->index];
    NCCL(ncclWinGetUserPtr(comm, handle, &pointer));
    EXPECT(pointer == window.bases[first->index]);
    if (driver_has(driver, 0)) {
        attempt_bad_puts(comm, handle, source_of(first), driver->world_size);
        attempt_other_bad_calls(comm, handle, source_of(first), driver->world_size);
        put(&window, first, source_of(first), 1, size_on(1) - 1, 1);
    }
    FOR_EACH_RANK (rank, driver)
        if (rank->index == 1)
            wait_for(window.team, rank, 0, 1);
    all_to_all(driver, &window, 0, SMALL);
    close_window(driver, &window);
    REFUSED(ncclCommWindowDeregister(comm, handle));
    REFUSED(ncclWinGetUserPtr(comm, handle, &pointer));
    REFUSED(ncclPutSignal(source_of(first), 1, ncclInt8, 0, handle, 0, 0, 0, 0, comm, NULL));
}

/* On host memory: processes, one thread for all ranks, TCP and verbs. */
static bool is_sampled(const struct world *world)
{
    return world->gpu || world->topics & MANY_REPLAYS || world->adapters[0] || world->plugin;
}

static bool has_two_ranks(const struct world *world)
{
    return world_ranks(world) == 2;
}

const struct test_case window_cases[] = {
    CASE(window_puts_of_many_sizes, BASIC, is_sampled),
    CASE(window_puts_need_no_call_by_the_target, BASIC, is_sampled),
    CASE(window_puts_arrive_with_no_wait, BASIC, is_sampled),
    CASE(window_puts_flood_both_ranks, BASIC | MANY_COMMS, has_two_ranks),
    CASE(window_signals_keep_order_across_paths, THOROUGH, is_sampled),
    CASE(window_calls_keep_their_order_in_a_group, BASIC, NULL),
    CASE(window_puts_are_zero_copy_between_hosts, NETWORK_ZCOPY, NULL),
    CASE(window_calls_replay_between_eager_ones, BASIC, world_on_gpu),
    CASE(window_signals_are_counted_apart, THOROUGH, is_sampled),
    CASE(window_put_after_the_target_has_freed_it, THOROUGH, is_sampled),
    CASE(window_refuses_bad_arguments, THOROUGH, is_sampled),
    CASE(window_wait_names_a_peer_that_has_left, TROUBLE, NULL),
    CASE(window_steady_signals_are_no_stall, MORE_TROUBLE, world_has_one_host),
    ENDING_CASE(window_sender_exits_at_once, MORE_TROUBLE, NULL, EXITS),
    {0},
};
