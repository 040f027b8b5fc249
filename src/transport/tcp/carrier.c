/*
 * The TCP carrier's operations, and which connection to serve when. Calling epoll and then reading
 * takes two system calls. So while only a few "hot" links bring data, those are read without epoll.
 */
#include "transport/tcp/internal.h"

#include "base/descriptor.h"
#include "io/tcp.h"
#include "weft/log.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define EPOLL_EVERY 8  /* one poll in this many calls epoll, for the links that are not hot */
#define BUSY_POLLS 256 /* polls that all call epoll, once a link has displaced a hot one */
#define EVENTS_MAX 64

/* After one link's TCP ACK is found missing, only one pass in this many checks the other links. */
#define CHECK_ALL_ACKS_EVERY 4

/* The most unsent bytes in a socket. The rest wait in our queue, where credits can pass them. */
#define SHORT_QUEUE_BYTES (64 * WEFT_KIB)

/* Closing a socket with unread bytes would reset it, and drop what the kernel has yet to send. */
static void discard_input(const struct weft_tcp_link *link)
{
    recv(link->framer.fd, NULL, INT_MAX, MSG_TRUNC);
}

static void hang_up(struct weft_tcp_link *link)
{
    if (!link || link->framer.fd < 0)
        return;
    discard_input(link);
    weft_descriptor_close(link->framer.fd);
    if (link->stripes)
        weft_stripe_set_end(link->stripes);
}

/* Readies an ended link for another connection. It may still be on the carrier's lists. */
static void clear_link(struct weft_tcp_link *link)
{
    free(link->stripes);
    weft_framer_clear(&link->framer);
    *link = (struct weft_tcp_link){.framer.fd = -1,
                                   .next_sender = link->next_sender,
                                   .is_sender = link->is_sender,
                                   .next_striped = link->next_striped,
                                   .is_in_striped_links = link->is_in_striped_links,
                                   .used_interfaces = link->used_interfaces,
                                   .lost_interfaces = link->lost_interfaces};
}

static void tcp_close(void *carrier)
{
    struct weft_tcp *tcp = carrier;

    for (int peer = 0; tcp->links && peer < tcp->nranks; peer++)
        hang_up(tcp->links[peer]);
    weft_copy_threads_close(&tcp->copy_threads);
    for (int peer = 0; tcp->links && peer < tcp->nranks; peer++) {
        struct weft_tcp_link *link = tcp->links[peer];
        if (!link)
            continue;
        clear_link(link);
        free(link);
    }
    weft_stripe_free_spares(&tcp->copy_threads.spare_stripes);
    weft_descriptor_close(tcp->epoll);
    free(tcp->links);
    free(tcp);
}

static weft_status tcp_open(const struct weft_net_self *self, struct weft_carrier_offer *offer,
                            void **carrier)
{
    struct weft_tcp *tcp = malloc(sizeof *tcp);

    if (!tcp)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory for the TCP transport");
    *tcp = (struct weft_tcp){.rank = self->rank,
                             .nranks = self->nranks,
                             .regions = WEFT_TCP_REGIONS_INITIALIZER,
                             .epoll = weft_descriptor_epoll()};
    weft_striping_open(tcp);
    if (tcp->epoll < 0 ||
        !(tcp->links = calloc((size_t)self->nranks, sizeof(struct weft_tcp_link *)))) {
        weft_log_error(self->rank, "cannot open the TCP transport: %m; check `ulimit -n`");
        tcp_close(tcp);
        return WEFT_ERR_SYSTEM;
    }
    *offer = (struct weft_carrier_offer){.fabric = 1};
    *carrier = tcp;
    return WEFT_OK;
}

static weft_status tcp_start(void *carrier, const struct weft_net_memory *inbox,
                             const struct weft_net_memory *outbox,
                             const struct weft_net_callbacks *callbacks, bool *accepted)
{
    struct weft_tcp *tcp = carrier;

    *accepted = !inbox->on_gpu && !outbox->on_gpu;
    tcp->memory = (struct weft_link_memory){.inbox = inbox->base,
                                            .outbox = outbox->base,
                                            .pool_bytes = inbox->pool_bytes,
                                            .regions = &tcp->regions};
    tcp->callbacks = *callbacks;
    return WEFT_OK;
}

