/*
 * The verbs carrier's operations. A completion is noted on its link, which is marked busy, and a
 * used receive is posted again at once. Events are reported and sends posted when a poll serves
 * that link. An idle poll reads the clock and the completion queues, and calls epoll once a
 * millisecond.
 */
#include "transport/verbs/link.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "weft/log.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define EPOLL_EVERY_NS WEFT_NS_PER_MS
#define BATCH 32

static void verbs_close(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    for (int peer = 0; verbs->links && peer < verbs->nranks; peer++) {
        if (verbs->links[peer])
            weft_verbs_link_release(verbs->links[peer]);
        free(verbs->links[peer]);
    }
    weft_verbs_regions_free(&verbs->regions);
    for (int place = 0; place < verbs->port_count; place++)
        weft_verbs_port_close(&verbs->ports[place]);
    if (verbs->inbox.dmabuf >= 0)
        close(verbs->inbox.dmabuf);
    if (verbs->outbox.dmabuf >= 0)
        close(verbs->outbox.dmabuf);
    if (verbs->timer >= 0)
        close(verbs->timer);
    weft_descriptor_close(verbs->epoll);
    free(verbs->ports);
    free(verbs->links);
    free(verbs);
}

bool weft_verbs_watch(struct weft_verbs *verbs, int fd, enum weft_verbs_source source, int index)
{
    struct epoll_event event = {EPOLLIN, {.u64 = (uint64_t)index * WEFT_SOURCES + source}};

    return epoll_ctl(verbs->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static weft_status prepare(struct weft_verbs *verbs, const struct weft_net_self *self,
                           const struct weft_verbs_host *host)
{
    int64_t cross_nic = weft_config_number(WEFT_SETTING_CROSS_NIC);

    *verbs = (struct weft_verbs){
        .rank = self->rank,
        .nranks = self->nranks,
        .ports = calloc((size_t)host->count, sizeof *verbs->ports),
        .regions.lock = PTHREAD_MUTEX_INITIALIZER,
        .inbox.dmabuf = -1,
        .outbox.dmabuf = -1,
        .qps_per_path = (unsigned)weft_config_number(WEFT_SETTING_IB_QPS),
        .orders_writes = self->orders_rdma_writes && !weft_config_number(WEFT_SETTING_FORCE_FLUSH),
        .keeps_rails = cross_nic == 0 || (cross_nic == 2 && host->names_rails) ||
                       weft_verbs_rails_are_apart(host->fingerprint),
        .fingerprint = host->fingerprint,
        .links = calloc((size_t)self->nranks, sizeof(struct weft_verbs_link *)),
        .epoll = weft_descriptor_epoll(),
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
    if (!verbs->ports || !verbs->links || verbs->epoll < 0 || verbs->timer < 0 ||
        !weft_verbs_watch(verbs, verbs->timer, WEFT_SOURCE_TIMER, 0))
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "cannot open the verbs transport: %m; check `ulimit -n`");
    verbs->port_count = verbs->regions.port_count = host->count;
    for (int place = host->count - 1; place >= 0; place--) {
        verbs->ports[place].place = (uint8_t)place;
        verbs->ports[place].cqs.id = self->id;
        weft_verbs_adapter_init(&verbs->ports[place].adapter, self, &host->ports[place]);
        if (host->ports[place].is_own)
            verbs->regions.first = place;
    }
    return WEFT_OK;
}

static void add_name(char *text, size_t room, const struct weft_verbs_local_port *port)
{
    size_t used = strlen(text);

    snprintf(text + used, room - used, "%s%s", used ? "+" : "", port->adapter.name);
}

/* Clears `offer->fabric` if one of the ports has gone down since the host was scanned. */
static weft_status open_own_ports(struct weft_verbs *verbs, const struct weft_net_self *self,
                                  struct weft_carrier_offer *offer)
{
    const struct weft_verbs_port *first = &verbs->ports[verbs->regions.first].adapter.port;

    offer->reaches_gpu = self->gpu_bus != NULL;
    offer->rail = (struct weft_net_rail){true, first->rail, first->index, verbs->keeps_rails};
    for (int place = 0; place < verbs->port_count; place++) {
        struct weft_verbs_local_port *port = &verbs->ports[place];

        if (!port->adapter.port.is_own)
            continue;
        WEFT_TRY(weft_verbs_port_open(verbs, port));
        offer->reaches_gpu = offer->reaches_gpu && weft_verbs_adapter_reaches_gpu(&port->adapter);
        add_name(offer->device, sizeof offer->device, port);
        if (port->adapter.port.is_up)
            continue;
        offer->fabric = 0;
        snprintf(offer->why_not, sizeof offer->why_not, "%s has gone down", port->adapter.name);
    }
    return WEFT_OK;
}

static weft_status try_open(const struct weft_net_self *self, bool afresh,
                            struct weft_carrier_offer *offer, void **carrier)
{
    struct weft_verbs_host host;

    *carrier = NULL;
    weft_verbs_find_ports(self, afresh, &host, offer);
    if (!offer->fabric)
        return WEFT_OK;
    struct weft_verbs *verbs = malloc(sizeof *verbs);
    if (!verbs)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory for the verbs transport");
    weft_status status = prepare(verbs, self, &host);
    if (status == WEFT_OK)
        status = open_own_ports(verbs, self, offer);
    if (status == WEFT_OK && offer->fabric)
        *carrier = verbs;
    else
        verbs_close(verbs);
    return status;
}

static weft_status verbs_open(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                              void **carrier)
{
    WEFT_TRY(try_open(self, false, offer, carrier));
    bool was_stale = !*carrier && offer->device[0];

    return was_stale ? try_open(self, true, offer, carrier) : WEFT_OK;
}

static weft_status register_own_ports(struct weft_verbs *verbs, bool *accepted)
{
    *accepted = true;
    for (int place = 0; place < verbs->port_count && *accepted; place++)
        if (verbs->ports[place].adapter.port.is_own)
            WEFT_TRY(weft_verbs_port_register(verbs, &verbs->ports[place], accepted));
    for (int place = 0; place < verbs->port_count && !*accepted; place++)
        weft_verbs_port_unregister(&verbs->ports[place]);
    return WEFT_OK;
}

static weft_status verbs_start(void *carrier, const struct weft_net_memory *inbox,
                               const struct weft_net_memory *outbox,
                               const struct weft_net_callbacks *callbacks, bool *accepted)
{
    struct weft_verbs *verbs = carrier;

    verbs->callbacks = *callbacks;
    verbs->inbox = *inbox;
    verbs->outbox = *outbox;
    weft_status status = register_own_ports(verbs, accepted);
    if (status != WEFT_OK || !*accepted) {
        verbs->inbox.dmabuf = verbs->outbox.dmabuf = -1;
        return status;
    }
    verbs->inbox = weft_verbs_keep_memory(&verbs->regions, inbox);
    verbs->outbox = weft_verbs_keep_memory(&verbs->regions, outbox);
    for (int place = 0; place < verbs->port_count; place++)
        if (verbs->ports[place].adapter.port.is_own)
            WEFT_TRY(weft_verbs_port_start(verbs, &verbs->ports[place]));
    return WEFT_OK;
}

static struct weft_net_region *verbs_register(void *carrier, const struct weft_net_memory *memory)
{
    return weft_verbs_regions_add(&((struct weft_verbs *)carrier)->regions, memory);
}

static void verbs_deregister(void *carrier, struct weft_net_region *region)
{
    weft_verbs_regions_remove(&((struct weft_verbs *)carrier)->regions, region);
}

static void verbs_describe_link(const void *carrier, int peer, char *text, size_t room)
{
    const struct weft_verbs_link *link = ((const struct weft_verbs *)carrier)->links[peer];
    uint32_t named = 0;

    text[0] = '\0';
    for (unsigned i = 0; i < link->qp_count; i++) {
        if (!(named >> link->qps[i].port->place & 1))
            add_name(text, room, link->qps[i].port);
        named |= UINT32_C(1) << link->qps[i].port->place;
    }
}

static bool verbs_is_answering(void *carrier, int peer)
{
    struct weft_verbs_link *link = ((struct weft_verbs *)carrier)->links[peer];

    if (!link || link->stage != WEFT_LINK_CONNECTED || link->is_broken)
        return false;
    bool has_answered = link->has_answered;
    link->has_answered = false;
    weft_verbs_datapath_probe(link);
    return has_answered;
}

static void verbs_detach(void *carrier, int peer)
{
    struct weft_verbs_link *link = ((struct weft_verbs *)carrier)->links[peer];

    if (!link)
        return;
    link->is_ending = true;
    weft_verbs_link_release(link);
}

/* Whether the put stays in bounds. The peer's adapter checks a target that is in a region. */
static bool fits(const struct weft_verbs_link *link, const struct weft_net_put *put)
{
    size_t room = put->pooled ? link->verbs->outbox.pool_bytes : link->range.bytes;
    size_t source_room = put->source ? put->source->bytes : room;
    size_t from = put->source || put->pooled ? put->from : put->at;

    return from <= source_room && put->bytes <= source_room - from &&
           (put->key || (put->at <= room && put->bytes <= room - put->at));
}

static void verbs_put(void *carrier, int peer, const struct weft_net_put *put)
{
    struct weft_verbs_link *link = ((struct weft_verbs *)carrier)->links[peer];

    if (link->is_ending)
        return;
    if (!fits(link, put))
        weft_verbs_link_fail(
            link, "a put does not fit its range, pool or region; report this bug in Weft");
    else if (!weft_put_queue_push(&link->puts, put))
        weft_verbs_link_fail(link, "out of memory");
    weft_verbs_link_mark_busy(link);
}

static void take_completion_events(const struct weft_verbs_local_port *port)
{
    struct ibv_cq *completions;
    void *context;

    while (weft_ibv.get_cq_event(port->adapter.channel, &completions, &context) == 0)
        weft_ibv.ack_cq_events(completions, 1);
}

static void check_deadlines(struct weft_verbs *verbs)
{
    int64_t now = weft_now_ns();

    timerfd_settime(verbs->timer, 0, &(struct itimerspec){0}, NULL);
    verbs->timer_due = 0;
    for (int peer = 0; peer < verbs->nranks; peer++) {
        if (verbs->links[peer])
            weft_verbs_link_check_time(verbs->links[peer], now);
    }
}

static void poll_descriptors(struct weft_verbs *verbs)
{
    struct epoll_event events[BATCH];
    int count = epoll_wait(verbs->epoll, events, BATCH, 0);

    for (int i = 0; i < count; i++) {
        enum weft_verbs_source source = events[i].data.u64 % WEFT_SOURCES;
        uint64_t index = events[i].data.u64 / WEFT_SOURCES;

        if (source == WEFT_SOURCE_TIMER)
            check_deadlines(verbs);
        else if (source == WEFT_SOURCE_COMPLETIONS)
            take_completion_events(&verbs->ports[index]);
        else if (source == WEFT_SOURCE_EVENTS)
            weft_verbs_port_take_events(verbs, &verbs->ports[index]);
        else
            weft_verbs_link_read_socket(verbs->links[index]);
    }
    verbs->moved |= count > 0;
    verbs->next_epoll = count == BATCH ? 0 : weft_now_ns() + EPOLL_EVERY_NS;
}

static bool verbs_poll(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    if (weft_now_ns() >= verbs->next_epoll)
        poll_descriptors(verbs);
    for (struct weft_verbs_local_port *port = verbs->started; port; port = port->next_started)
        weft_verbs_port_take_completions(verbs, port);

    struct weft_verbs_link *next = verbs->busy;
    verbs->busy = NULL;
    while (next) {
        struct weft_verbs_link *link = next;
        next = link->history.next_busy;
        link->history.is_busy = false;
        weft_verbs_link_serve(link);
    }
    bool moved = verbs->moved;
    verbs->moved = false;
    return moved;
}

static int verbs_arm(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    poll_descriptors(verbs);
    for (struct weft_verbs_local_port *port = verbs->started; port; port = port->next_started)
        weft_verbs_port_arm(verbs, port);
    verbs->next_epoll = 0;
    return verbs->busy ? -1 : verbs->epoll;
}

const struct weft_carrier_ops weft_carrier_verbs = {
    .name = "verbs",
    .nccl_name = "IB",
    .is_rdma = true,
    .fabric_advice = "such as InfiniBand and Ethernet; choose ones that match with NCCL_IB_HCA",
    .open = verbs_open,
    .start = verbs_start,
    .register_region = verbs_register,
    .deregister_region = verbs_deregister,
    .attach = weft_verbs_link_attach,
    .detach = verbs_detach,
    .put = verbs_put,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .close = verbs_close,
    .describe_link = verbs_describe_link,
    .is_answering = verbs_is_answering,
};
