/* Large calls hold no SMs while a peer is late, and take few while other kernels want them. */
#include "trouble.h"

#include <string.h>
#include <unistd.h>

#define LARGE_BYTES (48 * MIB)
#define ATTEMPTS 3
#define MILLISECOND_NS UINT64_C(1000000)

/*
 * Each block adds itself to counts[0], and waits until that reaches `goal` or `ns` have passed. The
 * first to end then leaves the count that it saw in counts[1].
 */
static const char occupy_text[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry occupy(.param .u64 counts, .param .u32 goal, .param .u64 ns) {\n"
    "  .reg .u64 at, end, now; .reg .u32 count, wanted; .reg .pred waits;\n"
    "  ld.param.u64 at, [counts]; ld.param.u32 wanted, [goal]; ld.param.u64 end, [ns];\n"
    "  mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
    "  red.global.add.u32 [at], 1;\n"
    "again:\n"
    "  ld.volatile.global.u32 count, [at]; mov.u64 now, %globaltimer;\n"
    "  setp.lt.u32 waits, count, wanted; setp.lt.and.u64 waits, now, end, waits;\n"
    "  @waits bra again;\n"
    "  atom.global.cas.b32 count, [at+4], 0, count;\n"
    "  ret;\n"
    "}\n";

/* A kernel each of whose blocks needs an SM to itself. It runs on the rank's second stream. */
struct occupier {
    const struct rank *rank;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr counts;
    int sms, shared_bytes;
};

/* Loading can wait for a kernel that spins, so it comes before any call. */
static struct occupier occupier_load(struct driver *driver)
{
    const struct rank *rank = driver->ranks;
    struct occupier made = {.rank = rank,
                            .counts = (CUdeviceptr)rank->arena.base + rank->arena.bytes -
                                      sizeof(uint64_t)};

    driver_add_streams(driver, 2);
    rank_select(rank);
    CU(cuDeviceGetAttribute(&made.sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, rank->device));
    CU(cuDeviceGetAttribute(&made.shared_bytes,
                            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, rank->device));
    CU(cuModuleLoadData(&made.module, occupy_text));
    CU(cuModuleGetFunction(&made.kernel, made.module, "occupy"));
    CU(cuFuncSetAttribute(made.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          made.shared_bytes));
    board_meet();
    return made;
}

static void occupier_unload(const struct occupier *occupier)
{
    board_meet();
    CU(cuModuleUnload(occupier->module));
    board_meet();
}

static void occupy(struct occupier *occupier, unsigned blocks, unsigned goal, uint64_t ns)
{
    CUlaunchConfig config = {
        blocks, 1, 1, 1, 1, 1, (unsigned)occupier->shared_bytes, occupier->rank->streams[1],
        NULL,   0};

    CU(cuLaunchKernelEx(&config, occupier->kernel, (void *[]){&occupier->counts, &goal, &ns},
                        NULL));
}

static bool has_all_sms_at_once(struct occupier *occupier)
{
    CUstream stream = occupier->rank->streams[1];
    uint32_t seen = 0;

    CU(cuMemsetD8Async(occupier->counts, 0, sizeof(uint64_t), stream));
    occupy(occupier, (unsigned)occupier->sms, (unsigned)occupier->sms, 20 * MILLISECOND_NS);
    CU(cuMemcpyDtoHAsync(&seen, occupier->counts + sizeof seen, sizeof seen, stream));
    rank_wait(occupier->rank, stream);
    return seen == (uint32_t)occupier->sms;
}

static bool needs_mps(void)
{
    if (!gpu_under_mps())
        report_skipped("only clients of MPS share the SMs");
    return !gpu_under_mps();
}

/*
 * All ranks but the last make the call, and rank 0 then runs a kernel that needs every SM. A gate
 * opens by itself after 0.1 s, so a busy machine may spoil an attempt.
 */
static void check_waits_without_sms(struct driver *driver, struct call call)
{
    bool is_late = driver_has(driver, driver->world_size - 1), was_free = false;

    if (needs_mps())
        return;
    struct occupier occupier = occupier_load(driver);

    for (int attempt = 0; attempt < ATTEMPTS && !was_free; attempt++) {
        struct team team;

        team_open(driver, &team, 0, driver->world_size);
        call.team = &team;
        batch_add(driver, call);
        batch_start(driver);
        if (!is_late)
            batch_issue(driver);
        board_meet();
        usleep(5000);
        was_free = driver_has(driver, 0) && has_all_sms_at_once(&occupier);
        board_share(driver_has(driver, 0), &was_free, sizeof was_free);
        if (is_late)
            batch_issue(driver);
        batch_finish(driver);
        team_close(driver, &team);
    }
    EXPECT(was_free);
    occupier_unload(&occupier);
}

static void collective_holds_no_sm_for_a_late_peer(struct driver *driver)
{
    check_waits_without_sms(
        driver, (struct call){.kind = ALL_REDUCE, .in_place = true, .bytes = LARGE_BYTES});
}

static void receive_holds_no_sm_for_a_late_peer(struct driver *driver)
{
    check_waits_without_sms(
        driver,
        (struct call){.kind = TRANSFER, .root = driver->world_size - 1, .bytes = 2 * LARGE_BYTES});
}

/* Some of these streams share the waiting stream's hardware queue, and the peers need them all. */
static void gate_does_not_block_other_streams_for_ever(struct driver *driver)
{
    struct rank *rank = driver->ranks;

    if (needs_mps())
        return;
    driver_add_streams(driver, MAX_STREAMS);
    batch_add(driver, (struct call){.kind = ALL_REDUCE, .in_place = true, .bytes = LARGE_BYTES});
    batch_start(driver);
    if (driver_has(driver, 0)) {
        batch_issue(driver);
        for (int i = 1; i < MAX_STREAMS; i++)
            CU(cuMemsetD8Async((CUdeviceptr)rank->arena.base + rank->arena.bytes - 1, 0, 1,
                               rank->streams[i]));
        report_doing("waiting for other streams than the call's");
        for (int i = 1; i < MAX_STREAMS; i++)
            rank_wait(rank, rank->streams[i]);
    }
    board_meet();
    if (!driver_has(driver, 0))
        batch_issue(driver);
    batch_finish(driver);
}

/* Rank 0 keeps all but a few SMs busy, so each call's last blocks start long after its first. */
static void collectives_narrow_on_a_crowded_gpu(struct driver *driver)
{
    static const call_kind kinds_to_try[] = {ALL_REDUCE, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER};
    struct victim victim;

    if (needs_mps())
        return;
    struct occupier occupier = occupier_load(driver);

    victim_open(driver, &victim);
    for (size_t i = 0; i < LENGTH(kinds_to_try); i++) {
        batch_add(driver, (struct call){.kind = kinds_to_try[i],
                                        .type = REF_BFLOAT16,
                                        .team = &victim.team,
                                        .in_place = true,
                                        .bytes = 65 * MIB + 2 * KIB + 8});
        batch_start(driver);
        if (driver_has(driver, 0))
            occupy(&occupier, (unsigned)occupier.sms - 8, UINT32_MAX, 20 * MILLISECOND_NS);
        usleep(1000);
        board_meet();
        batch_issue(driver);
        batch_finish(driver);
        rank_wait(driver->ranks, driver->ranks->streams[1]);
    }
    team_close(driver, &victim.team);
    await_lines(&victim, driver->world_size, "*: [1-3] collectives took fewer SMs*");
    occupier_unload(&occupier);
}

/* The layout has rank 0's 60 lanes, so a peer with 50 blocks launches more teams than that. */
static void ranks_with_different_limits_narrow_too(struct driver *driver)
{
    driver_set(driver, "NCCL_MAX_CTAS", driver_has(driver, 0) ? "30" : "50");
    collectives_narrow_on_a_crowded_gpu(driver);
    driver_set(driver, "NCCL_MAX_CTAS", "");
}

/* Ranks that use stream waits have no gates, and nor do the calls of a world with a low limit. */
static bool has_gates(const struct world *world)
{
    return world_has_process_per_gpu_rank(world) && !world->mixed_executors &&
           (!world->max_bytes || world->max_bytes >= 16 * MIB);
}

/* Copy engines, which the rig's machines may use, and the spinning gate of three ranks do block. */
static bool has_only_gates_that_open(const struct world *world)
{
    return has_gates(world) && world_has_one_host(world) && world->processes == 2 &&
           !world->settings[0] && strncmp(world->name, "gpu-", 4) == 0;
}

const struct test_case gate_cases[] = {
    CASE(collective_holds_no_sm_for_a_late_peer, BASIC, has_gates),
    CASE(receive_holds_no_sm_for_a_late_peer, BASIC, has_gates),
    CASE(gate_does_not_block_other_streams_for_ever, BASIC, has_only_gates_that_open),
    CASE(collectives_narrow_on_a_crowded_gpu, CROWDED_GPU, has_gates),
    CASE(ranks_with_different_limits_narrow_too, CROWDED_GPU, has_gates),
    {0},
};
