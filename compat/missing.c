/*
 * NCCL's calls that Weft does not have yet. Each fails with a message that names it. Left out, it
 * would bind to any NVIDIA library that the program has loaded, and crash there on our handles.
 *
 * The arguments are never read, so this file leaves out nccl.h and its declarations.
 */
#include "weft/log.h"
#include "weft/weft.h"

#define NCCL_INVALID_USAGE 5

static int refuse(const char *function)
{
    weft_group_note(
        weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK, "this version of Weft does not have %s", function));
    return NCCL_INVALID_USAGE;
}

#define MISSING(name)                                                                              \
    __attribute__((weak, visibility("default"))) int name(void);                                   \
    int name(void)                                                                                 \
    {                                                                                              \
        return refuse(#name);                                                                      \
    }                                                                                              \
    extern int p##name(void) __attribute__((weak, alias(#name), visibility("default")))

MISSING(ncclAllGatherConfig);
MISSING(ncclAllReduceConfig);
MISSING(ncclAlltoAllConfig);
MISSING(ncclBroadcastConfig);
MISSING(ncclCommDeregister);
MISSING(ncclCommGetUniqueId);
MISSING(ncclCommGrow);

MISSING(ncclCommMemStats);
MISSING(ncclCommQueryProperties);
MISSING(ncclCommRegister);
MISSING(ncclCommResume);
MISSING(ncclCommRevoke);
MISSING(ncclCommShrink);
MISSING(ncclCommSplit);
MISSING(ncclCommSuspend);
MISSING(ncclCommWindowDeregister);
MISSING(ncclCommWindowRegister);
MISSING(ncclDevCommCreate);
MISSING(ncclDevCommDestroy);
MISSING(ncclGatherConfig);
MISSING(ncclGetCftDeviceLeInfo);
MISSING(ncclGetLsaDevicePointer);
MISSING(ncclGetLsaMultimemDevicePointer);
MISSING(ncclGetMultimemDeviceLeInfo);
MISSING(ncclGetMultimemDevicePointer);
MISSING(ncclGetPeerDeviceLeInfo);
MISSING(ncclGetPeerDevicePointer);
MISSING(ncclGinBarrierCreateRequirement);
MISSING(ncclGinInboxA2ACreateRequirement);
MISSING(ncclGinOutboxCreateRequirement);
MISSING(ncclGroupSimulateEnd);
MISSING(ncclLLA2ACreateRequirement);
MISSING(ncclLsaBarrierCreateRequirement);
MISSING(ncclParamBind);
MISSING(ncclParamGet);
MISSING(ncclParamGetAllParameterKeys);
MISSING(ncclParamGetI16);
MISSING(ncclParamGetI32);
MISSING(ncclParamGetI64);
MISSING(ncclParamGetI8);
MISSING(ncclParamGetParameter);
MISSING(ncclParamGetStr);
MISSING(ncclParamGetU16);
MISSING(ncclParamGetU32);
MISSING(ncclParamGetU64);
MISSING(ncclParamGetU8);
MISSING(ncclPutSignal);
MISSING(ncclReduceConfig);
MISSING(ncclReduceScatterConfig);
MISSING(ncclScatterConfig);
MISSING(ncclSetEncryption);
MISSING(ncclSignal);
MISSING(ncclWaitSignal);
MISSING(ncclWinGetUserPtr);
