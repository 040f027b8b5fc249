#include "multihost.h"

#include "audit.h"
#include "base/sizes.h"

#include <string.h>

/* A hop has a host's ranks on one side at most, and a group of hosts and a bypass on the other. */
#define MOST_ENDS (2 * WEFT_MAX_LOCAL_RANKS)

struct move {
    const struct sim_lane *lane;
    const struct weft_plan *plan;
    const struct weft_hop *hop;
    int stage, sources, ends;
    struct sim_fifo **fifos; /* the sources, then the targets; NULL for one of the call's buffers */
};

static struct move move_of(const struct sim_lane *lane, const struct weft_plan *plan,
                           const struct weft_hop *hop, int stage, struct sim_fifo **fifos)
{
    return (struct move){.lane = lane,
                         .plan = plan,
                         .hop = hop,
                         .stage = stage,
                         .sources = weft_hop_sources(hop),
                         .ends = weft_hop_sources(hop) + weft_hop_targets(hop),
                         .fifos = fifos};
}

static struct weft_fifo name_of(const struct move *move, int end)
{
    const struct weft_tree_route *route = &move->lane->place->route;
    uint32_t lane = move->lane->port.lane;

    return end < move->sources
               ? weft_hop_source(route, &move->plan->multihost, move->hop, end, lane)
               : weft_hop_target(route, &move->plan->multihost, move->hop, end - move->sources,
                                 lane);
}

static struct sim_fifo *fifo_of(const struct move *move, int end)
{
    struct weft_fifo name = name_of(move, end);
    struct sim_port port = move->lane->port;

    if (name.link == WEFT_OWN_BUFFER)
        return NULL;
    port.lane = name.lane;
    return (end < move->sources ? sim_port_in : sim_port_out)(&port, name.link);
}

/* Finds and polls the ends from `first` on. Returns the first that is not ready, or their count. */
static int await_ends(const struct move *move, int first)
{
    for (int end = first; end < move->ends; end++) {
        struct sim_fifo *fifo = move->fifos[end] = fifo_of(move, end);

        if (fifo && !(end < move->sources ? sim_port_await_slices
                                          : sim_port_await_room)(&move->lane->port, fifo, 1))
            return end;
    }
    return move->ends;
}

static struct weft_clip clip_of(const struct move *move)
{
    return weft_multihost_clip(move->plan, (uint32_t)move->lane->party.rank, move->hop->input_at,
                               move->hop->bytes);
}

static bool pads(const struct move *move)
{
    return move->plan->multihost.padding == WEFT_PADDED_INPUT && move->stage <= 1;
}

static struct sim_data load(const struct move *move, int source)
{
    const struct sim_lane *lane = move->lane;
    const struct weft_hop *hop = move->hop;
    uint64_t input = (uintptr_t)move->plan->input, output = (uintptr_t)move->plan->output;

    if (move->fifos[source])
        return sim_port_get(&lane->port, move->fifos[source], 0, hop->bytes);
    if (move->plan->multihost.padding != WEFT_PADDED_INPUT)
        return sim_oracle_read(lane->oracle, lane->party, input + hop->input_at, hop->bytes);
    struct weft_clip clip = clip_of(move);

    return sim_oracle_pad(lane->oracle, lane->party,
                          &(struct sim_padding){.address = output + hop->output_at,
                                                .bytes = hop->bytes,
                                                .own_from = input + clip.block_at,
                                                .own_at = clip.slice_at,
                                                .own_bytes = clip.bytes});
}

static void store(const struct move *move, int target, struct sim_data data)
{
    const struct sim_lane *lane = move->lane;
    uint64_t at = move->hop->output_at;

    if (move->fifos[target]) {
        sim_port_put(&lane->port, move->fifos[target], 0, data);
        return;
    }
    if (move->plan->multihost.padding == WEFT_PADDED_OUTPUT) {
        struct weft_clip clip = clip_of(move);

        at = clip.block_at;
        data.at += clip.slice_at;
        data.bytes = clip.bytes;
    }
    sim_oracle_write(lane->oracle, lane->party, (uintptr_t)move->plan->output + at, data);
}

/* An LL fold of floats has no weights, and divides by the number of its sources. */
static struct sim_data reduction(const struct move *move)
{
    const struct weft_hop *hop = move->hop;
    bool alike = move->plan->protocol == WEFT_PROTOCOL_LL &&
                 !weft_is_integer((weft_datatype)move->plan->datatype);
    struct sim_data terms[WEFT_MAX_LOCAL_RANKS];
    uint32_t beneath[WEFT_MAX_LOCAL_RANKS];

    for (int i = 0; i < move->sources; i++) {
        terms[i] = load(move, i);
        beneath[i] = alike ? 1
                           : weft_member_ranks(&move->lane->place->route, hop->from.level,
                                               weft_set_member(hop->from.members, i));
    }
    return sim_oracle_reduce(
        move->lane->oracle, move->lane->party,
        &(struct sim_reduce){.op = hop->op,
                             .datatype = move->plan->datatype,
                             .ranks = alike ? (uint32_t)move->sources : hop->ranks,
                             .count = move->sources,
                             .terms = terms,
                             .beneath = beneath});
}

static void move_data(const struct move *move)
{
    struct sim_data data = move->hop->reduces ? reduction(move) : load(move, 0);

    for (int end = move->sources; end < move->ends; end++)
        store(move, end, data);
}

