#include "program.h"

#include "oracle.h"
#include "plan/planner.h"
#include "support.h"

#include <stdlib.h>
#include <string.h>

struct builder {
    const struct sim_scenario *scenario;
    int rank;
    struct sim_work *work;
};

static void add_plan(const struct builder *builder, uint32_t number)
{
    const struct sim_operation *operation = &builder->scenario->operations[number];
    struct sim_buffers buffers =
        sim_oracle_buffers(builder->scenario, (struct sim_party){number, builder->rank});
    struct weft_call call = {
        .collective = operation->collective,
        .datatype = operation->datatype,
        .op = operation->op,
        .peer = operation->root,
        .count = operation->count,
        .input = (const void *)buffers.input,
        .output = (void *)buffers.output,
    };
    struct sim_work *work = builder->work;

    work->plan_operations[work->plan_count] = number;
    work->plans[work->plan_count++] =
        weft_plan_collective(&builder->scenario->layout, builder->rank, &call);
}

/* Puts the transfer at the end of its queue, in the group that starts at `first`. */
static void add_transfer(const struct builder *builder, uint32_t number, size_t first)
{
    const struct sim_operation *operation = &builder->scenario->operations[number];
    struct sim_buffers buffers =
        sim_oracle_buffers(builder->scenario, (struct sim_party){number, builder->rank});
    bool receiving = operation->root != builder->rank;
    struct weft_transfer transfer = weft_plan_transfer(
        &builder->scenario->layout, receiving ? operation->root : operation->receiver, receiving,
        (const void *)buffers.input, (void *)buffers.output, sim_bytes_of(operation));
    struct sim_work *work = builder->work;
    size_t at = work->transfer_count++;

    for (; at > first && weft_queue_key(&work->transfers[at - 1]) > weft_queue_key(&transfer);
         at--) {
        work->transfers[at] = work->transfers[at - 1];
        work->transfer_operations[at] = work->transfer_operations[at - 1];
    }
    work->transfers[at] = transfer;
    work->transfer_operations[at] = number;
}

static void add_launch(const struct builder *builder, const struct sim_launch *launch)
{
    SIM_APPEND(builder->work->launches, builder->work->launch_count, *launch);
}

static void stream_plan(const struct builder *builder, size_t index)
{
    const struct weft_plan *plan = &builder->work->plans[index];
    struct sim_launch launch = {.first_plan = index, .plan_count = 1};

    launch.wait_channel = plan->channel;
    for (uint32_t round = 0; round < plan->rounds; round++) {
        int8_t waits[WEFT_MAX_RANKS];

        if (!weft_legs_round_waits(plan, round, builder->rank, builder->scenario->shape.nranks,
                                   waits))
            continue;
        launch.end = round;
        if (launch.begin < round)
            add_launch(builder, &launch);
        launch.begin = round;
        memcpy(launch.waits, waits, sizeof waits);
    }
    launch.end = UINT32_MAX;
    add_launch(builder, &launch);
}

static void stream_transfers(const struct builder *builder, const struct sim_launch *group)
{
    const struct weft_transfer *transfers = builder->work->transfers + group->first_transfer;
    struct weft_leg leg = {0};

    while (weft_legs_next(&builder->scenario->layout, builder->rank, transfers,
                          group->transfer_count, &leg)) {
        struct sim_launch launch = {.first_transfer = group->first_transfer + leg.first,
                                    .transfer_count = leg.count,
                                    .begin = leg.begin,
                                    .end = leg.end,
                                    .wait_channel = WEFT_CHANNEL_PAIR};

        if (leg.has_waits)
            memcpy(launch.waits, leg.waits, sizeof leg.waits);
        add_launch(builder, &launch);
    }
}

static void launch_group(const struct builder *builder, const struct sim_launch *group,
                         sim_executor executor)
{
    if (executor == SIM_HOST)
        add_launch(builder, group);
    else if (executor == SIM_SPIN || (group->plan_count && group->transfer_count))
        add_launch(builder, group);
    else if (group->transfer_count)
        stream_transfers(builder, group);
    else
        for (size_t i = 0; i < group->plan_count; i++)
            stream_plan(builder, group->first_plan + i);
}

/* Plans and launches the group that starts at call `at`. Returns where the next one starts. */
static size_t add_group(const struct builder *builder, size_t at, sim_executor executor)
{
    const struct sim_rank *rank = &builder->scenario->ranks[builder->rank];
    const struct sim_work *work = builder->work;
    struct sim_launch group = {
        .first_plan = work->plan_count, .first_transfer = work->transfer_count, .end = UINT32_MAX};

    do {
        uint32_t number = rank->calls[at].operation;

        if (sim_is_message(&builder->scenario->operations[number]))
            add_transfer(builder, number, group.first_transfer);
        else
            add_plan(builder, number);
    } while (!rank->calls[at++].ends_group && at < rank->call_count);
    group.plan_count = work->plan_count - group.first_plan;
    group.transfer_count = work->transfer_count - group.first_transfer;
    launch_group(builder, &group, executor);
    return at;
}

static void build_rank(const struct builder *builder)
{
    const struct sim_rank *rank = &builder->scenario->ranks[builder->rank];
    struct sim_work *work = builder->work;

    work->plans = sim_allocate(rank->call_count, sizeof *work->plans);
    work->transfers = sim_allocate(rank->call_count, sizeof *work->transfers);
    work->plan_operations = sim_allocate(rank->call_count, sizeof(uint32_t));
    work->transfer_operations = sim_allocate(rank->call_count, sizeof(uint32_t));
    for (size_t at = 0, turn = 0; at < rank->call_count; turn++) {
        sim_executor by_turns = turn % 2 ? SIM_SPIN : SIM_STREAM;

        at = add_group(builder, at, rank->executor == SIM_BY_TURNS ? by_turns : rank->executor);
    }
}

struct sim_program sim_program_make(const struct sim_scenario *scenario)
{
    int nranks = scenario->shape.nranks;
    struct sim_program program = {scenario, sim_allocate(nranks, sizeof(struct sim_work))};

    for (int rank = 0; rank < nranks; rank++)
        build_rank(&(struct builder){scenario, rank, &program.ranks[rank]});
    return program;
}

void sim_program_free(struct sim_program *program)
{
    for (int rank = 0; rank < program->scenario->shape.nranks; rank++) {
        struct sim_work *work = &program->ranks[rank];

        free(work->plans);
        free(work->transfers);
        free(work->plan_operations);
        free(work->transfer_operations);
        free(work->launches);
    }
    free(program->ranks);
}
