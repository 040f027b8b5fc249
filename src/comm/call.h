/* Checks a call's arguments against the table of collectives. */
#ifndef WEFT_COMM_CALL_H
#define WEFT_COMM_CALL_H

#include "weft/call.h"

weft_status weft_call_check(const struct weft_call *call, int rank, int nranks);

static inline bool weft_call_is_transfer(const struct weft_call *call)
{
    return call->collective == WEFT_SEND || call->collective == WEFT_RECV;
}

static inline size_t weft_call_bytes(const struct weft_call *call)
{
    return call->count * weft_datatypes[call->datatype].bytes;
}

#endif
