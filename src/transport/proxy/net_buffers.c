#include "transport/proxy/net_buffers.h"

#include "base/config.h"
#include "base/fork.h"
#include "base/sizes.h"
#include "format/proxy_request.h"
#include "memory/gpu_region.h"
#include "memory/mem_alloc_host.h"

#include <stdlib.h>
#include <unistd.h>

/* The most buffers that a rank can have at once. Calls on further ones are staged. */
#define ROWS 4096

static struct weft_net_buffers *tables;

/* Guards all tables and their buffers. A forked child has no proxies, so it forgets them. */
WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_MEM_ALLOC, tables = NULL)

static bool free_memory(void *argument)
{
    struct weft_net_buffer *buffer = argument;

    weft_region_release(buffer->alias);
    weft_region_ref_release(buffer->block);
    free(buffer);
    return true;
}

static void destroy(struct weft_net_buffer *buffer)
{
    weft_net_deregister(buffer->table->net, buffer->region);
    if (buffer->block.device)
        buffer->background(free_memory, buffer);
    else
        free_memory(buffer);
}

/*
 * Before Linux 5.12 a forked child loses any mapping that is pinned, so verbs gets a second mapping
 * of host memory. Returns the buffer's address in that, or NULL.
 */
static char *map_alias(struct weft_net_buffer *buffer, size_t bytes)
{
    const struct weft_region *own = buffer->block.region;
    size_t at = (size_t)(buffer->base - own->base), before = at % (size_t)sysconf(_SC_PAGESIZE);
    int fd = weft_mem_alloc_host_export(own);

    if (fd < 0)
        return NULL;
    buffer->alias = weft_mem_alloc_host_import(fd, own->offset + at - before, before + bytes);
    close(fd);
    return buffer->alias ? buffer->alias->base + before : NULL;
}

static struct weft_net_region *register_on_gpu(const struct weft_net_buffers *table,
                                               struct weft_net_memory memory)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)memory.base % page;
    CUstreamCaptureMode saved;

    if (!weft_device_enter_quietly(table->device, &saved))
        return NULL;
    memory.on_gpu = true;
    memory.dmabuf = weft_gpu_region_dmabuf(&(struct weft_region){
        .base = memory.base - before, .bytes = weft_round_up(before + memory.bytes, page)});
    struct weft_net_region *region = weft_net_register(table->net, &memory);

    if (memory.dmabuf >= 0)
        close(memory.dmabuf);
    weft_device_leave(saved);
    return region;
}

/*
 * Registers a buffer with the carrier, or returns why it cannot. Verbs would go on using pinned
 * pages after the program had mapped others at the same address. So it gets only ncclMemAlloc's
 * memory, which the buffer keeps mapped.
 */
static const char *register_memory(struct weft_net_buffer *buffer, size_t bytes)
{
    const struct weft_net_buffers *table = buffer->table;
    struct weft_net_memory memory = {.base = buffer->base, .bytes = bytes, .dmabuf = -1};

    if (table->is_out_of_reach)
        return "GPUDirect is not in use";
    if (bytes >= WEFT_PLACE_OFFSET_LIMIT)
        return "it is too large";
    if (weft_net_is_rdma(table->net)) {
        buffer->block = weft_mem_alloc_find(buffer->base, bytes);
        if (!buffer->block.region)
            return "take it from ncclMemAlloc";
        if (buffer->block.device != table->device)
            return "it is not on the rank's device";
        if (!table->device && !(memory.base = map_alias(buffer, bytes)))
            return "it cannot be mapped a second time";
    }
    buffer->region =
        table->device ? register_on_gpu(table, memory) : weft_net_register(table->net, &memory);
    if (buffer->region)
        return NULL;
    return table->device ? "it cannot be pinned; see BAR1 in `nvidia-smi -q`"
                         : "it cannot be pinned; see `ulimit -l`";
}

static const char *insert(struct weft_net_buffers *table, struct weft_net_buffer *buffer)
{
    if (!table->rows) {
        table->rows = calloc(ROWS, sizeof(struct weft_net_buffer *));
        if (!table->rows)
            return "there is no memory";
        table->next = tables;
        tables = table;
    }
    while (buffer->row < ROWS && table->rows[buffer->row])
        buffer->row++;
    if (buffer->row == ROWS)
        return "too many buffers are registered";
    table->rows[buffer->row] = buffer;
    table->rows_used = weft_max(table->rows_used, buffer->row + 1);
    atomic_fetch_add(&table->count, 1);
    return NULL;
}

