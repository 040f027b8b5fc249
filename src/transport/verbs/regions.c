#include "transport/verbs/regions.h"

#include "base/sizes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define GPU_PAGE_BYTES (2 * WEFT_MIB)
#define TABLE_BYTES (WEFT_VERBS_TABLE_ROWS * sizeof(struct weft_verbs_table_row))

struct weft_net_memory weft_verbs_keep_memory(const struct weft_verbs_regions *regions,
                                              const struct weft_net_memory *memory)
{
    struct weft_net_memory kept = *memory;
    bool is_needed = regions->port_count > 1 && memory->on_gpu && memory->dmabuf >= 0;

    kept.dmabuf = is_needed ? fcntl(memory->dmabuf, F_DUPFD_CLOEXEC, 0) : -1;
    return kept;
}

static bool register_at(const struct weft_verbs_regions *regions, int place,
                        struct weft_verbs_region *region)
{
    region->mrs[place] =
        weft_verbs_register(regions->ports[place].adapter, &region->pages, region->iova,
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    return region->mrs[place] != NULL;
}

/* Writes a region's rkey to a port's table. No peer knows the key, or uses this port, yet. */
static void fill_row(const struct weft_verbs_regions *regions, int place,
                     const struct weft_verbs_region *region)
{
    if (regions->ports[place].table && region->mrs[place])
        regions->ports[place].table[weft_verbs_key_row(region->region.key)] =
            (struct weft_verbs_table_row){htole32((uint32_t)region->region.key),
                                          htole32(region->mrs[place]->rkey)};
}

/* The table gets whole pages, because a forked child loses every page that is registered. */
static bool make_table(struct weft_verbs_regions *regions, int place)
{
    void *table = regions->ports[place].table = aligned_alloc(TABLE_BYTES, TABLE_BYTES);

    if (!table)
        return false;
    memset(table, 0, TABLE_BYTES);
    regions->ports[place].table_mr =
        weft_ibv.reg_mr_iova2(regions->ports[place].adapter->domain, table, TABLE_BYTES,
                              (uintptr_t)table, IBV_ACCESS_REMOTE_READ);
    return regions->ports[place].table_mr != NULL;
}

bool weft_verbs_regions_add_port(struct weft_verbs_regions *regions, int place,
                                 const struct weft_verbs_adapter *adapter)
{
    pthread_mutex_lock(&regions->lock);
    regions->ports[place].adapter = adapter;
    bool added = place == regions->first || make_table(regions, place);

    for (size_t row = 0; added && regions->rows && row < WEFT_VERBS_TABLE_ROWS; row++)
        if (regions->rows[row] && (added = register_at(regions, place, regions->rows[row])))
            fill_row(regions, place, regions->rows[row]);
    if (!added)
        regions->ports[place].adapter = NULL;
    pthread_mutex_unlock(&regions->lock);
    return added;
}

void weft_verbs_regions_drop_port(struct weft_verbs_regions *regions, int place)
{
    pthread_mutex_lock(&regions->lock);
    regions->ports[place].adapter = NULL;
    pthread_mutex_unlock(&regions->lock);
}

/* Finds a free row in the rkey tables. The search rotates, so a key recurs only after 1,000. */
static bool take_row(struct weft_verbs_regions *regions, struct weft_verbs_region *region)
{
    if (!regions->rows &&
        !(regions->rows = calloc(WEFT_VERBS_TABLE_ROWS, sizeof(struct weft_verbs_region *))))
        return false;
    for (int tries = 0; tries < WEFT_VERBS_KEY_PROBES; tries++) {
        uint64_t key = region->region.key | (uint64_t)(regions->probes++ % WEFT_VERBS_KEY_PROBES)
                                                << 53;

        if (regions->rows[weft_verbs_key_row(key)])
            continue;
        regions->rows[weft_verbs_key_row(key)] = region;
        region->region.key = key;
        for (int place = 0; place < regions->port_count; place++)
            fill_row(regions, place, region);
        return true;
    }
    errno = ENOSPC;
    return false;
}

static bool register_everywhere(struct weft_verbs_regions *regions,
                                struct weft_verbs_region *region, uint64_t key_iova)
{
    errno = ENODEV;
    if (!regions->ports[regions->first].adapter)
        return false;
    for (int place = 0; place < regions->port_count; place++)
        if (regions->ports[place].adapter && !register_at(regions, place, region))
            return false;
    region->region.key = UINT64_C(1) << 63 | key_iova << 32 | region->mrs[regions->first]->rkey;
    return regions->port_count == 1 || take_row(regions, region);
}

static void free_region(struct weft_verbs_region *region)
{
    int error = errno;

    for (int place = 0; place < WEFT_VERBS_PORTS_MAX; place++)
        if (region->mrs[place])
            weft_ibv.dereg_mr(region->mrs[place]);
    if (region->pages.dmabuf >= 0)
        close(region->pages.dmabuf);
    free(region);
    errno = error;
}

/*
 * An iova must lie as far into its page as the memory does, and a GPU's pages are larger than the
 * host's. A dmabuf covers whole pages of the host, so GPU memory is registered in those.
 */
struct weft_net_region *weft_verbs_regions_add(struct weft_verbs_regions *regions,
                                               const struct weft_net_memory *memory)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t iova = (uintptr_t)memory->base % (memory->on_gpu ? GPU_PAGE_BYTES : page);
    uint64_t before = memory->on_gpu ? iova % page : 0;
    struct weft_verbs_region *made = malloc(sizeof *made);

    if (!made)
        return NULL;
    *made =
        (struct weft_verbs_region){{memory->base, memory->bytes, 0}, *memory, iova - before, {0}};
    made->pages.base -= before;
    made->pages.bytes = weft_round_up(before + memory->bytes, memory->on_gpu ? page : 1);

    pthread_mutex_lock(&regions->lock);
    bool added = register_everywhere(regions, made, iova);
    if (added)
        made->pages = weft_verbs_keep_memory(regions, &made->pages);
    pthread_mutex_unlock(&regions->lock);
    if (added)
        return &made->region;
    made->pages.dmabuf = -1;
    free_region(made);
    return NULL;
}

void weft_verbs_regions_remove(struct weft_verbs_regions *regions, struct weft_net_region *region)
{
    uint32_t row = weft_verbs_key_row(region->key);

    pthread_mutex_lock(&regions->lock);
    if (regions->rows)
        regions->rows[row] = NULL;
    for (int place = 0; place < regions->port_count; place++)
        if (regions->ports[place].table)
            regions->ports[place].table[row] = (struct weft_verbs_table_row){0};
    pthread_mutex_unlock(&regions->lock);
    free_region((struct weft_verbs_region *)region);
}

void weft_verbs_regions_free(struct weft_verbs_regions *regions)
{
    for (int place = 0; place < regions->port_count; place++) {
        if (regions->ports[place].table_mr)
            weft_ibv.dereg_mr(regions->ports[place].table_mr);
        free(regions->ports[place].table);
    }
    free((void *)regions->rows);
}
