/*
 * Maps the buffers that peers export. One Unix server serves all ranks of the process, and is named
 * after the process's identity, which peers learn at init. A request is the communicator's ID, the
 * 64-bit fields below, and a size for each descriptor, or for cudaMalloc memory one size and a CUDA
 * IPC handle. The reply is the address at which this process mapped it, or 0.
 */
#include "base/bytes.h"
#include "base/descriptor.h"
#include "registry/internal.h"

#include <stdlib.h>
#include <string.h>

enum field { TARGET, OWNER, KIND, NUMBER, PROCESS, BASE, IDENTITY, PLACE, FIELDS };

#define REQUEST_BYTES(sizes) (WEFT_ID_BYTES + 8 * ((size_t)FIELDS + (sizes)))
#define LARGEST_SEGMENT ((uint64_t)1 << 48)

_Static_assert(REQUEST_BYTES(WEFT_FD_MESSAGE_FDS) <= WEFT_FD_MESSAGE_BYTES,
               "a request fits a message");

/* Guards `registries` and their mappings. Never held across a CUDA call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_registry *registries;

static pthread_mutex_t server_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_unix_server *server;
static int server_users;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_mutex_init(&server_lock, NULL);
    for (; registries; registries = registries->next)
        registries->served = registries->uses_server = false;
    server = NULL;
    server_users = 0;
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void name_server(uint64_t process, unsigned char name[WEFT_UNIX_SERVER_NAME_BYTES])
{
    memset(name, 0, WEFT_UNIX_SERVER_NAME_BYTES);
    weft_put64(name, process);
}

int weft_import_request_send(const struct weft_registry *from,
                             const struct weft_import_request *request,
                             struct weft_fd_message *descriptors)
{
    const struct weft_allocation *allocation = &request->allocation;
    const uint64_t fields[FIELDS] = {[TARGET] = (uint64_t)request->target,
                                     [OWNER] = (uint64_t)request->owner,
                                     [KIND] = request->kind,
                                     [NUMBER] = request->number,
                                     [PROCESS] = request->process,
                                     [BASE] = allocation->base,
                                     [IDENTITY] = allocation->identity,
                                     [PLACE] = allocation->offset};
    unsigned char name[WEFT_UNIX_SERVER_NAME_BYTES];

    memcpy(descriptors->bytes, from->shape.id.bytes, WEFT_ID_BYTES);
    for (size_t i = 0; i < FIELDS + allocation->count; i++)
        weft_put64(descriptors->bytes + WEFT_ID_BYTES + 8 * i,
                   i < FIELDS ? fields[i] : allocation->sizes[i - FIELDS]);
    descriptors->length = REQUEST_BYTES(allocation->count);
    if (allocation->is_legacy) {
        memcpy(descriptors->bytes + descriptors->length, &allocation->handle, CU_IPC_HANDLE_SIZE);
        descriptors->length += CU_IPC_HANDLE_SIZE;
    }
    name_server(from->shape.processes[request->target], name);
    int fd = weft_unix_conn();
    if (fd < 0 || (weft_unix_connect(fd, name) && weft_fd_message_send(fd, descriptors)))
        return fd;
    weft_descriptor_close(fd);
    return -1;
}

static uint64_t field(const struct weft_fd_message *message, size_t index)
{
    return weft_get64(message->bytes + WEFT_ID_BYTES + 8 * index);
}

static bool read_request(const struct weft_fd_message *message, struct weft_import_request *request)
{
    bool is_legacy =
        message->fd_count == 0 && message->length == REQUEST_BYTES(1) + CU_IPC_HANDLE_SIZE;

    if (message->lost_fds || (!is_legacy && message->length != REQUEST_BYTES(message->fd_count)) ||
        field(message, KIND) >= WEFT_EXPORT_KINDS ||
        is_legacy != (field(message, KIND) == WEFT_EXPORT_GRAPH_LEGACY) ||
        field(message, TARGET) >= WEFT_MAX_LOCAL_RANKS ||
        field(message, OWNER) >= WEFT_MAX_LOCAL_RANKS)
        return false;
    *request = (struct weft_import_request){
        .target = (int)field(message, TARGET),
        .owner = (int)field(message, OWNER),
        .kind = (enum weft_export_kind)field(message, KIND),
        .number = field(message, NUMBER),
        .process = field(message, PROCESS),
        .allocation = {.base = field(message, BASE),
                       .identity = field(message, IDENTITY),
                       .offset = field(message, PLACE),
                       .count = is_legacy ? 1 : message->fd_count,
                       .is_legacy = is_legacy},
    };
    if (is_legacy)
        memcpy(&request->allocation.handle, message->bytes + REQUEST_BYTES(1), CU_IPC_HANDLE_SIZE);
    for (unsigned i = 0; i < request->allocation.count; i++) {
        uint64_t size = request->allocation.sizes[i] = field(message, FIELDS + i);

        if (size == 0 || size > LARGEST_SEGMENT)
            return false;
        request->allocation.bytes += size;
    }
    return true;
}

static struct weft_registry *find_registry(const unsigned char *id, int position)
{
    struct weft_registry *registry = registries;

    while (registry &&
           (registry->shape.position != position || !weft_id_matches(&registry->shape.id, id)))
        registry = registry->next;
    return registry;
}

static struct weft_peer_mapping **find_mapping(struct weft_registry *registry, int owner,
                                               uint64_t number)
{
    struct weft_peer_mapping **link = &registry->mappings;

    while (*link && ((*link)->owner != owner || (*link)->number != number))
        link = &(*link)->next;
    return link;
}

static struct weft_region_ref copy_block(struct weft_region_ref block)
{
    block.region = block.region ? weft_region_share(block.region->serial) : NULL;
    return block;
}

/* A new reference to the same memory if a rank on this device has it mapped, or an empty block. */
static struct weft_region_ref find_same_memory(const struct weft_peer_mapping *wanted)
{
    for (const struct weft_registry *registry = registries; registry; registry = registry->next)
        for (const struct weft_peer_mapping *mapping = registry->mappings; mapping;
             mapping = mapping->next)
            if (mapping->identity == wanted->identity && mapping->process == wanted->process &&
                mapping->base == wanted->base && mapping->bytes == wanted->bytes &&
                mapping->block.device == wanted->block.device)
                return copy_block(mapping->block);
    return wanted->block;
}

