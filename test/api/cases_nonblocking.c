/* Communicators whose init and other slow operations run in the background. */
#include "family.h"

#include <unistd.h>

#define STARTS(call) GIVES(ncclInProgress, "", call)

static ncclConfig_t config_with(int blocking)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    config.blocking = blocking;
    return config;
}

static ncclResult_t outcome_of(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;

    report_doing("polling a communicator");
    while ((state = state_of(comm)) == ncclInProgress)
        usleep(500);
    return state;
}

static void await_all(struct driver *driver, const ncclComm_t *comms)
{
    FOR_EACH_RANK (rank, driver)
        if (comms[rank->index])
            nccl_check(outcome_of(comms[rank->index]), "work in the background");
}

/* A thread with several ranks needs no group for them. */
static void start_inits(struct driver *driver, struct team *team, ncclUniqueId id, int first,
                        int end)
{
    ncclConfig_t config = config_with(0);

    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        if (rank->index >= first && rank->index < end)
            STARTS(ncclCommInitRankConfig(&team->comms[rank->index], team->size, id, rank->index,
                                          &config));
    }
}

static void open_nonblocking(struct driver *driver, struct team *team)
{
    start_inits(driver, team, team_prepare(driver, team, 0, driver->world_size), 0, MAX_RANKS);
    await_all(driver, team->comms);
}

static void init_is_in_progress_until_all_have_called(struct driver *driver)
{
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);

    start_inits(driver, &team, id, 0, team.size - 1);
    if (driver_has(driver, 0)) {
        EXPECT(state_of(team.comms[0]) == ncclInProgress);
        GIVES(ncclInvalidArgument, "in progress",
              ncclBcast(driver->ranks->arena.base, 1, ncclInt8, 0, team.comms[0], NULL));
        GIVES(ncclInvalidArgument, "in progress", ncclCommFinalize(team.comms[0]));
    }
    board_meet();
    start_inits(driver, &team, id, team.size - 1, team.size);
    await_all(driver, team.comms);
    exercise(driver, &team);
    FOR_EACH_RANK (rank, driver)
        STARTS(ncclCommFinalize(team_comm(&team, rank)));
    await_all(driver, team.comms);
    team_close(driver, &team);
}

static void group_end_is_in_progress(struct driver *driver)
{
    ncclConfig_t config = config_with(1);
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);

    driver_set(driver, "NCCL_COMM_BLOCKING", "0");
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclCommInitRankConfig(&team.comms[rank->index], team.size, id, rank->index, &config));
    }
    STARTS(ncclGroupEnd());
    await_all(driver, team.comms);
    expect_range(driver, team.comms, 0, team.size);
    team_close(driver, &team);

    /* The calls that take no config still wait. */
    team_open(driver, &team, 0, driver->world_size);
    expect_range(driver, team.comms, 0, team.size);
    team_close(driver, &team);
    driver_set(driver, "NCCL_COMM_BLOCKING", "");
}

static void children_are_made_in_the_background(struct driver *driver)
{
    ncclComm_t split[MAX_RANKS], shrunk[MAX_RANKS] = {0}, grown[MAX_RANKS];
    ncclConfig_t config = config_with(0);
    int size = driver->world_size, last = size - 1;
    struct team team;
    ncclUniqueId id;

    open_nonblocking(driver, &team);
    FOR_EACH_RANK (rank, driver)
        STARTS(ncclCommSplit(team_comm(&team, rank), 0, 0, &split[rank->index], NULL));
    await_all(driver, team.comms);
    FOR_EACH_RANK (rank, driver)
        if (rank->index != last)
            STARTS(ncclCommShrink(split[rank->index], &last, 1, &shrunk[rank->index], NULL, 0));
    await_all(driver, split);
    if (driver_has(driver, 0))
        NCCL(ncclCommGetUniqueId(shrunk[0], &id));
    board_share(driver_has(driver, 0), &id, sizeof id);
    FOR_EACH_RANK (rank, driver) {
        int i = rank->index;

        rank_select(rank);
        STARTS(ncclCommGrow(shrunk[i], size, &id, i == last ? last : -1, &grown[i],
                            i == last ? &config : NULL));
    }
    await_all(driver, grown);
    expect_range(driver, grown, 0, size);
    destroy_all(driver, grown);
    destroy_all(driver, shrunk);
    destroy_all(driver, split);
    team_close(driver, &team);
}

static void config_overrides_what_a_child_inherits(struct driver *driver)
{
    ncclComm_t children[MAX_RANKS];
    ncclConfig_t config = config_with(1);
    struct team team;

    open_nonblocking(driver, &team);
    FOR_EACH_RANK (rank, driver)
        STARTS(
            ncclCommSplit(team_comm(&team, rank), rank->index, 0, &children[rank->index], &config));
    await_all(driver, team.comms);
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommFinalize(children[rank->index]));
    destroy_all(driver, children);
    team_close(driver, &team);
}

