#include "toolkit.h"

#include <dlfcn.h>
#include <stdio.h>

void *bench_toolkit_open(const char *name)
{
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/",
                                          "/usr/local/cuda/extras/CUPTI/lib64/"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        for (int version = 13; version >= 12; version--) {
            char path[128];
            snprintf(path, sizeof path, "%slib%s.so.%d", folders[i], name, version);
            void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            if (handle)
                return handle;
        }
    }
    return NULL;
}
