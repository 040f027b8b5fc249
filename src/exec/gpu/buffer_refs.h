/* A set of references to registered buffers, which keeps them usable by peers and the network. */
#ifndef WEFT_EXEC_GPU_BUFFER_REFS_H
#define WEFT_EXEC_GPU_BUFFER_REFS_H

#include "exec/work.h"

struct weft_pointer_set {
    void **items;
    size_t count, capacity;
};

struct weft_buffer_refs {
    struct weft_pointer_set exports, net_buffers;
};

/* Takes a reference to each registered buffer of `work` that is not in the set yet. */
void weft_buffer_refs_add(struct weft_buffer_refs *refs, const struct weft_work *work);

/* Drops every reference, and empties the set. Makes no CUDA call. */
void weft_buffer_refs_release(struct weft_buffer_refs *refs);

#endif