static void pauses_run_in_the_background(struct driver *driver)
{
    struct team team;

    open_nonblocking(driver, &team);
    FOR_EACH_RANK (rank, driver) {
        STARTS(ncclCommResume(team_comm(&team, rank)));
        GIVES(ncclInvalidUsage, "not suspended", outcome_of(team_comm(&team, rank)));
        STARTS(ncclCommSuspend(team_comm(&team, rank), NCCL_SUSPEND_MEM));
    }
    await_all(driver, team.comms);
    FOR_EACH_RANK (rank, driver)
        STARTS(ncclCommResume(team_comm(&team, rank)));
    await_all(driver, team.comms);
    expect_range(driver, team.comms, 0, team.size);
    board_meet();
    FOR_EACH_RANK (rank, driver)
        STARTS(ncclCommRevoke(team_comm(&team, rank), NCCL_REVOKE_DEFAULT));
    await_all(driver, team.comms);
    team_close(driver, &team);
}

/* A rank that never comes keeps the others waiting, until they hear that one has given up. */
static void abort_ends_a_pending_init(struct driver *driver)
{
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size + 1);

    start_inits(driver, &team, id, 0, driver->world_size);
    usleep(STUCK_MICROSECONDS);
    board_meet();
    if (driver_has(driver, 0))
        NCCL(ncclCommAbort(team.comms[0]));
    team.comms[0] = NULL;
    FOR_EACH_RANK (rank, driver)
        if (rank->index != 0)
            EXPECT(outcome_of(team_comm(&team, rank)) == ncclRemoteError);
    destroy_all(driver, team.comms);
}

static void revoke_and_destroy_end_a_pending_split(struct driver *driver)
{
    struct team team;
    ncclComm_t child = NULL;

    open_nonblocking(driver, &team);
    for (int i = 0; i < 2 && driver_has(driver, 0); i++) {
        STARTS(ncclCommSplit(team.comms[0], 0, 0, &child, NULL));
        EXPECT(state_of(team.comms[0]) == ncclInProgress);
        if (i == 0) {
            STARTS(ncclCommRevoke(team.comms[0], NCCL_REVOKE_DEFAULT));
            EXPECT(outcome_of(team.comms[0]) == ncclSuccess);
        } else {
            NCCL(ncclCommDestroy(team.comms[0]));
            team.comms[0] = NULL;
        }
    }
    EXPECT(child == NULL);
    board_meet();
    destroy_all(driver, team.comms);
}

static void abort_releases_a_nonblocking_rank(struct driver *driver)
{
    struct team team;

    open_nonblocking(driver, &team);
    release_stuck_call(driver, &team, false, abort_in_a_group);
}

/* Rank 0 says that it is rank 1, and then that the size is another. */
static void mistakes_in_init_reach_all(struct driver *driver)
{
    ncclConfig_t config = config_with(0);
    int other_size = driver->world_size == 2 ? 3 : 2;
    struct team team;

    for (int wrong_size = 0; wrong_size < 2; wrong_size++) {
        ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);

        FOR_EACH_RANK (rank, driver) {
            int i = rank->index;

            rank_select(rank);
            STARTS(ncclCommInitRankConfig(&team.comms[i],
                                          i == 0 && wrong_size ? other_size : team.size, id,
                                          i == 0 && !wrong_size ? 1 : i, &config));
        }
        FOR_EACH_RANK (rank, driver)
            GIVES(ncclInvalidUsage, wrong_size ? "disagree" : "both claim to be rank 1",
                  outcome_of(team_comm(&team, rank)));
        team_close(driver, &team);
        board_meet();
    }
}

/* The victim calls first, and dies at some stage of the init, leaving a child alive. */
static void death_during_init_is_named(struct driver *driver)
{
    struct team team;
    ncclUniqueId id = team_prepare(driver, &team, 0, driver->world_size);
    int victim = (int)draw(driver, 4);
    useconds_t delay = (useconds_t)draw(driver, 4000);
    char name[] = {'r', 'a', 'n', 'k', ' ', (char)('0' + victim), 0};

    start_inits(driver, &team, id, victim, victim + 1);
    usleep(2 * STUCK_MICROSECONDS);
    board->signal = false;
    if (driver_has(driver, victim) && fork() == 0) {
        for (int waited = 0; !board->signal && waited < 1000 * options.watchdog_seconds; waited++)
            usleep(1000);
        _exit(0);
    }
    board_meet();
    if (driver_has(driver, victim)) {
        usleep(delay);
        _exit(0);
    }
    start_inits(driver, &team, id, 0, team.size);
    ncclResult_t result = outcome_of(team_comm(&team, driver->ranks));
    if (result != ncclSuccess)
        expect_result(result, ncclRemoteError, victim ? name : "unique ID", "the init");
    board->signal = true;
    team_close(driver, &team);
}

const struct test_case nonblocking_cases[] = {
    CASE(init_is_in_progress_until_all_have_called, MANY_COMMS, NULL),
    CASE(group_end_is_in_progress, MANY_COMMS, NULL),
    CASE(children_are_made_in_the_background, MANY_COMMS, NULL),
    CASE(config_overrides_what_a_child_inherits, MANY_COMMS, NULL),
    CASE(pauses_run_in_the_background, MANY_COMMS, NULL),
    CASE(abort_ends_a_pending_init, MANY_COMMS, NULL),
    CASE(revoke_and_destroy_end_a_pending_split, MANY_COMMS, NULL),
    CASE(abort_releases_a_nonblocking_rank, MANY_COMMS, NULL),
    CASE(mistakes_in_init_reach_all, MANY_COMMS, NULL),
    ENDING_CASE(death_during_init_is_named, THOROUGH, can_lose_a_host_process, EXITS),
    {0},
};
