#include "transport/net/net.h"

#include "base/clock.h"
#include "base/derived_settings.h"
#include "base/descriptor.h"
#include "base/random.h"
#include "base/sizes.h"
#include "io/tcp.h"
#include "io/tls_context.h"
#include "transport/net/carrier_select.h"
#include "transport/net/internal.h"
#include "transport/net/require_encryption.h"
#include "weft/log.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* How often a poll looks for new connections, which takes too many system calls for every poll. */
#define ACCEPT_EVERY_NS (WEFT_NS_PER_MS / 5)

/* Opens each allowed carrier but the fallback. Verbs goes first, so `why_not` is about it. */
static weft_status open_candidates(struct weft_net *net, const struct weft_net_self *self)
{
    struct weft_net_info *info = &net->info;

    if (weft_tls_has_key())
        return weft_carrier_prefer_encrypted(self, &info->preference);
    WEFT_TRY(weft_carrier_read_preference(self, &info->preference));
    for (int id = WEFT_CARRIER_FALLBACK - 1; id >= 0; id--) {
        if (info->preference != WEFT_CARRIER_ANY && info->preference != id)
            continue;
        WEFT_TRY(weft_carriers[id]->open(self, &net->offers[id], &net->candidates[id]));
        info->fabrics[id] = net->offers[id].fabric;
        info->has_adapter |= net->offers[id].has_adapter;
        if (!info->why_not[0])
            snprintf(info->why_not, sizeof info->why_not, "%s", net->offers[id].why_not);
    }
    return WEFT_OK;
}

/*
 * An interface is "shadowed" if the route to its subnet leaves by another, which would then carry
 * our side of its connections. So stripes, the extra connections for large puts, reach such
 * interfaces at a separate port, whose sockets are bound to the device.
 */
static weft_status open_shadowed_acceptor(struct weft_net *net)
{
    const struct weft_interfaces *interfaces = &net->interfaces;
    struct weft_acceptor *acceptor = &net->shadowed_acceptor;
    struct weft_endpoint wanted = {0};

    for (unsigned i = 0; i < interfaces->count; i++) {
        net->info.interfaces[i].number = interfaces->of[i].number;
        net->info.interfaces[i].is_shadowed =
            interfaces->of[i].number && interfaces->of[i].is_shadowed;
        if (net->info.interfaces[i].is_shadowed)
            wanted.addresses[wanted.count++] = interfaces->of[i].address;
    }
    if (wanted.count == 0)
        return WEFT_OK;
    if (!weft_acceptor_listen(acceptor, &wanted))
        return weft_acceptor_fail(net->self.rank);
    for (unsigned i = 0; i < acceptor->bound.count; i++)
        weft_tcp_bind_device(
            acceptor->fds[i],
            weft_interfaces_find(interfaces, &acceptor->bound.addresses[i])->device);
    net->info.shadowed_port = acceptor->bound.port;
    return WEFT_OK;
}

static weft_status open_parts(struct weft_net *net, const struct weft_net_self *self)
{
    struct weft_endpoint wanted;

    WEFT_TRY(weft_random(net->info.key, sizeof net->info.key));
    WEFT_TRY(weft_acceptor_addresses(false, &wanted));
    if (!weft_acceptor_listen(&net->acceptor, &wanted))
        return weft_acceptor_fail(self->rank);
    net->acceptor.expected = self->nranks;
    net->info.endpoint = net->acceptor.bound;
    WEFT_TRY(weft_interfaces_probe(self->rank, &net->info.endpoint, &net->interfaces));
    WEFT_TRY(open_shadowed_acceptor(net));
    net->shadowed_acceptor.expected = self->nranks;
    WEFT_TRY(weft_peers_open(net));
    net->wake = weft_descriptor_event();
    if (net->wake < 0)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank,
                         "cannot make an eventfd: %m; check `ulimit -n`");
    net->info.timeout_s = weft_settings_net_timeout_s();
    net->env = (struct weft_carrier_env){
        .self = &net->self, .interfaces = &net->interfaces, .timeout_s = net->info.timeout_s};
    return open_candidates(net, self);
}

weft_status weft_net_open(const struct weft_net_self *self, struct weft_net_handle *handle,
                          struct weft_net **net)
{
    struct weft_net *opened = malloc(sizeof *opened);

    *net = NULL;
    if (!opened)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory for the network");
    *opened = (struct weft_net){.self = *self, .epoll = -1, .due = INT64_MAX, .wake = -1};
    opened->self.gpu_bus = opened->self.wanted = NULL;

    weft_status status = open_parts(opened, self);
    if (status != WEFT_OK) {
        weft_net_close(opened);
        return status;
    }
    weft_net_handle_write(&opened->info, handle);
    *net = opened;
    return WEFT_OK;
}

