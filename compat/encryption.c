#include "encryption.h"

#include "weft/encryption.h"

#include <stdatomic.h>

/* The latest request to encrypt has failed. Kept, since the program may ignore that error. */
static atomic_bool is_unmet;

weft_status weft_nccl_prepare_encryption(const char *function)
{
    if (!atomic_load(&is_unmet))
        return weft_encryption_prepare();
    return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                     "%s: the program asked for encryption, and that call failed; call "
                     "ncclSetEncryption again, with a valid key or NCCL_ENCRYPTION_MODE_NONE",
                     function);
}

/* As in NCCL, no config means NCCL_ENCRYPTION_MODE_NONE. */
static weft_status read_key(const char *function, const ncclEncryptionConfig_t *given,
                            const char **key)
{
    struct weft_nccl_encryption config = WEFT_NCCL_ENCRYPTION_INITIALIZER;

    if (given && !weft_nccl_take(&config, given))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%s: config is not initialised: start from "
                         "NCCL_ENCRYPTION_CONFIG_INITIALIZER",
                         function);
    if (config.mode == WEFT_NCCL_ENCRYPTION_NONE)
        return WEFT_OK;
    if (config.mode != WEFT_NCCL_ENCRYPTION_PSK)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "%s: %d is not an ncclEncryptionMode_t",
                         function, config.mode);
    *key = config.psk;
    return weft_nccl_need(function, "config->psk", config.psk);
}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
    const char *key = NULL;
    weft_status status = read_key(__func__, config, &key);
    bool turns_off = status == WEFT_OK && !key;

    if (status == WEFT_OK)
        status = weft_encryption_set(key);
    atomic_store(&is_unmet, status != WEFT_OK && !turns_off);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclSetEncryption);
