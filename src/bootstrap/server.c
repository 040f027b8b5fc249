#include "bootstrap/server.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/fork.h"
#include "base/sizes.h"
#include "base/wire_version.h"
#include "bootstrap/id.h"
#include "bootstrap/key_mismatch.h"
#include "bootstrap/node.h"

#include <errno.h>
#include <stdlib.h>

/*
 * Thousands of ranks may connect at once, and be slow to send their handshakes. Those beyond the
 * acceptor's limit wait in the backlog, unless a connection has been pending for GRACE_NS.
 */
#define EXPECTED_RANKS 192
#define GRACE_NS WEFT_NS_PER_S

/*
 * A listener of roots stops accepting while this many of its connections are not in a tree, as
 * those of redirected ranks are not. That bounds the root's descriptors. Inner nodes have other
 * listeners, which go on accepting, so that redirected ranks get there and leave the root.
 */
#define TRANSIENT_MAX 128
enum listener_group { ROOTS, INNER_NODES };

/* How often the thread wakes while a node waits for some time to pass. */
#define TICK_NS (20 * WEFT_NS_PER_MS)

static struct weft_loop *loop;

/* A node is `unused` until its ID is first looked up, so that many unused IDs cost no time. */
static LIST_HEAD(node_list, weft_node) unused, active;

static void remove_node(struct weft_node *node)
{
    LIST_REMOVE(node, link);
    weft_loop_unlisten(node->listener);
    weft_node_free(node);
}

static void activate(struct weft_node *node)
{
    LIST_REMOVE(node, link);
    LIST_INSERT_HEAD(&active, node, link);
}

static void activate_all(void)
{
    while (!LIST_EMPTY(&unused))
        activate(LIST_FIRST(&unused));
}

/* A fork's child has no loop thread, and its copies of our descriptors are closed already. */
static void forget_in_child(void)
{
    activate_all();
    for (struct weft_node *node = LIST_FIRST(&active), *next; node; node = next) {
        next = LIST_NEXT(node, link);
        remove_node(node);
    }
    if (loop)
        weft_loop_free(loop);
    loop = NULL;
}

WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_BOOTSTRAP, forget_in_child())

static bool has_static_id(const struct weft_node *node, const unsigned char *id)
{
    return weft_id_is_static(&node->static_id) && weft_id_matches(&node->static_id, id);
}

typedef struct weft_id id_part(const struct weft_id *id);

/*
 * `name` is what `part` leaves of an ID, or a whole one if that is NULL. A retired node still
 * answers a handshake while it has children, since their connections may have been cut.
 */
static struct weft_node *search(struct node_list *list, const unsigned char *name, id_part *part)
{
    for (struct weft_node *node = LIST_FIRST(list); node; node = LIST_NEXT(node, link)) {
        struct weft_id own = part ? part(&node->id) : node->id;
        bool answers =
            !node->retired || (part == weft_id_handshake && !LIST_EMPTY(&node->children));

        if (has_static_id(node, name) ? weft_node_expects_ranks(node)
                                      : weft_id_matches(&own, name) && answers)
            return node;
    }
    return NULL;
}

static struct weft_node *find_node(const unsigned char *name, id_part *part)
{
    struct weft_node *node = search(&active, name, part);

    if (!node && (node = search(&unused, name, part)))
        activate(node);
    return node;
}

static void pause_if_crowded(struct weft_loop_listener *listener)
{
    size_t transient = 0;

    if (listener->group != ROOTS)
        return;
    for (struct weft_node *node = LIST_FIRST(&active); node; node = LIST_NEXT(node, link))
        for (struct weft_node_conn *at = LIST_FIRST(&node->children); at; at = LIST_NEXT(at, link))
            transient +=
                node->listener == listener && !at->in_tree && !at->same_process && !at->is_cut;
    weft_acceptor_pause(&listener->acceptor, transient >= TRANSIENT_MAX);
}

static bool admit(void *context, const unsigned char *handshake, int socket)
{
    struct weft_id unmarked;
    bool is_mismatch = weft_key_mismatch_find(handshake, socket, &unmarked);
    bool is_marked = is_mismatch && handshake[0] == WEFT_KEY_MISMATCH_MARK;
    struct weft_node *node =
        find_node(unmarked.bytes, is_marked ? weft_id_without_secret : weft_id_handshake);

    (void)context;
    if (is_mismatch)
        return weft_key_mismatch_refuse(node, handshake, socket);
    if (!node || !weft_node_add_child(node, loop, socket))
        return false;
    pause_if_crowded(node->listener);
    return true;
}

