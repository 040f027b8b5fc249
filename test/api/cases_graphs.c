/* Calls captured in CUDA graphs. */
#include "registered.h"
#include "trouble.h"

#include <unistd.h>

typedef enum {
    GRAPH_PER_RANK,
    FORKED_STREAMS, /* one graph for all the ranks of a thread, each on its own stream */
    ONE_STREAM,     /* the same, with all on one stream */
} graph_shape;

/* Graph i belongs to the driver's rank i, and runs on that rank's stream 0. */
struct graphs {
    int count;
    CUgraph graphs[MAX_RANKS];
    CUgraphExec executables[MAX_RANKS];
};

/*
 * Captures the batch's first `calls`. The meetings keep this test's other threads away from CUDA
 * during a global capture, and keep a graph from running while a sibling still prepares its own.
 */
static void capture(struct driver *driver, struct graphs *graphs, int calls, graph_shape shape,
                    CUstreamCaptureMode mode)
{
    struct rank *ranks = driver->ranks;

    graphs->count = shape == GRAPH_PER_RANK ? driver->rank_count : 1;
    board_meet();
    for (int i = 0; i < graphs->count; i++) {
        rank_select(&ranks[i]);
        CU(cuStreamBeginCapture(ranks[i].streams[0], mode));
    }
    for (int i = graphs->count; shape == FORKED_STREAMS && i < driver->rank_count; i++)
        rank_follow(&ranks[i], &ranks[0]);
    batch_issue_range(driver, 0, calls);
    for (int i = graphs->count; shape == FORKED_STREAMS && i < driver->rank_count; i++)
        rank_follow(&ranks[0], &ranks[i]);
    for (int i = 0; i < graphs->count; i++) {
        rank_select(&ranks[i]);
        CU(cuStreamEndCapture(ranks[i].streams[0], &graphs->graphs[i]));
    }
    board_meet();

    report_doing("instantiating graphs");
    for (int i = 0; i < graphs->count; i++) {
        rank_select(&ranks[i]);
        CU(cuGraphInstantiateWithFlags(&graphs->executables[i], graphs->graphs[i], 0));
        CU(cuGraphUpload(graphs->executables[i], ranks[i].streams[0]));
        rank_wait(&ranks[i], ranks[i].streams[0]);
    }
    board_meet();
}

static void launch(struct driver *driver, const struct graphs *graphs)
{
    report_doing("launching graphs");
    for (int i = 0; i < graphs->count; i++) {
        rank_select(&driver->ranks[i]);
        CU(cuGraphLaunch(graphs->executables[i], driver->ranks[i].streams[0]));
    }
    /* What comes next on the other ranks' streams must follow a graph that holds their calls. */
    for (int i = graphs->count; i < driver->rank_count; i++)
        rank_follow(&driver->ranks[i], &driver->ranks[0]);
}

static void destroy_graphs(struct driver *driver, const struct graphs *graphs)
{
    board_meet();
    report_doing("destroying graphs");
    for (int i = 0; i < graphs->count; i++) {
        rank_select(&driver->ranks[i]);
        CU(cuGraphExecDestroy(graphs->executables[i]));
        CU(cuGraphDestroy(graphs->graphs[i]));
    }
    board_meet();
}

/* Gives the batch's first `calls` new inputs in the same buffers, and drops the rest. */
static void renew_inputs(struct driver *driver, int calls)
{
    batch_clear(driver);
    for (int i = 0; i < calls; i++) {
        struct call call = driver->calls[i];
        call.seed = 0;
        batch_add(driver, call);
    }
}

/* Replays the first `calls` with new inputs. Every other time, an eager call follows at once. */
static void replay(struct driver *driver, const struct graphs *graphs, int calls, int times)
{
    const struct team *team = driver->calls[0].team;

    for (int i = 0; i < times; i++) {
        renew_inputs(driver, calls);
        if (i % 2) {
            call_kind kind = i % 4 == 1 ? ALL_REDUCE : (call_kind)draw(driver, KIND_COUNT);
            batch_add(driver, varied(driver, team, kind, i % 5 ? SMALL : MEDIUM));
        }
        batch_start(driver);
        /* Some ranks' eager calls are then made before their siblings' replays are launched. */
        if (i % 2 && i < 8 && driver->ranks->index % 2 == 0)
            usleep(3000);
        launch(driver, graphs);
        batch_issue_range(driver, calls, driver->call_count);
        batch_finish(driver);
    }
}

