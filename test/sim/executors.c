#include "executors.h"

#include "audit.h"
#include "base/sizes.h"
#include "deadlock.h"
#include "plan/grid.h"
#include "plan/stream_waits.h"
#include "proxy.h"
#include "support.h"
#include "workers.h"

#include <stdlib.h>

static void end_launch(const struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    uint32_t calls = launch->end == UINT32_MAX ? (uint32_t)launch->plan_count : 0;
    uint32_t lanes = weft_layout_ll_lanes(sim_layout_of(executors));

    stream->op_count = weft_op_count_add(
        stream->op_count, (struct weft_op_count){.calls = calls, .lane = calls % lanes}, lanes);
    stream->at++;
    sim_wake(executors, &stream->task);
}

struct sim_block_range sim_stream_block_range(const struct sim_executors *executors,
                                              const struct sim_stream *stream)
{
    const struct sim_scenario *scenario = executors->inbox.scenario;
    const struct sim_launch *launch = sim_launch_of(stream);
    size_t end = launch->first_p2p_op + launch->p2p_op_count;
    uint32_t lanes = sim_turns_queue_lanes(stream);
    uint32_t budget = (uint32_t)scenario->shape.blocks, items = 0;

    if (stream->on_host)
        return (struct sim_block_range){.blocks = 1, .teams = 1};
    for (size_t at = launch->first_p2p_op; at < end; items += lanes)
        at = weft_queue_end(stream->work->p2p_ops, end, at);
    uint32_t useful =
        weft_p2p_useful_blocks(&scenario->layout, &scenario->topology, stream->task.rank,
                               stream->work->p2p_ops + launch->first_p2p_op, launch->p2p_op_count);
    struct weft_block_shape shape =
        weft_block_shape_for_p2p(items, (uint32_t)weft_min(budget, useful));

    if (launch->plan_count && !scenario->layout.has_tree) {
        shape = weft_block_shape_for(sim_turns_plan_lanes(executors, stream), budget);
    } else if (launch->plan_count) {
        struct weft_multihost_grid grid =
            weft_multihost_grid_of(&scenario->layout, &scenario->places[stream->task.rank].route,
                                   stream->work->plans + launch->first_plan, launch->plan_count);

        shape = weft_block_shape_for(grid.teams, (uint32_t)weft_min(budget, grid.blocks));
    }
    return (struct sim_block_range){.blocks = shape.blocks,
                                    .teams = shape.blocks * shape.teams_each};
}

void sim_stream_launch(struct sim_executors *executors, struct sim_stream *stream)
{
    bool has_tree = sim_layout_of(executors)->has_tree;

    stream->worker_count = stream->grid.teams = 0;
    if (stream->at == 0 || sim_launch_of(stream)[-1].ends_call)
        sim_deps_clear(&stream->deps, executors->inbox.scenario, stream->work);
    if (!has_tree)
        sim_turns_add_teams(executors, stream);
    sim_turns_add_queues(executors, stream);
    stream->running = stream->worker_count;
    if (has_tree && sim_launch_of(stream)->plan_count)
        sim_teams_add(executors, stream);
    for (size_t i = 0; i < stream->running; i++)
        sim_wake(executors, &stream->workers[i].task);
    for (uint32_t team = 0; team < stream->grid.teams; team++)
        stream->running += sim_teams_start(executors, stream, &stream->teams[team]);
    if (stream->running == 0)
        end_launch(executors, stream);
}

/* Waits until any queue can move, or none has work left, and then sets their ready ranges. */
static bool await_p2p_queues(struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    struct sim_port port = {
        .inbox = &executors->inbox, .task = &stream->task, .protocol = WEFT_PROTOCOL_P2P};
    struct weft_p2p_queues p2p_queues;
    bool any_left = false, any_moves = false;

    weft_count_ready_ranges(sim_layout_of(executors), stream->task.rank,
                            stream->work->p2p_ops + launch->first_p2p_op, launch->p2p_op_count,
                            &p2p_queues);
    for (uint32_t i = 0; i < p2p_queues.count; i++) {
        struct weft_p2p_queue p2p_queue = p2p_queues.of[i];
        uint32_t done = launch->ready_range ? stream->ready_ranges[i].end : 0;
        uint32_t ready = p2p_queue.peer == stream->task.rank
                             ? UINT32_MAX
                             : sim_fifo_ready((p2p_queue.receiving ? sim_port_in : sim_port_out)(
                                                  &port, p2p_queue.peer),
                                              p2p_queue.receiving);

        stream->ready_ranges[i] = weft_ready_range_after(p2p_queue, done, ready);
        any_left |= done < p2p_queue.chunks;
        if (p2p_queue.follows) {
            struct weft_ready_range followed = stream->ready_ranges[p2p_queue.follows - 1];

            stream->ready_ranges[i] =
                weft_ready_range_behind(stream->ready_ranges[i], followed.end);
            if (done == followed.begin)
                continue;
        }
        uint32_t least = weft_ready_range_least(p2p_queue, done);
        any_moves |= done < p2p_queue.chunks && ready >= least;
        if (done < p2p_queue.chunks && ready < least)
            sim_port_await(&port, p2p_queue.peer,
                           (struct weft_traffic){.sends = !p2p_queue.receiving * least,
                                                 .receives = p2p_queue.receiving * least});
    }
    stream->task.asleep = any_left && !any_moves;
    for (uint32_t i = 0; !stream->task.asleep && launch->ready_range + 1 == launch->ready_ranges &&
                         i < p2p_queues.count;
         i++)
        stream->ready_ranges[i].end = p2p_queues.of[i].chunks;
    return !stream->task.asleep;
}

