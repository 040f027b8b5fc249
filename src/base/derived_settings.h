/* Values that are derived from several settings together. */
#ifndef WEFT_BASE_DERIVED_SETTINGS_H
#define WEFT_BASE_DERIVED_SETTINGS_H

#include "base/config.h"

/* How far apart the settings let GPUs be for peer access. WEFT_PCI_SAME_DEVICE means never. */
enum weft_pci_distance weft_settings_peer_level(void);

/* The seconds that another host may be silent or unreachable before its ranks count as lost. */
int weft_settings_net_timeout_s(void);

/* The bounds on a rank's number of thread blocks. 0 means no bound. */
struct weft_block_limits {
    int64_t least, most;
};

/* Combines the environment's bounds with `configured`, the minCTAs and maxCTAs of ncclConfig_t. */
struct weft_block_limits weft_settings_block_limits(struct weft_block_limits configured);

#endif
