#include "machines.h"

#include <stdlib.h>
#include <string.h>

#define BRIDGE(bus, port) "pci0000:" #bus "/0000:" #bus ":" #port ".0"
#define SWITCH(up, down, port) "/0000:" #up ":00.0/0000:" #down ":" #port ".0"
#define GPU(bus) "/0000:" #bus ":00.0"

/* Each GPU has a host bridge and a PCIe switch of its own, as on an HGX board. */
static const struct rig_gpu hgx[] = {
    {BRIDGE(15, 01) SWITCH(16, 17, 00) GPU(1b), 0, 0, 0, 0, RIG_NONE},
    {BRIDGE(3d, 01) SWITCH(3e, 3f, 00) GPU(43), 0, 0, 1, 1, RIG_NONE},
    {BRIDGE(4c, 01) SWITCH(4d, 4e, 00) GPU(52), 0, 0, 2, 2, RIG_NONE},
    {BRIDGE(5b, 01) SWITCH(5c, 5d, 00) GPU(61), 0, 0, 3, 3, RIG_NONE},
    {BRIDGE(97, 01) SWITCH(98, 99, 00) GPU(9d), 1, 1, 4, 4, RIG_NONE},
    {BRIDGE(bd, 01) SWITCH(be, bf, 00) GPU(c3), 1, 1, 5, 5, RIG_NONE},
    {BRIDGE(cb, 01) SWITCH(cc, cd, 00) GPU(d1), 1, 1, 6, 6, RIG_NONE},
    {BRIDGE(d9, 01) SWITCH(da, db, 00) GPU(df), 1, 1, 7, 7, RIG_NONE},
};

static const struct rig_gpu bridged_pairs[] = {
    {BRIDGE(16, 01) GPU(17), 0, 0, 0, RIG_NONE, 1},
    {BRIDGE(64, 01) GPU(65), 0, 0, 1, RIG_NONE, 0},
    {BRIDGE(c9, 01) GPU(ca), 1, 1, 2, RIG_NONE, 3},
    {BRIDGE(e2, 01) GPU(e3), 1, 1, 3, RIG_NONE, 2},
};

/* Each socket has two switches, and each switch two GPUs. */
static const struct rig_gpu switched[] = {
    {BRIDGE(16, 01) SWITCH(17, 18, 00) GPU(19), 0, 0, 0, 0, RIG_NONE},
    {BRIDGE(16, 01) SWITCH(17, 18, 01) GPU(1a), 0, 0, 0, 0, RIG_NONE},
    {BRIDGE(4a, 01) SWITCH(4b, 4c, 00) GPU(4d), 0, 0, 1, 1, RIG_NONE},
    {BRIDGE(4a, 01) SWITCH(4b, 4c, 01) GPU(4e), 0, 0, 1, 1, RIG_NONE},
    {BRIDGE(97, 01) SWITCH(98, 99, 00) GPU(9a), 1, 1, 2, 2, RIG_NONE},
    {BRIDGE(97, 01) SWITCH(98, 99, 01) GPU(9b), 1, 1, 2, 2, RIG_NONE},
    {BRIDGE(c9, 01) SWITCH(ca, cb, 00) GPU(cc), 1, 1, 3, 3, RIG_NONE},
    {BRIDGE(c9, 01) SWITCH(ca, cb, 01) GPU(cd), 1, 1, 3, 3, RIG_NONE},
};

static const struct rig_gpu desktop[] = {
    {BRIDGE(00, 01) GPU(01), 0, 0, 0, RIG_NONE, RIG_NONE},
    {BRIDGE(00, 03) GPU(0a), 0, 0, 0, RIG_NONE, RIG_NONE},
};

/* Three UPI links at 16 GT/s, and eight channels of DDR5-4800 a socket. */
#define TWO_XEONS                                                                                  \
    .cpu_vendor = "GenuineIntel", .sockets = 2, .socket_link_rate = 96000, .memory_rate = 307200,  \
    .peer_rate_across_sockets = 900

#define H100_SXM                                                                                   \
    .gpu_name = "NVIDIA H100 80GB HBM3", .compute_capability = 90, .sms = 132,                     \
    .pci_device_id = 0x2330, .gpus = hgx, .nvlinks = 18, .nvlink_version = 4,                      \
    .nvlink_rate = 25000, .has_nvswitch = true, .pcie_generation = 5, .pcie_lanes = 16

#define L40S                                                                                       \
    .gpu_name = "NVIDIA L40S", .compute_capability = 89, .sms = 142, .pci_device_id = 0x26b9,      \
    .gpus = switched, .pcie_generation = 4, .pcie_lanes = 16

