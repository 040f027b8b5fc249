#include "lane.h"

struct move {
    const struct sim_lane *lane;
    const struct weft_plan *plan;
    const struct weft_step *step;
    uint32_t round;
    /* The plan up to this step. Slots go to steps in order, whatever order the steps run in. */
    struct weft_plan earlier;
};

static struct weft_slice slice_of(const struct move *move, int part)
{
    return weft_step_slice(move->plan, move->step, move->round, move->lane->number, part);
}

static struct weft_traffic position_of(const struct move *move, int peer)
{
    return weft_plan_traffic(&move->earlier, move->round, peer);
}

static struct sim_data load(const struct move *move, int source, struct weft_slice slice)
{
    const struct sim_lane *lane = move->lane;
    uint64_t address = (uintptr_t)move->plan->input + move->step->input_at + slice.at;

    if (source == lane->party.rank)
        return sim_oracle_read(lane->oracle, lane->party, address, slice.bytes);
    uint32_t position = position_of(move, source).receives;

    /* Kernels read the scalar of the round's first slot. */
    if (move->step->kind == WEFT_STEP_FOLD && position != 0)
        sim_fail(lane->port.inbox->verdict, SIM_FAULT_SCALAR,
                 "rank %d, operation %u: the fold takes slice %u from rank %d in round %u",
                 lane->party.rank, lane->party.operation, position, source, move->round);
    return sim_port_get(&lane->port, source, position, slice.bytes);
}

static void store(const struct move *move, int target, struct weft_slice slice,
                  struct sim_data data)
{
    const struct sim_lane *lane = move->lane;
    uint64_t address = (uintptr_t)move->plan->output + move->step->output_at + slice.at;

    if (target == lane->party.rank)
        sim_oracle_write(lane->oracle, lane->party, address, data);
    else
        sim_port_put(&lane->port, target, position_of(move, target).sends, data);
}

static void move_parts(const struct move *move)
{
    const struct weft_step *step = move->step;
    int rank = move->lane->party.rank;

    for (int part = 0; part < step->parts; part++) {
        struct weft_slice slice = slice_of(move, part);
        int source = step->kind == WEFT_STEP_GATHER ? weft_set_member(step->from, part) : rank;
        int target = step->kind == WEFT_STEP_SCATTER ? weft_set_member(step->to, part) : rank;

        if (source != target || step->kind == WEFT_STEP_KEEP)
            store(move, target, slice, load(move, source, slice));
    }
}

static void move_whole(const struct move *move)
{
    const struct weft_step *step = move->step;
    struct weft_slice slice = slice_of(move, 0);
    struct sim_data terms[WEFT_MAX_RANKS];
    struct sim_data data = terms[0] = load(move, weft_set_member(step->from, 0), slice);

    for (int i = 1; i < step->from.count; i++)
        terms[i] = load(move, weft_set_member(step->from, i), slice);
    if (step->kind == WEFT_STEP_FOLD)
        data = sim_oracle_fold(move->lane->oracle, move->lane->party, terms, step->from.count);
    for (int i = 0; i < step->to.count; i++)
        store(move, weft_set_member(step->to, i), slice, data);
}

/* A packed move polls the data itself, so it has nothing to wait for in an empty slice. */
static bool await_packed(const struct move *move)
{
    for (int i = 0; i < move->step->from.count; i++) {
        int peer = weft_set_member(move->step->from, i);

        if (peer != move->lane->party.rank && slice_of(move, i).bytes &&
            !sim_port_await_packed(&move->lane->port, peer, position_of(move, peer).receives))
            return false;
    }
    return true;
}

static bool try_step(const struct sim_lane *lane, const struct weft_plan *plan, uint32_t round,
                     int index)
{
    if (!weft_step_runs(plan, &plan->steps[index], round))
        return true;
    struct move move = {lane, plan, &plan->steps[index], round, *plan};

    move.earlier.step_count = (uint8_t)index;
    if (lane->port.packed && !await_packed(&move))
        return false;
    if (move.step->parts)
        move_parts(&move);
    else
        move_whole(&move);
    return true;
}

static bool try_round(const struct sim_lane *lane, const struct weft_plan *plan, uint32_t round,
                      int *steps_done)
{
    int nranks = lane->port.inbox->scenario->shape.nranks, rank = lane->party.rank;
    struct weft_traffic traffic[WEFT_MAX_RANKS];

    for (int peer = 0; peer < nranks; peer++) {
        struct weft_traffic needed = traffic[peer] = weft_plan_traffic(plan, round, peer);

        if (lane->port.packed)
            needed.receives = 0;
        if (peer != rank && !sim_port_await(&lane->port, peer, needed))
            return false;
    }
    for (; *steps_done < plan->step_count; ++*steps_done)
        if (!try_step(lane, plan, round,
                      lane->backwards ? plan->step_count - 1 - *steps_done : *steps_done))
            return false;
    *steps_done = 0;
    for (int peer = 0; peer < nranks; peer++)
        if (peer != rank)
            sim_port_signal(&lane->port, peer, traffic[peer]);
    return true;
}

uint32_t sim_lane_rounds(const struct weft_plan *plan)
{
    return plan->channel == WEFT_CHANNEL_PACKED ? 1 : plan->rounds;
}

bool sim_lane_try_round(const struct sim_lane *lane, const struct weft_plan *plan, uint32_t round,
                        int *steps_done)
{
    if (!lane->port.packed)
        return try_round(lane, plan, round, steps_done);
    struct weft_plan merged = *plan;

    for (int i = 0; i < merged.step_count; i++)
        merged.steps[i].lag = 0;
    return try_round(lane, &merged, round, steps_done);
}

bool sim_lane_try_chunk(const struct sim_lane *lane, const struct weft_transfer *transfer,
                        uint32_t chunk)
{
    struct weft_slice slice = weft_transfer_slice(transfer, chunk, lane->number);
    struct weft_traffic traffic = {!transfer->receiving, transfer->receiving};
    uint64_t input = (uintptr_t)transfer->input + slice.at;
    int peer = transfer->peer;
    bool remote = peer != lane->party.rank;

    if (remote && !sim_port_await(&lane->port, peer, traffic))
        return false;
    struct sim_data data = transfer->receiving
                               ? sim_port_get(&lane->port, peer, 0, slice.bytes)
                               : sim_oracle_read(lane->oracle, lane->party, input, slice.bytes);

    if (remote && !transfer->receiving)
        sim_port_put(&lane->port, peer, 0, data);
    else
        sim_oracle_write(lane->oracle, lane->party, (uintptr_t)transfer->output + slice.at, data);
    if (remote)
        sim_port_signal(&lane->port, peer, traffic);
    return true;
}
