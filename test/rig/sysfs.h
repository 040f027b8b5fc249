/* Writes out what sysfs shows of a described machine. */
#ifndef RIG_SYSFS_H
#define RIG_SYSFS_H

#include "machines.h"

/*
 * Fills `root`, which stands for /sys, with devices/pci*, bus/pci/devices and devices/system.
 * The CPUs that this process may use are divided among the NUMA nodes. False if a write fails.
 */
bool rig_write_sysfs(const struct rig_machine *machine, const char *root);

#endif
