/* Where devices are in the PCI tree. */
#ifndef WEFT_VERBS_PCI_H
#define WEFT_VERBS_PCI_H

#include "base/config.h"

/* Between two devices' folders in sysfs, or links to them. One that is missing is anywhere. */
enum weft_pci_distance weft_pci_distance(const char *one, const char *other);

#endif
