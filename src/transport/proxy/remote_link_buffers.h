/*
 * The memory of a rank's links to other hosts. FIFO flags and the request queue are in host memory.
 * Slots are in two "boxes", an inbox and an outbox. Each has the pool of slots that all peers
 * share, if there is one, and then a range for each peer. The boxes are in GPU memory if the
 * adapter can reach that, and else in host memory. All is made at init, so that connecting to a
 * peer later needs no CUDA allocation.
 *
 * Where rails are not joined, puts to another rail leave by an adapter that is far from our GPU. So
 * they start from a "rail outbox", which has a pool and those peers' ranges. That is on the GPU
 * next to the adapter, which our kernels write over NVLink, or else in host memory.
 */
#ifndef WEFT_TRANSPORT_PROXY_REMOTE_LINK_BUFFERS_H
#define WEFT_TRANSPORT_PROXY_REMOTE_LINK_BUFFERS_H

#include "format/p2p_slot_placement.h"
#include "memory/region.h"
#include "transport/net/net.h"

struct weft_remote_link {
    int peer;
    enum weft_protocol protocol;
    uint32_t lanes, depth, slot_bytes;
    uint16_t own_doorbell;
    size_t first_fifo;
    /*
     * TCP may write part of a word at a time, so a kernel could see an LL flag before its data. If
     * set, slices land in a second set of slots, and the proxy copies them to those that are
     * polled.
     */
    bool bounces;
    size_t slots_at;  /* the offset in the peer's range of the slots that puts use */
    size_t polled_at; /* the offset of those that the executor reads; differs if `bounces` */
};

struct weft_remote_peer {
    struct weft_net_peer_range range;
    struct weft_net_rail rail;
    struct weft_rail_outbox *rail_outbox; /* or NULL if its slots are in the main outbox */
    size_t out_at;                        /* its range's offset in whichever outbox it uses */
    uint32_t links[WEFT_PROTOCOL_COUNT];  /* by protocol: the link's number, or 0 */
    uint32_t mark_sent, mark_received;    /* the last high bits of a mark in each direction */
    uint32_t accesses;                    /* its unfinished uses of our registered buffers */
    atomic_bool closed;                   /* the peer has hung up; the monitor reads this too */
};

/* A buffer that the proxy sees at `base`, and the executor at `address`. */
struct weft_remote_memory {
    struct weft_region *region;
    char *base, *address;
};

struct weft_rail_outbox {
    struct weft_rail_outbox *next;
    int gpu; /* the ordinal of the GPU to put it on, or -1 */
    size_t bytes;
    struct weft_remote_memory memory;
    struct weft_net_region *registered;
};

/* If `device` is set, call every function below with its context current. */
struct weft_remote_links {
    int rank, nranks;
    struct weft_device *device;
    struct weft_remote_peer *peers; /* by rank */
    struct weft_remote_link *links; /* by number, from 1 */
    uint32_t link_count, pool_slots;
    size_t fifo_count, box_bytes;
    uint32_t queue_mask;
    bool boxes_on_gpu;
    struct weft_remote_memory flags; /* incoming FIFO flags, outgoing ones, and the request queue */
    struct weft_remote_memory inbox, outbox;
    struct weft_rail_outbox *rail_outboxes;
};

/* Call weft_remote_destroy() even if this fails. */
weft_status weft_remote_create(struct weft_remote_links *remote, int rank, int nranks,
                               struct weft_device *device);

/* Reserves `slots` pool slots, which may be 0. Call before adding links. */
void weft_remote_add_pool(struct weft_remote_links *remote, uint32_t slots);

/* Add a peer's links in a row, and in the order that it does, so that both get the same offsets. */
void weft_remote_add(struct weft_remote_links *remote, struct weft_remote_link link);

/*
 * Gives `peer` a rail outbox, as its puts leave by another rail's adapter. `gpu` is the GPU next to
 * that, or -1 if NVLink does not reach it. Call after adding the peer's links. Has no effect unless
 * the inbox and outbox are in GPU memory.
 */
weft_status weft_remote_forward(struct weft_remote_links *remote, int peer, int gpu);

/* Call once all links are added. Allocates the memory, and starts the network on it. */
weft_status weft_remote_allocate(struct weft_remote_links *remote, struct weft_net *net,
                                 const struct weft_net_callbacks *callbacks);

/* Link `number`, with the addresses that the executor uses. */
struct weft_link weft_remote_describe(const struct weft_remote_links *remote, uint32_t number);

struct weft_queue weft_remote_queue(const struct weft_remote_links *remote, uint32_t *tail);

/*
 * Where slice number `count` of a P2P lane lies in the outbox or inbox, as an offset from the
 * link's first fixed slot. `slot` is a slot of the pool, or WEFT_POOL_FIXED for the lane's own.
 */
struct weft_placement weft_remote_placement(const struct weft_remote_links *remote,
                                            const struct weft_remote_link *link, uint32_t lane,
                                            uint32_t count, uint32_t slot, bool in_outbox);

/* These three find their part of `flags`. Pass its `base` or its `address` as `start`. */
static inline struct weft_fifo_flags *weft_remote_in_flags(char *start,
                                                           const struct weft_remote_link *link)
{
    return (struct weft_fifo_flags *)start + link->first_fifo;
}

static inline struct weft_fifo_flags *weft_remote_out_flags(const struct weft_remote_links *remote,
                                                            char *start,
                                                            const struct weft_remote_link *link)
{
    return weft_remote_in_flags(start, link) + remote->fifo_count;
}

static inline struct weft_request_words *
weft_remote_requests(const struct weft_remote_links *remote, char *start)
{
    return (struct weft_request_words *)((struct weft_fifo_flags *)start + 2 * remote->fifo_count);
}

/* Call before the network is closed, and weft_remote_destroy() after. */
void weft_remote_deregister(const struct weft_remote_links *remote, struct weft_net *net);
void weft_remote_destroy(struct weft_remote_links *remote);

#endif
