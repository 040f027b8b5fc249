/*
 * Decides how many stripes (extra TCP connections) and copy threads there are. A link gets stripes
 * at its first large put if several pairs of interfaces reach the peer, or a setting asks. Threads
 * start when those that copy are busy for over half of the time, and links then get enough stripes
 * to occupy them, in proportion to their traffic. A rank that is busy with receiving asks its
 * senders to open the stripes.
 */
#include "transport/tcp/internal.h"

#include "base/config.h"
#include "weft/log.h"

#include <stdio.h>

/* The most copy threads that start by themselves. A setting may ask for more. */
#define THREADS_MAX 8

/* How often a path is tried again: one that has had a stripe, and one that never worked. */
#define LOST_PATH_TICKS 4
#define UNTRIED_PATH_TICKS 120

#define QUIET_NS (2 * WEFT_NS_PER_S)

void weft_striping_open(struct weft_tcp *tcp)
{
    int64_t stripes = weft_config_number(WEFT_SETTING_SOCKETS_A_THREAD);

    tcp->copy_threads =
        (struct weft_copy_threads){.outer_epoll = tcp->epoll, .epoll = -1, .wake = -1, .stop = -1};
    tcp->due = INT64_MAX;
    tcp->fixed_threads = (int)weft_config_number(WEFT_SETTING_SOCKET_THREADS);
    tcp->stripes_a_thread = stripes > 0 ? (unsigned)stripes : 1;
}

static bool is_live(const struct weft_tcp_link *link)
{
    return link && link->framer.fd >= 0;
}

static unsigned find_paths(const struct weft_tcp *tcp, const struct weft_tcp_link *link,
                           struct weft_path paths[WEFT_PATHS_MAX])
{
    struct weft_net_info info;

    weft_net_handle_read(&tcp->env->handles[link->framer.peer], &info);
    return weft_paths_find(tcp->env->interfaces, &info, link->framer.fd, paths);
}

static bool add_stripe_set(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    if (link->stripes)
        return true;
    if (!(link->stripes = malloc(sizeof *link->stripes)))
        return false;
    *link->stripes = (struct weft_stripe_set){.env = tcp->env,
                                              .copy_threads = &tcp->copy_threads,
                                              .meters = tcp->meters,
                                              .framer = &link->framer};
    link->stripes->path_count = find_paths(tcp, link, link->stripes->paths);
    if (tcp->fixed_threads > 0)
        weft_copy_threads_grow(&tcp->copy_threads, (unsigned)tcp->fixed_threads);
    return true;
}

bool weft_striping_admit(void *carrier, int peer, int socket)
{
    struct weft_tcp_link *link = ((struct weft_tcp *)carrier)->links[peer];

    return add_stripe_set(carrier, link) && weft_stripe_set_answer(link->stripes, socket);
}

void weft_striping_connect(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    if (!is_live(link) || !link->stripes)
        return;
    tcp->due = (int64_t)weft_min(tcp->due, weft_stripe_set_advance(link->stripes, weft_now_ns()));
    bool is_connecting = !LIST_EMPTY(&link->stripes->attempts);

    tcp->connecting_count += is_connecting - link->is_connecting;
    link->is_connecting = is_connecting;
    weft_tcp_link_follow_up(tcp, link, 0);
}

static void widen(struct weft_tcp *tcp, struct weft_tcp_link *link, unsigned width)
{
    if (width <= link->width || !add_stripe_set(tcp, link))
        return;
    link->width = width;
    weft_stripe_set_widen(link->stripes, width);
    weft_striping_connect(tcp, link);
}

void weft_striping_count_put(struct weft_tcp *tcp, struct weft_tcp_link *link, uint32_t bytes)
{
    struct weft_path paths[WEFT_PATHS_MAX];

    link->large_sent += bytes;
    link->has_sent_lately = true;
    tcp->large_bytes += bytes;
    if (link->has_sent_large)
        return;
    link->has_sent_large = true;
    if (tcp->fixed_threads > 0)
        widen(tcp, link, (unsigned)tcp->fixed_threads * tcp->stripes_a_thread);
    else if (tcp->stripes_a_thread > 1 || find_paths(tcp, link, paths) > 0)
        widen(tcp, link, tcp->stripes_a_thread);
}

