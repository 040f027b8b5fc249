/*
 * The bootstrap's protocol. Its connections form a tree of *nodes*. The *root* node is in the
 * process that made the ID. Each *inner* node belongs to one rank, and has an ID of its own.
 *
 *     rank                                      node
 *     weft_id_handshake()                  ->   closes in silence unless it serves that ID
 *                                          <-   WELCOME
 *     JOIN: struct weft_wire_join          ->
 *                                          <-   RESULT: struct weft_wire_placement
 *     RECORD: its rank, its bytes          ->
 *                                          <-   RESULT: every rank's bytes
 *     ... any number of all-gathers ...
 *     LEAVE: its rank                      ->
 *
 * Every rank joins the root first. The root keeps a few, and redirects each of the rest to the node
 * of a rank that came earlier. A redirected rank joins that node before it leaves the root, so that
 * its death never goes unseen. Inner nodes pass each RECORD and LEAVE up, and each RESULT down.
 * FAILURE, with a fault and a text, goes both ways at any time. MISSING goes down while an
 * all-gather is slow, with a text that lists the ranks whose records have not come.
 *
 * A connection that is closed cleanly before its LEAVE means a death. One that is reset or falls
 * silent is *cut*, and the lower end dials again. It repeats its JOIN, and every frame that it has
 * sent since the last RESULT. The node drops those that it has had, and sends again the RESULT or
 * FAILURE that was lost. A process that dies with bytes unread resets too. So each child listens at
 * a port where it accepts nothing, its *beacon*, and a refusal there tells the node of its death.
 */
#ifndef WEFT_BOOTSTRAP_WIRE_H
#define WEFT_BOOTSTRAP_WIRE_H

#include "base/rank_ranges.h"
#include "bootstrap/job_admission.h"
#include "io/framed_conn.h"
#include "io/tcp.h"
#include "weft/log.h"

enum weft_wire_kind {
    WEFT_WIRE_WELCOME = 1,
    WEFT_WIRE_JOIN = 2,
    WEFT_WIRE_RECORD = 3,
    WEFT_WIRE_LEAVE = 4,
    WEFT_WIRE_RESULT = 5,
    WEFT_WIRE_FAILURE = 6,
    WEFT_WIRE_MISSING = 7,
};

/* The cause of a FAILURE. With ROOT, the root has gone, and each rank writes its own text. */
enum weft_wire_fault {
    WEFT_WIRE_FAULT_PEER = 1,
    WEFT_WIRE_FAULT_USAGE = 2,
    WEFT_WIRE_FAULT_ROOT = 3,
    WEFT_WIRE_FAULT_TIMEOUT = 4,
};

#define WEFT_KEY_MISMATCH_MARK '?' /* replaces the handshake's first byte */
#define WEFT_KEY_MISMATCH_ADVICE                                                                   \
    "give every process the same key, by ncclSetEncryption or WEFT_KEY_FILE"

/* The most children that a node has, apart from the ranks of its own process. */
#define WEFT_WIRE_FAN_OUT 16

#define WEFT_WIRE_TOKEN_BYTES 8

/* What lets a node go on with a child on a new connection. */
struct weft_wire_resume {
    unsigned char
        token[WEFT_WIRE_TOKEN_BYTES]; /* random, and the same on all the child's connections */
    struct weft_address source;       /* of the connection, before any translation on its way */
    unsigned char beacon_port[2];     /* at `source`, or 0 */
    unsigned char results[4];         /* how many RESULTs the child has read, with its placement */
    unsigned char frames_before[4];   /* how many of its frames, but for JOINs, precede the next */
};

struct weft_wire_join {
    unsigned char rank[4];
    unsigned char nranks[4];
    unsigned char same_process; /* the rank is in the process of the node that it joins */
    struct weft_id own_node;    /* the rank's inner node, if the root could need it */
    struct weft_job job;        /* unnamed, unless the rank joins the root of a static ID */
    struct weft_wire_resume resume;
};

struct weft_wire_placement {
    unsigned char redirected; /* to `parent_node`, which belongs to rank `parent` */
    unsigned char is_parent;  /* later ranks may be redirected to this rank's node */
    unsigned char parent[4];
    struct weft_id parent_node;
    struct weft_id instance; /* the same on all ranks of this init, and unlike any other init's */
};

_Static_assert(_Alignof(struct weft_wire_join) == 1 && _Alignof(struct weft_wire_placement) == 1,
               "they are sent as they are, so they have no padding");

#define WEFT_BOOTSTRAP_RECORD_MAX 1024
#define WEFT_WIRE_TAG_BYTES 4 /* the rank or fault that starts a RECORD, LEAVE or FAILURE */

/* The largest body, and the largest whole frame, of every kind but RESULT. */
#define WEFT_WIRE_BODY_MAX (WEFT_WIRE_TAG_BYTES + WEFT_BOOTSTRAP_RECORD_MAX)
#define WEFT_WIRE_MESSAGE_MAX (WEFT_WIRE_HEADER_BYTES + WEFT_WIRE_BODY_MAX)

/* Keeps the length of a RESULT within 32 bits. */
#define WEFT_WIRE_RANKS_MAX (1 << 20)

/* Starts as zeros, and keeps the first failure that it is given. */
struct weft_wire_failure {
    uint32_t fault; /* enum weft_wire_fault, or 0 for none */
    int64_t at;     /* when this process learnt of it */
    char text[WEFT_BOOTSTRAP_RECORD_MAX];
};

void weft_wire_fail(struct weft_wire_failure *failure, uint32_t fault, const char *format, ...)
    WEFT_PRINTF(3);

/* Records that `rank` gave up for `reason`. */
void weft_wire_blame(struct weft_wire_failure *failure, int rank, const char *reason);

/* Records that the connection to `rank`, or with WEFT_NO_RANK to the root, has broken. */
void weft_wire_lose(struct weft_wire_failure *failure, int rank);

/* Records the failure that `frame` carries. False if it is not a valid FAILURE. */
bool weft_wire_read_failure(struct weft_wire_failure *failure, const struct weft_frame *frame);

/* Both are as weft_conn_queue(). */
bool weft_wire_queue_tagged(struct weft_conn *conn, enum weft_wire_kind kind, uint32_t tag,
                            const void *rest, size_t bytes);
bool weft_wire_queue_failure(struct weft_conn *conn, const struct weft_wire_failure *failure);

/* Both ends send a keepalive each second, and take this many ticks of silence for a cut. */
#define WEFT_WIRE_STALL_TICKS 12

void weft_wire_start_watch(int fd, struct weft_tcp_watch *silence);

/* Call it every WEFT_TCP_TICK_NS. Returns for how many calls no packet has come. */
unsigned weft_wire_count_silence(int fd, struct weft_tcp_watch *silence);

/* Whether a read that failed with `error` shows a cut, and not a clean close or a bad frame. */
bool weft_wire_was_cut(int fd, int error);

static inline bool weft_wire_is_missing(const struct weft_frame *frame)
{
    return frame->kind == WEFT_WIRE_MISSING && frame->bytes < WEFT_RANK_RANGES_BYTES;
}

#endif
