#include "base/pci.h"

#include "base/sizes.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *weft_sysfs_read(char text[WEFT_SYSFS_TEXT_BYTES], const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, WEFT_SYSFS_TEXT_BYTES, file))
        text[0] = '\0';
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

char *weft_pci_folder_in(const char *sysfs, const char *bus, char folder[WEFT_PCI_FOLDER_BYTES])
{
    char name[WEFT_PCI_ADDRESS_BYTES];

    snprintf(folder, WEFT_PCI_FOLDER_BYTES, "%s/bus/pci/devices/%s", sysfs,
             weft_pci_address_text(weft_pci_address_parse(bus), name));
    return folder;
}

/* The address that is the last component of `path`, or 0. */
static uint64_t address_of(const char *path)
{
    const char *slash = strrchr(path, '/');

    return weft_pci_address_parse(slash ? slash + 1 : path);
}

/* Cuts off the last component of an absolute path, and returns the address before it, or 0. */
static uint64_t go_up(char *path)
{
    *strrchr(path, '/') = '\0';
    return address_of(path);
}

/* Parses a port's speed and width. Emulated ports claim 2.5 GT/s or over 16 lanes, and give 0. */
static struct weft_pci_link link_of(const char *speed, const char *width)
{
    struct weft_pci_link link = {strtoul(speed, NULL, 10), strtoul(width, NULL, 10)};

    return link.speed < 5 || link.speed > 1024 || link.width > 16 ? (struct weft_pci_link){0}
                                                                  : link;
}

/* A link's MB/s of data: about 80% of its bits, and fewer at 5 GT/s, which has 8b/10b coding. */
static uint64_t link_mbs(struct weft_pci_link link)
{
    return link.speed * (link.width ? link.width : 16) * (link.speed == 5 ? 80 : 100);
}

struct weft_pci_link weft_pci_read_port(const char *folder)
{
    char speed[WEFT_SYSFS_TEXT_BYTES], width[WEFT_SYSFS_TEXT_BYTES];

    return link_of(weft_sysfs_read(speed, "%s/max_link_speed", folder),
                   weft_sysfs_read(width, "%s/max_link_width", folder));
}

/*
 * A device's path ends with its root port, the upstream and downstream ports of each switch, and
 * the device itself. So each two components, counted from the end, are the two ends of a link.
 */
static void read_tree(char *path, struct weft_pci_place *place)
{
    char text[WEFT_SYSFS_TEXT_BYTES];

    place->is_known = true;
    if (*weft_sysfs_read(text, "%s/numa_node", path))
        place->numa_node = strtol(text, NULL, 10);
    for (int depth = 0;; depth++) {
        struct weft_pci_link link = weft_pci_read_port(path),
                             port = go_up(path) ? weft_pci_read_port(path) : link;

        link = (struct weft_pci_link){weft_min_known(link.speed, port.speed),
                                      weft_min_known(link.width, port.width)};
        place->mbs = weft_min_known(place->mbs, link_mbs(link));
        if (!address_of(path) || !go_up(path))
            return;
        if (depth < WEFT_PCI_DEPTH)
            place->switches[depth] = address_of(path);
    }
}

/* As in NCCL, sysfs gives the way up to the first device or switch that the file lists. */
static const struct weft_topo_element *apply_file(const struct weft_topo_file *file,
                                                  struct weft_pci_place *place)
{
    const struct weft_topo_element *element = weft_topo_file_find(file, place->address);
    uint64_t mbs = 0;
    int depth = 0;

    while (!element && depth < WEFT_PCI_DEPTH && place->switches[depth])
        element = weft_topo_file_find(file, place->switches[depth++]);
    if (!element)
        return NULL;
    place->is_known = true;
    memset(place->switches + depth, 0, (size_t)(WEFT_PCI_DEPTH - depth) * sizeof(uint64_t));
    while (element->kind == WEFT_TOPO_PCI) {
        if (element->link_speed)
            mbs = weft_min_known(mbs,
                                 link_mbs(link_of(element->link_speed,
                                                  element->link_width ? element->link_width : "")));
        element = element->parent;
        if (element->kind == WEFT_TOPO_PCI && depth < WEFT_PCI_DEPTH)
            place->switches[depth++] = element->address;
    }
    place->mbs = mbs ? mbs : place->mbs;
    place->numa_node = element->number;
    return element;
}

const struct weft_topo_element *
weft_pci_locate(const char *folder, const struct weft_topo_file *file, struct weft_pci_place *place)
{
    char path[PATH_MAX];
    bool exists = realpath(folder, path);

    *place =
        (struct weft_pci_place){.address = address_of(exists ? path : folder), .numa_node = -1};
    if (exists && place->address)
        read_tree(path, place);
    return apply_file(file, place);
}

/* A machine that has one NUMA node gives its devices none, so two unknown nodes count as one. */
enum weft_pci_distance weft_pci_place_distance(const struct weft_pci_place *one,
                                               const struct weft_pci_place *other)
{
    if (!one->is_known || !other->is_known)
        return WEFT_PCI_ANYWHERE;
    for (int i = 0; i < WEFT_PCI_DEPTH && one->switches[i]; i++)
        for (int j = 0; j < WEFT_PCI_DEPTH; j++)
            if (one->switches[i] == other->switches[j])
                return i + j == 0 ? WEFT_PCI_ONE_SWITCH : WEFT_PCI_SWITCHES;
    return one->numa_node == other->numa_node ? WEFT_PCI_ONE_CPU : WEFT_PCI_ANYWHERE;
}

enum weft_pci_distance weft_pci_distance(const char *one, const char *other)
{
    struct weft_pci_place places[2];

    weft_pci_locate(one, weft_topo_file_of_process(), &places[0]);
    weft_pci_locate(other, weft_topo_file_of_process(), &places[1]);
    return weft_pci_place_distance(&places[0], &places[1]);
}
