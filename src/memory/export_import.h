/*
 * Finds the allocations behind a buffer of the program, and exports them to other processes or
 * imports them. A segment is one physical allocation of GPU memory, as cuMemCreate or
 * cudaMalloc makes. The first is shared by a descriptor, and the second by CUDA's *legacy* IPC.
 */
#ifndef WEFT_MEMORY_EXPORT_IMPORT_H
#define WEFT_MEMORY_EXPORT_IMPORT_H

#include "io/unix_server.h"
#include "memory/mem_alloc.h"

/* Adjacent segments, as sent to a peer. `identity` changes if their addresses get other memory. */
struct weft_allocation {
    uint64_t base, bytes, identity;
    uint64_t offset; /* for host memory: the offset in its memfd */
    unsigned count;
    uint64_t sizes[WEFT_FD_MESSAGE_FDS]; /* of the `count` segments, in bytes */
    bool is_legacy; /* it is one segment, and has `handle` in place of a descriptor */
    CUipcMemHandle handle;
};

/* `id` is CUDA's buffer ID, which changes if the segment is freed and its addresses are reused. */
struct weft_segment {
    uint64_t base, bytes, id;
};

/*
 * Lists the segments of a range, at most WEFT_FD_MESSAGE_FDS. Returns NULL, or else the reason why
 * it cannot. A CUDA context must be current.
 */
const char *weft_allocation_list_segments(const void *at, size_t bytes,
                                          struct weft_segment *segments, unsigned *count);

enum weft_allocator {
    WEFT_ALLOCATOR_OTHER, /* such as a stream-ordered pool, a graph's node, or managed memory */
    WEFT_ALLOCATOR_CUDA_MALLOC, /* in the device's own context */
    WEFT_ALLOCATOR_MEM_ALLOC,   /* ncclMemAlloc */
    WEFT_ALLOCATOR_MEM_CREATE,  /* the program's own cuMemCreate */
};

/* Finds out which API allocated the segment. Call with the device's context current. */
enum weft_allocator weft_segment_allocator(const struct weft_segment *segment,
                                           const struct weft_device *device);

/* Describes a cudaMalloc segment for a peer, with its CUDA IPC handle. */
bool weft_allocation_export_legacy(const struct weft_segment *segment,
                                   struct weft_allocation *allocation);

/* These describe memory for a peer. Close the descriptors put in `message`, even on failure. */
bool weft_allocation_export_gpu(const struct weft_segment *segments, unsigned count,
                                struct weft_allocation *allocation,
                                struct weft_fd_message *message);
bool weft_allocation_export_host(const struct weft_region *region,
                                 struct weft_allocation *allocation,
                                 struct weft_fd_message *message);

/* Maps what a peer exported. The result has no region if the memory cannot be mapped. */
struct weft_region_ref weft_allocation_import(int rank, const struct weft_device *device,
                                              const struct weft_allocation *allocation,
                                              const int *fds);

/* Whether the segment is still mapped at its address. */
bool weft_segment_lasts(const struct weft_segment *segment);

/* Whether the segment was freed, and other memory now has its address. */
bool weft_segment_is_replaced(const struct weft_segment *segment);

/* Whether another context of this process can use the segment at the same address. */
bool weft_segment_is_reached_by(const struct weft_segment *segment,
                                const struct weft_device *device);

#endif
