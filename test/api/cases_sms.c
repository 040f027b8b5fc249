/* Calls that share the GPU's SMs with the program's own kernels, or have only some of them. */
#include "trouble.h"

#include <unistd.h>

#define GREEN_SMS 16
#define CLUSTER_BLOCKS 8

/* Over half of an SM's shared memory, so that each block needs an SM of its own. */
#define WHOLE_SM_BYTES(most) ((most) / 2 + 1024)

/* Each block counts itself, and then waits until all have. So they must all be resident at once. */
static const char muster_text[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                                  ".visible .entry muster(.param .u64 counter) {\n"
                                  "  .reg .u64 at; .reg .u32 count, blocks; .reg .pred few;\n"
                                  "  ld.param.u64 at, [counter];\n"
                                  "  mov.u32 blocks, %nctaid.x;\n"
                                  "  red.global.add.u32 [at], 1;\n"
                                  "again:\n"
                                  "  ld.volatile.global.u32 count, [at];\n"
                                  "  setp.lt.u32 few, count, blocks;\n"
                                  "  @few bra again;\n"
                                  "  ret;\n"
                                  "}\n";

struct muster {
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr counter;
    unsigned shared_bytes;
};

static int attribute_of(const struct rank *rank, CUdevice_attribute which)
{
    int value = 0;

    CU(cuDeviceGetAttribute(&value, which, rank->device));
    return value;
}

/* Loading can wait for a kernel that spins, so it comes before any call. */
static struct muster muster_load(const struct rank *rank)
{
    struct muster muster = {
        .counter = (CUdeviceptr)rank->arena.base + rank->arena.bytes - sizeof(uint32_t),
        .shared_bytes = WHOLE_SM_BYTES(
            attribute_of(rank, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR))};

    rank_select(rank);
    CU(cuModuleLoadData(&muster.module, muster_text));
    CU(cuModuleGetFunction(&muster.kernel, muster.module, "muster"));
    CU(cuFuncSetAttribute(muster.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          (int)muster.shared_bytes));
    CU(cuMemsetD8Async(muster.counter, 0, sizeof(uint32_t), rank->streams[0]));
    rank_wait(rank, rank->streams[0]);
    board_meet();
    return muster;
}

static void muster_launch(struct muster *muster, unsigned blocks, bool in_a_cluster,
                          CUstream stream)
{
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {blocks, 1, 1}};
    CUlaunchConfig config = {blocks, 1,        1,           1, 1, 1, muster->shared_bytes,
                             stream, &cluster, in_a_cluster};

    report_doing("in a kernel that needs %u SMs at once", blocks);
    CU(cuLaunchKernelEx(&config, muster->kernel, (void *[]){&muster->counter}, NULL));
}

static void muster_unload(const struct muster *muster)
{
    board_meet();
    CU(cuModuleUnload(muster->module));
    board_meet();
}

/* As cuBLAS does between the all-reduces of a tensor-parallel model. */
static void late_rank_first_runs_a_kernel_in_clusters(struct driver *driver)
{
    bool is_late = driver_has(driver, driver->world_size - 1);

    if (!attribute_of(driver->ranks, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)) {
        report_skipped("the GPU has no clusters");
        return;
    }
    struct muster muster = muster_load(driver->ranks);
    batch_add(driver, (struct call){.kind = ALL_REDUCE, .type = REF_INT32, .bytes = MANY_CHUNKS});
    batch_start(driver);
    board_meet();
    if (is_late) {
        usleep(200000);
        muster_launch(&muster, CLUSTER_BLOCKS, true, driver->ranks->streams[0]);
    }
    batch_issue(driver);
    batch_finish(driver);
    muster_unload(&muster);
}

static void failed_call_leaves_the_sms_to_other_streams(struct driver *driver)
{
    struct rank *rank = driver->ranks;
    struct victim victim;

    driver_add_streams(driver, 2);
    struct muster muster = muster_load(rank);
    victim_open(driver, &victim);
    ncclResult_t result = victim_sum(&victim, 16 * MIB + (victim.rank == 1));
    expect_failure(&victim, result, ncclInvalidUsage, "*call 1 differs across ranks*");
    if (victim.rank == 0) {
        int sms = attribute_of(rank, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);

        muster_launch(&muster, (unsigned)(sms - driver->world_size), false, rank->streams[1]);
        rank_wait(rank, rank->streams[1]);
    }
    board_meet();
    abort_unfinished(&victim, result);
    muster_unload(&muster);
}

