#include "exec/gpu/work_list.h"

#include "base/sizes.h"
#include "exec/gpu/gate.h"
#include "format/lane_map.h"
#include "format/parallel_group.h"
#include "plan/grid.h"
#include "plan/label.h"
#include "plan/planner.h"
#include "plan/schedule.h"
#include "recorder/launch_log.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(WEFT_LAUNCH_MAX_PLANS * sizeof(struct weft_plan) +
                       WEFT_LAUNCH_MAX_P2P_OPS * (sizeof(struct weft_p2p_op) + 4) +
                       WEFT_MAX_LOCAL_RANKS * (2 * sizeof(struct weft_block_range) + 4) <=
                   WEFT_TABLE_BYTES,
               "the longest work list fits the table");
_Static_assert(WEFT_LAUNCH_MAX_P2P_OPS *(sizeof(struct weft_p2p_op) + 4) +
                       WEFT_MAX_LOCAL_RANKS * (sizeof(struct weft_block_range) + 4) <=
                   WEFT_INTERNAL_TABLE_BYTES,
               "the most P2P ops fit the internal stream's table");
_Static_assert(WEFT_TABLE_BYTES / 4 <= 1 << WEFT_WORD_RUN_AT_BITS,
               "a run of words can start anywhere in the table");
_Static_assert(WEFT_MAX_PARALLEL_PLANS <= WEFT_LAUNCH_MAX_PLANS, "parallel plans fit one launch");

/* A work list as it is being written: an array of block ranges, then their plans and P2P ops. */
struct work_list {
    char *bytes;
    size_t size; /* in bytes so far, counting the room for all block ranges */
    uint32_t block_range_count, blocks, teams;
    uint32_t begin, end;
    uint32_t serial;     /* the current batch's number from serial_of(), or 0 */
    uint32_t item_bytes; /* the stride at which the list repeats most, to compress its upload */
    bool has_room_for_parallel, has_spinning_gate;
    bool lacks_teams; /* some block range has fewer teams than its plans have lanes */
};

/* Appends `items`, and returns their byte offset in the list. */
static uint32_t append(struct work_list *list, const void *items, size_t bytes)
{
    size_t at = list->size;

    memcpy(list->bytes + at, items, bytes);
    list->size += bytes;
    return (uint32_t)at;
}

/* Limits `share` blocks to the rank's and the calls' minCTAs and maxCTAs. */
static uint32_t clamp_blocks(const struct weft_gpu_batch *batch, uint64_t share)
{
    const struct weft_gpu *gpu = batch->gpu;
    uint64_t most = batch->work.most_blocks ? weft_min(batch->work.most_blocks, gpu->limits.blocks)
                                            : (uint64_t)gpu->limits.blocks;

    return (uint32_t)weft_min(weft_max(share, weft_least_blocks(batch)), most);
}

/*
 * Whether the launch can go behind a spinning gate: a kernel of one warp that ends once every peer
 * has started this call. Every peer must be sure to say so, which it does not for an empty call or
 * an LL call with a root. And the launch must have no P2P ops, which could not move meanwhile.
 */
static bool may_have_spinning_gate(const struct weft_launch *launch)
{
    const struct weft_gpu_batch *batch = launch->batches;
    const struct weft_plan *first = batch->work.plans;

    return launch->batch_count == 1 && batch->work.p2p_op_count == 0 &&
           !batch->gpu->connections->layout.has_tree &&
           batch->gpu->dev_comm.protocols[WEFT_PROTOCOL_LL].count > 0 && first->call_bytes > 0 &&
           (first->depends_on_all || first->protocol != WEFT_PROTOCOL_LL);
}

/* The most blocks for the batch. A kernel that does not spin needs no share of the SMs. */
static struct weft_block_budget budget_for(const struct weft_launch *launch,
                                           const struct weft_gpu_batch *batch)
{
    struct weft_block_budget given = launch->budget;

    if (launch->waits || batch->gpu->dev_comm.route.nranks == 1)
        given.blocks = given.waiting_blocks = UINT32_MAX;
    return (struct weft_block_budget){.blocks = clamp_blocks(batch, may_have_spinning_gate(launch)
                                                                        ? given.blocks
                                                                        : given.waiting_blocks),
                                      .waiting_blocks = clamp_blocks(batch, given.waiting_blocks)};
}

static struct weft_delivery *delivery_of(const struct weft_gpu_batch *batch)
{
    return &batch->gpu->connections->inbox->host_flags->delivery;
}

/*
 * Between hosts, a launch ends by waiting until its data is delivered, unless a later launch will
 * wait in its place. Returns the batch's number among such launches, or 0 if it takes no part. That
 * is so for a graph, which may never be replayed, and on the internal stream, which later launches
 * do not follow. It is so for a launch of only some rounds, which does not wait at all. And a send,
 * a receive, or a call whose buffers the network reads must itself wait.
 */
