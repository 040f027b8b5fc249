/* Starts the ports that a rank uses, takes their completions, and follows their state. */
#include "transport/verbs/link.h"

#include "base/clock.h"
#include "transport/verbs/port_scan.h"
#include "weft/log.h"

#include <sys/epoll.h>

#define BATCH 32

/* A port says that it is active a little before its switch forwards for it. */
#define SETTLE_NS WEFT_NS_PER_S

weft_status weft_verbs_port_open(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    struct weft_verbs_adapter *adapter = &port->adapter;

    WEFT_TRY(weft_verbs_adapter_open(adapter));
    if (!weft_verbs_watch(verbs, adapter->channel->fd, WEFT_SOURCE_COMPLETIONS, port->place) ||
        !weft_verbs_watch(verbs, adapter->context->async_fd, WEFT_SOURCE_EVENTS, port->place))
        return weft_verbs_fail(adapter, "watch for events");
    return WEFT_OK;
}

void weft_verbs_port_unregister(struct weft_verbs_local_port *port)
{
    if (port->inbox_mr)
        weft_ibv.dereg_mr(port->inbox_mr);
    if (port->outbox_mr)
        weft_ibv.dereg_mr(port->outbox_mr);
    port->inbox_mr = port->outbox_mr = NULL;
}

void weft_verbs_port_close(struct weft_verbs_local_port *port)
{
    weft_verbs_qp_destroy(&port->flush.pair);
    weft_verbs_cqs_free(&port->cqs);
    weft_verbs_port_unregister(port);
    weft_verbs_adapter_close(&port->adapter);
}

weft_status weft_verbs_port_register(const struct weft_verbs *verbs,
                                     struct weft_verbs_local_port *port, bool *accepted)
{
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                      (verbs->inbox.on_gpu ? IBV_ACCESS_REMOTE_READ : 0);

    *accepted = false;
    WEFT_TRY(weft_verbs_register_box(&port->adapter, &verbs->inbox, access, &port->inbox_mr));
    if (port->inbox_mr)
        WEFT_TRY(weft_verbs_register_box(&port->adapter, &verbs->outbox, 0, &port->outbox_mr));
    *accepted = port->outbox_mr != NULL;
    return WEFT_OK;
}

static weft_status start_first_time(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    bool accepted = port->outbox_mr != NULL;

    if (!port->adapter.context)
        WEFT_TRY(weft_verbs_port_open(verbs, port));
    if (!accepted)
        WEFT_TRY(weft_verbs_port_register(verbs, port, &accepted));
    if (!accepted)
        return weft_verbs_fail(&port->adapter, "register GPU memory");
    if (!weft_verbs_cqs_grow(&port->cqs, &port->adapter))
        return weft_verbs_fail(&port->adapter, "make a completion queue");
    if (!weft_verbs_regions_add_port(&verbs->regions, port->place, &port->adapter))
        return weft_verbs_fail(&port->adapter, "register the program's buffers");
    port->is_started = true;
    port->next_started = verbs->started;
    verbs->started = port;
    return WEFT_OK;
}

weft_status weft_verbs_port_start(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    struct weft_verbs_adapter *adapter = &port->adapter;
    weft_status status = port->is_started ? WEFT_OK : start_first_time(verbs, port);
    bool is_near = adapter->port.is_own || adapter->port.distance <= WEFT_PCI_SWITCHES;
    bool needs_flush = verbs->inbox.on_gpu && !(verbs->orders_writes && is_near);

    port->is_broken |= status != WEFT_OK;
    if (status != WEFT_OK || !needs_flush || !adapter->port.is_up || port->flush.pair.qp)
        return status;
    if (weft_verbs_flush_open(&port->flush, adapter, &port->cqs, (uintptr_t)verbs->inbox.base,
                              port->inbox_mr->rkey))
        return WEFT_OK;
    return weft_verbs_fail(adapter, "connect a queue pair to itself");
}

static bool uses(const struct weft_verbs_link *link, const struct weft_verbs_local_port *port)
{
    for (unsigned i = 0; i < link->qp_count; i++)
        if (link->qps[i].port == port)
            return true;
    return false;
}

/* Breaks every link that has a path by this port. A later path reopens the port's GPU flush. */
static void break_links(struct weft_verbs *verbs, struct weft_verbs_local_port *port,
                        const char *what, const char *cause)
{
    weft_verbs_flush_fail(&port->flush);
    for (int peer = 0; peer < verbs->nranks; peer++)
        if (verbs->links[peer] && uses(verbs->links[peer], port))
            weft_verbs_link_break(verbs->links[peer], "%s %s%s", port->adapter.name, what, cause);
}

