/*
 * The state that the TCP carrier's files share. carrier.c serves each peer's main connection.
 * stripe_scaling.c decides how many stripes, or further connections, a link gets, and how many
 * threads.
 */
#ifndef WEFT_TRANSPORT_TCP_INTERNAL_H
#define WEFT_TRANSPORT_TCP_INTERNAL_H

#include "transport/tcp/stripe_set.h"
#include "transport/tcp/thread_load.h"

#define WEFT_TCP_HOT_LINKS 2

struct weft_tcp_link {
    struct weft_framer framer; /* its `fd` is -1 once the link has ended */
    struct weft_tcp_link *next_sender;
    bool is_sender;
    bool awaits_room;
    bool has_short_queue; /* TCP_NOTSENT_LOWAT has been set */
    int error;            /* an errno value from a put, for the next poll to report */
    char address[WEFT_ADDRESS_TEXT_MAX];

    struct weft_stripe_set *stripes; /* NULL until the link needs stripes */
    struct weft_tcp_link *next_striped;
    bool is_in_striped_links;
    bool is_connecting, has_sent_large;
    bool has_sent_lately; /* a large put, since failed paths were last tried again */
    /* A bit for each of our interfaces that has had a stripe, or lost one. Outlast a failover. */
    uint32_t used_interfaces, lost_interfaces;
    /* The most stripes that we have opened, and asked the peer to open. */
    unsigned width, width_asked;
    uint64_t large_sent, large_received; /* bytes since the threads' load was last judged */
};

struct weft_tcp {
    int rank, nranks;
    const struct weft_carrier_env *env;
    struct weft_link_memory memory; /* a template: each link copies it and sets `range` */
    struct weft_tcp_regions regions;
    struct weft_net_callbacks callbacks;
    int epoll;
    struct weft_tcp_link **links; /* by rank; NULL until attached */
    int live_count, awaiting_room_count;
    struct weft_tcp_link *senders; /* links that can send, or have TCP ACKs to send or check */
    struct weft_tcp_link *hot_links[WEFT_TCP_HOT_LINKS]; /* the latest links to bring data */
    unsigned epoll_polls_left, polls, passes;

    struct weft_copy_threads copy_threads;
    struct weft_meter meters[1 + WEFT_ADDRESSES_MAX];
    struct weft_tcp_link *striped_links; /* links whose stripes have work */
    bool has_slept;         /* epoll must be called next, since a stripe may have ended the sleep */
    bool stripes_are_ready; /* epoll has reported that a stripe is ready */
    int connecting_count;   /* links that are connecting stripes */
    int64_t due;            /* when those attempts to connect next need a step */
    unsigned ticks;
    int64_t quiet_until; /* until then, an interface that comes back is not logged as a warning */
    int fixed_threads;   /* the copy threads that a setting asks for, or below 0 */
    unsigned stripes_a_thread;
    struct weft_thread_load load; /* of the proxy's thread */
    uint64_t large_bytes;         /* the sum of all links' `large_sent` and `large_received` */
};

/* carrier.c. Ends the link if `error` is not 0, and else has the next poll send its output. */
void weft_tcp_link_follow_up(struct weft_tcp *tcp, struct weft_tcp_link *link, int error);

/* stripe_scaling.c */
void weft_striping_open(struct weft_tcp *tcp);

/* Call before a large put is queued. The link's first may start its stripes. */
void weft_striping_count_put(struct weft_tcp *tcp, struct weft_tcp_link *link, uint32_t bytes);

/* Call after the link's framer has sent, or received. The first returns 0 or an errno value. */
int weft_striping_take_output(struct weft_tcp *tcp, struct weft_tcp_link *link);
void weft_striping_take_input(struct weft_tcp *tcp, struct weft_tcp_link *link);

/* Advances the link's attempts to connect stripes. */
void weft_striping_connect(struct weft_tcp *tcp, struct weft_tcp_link *link);

/* Serves the stripes, and returns whether anything happened. Idle ones cost no system call. */
bool weft_striping_poll(struct weft_tcp *tcp);

/* If the first is true, give the second the start and end of each poll that moved something. */
bool weft_striping_watches_load(const struct weft_tcp *tcp);
void weft_striping_count_work(struct weft_tcp *tcp, int64_t start, int64_t end);

/* Accept a peer's stripe, time out attempts to connect, and look for stalled stripes. */
bool weft_striping_admit(void *carrier, int peer, int socket);
void weft_striping_check(void *carrier);
void weft_striping_tick(void *carrier);

#endif
