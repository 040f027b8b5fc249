#include "transport/verbs/link.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "io/tcp.h"
#include "weft/log.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

/*
 * How long a queue pair's error waits for the socket to close. A process that exits loses the two
 * in any order, and an exit is no failure.
 */
#define GRACE_NS WEFT_NS_PER_S

/* The move to RTR is retried: RoCE then looks up the peer's MAC address, which can time out. */
#define RTR_TRIES 20
#define RTR_PAUSE_NS (100 * WEFT_NS_PER_MS)

void weft_verbs_link_mark_busy(struct weft_verbs_link *link)
{
    if (link->is_busy)
        return;
    link->is_busy = true;
    link->next_busy = link->verbs->busy;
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
    const struct weft_verbs_adapter *adapter = &link->verbs->adapter;

    if (link->is_ending)
        return;
    if (reason)
        weft_log_error(adapter->rank, "%s rank %d over %s: %s",
                       link->stage == WEFT_LINK_CONNECTED ? "lost" : "cannot connect to",
                       link->peer, adapter->name, reason);
    link->has_failed = true;
    begin_end(link);
}

static void fail_in_network(struct weft_verbs_link *link, const char *cause)
{
    char reason[200];

    snprintf(reason, sizeof reason, "%s; check that host, the network and the NCCL_IB_ settings",
             cause);
    weft_verbs_link_fail(link, reason);
}

/* This and lose_socket() end the link for the reason that errno gives. */
static void fail_in_adapter(struct weft_verbs_link *link)
{
    char what[64];

    snprintf(what, sizeof what, "connect to rank %d", link->peer);
    weft_verbs_fail(&link->verbs->adapter, what);
    weft_verbs_link_fail(link, NULL);
}

static void lose_socket(struct weft_verbs_link *link)
{
    char buffer[64];

    if (weft_tcp_is_cut(errno))
        begin_end(link);
    else
        fail_in_network(link, strerror_r(errno, buffer, sizeof buffer));
}

