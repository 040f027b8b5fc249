/* Entry points that make, describe and end communicators. */
#include "comm_config.h"
#include "encryption.h"
#include "nvtx_ranges.h"

#include <string.h>

/* The engine writes handles straight to the caller's variables, before it waits for other ranks. */
_Static_assert(sizeof(weft_handle) == sizeof(ncclComm_t), "a handle fits an ncclComm_t");

static weft_status init_rank(const char *function, ncclComm_t *comm, int nranks,
                             const ncclUniqueId *commId, int rank, const ncclConfig_t *config,
                             bool waits)
{
    struct weft_comm_options options;
    struct weft_id id;

    WEFT_TRY(weft_nccl_need(function, "comm", comm));
    *comm = NULL;
    WEFT_TRY(weft_nccl_config(function, config, &options));
    options.init_waits = waits;
    memcpy(&id, commId, sizeof id);
    return weft_comm_init(&id, rank, nranks, &options, (weft_handle *)comm);
}

/* Always blocks, whatever NCCL_COMM_BLOCKING says: its callers do not expect ncclInProgress. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    WEFT_RANGE(WEFT_RANGE_INIT_RANK, .made = comm);

    return weft_nccl_grouped_result(init_rank(__func__, comm, nranks, &commId, rank, NULL, true));
}
WEFT_PROFILING_ALIAS(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    WEFT_RANGE(WEFT_RANGE_INIT_RANK_CONFIG, .made = comm);

    return weft_nccl_grouped_result(
        init_rank(__func__, comm, nranks, &commId, rank, config, false));
}
WEFT_PROFILING_ALIAS(ncclCommInitRankConfig);

/* Weft's bootstrap needs only one root, so it uses the first ID and retires the others. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    WEFT_RANGE(WEFT_RANGE_INIT_RANK_SCALABLE, .made = newcomm);
    weft_status status = weft_nccl_need(__func__, "commIds", commIds);

    if (status == WEFT_OK && (nId < 1 || nId > nranks))
        status = weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                           "%s: nId is %d, but must be from 1 to nranks", __func__, nId);
    for (int i = 1; status == WEFT_OK && i < nId; i++) {
        struct weft_id id;

        memcpy(&id, &commIds[i], sizeof id);
        if (memcmp(&id, commIds, sizeof id) != 0)
            weft_retire_id(&id);
    }
    if (status == WEFT_OK)
        status = init_rank(__func__, newcomm, nranks, commIds, myrank, config, false);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommInitRankScalable);

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist)
{
    WEFT_RANGE(WEFT_RANGE_INIT_ALL, .made = ndev > 0 ? comm : NULL);
    weft_status status = weft_nccl_need(__func__, "comm", comm);

    if (status == WEFT_OK)
        status = weft_nccl_prepare_encryption(__func__);
    if (status == WEFT_OK)
        status = weft_comm_init_all(ndev, devlist, (weft_handle *)comm);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommInitAll);

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    WEFT_RANGE(WEFT_RANGE_FINALIZE, .comm = comm);

    return comm ? weft_nccl_result(weft_comm_finalize(weft_nccl_handle(comm))) : ncclSuccess;
}
WEFT_PROFILING_ALIAS(ncclCommFinalize);

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    WEFT_RANGE(WEFT_RANGE_DESTROY, .comm = comm);

    return comm ? weft_nccl_result(weft_comm_destroy(weft_nccl_handle(comm))) : ncclSuccess;
}
WEFT_PROFILING_ALIAS(ncclCommDestroy);

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    WEFT_RANGE(WEFT_RANGE_ABORT, .comm = comm);

    return comm ? weft_nccl_result(weft_comm_abort(weft_nccl_handle(comm))) : ncclSuccess;
}
WEFT_PROFILING_ALIAS(ncclCommAbort);

static weft_status query(const char *function, ncclComm_t comm, const void *answer,
                         struct weft_comm_info *info)
{
    WEFT_TRY(weft_nccl_need(function, "the pointer for the answer", answer));
    return weft_comm_query(weft_nccl_handle(comm), info);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    struct weft_comm_info info;
    weft_status status = weft_nccl_need(__func__, "the pointer for the answer", asyncError);

    if (status == WEFT_OK)
        status = weft_comm_poll(weft_nccl_handle(comm), &info);
    if (status == WEFT_OK)
        *asyncError = weft_nccl_result(info.error);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommGetAsyncError);

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    struct weft_comm_info info;
    weft_status status = query(__func__, comm, count, &info);

    if (status == WEFT_OK)
        *count = info.nranks;
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommCount);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    struct weft_comm_info info;
    weft_status status = query(__func__, comm, device, &info);

    if (status == WEFT_OK)
        *device = info.device;
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommCuDevice);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    struct weft_comm_info info;
    weft_status status = query(__func__, comm, rank, &info);

    if (status == WEFT_OK)
        *rank = info.rank;
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommUserRank);