/* Keeps count of the peers that have registered buffers. `change` is 1 on map, and -1 on unmap. */
static void count_mapping(struct weft_registry *registry, const struct weft_peer_mapping *mapping,
                          int change)
{
    int *count = &registry->mappings_of[mapping->owner];

    if (mapping->kind != WEFT_EXPORT_REGISTERED)
        return;
    atomic_fetch_add(&registry->owners, (*count + change > 0) - (*count > 0));
    *count += change;
}

/* Gives `mapping` to local rank `target`. If that has gone, unmaps it and returns false. */
static bool add_mapping(const struct weft_registry_params *shape, int target,
                        struct weft_peer_mapping *mapping)
{
    pthread_mutex_lock(&lock);
    struct weft_registry *registry = find_registry(shape->id.bytes, target);
    if (registry) {
        mapping->next = registry->mappings;
        registry->mappings = mapping;
        count_mapping(registry, mapping, 1);
    } else {
        weft_unmap_queue_add_mapping(shape, mapping);
    }
    pthread_mutex_unlock(&lock);
    return registry;
}

static void unlink_mapping(struct weft_registry *registry, struct weft_peer_mapping **link)
{
    struct weft_peer_mapping *mapping = *link;

    *link = mapping->next;
    count_mapping(registry, mapping, -1);
    weft_unmap_queue_add_mapping(&registry->shape, mapping);
}

static void drop_mapping(const unsigned char *id, int target, int owner, uint64_t number)
{
    pthread_mutex_lock(&lock);
    struct weft_registry *registry = find_registry(id, target);
    struct weft_peer_mapping **link = registry ? find_mapping(registry, owner, number) : NULL;
    if (link && *link)
        unlink_mapping(registry, link);
    pthread_mutex_unlock(&lock);
}

/* Whether `old` maps cudaMalloc memory that its owner must have freed, as `fresh` overlaps it. */
static bool is_replaced(const struct weft_peer_mapping *old, const struct weft_peer_mapping *fresh)
{
    return old->kind == WEFT_EXPORT_GRAPH_LEGACY && old->process == fresh->process &&
           old->identity != fresh->identity && old->base < fresh->base + fresh->bytes &&
           fresh->base < old->base + old->bytes;
}

/*
 * Closes our mappings of freed cudaMalloc memory at the addresses of `fresh`, since the driver may
 * refuse to open the new handle until then. Returns false if any is still open.
 */
static bool close_replaced(const struct weft_peer_mapping *fresh)
{
    pthread_mutex_lock(&lock);
    for (struct weft_registry *registry = registries; registry; registry = registry->next)
        for (struct weft_peer_mapping **link = &registry->mappings; *link;)
            if (is_replaced(*link, fresh))
                unlink_mapping(registry, link);
            else
                link = &(*link)->next;
    pthread_mutex_unlock(&lock);
    return weft_unmap_queue_await_legacy();
}

static bool import(const struct weft_registry_params *shape, struct weft_peer_mapping *mapping,
                   const struct weft_allocation *allocation, const int *fds)
{
    int rank = shape->ranks[shape->position];

    if (!mapping->block.region)
        mapping->block = weft_allocation_import(rank, shape->device, allocation, fds);
    if (!mapping->block.region && allocation->is_legacy && close_replaced(mapping))
        mapping->block = weft_allocation_import(rank, shape->device, allocation, fds);
    return mapping->block.region;
}

