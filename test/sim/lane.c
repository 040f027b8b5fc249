#include "lane.h"

#include "format/chain.h"
#include "p2p_deps.h"
#include "p2p_zcopy.h"
#include "proxy.h"

/* The bytes that a round has written to a link's slots, and read from them. */
struct link_bytes {
    uint32_t sent, received;
};

struct move {
    const struct sim_lane *lane;
    struct link_bytes *links;
    uint64_t read, written; /* by this step, in slots and buffers */
    /* Cut short before this step. Slots go to steps in order, whatever order the steps run in. */
    const struct weft_plan *plan;
    const struct weft_step *step;
    uint32_t round;
};

static bool is_ll(const struct sim_lane *lane)
{
    return lane->port.protocol == WEFT_PROTOCOL_LL;
}

static struct weft_slice slice_of(const struct move *move, int part)
{
    return weft_step_slice(move->plan, move->step, move->round, move->lane->number, part);
}

static struct weft_traffic position_of(const struct move *move, int link)
{
    return weft_plan_traffic(move->plan, move->round, link);
}

/* In place, an address cannot tell the output from the input. A rank passes on what it wrote. */
static bool passes_on(const struct move *move)
{
    const struct weft_plan *plan = move->plan;

    if (!plan->chain_lanes || plan->step_count == 0 || move->step->kind != WEFT_STEP_COPY)
        return false;
    return weft_set_find(plan->steps[plan->step_count - 1].to, move->lane->place->own) >= 0;
}

static struct sim_data load(struct move *move, int source, struct weft_slice slice)
{
    const struct sim_lane *lane = move->lane;
    uint64_t address = (uintptr_t)move->plan->input + move->step->input_at + slice.at;

    move->read += slice.bytes;
    move->links[source].received += slice.bytes;
    if (source == lane->place->own && passes_on(move))
        return sim_oracle_reread(lane->oracle, lane->party, address, slice.bytes);
    if (source == lane->place->own)
        return sim_oracle_read(lane->oracle, lane->party, address, slice.bytes);
    uint32_t position = position_of(move, source).receives;

    /* Kernels read the scalar of the round's first slot. */
    if (move->step->kind == WEFT_STEP_REDUCE && position != 0)
        sim_fail(lane->port.inbox->verdict, SIM_FAULT_SCALAR,
                 "rank %d, operation %u: the fold takes slice %u from link %d in round %u",
                 lane->party.rank, lane->party.operation, position, source, move->round);
    return sim_port_get(&lane->port, sim_port_in(&lane->port, source), position, slice.bytes);
}

static void store(struct move *move, int target, struct weft_slice slice, struct sim_data data)
{
    const struct sim_lane *lane = move->lane;
    uint64_t address = (uintptr_t)move->plan->output + move->step->output_at + slice.at;

    move->written += slice.bytes;
    move->links[target].sent += slice.bytes;
    if (target == lane->place->own)
        sim_oracle_write(lane->oracle, lane->party, address, data);
    else
        sim_port_put(&lane->port, sim_port_out(&lane->port, target),
                     position_of(move, target).sends, data);
}

static void move_parts(struct move *move)
{
    const struct weft_step *step = move->step;
    int own = move->lane->place->own;

    for (int part = 0; part < step->parts; part++) {
        int source = step->kind == WEFT_STEP_GATHER ? weft_set_member(step->from, part) : own;
        int target = step->kind == WEFT_STEP_SCATTER ? weft_set_member(step->to, part) : own;

        uint32_t round = weft_step_round(step, move->round, source == own ? target : source);
        struct weft_slice slice =
            weft_step_slice(move->plan, step, round, move->lane->number, part);

        if (weft_step_runs(move->plan, step, round) &&
            (source != target || weft_step_moves_own(step)))
            store(move, target, slice, load(move, source, slice));
    }
}

