/* NCCL's topology file, and the site that it gives a GPU. */
#include "fuzz.h"

#include "topology/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("topo.xml", MFD_CLOEXEC);
    struct weft_site site;
    cpu_set_t cpus;
    char path[32];

    REQUIRE(write(fd, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct weft_topo_file *file = weft_topo_file_read(path, true);
    weft_site_read("/nonexistent", file, "0001:00:00.0", &site, &cpus);
    REQUIRE(site.pci.is_known == (weft_topo_file_find(file, site.pci.address) != NULL));
    REQUIRE(site.pci.numa_node >= -1 && site.switch_nvlinks <= WEFT_MAX_NVLINKS);
    free(file);
    close(fd);
    return 0;
}
