#include "transport/proxy/proxy.h"

#include "base/clock.h"
#include "base/thread.h"
#include "transport/proxy/backoff.h"
#include "transport/proxy/internal.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>

/*
 * How long the proxy keeps polling after its last event, if it has a core to itself. A kernel
 * cannot wake it, so with a GPU it polls for a while even on a shared core, and yields in between.
 */
#define SPIN_NS 50000
#define GPU_SPIN_NS (10 * WEFT_NS_PER_MS)
#define SHARED_CORE_GPU_SPIN_NS WEFT_NS_PER_MS

#define CANCEL_POLL_NS 50000

/* The bytes that the backlog lets the TCP carrier queue, however slow the network seems. */
#define LEAST_TCP_QUEUED (128 * WEFT_KIB)

static struct weft_net_peer_range range_of(void *context, int peer)
{
    return ((const struct weft_proxy *)context)->remote.peers[peer].range;
}

static bool serve_call(struct weft_proxy *proxy)
{
    struct weft_proxy_call *call = atomic_load(&proxy->call);

    if (!call)
        return false;
    call->function(call->argument);
    atomic_store(&proxy->call, NULL);
    sem_post(&call->done);
    return true;
}

/* Does whatever this rank's other threads and kernels have asked for. Returns whether any had. */
static bool serve_own_rank(struct weft_proxy *proxy)
{
    bool moved = weft_proxy_serve_requests(proxy);

    moved |= serve_call(proxy);
    return (proxy->client && proxy->client->step(proxy->client->context)) || moved;
}

/* Sleeps until `due` at the latest. Returns whether we were woken, or had work after all. */
static bool sleep_if_idle(struct weft_proxy *proxy, int64_t idle, int64_t due)
{
    int64_t sleep_ns = weft_backoff_ns(proxy->serves_gpu, idle);

    if (due != INT64_MAX) {
        int64_t left = due - weft_now_ns();

        sleep_ns = left < 0 ? 0 : sleep_ns < 0 || left < sleep_ns ? left : sleep_ns;
    }
    weft_futex_prepare_wait(&proxy->asleep);
    bool busy = serve_own_rank(proxy);
    if (!busy && !atomic_load(&proxy->stopping))
        weft_net_sleep(proxy->net, sleep_ns);
    return !__atomic_exchange_n(&proxy->asleep, 0, __ATOMIC_RELAXED) || busy;
}

static void *run(void *argument)
{
    struct weft_proxy *proxy = argument;
    int64_t spin = proxy->remote.device ? (proxy->spins ? GPU_SPIN_NS : SHARED_CORE_GPU_SPIN_NS)
                   : proxy->spins       ? SPIN_NS
                                        : 0;
    int64_t last_event = weft_now_ns();
    CUstreamCaptureMode saved;

    weft_log_set_subject(&proxy->log_subject);
    bool has_context = proxy->gpu && weft_net_calls_cuda(proxy->net) &&
                       weft_device_enter_quietly(proxy->gpu, &saved);

    /* The default timer slack of 50 us would make the shortest sleep six times as long. */
    prctl(PR_SET_TIMERSLACK, 1000);
    while (!atomic_load(&proxy->stopping)) {
        bool moved = serve_own_rank(proxy);
        int64_t due = weft_proxy_send_due(proxy, weft_now_ns());

        moved |= weft_net_poll(proxy->net);
        weft_proxy_report_delivery(proxy);
        int64_t idle = weft_now_ns() - last_event;
        if (!moved && idle < spin)
            sched_yield();
        else if (moved || sleep_if_idle(proxy, idle, due))
            last_event = weft_now_ns();
    }
    if (has_context)
        weft_device_leave(saved);
    return NULL;
}

/* Sizes the pool by link 1. That is a P2P link, as those are added first, and all are alike. */
static weft_status create_pool(struct weft_proxy *proxy, uint32_t first_epoch)
{
    const struct weft_remote_links *remote = &proxy->remote;

    proxy->pool = weft_pool_create(&(struct weft_pool_params){
        .rank = remote->rank,
        .nranks = remote->nranks,
        .lanes = remote->links[1].lanes,
        .slots = remote->pool_slots,
        .slot_chunks = WEFT_POOL_SLOT_BYTES / remote->links[1].slot_bytes,
        .first_count = first_epoch,
        .act = weft_proxy_act_for_pool,
        .context = proxy,
    });
    return proxy->pool ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, remote->rank, "out of memory");
}

static uint64_t queued_for(void *context, int peer)
{
    return weft_net_queued(((struct weft_proxy *)context)->net, peer);
}

