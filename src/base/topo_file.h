/*
 * Reads NCCL's topology file, in which a cloud describes the PCI tree that its virtual machines are
 * not shown. It is XML: a <system> of <cpu>s, with nested <pci>s, some with a <gpu> of <nvlink>s.
 */
#ifndef WEFT_BASE_TOPO_FILE_H
#define WEFT_BASE_TOPO_FILE_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

enum weft_topo_kind { WEFT_TOPO_OTHER, WEFT_TOPO_CPU, WEFT_TOPO_PCI, WEFT_TOPO_NVLINK };

/* One XML element. The parent of a <pci> is always a <pci> or a <cpu>. */
struct weft_topo_element {
    enum weft_topo_kind kind;
    struct weft_topo_element *parent;
    const char *name;
    uint64_t address; /* a <pci>'s own, or where an <nvlink> leads */
    int number;       /* a <cpu>'s NUMA node, or an <nvlink>'s count */
    /* The attributes that we use. Each is NULL if it is absent or empty. */
    const char *numaid, *affinity, *vendor, *busid, *link_speed, *link_width, *target, *count,
        *tclass;
};

struct weft_topo_file;

/*
 * Parses a file. Returns NULL, with a warning, if it is faulty, or is `expected` and cannot be
 * read. The result is freed with free().
 */
struct weft_topo_file *weft_topo_file_read(const char *path, bool expected);

/* The file that NCCL_TOPO_FILE names, or else NCCL's default one, or NULL. It is read once. */
const struct weft_topo_file *weft_topo_file_of_process(void);

/* The <pci> with that address, or NULL. Here and below, `file` may be NULL. */
const struct weft_topo_element *weft_topo_file_find(const struct weft_topo_file *file,
                                                    uint64_t address);

#define WEFT_MAX_NVLINKS 36
#define WEFT_NVSWITCH 1 /* no PCI address is 1 */

/* Where each of a GPU's NVLinks leads: to the PCI address of another GPU, or to WEFT_NVSWITCH. */
struct weft_nvlinks {
    int count;
    uint64_t ends[WEFT_MAX_NVLINKS];
};

/* Adds a link, unless `end` is 0 or the GPU's `own` address, as some virtual machines report. */
static inline bool weft_nvlinks_add(struct weft_nvlinks *nvlinks, uint64_t own, uint64_t end)
{
    if (!end || end == own || nvlinks->count == WEFT_MAX_NVLINKS)
        return false;
    nvlinks->ends[nvlinks->count++] = end;
    return true;
}

void weft_topo_file_list_nvlinks(const struct weft_topo_file *file, uint64_t address,
                                 struct weft_nvlinks *nvlinks);

/* Parses a mask like "0000ffff,00000000", as in the file and sysfs. If it cannot, gives no CPUs. */
bool weft_cpu_mask_parse(const char *text, cpu_set_t *cpus);

#endif
