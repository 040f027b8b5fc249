/*
 * Split and shrink. The ranks agree over the parent's control connections on who is in the child
 * and on a fresh ID. The rest is an ordinary init, so the child does not depend on its parent
 * later.
 */
#include "weft/lifecycle.h"

#include "base/bytes.h"
#include "bootstrap/bootstrap.h"
#include "bootstrap/id.h"
#include "comm/group/group.h"
#include "comm/init/run_setup.h"
#include "comm/lifecycle/revoke.h"
#include "control/control.h"

#include <stdlib.h>

/* The async job that makes a child communicator. */
struct child_job {
    struct weft_async_job job;
    struct weft_comm_options options;
    weft_handle *handle;     /* the program's variable, set once the child is ready */
    struct weft_comm *child; /* an owned reference */
    int colour, key;
    int count;
    int members[]; /* the parent's ranks, in the child's order */
};

struct split_args {
    unsigned char colour[4], key[4];
};

/* The first member makes the child's ID and broadcasts it. On failure it sends a blank one. */
static weft_status agree_on_id(struct weft_comm *parent, const struct child_job *request,
                               weft_topic topic, struct weft_id *id)
{
    weft_status made = WEFT_OK;

    if (request->members[0] == parent->rank)
        made = weft_bootstrap_make_secret_id(id, parent->on_loopback);
    WEFT_TRY(weft_control_broadcast(parent->control, topic, request->members, request->count, id,
                                    sizeof *id, &parent->aborted));
    if (made == WEFT_OK && weft_id_is_blank(id))
        return weft_fail(WEFT_ERR_REMOTE, parent->rank,
                         "rank %d cannot listen for the new communicator; see its own output",
                         request->members[0]);
    return made;
}

static weft_status connect_child(struct weft_comm *parent, struct child_job *request,
                                 const struct weft_id *id)
{
    struct weft_parent_members members = {parent, request->members, request->count};
    int rank = 0;

    while (request->members[rank] != parent->rank)
        rank++;
    WEFT_TRY(weft_comm_create(id, rank, request->count, &request->options, parent->device,
                              &request->child));
    weft_comm_set_child(parent, request->child);
    weft_status status = weft_comm_connect(request->child, &members);
    weft_comm_set_child(parent, NULL);
    return status != WEFT_OK ? status : weft_comm_check_usable(request->child);
}

static weft_status make_child(struct weft_comm *parent, struct child_job *request, weft_topic topic)
{
    struct weft_id id = {0};
    weft_status status = request->count > 1 ? agree_on_id(parent, request, topic, &id) : WEFT_OK;

    if (status == WEFT_OK)
        status = connect_child(parent, request, &id);
    if (!request->child) {
        weft_bootstrap_retire_id(&id);
    } else if (status != WEFT_OK) {
        /* Listen on the ID until the parent ends, to tell late ranks why the child failed. */
        weft_bootstrap_retire_id(&parent->failed_child);
        parent->failed_child = id;
    }
    return status;
}

static void publish_child(struct weft_comm *parent, struct weft_async_job *job, weft_status status)
{
    struct child_job *request = (struct child_job *)job;

    (void)parent;
    if (!request->child)
        return;
    weft_handle handle = request->child->handle;

    if (status != WEFT_OK)
        weft_comm_close(request->child);
    weft_comm_release(request->child);
    /* The program polls its handle from another thread, and may destroy the child at once. */
    if (status == WEFT_OK)
        __atomic_store_n(request->handle, handle, __ATOMIC_RELEASE);
}

static weft_status make_child_job(const struct weft_comm *parent,
                                  const struct weft_comm_options *options, weft_handle *child,
                                  struct child_job **request)
{
    *request = calloc(1, sizeof **request + (size_t)parent->nranks * sizeof(int));
    if (!*request)
        return weft_fail(WEFT_ERR_SYSTEM, parent->rank, "out of memory");
    (*request)->job.finish = publish_child;
    (*request)->options = options ? *options : parent->options;
    (*request)->handle = child;
    return WEFT_OK;
}

/* Equal keys keep the parent's order. */
static int compare_keys(const void *left, const void *right, void *all)
{
    const struct split_args *of = all;
    int a = *(const int *)left, b = *(const int *)right;
    int32_t key_a = (int32_t)weft_get32(of[a].key), key_b = (int32_t)weft_get32(of[b].key);

    return key_a == key_b ? a - b : key_a < key_b ? -1 : 1;
}

