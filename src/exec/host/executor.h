/* The executor for buffers in host memory. The calling thread does all the work, on one lane. */
#ifndef WEFT_EXEC_HOST_EXECUTOR_H
#define WEFT_EXEC_HOST_EXECUTOR_H

#include "exec/host/observer.h"
#include "exec/host/rank_state.h"
#include "exec/work.h"

struct weft_host_batch {
    struct weft_host *host;
    struct weft_work work;
    const struct weft_host_observer *observer; /* or NULL */
};

/*
 * Sets up the FIFOs, whose counters start at `first_epoch`. Call it once all connections are made.
 * A barrier of all ranks must follow, or it could overwrite a peer's first flags.
 */
weft_status weft_host_prepare(struct weft_host *host, uint32_t first_epoch);

/* Runs the batches side by side, until all have finished or the rank of one is aborted or fails. */
weft_status weft_host_run(const struct weft_host_batch *batches, size_t count);

/* Runs a single plan as weft_host_run() would, but allocates nothing. */
weft_status weft_host_run_plan(struct weft_host *host, const struct weft_plan *plan);

void weft_host_abort(struct weft_host *host);

/* Also destroys the rank's connections. */
void weft_host_destroy(struct weft_host *host);

#endif
