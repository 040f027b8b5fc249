/*
 * The host's side of NCCL's device API, which Weft does not have. The calls are exported all the
 * same: left out, they would bind to any NVIDIA library that the program has loaded, and crash
 * there on our handles.
 */
#include "convert.h"
#include "refused.h"
#include "weft/lifecycle.h"

static ncclResult_t refuse(const char *function, const char *feature)
{
    return weft_nccl_grouped_result(
        weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                  "%s: Weft does not have NCCL's device API (%s); ncclCommQueryProperties tells a "
                  "program so in deviceApiSupport",
                  function, feature));
}

/* Defines an entry point that only fails. It reads no arguments, so it declares none. */
#define REFUSED(name, feature)                                                                     \
    __attribute__((visibility("default"))) ncclResult_t name(void);                                \
    ncclResult_t name(void)                                                                        \
    {                                                                                              \
        return refuse(#name, feature);                                                             \
    }                                                                                              \
    WEFT_PROFILING_ALIAS(name);

WEFT_NCCL_REFUSED(REFUSED)

/* Without the device API no kernel can reach a peer, so each rank is its own LSA team. */
static weft_status read_properties(const char *function, ncclComm_t comm,
                                   struct weft_nccl_properties *props)
{
    struct weft_nccl_properties known = WEFT_NCCL_PROPERTIES_INITIALIZER;
    struct weft_comm_properties facts;

    WEFT_TRY(weft_nccl_need(function, "props", props));
    WEFT_TRY(weft_comm_describe(weft_nccl_handle(comm), &facts));
    if (!weft_nccl_take(&known, props))
        return weft_fail(WEFT_ERR_USAGE, facts.info.rank,
                         "ncclCommProperties_t is not initialised: start from "
                         "NCCL_COMM_PROPERTIES_INITIALIZER");
    struct weft_nccl_properties answer = {
        .rank = facts.info.rank,
        .nRanks = facts.info.nranks,
        .cudaDev = facts.info.device,
        .nvmlDev = facts.nvml_index,
        .nLsaTeams = facts.info.nranks,
        .hostRmaSupport = true,
        .commHash = facts.info.fingerprint,
    };
    size_t start = offsetof(struct weft_nccl_properties, rank);
    memcpy((char *)props + start, (char *)&answer + start, known.size - start);
    return WEFT_OK;
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, struct weft_nccl_properties *props)
{
    return weft_nccl_result(read_properties(__func__, comm, props));
}
WEFT_PROFILING_ALIAS(ncclCommQueryProperties);

/* Each of NCCL's LL all-to-all slots holds 8 bytes of an element. */
int ncclLLA2ACalcSlots(int maxElts, int maxEltSize)
{
    return (int)(maxElts * (((int64_t)maxEltSize + 7) / 8));
}
WEFT_PROFILING_ALIAS(ncclLLA2ACalcSlots);

/* The ncclTeam calls cannot fail. A bad communicator gives an empty team or -1, as in NCCL. */
struct weft_nccl_team ncclTeamWorld(ncclComm_t comm)
{
    struct weft_comm_info info;

    if (weft_comm_query(weft_nccl_handle(comm), &info) != WEFT_OK)
        return (struct weft_nccl_team){0};
    return (struct weft_nccl_team){.nRanks = info.nranks, .rank = info.rank, .stride = 1};
}
WEFT_PROFILING_ALIAS(ncclTeamWorld);

/* The team of this rank alone, which is its LSA (load/store accessible) team. */
static struct weft_nccl_team alone(ncclComm_t comm)
{
    int exists = ncclTeamWorld(comm).nRanks > 0;

    return (struct weft_nccl_team){.nRanks = exists, .stride = exists};
}

struct weft_nccl_team ncclTeamLsa(ncclComm_t comm)
{
    return alone(comm);
}
WEFT_PROFILING_ALIAS(ncclTeamLsa);

struct weft_nccl_team ncclTeamCft(ncclComm_t comm, unsigned mode)
{
    (void)mode;
    return alone(comm);
}
WEFT_PROFILING_ALIAS(ncclTeamCft);

struct weft_nccl_team ncclTeamCftMultimem(ncclComm_t comm)
{
    return alone(comm);
}
WEFT_PROFILING_ALIAS(ncclTeamCftMultimem);

/* A rail has one rank of each LSA team, and here each rank is such a team. */
struct weft_nccl_team ncclTeamRail(ncclComm_t comm)
{
    return ncclTeamWorld(comm);
}
WEFT_PROFILING_ALIAS(ncclTeamRail);

static int translate(struct weft_nccl_team from, int rank, struct weft_nccl_team to)
{
    return to.nRanks > 0 ? (int)(to.rank + ((int64_t)rank - from.rank) * from.stride) : -1;
}

int ncclTeamRankToWorld(ncclComm_t comm, struct weft_nccl_team team, int rank)
{
    return translate(team, rank, ncclTeamWorld(comm));
}
WEFT_PROFILING_ALIAS(ncclTeamRankToWorld);

int ncclTeamRankToLsa(ncclComm_t comm, struct weft_nccl_team team, int rank)
{
    return translate(team, rank, alone(comm));
}
WEFT_PROFILING_ALIAS(ncclTeamRankToLsa);
