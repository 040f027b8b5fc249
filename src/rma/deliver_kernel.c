/*
 * Launches the kernel weft_deliver, which copies pieces of peers' puts from the inbound ring, in
 * host memory, into GPU windows when no ncclWaitSignal comes to do so. The proxy may make no CUDA
 * call, so a short-lived thread does the launch. Only that thread may wait for the kernel without
 * a limit, since other GPU work can hold it up.
 */
#include "base/clock.h"
#include "exec/gpu/background_call.h"
#include "rma/internal.h"

/* How long a piece stays in the ring: ncclWaitSignal usually comes first, and saves the launch. */
#define LEFT_TO_A_WAIT_NS (2 * WEFT_NS_PER_MS)

/* The longest wait for a running weft_deliver. It is only reached if the context has died. */
#define AWAIT_NS WEFT_NS_PER_S
#define PAUSE_NS 50000

static bool has_pieces(const struct weft_windows *windows)
{
    const struct weft_signal_table *signal_table = windows->signal_table;
    const struct weft_host_flags *host_flags = windows->params.connections->inbox->host_flags;

    return __atomic_load_n(&signal_table->pushed, __ATOMIC_RELAXED) !=
               __atomic_load_n(&signal_table->drained, __ATOMIC_RELAXED) &&
           !__atomic_load_n(&host_flags->aborted, __ATOMIC_RELAXED) &&
           !atomic_load(&windows->closed);
}

/* Runs weft_deliver on a new stream, since the rank's may be blocked. False if CUDA refuses. */
static bool run_kernel(const struct weft_windows *windows)
{
    const struct weft_device *device = windows->params.gpu->device;
    struct weft_rma_args args = weft_gpu_rma_args(windows);
    CUlaunchConfig config = {.gridDimX = 1,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = WEFT_TEAM_THREADS,
                             .blockDimY = 1,
                             .blockDimZ = 1};
    CUstreamCaptureMode saved;
    bool has_run = false;

    if (!weft_device_enter_quietly(device, &saved))
        return false;
    if (weft_cuda.StreamCreate(&config.hStream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
        has_run = weft_cuda.LaunchKernelEx(&config, device->deliver, (void *[]){&args}, NULL) ==
                      CUDA_SUCCESS &&
                  weft_cuda.StreamSynchronize(config.hStream) == CUDA_SUCCESS;
        weft_cuda.StreamDestroy(config.hStream);
    }
    weft_device_leave(saved);
    return has_run;
}

/* If CUDA refuses the launch, `is_delivering` stays set, and only ncclWaitSignal copies pieces. */
static bool deliver(void *argument)
{
    struct weft_windows *windows = argument;

    if (run_kernel(windows))
        atomic_store(&windows->is_delivering, false);
    weft_gpu_release(windows->params.gpu);
    return true;
}

/* Takes a reference, unless `gpu` is being freed, during which the proxy still runs. */
static bool take_reference(struct weft_gpu *gpu)
{
    int references = atomic_load(&gpu->references);

    while (references > 0 &&
           !atomic_compare_exchange_weak(&gpu->references, &references, references + 1))
        continue;
    return references > 0;
}

/* Whether the oldest piece has been in the ring so long that no ncclWaitSignal seems to come. */
static bool is_overdue(struct weft_windows *windows)
{
    uint64_t oldest = __atomic_load_n(&windows->signal_table->drained, __ATOMIC_RELAXED);

    if (!has_pieces(windows)) {
        windows->oldest_since = 0;
        return false;
    }
    if (!windows->oldest_since || windows->oldest_piece != oldest) {
        windows->oldest_piece = oldest;
        windows->oldest_since = weft_now_ns();
    }
    return weft_now_ns() - windows->oldest_since >= LEFT_TO_A_WAIT_NS;
}

void weft_deliver_if_overdue(struct weft_windows *windows)
{
    if (!is_overdue(windows) || atomic_load(&windows->is_delivering) ||
        !take_reference(windows->params.gpu))
        return;
    atomic_store(&windows->is_delivering, true);
    weft_background_call_start(deliver, windows);
}

void weft_deliver_await(const struct weft_windows *windows)
{
    int64_t deadline = weft_now_ns() + AWAIT_NS;

    /* Pairs with weft_deliver's fence: we see that it runs, or it sees the discarded pieces. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    while (windows->signal_table &&
           __atomic_load_n(&windows->signal_table->delivering, __ATOMIC_ACQUIRE) &&
           weft_now_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
}