void weft_net_buffers_add(struct weft_net_buffers *table, uint64_t number, const void *at,
                          size_t bytes, weft_background_starter *background,
                          struct weft_net_buffer **added)
{
    if (bytes == 0 || !weft_config_number(WEFT_SETTING_ZERO_COPY))
        return;
    struct weft_net_buffer *buffer = malloc(sizeof *buffer);
    const char *obstacle = "there is no memory";

    if (buffer) {
        *buffer = (struct weft_net_buffer){.table = table,
                                           .references = added ? 2 : 1,
                                           .number = number,
                                           .base = (char *)at,
                                           .background = background};
        obstacle = register_memory(buffer, bytes);
    }
    if (!obstacle) {
        pthread_mutex_lock(&lock);
        obstacle = insert(table, buffer);
        pthread_mutex_unlock(&lock);
    }
    if (obstacle && buffer)
        destroy(buffer);
    if (!obstacle && added)
        *added = buffer;
    weft_log_info(table->rank, "%zu bytes at %p %s over %s%s%s", bytes, at,
                  obstacle ? "will be staged" : "can be zero-copy", weft_net_describe(table->net),
                  obstacle ? ": " : "", obstacle ? obstacle : "");
}

static void release_locked(struct weft_net_buffer *buffer)
{
    if (--buffer->references > 0)
        return;
    buffer->table->rows[buffer->row] = NULL;
    destroy(buffer);
}

static void remove_locked(struct weft_net_buffer *buffer)
{
    buffer->number = 0;
    atomic_fetch_sub(&buffer->table->count, 1);
    release_locked(buffer);
}

/* The buffer in a row of the table, or NULL if there is none or it has been removed. */
static struct weft_net_buffer *listed_in(const struct weft_net_buffers *table, size_t row)
{
    return table->rows[row] && table->rows[row]->number ? table->rows[row] : NULL;
}

void weft_net_buffers_remove(struct weft_net_buffers *table, uint64_t number)
{
    pthread_mutex_lock(&lock);
    for (size_t row = 0; row < table->rows_used; row++)
        if (listed_in(table, row) && table->rows[row]->number == number)
            remove_locked(table->rows[row]);
    pthread_mutex_unlock(&lock);
}

void weft_net_buffers_forget(const void *at, size_t bytes)
{
    pthread_mutex_lock(&lock);
    for (const struct weft_net_buffers *table = tables; table; table = table->next)
        for (size_t row = 0; row < table->rows_used; row++) {
            struct weft_net_buffer *buffer = listed_in(table, row);

            if (buffer && (uintptr_t)buffer->base < (uintptr_t)at + bytes &&
                (uintptr_t)at < (uintptr_t)buffer->base + buffer->region->bytes)
                remove_locked(buffer);
        }
    pthread_mutex_unlock(&lock);
}

struct weft_net_buffer *weft_net_buffers_find(struct weft_net_buffers *table, const void *at,
                                              size_t bytes, uint64_t *place)
{
    struct weft_net_buffer *found = NULL;

    pthread_mutex_lock(&lock);
    for (size_t row = 0; !found && row < table->rows_used; row++) {
        struct weft_net_buffer *buffer = listed_in(table, row);

        if (buffer &&
            weft_range_holds((uintptr_t)buffer->base, buffer->region->bytes, (uintptr_t)at, bytes))
            found = buffer;
    }
    if (found) {
        found->references++;
        *place =
            (found->row + 1) * WEFT_PLACE_OFFSET_LIMIT + (uint64_t)((const char *)at - found->base);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

const struct weft_net_region *weft_net_buffers_region(const struct weft_net_buffers *table,
                                                      uint64_t place)
{
    return table->rows[place / WEFT_PLACE_OFFSET_LIMIT - 1]->region;
}

void weft_net_buffer_retain(struct weft_net_buffer *buffer)
{
    pthread_mutex_lock(&lock);
    buffer->references++;
    pthread_mutex_unlock(&lock);
}

void weft_net_buffer_release(struct weft_net_buffer *buffer)
{
    if (!buffer)
        return;
    pthread_mutex_lock(&lock);
    release_locked(buffer);
    pthread_mutex_unlock(&lock);
}

void weft_net_buffers_close(struct weft_net_buffers *table)
{
    struct weft_net_buffers **entry = &tables;

    if (!table->rows)
        return;
    pthread_mutex_lock(&lock);
    while (*entry != table)
        entry = &(*entry)->next;
    *entry = table->next;
    pthread_mutex_unlock(&lock);
    for (size_t row = 0; row < table->rows_used; row++)
        if (table->rows[row])
            destroy(table->rows[row]);
    free((void *)table->rows);
}
