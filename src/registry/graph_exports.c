/*
 * Registers the buffers of captured calls. Local peers map whole allocations, and all calls on the
 * same allocations share that mapping, which is an export. Only graphs hold references to it, and
 * calls outside a graph never find it, so the peers unmap it with the last graph. A program may
 * also free a buffer and keep a graph that it will not launch again, so a thread watches for that.
 */
#include "base/clock.h"
#include "base/sizes.h"
#include "registry/internal.h"

#include <string.h>

/* After a peer fails to answer, nothing is registered for this long: each try costs seconds. */
#define BACKOFF_NS (60 * WEFT_NS_PER_S)

/* cudaMalloc packs smaller allocations into one block, which a peer would map and keep whole. */
#define LEAST_LEGACY_BYTES (2 * WEFT_MIB)

/* Guards `exports`, the list of those made for graphs. An export leaves it before it is freed. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_export *exports;
static bool is_watching;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    exports = NULL;
    is_watching = false;
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Notes whether the program has freed the export's memory, or destroyed its whole context. */
static void check_memory(struct weft_export *exported)
{
    CUstreamCaptureMode saved;

    if (!weft_device_enter_quietly(exported->registry->shape.device, &saved)) {
        exported->is_freed = true;
        return;
    }
    for (unsigned i = 0; i < exported->segment_count; i++) {
        exported->is_replaced |= weft_segment_is_replaced(&exported->segments[i]);
        exported->is_freed |= exported->is_replaced || !weft_segment_lasts(&exported->segments[i]);
    }
    weft_device_leave(saved);
}

/*
 * Has peers unmap the exports whose memory was freed. A free can begin while the graph still runs,
 * so this normally waits until no call is in flight. But once other memory has the address, the
 * free has ended. Peers then unmap at once, or a replay would use the old memory unnoticed.
 */
static void revoke_freed(bool is_quiescent)
{
    pthread_mutex_lock(&lock);
    for (struct weft_export **link = &exports; *link;)
        if ((is_quiescent ? (*link)->is_freed : (*link)->is_replaced) && weft_export_revoke(*link))
            *link = (*link)->next_for_graphs;
        else
            link = &(*link)->next_for_graphs;
    pthread_mutex_unlock(&lock);
}

/* Runs ten times a second to find freed buffers. Returns true, to stop, once no export is left. */
static bool watch(void *unused)
{
    bool (*begin_quiescence)(void) = NULL;
    void (*end_quiescence)(void) = NULL;

    (void)unused;
    pthread_mutex_lock(&lock);
    for (struct weft_export *exported = exports; exported; exported = exported->next_for_graphs) {
        check_memory(exported);
        if (exported->is_freed) {
            begin_quiescence = exported->registry->shape.begin_quiescence;
            end_quiescence = exported->registry->shape.end_quiescence;
        }
    }
    bool is_empty = !exports;
    is_watching = !is_empty;
    pthread_mutex_unlock(&lock);
    if (!begin_quiescence)
        return is_empty;
    bool is_quiescent = begin_quiescence();

    revoke_freed(is_quiescent);
    if (is_quiescent)
        end_quiescence();
    return is_empty;
}

static void add(struct weft_export *exported)
{
    pthread_mutex_lock(&lock);
    exported->next_for_graphs = exports;
    exports = exported;
    if (!is_watching)
        exported->registry->shape.background_slow(watch, NULL);
    is_watching = true;
    pthread_mutex_unlock(&lock);
}

void weft_graph_exports_remove(const struct weft_export *exported)
{
    struct weft_export **link = &exports;

    pthread_mutex_lock(&lock);
    while (*link && *link != exported)
        link = &(*link)->next_for_graphs;
    if (*link)
        *link = exported->next_for_graphs;
    pthread_mutex_unlock(&lock);
}

void weft_graph_exports_forget(uint64_t at, uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    for (struct weft_export *exported = exports; exported; exported = exported->next_for_graphs)
        exported->is_freed |= weft_range_holds(at, bytes, exported->segments->base, 1);
    pthread_mutex_unlock(&lock);
}

/* Takes a reference, unless the last one has gone and the export is about to be freed. */
static bool try_retain(struct weft_export *exported)
{
    int references = atomic_load(&exported->references);

    while (references > 0)
        if (atomic_compare_exchange_weak(&exported->references, &references, references + 1))
            return true;
    return false;
}

/*
 * A new reference to an export of exactly these allocations, or NULL. CUDA's buffer IDs are
 * compared too, so new memory at an old address does not match.
 */
