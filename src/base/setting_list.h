/* The one list of settings. docs/settings.md says what each does, and a test compares the two. */
#ifndef WEFT_BASE_SETTING_LIST_H
#define WEFT_BASE_SETTING_LIST_H

/*
 * TEXT(id, variable), NUMBER(id, variable, default, min, max) or CHOICE(id, variable, default,
 * choices), where `choices` names the allowed words. A negative default means "unset".
 */
#define WEFT_SETTINGS(TEXT, NUMBER, CHOICE)                                                        \
    TEXT(WEFT_SETTING_CONF_FILE, "NCCL_CONF_FILE")                                                 \
    CHOICE(WEFT_SETTING_DEBUG, "NCCL_DEBUG", WEFT_DEBUG_NONE, debug_levels)                        \
    TEXT(WEFT_SETTING_DEBUG_FILE, "NCCL_DEBUG_FILE")                                               \
    TEXT(WEFT_SETTING_DEBUG_SUBSYS, "NCCL_DEBUG_SUBSYS")                                           \
    TEXT(WEFT_SETTING_TIMESTAMP_FORMAT, "NCCL_DEBUG_TIMESTAMP_FORMAT")                             \
    TEXT(WEFT_SETTING_TIMESTAMP_LEVELS, "NCCL_DEBUG_TIMESTAMP_LEVELS")                             \
    TEXT(WEFT_SETTING_PROFILER_PLUGIN, "NCCL_PROFILER_PLUGIN")                                     \
    CHOICE(WEFT_SETTING_NVTX_DISABLE, "NCCL_NVTX_DISABLE", 0, booleans)                            \
    CHOICE(WEFT_SETTING_RAS_ENABLE, "NCCL_RAS_ENABLE", 1, booleans)                                \
    TEXT(WEFT_SETTING_RAS_ADDR, "NCCL_RAS_ADDR")                                                   \
    TEXT(WEFT_SETTING_SOCKET_IFNAME, "NCCL_SOCKET_IFNAME")                                         \
    CHOICE(WEFT_SETTING_SOCKET_FAMILY, "NCCL_SOCKET_FAMILY", AF_UNSPEC, families)                  \
    /* NCCL_NET is text, because an unknown name must be an error and not just a warning. */       \
    TEXT(WEFT_SETTING_NET, "NCCL_NET")                                                             \
    TEXT(WEFT_SETTING_NET_PLUGIN, "NCCL_NET_PLUGIN")                                               \
    /* In seconds, and at least 2 because TCP keepalives cannot be under a second apart. */        \
    NUMBER(WEFT_SETTING_NET_TIMEOUT, "WEFT_NET_TIMEOUT", 30, 2, WEFT_NET_TIMEOUT_MAX_S)            \
    NUMBER(WEFT_SETTING_SEND_MIB, "WEFT_NET_SEND_MIB", 40, 2, 256)                                 \
    TEXT(WEFT_SETTING_COMM_ID, "NCCL_COMM_ID")                                                     \
    TEXT(WEFT_SETTING_JOB, "WEFT_JOB")                                                             \
    TEXT(WEFT_SETTING_KEY_FILE, "WEFT_KEY_FILE")                                                   \
    TEXT(WEFT_SETTING_HOSTID, "NCCL_HOSTID")                                                       \
    CHOICE(WEFT_SETTING_P2P_DISABLE, "NCCL_P2P_DISABLE", 0, booleans)                              \
    /* A bound on CTAs, channels or rings is unset when it is below 1. */                          \
    NUMBER(WEFT_SETTING_MIN_CTAS, "NCCL_MIN_CTAS", 0, 0, INT32_MAX)                                \
    NUMBER(WEFT_SETTING_MAX_CTAS, "NCCL_MAX_CTAS", 0, 0, INT32_MAX)                                \
    CHOICE(WEFT_SETTING_DEVICE, "WEFT_DEVICE", WEFT_DEVICE_AUTO, devices)                          \
    CHOICE(WEFT_SETTING_EXECUTOR, "WEFT_EXECUTOR", WEFT_EXECUTOR_AUTO, executors)                  \
    CHOICE(WEFT_SETTING_HOST_SIMD, "WEFT_HOST_SIMD", WEFT_SIMD_AUTO, simd_kinds)                   \
    /* The first value of flags and counters, so that tests can cross their wrap. */               \
    NUMBER(WEFT_SETTING_FIRST_EPOCH, "WEFT_FIRST_EPOCH", 0, 0, UINT32_MAX)                         \
    CHOICE(WEFT_SETTING_P2P_LEVEL, "NCCL_P2P_LEVEL", -1, distances)                                \
    TEXT(WEFT_SETTING_TOPO_FILE, "NCCL_TOPO_FILE")                                                 \
    CHOICE(WEFT_SETTING_IGNORE_CPU_AFFINITY, "NCCL_IGNORE_CPU_AFFINITY", 0, booleans)              \
    CHOICE(WEFT_SETTING_P2P_DIRECT_DISABLE, "NCCL_P2P_DIRECT_DISABLE", 0, booleans)                \
    CHOICE(WEFT_SETTING_SHM_DISABLE, "NCCL_SHM_DISABLE", 0, booleans)                              \
    CHOICE(WEFT_SETTING_LOCAL_REGISTER, "NCCL_LOCAL_REGISTER", 1, booleans)                        \
    CHOICE(WEFT_SETTING_GRAPH_REGISTER, "NCCL_GRAPH_REGISTER", -1, booleans)                       \
    CHOICE(WEFT_SETTING_WIN_ENABLE, "NCCL_WIN_ENABLE", 1, booleans)                                \
    NUMBER(WEFT_SETTING_MIN_CHANNELS, "NCCL_MIN_NCHANNELS", -2, -2, INT32_MAX)                     \
    NUMBER(WEFT_SETTING_MAX_CHANNELS, "NCCL_MAX_NCHANNELS", -2, -2, INT32_MAX)                     \
    NUMBER(WEFT_SETTING_MIN_RINGS, "NCCL_MIN_NRINGS", -2, -2, INT32_MAX)                           \
    NUMBER(WEFT_SETTING_MAX_RINGS, "NCCL_MAX_NRINGS", -2, -2, INT32_MAX)                           \
    CHOICE(WEFT_SETTING_COMM_BLOCKING, "NCCL_COMM_BLOCKING", -1, booleans)                         \
    CHOICE(WEFT_SETTING_ZERO_COPY, "WEFT_ZERO_COPY", 1, booleans)                                  \
    CHOICE(WEFT_SETTING_COPY_ENGINES, "WEFT_COPY_ENGINES", -1, booleans)                           \
    CHOICE(WEFT_SETTING_CHECK_OVERLAP, "WEFT_CHECK_OVERLAP", 1, booleans)                          \
    CHOICE(WEFT_SETTING_PACING, "WEFT_PACING", 1, booleans)                                        \
    CHOICE(WEFT_SETTING_GRAPH_MIXING, "NCCL_GRAPH_MIXING_SUPPORT", -1, booleans)                   \
    CHOICE(WEFT_SETTING_GRAPH_ORDERING, "NCCL_GRAPH_STREAM_ORDERING", 1, booleans)                 \
    CHOICE(WEFT_SETTING_SYNC_DOMAIN, "NCCL_MEM_SYNC_DOMAIN", -1, booleans)                         \
    /* These two are in seconds, with 0 for never. */                                              \
    NUMBER(WEFT_SETTING_STALL_REPORT, "WEFT_STALL_REPORT", 60, 0, INT32_MAX)                       \
    NUMBER(WEFT_SETTING_TIMEOUT, "WEFT_TIMEOUT", 0, 0, INT32_MAX)                                  \
    CHOICE(WEFT_SETTING_EXIT_ON_ERROR, "WEFT_EXIT_ON_ERROR", 0, booleans)                          \
    /* These two have NCCL's defaults, and can only lengthen WEFT_NET_TIMEOUT. */                  \
    NUMBER(WEFT_SETTING_RETRY_COUNT, "NCCL_SOCKET_RETRY_CNT", 34, 0, 1000000)                      \
    NUMBER(WEFT_SETTING_RETRY_SLEEP, "NCCL_SOCKET_RETRY_SLEEP_MSEC", 100, 0, 1000000)              \
    NUMBER(WEFT_SETTING_SOCKET_THREADS, "NCCL_SOCKET_NTHREADS", -2, -2, 16)                        \
    NUMBER(WEFT_SETTING_SOCKETS_A_THREAD, "NCCL_NSOCKS_PERTHREAD", -2, -2, 64)                     \
    TEXT(WEFT_SETTING_TCP_CONGESTION, "WEFT_TCP_CONGESTION")                                       \
    CHOICE(WEFT_SETTING_IB_DISABLE, "NCCL_IB_DISABLE", 0, booleans)                                \
    TEXT(WEFT_SETTING_IB_HCA, "NCCL_IB_HCA")                                                       \
    NUMBER(WEFT_SETTING_IB_GID_INDEX, "NCCL_IB_GID_INDEX", -1, -1, UINT8_MAX)                      \
    NUMBER(WEFT_SETTING_IB_ROCE, "NCCL_IB_ROCE_VERSION_NUM", 2, 1, 2)                              \
    CHOICE(WEFT_SETTING_IB_ADDR_FAMILY, "NCCL_IB_ADDR_FAMILY", AF_UNSPEC, families)                \
    TEXT(WEFT_SETTING_IB_ADDR_RANGE, "NCCL_IB_ADDR_RANGE")                                         \
    NUMBER(WEFT_SETTING_IB_TIMEOUT, "NCCL_IB_TIMEOUT", 20, 0, 31)                                  \
    NUMBER(WEFT_SETTING_IB_RETRY_CNT, "NCCL_IB_RETRY_CNT", 7, 0, 7)                                \
    NUMBER(WEFT_SETTING_IB_PKEY, "NCCL_IB_PKEY", 0, 0, UINT16_MAX)                                 \
    NUMBER(WEFT_SETTING_IB_SL, "NCCL_IB_SL", 0, 0, 15)                                             \
    NUMBER(WEFT_SETTING_IB_TC, "NCCL_IB_TC", 0, 0, UINT8_MAX)                                      \
    NUMBER(WEFT_SETTING_IB_QPS, "NCCL_IB_QPS_PER_CONNECTION", 1, 1, 128)                           \
    NUMBER(WEFT_SETTING_IB_RELAXED, "NCCL_IB_PCI_RELAXED_ORDERING", 2, 0, 2)                       \
    CHOICE(WEFT_SETTING_IB_MERGE, "NCCL_IB_MERGE_NICS", 1, booleans)                               \
    NUMBER(WEFT_SETTING_IB_ADAPTIVE, "NCCL_IB_ADAPTIVE_ROUTING", -2, -2, 1)                        \
    NUMBER(WEFT_SETTING_IB_AR_THRESHOLD, "NCCL_IB_AR_THRESHOLD", 8192, 0, INT64_MAX)               \
    CHOICE(WEFT_SETTING_IB_ECE, "NCCL_IB_ECE_ENABLE", 1, booleans)                                 \
    NUMBER(WEFT_SETTING_CROSS_NIC, "NCCL_CROSS_NIC", 2, 0, 2)                                      \
    CHOICE(WEFT_SETTING_PXN_DISABLE, "NCCL_PXN_DISABLE", 0, booleans)                              \
    CHOICE(WEFT_SETTING_FORCE_FLUSH, "NCCL_NET_FORCE_FLUSH", 0, booleans)                          \
    CHOICE(WEFT_SETTING_GDR_LEVEL, "NCCL_NET_GDR_LEVEL", WEFT_PCI_SWITCHES, distances)             \
    CHOICE(WEFT_SETTING_GDR_READ, "NCCL_NET_GDR_READ", 1, booleans)                                \
    CHOICE(WEFT_SETTING_DMABUF, "NCCL_DMABUF_ENABLE", 1, booleans)

#define WEFT_SETTING_ID(id, ...) id,
typedef enum {
    WEFT_SETTINGS(WEFT_SETTING_ID, WEFT_SETTING_ID, WEFT_SETTING_ID) WEFT_SETTING_COUNT
} weft_setting;

/* The name of the setting's environment variable. */
const char *weft_config_name(weft_setting setting);

#endif