static struct sim_data reduction(struct move *move, struct weft_slice slice)
{
    const struct weft_step *step = move->step;
    struct sim_data terms[WEFT_MAX_LOCAL_RANKS];
    uint32_t beneath[WEFT_MAX_LOCAL_RANKS];

    for (int i = 0; i < step->from.count; i++) {
        terms[i] = load(move, weft_set_member(step->from, i), slice);
        beneath[i] = 1;
    }
    return sim_oracle_reduce(move->lane->oracle, move->lane->party,
                             &(struct sim_reduce){.op = step->op,
                                                  .datatype = move->plan->datatype,
                                                  .ranks = step->ranks,
                                                  .count = step->from.count,
                                                  .terms = terms,
                                                  .beneath = beneath});
}

static void move_whole(struct move *move)
{
    const struct weft_step *step = move->step;
    struct weft_slice slice = slice_of(move, 0);
    struct sim_data data = step->kind == WEFT_STEP_REDUCE
                               ? reduction(move, slice)
                               : load(move, weft_set_member(step->from, 0), slice);

    for (int i = 0; i < step->to.count; i++)
        store(move, weft_set_member(step->to, i), slice, data);
}

/* An LL move polls the data itself, so it has nothing to wait for in an empty slice. */
static bool await_ll(const struct move *move)
{
    const struct sim_port *port = &move->lane->port;

    for (int i = 0; i < move->step->from.count; i++) {
        int link = weft_set_member(move->step->from, i);

        if (link != move->lane->place->own && slice_of(move, i).bytes &&
            !sim_port_await_flags(port, sim_port_in(port, link), position_of(move, link).receives))
            return false;
    }
    return true;
}

static bool try_step(struct move *move)
{
    const struct sim_medium *medium = &move->lane->port.inbox->medium;

    if (is_ll(move->lane) && !await_ll(move))
        return false;
    if (move->step->parts)
        move_parts(move);
    else
        move_whole(move);
    medium->move(medium->context, move->read, move->written);
    return true;
}

/* A round's slices are signalled together, so the first can stand for the bytes of all. */
static void signal_link(const struct sim_port *port, int link, struct weft_traffic traffic,
                        struct link_bytes bytes)
{
    for (uint32_t i = 0; i < traffic.sends; i++)
        sim_port_fill(port, sim_port_out(port, link), i ? 0 : bytes.sent);
    for (uint32_t i = 0; i < traffic.receives; i++)
        sim_port_free(port, sim_port_in(port, link), i ? 0 : bytes.received);
}

static bool try_round(const struct sim_lane *lane, const struct weft_plan *whole, uint32_t round,
                      int *steps_done)
{
    int links = lane->place->neighbours.count, own = lane->place->own, count = whole->step_count;
    struct weft_traffic traffic[WEFT_MAX_LOCAL_RANKS];
    struct link_bytes bytes[WEFT_MAX_LOCAL_RANKS];
    struct weft_plan plan = *whole;

    for (int link = 0; link < links; link++) {
        struct weft_traffic needed = traffic[link] = weft_plan_traffic(whole, round, link);

        bytes[link] = (struct link_bytes){0};
        if (is_ll(lane))
            needed.receives = 0;
        if (link != own && !sim_port_await(&lane->port, link, needed))
            return false;
    }
    for (; *steps_done < count; ++*steps_done) {
        plan.step_count = (uint8_t)(lane->backwards ? count - 1 - *steps_done : *steps_done);
        struct move move = {.lane = lane,
                            .links = bytes,
                            .plan = &plan,
                            .step = &whole->steps[plan.step_count],
                            .round = round};

        if (weft_step_runs_in_part(whole, move.step, round) && !try_step(&move))
            return false;
    }
    *steps_done = 0;
    for (int link = 0; link < links; link++)
        if (link != own)
            signal_link(&lane->port, link, traffic[link], bytes[link]);
    return true;
}

uint32_t sim_lane_rounds(const struct weft_plan *plan)
{
    return plan->protocol == WEFT_PROTOCOL_LL ? 1 : plan->rounds;
}

