/* Frees our exports, and unmaps peers' buffers, on a background thread, since both may block. */
#include "base/clock.h"
#include "registry/internal.h"

#include <poll.h>
#include <stdlib.h>

#define LEGACY_WAIT_NS (100 * WEFT_NS_PER_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_export *exports;
static struct weft_peer_mapping *mappings, *legacy_mappings;
static atomic_int legacy_count; /* mappings of cudaMalloc memory that are yet to be closed */
static bool (*begin_quiescence)(void);
static void (*end_quiescence)(void);
static bool running;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    exports = NULL;
    mappings = legacy_mappings = NULL;
    legacy_count = 0;
    running = false;
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Frees the queued exports, dropping `lock` meanwhile. False if some peer could not be told yet. */
static bool retire_exports(void)
{
    struct weft_export *exported = exports;
    bool all = true;

    exports = NULL;
    for (struct weft_export *next; exported; exported = next) {
        next = exported->next;
        pthread_mutex_unlock(&lock);
        bool retired = weft_export_retire(exported);
        pthread_mutex_lock(&lock);
        if (!retired) {
            exported->next = exports;
            exports = exported;
            all = false;
        }
    }
    return all;
}

static void release_mappings(struct weft_peer_mapping **list)
{
    while (*list) {
        struct weft_peer_mapping *mapping = *list;

        *list = mapping->next;
        pthread_mutex_unlock(&lock);
        weft_region_ref_release(mapping->block);
        atomic_fetch_sub(&legacy_count, list == &legacy_mappings);
        free(mapping);
        pthread_mutex_lock(&lock);
    }
}

/*
 * Closing a cudaMalloc mapping may wait for all kernels and block launches, one of which a kernel
 * of ours could be waiting for. So it needs a quiescence, and returns false if there is none now.
 */
static bool release_legacy_mappings(void)
{
    bool (*begin)(void) = begin_quiescence;

    if (!legacy_mappings)
        return true;
    pthread_mutex_unlock(&lock);
    bool is_quiescent = begin();
    pthread_mutex_lock(&lock);
    if (is_quiescent) {
        release_mappings(&legacy_mappings);
        end_quiescence();
    }
    return is_quiescent;
}

static bool drain(void *unused)
{
    bool done = true;

    (void)unused;
    pthread_mutex_lock(&lock);
    do {
        done = retire_exports();
        release_mappings(&mappings);
        done &= release_legacy_mappings();
    } while (done && (exports || mappings));
    running = !done;
    pthread_mutex_unlock(&lock);
    return done;
}

static void start_and_unlock(const struct weft_registry_params *shape)
{
    if (!running)
        shape->background(drain, NULL);
    running = true;
    pthread_mutex_unlock(&lock);
}

void weft_unmap_queue_add_export(struct weft_export *exported)
{
    pthread_mutex_lock(&lock);
    exported->next = exports;
    exports = exported;
    start_and_unlock(&exported->registry->shape);
}

void weft_unmap_queue_add_mapping(const struct weft_registry_params *shape,
                                  struct weft_peer_mapping *mapping)
{
    bool is_legacy = mapping->kind == WEFT_EXPORT_GRAPH_LEGACY && mapping->block.region;
    struct weft_peer_mapping **list = is_legacy ? &legacy_mappings : &mappings;

    pthread_mutex_lock(&lock);
    mapping->next = *list;
    *list = mapping;
    if (is_legacy) {
        atomic_fetch_add(&legacy_count, 1);
        begin_quiescence = shape->begin_quiescence;
        end_quiescence = shape->end_quiescence;
    }
    start_and_unlock(shape);
}

bool weft_unmap_queue_await_legacy(void)
{
    int64_t deadline = weft_now_ns() + LEGACY_WAIT_NS;

    while (atomic_load(&legacy_count) > 0 && weft_now_ns() < deadline)
        poll(NULL, 0, 1);
    return atomic_load(&legacy_count) == 0;
}
