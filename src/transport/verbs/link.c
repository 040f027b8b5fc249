/* Serves a link in each poll, asks net to replace one that is broken, and ends it. */
#include "transport/verbs/link.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/tcp.h"
#include "weft/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

/*
 * How long a queue pair's error waits for the socket to close. A process that exits loses the two
 * in any order, and an exit is no failure.
 */
#define GRACE_NS WEFT_NS_PER_S

/* How long a path that gave no answer is avoided. Further failures double that, up to 64 min. */
#define AVOID_NS (30 * WEFT_NS_PER_S)
#define AVOID_DOUBLINGS 7

/*
 * How long after a dead port's last write its data is taken to be in GPU memory. Such a port cannot
 * flush, but the puts that it acknowledged must be reported, since the sender may have reused their
 * source. Writes cross PCIe in microseconds.
 */
#define SETTLE_NS (20 * WEFT_NS_PER_MS)

void weft_verbs_link_mark_busy(struct weft_verbs_link *link)
{
    if (link->history.is_busy)
        return;
    link->history.is_busy = true;
    link->history.next_busy = link->verbs->busy;
    link->verbs->busy = link;
}

void weft_verbs_link_report(struct weft_verbs_link *link, weft_net_event event, uint32_t tag)
{
    link->verbs->moved = true;
    link->verbs->callbacks.on_event(link->verbs->callbacks.context, event, link->peer, tag);
}

static void begin_end(struct weft_verbs_link *link)
{
    link->is_ending = true;
    weft_verbs_link_mark_busy(link);
}

void weft_verbs_link_fail(struct weft_verbs_link *link, const char *reason)
{
    const struct weft_verbs *verbs = link->verbs;
    const struct weft_verbs_local_port *port =
        link->qps ? link->qps->port : &verbs->ports[verbs->regions.first];

    if (link->is_ending)
        return;
    if (reason)
        weft_log_error(verbs->rank, "%s rank %d over %s: %s",
                       link->stage == WEFT_LINK_CONNECTED ? "lost" : "cannot connect to",
                       link->peer, port->adapter.name, reason);
    link->has_failed = true;
    begin_end(link);
}

static void fail_in_network(struct weft_verbs_link *link, const char *cause)
{
    char reason[256];

    snprintf(reason, sizeof reason, "%s; check that host, the network and the NCCL_IB_ settings",
             cause);
    weft_verbs_link_fail(link, reason);
}

void weft_verbs_link_lose_socket(struct weft_verbs_link *link)
{
    char buffer[64];

    if (weft_tcp_is_cut(errno))
        begin_end(link);
    else
        fail_in_network(link, strerror_r(errno, buffer, sizeof buffer));
}

