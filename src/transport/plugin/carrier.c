/* The operations of the carrier that moves puts through one of NCCL's network plugins. */
#include "transport/plugin/link.h"

#include "base/clock.h"
#include "base/derived_settings.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "weft/log.h"

#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define EPOLL_EVERY_NS WEFT_NS_PER_MS
#define BATCH 32

/*
 * A plugin has no descriptor to sleep on, so a timer ends a sleep after a share of the idle time.
 */
#define NAP_DIVISOR 128
#define NAP_MIN_NS 20000
#define NAP_MAX_NS (10 * WEFT_NS_PER_MS)

/* How many ended links keep their header channels open, beyond one for each rank. */
#define SPARE_RETIRED 64

static void free_links(struct weft_plugin_links *links)
{
    for (struct weft_plugin_link *link = TAILQ_FIRST(links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        weft_plugin_link_free(link);
    }
}

static void plugin_close(void *opened)
{
    struct weft_plugin_carrier *carrier = opened;
    const struct weft_plugin *plugin = &carrier->choice.plugin;

    for (int peer = 0; carrier->links && peer < carrier->nranks; peer++)
        weft_plugin_link_detach(carrier, peer);
    free_links(&carrier->polled);
    free_links(&carrier->retired);
    weft_plugin_region_free(carrier->inbox);
    weft_plugin_region_free(carrier->outbox);
    if (carrier->has_own_context && plugin->functions->finalize)
        plugin->functions->finalize(plugin->context);
    if (carrier->timer >= 0)
        close(carrier->timer);
    weft_descriptor_close(carrier->epoll);
    pthread_mutex_destroy(&carrier->lock);
    free(carrier->links);
    free(carrier);
}

/* The same on all ranks of a communicator, and too short to give the ID's secret away. */
static uint64_t number_job(const struct weft_id *id)
{
    uint32_t number = 0;

    for (size_t i = 0; i < WEFT_ID_BYTES; i++)
        number = number * 65599 + id->bytes[i];
    return number;
}

static weft_status prepare(struct weft_plugin_carrier *carrier, const struct weft_net_self *self)
{
    struct weft_plugin *plugin = &carrier->choice.plugin;
    char cause[WEFT_PLUGIN_CAUSE_BYTES];

    carrier->links = calloc((size_t)self->nranks, sizeof(struct weft_plugin_link *));
    carrier->epoll = weft_descriptor_epoll();
    carrier->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!carrier->links || carrier->epoll < 0 || carrier->timer < 0 ||
        epoll_ctl(carrier->epoll, EPOLL_CTL_ADD, carrier->timer,
                  &(struct epoll_event){EPOLLIN, {.ptr = NULL}}) != 0)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "cannot open the plugin's transport: %m; check `ulimit -n`");
    if (self->traffic_class > 0)
        plugin->traffic_class = self->traffic_class;
    if (!plugin->version->has_context)
        return WEFT_OK;
    int result = weft_plugin_init(plugin, number_job(&self->id));
    if (result != 0)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "the network plugin %s takes no further communicator: %s",
                         carrier->choice.path, weft_plugin_cause("init", result, cause));
    carrier->has_own_context = true;
    return WEFT_OK;
}

static weft_status plugin_open(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                               void **opened)
{
    struct weft_plugin_choice choice;

    *opened = NULL;
    if (!weft_plugin_choose(self, &choice, offer))
        return WEFT_OK;
    struct weft_plugin_carrier *carrier = malloc(sizeof *carrier);
    if (!carrier)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory for the plugin's transport");
    *carrier = (struct weft_plugin_carrier){.choice = choice,
                                            .rank = self->rank,
                                            .nranks = self->nranks,
                                            .timeout_s = weft_settings_net_timeout_s(),
                                            .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&carrier->polled);
    TAILQ_INIT(&carrier->retired);
    snprintf(carrier->name, sizeof carrier->name, "%s", offer->device);

    weft_status status = prepare(carrier, self);
    if (status == WEFT_OK)
        *opened = carrier;
    else
        plugin_close(carrier);
    return status;
}