static uint32_t serial_of(const struct weft_launch *launch, const struct weft_gpu_batch *batch,
                          const struct work_list *list)
{
    if (!batch->gpu->connections->proxy || launch->captured || batch->work.net_buffer_count > 0 ||
        launch->table == batch->gpu->internal_table || list->begin == WEFT_IN_READY_RANGES ||
        list->end != UINT32_MAX || batch->work.plan_count + batch->work.p2p_op_count == 0)
        return 0;
    for (size_t i = 0; i < batch->work.p2p_op_count; i++)
        if (weft_label_is_p2p_op(batch->work.p2p_ops[i].label))
            return 0;
    uint32_t serial = __atomic_load_n(&delivery_of(batch)->launches, __ATOMIC_RELAXED) + 1;

    return serial ? serial : 1;
}

/* Gives a block range the launch's next blocks, and writes it into the work list. */
static void add_block_range(struct work_list *list, struct weft_block_range *block_range,
                            struct weft_block_shape shape)
{
    block_range->first_block = (uint16_t)list->blocks;
    block_range->blocks = (uint16_t)shape.blocks;
    block_range->begin = list->begin;
    block_range->end = list->end;
    block_range->serial = list->serial;
    list->teams = (uint32_t)weft_max(list->teams, shape.teams_each);
    list->blocks += block_range->blocks;
    memcpy(list->bytes + list->block_range_count++ * sizeof *block_range, block_range,
           sizeof *block_range);
}

/* Appends `plans`, widens the block range to fit them, and returns their byte offset. */
static uint32_t add_plan_array(struct work_list *list, const struct weft_plan *plans,
                               struct weft_launch_log *launch_log,
                               struct weft_block_range *block_range)
{
    uint32_t at = (uint32_t)list->size;
    /*
     * How parallel plans slice a call depends on the whole group. So their marks include the
     * ordinary plans' `history`, a hash of their calls, and ranks whose groups differ do not take
     * each other's slices.
     */
    uint32_t earlier_history = block_range->history;

    block_range->history = 0;
    for (uint32_t i = 0; i < block_range->work_count; i++) {
        struct weft_plan plan = plans[i];
        struct weft_lane_map places = weft_lane_map_of(&plan, i, block_range->dev_comm.ll_lanes,
                                                       block_range->dev_comm.op_count_count);

        plan.history = earlier_history + block_range->history;
        plan.records_on_gpu =
            plan.records_on_gpu || (launch_log && weft_launch_log_add(launch_log, &plan, i));
        append(list, &plan, sizeof plan);
        block_range->history += weft_history_of(&plan);
        block_range->lanes =
            (uint16_t)weft_max(block_range->lanes, weft_launch_lanes_used(places, plan.lanes));
    }
    return at;
}

/* Where the CPU records calls, or NULL after a capture: it cannot count a graph's replays. */
static struct weft_launch_log *launch_log_of(const struct weft_gpu *gpu)
{
    return gpu->order.captured ? NULL : gpu->connections->launch_log;
}

static void add_plans(struct work_list *list, const struct weft_gpu_batch *batch,
                      struct weft_block_budget budget)
{
    const struct weft_work *work = &batch->work;
    struct weft_block_range block_range = {.dev_comm = batch->gpu->dev_comm,
                                           .work_count = (uint32_t)work->plan_count};
    struct weft_launch_log *launch_log = launch_log_of(batch->gpu);

    block_range.work_at = add_plan_array(list, work->plans, launch_log, &block_range);
    /* A single call's second plan has fewer lanes, so it is left out if it breaks minCTAs. */
    if (work->parallel && list->has_room_for_parallel &&
        (work->plan_count > 1 ||
         weft_least_blocks(batch) * WEFT_BLOCK_TEAMS <= work->parallel->lanes))
        block_range.parallel_at = add_plan_array(list, work->parallel, launch_log, &block_range);
    if (launch_log)
        weft_launch_log_count_launch(launch_log, block_range.work_count);
    struct weft_multihost_grid grid = {.teams = block_range.lanes, .blocks = UINT32_MAX};

    if (batch->gpu->connections->layout.has_tree) {
        grid = weft_multihost_grid_of(&batch->gpu->connections->layout, &block_range.dev_comm.route,
                                      work->plans, block_range.work_count);
        block_range.lanes = (uint16_t)grid.lanes;
    }
    /* A spinning gate costs a launch, so it is used only if two teams in each block are too few. */
    list->has_spinning_gate = budget.blocks > budget.waiting_blocks &&
                              grid.teams > budget.waiting_blocks * WEFT_BLOCK_TEAMS;
    uint64_t most = weft_min(list->has_spinning_gate ? budget.blocks : budget.waiting_blocks,
                             weft_max(grid.blocks, weft_least_blocks(batch)));
    struct weft_block_shape shape = weft_block_shape_for(grid.teams, (uint32_t)most);

