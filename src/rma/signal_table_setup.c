/* Creates and destroys a rank's window state, and shares the signal tables among local ranks. */
#include "base/sizes.h"
#include "memory/shm.h"
#include "rma/internal.h"

#include <stdlib.h>
#include <unistd.h>

/* Puts travel in pieces of this size over nranks, since the proxy has slots for every rank. */
#define PIECES_BYTES (4 * WEFT_MIB)
#define LEAST_PIECE WEFT_KIB

#define MOST_SIGNALS 65536

struct signal_table_address {
    struct weft_fd_exchange_name fd_exchange;
    uint64_t serial, contexts, signals;
};

static size_t signal_table_bytes(const struct weft_windows *windows)
{
    return weft_round_up(sizeof(struct weft_signal_table) + (size_t)windows->nranks *
                                                                windows->signals *
                                                                sizeof(struct weft_counter),
                         WEFT_PAGE_BYTES);
}

static weft_status pin_signal_table(struct weft_windows *windows, struct weft_pages *signal_table)
{
    signal_table->address = signal_table->region->base;
    if (!windows->params.gpu)
        return WEFT_OK;
    return weft_shm_pin(windows->rank, signal_table->region, 0, signal_table->region->bytes,
                        &signal_table->address);
}

static weft_status make_signal_table(struct weft_windows *windows, int *fd)
{
    struct weft_pages *own = &windows->signal_tables[windows->position];
    const struct weft_windows_params *params = &windows->params;
    uint32_t epoch = params->first_epoch;

    if ((int64_t)params->contexts * params->signals > MOST_SIGNALS)
        return weft_fail(WEFT_ERR_USAGE, windows->rank,
                         "numRmaCtx is %d and numRmaSig %d, but their product may be at most %d",
                         params->contexts, params->signals, MOST_SIGNALS);
    WEFT_TRY(weft_shm_create(windows->rank, signal_table_bytes(windows), &own->region, fd));
    weft_shm_place(own->region, weft_windows_device(windows));
    struct weft_signal_table *signal_table = windows->signal_table =
        (struct weft_signal_table *)own->region->base;
    signal_table->posted = signal_table->drained = signal_table->taken = signal_table->accepted =
        signal_table->received_pieces = signal_table->pushed = epoch;
    for (size_t i = 0; i < (size_t)windows->nranks * windows->signals; i++)
        weft_signal_table_counter(signal_table, 0, 0, 0)[i] =
            (struct weft_counter){epoch, epoch, epoch};
    return pin_signal_table(windows, own);
}

static weft_status map_signal_table(struct weft_windows *windows, int peer,
                                    const struct signal_table_address *address,
                                    const atomic_uint *cancel)
{
    const struct weft_windows_params *params = &windows->params;
    int position = weft_windows_position(windows, peer), fd = -1;

    if (address->contexts != (uint64_t)params->contexts ||
        address->signals != (uint64_t)params->signals)
        return weft_fail(WEFT_ERR_USAGE, windows->rank,
                         "rank %d has another numRmaCtx or numRmaSig: configure all ranks alike",
                         peer);
    if (position < 0 || peer == windows->rank)
        return WEFT_OK;
    struct weft_pages *signal_table = &windows->signal_tables[position];
    if (params->in_our_process[position]) {
        signal_table->region = weft_region_share(address->serial);
        return signal_table->region
                   ? pin_signal_table(windows, signal_table)
                   : weft_fail(WEFT_ERR_REMOTE, windows->rank, "rank %d gave up", peer);
    }
    WEFT_TRY(weft_fd_exchange_fetch(&params->id, windows->rank, peer, &address->fd_exchange, 0,
                                    cancel, &fd));
    weft_status status =
        weft_shm_import(windows->rank, fd, signal_table_bytes(windows), &signal_table->region);
    close(fd);
    return status != WEFT_OK ? status : pin_signal_table(windows, signal_table);
}

static weft_status map_signal_tables(struct weft_windows *windows,
                                     const struct signal_table_address *addresses,
                                     const atomic_uint *cancel)
{
    for (int peer = 0; peer < windows->nranks; peer++)
        WEFT_TRY(map_signal_table(windows, peer, &addresses[peer], cancel));
    return WEFT_OK;
}

static weft_status share_signal_tables(struct weft_windows *windows,
                                       struct weft_rma_exchange exchange)
{
    struct signal_table_address own = {.contexts = (uint64_t)windows->params.contexts,
                                       .signals = (uint64_t)windows->params.signals};
    struct weft_fd_exchange *fd_exchange = NULL;
    uint64_t *all = NULL;
    int fd = -1;
    weft_status status = make_signal_table(windows, &fd);

