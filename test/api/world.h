/*
 * A world is a number of ranks in one arrangement of processes and threads. Each of its threads is
 * a driver: it runs every case, and makes the calls of its own ranks.
 */
#ifndef TEST_WORLD_H
#define TEST_WORLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_RANKS 256
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Starting a world on the GPU is slow, and so are some cases: each world picks what it is for. */
enum topic {
    BASIC = 1 << 0,
    THOROUGH = 1 << 1,
    ARITHMETIC = 1 << 2,
    MANY_REPLAYS = 1 << 3,
    MANY_COMMS = 1 << 4,
    RANK_COUNTS = 1 << 5,
    HUGE_COUNTS = 1 << 6,
    FOOTPRINT = 1 << 7,
    BRIEF = 1 << 8,
    NO_ADAPTER = 1 << 9,
    FAULTS = 1 << 10,  /* those that need network namespaces */
    TROUBLE = 1 << 11, /* the kinds of failure that differ between executors and transports */
    MORE_TROUBLE = 1 << 12,
    CROWD = 1 << 13,
    LEAKS = 1 << 14,
    SIBLING_TROUBLE = 1 << 15, /* those that suit threads which share a GPU */
    POOL = 1 << 16,
    NETWORK_ZCOPY = 1 << 17, /* the network must be able to use registered buffers */
    ENGINES = 1 << 18,
    CROWDED_GPU = 1 << 19, /* needs communicators whose launches have never overlapped */
    ALL_TOPICS = (1 << 20) - 1,
};

/* Where a world's hosts are. All but the first need a script to prepare the place. */
enum place {
    LOOPBACK,
    NAMESPACES, /* namespaces.sh */
    ONE_GUEST,  /* ../vm/rxe-vm */
    TWO_GUESTS, /* the same with --pair: each guest runs one host's processes */
};

struct world {
    const char *name;
    bool gpu;
    int processes;
    int threads; /* in each process */
    int ranks_per_thread;
    unsigned topics;
    bool init_all;        /* ncclCommInitAll, not a group of ncclCommInitRank */
    bool mixed_executors; /* even processes spin, odd ones use stream waits */
    char *settings[3];    /* for putenv */
    size_t max_bytes;     /* if not 0, larger calls shrink to this */

    const char *hosts; /* a letter for each process; NULL: one host */
    bool by_settings;  /* `settings` part the hosts, and NCCL_HOSTID is left alone */
    bool encrypted;
    enum place place;
    const char *adapters[2]; /* of the verbs double: for host a, and for others if they differ */
    const char *plugin;      /* the version of the plugin double, a space, and its settings */
    const char *network;     /* how the name of the transport between hosts must start */
};

struct driver;

struct test_case {
    const char *name;
    void (*run)(struct driver *driver);
    unsigned topics;
    bool (*applies)(const struct world *world); /* NULL: to all */
    /* What becomes of the world's processes. */
    enum { GOES_ON, EXITS, EXITS_IN_FAILURE, IS_KILLED, SOME_ARE_KILLED } ending;
};

struct options {
    int watchdog_seconds;
    int max_kills;
    uint64_t seed;
    bool expect_mps;
    bool long_forms;
    bool wait_after_each_call;
};

extern struct options options;

/* Ends with a world that has no name. */
extern const struct world worlds[];

static inline int world_drivers(const struct world *world)
{
    return world->processes * world->threads;
}

static inline int world_ranks(const struct world *world)
{
    return world_drivers(world) * world->ranks_per_thread;
}

static inline bool world_on_gpu(const struct world *world)
{
    return world->gpu;
}

static inline bool world_has_hosts(const struct world *world)
{
    return world->hosts;
}

static inline bool world_has_process_per_rank(const struct world *world)
{
    return world_ranks(world) == world->processes;
}

static inline bool world_has_process_per_gpu_rank(const struct world *world)
{
    return world->gpu && world_has_process_per_rank(world);
}

static inline bool world_has_one_host(const struct world *world)
{
    return !world->hosts;
}

static inline bool world_shares_board(const struct world *world)
{
    return world->place != TWO_GUESTS;
}

static inline int world_process_of(const struct world *world, int rank)
{
    return rank / (world->threads * world->ranks_per_thread);
}

static inline int world_host_of(const struct world *world, int process)
{
    return world->hosts ? world->hosts[process] : 'a';
}

#endif