bool sim_lane_try_round(const struct sim_lane *lane, const struct weft_plan *plan, uint32_t round,
                        int *steps_done)
{
    if (plan->chain_lanes) {
        int nranks = lane->place->neighbours.count;
        struct weft_plan routed = *plan;
        struct sim_lane renumbered = *lane;

        weft_chain_route(&routed, lane->place->own, nranks, lane->number);
        renumbered.number /= weft_chain_stride(plan, nranks);
        return try_round(&renumbered, &routed, round, steps_done);
    }
    if (!is_ll(lane))
        return try_round(lane, plan, round, steps_done);
    struct weft_plan merged = *plan;

    for (int i = 0; i < merged.step_count; i++)
        merged.steps[i].lag = 0;
    return try_round(lane, &merged, round, steps_done);
}

/* `fifo` is NULL in a copy to ourselves. */
static void move_chunk(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                       struct sim_fifo *fifo, struct weft_slice slice)
{
    uint64_t input = (uintptr_t)p2p_op->input + slice.at;
    struct sim_data data = fifo && p2p_op->receiving
                               ? sim_port_get(&lane->port, fifo, 0, slice.bytes)
                               : sim_oracle_read(lane->oracle, lane->party, input, slice.bytes);

    if (fifo && !p2p_op->receiving)
        sim_port_put(&lane->port, fifo, 0, data);
    else
        sim_oracle_write(lane->oracle, lane->party, (uintptr_t)p2p_op->output + slice.at, data);
}

/* Sets whether the slice is in the pool. A pooled send's placement also says that there is room. */
static bool await_chunk(struct sim_port *port, const struct weft_p2p_op *p2p_op,
                        struct sim_fifo *fifo)
{
    if (p2p_op->receiving) {
        port->pooled = p2p_op->pooled && fifo->pooled_in & sim_fifo_bit(fifo, fifo->freed.own);
        return sim_port_await_slices(port, fifo, 1);
    }
    port->pooled = p2p_op->pooled && fifo->pooled_out & sim_fifo_bit(fifo, fifo->filled.own);
    return p2p_op->pooled ? sim_port_await_placement(port, fifo)
                          : sim_port_await_room(port, fifo, 1);
}

uint32_t sim_lane_try_chunks(struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                             uint32_t chunk, bool *begun)
{
    struct sim_port *port = &lane->port;
    bool receiving = p2p_op->receiving;
    struct sim_fifo *fifo = p2p_op->peer == lane->party.rank
                                ? NULL
                                : (receiving ? sim_port_in : sim_port_out)(port, p2p_op->peer);

    if (fifo && p2p_op->pooled && !*begun)
        sim_proxy_begin(port->inbox, fifo, receiving, p2p_op->chunks);
    if (fifo && lane->oracle && !*begun)
        sim_zcopy_begin(lane, p2p_op, fifo, chunk);
    *begun = true;
    if (fifo && !await_chunk(port, p2p_op, fifo))
        return 0;
    uint32_t most = port->pooled ? sim_pool_chunks(&port->inbox->scenario->layout) : 1;
    uint32_t chunks = (uint32_t)weft_span(chunk, most, p2p_op->chunks);
    struct weft_slice slice = weft_p2p_run(p2p_op, chunk, most, lane->number);

    if (!sim_deps_await(lane, p2p_op, slice))
        return 0;
    if (lane->oracle && !(fifo && sim_zcopy_move(lane, p2p_op, fifo, chunk)))
        move_chunk(lane, p2p_op, fifo, slice);
    sim_deps_note(lane, p2p_op, slice, chunk + chunks);
    port->inbox->medium.move(port->inbox->medium.context, slice.bytes, slice.bytes);
    if (fifo && receiving)
        sim_port_free(port, fifo, slice.bytes);
    else if (fifo)
        sim_port_fill(port, fifo, slice.bytes);
    *begun = chunk + chunks < p2p_op->chunks;
    return chunks;
}
