/* Makes a link: the two ranks choose its paths, and connect and test their queue pairs. */
#include "transport/verbs/link.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/tcp.h"
#include "transport/verbs/paths.h"
#include "weft/log.h"

#include <stdatomic.h>
#include <stdio.h>

/* The move to RTR is retried: RoCE then looks up the peer's MAC address, which can time out. */
#define RTR_TRIES 20
#define RTR_TRIES_WITH_CHOICE 3
#define RTR_PAUSE_NS (100 * WEFT_NS_PER_MS)

/* How long a new path may be silent if there are others. At NCCL_IB_TIMEOUT=20 it has two tries. */
#define VERIFY_NS (5 * WEFT_NS_PER_S)

#define DAMAGED "its handshake is damaged; load the same Weft in every process"
#define TOO_MUCH "it says too much; load the same Weft in every process"

/* One send is enough, since all that a link ever sends is far less than a socket's buffer. */
static void send_on_socket(struct weft_verbs_link *link, const unsigned char *bytes, size_t count)
{
    ssize_t sent = weft_tcp_send(link->socket, bytes, count);

    if (sent == (ssize_t)count)
        return;
    if (sent >= 0)
        errno = ENOBUFS;
    weft_verbs_link_lose_socket(link);
}

void weft_verbs_link_read_socket(struct weft_verbs_link *link)
{
    struct weft_verbs_handshake *handshake = link->handshake;
    unsigned char bytes[sizeof handshake->received];
    ssize_t count = 0;

    while (!link->is_ending && (count = weft_tcp_receive(link->socket, bytes, sizeof bytes)) > 0) {
        if (!handshake || (size_t)count > sizeof bytes - handshake->received_bytes) {
            weft_verbs_link_fail(link, TOO_MUCH);
            return;
        }
        memcpy(handshake->received + handshake->received_bytes, bytes, (size_t)count);
        handshake->received_bytes += (size_t)count;
        weft_verbs_link_mark_busy(link);
    }
    if (count < 0)
        weft_verbs_link_lose_socket(link);
}

static void send_hello(struct weft_verbs_link *link)
{
    struct weft_verbs *verbs = link->verbs;
    struct weft_verbs_hello hello = {.range_address = (uintptr_t)verbs->inbox.base + link->range.at,
                                     .range_bytes = link->range.bytes,
                                     .pool_address = (uintptr_t)verbs->inbox.base,
                                     .pool_bytes = verbs->inbox.pool_bytes,
                                     .fabric = verbs->ports->adapter.port.address.fabric,
                                     .qps_per_path = (uint8_t)verbs->qps_per_path,
                                     .keeps_rails = verbs->keeps_rails,
                                     .count = (uint8_t)verbs->port_count};

    for (int place = 0; place < verbs->port_count; place++) {
        struct weft_verbs_local_port *port = &verbs->ports[place];

        if (port->adapter.context && !port->adapter.port.is_up && !port->is_broken)
            weft_verbs_port_refresh(verbs, port);
        hello.ports[place] = port->adapter.port;
        hello.ports[place].is_up &= !port->is_broken;
        link->down_ports |= (uint32_t)!hello.ports[place].is_up << place;
    }
    memcpy(hello.failed, link->history.failed, sizeof hello.failed);
    weft_verbs_hello_write(&hello, link->handshake->hello);
    send_on_socket(link, link->handshake->hello, WEFT_VERBS_HELLO_BYTES);
}

