/* Split, shrink, grow and revoke, and what else a program can ask of a communicator. */
#include "family.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void split_into_halves(struct driver *driver)
{
    int half = driver->world_size / 2;
    struct team halves[] = {{.size = half}, {.first = half, .size = driver->world_size - half}};

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        struct team *own = &halves[rank->index >= half];
        NCCL(ncclCommSplit(team_comm(&driver->everyone, rank), own->first, 0,
                           &own->comms[rank->index - own->first], NULL));
    }
    driver_group_end(driver);
    for (size_t i = 0; i < LENGTH(halves); i++) {
        exercise(driver, &halves[i]);
        team_close(driver, &halves[i]);
    }
    exercise(driver, NULL);
}

/* One child has the odd ranks and then the even; the other has all but rank 0, backwards. */
static void split_twice_in_a_group_by_key(struct driver *driver)
{
    ncclComm_t by_parity[MAX_RANKS], backwards[MAX_RANKS] = {0};
    int members[MAX_RANKS], size = driver->world_size;

    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t parent = team_comm(&driver->everyone, rank);
        int i = rank->index;

        backwards[i] = parent;
        NCCL(ncclCommSplit(parent, INT_MAX, i % 2 ? INT_MIN : INT_MAX, &by_parity[i], NULL));
        NCCL(ncclCommSplit(parent, i ? 7 : NCCL_SPLIT_NOCOLOR, -i, &backwards[i], NULL));
    }
    NCCL(ncclGroupEnd());
    if (driver_has(driver, 0))
        EXPECT(backwards[0] == NULL);
    for (int i = 0; i < size; i++)
        members[i % 2 ? i / 2 : size / 2 + i / 2] = i;
    expect_members(driver, by_parity, members, size);
    for (int i = 1; i < size; i++)
        members[size - 1 - i] = i;
    expect_members(driver, backwards, members, size - 1);
    destroy_all(driver, by_parity);
    destroy_all(driver, backwards);
}

static void split_whole(struct driver *driver, const ncclComm_t *parents, ncclComm_t *children)
{
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommSplit(parents[rank->index], 0, 0, &children[rank->index], NULL));
    driver_group_end(driver);
}

/* Either setting would make an ordinary init fail. */
static void children_outlive_parents_and_keep_to_loopback(struct driver *driver)
{
    ncclComm_t children[MAX_RANKS], grandchildren[MAX_RANKS];

    driver_set(driver, "NCCL_COMM_ID", "not an address");
    driver_set(driver, "NCCL_SOCKET_IFNAME", world_has_hosts(driver->world) ? "lo" : "=absent");
    split_whole(driver, driver->everyone.comms, children);
    split_whole(driver, children, grandchildren);
    destroy_all(driver, children);
    driver_set(driver, "NCCL_COMM_ID", "");
    driver_set(driver, "NCCL_SOCKET_IFNAME", "lo");
    expect_range(driver, grandchildren, 0, driver->world_size);
    destroy_all(driver, grandchildren);
}

static void failed_group_gives_no_child(struct driver *driver)
{
    ncclComm_t children[MAX_RANKS];

    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver) {
        ncclComm_t parent = team_comm(&driver->everyone, rank);

        NCCL(ncclCommSplit(parent, rank->index, 0, &children[rank->index], NULL));
        NCCL(ncclCommResume(parent));
    }
    GIVES(ncclInvalidUsage, "is not suspended", ncclGroupEnd());
    FOR_EACH_RANK (rank, driver)
        EXPECT(children[rank->index] == NULL);
    expect_range(driver, driver->everyone.comms, 0, driver->world_size);
}

static void shrink_without(struct driver *driver, const ncclComm_t *parents, int excluded,
                           ncclComm_t *children, int flags)
{
    int twice[] = {excluded, excluded};

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        if (rank->index != excluded)
            NCCL(ncclCommShrink(parents[rank->index], twice, 2, &children[rank->index], NULL,
                                flags));
    driver_group_end(driver);
}

/* Rank 0 leaves, and comes back as the last. The rank that invites it is not the first. */
static void shrink_then_grow(struct driver *driver)
{
    ncclComm_t shrunk[MAX_RANKS] = {0}, grown[MAX_RANKS];
    int members[MAX_RANKS], size = driver->world_size, host = size - 1;
    ncclUniqueId id;

    shrink_without(driver, driver->everyone.comms, 0, shrunk, NCCL_SHRINK_DEFAULT);
    expect_range(driver, shrunk, 1, size);
    if (driver_has(driver, host))
        NCCL(ncclCommGetUniqueId(shrunk[host], &id));
    board_share(driver_has(driver, host), &id, sizeof id);
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver) {
        int i = rank->index;

        rank_select(rank);
        NCCL(ncclCommGrow(shrunk[i], size, i == 0 || i == host ? &id : NULL, i ? -1 : size - 1,
                          &grown[i], NULL));
    }
    driver_group_end(driver);
    destroy_all(driver, shrunk);
    for (int i = 0; i < size; i++)
        members[i] = (i + 1) % size;
    expect_members(driver, grown, members, size);
    destroy_all(driver, grown);
    expect_range(driver, driver->everyone.comms, 0, size);
}