static weft_status create_backlog(struct weft_proxy *proxy)
{
    proxy->backlog = weft_backlog_create(&(struct weft_backlog_params){
        .rank = proxy->remote.rank,
        .nranks = proxy->remote.nranks,
        .least_queued = weft_net_is_rdma(proxy->net) ? 0 : LEAST_TCP_QUEUED,
        .send = weft_proxy_send_put,
        .queued = queued_for,
        .context = proxy,
    });
    return proxy->backlog ? WEFT_OK
                          : weft_fail(WEFT_ERR_SYSTEM, proxy->remote.rank, "out of memory");
}

weft_status weft_proxy_open(const struct weft_net_self *self, struct weft_device *device,
                            struct weft_net_handle *handle, struct weft_proxy **proxy)
{
    *proxy = calloc(1, sizeof **proxy);
    if (!*proxy)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory");
    (*proxy)->gpu = device;
    (*proxy)->serves_gpu = self->gpu_bus != NULL;
    WEFT_TRY(weft_remote_create(&(*proxy)->remote, self->rank, self->nranks, device));
    return weft_net_open(self, handle, &(*proxy)->net);
}

weft_status weft_proxy_start(struct weft_proxy *proxy, uint32_t first_epoch)
{
    struct weft_remote_links *remote = &proxy->remote;
    struct weft_net_callbacks callbacks = {
        .context = proxy, .range = range_of, .on_event = weft_proxy_on_event};

    proxy->head = proxy->host_flags->delivery.delivered = first_epoch;
    if (!(proxy->uncredited = calloc(remote->fifo_count + 1, sizeof *proxy->uncredited)))
        return weft_fail(WEFT_ERR_SYSTEM, remote->rank, "out of memory");
    WEFT_TRY(create_backlog(proxy));
    if (remote->pool_slots)
        WEFT_TRY(create_pool(proxy, first_epoch));
    WEFT_TRY(weft_remote_allocate(remote, proxy->net, &callbacks));
    proxy->buffers = (struct weft_net_buffers){
        .rank = remote->rank,
        .net = proxy->net,
        .device = remote->device,
        .is_out_of_reach = proxy->serves_gpu && (!remote->boxes_on_gpu || remote->rail_outboxes)};
    for (const struct weft_remote_link *link = remote->links + 1;
         link <= remote->links + remote->link_count; link++) {
        for (uint32_t lane = 0; lane < link->lanes; lane++)
            weft_remote_out_flags(remote, remote->flags.base, link)[lane].filled = first_epoch;
        if (link->protocol == WEFT_PROTOCOL_SIMPLE) {
            proxy->unconnected++;
            weft_net_connect(proxy->net, link->peer);
        }
    }
    proxy->log_subject = weft_log_get_subject();
    WEFT_TRY(weft_thread_start(&proxy->thread, "weft-proxy", run, proxy));
    proxy->started = true;
    return WEFT_OK;
}

void weft_proxy_wake(struct weft_proxy *proxy)
{
    if (weft_futex_claim(&proxy->asleep))
        weft_net_wake(proxy->net);
}

void weft_proxy_call(struct weft_proxy *proxy, void (*function)(void *), void *argument)
{
    struct weft_proxy_call call = {.function = function, .argument = argument};

    sem_init(&call.done, 0, 0);
    while (!atomic_compare_exchange_strong(&proxy->call, &(struct weft_proxy_call *){NULL}, &call))
        sched_yield();
    weft_proxy_wake(proxy);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}

void weft_proxy_cancel_access(struct weft_proxy *proxy)
{
    atomic_store(&proxy->access.is_cancelled, true);
    while (__atomic_load_n(&proxy->host_flags->proxy_has_access, __ATOMIC_SEQ_CST)) {
        weft_proxy_wake(proxy);
        nanosleep(&(struct timespec){.tv_nsec = CANCEL_POLL_NS}, NULL);
    }
}

void weft_proxy_destroy(struct weft_proxy *proxy)
{
    if (!proxy)
        return;
    if (proxy->started) {
        atomic_store(&proxy->stopping, true);
        weft_proxy_wake(proxy);
        pthread_join(proxy->thread, NULL);
    }
    if (proxy->zcopy_sent || proxy->zcopy_received)
        weft_log_info(proxy->remote.rank,
                      "the network read %" PRIu64
                      " bytes from registered buffers, and wrote %" PRIu64
                      " slices of receives to them",
                      proxy->zcopy_sent, proxy->zcopy_received);
    weft_net_buffers_close(&proxy->buffers);
    weft_remote_deregister(&proxy->remote, proxy->net);
    weft_net_close(proxy->net);
    weft_pool_destroy(proxy->pool);
    free(proxy->offers);
    free(proxy->uncredited);
    weft_backlog_destroy(proxy->backlog);
    weft_remote_destroy(&proxy->remote);
    free(proxy);
}