#if CUDA_VERSION >= 12050
/* All ranks of the process get streams in one green context, which none makes current. */
static void run_in_a_green_context(struct driver *driver, bool captures)
{
    static CUgreenCtx green;
    CUstream usual[MAX_RANKS] = {0};

    if (!gpu.cuGreenCtxStreamCreate) {
        report_skipped("the driver has no streams for green contexts");
        return;
    }
    if (gpu.count > 1) {
        report_skipped("ranks on different GPUs cannot share a green context");
        return;
    }
    if (driver == driver->leader) {
        CUdevResource all, part;
        CUdevResourceDesc description = NULL;
        unsigned parts = 1;

        CU(cuDeviceGetDevResource(driver->ranks->device, &all, CU_DEV_RESOURCE_TYPE_SM));
        CU(cuDevSmResourceSplitByCount(&part, &parts, &all, NULL, 0, GREEN_SMS));
        CU(cuDevResourceGenerateDesc(&description, &part, 1));
        CU(cuGreenCtxCreate(&green, description, driver->ranks->device,
                            CU_GREEN_CTX_DEFAULT_STREAM));
    }
    board_meet();
    FOR_EACH_RANK (rank, driver) {
        usual[rank - driver->ranks] = rank->streams[0];
        CU(cuGreenCtxStreamCreate(&rank->streams[0], green, CU_STREAM_NON_BLOCKING, 0));
    }
    batch_add(driver, varied(driver, NULL, ALL_REDUCE, MANY_CHUNKS));
    batch_add(driver, varied(driver, NULL, ALL_GATHER, MEDIUM));
    batch_add_ring(driver, varied(driver, NULL, TRANSFER, LARGE), 1);
    batch_run(driver);
    if (captures)
        replay_all_reduce(driver, MANY_CHUNKS);
    FOR_EACH_RANK (rank, driver)
        rank->streams[0] = usual[rank - driver->ranks];
    exercise(driver, NULL);
}
#else
static void run_in_a_green_context(struct driver *driver, bool captures)
{
    (void)driver;
    (void)captures;
    report_skipped("the toolkit has no streams for green contexts");
}
#endif

static void calls_on_streams_of_a_green_context(struct driver *driver)
{
    run_in_a_green_context(driver, false);
}

static void replays_on_streams_of_a_green_context(struct driver *driver)
{
    run_in_a_green_context(driver, true);
}

static void *issue_second_call(void *argument)
{
    struct driver *driver = argument;

    rank_select(driver->ranks);
    batch_issue_range(driver, 1, 2);
    return NULL;
}

/* Each of two threads has a communicator, and which of them launches first differs by rank. */
static void threads_launch_in_opposite_orders(struct driver *driver)
{
    bool is_first = driver->ranks->index % 2 == 0;
    struct team teams[2];
    pthread_t thread;

    if (!gpu_under_mps()) {
        report_skipped("only clients of MPS share the SMs");
        return;
    }
    driver_add_streams(driver, 2);
    for (int i = 0; i < 2; i++) {
        team_open(driver, &teams[i], 0, driver->world_size);
        batch_add(driver, (struct call){.kind = ALL_REDUCE,
                                        .type = REF_INT32,
                                        .bytes = MANY_CHUNKS / 2,
                                        .team = &teams[i],
                                        .stream = i});
    }
    batch_start(driver);
    if (is_first)
        batch_issue_range(driver, 0, 1);
    start_thread(&thread, issue_second_call, driver);
    pthread_join(thread, NULL);
    if (!is_first)
        batch_issue_range(driver, 0, 1);
    batch_finish(driver);
    for (int i = 0; i < 2; i++)
        team_close(driver, &teams[i]);
}

static bool is_one_host_on_a_gpu(const struct world *world)
{
    return world->gpu && world_has_one_host(world);
}

static bool has_processes_on_one_gpu_host(const struct world *world)
{
    return world_has_process_per_gpu_rank(world) && world_has_one_host(world);
}

static bool is_one_process_on_a_gpu(const struct world *world)
{
    return world->gpu && world->processes == 1;
}

const struct test_case sm_cases[] = {
    CASE(late_rank_first_runs_a_kernel_in_clusters, BASIC, world_has_process_per_gpu_rank),
    CASE(calls_on_streams_of_a_green_context, BASIC, is_one_process_on_a_gpu),
    CASE(replays_on_streams_of_a_green_context, BASIC, is_one_process_on_a_gpu),
    CASE(threads_launch_in_opposite_orders, BASIC, has_processes_on_one_gpu_host),
    CASE(failed_call_leaves_the_sms_to_other_streams, TROUBLE | SIBLING_TROUBLE,
         is_one_host_on_a_gpu),
    {0},
};
