/* Entry points for registered buffers, windows and one-sided calls. */
#include "convert.h"
#include "nvtx_ranges.h"
#include "weft/buffers.h"

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    weft_status status = weft_nccl_need(__func__, "handle", handle);

    if (status == WEFT_OK)
        status = weft_buffer_register(weft_nccl_handle(comm), buff, size, (weft_handle *)handle);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return weft_nccl_result(weft_buffer_deregister(weft_nccl_handle(comm), (weft_handle)handle));
}
WEFT_PROFILING_ALIAS(ncclCommDeregister);

/* `winFlags` is ignored: it has device API hints, and strict ordering, which all windows have. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags)
{
    weft_status status = weft_nccl_need(__func__, "win", win);

    (void)winFlags;
    if (status == WEFT_OK)
        status = weft_window_register(weft_nccl_handle(comm), buff, size, (weft_handle *)win);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win)
{
    return weft_nccl_result(weft_window_deregister(weft_nccl_handle(comm), (weft_handle)win));
}
WEFT_PROFILING_ALIAS(ncclCommWindowDeregister);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr)
{
    weft_status status = weft_nccl_need(__func__, "outUserPtr", outUserPtr);

    if (status == WEFT_OK)
        status = weft_window_locate(weft_nccl_handle(comm), (weft_handle)win, outUserPtr);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclWinGetUserPtr);

static weft_status submit_signal(const char *function, ncclComm_t comm, unsigned flags,
                                 const struct weft_one_sided *call)
{
    if (flags != 0)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: flags is %u, but must be 0",
                         function, flags);
    return weft_one_sided_submit(weft_nccl_handle(comm), call);
}

static weft_status count_bytes(size_t count, ncclDataType_t datatype, size_t *bytes)
{
    weft_datatype type;

    WEFT_TRY(weft_nccl_datatype("PutSignal", datatype, &type));
    if (__builtin_mul_overflow(count, weft_datatypes[type].bytes, bytes))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "PutSignal: no window holds %zu x %s",
                         count, weft_datatypes[type].name);
    return WEFT_OK;
}

/* NOLINTNEXTLINE(readability-function-size): the parameters are NCCL's */
ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream)
{
    struct weft_one_sided call = {
        .kind = WEFT_PUT_SIGNAL,
        .peer = peer,
        .context = ctx,
        .signal = sigIdx,
        .input = localbuff,
        .window = (weft_handle)peerWin,
        .at = peerWinOffset,
        .stream = stream,
    };
    weft_status status = count_bytes(count, datatype, &call.bytes);
    WEFT_RANGE(WEFT_RANGE_PUT_SIGNAL, comm, .bytes = call.bytes, .peer = peer, .context = ctx);

    if (status == WEFT_OK)
        status = submit_signal("PutSignal", comm, flags, &call);
    return weft_nccl_grouped_result(status);
}
WEFT_PROFILING_ALIAS(ncclPutSignal);

ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream)
{
    struct weft_one_sided call = {
        .kind = WEFT_SIGNAL, .peer = peer, .context = ctx, .signal = sigIdx, .stream = stream};
    WEFT_RANGE(WEFT_RANGE_SIGNAL, comm, .peer = peer, .context = ctx);

    return weft_nccl_grouped_result(submit_signal("Signal", comm, flags, &call));
}
WEFT_PROFILING_ALIAS(ncclSignal);

static weft_status submit_waits(int count, const ncclWaitSignalDesc_t *waits, ncclComm_t comm,
                                cudaStream_t stream)
{
    WEFT_TRY(weft_nccl_need("WaitSignal", "signalDescs", waits));
    if (count < 1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "WaitSignal: nDesc is %d, but must be at least 1", count);
    for (const ncclWaitSignalDesc_t *wait = waits; wait < waits + count; wait++) {
        struct weft_one_sided call = {
            .kind = WEFT_WAIT_SIGNAL,
            .peer = wait->peer,
            .context = wait->ctx,
            .signal = wait->sigIdx,
            .waits = wait->opCnt,
            .stream = stream,
        };

        WEFT_TRY(weft_one_sided_submit(weft_nccl_handle(comm), &call));
    }
    return WEFT_OK;
}

/* Runs as a group, so that if one descriptor is bad, no signal is consumed for the others. */
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm,
                            cudaStream_t stream)
{
    WEFT_RANGE(WEFT_RANGE_WAIT_SIGNAL, comm, .count = nDesc);

    weft_group_start();
    return weft_nccl_result(weft_group_end_call(submit_waits(nDesc, signalDescs, comm, stream)));
}
WEFT_PROFILING_ALIAS(ncclWaitSignal);
