/*
 * Leases the large slots that all of a rank's remote peers share for sends and receives. This is a
 * state machine with no I/O and no clock, which the proxy drives, and a simulator can too.
 *
 * Each lane of each pair has a FIFO of small fixed slots, which a short send uses at once. The
 * slices of a pooled P2P op go through the same FIFO, with the same counts, marks and credits,
 * but each may lie in a slot of the sender's outbox pool and then in one of the receiver's inbox
 * pool. A lease is for one slice:
 *
 *   1. Both executors tell their proxies, as they begin a pooled op, how many chunks it has.
 *   2. When the FIFO has room, the sender takes an outbox slot and sends an ASK.
 *   3. The receiver's proxy sends an ANSWER, which grants an inbox slot.
 *   4. The sender's proxy PLACEs the slice, the executor fills it, and the proxy puts it.
 *   5. The outbox slot is free once the put is delivered, and the inbox slot once it has been read.
 *
 * An ask queues behind the slices on its connection. So once a credit shows that the receive has
 * begun, the sender asks for WEFT_POOL_AHEAD slices more than the FIFO has room for.
 *
 * The sender asks only for what it will use, so nothing is ever given back. Its lanes take turns,
 * in the order of their peers from the next rank on, so that an AlltoAll has no incast. The
 * receiver answers in the order of arrival. It keeps a third of its slots for receives that have
 * begun, since a slice whose receive has not begun may keep its slot for ever.
 *
 * Slots can be held by a rank that is late or stopped. So once a pool has had none to give for
 * WEFT_POOL_TIMEOUT_NS, slices take the fixed slots until it has: a sender places them there
 * without asking, and a receiver answers with WEFT_POOL_FIXED. No pair can then block another.
 */
#ifndef WEFT_TRANSPORT_PROXY_P2P_SLOT_POOL_H
#define WEFT_TRANSPORT_PROXY_P2P_SLOT_POOL_H

#include "format/p2p_slot_placement.h"

#define WEFT_POOL_AHEAD 2
#define WEFT_POOL_TIMEOUT_NS 2000000
#define WEFT_POOL_NEVER INT64_MAX

/* Stands in for the number of a pool slot, and means the lane's own fixed slot. */
#define WEFT_POOL_FIXED WEFT_POOL_MAX_SLOTS

struct weft_pool_lane {
    int peer;
    uint32_t lane;
};

struct weft_pool_action {
    enum weft_pool_verb {
        WEFT_POOL_ASK,    /* send an empty put, for the peer's weft_pool_asked() */
        WEFT_POOL_ANSWER, /* send one with `slot`, for the peer's weft_pool_answered() */
        WEFT_POOL_PLACE,  /* let our executor write slice number `count` into `slot` */
    } verb;
    struct weft_pool_lane lane;
    uint32_t slot, count;
};

struct weft_pool_params {
    int rank, nranks;
    uint32_t lanes;       /* of each link */
    uint32_t slots;       /* in the inbox's pool, and as many in the outbox's */
    uint32_t slot_chunks; /* how many fixed slots' worth of data a pool slot holds */
    uint32_t first_count; /* the value at which all FIFOs' counters start */
    /* Must not call the pool. Its puts must stay in order with the slices and credits. */
    void (*act)(void *context, const struct weft_pool_action *action);
    void *context;
};

/* A put's outbox slot and inbox slot. Both or neither are WEFT_POOL_FIXED. */
struct weft_pool_put {
    uint8_t from, to;
};

struct weft_pool;

struct weft_pool *weft_pool_create(const struct weft_pool_params *params);

void weft_pool_destroy(struct weft_pool *pool);

/*
 * Call these for the executor's requests, in its order. Call the last two for every slice of a P2P
 * op, pooled or not. weft_pool_read() returns whether the op is pooled, and so its credit urgent.
 */
void weft_pool_begin_send(struct weft_pool *pool, struct weft_pool_lane lane, uint32_t chunks);
void weft_pool_begin_receive(struct weft_pool *pool, struct weft_pool_lane lane, uint32_t chunks);
struct weft_pool_put weft_pool_filled(struct weft_pool *pool, struct weft_pool_lane lane);
bool weft_pool_read(struct weft_pool *pool, struct weft_pool_lane lane);

/*
 * Call these for the network's events on every P2P op. False means that the peer broke the
 * protocol. weft_pool_arrived() is told whether the put was pooled, and sets `*slot` to where the
 * slice is.
 */
bool weft_pool_asked(struct weft_pool *pool, struct weft_pool_lane lane);
bool weft_pool_answered(struct weft_pool *pool, struct weft_pool_lane lane, uint32_t slot);
bool weft_pool_arrived(struct weft_pool *pool, struct weft_pool_lane lane, bool pooled,
                       uint32_t *slot);
bool weft_pool_credited(struct weft_pool *pool, struct weft_pool_lane lane, uint32_t slices);
void weft_pool_delivered(struct weft_pool *pool, struct weft_pool_lane lane);

/* Call when `peer` has gone. Ends its leases, except for slices our executor has yet to move. */
void weft_pool_lose(struct weft_pool *pool, int peer);

/*
 * Gives out slots. Call this after each batch of the calls above, and again by the time that it
 * returns, which may be WEFT_POOL_NEVER. Times are in nanoseconds.
 */
int64_t weft_pool_step(struct weft_pool *pool, int64_t now);

#endif
