/*
 * The hardware that a timed run takes place on. docs/simulator.md says where each figure is from.
 */
#ifndef SIM_TIMED_CLUSTER_H
#define SIM_TIMED_CLUSTER_H

#include "rig/machines.h"

/* Rates are in bytes a millisecond. */
#define SIM_MB_S ((uint64_t)1000)
#define SIM_GB_S (1000 * SIM_MB_S)

/*
 * Adapter i of every host is on rail i. A leaf switch serves one rail of `leaf_hosts` hosts, and
 * has a link to each spine. All links have the adapters' rate, each way.
 */
struct sim_network {
    uint64_t rate;
    uint64_t hop_ns;       /* from a request to the proxy until the peer sees an empty put */
    uint64_t put_ns;       /* the part of that for which the proxy is busy */
    uint64_t packet_bytes; /* how much an adapter sends on one connection before the next's turn */
    uint64_t window_bytes; /* the most that one connection has on its way */
    uint64_t socket_bytes; /* what the kernel holds of a TCP connection's unsent bytes */
    uint64_t header_bytes; /* for each put */
    uint64_t framing_permille; /* added to its bytes */
    uint64_t burst_ns; /* a token bucket saves up this much of the time that its link is idle */
    uint64_t adapters; /* on each host; its ranks take them in turn */
    uint64_t leaf_hosts, spines;
    /*
     * No spine joins two rails. A slice for another rail is stored over the local link into the GPU
     * of that rail's adapter, and the sender's proxy then puts it by that adapter.
     */
    bool has_rails_apart;
};

/* A GPU, or on host memory a core, which counts as one SM with one team. */
struct sim_processor {
    uint64_t read_rate, write_rate; /* of one SM; a pass takes the longer of the two */
    uint64_t team_percent;          /* of those rates that one of its two teams reaches alone */
    uint64_t pass_ns;               /* for each pass of a team's loop that moves something */
    uint64_t look_ns; /* for one that only looks through chunks in which the rank has no hop */
    uint64_t launch_ns;
    uint64_t
        local_rate; /* to and from the other ranks of its host, each way; 0 if they need no link */
    bool shares_link; /* the adapter's traffic crosses that link too, as it does on PCIe */
};

struct sim_cluster {
    struct sim_processor processor;
    struct sim_network network;
    const struct rig_machine *machine; /* if the job is on one host, or else NULL */
};

/* H100s on NVLink 4, with 400 Gb/s adapters. */
struct sim_cluster sim_cluster_of_gpus(uint64_t adapters);

/* One of the rig's machines. Its teams are as slow as the kernel was measured to be. */
struct sim_cluster sim_cluster_of_machine(const struct rig_machine *machine);

/* Gives the GPUs PCIe 5 x16 in place of NVLink. */
void sim_cluster_use_pcie(struct sim_cluster *cluster);

/* Host memory, and TCP on one link a host, as `weft bench --link-rate` shapes it. */
struct sim_cluster sim_cluster_of_shaped_links(uint64_t bits_a_second);

#endif
