#include "bootstrap/node.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/socket.h>

/* A child may pass on the frames of many ranks. After this many, other children have their turn. */
#define FRAMES_PER_TURN 64

/* A RESULT is queued in pieces of this size, so that no child needs a copy of all of it. */
#define PIECE_BYTES (64 * WEFT_KIB)

/* After a failure, ranks that have yet to join can learn the reason from the root for this long. */
#define LINGER_NS (60 * WEFT_NS_PER_S)

/*
 * A rank in the root's process may exit once it hears of a failure, and take the root with it. So
 * it is not told for this long, if other ranks have yet to join.
 */
#define WITHHOLD_NS WEFT_NS_PER_S

static bool is_root(const struct weft_node *node)
{
    return node->owner == WEFT_NO_RANK;
}

static void fail_for_memory(struct weft_node *node)
{
    if (is_root(node))
        weft_wire_fail(&node->failure, WEFT_WIRE_FAULT_PEER,
                       "a process that ranks meet through is out of memory");
    else
        weft_wire_blame(&node->failure, node->owner, "it is out of memory");
}

/* Bounds a RESULT, and also what the ranks below can send before they have to wait for one. */
static size_t allgather_limit(const struct weft_node *node)
{
    return (size_t)node->nranks * WEFT_WIRE_MESSAGE_MAX;
}

struct weft_node *weft_node_make(int owner, int nranks)
{
    struct weft_node *node = malloc(sizeof *node);

    if (node)
        *node = (struct weft_node){.owner = owner, .nranks = nranks, .parent.conn.fd = -1};
    return node;
}

static void close_child(struct weft_node_conn *child)
{
    weft_conn_close(&child->conn, true);
    LIST_REMOVE(child, link);
    free(child);
}

void weft_node_free(struct weft_node *node)
{
    for (struct weft_node_conn *child = LIST_FIRST(&node->children), *next; child; child = next) {
        next = LIST_NEXT(child, link);
        close_child(child);
    }
    /* Closes cleanly, since a reset could lose the last frames to the parent. */
    weft_uplink_close(&node->parent);
    weft_root_free(&node->root);
    free(node->result);
    free(node);
}

/* Takes over `result`. Every rank has sent a new record, so each has read the previous result. */
static void publish(struct weft_node *node, struct weft_frame *result)
{
    free(node->result);
    node->result = result;
    for (struct weft_node_conn *at = LIST_FIRST(&node->children); at; at = LIST_NEXT(at, link)) {
        at->owed_result = at->in_tree;
        at->results += at->in_tree;
        at->result_at = 0;
    }
}

/* A child that still has other data to be sent does not get this MISSING. */
static void report_missing(struct weft_node *node, const void *text, size_t bytes)
{
    for (struct weft_node_conn *at = LIST_FIRST(&node->children); at; at = LIST_NEXT(at, link))
        if (!node->failure.fault && at->in_tree && !at->is_cut && !at->owed_result &&
            at->conn.queued == 0 &&
            weft_conn_queue(&at->conn, WEFT_WIRE_MISSING, text, bytes, NULL, 0))
            weft_conn_flush(&at->conn);
}

/* If `join` must be refused, gives the reason in `refusal`. The node then carries on without it. */
static void check_join(struct weft_node *node, const struct weft_wire_join *join,
                       struct weft_wire_failure *refusal)
{
    char reason[3 * WEFT_JOB_NAME_BYTES];

    if (!weft_job_admits(&node->job, &join->job, reason, sizeof reason)) {
        weft_wire_fail(
            refusal, WEFT_WIRE_FAULT_USAGE,
            "two jobs use one NCCL_COMM_ID, so a caller was refused as rank %u: %s; give "
            "each job its own port, or if they are one job, give all ranks the same "
            "WEFT_JOB",
            weft_get32(join->rank), reason);
        if (!node->has_refused)
            weft_log_warning(0, "%s", refusal->text);
        node->has_refused = true;
    } else if (weft_get32(join->resume.results) > 0) {
        *refusal = node->failure;
        weft_wire_lose(refusal, (int)weft_get32(join->rank));
    } else if (node->result) {
        weft_wire_fail(refusal, WEFT_WIRE_FAULT_USAGE,
                       "the unique ID was already used: all its ranks have joined; give each rank "
                       "its own number, and each communicator a new ID");
    }
}

static void send_placement(struct weft_node_conn *child)
{
    if (!weft_conn_queue(&child->conn, WEFT_WIRE_RESULT, &child->placement, sizeof child->placement,
                         NULL, 0))
        fail_for_memory(child->node);
    weft_conn_flush(&child->conn);
}

