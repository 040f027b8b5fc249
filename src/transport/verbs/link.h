/*
 * The state that the verbs carrier's files share. A link is the connection to one peer, over one or
 * more queue pairs on each of its paths. handshake.c makes links, datapath.c moves their puts,
 * link.c ends them, ports.c starts and watches the ports, and carrier.c polls.
 */
#ifndef WEFT_TRANSPORT_VERBS_LINK_H
#define WEFT_TRANSPORT_VERBS_LINK_H

#include "transport/net/put_queue.h"
#include "transport/verbs/conn_info.h"
#include "transport/verbs/gpudirect_flush.h"
#include "transport/verbs/regions.h"

#define WEFT_VERBS_CACHED_KEYS 8

/* One of the host's ports. A rank starts its own at once, and another when a path needs it. */
struct weft_verbs_local_port {
    struct weft_verbs_adapter adapter;
    struct weft_verbs_cqs cqs;
    struct weft_verbs_flush flush;
    struct ibv_mr *inbox_mr, *outbox_mr;
    struct weft_verbs_local_port *next_started;
    uint8_t place; /* in `verbs->ports` */
    bool is_started;
    bool is_broken; /* it has failed for good */
};

/* One of a link's queue pairs. */
struct weft_verbs_data_qp {
    struct weft_verbs_qp pair;
    struct weft_verbs_local_port *port;
    struct weft_verbs_qp_info peer;
    uint8_t peer_place; /* of its port, in the peer's hello */
    bool crosses_rails;
    bool sends, receives; /* whether it has turns at puts in that direction */
    unsigned rate;        /* of its path, in Mb/s */
    uint64_t busy_until;  /* the bytes that it has sent, divided by `rate` */
    unsigned credits;     /* how many more puts the peer has receives for */
    unsigned owed;        /* credits that we have yet to return to the peer */
    unsigned completed;   /* our puts that are done, but wait for earlier ones on other pairs */
    uint64_t arrived, reported;
    struct {
        uint64_t flush; /* the count of flushes after which the GPU can see the put */
        uint32_t immediate;
    } arrivals[WEFT_VERBS_DEPTH];
    uint64_t awaited_key; /* whose row of the peer's table is being read, or 0 */
    struct weft_verbs_cached_key {
        uint64_t key;
        int64_t until;
        uint32_t rkey;
    } keys[WEFT_VERBS_CACHED_KEYS];
};

/* What is kept about a peer when its link is replaced. */
struct weft_verbs_history {
    uint16_t generation; /* tells the completions of old queue pairs from those of new ones */
    /* By our port: a bit for each peer port it failed with. */
    uint32_t failed[WEFT_VERBS_PORTS_MAX];
    int64_t failed_until; /* when those paths are tried again, or 0 */
    unsigned failures;
    bool crossing_failed; /* a path between rails has failed before it carried anything */
    bool is_busy;         /* the link is on the list that the next poll serves */
    struct weft_verbs_link *next_busy;
};

/* All that one end sends on the socket. The last byte says that its queue pairs are connected. */
#define WEFT_VERBS_HANDSHAKE_BYTES(qps)                                                            \
    (WEFT_VERBS_HELLO_BYTES + (size_t)(qps)*WEFT_VERBS_QP_INFO_BYTES + 1)

struct weft_verbs_link {
    struct weft_verbs *verbs;
    int peer, socket;
    enum weft_verbs_stage {
        WEFT_LINK_HELLO,     /* until the peer's hello has come */
        WEFT_LINK_QP_INFO,   /* until it has described its queue pairs */
        WEFT_LINK_TO_RTR,    /* until ours are connected */
        WEFT_LINK_WAITING,   /* until the peer says that its own are */
        WEFT_LINK_VERIFYING, /* until the job's unique ID has passed both ways on each */
        WEFT_LINK_CONNECTED,
        WEFT_LINK_ENDED,
    } stage;
    struct weft_verbs_history history;
    struct weft_verbs_handshake {
        unsigned char hello[WEFT_VERBS_HELLO_BYTES]; /* ours */
        unsigned char received[WEFT_VERBS_HANDSHAKE_BYTES(WEFT_VERBS_QPS_MAX)];
        size_t received_bytes;
        int rtr_tries;
        unsigned verified_qps;
        bool has_choice; /* either rank has several ports */
    } * handshake;       /* NULL once connected */

    bool is_broken;      /* nothing more is posted */
    const char *fault;   /* an error that no new link would cure, until it is reported; or NULL */
    int64_t deadline;    /* of the present stage, of `fault`, or of a halt; or 0 */
    uint32_t down_ports; /* a bit for each of our ports that was down when the paths were chosen */
    int64_t renew_at;    /* when better paths may be chosen, or 0 */
    bool is_ending, has_failed;
    bool is_halted;    /* its queue pairs take no more puts in */
    bool has_settled;  /* halted long enough that all received bytes are in GPU memory */
    bool is_probing;   /* an empty write is under way, to see whether the peer's host answers */
    bool has_answered; /* the peer has acknowledged something since the last liveness check */

    struct weft_net_peer_range range;
    uint64_t peer_range_address, peer_pool_address;
    /* All puts that are not yet delivered. The `user_data` of a posted one is its pair's index. */
    struct weft_put_queue puts;
    size_t posted;         /* how many of `puts` have been posted */
    uint32_t posted_bytes; /* bytes posted of the next put, if it takes several messages */
    struct weft_verbs_data_qp *qps, *sender, *receiver; /* the last two carry the next puts */
    unsigned qp_count;
    uint64_t busy_until; /* the greatest of its queue pairs' */
};

