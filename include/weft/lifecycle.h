/*
 * Split, shrink, grow, revoke, suspend and resume. On a non-blocking communicator, those calls that
 * involve other ranks or the GPU return WEFT_IN_PROGRESS.
 */
#ifndef WEFT_LIFECYCLE_H
#define WEFT_LIFECYCLE_H

#include "weft/weft.h"

#define WEFT_NO_COLOUR (-1)

/*
 * In a split or shrink, `*child` is 0 until the child is ready, and must stay valid until then.
 * Without `options` the child takes its parent's.
 */
weft_status weft_comm_split(weft_handle parent, int colour, int key,
                            const struct weft_comm_options *options, weft_handle *child);

/* The excluded ranks do not call it. With `aborts`, the parent's calls are ended first. */
weft_status weft_comm_shrink(weft_handle parent, const int *excluded, int count, bool aborts,
                             const struct weft_comm_options *options, weft_handle *child);

/* Makes the ID that new ranks pass to weft_comm_init(), to join the result of weft_comm_grow(). */
weft_status weft_comm_make_grow_id(weft_handle parent, struct weft_id *id);

/* One rank must have called weft_comm_make_grow_id(), or pass its `id`. Sets `*child` at once. */
weft_status weft_comm_grow(weft_handle parent, int nranks, const struct weft_id *id,
                           const struct weft_comm_options *options, weft_handle *child);

/* Aborts the rank's calls and refuses later ones. The communicator can still be split or shrunk. */
weft_status weft_comm_revoke(weft_handle handle);

/* All ranks must call these. Suspend frees the inboxes' memory, and resume allocates it again. */
weft_status weft_comm_suspend(weft_handle handle);
weft_status weft_comm_resume(weft_handle handle);

struct weft_comm_properties {
    struct weft_comm_info info;
    int nvml_index; /* -1 on host memory */
    bool suspended;
    /* The memory that a suspend frees, and that it keeps: on the GPU, or else on the host. */
    uint64_t releasable_bytes, lasting_bytes;
};

/* Fails unless the communicator's init has succeeded. */
weft_status weft_comm_describe(weft_handle handle, struct weft_comm_properties *facts);

#endif
