#include "base/derived_settings.h"

#include "base/sizes.h"

enum weft_pci_distance weft_settings_peer_level(void)
{
    int64_t level = weft_config_number(WEFT_SETTING_P2P_LEVEL);

    if (weft_config_number(WEFT_SETTING_P2P_DISABLE))
        return WEFT_PCI_SAME_DEVICE;
    return level < 0 ? WEFT_PCI_ANYWHERE : (enum weft_pci_distance)level;
}

/* How long NCCL would retry a connection: its Nth sleep lasts N times the setting's length. */
static uint64_t retry_seconds(void)
{
    uint64_t retries = (uint64_t)weft_config_number(WEFT_SETTING_RETRY_COUNT);
    uint64_t step_ms = (uint64_t)weft_config_number(WEFT_SETTING_RETRY_SLEEP);

    return weft_divide_up(retries * (retries + 1) / 2 * step_ms, 1000);
}

/*
 * NCCL's retry settings may only lengthen the timeout, since it also covers established
 * connections.
 */
int weft_settings_net_timeout_s(void)
{
    uint64_t timeout = (uint64_t)weft_config_number(WEFT_SETTING_NET_TIMEOUT);
    bool follows_retries = !weft_config_is_set(WEFT_SETTING_NET_TIMEOUT) &&
                           (weft_config_is_set(WEFT_SETTING_RETRY_COUNT) ||
                            weft_config_is_set(WEFT_SETTING_RETRY_SLEEP));

    return (int)(follows_retries ? weft_clamp(retry_seconds(), timeout, WEFT_NET_TIMEOUT_MAX_S)
                                 : timeout);
}

static int64_t number_or(weft_setting setting, int64_t otherwise)
{
    int64_t value = weft_config_number(setting);

    return value > 0 ? value : otherwise;
}

/* As in NCCL, the CTA settings override the config, and the channel settings then tighten it. */
struct weft_block_limits weft_settings_block_limits(struct weft_block_limits configured)
{
    struct weft_block_limits limits = {number_or(WEFT_SETTING_MIN_CTAS, configured.least),
                                       number_or(WEFT_SETTING_MAX_CTAS, configured.most)};
    int64_t least = number_or(WEFT_SETTING_MIN_CHANNELS, number_or(WEFT_SETTING_MIN_RINGS, 0));
    int64_t most = number_or(WEFT_SETTING_MAX_CHANNELS, number_or(WEFT_SETTING_MAX_RINGS, 0));

    if (least > limits.least)
        limits.least = least;
    if (most && (!limits.most || most < limits.most))
        limits.most = most;
    if (limits.most && limits.least > limits.most)
        limits.least = limits.most;
    return limits;
}
