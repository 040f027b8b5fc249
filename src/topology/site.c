/* Gathers what the topology file, sysfs, NVML and the CUDA driver say about one GPU. */
#include "base/derived_settings.h"
#include "driver/cuda.h"
#include "topology/nvml.h"
#include "topology/topology.h"

#include <stdlib.h>
#include <string.h>

#define BUS_BYTES 16

struct weft_path_rules weft_path_rules_read(bool exports_memory)
{
    enum weft_pci_distance level = weft_settings_peer_level();

    return (struct weft_path_rules){
        .shares_gpu_memory = exports_memory && level != WEFT_PCI_SAME_DEVICE,
        .level = level,
        .has_default_level = !weft_config_is_set(WEFT_SETTING_P2P_LEVEL),
        .forbids_shm = (uint64_t)weft_config_number(WEFT_SETTING_SHM_DISABLE)};
}

/*
 * Sets WEFT_PEER_ flags in the entry for a GPU, and adds to its NVLinks. A GPU that finds no room
 * counts as hidden. MIG instances share their GPU's address, and so its entry.
 */
static void note_peer(struct weft_site *site, uint64_t address, uint64_t flags, uint64_t nvlinks)
{
    for (uint64_t *peer = site->peers; address && peer < site->peers + WEFT_SITE_PEERS; peer++)
        if (!*peer || (*peer & WEFT_PCI_ADDRESS_MASK) == address) {
            *peer = (*peer | address | flags) + nvlinks * WEFT_PEER_NVLINK;
            return;
        }
}

static void note_nvlinks(struct weft_site *site, const struct weft_nvlinks *nvlinks)
{
    for (int link = 0; link < nvlinks->count; link++)
        if (nvlinks->ends[link] == WEFT_NVSWITCH)
            site->switch_nvlinks++;
        else
            note_peer(site, nvlinks->ends[link], 0, 1);
}

/* The CPU package of a NUMA node, since one package may have several nodes. */
static uint64_t find_socket(const char *sysfs, int64_t node, const cpu_set_t *cpus)
{
    char text[WEFT_SYSFS_TEXT_BYTES];
    int cpu = 0;

    while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, cpus))
        cpu++;
    if (*weft_sysfs_read(text, "%s/devices/system/cpu/cpu%d/topology/physical_package_id", sysfs,
                         cpu))
        node = strtol(text, NULL, 10);
    return node < 0 ? 0 : (uint64_t)node;
}

void weft_site_read(const char *sysfs, const struct weft_topo_file *file, const char *bus,
                    struct weft_site *site, cpu_set_t *cpus)
{
    char folder[WEFT_PCI_FOLDER_BYTES], text[WEFT_SYSFS_TEXT_BYTES];
    struct weft_nvlinks nvlinks;

    *site = (struct weft_site){0};
    const struct weft_topo_element *cpu =
        weft_pci_locate(weft_pci_folder_in(sysfs, bus, folder), file, &site->pci);
    weft_sysfs_read(text, "%s/devices/system/node/node%d/cpumap", sysfs, (int)site->pci.numa_node);
    weft_cpu_mask_parse(cpu && cpu->affinity ? cpu->affinity : text, cpus);
    site->socket = find_socket(sysfs, site->pci.numa_node, cpus);
    /* Linux numbers the vendors of x86 CPUs, and AMD is 2. */
    weft_sysfs_read(text, "%s/devices/system/cpu/modalias", sysfs);
    site->has_amd_cpu = cpu && cpu->vendor ? strcasecmp(cpu->vendor, "AuthenticAMD") == 0
                                           : strstr(text, "x86,ven0002") != NULL;
    weft_topo_file_list_nvlinks(file, site->pci.address, &nvlinks);
    note_nvlinks(site, &nvlinks);
    site->lists_nvlinks = nvlinks.count > 0;
}

/* One NVLink's data rate: 82% of 50 GB/s from Blackwell on, of 14 on GA10x, and otherwise of 25. */
static uint64_t nvlink_mbs(CUdevice gpu)
{
    int major = weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);

    if (major == 8 && weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 6)
        return 11500;
    return major >= 10 ? 41100 : 20550;
}

static weft_status ask_driver(int rank, CUdevice gpu, struct weft_site *site)
{
    int count = 0;

    WEFT_TRY(WEFT_CUDA(rank, DeviceGetCount, &count));
    for (CUdevice other = 0; other < count; other++) {
        char bus[BUS_BYTES];
        int has_access = 0, has_atomics = 0;

        if (other == gpu)
            continue;
        WEFT_TRY(WEFT_CUDA(rank, DeviceGetPCIBusId, bus, sizeof bus, other));
        /* A GPU about which the driver gives no answer is left to the probe, like a hidden one. */
        if (weft_cuda.DeviceCanAccessPeer(&has_access, gpu, other) != CUDA_SUCCESS)
            continue;
        weft_cuda.DeviceGetP2PAttribute(
            &has_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, gpu, other);
        note_peer(site, weft_pci_address_parse(bus),
                  WEFT_PEER_VISIBLE | (has_access ? 0 : WEFT_PEER_DENIED) |
                      (has_atomics ? WEFT_PEER_ATOMICS : 0),
                  0);
    }
    return WEFT_OK;
}

static void ask_nvml(int rank, const char *bus, struct weft_site *site)
{
    struct weft_nvlinks nvlinks;
    const char *why_not = weft_nvml_list_nvlinks(bus, &nvlinks);

    if (why_not)
        weft_log_info(rank, "%s, so NVLink is found only to GPUs that this process sees", why_not);
    note_nvlinks(site, &nvlinks);
    site->lists_nvlinks = !why_not;
}

weft_status weft_site_describe(int rank, int ordinal, bool with_nvml, struct weft_site *site,
                               cpu_set_t *cpus)
{
    char bus[BUS_BYTES];

    WEFT_TRY(WEFT_CUDA(rank, DeviceGetPCIBusId, bus, sizeof bus, ordinal));
    weft_site_read("/sys", weft_topo_file_of_process(), bus, site, cpus);
    if (!site->pci.is_known)
        weft_log_info(rank,
                      "GPU %s is neither in /sys/bus/pci nor in NCCL_TOPO_FILE, so its PCIe "
                      "switches and NUMA node are unknown",
                      bus);
    if (with_nvml && !site->lists_nvlinks)
        ask_nvml(rank, bus, site);
    site->nvlink_mbs = nvlink_mbs(ordinal);
    site->rules = weft_path_rules_read(weft_cuda_attribute(
        ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    return ask_driver(rank, ordinal, site);
}
