/*
 * Communicators made from others, and pauses in a communicator's life. On a non-blocking
 * communicator, those of these that involve other ranks or the GPU give WEFT_IN_PROGRESS.
 */
#ifndef WEFT_FAMILY_H
#define WEFT_FAMILY_H

#include "weft/weft.h"

#define WEFT_NO_COLOUR (-1)

/*
 * In these two, `*child` is 0 until the child is ready, and must stay valid until then. Without
 * `options` the child takes its parent's.
 */
weft_status weft_comm_split(weft_handle parent, int colour, int key,
                            const struct weft_comm_options *options, weft_handle *child);

/* The excluded ranks do not call it. With `aborts`, the parent's calls are ended first. */
weft_status weft_comm_shrink(weft_handle parent, const int *excluded, int count, bool aborts,
                             const struct weft_comm_options *options, weft_handle *child);

/* Makes the ID with which new ranks call weft_comm_init(), to join the result of a growth. */
weft_status weft_comm_invite(weft_handle parent, struct weft_id *id);

/* One rank must have invited, or have an `id`. Writes the handle at once, as an init does. */
weft_status weft_comm_grow(weft_handle parent, int nranks, const struct weft_id *id,
                           const struct weft_comm_options *options, weft_handle *child);

/* Ends the rank's calls where they stand, and refuses later ones. It can still have children. */
weft_status weft_comm_revoke(weft_handle handle);

/* All ranks call these, to give the inboxes' memory back and to get it again. */
weft_status weft_comm_suspend(weft_handle handle);
weft_status weft_comm_resume(weft_handle handle);

struct weft_comm_facts {
    struct weft_comm_info info;
    int nvml_index;       /* -1 on host memory */
    uint64_t fingerprint; /* the same on all ranks */
    bool suspended;
    /* On the rank's GPU, or without one on its host. */
    uint64_t releasable_bytes, lasting_bytes;
};

/* Fails until the init has succeeded. */
weft_status weft_comm_describe(weft_handle handle, struct weft_comm_facts *facts);

#endif
