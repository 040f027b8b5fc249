#include "exec/gpu/buffer_refs.h"

#include <stdlib.h>

/*
 * Adds `item` unless the set has it. Returns true if it was new, and the caller must then take a
 * reference. If the set cannot grow, that reference leaks and the buffer stays registered.
 */
static bool add(struct weft_pointer_set *set, void *item)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == item)
            return false;
    if (set->count == set->capacity) {
        size_t capacity = 2 * set->capacity + 4;
        void **items = reallocarray(set->items, capacity, sizeof *items);

        if (!items)
            return true;
        set->items = items;
        set->capacity = capacity;
    }
    set->items[set->count++] = item;
    return true;
}

void weft_buffer_refs_add(struct weft_buffer_refs *refs, const struct weft_work *work)
{
    for (size_t i = 0; i < work->export_count; i++)
        if (add(&refs->exports, work->exports[i]))
            weft_export_retain(work->exports[i]);
    for (size_t i = 0; i < work->net_buffer_count; i++)
        if (add(&refs->net_buffers, work->net_buffers[i]))
            weft_net_buffer_retain(work->net_buffers[i]);
}

void weft_buffer_refs_release(struct weft_buffer_refs *refs)
{
    for (size_t i = 0; i < refs->exports.count; i++)
        weft_export_release(refs->exports.items[i]);
    for (size_t i = 0; i < refs->net_buffers.count; i++)
        weft_net_buffer_release(refs->net_buffers.items[i]);
    free(refs->exports.items);
    free(refs->net_buffers.items);
    *refs = (struct weft_buffer_refs){0};
}
