#include "locate.h"

#include "fail.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FROM_EXECUTABLE "/../compat/libnccl.so.2"

bool weft_locate_library(char path[PATH_MAX])
{
    char executable[PATH_MAX];
    char expected[PATH_MAX + sizeof FROM_EXECUTABLE];
    if (!realpath("/proc/self/exe", executable)) {
        weft_complain("cannot find this executable: /proc/self/exe: %s", strerror(errno));
        return false;
    }
    snprintf(expected, sizeof expected, "%s" FROM_EXECUTABLE, dirname(executable));
    if (!realpath(expected, path)) {
        weft_complain("cannot find the Weft library: %s: %s; build it first", expected,
                      strerror(errno));
        return false;
    }
    return true;
}