static void grow_without_an_id(struct driver *driver)
{
    ncclComm_t grown[MAX_RANKS];
    ncclResult_t result = ncclSuccess;

    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        result = ncclCommGrow(team_comm(&driver->everyone, rank), driver->world_size + 1, NULL, -1,
                              &grown[rank->index], NULL);
    GIVES(ncclInvalidUsage, "ncclCommGetUniqueId", end_with(driver, result));
    destroy_all(driver, grown);
}

static void expect_no_more_calls(struct driver *driver, const struct team *team, int end)
{
    FOR_EACH_RANK (rank, driver) {
        if (rank->index >= end)
            continue;
        EXPECT(state_of(team_comm(team, rank)) == ncclSuccess);
        GIVES(ncclInvalidUsage, "revoked",
              ncclBcast(rank->arena.base, 1, ncclInt8, 0, team_comm(team, rank), NULL));
    }
}

static void shrink_with_abort(struct driver *driver, const struct team *team)
{
    ncclComm_t children[MAX_RANKS] = {0};

    shrink_without(driver, team->comms, team->size - 1, children, NCCL_SHRINK_ABORT);
    expect_range(driver, children, 0, team->size - 1);
    destroy_all(driver, children);
}

static void shrink_with_abort_releases_a_call(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    release_stuck_call(driver, &team, false, shrink_with_abort);
    expect_no_more_calls(driver, &team, team.size - 1);
    team_close(driver, &team);
}

static void revoke_all(struct driver *driver, const struct team *team)
{
    driver_group_start(driver);
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclCommRevoke(team_comm(team, rank), NCCL_REVOKE_DEFAULT));
    driver_group_end(driver);
}

static void revoke_releases_a_call_and_allows_a_split(struct driver *driver)
{
    ncclComm_t children[MAX_RANKS];
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    release_stuck_call(driver, &team, false, revoke_all);
    expect_no_more_calls(driver, &team, team.size);
    board_meet();
    FOR_EACH_RANK (rank, driver) {
        GIVES(ncclInvalidArgument, "revoked", ncclCommRevoke(team_comm(&team, rank), 0));
        GIVES(ncclInvalidArgument, "revoked", ncclCommFinalize(team_comm(&team, rank)));
    }
    split_whole(driver, team.comms, children);
    team_close(driver, &team);
    expect_range(driver, children, 0, team.size);
    destroy_all(driver, children);
}

static void bad_family_calls(struct driver *driver)
{
    ncclComm_t comm = driver->everyone.comms[0], child = NULL;
    int own = 0, other = 1, size = driver->world_size;
    ncclResult_t bad = ncclInvalidArgument;
    uint64_t value = 0;

    if (!driver_has(driver, 0))
        return;
    GIVES(bad, "is NULL", ncclCommSplit(NULL, 0, 0, &child, NULL));
    GIVES(bad, "newcomm", ncclCommSplit(comm, 0, 0, NULL, NULL));
    GIVES(bad, "excludeRanksList", ncclCommShrink(comm, NULL, 1, &child, NULL, 0));
    GIVES(bad, "excludeRanksCount", ncclCommShrink(comm, &other, 0, &child, NULL, 0));
    GIVES(bad, "flags", ncclCommShrink(comm, &other, 1, &child, NULL, 2));
    GIVES(bad, "is excluded", ncclCommShrink(comm, &own, 1, &child, NULL, NCCL_SHRINK_ABORT));
    GIVES(bad, "cannot exclude", ncclCommShrink(comm, &size, 1, &child, NULL, NCCL_SHRINK_ABORT));
    GIVES(bad, "uniqueId", ncclCommGetUniqueId(comm, NULL));
    GIVES(bad, "can grow to", ncclCommGrow(comm, size, NULL, -1, &child, NULL));
    GIVES(bad, "-1", ncclCommGrow(comm, size + 1, NULL, 0, &child, NULL));
    GIVES(bad, "uniqueId", ncclCommGrow(NULL, size + 1, NULL, size, &child, NULL));
    GIVES(bad, "flags", ncclCommRevoke(comm, 1));
    GIVES(bad, "is NULL", ncclCommResume(NULL));
    GIVES(bad, "flags", ncclCommSuspend(comm, 2));
    GIVES(bad, "ncclCommMemStat_t", ncclCommMemStats(comm, (ncclCommMemStat_t)4, &value));
    GIVES(bad, "value", ncclCommMemStats(comm, 0, NULL));
    GIVES(bad, "props", ncclCommQueryProperties(comm, NULL));
    NCCL(ncclCommRevoke(NULL, 0));
    NCCL(ncclCommSuspend(comm, 0));
    EXPECT(child == NULL && state_of(comm) == ncclSuccess);
}