struct weft_verbs {
    int rank, nranks;
    struct weft_verbs_local_port *ports, *started;
    int port_count;
    struct weft_verbs_regions regions;
    struct weft_net_callbacks callbacks;
    struct weft_net_memory inbox, outbox;
    unsigned qps_per_path;
    bool orders_writes;   /* the GPU needs no flush after writes by the ports that are near it */
    bool keeps_rails;     /* no switch joins the rails, so a path must stay within one */
    uint64_t fingerprint; /* of the host's adapters */

    struct weft_verbs_link **links; /* by rank; NULL until attached */
    struct weft_verbs_link *busy;

    int epoll, timer;
    int64_t timer_due;  /* when `timer` fires, or 0 */
    int64_t next_epoll; /* when a poll next calls epoll */
    bool moved;         /* something has happened since a poll last returned */
};

/* The low two bits of an epoll event's data. The rest is a port's index or a peer's rank. */
enum weft_verbs_source {
    WEFT_SOURCE_TIMER,
    WEFT_SOURCE_COMPLETIONS,
    WEFT_SOURCE_EVENTS,
    WEFT_SOURCE_SOCKET,
    WEFT_SOURCES
};

/* carrier.c. False, with errno set, on failure. */
bool weft_verbs_watch(struct weft_verbs *verbs, int fd, enum weft_verbs_source source, int index);

/* ports.c */
weft_status weft_verbs_port_open(struct weft_verbs *verbs, struct weft_verbs_local_port *port);
void weft_verbs_port_close(struct weft_verbs_local_port *port);

/* Registers the inbox and outbox. `*accepted` is false for GPU memory that is out of reach. */
weft_status weft_verbs_port_register(const struct weft_verbs *verbs,
                                     struct weft_verbs_local_port *port, bool *accepted);
void weft_verbs_port_unregister(struct weft_verbs_local_port *port);

/* Does whatever is left to do before the port can take a queue pair. Logs why if it cannot. */
weft_status weft_verbs_port_start(struct weft_verbs *verbs, struct weft_verbs_local_port *port);

/* Reads an open port's state, and tells the links of a change. */
void weft_verbs_port_refresh(struct weft_verbs *verbs, struct weft_verbs_local_port *port);
void weft_verbs_port_take_events(struct weft_verbs *verbs, struct weft_verbs_local_port *port);
void weft_verbs_port_take_completions(struct weft_verbs *verbs, struct weft_verbs_local_port *port);
void weft_verbs_port_arm(struct weft_verbs *verbs, struct weft_verbs_local_port *port);

/* handshake.c */
void weft_verbs_link_attach(void *carrier, int peer, int socket);
void weft_verbs_link_read_socket(struct weft_verbs_link *link);
void weft_verbs_link_advance(struct weft_verbs_link *link);

/* Whether this process has found the rails not to be joined. */
bool weft_verbs_rails_are_apart(uint64_t fingerprint);

/* link.c */
void weft_verbs_link_mark_busy(struct weft_verbs_link *link);
void weft_verbs_link_serve(struct weft_verbs_link *link);
void weft_verbs_link_report(struct weft_verbs_link *link, weft_net_event event, uint32_t tag);

/* The first sets the timer to fire by `time`. The second is called for each link when it fires. */
void weft_verbs_wake_at(struct weft_verbs *verbs, int64_t time);
void weft_verbs_link_check_time(struct weft_verbs_link *link, int64_t now);

/* Ends the link as FAILED, unless it is ending already. Logs `reason`, unless that is NULL. */
void weft_verbs_link_fail(struct weft_verbs_link *link, const char *reason);

/* Asks net for a new link, as this one no longer works. The reason is a phrase for the log. */
void weft_verbs_link_break(struct weft_verbs_link *link, const char *format, ...) WEFT_PRINTF(2);

/* The same for a fault of one queue pair. If `blames_path`, its path is avoided for a while. */
void weft_verbs_link_break_qp(struct weft_verbs_link *link,
                              const struct weft_verbs_data_qp *data_qp, const char *cause,
                              bool blames_path);

/* Ends the link for the reason that errno gives. */
void weft_verbs_link_lose_socket(struct weft_verbs_link *link);

/* As weft_verbs_link_fail(), unless the peer soon closes: its exit can cause the same error. */
void weft_verbs_link_suspect(struct weft_verbs_link *link, const char *fault);

/* Frees all but the struct itself, which late completions may still name. */
void weft_verbs_link_release(struct weft_verbs_link *link);

/* datapath.c. The first two return false, with errno set, if they cannot post. */
bool weft_verbs_datapath_open(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp);
bool weft_verbs_datapath_start(struct weft_verbs_link *link);
void weft_verbs_datapath_complete(struct weft_verbs *verbs, const struct ibv_wc *completion);
void weft_verbs_datapath_post(struct weft_verbs_link *link);
void weft_verbs_datapath_probe(struct weft_verbs_link *link);

/* Reports DELIVERED and ARRIVED. Returns whether an arrival is left that waits for a GPU flush. */
bool weft_verbs_datapath_report(struct weft_verbs_link *link);

#endif
