/* Asks NVML, which is opened at run time, where a GPU's NVLinks lead. */
#ifndef WEFT_TOPOLOGY_NVML_H
#define WEFT_TOPOLOGY_NVML_H

#include "base/topo_file.h"

/*
 * Lists the active NVLinks of the GPU at PCI address `bus`. Returns NULL, or why the list may lack
 * some. NVML is started once in a process, and asked once about each GPU.
 */
const char *weft_nvml_list_nvlinks(const char *bus, struct weft_nvlinks *nvlinks);

#endif
