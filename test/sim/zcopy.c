/* Workers that take rounds of plans on one host, or chunks of transfers, in a fixed order. */
#include "base/sizes.h"
#include "format/lane_map.h"
#include "support.h"
#include "workers.h"

static struct weft_lane_map places_of(const struct sim_executors *executors,
                                      const struct sim_stream *stream, bool of_plan, size_t index)
{
    if (!of_plan)
        return (struct weft_lane_map){.count = UINT16_MAX};
    return weft_lane_map_of(&stream->work->plans[index],
                            (uint32_t)(index - sim_launch_of(stream)->first_plan),
                            weft_layout_ll_lanes(sim_layout_of(executors)),
                            weft_layout_most_teams(sim_layout_of(executors)));
}

/* Finds the worker's next lane in this round. Returns false if none is left. */
static bool seek_lane(const struct sim_executors *executors, const struct sim_stream *stream,
                      struct sim_worker *worker)
{
    bool in_plan = worker->kind == SIM_ROUNDS;
    bool ll = in_plan && stream->work->plans[worker->index].protocol == WEFT_PROTOCOL_LL;
    struct weft_lane_map places = places_of(executors, stream, in_plan, worker->index);
    uint32_t lanes = sim_lanes_of(stream, in_plan, worker->index), lane = lanes;

    if (!in_plan || ll) {
        lane = weft_team_lane(worker->number, worker->count, places, worker->next);
        worker->next = lane + 1;
    } else {
        for (uint32_t at = worker->number; at < places.count && lane >= lanes; at += worker->count)
            if (at >= worker->next && (lane = weft_plan_lane_of(places, at)) < lanes)
                worker->next = at + 1;
    }
    uint32_t place = weft_launch_lane_of(places, lane);

    worker->lane = (uint16_t)lane;
    worker->protocol_lane =
        (uint16_t)(ll ? weft_op_count_lane(stream->op_count, place, places.count) : place);
    return lane < lanes;
}

bool sim_turns_seek(const struct sim_executors *executors, const struct sim_stream *stream,
                    struct sim_worker *worker)
{
    for (; worker->index < worker->end; worker->index++) {
        uint32_t turns = worker->kind == SIM_ROUNDS
                             ? sim_lane_rounds(&stream->work->plans[worker->index])
                             : stream->work->p2p_ops[worker->index].chunks;

        for (; worker->turn < weft_min(turns, worker->ready_range.end);
             worker->turn++, worker->next = 0)
            if (seek_lane(executors, stream, worker))
                return true;
        if (worker->kind == SIM_CHUNKS)
            worker->ready_range = weft_ready_range_beyond(worker->ready_range, turns);
        worker->turn = worker->ready_range.begin;
    }
    return false;
}

uint32_t sim_turns_plan_lanes(const struct sim_executors *executors,
                              const struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    uint64_t most = 0;

    for (size_t at = launch->first_plan; at < launch->first_plan + launch->plan_count; at++)
        most = weft_max(most, weft_launch_lanes_used(places_of(executors, stream, true, at),
                                                     sim_lanes_of(stream, true, at)));
    return (uint32_t)most;
}

uint32_t sim_turns_queue_lanes(const struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    uint64_t most = 0;

    for (size_t i = 0; i < launch->p2p_op_count; i++)
        most = weft_max(most, sim_lanes_of(stream, false, launch->first_p2p_op + i));
    return (uint32_t)most;
}

/* Shares the lanes of the first worker's plans or transfers among `first.count` like it. */
static void add_workers(const struct sim_executors *executors, struct sim_stream *stream,
                        struct sim_worker first)
{
    first.task = (struct sim_task){.rank = stream->task.rank};
    first.turn = first.ready_range.begin;
    for (; first.number < first.count; first.number++, first.item++) {
        struct sim_worker worker = first;

        if (sim_turns_seek(executors, stream, &worker))
            SIM_APPEND(stream->workers, stream->worker_count, worker);
    }
}

void sim_turns_add_teams(const struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    size_t first = launch->first_plan, end = first + launch->plan_count;
    uint32_t lanes = sim_turns_plan_lanes(executors, stream);

    add_workers(
        executors, stream,
        (struct sim_worker){.kind = SIM_ROUNDS,
                            .index = (uint32_t)first,
                            .end = (uint32_t)end,
                            .count = (uint32_t)weft_min(sim_teams_of(executors, stream), lanes),
                            .ready_range = {.begin = launch->begin, .end = launch->end}});
}

void sim_turns_add_queues(const struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    size_t end = launch->first_p2p_op + launch->p2p_op_count;
    uint32_t lanes = sim_turns_queue_lanes(stream);
    struct weft_ready_range whole = {.begin = launch->begin, .end = launch->end},
                            *ready_range = stream->ready_ranges;

    uint32_t item = 0;

    for (size_t first = launch->first_p2p_op, next = 0; first < end; first = next) {
        next = weft_queue_end(stream->work->p2p_ops, end, first);
        add_workers(
            executors, stream,
            (struct sim_worker){.kind = SIM_CHUNKS,
                                .item = item,
                                .index = (uint32_t)first,
                                .end = (uint32_t)next,
                                .count = lanes,
                                .ready_range = launch->ready_ranges ? *ready_range++ : whole});
        item += lanes;
    }
}
