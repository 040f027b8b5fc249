#include "program.h"

#include "comm/group/p2p_ops.h"
#include "format/parallel_group.h"
#include "p2p_deps.h"
#include "p2p_zcopy.h"
#include "plan/narrow.h"
#include "plan/parallel_group.h"
#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct builder {
    const struct sim_scenario *scenario;
    struct weft_connections connections; /* with only what planning reads */
    struct sim_work *work;
    bool fifos_may_be_full;
};

/* One rank's group, as the library sees it. */
struct group {
    const struct builder *builder;
    struct weft_call *calls;
    uint32_t *operations; /* of each call */
    struct weft_plan *plans;
    /*
     * The index in work->plans of each of `plans`, and of their end. Empty plans are left out
     * there.
     */
    size_t *plan_places;
    size_t call_count, plan_count, first_p2p_op;
    bool offers;             /* a second list of plans */
    struct sim_launch *next; /* which has the waits so far */
};

/* The simulator links no log. Planning reports only calls that are wrong, and none of ours is. */
void weft_log_error(int rank, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "the library refuses a call of rank %d: ", rank);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    abort();
}

bool sim_program_plans(const struct sim_scenario *scenario, weft_collective collective)
{
    return scenario->topology.hosts > 1 ? weft_plan_can_multihost(collective)
                                        : collective != WEFT_SEND;
}

static struct weft_call call_of(const struct sim_operation *operation, struct sim_buffers buffers)
{
    return (struct weft_call){
        .collective = operation->collective,
        .datatype = operation->datatype,
        .op = operation->op,
        .peer = operation->root,
        .count = operation->count,
        .input = (const void *)buffers.input,
        .output = (void *)buffers.output,
    };
}

struct weft_plan sim_program_plan(const struct sim_scenario *scenario, int rank,
                                  const struct sim_operation *operation, struct sim_buffers buffers)
{
    struct weft_call call = call_of(operation, buffers);

    return weft_plan_call(&scenario->layout, &scenario->topology, rank, &call);
}

static void add_call(struct group *group, uint32_t number, struct weft_call call)
{
    group->operations[group->call_count] = number;
    group->calls[group->call_count++] = call;
}

/* A message is a send, a receive, or both if the rank sends it to itself. */
static void add_calls(struct group *group, uint32_t number)
{
    const struct sim_scenario *scenario = group->builder->scenario;
    const struct sim_operation *operation = &scenario->operations[number];
    int rank = group->builder->connections.rank;
    struct weft_call call =
        call_of(operation, sim_oracle_buffers(scenario, (struct sim_party){number, rank}));
    struct weft_call receive = call;

    receive.collective = WEFT_RECV;
    call.peer = sim_is_message(operation) ? operation->receiver : call.peer;
    if (!sim_is_message(operation) || rank == operation->root)
        add_call(group, number, call);
    if (sim_is_message(operation) && rank == operation->receiver)
        add_call(group, number, receive);
}

static void plan_collectives(struct group *group)
{
    const struct weft_connections *connections = &group->builder->connections;
    struct sim_work *work = group->builder->work;
    size_t first = group->plan_places[0] = work->plan_count;

    for (size_t i = 0; i < group->call_count; i++) {
        const struct weft_call *call = &group->calls[i];

        if (weft_call_is_p2p_op(call))
            continue;
        struct weft_plan plan =
            weft_plan_call(&connections->layout, &connections->tree, connections->rank, call);

        if (sim_program_plans(group->builder->scenario, call->collective)) {
            work->plan_operations[work->plan_count] = group->operations[i];
            work->plans[work->plan_count++] = plan;
        }
        group->plans[group->plan_count++] = plan;
        group->plan_places[group->plan_count] = work->plan_count;
    }
    group->offers = weft_parallel_group_plan(&connections->layout, connections->rank, group->calls,
                                             group->call_count, work->parallel + first);
    if (group->builder->scenario->is_crowded && group->call_count == 1 &&
        weft_narrow_is_possible(&connections->layout, group->calls)) {
        work->parallel[first] =
            weft_narrow_plan(&connections->layout, connections->rank, group->calls, group->plans);
        group->offers = true;
    }
}