static void list_if_busy(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    if (link->is_in_striped_links || !link->stripes || !weft_stripe_set_is_busy(link->stripes))
        return;
    link->is_in_striped_links = true;
    link->next_striped = tcp->striped_links;
    tcp->striped_links = link;
}

int weft_striping_take_output(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    bool moved = false;

    if (link->framer.striped.count == 0)
        return 0;
    list_if_busy(tcp, link);
    return weft_stripe_set_send(link->stripes, weft_now_ns(), &moved);
}

void weft_striping_take_input(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    link->large_received += link->framer.large_bytes;
    tcp->large_bytes += link->framer.large_bytes;
    link->framer.large_bytes = 0;
    widen(tcp, link, link->framer.width_wanted);
    list_if_busy(tcp, link);
}

static void connect_all(struct weft_tcp *tcp)
{
    tcp->due = INT64_MAX;
    for (int peer = 0; peer < tcp->nranks; peer++)
        weft_striping_connect(tcp, tcp->links[peer]);
}

static bool serve_striped_links(struct weft_tcp *tcp)
{
    struct weft_tcp_link *next = tcp->striped_links;
    int64_t now = weft_now_ns();
    bool moved = false;

    tcp->striped_links = NULL;
    while (next) {
        struct weft_tcp_link *link = next;

        next = link->next_striped;
        link->is_in_striped_links = false;
        if (!is_live(link) || !link->stripes)
            continue;
        int error = weft_stripe_set_report(link->stripes, &moved);
        error = error ? error : weft_stripe_set_send(link->stripes, now, &moved);
        moved |= error != 0;
        list_if_busy(tcp, link);
        weft_tcp_link_follow_up(tcp, link, error);
    }
    return moved;
}

bool weft_striping_poll(struct weft_tcp *tcp)
{
    bool moved = tcp->due != INT64_MAX && weft_now_ns() >= tcp->due;

    if (moved)
        connect_all(tcp);
    moved |=
        weft_copy_threads_serve(&tcp->copy_threads, tcp->striped_links || tcp->stripes_are_ready);
    tcp->stripes_are_ready = false;
    return (tcp->striped_links && serve_striped_links(tcp)) || moved;
}

bool weft_striping_watches_load(const struct weft_tcp *tcp)
{
    return tcp->large_bytes > 0 && tcp->fixed_threads < 0 && tcp->env->self->spare_cores > 0;
}

/*
 * The stripes for a link that moved `bytes`: 1.5 times its part of the threads, so that no thread
 * waits for a stripe that another is serving.
 */
static unsigned width_for(const struct weft_tcp *tcp, uint64_t bytes)
{
    uint64_t threads =
        tcp->copy_threads.count + weft_copy_threads_include_proxy(&tcp->copy_threads);
    uint64_t part = (3 * threads * bytes + 2 * tcp->large_bytes - 1) / (2 * tcp->large_bytes);

    return (unsigned)weft_min(weft_min(part, threads) * tcp->stripes_a_thread, WEFT_STRIPES_MAX);
}

static void occupy_threads(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    unsigned wanted = width_for(tcp, link->large_received);

    widen(tcp, link, width_for(tcp, link->large_sent));
    if (wanted <= link->width_asked)
        return;
    link->width_asked = link->framer.width_to_ask = wanted;
    weft_tcp_link_follow_up(tcp, link, 0);
}

static void add_threads(struct weft_tcp *tcp)
{
    unsigned had = tcp->copy_threads.count;
    uint64_t most = weft_min(tcp->env->self->spare_cores, THREADS_MAX);

    weft_copy_threads_grow(&tcp->copy_threads, (unsigned)weft_min(had ? 2 * had : 2, most));
}

