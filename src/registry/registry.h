/*
 * The buffers that a rank has registered, and where the other ranks of its host have mapped them.
 * An *export* is a registration that all those ranks have mapped. A *position* is a rank's index
 * among the ranks of its host. Any thread may call these.
 */
#ifndef WEFT_REGISTRY_REGISTRY_H
#define WEFT_REGISTRY_REGISTRY_H

#include "format/mailbox.h"
#include "memory/mem_alloc.h"

struct weft_registry;
struct weft_export;

/*
 * Returns a reference to an export that contains the whole range, or NULL. Peers keep it mapped,
 * even if it is deregistered, until the reference is released. Cheap when nothing is registered.
 * Accepts a NULL registry.
 */
struct weft_export *weft_registry_find(struct weft_registry *registry, const void *at,
                                       size_t bytes);

/* Whether `stream` is being captured, and the rank registers the buffers of captured calls. */
bool weft_registry_registers_captured(const struct weft_registry *registry, void *stream);

/*
 * Finds the export of a call's buffer, or NULL. With `is_captured`, a range that the program has
 * not registered is registered now, which may wait for the peers to map it. They unmap it once the
 * last reference is released.
 */
struct weft_export *weft_registry_find_for_call(struct weft_registry *registry, const void *at,
                                                size_t bytes, bool is_captured);

/*
 * For each rank of the host, by position: what it must add to our address to get its own. The table
 * is in memory that our executor can read, and does not change while the export has a reference.
 */
const uint64_t *weft_export_offsets(const struct weft_export *exported);

void weft_export_retain(struct weft_export *exported);

/* Drops a reference, with no CUDA call and no wait. The communicator may be gone. Accepts NULL. */
void weft_export_release(struct weft_export *exported);

/* Whether we have mapped a buffer of every local peer, not counting those registered for graphs. */
bool weft_registry_all_peers_export(const struct weft_registry *registry);

/* Which buffers of captured calls are registered without the program asking. */
enum weft_graph_registration {
    WEFT_GRAPH_REGISTERS_NONE,
    WEFT_GRAPH_REGISTERS_FIXED, /* those whose addresses keep their memory until they are freed */
    WEFT_GRAPH_REGISTERS_ALL,   /* also the program's cuMemCreate memory, which it may remap */
};

/* What a registry needs to know about its rank and the other ranks of the host. */
struct weft_registry_params {
    struct weft_id id; /* unique to the communicator */
    int position, count;
    int ranks[WEFT_MAX_LOCAL_RANKS];
    uint64_t processes[WEFT_MAX_LOCAL_RANKS];
    const struct weft_device *device;         /* NULL on host memory */
    const struct weft_host_flags *host_flags; /* says whether the rank has failed */
    const char *obstacle;                     /* why nothing can be exported, or NULL */
    enum weft_graph_registration graph_registration;
    /* These repeat `job` on a new thread until it returns true, the slow one ten times a second. */
    void (*background)(bool (*job)(void *), void *argument);
    void (*background_slow)(bool (*job)(void *), void *argument);
    /* If begin returns true, the process has no call in flight, and launches none, until end. */
    bool (*begin_quiescence)(void);
    void (*end_quiescence)(void);
};

/*
 * Call open and close with the device's CUDA context current, if there is a device. Close the
 * registry, even if opening fails, once the rank's work has ended; on a GPU, in a quiescence.
 */
weft_status weft_registry_open(const struct weft_registry_params *shape,
                               struct weft_registry **registry);
void weft_registry_close(struct weft_registry *registry);

/* A number that no other registration in this process has had. Never 0. */
uint64_t weft_registry_new_number(void);

/*
 * Registers a range as `number`, and waits up to a few seconds for peers to map it. If they cannot,
 * this still succeeds, but there is no export, so calls on the range are staged.
 */
weft_status weft_registry_add(struct weft_registry *registry, uint64_t number, const void *at,
                              size_t bytes);

/* These deregister, with no CUDA call and no wait. False if there is no such registration. */
bool weft_registry_remove(struct weft_registry *registry, uint64_t number);
void weft_registry_remove_all(struct weft_registry *registry);

/* Call when memory is freed: no rank's export that overlaps it is found again. */
void weft_registry_forget(const void *at, size_t bytes);

/* The number by which peers name the export when they look up their mapping of it. */
uint64_t weft_export_number(const struct weft_export *exported);

/*
 * For export `number` of the peer at `position`: gives what to add to its addresses to get ours,
 * and a reference that keeps it mapped whatever the peer does. False if we have not mapped it.
 */
bool weft_registry_borrow(struct weft_registry *registry, int position, uint64_t number,
                          uint64_t *offset, struct weft_region_ref *block);

#endif
