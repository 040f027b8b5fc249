/* A rank's registrations, sorted by address, and the search for the export that covers a buffer. */
#include "base/sizes.h"
#include "memory/pinned_buffer.h"
#include "registry/internal.h"

#include <stdlib.h>
#include <string.h>

static int rank_of(const struct weft_registry *registry)
{
    return registry->shape.ranks[registry->shape.position];
}

/* Allocates the peers' address offsets at init: pinning later could wait for a spinning kernel. */
static weft_status make_table(struct weft_registry *registry)
{
    size_t bytes = WEFT_REGISTRY_ROWS * (size_t)registry->shape.count * sizeof(uint64_t);
    char *address = NULL;

    WEFT_TRY(weft_pinned_buffer_create(rank_of(registry), registry->shape.device, bytes,
                                       &registry->table_region, &address));
    registry->table = (uint64_t *)registry->table_region->base;
    registry->table_on_device = (const uint64_t *)address;
    return WEFT_OK;
}

weft_status weft_registry_open(const struct weft_registry_params *shape,
                               struct weft_registry **registry)
{
    struct weft_registry *made = *registry = calloc(1, sizeof *made);

    if (!made)
        return weft_fail(WEFT_ERR_SYSTEM, shape->ranks[shape->position], "out of memory");
    made->references = 1;
    made->shape = *shape;
    pthread_mutex_init(&made->lock, NULL);
    if (shape->obstacle)
        return WEFT_OK;
    WEFT_TRY(make_table(made));
    return weft_import_server_add(made);
}

bool weft_registry_has_failed(struct weft_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    const struct weft_host_flags *host_flags = registry->shape.host_flags;
    if (host_flags)
        registry->failed = __atomic_load_n(&host_flags->aborted, __ATOMIC_RELAXED) ||
                           __atomic_load_n(&host_flags->fault, __ATOMIC_RELAXED);
    bool failed = registry->failed;
    pthread_mutex_unlock(&registry->lock);
    return failed;
}

void weft_registry_close(struct weft_registry *registry)
{
    if (!registry)
        return;
    weft_import_server_remove(registry);
    weft_registry_has_failed(registry);
    pthread_mutex_lock(&registry->lock);
    registry->shape.host_flags = NULL;
    registry->table = NULL;
    pthread_mutex_unlock(&registry->lock);
    weft_region_release(registry->table_region);
    weft_registry_release(registry);
}

void weft_registry_release(struct weft_registry *registry)
{
    if (atomic_fetch_sub(&registry->references, 1) != 1)
        return;
    pthread_mutex_destroy(&registry->lock);
    free(registry->registrations);
    free(registry);
}

uint64_t weft_registry_new_number(void)
{
    /* Numbers start far from any number or address that a program might pass by mistake. */
    static _Atomic uint64_t last = UINT64_C(0x5745) << 48;

    return atomic_fetch_add(&last, 1) + 1;
}