/* Closes every open carrier but `kept`, which may be NULL. */
static void close_candidates(struct weft_net *net, const void *kept)
{
    for (int id = 0; id < WEFT_CARRIER_COUNT; id++) {
        if (!net->candidates[id] || net->candidates[id] == kept)
            continue;
        weft_carriers[id]->close(net->candidates[id]);
        net->candidates[id] = NULL;
    }
}

weft_status weft_net_choose(struct weft_net *net, const struct weft_net_handle *handles)
{
    size_t bytes = (size_t)net->self.nranks * sizeof *handles;

    WEFT_TRY(weft_carrier_select(&net->self, &net->info, handles, &net->chosen));
    net->env.handles = net->handles = malloc(bytes);
    if (!net->handles)
        return weft_fail(WEFT_ERR_SYSTEM, net->self.rank, "out of memory for the ranks' addresses");
    memcpy(net->handles, handles, bytes);

    const struct weft_carrier_ops *ops = net->ops = weft_carriers[net->chosen];
    struct weft_carrier_offer *offer = &net->offers[net->chosen];
    void **carrier = &net->candidates[net->chosen];

    close_candidates(net, *carrier);
    if (!*carrier)
        WEFT_TRY(ops->open(&net->self, offer, carrier));
    net->carrier = *carrier;
    if (ops->stripes)
        ops->stripes->configure(*carrier, &net->env, offer);
    snprintf(net->description, sizeof net->description, "%s (%s)", ops->name, offer->device);
    return WEFT_OK;
}

const char *weft_net_describe(const struct weft_net *net)
{
    return net->description;
}

bool weft_net_is_rdma(const struct weft_net *net)
{
    return net->ops->is_rdma;
}

bool weft_net_calls_cuda(const struct weft_net *net)
{
    return net->ops->calls_cuda;
}

struct weft_net_rail weft_net_rail(const struct weft_net *net)
{
    return net->offers[net->ops ? net->chosen : WEFT_CARRIER_VERBS].rail;
}

bool weft_net_reaches_gpu(const struct weft_net *net)
{
    return net->offers[net->chosen].reaches_gpu;
}

static struct weft_net_peer_range forward_range(void *context, int rank)
{
    const struct weft_net *net = context;

    return net->callbacks.range(net->callbacks.context, rank);
}

weft_status weft_net_start(struct weft_net *net, const struct weft_net_memory *inbox,
                           const struct weft_net_memory *outbox,
                           const struct weft_net_callbacks *callbacks, bool *accepted)
{
    struct weft_net_callbacks forwarding = {net, forward_range, weft_peers_on_event,
                                            weft_peers_renew};

    net->callbacks = *callbacks;
    WEFT_TRY(net->ops->start(net->carrier, inbox, outbox, &forwarding, accepted));
    net->started = *accepted;
    net->inbox_on_gpu = *accepted && inbox->on_gpu;
    return WEFT_OK;
}

struct weft_net_region *weft_net_register(struct weft_net *net,
                                          const struct weft_net_memory *memory)
{
    errno = EOPNOTSUPP;
    return memory->on_gpu && !net->inbox_on_gpu ? NULL
                                                : net->ops->register_region(net->carrier, memory);
}

void weft_net_deregister(struct weft_net *net, struct weft_net_region *region)
{
    if (region)
        net->ops->deregister_region(net->carrier, region);
}

int64_t weft_net_round_trip(const struct weft_net *net)
{
    return net->round_trip;
}

uint64_t weft_net_queued(const struct weft_net *net, int peer)
{
    const struct weft_carrier_stripe_ops *stripes = net->ops->stripes;

    return stripes ? stripes->queued(net->carrier, peer) : 0;
}

/* The time at which there is work that no descriptor will announce, or INT64_MAX. */
static int64_t next_deadline(const struct weft_net *net)
{
    bool checking = net->peer_count > 0 || net->acceptor.starved_checks > 0;

    return checking ? (int64_t)weft_min(net->due, weft_min(net->next_check, net->next_tick))
                    : net->due;
}

/* We are out of descriptors. After a timeout we stop listening, or peers would wait for ever. */
static void retry_acceptor(struct weft_net *net)
{
    if (net->acceptor.starved_checks <= WEFT_TCP_CHECKS) {
        weft_acceptor_retry(&net->acceptor);
        return;
    }
    weft_log_warning(net->self.rank, "cannot accept connections from other hosts: this process is "
                                     "out of file descriptors; raise `ulimit -n`");
    weft_acceptor_shut(&net->acceptor);
}

