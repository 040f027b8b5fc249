/*
 * Where each GPU of a host is, and the path that data takes between any two. Each rank describes
 * only its own GPU, so its process need not see the others.
 *
 * From libnvidia-ml.so.1 this uses nvmlInit_v2, nvmlDeviceGetHandleByPciBusId_v2,
 * nvmlDeviceGetNvLinkState, nvmlDeviceGetNvLinkRemoteDeviceType and
 * nvmlDeviceGetNvLinkRemotePciInfo_v2. From /sys it reads, by realpath() and fopen():
 *
 *   bus/pci/devices/ADDRESS                    a link to the GPU's folder in the PCI tree
 *   numa_node                                  in that folder
 *   max_link_speed, max_link_width             in that folder, and in each bridge's above it
 *   devices/system/node/nodeN/cpumap
 *   devices/system/cpu/cpuN/topology/physical_package_id    for the node's first CPU
 *   devices/system/cpu/modalias                for the CPU's vendor
 */
#ifndef WEFT_TOPOLOGY_TOPOLOGY_H
#define WEFT_TOPOLOGY_TOPOLOGY_H

#include "base/pci.h"
#include "plan/machine.h"

/* The paths that one rank's settings and driver allow. */
struct weft_path_rules {
    uint64_t shares_gpu_memory; /* the driver can export it, and peer access is not turned off */
    uint64_t level;             /* the furthest enum weft_pci_distance for peer access */
    uint64_t has_default_level; /* NCCL_P2P_LEVEL is unset, so the machine decides */
    uint64_t forbids_shm;
};

/* Reads the settings. `exports_memory`: the rank's GPU can share its memory as descriptors. */
struct weft_path_rules weft_path_rules_read(bool exports_memory);

#define WEFT_SITE_PEERS 16

/* A site is what a rank knows of its GPU's place in the host. It consists of 64-bit words. */
struct weft_site {
    struct weft_path_rules rules;
    struct weft_pci_place pci;
    uint64_t socket; /* the CPU package; its NUMA node if that is unknown, or else 0 */
    uint64_t has_amd_cpu;
    uint64_t lists_nvlinks;  /* NVML or the topology file said where its NVLinks lead, if any */
    uint64_t nvlink_mbs;     /* the data that one NVLink carries in one direction */
    uint64_t switch_nvlinks; /* how many lead to an NVSwitch */
    uint64_t peers[WEFT_SITE_PEERS]; /* a PCI address plus the WEFT_PEER_ fields, or 0 */
};

/* What a site holds about another GPU. The flags are the CUDA driver's answers. */
#define WEFT_PEER_VISIBLE (WEFT_PCI_ADDRESS_MASK + 1)
#define WEFT_PEER_DENIED (WEFT_PEER_VISIBLE << 1)  /* no peer access */
#define WEFT_PEER_ATOMICS (WEFT_PEER_VISIBLE << 2) /* native atomics, which only NVLink carries */
#define WEFT_PEER_NVLINK (WEFT_PEER_VISIBLE << 3)  /* added once for each direct NVLink */

/*
 * Describes this process's GPU `ordinal`, once weft_cuda_open() has found one. `cpus` gets the CPUs
 * of its NUMA node, or none. NVML can be slow to start, so it is used only `with_nvml`. A source
 * that is missing is no error, and is logged at INFO.
 */
weft_status weft_site_describe(int rank, int ordinal, bool with_nvml, struct weft_site *site,
                               cpu_set_t *cpus);

/* Fills in only what the folder `sysfs` and the topology file say. `file` may be NULL. */
void weft_site_read(const char *sysfs, const struct weft_topo_file *file, const char *bus,
                    struct weft_site *site, cpu_set_t *cpus);

/* The functions below are pure, and give the same for (a, b) as for (b, a). */

enum weft_pci_distance weft_site_distance(const struct weft_site *a, const struct weft_site *b);

/* How many NVLinks join two GPUs, directly or through NVSwitches. 0 if none, or if unknown. */
int weft_site_nvlinks(const struct weft_site *a, const struct weft_site *b);

/* Why two ranks do not use peer access. */
typedef enum {
    WEFT_DETOUR_NONE,
    WEFT_DETOUR_DISABLED,
    WEFT_DETOUR_NO_EXPORT,
    WEFT_DETOUR_DENIED,
    WEFT_DETOUR_LEVEL,
    WEFT_DETOUR_SOCKETS,
    WEFT_DETOUR_HOST_BRIDGE,
    WEFT_DETOUR_UNPLACED,
    WEFT_DETOUR_UNMAPPED, /* this and LOST_WRITES are found only by the test write at init */
    WEFT_DETOUR_LOST_WRITES,
    WEFT_DETOUR_COUNT
} weft_detour;

/* The text of each reason, for a message that goes "... because <text>". */
extern const char *const weft_detour_reasons[WEFT_DETOUR_COUNT];

struct weft_path {
    enum weft_pci_distance distance;
    weft_reach reach;
    weft_detour detour; /* why `reach` is WEFT_REACH_STAGED */
    bool needs_network; /* it is staged, and NCCL_SHM_DISABLE forbids host memory */
};

/* The path between ranks `a` and `b` of the `count` that a communicator has on one host. */
struct weft_path weft_path_between(const struct weft_site *sites, int count, int a, int b);

/* Describes a host's ranks to the planner. `count` is at most WEFT_MAX_LOCAL_RANKS. */
struct weft_machine weft_sites_machine(const struct weft_site *sites, int count);

#endif
