/* Has the other ranks of the host map a buffer, and later unmap it. */
#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "registry/internal.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A peer may never reply: it may be stopped, or its driver may wait for a kernel that needs us. */
#define REPLY_TIMEOUT_NS (3 * WEFT_NS_PER_S)

#define REASON_BYTES 96

/* Added to any address of a buffer, this gives one at which no GPU has memory. */
#define FAULTING_OFFSET (UINT64_C(1) << 62)

/* One attempt to have all local peers map a buffer. */
struct attempt {
    struct weft_export *exported;
    const void *at;
    size_t bytes;
    struct weft_import_request request;
    struct weft_fd_message message;
    int sockets[WEFT_MAX_LOCAL_RANKS];
    char reason[REASON_BYTES];
};

static bool is_same_process(const struct weft_registry_params *shape, int position)
{
    return shape->processes[position] == shape->processes[shape->position];
}

static uint64_t *row_of(const struct weft_export *exported)
{
    return exported->registry->table + exported->row * (size_t)exported->registry->shape.count;
}

static bool blame(struct attempt *attempt, int position, const char *what)
{
    snprintf(attempt->reason, sizeof attempt->reason, "rank %d %s",
             attempt->exported->registry->shape.ranks[position], what);
    return false;
}

static bool export_memory(struct attempt *attempt)
{
    const struct weft_export *exported = attempt->exported;
    struct weft_allocation *allocation = &attempt->request.allocation;

    if (exported->kind == WEFT_EXPORT_GRAPH_LEGACY)
        return weft_allocation_export_legacy(exported->segments, allocation);
    if (exported->segment_count)
        return weft_allocation_export_gpu(exported->segments, exported->segment_count, allocation,
                                          &attempt->message);
    struct weft_region_ref block = weft_mem_alloc_find(attempt->at, attempt->bytes);
    bool done = weft_allocation_export_host(block.region, allocation, &attempt->message);
    weft_region_ref_release(block);
    return done;
}

static bool ask(struct attempt *attempt, int position)
{
    struct weft_export *exported = attempt->exported;

    if (is_same_process(&exported->registry->shape, position)) {
        exported->asked[position] =
            weft_import_in_process(exported, position, attempt->at, attempt->bytes);
        return exported->asked[position] || blame(attempt, position, "cannot reach it");
    }
    if (attempt->request.allocation.count == 0 && !export_memory(attempt))
        return blame(attempt, position, "is in another process; take it from ncclMemAlloc");
    attempt->request.target = position;
    attempt->sockets[position] =
        weft_import_request_send(exported->registry, &attempt->request, &attempt->message);
    exported->asked[position] = attempt->sockets[position] >= 0;
    return exported->asked[position] || blame(attempt, position, "has gone, or takes no requests");
}

static bool await_reply(struct attempt *attempt, int position, int64_t deadline)
{
    struct pollfd readable = {.fd = attempt->sockets[position], .events = POLLIN};
    struct weft_fd_message reply;

    while (!weft_fd_message_receive(readable.fd, &reply)) {
        int64_t left = deadline - weft_now_ns();

        if (left <= 0)
            atomic_store(&attempt->exported->registry->timed_out_ns, deadline);
        if (errno != EAGAIN || left <= 0)
            return blame(attempt, position, "did not answer");
        poll(&readable, 1, (int)(left / WEFT_NS_PER_MS) + 1);
    }
    weft_fd_message_close_fds(&reply);
    uint64_t address = reply.length == 8 ? weft_get64(reply.bytes) : 0;
    row_of(attempt->exported)[position] = address - attempt->request.allocation.base;
    return address || blame(attempt, position, "would not map it");
}

/* Sends every request before it waits for any reply, so that peers map in parallel. */
static bool ask_all(struct attempt *attempt)
{
    const struct weft_registry_params *shape = &attempt->exported->registry->shape;
    bool agreed = true;

    attempt->request.owner = shape->position;
    attempt->request.kind = attempt->exported->kind;
    attempt->request.number = attempt->exported->number;
    attempt->request.process = shape->processes[shape->position];
    for (int position = 0; position < shape->count; position++) {
        row_of(attempt->exported)[position] = 0;
        attempt->sockets[position] = -1;
        agreed = agreed && (position == shape->position || ask(attempt, position));
    }
    weft_fd_message_close_fds(&attempt->message);
    int64_t deadline = weft_now_ns() + REPLY_TIMEOUT_NS;
    for (int position = 0; position < shape->count; position++) {
        agreed =
            agreed && (attempt->sockets[position] < 0 || await_reply(attempt, position, deadline));
        weft_descriptor_close(attempt->sockets[position]);
    }
    return agreed;
}

static bool take_row(struct weft_registry *registry, size_t *row)
{
    pthread_mutex_lock(&registry->lock);
    bool *unused = memchr(registry->rows_used, false, sizeof registry->rows_used);
    if (unused) {
        *unused = true;
        *row = (size_t)(unused - registry->rows_used);
    }
    pthread_mutex_unlock(&registry->lock);
    return unused;
}

