/* The stages of one rank's init, and the state that they share. */
#ifndef WEFT_COMM_INIT_SETUP_H
#define WEFT_COMM_INIT_SETUP_H

#include "comm/init/gpu_limits.h"

struct weft_setup {
    struct weft_comm *comm;
    struct weft_bootstrap *bootstrap; /* NULL if the communicator has one rank */
    struct weft_id instance;          /* names this init; an ID from NCCL_COMM_ID can be reused */
    struct weft_connections *connections;
    struct weft_peer_infos peers;
    struct weft_inbox_address *addresses; /* by rank */
    bool has_several_gpus;                /* the job has; if not, the topology is not read */
    cpu_set_t near_cpus;                  /* those of our GPU's NUMA node, or none */
    int ranks_on_node;                    /* of our host's ranks, how many have that node */
    struct weft_site *sites;              /* of our host's ranks, by position */
    int site_count;
    weft_detour detours[WEFT_MAX_LOCAL_RANKS]; /* why our GPU uses host memory, by position */
    struct weft_layout_params layout_params;
};

/*
 * `all` is the address of a pointer, which is set to an array of every rank's record. The caller
 * frees that, even on failure. Records consist of 64-bit words, which travel little-endian.
 */
weft_status weft_setup_allgather(const struct weft_setup *setup, const void *mine, size_t bytes,
                                 void *all);

weft_status weft_setup_barrier(const struct weft_setup *setup);

static inline uint32_t weft_setup_first_epoch(const struct weft_setup *setup)
{
    return (uint32_t)setup->peers.of[0].first_epoch;
}

/* Exchanges what each rank knows of its GPU's place, and sets `sites`. */
weft_status weft_setup_topology(struct weft_setup *setup);

/* Says which local peers our GPU reaches through host memory, and why. */
void weft_setup_log_detours(const struct weft_setup *setup);

/* Whether our host has a rank with which we may use neither shared memory nor peer access. */
bool weft_setup_must_leave_host(const struct weft_setup *setup);

/* Makes each rank that must leave its host count as another host, with its co-located ranks. */
weft_status weft_setup_no_shm(struct weft_setup *setup);

/* Makes our inbox, and maps those of our local peers. */
weft_status weft_setup_local(struct weft_setup *setup);

/* Writes to each local peer from the GPU, and moves the links that lose writes to host memory. */
weft_status weft_setup_probe(struct weft_setup *setup);

/* Corrects the layout's costs once a probe has failed. Every rank of the job must call it. */
void weft_setup_price_as_staged(struct weft_setup *setup);

/* Picks a carrier to the other hosts, if there are any. The layout depends on that choice. */
weft_status weft_setup_network(struct weft_setup *setup);

/* Starts the proxy, and connects to the remote peers that collectives use. */
weft_status weft_setup_remote(struct weft_setup *setup);

/* Agrees on the layout, and runs all the stages above but the probe. */
weft_status weft_setup_links(struct weft_setup *setup);

/* Sets comm->registry and comm->windows. Call with the GPU's context current, if there is one. */
weft_status weft_setup_registration(struct weft_setup *setup);

/* Sets comm->control, and comm->monitor if there are other ranks. */
weft_status weft_setup_monitor(struct weft_setup *setup);

#endif