void weft_verbs_link_attach(void *carrier, int peer, int socket)
{
    struct weft_verbs *verbs = carrier;
    if (!verbs->links[peer] && (verbs->links[peer] = calloc(1, sizeof(struct weft_verbs_link))))
        verbs->links[peer]->stage = WEFT_LINK_ENDED;
    struct weft_verbs_link *link = verbs->links[peer];
    struct weft_verbs_handshake *handshake = calloc(1, sizeof *handshake);

    if (!link || !handshake || !weft_verbs_watch(verbs, socket, WEFT_SOURCE_SOCKET, peer)) {
        weft_log_error(verbs->rank, "cannot watch the connection to rank %d: %m", peer);
        weft_descriptor_close(socket);
        free(handshake);
        verbs->callbacks.on_event(verbs->callbacks.context, WEFT_NET_FAILED, peer, 0);
        return;
    }
    *link =
        (struct weft_verbs_link){.verbs = verbs,
                                 .peer = peer,
                                 .socket = socket,
                                 .history = link->history,
                                 .handshake = handshake,
                                 .range = verbs->callbacks.range(verbs->callbacks.context, peer)};
    link->history.generation++;
    if (link->history.failed_until <= weft_now_ns())
        memset(link->history.failed, 0, sizeof link->history.failed);
    send_hello(link);
}

/* Handles a failure to make a queue pair, from errno. A new link helps only if the port is down. */
static void fail_in_adapter(struct weft_verbs_link *link, const struct weft_verbs_data_qp *data_qp)
{
    char what[64];
    int error = errno;

    weft_verbs_port_take_events(link->verbs, data_qp->port);
    weft_verbs_port_refresh(link->verbs, data_qp->port);
    if (link->is_broken)
        return;
    snprintf(what, sizeof what, "connect to rank %d", link->peer);
    errno = error;
    weft_verbs_fail(&data_qp->port->adapter, what);
    weft_verbs_link_fail(link, NULL);
}

/* Makes the queue pair and posts its receives, before the peer can learn where to send. */
static bool open_qp(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                    unsigned char bytes[WEFT_VERBS_QP_INFO_BYTES])
{
    struct weft_verbs_local_port *port = data_qp->port;

    if (weft_verbs_port_start(link->verbs, port) != WEFT_OK || !port->adapter.port.is_up ||
        port->is_broken) {
        weft_verbs_link_break(link, "%s %s", port->adapter.name,
                              port->adapter.port.is_up ? "does not start" : "is down");
        return false;
    }
    const struct ibv_mr *table = link->verbs->regions.ports[port->place].table_mr;
    if (!weft_verbs_qp_create(&data_qp->pair, &port->adapter, &port->cqs,
                              IBV_ACCESS_REMOTE_WRITE | (table ? IBV_ACCESS_REMOTE_READ : 0),
                              link) ||
        !weft_verbs_datapath_open(link, data_qp)) {
        fail_in_adapter(link, data_qp);
        return false;
    }
    weft_verbs_qp_info_write(
        &(struct weft_verbs_qp_info){.address = port->adapter.port.address,
                                     .number = data_qp->pair.qp->qp_num,
                                     .first_psn = data_qp->pair.first_psn,
                                     .rkey = port->inbox_mr->rkey,
                                     .table_rkey = table ? table->rkey : 0,
                                     .table_address = table ? (uintptr_t)table->addr : 0,
                                     .ece_vendor = data_qp->pair.ece.vendor_id,
                                     .ece_options = data_qp->pair.ece.options},
        bytes);
    return true;
}

/* `hellos` has the lower rank's first. Returns false if the link can have no queue pairs. */
static bool plan_qps(struct weft_verbs_link *link, const struct weft_verbs_hello hellos[2], int us)
{
    struct weft_verbs_path paths[WEFT_VERBS_PATHS_MAX];
    unsigned count = (unsigned)weft_verbs_choose_paths(&hellos[0], &hellos[1], paths);

    if (count == 0) {
        weft_verbs_link_break(link, "no two of our ports are up and on the same plane");
        return false;
    }
    unsigned each = (unsigned)weft_min(weft_min(hellos[0].qps_per_path, hellos[1].qps_per_path),
                                       WEFT_VERBS_QPS_MAX / count);
    if (!(link->qps = calloc((size_t)count * each, sizeof *link->qps))) {
        weft_verbs_link_fail(link, "out of memory");
        return false;
    }
    link->qp_count = count * each;
    for (unsigned i = 0; i < link->qp_count; i++) {
        const struct weft_verbs_path *path = &paths[i % count];
        struct weft_verbs_data_qp *data_qp = &link->qps[i];

        data_qp->port = &link->verbs->ports[path->ports[us]];
        data_qp->peer_place = path->ports[!us];
        data_qp->crosses_rails =
            hellos[0].ports[path->ports[0]].rail != hellos[1].ports[path->ports[1]].rail;
        data_qp->sends = path->carries_to[!us];
        data_qp->receives = path->carries_to[us];
        data_qp->rate = path->rate;
    }
    return true;
}

