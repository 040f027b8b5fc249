/* The flag protocol on host memory. Neither function waits: each says whether it could run. */
#ifndef WEFT_EXEC_HOST_LANE_H
#define WEFT_EXEC_HOST_LANE_H

#include "exec/host.h"

bool weft_host_try_round(struct weft_host *host, const struct weft_plan *plan, uint32_t round);

bool weft_host_try_chunk(struct weft_host *host, const struct weft_transfer *transfer,
                         uint32_t chunk);

/* Wakes the thread, if any, that sleeps on a board's `asleep`. Call after storing the news. */
void weft_host_wake(uint32_t *asleep);

#endif