/* Captures and replays the whole batch, whose buffers must not depend on its seeds. */
static void capture_and_replay(struct driver *driver, graph_shape shape, CUstreamCaptureMode mode,
                               int times)
{
    struct graphs graphs;
    int calls = driver->call_count;

    capture(driver, &graphs, calls, shape, mode);
    replay(driver, &graphs, calls, times);
    destroy_graphs(driver, &graphs);
}

static void add_all_reduce(struct driver *driver, const struct team *team, size_t bytes)
{
    batch_add(driver,
              (struct call){.kind = ALL_REDUCE, .type = REF_FLOAT32, .bytes = bytes, .team = team});
}

void replay_all_reduce(struct driver *driver, size_t bytes)
{
    add_all_reduce(driver, NULL, bytes);
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL, 2);
}

void replay_batch(struct driver *driver, int times)
{
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL, times);
}

static void add_assorted_calls(struct driver *driver, const struct team *team, int stream)
{
    struct call call = {.type = REF_BFLOAT16,
                        .op = REF_PREMUL_SUM,
                        .device_scalar = true,
                        .team = team,
                        .stream = stream};

    for (call.kind = 0; call.kind < COLLECTIVE_KINDS; call.kind++) {
        call.bytes = path_sizes[call.kind % LENGTH(path_sizes)];
        call.root = (int)call.kind % driver->world_size;
        batch_add(driver, call);
    }
    for (size_t size = 0; size < LENGTH(path_sizes); size++) {
        call.bytes = path_sizes[size];
        batch_add_ring(driver, call, 1);
    }
}

static void graph_replayed_1000_times(struct driver *driver)
{
    add_all_reduce(driver, NULL, SMALL);
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL, 1000);
}

/* Every size and peer first appears during the capture. */
static void graph_of_every_call(struct driver *driver)
{
    struct team team;

    team_open(driver, &team, 0, driver->world_size);
    add_assorted_calls(driver, &team, 0);
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 4);
    team_close(driver, &team);
}

static void graph_of_many_chunks(struct driver *driver)
{
    add_all_reduce(driver, NULL, MANY_CHUNKS);
    batch_add_ring(driver, (struct call){.bytes = MANY_CHUNKS / 4}, 1);
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL, 3);
}

/* What one replay's sends have published must not let the next one's receives begin. */
static void overlap_in_a_graph(struct driver *driver)
{
    batch_add(driver, (struct call){.kind = ALL_TO_ALL, .bytes = 4 * LARGE, .in_place = true});
    batch_add_ring_in_place(driver, (struct call){.bytes = MANY_CHUNKS / 4}, 1);
    capture_and_replay(driver, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL, 3);
}

static void graph_of_all_ranks(struct driver *driver)
{
    add_assorted_calls(driver, NULL, 0);
    capture_and_replay(driver, FORKED_STREAMS, CU_STREAM_CAPTURE_MODE_GLOBAL, 4);
}

static void graph_of_all_ranks_on_one_stream(struct driver *driver)
{
    if (gpu.count > 1) {
        report_skipped("ranks on different GPUs cannot share a stream");
        return;
    }
    add_assorted_calls(driver, NULL, SHARED_STREAM);
    capture_and_replay(driver, ONE_STREAM, CU_STREAM_CAPTURE_MODE_GLOBAL, 4);
}

/* A flag left over from the replay before would let a rank run ahead, and spoil what follows. */
static void graph_of_one_call_back_to_back(struct driver *driver)
{
    static const call_kind tried[] = {ALL_REDUCE, BROADCAST, TRANSFER};

    for (size_t i = 0; i < 2 * LENGTH(tried); i++) {
        struct graphs graphs;
        batch_add(driver,
                  (struct call){.kind = tried[i / 2], .bytes = i % 2 ? LARGE : SMALL, .peer = 1});
        capture(driver, &graphs, 1, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL);
        batch_start(driver);
        for (int times = 0; times < 9; times++)
            launch(driver, &graphs);
        batch_finish(driver);
        replay(driver, &graphs, 1, 3);
        destroy_graphs(driver, &graphs);
    }
}

