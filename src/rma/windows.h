/* A rank's windows and the one-sided calls on them, as the rest of the engine sees them. */
#ifndef WEFT_RMA_WINDOWS_H
#define WEFT_RMA_WINDOWS_H

#include "control/control.h"
#include "exec/gpu/lifecycle.h"
#include "registry/registry.h"
#include "weft/buffers.h"

#include <sched.h>

struct weft_windows;

/* What init has found out that windows depend on. */
struct weft_windows_params {
    struct weft_connections *connections; /* owns the windows, and destroys them */
    struct weft_gpu *gpu;                 /* NULL on host memory */
    struct weft_registry *registry;
    struct weft_id id; /* unique to the communicator */
    char network[32];
    int contexts, signals; /* numRmaCtx, and numRmaSig for each context */
    uint32_t first_epoch;
    cpu_set_t near_cpus; /* the CPUs of our GPU's NUMA node, for a proxy; or none */
    int ranks_on_node;   /* local ranks whose proxies may share those CPUs */
    bool spins;          /* a wait on the CPU spins briefly before it sleeps */
    bool has_colocated;  /* another rank shares our process and our GPU */
    bool in_our_process[WEFT_MAX_LOCAL_RANKS]; /* by position on the host */
};

/* What a collective call on windows needs for its all-gathers. A non-zero `*cancel` ends them. */
struct weft_rma_exchange {
    struct weft_control *control;
    const atomic_uint *cancel;
};

/* Allocates only the struct. Signal tables and rings are made when they are first needed. */
weft_status weft_windows_create(const struct weft_windows_params *params,
                                struct weft_windows **windows);

/* Collective. Makes the signal tables, unless that has been done. The first window does so too. */
weft_status weft_windows_prepare(struct weft_windows *windows, struct weft_rma_exchange exchange);
bool weft_windows_are_prepared(const struct weft_windows *windows);

/* Collective. Makes `bytes` at `at` this rank's part of a new window. */
weft_status weft_windows_add(struct weft_windows *windows, struct weft_rma_exchange exchange,
                             void *at, size_t bytes, weft_handle *handle);

/*
 * Deregisters a window. The proxy drops later puts to it. This waits only for those being written
 * now, and never for a peer's call or for a kernel that has yet to start.
 */
weft_status weft_windows_remove(struct weft_windows *windows, weft_handle handle);

/* Call as the communicator ends: no put is copied from the proxy to a window from then on. */
void weft_windows_close(struct weft_windows *windows);

weft_status weft_windows_locate(struct weft_windows *windows, weft_handle handle, void **at);

/* Fails with a message if the put's window is unknown, or the put does not fit in it. */
weft_status weft_windows_check_put(struct weft_windows *windows, const struct weft_one_sided *put);

/* A number that changes when `peer` signals or a put of ours advances. Any thread may call this. */
uint32_t weft_windows_progress(const struct weft_windows *windows, int peer);

/* One rank's one-sided calls in one group. */
struct weft_windows_batch {
    struct weft_windows *windows;
    const struct weft_one_sided *calls;
    size_t count;
    bool *started; /* set to true once any of the calls has begun */
};

/* Runs each batch's calls in order, and the batches side by side. A GPU only launches them. */
weft_status weft_windows_run(const struct weft_windows_batch *batches, size_t count);

#endif
