#include "world.h"

struct options options = {.watchdog_seconds = 30, .max_kills = 2, .seed = 1};

#define HOST(title, ...) {.name = "host-" title, .gpu = false, __VA_ARGS__},
#define GPU(title, ...) {.name = "gpu-" title, .gpu = true, __VA_ARGS__},
#define RIG(title, ...) {.name = "rig-" title, .gpu = true, __VA_ARGS__},
#define SHAPE(p, t, r) .processes = (p), .threads = (t), .ranks_per_thread = (r)

#define USUAL (BASIC | THOROUGH)
#define EVERYTHING (USUAL | ARITHMETIC | MANY_REPLAYS | MANY_COMMS)
#define ONE_QUEUE .topics = MANY_COMMS, .settings = {"CUDA_DEVICE_MAX_CONNECTIONS=1"}
/* So that a stream which a failed call holds shares its hardware queue with no other. */
#define MANY_QUEUES "CUDA_DEVICE_MAX_CONNECTIONS=32"

#define HOSTS(letters, t, r) SHAPE(sizeof(letters) - 1, t, r), .hosts = (letters)
#define TCP .network = "tcp (lo)", .settings = {"NCCL_NET=Socket"}
#define DOUBLE .network = "verbs (double0:1)", .adapters = {"double0"}
/* Under MPS, four processes with 32 hardware queues each cannot all make a context. */
#define GPUDIRECT                                                                                  \
    .network = "verbs (double0:1)", .adapters = {"double0 gpu=1 jitter=0"},                        \
    .settings = {"NCCL_NET_GDR_LEVEL=SYS", "CUDA_DEVICE_MAX_CONNECTIONS=16"}
#define PLUGIN(version, words)                                                                     \
    .network = "plugin (Double v" #version ", double0)", .plugin = #version " " words
/* In the version that WEFT_TEST_PLUGIN names, or else 12. */
#define ANY_PLUGIN(words) .network = "plugin (Double v", .plugin = "0 " words
/* Each rank takes one of three adapters, whose rails are not joined. */
#define RAILS(setting)                                                                             \
    .network = "verbs (rail", .adapters = {"rail0; rail1 rail=1; rail2 rail=2"}, .topics = BRIEF,  \
    .settings = {"NCCL_IB_MERGE_NICS=0", setting}
/* So little memory for sends that even a few ranks get a pool, of three slots. */
#define SMALL_POOL(net) .settings = {"NCCL_NET=" net, "WEFT_NET_SEND_MIB=2"}
#define TCP_POOL .network = "tcp (lo)", SMALL_POOL("Socket")
#define NO_SHM(...)                                                                                \
    .network = "tcp (lo)", .by_settings = true, .topics = BASIC, .max_bytes = 2 * MIB,             \
    .settings = {"NCCL_NET=Socket", "NCCL_SHM_DISABLE=1", __VA_ARGS__}
#define IN_NAMESPACES .place = NAMESPACES, .network = "tcp ("
/* Soft-RoCE takes the default of 7 retries as "for ever". */
#define SOFT_ROCE                                                                                  \
    .network = "verbs (rxe", .settings = {"NCCL_NET=IB", "NCCL_IB_RETRY_CNT=6"}, .topics = BASIC,  \
    .max_bytes = 160 * KIB

/* Link-local and version 1 addresses, holes and an unreadable entry come before the usable one. */
#define ROCE(usable)                                                                               \
    "roce0 link=eth gid0=v1:fe80::1 gid1=v2:fe80::1 gid3=unreadable gid4=v1:10.0.0.9 " usable