/* The child that sent `join` on an earlier connection, or NULL. */
static struct weft_node_conn *find_earlier(struct weft_node *node,
                                           const struct weft_wire_join *join)
{
    for (struct weft_node_conn *at = LIST_FIRST(&node->children); at; at = LIST_NEXT(at, link))
        if (at->rank == (int)weft_get32(join->rank) &&
            weft_secret_matches(at->token, join->resume.token, sizeof at->token))
            return at;
    return NULL;
}

/* Moves the state of `earlier` to its new connection, and sends again what the child has missed. */
static void resume(struct weft_node_conn *child, struct weft_node_conn *earlier, uint32_t results)
{
    child->rank = earlier->rank;
    child->same_process = earlier->same_process;
    child->in_tree = earlier->in_tree;
    child->left = earlier->left;
    child->placement = earlier->placement;
    child->results = earlier->results;
    child->frames_taken = earlier->frames_taken;
    child->owed_result = child->results > 1 && results < child->results;
    close_child(earlier);
    if (results == 0 && child->results > 0)
        send_placement(child);
}

static bool take_join(struct weft_node_conn *child, const struct weft_frame *frame)
{
    const struct weft_wire_join *join = (const struct weft_wire_join *)frame->body;
    struct weft_node *node = child->node;
    struct weft_wire_failure refusal = {0};

    if (frame->kind != WEFT_WIRE_JOIN || frame->bytes != sizeof *join || child->conn.queued > 0 ||
        weft_get32(join->rank) >= weft_get32(join->nranks) ||
        weft_get32(join->nranks) > WEFT_WIRE_RANKS_MAX)
        return false;
    struct weft_node_conn *earlier = find_earlier(node, join);

    memcpy(child->token, join->resume.token, sizeof child->token);
    child->probe.port = weft_get16(join->resume.beacon_port);
    child->probe.is_behind_nat =
        memcmp(&join->resume.source, &child->probe.address, sizeof child->probe.address) != 0;
    child->serial = weft_get32(join->resume.frames_before);
    if (earlier) {
        resume(child, earlier, weft_get32(join->resume.results));
        return true;
    }
    check_join(node, join, &refusal);
    if (refusal.fault)
        return weft_wire_queue_failure(&child->conn, &refusal) && weft_conn_flush(&child->conn);
    child->rank = (int)weft_get32(join->rank);
    child->same_process = join->same_process != 0;
    child->placement.instance = node->id;
    if (is_root(node))
        weft_root_join(&node->root, join, &child->placement, &node->failure);
    if (node->failure.fault)
        return true;
    child->in_tree = !child->placement.redirected;
    child->results = 1;
    send_placement(child);
    return true;
}

/* Takes a RECORD or LEAVE from below. False if it breaks the protocol. */
static bool pass_up(struct weft_node *node, const struct weft_frame *frame)
{
    struct weft_frame *result = NULL;

    if (is_root(node)) {
        bool valid = weft_root_take(&node->root, frame, &result, &node->failure);

        if (result)
            publish(node, result);
        return valid;
    }
    if (node->parent.kept.queued > allgather_limit(node))
        return false;
    if (!weft_uplink_queue(&node->parent, frame->kind, weft_get32(frame->body),
                           frame->body + WEFT_WIRE_TAG_BYTES, frame->bytes - WEFT_WIRE_TAG_BYTES))
        fail_for_memory(node);
    return true;
}

/* False if the frame breaks the protocol. */
static bool take_from_child(struct weft_node_conn *child, const struct weft_frame *frame)
{
    struct weft_node *node = child->node;

    if (child->rank == WEFT_NO_RANK)
        return take_join(child, frame);
    if (++child->serial <= child->frames_taken)
        return true;
    child->frames_taken = child->serial;
    if (weft_wire_read_failure(&node->failure, frame))
        return true;
    if ((frame->kind != WEFT_WIRE_RECORD && frame->kind != WEFT_WIRE_LEAVE) ||
        frame->bytes < WEFT_WIRE_TAG_BYTES)
        return false;
    child->left |=
        frame->kind == WEFT_WIRE_LEAVE && weft_get32(frame->body) == (uint32_t)child->rank;
    if (!child->in_tree)
        return child->left;
    return node->failure.fault || pass_up(node, frame);
}

