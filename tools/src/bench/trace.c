#include "trace.h"

#include "../fail.h"
#include "toolkit.h"

#include <dlfcn.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20 };

/* CUPTI's callbacks take no context, and may run on a thread of its own. */
static struct bench_cupti cupti;
static int most_blocks;
static atomic_ullong sm_nanoseconds;
static atomic_bool has_untimed_kernel;

static void give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records)
{
    *buffer = tool_alloc_or_fail(BUFFER_BYTES, 1);
    *bytes = BUFFER_BYTES;
    *most_records = 0; /* as many as fit */
}

static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
                        size_t filled)
{
    (void)context, (void)stream, (void)bytes;
    struct bench_cupti_kernel *kernel = NULL;
    while (filled && cupti.cuptiActivityGetNextRecord(buffer, filled, &kernel) == 0) {
        if (kernel->kind != BENCH_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            continue;
        double blocks = (double)kernel->grid[0] * kernel->grid[1] * kernel->grid[2];
        if (kernel->start && kernel->end >= kernel->start)
            sm_nanoseconds += (uint64_t)fmin(blocks, most_blocks) * (kernel->end - kernel->start);
        else
            has_untimed_kernel = true;
    }
    free(buffer);
}

const char *bench_trace_start(int sms)
{
    void *handle = bench_toolkit_open("cupti");
    if (!handle || !BENCH_TOOLKIT_FIND(handle, cupti, cuptiActivityRegisterCallbacks) ||
        !BENCH_TOOLKIT_FIND(handle, cupti, cuptiActivityEnable) ||
        !BENCH_TOOLKIT_FIND(handle, cupti, cuptiActivityDisable) ||
        !BENCH_TOOLKIT_FIND(handle, cupti, cuptiActivityFlushAll) ||
        !BENCH_TOOLKIT_FIND(handle, cupti, cuptiActivityGetNextRecord))
        return "put the folder of libcupti.so.13 or libcupti.so.12 in LD_LIBRARY_PATH";
    most_blocks = sms;
    int status = cupti.cuptiActivityRegisterCallbacks(give_buffer, read_buffer);
    if (status == 0)
        status = cupti.cuptiActivityEnable(BENCH_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    static char refusal[64];
    snprintf(refusal, sizeof refusal, "CUPTI refused to trace kernels, with error %d", status);
    return status ? refusal : NULL;
}

void bench_trace_stop(void)
{
    cupti.cuptiActivityDisable(BENCH_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cupti.cuptiActivityFlushAll(BENCH_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

double bench_trace_take_sm_seconds(void)
{
    bool failed = cupti.cuptiActivityFlushAll(BENCH_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0;
    failed |= atomic_exchange(&has_untimed_kernel, false);
    double nanoseconds = (double)atomic_exchange(&sm_nanoseconds, 0);
    return failed || nanoseconds == 0 ? NAN : nanoseconds * 1e-9;
}
