/* Entry points that need no communicator. */
#include "convert.h"
#include "encryption.h"
#include "nvtx_ranges.h"
#include "weft/nccl_version.h"

#include <string.h>

ncclResult_t ncclGetVersion(int *version)
{
    weft_status status = weft_nccl_need(__func__, "version", version);

    if (status == WEFT_OK)
        *version = WEFT_NCCL_VERSION;
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclGetVersion);

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    weft_status status = weft_nccl_need(__func__, "uniqueId", uniqueId);
    struct weft_id id;

    _Static_assert(sizeof id == sizeof *uniqueId, "the ID is copied whole");
    if (status == WEFT_OK)
        status = weft_nccl_prepare_encryption(__func__);
    if (status == WEFT_OK)
        status = weft_make_id(&id);
    if (status == WEFT_OK)
        memcpy(uniqueId, &id, sizeof id);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclGetUniqueId);

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error (ncclGetLastError says which)",
        [ncclSystemError] = "unhandled system error (ncclGetLastError says which)",
        [ncclInternalError] = "internal error (a bug in Weft: please report it)",
        [ncclInvalidArgument] = "invalid argument (ncclGetLastError says which)",
        [ncclInvalidUsage] = "invalid usage (ncclGetLastError says how)",
        [ncclRemoteError] = "another rank failed or could not be reached",
        [ncclInProgress] = "operation in progress",
        [WEFT_NCCL_TIMEOUT] = "operation timed out",
    };

    return (unsigned)result < sizeof texts / sizeof texts[0] ? texts[result]
                                                             : "unknown result code";
}
WEFT_PROFILING_ALIAS(ncclGetErrorString);

/* As in NCCL, the message is the process's and the communicator is ignored. */
const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return weft_last_error();
}
WEFT_PROFILING_ALIAS(ncclGetLastError);

/* Does nothing: the log reads its settings for every line, so a change has taken effect already. */
void ncclResetDebugInit(void)
{
}
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
WEFT_PROFILING_ALIAS(ncclResetDebugInit);
#pragma GCC diagnostic pop

void ncclResetDebugInitInternal(void)
{
}

ncclResult_t ncclGroupStart(void)
{
    WEFT_RANGE(.kind = WEFT_RANGE_GROUP_START);

    weft_group_start();
    return ncclSuccess;
}
WEFT_PROFILING_ALIAS(ncclGroupStart);

ncclResult_t ncclGroupEnd(void)
{
    WEFT_RANGE(.kind = WEFT_RANGE_GROUP_END);

    return weft_nccl_result(weft_group_end());
}
WEFT_PROFILING_ALIAS(ncclGroupEnd);

/* The group is ended even if `simInfo` is bad. `simInfo` may be NULL. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo)
{
    struct weft_nccl_sim_info info = WEFT_NCCL_SIM_INFO_INITIALIZER;
    weft_status status = WEFT_OK;

    if (simInfo && (!weft_nccl_take(&info, simInfo) ||
                    info.size < offsetof(struct weft_nccl_sim_info, estimatedTime) + sizeof(float)))
        status = weft_group_set_error(
            weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                      "ncclSimInfo_t is not initialised: start from NCCL_SIM_INFO_INITIALIZER"));
    weft_status ended = weft_group_simulate(&info.estimatedTime);
    if (simInfo && status == WEFT_OK && ended == WEFT_OK)
        simInfo->estimatedTime = info.estimatedTime;
    return weft_nccl_result(status != WEFT_OK ? status : ended);
}
WEFT_PROFILING_ALIAS(ncclGroupSimulateEnd);

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    weft_status status = weft_nccl_need(__func__, "ptr", ptr);

    return weft_nccl_result(status != WEFT_OK ? status : weft_memory_alloc(size, ptr));
}
WEFT_PROFILING_ALIAS(ncclMemAlloc);

ncclResult_t ncclMemFree(void *ptr)
{
    return weft_nccl_result(weft_memory_free(ptr));
}
WEFT_PROFILING_ALIAS(ncclMemFree);