/* The sizes take different paths, and nothing between replays lets a proxy catch up. */
static void graph_of_tiny_and_large_all_gathers(struct driver *driver)
{
    struct graphs graphs;
    const int calls = 6;

    for (int i = 0; i < calls; i++)
        batch_add(driver, (struct call){.kind = ALL_GATHER, .bytes = i % 2 ? 4 * LARGE : 16});
    capture(driver, &graphs, calls, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL);
    batch_start(driver);
    for (int times = 0; times < 10; times++)
        launch(driver, &graphs);
    batch_finish(driver);
    replay(driver, &graphs, calls, 3);
    destroy_graphs(driver, &graphs);
}

static void graph_outlives(struct driver *driver, ncclResult_t (*end)(ncclComm_t))
{
    struct team team;
    struct graphs graphs;

    team_open(driver, &team, 0, driver->world_size);
    add_all_reduce(driver, &team, MEDIUM);
    capture(driver, &graphs, 1, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL);
    replay(driver, &graphs, 1, 1);
    board_meet();
    FOR_EACH_RANK (rank, driver)
        NCCL(end(team_comm(&team, rank)));
    exercise(driver, NULL);
    destroy_graphs(driver, &graphs);
    exercise(driver, NULL);
}

static void graph_outlives_destroy(struct driver *driver)
{
    graph_outlives(driver, ncclCommDestroy);
}

static void graph_outlives_abort(struct driver *driver)
{
    graph_outlives(driver, ncclCommAbort);
}

/* The graph keeps the buffers mapped at the peers, so its replays stay direct. */
static void graph_outlives_deregistration(struct driver *driver)
{
    struct registered scene;
    struct graphs graphs;

    registered_open(driver, &scene);
    add_all_reduce(driver, &scene.team, MANY_CHUNKS);
    capture(driver, &graphs, 1, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    replay(driver, &graphs, 1, 1);
    for (int index = 0; index < driver->world_size; index++)
        registered_drop(driver, &scene, index);
    replay(driver, &graphs, 1, 2);
    destroy_graphs(driver, &graphs);
    registered_close(driver, &scene, 3);
}

/* Enough to go direct at any pace. */
#define DIRECT_BYTES (80 * MIB)

/* Ranks that wait in their streams register a graph's buffers only if they are asked to. */
static void open_registering(struct driver *driver, struct team *team)
{
    const struct world *world = driver->world;
    bool all_spin = (gpu_under_mps() || world->processes == 1) && !world->mixed_executors &&
                    !world->settings[0];

    driver_set(driver, "NCCL_GRAPH_REGISTER", all_spin ? "" : "1");
    team_open(driver, team, 0, driver->world_size);
    driver_set(driver, "NCCL_GRAPH_REGISTER", "");
}

/* Captures an all-reduce on new memory from cuMemAlloc, and checks two replays. */
static void replay_on_new_arenas(struct driver *driver, const struct team *team,
                                 struct graphs *graphs)
{
    FOR_EACH_RANK (rank, driver)
        rank->arena = arena_allocate(rank, ARENA_BYTES);
    add_all_reduce(driver, team, DIRECT_BYTES);
    capture(driver, graphs, 1, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL);
    replay(driver, graphs, 1, 2);
    board_meet();
}

static void free_arenas(struct driver *driver)
{
    FOR_EACH_RANK (rank, driver)
        arena_free(rank, rank->arena);
    board_meet();
}

/* Only under MPS does no other world use the GPU meanwhile. The watchdog ends a wait that lasts. */
static void await_free_bytes(size_t before)
{
    report_doing("waiting for the peers to unmap freed memory");
    while (options.expect_mps && gpu_free_bytes() + ARENA_BYTES / 2 < before)
        usleep(1000);
    board_meet();
}

/* Each new arena is likely to have the address of the one before. */
static void graph_registers_its_buffers(struct driver *driver)
{
    struct arena usual[MAX_RANKS];
    struct graphs graphs, stale;
    struct team team;

    open_registering(driver, &team);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        usual[rank->index] = rank->arena;
    }
    board_meet();
    size_t before = gpu_free_bytes();
    board_meet();
    replay_on_new_arenas(driver, &team, &graphs);
    destroy_graphs(driver, &graphs);
    free_arenas(driver);
    await_free_bytes(before);

    replay_on_new_arenas(driver, &team, &stale);
    free_arenas(driver);
    replay_on_new_arenas(driver, &team, &graphs);
    destroy_graphs(driver, &stale);
    replay(driver, &graphs, 1, 1);
    board_meet();
    free_arenas(driver);
    await_free_bytes(before);
    destroy_graphs(driver, &graphs);

    FOR_EACH_RANK (rank, driver)
        rank->arena = usual[rank->index];
    /* GPUs of one process cannot reach each other's arenas, since no case enables peer access. */
    team_close_direct(driver, &team,
                      gpu.count == 1 || world_has_process_per_rank(driver->world) ? 7 : -1, NULL);
}