    list->lacks_teams |= shape.blocks * shape.teams_each < grid.teams;
    add_block_range(list, &block_range, shape);
}

static void add_p2p_ops(struct work_list *list, const struct weft_gpu_batch *batch,
                        uint32_t most_blocks)
{
    const struct weft_work *work = &batch->work;
    struct weft_block_range block_range = {.dev_comm = batch->gpu->dev_comm,
                                           .work_count = (uint32_t)work->p2p_op_count};
    const struct weft_connections *connections = batch->gpu->connections;
    uint32_t first = 0;

    if (connections->layout.has_tree)
        most_blocks = (uint32_t)weft_min(
            most_blocks,
            weft_max(weft_p2p_useful_blocks(&connections->layout, &connections->tree,
                                            connections->rank, work->p2p_ops, work->p2p_op_count),
                     weft_least_blocks(batch)));
    block_range.work_at = append(list, work->p2p_ops, work->p2p_op_count * sizeof *work->p2p_ops);
    block_range.queues_at = append(list, &first, sizeof first);
    while (first < work->p2p_op_count) {
        first = (uint32_t)weft_queue_end(work->p2p_ops, work->p2p_op_count, first);
        append(list, &first, sizeof first);
        block_range.queue_count++;
    }
    for (size_t i = 0; i < work->p2p_op_count; i++)
        block_range.lanes = (uint16_t)weft_max(block_range.lanes, work->p2p_ops[i].lanes);
    add_block_range(
        list, &block_range,
        weft_block_shape_for_p2p(block_range.lanes * block_range.queue_count, most_blocks));
}

/* A rank's plans and its P2P ops get a block range each, so that neither waits for the other. */
static void add_batch(struct work_list *list, const struct weft_gpu_batch *batch,
                      struct weft_block_budget budget)
{
    const struct weft_work *work = &batch->work;

    if (work->plan_count && work->p2p_op_count)
        budget.blocks = budget.waiting_blocks /= 2;
    if (work->plan_count)
        add_plans(list, batch, budget);
    if (work->p2p_op_count)
        add_p2p_ops(list, batch, budget.waiting_blocks);
}

/* Whether to use programmatic dependent launch, which gains nothing beside a context switch. */
static bool overlaps(const struct weft_launch *launch)
{
    const struct weft_gpu *gpu = launch->batches[0].gpu;

    return weft_device_may_overlap(gpu->device) && !launch->waits;
}

static weft_status upload(const struct weft_launch *launch, const struct work_list *list)
{
    const struct weft_gpu *gpu = launch->batches[0].gpu;
    struct weft_upload_args args = {.table = launch->table, .stride = list->item_bytes / 4};
    uint32_t at = 0;

    while (weft_upload_next(&args, (const uint32_t *)list->bytes, (uint32_t)list->size / 4, &at)) {
        struct weft_grid grid = {1, args.count, overlaps(launch)};

        WEFT_TRY(weft_device_launch(gpu->dev_comm.rank, gpu->device->upload, grid, launch->stream,
                                    &args));
    }
    return WEFT_OK;
}

/* Launches one warp that ends once all peers have made the call. The list must have one range. */
static weft_status launch_spinning_gate(const struct weft_launch *launch,
                                        const struct work_list *list)
{
    const struct weft_gpu *gpu = launch->batches[0].gpu;
    struct weft_grid grid = {1, WEFT_MAX_LL_RANKS, overlaps(launch)};
    struct weft_block_range block_range;

    memcpy(&block_range, list->bytes, sizeof block_range);
    struct weft_spinning_gate_args args = {.dev_comm = block_range.dev_comm,
                                           .first = launch->batches[0].work.plans[0],
                                           .plan_count = block_range.work_count,
                                           .history = block_range.history,
                                           .has_parallel = block_range.parallel_at != 0};

    return weft_device_launch(gpu->dev_comm.rank, gpu->device->spinning_gate, grid, launch->stream,
                              &args);
}

static bool is_one_ll_plan(const struct weft_launch *launch)
{
    const struct weft_gpu_batch *batch = launch->batches;

    return launch->batch_count == 1 && batch->work.plan_count == 1 && !batch->work.p2p_op_count &&
           batch->work.plans->protocol == WEFT_PROTOCOL_LL &&
           !batch->gpu->connections->layout.has_tree;
}