static struct weft_net_region *tcp_register(void *carrier, const struct weft_net_memory *memory)
{
    return weft_tcp_regions_add(&((struct weft_tcp *)carrier)->regions, memory);
}

static void tcp_deregister(void *carrier, struct weft_net_region *region)
{
    weft_tcp_regions_remove(&((struct weft_tcp *)carrier)->regions, region);
}

static int hot_index(const struct weft_tcp *tcp, const struct weft_tcp_link *link)
{
    for (int i = 0; i < WEFT_TCP_HOT_LINKS; i++) {
        if (tcp->hot_links[i] == link)
            return i;
    }
    return -1;
}

static void mark_hot(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    if (hot_index(tcp, link) >= 0)
        return;
    int vacant = hot_index(tcp, NULL);
    if (vacant < 0)
        tcp->epoll_polls_left = BUSY_POLLS;
    for (int i = vacant < 0 ? WEFT_TCP_HOT_LINKS - 1 : vacant; i > 0; i--)
        tcp->hot_links[i] = tcp->hot_links[i - 1];
    tcp->hot_links[0] = link;
}

static void tcp_attach(void *carrier, int peer, int socket)
{
    struct weft_tcp *tcp = carrier;
    struct weft_tcp_link *link = tcp->links[peer] ? tcp->links[peer] : calloc(1, sizeof *link);
    struct epoll_event event = {EPOLLIN, {.ptr = link}};

    if ((tcp->links[peer] = link))
        clear_link(link);
    if (!link || epoll_ctl(tcp->epoll, EPOLL_CTL_ADD, socket, &event) != 0) {
        weft_log_error(tcp->rank, "cannot take the connection to rank %d: %m", peer);
        weft_descriptor_close(socket);
        tcp->callbacks.on_event(tcp->callbacks.context, WEFT_NET_FAILED, peer, 0);
        return;
    }
    link->framer = (struct weft_framer){.fd = socket,
                                        .peer = peer,
                                        .memory = tcp->memory,
                                        .callbacks = &tcp->callbacks,
                                        .sees_tcp_acks = weft_framer_can_see_tcp_acks(socket)};
    link->framer.memory.range = tcp->callbacks.range(tcp->callbacks.context, peer);
    /* Until a frame has confirmed a put, the peer may yet drop this connection unread. */
    link->framer.explicit_ack_puts = 1;
    weft_tcp_peer_text(socket, link->address);
    tcp->live_count++;
    mark_hot(tcp, link);
    tcp->callbacks.on_event(tcp->callbacks.context, WEFT_NET_CONNECTED, peer, 0);
}

static void end_link(struct weft_tcp *tcp, struct weft_tcp_link *link, int error)
{
    int place = hot_index(tcp, link), socket = link->framer.fd;
    char buffer[64];

    if (error == EPROTO)
        weft_log_error(tcp->rank,
                       "rank %d at %s sent a message that is damaged or does not fit its %zu bytes "
                       "of our inbox; load the same Weft, with the same settings, in every process",
                       link->framer.peer, link->address, link->framer.memory.range.bytes);
    else if (!weft_tcp_is_cut(error))
        weft_log_error(tcp->rank, WEFT_CARRIER_LOSS, link->framer.peer, link->address,
                       strerror_r(error, buffer, sizeof buffer));
    if (place >= 0)
        tcp->hot_links[place] = NULL;
    tcp->live_count--;
    tcp->awaiting_room_count -= link->awaits_room;
    epoll_ctl(tcp->epoll, EPOLL_CTL_DEL, socket, NULL);
    link->framer.fd = -1;
    tcp->connecting_count -= link->is_connecting;
    if (link->stripes)
        weft_stripe_set_end(link->stripes);
    tcp->callbacks.on_event(tcp->callbacks.context,
                            weft_tcp_is_cut(error) ? WEFT_NET_CLOSED : WEFT_NET_FAILED,
                            link->framer.peer, 0);
    weft_descriptor_close(socket);
}

static void tcp_detach(void *carrier, int peer)
{
    struct weft_tcp *tcp = carrier;
    struct weft_tcp_link *link = tcp->links[peer];

    if (!link || link->framer.fd < 0)
        return;
    discard_input(link);
    end_link(tcp, link, ECONNRESET);
}

static bool can_send(const struct weft_tcp_link *link)
{
    return link->error || (!link->awaits_room && weft_framer_has_output(&link->framer));
}