void weft_verbs_wake_at(struct weft_verbs *verbs, int64_t time)
{
    struct itimerspec when = {.it_value = {time / WEFT_NS_PER_S, time % WEFT_NS_PER_S}};

    if (verbs->timer_due != 0 && verbs->timer_due <= time)
        return;
    verbs->timer_due = time;
    timerfd_settime(verbs->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

void weft_verbs_link_suspect(struct weft_verbs_link *link, const char *fault)
{
    if (link->is_broken || link->is_ending)
        return;
    link->is_broken = true;
    link->fault = fault;
    weft_verbs_wake_at(link->verbs, link->deadline = weft_now_ns() + GRACE_NS);
}

void weft_verbs_link_break(struct weft_verbs_link *link, const char *format, ...)
{
    const struct weft_verbs *verbs = link->verbs;
    bool has_port = false;
    char reason[160];
    va_list arguments;

    if (link->is_broken || link->is_ending)
        return;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    link->is_broken = true;
    for (int place = 0; place < verbs->port_count; place++)
        has_port |= !verbs->ports[place].is_broken;
    if (has_port)
        verbs->callbacks.renew(verbs->callbacks.context, link->peer, true, reason);
    else
        fail_in_network(link, reason);
}

/* Avoids the path of `failed`, and if a new link's time is up, all others that are still silent. */
static void blame_paths(struct weft_verbs_link *link, const struct weft_verbs_data_qp *failed)
{
    struct weft_verbs_history *history = &link->history;
    bool is_overdue = link->stage == WEFT_LINK_VERIFYING && link->deadline == 0;

    for (const struct weft_verbs_data_qp *data_qp = link->qps; data_qp < link->qps + link->qp_count;
         data_qp++) {
        if (data_qp != failed && !(is_overdue && data_qp->pair.sending > 0))
            continue;
        history->failed[data_qp->port->place] |= UINT32_C(1) << data_qp->peer_place;
        history->crossing_failed |= data_qp->crosses_rails && link->stage < WEFT_LINK_CONNECTED;
    }
    history->failed_until =
        weft_now_ns() + (AVOID_NS << weft_min(history->failures++, AVOID_DOUBLINGS));
}

/* Before it blames the queue pair, checks whether the port is down or the peer has hung up. */
void weft_verbs_link_break_qp(struct weft_verbs_link *link,
                              const struct weft_verbs_data_qp *data_qp, const char *cause,
                              bool blames_path)
{
    if (link->is_broken || link->is_ending)
        return;
    weft_verbs_port_take_events(link->verbs, data_qp->port);
    weft_verbs_port_refresh(link->verbs, data_qp->port);
    weft_verbs_link_read_socket(link);
    if (blames_path && !link->is_broken && !link->is_ending)
        blame_paths(link, data_qp);
    weft_verbs_link_break(link, "a queue pair on %s failed: %s", data_qp->port->adapter.name,
                          cause);
}

/* Clears `*time` and returns true if it has come. */
static bool take_if_due(struct weft_verbs *verbs, int64_t *time, int64_t now)
{
    if (*time > now)
        weft_verbs_wake_at(verbs, *time);
    if (*time == 0 || *time > now)
        return false;
    *time = 0;
    return true;
}

void weft_verbs_link_check_time(struct weft_verbs_link *link, int64_t now)
{
    struct weft_verbs *verbs = link->verbs;

    if (link->stage == WEFT_LINK_ENDED)
        return;
    if (take_if_due(verbs, &link->renew_at, now) && !link->is_ending && !link->is_broken)
        verbs->callbacks.renew(verbs->callbacks.context, link->peer, false,
                               link->down_ports ? "a port is back"
                                                : "a path that had failed is tried again");
    if (!take_if_due(verbs, &link->deadline, now))
        return;
    link->has_settled = link->is_halted;
    weft_verbs_link_mark_busy(link);
    weft_verbs_link_read_socket(link);
    if (link->fault)
        fail_in_network(link, link->fault);
}

static void release_but_socket(struct weft_verbs_link *link)
{
    link->stage = WEFT_LINK_ENDED;
    while (link->qp_count > 0)
        weft_verbs_qp_destroy(&link->qps[--link->qp_count].pair);
    free(link->qps);
    free(link->handshake);
    link->qps = NULL;
    link->handshake = NULL;
    link->posted = 0;
    weft_put_queue_clear(&link->puts);
    epoll_ctl(link->verbs->epoll, EPOLL_CTL_DEL, link->socket, NULL);
}

void weft_verbs_link_release(struct weft_verbs_link *link)
{
    if (link->stage == WEFT_LINK_ENDED)
        return;
    release_but_socket(link);
    weft_descriptor_close(link->socket);
}

/* Stops the adapters from acknowledging puts. The next poll completes those that they have. */
static void halt(struct weft_verbs_link *link)
{
    for (unsigned i = 0; i < link->qp_count; i++)
        weft_ibv.modify_qp(link->qps[i].pair.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                           IBV_QP_STATE);
    link->is_halted = true;
    link->verbs->moved = true;
    weft_verbs_wake_at(link->verbs, link->deadline = weft_now_ns() + SETTLE_NS);
    weft_verbs_link_mark_busy(link);
}

void weft_verbs_link_serve(struct weft_verbs_link *link)
{
    bool awaits_flush = false;

    if (link->stage < WEFT_LINK_CONNECTED)
        weft_verbs_link_advance(link);
    if (link->stage == WEFT_LINK_CONNECTED) {
        awaits_flush = weft_verbs_datapath_report(link);
        weft_verbs_datapath_post(link);
    }
    if (link->stage == WEFT_LINK_ENDED)
        return;
    if (link->is_ending && link->stage >= WEFT_LINK_VERIFYING && !link->is_halted) {
        halt(link);
    } else if (awaits_flush && !link->has_failed) {
        /* Polls again for the GPU flush. If that failed, the link's end or a timer wakes it. */
        if (!link->receiver->port->flush.has_failed)
            weft_verbs_link_mark_busy(link);
    } else if (link->is_ending) {
        release_but_socket(link);
        weft_verbs_link_report(link, link->has_failed ? WEFT_NET_FAILED : WEFT_NET_CLOSED, 0);
        weft_descriptor_close(link->socket);
    }
}