static weft_status find_members(struct weft_comm *parent, struct child_job *request,
                                struct split_args *all)
{
    struct split_args own;

    weft_put32(own.colour, (uint32_t)request->colour);
    weft_put32(own.key, (uint32_t)request->key);
    WEFT_TRY(weft_control_allgather(parent->control, WEFT_TOPIC_SPLIT, &own, all, sizeof own,
                                    &parent->aborted));
    for (int rank = 0; rank < parent->nranks; rank++)
        if (rank == parent->rank || weft_get32(all[rank].colour) == (uint32_t)request->colour)
            request->members[request->count++] = rank;
    qsort_r(request->members, (size_t)request->count, sizeof(int), compare_keys, all);
    return WEFT_OK;
}

static weft_status run_split(struct weft_comm *parent, struct weft_async_job *job)
{
    struct child_job *request = (struct child_job *)job;

    WEFT_TRY(weft_comm_check_healthy(parent));
    struct split_args *all = malloc((size_t)parent->nranks * sizeof *all);
    weft_status status = all ? find_members(parent, request, all)
                             : weft_fail(WEFT_ERR_SYSTEM, parent->rank, "out of memory");
    free(all);
    if (status != WEFT_OK || request->colour == WEFT_NO_COLOUR)
        return status;
    status = make_child(parent, request, WEFT_TOPIC_SPLIT);
    /* If a member has died, ranks of other colours must hear of it, or they would wait for us. */
    if (status == WEFT_ERR_REMOTE && request->child)
        weft_control_ping(parent->control, request->members, request->count);
    return status;
}

weft_status weft_comm_split(weft_handle parent, int colour, int key,
                            const struct weft_comm_options *options, weft_handle *child)
{
    struct child_job *request = NULL;

    WEFT_FIND_COMM(comm, parent);
    WEFT_TRY(make_child_job(comm, options, child, &request));
    request->job.run = run_split;
    request->colour = colour;
    request->key = key;
    return weft_group_defer(parent, &request->job);
}

static weft_status run_shrink(struct weft_comm *parent, struct weft_async_job *job)
{
    WEFT_TRY(weft_comm_check_made(parent));
    WEFT_TRY(weft_revoke_settle(parent));
    WEFT_TRY(make_child(parent, (struct child_job *)job, WEFT_TOPIC_SHRINK));
    /* PyTorch expects no error from the parent after a shrink, and a revoked rank reports none. */
    if (weft_comm_error(parent) != WEFT_OK)
        weft_revoke_calls(parent);
    return WEFT_OK;
}

/* Uses `members` first as a flag for each excluded rank, and then overwrites it with the list. */
static weft_status list_survivors(const struct weft_comm *parent, const int *excluded, int count,
                                  struct child_job *request)
{
    for (const int *rank = excluded; rank < excluded + count; rank++) {
        if (*rank < 0 || *rank >= parent->nranks)
            return weft_fail(WEFT_ERR_ARGUMENT, parent->rank,
                             "cannot exclude rank %d: the ranks run from 0 to %d", *rank,
                             parent->nranks - 1);
        if (*rank == parent->rank)
            return weft_fail(WEFT_ERR_ARGUMENT, parent->rank,
                             "this rank is excluded, so it must not call Shrink: destroy or abort "
                             "its communicator instead");
        request->members[*rank] = true;
    }
    for (int rank = 0; rank < parent->nranks; rank++)
        if (!request->members[rank])
            request->members[request->count++] = rank;
    return WEFT_OK;
}

weft_status weft_comm_shrink(weft_handle parent, const int *excluded, int count, bool aborts,
                             const struct weft_comm_options *options, weft_handle *child)
{
    struct child_job *request = NULL;

    WEFT_FIND_COMM(comm, parent);
    WEFT_TRY(make_child_job(comm, options, child, &request));
    weft_status status = list_survivors(comm, excluded, count, request);
    if (status != WEFT_OK) {
        free(request);
        return status;
    }
    if (aborts) {
        weft_revoke_calls(comm);
        weft_comm_interrupt(comm);
    }
    request->job.run = run_shrink;
    return weft_group_defer(parent, &request->job);
}
