/*
 * All ranks' inboxes: a FIFO for each lane of each link, each way. A task that finds it must wait
 * is left with the FIFO, which wakes it when there is news. When news gets where it is going is up
 * to the medium: a hostile schedule in model.c, and a cluster's timing in timed/run.c.
 */
#ifndef SIM_INBOX_H
#define SIM_INBOX_H

#include "costs.h"
#include "oracle.h"
#include "schedule.h"

/* One end's own count, and how far the other end has seen it rise. */
struct sim_counter {
    uint32_t own, seen;
    struct sim_task *waiter;
};

/*
 * A far FIFO has slots at both ends. One set stands for both here, which is stricter: a slot is
 * busy from when it is written on one host until it is read on the other.
 */
struct sim_fifo {
    struct sim_counter filled, freed;
    struct sim_slot *slots; /* NULL unless data is checked */
    void *carrier;          /* the medium's own */
    uint32_t slot_bytes;
    uint16_t from, to;
    uint16_t lane;
    uint8_t protocol, depth, were_wide;
    bool remote : 1;
    bool polled : 1; /* its receiver looks at the slots' flags, and not at `filled` */
    /* By sim_fifo_bit(): whether the proxy has placed that slice, and at each end, in the pool. */
    uint8_t placed : WEFT_MAX_DEPTH, pooled_out : WEFT_MAX_DEPTH, pooled_in : WEFT_MAX_DEPTH;
};

/* The flags of a local P2P FIFO that zero-copy sends use, and what the offer is really for. */
struct sim_offer {
    uint64_t word, address;
    uint64_t marks[WEFT_MAX_DEPTH];
    struct sim_party receiver;
    bool is_open; /* that receive's lane has begun, and not ended */
};

enum sim_news_kind {
    SIM_NEWS_SLICE,  /* to the FIFO's receiver */
    SIM_NEWS_CREDIT, /* to its sender */
    SIM_NEWS_ASK,    /* to its receiver, for a slot of the pool */
    SIM_NEWS_ANSWER, /* to its sender */
};

struct sim_news {
    struct sim_fifo *fifo;
    uint32_t bytes; /* of a slice, as stored; in a local credit, of the slice that was read */
    uint8_t kind;
    uint8_t slot;   /* of the receiver's pool, where it has one */
    bool overtakes; /* it may pass earlier news for its peer, of other FIFOs */
};

struct sim_medium {
    void *context;
    /* The task may be able to move. */
    void (*wake)(void *context, struct sim_task *task);
    /* The running task has read and written that much, in one step or hop. */
    void (*move)(void *context, uint64_t read, uint64_t written);
    /* The running task has news, for sim_proxy_publish() once its move is over. */
    void (*signal)(void *context, struct sim_news news);
    /* A proxy sends news to another host, for sim_proxy_arrive() in the order of each FIFO. */
    void (*carry)(void *context, struct sim_news news);
    /* Over TCP: the bytes of that news which the socket to a peer has yet to take. */
    uint64_t (*queued)(void *context, int rank, int peer);
};

struct sim_inbox {
    const struct sim_scenario *scenario;
    struct sim_medium medium;
    struct sim_verdict *verdict;
    bool checks_data;
    bool uses_pools;           /* which make no difference unless some transfer is pooled */
    bool uses_backlogs;        /* which hold nothing back over verbs */
    struct sim_box *boxes;     /* by receiver, then channel */
    struct sim_proxy *proxies; /* by rank */
    uint64_t *remote_bytes;    /* by host: sent, and then received */
    struct sim_costs costs;
};

/* One rank's ends of the FIFOs of one lane. */
struct sim_port {
    struct sim_inbox *inbox;
    struct sim_task *task;
    int protocol;
    uint32_t lane;
    bool wide;   /* as the plan's slices are */
    bool pooled; /* the slice at hand is in a slot of the pool */
};

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario, struct sim_medium medium,
                                bool checks_data, struct sim_verdict *verdict);
void sim_inbox_check_drained(const struct sim_inbox *inbox);
void sim_inbox_free(struct sim_inbox *inbox);

/* A slice or a credit becomes visible to the executor at its end. */
void sim_inbox_arrive(struct sim_inbox *inbox, struct sim_news news);

/* Wakes the task, if there is one and it is asleep, and clears the pointer. */
void sim_inbox_wake(const struct sim_inbox *inbox, struct sim_task **waiter);

struct sim_fifo *sim_port_in(const struct sim_port *port, int link);
struct sim_fifo *sim_port_out(const struct sim_port *port, int link);

/* Only if data is checked. */
struct sim_offer *sim_fifo_offer(const struct sim_fifo *fifo);

/* These four return whether the FIFO has that. If not, the port's task now waits. */
bool sim_port_await_slices(const struct sim_port *port, struct sim_fifo *in, uint32_t slices);
bool sim_port_await_room(const struct sim_port *port, struct sim_fifo *out, uint32_t slices);
bool sim_port_await_flags(const struct sim_port *port, struct sim_fifo *in, uint32_t position);
bool sim_port_await_placement(const struct sim_port *port, struct sim_fifo *out);

/* Both of the first two, on a link. */
bool sim_port_await(const struct sim_port *port, int link, struct weft_traffic traffic);

/* Slices are named by their `position` among those since the last signal. */
void sim_port_put(const struct sim_port *port, struct sim_fifo *out, uint32_t position,
                  struct sim_data data);
struct sim_data sim_port_get(const struct sim_port *port, struct sim_fifo *in, uint32_t position,
                             uint32_t bytes);

/* Each signals one slice, of `bytes`. */
void sim_port_fill(const struct sim_port *port, struct sim_fifo *out, uint32_t bytes);
void sim_port_free(const struct sim_port *port, struct sim_fifo *in, uint32_t bytes);

/* How many slices could be received, or sent, at once. */
static inline uint32_t sim_fifo_ready(const struct sim_fifo *fifo, bool receiving)
{
    return receiving ? fifo->filled.seen - fifo->freed.own
                     : fifo->freed.seen - weft_freed_for(fifo->depth, fifo->filled.own);
}

/* For the slice that follows `count` others. */
static inline unsigned sim_fifo_bit(const struct sim_fifo *fifo, uint32_t count)
{
    return 1u << weft_slot_index(fifo->depth, count);
}

/* Half of an LL slot is flags. */
static inline uint32_t sim_stored_bytes(int protocol, uint32_t bytes)
{
    return protocol == WEFT_PROTOCOL_LL ? (bytes + 7) / 8 * 16 : bytes;
}

static inline bool sim_news_goes_back(struct sim_news news)
{
    return news.kind == SIM_NEWS_CREDIT || news.kind == SIM_NEWS_ANSWER;
}

#endif
