/*
 * A thread that serves sockets with epoll, and accepts connections for its owner. The thread holds
 * the owner's lock except while it sleeps, and every function here needs that lock. So any thread
 * may close a socket and free its handler at any time.
 */
#ifndef WEFT_IO_EVENT_LOOP_H
#define WEFT_IO_EVENT_LOOP_H

#include "io/acceptor.h"

#include <pthread.h>

/* The owner's `tend` callback returns this to have the thread free the loop and end. */
#define WEFT_LOOP_END (-1)

/* What an epoll event of the loop points to. An event with a NULL pointer only wakes the thread. */
struct weft_loop_handler {
    void (*serve)(struct weft_loop_handler *handler);
};

struct weft_loop_owner {
    const char *thread_name;
    pthread_mutex_t *lock;
    void *context; /* for the callbacks */
    weft_acceptor_admit *admit;
    /* `acceptor` has found no free descriptor for a second. It keeps trying unless it is shut. */
    void (*starved)(void *context, struct weft_acceptor *acceptor);
    /* Runs before each sleep, unless NULL. Returns the weft_now_ns() time to wake, or INT64_MAX. */
    int64_t (*tend)(void *context);
};

/* An acceptor that a loop serves. */
struct weft_loop_listener {
    struct weft_loop_handler handler;
    LIST_ENTRY(weft_loop_listener) link;
    struct weft_loop *loop;
    struct weft_acceptor acceptor;
    int group;
    size_t users;
};

struct weft_loop {
    struct weft_loop_owner owner;
    pthread_t thread;
    int epoll, wakeup;
    bool stopping;
    uint64_t removals; /* counts EPOLL_CTL_DEL operations */
    int64_t retry_at;  /* when stalled acceptors try again */
    LIST_HEAD(, weft_loop_listener) listeners;
};

/* `rank` is for messages. On failure `*loop` is left as it was. */
weft_status weft_loop_start(const struct weft_loop_owner *owner, int rank, struct weft_loop **loop);

/* Has the thread call `tend` soon. */
void weft_loop_wake(struct weft_loop *loop);

/* Releases the lock, waits for the thread to end, and frees the loop. No callback runs again. */
void weft_loop_stop_and_unlock(struct weft_loop *loop);

/* Frees a loop that has no thread, as in the child of a fork, and its listeners. */
void weft_loop_free(struct weft_loop *loop);

/*
 * Calls epoll_ctl() on the loop's set. False, with errno set, on failure. A socket must be removed
 * by this call before its handler is freed.
 */
bool weft_loop_watch(struct weft_loop *loop, int operation, int fd, uint32_t events,
                     struct weft_loop_handler *handler);

/*
 * Adds a user to the listener of `group` that was opened for the same `wanted`, or opens one. NULL,
 * with errno set, on failure.
 */
struct weft_loop_listener *weft_loop_listen(struct weft_loop *loop,
                                            const struct weft_endpoint *wanted, int group);

/* Takes over a listening Unix socket, even if it fails and returns NULL with errno set. */
struct weft_loop_listener *weft_loop_listen_unix(struct weft_loop *loop, int fd);

/* Drops a user, and closes the listener with the last. Accepts NULL. Not for use in `admit`. */
void weft_loop_unlisten(struct weft_loop_listener *listener);

#endif
