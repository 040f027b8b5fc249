/*
 * The state that the plugin carrier's files share. A link is the connection to one peer. A plugin's
 * connections are one-way and two-sided, so a link has four "channels": in each direction one for
 * headers, whose receives are always posted, and one for payloads, whose receives the headers ask
 * for. link.c makes and ends links, datapath.c moves their puts, and regions.c registers memory.
 *
 * Other threads register memory, so the carrier's lock is held for every call to the plugin, and
 * for changes to the lists of links and regions. It is not held while events are reported.
 */
#ifndef WEFT_TRANSPORT_PLUGIN_LINK_H
#define WEFT_TRANSPORT_PLUGIN_LINK_H

#include "transport/net/put_queue.h"
#include "transport/plugin/load.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* Requests in flight on a channel. Plugins must allow 32. */
#define WEFT_PLUGIN_HEADER_DEPTH 8
#define WEFT_PLUGIN_PAYLOAD_DEPTH 32

/* The parts that may be announced to a peer before it acknowledges the first. */
#define WEFT_PLUGIN_WINDOW 128

#define WEFT_PLUGIN_MESSAGE_BYTES 1024
#define WEFT_PLUGIN_TOKEN_BYTES 16

#define WEFT_PLUGIN_BROKEN_RULES "it sent what it may not; load the same Weft in every process"

enum weft_plugin_channel_id {
    WEFT_HEADERS_OUT,
    WEFT_PAYLOADS_OUT,
    WEFT_HEADERS_IN,
    WEFT_PAYLOADS_IN,
    WEFT_PLUGIN_CHANNELS
};

/* A registration with the plugin. NULL may be a valid handle, so validity is kept apart. */
struct weft_plugin_mr {
    void *handle;
    bool exists;
};

/* The inbox, the outbox, or registered memory. */
struct weft_plugin_region {
    struct weft_net_region region; /* the inbox and outbox have the key 0 */
    LIST_ENTRY(weft_plugin_region) entry;
    bool on_gpu;
    int dmabuf;                     /* our own descriptor, or -1 */
    struct weft_plugin_mr mrs[][2]; /* by peer: for its payloads out, and in */
};

/* A put, or as much of one as fits a message of the plugin's. */
struct weft_plugin_part {
    uint64_t key, at;
    uint32_t bytes, tag, flags;
    struct weft_plugin_region *region; /* this and `data` are our own end of the part */
    char *data;
    void *request;
};

/* What the two ends send each other on the main connection. */
struct weft_plugin_hello {
    _Alignas(16) unsigned char handles[2][WEFT_PLUGIN_HANDLE_BYTES];
    unsigned char token[WEFT_PLUGIN_TOKEN_BYTES]; /* must be the first message on each channel in */
    unsigned char max_bytes[4];
};

struct weft_plugin_link {
    struct weft_plugin_carrier *carrier;
    TAILQ_ENTRY(weft_plugin_link) entry;
    int peer, socket; /* the socket is -1 once the link has ended */
    struct weft_net_peer_range range;
    struct weft_plugin_hello own, peers;
    size_t hello_bytes; /* bytes received so far of the peer's hello */
    uint32_t max_bytes;

    struct weft_plugin_channel {
        void *listener, *comm;
        struct weft_plugin_mr messages_mr;
        void *token_request;
        bool is_verified;
    } channels[WEFT_PLUGIN_CHANNELS];
    /* Pages of their own, which hold the header channels' messages: first those out, then in. */
    unsigned char (*messages)[WEFT_PLUGIN_HEADER_DEPTH][WEFT_PLUGIN_MESSAGE_BYTES];
    struct {
        void *requests[WEFT_PLUGIN_HEADER_DEPTH];
        uint32_t posted, done;
    } headers_out, headers_in;