/*
 * The other ranks must map the last one's buffers while their own replays wait for it. Then it
 * makes the call outside its graph, which all must stage.
 */
static void graph_captured_while_peers_replay(struct driver *driver)
{
    const struct rank *rank = driver->ranks;
    bool is_last = rank->index == driver->world_size - 1;
    struct graphs graphs = {.count = 1};
    struct team team;

    open_registering(driver, &team);
    add_all_reduce(driver, &team, DIRECT_BYTES);
    batch_start(driver);
    usleep(is_last ? 200000 : 0);
    rank_select(rank);
    CU(cuStreamBeginCapture(rank->streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    batch_issue(driver);
    CU(cuStreamEndCapture(rank->streams[0], &graphs.graphs[0]));
    CU(cuGraphInstantiateWithFlags(&graphs.executables[0], graphs.graphs[0], 0));
    launch(driver, &graphs);
    batch_finish(driver);

    renew_inputs(driver, 1);
    batch_start(driver);
    if (is_last)
        batch_issue(driver);
    else
        launch(driver, &graphs);
    batch_finish(driver);
    replay(driver, &graphs, 1, 1);
    destroy_graphs(driver, &graphs);
    team_close_direct(driver, &team, 2, NULL);
}

/* The arenas come from cuMemAlloc, and nothing but the capture registers them. */
static void graph_of_direct_sends(struct driver *driver)
{
    int size = driver->world_size, replays = 3, sends[MAX_RANKS] = {0};
    struct graphs graphs;
    struct team team;

    team_open(driver, &team, 0, size);
    struct call call = varied(driver, &team, TRANSFER, direct_send_size());

    call.in_place = false;
    batch_add_ring(driver, call, 1);
    capture(driver, &graphs, size, GRAPH_PER_RANK, CU_STREAM_CAPTURE_MODE_GLOBAL);
    replay(driver, &graphs, size, replays);
    destroy_graphs(driver, &graphs);
    for (int rank = 0; rank < size; rank++)
        sends[rank] = replays * send_goes_direct(driver, rank, (rank + 1) % size);
    team_close_direct(driver, &team, -1, sends);
}

#if CUDA_VERSION >= 12050
/* Makes `graph` of one `if` node that is always taken, and returns its body. */
static CUgraph add_branch(const struct rank *rank, CUgraph *graph)
{
    CUgraphNodeParams branch = {
        .type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
        .conditional = {.type = CU_GRAPH_COND_TYPE_IF, .size = 1, .ctx = rank->context}};
    CUgraphNode node = NULL;

    CU(cuGraphCreate(graph, 0));
    CU(cuGraphConditionalHandleCreate(&branch.conditional.handle, *graph, rank->context, 1,
                                      CU_GRAPH_COND_ASSIGN_DEFAULT));
#if CUDA_VERSION >= 13000
    CU(cuGraphAddNode(&node, *graph, NULL, NULL, 0, &branch));
#else
    CU(cuGraphAddNode(&node, *graph, NULL, 0, &branch));
#endif
    return branch.conditional.phGraph_out[0];
}

static void graph_with_calls_in_a_conditional_node(struct driver *driver)
{
    const struct rank *rank = driver->ranks;
    struct graphs graphs = {.count = 1};
    struct team team;

    if (!gpu.cuStreamBeginCaptureToGraph) {
        report_skipped("the driver has no conditional nodes");
        return;
    }
    driver_set(driver, "NCCL_GRAPH_MIXING_SUPPORT", "0");
    team_open(driver, &team, 0, driver->world_size);
    driver_set(driver, "NCCL_GRAPH_MIXING_SUPPORT", "");
    add_all_reduce(driver, &team, SMALL);
    add_all_reduce(driver, &team, LARGE);
    batch_add_ring(driver, (struct call){.bytes = MEDIUM, .team = &team}, 1);
    int calls = driver->call_count;
    rank_select(rank);
    CUgraph body = add_branch(rank, &graphs.graphs[0]);
    CU(cuStreamBeginCaptureToGraph(rank->streams[0], body, NULL, NULL, 0,
                                   CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    batch_issue_range(driver, 0, calls);
    CU(cuStreamEndCapture(rank->streams[0], &body));
    CU(cuGraphInstantiateWithFlags(&graphs.executables[0], graphs.graphs[0], 0));
    board_meet();
    for (int times = 0; times < 3; times++)
        replay(driver, &graphs, calls, 1);
    destroy_graphs(driver, &graphs);
    exercise(driver, &team);
    team_close(driver, &team);
}
#else
static void graph_with_calls_in_a_conditional_node(struct driver *driver)
{
    (void)driver;
    report_skipped("the toolkit has no conditional nodes");
}
#endif

static void graph_replayed_while_suspended(struct driver *driver)
{
    static const size_t counts[] = {100, 4 * MIB};

    for (size_t i = 0; i < LENGTH(counts); i++) {
        struct victim victim;

        victim_open(driver, &victim);
        CUgraphExec executable = victim_capture_sum(&victim, counts[i]);
        NCCL(ncclCommSuspend(victim.comm, NCCL_SUSPEND_MEM));
        if (victim.rank == 1)
            CU(cuGraphLaunch(executable, victim.stream));
        expect_failure(&victim, ncclSuccess, ncclInvalidUsage,
                       "*rank 1 (host *) launched a graph * of a suspended communicator*");
        if (victim.rank == 1)
            abort_unfinished(&victim, ncclSuccess);
        else
            NCCL(ncclCommAbort(victim.comm));
        CU(cuGraphExecDestroy(executable));
        board_meet();
    }
    exercise(driver, NULL);
}

static bool goes_direct_on_gpu(const struct world *world)
{
    return world->gpu && world_goes_direct(world);
}

static bool goes_direct_between_gpu_processes(const struct world *world)
{
    return goes_direct_on_gpu(world) && world_has_process_per_rank(world);
}

static bool thread_drives_gpu_ranks(const struct world *world)
{
    return world->gpu && world->ranks_per_thread > 1;
}

static bool has_hosts_on_gpu(const struct world *world)
{
    return world->gpu && world->hosts;
}

const struct test_case graph_cases[] = {
    CASE(graph_of_all_ranks, BASIC, thread_drives_gpu_ranks),
    CASE(graph_of_all_ranks_on_one_stream, BASIC, thread_drives_gpu_ranks),
    CASE(graph_of_one_call_back_to_back, BASIC, world_on_gpu),
    CASE(graph_of_every_call, BASIC, world_on_gpu),
    CASE(graph_of_tiny_and_large_all_gathers, BASIC, has_hosts_on_gpu),
    CASE(overlap_in_a_graph, BASIC, world_on_gpu),
    CASE(graph_of_many_chunks, THOROUGH, world_on_gpu),
    CASE(graph_replayed_1000_times, MANY_REPLAYS, world_on_gpu),
    CASE(graph_outlives_deregistration, THOROUGH, goes_direct_on_gpu),
    CASE(graph_registers_its_buffers, BASIC, goes_direct_on_gpu),
    CASE(graph_captured_while_peers_replay, BASIC, goes_direct_between_gpu_processes),
    CASE(graph_of_direct_sends, BASIC, goes_direct_between_gpu_processes),
    CASE(graph_outlives_destroy, BASIC, world_on_gpu),
    CASE(graph_outlives_abort, BASIC, world_on_gpu),
    CASE(graph_with_calls_in_a_conditional_node, BASIC, world_has_process_per_gpu_rank),
    CASE(graph_replayed_while_suspended, TROUBLE | SIBLING_TROUBLE, world_on_gpu),
    {0},
};
