/* Where settings come from: the environment, then the user's file, then the system's. */
#ifndef WEFT_BASE_CONFIG_SOURCES_H
#define WEFT_BASE_CONFIG_SOURCES_H

#include "base/setting_list.h"

struct weft_config_source {
    const char *value; /* NULL if the setting is unset */
    const char *path;  /* NULL unless it is from a file */
};

/* Looks a setting up. The first call in a process reads the files, and warns of misspelt names. */
struct weft_config_source weft_config_source_find(weft_setting setting);

/* From NCCL_DEBUG=INFO up, names NCCL's variables that are set but do nothing, once. */
void weft_config_source_log_unused(void);

#endif