static struct weft_export *share(const struct weft_registry *registry,
                                 const struct weft_segment *segments, unsigned count)
{
    pthread_mutex_lock(&lock);
    struct weft_export *exported = exports;
    while (exported && !(exported->registry == registry && exported->segment_count == count &&
                         memcmp(exported->segments, segments, count * sizeof *segments) == 0 &&
                         !exported->is_freed && try_retain(exported)))
        exported = exported->next_for_graphs;
    pthread_mutex_unlock(&lock);
    return exported;
}

/*
 * Returns NULL, or why these allocations should not be registered for a graph. A program may map
 * other memory at the addresses of its own cuMemCreate allocations and launch the graph again, as
 * vLLM does when it wakes from sleep. Peers would then still use the old memory.
 */
static const char *find_obstacle(const struct weft_registry_params *shape,
                                 const struct weft_segment *segments, unsigned count,
                                 enum weft_export_kind *kind)
{
    enum weft_allocator allocator = weft_segment_allocator(segments, shape->device);

    *kind = allocator == WEFT_ALLOCATOR_CUDA_MALLOC ? WEFT_EXPORT_GRAPH_LEGACY : WEFT_EXPORT_GRAPH;
    if (allocator == WEFT_ALLOCATOR_OTHER)
        return "it is not from cudaMalloc on this GPU, ncclMemAlloc or cuMemCreate";
    if (allocator == WEFT_ALLOCATOR_MEM_CREATE)
        return shape->graph_registration == WEFT_GRAPH_REGISTERS_ALL
                   ? NULL
                   : "it is from cuMemCreate; if it is never remapped, set NCCL_GRAPH_REGISTER=1";
    if (count > 1)
        return "it spans several allocations";
    return segments->bytes < LEAST_LEGACY_BYTES ? "its allocation is below 2 MiB" : NULL;
}

static struct weft_export *make(struct weft_registry *registry, const struct weft_segment *segments,
                                unsigned count)
{
    const struct weft_registry_params *shape = &registry->shape;
    const void *at = (const void *)segments->base;
    size_t bytes = segments[count - 1].base + segments[count - 1].bytes - segments->base;
    enum weft_export_kind kind;
    const char *obstacle = find_obstacle(shape, segments, count, &kind);

    if (!obstacle)
        return weft_export_make(registry, weft_registry_new_number(), kind, at, bytes);
    weft_log_info(shape->ranks[shape->position], "a graph's %zu bytes at %p will be staged: %s",
                  bytes, at, obstacle);
    return NULL;
}

static struct weft_export *share_or_make(struct weft_registry *registry, const void *at,
                                         size_t bytes)
{
    struct weft_segment segments[WEFT_FD_MESSAGE_FDS];
    unsigned count = 0;

    if (weft_allocation_list_segments(at, bytes, segments, &count) || count == 0)
        return NULL;
    struct weft_export *exported = share(registry, segments, count);
    uint64_t key = segments->id ^ segments[count - 1].id << 32;
    _Atomic uint64_t *refusal = &registry->refusals[segments->id % WEFT_REGISTRY_REFUSALS];
    int64_t timed_out_ns = atomic_load(&registry->timed_out_ns);

    if (exported || atomic_load(refusal) == key ||
        (timed_out_ns && weft_now_ns() - timed_out_ns < BACKOFF_NS))
        return exported;
    exported = make(registry, segments, count);
    if (exported)
        add(exported);
    else
        atomic_store(refusal, key);
    return exported;
}

struct weft_export *weft_registry_find_for_call(struct weft_registry *registry, const void *at,
                                                size_t bytes, bool is_captured)
{
    struct weft_export *exported = weft_registry_find(registry, at, bytes);
    CUstreamCaptureMode saved;

    if (exported || !is_captured || !weft_device_enter_quietly(registry->shape.device, &saved))
        return exported;
    exported = share_or_make(registry, at, bytes);
    weft_device_leave(saved);
    return exported;
}

/* The NULL stream cannot be captured. If the query fails, so will the launch, which reports it. */
bool weft_registry_registers_captured(const struct weft_registry *registry, void *stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUstreamCaptureMode saved;

    if (!stream || !registry || !registry->shape.device || registry->shape.obstacle ||
        registry->shape.graph_registration == WEFT_GRAPH_REGISTERS_NONE ||
        !weft_device_enter_quietly(registry->shape.device, &saved))
        return false;
    CUresult result = weft_cuda.StreamIsCapturing(stream, &status);
    weft_device_leave(saved);
    return result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}