/* Allocates an export that no peer has mapped yet. Returns NULL, or why it cannot. */
static const char *create(struct weft_registry *registry, uint64_t number, const void *at,
                          size_t bytes, struct weft_export **created)
{
    struct weft_segment segments[WEFT_FD_MESSAGE_FDS];
    const char *obstacle = registry->shape.obstacle;
    unsigned count = 0;

    if (!obstacle && registry->shape.device)
        obstacle = weft_allocation_list_segments(at, bytes, segments, &count);
    if (obstacle)
        return obstacle;
    struct weft_export *exported = malloc(sizeof *exported + count * sizeof *segments);
    if (!exported)
        return "there is no memory";
    *exported = (struct weft_export){
        .references = 1, .registry = registry, .number = number, .segment_count = count};
    memcpy(exported->segments, segments, count * sizeof *segments);
    if (!take_row(registry, &exported->row)) {
        free(exported);
        return "too many buffers are registered";
    }
    atomic_fetch_add(&registry->references, 1);
    *created = exported;
    return NULL;
}

struct weft_export *weft_export_make(struct weft_registry *registry, uint64_t number,
                                     enum weft_export_kind kind, const void *at, size_t bytes)
{
    const char *whose = kind == WEFT_EXPORT_REGISTERED ? "" : "a graph's ";
    int rank = registry->shape.ranks[registry->shape.position];
    struct weft_export *exported = NULL;
    const char *obstacle = create(registry, number, at, bytes, &exported);
    struct attempt attempt = {.exported = exported, .at = at, .bytes = bytes};

    if (exported)
        exported->kind = kind;
    if (exported && ask_all(&attempt)) {
        weft_log_info(rank, "registered %s%zu bytes at %p for zero-copy", whose, bytes, at);
        return exported;
    }
    weft_log_info(rank, "registered %s%zu bytes at %p, which local peers will not map: %s", whose,
                  bytes, at, exported ? attempt.reason : obstacle);
    if (exported)
        weft_unmap_queue_add_export(exported);
    return NULL;
}

const uint64_t *weft_export_offsets(const struct weft_export *exported)
{
    return exported->registry->table_on_device +
           exported->row * (size_t)exported->registry->shape.count;
}

uint64_t weft_export_number(const struct weft_export *exported)
{
    return exported->number;
}

void weft_export_retain(struct weft_export *exported)
{
    atomic_fetch_add(&exported->references, 1);
}

void weft_export_release(struct weft_export *exported)
{
    if (exported && atomic_fetch_sub(&exported->references, 1) == 1)
        weft_unmap_queue_add_export(exported);
}

/* Tells a peer to unmap the export. False if its listen queue is full, so try again later. */
static bool tell_to_drop(const struct weft_export *exported, int position)
{
    const struct weft_registry *registry = exported->registry;
    struct weft_import_request request = {
        .target = position, .owner = registry->shape.position, .number = exported->number};
    struct weft_fd_message message = {0};

    if (is_same_process(&registry->shape, position)) {
        weft_import_drop_in_process(exported, position);
        return true;
    }
    int fd = weft_import_request_send(registry, &request, &message);
    weft_descriptor_close(fd);
    return fd >= 0 || errno != EAGAIN;
}

/*
 * Tells every peer to unmap the export, unless this rank has failed. A call that was cut short may
 * leave peers still using the buffer, so they then keep their mappings until their own end.
 */
static bool tell_all_to_drop(struct weft_export *exported)
{
    struct weft_registry *registry = exported->registry;
    bool failed = weft_registry_has_failed(registry), told = true;

    for (int position = 0; !failed && position < registry->shape.count; position++) {
        exported->asked[position] = exported->asked[position] && !tell_to_drop(exported, position);
        told &= !exported->asked[position];
    }
    return told;
}

/*
 * Sets the peers' offsets to invalid addresses first. If the graph is launched again they then
 * fault, and do not write to whatever they have since mapped there.
 */
bool weft_export_revoke(struct weft_export *exported)
{
    struct weft_registry *registry = exported->registry;

    pthread_mutex_lock(&registry->lock);
    for (int position = 0; registry->table && position < registry->shape.count; position++)
        if (!is_same_process(&registry->shape, position))
            __atomic_store_n(&row_of(exported)[position], FAULTING_OFFSET, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&registry->lock);
    return tell_all_to_drop(exported);
}

bool weft_export_retire(struct weft_export *exported)
{
    struct weft_registry *registry = exported->registry;

    if (exported->kind != WEFT_EXPORT_REGISTERED)
        weft_graph_exports_remove(exported);
    if (!tell_all_to_drop(exported))
        return false;
    pthread_mutex_lock(&registry->lock);
    registry->rows_used[exported->row] = false;
    pthread_mutex_unlock(&registry->lock);
    weft_registry_release(registry);
    free(exported);
    return true;
}
