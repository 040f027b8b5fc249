/* Draws the PCIe tree that the library finds above the GPUs and adapters, and checks its links. */
#include "checks.h"
#include "findings.h"

#include "transport/verbs/load_libibverbs.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_LEAVES = 2 * DOCTOR_MAX_GPUS, TEXT_BYTES = 320 };

/* The steps from the top of the tree to a leaf. The switches follow these, and then the leaf. */
enum { SOCKET, NUMA_NODE, FIRST_DEVICE, MAX_STEPS = FIRST_DEVICE + WEFT_PCI_DEPTH + 1 };

/* A GPU or an adapter. */
struct leaf {
    int64_t steps[MAX_STEPS];
    int depth; /* its own index in `steps` */
    bool is_gpu;
    char name[80], facts[TEXT_BYTES];
};

struct tree {
    struct leaf leaves[MAX_LEAVES];
    int count;
};

/* Of the link above one device: what the device can do, what both ends can, and what it does now.
 */
struct uplink {
    struct weft_pci_link device, best, now;
};

/* 0 if sysfs does not say. */
static uint64_t read_number(const char *folder, const char *name)
{
    char text[WEFT_SYSFS_TEXT_BYTES];

    return strtoul(weft_sysfs_read(text, "%s/%s", folder, name), NULL, 10);
}

static struct uplink read_uplink(const char *bus)
{
    char folder[WEFT_PCI_FOLDER_BYTES], above[WEFT_PCI_FOLDER_BYTES + sizeof "/.."];

    snprintf(above, sizeof above, "%s/..", weft_pci_folder(bus, folder));
    struct weft_pci_link device = weft_pci_read_port(folder), port = weft_pci_read_port(above);
    struct weft_pci_link now = {read_number(folder, "current_link_speed"),
                                read_number(folder, "current_link_width")};

    port = port.speed && port.width ? port : device;
    return (struct uplink){
        .device = device,
        .best = {MIN(device.speed, port.speed), MIN(device.width, port.width)},
        .now = now.speed && now.width && now.width <= 16 ? now : (struct weft_pci_link){0}};
}

/* Generations 1 to 3 run at 2.5, 5 and 8 GT/s, and each later one at twice the last. */
static int generation(uint64_t speed)
{
    return speed < 5 ? 1 : speed < 8 ? 2 : 31 - __builtin_clz((unsigned)speed);
}

/* Gives the fastest speed, since an idle GPU slows its link down, but the present width. */
static void describe_uplink(const char *bus, char text[TEXT_BYTES])
{
    struct uplink link = read_uplink(bus);

    *text = '\0';
    if (link.best.speed && link.best.width)
        snprintf(text, TEXT_BYTES, ", PCIe %d x%d", generation(link.best.speed),
                 (int)(link.now.width ? link.now.width : link.best.width));
}

static void check_uplink(const char *name, const char *bus, bool is_gpu)
{
    struct uplink link = read_uplink(bus);

    if (link.now.width && link.now.width < link.best.width)
        doctor_findings_problem("the link of %s %s has trained at x%d, below its x%d; reseat the "
                                "card and any riser, and check how the slot is wired",
                                name, bus, (int)link.now.width, (int)link.best.width);
    else if (!is_gpu && link.now.speed && link.now.speed < link.best.speed)
        doctor_findings_problem("the link of %s %s has trained at PCIe %d, below its PCIe %d; "
                                "reseat the card and any riser, and check the BIOS's link speed",
                                name, bus, generation(link.now.speed), generation(link.best.speed));
    else if (link.best.speed < link.device.speed || link.best.width < link.device.width)
        doctor_findings_fact("note: %s %s could do PCIe %d x%d in a better slot", name, bus,
                             generation(link.device.speed), (int)link.device.width);
}

static struct leaf *add_leaf(struct tree *tree, const struct weft_site *site)
{
    struct leaf *leaf = &tree->leaves[tree->count++];

    /* What has no known place goes last. */
    *leaf = (struct leaf){
        .steps = {site->pci.is_known ? (int64_t)site->socket : INT64_MAX, site->pci.numa_node},
        .depth = FIRST_DEVICE};
    for (int i = WEFT_PCI_DEPTH - 1; i >= 0; i--) {
        if (site->pci.switches[i])
            leaf->steps[leaf->depth++] = (int64_t)site->pci.switches[i];
    }
    leaf->steps[leaf->depth] = (int64_t)site->pci.address;
    return leaf;
}

static void add_gpu(struct tree *tree, int gpu, const struct weft_site *site)
{
    struct leaf *leaf = add_leaf(tree, site);
    char rate[48] = "", switched[48] = "", direct[48] = "";
    int to_gpus = 0;

    for (int i = 0; i < WEFT_SITE_PEERS; i++)
        to_gpus += (int)(site->peers[i] / WEFT_PEER_NVLINK);
    if (site->pci.mbs)
        snprintf(rate, sizeof rate, ", %.1f GB/s to the CPU", (double)site->pci.mbs / 1000);
    if (site->switch_nvlinks)
        snprintf(switched, sizeof switched, ", NVLink x%d to NVSwitches",
                 (int)site->switch_nvlinks);
    if (to_gpus)
        snprintf(direct, sizeof direct, ", NVLink x%d to GPUs", to_gpus);
    leaf->is_gpu = true;
    snprintf(leaf->name, sizeof leaf->name, "GPU %d", gpu);
    snprintf(leaf->facts, sizeof leaf->facts, "%s%s%s", rate, switched, direct);
}

