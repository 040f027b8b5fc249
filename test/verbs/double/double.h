/* What the parts of the double share. Each object starts with the one that the caller sees. */
#ifndef VERBS_DOUBLE_H
#define VERBS_DOUBLE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The header hides these functions behind macros of the same names. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum {
    MAX_PORTS = 4,
    MAX_GIDS = 16,
    MAX_PKEYS = 8,
    MAX_SGES = 4,
    MAX_INLINE = 1024,
    MAX_READS = 16,
    MAX_EVENTS = 64,
    QP_INDEX_BITS = 12, /* the rest of a queue pair's 24-bit number names its adapter's socket */
    PIECE_BYTES = 64 << 10,
};

struct gid {
    enum { GID_HOLE, GID_UNREADABLE, GID_PRESENT } presence;
    enum ibv_gid_type type;
    union ibv_gid value;
};

struct port {
    bool ethernet;
    uint64_t active, mtu, max_msg_sz, lid, subnet, grh_required, gbps, rail;
    uint16_t pkeys[MAX_PKEYS];
    struct gid gids[MAX_GIDS];
};

struct device {
    struct ibv_device verbs;
    uint64_t serial; /* differs between devices and processes */
    uint64_t max_inline, max_qp_wr, max_cqe, memlock, dmabuf, gpu, open_errno, modify_timeouts,
        jitter, cut_after, event_after, down_after, down_ms, silent, ece, efa;
    uint64_t guid; /* differs between descriptions too */
    int event;     /* or -1 */
    int nports;
    struct port ports[MAX_PORTS];
};

struct region {
    struct ibv_mr verbs;
    struct region *next;
    char *bytes;
    uint64_t iova;
    unsigned access;
    bool mapped, on_gpu;
};

struct completion {
    struct ibv_wc wc;
    struct pair *pair;
    bool of_send;
    uint64_t frees; /* polling it frees the slots of its queue up to this count */
};

struct cq {
    struct ibv_cq verbs;
    struct cq *next;
    struct completion *entries;
    int first, count;
    enum { UNARMED, ARMED_FOR_SOLICITED, ARMED } armed;
    unsigned unread, unacknowledged;
};

struct request {
    uint64_t id;
    struct ibv_sge sges[MAX_SGES];
    int nsges;
    uint32_t bytes;
    /* The rest is for sends. */
    enum ibv_wr_opcode opcode;
    unsigned flags;
    uint32_t immediate, rkey;
    uint64_t remote_address;
    int64_t not_before;
    bool lost;
    char *inlined;
};

struct queue {
    struct request *slots;
    uint32_t size;
    uint64_t posted, finished, freed;
};

struct pair {
    struct ibv_qp verbs;
    struct pair *next;
    struct ibv_qp_init_attr made_with;
    struct ibv_qp_attr attr;
    struct queue sends, receives;
    int socket;     /* to the peer's adapter, or -1 */
    uint32_t moved; /* bytes of the oldest unfinished send */
    bool awaits_reply;
    uint32_t ece; /* the options in force */
};

struct adapter {
    struct ibv_context verbs; /* its mutex guards everything that belongs to the adapter */
    struct device device;
    struct region *regions;
    struct cq *cqs;
    struct pair *pairs;
    int domains, channels;
    uint32_t last_key, last_index;
    uint64_t locked, requests, written, plain_writes, reads;
    int64_t down_until;     /* 0 unless the ports are down */
    unsigned seed, opening; /* `opening` counts the devices that the process had opened before */
    struct ibv_async_event events[MAX_EVENTS];
    unsigned events_raised, events_read, events_acknowledged;
    struct wire *wire;
    struct gpu *gpu; /* NULL until GPU memory is registered */
};

/* One piece of a request. Its queue pair sends nothing more until the reply has come. */
struct packet {
    uint32_t from, to, psn;
    bool ethernet;
    uint64_t rail;
    struct gid source;
    struct ibv_ah_attr path;
    enum ibv_mtu mtu;
    uint16_t pkey;
    enum ibv_wr_opcode opcode;
    bool solicited;
    uint32_t immediate, rkey, total, offset, bytes;
    uint64_t address;
    enum ibv_wc_status status; /* in the reply */
    char payload[PIECE_BYTES];
};

/* device.c */
void double_require(bool holds, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *double_allocate(size_t count, size_t bytes);
void *double_refuse(int error);
struct adapter *double_lock(struct ibv_context *context);
void double_unlock(struct adapter *adapter);
const struct port *double_port(const struct adapter *adapter, unsigned number);
enum ibv_mtu double_mtu(const struct port *port);
void double_raise(struct adapter *adapter, struct ibv_async_event event);

/* Takes all ports down until that time, or with 0 brings them up. */
void double_set_down(struct adapter *adapter, int64_t until);

/* settings.c */
void double_describe(struct device *device, int index, char *description);

/* memory.c: these two give NULL and false if a key does not allow the access. */
char *double_reach(const struct pair *pair, uint32_t key, bool remote, uint64_t address,
                   uint64_t bytes, unsigned access);
bool double_copy(const struct pair *pair, const struct request *request, struct packet *packet,
                 bool to_memory);

/* gpu.c. Whether the range is GPU memory that the adapter can reach. Call without its lock. */
bool double_gpu_admit(struct adapter *adapter, const char *bytes, size_t length);
/* Copies up to PIECE_BYTES between a packet and a region, which may be on a GPU. */
void double_move(const struct adapter *adapter, char *to, const char *from, size_t bytes);
void double_gpu_close(struct gpu *gpu);

/* completion.c */
void double_complete(struct ibv_cq *cq, const struct completion *completion, bool solicited);
void double_forget(struct ibv_cq *cq, const struct pair *pair);
int double_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc);
int double_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* pair.c */
struct pair *double_find_pair(const struct adapter *adapter, uint32_t number);

/* queue.c */
int double_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int double_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
struct request *double_oldest(const struct queue *queue);
void double_finish_send(struct pair *pair, enum ibv_wc_status status);
void double_finish_receive(struct pair *pair, struct ibv_wc wc, bool solicited);
void double_break(struct pair *pair);

/* protocol.c */
enum ibv_wc_status double_compose(const struct pair *pair, struct packet *packet);
enum ibv_wc_status double_respond(struct adapter *adapter, struct packet *packet);
void double_take_reply(struct pair *pair, struct packet *packet);

/* wire.c */
int64_t double_now(void);
bool double_plug(struct adapter *adapter);
void double_unplug(struct adapter *adapter);
uint32_t double_wire_number(const struct adapter *adapter);
void double_ring(struct adapter *adapter);
void double_hang_up(struct pair *pair);

#endif
