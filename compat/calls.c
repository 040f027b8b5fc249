/* Entry points that move data, and the ops that they take. */
#include "coll_config.h"
#include "convert.h"
#include "nvtx_ranges.h"

/* Not inlined, so that a call without a range sets up nothing for one. */
static __attribute__((noinline)) weft_status
submit_in_range(ncclComm_t comm, const struct weft_call *call, ncclRedOp_t op)
{
    WEFT_RANGE(call->collective, comm, .bytes = weft_call_bytes(call), .peer = call->peer,
               .op = (int)op);

    return weft_submit(weft_nccl_handle(comm), call);
}

/* What all these calls have in common. Those with no op pass ncclSum, and those with no root 0. */
static ncclResult_t submit(weft_collective collective, const void *sendbuff, void *recvbuff,
                           size_t count, ncclDataType_t datatype, ncclRedOp_t op, int peer,
                           ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config)
{
    const char *function = weft_collective_name(collective);
    struct weft_call call = {
        .collective = collective,
        .peer = peer,
        .count = count,
        .input = sendbuff,
        .output = recvbuff,
        .stream = stream,
    };
    weft_status status = weft_nccl_datatype(function, datatype, &call.datatype);

    if (status == WEFT_OK)
        status = weft_nccl_op(function, op, &call);
    if (status == WEFT_OK && config)
        status = weft_nccl_coll_config(function, config, &call);
    if (status == WEFT_OK)
        status = weft_ranges_are_wanted() ? submit_in_range(comm, &call, op)
                                          : weft_submit(weft_nccl_handle(comm), &call);
    return weft_nccl_grouped_result(status);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    return submit(WEFT_ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0, comm, stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclAllReduce);

ncclResult_t ncclAllReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclAllReduceConfig);

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    return submit(WEFT_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0, comm, stream,
                  NULL);
}
WEFT_PROFILING_ALIAS(ncclReduceScatter);

ncclResult_t ncclReduceScatterConfig(const void *sendbuff, void *recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclReduceScatterConfig);

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0, comm,
                  stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclAllGather);

ncclResult_t ncclAllGatherConfig(const void *sendbuff, void *recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return submit(WEFT_ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0, comm,
                  stream, config);
}
WEFT_PROFILING_ALIAS(ncclAllGatherConfig);

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_REDUCE, sendbuff, recvbuff, count, datatype, op, root, comm, stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclReduce);

ncclResult_t ncclReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_REDUCE, sendbuff, recvbuff, count, datatype, op, root, comm, stream, config);
}
WEFT_PROFILING_ALIAS(ncclReduceConfig);

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_BROADCAST, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  NULL);
}
WEFT_PROFILING_ALIAS(ncclBroadcast);

ncclResult_t ncclBroadcastConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_BROADCAST, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclBroadcastConfig);

ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return submit(WEFT_BROADCAST, buff, buff, count, datatype, ncclSum, root, comm, stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclBcast);

ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_ALL_TO_ALL, sendbuff, recvbuff, count, datatype, ncclSum, 0, comm, stream,
                  NULL);
}
WEFT_PROFILING_ALIAS(ncclAlltoAll);

ncclResult_t ncclAlltoAllConfig(const void *sendbuff, void *recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config)
{
    return submit(WEFT_ALL_TO_ALL, sendbuff, recvbuff, count, datatype, ncclSum, 0, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclAlltoAllConfig);

ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_GATHER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  NULL);
}
WEFT_PROFILING_ALIAS(ncclGather);

ncclResult_t ncclGatherConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_GATHER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclGatherConfig);

ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_SCATTER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  NULL);
}
WEFT_PROFILING_ALIAS(ncclScatter);

ncclResult_t ncclScatterConfig(const void *sendbuff, void *recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               cudaStream_t stream, const ncclCollConfig_t *config)
{
    return submit(WEFT_SCATTER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream,
                  config);
}
WEFT_PROFILING_ALIAS(ncclScatterConfig);

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_SEND, sendbuff, NULL, count, datatype, ncclSum, peer, comm, stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclSend);

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit(WEFT_RECV, NULL, recvbuff, count, datatype, ncclSum, peer, comm, stream, NULL);
}
WEFT_PROFILING_ALIAS(ncclRecv);

static weft_status create_premul(const char *function, ncclRedOp_t *op, const void *scalar,
                                 ncclDataType_t datatype, ncclScalarResidence_t residence,
                                 ncclComm_t comm)
{
    weft_datatype converted = WEFT_INT8;
    int premul = 0;

    WEFT_TRY(weft_nccl_need(function, "op", op));
    WEFT_TRY(weft_nccl_datatype(function, datatype, &converted));
    if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: %d is not an ncclScalarResidence_t",
                         function, (int)residence);
    WEFT_TRY(weft_premul_create(weft_nccl_handle(comm), converted, scalar,
                                residence == ncclScalarDevice, &premul));
    *op = weft_nccl_premul_op(premul);
    return WEFT_OK;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    return weft_nccl_result(create_premul(__func__, op, scalar, datatype, residence, comm));
}
WEFT_PROFILING_ALIAS(ncclRedOpCreatePreMulSum);

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    struct weft_call call = {0};
    weft_status status = weft_nccl_op(__func__, op, &call);

    if (status == WEFT_OK && call.op != WEFT_PREMUL_SUM)
        status = weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: a built-in op cannot be destroyed",
                           __func__);
    if (status == WEFT_OK)
        status = weft_premul_destroy(weft_nccl_handle(comm), call.premul);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclRedOpDestroy);
