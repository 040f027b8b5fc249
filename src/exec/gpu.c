#include "exec/gpu.h"

#include "base/sizes.h"
#include "exec/clique.h"
#include "exec/reaper.h"
#include "transport/ipc.h"

#include <stdlib.h>

static char *carve(char **at, size_t bytes)
{
    char *start = *at;

    *at += weft_round_up(bytes, 256);
    return start;
}

static weft_status allocate_state(struct weft_gpu *gpu)
{
    struct weft_view *view = &gpu->view;
    size_t links_bytes = view->nranks * sizeof(struct weft_link);
    size_t counts_bytes = (size_t)gpu->layout.lanes * view->nranks * sizeof(struct weft_counts);
    size_t bytes = 2 * WEFT_TABLE_BYTES + links_bytes + counts_bytes + WEFT_KIB;

    WEFT_TRY(weft_ipc_create(view->rank, gpu->device, bytes, &gpu->state));
    char *at = gpu->state->base;
    view->halted = (uint32_t *)carve(&at, sizeof *view->halted);
    view->links = (struct weft_link *)carve(&at, links_bytes);
    view->counts = (struct weft_counts *)carve(&at, counts_bytes);
    gpu->table = (uint32_t *)carve(&at, WEFT_TABLE_BYTES);
    gpu->side_table = (uint32_t *)carve(&at, WEFT_TABLE_BYTES);
    return WEFT_OK;
}

weft_status weft_gpu_create(struct weft_inbox *inbox, const struct weft_layout *layout,
                            const struct weft_gpu_terms *terms, struct weft_gpu **created)
{
    struct weft_device *device = inbox->shape.device;
    int rank = inbox->shape.rank;
    struct weft_gpu *gpu = *created = malloc(sizeof *gpu);

    if (!gpu) {
        weft_inbox_destroy(inbox);
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    }
    *gpu = (struct weft_gpu){
        .references = 1,
        .device = device,
        .terms = *terms,
        .layout = *layout,
        .inbox = inbox,
        .view = {.board = inbox->gpu_board, .rank = rank, .nranks = layout->nranks},
    };
    for (int i = 0; i < WEFT_CHANNEL_COUNT; i++)
        gpu->view.channels[i] = layout->channels[i];
    WEFT_TRY(allocate_state(gpu));
    WEFT_TRY(WEFT_CUDA(rank, StreamCreate, &gpu->side, CU_STREAM_NON_BLOCKING));
    WEFT_TRY(WEFT_CUDA(rank, EventCreate, &gpu->joint, CU_EVENT_DISABLE_TIMING));
    return WEFT_CUDA(rank, EventCreate, &gpu->order.done, CU_EVENT_DISABLE_TIMING);
}

weft_status weft_gpu_prepare(struct weft_gpu *gpu, enum weft_prepare_phase phase,
                             uint32_t first_epoch, uint64_t probe)
{
    struct weft_prepare_args args = {gpu->view, phase, first_epoch, probe};
    struct weft_grid grid = {gpu->view.nranks, WEFT_TEAM_THREADS, false};
    int rank = gpu->view.rank;

    if (phase == WEFT_PREPARE_RESET)
        WEFT_TRY(WEFT_CUDA(rank, MemcpyHtoDAsync, (CUdeviceptr)gpu->view.links, gpu->inbox->links,
                           gpu->view.nranks * sizeof(struct weft_link), gpu->side));
    WEFT_TRY(weft_device_launch(rank, gpu->device->prepare, grid, gpu->side, &args));
    return WEFT_CUDA(rank, StreamSynchronize, gpu->side);
}

weft_status weft_gpu_drain(struct weft_gpu *gpu)
{
    CUstreamCaptureMode saved;

    /* Programs destroy communicators while they exit, when the driver may already be gone. */
    if (!weft_device_enter_quietly(gpu->device, &saved))
        return WEFT_OK;
    weft_status status = WEFT_CUDA(gpu->view.rank, EventSynchronize, gpu->order.done);
    weft_device_leave(saved);
    return status;
}

void weft_gpu_abort(struct weft_gpu *gpu)
{
    struct weft_board *board = gpu->inbox->board;

    __atomic_store_n(&board->aborted, 1, __ATOMIC_RELAXED);
    /* Pairs with the fence in weft_arm: it clears a bell before we ring it, or it sees the abort.
     */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (int peer = 0; peer < gpu->view.nranks; peer++)
        __atomic_store_n(&board->bells[peer], 1, __ATOMIC_RELAXED);
}

/* Returns false while launched work may still touch the memory. */
static bool try_free(void *argument)
{
    struct weft_gpu *gpu = argument;
    CUstreamCaptureMode saved;
    bool entered = weft_device_enter_quietly(gpu->device, &saved);

    if (entered && gpu->order.done &&
        weft_cuda.EventQuery(gpu->order.done) == CUDA_ERROR_NOT_READY) {
        weft_device_leave(saved);
        return false;
    }
    if (entered && gpu->order.done)
        weft_cuda.EventDestroy(gpu->order.done);
    if (entered && gpu->joint)
        weft_cuda.EventDestroy(gpu->joint);
    if (entered && gpu->side)
        weft_cuda.StreamDestroy(gpu->side);
    weft_region_release(gpu->state);
    weft_inbox_destroy(gpu->inbox);
    if (entered)
        weft_device_leave(saved);
    weft_order_forget_graphs(&gpu->order);
    weft_clique_release(gpu->clique);
    free(gpu);
    return true;
}

void weft_gpu_release(struct weft_gpu *gpu)
{
    if (atomic_fetch_sub(&gpu->references, 1) == 1)
        weft_reaper_start(try_free, gpu);
}