static bool await_in_stream(struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);

    if (launch->ready_ranges)
        return await_p2p_queues(executors, stream);
    for (size_t i = 0; i < launch->wait_count; i++) {
        struct weft_wait wait = stream->work->waits[launch->first_wait + i];
        struct sim_port port = {.inbox = &executors->inbox,
                                .task = &stream->task,
                                .protocol = launch->wait_protocol,
                                .lane = wait.lane,
                                .wide = launch->waits_wide};
        struct weft_traffic traffic = {0};

        *(wait.slices > 0 ? &traffic.receives : &traffic.sends) = abs(wait.slices);
        if (!sim_port_await(&port, wait.link, traffic))
            return false;
    }
    return true;
}

bool sim_stream_is_ready(struct sim_executors *executors, struct sim_stream *stream)
{
    bool follows_call = stream->at > 0 && sim_launch_of(stream)[-1].ends_call;

    return (!follows_call || sim_proxy_await_delivery(&executors->inbox, &stream->task)) &&
           stream->at < stream->work->launch_count && await_in_stream(executors, stream);
}

bool sim_worker_try(struct sim_executors *executors, struct sim_worker *worker,
                    struct sim_manner manner)
{
    const struct sim_work *work = executors->streams[worker->task.rank].work;
    struct sim_lane lane = sim_lane_of(executors, worker);

    if (worker->kind == SIM_HOPS)
        return sim_teams_try(executors, worker, &lane, manner.batches);
    if (worker->kind == SIM_CHUNKS) {
        lane.misses_offer = manner.misses_offer;
        uint32_t chunks =
            sim_lane_try_chunks(&lane, &work->p2p_ops[worker->index], worker->turn, &worker->begun);

        /* Seeking passes over the last of them. */
        worker->turn += chunks - (chunks > 0);
        return chunks > 0;
    }
    lane.backwards = manner.backwards && lane.port.protocol != WEFT_PROTOCOL_LL;
    return sim_lane_try_round(&lane, &work->plans[worker->index], worker->turn,
                              &worker->steps_done);
}

void sim_worker_go_on(struct sim_executors *executors, struct sim_worker *worker)
{
    struct sim_stream *stream = &executors->streams[worker->task.rank];
    bool in_team = worker->kind == SIM_HOPS;
    bool goes_on = in_team ? sim_teams_go_on(executors, stream, worker)
                           : sim_turns_seek(executors, stream, worker);

    if (goes_on && !in_team)
        sim_wake(executors, &worker->task);
    if (!goes_on && --stream->running == 0)
        end_launch(executors, stream);
}

void sim_executors_start(struct sim_executors *executors, const struct sim_program *program,
                         struct sim_medium medium, bool checks_data)
{
    const struct sim_scenario *scenario = program->scenario;
    struct sim_verdict *verdict = &executors->verdict;

    *executors = (struct sim_executors){
        .inbox = sim_inbox_make(scenario, medium, checks_data, verdict),
        .oracle = checks_data ? sim_oracle_create(scenario, verdict) : NULL,
        .streams = sim_allocate(scenario->shape.nranks, sizeof(struct sim_stream))};
    executors->inbox.uses_pools = program->has_pooled;
    /* A backlog has a place for each peer, which is too much for the largest hostile runs. */
    executors->inbox.uses_backlogs =
        !scenario->shape.over_verbs && (!checks_data || scenario->shape.nranks < 500);
    sim_audit_layout(&scenario->layout, verdict);
    sim_audit_links(scenario, verdict);
    sim_audit_program(program, verdict);
    for (int rank = 0; rank < scenario->shape.nranks && !verdict->fault; rank++) {
        executors->streams[rank] =
            (struct sim_stream){.task = {.rank = rank, .kind = SIM_TASK_STREAM},
                                .work = &program->ranks[rank],
                                .on_host = scenario->ranks[rank].executor == SIM_HOST,
                                .op_count.lane = program->ranks[rank].first_ll_lane};
        sim_wake(executors, &executors->streams[rank].task);
    }
}

void sim_executors_finish(struct sim_executors *executors)
{
    if (!executors->verdict.fault)
        sim_deadlock_check(executors);
    for (int rank = 0; rank < executors->inbox.scenario->shape.nranks; rank++) {
        free(executors->streams[rank].workers);
        free(executors->streams[rank].teams);
        sim_deps_free(&executors->streams[rank].deps);
    }
    free(executors->streams);
    sim_inbox_check_drained(&executors->inbox);
    sim_inbox_free(&executors->inbox);
    if (executors->oracle) {
        sim_oracle_check_complete(executors->oracle);
        sim_oracle_destroy(executors->oracle);
    }
}