void weft_striping_count_work(struct weft_tcp *tcp, int64_t start, int64_t end)
{
    weft_thread_load_add(&tcp->load, start, end);
    if (tcp->large_bytes < WEFT_THREAD_LOAD_BYTES)
        return;
    bool is_high =
        weft_thread_load_is_high(&tcp->load) && weft_copy_threads_include_proxy(&tcp->copy_threads);

    if (atomic_exchange(&tcp->copy_threads.is_overloaded, false) || is_high)
        add_threads(tcp);
    for (int peer = 0; peer < tcp->nranks; peer++) {
        struct weft_tcp_link *link = tcp->links[peer];

        if (!is_live(link))
            continue;
        if (tcp->copy_threads.count > 0)
            occupy_threads(tcp, link);
        link->large_sent = link->large_received = 0;
    }
    tcp->large_bytes = 0;
}

void weft_striping_check(void *carrier)
{
    struct weft_tcp *tcp = carrier;

    for (int peer = 0; peer < tcp->nranks; peer++) {
        struct weft_tcp_link *link = tcp->links[peer];

        if (is_live(link) && link->stripes)
            weft_stripe_set_check_attempts(link->stripes);
        weft_striping_connect(tcp, link);
    }
}

static const char *device_of(const struct weft_tcp *tcp, unsigned interface)
{
    return tcp->env->interfaces->of[interface - 1].device;
}

/* Nobody knows which of a lost stripe's pieces have landed, so the whole link is replaced. */
static void renew_if_lost(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    for (unsigned i = 0; i < link->stripes->balance.count; i++) {
        struct weft_tx_stripe *tx = &link->stripes->tx[i];
        int error = atomic_load(&tx->stripe->error);
        char reason[128];

        link->used_interfaces |= UINT32_C(1) << tx->interface;
        if (error && !weft_tcp_is_cut(error)) {
            link->error = error;
            return;
        }
        if (!error && !weft_stripe_is_stalled(tx->stripe, &tx->watch))
            continue;
        if (!error && tx->interface)
            link->lost_interfaces |= UINT32_C(1) << tx->interface;
        snprintf(reason, sizeof reason, "a stripe to %s%s%s %s", tx->address,
                 tx->interface ? " by " : "", tx->interface ? device_of(tcp, tx->interface) : "",
                 error ? "was reset" : "fell silent");
        tcp->callbacks.renew(tcp->callbacks.context, link->framer.peer, true, reason);
    }
}

/* Logs when an interface that had lost its stripes has one again. */
static void log_returns(struct weft_tcp *tcp, struct weft_tcp_link *link)
{
    for (unsigned i = 0; i < link->stripes->balance.count; i++) {
        const struct weft_tx_stripe *tx = &link->stripes->tx[i];
        bool warns = weft_now_ns() >= tcp->quiet_until;

        if (!(link->lost_interfaces >> tx->interface & 1) || tx->watch.segments)
            continue;
        link->lost_interfaces &= ~(UINT32_C(1) << tx->interface);
        if (warns)
            tcp->quiet_until = weft_now_ns() + QUIET_NS;
        (warns ? weft_log_warning
               : weft_log_info)(tcp->rank, "the path to rank %d by %s is back, and in use",
                                link->framer.peer, device_of(tcp, tx->interface));
    }
}

void weft_striping_tick(void *carrier)
{
    struct weft_tcp *tcp = carrier;

    tcp->ticks++;
    for (int peer = 0; peer < tcp->nranks; peer++) {
        struct weft_tcp_link *link = tcp->links[peer];

        if (!is_live(link) || !link->stripes)
            continue;
        if (link->lost_interfaces)
            log_returns(tcp, link);
        renew_if_lost(tcp, link);
        if (link->has_sent_lately && tcp->ticks % LOST_PATH_TICKS == 0) {
            link->has_sent_lately = false;
            weft_stripe_set_retry(
                link->stripes, tcp->ticks % UNTRIED_PATH_TICKS ? link->used_interfaces : UINT32_MAX,
                link->width);
        }
        weft_striping_connect(tcp, link);
    }
}
