/* The state of a rank's windows, and the functions that this folder's files call in each other. */
#ifndef WEFT_RMA_INTERNAL_H
#define WEFT_RMA_INTERNAL_H

#include "base/clock.h"
#include "base/sizes.h"
#include "format/rma.h"
#include "rma/windows.h"

#include <pthread.h>

/* On verbs a smaller put to host memory is staged: that is quicker than asking for write access. */
#define WEFT_LEAST_VERBS_ZCOPY (64 * WEFT_KIB)

/* Senders to a GPU wait while this much is queued, unless the queue has not moved for this long. */
#define WEFT_OVERFLOW_LIMIT_BYTES (64 * WEFT_MIB)
#define WEFT_OVERFLOW_STALL_NS (250 * WEFT_NS_PER_MS)

struct weft_rma_proxy;
struct weft_overflow_piece;

struct weft_window {
    struct weft_window *next;
    atomic_int references; /* one until it is removed, and one for each running put that uses it */
    struct weft_gpu *gpu;  /* set once freeing the window waits for launched kernels to end */
    weft_handle handle;
    uint64_t registration; /* the buffer's number in the registry */
    uint64_t serial;       /* names the window on all ranks */
    char *base;
    uint64_t bytes;
    struct weft_net_buffer *net_buffer; /* set if the network can write straight into it */
    struct weft_window_peer {
        uint64_t bytes;
        uint64_t key; /* lets the network write into that rank's part; or 0 */
    } * peers;        /* by rank */
    int local_count;
    struct weft_local_window {
        char *base; /* NULL unless that rank's part is mapped in this process */
        struct weft_region_ref block;
    } local[]; /* by position on the host, with our own */
};

/* Host memory that the CPU sees at `region->base`, and the executor at `address`. */
struct weft_pages {
    struct weft_region *region;
    char *address;
};

struct weft_windows {
    struct weft_destructor_hook destructor_hook;
    struct weft_windows_params params;
    int rank, nranks;
    int position, local_count; /* our index among the ranks of this host, and their number */
    uint32_t signals;          /* signal indices for each peer: numRmaCtx * numRmaSig */
    uint32_t piece_bytes;      /* the size of a slot of either ring */
    uint64_t last_serial;

    atomic_bool prepared;
    struct weft_pages signal_tables[WEFT_MAX_LOCAL_RANKS]; /* by position on the host */
    struct weft_signal_table *signal_table;                /* our own, at the CPU's address */
    struct weft_pages outbound, inbound; /* rings of puts' pieces, to and from the proxy */
    struct weft_rma_proxy *rma;          /* NULL until some put could need the proxy */
    atomic_bool is_delivering;           /* a thread is launching the kernel weft_deliver */
    atomic_bool closed; /* the communicator has ended, so staged pieces are dropped */

    /* Only the proxy's thread uses these. */
    uint64_t oldest_piece;     /* the number of the inbound ring's oldest piece, at the last look */
    int64_t oldest_since;      /* when it first saw that value, or 0 if the ring was empty */
    size_t overflow_bytes;     /* the memory that `overflow` takes */
    size_t stalled_bytes;      /* the most it took in a stall, by which its limit is raised */
    int64_t overflow_moved_at; /* when `overflow` got its first piece, or last passed one on */

    /* Guards the fields below, the inbound ring's pieces, and the proxy's copies into windows. */
    pthread_mutex_t lock;
    struct weft_window *list;
    struct weft_overflow_piece *overflow, **overflow_end; /* a queue behind the inbound ring */
    void *overflow_index; /* the same pieces in a tsearch() tree, by window and then by address */
};

/* Keeps a put's window and source buffer alive while the put runs. */
struct weft_put_refs {
    struct weft_window *target;
    struct weft_net_buffer *source; /* NULL unless the put is zero-copy over the network */
};

/* How far one rank has got with its one-sided calls of a group. */
struct weft_cursor {
    const struct weft_windows_batch *batch;
    struct weft_rma_op *ops;        /* one for each call */
    struct weft_put_refs *put_refs; /* one for each call; zeros except for puts */
    size_t next;                    /* the first call that is not finished, or on a GPU, launched */
    uint64_t done;                  /* on host memory: bytes of that put which have been posted */
    bool posted;                    /* on host memory: the proxy has been given all of that put */
    int awaits;                     /* the peer that the call waits for, or -1 */
};

static inline void weft_pages_release(struct weft_pages *pages)
{
    weft_region_release(pages->region);
    *pages = (struct weft_pages){0};
}

static inline const struct weft_device *weft_windows_device(const struct weft_windows *windows)
{
    return windows->params.gpu ? windows->params.gpu->device : NULL;
}

