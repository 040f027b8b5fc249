#include "hardships.h"

#include "board.h"
#include "fragile.h"
#include "gpu.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#define GPU_PIECE_BYTES (4 * MIB)
#define GPU_PIECES 256

static void fail_a_call(int level)
{
    (void)level;
    fragile_arm();
}

static const char *name_the_call(bool failed)
{
    (void)failed;
    return fragile_disarm();
}

const struct hardship failing_calls = {"calls", fail_a_call, name_the_call, ""};

static struct rlimit usual_limit;

static void limit_descriptors(int spare)
{
    int limit = 0;

    while (fcntl(limit, F_GETFD) >= 0 || spare-- > 0)
        limit++;
    if (getrlimit(RLIMIT_NOFILE, &usual_limit) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, usual_limit.rlim_max}) != 0)
        report_fatal("cannot limit the descriptors: %m");
}

static const char *allow_descriptors(bool failed)
{
    setrlimit(RLIMIT_NOFILE, &usual_limit);
    return failed ? "too few descriptors" : NULL;
}

const struct hardship few_descriptors = {"descriptors", limit_descriptors, allow_descriptors,
                                         "ulimit -n"};

/* Root is not held to the real limit, so the double of libibverbs keeps one. */
static void limit_locked_memory(int level)
{
    char adapter[64];

    snprintf(adapter, sizeof adapter, "double0 memlock=%zu", KIB << level);
    setenv("WEFT_VERBS_DOUBLE", adapter, 1);
}

static const char *allow_locked_memory(bool failed)
{
    setenv("WEFT_VERBS_DOUBLE", "double0", 1);
    return failed ? "too little locked memory" : NULL;
}

const struct hardship little_locked_memory = {"locked-memory", limit_locked_memory,
                                              allow_locked_memory, "ulimit -l"};

static CUdeviceptr pieces[GPU_PIECES];
static int piece_count;

static void take_gpu_memory(size_t bytes)
{
    while (piece_count < GPU_PIECES && gpu.cuMemAlloc(&pieces[piece_count], bytes) == CUDA_SUCCESS)
        piece_count++;
}

/* Ranks that share the GPU go short too. */
static void fill_gpu(int level)
{
    CUdeviceptr spare = 0;

    if (level > 0)
        CU(cuMemAlloc(&spare, GPU_PIECE_BYTES << (level - 1)));
    for (size_t bytes = GPU_PIECE_BYTES << 14; bytes >= MIB; bytes /= 2)
        take_gpu_memory(bytes);
    if (spare)
        CU(cuMemFree(spare));
}

static const char *empty_gpu(bool failed)
{
    while (piece_count > 0)
        CU(cuMemFree(pieces[--piece_count]));
    return failed ? "too little GPU memory" : NULL;
}

const struct hardship little_gpu_memory = {"gpu-memory", fill_gpu, empty_gpu, "memory"};
