#include "io/event_loop.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define EVENTS_PER_BATCH 64
#define BATCHES_PER_TURN 32

/* How often a stalled acceptor tries again, and after how many tries its owner hears `starved`. */
#define RETRY_NS (20 * WEFT_NS_PER_MS)
#define STARVED_TRIES 50

bool weft_loop_watch(struct weft_loop *loop, int operation, int fd, uint32_t events,
                     struct weft_loop_handler *handler)
{
    struct epoll_event event = {events, {.ptr = handler}};

    loop->removals += operation == EPOLL_CTL_DEL;
    return epoll_ctl(loop->epoll, operation, fd, &event) == 0;
}

static void serve_listener(struct weft_loop_handler *handler)
{
    struct weft_loop_listener *listener = (struct weft_loop_listener *)handler;
    const struct weft_loop_owner *owner = &listener->loop->owner;

    weft_acceptor_serve(&listener->acceptor, owner->admit, owner->context);
}

/* Frees the listener without changing errno. */
static void free_listener(struct weft_loop_listener *listener)
{
    int error = errno;

    weft_loop_watch(listener->loop, EPOLL_CTL_DEL, listener->acceptor.epoll, 0, NULL);
    weft_acceptor_close(&listener->acceptor);
    LIST_REMOVE(listener, link);
    free(listener);
    errno = error;
}

/* Listens on `wanted`, or if that is NULL, takes over `unix_fd`. */
static struct weft_loop_listener *
add_listener(struct weft_loop *loop, const struct weft_endpoint *wanted, int unix_fd, int group)
{
    struct weft_loop_listener *listener = malloc(sizeof *listener);

    if (!listener) {
        weft_descriptor_close(unix_fd);
        return NULL;
    }
    *listener = (struct weft_loop_listener){
        .handler = {serve_listener}, .loop = loop, .group = group, .users = 1};
    LIST_INSERT_HEAD(&loop->listeners, listener, link);
    if ((wanted ? weft_acceptor_listen(&listener->acceptor, wanted)
                : weft_acceptor_listen_unix(&listener->acceptor, unix_fd)) &&
        weft_loop_watch(loop, EPOLL_CTL_ADD, listener->acceptor.epoll, EPOLLIN, &listener->handler))
        return listener;
    free_listener(listener);
    return NULL;
}

struct weft_loop_listener *weft_loop_listen(struct weft_loop *loop,
                                            const struct weft_endpoint *wanted, int group)
{
    for (struct weft_loop_listener *at = LIST_FIRST(&loop->listeners); at;
         at = LIST_NEXT(at, link)) {
        const struct weft_acceptor *sockets = &at->acceptor;

        if (at->group == group && sockets->bound.count > 0 &&
            sockets->wanted.port == wanted->port && sockets->wanted.count == wanted->count &&
            memcmp(sockets->wanted.addresses, wanted->addresses,
                   wanted->count * sizeof wanted->addresses[0]) == 0) {
            at->users++;
            return at;
        }
    }
    return add_listener(loop, wanted, -1, group);
}

struct weft_loop_listener *weft_loop_listen_unix(struct weft_loop *loop, int fd)
{
    return add_listener(loop, NULL, fd, 0);
}

void weft_loop_unlisten(struct weft_loop_listener *listener)
{
    if (listener && --listener->users == 0)
        free_listener(listener);
}

/* Retries the stalled acceptors. Returns when to do so again, or INT64_MAX. */
static int64_t retry_listeners(struct weft_loop *loop)
{
    int64_t now = weft_now_ns();
    bool is_due = now >= loop->retry_at, any = false;

    for (struct weft_loop_listener *at = LIST_FIRST(&loop->listeners); at;
         at = LIST_NEXT(at, link)) {
        any |= at->acceptor.stalled;
        if (is_due && at->acceptor.starved_checks == STARVED_TRIES)
            loop->owner.starved(loop->owner.context, &at->acceptor);
        if (is_due && at->acceptor.stalled)
            weft_acceptor_retry(&at->acceptor);
    }
    if (is_due)
        loop->retry_at = now + RETRY_NS;
    return any ? loop->retry_at : INT64_MAX;
}

