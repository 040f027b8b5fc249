/*
 * The buffers that a rank has registered, and where the other ranks of its host have mapped them.
 * Any thread may call these.
 */
#ifndef WEFT_REGISTRY_REGISTRY_H
#define WEFT_REGISTRY_REGISTRY_H

#include "weft/types.h"

struct weft_registry;
struct weft_share;

/*
 * Finds a registration that holds the whole range and that every rank of the host can reach, or
 * returns NULL. Peers keep it mapped, even if it is deregistered, until it is released. Cheap when
 * nothing is registered. Accepts a NULL registry.
 */
struct weft_share *weft_registry_find(struct weft_registry *registry, const void *at, size_t bytes);

/*
 * For each rank of the host, by position: what it must add to our address to get its own. The table
 * is in memory that our executor can read, and does not change while the share is held.
 */
const uint64_t *weft_share_offsets(const struct weft_share *share);

void weft_share_retain(struct weft_share *share);

/* Makes no CUDA call and waits for nothing. May come after the communicator's end. Accepts NULL. */
void weft_share_release(struct weft_share *share);

/* Whether every other rank of the host has some buffer mapped here. */
bool weft_registry_hears_from_all(const struct weft_registry *registry);

#endif