/* tools/gpu-test runs gpu-processes-* with and without MPS, and starts worlds in this order. */
// clang-format off
const struct world worlds[] = {
    HOST("processes-2",     SHAPE(2, 1, 1),  .topics = USUAL)
    HOST("processes-4",     SHAPE(4, 1, 1),  .topics = EVERYTHING)
    HOST("threads-3",       SHAPE(1, 3, 1),  .topics = USUAL | MANY_COMMS)
    HOST("init-all-4",      SHAPE(1, 1, 4),  .topics = USUAL | MANY_COMMS, .init_all = true)
    HOST("grouped-3",       SHAPE(1, 1, 3),  .topics = EVERYTHING)
    HOST("mixed-4",         SHAPE(2, 2, 1),  .topics = USUAL | MANY_COMMS)
    HOST("mixed-grouped-4", SHAPE(2, 1, 2),  .topics = BASIC)
    HOST("processes-64",    SHAPE(64, 1, 1), .topics = RANK_COUNTS)
    HOST("threads-64",      SHAPE(1, 64, 1), .topics = RANK_COUNTS)
    HOST("init-all-64",     SHAPE(1, 1, 64), .topics = RANK_COUNTS, .init_all = true)
    HOST("mixed-64",        SHAPE(32, 2, 1), .topics = RANK_COUNTS)
    HOST("huge-processes",  SHAPE(2, 1, 1),  .topics = HUGE_COUNTS)

    HOST("tcp-2x2",         HOSTS("aabb", 1, 1), TCP, .topics = EVERYTHING | NETWORK_ZCOPY)
    HOST("tcp-3+1",         HOSTS("aaab", 1, 1), TCP, .topics = USUAL | ARITHMETIC)
    HOST("tcp-interleaved", HOSTS("babca", 1, 1), TCP, .topics = USUAL, .max_bytes = 2 * MIB)
    HOST("tcp-singles",     HOSTS("abc", 1, 1),  TCP, .topics = USUAL, .max_bytes = 2 * MIB)
    HOST("tcp-zcopy",       HOSTS("abc", 1, 1),  TCP, .topics = NETWORK_ZCOPY)
    HOST("tcp-zcopy-pool",  HOSTS("aabcd", 1, 1), TCP_POOL, .topics = NETWORK_ZCOPY)
    HOST("tcp-threads",     HOSTS("aab", 2, 1),  TCP, .topics = USUAL, .max_bytes = 2 * MIB)
    HOST("tcp-grouped",     HOSTS("ab", 1, 2),   TCP, .topics = USUAL, .max_bytes = 2 * MIB)
    HOST("tcp-no-shm",      HOSTS("abc", 2, 1),  NO_SHM(NULL))
    HOST("tcp-eleven",      HOSTS("abcdefghijkbj", 1, 1), TCP, .max_bytes = 256 * KIB,
         .topics = USUAL | ARITHMETIC | RANK_COUNTS)
    HOST("tcp-4+2+1+1",     HOSTS("aaaabbcd", 1, 1), TCP, .topics = USUAL, .max_bytes = 4 * MIB)
    HOST("tcp-3+5+2",       HOSTS("abcabcabbb", 1, 1), TCP, .topics = BASIC | ARITHMETIC, .max_bytes = 4 * MIB)
    HOST("tcp-two-levels",  HOSTS("abcdefghijklmnopqrstuvwxyzABCDEFGbG", 1, 1), TCP, .topics = BRIEF)
    HOST("tcp-32x8",        HOSTS("abcdefghijklmnopqrstuvwxyzABCDEF", 8, 1), TCP, .topics = BRIEF)
    HOST("tcp-pool",        HOSTS("aabcd", 1, 1), TCP_POOL, .topics = USUAL | POOL, .max_bytes = 6 * MIB)
    HOST("tcp-pool-7x8",    HOSTS("abcdefg", 8, 1), TCP, .topics = POOL)

    HOST("double-2x2",      HOSTS("aabb", 1, 1), DOUBLE, .topics = USUAL)
    HOST("double-zcopy",    HOSTS("abc", 1, 1),  DOUBLE, .topics = NETWORK_ZCOPY)
    HOST("double-pool",     HOSTS("aabcd", 1, 1), DOUBLE, SMALL_POOL("IB"), .topics = POOL)
    HOST("double-striped",  HOSTS("abc", 1, 1), .topics = BRIEF | NETWORK_ZCOPY,
         .network = "verbs (a:1+b:1)", .adapters = {"a rail=1 gbps=200; b rail=2"})
    HOST("double-flap",     HOSTS("aab", 1, 1), .topics = BRIEF, .network = "verbs (a:1+b:1)",
         .adapters = {"a down_after=50 down_ms=20; b", "a; b silent=1 down_after=300 down_ms=20"})
    HOST("double-rails",    HOSTS("aaabbc", 1, 1), RAILS("NCCL_CROSS_NIC=0"))
    HOST("double-rails-found", HOSTS("aaabbc", 1, 1), RAILS(NULL))
    HOST("double-roce",     HOSTS("aab", 1, 1), .topics = BRIEF, .network = "verbs (roce0:1)",
         .adapters = {ROCE("gid7=v2:10.0.0.1"), ROCE("gid11=v2:10.0.0.2 mtu=1024")})
    HOST("double-awkward",  HOSTS("aab", 1, 1), .topics = BRIEF, .network = "verbs (mlx5_1:2)",
         .adapters = {"mlx5_11; mlx5_1 active=0 port=2 grh_required=1 max_msg_sz=10000 "
                      "max_inline=0 modify_timeouts=2"},
         .settings = {"NCCL_IB_HCA==mlx5_1", "NCCL_NET=IB", "NCCL_IB_QPS_PER_CONNECTION=3"})
    HOST("double-disabled", HOSTS("ab", 1, 1), .topics = BRIEF, .network = "tcp (lo)",
         .adapters = {"double0"}, .settings = {"NCCL_IB_DISABLE=1"})
    HOST("double-unwanted", HOSTS("ab", 1, 1), TCP, .topics = BRIEF, .adapters = {"double0"})
    HOST("double-encrypted", HOSTS("aab", 1, 1), .topics = BRIEF, .network = "tcp (lo)",
         .adapters = {"double0"}, .encrypted = true)
    HOST("double-missing",  HOSTS("aab", 1, 1), .topics = BRIEF | NO_ADAPTER, .network = "tcp (lo)",
         .adapters = {"double0", ""})
    HOST("double-none",     HOSTS("ab", 1, 1), .topics = BRIEF | NO_ADAPTER, .network = "tcp (lo)",
         .adapters = {""})

    HOST("plugin-v8",       HOSTS("aab", 1, 1), PLUGIN(8, "fragile=1"), .topics = BRIEF)
    HOST("plugin-v9",       HOSTS("aab", 1, 1), PLUGIN(9, "max=10000"), .topics = BRIEF)
    HOST("plugin-v10",      HOSTS("aab", 1, 1), PLUGIN(10, "busy=2"), .topics = BRIEF)
    HOST("plugin-v11",      HOSTS("aab", 1, 1), PLUGIN(11, "busy=0"), .topics = BRIEF)
    HOST("plugin-v12",      HOSTS("abc", 1, 1), PLUGIN(12, "fragile=1"), .topics = BASIC, .max_bytes = MIB)
    HOST("plugin-all-2x2",  HOSTS("aabb", 1, 1), ANY_PLUGIN("fragile=1"), .topics = EVERYTHING)
    HOST("plugin-all-zcopy", HOSTS("abc", 1, 1), ANY_PLUGIN(""), .topics = NETWORK_ZCOPY)
    HOST("plugin-all-pool", HOSTS("aabcd", 1, 1), ANY_PLUGIN(""), SMALL_POOL("Double"), .topics = POOL)
    HOST("plugin-all-faults", HOSTS("aabc", 1, 1), ANY_PLUGIN(""), .topics = TROUBLE | MORE_TROUBLE,
         .settings = {"WEFT_NET_TIMEOUT=2"})
    HOST("plugin-all-leaks", HOSTS("ab", 1, 1), ANY_PLUGIN(""), .topics = LEAKS)

    HOST("faults-shm",       SHAPE(4, 1, 1),  .topics = TROUBLE | MORE_TROUBLE)
    HOST("faults-tcp",       HOSTS("aabc", 1, 1), .network = "tcp (lo)", .topics = TROUBLE | MORE_TROUBLE,
         .settings = {"NCCL_NET=Socket", "WEFT_NET_TIMEOUT=2"})
    HOST("faults-double",    HOSTS("aab", 1, 1), DOUBLE, .topics = TROUBLE)
    HOST("faults-plugin",    HOSTS("aab", 1, 1), PLUGIN(11, ""), .topics = TROUBLE)
    HOST("faults-pool",      HOSTS("aabc", 1, 1), TCP_POOL, .topics = TROUBLE)
    HOST("faults-threads",   SHAPE(1, 3, 1),  .topics = TROUBLE)
    HOST("faults-crowd",     SHAPE(24, 1, 1), .topics = CROWD)
    HOST("faults-leaks",     SHAPE(2, 1, 1),  .topics = LEAKS)
    HOST("faults-leaks-tcp", HOSTS("ab", 1, 1), TCP, .topics = LEAKS)

    HOST("netns-suite",     HOSTS("abac", 1, 1), IN_NAMESPACES, .topics = BASIC,
         .max_bytes = 2 * MIB, .settings = {"NCCL_NET=Socket"})
    HOST("netns-brief",     HOSTS("aabc", 1, 1), IN_NAMESPACES, .topics = BRIEF,
         .settings = {"NCCL_NET=Socket"})
    HOST("netns-faults",    HOSTS("aabb", 1, 1), IN_NAMESPACES, .topics = FAULTS,
         .settings = {"NCCL_NET=Socket", "WEFT_NET_TIMEOUT=2"})

    HOST("rxe-guest",       HOSTS("aab", 1, 1),  SOFT_ROCE, .place = ONE_GUEST)
    HOST("rxe-pair",        HOSTS("aabb", 1, 1), SOFT_ROCE, .place = TWO_GUESTS)

    GPU("processes-2",           SHAPE(2, 1, 1),  .topics = EVERYTHING | HUGE_COUNTS)
    GPU("processes-4",           SHAPE(4, 1, 1),  .topics = USUAL)
    GPU("processes-mixed-4",     SHAPE(2, 2, 1),  .topics = BASIC | MANY_COMMS)
    GPU("processes-shm-3",       SHAPE(3, 1, 1),  .topics = BASIC, .settings = {"NCCL_P2P_DISABLE=1"})
    GPU("processes-crowded-2",   SHAPE(2, 1, 1),  .topics = CROWDED_GPU)
    GPU("processes-engines-2",   SHAPE(2, 1, 1),  .topics = ENGINES, .settings = {"NCCL_P2P_DISABLE=1"})
    GPU("processes-engines-3",   SHAPE(3, 1, 1),  .topics = ENGINES, .settings = {"NCCL_P2P_DISABLE=1", "WEFT_COPY_ENGINES=1"})
    GPU("processes-engines-peer-2", SHAPE(2, 1, 1), .topics = ENGINES,
        .settings = {"CUDA_DEVICE_MAX_CONNECTIONS=1", "WEFT_COPY_ENGINES=1"})
    GPU("processes-executors-2", SHAPE(2, 1, 1),  .topics = BASIC, .mixed_executors = true)
    GPU("processes-one-queue-2", SHAPE(2, 1, 1),  ONE_QUEUE)
    GPU("processes-tcp-2x2",     HOSTS("aabb", 1, 1), TCP,    .topics = USUAL, .max_bytes = 20 * MIB)
    GPU("processes-tcp-3+1",     HOSTS("aaab", 1, 1), TCP,    .topics = USUAL | ARITHMETIC, .max_bytes = 6 * MIB)
    GPU("processes-tcp-threads", HOSTS("ab", 2, 1),   TCP,    .topics = BASIC, .max_bytes = 2 * MIB)
    GPU("processes-tcp-4+2+1",   HOSTS("abacaab", 1, 1), TCP, .topics = BASIC, .max_bytes = 4 * MIB)
    GPU("processes-tcp-no-shm",  HOSTS("abc", 1, 1), NO_SHM("NCCL_P2P_LEVEL=LOC"))
    GPU("processes-tcp-encrypted", HOSTS("aab", 1, 1), TCP, .topics = BRIEF, .encrypted = true)
    GPU("processes-tcp-nine",    HOSTS("abcdefghi", 1, 1), TCP, .topics = BRIEF)
    GPU("processes-double-2x2",  HOSTS("aabb", 1, 1), DOUBLE, .topics = USUAL, .max_bytes = 6 * MIB)
    GPU("processes-tcp-pool",    HOSTS("aabcd", 1, 1), TCP_POOL, .topics = BASIC | POOL, .max_bytes = 6 * MIB)
    GPU("processes-double-pool", HOSTS("aabcd", 1, 1), DOUBLE, SMALL_POOL("IB"), .topics = POOL)
    GPU("processes-double-2x5",  HOSTS("aaaaabbbbb", 1, 1), DOUBLE, .topics = BRIEF)
    GPU("processes-gpudirect-2",   HOSTS("ab", 1, 1),   GPUDIRECT, .topics = BRIEF | NETWORK_ZCOPY)
    GPU("processes-gpudirect-striped", HOSTS("ab", 1, 1), .topics = BRIEF | NETWORK_ZCOPY,
        .network = "verbs (a:1+b:1)", .adapters = {"a gpu=1 jitter=0; b gpu=1 jitter=0"},
        .settings = {"NCCL_NET_GDR_LEVEL=SYS", MANY_QUEUES, "NCCL_NET_FORCE_FLUSH=1"})
    /* The hosts are on different rails, so each sends from a rail outbox in host memory. */
    GPU("processes-gpudirect-rails", HOSTS("ab", 1, 1), .topics = BRIEF, .network = "verbs (rail",
        .adapters = {"rail0 gpu=1 jitter=0", "rail1 gpu=1 jitter=0"},
        .settings = {"NCCL_NET_GDR_LEVEL=SYS", MANY_QUEUES, "NCCL_IB_HCA=rail0::0,rail1::1"})
    GPU("processes-gpudirect-2x2", HOSTS("aabb", 1, 1), GPUDIRECT, .topics = NETWORK_ZCOPY)
    GPU("processes-plugin",      HOSTS("aab", 1, 1), PLUGIN(12, "fragile=1"), .topics = BRIEF)
    GPU("processes-16",          SHAPE(16, 1, 1), .topics = RANK_COUNTS)

    GPU("faults-spin",           SHAPE(3, 1, 1),  .topics = TROUBLE, .settings = {"WEFT_EXECUTOR=spin", MANY_QUEUES})
    GPU("faults-stream",         SHAPE(3, 1, 1),  .topics = TROUBLE, .settings = {"WEFT_EXECUTOR=stream", MANY_QUEUES})
    GPU("faults-threads",        SHAPE(1, 3, 1),  .topics = SIBLING_TROUBLE, .settings = {MANY_QUEUES})
    GPU("faults-tcp",            HOSTS("aab", 1, 1), TCP, .topics = TROUBLE)

    GPU("threads-4",             SHAPE(1, 4, 1),  .topics = EVERYTHING | HUGE_COUNTS)
    GPU("init-all-4",            SHAPE(1, 1, 4),  .topics = USUAL | MANY_REPLAYS | MANY_COMMS, .init_all = true)
    GPU("grouped-2",             SHAPE(1, 1, 2),  .topics = BASIC | HUGE_COUNTS)
    GPU("threads-one-queue-2",   SHAPE(1, 2, 1),  ONE_QUEUE)
    GPU("grouped-one-queue-2",   SHAPE(1, 1, 2),  ONE_QUEUE)
    GPU("threads-16",            SHAPE(1, 16, 1), .topics = RANK_COUNTS)
    GPU("init-all-16",           SHAPE(1, 1, 16), .topics = RANK_COUNTS, .init_all = true)
    GPU("footprint-processes",   SHAPE(2, 1, 1),  .topics = FOOTPRINT)
    GPU("footprint",             SHAPE(1, 1, 4),  .topics = FOOTPRINT, .init_all = true)

    /* For tools/gpu-test --machine, which gives each as many GPUs as the number in its name. */
    RIG("processes-2",           SHAPE(2, 1, 1),  .topics = EVERYTHING)
    RIG("processes-4",           SHAPE(4, 1, 1),  .topics = USUAL | MANY_COMMS)
    RIG("processes-8",           SHAPE(8, 1, 1),  .topics = USUAL)
    RIG("hosts-4",               HOSTS("aabb", 1, 1), TCP, .topics = BASIC, .max_bytes = 6 * MIB)
    RIG("threads-2",             SHAPE(1, 2, 1),  .topics = BASIC | MANY_COMMS)
    RIG("init-all-3",            SHAPE(1, 1, 3),  .topics = USUAL, .init_all = true)
    RIG("faults-3",              SHAPE(3, 1, 1),  .topics = TROUBLE, .settings = {"WEFT_EXECUTOR=spin", MANY_QUEUES})
    {0},
};
// clang-format on
