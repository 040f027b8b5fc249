/*
 * NCCL 2.32's types and constants, whichever nccl.h from 2.18 on is at hand.
 *
 * A struct that came later than 2.18, or that grows, has a mirror here at its full length. Work on
 * the mirror and cast it at the call, so that nothing depends on the header's age.
 */
#ifndef WEFT_COMPAT_ABI_TYPES_H
#define WEFT_COMPAT_ABI_TYPES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* nccl.h declares functions with empty parentheses. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#include <nccl.h>
#pragma GCC diagnostic pop

/* The first release whose structs have all the fields of the mirrors below. */
#define WEFT_NCCL_LAYOUT_VERSION NCCL_VERSION(2, 32, 0)

enum {
    WEFT_NCCL_BFLOAT16 = 9,
    WEFT_NCCL_FLOAT8E4M3 = 10,
    WEFT_NCCL_FLOAT8E5M2 = 11,
    WEFT_NCCL_TIMEOUT = 8,
    WEFT_NCCL_ENCRYPTION_NONE = 0,
    WEFT_NCCL_ENCRYPTION_PSK = 1,
};

enum weft_nccl_memory_stat {
    WEFT_NCCL_STAT_SUSPEND,   /* bytes that a suspension releases */
    WEFT_NCCL_STAT_SUSPENDED, /* 1 or 0 */
    WEFT_NCCL_STAT_PERSIST,   /* bytes that it keeps */
    WEFT_NCCL_STAT_TOTAL,
};

/* NCCL's structs that grow between releases start with these fields, which give their size. */
#define WEFT_NCCL_STAMP                                                                            \
    size_t size;                                                                                   \
    unsigned magic, version
#define WEFT_NCCL_STAMPED(type, number)                                                            \
    .size = sizeof(struct type), .magic = (number), .version = WEFT_NCCL_LAYOUT_VERSION

#define WEFT_NCCL_UNSET INT_MIN

struct weft_nccl_config {
    WEFT_NCCL_STAMP;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
    int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit;
    int numRmaSig, rmaEagerInit, hostCftMode, nvlsHostMode;
};
#define WEFT_NCCL_CONFIG_INITIALIZER                                                               \
    {                                                                                              \
        WEFT_NCCL_STAMPED(weft_nccl_config, NCCL_API_MAGIC),                                       \
            .blocking = WEFT_NCCL_UNSET, .cgaClusterSize = WEFT_NCCL_UNSET,                        \
            .minCTAs = WEFT_NCCL_UNSET, .maxCTAs = WEFT_NCCL_UNSET, .splitShare = WEFT_NCCL_UNSET, \
            .trafficClass = WEFT_NCCL_UNSET, .collnetEnable = WEFT_NCCL_UNSET,                     \
            .CTAPolicy = WEFT_NCCL_UNSET, .shrinkShare = WEFT_NCCL_UNSET,                          \
            .nvlsCTAs = WEFT_NCCL_UNSET, .nChannelsPerNetPeer = WEFT_NCCL_UNSET,                   \
            .nvlinkCentricSched = WEFT_NCCL_UNSET, .graphUsageMode = WEFT_NCCL_UNSET,              \
            .numRmaCtx = WEFT_NCCL_UNSET, .maxP2pPeers = WEFT_NCCL_UNSET,                          \
            .graphStreamOrdering = WEFT_NCCL_UNSET, .launchOrderImplicit = WEFT_NCCL_UNSET,        \
            .numRmaSig = WEFT_NCCL_UNSET, .rmaEagerInit = WEFT_NCCL_UNSET,                         \
            .hostCftMode = WEFT_NCCL_UNSET, .nvlsHostMode = WEFT_NCCL_UNSET,                       \
    }

