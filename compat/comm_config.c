#include "comm_config.h"

#include "encryption.h"

#include <limits.h>
#include <stdio.h>

/* The values that a field of ncclConfig_t may have, and the release that brought it. */
struct config_range {
    const char *name;
    size_t at;
    int least, most;
    unsigned since;
};

/* clang-format off */
#define RANGE(field, least, most, since) \
    {#field, offsetof(struct weft_nccl_config, field), least, most, since}
/* clang-format on */

/* A field newer than the caller's version is ignored, as it may lie in that struct's padding. */
static const struct config_range config_ranges[] = {
    RANGE(blocking, 0, 1, 0),
    RANGE(cgaClusterSize, 0, INT_MAX, 0),
    RANGE(minCTAs, 1, INT_MAX, 0),
    RANGE(maxCTAs, 1, INT_MAX, 0),
    RANGE(splitShare, 0, 1, 0),
    RANGE(trafficClass, -1, UINT8_MAX, 22600),
    RANGE(collnetEnable, 0, 1, 22700),
    RANGE(CTAPolicy, 0, NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO, 22700),
    RANGE(shrinkShare, 0, 1, 22700),
    RANGE(nvlsCTAs, 1, INT_MAX, 22700),
    RANGE(nChannelsPerNetPeer, 1, 64, 22800),
    RANGE(nvlinkCentricSched, 0, 1, 22800),
    RANGE(graphUsageMode, 0, 2, 22900),
    RANGE(numRmaCtx, 0, INT_MAX, 22900),
    RANGE(maxP2pPeers, 1, INT_MAX, 23000),
    RANGE(graphStreamOrdering, 0, 1, 23005),
    RANGE(launchOrderImplicit, 0, 1, 23100),
    RANGE(numRmaSig, 0, INT_MAX, 23100),
    RANGE(rmaEagerInit, 0, 1, 23100),
    RANGE(hostCftMode, 1, 3, 23100),
    RANGE(nvlsHostMode, 0, INT_MAX, 23200),
};

static weft_status check_range(struct weft_nccl_config *config, const struct config_range *range)
{
    int *value = (int *)((char *)config + range->at);

    if (config->version < range->since)
        *value = WEFT_NCCL_UNSET;
    if (*value == WEFT_NCCL_UNSET || (*value >= range->least && *value <= range->most))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                     "ncclConfig_t: %s is %d, but must be at %s %d", range->name, *value,
                     *value < range->least ? "least" : "most",
                     *value < range->least ? range->least : range->most);
}

static int or_zero(int value)
{
    return value == WEFT_NCCL_UNSET ? 0 : value;
}

weft_status weft_nccl_config(const char *function, const ncclConfig_t *config,
                             struct weft_comm_options *options)
{
    struct weft_nccl_config known = WEFT_NCCL_CONFIG_INITIALIZER;

    WEFT_TRY(weft_nccl_prepare_encryption(function));
    if (config && !weft_nccl_take(&known, config))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t is not initialised: start from NCCL_CONFIG_INITIALIZER");
    for (size_t i = 0; i < sizeof config_ranges / sizeof config_ranges[0]; i++)
        WEFT_TRY(check_range(&known, &config_ranges[i]));
    *options = (struct weft_comm_options){
        .device = WEFT_CURRENT_DEVICE,
        .min_blocks = or_zero(known.minCTAs),
        .max_blocks = or_zero(known.maxCTAs),
        .rma_contexts = or_zero(known.numRmaCtx),
        .rma_signals = or_zero(known.numRmaSig),
        .traffic_class = known.trafficClass > 0 ? known.trafficClass : 0,
        .nonblocking = known.blocking == 0,
        .orders_own_graphs = known.graphUsageMode == 0 || known.graphUsageMode == 1 ||
                             known.graphStreamOrdering == 0,
    };
    if (known.netName)
        snprintf(options->network, sizeof options->network, "%s", known.netName);
    if (known.version >= 22700 && known.commName)
        snprintf(options->name, sizeof options->name, "%s", known.commName);
    if (options->max_blocks && options->min_blocks > options->max_blocks)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "ncclConfig_t: minCTAs (%d) is above maxCTAs (%d)", options->min_blocks,
                         options->max_blocks);
    return WEFT_OK;
}
