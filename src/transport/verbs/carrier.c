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

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define EPOLL_EVERY_NS WEFT_NS_PER_MS
#define BATCH 32
#define GPU_PAGE_BYTES (2 * WEFT_MIB)

static void unregister(struct weft_verbs *verbs)
{
    if (verbs->inbox_mr)
        weft_ibv.dereg_mr(verbs->inbox_mr);
    if (verbs->outbox_mr)
        weft_ibv.dereg_mr(verbs->outbox_mr);
    verbs->inbox_mr = verbs->outbox_mr = NULL;
}

static void verbs_close(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    for (int peer = 0; verbs->links && peer < verbs->nranks; peer++) {
        if (verbs->links[peer])
            weft_verbs_link_release(verbs->links[peer]);
        free(verbs->links[peer]);
    }
    weft_verbs_qp_destroy(&verbs->flush.pair);
    weft_verbs_cqs_free(&verbs->cqs);
    unregister(verbs);
    weft_verbs_adapter_close(&verbs->adapter);
    if (verbs->timer >= 0)
        close(verbs->timer);
    weft_descriptor_close(verbs->epoll);
    free(verbs->links);
    free(verbs);
}

/* The epoll data of these three descriptors. That of a socket is its link. */
#define TIMER(verbs) ((void *)&(verbs)->timer)
#define COMPLETION_EVENTS(verbs) ((void *)(verbs)->adapter.channel)
#define ADAPTER_EVENTS(verbs) ((void *)(verbs)->adapter.context)

static bool watch(struct weft_verbs *verbs, int fd, void *source)
{
    return epoll_ctl(verbs->epoll, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){EPOLLIN, {.ptr = source}}) == 0;
}

static weft_status prepare(struct weft_verbs *verbs, const struct weft_net_self *self)
{
    verbs->cqs.id = self->id;
    verbs->qp_count =
        (unsigned)weft_min(weft_config_number(WEFT_SETTING_IB_QPS), WEFT_VERBS_QPS_MAX);
    verbs->nranks = self->nranks;
    verbs->links = calloc((size_t)self->nranks, sizeof(struct weft_verbs_link *));
    verbs->epoll = weft_descriptor_epoll();
    verbs->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!verbs->links || verbs->epoll < 0 || verbs->timer < 0 ||
        !watch(verbs, verbs->timer, TIMER(verbs)) ||
        !watch(verbs, verbs->adapter.channel->fd, COMPLETION_EVENTS(verbs)) ||
        !watch(verbs, verbs->adapter.context->async_fd, ADAPTER_EVENTS(verbs)))
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "cannot open the verbs transport: %m; check `ulimit -n`");
    return WEFT_OK;
}

static weft_status verbs_open(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                              void **carrier)
{
    struct weft_verbs *verbs = malloc(sizeof *verbs);

    *carrier = NULL;
    if (!verbs)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory for the verbs transport");
    *verbs = (struct weft_verbs){.epoll = -1, .timer = -1};
    weft_status status = weft_verbs_adapter_open(&verbs->adapter, self, offer);
    if (status == WEFT_OK && offer->fabric)
        status = prepare(verbs, self);
    if (status == WEFT_OK && offer->fabric)
        *carrier = verbs;
    else
        verbs_close(verbs);
    return status;
}

static weft_status verbs_start(void *carrier, const struct weft_net_memory *inbox,
                               const struct weft_net_memory *outbox,
                               const struct weft_net_callbacks *callbacks, bool *accepted)
{
    struct weft_verbs *verbs = carrier;
    struct weft_verbs_adapter *adapter = &verbs->adapter;
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                      (inbox->on_gpu ? IBV_ACCESS_REMOTE_READ : 0);

    *accepted = false;
    WEFT_TRY(weft_verbs_register_box(adapter, inbox, access, &verbs->inbox_mr));
    if (verbs->inbox_mr)
        WEFT_TRY(weft_verbs_register_box(adapter, outbox, 0, &verbs->outbox_mr));
    if (!verbs->inbox_mr || !verbs->outbox_mr) {
        unregister(verbs);
        return WEFT_OK;
    }
    if (!weft_verbs_cqs_grow(&verbs->cqs, adapter))
        return weft_verbs_fail(adapter, "make a completion queue");
    if (inbox->on_gpu && !weft_verbs_flush_open(&verbs->flush, adapter, &verbs->cqs,
                                                (uintptr_t)inbox->base, verbs->inbox_mr->rkey))
        return weft_verbs_fail(adapter, "connect a queue pair to itself");
    verbs->inbox = *inbox;
    verbs->outbox = *outbox;
    verbs->callbacks = *callbacks;
    *accepted = true;
    return WEFT_OK;
}

/*
 * An iova must lie as far into its page as the memory does, and a GPU's pages are larger than the
 * host's. A dmabuf covers whole pages of the host, so GPU memory is registered in those.
 */
static struct weft_net_region *verbs_register(void *carrier, const struct weft_net_memory *memory)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t iova = (uintptr_t)memory->base % (memory->on_gpu ? GPU_PAGE_BYTES : page);
    uint64_t before = memory->on_gpu ? iova % page : 0;
    struct weft_net_memory pages = *memory;
    struct weft_verbs_region *made = malloc(sizeof *made);

    if (!made)
        return NULL;
    pages.base -= before;
    pages.bytes = weft_round_up(before + memory->bytes, memory->on_gpu ? page : 1);
    made->mr = weft_verbs_register(&((struct weft_verbs *)carrier)->adapter, &pages, iova - before,
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!made->mr) {
        free(made);
        return NULL;
    }
    made->region =
        (struct weft_net_region){memory->base, memory->bytes, weft_verbs_key(made->mr->rkey, iova)};
    return &made->region;
}

