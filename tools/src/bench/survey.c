#include "survey.h"

#include "../fail.h"
#include "buffers.h"

#include <math.h>

#define FIRST_CALL_BYTES 1024

/* Well beyond the caches. */
#define GPU_COPY_BYTES ((size_t)1 << 30)
#define HOST_COPY_BYTES ((size_t)64 << 20)

static struct weft_call float_sum(size_t bytes)
{
    struct weft_call call = {.collective = &weft_collectives[0],
                             .type = weft_bench_types,
                             .op = &weft_bench_ops[0],
                             .root = -1};
    while (call.type->id != ncclFloat32)
        call.type++;
    weft_call_set_size(&call, bytes, 1);
    return call;
}

double weft_survey_join(struct weft_library *library)
{
    struct weft_call call = float_sum(FIRST_CALL_BYTES);
    struct weft_buffers buffers;
    /* This also gets CUDA's first allocations, fills and copies done before the clock starts. */
    weft_buffers_open(&buffers, library, WEFT_UNREGISTERED, call.bytes, 0);
    weft_buffers_fill_for_check(&buffers, &call, WEFT_OUT_OF_PLACE, 1);
    double start = weft_team_start_clock(library->team);
    weft_library_join(library);
    call.collective->enqueue(library, &call, buffers.send, buffers.recv);
    weft_library_wait(library);
    weft_team_barrier(library->team);
    double seconds = weft_team_clock() - start;
    if (weft_buffers_count_wrong(&buffers, &call, WEFT_OUT_OF_PLACE, 1))
        WEFT_FAIL("the first all-reduce of %s gave a wrong result", library->path);
    weft_buffers_close(&buffers);
    return seconds;
}

double weft_survey_copy(const struct weft_library *library)
{
    enum { TRIES = 5, COPIES = 4 };
    const struct weft_device *device = library->device;
    struct weft_call call = float_sum(device->gpus ? GPU_COPY_BYTES : HOST_COPY_BYTES);
    struct weft_buffers buffers;
    weft_buffers_open(&buffers, library, WEFT_UNREGISTERED, call.bytes, 0);
    weft_buffers_fill_for_timing(&buffers, &call, WEFT_OUT_OF_PLACE, 1);
    /* It serves as a limit, so the best try counts. */
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        double start = weft_team_clock();
        for (int copy = 0; copy < COPIES; copy++)
            weft_device_copy(device, buffers.recv, buffers.send, call.bytes);
        weft_device_wait(device);
        best = fmin(best, weft_team_clock() - start);
    }
    weft_buffers_close(&buffers);
    return 2.0 * COPIES * (double)call.bytes / best;
}