static void run(const struct move *move)
{
    const struct sim_port *port = &move->lane->port;
    const struct sim_medium *medium = &port->inbox->medium;
    uint64_t bytes = sim_stored_bytes(port->protocol, move->hop->bytes);

    if (move->lane->oracle)
        move_data(move);
    if (pads(move))
        medium->move(medium->context, 0, move->hop->bytes);
    medium->move(medium->context, bytes * move->sources, bytes * (move->ends - move->sources));
    for (int end = move->sources; end < move->ends; end++)
        if (move->fifos[end])
            sim_port_fill(port, move->fifos[end], move->hop->bytes);
    for (int end = 0; end < move->sources; end++)
        if (move->fifos[end])
            sim_port_free(port, move->fifos[end], 0);
}

/* A hop that is malformed is passed over, once the fault is noted. */
static bool find_hop(const struct sim_lane *lane, const struct weft_plan *plan, int stage,
                     uint32_t chunk, struct weft_hop *hop)
{
    *hop = weft_multihost_hop(&lane->place->route, plan, stage, lane->number, chunk);
    if (hop->bytes && lane->oracle && !sim_audit_hop(hop, lane->place)) {
        sim_fail(lane->port.inbox->verdict, SIM_FAULT_MALFORMED,
                 "rank %d, operation %u: stage %d of lane %u, chunk %u", lane->party.rank,
                 lane->party.operation, stage, lane->number, chunk);
        hop->bytes = 0;
    }
    return hop->bytes > 0;
}

bool sim_multihost_seek_stage(const struct sim_lane *lane, const struct weft_plan *plan,
                              struct sim_cursor *cursor)
{
    while (cursor->stage < weft_multihost_stages(&lane->place->route) &&
           !find_hop(lane, plan, cursor->stage, 0, &cursor->hop))
        cursor->stage++;
    return cursor->hop.bytes > 0;
}

/* Returns false if the rank has no hop in the chunks that a kernel looks through in one pass. */
static bool look_ahead(const struct sim_lane *lane, const struct weft_plan *plan,
                       struct sim_cursor *cursor)
{
    cursor->batch_end = (uint32_t)weft_min(cursor->chunk + WEFT_MULTIHOST_BATCH,
                                           weft_min(cursor->end, cursor->limit));
    while (cursor->chunk < cursor->batch_end &&
           !find_hop(lane, plan, cursor->stage, cursor->chunk, &cursor->hop))
        cursor->chunk++;
    return cursor->hop.bytes > 0;
}

/* An LL lane waits for room in all its stages before it runs the first. */
static bool await_ll_room(const struct sim_lane *lane, const struct weft_plan *plan)
{
    struct sim_fifo *fifos[MOST_ENDS];
    struct weft_hop hop;

    for (int stage = 0; stage < weft_multihost_stages(&lane->place->route); stage++)
        if (find_hop(lane, plan, stage, 0, &hop)) {
            struct move move = move_of(lane, plan, &hop, stage, fifos);

            if (await_ends(&move, move.sources) < move.ends)
                return false;
        }
    return true;
}

static bool is_plain(const struct move *move)
{
    return !move->hop->reduces && move->ends == 2 && !pads(move);
}

/* Whether the FIFO of a hop's end is that of an earlier hop in the batch. */
static bool repeats(struct sim_fifo *const *batch, const struct move *move, int end)
{
    for (struct sim_fifo *const *earlier = batch + end; earlier < move->fifos; earlier += 2)
        if (*earlier && *earlier == move->fifos[end])
            return true;
    return false;
}

/*
 * `batch` has the ends of the hop that has run. The task must not be left waiting for a later one.
 */
static void run_batch(const struct sim_lane *lane, const struct weft_plan *plan,
                      struct sim_cursor *cursor, struct sim_fifo **batch)
{
    struct sim_fifo **fifos = batch + 2;
    struct weft_hop hop;

    for (uint32_t chunk = cursor->chunk + 1; chunk < cursor->batch_end; chunk++) {
        if (!find_hop(lane, plan, cursor->stage, chunk, &hop))
            continue;
        struct move move = move_of(lane, plan, &hop, cursor->stage, fifos);

        if (!is_plain(&move))
            return;
        for (int i = 0; i < 2; i++)
            if ((fifos[i] = fifo_of(&move, i)) &&
                (!sim_fifo_ready(fifos[i], i == 0) || repeats(batch, &move, i)))
                return;
        run(&move);
        cursor->chunk = chunk;
        fifos += 2;
    }
}

bool sim_multihost_try(const struct sim_lane *lane, const struct weft_plan *plan,
                       struct sim_cursor *cursor, bool batches)
{
    bool ll = plan->protocol == WEFT_PROTOCOL_LL;

    cursor->is_held = !cursor->hop.bytes && cursor->chunk >= cursor->limit;
    if (cursor->is_held)
        return false;
    if (!cursor->hop.bytes && !look_ahead(lane, plan, cursor))
        return true;
    struct sim_fifo *fifos[MOST_ENDS];
    struct move move = move_of(lane, plan, &cursor->hop, cursor->stage, fifos);
    int polled = cursor->ready;

    memset(fifos, 0, move.ends * sizeof(void *));
    if (ll && !cursor->has_room && !(cursor->has_room = await_ll_room(lane, plan)))
        return false;
    cursor->ready = (uint8_t)await_ends(&move, polled);
    if (cursor->ready < move.ends)
        return false;
    for (int end = 0; end < polled; end++)
        fifos[end] = fifo_of(&move, end);
    run(&move);
    if (batches && !ll && is_plain(&move))
        run_batch(lane, plan, cursor, fifos);
    cursor->stage += ll;
    cursor->chunk += !ll;
    cursor->hop.bytes = cursor->ready = 0;
    if (ll)
        sim_multihost_seek_stage(lane, plan, cursor);
    return true;
}