/* A single LL plan, the commonest launch, has a kernel of its own that needs no work list. */
static weft_status launch_ll(const struct weft_launch *launch)
{
    const struct weft_gpu *gpu = launch->batches->gpu;
    struct weft_launch_log *launch_log = launch_log_of(gpu);
    struct weft_ll_args args = {.dev_comm = gpu->dev_comm, .plan = *launch->batches->work.plans};
    const struct weft_step *first = args.plan.steps;
    struct weft_block_shape shape =
        weft_block_shape_for(args.plan.lanes, budget_for(launch, launch->batches).waiting_blocks);
    struct weft_grid grid = {shape.blocks, shape.teams_each * WEFT_TEAM_THREADS, overlaps(launch)};

    if (launch_log) {
        args.plan.records_on_gpu =
            args.plan.records_on_gpu || weft_launch_log_add(launch_log, &args.plan, 0);
        weft_launch_log_count_launch(launch_log, 1);
    }
    if (first->kind == WEFT_STEP_SCATTER || weft_set_find(first->from, gpu->dev_comm.own) >= 0)
        args.input_bytes = args.plan.call_bytes;
    return weft_device_launch(gpu->dev_comm.rank, gpu->device->run_ll, grid, launch->stream, &args);
}

/* Reserves room for the block ranges, and returns an upper bound on the work list's bytes. */
static size_t lay_out(struct work_list *list, const struct weft_launch *launch)
{
    size_t plans = 0, parallel = 0, p2p_ops = 0;

    for (size_t i = 0; i < launch->batch_count; i++) {
        const struct weft_work *work = &launch->batches[i].work;

        list->size += (!!work->plan_count + !!work->p2p_op_count) * sizeof(struct weft_block_range);
        plans += work->plan_count * sizeof(struct weft_plan);
        parallel += work->parallel ? work->plan_count * sizeof(struct weft_plan) : 0;
        p2p_ops += work->p2p_op_count * (sizeof(struct weft_p2p_op) + 4) + 4;
    }
    size_t bytes = list->size + plans + p2p_ops;

    list->has_room_for_parallel = bytes + parallel <= WEFT_TABLE_BYTES;
    list->item_bytes = plans > p2p_ops ? sizeof(struct weft_plan) : sizeof(struct weft_p2p_op);
    return bytes + (list->has_room_for_parallel ? parallel : 0);
}

static weft_status launch_work_list(const struct weft_launch *launch, uint32_t begin, uint32_t end)
{
    const struct weft_gpu *gpu = launch->batches[0].gpu;
    struct work_list list = {.teams = 1, .begin = begin, .end = end};
    struct weft_run_args args = {0};
    size_t bytes = lay_out(&list, launch);
    bool fits = bytes <= sizeof args.words;
    uint32_t serials[WEFT_MAX_LOCAL_RANKS];

    if (list.size == 0)
        return WEFT_OK;
    list.bytes = fits ? (char *)args.words : malloc(bytes);
    if (!list.bytes)
        return weft_fail(WEFT_ERR_SYSTEM, gpu->dev_comm.rank, "out of memory");
    for (size_t i = 0; i < launch->batch_count; i++) {
        list.serial = serials[i] = serial_of(launch, &launch->batches[i], &list);
        add_batch(&list, &launch->batches[i], budget_for(launch, &launch->batches[i]));
    }
    weft_status status = fits || launch->repeats ? WEFT_OK : upload(launch, &list);
    for (size_t i = 0; status == WEFT_OK && i < launch->batch_count; i++)
        status = weft_gate_launch(&launch->batches[i], launch->stream, launch->may_close_gates,
                                  list.lacks_teams);
    if (status == WEFT_OK && list.has_spinning_gate)
        status = launch_spinning_gate(launch, &list);
    if (!fits) {
        free(list.bytes);
        args.table = launch->table;
    }
    WEFT_TRY(status);
    args.block_range_count = list.block_range_count;
    args.stream_bit =
        launch->table == gpu->internal_table ? WEFT_INTERNAL_STREAM : WEFT_CALL_STREAM;
    CUfunction kernel =
        gpu->connections->layout.has_tree ? gpu->device->run_multihost : gpu->device->run;
    struct weft_grid grid = {list.blocks, list.teams * WEFT_TEAM_THREADS, overlaps(launch)};
    bool is_paired = launch->budget.may_pair && list.blocks % 2 == 0;

    WEFT_TRY((is_paired ? weft_device_launch_in_pairs : weft_device_launch)(
        gpu->dev_comm.rank, kernel, grid, launch->stream, &args));
    for (size_t i = 0; i < launch->batch_count; i++)
        if (serials[i])
            __atomic_store_n(&delivery_of(&launch->batches[i])->launches, serials[i],
                             __ATOMIC_RELAXED);
    return WEFT_OK;
}

weft_status weft_work_list_launch(const struct weft_launch *launch, uint32_t begin, uint32_t end)
{
    return is_one_ll_plan(launch) ? launch_ll(launch) : launch_work_list(launch, begin, end);
}