/*
 * `removals` is the loop's count from before `events` were fetched. Once any socket has been
 * removed since, the rest may point to a freed handler, so they are dropped. Handlers' events are
 * level-triggered, so those that still matter come again.
 */
static void serve_batch(struct weft_loop *loop, const struct epoll_event *events, int count,
                        uint64_t removals)
{
    eventfd_t wakeups;

    for (int i = 0; i < count && loop->removals == removals; i++) {
        struct weft_loop_handler *handler = events[i].data.ptr;

        if (handler)
            handler->serve(handler);
        else
            eventfd_read(loop->wakeup, &wakeups);
    }
}

/*
 * Sleeps, without the lock, until there are events or the time is `due`, and serves the events.
 * `tend` judges peers by what has been read, so events are fetched until none is left. That
 * includes those that were dropped, and those that came while we were stopped or awaited the lock.
 */
static void serve_events(struct weft_loop *loop, int64_t due)
{
    struct epoll_event events[EVENTS_PER_BATCH];
    int64_t left = due - weft_now_ns();
    int milliseconds = left > 0 ? (int)weft_divide_up(left, WEFT_NS_PER_MS) : 0;
    uint64_t removals = loop->removals;

    pthread_mutex_unlock(loop->owner.lock);
    int count =
        epoll_wait(loop->epoll, events, EVENTS_PER_BATCH, due == INT64_MAX ? -1 : milliseconds);
    pthread_mutex_lock(loop->owner.lock);
    for (int batch = 1; !loop->stopping && (count > 0 || batch == 1); batch++) {
        serve_batch(loop, events, count, removals);
        if (!loop->owner.tend || batch == BATCHES_PER_TURN)
            return;
        removals = loop->removals;
        count = epoll_wait(loop->epoll, events, EVENTS_PER_BATCH, 0);
    }
}

static void *run(void *argument)
{
    struct weft_loop *loop = argument;
    const struct weft_loop_owner owner = loop->owner;

    pthread_mutex_lock(owner.lock);
    while (!loop->stopping) {
        int64_t retry_at = retry_listeners(loop);
        int64_t due = owner.tend ? owner.tend(owner.context) : INT64_MAX;

        if (due == WEFT_LOOP_END) {
            pthread_detach(pthread_self());
            weft_loop_free(loop);
            break;
        }
        serve_events(loop, due < retry_at ? due : retry_at);
    }
    pthread_mutex_unlock(owner.lock);
    return NULL;
}

weft_status weft_loop_start(const struct weft_loop_owner *owner, int rank, struct weft_loop **loop)
{
    struct weft_loop *made = malloc(sizeof *made);

    if (!made)
        return weft_acceptor_fail(rank);
    *made = (struct weft_loop){.owner = *owner, .epoll = weft_descriptor_epoll()};
    made->wakeup = made->epoll < 0 ? -1 : weft_descriptor_event();
    weft_status status =
        made->wakeup >= 0 && weft_loop_watch(made, EPOLL_CTL_ADD, made->wakeup, EPOLLIN, NULL)
            ? weft_thread_start(&made->thread, owner->thread_name, run, made)
            : weft_acceptor_fail(rank);
    if (status == WEFT_OK)
        *loop = made;
    else
        weft_loop_free(made);
    return status;
}

void weft_loop_wake(struct weft_loop *loop)
{
    eventfd_write(loop->wakeup, 1);
}

void weft_loop_stop_and_unlock(struct weft_loop *loop)
{
    loop->stopping = true;
    pthread_mutex_unlock(loop->owner.lock);
    weft_loop_wake(loop);
    pthread_join(loop->thread, NULL);
    weft_loop_free(loop);
}

void weft_loop_free(struct weft_loop *loop)
{
    for (struct weft_loop_listener *at = LIST_FIRST(&loop->listeners), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        free_listener(at);
    }
    weft_descriptor_close(loop->epoll);
    weft_descriptor_close(loop->wakeup);
    free(loop);
}