#define BAD_FIELD(field, value) #field, offsetof(struct weft_nccl_config, field), value

static void bad_configs(struct driver *driver)
{
    static const struct {
        const char *name;
        size_t at;
        int value;
    } fields[] = {
        {BAD_FIELD(cgaClusterSize, -1)}, {BAD_FIELD(splitShare, 2)},     {BAD_FIELD(CTAPolicy, 4)},
        {BAD_FIELD(nvlsCTAs, 0)},        {BAD_FIELD(graphUsageMode, 3)}, {BAD_FIELD(numRmaCtx, -1)},
        {BAD_FIELD(maxP2pPeers, 0)},     {BAD_FIELD(numRmaSig, -1)},
    };
    ncclComm_t child = NULL;

    for (size_t i = 0; driver_has(driver, 0) && i < LENGTH(fields); i++) {
        struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;

        memcpy((char *)&config + fields[i].at, &fields[i].value, sizeof(int));
        GIVES(ncclInvalidArgument, fields[i].name,
              ncclCommSplit(driver->everyone.comms[0], 0, 0, &child, (ncclConfig_t *)&config));
    }
}

static void properties(struct driver *driver)
{
    struct weft_nccl_properties props = WEFT_NCCL_PROPERTIES_INITIALIZER, old = props, blank = {0};
    uint64_t hash = 0;

    FOR_EACH_RANK (rank, driver) {
        props.deviceApiSupport = props.multimemSupport = true;
        props.ginType = 2;
        NCCL(ncclCommQueryProperties(team_comm(&driver->everyone, rank), &props));
        EXPECT(props.rank == rank->index && props.nRanks == driver->world_size);
        EXPECT(props.cudaDev == rank->device && props.hostRmaSupport);
        EXPECT(!props.deviceApiSupport && !props.multimemSupport && !props.ginType);
        hash = props.commHash;
    }
    board_share(driver->index == 0, &hash, sizeof hash);
    EXPECT(hash != 0 && hash == props.commHash);

    ncclComm_t comm = team_comm(&driver->everyone, driver->ranks);
    old.size = offsetof(struct weft_nccl_properties, nLsaTeams);
    NCCL(ncclCommQueryProperties(comm, &old));
    EXPECT(old.nRanks == driver->world_size && old.nLsaTeams == 0 && !old.hostRmaSupport);
    GIVES(ncclInvalidUsage, "INITIALIZER", ncclCommQueryProperties(comm, &blank));
}

static ncclResult_t simulate(struct driver *driver, size_t bytes, struct weft_nccl_sim_info *info)
{
    NCCL(ncclGroupStart());
    FOR_EACH_RANK (rank, driver)
        NCCL(ncclAllReduce(rank->arena.base, rank->arena.base, bytes, ncclInt8, ncclSum,
                           team_comm(&driver->everyone, rank), rank->streams[0]));
    return ncclGroupSimulateEnd((ncclSimInfo_t *)info);
}

/* One driver simulates alone, so a call that was really made would put it out of step. */
static void simulation_makes_no_call(struct driver *driver)
{
    struct weft_nccl_sim_info small = WEFT_NCCL_SIM_INFO_INITIALIZER, large = small, blank = {0};

    if (driver->index == 0) {
        NCCL(simulate(driver, SMALL, &small));
        NCCL(simulate(driver, 100 * MIB, &large));
        EXPECT(small.estimatedTime > 0 && large.estimatedTime > small.estimatedTime);
        NCCL(simulate(driver, SMALL, NULL));
        GIVES(ncclInvalidArgument, "INITIALIZER", simulate(driver, SMALL, &blank));
        GIVES(ncclInvalidUsage, "GroupStart", ncclGroupSimulateEnd((ncclSimInfo_t *)&small));
    }
    expect_range(driver, driver->everyone.comms, 0, driver->world_size);
}

