/*
 * The program's buffers and windows that are registered with a rank's carrier, so that puts can
 * read and write them with no copy. Executors name their bytes to the proxy by a "place": a
 * buffer's number and an offset in it. Any thread may call these.
 */
#ifndef WEFT_TRANSPORT_PROXY_NET_BUFFERS_H
#define WEFT_TRANSPORT_PROXY_NET_BUFFERS_H

#include "memory/mem_alloc.h"
#include "transport/net/net.h"

/* A function that starts a thread, which calls `job` until that returns true. */
typedef void weft_background_starter(bool (*job)(void *), void *argument);

struct weft_net_buffer {
    struct weft_net_buffers *table;
    int references;  /* one until it is removed, and one for each window, call or graph using it */
    uint64_t number; /* of its registration, or 0 once it has been removed */
    size_t row;
    char *base;
    struct weft_net_region *region;
    struct weft_region_ref block; /* on verbs: the memory, which must stay mapped */
    struct weft_region *alias;    /* on verbs: the second mapping of host memory, which is pinned */
    weft_background_starter *background;
};

struct weft_net_buffers {
    /* The proxy sets these four before the first buffer is added. */
    int rank;
    struct weft_net *net;
    const struct weft_device *device; /* NULL on host memory */
    bool is_out_of_reach;             /* the buffers are on a GPU that the carrier cannot reach */

    struct weft_net_buffers *next; /* the process's next table; listed once `rows` exists */
    struct weft_net_buffer **rows;
    size_t rows_used;    /* the rows from this one on are empty */
    atomic_size_t count; /* buffers that have not been removed */
};

/*
 * Registers a range as `number`. If the carrier cannot use it, logs why, and calls on it are
 * staged. `background` is for freeing GPU memory, which can block. Unless `added` is NULL, it gets
 * a reference to the buffer, if there is one.
 */
void weft_net_buffers_add(struct weft_net_buffers *table, uint64_t number, const void *at,
                          size_t bytes, weft_background_starter *background,
                          struct weft_net_buffer **added);

/* Hides a buffer from new calls. It stays registered with the carrier until its last release. */
void weft_net_buffers_remove(struct weft_net_buffers *table, uint64_t number);

/* Call when memory is freed: removes every rank's buffers that overlap it. */
void weft_net_buffers_forget(const void *at, size_t bytes);

static inline bool weft_net_buffers_are_empty(const struct weft_net_buffers *table)
{
    return atomic_load_explicit(&table->count, memory_order_relaxed) == 0;
}

/* Returns a reference to a buffer that holds the whole range, and sets `*place`; or NULL. */
struct weft_net_buffer *weft_net_buffers_find(struct weft_net_buffers *table, const void *at,
                                              size_t bytes, uint64_t *place);

/* The carrier's registration of a place's buffer. Needs no lock, as the call holds a reference. */
const struct weft_net_region *weft_net_buffers_region(const struct weft_net_buffers *table,
                                                      uint64_t place);

void weft_net_buffer_retain(struct weft_net_buffer *buffer);

/* Drops a reference, if not NULL, with no CUDA call. The table must still be open. */
void weft_net_buffer_release(struct weft_net_buffer *buffer);

/* Deregisters what is left. Call before closing the network. */
void weft_net_buffers_close(struct weft_net_buffers *table);

#endif
