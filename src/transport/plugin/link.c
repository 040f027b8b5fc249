/*
 * Makes and ends links. Each end listens twice, and sends the handles and a random token on the
 * main connection. Anyone could connect to a plugin's listener, so a channel counts only once its
 * first message has brought that token back.
 */
#include "transport/plugin/link.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/random.h"
#include "base/sizes.h"
#include "weft/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

/* How long a link whose socket has ended waits for the payloads that are in flight. */
#define HANG_UP_GRACE_NS (100 * WEFT_NS_PER_MS)

#define MESSAGES_BYTES (2 * sizeof *((struct weft_plugin_link *)NULL)->messages)

bool weft_plugin_link_fail(struct weft_plugin_link *link, const char *reason)
{
    if (link->fault[0])
        return false;
    snprintf(link->fault, sizeof link->fault, "%s", reason);
    link->has_failed = true;
    link->deadline = weft_now_ns();
    return false;
}

/* For a fault that a new link may cure. The link then waits for its socket to end. */
static void suspect(struct weft_plugin_link *link, const char *reason)
{
    if (link->fault[0])
        return;
    snprintf(link->fault, sizeof link->fault, "%s", reason);
    link->wants_renewal = true;
    link->deadline = INT64_MAX;
}

bool weft_plugin_link_check(struct weft_plugin_link *link, const char *call, int result)
{
    char cause[WEFT_PLUGIN_CAUSE_BYTES];

    if (result != 0)
        suspect(link, weft_plugin_cause(call, result, cause));
    return result == 0;
}

bool weft_plugin_link_test(struct weft_plugin_link *link, void **request, int *bytes)
{
    int is_done = 0;

    *bytes = 0;
    if (link->fault[0] ||
        !weft_plugin_link_check(
            link, "test",
            link->carrier->choice.plugin.functions->test(*request, &is_done, bytes)) ||
        !is_done)
        return false;
    *request = NULL;
    return link->carrier->moved = true;
}

static void lose_socket(struct weft_plugin_link *link)
{
    char buffer[64], reason[128];
    int error = errno;

    epoll_ctl(link->carrier->epoll, EPOLL_CTL_DEL, link->socket, NULL);
    if (weft_tcp_is_cut(error)) {
        link->has_hung_up = true;
        link->deadline = weft_now_ns() + HANG_UP_GRACE_NS;
        return;
    }
    snprintf(reason, sizeof reason, "%s; check that host and the network",
             strerror_r(error, buffer, sizeof buffer));
    weft_plugin_link_fail(link, reason);
}

/* One send is enough, since a hello is far less than a socket's buffer. */
static void send_hello(struct weft_plugin_link *link)
{
    struct weft_plugin_choice *choice = &link->carrier->choice;

    for (int i = 0; i < 2; i++) {
        void *listener = NULL;

        if (!weft_plugin_link_check(
                link, "listen",
                weft_plugin_listen(&choice->plugin, link->own.handles[i], &listener)))
            return;
        link->channels[WEFT_HEADERS_IN + i].listener = listener;
    }
    weft_put32(link->own.max_bytes, choice->max_bytes);
    ssize_t sent = weft_tcp_send(link->socket, &link->own, sizeof link->own);
    if (sent == sizeof link->own)
        return;
    if (sent >= 0)
        errno = ENOBUFS;
    lose_socket(link);
}