/* The index of `rank` among the ranks of our host, or -1 if it is remote. */
static inline int weft_windows_position(const struct weft_windows *windows, int rank)
{
    const struct weft_connections *connections = windows->params.connections;

    return connections->tree.host_of[rank] == connections->tree.host_of[windows->rank]
               ? weft_position(connections->route.addresses[rank], 0)
               : -1;
}

/*
 * setup_allgather.c. Gathers `count` 64-bit words from each rank into `*all`, for the caller to
 * free. Both functions fail on every rank if `status` is an error on any.
 */
weft_status weft_windows_allgather(const struct weft_windows *windows,
                                   struct weft_rma_exchange exchange, weft_status status,
                                   const void *words, size_t count, uint64_t **all);
weft_status weft_windows_agree(const struct weft_windows *windows,
                               struct weft_rma_exchange exchange, weft_status status);

/*
 * window_register.c. Turns a call into an op. Release `put_refs` afterwards, even if this fails.
 */
weft_status weft_windows_resolve(struct weft_windows *windows, const struct weft_one_sided *call,
                                 struct weft_rma_op *op, struct weft_put_refs *put_refs);
void weft_window_release(const struct weft_windows *windows, struct weft_window *window);
void weft_window_free(struct weft_window *window);

/* Call with `lock` held. NULL if there is no such window, or it has been removed. */
struct weft_window *weft_windows_find_serial(const struct weft_windows *windows, uint64_t serial);

/* signal_table_setup.c. Runs a collective step with the GPU's context current, if there is one. */
weft_status weft_windows_in_context(struct weft_windows *windows, struct weft_rma_exchange exchange,
                                    weft_status (*step)(struct weft_windows *,
                                                        struct weft_rma_exchange));

/* proxy_setup.c. Collective, once: makes the rings that carry puts to and from the proxy. */
weft_status weft_rma_proxy_start(struct weft_windows *windows, struct weft_rma_exchange exchange);

/* Registers a window with the network, if that can be done. If not, its puts are staged. */
void weft_rma_proxy_register(const struct weft_windows *windows, struct weft_window *window);

/*
 * Decides whether the network writes the put straight into its window, and reads its source in
 * place. Returns a reference to the registered source buffer if it does both, or else NULL.
 */
struct weft_net_buffer *weft_rma_proxy_route(const struct weft_windows *windows,
                                             const struct weft_window *target,
                                             struct weft_rma_op *put);

/* Wakes the proxy, if any. Call after queueing a piece, or before launching a kernel that may. */
void weft_rma_proxy_wake(const struct weft_windows *windows);

/*
 * Call when a batch fails. The program may then reuse the sources of its zero-copy puts, so on
 * host memory this returns only once the network has stopped reading them.
 */
void weft_rma_proxy_cancel(const struct weft_windows *windows);

/* Hangs up on all peers, so that none can write to a window, and frees the rings. */
void weft_rma_proxy_stop(struct weft_windows *windows);

/* verbs_deregister_guard.c. For a removed window: waits for the pieces that are being written. */
void weft_write_access_await(struct weft_windows *windows, const struct weft_window *window);

/* Hangs up on each peer that may still write to a window. Call once `closed` is set. */
void weft_write_access_revoke(struct weft_windows *windows);

/* inbound_ring.c. Takes in a staged piece. One for a window that has been removed is dropped. */
weft_status weft_inbound_accept(struct weft_windows *windows, struct weft_piece piece,
                                const char *bytes);

/* Moves pieces from `overflow` into the ring's free slots, and returns whether there were any. */
bool weft_inbound_refill(struct weft_windows *windows);

/* Whether senders should be made to wait, because much is queued and the GPU is draining it. */
bool weft_inbound_is_congested(const struct weft_windows *windows);

/* Call with `lock` held. Empties each piece for that window which no kernel has begun to copy. */
void weft_inbound_discard(struct weft_windows *windows, uint64_t serial);
void weft_inbound_free(struct weft_windows *windows);

/* deliver_kernel.c. Has a kernel copy pieces into GPU windows if no ncclWaitSignal comes to. */
void weft_deliver_if_overdue(struct weft_windows *windows);

/* Waits for that kernel, which may be copying discarded pieces. Call without `lock`. */
void weft_deliver_await(const struct weft_windows *windows);

/* host.c. Runs the cursor's calls until one must wait. Returns whether it made any progress. */
bool weft_host_rma_step(struct weft_cursor *cursor);

/*
 * gpu.c. Launches the cursor's next few calls, unless it must wait for a co-located rank. `all` are
 * the group's cursors. With `forced`, a captured wait does not wait for such a rank.
 */
weft_status weft_gpu_rma_step(struct weft_cursor *cursor, const struct weft_cursor *all,
                              size_t count, bool forced, bool *moved);

/* The arguments that all one-sided kernels take, with no ops yet. */
struct weft_rma_args weft_gpu_rma_args(const struct weft_windows *windows);

#endif
