/* The executor for host memory. The calling thread does the work, on one lane. */
#ifndef WEFT_EXEC_HOST_H
#define WEFT_EXEC_HOST_H

#include "exec/work.h"
#include "kernels/host/fold.h"
#include "plan/layout.h"
#include "transport/inbox.h"

struct weft_host {
    struct weft_inbox *inbox;
    struct weft_layout layout;
    weft_isa isa;
    bool spins; /* before it sleeps: only if every rank can have a core */
    struct weft_counts counts[WEFT_CHANNEL_COUNT][WEFT_MAX_RANKS];
};

struct weft_host_job {
    struct weft_host *host;
    struct weft_work work;
};

/* Call once the inbox is linked, and put a barrier of all ranks after it. */
void weft_host_reset(struct weft_host *host, uint32_t first_epoch);

/* Runs all jobs side by side until they are finished, or one's rank is aborted. */
weft_status weft_host_run(const struct weft_host_job *jobs, size_t count);

void weft_host_abort(struct weft_host *host);

#endif
