/* The structs behind a rank's registered buffers, and the calls between this folder's files. */
#ifndef WEFT_REGISTRY_INTERNAL_H
#define WEFT_REGISTRY_INTERNAL_H

#include "memory/export_import.h"
#include "registry/registry.h"

#include <pthread.h>

/* The most exports that a rank can have at once. Calls on further registrations are staged. */
#define WEFT_REGISTRY_ROWS 4096

#define WEFT_REGISTRY_REFUSALS 256

/* Why a buffer was mapped at the peers, which decides how it is passed and when it is unmapped. */
enum weft_export_kind {
    WEFT_EXPORT_REGISTERED,   /* by ncclCommRegister, or for a window */
    WEFT_EXPORT_GRAPH,        /* for a captured call, on cuMemCreate memory */
    WEFT_EXPORT_GRAPH_LEGACY, /* for a captured call, on cudaMalloc memory, by CUDA IPC */
    WEFT_EXPORT_KINDS
};

struct weft_registration {
    uint64_t number, base, bytes;
    struct weft_export *exported; /* NULL if peers cannot map the range */
};

/*
 * Our mapping of a peer's export. For a peer in our own process nothing is mapped, but `block`
 * keeps a buffer from ncclMemAlloc alive.
 */
struct weft_peer_mapping {
    struct weft_peer_mapping *next;
    int owner; /* the exporting rank's position */
    enum weft_export_kind kind;
    uint64_t number, offset;
    uint64_t process, base, bytes, identity; /* equal in all mappings of the same memory */
    struct weft_region_ref block;
};

struct weft_registry {
    atomic_int references; /* one until it is closed, and one for each export */
    struct weft_registry_params shape;
    struct weft_region *table_region;
    uint64_t *table;                 /* for each export, what each peer adds to our addresses */
    const uint64_t *table_on_device; /* `table` at the executor's address for it */
    atomic_size_t export_count;      /* lets a call skip the search when nothing is mapped */
    _Atomic int64_t timed_out_ns;    /* when a peer last failed to answer, or 0 */
    /* A hash table of memory that could not be exported for a graph. New entries overwrite old. */
    _Atomic uint64_t refusals[WEFT_REGISTRY_REFUSALS];

    /* Guards the next fields, and the clearing of `table` and shape.host_flags. */
    pthread_mutex_t lock;
    struct weft_registration *registrations; /* sorted by base */
    size_t count, capacity;
    uint64_t longest; /* bytes of the longest registration so far, which bounds a search */
    bool rows_used[WEFT_REGISTRY_ROWS];
    bool failed; /* the rank failed or was aborted; kept for after the registry is closed */

    /* The peers' buffers that this rank has mapped. The import server's lock guards these. */
    struct weft_registry *next;
    bool served, uses_server;
    struct weft_peer_mapping *mappings;
    int mappings_of[WEFT_MAX_LOCAL_RANKS];
    atomic_int owners; /* how many peers have registered a buffer, other than for graphs */
};

struct weft_export {
    struct weft_export *next; /* in the unmap queue */
    atomic_int references;
    struct weft_registry *registry;
    enum weft_export_kind kind;
    /* Only for a graph's export. The lock of the list of those guards these three. */
    struct weft_export *next_for_graphs;
    bool is_freed, is_replaced; /* its memory has gone, and other memory has the address */
    uint64_t number;
    size_t row;
    bool asked[WEFT_MAX_LOCAL_RANKS]; /* by position: peers that may have a mapping */
    unsigned segment_count;           /* 0 on host memory */
    struct weft_segment segments[];
};

/* Asks rank `target` to map a buffer of rank `owner`, or to unmap it if `allocation` is empty. */
struct weft_import_request {
    int target, owner; /* among the ranks of the host */
    enum weft_export_kind kind;
    uint64_t number, process;
    struct weft_allocation allocation;
};

/* registrations.c */
void weft_registry_release(struct weft_registry *registry);
bool weft_registry_has_failed(struct weft_registry *registry);
void weft_registry_forget_range(struct weft_registry *registry, uint64_t at, uint64_t bytes);

/* export.c. Has every peer map the range. If one does not, logs why and returns NULL. */
struct weft_export *weft_export_make(struct weft_registry *registry, uint64_t number,
                                     enum weft_export_kind kind, const void *at, size_t bytes);

/* Has peers unmap freed memory that a graph still refers to. False if it must be tried again. */
bool weft_export_revoke(struct weft_export *exported);

/* Tells peers to drop their mappings, and frees the export. False if it must be tried again. */
bool weft_export_retire(struct weft_export *exported);

/* graph_exports.c. Takes an export that has no reference left out of the list. */
void weft_graph_exports_remove(const struct weft_export *exported);

/* Notes that a range has been freed, so that peers soon unmap the graphs' exports in it. */
void weft_graph_exports_forget(uint64_t at, uint64_t bytes);

/*
 * import_server.c. Starts or stops taking requests for the registry's rank. Removing it drops its
 * mappings, and may block.
 */
weft_status weft_import_server_add(struct weft_registry *registry);
void weft_import_server_remove(struct weft_registry *registry);

/* Sends a request to another process. Returns the socket on which it may answer, or -1. */
int weft_import_request_send(const struct weft_registry *from,
                             const struct weft_import_request *request,
                             struct weft_fd_message *descriptors);

/* These serve a `target` in our own process, which needs no socket and uses our addresses. */
bool weft_import_in_process(const struct weft_export *exported, int target, const void *at,
                            size_t bytes);
void weft_import_drop_in_process(const struct weft_export *exported, int target);

/* unmap_queue.c. These hand an export or a mapping to a thread that frees it. They never block. */
void weft_unmap_queue_add_export(struct weft_export *exported);
void weft_unmap_queue_add_mapping(const struct weft_registry_params *shape,
                                  struct weft_peer_mapping *mapping);

/* Waits up to 0.1 s for queued mappings of cudaMalloc memory to close. False if some are open. */
bool weft_unmap_queue_await_legacy(void);

#endif
