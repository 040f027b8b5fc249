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
MISSING(ncclGroupSimulateEnd);
MISSING(ncclPutSignal);
MISSING(ncclSignal);
MISSING(ncclWaitSignal);
MISSING(ncclWinGetUserPtr);
