/* Regions of shared host memory, each a memfd: it has no name, and costs only the pages touched. */
#ifndef WEFT_MEMORY_SHM_H
#define WEFT_MEMORY_SHM_H

#include "memory/region.h"

/* Makes a zeroed region. The caller must close `*fd` unless it is -1, even if this fails. */
weft_status weft_shm_create(int rank, size_t bytes, struct weft_region **region, int *fd);

weft_status weft_shm_import(int rank, int fd, size_t bytes, struct weft_region **region);

/*
 * Has the region's pages come from the NUMA node of `device`, if that is known and has room,
 * whichever process touches them first. Call before any is touched. `device` may be NULL.
 */
void weft_shm_place(const struct weft_region *region, const struct weft_device *device);

/*
 * Pins whole pages of the region for GPUs, which see them at `*address`. A range may be pinned
 * twice, but two different ranges must not overlap.
 */
weft_status weft_shm_pin(int rank, struct weft_region *region, size_t at, size_t bytes,
                         char **address);

#endif
