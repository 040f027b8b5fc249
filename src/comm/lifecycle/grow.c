/*
 * Grow. One rank makes an ID for the new ranks, and the old ones agree on it over the parent's
 * control connections. All of them then join it as in an ordinary init.
 */
#include "base/bytes.h"
#include "bootstrap/bootstrap.h"
#include "bootstrap/id.h"
#include "comm/group/group.h"
#include "comm/init/run_setup.h"
#include "comm/lifecycle/revoke.h"
#include "control/control.h"
#include "weft/lifecycle.h"

#include <stdlib.h>
#include <string.h>

struct growth {
    struct weft_async_job job;
    struct weft_comm *parent; /* an owned reference */
    int members[];            /* all of the parent's ranks */
};

struct proposal {
    unsigned char nranks[4];
    struct weft_id id; /* all zeros on a rank that was given no ID */
};

/* New ranks may be on any host, so this ID's root listens on more than loopback. */
weft_status weft_comm_make_grow_id(weft_handle parent, struct weft_id *id)
{
    WEFT_FIND_COMM(comm, parent);
    WEFT_TRY(weft_comm_check_idle(comm));
    WEFT_TRY(weft_comm_check_made(comm));
    WEFT_TRY(weft_bootstrap_make_secret_id(id, false));
    weft_bootstrap_retire_id(&comm->grow_id);
    comm->grow_id = *id;
    return WEFT_OK;
}

static weft_status adopt_proposal(struct weft_comm *child, const struct proposal *all, int count)
{
    int first = 0;

    while (first < count && weft_id_is_blank(&all[first].id))
        first++;
    if (first == count)
        return weft_fail(WEFT_ERR_USAGE, child->rank,
                         "no rank has an ID for Grow: call ncclCommGetUniqueId on one first");
    for (int rank = 0; rank < count; rank++) {
        if (weft_get32(all[rank].nranks) != weft_get32(all[0].nranks))
            return weft_fail(WEFT_ERR_USAGE, child->rank,
                             "ranks disagree on the size to grow to: rank 0 says %u, rank %d says "
                             "%u; pass the same size on every rank",
                             weft_get32(all[0].nranks), rank, weft_get32(all[rank].nranks));
        if (!weft_id_is_blank(&all[rank].id) &&
            memcmp(&all[rank].id, &all[first].id, WEFT_ID_BYTES) != 0)
            return weft_fail(WEFT_ERR_USAGE, child->rank,
                             "rank %d and rank %d have different IDs for Grow: call "
                             "ncclCommGetUniqueId on one rank only",
                             first, rank);
    }
    child->id = all[first].id;
    return WEFT_OK;
}

static weft_status agree_on_growth(struct weft_comm *child, struct weft_comm *parent)
{
    struct proposal own = {.id = child->id}, *all = malloc((size_t)parent->nranks * sizeof *all);

    if (!all)
        return weft_fail(WEFT_ERR_SYSTEM, child->rank, "out of memory");
    weft_put32(own.nranks, (uint32_t)child->nranks);
    weft_status status = weft_control_allgather(parent->control, WEFT_TOPIC_GROW, &own, all,
                                                sizeof own, &child->aborted);
    if (status == WEFT_OK)
        status = adopt_proposal(child, all, parent->nranks);
    free(all);
    return status;
}

/* This is the child's async job, since a non-blocking program polls the child for the result. */
static weft_status run_growth(struct weft_comm *child, struct weft_async_job *job)
{
    struct growth *growth = (struct growth *)job;
    struct weft_parent_members members = {growth->parent, growth->members, growth->parent->nranks};
    weft_status status = agree_on_growth(child, growth->parent);

    if (status == WEFT_OK)
        return weft_comm_connect(child, &members);
    /* New ranks may be waiting at the ID's root. Closing it makes them fail too. */
    weft_bootstrap_retire_id(&child->id);
    return status;
}

static void finish_growth(struct weft_comm *child, struct weft_async_job *job, weft_status status)
{
    if (child && !atomic_load(&child->ready))
        weft_comm_set_async_error(child, status);
    weft_comm_release(((struct growth *)job)->parent);
}

static weft_status start_growth(struct weft_comm *parent, const struct weft_comm *child)
{
    struct growth *growth = malloc(sizeof *growth + (size_t)parent->nranks * sizeof(int));

    if (!growth)
        return weft_fail(WEFT_ERR_SYSTEM, parent->rank, "out of memory");
    *growth = (struct growth){{.run = run_growth, .finish = finish_growth}, parent};
    atomic_fetch_add(&parent->references, 1);
    for (int rank = 0; rank < parent->nranks; rank++)
        growth->members[rank] = rank;
    return weft_group_defer(child->handle, &growth->job);
}

/*
 * When a rank revokes while another waits for it, that error reaches idle ranks too. In NCCL it
 * does not, so PyTorch revokes only ranks with work in flight before it grows. If a rank has really
 * gone, the grow fails all the same. A revoke would let a stream run on past a failed call, so the
 * rank must be known to be idle.
 */
static void revoke_if_failed_elsewhere(struct weft_comm *parent)
{
    if (weft_comm_error(parent) == WEFT_ERR_REMOTE && !parent->executor->is_busy(parent) &&
        !(parent->gpu && weft_gpu_hides_replays(parent->gpu)))
        weft_revoke_calls(parent);
}

weft_status weft_comm_grow(weft_handle parent, int nranks, const struct weft_id *id,
                           const struct weft_comm_options *options, weft_handle *child)
{
    struct weft_comm *grown = NULL;

    WEFT_FIND_COMM(comm, parent);
    WEFT_TRY(weft_comm_check_idle(comm));
    WEFT_TRY(weft_comm_check_made(comm));
    if (nranks <= comm->nranks || nranks > WEFT_MAX_JOB_RANKS)
        return weft_fail(
            WEFT_ERR_ARGUMENT, comm->rank,
            "a communicator of %d ranks can grow to at least %d and at most %d, not %d",
            comm->nranks, comm->nranks + 1, WEFT_MAX_JOB_RANKS, nranks);
    revoke_if_failed_elsewhere(comm);
    WEFT_TRY(weft_comm_check_healthy(comm));
    WEFT_TRY(weft_comm_create(id ? id : &comm->grow_id, comm->rank, nranks,
                              options ? options : &comm->options, comm->device, &grown));
    if (memcmp(&comm->grow_id, &grown->id, WEFT_ID_BYTES) == 0)
        comm->grow_id = (struct weft_id){0};
    *child = grown->handle;
    return weft_comm_init_started(grown, start_growth(comm, grown), child);
}