struct weft_nccl_coll_config {
    WEFT_NCCL_STAMP;
    void *ext; /* a list of other vendors' options */
    int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection, CTAPolicy;
    uint64_t userProfilerTag;
    cudaEvent_t launchCompletionEvent;
};
#define WEFT_NCCL_COLL_CONFIG_INITIALIZER                                                          \
    {                                                                                              \
        WEFT_NCCL_STAMPED(weft_nccl_coll_config, NCCL_API_MAGIC),                                  \
            .minCTAs = WEFT_NCCL_UNSET, .maxCTAs = WEFT_NCCL_UNSET, .nvlsCTAs = WEFT_NCCL_UNSET,   \
            .cgaClusterSize = WEFT_NCCL_UNSET, .forceAlgSelection = 1,                             \
            .CTAPolicy = WEFT_NCCL_UNSET,                                                          \
    }

struct weft_nccl_sim_info {
    WEFT_NCCL_STAMP;
    float estimatedTime; /* in microseconds */
};
#define WEFT_NCCL_SIM_INFO_INITIALIZER                                                             \
    {                                                                                              \
        WEFT_NCCL_STAMPED(weft_nccl_sim_info, 0x74685283), .estimatedTime = -1                     \
    }

struct weft_nccl_encryption {
    WEFT_NCCL_STAMP;
    int mode;
    const char *psk;
};
#define WEFT_NCCL_ENCRYPTION_INITIALIZER                                                           \
    {                                                                                              \
        WEFT_NCCL_STAMPED(weft_nccl_encryption, NCCL_API_MAGIC)                                    \
    }

/* The fields about GIN are enums, in which 0 means none. */
struct weft_nccl_properties {
    WEFT_NCCL_STAMP;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    unsigned ginType;
    int nLsaTeams;
    bool hostRmaSupport;
    unsigned railedGinType;
    uint64_t commHash;
    int ginMinStride;
    unsigned ginConnectionType;
    bool ginSupport[64];
    size_t devCommRuntimeVersionSize;
    bool cftSupport, cftMulticastSupport, cftCountedSupport;
};
#define WEFT_NCCL_PROPERTIES_INITIALIZER                                                           \
    {                                                                                              \
        WEFT_NCCL_STAMPED(weft_nccl_properties, NCCL_API_MAGIC)                                    \
    }

struct weft_nccl_wait {
    int opCnt, peer, sigIdx, ctx;
};

struct weft_nccl_team {
    int nRanks, rank, stride;
};

/* Where the header lacks a type, ours takes its name. */
#ifndef NCCL_SIM_INFO_INITIALIZER
typedef struct weft_nccl_sim_info ncclSimInfo_t;
#endif
#ifndef NCCL_WIN_DEFAULT
typedef struct ncclWindow_vidmem *ncclWindow_t;
#endif
#if NCCL_VERSION_CODE < NCCL_VERSION(2, 29, 0)
typedef struct weft_nccl_wait ncclWaitSignalDesc_t;
#endif
#ifndef NCCL_SUSPEND_MEM
typedef enum weft_nccl_memory_stat ncclCommMemStat_t;
#endif
#ifndef NCCL_COLLCONFIG_INITIALIZER
typedef struct weft_nccl_coll_config ncclCollConfig_t;
#endif
#ifndef NCCL_ENCRYPTION_CONFIG_INITIALIZER
typedef struct weft_nccl_encryption ncclEncryptionConfig_t;
#endif

/* ncclParamHandle_t is this struct in one release, and a pointer to it in the next. */
struct ncclParamHandle;

/* Defined even where the header has them, so that the compiler reports a difference. */
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_WIN_DEFAULT 0x00
#define NCCL_WIN_COLL_SYMMETRIC 0x01
#define NCCL_WIN_STRICT_ORDERING 0x02
#define NCCL_WIN_GIN_ONLY 0x04
#define NCCL_WIN_CFT_COUNTED 0x08
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0x00
#define NCCL_CTA_POLICY_EFFICIENCY 0x01
#define NCCL_CTA_POLICY_ZERO 0x02
#define NCCL_SHRINK_DEFAULT 0x00
#define NCCL_SHRINK_ABORT 0x01
#define NCCL_REVOKE_DEFAULT 0x00
#define NCCL_SUSPEND_MEM 0x01

#endif
