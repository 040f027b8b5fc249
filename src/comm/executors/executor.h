/* What a communicator needs from an executor, and the table of executors. */
#ifndef WEFT_COMM_EXECUTORS_EXECUTOR_H
#define WEFT_COMM_EXECUTORS_EXECUTOR_H

#include "weft/call.h"

struct weft_comm;
struct weft_rank_work;
struct weft_setup;

struct weft_executor {
    /* Allocates the executor's state, or returns false. destroy() also frees comm->connections. */
    bool (*create)(struct weft_comm *comm);
    void (*destroy)(struct weft_comm *comm);

    /* Call these four with the context of comm->device current, if there is one. */
    weft_status (*connect)(struct weft_setup *setup); /* runs the stages of init that it needs */
    /* Waits for the rank's work, and gives its slices sent less its slices received. */
    weft_status (*count_unread)(struct weft_comm *comm, uint32_t *surplus);
    weft_status (*suspend)(struct weft_comm *comm); /* the inbox is about to be released */
    weft_status (*resume)(struct weft_comm *comm);

    /* Runs or enqueues the planned calls of the `count` entries for which it is the executor. */
    weft_status (*run)(struct weft_rank_work *entries, size_t count);
    /* Optional. Checks and runs a call that is in no group. False leaves the call to run(). */
    bool (*try_fast_path)(struct weft_comm *comm, const struct weft_call *call,
                          weft_status *status);
    /* Optional. Drops enqueued work's references to registered buffers, once that work ends. */
    void (*release_buffers)(struct weft_comm *comm);
    /* Waits for enqueued work. If the rank fails meanwhile, returns its error at once. */
    weft_status (*drain)(struct weft_comm *comm);
    bool (*is_busy)(const struct weft_comm *comm); /* some enqueued work has yet to end */
    void (*abort)(struct weft_comm *comm);         /* ends every wait, now and later */

    /* Writes the memory and the executor, for the log. */
    void (*describe)(const struct weft_comm *comm, char *text, size_t size);
    /* The memory that the rank keeps even while suspended, apart from the proxy's. */
    size_t (*state_bytes)(const struct weft_comm *comm);
    bool for_gpu;             /* its buffers are on a GPU, and not in host memory */
    bool runs_plans_in_order; /* so plans that share a buffer need no separate launches */
};

extern const struct weft_executor weft_gpu_executor, weft_host_executor;

/*
 * A rank takes the first row for its kind of memory. A group's calls go to the rows in this order
 * too, so the host executor, which blocks until its calls have finished, comes last.
 */
static const struct weft_executor *const weft_executors[] = {&weft_gpu_executor,
                                                             &weft_host_executor};

#define WEFT_EXECUTOR_ROWS (sizeof weft_executors / sizeof(const struct weft_executor *))

#endif
