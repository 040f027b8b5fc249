/* Connects the one-sided calls to the rank's proxy: rings, staging slots and registrations. */
#include "base/sizes.h"
#include "base/thread.h"
#include "exec/gpu/background_call.h"
#include "memory/pinned_buffer.h"
#include "memory/shm.h"
#include "rma/proxy_puts.h"

#include <inttypes.h>
#include <stdlib.h>

static void attach(void *argument)
{
    struct weft_rma_proxy *rma = argument;

    rma->proxy->client = &rma->client;
}

static void detach(void *argument)
{
    ((struct weft_rma_proxy *)argument)->proxy->client = NULL;
}

static void disconnect_all(void *argument)
{
    struct weft_rma_proxy *rma = argument;

    for (int peer = 0; peer < rma->windows->nranks; peer++)
        weft_net_disconnect(rma->proxy->net, peer);
    detach(rma);
}

/* Frees the rings and `rma`, which may be NULL. Detach `rma` from the proxy first. */
static void free_client(struct weft_windows *windows, struct weft_rma_proxy *rma)
{
    weft_pages_release(&windows->outbound);
    weft_pages_release(&windows->inbound);
    if (!rma)
        return;
    if (rma->staging_region)
        weft_net_deregister(rma->proxy->net, rma->staging_region);
    if (rma->proxy != windows->params.connections->proxy)
        weft_proxy_destroy(rma->proxy);
    weft_pages_release(&rma->staging);
    free(rma);
}

static weft_status make_rings(struct weft_windows *windows)
{
    const struct weft_device *device = weft_windows_device(windows);
    size_t bytes = (size_t)WEFT_RING_PIECES * windows->piece_bytes;

    WEFT_TRY(weft_pinned_buffer_create(windows->rank, device, bytes, &windows->outbound.region,
                                       &windows->outbound.address));
    if (device)
        WEFT_TRY(weft_pinned_buffer_create(windows->rank, device, bytes, &windows->inbound.region,
                                           &windows->inbound.address));
    windows->signal_table->inbound = windows->inbound.address;
    return WEFT_OK;
}

static weft_status open_own_proxy(struct weft_rma_proxy *rma, struct weft_net_handle *handle)
{
    const struct weft_windows *windows = rma->windows;
    const struct weft_windows_params *params = &windows->params;
    struct weft_net_self self = {
        .id = params->id,
        .rank = windows->rank,
        .nranks = windows->nranks,
        .local_rank = windows->position,
        .gpu_bus = params->gpu ? params->gpu->device->bus : NULL,
        .wanted = params->network[0] ? params->network : NULL,
    };
    const struct weft_device *gpu = params->gpu ? params->gpu->device : NULL;
    CUstreamCaptureMode saved;
    /* A network plugin may call CUDA, although this proxy has only host memory. */
    bool has_context = gpu && weft_device_enter_quietly(gpu, &saved);
    weft_status status = weft_proxy_open(&self, NULL, handle, &rma->proxy);

    if (has_context)
        weft_device_leave(saved);
    if (status == WEFT_OK)
        rma->proxy->gpu = gpu;
    return status;
}

/*
 * Collective. On one host a rank has no proxy, so this starts one that has no FIFOs. It stays out
 * of `connections`, where it would tell the executors that the job has several hosts.
 */
static weft_status start_own_proxy(struct weft_windows *windows, struct weft_rma_exchange exchange,
                                   struct weft_rma_proxy *rma, weft_status status)
{
    struct weft_host_flags *host_flags = windows->params.connections->inbox->host_flags;
    struct weft_net_handle handle = {0};
    uint64_t *handles = NULL;

    if (status == WEFT_OK)
        status = open_own_proxy(rma, &handle);
    weft_status exchanged =
        weft_windows_allgather(windows, exchange, status, &handle, sizeof handle / 8, &handles);
    if (status == WEFT_OK)
        status = exchanged;
    if (status == WEFT_OK)
        status = weft_net_choose(rma->proxy->net, (struct weft_net_handle *)handles);
    free(handles);
    WEFT_TRY(status);
    rma->proxy->host_flags = host_flags;
    return weft_proxy_start(rma->proxy, host_flags->delivery.delivered);
}

static weft_status make_staging(struct weft_rma_proxy *rma)
{
    const struct weft_windows *windows = rma->windows;
    struct weft_net_memory memory = {.bytes = weft_rma_slot_at(windows, 2 * windows->nranks, 0),
                                     .dmabuf = -1};

    WEFT_TRY(weft_pinned_buffer_create(windows->rank, NULL, memory.bytes, &rma->staging.region,
                                       &rma->staging.address));
    weft_shm_place(rma->staging.region, weft_windows_device(windows));
    memory.base = rma->staging.address;
    rma->staging_region = weft_net_register(rma->proxy->net, &memory);
    if (!rma->staging_region)
        return weft_fail(WEFT_ERR_SYSTEM, windows->rank,
                         "cannot register %" PRIu64 " MiB for puts with %s: %m; raise the "
                         "locked-memory limit with `ulimit -l`",
                         weft_divide_up(memory.bytes, WEFT_MIB),
                         weft_net_describe(rma->proxy->net));
    return WEFT_OK;
}