static void await_failure(ncclComm_t comm, ncclResult_t result, const char *words)
{
    report_doing("waiting to hear of a death");
    while (result == ncclSuccess && usleep(1000) == 0)
        result = state_of(comm);
    expect_result(result, ncclRemoteError, words, "a call that needs a dead rank");
}

/* Rank 0 made the ID, and dies. Rank 3 was no member, and takes its place. */
static void survivors_shrink_and_admit_a_replacement(struct driver *driver)
{
    ncclComm_t shrunk[MAX_RANKS] = {0}, grown[MAX_RANKS], refused = NULL;
    const struct rank *rank = driver->ranks;
    ncclUniqueId *id = (ncclUniqueId *)board->shared;
    int i = rank->index;
    struct team team;

    team_open(driver, &team, 0, 3);
    board->signal = false;
    board_meet();
    if (i == 0)
        _exit(0);
    if (i < 3) {
        await_failure(team.comms[i],
                      ncclAllReduce(rank->arena.base, rank->arena.base, SMALL, ncclInt8, ncclSum,
                                    team.comms[i], rank->streams[0]),
                      "rank 0");
        GIVES(ncclRemoteError, "rank 0", ncclCommSplit(team.comms[i], 0, 0, &refused, NULL));
        shrink_without(driver, team.comms, 0, shrunk, NCCL_SHRINK_ABORT);
        expect_no_more_calls(driver, &team, 3);
        team_close(driver, &team);
        expect_range(driver, shrunk, 1, 3);
    }
    if (i == 1) {
        NCCL(ncclCommGetUniqueId(shrunk[i], id));
        board->signal = true;
    }
    while (!board->signal)
        usleep(1000);
    NCCL(ncclCommGrow(shrunk[i], 3, i == 3 ? id : NULL, i == 3 ? 2 : -1, &grown[i], NULL));
    expect_range(driver, grown, 1, 4);
    destroy_all(driver, grown);
}

/* With no descriptor to spare, the last rank can agree to a split, but not join its child. */
static void member_dies_before_it_joins_the_child(struct driver *driver)
{
    ncclComm_t parent = team_comm(&driver->everyone, driver->ranks), children[MAX_RANKS];

    split_whole(driver, driver->everyone.comms, children);
    board_meet();
    if (driver_has(driver, 3) && setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0) {
        GIVES(ncclSystemError, "ulimit -n", ncclCommSplit(parent, 0, 0, children, NULL));
        _exit(0);
    }
    GIVES(ncclRemoteError, "rank 3", ncclCommSplit(parent, 0, 0, children, NULL));
    EXPECT(children[0] == NULL);
}

/* Nobody is stuck, so no abort is needed. The first try overlooks one of the dead. */
static void plain_shrink_after_two_deaths(struct driver *driver)
{
    ncclComm_t parent = team_comm(&driver->everyone, driver->ranks), shrunk[MAX_RANKS];
    int dead[] = {2, 0}, i = driver->ranks->index;

    board_meet();
    if (i % 2 == 0)
        _exit(0);
    GIVES(ncclRemoteError, "rank 0", ncclCommShrink(parent, dead, 1, &shrunk[i], NULL, 0));
    NCCL(ncclCommShrink(parent, dead, 2, &shrunk[i], NULL, 0));
    EXPECT(state_of(parent) == ncclSuccess);
    expect_members(driver, shrunk, (const int[]){1, 3}, 2);
    destroy_all(driver, shrunk);
}

const struct test_case family_cases[] = {
    CASE(split_into_halves, BASIC, NULL),
    CASE(split_twice_in_a_group_by_key, MANY_COMMS, NULL),
    CASE(children_outlive_parents_and_keep_to_loopback, MANY_COMMS, NULL),
    CASE(failed_group_gives_no_child, MANY_COMMS, NULL),
    CASE(shrink_then_grow, MANY_COMMS, NULL),
    CASE(grow_without_an_id, MANY_COMMS, NULL),
    CASE(shrink_with_abort_releases_a_call, MANY_COMMS, NULL),
    CASE(revoke_releases_a_call_and_allows_a_split, MANY_COMMS, NULL),
    CASE(bad_family_calls, THOROUGH, NULL),
    CASE(bad_configs, THOROUGH, NULL),
    CASE(properties, THOROUGH, NULL),
    CASE(simulation_makes_no_call, THOROUGH, NULL),
    ENDING_CASE(survivors_shrink_and_admit_a_replacement, THOROUGH, can_lose_a_process, EXITS),
    ENDING_CASE(member_dies_before_it_joins_the_child, THOROUGH, can_lose_a_host_process, EXITS),
    ENDING_CASE(plain_shrink_after_two_deaths, THOROUGH, can_lose_a_host_process, EXITS),
    {0},
};
