/* Teams that run plans on several hosts, with a worker for each of their cursors. */
#include "base/sizes.h"
#include "format/lane_map.h"
#include "support.h"
#include "workers.h"

#include <stdlib.h>

/* A team takes its lanes of an LL plan one after another, from the worker's lane on. */
static bool seek_ll_lane(struct sim_executors *executors, const struct sim_stream *stream,
                         struct sim_worker *worker)
{
    const struct weft_plan *plan = &stream->work->plans[worker->index];
    uint32_t lanes = weft_layout_ll_lanes(sim_layout_of(executors));
    uint32_t index = worker->index - (uint32_t)sim_launch_of(stream)->first_plan;

    for (; worker->lane < plan->lanes; worker->lane++) {
        worker->protocol_lane = (uint16_t)weft_op_count_lane(
            stream->op_count, weft_wrap(index + worker->lane, lanes), lanes);
        worker->cursor = (struct sim_cursor){0};
        struct sim_lane lane = sim_lane_of(executors, worker);

        if (worker->protocol_lane % stream->grid.teams == worker->item &&
            sim_multihost_seek_stage(&lane, plan, &worker->cursor))
            return true;
    }
    return false;
}

static void open_cursors(struct sim_executors *executors, const struct sim_stream *stream,
                         struct sim_team *team)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    const struct weft_tree_route *route =
        &executors->inbox.scenario->places[stream->task.rank].route;
    const struct weft_plan *plan = &stream->work->plans[team->index];
    struct sim_worker worker = {.task = {.rank = stream->task.rank},
                                .kind = SIM_HOPS,
                                .item = (uint32_t)(team - stream->teams),
                                .index = team->index};

    if (plan->protocol == WEFT_PROTOCOL_LL) {
        if (seek_ll_lane(executors, stream, &worker))
            team->workers[team->running++] = worker;
        return;
    }
    for (int stage = 0; stage < weft_multihost_stages(route); stage++)
        for (uint32_t lane = 0; lane < sim_lanes_of(stream, true, team->index); lane++) {
            if (weft_stage_team(route, stage, lane, stream->grid.lanes, stream->grid.teams) !=
                worker.item)
                continue;
            worker.lane = worker.protocol_lane = (uint16_t)lane;
            worker.cursor =
                (struct sim_cursor){.chunk = weft_stage_chunks(route, plan, stage, launch->begin),
                                    .end = weft_stage_chunks(route, plan, stage, launch->end),
                                    .stage = (uint8_t)stage};
            if (worker.cursor.chunk < worker.cursor.end)
                team->workers[team->running++] = worker;
        }
}

bool sim_teams_start(struct sim_executors *executors, const struct sim_stream *stream,
                     struct sim_team *team)
{
    const struct sim_launch *launch = sim_launch_of(stream);

    for (; team->index < launch->first_plan + launch->plan_count; team->index++) {
        open_cursors(executors, stream, team);
        for (uint32_t i = 0; i < team->running; i++)
            sim_wake(executors, &team->workers[i].task);
        if (team->running)
            return true;
    }
    return false;
}

void sim_teams_add(const struct sim_executors *executors, struct sim_stream *stream)
{
    const struct sim_launch *launch = sim_launch_of(stream);
    const struct weft_tree_route *route =
        &executors->inbox.scenario->places[stream->task.rank].route;
    struct weft_multihost_grid *grid = &stream->grid;
    uint32_t room[WEFT_MAX_MULTIHOST_ROLES * WEFT_MAX_MULTIHOST_LANES] = {0};
    size_t at = stream->worker_count;

    *grid = weft_multihost_grid_of(sim_layout_of(executors), route,
                                   stream->work->plans + launch->first_plan, launch->plan_count);
    grid->teams = (uint32_t)weft_max(weft_min(grid->teams, sim_teams_of(executors, stream)), 1);
    for (int stage = 0; stage < weft_multihost_stages(route); stage++)
        for (uint32_t lane = 0; lane < grid->lanes; lane++)
            room[weft_stage_team(route, stage, lane, grid->lanes, grid->teams)]++;
    for (uint32_t team = 0; team < grid->teams; team++)
        for (uint64_t left = weft_max(room[team], 1); left > 0; left--)
            SIM_APPEND(stream->workers, stream->worker_count, (struct sim_worker){0});
    free(stream->teams);
    stream->teams = sim_allocate(grid->teams, sizeof *stream->teams);
    for (uint32_t team = 0; team < grid->teams; at += weft_max(room[team++], 1))
        stream->teams[team] = (struct sim_team){.workers = stream->workers + at,
                                                .index = (uint32_t)launch->first_plan};
}

/* A team's cursors are in the order of their stages, and its fan stage follows those it limits. */
static uint32_t limit_of(const struct sim_worker *worker, const struct weft_tree_route *route,
                         const struct weft_plan *plan)
{
    const struct sim_worker *fan = worker;

    if (weft_stage_limit(route, &plan->multihost, worker->cursor.stage, 0) == UINT32_MAX)
        return UINT32_MAX;
    while (fan->cursor.stage != weft_distribution_stage(route) || fan->lane != worker->lane)
        fan++;
    return weft_stage_limit(route, &plan->multihost, worker->cursor.stage, fan->cursor.chunk);
}

static void release_held(const struct sim_executors *executors, const struct sim_team *team,
                         const struct sim_worker *moved)
{
    for (struct sim_worker *worker = team->workers; worker < moved; worker++)
        if (worker->cursor.is_held) {
            worker->cursor.is_held = false;
            sim_wake(executors, &worker->task);
        }
}

bool sim_teams_try(const struct sim_executors *executors, struct sim_worker *worker,
                   const struct sim_lane *lane, bool batches)
{
    const struct sim_stream *stream = &executors->streams[worker->task.rank];
    const struct weft_plan *plan = &stream->work->plans[worker->index];
    uint32_t before = worker->cursor.chunk;

    worker->cursor.limit = limit_of(worker, &lane->place->route, plan);
    bool ran = sim_multihost_try(lane, plan, &worker->cursor, batches);

    if (plan->multihost.lead && worker->cursor.chunk != before)
        release_held(executors, &stream->teams[worker->item], worker);
    return ran;
}

static bool has_more(struct sim_executors *executors, const struct sim_stream *stream,
                     struct sim_worker *worker)
{
    if (worker->cursor.hop.bytes || worker->cursor.chunk < worker->cursor.end)
        return true;
    if (stream->work->plans[worker->index].protocol != WEFT_PROTOCOL_LL)
        return false;
    worker->lane++;
    return seek_ll_lane(executors, stream, worker);
}

bool sim_teams_go_on(struct sim_executors *executors, const struct sim_stream *stream,
                     struct sim_worker *worker)
{
    struct sim_team *team = &stream->teams[worker->item];

    if (has_more(executors, stream, worker)) {
        sim_wake(executors, &worker->task);
        return true;
    }
    if (--team->running > 0)
        return true;
    team->index++;
    return sim_teams_start(executors, stream, team);
}