static void schedule(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    if (link->is_sender || !(can_send(link) || weft_framer_has_tcp_ack_work(&link->framer)))
        return;
    link->is_sender = true;
    link->next_sender = tcp->senders;
    tcp->senders = link;
}

void weft_tcp_link_follow_up(struct weft_tcp *tcp, struct weft_tcp_link *link, int error)
{
    if (error)
        end_link(tcp, link, error);
    else
        schedule(tcp, link);
}

static void shorten_queue(struct weft_tcp_link *link)
{
    const int bytes = SHORT_QUEUE_BYTES;

    setsockopt(link->framer.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
    link->has_short_queue = true;
}

static void tcp_put(void *carrier, int peer, const struct weft_net_put *put)
{
    struct weft_tcp *tcp = carrier;
    struct weft_tcp_link *link = tcp->links[peer];

    if (link->framer.fd < 0)
        return;
    /* The key came from the peer, and must not spill into the other bits of the header's place. */
    if (put->key >= WEFT_TCP_KEY_LIMIT) {
        link->error = EPROTO;
        schedule(tcp, link);
        return;
    }
    if (put->bytes >= WEFT_CARRIER_LARGE_BYTES)
        weft_striping_count_put(tcp, link, put->bytes);
    if (put->bytes >= WEFT_CARRIER_LARGE_BYTES && !link->has_short_queue)
        shorten_queue(link);
    if (!weft_framer_put(&link->framer, put))
        link->error = ENOMEM;
    schedule(tcp, link);
}

static void await_room(struct weft_tcp *tcp, struct weft_tcp_link *link, bool awaits)
{
    struct epoll_event event = {awaits ? EPOLLIN | EPOLLOUT : EPOLLIN, {.ptr = link}};

    if (epoll_ctl(tcp->epoll, EPOLL_CTL_MOD, link->framer.fd, &event) != 0)
        link->error = errno;
    tcp->awaiting_room_count += awaits - link->awaits_room;
    link->awaits_room = awaits;
}

/* Reads from the link's main connection, and returns whether anything happened. */
static bool receive_from(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    bool moved = false;
    int error = weft_framer_receive(&link->framer, &moved);

    if (moved && !error)
        weft_striping_take_input(tcp, link);
    if (moved || error)
        weft_tcp_link_follow_up(tcp, link, error);
    return moved || error;
}

static void send_to(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    int error = link->error ? link->error : weft_framer_send(&link->framer);

    if (!error)
        error = weft_striping_take_output(tcp, link);
    /* What the peer sent before it hung up can still be read, and goes before CLOSED. */
    while (weft_tcp_is_cut(error) && link->framer.fd >= 0 && receive_from(tcp, link))
        continue;
    if (link->framer.fd < 0)
        return;
    if (error) {
        end_link(tcp, link, error);
        return;
    }
    if (link->framer.full)
        await_room(tcp, link, true);
}

/*
 * Sends every link's output, and checks for TCP ACKs. A check is a system call, so it is skipped
 * for a link that has just sent, and mostly once another link's ACK is found missing.
 */
static bool send_all(struct weft_tcp *tcp)
{
    struct weft_tcp_link *next = tcp->senders;
    bool checks_all = next && ++tcp->passes % CHECK_ALL_ACKS_EVERY == 0;
    bool moved = false, checks = true;

    tcp->senders = NULL;
    while (next) {
        struct weft_tcp_link *link = next;
        bool sends = link->framer.fd >= 0 && can_send(link);

        next = link->next_sender;
        link->is_sender = false;
        if (sends)
            send_to(tcp, link);
        moved |= sends;
        if (link->framer.fd < 0)
            continue;
        weft_framer_send_tcp_ack(&link->framer);
        int confirmed =
            checks_all || (checks && !sends) ? weft_framer_poll_tcp_acks(&link->framer) : -1;
        checks &= confirmed != 0;
        moved |= confirmed > 0;
        schedule(tcp, link);
    }
    return moved;
}

static void serve_event(struct weft_tcp *tcp, struct weft_tcp_link *link, uint32_t events)
{
    if (link->framer.fd < 0)
        return;
    if (events & EPOLLOUT) {
        await_room(tcp, link, false);
        schedule(tcp, link);
    }
    if (events != EPOLLOUT) {
        mark_hot(tcp, link);
        receive_from(tcp, link);
    }
}

static bool receive_from_ready(struct weft_tcp *tcp)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(tcp->epoll, events, EVENTS_MAX, 0);

    tcp->has_slept = false;
    for (int i = 0; i < count; i++) {
        if (events[i].data.u64 & WEFT_STRIPE_SET_CONNECT_FLAG)
            weft_striping_connect(tcp, tcp->links[(uint32_t)events[i].data.u64]);
        else if (events[i].data.ptr == &tcp->copy_threads)
            tcp->stripes_are_ready = true;
        else
            serve_event(tcp, events[i].data.ptr, events[i].events);
    }
    return count > 0;
}

