#include "convert.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define CONFIG_MAGIC 0xcafebeef

ncclResult_t weft_nccl_result(weft_status status)
{
    switch (status) {
    case WEFT_OK:
        return ncclSuccess;
    case WEFT_ERR_CUDA:
        return ncclUnhandledCudaError;
    case WEFT_ERR_SYSTEM:
        return ncclSystemError;
    case WEFT_ERR_ARGUMENT:
        return ncclInvalidArgument;
    case WEFT_ERR_USAGE:
        return ncclInvalidUsage;
    case WEFT_ERR_REMOTE:
        return ncclRemoteError;
    case WEFT_ERR_TIMEOUT:
        return (ncclResult_t)WEFT_NCCL_TIMEOUT;
    case WEFT_IN_PROGRESS:
        return ncclInProgress;
    case WEFT_ERR_INTERNAL:
        break;
    }
    return ncclInternalError;
}

ncclResult_t weft_nccl_grouped_result(weft_status status)
{
    return status == WEFT_OK ? ncclSuccess : weft_nccl_result(weft_group_note(status));
}

weft_status weft_nccl_datatype(const char *function, ncclDataType_t datatype,
                               weft_datatype *converted)
{
    static const weft_datatype datatypes[] = {
        [ncclInt8] = WEFT_INT8,
        [ncclUint8] = WEFT_UINT8,
        [ncclInt32] = WEFT_INT32,
        [ncclUint32] = WEFT_UINT32,
        [ncclInt64] = WEFT_INT64,
        [ncclUint64] = WEFT_UINT64,
        [ncclFloat16] = WEFT_FLOAT16,
        [ncclFloat32] = WEFT_FLOAT32,
        [ncclFloat64] = WEFT_FLOAT64,
        [WEFT_NCCL_BFLOAT16] = WEFT_BFLOAT16,
        [WEFT_NCCL_FLOAT8E4M3] = WEFT_FLOAT8E4M3,
        [WEFT_NCCL_FLOAT8E5M2] = WEFT_FLOAT8E5M2,
    };
    _Static_assert(sizeof datatypes / sizeof datatypes[0] == WEFT_DATATYPE_COUNT, "one row each");

    if ((unsigned)datatype >= WEFT_DATATYPE_COUNT)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: %d is not an ncclDataType_t",
                         function, (int)datatype);
    *converted = datatypes[datatype];
    return WEFT_OK;
}

weft_status weft_nccl_op(const char *function, ncclRedOp_t op, struct weft_call *call)
{
    static const weft_op ops[ncclNumOps] = {
        [ncclSum] = WEFT_SUM, [ncclProd] = WEFT_PROD, [ncclMax] = WEFT_MAX,
        [ncclMin] = WEFT_MIN, [ncclAvg] = WEFT_AVG,
    };

    if ((unsigned)op > (unsigned)ncclNumOps + WEFT_PREMUL_MAX)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: %d is not an ncclRedOp_t", function,
                         (int)op);
    call->op = op < ncclNumOps ? ops[op] : WEFT_PREMUL_SUM;
    call->premul = (int)op - ncclNumOps;
    return WEFT_OK;
}

ncclRedOp_t weft_nccl_premul_op(int premul)
{
    return (ncclRedOp_t)(ncclNumOps + premul);
}

static weft_status convert_blocks(const char *name, int value, int *blocks)
{
    if (value != INT_MIN && value < 1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t: %s is %d, but must be positive", name, value);
    *blocks = value == INT_MIN ? 0 : value;
    return WEFT_OK;
}

/* The struct grows between releases, so only what the caller's version has is read. */
weft_status weft_nccl_config(const ncclConfig_t *config, struct weft_comm_options *options)
{
    ncclConfig_t known = NCCL_CONFIG_INITIALIZER;

    *options = (struct weft_comm_options){.device = WEFT_CURRENT_DEVICE};
    if (!config)
        return WEFT_OK;
    if (config->magic != CONFIG_MAGIC || config->size < offsetof(ncclConfig_t, blocking))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t is not initialised: start from NCCL_CONFIG_INITIALIZER");
    memcpy(&known, config, config->size < sizeof known ? config->size : sizeof known);
    if (known.blocking != INT_MIN && known.blocking != 0 && known.blocking != 1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t: blocking is %d, but must be 0 or 1", known.blocking);
    if (known.netName)
        snprintf(options->network, sizeof options->network, "%s", known.netName);
    WEFT_TRY(convert_blocks("minCTAs", known.minCTAs, &options->min_blocks));
    WEFT_TRY(convert_blocks("maxCTAs", known.maxCTAs, &options->max_blocks));
    if (options->max_blocks && options->min_blocks > options->max_blocks)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t: minCTAs (%d) is above maxCTAs (%d)", options->min_blocks,
                         options->max_blocks);
    return WEFT_OK;
}
