/* Registers and deregisters windows, and finds the windows that a call uses. */
#include "exec/gpu/background_call.h"
#include "rma/internal.h"

#include <stdlib.h>

struct window_info {
    uint64_t base, bytes;
    uint64_t exported; /* its registration number, or 0 if local ranks have not mapped it */
};

void weft_window_free(struct weft_window *window)
{
    for (int position = 0; position < window->local_count; position++)
        weft_region_ref_release(window->local[position].block);
    free(window->peers);
    free(window);
}

/* Frees a GPU window. Returns false while launched puts may still use its mappings of peers. */
static bool try_free(void *argument)
{
    struct weft_window *window = argument;
    struct weft_gpu *gpu = window->gpu;

    if (weft_gpu_is_busy(gpu))
        return false;
    weft_window_free(window);
    weft_gpu_release(gpu);
    return true;
}

void weft_window_release(const struct weft_windows *windows, struct weft_window *window)
{
    if (!window || atomic_fetch_sub(&window->references, 1) != 1)
        return;
    weft_net_buffer_release(window->net_buffer);
    window->gpu = windows->params.gpu;
    if (!window->gpu) {
        weft_window_free(window);
        return;
    }
    atomic_fetch_add(&window->gpu->references, 1);
    weft_background_call_start(try_free, window);
}

struct weft_window *weft_windows_find_serial(const struct weft_windows *windows, uint64_t serial)
{
    struct weft_window *window = windows->list;

    while (window && window->serial != serial)
        window = window->next;
    return window;
}

/* The list's pointer to the window, or its last pointer, which is NULL. */
static struct weft_window **find(struct weft_windows *windows, weft_handle handle)
{
    struct weft_window **entry = &windows->list;

    while (*entry && (*entry)->handle != handle)
        entry = &(*entry)->next;
    return entry;
}

static weft_status fail_no_window(const struct weft_windows *windows, const char *function,
                                  weft_handle handle)
{
    return weft_fail(WEFT_ERR_ARGUMENT, windows->rank, "%s: the window is %s", function,
                     handle ? "deregistered, or is not this rank's in this communicator" : "NULL");
}

static weft_status get_window(struct weft_windows *windows, const char *function,
                              weft_handle handle, struct weft_window **window)
{
    pthread_mutex_lock(&windows->lock);
    *window = *find(windows, handle);
    if (*window)
        atomic_fetch_add(&(*window)->references, 1);
    pthread_mutex_unlock(&windows->lock);
    return *window ? WEFT_OK : fail_no_window(windows, function, handle);
}

weft_status weft_windows_remove(struct weft_windows *windows, weft_handle handle)
{
    pthread_mutex_lock(&windows->lock);
    struct weft_window **entry = find(windows, handle), *window = *entry;
    if (window) {
        *entry = window->next;
        weft_inbound_discard(windows, window->serial);
    }
    pthread_mutex_unlock(&windows->lock);
    if (!window)
        return fail_no_window(windows, "CommWindowDeregister", handle);
    weft_deliver_await(windows);
    weft_write_access_await(windows, window);
    weft_registry_remove(windows->params.registry, window->registration);
    if (window->net_buffer)
        weft_net_buffers_remove(window->net_buffer->table, window->registration);
    weft_window_release(windows, window);
    return WEFT_OK;
}

void weft_windows_close(struct weft_windows *windows)
{
    pthread_mutex_lock(&windows->lock);
    atomic_store(&windows->closed, true);
    for (const struct weft_window *window = windows->list; window; window = window->next)
        weft_inbound_discard(windows, window->serial);
    pthread_mutex_unlock(&windows->lock);
    weft_deliver_await(windows);
    weft_write_access_revoke(windows);
}

/* Makes our part of a window, and lists it now, since a peer that learns of it may put at once. */
static weft_status open_window(struct weft_windows *windows, void *at, size_t bytes,
                               struct weft_window **opened)
{
    struct weft_window *window =
        calloc(1, sizeof *window + (size_t)windows->local_count * sizeof window->local[0]);
    struct weft_window_peer *peers = calloc((size_t)windows->nranks, sizeof *peers);

    windows->last_serial++;
    if (!window || !peers) {
        free(window);
        free(peers);
        return weft_fail(WEFT_ERR_SYSTEM, windows->rank, "out of memory");
    }
    *window = (struct weft_window){.references = 1,
                                   .handle = weft_registry_new_number(),
                                   .registration = weft_registry_new_number(),
                                   .serial = windows->last_serial,
                                   .base = at,
                                   .bytes = bytes,
                                   .peers = peers,
                                   .local_count = windows->local_count};
    window->local[windows->position] =
        (struct weft_local_window){at, weft_mem_alloc_find(at, bytes)};
    pthread_mutex_lock(&windows->lock);
    window->next = windows->list;
    windows->list = *opened = window;
    pthread_mutex_unlock(&windows->lock);
    return weft_registry_add(windows->params.registry, window->registration, at, bytes);
}

static weft_status map_peer(struct weft_windows *windows, struct weft_window *window, int peer,
                            const struct window_info *info)
{
    int position = weft_windows_position(windows, peer);
    uint64_t offset = 0;

    window->peers[peer].bytes = info->bytes;
    if (position < 0 || peer == windows->rank || !info->exported)
        return WEFT_OK;
    if (!weft_registry_borrow(windows->params.registry, position, info->exported, &offset,
                              &window->local[position].block))
        return weft_fail(WEFT_ERR_REMOTE, windows->rank, "rank %d withdrew its window", peer);
    window->local[position].base = (char *)(info->base + offset);
    return WEFT_OK;
}