static void verbs_deregister(void *carrier, struct weft_net_region *region)
{
    (void)carrier;
    weft_ibv.dereg_mr(((struct weft_verbs_region *)region)->mr);
    free(region);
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

static void fail_adapter(struct weft_verbs *verbs, const char *cause)
{
    if (verbs->is_broken)
        return;
    verbs->is_broken = true;
    weft_log_error(verbs->adapter.rank, "%s has failed: %s; check `dmesg`", verbs->adapter.name,
                   cause);
    for (int peer = 0; peer < verbs->nranks; peer++) {
        if (verbs->links[peer])
            weft_verbs_link_fail(verbs->links[peer], NULL);
    }
}

static void take_adapter_event(struct weft_verbs *verbs, const struct ibv_async_event *event)
{
    const char *text = weft_ibv.event_type_str(event->event_type);

    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
        fail_adapter(verbs, text);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event->element.qp == verbs->flush.pair.qp)
            fail_adapter(verbs, text);
        else
            weft_verbs_link_suspect(event->element.qp->qp_context, text);
        break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
        if (event->element.port_num == verbs->adapter.port.number)
            weft_log_warning(verbs->adapter.rank,
                             "%s reports: %s; if connections fail, see `ibv_devinfo`",
                             verbs->adapter.name, text);
        break;
    default:
        break;
    }
}

/* Acknowledges each event at once, since destroying the object that it names waits for that. */
static void take_adapter_events(struct weft_verbs *verbs)
{
    struct ibv_async_event event;

    while (weft_ibv.get_async_event(verbs->adapter.context, &event) == 0) {
        take_adapter_event(verbs, &event);
        weft_ibv.ack_async_event(&event);
    }
}

static void take_completion_events(struct weft_verbs *verbs)
{
    struct ibv_cq *completions;
    void *context;

    while (weft_ibv.get_cq_event(verbs->adapter.channel, &completions, &context) == 0)
        weft_ibv.ack_cq_events(completions, 1);
}

static void check_deadlines(struct weft_verbs *verbs)
{
    int64_t now = weft_now_ns();

    timerfd_settime(verbs->timer, 0, &(struct itimerspec){0}, NULL);
    verbs->timer_due = 0;
    for (int peer = 0; peer < verbs->nranks; peer++) {
        if (verbs->links[peer])
            weft_verbs_link_check_deadline(verbs->links[peer], now);
    }
}

static void poll_descriptors(struct weft_verbs *verbs)
{
    struct epoll_event events[BATCH];
    int count = epoll_wait(verbs->epoll, events, BATCH, 0);

    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == TIMER(verbs))
            check_deadlines(verbs);
        else if (source == COMPLETION_EVENTS(verbs))
            take_completion_events(verbs);
        else if (source == ADAPTER_EVENTS(verbs))
            take_adapter_events(verbs);
        else
            weft_verbs_link_read_socket(source);
    }
    verbs->moved |= count > 0;
    verbs->next_epoll = count == BATCH ? 0 : weft_now_ns() + EPOLL_EVERY_NS;
}

static void take_completion(struct weft_verbs *verbs, const struct ibv_wc *completion)
{
    verbs->moved = true;
    if (completion->wr_id != WEFT_VERBS_FLUSH_WR_ID)
        weft_verbs_datapath_complete(verbs, completion);
    else if (completion->status == IBV_WC_SUCCESS)
        weft_verbs_flush_complete(&verbs->flush);
    else
        fail_adapter(verbs, weft_ibv.wc_status_str(completion->status));
}

/* Empties the completion queues. This ends, as peers' puts need credits and none is sent here. */
void weft_verbs_take_completions(struct weft_verbs *verbs)
{
    struct ibv_wc completions[BATCH];

    for (struct weft_verbs_cq *cq = verbs->cqs.newest; cq; cq = cq->older) {
        int count;
        do {
            count = ibv_poll_cq(cq->completions, BATCH, completions);
            for (int i = 0; i < count; i++)
                take_completion(verbs, &completions[i]);
        } while (count == BATCH);
        if (count < 0)
            fail_adapter(verbs, "its completions cannot be read");
    }
    if (!verbs->is_broken && !weft_verbs_flush_post(&verbs->flush))
        fail_adapter(verbs, "it refused to read GPU memory");
}

static bool verbs_poll(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    if (weft_now_ns() >= verbs->next_epoll)
        poll_descriptors(verbs);
    weft_verbs_take_completions(verbs);

    struct weft_verbs_link *next = verbs->busy;
    verbs->busy = NULL;
    while (next) {
        struct weft_verbs_link *link = next;
        next = link->next_busy;
        link->is_busy = false;
        weft_verbs_link_serve(link);
    }
    bool moved = verbs->moved;
    verbs->moved = false;
    return moved;
}

/* Only completions after ibv_req_notify_cq() raise an event, so earlier ones are polled here. */
static int verbs_arm(void *carrier)
{
    struct weft_verbs *verbs = carrier;

    poll_descriptors(verbs);
    for (struct weft_verbs_cq *cq = verbs->cqs.newest; cq; cq = cq->older) {
        if (ibv_req_notify_cq(cq->completions, 0) != 0)
            fail_adapter(verbs, "it cannot report completions");
    }
    weft_verbs_take_completions(verbs);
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
};