/* How many registrations start at or before the address. */
static size_t count_up_to(const struct weft_registry *registry, uint64_t address)
{
    size_t low = 0, high = registry->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (registry->registrations[middle].base <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool insert(struct weft_registry *registry, struct weft_registration registration)
{
    if (registry->count == registry->capacity) {
        size_t capacity = weft_max(2 * registry->capacity, 16);
        void *grown = realloc(registry->registrations, capacity * sizeof registration);

        if (!grown)
            return false;
        registry->registrations = grown;
        registry->capacity = capacity;
    }
    size_t index = count_up_to(registry, registration.base);
    struct weft_registration *place = &registry->registrations[index];
    memmove(place + 1, place, (registry->count++ - index) * sizeof *place);
    *place = registration;
    registry->longest = weft_max(registry->longest, registration.bytes);
    atomic_fetch_add(&registry->export_count, registration.exported != NULL);
    return true;
}

weft_status weft_registry_add(struct weft_registry *registry, uint64_t number, const void *at,
                              size_t bytes)
{
    struct weft_registration registration = {number, (uintptr_t)at, bytes, NULL};
    const struct weft_device *device = registry->shape.device;
    CUstreamCaptureMode saved = CU_STREAM_CAPTURE_MODE_GLOBAL;

    if (device)
        WEFT_TRY(weft_device_enter(rank_of(registry), device, &saved));
    if (bytes > 0)
        registration.exported =
            weft_export_make(registry, number, WEFT_EXPORT_REGISTERED, at, bytes);
    if (device)
        weft_device_leave(saved);
    pthread_mutex_lock(&registry->lock);
    bool inserted = insert(registry, registration);
    pthread_mutex_unlock(&registry->lock);
    if (inserted)
        return WEFT_OK;
    weft_export_release(registration.exported);
    return weft_fail(WEFT_ERR_SYSTEM, rank_of(registry), "out of memory");
}

static void release_export(struct weft_registry *registry, struct weft_registration *registration)
{
    atomic_fetch_sub(&registry->export_count, registration->exported != NULL);
    weft_export_release(registration->exported);
    registration->exported = NULL;
}

bool weft_registry_remove(struct weft_registry *registry, uint64_t number)
{
    size_t index = 0;

    pthread_mutex_lock(&registry->lock);
    while (index < registry->count && registry->registrations[index].number != number)
        index++;
    bool found = index < registry->count;
    if (found) {
        struct weft_registration *place = &registry->registrations[index];

        release_export(registry, place);
        memmove(place, place + 1, (--registry->count - index) * sizeof *place);
    }
    pthread_mutex_unlock(&registry->lock);
    return found;
}

void weft_registry_remove_all(struct weft_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    while (registry->count > 0)
        release_export(registry, &registry->registrations[--registry->count]);
    pthread_mutex_unlock(&registry->lock);
}

void weft_registry_forget_range(struct weft_registry *registry, uint64_t at, uint64_t bytes)
{
    pthread_mutex_lock(&registry->lock);
    for (size_t i = count_up_to(registry, at + bytes - 1); i-- > 0;)
        if (registry->registrations[i].base + registry->registrations[i].bytes > at)
            release_export(registry, &registry->registrations[i]);
    pthread_mutex_unlock(&registry->lock);
}

static struct weft_export *look_up(struct weft_registry *registry, uint64_t at, uint64_t bytes)
{
    struct weft_export *exported = NULL;

    pthread_mutex_lock(&registry->lock);
    for (size_t i = count_up_to(registry, at); !exported && i-- > 0;) {
        const struct weft_registration *registration = &registry->registrations[i];

        if (at - registration->base >= registry->longest)
            break;
        if (weft_range_holds(registration->base, registration->bytes, at, bytes))
            exported = registration->exported;
    }
    if (exported)
        weft_export_retain(exported);
    pthread_mutex_unlock(&registry->lock);
    return exported;
}

/* Whether the program has freed the memory without telling us, even if its address is reused. */
static bool is_stale(const struct weft_export *exported, uint64_t at, uint64_t bytes)
{
    for (unsigned i = 0; i < exported->segment_count; i++) {
        const struct weft_segment *segment = &exported->segments[i];

        if (segment->base < at + bytes && at < segment->base + segment->bytes &&
            !weft_segment_lasts(segment))
            return true;
    }
    return false;
}

static void forget_export(struct weft_registry *registry, const struct weft_export *exported)
{
    pthread_mutex_lock(&registry->lock);
    for (size_t i = 0; i < registry->count; i++)
        if (registry->registrations[i].exported == exported)
            release_export(registry, &registry->registrations[i]);
    pthread_mutex_unlock(&registry->lock);
}

struct weft_export *weft_registry_find(struct weft_registry *registry, const void *at, size_t bytes)
{
    while (registry && atomic_load_explicit(&registry->export_count, memory_order_relaxed) > 0) {
        struct weft_export *exported = look_up(registry, (uintptr_t)at, bytes);

        if (!exported || !is_stale(exported, (uintptr_t)at, bytes))
            return exported;
        forget_export(registry, exported);
        weft_export_release(exported);
    }
    return NULL;
}

bool weft_registry_all_peers_export(const struct weft_registry *registry)
{
    return registry && atomic_load(&registry->owners) == registry->shape.count - 1;
}
