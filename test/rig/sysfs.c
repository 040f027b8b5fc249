#include "sysfs.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NVIDIA 0x10de
#define INTEL 0x8086
#define BROADCOM 0x1000

struct identity {
    unsigned class, vendor, device;
};

/* Makes the folders that lead to `path`. */
static bool make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        bool made = mkdir(path, 0755) == 0 || errno == EEXIST;
        *slash = '/';
        if (!made)
            return false;
    }
    return true;
}

__attribute__((format(printf, 3, 4))) static bool write_line(const char *folder, const char *name,
                                                             const char *format, ...)
{
    char path[PATH_MAX];
    va_list values;

    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX || !make_parents(path))
        return false;
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    va_start(values, format);
    vfprintf(file, format, values);
    va_end(values);
    fputc('\n', file);
    return fclose(file) == 0;
}

/* Nodes share CPUs only if there are too few. */
static bool is_on_node(const struct rig_machine *machine, const cpu_set_t *allowed, int cpu,
                       int node)
{
    int count = CPU_COUNT(allowed), before = 0;

    if (!CPU_ISSET(cpu, allowed))
        return false;
    while (cpu-- > 0)
        before += CPU_ISSET(cpu, allowed) != 0;
    return count < machine->sockets || before * machine->sockets / count == node;
}

/* Writes a node's CPUs as a list and as a mask. */
static bool write_cpus(const struct rig_machine *machine, int node, const char *folder,
                       const char *list_name, const char *mask_name)
{
    char list[5 * CPU_SETSIZE] = "", mask[9 * CPU_SETSIZE / 32 + 1] = "";
    uint32_t words[CPU_SETSIZE / 32] = {0};
    int used = 0, top = 0;
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return false;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!is_on_node(machine, &allowed, cpu, node))
            continue;
        used += sprintf(list + used, used ? ",%d" : "%d", cpu);
        top = cpu / 32;
        words[top] |= 1U << cpu % 32;
    }
    for (used = 0; top >= 0; top--)
        used += sprintf(mask + used, top ? "%08x," : "%08x", words[top]);
    return write_line(folder, list_name, "%s", list) && write_line(folder, mask_name, "%s", mask);
}

/* `path` is below /sys/devices. Linux gives a machine of one socket the NUMA node -1. */
static bool write_device(const struct rig_machine *machine, const char *root, const char *path,
                         int node, struct identity is)
{
    char folder[PATH_MAX], link[PATH_MAX], target[PATH_MAX];
    int gigatransfers = 1 << machine->pcie_generation;

    snprintf(folder, sizeof folder, "%s/devices/%s", root, path);
    snprintf(link, sizeof link, "%s/bus/pci/devices%s", root, strrchr(path, '/'));
    snprintf(target, sizeof target, "../../../devices/%s", path);
    return write_line(folder, "class", "0x%06x", is.class) &&
           write_line(folder, "vendor", "0x%04x", is.vendor) &&
           write_line(folder, "device", "0x%04x", is.device) &&
           write_line(folder, "numa_node", "%d", machine->sockets > 1 ? node : -1) &&
           write_line(folder, "max_link_speed", "%d.0 GT/s PCIe", gigatransfers) &&
           write_line(folder, "current_link_speed", "%d.0 GT/s PCIe", gigatransfers) &&
           write_line(folder, "max_link_width", "%d", machine->pcie_lanes) &&
           write_line(folder, "current_link_width", "%d", machine->pcie_lanes) &&
           write_cpus(machine, node, folder, "local_cpulist", "local_cpus") && make_parents(link) &&
           (symlink(target, link) == 0 || errno == EEXIST);
}

/* Writes the device at the end of `path`, and the ports that lead to it. */
static bool write_branch(const struct rig_machine *machine, const char *root, const char *path,
                         int node, struct identity leaf)
{
    struct identity port = {0x060400, INTEL, 0x352a};

    for (const char *end = strchr(path, '/'); (end = strchr(end + 1, '/'));) {
        char above[128];

        snprintf(above, sizeof above, "%.*s", (int)(end - path), path);
        if (!write_device(machine, root, above, node, port))
            return false;
        port = (struct identity){0x060400, BROADCOM, 0xc030};
    }
    return write_device(machine, root, path, node, leaf);
}

static bool write_nodes(const struct rig_machine *machine, const char *root)
{
    char folder[PATH_MAX];

    for (int node = 0; node < machine->sockets; node++) {
        snprintf(folder, sizeof folder, "%s/devices/system/node/node%d", root, node);
        const char *distances = node ? "21 10" : "10 21";
        if (!write_cpus(machine, node, folder, "cpulist", "cpumap") ||
            !write_line(folder, "distance", "%s", machine->sockets > 1 ? distances : "10"))
            return false;
    }
    return write_line(root, "devices/system/node/online", machine->sockets > 1 ? "0-1" : "0");
}

/* A CPU that nodes share is given no package. */
static bool write_packages(const struct rig_machine *machine, const char *root)
{
    cpu_set_t allowed;
    bool written = sched_getaffinity(0, sizeof allowed, &allowed) == 0;

    for (int cpu = 0; written && CPU_COUNT(&allowed) >= machine->sockets && cpu < CPU_SETSIZE;
         cpu++) {
        char name[80];

        snprintf(name, sizeof name, "devices/system/cpu/cpu%d/topology/physical_package_id", cpu);
        for (int node = 0; node < machine->sockets; node++)
            if (is_on_node(machine, &allowed, cpu, node))
                written = write_line(root, name, "%d", node);
    }
    return written &&
           write_line(root, "devices/system/cpu/modalias", "cpu:type:x86,%s:feature:,0000",
                      strcmp(machine->cpu_vendor, "AuthenticAMD") == 0 ? "ven0002fam0019mod0061"
                                                                       : "ven0000fam0006mod008F");
}

bool rig_write_sysfs(const struct rig_machine *machine, const char *root)
{
    bool written = write_nodes(machine, root) && write_packages(machine, root);

    for (int i = 0; i < machine->gpu_count; i++)
        written &= write_branch(machine, root, machine->gpus[i].path, machine->gpus[i].numa_node,
                                (struct identity){0x030200, NVIDIA, machine->pci_device_id});
    for (int i = 0; machine->has_nvswitch && i < RIG_NVSWITCHES; i++) {
        char path[128];

        snprintf(path, sizeof path, "pci0000:04/0000:04:01.0/0000:05:00.0/0000:06:%02x.0/%s", i,
                 rig_nvswitch_bus_id(i));
        written &=
            write_branch(machine, root, path, 0, (struct identity){0x068000, NVIDIA, 0x22a3});
    }
    return written;
}
