/* Retires exports and releases mappings, which may block, on a thread that ends when done. */
#include "registry/internal.h"

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_export *exports;
static struct weft_peer_mapping *mappings;
static bool running;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    exports = NULL;
    mappings = NULL;
    running = false;
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Both functions release the lock while they work. False if some peer could not be told yet. */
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

static void release_mappings(void)
{
    while (mappings) {
        struct weft_peer_mapping *mapping = mappings;

        mappings = mapping->next;
        pthread_mutex_unlock(&lock);
        weft_region_ref_release(mapping->block);
        free(mapping);
        pthread_mutex_lock(&lock);
    }
}

static bool drain(void *unused)
{
    bool done = true;

    (void)unused;
    pthread_mutex_lock(&lock);
    do {
        done = retire_exports();
        release_mappings();
    } while (done && exports);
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
    pthread_mutex_lock(&lock);
    mapping->next = mappings;
    mappings = mapping;
    start_and_unlock(shape);
}