void weft_plugin_link_attach(void *opened, int peer, int socket)
{
    struct weft_plugin_carrier *carrier = opened;
    struct weft_plugin_link *link = calloc(1, sizeof *link);
    void *messages =
        mmap(NULL, MESSAGES_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    weft_plugin_link_detach(carrier, peer);
    if (!link || messages == MAP_FAILED ||
        weft_random(link->own.token, sizeof link->own.token) != WEFT_OK ||
        epoll_ctl(carrier->epoll, EPOLL_CTL_ADD, socket,
                  &(struct epoll_event){EPOLLIN, {.ptr = link}}) != 0) {
        weft_log_error(carrier->rank, "cannot set up the connection to rank %d: %m", peer);
        if (messages != MAP_FAILED)
            munmap(messages, MESSAGES_BYTES);
        weft_descriptor_close(socket);
        free(link);
        carrier->callbacks.on_event(carrier->callbacks.context, WEFT_NET_FAILED, peer, 0);
        return;
    }
    link->carrier = carrier;
    link->peer = peer;
    link->socket = socket;
    link->messages = messages;
    link->range = carrier->callbacks.range(carrier->callbacks.context, peer);
    carrier->links[peer] = link;
    carrier->has_new_work = true;
    pthread_mutex_lock(&carrier->lock);
    TAILQ_INSERT_TAIL(&carrier->polled, link, entry);
    send_hello(link);
    pthread_mutex_unlock(&carrier->lock);
}

void weft_plugin_link_read_socket(struct weft_plugin_link *link)
{
    unsigned char bytes[sizeof link->peers];
    ssize_t count;

    pthread_mutex_lock(&link->carrier->lock);
    while ((count = weft_tcp_receive(link->socket, bytes, sizeof bytes)) > 0) {
        if ((size_t)count > sizeof link->peers - link->hello_bytes) {
            weft_plugin_link_fail(link, WEFT_PLUGIN_BROKEN_RULES);
            break;
        }
        memcpy((char *)&link->peers + link->hello_bytes, bytes, (size_t)count);
        link->hello_bytes += (size_t)count;
        link->carrier->moved = true;
    }
    if (count < 0)
        lose_socket(link);
    pthread_mutex_unlock(&link->carrier->lock);
}

static bool open_channel(struct weft_plugin_link *link, enum weft_plugin_channel_id id)
{
    struct weft_plugin *plugin = &link->carrier->choice.plugin;
    struct weft_plugin_channel *channel = &link->channels[id];
    bool is_out = id < WEFT_HEADERS_IN;
    void *comm = NULL, *offload = NULL;
    int result = is_out ? weft_plugin_connect(plugin, link->peers.handles[id], &comm)
                        : plugin->functions->accept(channel->listener, &comm, &offload);

    if (!weft_plugin_link_check(link, is_out ? "connect" : "accept", result) || !comm)
        return false;
    channel->comm = comm;
    if (channel->listener)
        plugin->functions->close_listener(channel->listener);
    channel->listener = NULL;
    link->carrier->moved = true;
    result = plugin->functions->reg_mr(comm, link->messages, MESSAGES_BYTES, WEFT_PLUGIN_HOST,
                                       &channel->messages_mr.handle);
    return channel->messages_mr.exists = weft_plugin_link_check(link, "regMr", result);
}

static void exchange_token(struct weft_plugin_link *link, enum weft_plugin_channel_id id)
{
    struct weft_plugin_channel *channel = &link->channels[id];
    bool is_out = id < WEFT_HEADERS_IN;
    unsigned char *message = link->messages[!is_out][id];
    int bytes;

    if (!channel->token_request) {
        if (is_out)
            memcpy(message, link->peers.token, WEFT_PLUGIN_TOKEN_BYTES);
        weft_plugin_link_check(link, is_out ? "isend" : "irecv",
                               (is_out ? weft_plugin_send : weft_plugin_receive)(
                                   &link->carrier->choice.plugin, channel->comm, message,
                                   WEFT_PLUGIN_TOKEN_BYTES, channel->messages_mr.handle,
                                   &channel->token_request));
    }
    if (!channel->token_request || !weft_plugin_link_test(link, &channel->token_request, &bytes))
        return;
    channel->is_verified =
        is_out || (bytes == WEFT_PLUGIN_TOKEN_BYTES &&
                   weft_secret_matches(link->own.token, message, WEFT_PLUGIN_TOKEN_BYTES));
    if (!channel->is_verified)
        suspect(link, "what connected through the plugin is not that rank");
}

/* The timeout counts ticks, not time, so that no peer is blamed for time that we spent stopped. */
static void check_connect_timeout(struct weft_plugin_link *link, int64_t now)
{
    if (now < link->next_tick)
        return;
    link->next_tick = now + link->carrier->timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS;
    if (link->connect_ticks++ == WEFT_TCP_CHECKS)
        weft_plugin_link_fail(link, "TCP reaches it, but the plugin does not; check that network "
                                    "and its firewall, or raise WEFT_NET_TIMEOUT");
}

/* Each end's connects wait for the other's accepts, so all channels advance together. */
static bool connect_channels(struct weft_plugin_link *link, int64_t now)
{
    struct weft_plugin_carrier *carrier = link->carrier;
    int verified = 0;

    if (link->hello_bytes < sizeof link->peers)
        return false;
    link->max_bytes =
        (uint32_t)weft_min(carrier->choice.max_bytes, weft_get32(link->peers.max_bytes));
    if (link->max_bytes < WEFT_PLUGIN_MESSAGE_BYTES)
        return weft_plugin_link_fail(link, "the plugin's messages are limited to under 1 KiB");
    for (int id = 0; id < WEFT_PLUGIN_CHANNELS && !link->fault[0]; id++) {
        if (!link->channels[id].is_verified && (link->channels[id].comm || open_channel(link, id)))
            exchange_token(link, id);
        verified += link->channels[id].is_verified;
    }
    if (verified < WEFT_PLUGIN_CHANNELS) {
        check_connect_timeout(link, now);
        return false;
    }
    return weft_plugin_region_mr(carrier->outbox, link, WEFT_PAYLOADS_OUT) &&
           weft_plugin_region_mr(carrier->inbox, link, WEFT_PAYLOADS_IN);
}

static void close_channel(struct weft_plugin_link *link, enum weft_plugin_channel_id id)
{
    const struct weft_plugin_functions *functions = link->carrier->choice.plugin.functions;
    struct weft_plugin_channel *channel = &link->channels[id];

    weft_plugin_expect_warnings(true);
    if (channel->messages_mr.exists)
        functions->dereg_mr(channel->comm, channel->messages_mr.handle);
    if (channel->comm)
        (id < WEFT_HEADERS_IN ? functions->close_send : functions->close_receive)(channel->comm);
    if (channel->listener)
        functions->close_listener(channel->listener);
    weft_plugin_expect_warnings(false);
    *channel = (struct weft_plugin_channel){0};
}

/*
 * Closing a comm that has requests in flight may break all the others of its thread, as it does in
 * aws-ofi-nccl. The header channels always have some, so they stay open after their link has ended.
 * So do all the channels of a link that never connected.
 */
void weft_plugin_link_close_payloads(struct weft_plugin_link *link)
{
    for (struct weft_plugin_region *region = LIST_FIRST(&link->carrier->regions); region;
         region = LIST_NEXT(region, entry))
        weft_plugin_region_leave(region, link);
    if (!link->is_connected)
        return;
    close_channel(link, WEFT_PAYLOADS_OUT);
    close_channel(link, WEFT_PAYLOADS_IN);
}

void weft_plugin_link_free(struct weft_plugin_link *link)
{
    for (int id = 0; id < WEFT_PLUGIN_CHANNELS; id++)
        close_channel(link, id);
    munmap(link->messages, MESSAGES_BYTES);
    free(link);
}

/* The link stays on the list, which a poll may be walking, until a poll retires it. */
void weft_plugin_link_detach(void *opened, int peer)
{
    struct weft_plugin_carrier *carrier = opened;
    struct weft_plugin_link *link = carrier->links[peer];

    if (!link)
        return;
    carrier->links[peer] = NULL;
    weft_put_queue_clear(&link->puts);
    pthread_mutex_lock(&carrier->lock);
    epoll_ctl(carrier->epoll, EPOLL_CTL_DEL, link->socket, NULL);
    weft_descriptor_close(link->socket);
    link->socket = -1;
    weft_plugin_link_close_payloads(link);
    pthread_mutex_unlock(&carrier->lock);
}

static bool is_over(const struct weft_plugin_link *link, int64_t now)
{
    bool may_complete = !link->fault[0] && link->out.in_flight + link->in.in_flight > 0;

    return link->deadline && (now >= link->deadline || (link->has_hung_up && !may_complete));
}

/* The socket stays open during the report, since the endpoint asks how it ended. */
static void end(struct weft_plugin_link *link)
{
    struct weft_plugin_carrier *carrier = link->carrier;

    pthread_mutex_lock(&carrier->lock);
    weft_plugin_link_close_payloads(link);
    bool has_failed = link->has_failed;
    pthread_mutex_unlock(&carrier->lock);
    if (has_failed)
        weft_log_error(carrier->rank, "%s rank %d over the plugin (%s): %s",
                       link->is_connected ? "lost" : "cannot connect to", link->peer, carrier->name,
                       link->fault);
    carrier->moved = true;
    carrier->callbacks.on_event(carrier->callbacks.context,
                                has_failed ? WEFT_NET_FAILED : WEFT_NET_CLOSED, link->peer, 0);
    if (link->socket >= 0)
        weft_plugin_link_detach(carrier, link->peer);
}

/* Asks for a new link, unless the socket shows that the fault was the peer's exit. */
static void renew(struct weft_plugin_link *link)
{
    const struct weft_net_callbacks *callbacks = &link->carrier->callbacks;

    link->wants_renewal = false;
    weft_plugin_link_read_socket(link);
    if (!link->has_hung_up)
        callbacks->renew(callbacks->context, link->peer, true, link->fault);
}

/* Sends again after the callbacks, so that their puts and our acknowledgement share a message. */
void weft_plugin_link_serve(struct weft_plugin_link *link, int64_t now)
{
    struct weft_plugin_carrier *carrier = link->carrier;
    bool was_connected = link->is_connected;

    pthread_mutex_lock(&carrier->lock);
    if (!was_connected && !link->fault[0])
        link->is_connected = connect_channels(link, now);
    if (link->is_connected) {
        weft_plugin_datapath_send(link);
        weft_plugin_datapath_complete(link);
    }
    bool ends = is_over(link, now);
    pthread_mutex_unlock(&carrier->lock);

    if (link->is_connected && !was_connected)
        carrier->callbacks.on_event(carrier->callbacks.context, WEFT_NET_CONNECTED, link->peer, 0);
    if (weft_plugin_datapath_report(link) && link->socket >= 0) {
        carrier->moved = true;
        pthread_mutex_lock(&carrier->lock);
        weft_plugin_datapath_send(link);
        pthread_mutex_unlock(&carrier->lock);
    }
    if (ends && link->socket >= 0)
        end(link);
    else if (link->wants_renewal && link->socket >= 0)
        renew(link);
}