static void add_adapter(struct tree *tree, const struct ibv_device *device)
{
    const struct weft_topo_file *file = weft_topo_file_of_process();
    char folder[PATH_MAX], bus[WEFT_PCI_ADDRESS_BYTES];
    struct weft_site site;
    cpu_set_t cpus;

    snprintf(folder, sizeof folder, "%s/device", device->ibdev_path);
    weft_pci_locate(folder, file, &site.pci);
    if (!site.pci.is_known)
        return;
    weft_site_read("/sys", file, weft_pci_address_text(site.pci.address, bus), &site, &cpus);
    struct leaf *leaf = add_leaf(tree, &site);
    snprintf(leaf->name, sizeof leaf->name, "adapter %s", device->name);
}

static void add_adapters(struct tree *tree)
{
    int count = 0;
    bool is_wanted = !weft_config_number(WEFT_SETTING_IB_DISABLE);
    struct ibv_device **devices =
        is_wanted && !weft_verbs_load() ? weft_ibv.get_device_list(&count) : NULL;

    for (int i = 0; devices && i < count && tree->count < MAX_LEAVES; i++)
        add_adapter(tree, devices[i]);
    if (devices)
        weft_ibv.free_device_list(devices);
}

static int shared_steps(const struct leaf *one, const struct leaf *other)
{
    int shared = 0;

    while (shared < MIN(one->depth, other->depth) && one->steps[shared] == other->steps[shared])
        shared++;
    return shared;
}

static int compare_leaves(const void *a, const void *b)
{
    const struct leaf *one = a, *other = b;
    int step = shared_steps(one, other);

    return (one->steps[step] > other->steps[step]) - (one->steps[step] < other->steps[step]);
}

/* Whether more comes below the parent of the leaf's `step`. */
static bool has_later_sibling(const struct tree *tree, const struct leaf *leaf, int step)
{
    for (const struct leaf *later = leaf + 1; later < tree->leaves + tree->count; later++) {
        if (shared_steps(leaf, later) == step)
            return true;
    }
    return false;
}

static void draw_cpu(const struct leaf *leaf)
{
    char cpus[WEFT_SYSFS_TEXT_BYTES];
    int node = (int)leaf->steps[NUMA_NODE];

    weft_sysfs_read(cpus, "/sys/devices/system/node/node%d/cpulist", node);
    if (leaf->steps[SOCKET] == INT64_MAX)
        doctor_findings_fact("not in sysfs or a topology file");
    else if (node < 0)
        doctor_findings_fact("CPU, with no NUMA node given");
    else
        doctor_findings_fact("socket %d, NUMA node %d%s%s", (int)leaf->steps[SOCKET], node,
                             *cpus ? ", CPUs " : "", cpus);
}

static const char *name_of(const struct leaf *leaf, int step)
{
    return step == leaf->depth ? leaf->name : "switch";
}

static void draw_device(const struct tree *tree, const struct leaf *leaf, int step)
{
    char lines[3 * MAX_STEPS + 1] = "", bus[WEFT_PCI_ADDRESS_BYTES], link[TEXT_BYTES];

    for (int above = FIRST_DEVICE; above < step; above++)
        snprintf(strchr(lines, '\0'), 4, has_later_sibling(tree, leaf, above) ? "|  " : "   ");
    describe_uplink(weft_pci_address_text((uint64_t)leaf->steps[step], bus), link);
    doctor_findings_fact("%s+- %s %s%s%s", lines, name_of(leaf, step), bus, link,
                         step == leaf->depth ? leaf->facts : "");
}

/* The first of a leaf's steps that the leaves before it do not have. */
static int first_new_step(const struct tree *tree, const struct leaf *leaf)
{
    return leaf == tree->leaves ? SOCKET : shared_steps(leaf - 1, leaf);
}

void doctor_pci_tree(const struct weft_site *sites, int gpus)
{
    static struct tree tree;
    char bus[WEFT_PCI_ADDRESS_BYTES];

    if (gpus == 0)
        return;
    doctor_findings_section("Topology");
    for (int gpu = 0; gpu < gpus; gpu++)
        add_gpu(&tree, gpu, &sites[gpu]);
    add_adapters(&tree);
    qsort(tree.leaves, (size_t)tree.count, sizeof *tree.leaves, compare_leaves);
    for (const struct leaf *leaf = tree.leaves; leaf < tree.leaves + tree.count; leaf++) {
        if (first_new_step(&tree, leaf) < FIRST_DEVICE)
            draw_cpu(leaf);
        for (int step = MAX(first_new_step(&tree, leaf), FIRST_DEVICE); step <= leaf->depth; step++)
            draw_device(&tree, leaf, step);
    }
    for (const struct leaf *leaf = tree.leaves; leaf < tree.leaves + tree.count; leaf++) {
        for (int step = MAX(first_new_step(&tree, leaf), FIRST_DEVICE); step <= leaf->depth; step++)
            check_uplink(name_of(leaf, step),
                         weft_pci_address_text((uint64_t)leaf->steps[step], bus),
                         leaf->is_gpu && step == leaf->depth);
    }
}
