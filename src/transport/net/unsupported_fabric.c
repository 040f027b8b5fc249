#include "transport/net/unsupported_fabric.h"

#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

static bool exists(const char *root, const char *folder, const char *pattern)
{
    char path[PATH_MAX];
    glob_t found;

    snprintf(path, sizeof path, "%s%s/%s", root, folder, pattern);
    if (glob(path, GLOB_NOSORT, NULL, &found) != 0)
        return false;
    globfree(&found);
    return true;
}

const char *weft_unsupported_fabric_find(const char *root)
{
    if (exists(root, "/sys/bus/pci/drivers/efa", "*:*"))
        return "an EFA device";
    if (exists(root, "/sys/class/cxi", "cxi[0-9]*") || exists(root, "/dev", "cxi[0-9]*"))
        return "a Slingshot device";
    return NULL;
}