/*
 * Maps local peers' parts of the window, and exchanges network keys. That exchange also keeps a
 * rank from removing its part before its peers have mapped it.
 */
static weft_status map_peers(struct weft_windows *windows, struct weft_rma_exchange exchange,
                             struct weft_window *window, const struct window_info *infos)
{
    weft_status status = WEFT_OK;
    bool all_shared = true;

    for (int peer = 0; peer < windows->nranks; peer++)
        all_shared &= infos[peer].exported != 0;
    if ((!all_shared && windows->nranks > 1) || windows->local_count < windows->nranks) {
        if (!windows->rma)
            WEFT_TRY(weft_windows_in_context(windows, exchange, weft_rma_proxy_start));
        weft_rma_proxy_register(windows, window);
    }
    for (int peer = 0; peer < windows->nranks && status == WEFT_OK; peer++)
        status = map_peer(windows, window, peer, &infos[peer]);
    uint64_t key = window->net_buffer ? window->net_buffer->region->key : 0, *keys = NULL;

    status = weft_windows_allgather(windows, exchange, status, &key, 1, &keys);
    for (int peer = 0; peer < windows->nranks && status == WEFT_OK; peer++)
        window->peers[peer].key = keys[peer];
    free(keys);
    return status;
}

weft_status weft_windows_add(struct weft_windows *windows, struct weft_rma_exchange exchange,
                             void *at, size_t bytes, weft_handle *handle)
{
    struct weft_window *window = NULL;
    uint64_t *infos = NULL;

    WEFT_TRY(weft_windows_prepare(windows, exchange));
    weft_status status = open_window(windows, at, bytes, &window);
    struct weft_export *exported = weft_registry_find(windows->params.registry, at, bytes);
    struct window_info own = {(uintptr_t)at, bytes, exported ? weft_export_number(exported) : 0};

    status = weft_windows_allgather(windows, exchange, status, &own, sizeof own / 8, &infos);
    if (window && status == WEFT_OK)
        status = map_peers(windows, exchange, window, (const struct window_info *)infos);
    free(infos);
    weft_export_release(exported);
    if (window && status == WEFT_OK)
        *handle = window->handle;
    else if (window)
        weft_windows_remove(windows, window->handle);
    return status;
}

weft_status weft_windows_locate(struct weft_windows *windows, weft_handle handle, void **at)
{
    struct weft_window *window = NULL;

    WEFT_TRY(get_window(windows, "WinGetUserPtr", handle, &window));
    *at = window->base;
    weft_window_release(windows, window);
    return WEFT_OK;
}

static weft_status get_target(struct weft_windows *windows, const struct weft_one_sided *put,
                              struct weft_window **window)
{
    WEFT_TRY(get_window(windows, "PutSignal", put->window, window));
    size_t size = (*window)->peers[put->peer].bytes;
    if (weft_range_holds(0, size, put->at, put->bytes))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_ARGUMENT, windows->rank,
                     "PutSignal: %zu bytes at offset %zu do not fit rank %d's window of %zu",
                     put->bytes, put->at, put->peer, size);
}

weft_status weft_windows_check_put(struct weft_windows *windows, const struct weft_one_sided *put)
{
    struct weft_window *window = NULL;
    weft_status status = get_target(windows, put, &window);

    weft_window_release(windows, window);
    return status;
}

static struct weft_counter *counter_at(const struct weft_windows *windows, int position, int rank,
                                       uint32_t signal)
{
    return weft_signal_table_counter(
        (struct weft_signal_table *)windows->signal_tables[position].address, windows->signals,
        rank, signal);
}

weft_status weft_windows_resolve(struct weft_windows *windows, const struct weft_one_sided *call,
                                 struct weft_rma_op *op, struct weft_put_refs *put_refs)
{
    const struct weft_connections *connections = windows->params.connections;
    uint32_t signal = (uint32_t)(call->context * windows->params.signals + call->signal);
    int position = weft_windows_position(windows, call->peer);

    *op = (struct weft_rma_op){
        .counter = counter_at(windows, windows->position, call->peer, signal),
        .signal = signal,
        .waits = call->kind == WEFT_WAIT_SIGNAL ? (uint32_t)call->waits : 0,
        .peer = (uint16_t)call->peer,
        .own_doorbell = weft_connections_doorbell(connections, WEFT_PROTOCOL_P2P, call->peer),
    };
    if (position >= 0) {
        op->raised = &counter_at(windows, position, windows->rank, signal)->raised;
        op->doorbell = connections->inbox->peers[position].doorbell;
    }
    if (call->kind != WEFT_PUT_SIGNAL)
        return WEFT_OK;
    WEFT_TRY(get_target(windows, call, &put_refs->target));
    op->from = call->input;
    op->window = put_refs->target->serial;
    op->at = call->at;
    op->bytes = call->bytes;
    if (position >= 0 && put_refs->target->local[position].base)
        op->to = put_refs->target->local[position].base + call->at;
    else
        put_refs->source = weft_rma_proxy_route(windows, put_refs->target, op);
    return WEFT_OK;
}