static void plan_p2p_ops(const struct group *group)
{
    const struct weft_connections *connections = &group->builder->connections;
    struct sim_work *work = group->builder->work;
    size_t count = 0;

    for (size_t i = 0; i < group->call_count; i++)
        count += weft_p2p_ops_in(connections, &group->calls[i]);
    struct weft_p2p_op *p2p_ops = sim_allocate(count, sizeof *p2p_ops);
    struct weft_callers *callers = sim_allocate(count, sizeof *callers);

    weft_p2p_ops_plan(connections, group->calls, group->call_count, p2p_ops, callers, &count);
    for (size_t i = 0; i < count; i++) {
        size_t at = work->p2p_op_count;

        sim_zcopy_plan(group->builder->scenario,
                       (struct sim_party){group->operations[callers[i].writer], connections->rank},
                       &p2p_ops[i]);
        SIM_APPEND(work->p2p_op_operations, at, group->operations[callers[i].reader]);
        SIM_APPEND(work->p2p_ops, work->p2p_op_count, p2p_ops[i]);
    }
    free(p2p_ops);
    free(callers);
    sim_deps_plan(group->builder->scenario, connections->rank, work, group->first_p2p_op);
}

void sim_program_set_waits(struct sim_work *work, struct sim_launch *launch,
                           const struct weft_waits *waits)
{
    launch->first_wait = work->wait_count;
    launch->wait_count = waits->count;
    launch->waits_wide = waits->double_slot;
    for (uint32_t i = 0; i < waits->count; i++)
        SIM_APPEND(work->waits, work->wait_count, waits->of[i]);
}

static weft_status add_launch(const void *context, const struct weft_scheduled_launch *part)
{
    const struct group *group = context;
    struct sim_work *work = group->builder->work;
    struct sim_launch *launch = group->next;
    size_t plans = weft_span(part->plans.first, part->plans.count, group->plan_count);

    launch->first_plan = group->plan_places[part->plans.first];
    launch->plan_count = group->plan_places[part->plans.first + plans] - launch->first_plan;
    launch->first_p2p_op = group->first_p2p_op + part->p2p_ops.first;
    launch->p2p_op_count = weft_span(launch->first_p2p_op, part->p2p_ops.count, work->p2p_op_count);
    launch->begin = part->begin;
    launch->end = part->end;
    launch->notice = weft_group_signature_make(launch->first_plan, (uint32_t)launch->plan_count, 0,
                                               group->offers && part->plans.count == SIZE_MAX);
    SIM_APPEND(work->launches, work->launch_count, *launch);
    *launch = (struct sim_launch){0};
    return WEFT_OK;
}

static weft_status add_waits(const void *context, size_t batch, int protocol,
                             const struct weft_waits *waits)
{
    const struct group *group = context;

    (void)batch;
    group->next->wait_protocol = protocol;
    sim_program_set_waits(group->builder->work, group->next, waits);
    return WEFT_OK;
}

static weft_status add_wait_for_any(const void *context, const struct weft_p2p_queues *p2p_queues,
                                    uint32_t index, uint32_t count)
{
    const struct group *group = context;

    (void)p2p_queues;
    group->next->ready_range = index;
    group->next->ready_ranges = count;
    return WEFT_OK;
}

/* The host executor has no launches, and runs a whole group at once. */
static void launch_group(struct builder *builder, const struct group *group, sim_executor executor)
{
    static const struct weft_schedule_callbacks callbacks = {add_launch, add_waits,
                                                             add_wait_for_any};
    static const struct weft_scheduled_launch whole = {
        .plans.count = SIZE_MAX, .p2p_ops.count = SIZE_MAX, .end = UINT32_MAX};
    struct sim_work *work = builder->work;
    size_t p2p_op_count = work->p2p_op_count - group->first_p2p_op;
    struct weft_schedule_batch batch = {
        .rank = builder->connections.rank,
        .layout = &builder->connections.layout,
        .route = &builder->connections.route,
        .plans = group->plans,
        .p2p_ops = p2p_op_count ? work->p2p_ops + group->first_p2p_op : NULL,
        .plan_count = group->plan_count,
        .p2p_op_count = p2p_op_count,
        .fifos_may_be_full = &builder->fifos_may_be_full};

    group->next->begins_group =
        executor != SIM_HOST && group->plan_count > work->plan_count - group->plan_places[0];
    if (executor == SIM_HOST)
        add_launch(group, &whole);
    else
        weft_schedule(&batch, 1, executor == SIM_STREAM, &callbacks, group);
    work->launches[work->launch_count - 1].ends_call = true;
}

