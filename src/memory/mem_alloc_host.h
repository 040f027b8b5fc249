/*
 * ncclMemAlloc's host memory, which other processes can map. All of it is cut from one sparse
 * memfd, so any number of buffers costs one descriptor.
 */
#ifndef WEFT_MEMORY_MEM_ALLOC_HOST_H
#define WEFT_MEMORY_MEM_ALLOC_HOST_H

#include "memory/region.h"

/* Allocates from the memfd, or if that cannot grow, private memory that peers cannot map. */
weft_status weft_mem_alloc_host_create(size_t bytes, struct weft_region **region);

/* A descriptor of the memfd, for the caller to close, or -1. The region starts at its `offset`. */
int weft_mem_alloc_host_export(const struct weft_region *region);

/* Maps part of a peer's memfd. NULL if that fails. */
struct weft_region *weft_mem_alloc_host_import(int fd, uint64_t offset, uint64_t bytes);

#endif