    if (status == WEFT_OK)
        status = weft_fd_exchange_start(&windows->params.id, windows->rank, &own.fd_exchange,
                                        &fd_exchange);
    if (status == WEFT_OK) {
        weft_fd_exchange_offer(fd_exchange, 0, fd);
        own.serial = windows->signal_tables[windows->position].region->serial;
    }
    status = weft_windows_allgather(windows, exchange, status, &own, sizeof own / 8, &all);
    if (status == WEFT_OK)
        status = weft_windows_agree(
            windows, exchange,
            map_signal_tables(windows, (const struct signal_table_address *)all, exchange.cancel));
    free(all);
    weft_fd_exchange_stop(fd_exchange);
    if (fd >= 0)
        close(fd);
    return status;
}

static void release_signal_tables(struct weft_windows *windows)
{
    for (int position = 0; position < windows->local_count; position++)
        weft_pages_release(&windows->signal_tables[position]);
    windows->signal_table = NULL;
}

weft_status weft_windows_in_context(struct weft_windows *windows, struct weft_rma_exchange exchange,
                                    weft_status (*step)(struct weft_windows *,
                                                        struct weft_rma_exchange))
{
    CUstreamCaptureMode saved;

    if (!windows->params.gpu)
        return step(windows, exchange);
    WEFT_TRY(weft_device_enter(windows->rank, windows->params.gpu->device, &saved));
    weft_status status = step(windows, exchange);
    weft_device_leave(saved);
    return status;
}

static weft_status prepare(struct weft_windows *windows, struct weft_rma_exchange exchange)
{
    weft_status status = share_signal_tables(windows, exchange);

    if (status == WEFT_OK && windows->local_count < windows->nranks)
        status = weft_rma_proxy_start(windows, exchange);
    if (status != WEFT_OK)
        release_signal_tables(windows);
    atomic_store(&windows->prepared, status == WEFT_OK);
    return status;
}

weft_status weft_windows_prepare(struct weft_windows *windows, struct weft_rma_exchange exchange)
{
    return weft_windows_are_prepared(windows) ? WEFT_OK
                                              : weft_windows_in_context(windows, exchange, prepare);
}

bool weft_windows_are_prepared(const struct weft_windows *windows)
{
    return atomic_load(&windows->prepared);
}

uint32_t weft_windows_progress(const struct weft_windows *windows, int peer)
{
    if (!weft_windows_are_prepared(windows))
        return 0;
    uint32_t progress = __atomic_load_n(&windows->signal_table->accepted, __ATOMIC_RELAXED);
    for (uint32_t signal = 0; signal < windows->signals; signal++)
        progress += __atomic_load_n(
            &weft_signal_table_counter(windows->signal_table, windows->signals, peer, signal)
                 ->raised,
            __ATOMIC_RELAXED);
    return progress;
}

static void destroy(struct weft_destructor_hook *destructor_hook)
{
    struct weft_windows *windows = (struct weft_windows *)destructor_hook;

    weft_rma_proxy_stop(windows);
    weft_inbound_free(windows);
    for (struct weft_window *window; (window = windows->list);) {
        windows->list = window->next;
        weft_window_free(window);
    }
    release_signal_tables(windows);
    pthread_mutex_destroy(&windows->lock);
    free(windows);
}

weft_status weft_windows_create(const struct weft_windows_params *params,
                                struct weft_windows **windows)
{
    struct weft_connections *connections = params->connections;
    uint64_t share = PIECES_BYTES / connections->route.nranks / LEAST_PIECE * LEAST_PIECE;
    struct weft_windows *made = *windows = malloc(sizeof *made);

    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    *made = (struct weft_windows){
        .destructor_hook = {connections->destructor_hooks, destroy},
        .params = *params,
        .rank = connections->rank,
        .nranks = (int)connections->route.nranks,
        .position = connections->inbox->params.position,
        .local_count = connections->inbox->params.count,
        .signals = (uint32_t)params->contexts * (uint32_t)params->signals,
        .piece_bytes = (uint32_t)weft_clamp(share, LEAST_PIECE, WEFT_LARGEST_PIECE),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .overflow_end = &made->overflow,
    };
    connections->destructor_hooks = &made->destructor_hook;
    return WEFT_OK;
}
