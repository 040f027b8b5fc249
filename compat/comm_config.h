/* Converts ncclConfig_t, the configuration of a communicator that is about to be made. */
#ifndef WEFT_COMPAT_COMM_CONFIG_H
#define WEFT_COMPAT_COMM_CONFIG_H

#include "convert.h"

/* Checks `config`, which may be NULL. Also prepares encryption, if that is on. */
weft_status weft_nccl_config(const char *function, const ncclConfig_t *config,
                             struct weft_comm_options *options);

#endif