    struct weft_put_queue puts; /* not yet cut into parts */
    uint32_t cut_bytes;         /* bytes of the oldest put that are already in parts */
    /* Each counter is how many parts have reached that stage, modulo 2^32. Stages are in order. */
    struct {
        struct weft_plugin_part parts[WEFT_PLUGIN_WINDOW];
        uint32_t cut, announced, posted, sent, delivered;
        uint32_t acknowledged;
        unsigned in_flight;
    } out;
    struct {
        struct weft_plugin_part parts[WEFT_PLUGIN_WINDOW];
        uint32_t announced, posted, received, flushed, reported, acknowledged;
        unsigned in_flight;
        bool owes_acknowledgement;
    } in;

    bool is_connected, has_hung_up;
    unsigned connect_ticks;
    int64_t next_tick;
    int64_t deadline; /* 0, or after a hang-up or a fault, when the link ends at the latest */
    char fault[WEFT_PLUGIN_CAUSE_BYTES + 80]; /* the first error; it stops all polling */
    bool has_failed;                          /* no new link would cure the fault */
    /* A new link may cure it, and is yet to be requested. */
    bool wants_renewal;
};

struct weft_plugin_carrier {
    struct weft_plugin_choice choice;
    bool has_own_context;
    int rank, nranks, timeout_s;
    char name[64];
    struct weft_net_callbacks callbacks;

    pthread_mutex_t lock;
    atomic_int waiters; /* other threads that want the lock */
    LIST_HEAD(, weft_plugin_region) regions;
    struct weft_plugin_region *inbox, *outbox;
    size_t pool_bytes;
    uint64_t last_key;

    struct weft_plugin_link **links; /* by rank; NULL unless attached */
    TAILQ_HEAD(weft_plugin_links, weft_plugin_link) polled, retired;
    int retired_count;

    int epoll, timer;
    int64_t next_epoll, last_move;
    bool moved, has_new_work;
};

/* link.c. The first four take the lock themselves, and the others need it held. */
void weft_plugin_link_attach(void *opened, int peer, int socket);
void weft_plugin_link_detach(void *opened, int peer);
void weft_plugin_link_read_socket(struct weft_plugin_link *link);
void weft_plugin_link_serve(struct weft_plugin_link *link, int64_t now);

/* Has the link end as FAILED, unless it has a fault already. Returns false. */
bool weft_plugin_link_fail(struct weft_plugin_link *link, const char *reason);

/* Returns whether `result` is success. If not, the link stops, and asks to be renewed. */
bool weft_plugin_link_check(struct weft_plugin_link *link, const char *call, int result);

/* Whether `*request` has completed, which makes it NULL. */
bool weft_plugin_link_test(struct weft_plugin_link *link, void **request, int *bytes);

/* Afterwards the plugin touches none of the link's memory but `messages`. */
void weft_plugin_link_close_payloads(struct weft_plugin_link *link);

/* Closes the rest of a link that has ended and is on no list. */
void weft_plugin_link_free(struct weft_plugin_link *link);

/* datapath.c. Only the last is called without the lock. */
void weft_plugin_datapath_complete(struct weft_plugin_link *link);
void weft_plugin_datapath_send(struct weft_plugin_link *link);
bool weft_plugin_datapath_report(struct weft_plugin_link *link);

/* regions.c. These two are the carrier's operations, and take the lock themselves. */
struct weft_net_region *weft_plugin_register(void *opened, const struct weft_net_memory *memory);
void weft_plugin_deregister(void *opened, struct weft_net_region *region);

/* Lists the memory with the key 0, and registers nothing. NULL, with errno set, if it cannot. */
struct weft_plugin_region *weft_plugin_region_add(struct weft_plugin_carrier *carrier,
                                                  const struct weft_net_memory *memory);
void weft_plugin_region_free(struct weft_plugin_region *region);

/* Registers the region with a payload channel, if it is not yet. NULL if that fails the link. */
const struct weft_plugin_mr *weft_plugin_region_mr(struct weft_plugin_region *region,
                                                   struct weft_plugin_link *link,
                                                   enum weft_plugin_channel_id channel);
void weft_plugin_region_leave(struct weft_plugin_region *region, struct weft_plugin_link *link);

#endif