static void break_port(struct weft_verbs *verbs, struct weft_verbs_local_port *port,
                       const char *cause)
{
    port->is_broken = true;
    /* The descriptors of a device that has gone stay readable, and would keep the proxy awake. */
    epoll_ctl(verbs->epoll, EPOLL_CTL_DEL, port->adapter.context->async_fd, NULL);
    epoll_ctl(verbs->epoll, EPOLL_CTL_DEL, port->adapter.channel->fd, NULL);
    weft_verbs_regions_drop_port(&verbs->regions, port->place);
    break_links(verbs, port, "has failed: ", cause);
}

void weft_verbs_port_refresh(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    struct weft_verbs_port *state = &port->adapter.port;
    bool was_up = state->is_up;

    weft_verbs_read_port(port->adapter.context, state);
    if (was_up && !state->is_up)
        break_links(verbs, port, "is down", "");
    if (was_up || !state->is_up || !(state->is_own || port->is_started))
        return;
    for (int peer = 0; peer < verbs->nranks; peer++) {
        struct weft_verbs_link *link = verbs->links[peer];

        if (link && link->down_ports >> port->place & 1)
            weft_verbs_wake_at(verbs, link->renew_at = weft_now_ns() + SETTLE_NS);
    }
}

static void take_port_event(struct weft_verbs *verbs, struct weft_verbs_local_port *port,
                            enum ibv_event_type type)
{
    const struct weft_verbs_port *now = &port->adapter.port;
    struct weft_verbs_port before = *now;

    weft_verbs_port_refresh(verbs, port);
    if (!before.is_up || !now->is_up)
        return;
    /* Queue pairs keep the addresses that they were connected with. */
    if (before.address.lid != now->address.lid || before.gid_index != now->gid_index ||
        memcmp(before.address.gid.raw, now->address.gid.raw, sizeof now->address.gid.raw) != 0)
        break_links(verbs, port, "has a new address", "");
    else if (type == IBV_EVENT_PKEY_CHANGE || type == IBV_EVENT_GID_CHANGE)
        weft_log_warning(verbs->rank, "%s reports: %s; if connections fail, see `ibv_devinfo`",
                         port->adapter.name, weft_ibv.event_type_str(type));
}

/* Acknowledges each event first, since destroying the object that it names waits for that. */
void weft_verbs_port_take_events(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    struct ibv_async_event event;

    while (weft_ibv.get_async_event(port->adapter.context, &event) == 0) {
        const char *text = weft_ibv.event_type_str(event.event_type);

        weft_ibv.ack_async_event(&event);
        switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL:
        case IBV_EVENT_CQ_ERR:
            break_port(verbs, port, text);
            break;
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
            if (event.element.qp == port->flush.pair.qp)
                break_links(verbs, port, "cannot read GPU memory: ", text);
            else if (event.event_type == IBV_EVENT_QP_ACCESS_ERR)
                weft_verbs_link_suspect(event.element.qp->qp_context, text);
            else
                weft_verbs_link_break(event.element.qp->qp_context, "%s reports: %s",
                                      port->adapter.name, text);
            break;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_GID_CHANGE:
            if (event.element.port_num == port->adapter.port.number)
                take_port_event(verbs, port, event.event_type);
            break;
        default:
            break;
        }
    }
}

static void take_completion(struct weft_verbs *verbs, struct weft_verbs_local_port *port,
                            const struct ibv_wc *completion)
{
    verbs->moved = true;
    if (completion->wr_id != WEFT_VERBS_FLUSH_WR_ID)
        weft_verbs_datapath_complete(verbs, completion);
    else if (!weft_verbs_flush_complete(&port->flush, completion))
        break_links(verbs, port,
                    "cannot read GPU memory: ", weft_ibv.wc_status_str(completion->status));
}

/* Empties the completion queues. This ends, as peers' puts need credits and none is sent here. */
void weft_verbs_port_take_completions(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    struct ibv_wc completions[BATCH];

    for (struct weft_verbs_cq *cq = port->cqs.newest; cq; cq = cq->older) {
        int count;
        do {
            count = ibv_poll_cq(cq->completions, BATCH, completions);
            for (int i = 0; i < count; i++)
                take_completion(verbs, port, &completions[i]);
        } while (count == BATCH);
        if (count < 0 && !port->is_broken)
            break_port(verbs, port, "its completions cannot be read");
    }
    if (!weft_verbs_flush_post(&port->flush))
        break_links(verbs, port, "refused to read GPU memory", "");
}

/* Only completions after ibv_req_notify_cq() raise an event, so earlier ones are polled here. */
void weft_verbs_port_arm(struct weft_verbs *verbs, struct weft_verbs_local_port *port)
{
    for (struct weft_verbs_cq *cq = port->cqs.newest; cq && !port->is_broken; cq = cq->older)
        if (ibv_req_notify_cq(cq->completions, 0) != 0)
            break_port(verbs, port, "it cannot report completions");
    weft_verbs_port_take_completions(verbs, port);
}
