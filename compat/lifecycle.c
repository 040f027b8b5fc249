/* Entry points that split, shrink, grow, revoke, suspend and resume communicators. */
#include "weft/lifecycle.h"

#include "comm_config.h"
#include "encryption.h"
#include "nvtx_ranges.h"

/* The arguments that split, shrink and grow share. `options` is NULL if the child inherits them. */
struct child {
    struct weft_comm_options given, *options;
    weft_handle *handle;
};

static weft_status read_child(const char *function, ncclComm_t *newcomm, const ncclConfig_t *config,
                              struct child *child)
{
    *child = (struct child){.options = config ? &child->given : NULL};
    WEFT_TRY(weft_nccl_need(function, "newcomm", newcomm));
    *newcomm = NULL;
    child->handle = (weft_handle *)newcomm;
    return weft_nccl_config(function, config, &child->given);
}

static weft_status check_flags(const char *function, int flags, int known)
{
    if (flags & ~known)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: the flags %#x are not known",
                         function, (unsigned)(flags & ~known));
    return WEFT_OK;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    WEFT_RANGE(WEFT_RANGE_SPLIT, comm, newcomm, .colour = color, .key = key);
    weft_handle parent = weft_nccl_handle(comm);
    int colour = color == NCCL_SPLIT_NOCOLOR ? WEFT_NO_COLOUR : color;
    struct child child;
    weft_status status = read_child(__func__, newcomm, config, &child);

    if (status == WEFT_OK)
        status = weft_comm_split(parent, colour, key, child.options, child.handle);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommSplit);

static weft_status check_shrink(const char *function, const int *excluded, int count, int flags)
{
    WEFT_TRY(weft_nccl_need(function, "excludeRanksList", excluded));
    if (count < 1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%s: excludeRanksCount is %d, but must be positive", function, count);
    return check_flags(function, flags, NCCL_SHRINK_ABORT);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags)
{
    WEFT_RANGE(WEFT_RANGE_SHRINK, comm, .count = excludeRanksCount);
    struct child child;
    weft_status status = read_child(__func__, newcomm, config, &child);

    if (status == WEFT_OK)
        status = check_shrink(__func__, excludeRanksList, excludeRanksCount, shrinkFlags);
    if (status == WEFT_OK)
        status = weft_comm_shrink(weft_nccl_handle(comm), excludeRanksList, excludeRanksCount,
                                  shrinkFlags == NCCL_SHRINK_ABORT, child.options, child.handle);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommShrink);

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *uniqueId)
{
    struct weft_id id;
    weft_status status = weft_nccl_need(__func__, "uniqueId", uniqueId);

    if (status == WEFT_OK)
        status = weft_nccl_prepare_encryption(__func__);
    if (status == WEFT_OK)
        status = weft_comm_make_grow_id(weft_nccl_handle(comm), &id);
    if (status == WEFT_OK)
        memcpy(uniqueId, &id, sizeof id);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommGetUniqueId);

static weft_status grow(const char *function, ncclComm_t comm, int nranks,
                        const ncclUniqueId *uniqueId, int rank, const struct child *child)
{
    struct weft_id id;

    if (uniqueId)
        memcpy(&id, uniqueId, sizeof id);
    if (!comm) {
        WEFT_TRY(weft_nccl_need(function, "a new rank's uniqueId", uniqueId));
        return weft_comm_init(&id, rank, nranks, &child->given, child->handle);
    }
    if (rank != -1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%s: rank is %d, but a rank that has a communicator must pass -1",
                         function, rank);
    return weft_comm_grow(weft_nccl_handle(comm), nranks, uniqueId ? &id : NULL, child->options,
                          child->handle);
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank,
                          ncclComm_t *newcomm, ncclConfig_t *config)
{
    WEFT_RANGE(WEFT_RANGE_GROW, comm, .made = newcomm);
    struct child child;
    weft_status status = read_child(__func__, newcomm, config, &child);

    if (status == WEFT_OK)
        status = grow(__func__, comm, nRanks, uniqueId, rank, &child);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommGrow);

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags)
{
    WEFT_RANGE(WEFT_RANGE_REVOKE, .comm = comm);

    if (!comm)
        return ncclSuccess;
    weft_status status = check_flags(__func__, revokeFlags, NCCL_REVOKE_DEFAULT);
    return weft_nccl_result(status != WEFT_OK ? status : weft_comm_revoke(weft_nccl_handle(comm)));
}
WEFT_PROFILING_ALIAS(ncclCommRevoke);

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    weft_handle handle = weft_nccl_handle(comm);
    weft_status status = check_flags(__func__, flags, NCCL_SUSPEND_MEM);
    struct weft_comm_info info;

    if (status == WEFT_OK)
        status = flags ? weft_comm_suspend(handle) : weft_comm_query(handle, &info);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommSuspend);

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    return weft_nccl_grouped_result(weft_comm_resume(weft_nccl_handle(comm)));
}
WEFT_PROFILING_ALIAS(ncclCommResume);

static weft_status read_statistic(const char *function, ncclComm_t comm, int stat, uint64_t *value)
{
    struct weft_comm_properties facts;

    WEFT_TRY(weft_nccl_need(function, "value", value));
    WEFT_TRY(weft_comm_describe(weft_nccl_handle(comm), &facts));
    const uint64_t values[] = {
        [WEFT_NCCL_STAT_SUSPEND] = facts.releasable_bytes,
        [WEFT_NCCL_STAT_SUSPENDED] = facts.suspended,
        [WEFT_NCCL_STAT_PERSIST] = facts.lasting_bytes,
        [WEFT_NCCL_STAT_TOTAL] = facts.releasable_bytes + facts.lasting_bytes,
    };
    if ((unsigned)stat >= sizeof values / sizeof values[0])
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: %d is not an ncclCommMemStat_t",
                         function, stat);
    *value = values[stat];
    return WEFT_OK;
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value)
{
    return weft_nccl_result(read_statistic(__func__, comm, (int)stat, value));
}
WEFT_PROFILING_ALIAS(ncclCommMemStats);
