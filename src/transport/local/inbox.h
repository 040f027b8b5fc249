/*
 * A rank's inbox, and its links to the inboxes of its local peers. A rank's `position` is its index
 * among the ranks of its host.
 *
 * Every rank has a region of host memory: its weft_host_flags, then a mailbox for each peer. A GPU
 * rank may also have mailboxes in GPU memory. Each pair of ranks uses the one kind or the other.
 */
#ifndef WEFT_TRANSPORT_LOCAL_INBOX_H
#define WEFT_TRANSPORT_LOCAL_INBOX_H

#include "format/mailbox.h"
#include "memory/region.h"
#include "transport/local/fd_exchange.h"

typedef enum {
    WEFT_TRANSPORT_PROCESS, /* the peer is in this process, so we use its mapping */
    WEFT_TRANSPORT_IPC,     /* the peer's GPU memory, mapped here */
    WEFT_TRANSPORT_SHM,     /* host shared memory */
    WEFT_TRANSPORT_COUNT
} weft_transport;

extern const char *const weft_transport_names[WEFT_TRANSPORT_COUNT];

/* What a peer needs to find an inbox. */
struct weft_inbox_address {
    struct weft_fd_exchange_name fd_exchange; /* where peers fetch its descriptors */
    uint64_t host_serial, gpu_serial;         /* name its regions to peers in the same process */
    uint64_t gpu_bytes;                       /* 0 without mailboxes in GPU memory */
};

struct weft_inbox_params {
    int rank;
    int position, count; /* our index among the ranks of our host, and their number */
    size_t mailbox_bytes;
    size_t flags_bytes;         /* the FIFOs' counters, at the start of each mailbox */
    struct weft_device *device; /* NULL on host memory */
    bool in_gpu_memory;         /* whether to make mailboxes in GPU memory too */
    bool has_doorbells;         /* on a GPU: some rank's stream may wait for a doorbell */
    const atomic_uint *cancel;  /* ends a wait for a peer's memory; may be NULL */
};

struct weft_inbox_peer {
    struct weft_region *host, *gpu;
    bool same_process; /* `gpu` is the mapping of a rank in this process */
    weft_transport transport;
    char *in, *out;     /* the peer's mailbox in our inbox, and ours in its */
    uint32_t *doorbell; /* what wakes the peer: its doorbell for us, or its futex */
    struct weft_host_flags *host_flags;
};

/* A local peer to link to. */
struct weft_inbox_target {
    int position, rank;
    const struct weft_inbox_address *address;
    bool same_process;
};

/*
 * With a device, its context must be current in every call. Mailboxes, doorbells and
 * `gpu_host_flags` are then at the addresses that kernels use.
 */
struct weft_inbox {
    struct weft_inbox_params params;
    struct weft_host_flags *host_flags, *gpu_host_flags;

    struct weft_inbox_peer peers[WEFT_MAX_LOCAL_RANKS]; /* by position, with our own regions */
    char *saved_flags; /* the mailboxes' counters, while suspended */
    struct weft_id id;
    /* These serve our regions' descriptors to peers, until weft_inbox_stop_serving(). */
    struct weft_fd_exchange *fd_exchange;
    int host_fd, gpu_fd;
};

/* Allocates our regions, and starts serving them to peers. Destroy the inbox even if this fails. */
weft_status weft_inbox_create(const struct weft_inbox_params *params, const struct weft_id *id,
                              struct weft_inbox_address *address, struct weft_inbox **inbox);

/*
 * Links to a peer, replacing any earlier link. With `through_gpu`, the peer's `out` is left NULL if
 * our GPU cannot access the peer's, and the caller should link again through host memory.
 */
weft_status weft_inbox_link(struct weft_inbox *inbox, const struct weft_inbox_target *target,
                            bool through_gpu);

/* Serves our regions' descriptors at a new socket, `*name`, until weft_inbox_stop_serving(). */
weft_status weft_inbox_offer(struct weft_inbox *inbox, struct weft_fd_exchange_name *name);

/* A descriptor of the GPU memory that rank `peer` offers. It is the caller's to close. */
weft_status weft_inbox_fetch_gpu(const struct weft_inbox *inbox, int peer,
                                 const struct weft_fd_exchange_name *name, int *fd);

/* Stops serving our regions' descriptors, and closes them. Call once every peer has linked. */
void weft_inbox_stop_serving(struct weft_inbox *inbox);

/* Frees the inbox, if not NULL. Never waits for peers, whose mappings keep the memory alive. */
void weft_inbox_destroy(struct weft_inbox *inbox);

#endif