/* Ranks that cannot be accepted would wait for ever, so every node that lacks some fails. */
static void give_up(void *context, struct weft_acceptor *acceptor)
{
    static const char reason[] =
        "a process that ranks meet through is out of file descriptors; raise its `ulimit -n`";

    (void)context;
    (void)acceptor;
    activate_all();
    for (struct weft_node *node = LIST_FIRST(&active); node; node = LIST_NEXT(node, link)) {
        weft_acceptor_shut(&node->listener->acceptor);
        if (!node->result) {
            weft_wire_fail(&node->failure, WEFT_WIRE_FAULT_PEER, "%s", reason);
            node->retired = true;
        }
    }
    weft_log_error(WEFT_NO_RANK, "cannot take more ranks: %s", reason);
}

static int64_t tend(void *context)
{
    int64_t now = weft_now_ns(), due = INT64_MAX;

    (void)context;
    for (struct weft_node *node = LIST_FIRST(&active), *next; node; node = next) {
        next = LIST_NEXT(node, link);
        due = (int64_t)weft_min(due, weft_node_tend(node, now));
        weft_node_flush(node);
        if (node->failure.fault || node->root.report_at)
            due = (int64_t)weft_min(due, now + TICK_NS);
        if (weft_node_is_done(node))
            remove_node(node);
    }
    for (struct weft_loop_listener *at = LIST_FIRST(&loop->listeners); at; at = LIST_NEXT(at, link))
        pause_if_crowded(at);
    if (!LIST_EMPTY(&active) || !LIST_EMPTY(&unused))
        return due;
    loop = NULL;
    return WEFT_LOOP_END;
}

/* If the caller adds no node before it unlocks, a new thread ends at once. */
static weft_status start_loop(void)
{
    static const struct weft_loop_owner owner = {.thread_name = "weft-root",
                                                 .lock = &lock,
                                                 .admit = admit,
                                                 .starved = give_up,
                                                 .tend = tend};

    if (loop)
        return WEFT_OK;
    return weft_loop_start(&owner, WEFT_NO_RANK, &loop);
}

/* Puts a node with a new ID first in `unused`. Takes over the caller's use of `listener`. */
static weft_status add_node(struct weft_loop_listener *listener, int owner, int nranks)
{
    struct weft_node *node = weft_node_make(owner, nranks);

    if (!node) {
        weft_loop_unlisten(listener);
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory to listen for ranks");
    }
    listener->acceptor.handshake_bytes = WEFT_ID_BYTES;
    listener->acceptor.admits_clear_text = true;
    listener->acceptor.expected = EXPECTED_RANKS;
    listener->acceptor.grace_ns = GRACE_NS;
    node->listener = listener;
    LIST_INSERT_HEAD(&unused, node, link);
    weft_status status = weft_id_make(WEFT_WIRE_VERSION, &listener->acceptor.bound, &node->id);
    if (status != WEFT_OK)
        remove_node(node);
    return status;
}

static weft_status add_secret(const struct weft_endpoint *wanted, int owner, int nranks,
                              struct weft_id *id)
{
    WEFT_TRY(start_loop());
    struct weft_loop_listener *listener =
        weft_loop_listen(loop, wanted, owner == WEFT_NO_RANK ? ROOTS : INNER_NODES);
    if (!listener)
        return weft_acceptor_fail(WEFT_NO_RANK);
    WEFT_TRY(add_node(listener, owner, nranks));
    *id = LIST_FIRST(&unused)->id;
    return WEFT_OK;
}

