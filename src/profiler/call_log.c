#include "profiler/call_log.h"

#include "base/debug_subsys.h"
#include "profiler/nccl_terms.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Up to the stream, the text is NCCL's own line, for which people have written parsers. */
static void log_as(const struct weft_profiler *profiler, const char *function,
                   const struct weft_call *call, uint64_t number, struct weft_plan_summary summary)
{
    const struct weft_device *device = profiler->of.device;
    char host[HOST_NAME_MAX + 1] = "", text[512];

    gethostname(host, sizeof host - 1);
    snprintf(text, sizeof text,
             "%.*s:%d:%ld [%d] NCCL INFO %s: opCount %" PRIx64 " sendbuff %p recvbuff %p count %zu "
             "datatype %d op %d root %d comm %#" PRIxPTR " [nranks=%d] stream %p Algo %s proto %s",
             (int)strcspn(host, "."), host, (int)getpid(), syscall(SYS_gettid),
             device ? device->ordinal : 0, function, number, call->input, call->output, call->count,
             weft_nccl_datatype_number(call->datatype), weft_nccl_op_number(call), call->peer,
             (uintptr_t)profiler->of.handle, profiler->plugin.nranks, call->stream,
             summary.algorithm, summary.protocol);
    weft_subsys_log(WEFT_SUBSYS_COLL, profiler->plugin.rank, text);
}

void weft_call_log(const struct weft_profiler *profiler, const struct weft_call *call,
                   uint64_t number, struct weft_plan_summary summary)
{
    log_as(profiler, weft_collective_name(call->collective), call, number, summary);
}

void weft_call_log_one_sided(const struct weft_profiler *profiler,
                             const struct weft_one_sided *call)
{
    struct weft_call in_bytes = {.datatype = WEFT_INT8,
                                 .peer = call->peer,
                                 .count = call->bytes,
                                 .input = call->input,
                                 .stream = call->stream};

    log_as(profiler, weft_one_sided_name(call->kind), &in_bytes,
           atomic_load(&profiler->collectives), (struct weft_plan_summary){"ONE_SIDED", "NONE"});
}
