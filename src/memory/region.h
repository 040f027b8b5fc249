/*
 * A region is a reference-counted mapping of memory that other ranks can map too: by its serial
 * number within the process, or by a descriptor from another. The kernel and the driver count
 * mappings, so the memory outlives a rank that exits, and nothing is left behind.
 */
#ifndef WEFT_MEMORY_REGION_H
#define WEFT_MEMORY_REGION_H

#include "driver/device.h"

struct weft_pin;

struct weft_region {
    struct weft_region *next;
    uint64_t serial;
    int references;
    char *base;
    size_t bytes;
    void (*unmap)(struct weft_region *region);
    CUmemGenericAllocationHandle allocation; /* for GPU memory */
    struct weft_pin *pins; /* for host memory: the ranges that are registered with CUDA */
    uint64_t offset;       /* in its memfd, if other regions share that */
};

/* Whether [at, at + length) lies within [base, base + bytes). Cannot overflow. */
static inline bool weft_range_holds(uint64_t base, uint64_t bytes, uint64_t at, uint64_t length)
{
    return at >= base && length <= bytes && at - base <= bytes - length;
}

/* Makes a region, with one reference, of a finished `mapping`. Unmaps that on failure. */
weft_status weft_region_adopt(int rank, struct weft_region mapping, struct weft_region **region);

/* A new reference to the region with that serial number, or NULL if it is gone. */
struct weft_region *weft_region_share(uint64_t serial);

/* Drops a reference, if not NULL. If a GPU maps the region, this needs a context, and may block. */
void weft_region_release(struct weft_region *region);

#endif
