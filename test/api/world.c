#include "world.h"

struct options options = {.watchdog_seconds = 30, .max_kills = 2, .seed = 1};

#define HOST(title, ...) {.name = "host-" title, .gpu = false, __VA_ARGS__},
#define GPU(title, ...) {.name = "gpu-" title, .gpu = true, __VA_ARGS__},
#define SHAPE(p, t, r) .processes = (p), .threads = (t), .ranks_per_thread = (r)

#define USUAL (BASIC | THOROUGH)
#define EVERYTHING (USUAL | ARITHMETIC | MANY_REPLAYS | MANY_COMMS)
#define ONE_QUEUE .topics = MANY_COMMS, .settings = {"CUDA_DEVICE_MAX_CONNECTIONS=1"}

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
    HOST("huge-threads",    SHAPE(1, 2, 1),  .topics = HUGE_COUNTS)
    HOST("huge-grouped",    SHAPE(1, 1, 2),  .topics = HUGE_COUNTS)

    GPU("processes-2",           SHAPE(2, 1, 1),  .topics = EVERYTHING | HUGE_COUNTS)
    GPU("processes-4",           SHAPE(4, 1, 1),  .topics = USUAL)
    GPU("processes-mixed-4",     SHAPE(2, 2, 1),  .topics = BASIC | MANY_COMMS)
    GPU("processes-shm-3",       SHAPE(3, 1, 1),  .topics = BASIC, .settings = {"NCCL_P2P_DISABLE=1"})
    GPU("processes-executors-2", SHAPE(2, 1, 1),  .topics = BASIC, .mixed_executors = true)
    GPU("processes-one-queue-2", SHAPE(2, 1, 1),  ONE_QUEUE)
    GPU("processes-16",          SHAPE(16, 1, 1), .topics = RANK_COUNTS)

    GPU("threads-4",             SHAPE(1, 4, 1),  .topics = EVERYTHING | HUGE_COUNTS)
    GPU("init-all-4",            SHAPE(1, 1, 4),  .topics = USUAL | MANY_REPLAYS | MANY_COMMS, .init_all = true)
    GPU("grouped-2",             SHAPE(1, 1, 2),  .topics = BASIC | HUGE_COUNTS)
    GPU("threads-one-queue-2",   SHAPE(1, 2, 1),  ONE_QUEUE)
    GPU("grouped-one-queue-2",   SHAPE(1, 1, 2),  ONE_QUEUE)
    GPU("threads-16",            SHAPE(1, 16, 1), .topics = RANK_COUNTS)
    GPU("init-all-16",           SHAPE(1, 1, 16), .topics = RANK_COUNTS, .init_all = true)
    GPU("footprint",             SHAPE(1, 1, 4),  .topics = FOOTPRINT, .init_all = true)
    {0},
};
// clang-format on