/* Stops avoiding failed paths that have a port down, so they are used once that port is back. */
static void review_failures(struct weft_verbs_link *link, const struct weft_verbs_hello *peer)
{
    uint32_t peer_is_up = 0, left = 0;

    for (int place = 0; place < peer->count; place++)
        peer_is_up |= (uint32_t)peer->ports[place].is_up << place;
    for (int place = 0; place < link->verbs->port_count; place++)
        left |= link->history.failed[place] &= link->down_ports >> place & 1 ? 0 : peer_is_up;
    link->history.crossing_failed &= left != 0;
    if (left && link->handshake->has_choice && link->renew_at == 0)
        weft_verbs_wake_at(link->verbs, link->renew_at = link->history.failed_until);
}

static void take_hello(struct weft_verbs_link *link)
{
    unsigned char bytes[WEFT_VERBS_QPS_MAX][WEFT_VERBS_QP_INFO_BYTES];
    struct weft_verbs_hello hellos[2];
    int us = link->verbs->rank > link->peer;

    weft_verbs_hello_read(link->handshake->hello, &hellos[us]);
    const char *obstacle = weft_verbs_hello_read(link->handshake->received, &hellos[!us])
                               ? weft_verbs_hello_mismatch(&hellos[us], &hellos[!us])
                               : DAMAGED;
    if (obstacle)
        weft_verbs_link_fail(link, obstacle);
    if (obstacle || !plan_qps(link, hellos, us))
        return;
    link->peer_range_address = hellos[!us].range_address;
    link->peer_pool_address = hellos[!us].pool_address;
    link->handshake->has_choice = hellos[0].count > 1 || hellos[1].count > 1;
    review_failures(link, &hellos[!us]);
    for (unsigned i = 0; i < link->qp_count; i++)
        if (!open_qp(link, &link->qps[i], bytes[i]))
            return;
    link->stage = WEFT_LINK_QP_INFO;
    send_on_socket(link, (unsigned char *)bytes, link->qp_count * sizeof *bytes);
}

static void take_qp_info(struct weft_verbs_link *link)
{
    const unsigned char *bytes = link->handshake->received + WEFT_VERBS_HELLO_BYTES;

    for (size_t i = 0; i < link->qp_count; i++) {
        struct weft_verbs_data_qp *data_qp = &link->qps[i];

        if (!weft_verbs_qp_info_read(bytes + i * WEFT_VERBS_QP_INFO_BYTES, &data_qp->peer)) {
            weft_verbs_link_fail(link, DAMAGED);
            return;
        }
        weft_verbs_qp_agree_ece(&data_qp->pair, data_qp->peer.ece_vendor,
                                data_qp->peer.ece_options);
    }
    link->stage = WEFT_LINK_TO_RTR;
}

static void connect_qps(struct weft_verbs_link *link)
{
    int tries = link->handshake->has_choice ? RTR_TRIES_WITH_CHOICE : RTR_TRIES;
    char text[64];

    for (unsigned i = 0; i < link->qp_count; i++) {
        struct weft_verbs_data_qp *data_qp = &link->qps[i];

        if (weft_verbs_qp_connect(&data_qp->pair, &data_qp->port->adapter, &data_qp->peer.address,
                                  data_qp->peer.number, data_qp->peer.first_psn))
            continue;
        if (errno == ETIMEDOUT && ++link->handshake->rtr_tries < tries)
            weft_verbs_wake_at(link->verbs, link->deadline = weft_now_ns() + RTR_PAUSE_NS);
        else
            weft_verbs_link_break_qp(link, data_qp, strerror_r(errno, text, sizeof text), true);
        return;
    }
    link->stage = WEFT_LINK_WAITING;
    send_on_socket(link, &(unsigned char){0}, 1);
}

