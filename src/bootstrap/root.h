/* The thread that serves all the IDs that this process has made. It exists only while one is live.
 */
#ifndef WEFT_BOOTSTRAP_ROOT_H
#define WEFT_BOOTSTRAP_ROOT_H

#include "weft/types.h"

/* Whether this process made `id`, and still serves it. */
bool weft_root_serves(const struct weft_id *id);

/*
 * If it does, tells the other ranks that `rank` gave up. Unlike a message to the root, this needs
 * no descriptor, and has happened by the time the caller can exit. A caller that never `joined`
 * cannot fail ranks that have met without it.
 */
void weft_root_abandon(const struct weft_id *id, int rank, bool joined, const char *reason);

#endif
