/*
 * The state that the verbs carrier's files share. A link is the connection to one peer, over one or
 * more queue pairs. link.c makes and ends links, datapath.c moves their puts, and carrier.c polls.
 */
#ifndef WEFT_TRANSPORT_VERBS_LINK_H
#define WEFT_TRANSPORT_VERBS_LINK_H

#include "transport/net/put_queue.h"
#include "transport/verbs/conn_info.h"
#include "transport/verbs/gpudirect_flush.h"

/* One of a link's queue pairs. Put number N goes on queue pair N modulo their count. */
struct weft_verbs_data_qp {
    struct weft_verbs_qp pair;
    unsigned credits; /* how many more puts the peer has receives for */
    unsigned owed;    /* credits that we have yet to return to the peer */
    uint64_t delivered, arrived;
    struct {
        uint64_t flush; /* the count of flushes after which the GPU can see the put */
        uint32_t tag;
    } arrivals[WEFT_VERBS_DEPTH];
};

struct weft_verbs_link {
    struct weft_verbs *verbs;
    int peer, socket;
    enum {
        WEFT_LINK_HANDSHAKE, /* until the peer's conn_info has come */
        WEFT_LINK_TO_RTR,    /* until our queue pairs are connected */
        WEFT_LINK_WAITING,   /* until the peer says that its own are */
        WEFT_LINK_VERIFYING, /* until the job's unique ID has come on each queue pair */
        WEFT_LINK_CONNECTED,
        WEFT_LINK_ENDED,
    } stage;
    /* All that the peer sends on the socket: its conn_info, and one byte once it is connected. */
    unsigned char received[WEFT_VERBS_CONN_INFO_BYTES + 1];
    size_t received_bytes;
    struct weft_verbs_conn_info peer_info;
    int rtr_tries;
    unsigned verified_qps;

    const char *fault; /* the first error of a queue pair; nothing is posted after it */
    int64_t deadline;  /* when to retry the move to RTR, or to report `fault`; or 0 */
    bool is_ending, is_halted, has_failed;

    bool is_busy; /* the link is on the list that the next poll serves */
    struct weft_verbs_link *next_busy;

    struct weft_net_peer_range range;
    struct weft_put_queue puts; /* all puts from number `delivered` on */
    uint64_t delivered, posted, reported;
    uint32_t posted_bytes; /* how much of the next put is posted, if it takes several messages */
    unsigned qp_count;
    struct weft_verbs_data_qp qps[];
};

struct weft_verbs {
    struct weft_verbs_adapter adapter;
    struct weft_verbs_cqs cqs;
    struct weft_verbs_flush flush;
    struct weft_net_callbacks callbacks;
    struct weft_net_memory inbox, outbox;
    struct ibv_mr *inbox_mr, *outbox_mr;
    unsigned qp_count;

    int nranks;
    struct weft_verbs_link **links; /* by rank; NULL until attached */
    struct weft_verbs_link *busy;

    int epoll, timer;
    int64_t timer_due;  /* when `timer` fires, or 0 */
    int64_t next_epoll; /* when a poll next calls epoll */
    bool moved;         /* something has happened since a poll last returned */
    bool is_broken;     /* the adapter has failed for good */
};

struct weft_verbs_region {
    struct weft_net_region region;
    struct ibv_mr *mr;
};

/*
 * A region's key has its rkey in bits 0-31, its iova in bits 32-62, and bit 63 set. The iova is the
 * region's offset in its first page, which is the lowest that the kernel accepts.
 */
static inline uint64_t weft_verbs_key(uint32_t rkey, uint64_t iova)
{
    return UINT64_C(1) << 63 | iova << 32 | rkey;
}

static inline uint64_t weft_verbs_key_iova(uint64_t key)
{
    return key >> 32 & INT32_MAX;
}

/* A wr_id has one of these in bits 0-7, the queue pair's index in 8-15, and the peer above. */
enum weft_verbs_wr_kind {
    WEFT_WR_RECEIVE_ID,
    WEFT_WR_RECEIVE,
    WEFT_WR_SEND,
    WEFT_WR_FINISH_PUT,
};

/* carrier.c */
void weft_verbs_take_completions(struct weft_verbs *verbs);

/* link.c */
void weft_verbs_link_attach(void *carrier, int peer, int socket);
void weft_verbs_link_read_socket(struct weft_verbs_link *link);
void weft_verbs_link_mark_busy(struct weft_verbs_link *link);
void weft_verbs_link_serve(struct weft_verbs_link *link);
void weft_verbs_link_check_deadline(struct weft_verbs_link *link, int64_t now);
void weft_verbs_link_report(struct weft_verbs_link *link, weft_net_event event, uint32_t tag);

/* Ends the link as FAILED, unless it is ending already. Logs `reason`, unless that is NULL. */
void weft_verbs_link_fail(struct weft_verbs_link *link, const char *reason);

/* For an error that the peer's exit can also cause: fails the link unless the peer soon closes. */
void weft_verbs_link_suspect(struct weft_verbs_link *link, const char *fault);

/* Frees all but the struct itself, which late completions may still name. */
void weft_verbs_link_release(struct weft_verbs_link *link);

/* datapath.c. The first two return false, with errno set, if they cannot post. */
bool weft_verbs_datapath_open(struct weft_verbs_link *link, unsigned data_qp);
bool weft_verbs_datapath_send_ids(struct weft_verbs_link *link);
void weft_verbs_datapath_complete(struct weft_verbs *verbs, const struct ibv_wc *completion);
void weft_verbs_datapath_post(struct weft_verbs_link *link);

/* Reports DELIVERED and ARRIVED. Returns whether an arrival is left that waits for a GPU flush. */
bool weft_verbs_datapath_report(struct weft_verbs_link *link);

#endif
