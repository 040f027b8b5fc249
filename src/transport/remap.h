/* Changes the GPU memory behind a region, and keeps its addresses. Call these inside a device. */
#ifndef WEFT_TRANSPORT_REMAP_H
#define WEFT_TRANSPORT_REMAP_H

#include "transport/region.h"

/* Lets go of the memory, which is free once every process has. Harmless on an empty region. */
void weft_remap_empty(struct weft_region *region);

/* Moves the memory of `fresh`, which is as large, into an empty region. Releases `fresh`. */
weft_status weft_remap_fill(int rank, struct weft_region *region, struct weft_region *fresh);

#endif
