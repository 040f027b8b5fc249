/* The distance and the transport of each pair of GPUs, by the library's own policy. */
#include "checks.h"
#include "findings.h"

#include <string.h>

enum { CELL_BYTES = 24 };

const char *const doctor_distance_names[WEFT_PCI_ANYWHERE + 1] = {
    [WEFT_PCI_SAME_DEVICE] = "LOC", [WEFT_PCI_NVLINK] = "NVL",  [WEFT_PCI_ONE_SWITCH] = "PIX",
    [WEFT_PCI_SWITCHES] = "PXB",    [WEFT_PCI_ONE_CPU] = "PHB", [WEFT_PCI_ANYWHERE] = "SYS"};

static const char *const advice[WEFT_DETOUR_COUNT] = {
    [WEFT_DETOUR_DENIED] = "; that is usual on GeForce, or else see `nvidia-smi topo -p2p w`",
    [WEFT_DETOUR_HOST_BRIDGE] = "; in a virtual machine, name the cloud's file in NCCL_TOPO_FILE",
    [WEFT_DETOUR_UNPLACED] = "; mount /sys, or name the cloud's file in NCCL_TOPO_FILE"};

/* Such a rank counts as on a host of its own, and so uses the network for all its peers. */
static bool needs_network(const struct weft_site *sites, int gpus, int gpu)
{
    for (int other = 0; other < gpus; other++) {
        if (other != gpu && weft_path_between(sites, gpus, gpu, other).needs_network)
            return true;
    }
    return false;
}

static void describe_pair(const struct weft_site *sites, int gpus, int a, int b,
                          char cell[CELL_BYTES])
{
    struct weft_path path = weft_path_between(sites, gpus, a, b);
    int nvlinks = weft_site_nvlinks(&sites[a], &sites[b]);
    bool by_network = needs_network(sites, gpus, a) || needs_network(sites, gpus, b);
    const char *transport = by_network ? "net" : path.detour ? "shm" : "ipc";

    if (a == b)
        snprintf(cell, CELL_BYTES, "-");
    else if (nvlinks)
        snprintf(cell, CELL_BYTES, "NV%d %s", nvlinks, transport);
    else
        snprintf(cell, CELL_BYTES, "%s %s", doctor_distance_names[path.distance], transport);
}

static void show_matrix(const struct weft_site *sites, int gpus)
{
    for (int row = -1; row < gpus; row++) {
        char line[(DOCTOR_MAX_GPUS + 1) * (CELL_BYTES + 2)] = "      ", cell[CELL_BYTES];

        if (row >= 0)
            snprintf(line, sizeof line, "GPU %-2d", row);
        for (int column = 0; column < gpus; column++) {
            if (row < 0)
                snprintf(cell, sizeof cell, "GPU %d", column);
            else
                describe_pair(sites, gpus, row, column, cell);
            snprintf(strchr(line, '\0'), CELL_BYTES + 2, "  %8s", cell);
        }
        doctor_findings_fact("%s", line);
    }
    doctor_findings_fact("NVn: n NVLinks, PIX: one PCIe switch, PXB: several, PHB: one NUMA node, "
                         "SYS: further");
    doctor_findings_fact("ipc: peer access, shm: through host memory, net: through the network");
}

static void explain_detours(const struct weft_site *sites, int gpus)
{
    int pairs[WEFT_DETOUR_COUNT] = {0};
    bool by_network = false;

    for (int a = 0; a < gpus; a++) {
        by_network |= needs_network(sites, gpus, a);
        for (int b = a + 1; b < gpus; b++)
            pairs[weft_path_between(sites, gpus, a, b).detour]++;
    }
    for (weft_detour detour = WEFT_DETOUR_NONE + 1; detour < WEFT_DETOUR_COUNT; detour++) {
        if (pairs[detour])
            doctor_findings_fact("note: no peer access for %d of %d pairs, because %s%s",
                                 pairs[detour], gpus * (gpus - 1) / 2, weft_detour_reasons[detour],
                                 advice[detour] ? advice[detour] : "");
    }
    if (by_network)
        doctor_findings_fact(
            "note: NCCL_SHM_DISABLE sends those GPUs to the network; Weft needs no "
            "/dev/shm, so unset it if that was the reason");
}

/* Reads the GPU's PCI device ID, or "". */
static char *read_model(const struct weft_site *site, char model[WEFT_SYSFS_TEXT_BYTES])
{
    char bus[WEFT_PCI_ADDRESS_BYTES], folder[WEFT_PCI_FOLDER_BYTES];

    weft_pci_folder(weft_pci_address_text(site->pci.address, bus), folder);
    return weft_sysfs_read(model, "%s/device", folder);
}

/*
 * GPUs on NVSwitches are all wired alike, so one with fewer links than `best` has lost some. But
 * one with none may be of another model, such as a card for the display.
 */
static bool has_lost_nvlinks(const struct weft_site *site, const struct weft_site *best)
{
    char own[WEFT_SYSFS_TEXT_BYTES], other[WEFT_SYSFS_TEXT_BYTES];

    if (!site->lists_nvlinks || site->switch_nvlinks == best->switch_nvlinks)
        return false;
    return site->switch_nvlinks ||
           (*read_model(site, own) && strcmp(own, read_model(best, other)) == 0);
}

static void check_nvlinks(const struct weft_site *sites, int gpus)
{
    const struct weft_site *best = sites;
    bool all_listed = true;

    for (int gpu = 0; gpu < gpus; gpu++) {
        best = sites[gpu].switch_nvlinks > best->switch_nvlinks ? &sites[gpu] : best;
        all_listed &= sites[gpu].lists_nvlinks != 0;
    }
    for (int gpu = 0; gpu < gpus; gpu++) {
        if (has_lost_nvlinks(&sites[gpu], best))
            doctor_findings_problem("GPU %d has only %d of %d NVLinks up; check `nvidia-smi nvlink "
                                    "-s` and the fabric manager's log",
                                    gpu, (int)sites[gpu].switch_nvlinks, (int)best->switch_nvlinks);
    }
    if (!all_listed)
        doctor_findings_fact("note: NVML does not list every GPU's NVLinks, so some may be missing "
                             "here, or show as NVL; for Docker, add "
                             "`utility` to NVIDIA_DRIVER_CAPABILITIES");
}

void doctor_pairs(const struct weft_site *sites, int gpus)
{
    if (gpus < 2)
        return;
    doctor_findings_section("Distance and transport of each pair, in a job on all %d GPUs", gpus);
    show_matrix(sites, gpus);
    explain_detours(sites, gpus);
    check_nvlinks(sites, gpus);
}
