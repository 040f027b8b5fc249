/* Settings from the environment. One table in config.c gives their names, types and defaults. */
#ifndef WEFT_CONFIG_H
#define WEFT_CONFIG_H

#include <stdint.h>

typedef enum {
    WEFT_SETTING_DEBUG,         /* NCCL_DEBUG: enum weft_debug_level */
    WEFT_SETTING_DEBUG_FILE,    /* NCCL_DEBUG_FILE: text */
    WEFT_SETTING_SOCKET_IFNAME, /* NCCL_SOCKET_IFNAME: text */
    WEFT_SETTING_HOSTID,        /* NCCL_HOSTID: text */
    WEFT_SETTING_P2P_DISABLE,   /* NCCL_P2P_DISABLE: 0 or 1 */
    WEFT_SETTING_MIN_CTAS,      /* NCCL_MIN_CTAS: 0 when unset */
    WEFT_SETTING_MAX_CTAS,      /* NCCL_MAX_CTAS: 0 when unset */
    WEFT_SETTING_DEVICE,        /* WEFT_DEVICE: enum weft_device_choice */
    WEFT_SETTING_EXECUTOR,      /* WEFT_EXECUTOR: enum weft_executor_choice */
    WEFT_SETTING_HOST_SIMD,     /* WEFT_HOST_SIMD: enum weft_simd_choice */
    WEFT_SETTING_FIRST_EPOCH,   /* WEFT_FIRST_EPOCH: 0 to 2^32-1 */
    WEFT_SETTING_COUNT
} weft_setting;

enum weft_debug_level { WEFT_DEBUG_NONE, WEFT_DEBUG_VERSION, WEFT_DEBUG_WARN, WEFT_DEBUG_INFO };
enum weft_device_choice { WEFT_DEVICE_AUTO, WEFT_DEVICE_HOST, WEFT_DEVICE_GPU };
enum weft_executor_choice { WEFT_EXECUTOR_AUTO, WEFT_EXECUTOR_SPIN, WEFT_EXECUTOR_STREAM };
enum weft_simd_choice { WEFT_SIMD_AUTO, WEFT_SIMD_PORTABLE, WEFT_SIMD_AVX2, WEFT_SIMD_AVX512 };

#define WEFT_SETTING_TEXT_MAX 1024

/*
 * Both read the environment on each call, so keep them off hot paths. A value that cannot be read
 * gives one warning that names the variable, and the default.
 */
int64_t weft_config_number(weft_setting setting);

/* The value without surrounding spaces; "" when unset. Returns `text`. */
char *weft_config_text(weft_setting setting, char text[WEFT_SETTING_TEXT_MAX]);

/* The environment variable's name. */
const char *weft_config_name(weft_setting setting);

#endif