static bool receive_from_hot(struct weft_tcp *tcp)
{
    bool moved = false;

    for (int i = 0; i < WEFT_TCP_HOT_LINKS; i++)
        moved |= tcp->hot_links[i] && receive_from(tcp, tcp->hot_links[i]);
    return moved;
}

static bool needs_epoll(struct weft_tcp *tcp)
{
    int others = tcp->live_count + tcp->connecting_count;

    for (int i = 0; i < WEFT_TCP_HOT_LINKS; i++)
        others -= tcp->hot_links[i] != NULL;
    if (tcp->awaiting_room_count > 0 || tcp->has_slept)
        return true;
    if (others == 0)
        return false;
    if (tcp->epoll_polls_left == 0)
        return ++tcp->polls % EPOLL_EVERY == 0;
    tcp->epoll_polls_left--;
    return true;
}

static void epoll_next_time(struct weft_tcp *tcp)
{
    if (tcp->epoll_polls_left == 0)
        tcp->epoll_polls_left = 1;
}

/* Sends again after receiving, so that ACK frames leave with the puts that events caused. */
static bool tcp_poll(void *carrier)
{
    struct weft_tcp *tcp = carrier;
    int64_t start = weft_striping_watches_load(tcp) ? weft_now_ns() : 0;
    bool moved = send_all(tcp);
    bool received = needs_epoll(tcp) ? receive_from_ready(tcp) : receive_from_hot(tcp);

    if (weft_striping_poll(tcp) || received) {
        send_all(tcp);
        moved = true;
    }
    if (moved && start)
        weft_striping_count_work(tcp, start, weft_now_ns());

    /* A poll that moves data can be long, so links that are not hot must not miss several. */
    if (moved)
        epoll_next_time(tcp);
    return moved;
}

static int tcp_arm(void *carrier)
{
    struct weft_tcp *tcp = carrier;

    for (struct weft_tcp_link *link = tcp->senders; link; link = link->next_sender)
        weft_framer_request_ack(&link->framer);
    epoll_next_time(tcp);
    tcp->has_slept = tcp->copy_threads.epoll >= 0;
    return tcp->senders || !weft_copy_threads_arm(&tcp->copy_threads) ? -1 : tcp->epoll;
}

static void tcp_configure(void *carrier, struct weft_carrier_env *env,
                          struct weft_carrier_offer *offer)
{
    ((struct weft_tcp *)carrier)->env = env;
    weft_carrier_choose_congestion(env);
    weft_interfaces_describe(env->interfaces, offer->device, sizeof offer->device);
}

static int64_t tcp_due(const void *carrier)
{
    return ((const struct weft_tcp *)carrier)->due;
}

static uint64_t tcp_queued(const void *carrier, int peer)
{
    const struct weft_tcp_link *link = ((const struct weft_tcp *)carrier)->links[peer];

    return link && link->framer.fd >= 0 ? weft_framer_queued(&link->framer) : 0;
}

static const struct weft_carrier_stripe_ops stripe_ops = {.configure = tcp_configure,
                                                          .admit = weft_striping_admit,
                                                          .check = weft_striping_check,
                                                          .tick = weft_striping_tick,
                                                          .due = tcp_due,
                                                          .queued = tcp_queued};

const struct weft_carrier_ops weft_carrier_tcp = {
    .name = "tcp",
    .nccl_name = "Socket",
    .overtakes = true,
    .open = tcp_open,
    .start = tcp_start,
    .register_region = tcp_register,
    .deregister_region = tcp_deregister,
    .attach = tcp_attach,
    .detach = tcp_detach,
    .put = tcp_put,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .close = tcp_close,
    .stripes = &stripe_ops,
};