static void set_deadline(struct weft_verbs_link *link, int64_t deadline)
{
    struct weft_verbs *verbs = link->verbs;
    struct itimerspec when = {.it_value = {deadline / WEFT_NS_PER_S, deadline % WEFT_NS_PER_S}};

    link->deadline = deadline;
    if (verbs->timer_due != 0 && verbs->timer_due <= deadline)
        return;
    verbs->timer_due = deadline;
    timerfd_settime(verbs->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

void weft_verbs_link_suspect(struct weft_verbs_link *link, const char *fault)
{
    if (link->fault)
        return;
    link->fault = fault;
    set_deadline(link, weft_now_ns() + GRACE_NS);
}

/* One send is enough, since all that a link ever sends is far less than a socket's buffer. */
static void send_on_socket(struct weft_verbs_link *link, const unsigned char *bytes, size_t count)
{
    ssize_t sent = weft_tcp_send(link->socket, bytes, count);

    if (sent == (ssize_t)count)
        return;
    if (sent >= 0)
        errno = ENOBUFS;
    lose_socket(link);
}

/* Makes the queue pairs and posts their receives, before the peer can learn where to send. */
static void send_conn_info(struct weft_verbs_link *link)
{
    struct weft_verbs *verbs = link->verbs;
    struct weft_verbs_conn_info info = {.address = verbs->adapter.port.address,
                                        .range_address =
                                            (uintptr_t)verbs->inbox.base + link->range.at,
                                        .range_bytes = link->range.bytes,
                                        .pool_address = (uintptr_t)verbs->inbox.base,
                                        .pool_bytes = verbs->inbox.pool_bytes,
                                        .rkey = verbs->inbox_mr->rkey,
                                        .qp_count = (uint8_t)link->qp_count};
    unsigned char bytes[WEFT_VERBS_CONN_INFO_BYTES];

    for (unsigned i = 0; i < link->qp_count; i++) {
        struct weft_verbs_qp *pair = &link->qps[i].pair;
        if (!weft_verbs_qp_create(pair, &verbs->adapter, &verbs->cqs, IBV_ACCESS_REMOTE_WRITE,
                                  link) ||
            !weft_verbs_datapath_open(link, i)) {
            fail_in_adapter(link);
            return;
        }
        info.qps[i].number = pair->qp->qp_num;
        info.qps[i].first_psn = pair->first_psn;
    }
    weft_verbs_conn_info_write(&info, bytes);
    send_on_socket(link, bytes, sizeof bytes);
}

/* Late completions name a link by its peer, so they are taken before another link has that name. */
static void free_ended(struct weft_verbs_link *link)
{
    weft_verbs_take_completions(link->verbs);
    for (struct weft_verbs_link **at = &link->verbs->busy; *at; at = &(*at)->next_busy) {
        if (*at == link) {
            *at = link->next_busy;
            break;
        }
    }
    free(link);
}

void weft_verbs_link_attach(void *carrier, int peer, int socket)
{
    struct weft_verbs *verbs = carrier;
    struct weft_verbs_link *link = calloc(1, sizeof *link + verbs->qp_count * sizeof *link->qps);
    struct epoll_event event = {EPOLLIN, {.ptr = link}};

    if (!link || epoll_ctl(verbs->epoll, EPOLL_CTL_ADD, socket, &event) != 0) {
        weft_log_error(verbs->adapter.rank, "cannot watch the connection to rank %d: %m", peer);
        weft_descriptor_close(socket);
        free(link);
        verbs->callbacks.on_event(verbs->callbacks.context, WEFT_NET_FAILED, peer, 0);
        return;
    }
    link->verbs = verbs;
    link->peer = peer;
    link->socket = socket;
    link->range = verbs->callbacks.range(verbs->callbacks.context, peer);
    link->qp_count = verbs->qp_count;
    if (verbs->links[peer])
        free_ended(verbs->links[peer]);
    verbs->links[peer] = link;
    if (verbs->is_broken)
        weft_verbs_link_fail(link, "the adapter has failed; check `dmesg`");
    else
        send_conn_info(link);
}

static void drop_qps(struct weft_verbs_link *link, unsigned kept)
{
    while (link->qp_count > kept)
        weft_verbs_qp_destroy(&link->qps[--link->qp_count].pair);
}

static void take_conn_info(struct weft_verbs_link *link)
{
    const char *obstacle = weft_verbs_conn_info_read(
        link->received, &link->verbs->adapter.port.address, link->range.bytes,
        link->verbs->inbox.pool_bytes, &link->peer_info);

    if (obstacle) {
        weft_verbs_link_fail(link, obstacle);
        return;
    }
    drop_qps(link, link->peer_info.qp_count);
    link->stage = WEFT_LINK_TO_RTR;
}

static void connect_qps(struct weft_verbs_link *link)
{
    const struct weft_verbs_conn_info *info = &link->peer_info;
    bool connected = true;

    for (unsigned i = 0; i < link->qp_count && connected; i++)
        connected = weft_verbs_qp_connect(&link->qps[i].pair, &link->verbs->adapter, &info->address,
                                          info->qps[i].number, info->qps[i].first_psn);
    if (connected) {
        link->stage = WEFT_LINK_WAITING;
        send_on_socket(link, &(unsigned char){0}, 1);
    } else if (errno == ETIMEDOUT && ++link->rtr_tries < RTR_TRIES) {
        set_deadline(link, weft_now_ns() + RTR_PAUSE_NS);
    } else {
        fail_in_adapter(link);
    }
}

static void advance_handshake(struct weft_verbs_link *link)
{
    if (link->stage == WEFT_LINK_HANDSHAKE && link->received_bytes >= WEFT_VERBS_CONN_INFO_BYTES)
        take_conn_info(link);
    if (link->stage == WEFT_LINK_TO_RTR && link->deadline == 0)
        connect_qps(link);
    if (link->stage == WEFT_LINK_WAITING && link->received_bytes == sizeof link->received) {
        link->stage = WEFT_LINK_VERIFYING;
        if (!weft_verbs_datapath_send_ids(link))
            fail_in_adapter(link);
    }
}

void weft_verbs_link_read_socket(struct weft_verbs_link *link)
{
    unsigned char bytes[sizeof link->received];
    ssize_t count = 0;

    while (!link->is_ending && (count = weft_tcp_receive(link->socket, bytes, sizeof bytes)) > 0) {
        if ((size_t)count > sizeof link->received - link->received_bytes) {
            weft_verbs_link_fail(link, "it says too much; load the same Weft in every process");
            return;
        }
        memcpy(link->received + link->received_bytes, bytes, (size_t)count);
        link->received_bytes += (size_t)count;
        weft_verbs_link_mark_busy(link);
    }
    if (count < 0)
        lose_socket(link);
}

void weft_verbs_link_check_deadline(struct weft_verbs_link *link, int64_t now)
{
    if (link->is_ending || link->deadline == 0)
        return;
    if (now < link->deadline) {
        set_deadline(link, link->deadline);
        return;
    }
    link->deadline = 0;
    weft_verbs_link_mark_busy(link);
    weft_verbs_link_read_socket(link);
    if (link->fault)
        fail_in_network(link, link->fault);
}

static void release_but_socket(struct weft_verbs_link *link)
{
    link->stage = WEFT_LINK_ENDED;
    drop_qps(link, 0);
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

/* Stops the adapter from acknowledging puts. The next poll takes the completions of those it has.
 */
static void halt(struct weft_verbs_link *link)
{
    for (unsigned i = 0; i < link->qp_count; i++)
        weft_ibv.modify_qp(link->qps[i].pair.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                           IBV_QP_STATE);
    link->is_halted = true;
    link->verbs->moved = true;
    weft_verbs_link_mark_busy(link);
}

/* A poll reads the sockets before the completion queues, so CLOSED never overtakes an arrival. */
void weft_verbs_link_serve(struct weft_verbs_link *link)
{
    if (link->stage < WEFT_LINK_VERIFYING && !link->is_ending)
        advance_handshake(link);
    if (link->stage == WEFT_LINK_VERIFYING && link->verified_qps == link->qp_count) {
        link->stage = WEFT_LINK_CONNECTED;
        weft_verbs_link_report(link, WEFT_NET_CONNECTED, 0);
    }
    if (link->stage == WEFT_LINK_CONNECTED) {
        bool awaits_flush = weft_verbs_datapath_report(link);
        weft_verbs_datapath_post(link);
        if (awaits_flush && !link->verbs->is_broken) {
            weft_verbs_link_mark_busy(link);
            return;
        }
    }
    if (link->is_ending && link->stage == WEFT_LINK_CONNECTED && !link->is_halted) {
        halt(link);
    } else if (link->is_ending && link->stage != WEFT_LINK_ENDED) {
        release_but_socket(link);
        weft_verbs_link_report(link, link->has_failed ? WEFT_NET_FAILED : WEFT_NET_CLOSED, 0);
        weft_descriptor_close(link->socket);
    }
}
