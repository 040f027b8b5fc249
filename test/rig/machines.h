/*
 * Machines with several GPUs, described as data. The rig makes ranks on one GPU see them, and tests
 * with no GPU plan for them. Rates are in MB/s each way, and are the makers', not measurements.
 */
#ifndef RIG_MACHINES_H
#define RIG_MACHINES_H

#include <stdbool.h>
#include <stdint.h>

#define RIG_MAX_GPUS 8
#define RIG_NVSWITCHES 4
#define RIG_NONE (-1)

struct rig_gpu {
    /* Its folder below /sys/devices: host bridge, root port, any switch's two ports, and itself. */
    const char *path;
    int socket, numa_node;
    int host_bridge;    /* numbered through the machine */
    int pcie_switch;    /* likewise, or RIG_NONE. GPUs on one switch share its link to the socket */
    int nvlink_partner; /* the GPU to which all of its NVLinks lead, or RIG_NONE */
};

/* Which GPUs a process sees. */
enum rig_view {
    RIG_SEES_ALL,
    RIG_CUDA_SEES_ONE, /* by CUDA_VISIBLE_DEVICES: NVML sees all, and peers' memory can be mapped */
    RIG_SEES_ONE,      /* in a container: only sysfs shows the others, so none can be mapped */
};

enum rig_peer_access {
    RIG_PEER_ACCESS_WORKS,
    RIG_PEER_ACCESS_ABSENT,
    RIG_PEER_ACCESS_LOSES_WRITES, /* the driver offers it, but an IOMMU drops the stores */
};

/* From near to far, with the names that `nvidia-smi topo -m` gives them. */
enum rig_distance {
    RIG_SAME_GPU,
    RIG_NVLINK,           /* NV# */
    RIG_SAME_SWITCH,      /* PIX */
    RIG_SAME_HOST_BRIDGE, /* PHB */
    RIG_SAME_NUMA_NODE,   /* NODE */
    RIG_ACROSS_SOCKETS,   /* SYS */
};

struct rig_machine {
    const char *name; /* NULL ends rig_machines */
    const char *gpu_name;
    int compute_capability; /* 90 for 9.0 */
    int sms;
    uint16_t pci_device_id;
    int gpu_count;
    const struct rig_gpu *gpus;

    int nvlinks, nvlink_version; /* of each GPU */
    uint32_t nvlink_rate;        /* of one link */
    bool has_nvswitch;           /* every NVLink leads to one of RIG_NVSWITCHES switches */

    int pcie_generation, pcie_lanes; /* of every link in the tree */

    const char *cpu_vendor; /* as CPUID gives it */
    int sockets;            /* each is one NUMA node */
    uint32_t socket_link_rate;
    uint32_t memory_rate; /* of one socket, for reads and writes together */
    /* The most that one GPU's stores to another reach across sockets, far below the link's rate. */
    uint32_t peer_rate_across_sockets;

    enum rig_view view;
    enum rig_peer_access peer_access;
};

/* nvswitch, nvlink-pairs, pcie, consumer and containers; then masked and lossy, which vary them. */
extern const struct rig_machine rig_machines[];

/* NULL if there is none of that name. */
const struct rig_machine *rig_machine_named(const char *name);

/* As sysfs spells it, such as 0000:1b:00.0. CUDA and NVML use capitals. */
const char *rig_bus_id(const struct rig_machine *machine, int gpu);
const char *rig_nvswitch_bus_id(int nvswitch);
unsigned rig_bus_of(const char *bus_id); /* 0x1b */
void rig_uuid(int gpu, unsigned char uuid[16]);

/* The NVSwitch to which a GPU's `link` leads. */
int rig_nvswitch_of_link(int link);

/* How many NVLinks carry traffic from `a` to `b`. Through NVSwitches, all peers share them. */
int rig_nvlinks_between(const struct rig_machine *machine, int a, int b);

enum rig_distance rig_distance(const struct rig_machine *machine, int a, int b);
/* The same, if there were no NVLink. */
enum rig_distance rig_pcie_distance(const struct rig_machine *machine, int a, int b);

/* What the driver reports of two GPUs, to a process that sees both. */
bool rig_has_peer_access(const struct rig_machine *machine, int a, int b);
bool rig_has_atomics(const struct rig_machine *machine, int a, int b);

/* Whether the process of GPU `a` can map the memory of `b`. */
bool rig_can_map(const struct rig_machine *machine, int a, int b);

/* Of one PCIe link, after line coding but before packet headers: 63,015 for PCIe 5 x16. */
uint32_t rig_pcie_rate(const struct rig_machine *machine);

#endif
