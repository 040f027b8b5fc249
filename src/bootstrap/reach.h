/* A rank's first connection, to the root of its ID. */
#ifndef WEFT_BOOTSTRAP_REACH_H
#define WEFT_BOOTSTRAP_REACH_H

#include "bootstrap/dial.h"

/*
 * Gives a connection on which the root, which is at `root`, has welcomed `id`. For a public ID,
 * rank 0 first becomes that root, which turns its `*id` into the instance, and the others wait
 * until it has.
 */
weft_status weft_reach_root(const struct weft_caller *caller, struct weft_id *id,
                            const struct weft_endpoint *root, int *fd);

#endif
