/* The state of the proxy, and what a client of the proxy must provide. */
#ifndef WEFT_TRANSPORT_PROXY_STATE_H
#define WEFT_TRANSPORT_PROXY_STATE_H

#include "transport/proxy/link_meter.h"
#include "transport/proxy/net_buffers.h"
#include "transport/proxy/p2p_slot_pool.h"
#include "transport/proxy/remote_link_buffers.h"
#include "transport/proxy/send_backlog.h"

#include <pthread.h>
#include <semaphore.h>

#define WEFT_PROXY_DEFERRED_CREDITS 64

/*
 * A higher layer that shares the proxy's thread and network: the one-sided calls. It calls
 * weft_net_put() itself, with tags from weft_proxy_client_tag(). Both functions run on the proxy's
 * thread, and must not wait.
 */
struct weft_proxy_client {
    void *context;
    /* Called in every pass of the proxy's loop. Returns whether it did anything. */
    bool (*step)(void *context);
    /* Gets ARRIVED and DELIVERED for the client's puts, and CLOSED, for which `message` is 0. */
    void (*on_event)(void *context, weft_net_event event, int peer, uint32_t message);
};

#define WEFT_PROXY_MESSAGE_BITS 28

/* The low 2 bits of a tag name a protocol, and this value names none. */
#define WEFT_PROXY_CLIENT_PROTOCOL 3
_Static_assert(WEFT_PROTOCOL_COUNT <= WEFT_PROXY_CLIENT_PROTOCOL, "tags have room for the client");

static inline uint32_t weft_proxy_client_tag(uint32_t message)
{
    return message << 2 | WEFT_PROXY_CLIENT_PROTOCOL;
}

/* A function that another thread has asked the proxy's thread to run. */
struct weft_proxy_call {
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

/* Tracks the network's use of registered buffers, which an aborted call must wait out. */
struct weft_buffer_access {
    uint32_t count;           /* unfinished puts from them, and open offers of them */
    atomic_bool is_cancelled; /* the host executor has given a call up */
    int64_t deadline;         /* when to hang up, or 0 until the proxy has seen the rank stop */
};

struct weft_proxy {
    struct weft_remote_links remote;
    struct weft_net *net;
    struct weft_pool *pool; /* leases large P2P slots; NULL if links have only their own */
    struct weft_backlog *backlog;
    struct weft_link_meter meter;
    struct weft_host_flags *host_flags;
    struct weft_net_buffers buffers;
    struct weft_buffer_access access;
    struct weft_lane_offers *offers; /* by FIFO: offers of receive buffers; NULL until needed */
    bool lacks_offers;               /* `offers` could not be allocated, so none is made or used */
    uint64_t zcopy_sent;             /* for the log: bytes put from registered buffers */
    uint64_t zcopy_received;         /* for the log: slices that peers put into them */
    bool spins;                      /* the thread has a core to itself */
    bool peers_stream; /* some rank waits in its stream, perhaps for all of a FIFO's credits */
    bool serves_gpu;   /* kernels cannot wake the thread, so its sleeps must be short */
    const struct weft_device *gpu;          /* the rank's, whose context a plugin needs; or NULL */
    const struct weft_proxy_client *client; /* the one-sided calls; set in weft_proxy_call() */
    struct weft_proxy_call *_Atomic call;   /* what another thread waits to have run, or NULL */
    pthread_t thread;
    struct weft_log_subject log_subject; /* that of the thread which started the proxy */
    bool started;
    uint32_t head;   /* how many requests have been read from the queue */
    uint32_t asleep; /* 1 while the thread sleeps, or is about to */
    atomic_bool stopping;
    atomic_int unconnected; /* peers of collectives that init still waits for */
    /* Credits that wait for a slice to the same peer, to travel with it. */
    struct weft_proxy_request deferred[WEFT_PROXY_DEFERRED_CREDITS];
    uint32_t deferred_count;
    int64_t deferred_since;
    /* By FIFO: the LL slices that have ARRIVED, less those that the kernel has read. */
    int32_t *uncredited;
    /* These predict whether kernels will wait for the delivery of slices. */
    uint32_t wanted;            /* the executor's `delivery.wanted`, as last read */
    uint32_t slices_since_wait; /* slices sent since `wanted` last changed */
    uint32_t prompt_slices;     /* how many more slices to have confirmed at once */
};

#endif
