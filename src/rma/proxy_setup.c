/* Connects the one-sided calls to the rank's proxy: rings, staging slots and registrations. */
#include "base/config.h"
#include "base/sizes.h"
#include "base/thread.h"
#include "memory/mem_alloc_host.h"
#include "memory/pinned_buffer.h"
#include "memory/shm.h"
#include "rma/proxy_puts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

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

/* Accepts NULL. The proxy must no longer have `rma` as its client. */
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

    return weft_proxy_open(&self, NULL, handle, &rma->proxy);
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

/* Collective. The last exchange keeps a rank from putting before its peers' proxies can take it. */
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

/*
 * Verbs pins pages, and would go on using them after the program had mapped others at the same
 * address. So it gets only ncclMemAlloc's shared memory, which the window keeps mapped. It pins a
 * second mapping of that, since before Linux 5.12 a forked child loses any mapping that is pinned.
 * Returns the window's address in that mapping, or NULL.
 */
static char *map_alias(const struct weft_windows *windows, struct weft_window *window)
{
    const struct weft_region *own = window->local[windows->position].block.region;
    int fd = own ? weft_mem_alloc_host_export(own) : -1;

    if (fd < 0)
        return NULL;
    window->alias = weft_mem_alloc_host_import(fd, own->offset, own->bytes);
    close(fd);
    return window->alias ? window->alias->base + (window->base - own->base) : NULL;
}

void weft_rma_proxy_register(const struct weft_windows *windows, struct weft_window *window)
{
    struct weft_net *net = windows->rma->proxy->net;
    struct weft_net_memory memory = {.bytes = window->bytes, .dmabuf = -1};

    if (windows->params.gpu || window->serial >= WEFT_RMA_VALUE_LIMIT ||
        !weft_config_number(WEFT_SETTING_ZERO_COPY))
        return;
    memory.base = windows->rma->uses_verbs ? map_alias(windows, window) : window->base;
    if (!memory.base)
        weft_log_info(windows->rank,
                      "a window's puts over %s will be staged; take it from ncclMemAlloc",
                      weft_net_describe(net));
    else if (!(window->region = weft_net_register(net, &memory)))
        weft_log_info(windows->rank,
                      "cannot register a window of %zu bytes with %s (%m), so its puts will be "
                      "staged; see `ulimit -l`",
                      memory.bytes, weft_net_describe(net));
}

void weft_rma_proxy_deregister(const struct weft_windows *windows, struct weft_window *window)
{
    if (window->region)
        weft_net_deregister(windows->rma->proxy->net, window->region);
    weft_region_release(window->alias);
}

bool weft_rma_proxy_prefers_zcopy(const struct weft_windows *windows, size_t bytes)
{
    return bytes >= (windows->rma->uses_verbs ? WEFT_LEAST_VERBS_ZCOPY : 1);
}

static void cancel(void *argument)
{
    struct weft_rma_proxy *rma = argument;
    const struct weft_signal_table *table = rma->windows->signal_table;

    rma->is_cancelled = true;
    /*
     * These pieces will never be sent. A target that we have asked for write access would wait up
     * to 1 s for them when it deregisters its window, unless we disconnect.
     */
    for (uint32_t count = table->taken; rma->uses_verbs && count != table->posted; count++)
        if (rma->zcopy_pieces[count % WEFT_RING_PIECES].access >= WEFT_ACCESS_ASKED)
            weft_net_disconnect(rma->proxy->net,
                                (int)table->outbound_pieces[count % WEFT_RING_PIECES].peer);
    for (int peer = 0; peer < rma->windows->nranks; peer++)
        if (rma->peers[peer].undelivered > 0)
            weft_net_disconnect(rma->proxy->net, peer);
}

void weft_rma_proxy_cancel(const struct weft_windows *windows)
{
    if (windows->rma && atomic_load(&windows->rma->zcopy_unfinished) > 0)
        weft_proxy_call(windows->rma->proxy, cancel, windows->rma);
}

void weft_rma_proxy_stop(struct weft_windows *windows)
{
    if (!windows->rma)
        return;
    weft_proxy_call(windows->rma->proxy, disconnect_all, windows->rma);
    for (struct weft_window *window = windows->list; window; window = window->next)
        weft_rma_proxy_deregister(windows, window);
    free_client(windows, windows->rma);
}