static uint64_t map(const struct weft_fd_message *message,
                    const struct weft_import_request *request)
{
    const struct weft_allocation *allocation = &request->allocation;
    struct weft_peer_mapping *mapping = malloc(sizeof *mapping);
    struct weft_registry_params shape;

    if (!mapping)
        return 0;
    *mapping = (struct weft_peer_mapping){.owner = request->owner,
                                          .kind = request->kind,
                                          .number = request->number,
                                          .process = request->process,
                                          .base = allocation->base,
                                          .bytes = allocation->bytes,
                                          .identity = allocation->identity};
    pthread_mutex_lock(&lock);
    const struct weft_registry *registry = find_registry(message->bytes, request->target);
    if (registry) {
        shape = registry->shape;
        mapping->block.device = shape.device;
        mapping->block = find_same_memory(mapping);
    }
    pthread_mutex_unlock(&lock);
    if (!registry || !import(&shape, mapping, allocation, message->fds)) {
        free(mapping);
        return 0;
    }
    uint64_t address = (uintptr_t)mapping->block.region->base;
    mapping->offset = address - mapping->base;
    return add_mapping(&shape, request->target, mapping) ? address : 0;
}

static void serve(void *unused, const struct weft_fd_message *message, int client)
{
    struct weft_import_request request;
    struct weft_fd_message reply = {.length = 8};

    (void)unused;
    if (!read_request(message, &request))
        return;
    if (request.allocation.count == 0) {
        drop_mapping(message->bytes, request.target, request.owner, request.number);
        return;
    }
    weft_put64(reply.bytes, map(message, &request));
    weft_fd_message_send(client, &reply);
}

bool weft_import_in_process(const struct weft_export *exported, int target, const void *at,
                            size_t bytes)
{
    const struct weft_registry_params *shape = &exported->registry->shape;

    pthread_mutex_lock(&lock);
    const struct weft_registry *registry = find_registry(shape->id.bytes, target);
    const struct weft_device *device = registry ? registry->shape.device : NULL;
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; device && device != shape->device && i < exported->segment_count; i++)
        if (!weft_segment_is_reached_by(&exported->segments[i], device))
            return false;
    struct weft_peer_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return false;
    *mapping = (struct weft_peer_mapping){.owner = shape->position,
                                          .kind = exported->kind,
                                          .number = exported->number,
                                          .block = weft_mem_alloc_find(at, bytes)};
    return add_mapping(shape, target, mapping);
}

void weft_import_drop_in_process(const struct weft_export *exported, int target)
{
    const struct weft_registry_params *shape = &exported->registry->shape;

    drop_mapping(shape->id.bytes, target, shape->position, exported->number);
}

bool weft_registry_borrow(struct weft_registry *registry, int position, uint64_t number,
                          uint64_t *offset, struct weft_region_ref *block)
{
    pthread_mutex_lock(&lock);
    const struct weft_peer_mapping *mapping = *find_mapping(registry, position, number);
    if (mapping) {
        *offset = mapping->offset;
        *block = copy_block(mapping->block);
    }
    pthread_mutex_unlock(&lock);
    return mapping;
}

void weft_registry_forget(const void *at, size_t bytes)
{
    weft_graph_exports_forget((uintptr_t)at, bytes);
    pthread_mutex_lock(&lock);
    for (struct weft_registry *registry = registries; registry; registry = registry->next)
        weft_registry_forget_range(registry, (uintptr_t)at, bytes);
    pthread_mutex_unlock(&lock);
}

/*
 * Starts the process's server, unless it runs already. That can fail while a forked child that has
 * yet to exec keeps the old socket's name bound. Peers' calls are then staged.
 */
static weft_status use_server(struct weft_registry *registry)
{
    const struct weft_registry_params *shape = &registry->shape;
    unsigned char name[WEFT_UNIX_SERVER_NAME_BYTES];
    weft_status status = WEFT_OK;

    name_server(shape->processes[shape->position], name);
    pthread_mutex_lock(&server_lock);
    if (!server)
        status = weft_unix_server_open(shape->ranks[shape->position], name, serve, NULL, &server);
    registry->uses_server = status == WEFT_OK;
    server_users += registry->uses_server;
    pthread_mutex_unlock(&server_lock);
    return status;
}

weft_status weft_import_server_add(struct weft_registry *registry)
{
    const struct weft_registry_params *shape = &registry->shape;

    for (int position = 0; position < shape->count && !registry->uses_server; position++)
        if (shape->processes[position] != shape->processes[shape->position])
            WEFT_TRY(use_server(registry));
    pthread_mutex_lock(&lock);
    registry->next = registries;
    registries = registry;
    registry->served = true;
    pthread_mutex_unlock(&lock);
    return WEFT_OK;
}

void weft_import_server_remove(struct weft_registry *registry)
{
    struct weft_registry **link = &registries;

    if (!registry->served)
        return;
    pthread_mutex_lock(&lock);
    while (*link != registry)
        link = &(*link)->next;
    *link = registry->next;
    pthread_mutex_unlock(&lock);
    for (struct weft_peer_mapping *mapping; (mapping = registry->mappings); free(mapping)) {
        registry->mappings = mapping->next;
        weft_region_ref_release(mapping->block);
    }
    pthread_mutex_lock(&server_lock);
    if (registry->uses_server && --server_users == 0) {
        weft_unix_server_close(server);
        server = NULL;
    }
    pthread_mutex_unlock(&server_lock);
}