static void send_ids(struct weft_verbs_link *link)
{
    link->stage = WEFT_LINK_VERIFYING;
    if (!weft_verbs_datapath_start(link))
        fail_in_adapter(link, link->qps);
    else if (link->handshake->has_choice)
        weft_verbs_wake_at(link->verbs, link->deadline = weft_now_ns() + VERIFY_NS);
}

/* Hashes of this host's adapters, set once a path between rails has worked, or none has. */
static _Atomic uint64_t crossed_fingerprint, apart_fingerprint;

bool weft_verbs_rails_are_apart(uint64_t fingerprint)
{
    return atomic_load(&apart_fingerprint) == fingerprint;
}

/* If no path between rails has ever worked, but paths within rails do, the rails are not joined. */
static void judge_rails(struct weft_verbs_link *link)
{
    struct weft_verbs *verbs = link->verbs;
    bool crossing_failed = link->history.crossing_failed;

    link->history.crossing_failed = false;
    for (unsigned i = 0; i < link->qp_count; i++)
        if (link->qps[i].crosses_rails)
            atomic_store(&crossed_fingerprint, verbs->fingerprint);
    if (!crossing_failed || atomic_load(&crossed_fingerprint) == verbs->fingerprint)
        return;
    verbs->keeps_rails = true;
    link->history.failed_until = link->renew_at = 0;
    if (atomic_exchange(&apart_fingerprint, verbs->fingerprint) != verbs->fingerprint)
        weft_log_warning(verbs->rank,
                         "rank %d answers only on its own rail, so the rails are taken not to be "
                         "joined; set NCCL_CROSS_NIC=0 to have sends between rails start at once, "
                         "and pass over NVLink",
                         link->peer);
}

/*
 * Reports CONNECTED once the unique ID has passed both ways on every queue pair. No put leaves
 * before that, so a link that ends has all the peer's IDs if it has any of its puts.
 */
static void verify(struct weft_verbs_link *link)
{
    for (unsigned i = 0; i < link->qp_count && !link->is_ending; i++) {
        if (link->qps[i].pair.sending == 0)
            continue;
        if (link->handshake->has_choice && link->deadline == 0)
            weft_verbs_link_break_qp(link, &link->qps[i], "no answer", true);
        return;
    }
    if (link->handshake->verified_qps < link->qp_count)
        return;
    free(link->handshake);
    link->handshake = NULL;
    link->stage = WEFT_LINK_CONNECTED;
    if (!link->is_ending)
        judge_rails(link);
    weft_verbs_link_report(link, WEFT_NET_CONNECTED, 0);
}

static bool is_at(const struct weft_verbs_link *link, enum weft_verbs_stage stage)
{
    return link->stage == stage && !link->is_ending && !link->is_broken;
}

void weft_verbs_link_advance(struct weft_verbs_link *link)
{
    size_t received = link->handshake->received_bytes;

    if (is_at(link, WEFT_LINK_HELLO) && received >= WEFT_VERBS_HELLO_BYTES)
        take_hello(link);
    size_t all = WEFT_VERBS_HANDSHAKE_BYTES(link->qp_count);

    if (link->stage > WEFT_LINK_HELLO && received > all)
        weft_verbs_link_fail(link, TOO_MUCH);
    if (is_at(link, WEFT_LINK_QP_INFO) && received >= all - 1)
        take_qp_info(link);
    if (is_at(link, WEFT_LINK_TO_RTR) && link->deadline == 0)
        connect_qps(link);
    if (is_at(link, WEFT_LINK_WAITING) && received == all)
        send_ids(link);
    if (link->stage == WEFT_LINK_VERIFYING)
        verify(link);
}
