/* Where GPUs and network adapters are in the PCI tree, by sysfs and the topology file. */
#ifndef WEFT_BASE_PCI_H
#define WEFT_BASE_PCI_H

#include "base/config.h"
#include "base/pci_address.h"
#include "base/topo_file.h"
#include "weft/log.h"

#define WEFT_PCI_FOLDER_BYTES 128
#define WEFT_PCI_DEPTH 5
#define WEFT_SYSFS_TEXT_BYTES 4096

/* Where a device is in the PCI tree. All fields have 64 bits, so that ranks can exchange it. */
struct weft_pci_place {
    uint64_t address;
    uint64_t is_known;                 /* sysfs or the topology file has the device */
    uint64_t switches[WEFT_PCI_DEPTH]; /* their upstream ports' addresses, nearest first, or 0 */
    int64_t numa_node;                 /* -1 if unknown */
    uint64_t mbs; /* the data that the slowest link to the CPU carries one way; 0 if unknown */
};

/* A PCIe link's speed in whole GT/s, and its width in lanes; 0 if unknown. */
struct weft_pci_link {
    uint64_t speed, width;
};

/* Reads the first line of the file whose path `format` gives, or "". Returns `text`. */
char *weft_sysfs_read(char text[WEFT_SYSFS_TEXT_BYTES], const char *format, ...) WEFT_PRINTF(2);

/* Writes the folder under `sysfs` of the device at PCI address `bus`. Returns `folder`. */
char *weft_pci_folder_in(const char *sysfs, const char *bus, char folder[WEFT_PCI_FOLDER_BYTES]);

static inline char *weft_pci_folder(const char *bus, char folder[WEFT_PCI_FOLDER_BYTES])
{
    return weft_pci_folder_in("/sys", bus, folder);
}

/* The top speed and width of a port. Its current ones mislead, as an idle GPU slows its link. */
struct weft_pci_link weft_pci_read_port(const char *folder);

/*
 * Finds the place of the device with that sysfs folder, or symlink. What `file` says overrides
 * sysfs. Returns the <cpu> of the file that the device is under, or NULL. `file` may be NULL.
 */
const struct weft_topo_element *weft_pci_locate(const char *folder,
                                                const struct weft_topo_file *file,
                                                struct weft_pci_place *place);

/* What lies between two devices: at least a switch, and WEFT_PCI_ANYWHERE if either is unknown. */
enum weft_pci_distance weft_pci_place_distance(const struct weft_pci_place *one,
                                               const struct weft_pci_place *other);

/* The same for two devices' folders, with the process's topology file. */
enum weft_pci_distance weft_pci_distance(const char *one, const char *other);

#endif