/* Collective. Swaps staging keys and attaches to the proxy. No rank puts until all have done so. */
static weft_status join_proxy(struct weft_windows *windows, struct weft_rma_exchange exchange,
                              struct weft_rma_proxy *rma, weft_status status)
{
    uint64_t key = status == WEFT_OK ? rma->staging_region->key : 0, *keys = NULL;
    weft_status exchanged = weft_windows_allgather(windows, exchange, status, &key, 1, &keys);

    if (status == WEFT_OK)
        status = exchanged;
    for (int peer = 0; status == WEFT_OK && peer < windows->nranks; peer++)
        rma->peers[peer].staging_key = keys[peer];
    free(keys);
    WEFT_TRY(status);
    rma->uses_verbs = weft_net_is_rdma(rma->proxy->net);
    weft_proxy_call(rma->proxy, attach, rma);
    status = weft_windows_agree(windows, exchange, WEFT_OK);
    if (status != WEFT_OK)
        weft_proxy_call(rma->proxy, detach, rma);
    return status;
}

static weft_status start_client(struct weft_windows *windows, struct weft_rma_exchange exchange)
{
    struct weft_proxy *proxy = windows->params.connections->proxy;
    struct weft_rma_proxy *rma =
        calloc(1, sizeof *rma + (size_t)windows->nranks * sizeof *rma->peers);
    weft_status status = WEFT_ERR_SYSTEM;

    if (rma) {
        *rma =
            (struct weft_rma_proxy){.windows = windows,
                                    .proxy = proxy,
                                    .examined = windows->params.first_epoch,
                                    .client = {rma, weft_rma_proxy_step, weft_rma_proxy_on_event}};
        status = make_rings(windows);
    } else {
        weft_log_error(windows->rank, "out of memory");
    }
    if (!proxy)
        status = start_own_proxy(windows, exchange, rma, status);
    if (status == WEFT_OK)
        status = make_staging(rma);
    status = join_proxy(windows, exchange, rma, status);
    if (status != WEFT_OK) {
        free_client(windows, rma);
        return status;
    }
    windows->rma = rma;
    weft_log_info(windows->rank, "puts to windows that are not mapped here go by %s",
                  weft_net_describe(rma->proxy->net));
    return WEFT_OK;
}

/* A proxy that starts here inherits the CPUs of the GPU's NUMA node, like one that init starts. */
weft_status weft_rma_proxy_start(struct weft_windows *windows, struct weft_rma_exchange exchange)
{
    cpu_set_t before;
    bool confined =
        weft_thread_confine(&windows->params.near_cpus, windows->params.ranks_on_node, &before);
    weft_status status = start_client(windows, exchange);

    if (confined)
        sched_setaffinity(0, sizeof before, &before);
    return status;
}

void weft_rma_proxy_wake(const struct weft_windows *windows)
{
    if (windows->rma)
        weft_proxy_wake(windows->rma->proxy);
}

void weft_rma_proxy_register(const struct weft_windows *windows, struct weft_window *window)
{
    if (window->serial < WEFT_RMA_VALUE_LIMIT)
        weft_net_buffers_add(&windows->rma->proxy->buffers, window->registration, window->base,
                             window->bytes, weft_background_call_start, &window->net_buffer);
}

/*
 * If the network can write a GPU window, every put goes straight into it, even from a staging slot.
 * A staged one could wait in the inbound ring, and then overwrite the bytes of a later put.
 */
struct weft_net_buffer *weft_rma_proxy_route(const struct weft_windows *windows,
                                             const struct weft_window *target,
                                             struct weft_rma_op *put)
{
    uint64_t key = target->peers[put->peer].key;
    bool on_gpu = windows->params.gpu;

    if (!key || put->bytes < (windows->rma->uses_verbs && !on_gpu ? WEFT_LEAST_VERBS_ZCOPY : 1))
        return NULL;
    struct weft_net_buffer *source =
        weft_net_buffers_find(&windows->rma->proxy->buffers, put->from, put->bytes, &put->source);

    put->key = source || on_gpu ? key : 0;
    return source;
}

void weft_rma_proxy_cancel(const struct weft_windows *windows)
{
    const struct weft_signal_table *table = windows->signal_table;

    if (windows->rma && !windows->params.gpu &&
        __atomic_load_n(&table->accepted, __ATOMIC_ACQUIRE) != table->posted)
        weft_proxy_cancel_access(windows->rma->proxy);
}

void weft_rma_proxy_stop(struct weft_windows *windows)
{
    if (!windows->rma)
        return;
    weft_proxy_call(windows->rma->proxy, disconnect_all, windows->rma);
    for (struct weft_window *window = windows->list; window; window = window->next)
        weft_net_buffer_release(window->net_buffer);
    free_client(windows, windows->rma);
}