/* Registering takes a comm, so each link registers the inbox and outbox when it has connected. */
static weft_status plugin_start(void *opened, const struct weft_net_memory *inbox,
                                const struct weft_net_memory *outbox,
                                const struct weft_net_callbacks *callbacks, bool *accepted)
{
    struct weft_plugin_carrier *carrier = opened;

    carrier->inbox = weft_plugin_region_add(carrier, inbox);
    carrier->outbox = carrier->inbox ? weft_plugin_region_add(carrier, outbox) : NULL;
    carrier->pool_bytes = inbox->pool_bytes;
    carrier->callbacks = *callbacks;
    *accepted = carrier->outbox != NULL;
    if (*accepted)
        return WEFT_OK;
    weft_plugin_region_free(carrier->inbox);
    carrier->inbox = NULL;
    return inbox->on_gpu ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, carrier->rank, "out of memory");
}

static void plugin_put(void *opened, int peer, const struct weft_net_put *put)
{
    struct weft_plugin_carrier *carrier = opened;
    struct weft_plugin_link *link = carrier->links[peer];

    carrier->has_new_work = true;
    if (!link || weft_put_queue_push(&link->puts, put))
        return;
    pthread_mutex_lock(&carrier->lock);
    weft_plugin_link_fail(link, "out of memory");
    pthread_mutex_unlock(&carrier->lock);
}

static void poll_sockets(struct weft_plugin_carrier *carrier, int64_t now)
{
    struct epoll_event events[BATCH];
    int count = epoll_wait(carrier->epoll, events, BATCH, 0);

    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            weft_plugin_link_read_socket(events[i].data.ptr);
    carrier->next_epoll = count == BATCH ? 0 : now + EPOLL_EVERY_NS;
}

static void retire(struct weft_plugin_carrier *carrier, struct weft_plugin_link *link)
{
    pthread_mutex_lock(&carrier->lock);
    TAILQ_REMOVE(&carrier->polled, link, entry);
    TAILQ_INSERT_TAIL(&carrier->retired, link, entry);
    if (carrier->retired_count < carrier->nranks + SPARE_RETIRED) {
        carrier->retired_count++;
    } else {
        struct weft_plugin_link *oldest = TAILQ_FIRST(&carrier->retired);

        TAILQ_REMOVE(&carrier->retired, oldest, entry);
        weft_plugin_link_free(oldest);
    }
    pthread_mutex_unlock(&carrier->lock);
}

static bool plugin_poll(void *opened)
{
    struct weft_plugin_carrier *carrier = opened;
    int64_t now = weft_now_ns();

    if (atomic_load_explicit(&carrier->waiters, memory_order_relaxed))
        sched_yield();
    if (carrier->has_new_work)
        carrier->last_move = now;
    carrier->moved = carrier->has_new_work = false;
    if (now >= carrier->next_epoll)
        poll_sockets(carrier, now);
    weft_plugin_expect_warnings(true);
    for (struct weft_plugin_link *link = TAILQ_FIRST(&carrier->polled), *next; link; link = next) {
        if (link->socket >= 0)
            weft_plugin_link_serve(link, now);
        next = TAILQ_NEXT(link, entry);
        if (link->socket < 0)
            retire(carrier, link);
    }
    weft_plugin_expect_warnings(false);
    if (carrier->moved)
        carrier->last_move = now;
    return carrier->moved;
}

/* Setting the timer also clears its last expiry. With no links it is turned off. */
static int plugin_arm(void *opened)
{
    struct weft_plugin_carrier *carrier = opened;
    uint64_t idle = (uint64_t)(weft_now_ns() - carrier->last_move);
    struct itimerspec nap = {0};

    if (carrier->has_new_work)
        return -1;
    if (!TAILQ_EMPTY(&carrier->polled))
        nap.it_value.tv_nsec = (long)weft_clamp(idle / NAP_DIVISOR, NAP_MIN_NS, NAP_MAX_NS);
    timerfd_settime(carrier->timer, 0, &nap, NULL);
    carrier->next_epoll = 0;
    return carrier->epoll;
}

const struct weft_carrier_ops weft_carrier_plugin = {
    .name = "plugin",
    .is_rdma = true,
    .calls_cuda = true,
    .fabric_advice = "since their plugins differ; set NCCL_NET_PLUGIN alike on all ranks",
    .open = plugin_open,
    .start = plugin_start,
    .register_region = weft_plugin_register,
    .deregister_region = weft_plugin_deregister,
    .attach = weft_plugin_link_attach,
    .detach = weft_plugin_link_detach,
    .put = plugin_put,
    .poll = plugin_poll,
    .arm = plugin_arm,
    .close = plugin_close,
};