static void lose_child(struct weft_node_conn *child)
{
    if (child->rank != WEFT_NO_RANK && !child->left)
        weft_wire_lose(&child->node->failure, child->rank);
    close_child(child);
}

/* Keeps the child's place for as long as its beacon answers. May free the child. */
static void cut_child(struct weft_node_conn *child)
{
    child->is_cut = true;
    if (child->rank == WEFT_NO_RANK || child->left ||
        !weft_beacon_probe_start(&child->probe, &child->conn))
        lose_child(child);
}

static void serve_child(struct weft_loop_handler *handler)
{
    struct weft_node_conn *child = (struct weft_node_conn *)handler;
    struct weft_node *node = child->node;
    bool open = true;

    if (child->is_cut) {
        if (!weft_beacon_probe_serve(&child->probe, &child->conn))
            lose_child(child);
        return;
    }
    weft_conn_flush(&child->conn);
    for (int i = 0; open && i < FRAMES_PER_TURN; i++) {
        struct weft_frame *frame = weft_conn_read(&child->conn, WEFT_WIRE_BODY_MAX);

        if (!frame && errno == EAGAIN)
            return;
        if (!frame && weft_wire_was_cut(child->conn.fd, errno)) {
            cut_child(child);
            return;
        }
        /* Reports our own lack of memory, or the ranks would blame this child or wait for it. */
        if (!frame && errno == ENOMEM && (child->in_tree || !node->result))
            fail_for_memory(node);
        open = frame && take_from_child(child, frame);
        free(frame);
    }
    if (!open)
        lose_child(child);
}

bool weft_node_add_child(struct weft_node *node, struct weft_loop *loop, int fd)
{
    struct weft_node_conn *child = malloc(sizeof *child);

    if (!child)
        return false;
    *child = (struct weft_node_conn){
        .conn = {.handler = {serve_child}, .fd = fd}, .node = node, .rank = WEFT_NO_RANK};
    LIST_INSERT_HEAD(&node->children, child, link);
    weft_tcp_is_remote(fd, &child->probe.address);
    weft_wire_start_watch(fd, &child->silence);
    if (!weft_conn_watch(&child->conn, loop) ||
        !weft_conn_queue(&child->conn, WEFT_WIRE_WELCOME, NULL, 0, NULL, 0) ||
        !weft_conn_flush(&child->conn))
        close_child(child);
    return true;
}

static void serve_parent(struct weft_loop_handler *handler)
{
    struct weft_node *node =
        (struct weft_node *)((char *)handler - offsetof(struct weft_node, parent.conn.handler));
    struct weft_frame *frame = weft_uplink_read(&node->parent, allgather_limit(node));

    if (!frame && errno == EAGAIN)
        return;
    if (!frame && errno == ENOMEM)
        fail_for_memory(node);
    if (frame && frame->kind == WEFT_WIRE_RESULT) {
        if (!node->failure.fault) {
            publish(node, frame);
            return;
        }
    } else if (frame && weft_wire_is_missing(frame)) {
        report_missing(node, frame->body, frame->bytes);
    } else if (!frame || !weft_wire_read_failure(&node->failure, frame)) {
        weft_uplink_disconnect(&node->parent);
        node->has_parent = false;
        weft_wire_lose(&node->failure, node->parent.rank);
    }
    free(frame);
}

void weft_node_attach(struct weft_node *node, struct weft_loop *loop,
                      const struct weft_uplink *parent)
{
    weft_uplink_move(&node->parent, parent);
    node->has_parent = true;
    node->parent.conn.handler.serve = serve_parent;
    if (!weft_conn_watch(&node->parent.conn, loop))
        fail_for_memory(node);
}

/* Whether a rank that the root redirected has sent a record, which only its new parent can pass. */
static bool has_moved_on(const struct weft_node_conn *child)
{
    const struct weft_node *node = child->node;

    return !child->in_tree && child->results > 0 &&
           (node->result || (node->root.gathered && !node->root.missing[child->rank]));
}

/* May free the child. One that has moved on does not come back to repeat its LEAVE. */
static void tick_child(struct weft_node_conn *child)
{
    if (!child->is_cut) {
        if (weft_wire_count_silence(child->conn.fd, &child->silence) >= WEFT_WIRE_STALL_TICKS)
            cut_child(child);
    } else if (has_moved_on(child)) {
        close_child(child);
    } else if (!weft_beacon_probe_tick(&child->probe, &child->conn)) {
        lose_child(child);
    }
}

