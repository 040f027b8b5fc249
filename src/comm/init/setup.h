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
    bool has_several_gpus;   /* the job has several GPUs; if not, the topology is not read */
    cpu_set_t near_cpus;     /* the CPUs of our GPU's NUMA node, for the proxy; or none */
    int ranks_on_node;       /* local ranks on that NUMA node, whose proxies share those CPUs */
    struct weft_site *sites; /* where each local rank's GPU is, by position */
    int site_count;
    weft_detour detours[WEFT_MAX_LOCAL_RANKS]; /* why a local peer is reached by host memory */
    struct weft_layout_params layout_params;
};

/*
 * All-gathers one record of 64-bit words from each rank, little-endian on the wire. `mine` points
 * to our record, and `all` to a pointer, which is set to the array. The caller frees that, even on
 * failure. A record of any other size does not compile.
 */
#define WEFT_SETUP_ALLGATHER(setup, mine, all)                                                     \
    ((void)sizeof(struct {                                                                         \
         _Static_assert(sizeof *(mine) % 8 == 0, "a record consists of 64-bit words");             \
         char unused;                                                                              \
     }),                                                                                           \
     weft_setup_allgather(setup, mine, sizeof *(mine), all))
weft_status weft_setup_allgather(const struct weft_setup *setup, const void *mine, size_t bytes,
                                 void *all);

weft_status weft_setup_barrier(const struct weft_setup *setup);

static inline uint32_t weft_setup_first_epoch(const struct weft_setup *setup)
{
    return (uint32_t)setup->peers.of[0].first_epoch;
}

/* All-gathers where each rank's GPU is in its host, and keeps those of our host in `sites`. */
weft_status weft_setup_topology(struct weft_setup *setup);

/* Logs which local peers our GPU reaches through host memory, and why. */
void weft_setup_log_detours(const struct weft_setup *setup);

/* Whether our host has a rank with which we may use neither shared memory nor peer access. */
bool weft_setup_must_leave_host(const struct weft_setup *setup);

/* Makes each rank that must leave its host count as another host, with its co-located ranks. */
weft_status weft_setup_no_shm(struct weft_setup *setup);

/* Makes our inbox, and maps those of our local peers. */
weft_status weft_setup_local(struct weft_setup *setup);

/* Writes to each local peer from the GPU, and moves the links that lose writes to host memory. */
weft_status weft_setup_probe(struct weft_setup *setup);

/* Has the cost model assume host memory, since peer access failed. Every rank must call it. */
void weft_setup_price_as_staged(struct weft_setup *setup);

/* Picks a carrier to the other hosts, if there are any. The layout depends on that choice. */
weft_status weft_setup_network(struct weft_setup *setup);

/* Starts the proxy, and connects to the remote peers that collectives use. */
weft_status weft_setup_remote(struct weft_setup *setup);

/* Agrees on the inbox layout, and links the rank to all its peers. The links are not yet probed. */
weft_status weft_setup_links(struct weft_setup *setup);

/* Prepares for registered buffers and windows. Call with the GPU's context current, if any. */
weft_status weft_setup_registration(struct weft_setup *setup);

/* Opens the control connections, and starts the monitor if there are other ranks. */
weft_status weft_setup_monitor(struct weft_setup *setup);

#endif
