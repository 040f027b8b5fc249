/* struct weft_gpu: what one rank of a communicator keeps in order to run work on its GPU. */
#ifndef WEFT_EXEC_GPU_GPU_STATE_H
#define WEFT_EXEC_GPU_GPU_STATE_H

#include "exec/connections.h"
#include "exec/gpu/buffer_refs.h"
#include "format/kernel_args.h"
#include "plan/copy_engines.h"

/*
 * A table is GPU memory for a work list that is too long for a kernel's arguments. The internal
 * stream's table holds only P2P ops. With the rest of a rank's state, the two fit one 2 MiB page.
 */
#define WEFT_TABLE_BYTES ((size_t)1056 << 10)
#define WEFT_INTERNAL_TABLE_BYTES ((size_t)752 << 10)

/* How a rank may use its GPU. Init sets this once. */
struct weft_gpu_limits {
    int blocks, least_blocks; /* a launch's most blocks, and its minCTAs or 0 */
    int waiting_blocks;       /* those of `blocks` that may spin while a peer on this GPU is late */
    int ranks, processes;     /* how many run kernels on this GPU at the same time, ours included */
    bool is_time_sliced;      /* other processes take turns on the GPU, without MPS */
    bool all_time_sliced;     /* every rank is on this GPU, each in a context of its own */
    bool uses_stream_waits;   /* the rank uses stream waits where it can, instead of spinning */
    bool is_paced;            /* the thread blocks in a long collective, to save time slices */
    bool orders_graphs; /* graphs get event nodes that order them with the rank's other calls */
};

/* A stream of the program's, as weft_stream_inspect() found it. */
struct weft_stream {
    CUstream handle;
    bool capturing;
    unsigned long long id; /* the driver's ID of the capture if there is one, else of the stream */
};

/* A CUDA graph that has captured some of a rank's calls. It has a reference to the rank. */
struct weft_graph {
    struct weft_graph *next;
    struct weft_gpu *gpu;
    unsigned long long capture_id;
    CUgraphNode last_kernel, record_done; /* our latest kernel; the node that records `done` */
    struct weft_buffer_refs buffer_refs;
    atomic_bool is_destroyed;
};

/* What keeps a rank's launches in order, across streams and graph replays. */
struct weft_stream_order {
    CUevent done;                   /* recorded after each of the rank's launches */
    unsigned long long last_stream; /* a launch on it needs no wait, unless `captured` */
    bool recorded;                  /* `done` has been recorded outside a capture */
    bool captured; /* a call was once captured, so a replay may record `done` on any stream */
    struct weft_graph *graphs;
};

/* The SMs that a rank uses. The device's `claims_lock` guards the fields before `graphs`. */
struct weft_sm_claim {
    struct weft_gpu *next;
    uint32_t blocks;           /* the most in one launch since the rank was last seen idle */
    uint32_t graph_blocks;     /* the most in one launch of the rank's graphs */
    unsigned long long stream; /* last used; launches on it cannot overlap ours */
    pthread_t thread;          /* the last caller; other threads avoid waiting for its launches */
    int64_t contends_until;    /* until this time, other ranks leave it an equal share */
    bool launching;            /* a launch is being made, which `order.done` does not cover yet */
    atomic_int graphs;         /* while any of its graphs exists, `graph_blocks` stay reserved */
    /* Since last seen idle, the rank has launched work that may never end, such as a receive. */
    atomic_bool may_wait_for_ever;
    atomic_bool is_active; /* false once aborted or destroyed, when it needs no SMs */
    /* A cache for the launching thread: the stream with that ID may use that many SMs. */
    unsigned long long cached_stream;
    uint32_t cached_sms;
};

/* What is needed to block the calling thread during a long collective on a time-sliced GPU. */
struct weft_pacing {
    CUevent last_wait; /* the thread blocks until this event; NULL if the rank is not paced */
    uint32_t waits;    /* stream waits since the thread last blocked */
    enum { WEFT_NO_STREAM, WEFT_ONE_STREAM, WEFT_SEVERAL_STREAMS } streams; /* used so far */
    unsigned long long first_stream;
};

/* What a rank needs to run collectives on copy engines. All zeros if it may not. */
struct weft_engines {
    char *scratch;
    /* Indexed by WEFT_ENGINE_*, with the call's own left NULL. The last one is for P2P ops. */
    CUstream streams[WEFT_ENGINE_STREAMS + 1];
    CUevent events[WEFT_ENGINE_EVENTS];
    bool was_captured; /* a graph may have copies through the inbox, which suspend would unmap */
};

/* Decides whether a rank waits behind gates. After init only the monitor's thread writes it. */
struct weft_gates {
    bool may_close;
    bool waited; /* the rank was waiting for a peer when the monitor last looked */
    /* Peers were late a short while ago, so smaller P2P ops than usual wait behind gates too. */
    atomic_bool meets_late_peers;
    uint32_t closed_at; /* when the latest gate closed; if unchanged since that look, it is old */
    uint32_t forced;    /* how many gates have been forced open since `first_forced_ns` */
    int64_t first_forced_ns, off_until_ns, late_until_ns;
};

struct weft_gpu {
    atomic_int references; /* from the communicator, each graph, and each background thread */
    struct weft_device *device;
    struct weft_gpu_limits limits;
    struct weft_connections *connections;
    struct weft_region *state; /* the GPU memory that `dev_comm` and the tables point into */
    struct weft_dev_comm dev_comm;
    uint32_t *table, *internal_table; /* for launches on the program's streams, and on our own */
    CUstream
        internal_stream;   /* our own stream: for init, and P2P ops that need no co-located rank */
    CUevent scratch_event; /* for making one stream wait for another */
    struct weft_stream_order order;
    struct weft_sm_claim claim;
    struct weft_pacing pacing;
    struct weft_engines engines;
    struct weft_gates gates;
    bool fifos_may_be_full; /* a staggered plan ran, so a send may find no slot free */
    struct weft_colocated *colocated;
    pthread_mutex_t buffer_refs_lock;
    struct weft_buffer_refs buffer_refs; /* the registered buffers of launches outside graphs */
    struct weft_gpu *next_in_process;    /* among those that a quiescence needs to be idle */
};

struct weft_gpu_batch {
    struct weft_gpu *gpu;
    struct weft_work work;
};

/* Whether any work that the rank has launched has yet to end. */
bool weft_gpu_is_busy(const struct weft_gpu *gpu);

/* Whether a graph's replay may be running unknown to that, since it records no event of ours. */
static inline bool weft_gpu_hides_replays(const struct weft_gpu *gpu)
{
    return gpu->order.captured && !gpu->limits.orders_graphs;
}

/* Waits for all work launched so far. If the rank fails meanwhile, returns its error at once. */
weft_status weft_gpu_drain(struct weft_gpu *gpu);

/* Ends every spin and stream wait of this rank, now and later. Makes no CUDA call. */
void weft_gpu_abort(struct weft_gpu *gpu);

#endif
