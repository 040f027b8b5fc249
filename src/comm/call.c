#include "comm/call.h"

#include "plan/planner.h"
#include "weft/log.h"

enum who { NOBODY, ROOT, EVERYONE };

struct collective {
    const char *name;
    const char *peer_is; /* what the call's `peer` means, if anything */
    enum who reads, writes;
    bool per_rank; /* a buffer holds `count` elements for each rank */
};

static const struct collective collectives[WEFT_COLLECTIVE_COUNT] = {
    [WEFT_ALL_REDUCE] = {"AllReduce", NULL, EVERYONE, EVERYONE, false},
    [WEFT_REDUCE_SCATTER] = {"ReduceScatter", NULL, EVERYONE, EVERYONE, true},
    [WEFT_ALL_GATHER] = {"AllGather", NULL, EVERYONE, EVERYONE, true},
    [WEFT_REDUCE] = {"Reduce", "root", EVERYONE, ROOT, false},
    [WEFT_BROADCAST] = {"Broadcast", "root", ROOT, EVERYONE, false},
    [WEFT_ALL_TO_ALL] = {"AlltoAll", NULL, EVERYONE, EVERYONE, true},
    [WEFT_GATHER] = {"Gather", "root", EVERYONE, ROOT, true},
    [WEFT_SCATTER] = {"Scatter", "root", ROOT, EVERYONE, true},
    [WEFT_SEND] = {"Send", "peer", EVERYONE, NOBODY, false},
    [WEFT_RECV] = {"Recv", "peer", NOBODY, EVERYONE, false},
};

const char *weft_collective_name(weft_collective collective)
{
    return collectives[collective].name;
}

static bool includes(enum who who, const struct weft_call *call, int rank)
{
    return who == EVERYONE || (who == ROOT && call->peer == rank);
}

weft_status weft_call_check(const struct weft_call *call, int rank, int nranks)
{
    const struct collective *kind = &collectives[call->collective];
    const struct weft_datatype_info *type = &weft_datatypes[call->datatype];

    if (kind->peer_is && (call->peer < 0 || call->peer >= nranks))
        return weft_fail(WEFT_ERR_ARGUMENT, rank, "%s: %s %d is not a rank: they run from 0 to %d",
                         kind->name, kind->peer_is, call->peer, nranks - 1);
    if (call->count > WEFT_MAX_BYTES / type->bytes / (kind->per_rank ? (size_t)nranks : 1))
        return weft_fail(WEFT_ERR_ARGUMENT, rank, "%s(%zu x %s): a buffer may be at most %zu TiB",
                         kind->name, call->count, type->name, WEFT_MAX_BYTES >> 40);
    bool no_input = !call->input && includes(kind->reads, call, rank);
    bool no_output = !call->output && includes(kind->writes, call, rank);
    if (call->count > 0 && (no_input || no_output))
        return weft_fail(WEFT_ERR_ARGUMENT, rank, "%s(%zu x %s): the %s buffer is NULL", kind->name,
                         call->count, type->name, no_input ? "send" : "receive");
    return WEFT_OK;
}
