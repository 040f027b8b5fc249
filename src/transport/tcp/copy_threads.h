/*
 * The threads that copy data to and from a rank's stripes, the extra TCP connections for large
 * puts. The threads share one epoll set, so whichever is free takes the next stripe that is ready.
 * The proxy's thread makes all the calls below, and serves stripes too until there are enough copy
 * threads.
 */
#ifndef WEFT_TRANSPORT_TCP_COPY_THREADS_H
#define WEFT_TRANSPORT_TCP_COPY_THREADS_H

#include "transport/net/types.h"

#include <pthread.h>
#include <stdatomic.h>

#define WEFT_COPY_THREADS_MAX 16

/* The carrier sets `outer_epoll`, and the other descriptors to -1. The rest starts as zeros. */
struct weft_copy_threads {
    /* The carrier's epoll set. On an event that points here, call weft_copy_threads_serve(). */
    int outer_epoll;
    int epoll, wake, stop;
    unsigned count;   /* of threads, not counting the proxy */
    bool was_refused; /* the system refused a thread, so we ask for no more */
    pthread_t threads[WEFT_COPY_THREADS_MAX];
    atomic_bool has_progress, is_overloaded;
    uint32_t proxy_asleep;
    /* Ended stripes are reused and not freed, since a thread may still hold an event for one. */
    struct weft_stripe *spare_stripes;
};

/* Makes the epoll set, unless it exists. Returns false if the process is out of descriptors. */
bool weft_copy_threads_open(struct weft_copy_threads *copy_threads);

/* Starts threads until there are `count`, or the system refuses one. */
void weft_copy_threads_grow(struct weft_copy_threads *copy_threads, unsigned count);

/* Whether the proxy's thread still serves stripes. */
bool weft_copy_threads_include_proxy(const struct weft_copy_threads *copy_threads);

/*
 * Serves stripes on the proxy's thread, if some are `likely` to be ready. Returns whether any
 * thread has served a stripe since the last call.
 */
bool weft_copy_threads_serve(struct weft_copy_threads *copy_threads, bool likely);

/* Call before the proxy sleeps on `outer_epoll`. False if it has a thread's progress to act on. */
bool weft_copy_threads_arm(struct weft_copy_threads *copy_threads);

/* Ends the threads. Never waits for peers. */
void weft_copy_threads_close(struct weft_copy_threads *copy_threads);

#endif