/* Plans and launches the group that starts at call `at`. Returns where the next one starts. */
static size_t add_group(struct builder *builder, size_t at, sim_executor executor)
{
    const struct sim_rank *rank = &builder->scenario->ranks[builder->connections.rank];
    size_t end = at + 1;

    while (!rank->calls[end - 1].ends_group && end < rank->call_count)
        end++;
    struct group group = {.builder = builder,
                          .calls = sim_allocate(2 * (end - at), sizeof *group.calls),
                          .operations = sim_allocate(2 * (end - at), sizeof *group.operations),
                          .plans = sim_allocate(end - at, sizeof *group.plans),
                          .plan_places = sim_allocate(end - at + 1, sizeof *group.plan_places),
                          .first_p2p_op = builder->work->p2p_op_count,
                          .next = &(struct sim_launch){0}};

    for (; at < end; at++)
        add_calls(&group, rank->calls[at].operation);
    plan_collectives(&group);
    plan_p2p_ops(&group);
    launch_group(builder, &group, executor);
    free(group.calls);
    free(group.operations);
    free(group.plans);
    free(group.plan_places);
    return end;
}

static void build_rank(struct sim_program *program, int number)
{
    const struct sim_scenario *scenario = program->scenario;
    const struct sim_rank *rank = &scenario->ranks[number];
    struct sim_work *work = &program->ranks[number];
    struct builder builder = {.scenario = scenario,
                              .connections = {.rank = number,
                                              .tree = scenario->topology,
                                              .route = scenario->places[number].route,
                                              .layout = scenario->layout},
                              .work = work};

    work->plans = sim_allocate(rank->call_count, sizeof *work->plans);
    work->parallel = sim_allocate(rank->call_count, sizeof *work->parallel);
    work->plan_operations = sim_allocate(rank->call_count, sizeof(uint32_t));
    for (size_t at = 0, turn = 0; at < rank->call_count; turn++) {
        sim_executor by_turns = turn % 2 ? SIM_SPIN : SIM_STREAM;

        at = add_group(&builder, at, rank->executor == SIM_BY_TURNS ? by_turns : rank->executor);
    }
    for (size_t i = 0; i < work->p2p_op_count; i++)
        program->has_pooled |= work->p2p_ops[i].pooled;
}

/* Whether each rank's first notice beyond the calls before this launch is the same offer. */
static bool all_offer(const struct sim_program *program, const struct sim_launch *own)
{
    if (own->plan_count == 0 ||
        own->notice !=
            weft_group_signature_make(own->first_plan, (uint32_t)own->plan_count, 0, true))
        return false;
    for (int rank = 0; rank < program->scenario->shape.nranks; rank++) {
        const struct sim_launch *launch = program->ranks[rank].launches;

        while (!weft_group_signature_is_beyond(launch->notice, own->first_plan))
            launch++;
        if (launch->notice != own->notice)
            return false;
    }
    return true;
}

/* The verdicts do not depend on the schedule, so they are reached beforehand. */
static void take_agreed_lists(struct sim_program *program, struct sim_work *work)
{
    for (const struct sim_launch *launch = work->launches;
         launch < work->launches + work->launch_count; launch++)
        if (all_offer(program, launch)) {
            memcpy(work->plans + launch->first_plan, work->parallel + launch->first_plan,
                   launch->plan_count * sizeof *work->plans);
            program->launches_parallel++;
        }
}

struct sim_program sim_program_make(const struct sim_scenario *scenario)
{
    int nranks = scenario->shape.nranks;
    struct sim_program program = {.scenario = scenario,
                                  .ranks = sim_allocate(nranks, sizeof(struct sim_work))};

    for (int rank = 0; rank < nranks; rank++)
        build_rank(&program, rank);
    for (int rank = 0; rank < nranks; rank++)
        take_agreed_lists(&program, &program.ranks[rank]);
    return program;
}

void sim_program_free(struct sim_program *program)
{
    for (int rank = 0; rank < program->scenario->shape.nranks; rank++) {
        struct sim_work *work = &program->ranks[rank];

        free(work->plans);
        free(work->parallel);
        free(work->p2p_ops);
        free(work->plan_operations);
        free(work->p2p_op_operations);
        free(work->launches);
        free(work->waits);
        free(work->turns);
    }
    free(program->ranks);
}