const struct rig_machine rig_machines[] = {
    {.name = "nvswitch", .gpu_count = 8, H100_SXM, TWO_XEONS},
    {.name = "nvlink-pairs",
     .gpu_name = "NVIDIA H100 PCIe",
     .compute_capability = 90,
     .sms = 114,
     .pci_device_id = 0x2331,
     .gpu_count = 4,
     .gpus = bridged_pairs,
     .nvlinks = 12,
     .nvlink_version = 4,
     .nvlink_rate = 25000,
     .pcie_generation = 5,
     .pcie_lanes = 16,
     TWO_XEONS},
    {.name = "pcie", .gpu_count = 8, L40S, TWO_XEONS},
    {.name = "consumer",
     .gpu_name = "NVIDIA GeForce RTX 4090",
     .compute_capability = 89,
     .sms = 128,
     .pci_device_id = 0x2684,
     .gpu_count = 2,
     .gpus = desktop,
     .pcie_generation = 4,
     .pcie_lanes = 8,
     .cpu_vendor = "AuthenticAMD",
     .sockets = 1,
     .memory_rate = 83200, /* two channels of DDR5-5200 */
     .peer_access = RIG_PEER_ACCESS_ABSENT},
    {.name = "containers", .gpu_count = 4, H100_SXM, TWO_XEONS, .view = RIG_SEES_ONE},
    {.name = "masked", .gpu_count = 8, L40S, TWO_XEONS, .view = RIG_CUDA_SEES_ONE},
    {.name = "lossy", .gpu_count = 2, L40S, TWO_XEONS, .peer_access = RIG_PEER_ACCESS_LOSES_WRITES},
    {0},
};

const struct rig_machine *rig_machine_named(const char *name)
{
    for (const struct rig_machine *machine = rig_machines; machine->name; machine++)
        if (strcmp(machine->name, name) == 0)
            return machine;
    return NULL;
}

const char *rig_bus_id(const struct rig_machine *machine, int gpu)
{
    return strrchr(machine->gpus[gpu].path, '/') + 1;
}

const char *rig_nvswitch_bus_id(int nvswitch)
{
    static const char *const ids[RIG_NVSWITCHES] = {"0000:07:00.0", "0000:08:00.0", "0000:09:00.0",
                                                    "0000:0a:00.0"};

    return ids[nvswitch];
}

unsigned rig_bus_of(const char *bus_id)
{
    return (unsigned)strtoul(strchr(bus_id, ':') + 1, NULL, 16);
}

void rig_uuid(int gpu, unsigned char uuid[16])
{
    for (int i = 0; i < 16; i++)
        uuid[i] = (unsigned char)(0xa0 + gpu + 17 * i);
}

/* An H100's 18 links go to the four switches as 4, 5, 5 and 4. */
int rig_nvswitch_of_link(int link)
{
    return (link >= 4) + (link >= 9) + (link >= 14);
}

int rig_nvlinks_between(const struct rig_machine *machine, int a, int b)
{
    bool joined = machine->has_nvswitch ? a != b : machine->gpus[a].nvlink_partner == b;

    return joined ? machine->nvlinks : 0;
}

enum rig_distance rig_pcie_distance(const struct rig_machine *machine, int a, int b)
{
    const struct rig_gpu *one = &machine->gpus[a], *other = &machine->gpus[b];

    if (a == b)
        return RIG_SAME_GPU;
    if (one->pcie_switch != RIG_NONE && one->pcie_switch == other->pcie_switch)
        return RIG_SAME_SWITCH;
    if (one->host_bridge == other->host_bridge)
        return RIG_SAME_HOST_BRIDGE;
    return one->numa_node == other->numa_node ? RIG_SAME_NUMA_NODE : RIG_ACROSS_SOCKETS;
}

enum rig_distance rig_distance(const struct rig_machine *machine, int a, int b)
{
    return rig_nvlinks_between(machine, a, b) ? RIG_NVLINK : rig_pcie_distance(machine, a, b);
}

bool rig_has_peer_access(const struct rig_machine *machine, int a, int b)
{
    return a != b && machine->peer_access != RIG_PEER_ACCESS_ABSENT;
}

bool rig_has_atomics(const struct rig_machine *machine, int a, int b)
{
    return rig_distance(machine, a, b) == RIG_NVLINK;
}

bool rig_can_map(const struct rig_machine *machine, int a, int b)
{
    return a == b || (machine->view != RIG_SEES_ONE && rig_has_peer_access(machine, a, b));
}

/* A lane of PCIe 3 makes 8 GT/s, each generation doubles that, and 128 of 130 bits are data. */
uint32_t rig_pcie_rate(const struct rig_machine *machine)
{
    return (1000U << (machine->pcie_generation - 3)) * (uint32_t)machine->pcie_lanes * 128 / 130;
}
