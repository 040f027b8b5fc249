/* The buffers of ncclMemAlloc: allocates them, and finds them again by address. */
#ifndef WEFT_MEMORY_MEM_ALLOC_H
#define WEFT_MEMORY_MEM_ALLOC_H

#include "memory/region.h"

/* A reference to a region, and the GPU whose context must be current when it is released. */
struct weft_region_ref {
    struct weft_region *region;
    const struct weft_device *device; /* NULL on the host */
};

/* Allocates a buffer on `device`, or in host memory if that is NULL. */
weft_status weft_mem_alloc_create(const struct weft_device *device, size_t bytes, void **pointer);

/*
 * Forgets the buffer that starts at `pointer`, and hands over its reference. The result has no
 * region if there is no such buffer.
 */
struct weft_region_ref weft_mem_alloc_take(const void *pointer);

/* A new reference to the buffer that holds the whole range. No region if there is none. */
struct weft_region_ref weft_mem_alloc_find(const void *at, size_t bytes);

/* Drops the reference in its GPU's context, which may block. Does nothing if it has no region. */
void weft_region_ref_release(struct weft_region_ref block);

#endif