int64_t weft_node_tend(struct weft_node *node, int64_t now)
{
    bool is_tick = now >= node->next_tick;

    if (is_tick)
        node->next_tick = now + WEFT_TCP_TICK_NS;
    for (struct weft_node_conn *at = LIST_FIRST(&node->children), *next; is_tick && at; at = next) {
        next = LIST_NEXT(at, link);
        tick_child(at);
    }
    if (node->has_parent && (node->parent.redial || now >= node->parent.next_tick))
        serve_parent(&node->parent.conn.handler);
    if (node->parent.redial)
        return now + WEFT_UPLINK_REDIAL_MS * WEFT_NS_PER_MS;
    return LIST_EMPTY(&node->children) ? INT64_MAX : node->next_tick;
}

static void queue_result_piece(struct weft_node_conn *child)
{
    const struct weft_frame *result = child->node->result;
    size_t header = child->result_at ? 0 : WEFT_WIRE_HEADER_BYTES;
    size_t bytes = weft_min(result->bytes - child->result_at, PIECE_BYTES);
    unsigned char *piece = weft_conn_reserve(&child->conn, header + bytes);

    child->owed_result = piece && child->result_at + bytes < result->bytes;
    if (!piece) {
        fail_for_memory(child->node);
        if (!header) /* no FAILURE can follow half a frame */
            shutdown(child->conn.fd, SHUT_RDWR);
        return;
    }
    if (header)
        weft_wire_put_header(piece, WEFT_WIRE_RESULT, result->bytes);
    memcpy(piece + header, result->body + child->result_at, bytes);
    child->result_at += bytes;
}

/*
 * Sends the result, and then the failure. True once nothing is left. A send error is left for the
 * next read to find, as the other end may have sent a FAILURE before it closed.
 */
static bool flush_conn(struct weft_node_conn *to)
{
    const struct weft_wire_failure *failure = &to->node->failure;

    if (to->is_cut)
        return !to->owed_result || failure->fault;
    weft_conn_flush(&to->conn);
    while (to->owed_result && to->conn.queued == 0) {
        queue_result_piece(to);
        weft_conn_flush(&to->conn);
    }
    if (failure->fault && !to->owed_result && !to->sent_failure) {
        to->sent_failure = true;
        if (!weft_wire_queue_failure(&to->conn, failure))
            shutdown(to->conn.fd, SHUT_RDWR);
        weft_conn_flush(&to->conn);
    }
    return to->conn.queued == 0;
}

static bool flush_parent(struct weft_node *node)
{
    struct weft_uplink *parent = &node->parent;

    if (node->failure.fault && !node->sent_failure_up) {
        node->sent_failure_up = true;
        if (!weft_uplink_queue_failure(parent, &node->failure))
            shutdown(parent->conn.fd, SHUT_RDWR);
    }
    weft_conn_flush(&parent->conn);
    return parent->conn.queued == 0;
}

static bool flush_children(struct weft_node *node, bool same_process)
{
    bool done = true;

    for (struct weft_node_conn *at = LIST_FIRST(&node->children); at; at = LIST_NEXT(at, link))
        if (at->rank != WEFT_NO_RANK && at->same_process == same_process)
            done &= flush_conn(at);
    return done;
}

/* Whether a root failed less than `patience` ago, while some ranks had yet to join. */
static bool awaits_latecomers(const struct weft_node *node, int64_t patience)
{
    return is_root(node) && node->failure.fault && !node->retired &&
           (node->root.nranks == 0 || node->root.joins < node->root.nranks) &&
           weft_now_ns() - node->failure.at < patience;
}

/* Ranks of this process are served last, since the process may exit as soon as they have been. */
void weft_node_flush(struct weft_node *node)
{
    char missing[WEFT_RANK_RANGES_BYTES];
    bool others_served = flush_children(node, false);

    if (node->has_parent)
        others_served &= flush_parent(node);
    if (!node->failure.fault && weft_root_take_report(&node->root, missing))
        report_missing(node, missing, strlen(missing));
    if (others_served && !awaits_latecomers(node, WITHHOLD_NS))
        flush_children(node, true);
}

bool weft_node_expects_ranks(const struct weft_node *node)
{
    if (!is_root(node))
        return !node->retired;
    return node->failure.fault ? awaits_latecomers(node, LINGER_NS) : !node->result;
}

bool weft_node_is_done(const struct weft_node *node)
{
    return LIST_EMPTY(&node->children) && !weft_node_expects_ranks(node) &&
           (node->parent.conn.fd < 0 || node->parent.conn.queued == 0);
}