/* Timeouts count checks, not time, so that no peer is blamed for time that we spent stopped. */
static bool serve_connections(struct weft_net *net, int64_t now)
{
    if (now >= net->next_tick) {
        net->next_tick = now + WEFT_TCP_TICK_NS;
        weft_peers_tick(net);
    }
    if (now >= net->next_check) {
        net->next_check = now + net->info.timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS;
        weft_peers_check(net);
        if (net->acceptor.starved_checks > 0)
            retry_acceptor(net);
        if (net->shadowed_acceptor.starved_checks > 0)
            weft_acceptor_retry(&net->shadowed_acceptor);
    }
    bool moved = weft_acceptor_serve(&net->acceptor, weft_peers_admit, net);
    if (net->shadowed_acceptor.is_open)
        moved |= weft_acceptor_serve(&net->shadowed_acceptor, weft_peers_admit, net);
    moved |= weft_peers_advance(net, now);
    net->next_accept = moved ? now : now + ACCEPT_EVERY_NS;
    return moved;
}

bool weft_net_poll(struct weft_net *net)
{
    if (!net->started)
        return false;
    weft_log_withhold(net->withholds_log = atomic_load(&net->keeps_failures));
    int64_t now = weft_now_ns();
    bool moved =
        (now >= net->next_accept || now >= next_deadline(net)) && serve_connections(net, now);

    moved |= net->ops->poll(net->carrier);
    moved |= weft_peers_report_failures(net);
    weft_log_withhold(net->withholds_log = false);
    return moved;
}

void weft_net_keep_failures(struct weft_net *net)
{
    atomic_store(&net->keeps_failures, true);
}

bool weft_net_bypasses_sockets(const struct weft_net *net)
{
    return weft_now_ns() < atomic_load(&net->bypassed_until);
}

bool weft_net_has_failures(const struct weft_net *net)
{
    return atomic_load(&net->has_failures);
}

const char *weft_net_failure(const struct weft_net *net, int peer)
{
    return atomic_load(&net->failures[peer]);
}

void weft_net_note_exit(struct weft_net *net, int peer)
{
    if (atomic_exchange(&net->exits[peer], true))
        return;
    atomic_store(&net->has_new_exit, true);
    weft_net_wake(net);
}

/* Shortens a sleep so that it ends by the next deadline. A negative duration means for ever. */
static int64_t shorten_to_deadline(const struct weft_net *net, int64_t nanoseconds)
{
    int64_t deadline = next_deadline(net);

    if (net->ops->stripes)
        deadline = (int64_t)weft_min(deadline, net->ops->stripes->due(net->carrier));
    if (deadline == INT64_MAX)
        return nanoseconds;
    int64_t left = deadline - weft_now_ns();
    if (left < 0)
        return 0;
    return nanoseconds < 0 || left < nanoseconds ? left : nanoseconds;
}

void weft_net_sleep(struct weft_net *net, int64_t nanoseconds)
{
    enum { WAKE, ACCEPTOR, SHADOWED_ACCEPTOR, ATTEMPTS, CARRIER, FD_COUNT };
    struct pollfd fds[FD_COUNT] = {
        [WAKE] = {net->wake, POLLIN, 0},
        [ACCEPTOR] = {net->acceptor.epoll, POLLIN, 0},
        [SHADOWED_ACCEPTOR] = {net->shadowed_acceptor.is_open ? net->shadowed_acceptor.epoll : -1,
                               POLLIN, 0},
        [ATTEMPTS] = {net->epoll, POLLIN, 0},
        [CARRIER] = {-1, POLLIN, 0}};
    eventfd_t wakes;

    if (net->started) {
        fds[CARRIER].fd = net->ops->arm(net->carrier);
        if (fds[CARRIER].fd < 0 || net->has_unreported)
            return;
        nanoseconds = shorten_to_deadline(net, nanoseconds);
    }
    struct timespec limit = {nanoseconds / WEFT_NS_PER_S, nanoseconds % WEFT_NS_PER_S};
    ppoll(fds, net->started ? FD_COUNT : WAKE + 1, nanoseconds < 0 ? NULL : &limit, NULL);
    if (fds[WAKE].revents)
        eventfd_read(net->wake, &wakes);
    if (fds[ACCEPTOR].revents || atomic_load(&net->has_new_exit) ||
        fds[SHADOWED_ACCEPTOR].revents || fds[ATTEMPTS].revents)
        net->next_accept = 0;
}

void weft_net_wake(struct weft_net *net)
{
    eventfd_write(net->wake, 1);
}

void weft_net_close(struct weft_net *net)
{
    if (!net)
        return;
    close_candidates(net, NULL);
    weft_peers_close(net);
    weft_acceptor_close(&net->acceptor);
    weft_acceptor_close(&net->shadowed_acceptor);
    weft_descriptor_close(net->wake);
    free(net->handles);
    free(net);
}
