/* What executors.c shares with zcopy.c, for rounds and chunks, and with teams.c, for hops. */
#ifndef SIM_WORKERS_H
#define SIM_WORKERS_H

#include "executors.h"

/* Each adds workers for the stream's launch: for its plans on one host, or for its transfers. */
void sim_turns_add_teams(const struct sim_executors *executors, struct sim_stream *stream);
void sim_turns_add_queues(const struct sim_executors *executors, struct sim_stream *stream);

/* How many of the launch's lanes its plans on one host reach. */
uint32_t sim_turns_plan_lanes(const struct sim_executors *executors,
                              const struct sim_stream *stream);

/* The most lanes that any of the launch's transfers has. */
uint32_t sim_turns_queue_lanes(const struct sim_stream *stream);

/* Moves on to the worker's next turn. Returns false if none is left. */
bool sim_turns_seek(const struct sim_executors *executors, const struct sim_stream *stream,
                    struct sim_worker *worker);

/* Makes room for the cursors of the launch's plans on several hosts, after any other workers. */
void sim_teams_add(const struct sim_executors *executors, struct sim_stream *stream);

/* Wakes the cursors of the team's next plan that has any for it. Returns false if none is left. */
bool sim_teams_start(struct sim_executors *executors, const struct sim_stream *stream,
                     struct sim_team *team);

/* As sim_worker_try(). */
bool sim_teams_try(const struct sim_executors *executors, struct sim_worker *worker,
                   const struct sim_lane *lane, bool batches);

/* After a cursor's turn, wakes it or those of the next plan. Returns false if its team is done. */
bool sim_teams_go_on(struct sim_executors *executors, const struct sim_stream *stream,
                     struct sim_worker *worker);

static inline void sim_wake(const struct sim_executors *executors, struct sim_task *task)
{
    executors->inbox.medium.wake(executors->inbox.medium.context, task);
}

static inline const struct weft_layout *sim_layout_of(const struct sim_executors *executors)
{
    return &executors->inbox.scenario->layout;
}

static inline struct sim_lane sim_lane_of(struct sim_executors *executors,
                                          struct sim_worker *worker)
{
    int rank = worker->task.rank;
    const struct sim_work *work = executors->streams[rank].work;
    bool in_plan = worker->kind != SIM_CHUNKS;
    const struct weft_plan *plan = in_plan ? &work->plans[worker->index] : NULL;

    return (struct sim_lane){
        .port = {.inbox = &executors->inbox,
                 .task = &worker->task,
                 .protocol = in_plan ? plan->protocol : WEFT_PROTOCOL_P2P,
                 .lane = worker->protocol_lane,
                 .wide = in_plan ? plan->double_slot : work->p2p_ops[worker->index].double_slot},
        .oracle = executors->oracle,
        .place = &executors->inbox.scenario->places[rank],
        .party = {.operation =
                      (in_plan ? work->plan_operations : work->p2p_op_operations)[worker->index],
                  .rank = rank},
        .deps = &executors->streams[rank].deps,
        .number = worker->lane,
    };
}

static inline uint32_t sim_lanes_of(const struct sim_stream *stream, bool of_plan, size_t index)
{
    if (stream->on_host)
        return 1;
    return of_plan ? stream->work->plans[index].lanes : stream->work->p2p_ops[index].lanes;
}

static inline uint32_t sim_teams_of(const struct sim_executors *executors,
                                    const struct sim_stream *stream)
{
    return stream->on_host ? 1 : executors->inbox.scenario->ranks[stream->task.rank].teams;
}

#endif
