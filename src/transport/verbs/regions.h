/*
 * Memory that is registered with every port that a rank has started, now or later.
 *
 * Each port gives a region another rkey, but a key has room for one: that of the rank's first port.
 * So every other port has a table of its rkeys, which peers read by RDMA. A key holds that first
 * rkey in bits 0-31, its iova in bits 32-52, the distance from the rkey's hash to its row in bits
 * 53-62, and has bit 63 set. The iova is the region's offset in its first page, which is the lowest
 * that the kernel accepts.
 */
#ifndef WEFT_TRANSPORT_VERBS_REGIONS_H
#define WEFT_TRANSPORT_VERBS_REGIONS_H

#include "transport/verbs/adapter.h"

#include <pthread.h>

#define WEFT_VERBS_TABLE_ROWS 8192
#define WEFT_VERBS_KEY_PROBES 1024

/* Little-endian. */
struct weft_verbs_table_row {
    uint32_t first_rkey, rkey;
};

static inline uint64_t weft_verbs_key_iova(uint64_t key)
{
    return key >> 32 & ((1U << 21) - 1);
}

static inline uint32_t weft_verbs_key_row(uint64_t key)
{
    return (((uint32_t)key * 0x9e3779b1U >> 19) + (uint32_t)(key >> 53) % WEFT_VERBS_KEY_PROBES) %
           WEFT_VERBS_TABLE_ROWS;
}

struct weft_verbs_region {
    struct weft_net_region region;
    struct weft_net_memory pages; /* with a dmabuf descriptor of its own, for ports to come */
    uint64_t iova;
    struct ibv_mr *mrs[WEFT_VERBS_PORTS_MAX]; /* by the port's place */
};

struct weft_verbs_regions {
    pthread_mutex_t lock;
    int port_count, first; /* `first` is the place of the rank's first port */
    struct {
        const struct weft_verbs_adapter *adapter; /* NULL unless the port takes new regions */
        struct weft_verbs_table_row *table;
        struct ibv_mr *table_mr;
    } ports[WEFT_VERBS_PORTS_MAX];
    struct weft_verbs_region **rows; /* NULL if the host has one port */
    uint32_t probes;
};

/* Registers all regions with the port at `place`. False, with errno set, on failure. */
bool weft_verbs_regions_add_port(struct weft_verbs_regions *regions, int place,
                                 const struct weft_verbs_adapter *adapter);

/* No further region is registered with that port. */
void weft_verbs_regions_drop_port(struct weft_verbs_regions *regions, int place);

/* Any thread may call these two. The first gives NULL, with errno set, on failure. */
struct weft_net_region *weft_verbs_regions_add(struct weft_verbs_regions *regions,
                                               const struct weft_net_memory *memory);
void weft_verbs_regions_remove(struct weft_verbs_regions *regions, struct weft_net_region *region);

/* Call when no region is left. */
void weft_verbs_regions_free(struct weft_verbs_regions *regions);

/* A copy of `memory` whose dmabuf descriptor is ours to close, or -1 if no port is to come. */
struct weft_net_memory weft_verbs_keep_memory(const struct weft_verbs_regions *regions,
                                              const struct weft_net_memory *memory);

#endif
