/* A rank's way to its root. */
#ifndef WEFT_BOOTSTRAP_DIAL_H
#define WEFT_BOOTSTRAP_DIAL_H

#include "weft/types.h"

#include <poll.h>
#include <stdatomic.h>

/* Gives a connection on which the root has welcomed `id`. */
weft_status weft_dial(const struct weft_id *id, int rank, const atomic_uint *cancel, int *fd);

/* Polls for a moment at most. Fails if `cancel`, which may be NULL, is set. */
weft_status weft_dial_wait(struct pollfd *polls, unsigned count, int rank,
                           const atomic_uint *cancel);

#endif