weft_status weft_server_open_node(int rank, int nranks, bool local_only, struct weft_id *id)
{
    struct weft_endpoint wanted;

    WEFT_TRY(weft_address_find(local_only, &wanted));
    pthread_mutex_lock(&lock);
    weft_status status = add_secret(&wanted, rank, nranks, id);
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status weft_bootstrap_make_secret_id(struct weft_id *id, bool local_only)
{
    return weft_server_open_node(WEFT_NO_RANK, 0, local_only, id);
}

weft_status weft_bootstrap_make_id(struct weft_id *id, bool local_only)
{
    char address[WEFT_SETTING_TEXT_MAX];

    if (!local_only && weft_config_text(WEFT_SETTING_COMM_ID, address)[0] != '\0')
        return weft_id_make_static(address, id);
    return weft_bootstrap_make_secret_id(id, local_only);
}

/* Listens for a static ID. An earlier root that has the port shares it, and loses the ID. */
static struct weft_loop_listener *listen_static(const struct weft_id *id,
                                                const struct weft_endpoint *wanted)
{
    for (struct weft_node *node = LIST_FIRST(&active); node; node = LIST_NEXT(node, link)) {
        if (has_static_id(node, id->bytes) && node->listener->acceptor.bound.count > 0) {
            node->static_id = (struct weft_id){0};
            node->retired |= !node->result;
            node->listener->users++;
            return node->listener;
        }
    }
    return weft_loop_listen(loop, wanted, ROOTS);
}

static weft_status add_static(struct weft_id *id, const struct weft_endpoint *wanted,
                              const struct weft_job *job, int *error)
{
    WEFT_TRY(start_loop());
    /* A second rank 0 joins the root of the first, which then tells all ranks of the mistake. */
    struct weft_node *node = find_node(id->bytes, NULL);

    if (!node || node->failure.fault) {
        struct weft_loop_listener *listener = listen_static(id, wanted);

        *error = listener ? 0 : errno;
        if (!listener)
            return WEFT_OK;
        WEFT_TRY(add_node(listener, WEFT_NO_RANK, 0));
        node = LIST_FIRST(&unused);
        node->static_id = *id;
        node->job = *job;
    }
    *id = node->id;
    return WEFT_OK;
}

weft_status weft_server_open_static(struct weft_id *id, const struct weft_endpoint *wanted,
                                    int *error)
{
    struct weft_job job;

    *error = 0;
    WEFT_TRY(weft_job_find(0, &job));
    pthread_mutex_lock(&lock);
    weft_status status = add_static(id, wanted, &job, error);
    pthread_mutex_unlock(&lock);
    return status;
}

/* Takes the lock, and returns this process's node for `id`, or NULL. */
static struct weft_node *lock_node(const struct weft_id *id)
{
    pthread_mutex_lock(&lock);
    return find_node(id->bytes, NULL);
}

/* Sends what a change to `changed` calls for, unless that is NULL, and unlocks. */
static void unlock_node(struct weft_node *changed)
{
    if (changed) {
        weft_node_flush(changed);
        weft_loop_wake(loop);
    }
    pthread_mutex_unlock(&lock);
}

void weft_bootstrap_retire_id(const struct weft_id *id)
{
    /* Making a static ID started nothing, and other ranks may be joining with it right now. */
    if (weft_id_is_static(id))
        return;

    struct weft_node *node = lock_node(id);
    if (node && !node->result) {
        weft_wire_fail(&node->failure, WEFT_WIRE_FAULT_PEER,
                       "the process that made the unique ID has used it for another "
                       "communicator, or given it up; make a new ID for each");
        node->retired = true;
    }
    unlock_node(node);
}

void weft_server_attach_node(const struct weft_id *id, struct weft_uplink *parent)
{
    struct weft_node *node = lock_node(id);

    if (node)
        weft_node_attach(node, loop, parent);
    else
        weft_uplink_close(parent);
    unlock_node(node);
}

void weft_server_retire_node(const struct weft_id *id)
{
    struct weft_node *node = lock_node(id);

    if (node)
        node->retired = true;
    unlock_node(node);
}

bool weft_server_has_node(const struct weft_id *id)
{
    bool found = lock_node(id) != NULL;

    pthread_mutex_unlock(&lock);
    return found;
}

bool weft_server_has_failed(const struct weft_id *id)
{
    const struct weft_node *node = lock_node(id);
    bool failed = node && node->failure.fault;

    pthread_mutex_unlock(&lock);
    return failed;
}

void weft_server_fail_node(const struct weft_id *id, bool joined,
                           const struct weft_wire_failure *failure)
{
    struct weft_node *node = lock_node(id);

    if (node && (joined || !node->result))
        weft_wire_fail(&node->failure, failure->fault, "%s", failure->text);
    unlock_node(node);
}
