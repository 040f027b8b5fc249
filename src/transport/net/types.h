/* The types that net.h, its callers and the carriers share. */
#ifndef WEFT_TRANSPORT_NET_TYPES_H
#define WEFT_TRANSPORT_NET_TYPES_H

#include "weft/types.h"

#define WEFT_NET_HANDLE_BYTES 144

/* How to reach a rank, and which carriers it has, as little-endian bytes that can be sent. */
struct weft_net_handle {
    unsigned char bytes[WEFT_NET_HANDLE_BYTES];
};

struct weft_net_self {
    struct weft_id id;
    int rank, nranks;
    int local_rank;          /* our index on this host; spreads ranks over adapters */
    const char *gpu_bus;     /* such as "0000:3b:00.0"; NULL on host memory */
    const char *wanted;      /* the program's netName, which NCCL_NET overrides; may be NULL */
    unsigned spare_cores;    /* how many copy threads the TCP carrier may start for large puts */
    int traffic_class;       /* the program's trafficClass, or 0 */
    bool orders_rdma_writes; /* the GPU reads what an adapter wrote with no flush */
};

/* Marks a rail number that comes from a subnet, since other hosts may number by port order. */
#define WEFT_NET_RAIL_IS_SUBNET 0x8000

/* The rail of a rank's first adapter. A rail is the fabric that joins one adapter of each host. */
struct weft_net_rail {
    bool is_known; /* the carrier has rails */
    uint16_t number;
    uint8_t adapter; /* its index on the host, since several may share a rail */
    bool is_apart;   /* puts to another rail leave by this host's adapter on that rail */
};

struct weft_net_memory {
    char *base;
    size_t bytes;
    bool on_gpu;
    /* For GPU memory, a descriptor of its host-sized pages, or -1. The caller closes it. */
    int dmabuf;
    /* Bytes at an inbox's or outbox's start that all peers share, or 0. The same on all ranks. */
    size_t pool_bytes;
};

struct weft_net_peer_range {
    size_t at, bytes; /* one peer's part of the inbox and outbox; both ranks give the same size */
};

/* Memory from weft_net_register(). */
struct weft_net_region {
    char *base;
    size_t bytes;
    uint64_t key; /* never 0; with it, any peer can put into the region */
};

/* The highest tag. The endpoint keeps it for empty puts of its own, which are not reported. */
#define WEFT_NET_OWN_TAG INT32_MAX

struct weft_net_put {
    size_t at;          /* the target's offset in the peer's range for us, or in its pool */
    uint32_t bytes;     /* may be 0 */
    uint32_t tag;       /* is reported with ARRIVED and DELIVERED; below WEFT_NET_OWN_TAG */
    uint32_t user_data; /* is not sent, and not read by the network */
    bool confirm;       /* report DELIVERED for this put */
    /* DELIVERED may wait for our next put that is not lazy, or for a put that answers this one. */
    bool lazy_confirm;
    bool pooled;
    /* May arrive before earlier puts, as a credit may. Only for an empty, unconfirmed put. */
    bool overtakes;
    bool is_slice; /* weft_net_queued() counts it, even if it has a `source` */
    size_t from;   /* the offset in `source`, or else for a pooled put in our pool */
    const struct weft_net_region *source; /* or NULL for the outbox */
    uint64_t key; /* of the peer's region in which `at` is an offset, or 0; needs a `source` */
};

static inline bool weft_net_put_may_overtake(const struct weft_net_put *put)
{
    return put->overtakes && put->bytes == 0 && !put->confirm;
}

/*
 * DELIVERED is reported in the order of the puts to that peer. From then on the source bytes of
 * that put, and of all earlier puts to that peer, may be reused. The peer may not have seen ARRIVED
 * yet.
 */
typedef enum {
    WEFT_NET_CONNECTED,
    WEFT_NET_ARRIVED,   /* a peer's put is in our memory, and visible to our GPU */
    WEFT_NET_DELIVERED, /* our put has reached the peer's host: we could exit now */
    WEFT_NET_CLOSED,    /* the peer hung up, as it does when it exits; puts to it are dropped */
    WEFT_NET_FAILED,    /* no answer, or a fault; the reason has been logged; puts are dropped */
} weft_net_event;

/* `range` gives a peer's part of the inbox and outbox. `on_event` may call weft_net_put(). */
struct weft_net_callbacks {
    void *context;
    struct weft_net_peer_range (*range)(void *context, int peer);
    void (*on_event)(void *context, weft_net_event event, int peer, uint32_t tag);
    /* Only for carriers to call: see carrier.h. The endpoint's user leaves it NULL. */
    void (*renew)(void *context, int peer, bool is_broken, const char *reason);
};

#endif
