/* One rank of a communicator, and the table that turns handles into them. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "comm/executors/executor.h"
#include "comm/premul.h"
#include "exec/gpu/gpu_state.h"
#include "plan/plan_cache.h"
#include "weft/weft.h"

struct weft_comm {
    atomic_int references; /* one for the handle, and one for each call in progress */
    weft_handle handle;
    int rank, nranks;
    struct weft_id id;
    struct weft_comm_options options;
    struct weft_device *device;                /* NULL on host memory */
    struct weft_log_subject first_log_subject; /* for messages until the rank is `ready` */
    /* Init sets these, down to `ready`. Other threads may read them only once that is set. */
    const struct weft_executor *executor;
    struct weft_gpu *gpu; /* the executor's state: `gpu` if there is a device, and else `host` */
    struct weft_host *host;
    CUstream copy_stream;    /* the executor's, for copies of the inbox; NULL on host memory */
    bool keeps_stream_order; /* no co-located rank's launch can reorder this rank's calls */
    struct weft_connections *connections;
    struct weft_control *control;
    struct weft_monitor *monitor;
    struct weft_registry *registry;
    struct weft_windows *windows;
    struct weft_profiler *profiler; /* NULL unless a plugin or the log wants the rank's calls */
    uint64_t fingerprint;           /* a random ID of the communicator, the same on all ranks */
    struct weft_log_subject log_subject; /* `first_log_subject`, with the fingerprint */
    int worker; /* tells apart ranks that share a process and GPU; a child's is its parent's */
    bool on_loopback; /* all ranks joined over loopback, so children listen only there */
    atomic_bool ready, finalized, suspended;
    atomic_bool revoked;
    atomic_bool stopped;         /* by a revoke, or a shrink that aborts or follows a failure */
    atomic_uint aborted;         /* while this is not 0, every wait for other ranks gives up */
    atomic_int busy;             /* how many groups are running its init or its async jobs */
    _Atomic weft_status error;   /* the first error that left the rank unusable */
    _Atomic weft_status outcome; /* the result of the latest group that ran in the background */
    struct weft_comm *child;     /* the new communicator that a split or shrink is connecting */
    struct weft_id grow_id;      /* from ncclCommGetUniqueId, until a grow uses it */
    struct weft_id failed_child; /* a failed child's ID, kept open to tell late ranks why */
    struct weft_premuls premuls;
    struct weft_plan_cache plan_cache;
    atomic_bool plan_cache_is_taken; /* a thread is using it; others plan without the cache */
};

/* Makes a rank that has yet to connect, with a handle, and a reference for the caller. */
weft_status weft_comm_create(const struct weft_id *id, int rank, int nranks,
                             const struct weft_comm_options *options, struct weft_device *device,
                             struct weft_comm **created);

/*
 * Drops the reference from weft_comm_create(), and returns `status`, the result of starting the
 * init. If that is an error, also closes the rank and clears `*handle`.
 */
weft_status weft_comm_init_started(struct weft_comm *comm, weft_status status, weft_handle *handle);

/* Makes the rank the subject of this thread's messages. */
static inline void weft_comm_set_log_subject(const struct weft_comm *comm)
{
    weft_log_set_subject(atomic_load(&comm->ready) ? &comm->log_subject : &comm->first_log_subject);
}

/* Whether the handle was made before a fork, by this process's parent. */
bool weft_comm_is_inherited(weft_handle handle);

/* Gives a new reference, or an error if the handle is not a live communicator's. */
weft_status weft_comm_find(weft_handle handle, struct weft_comm **comm);
void weft_comm_release(struct weft_comm *comm);

/*
 * Drops a reference, and only then lowers `busy`. A thread that has waited for that, to destroy or
 * abort the rank, then holds the last reference, and so has freed the rank before it returns.
 */
void weft_comm_release_busy(struct weft_comm *comm);

/* Declares `comm` as a reference that is released at the end of its scope, or returns the error. */
#define WEFT_FIND_COMM(comm, handle)                                                               \
    struct weft_comm *(comm) __attribute__((cleanup(weft_comm_release_at))) = NULL;                \
    WEFT_TRY(weft_comm_find(handle, &(comm)))

static inline void weft_comm_release_at(struct weft_comm **comm)
{
    if (*comm)
        weft_comm_release(*comm);
}

/* Makes the rank's handle invalid, and drops the handle's reference. May be called again. */
void weft_comm_close(struct weft_comm *comm);

/* Lets other threads use the rank, once init has succeeded. Acts on an abort made during init. */
void weft_comm_set_ready(struct weft_comm *comm);

/* If the monitor failed the rank with `status`, makes ncclGetLastError give its diagnosis again. */
void weft_comm_restore_last_error(const struct weft_comm *comm, weft_status status);

/* If `status` is the rank's first error, makes all later calls fail with it. Returns `status`. */
weft_status weft_comm_set_async_error(struct weft_comm *comm, weft_status status);

/* The rank's first error, from a call or from the monitor, even if it has been revoked since. */
weft_status weft_comm_error(const struct weft_comm *comm);

/* Fails, with a message, unless init has finished and there was no abort or finalize since. */
weft_status weft_comm_check_made(const struct weft_comm *comm);
/* Also fails if the rank has an error and is not `stopped`. A split or grow needs this much. */
weft_status weft_comm_check_healthy(const struct weft_comm *comm);
/* Also fails if the rank is `stopped`. A window's registration needs this much. */
weft_status weft_comm_check_unrevoked(const struct weft_comm *comm);
/* Also fails if the rank is suspended. A collective needs this much. */
weft_status weft_comm_check_usable(const struct weft_comm *comm);

static inline bool weft_comm_is_in_progress(const struct weft_comm *comm)
{
    return comm->options.nonblocking && atomic_load(&comm->busy);
}

static inline weft_status weft_comm_check_idle(const struct weft_comm *comm)
{
    if (weft_comm_is_in_progress(comm))
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                         "the communicator's last operation is still in progress: wait until "
                         "ncclCommGetAsyncError gives ncclSuccess");
    return WEFT_OK;
}

/* Until this is called with NULL, aborting or interrupting the parent also aborts `child`. */
void weft_comm_set_child(struct weft_comm *parent, struct weft_comm *child);

/* Cancels the init or async jobs that other threads run for the rank, and waits for them. */
void weft_comm_interrupt(struct weft_comm *comm);

/* Aborts the rank, but leaves its handle valid. */
void weft_comm_abort_calls(struct weft_comm *comm);

/*
 * ncclCommFinalize: waits for the calls made so far, compares the last of them with the peers', and
 * refuses later calls.
 */
weft_status weft_comm_drain(struct weft_comm *comm);

/*
 * ncclCommDestroy: drains the rank, or aborts it if it has failed, and closes it. An earlier
 * failure is not returned again, but a mismatch that shows only now is.
 */
weft_status weft_comm_end(struct weft_comm *comm);

/* Sleeps for 0.2 ms, in a loop that polls for something that should soon end. */
void weft_comm_nap(void);

#endif
