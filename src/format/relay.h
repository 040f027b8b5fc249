/*
 * The steps of a relayed plan, whose slices pass from rank to rank, so that each crosses a slow
 * link once. Every lane has a route of its own, which a plan has no room for. So an executor works
 * out a lane's steps, in its own copy of the plan, before it runs that lane.
 *
 * Data moves between *stops*. A stop is one rank, or two that NVLink joins. Lanes then take turns
 * at which of the two, the stop's *port*, talks to other stops, so that both PCIe links are used.
 *
 * A reduction is finished by one rank, the slice's owner. If the datatype can hold a partial result
 * exactly, each stop adds its terms to that of the stop before, and the last stop has the owner.
 * Otherwise all ranks send their terms straight to the owner. Either way they are taken in rank
 * order, and rounded once.
 */
#ifndef WEFT_FORMAT_RELAY_H
#define WEFT_FORMAT_RELAY_H

#include "format/mark.h"

/* One lane's route, as one rank writes its steps. */
struct weft_relay_lane {
    struct weft_plan *plan;
    int own, nranks;
    int width, stops;             /* the ranks in a stop, and how many stops there are */
    int turn;                     /* the position of the port in each stop */
    uint64_t input_at, output_at; /* of the lane's block, in a buffer that has one for each rank */
};

/* An average or a PreMulSum would scale a partial result again, as if it were a rank's term. */
WEFT_INLINE bool weft_relay_has_partials(int datatype, int op)
{
    return (weft_is_integer(datatype) || datatype == WEFT_FLOAT32 || datatype == WEFT_FLOAT64) &&
           op != WEFT_AVG && op != WEFT_PREMUL_SUM;
}

/* Whether lane i moves only the block of rank i modulo the ranks. */
WEFT_INLINE bool weft_relay_is_by_block(int collective)
{
    return collective == WEFT_ALL_GATHER || collective == WEFT_REDUCE_SCATTER;
}

/* No step of any lane lags by more. */
WEFT_INLINE int weft_relay_lag(int collective, bool has_partials, int stops)
{
    if (collective == WEFT_ALL_REDUCE)
        return (has_partials ? stops : 1) + 2 * stops - 1;
    return collective == WEFT_ALL_GATHER || collective == WEFT_BROADCAST ? 2 * stops : stops + 2;
}

WEFT_INLINE struct weft_set weft_relay_set(int first, int count)
{
    struct weft_set set = {(uint16_t)first, (uint16_t)count, WEFT_NO_SKIP};
    return set;
}

WEFT_INLINE int weft_relay_port(const struct weft_relay_lane *relay, int stop)
{
    return stop * relay->width + relay->turn;
}

/* All the ranks at the same stop as `rank`. */
WEFT_INLINE struct weft_set weft_relay_stop_of(const struct weft_relay_lane *relay, int rank)
{
    return weft_relay_set(rank - rank % relay->width, relay->width);
}

/* Adds a reduction, or a copy if there is one source. */
WEFT_INLINE struct weft_step *weft_relay_add(const struct weft_relay_lane *relay,
                                             struct weft_set from, struct weft_set to, int lag)
{
    struct weft_step step = {0}, *added = &relay->plan->steps[relay->plan->step_count++];

    step.kind = from.count > 1 ? WEFT_STEP_REDUCE : WEFT_STEP_COPY;
    step.input_at = relay->input_at;
    step.output_at = relay->output_at;
    step.bytes = relay->plan->call_bytes;
    step.from = from;
    step.to = to;
    step.ranks = (uint32_t)relay->nranks;
    step.op = relay->plan->op;
    step.lag = (uint8_t)lag;
    *added = step;
    return added;
}

WEFT_INLINE struct weft_step *weft_relay_copy(const struct weft_relay_lane *relay, int from, int to,
                                              int lag)
{
    return weft_relay_add(relay, weft_relay_set(from, 1), weft_relay_set(to, 1), lag);
}

/*
 * The stop that is `hops` on from `first`. Counting by XOR finishes each aligned group of 2, 4 or
 * more stops before it enters the next, which suits switches and sockets at once. Otherwise it is
 * a ring.
 */
WEFT_INLINE int weft_relay_stop_after(const struct weft_relay_lane *relay, int first, int hops)
{
    return relay->stops & (relay->stops - 1) ? (first + hops) % relay->stops : first ^ hops;
}

/*
 * Takes a slice to all ranks, after `source` has given it to its own stop at `lag`. A port passes
 * it on from its output a round later, since a step's targets must be neighbours in rank order.
 */
WEFT_INLINE void weft_relay_spread(const struct weft_relay_lane *relay, int source, int lag)
{
    int own = relay->own, first = source / relay->width, hops = 0;

    while (weft_relay_stop_after(relay, first, hops) != own / relay->width)
        hops++;
    int port = weft_relay_port(relay, own / relay->width);
    int port_lag = lag + (source != weft_relay_port(relay, first)) + 2 * hops;

    if (hops == 0 && own != source)
        weft_relay_copy(relay, source, own, lag + 1);
    else if (hops > 0 && own != port)
        weft_relay_copy(relay, port, own, port_lag + 1);
    else if (hops > 0)
        weft_relay_add(
            relay,
            weft_relay_set(weft_relay_port(relay, weft_relay_stop_after(relay, first, hops - 1)),
                           1),
            weft_relay_stop_of(relay, own), port_lag);
    if (own != port || hops + 1 == relay->stops)
        return;
    int next = weft_relay_port(relay, weft_relay_stop_after(relay, first, hops + 1));

    weft_relay_copy(relay, own, next, port_lag + 1)->input_at =
        (uintptr_t)relay->plan->output + relay->output_at - (uintptr_t)relay->plan->input;
}

/* Reduces all ranks' terms at `owner`, for the ranks `to`. Returns the lag of that step. */
WEFT_INLINE int weft_relay_reduce_at(const struct weft_relay_lane *relay, int owner,
                                     struct weft_set to)
{
    if (relay->own == owner)
        weft_relay_add(relay, weft_relay_set(0, relay->nranks), to, 1);
    else
        weft_relay_copy(relay, relay->own, owner, 0);
    return 1;
}

/* The same by partial results, where the owner is the last stop's port. */
WEFT_INLINE int weft_relay_reduce_in_turn(const struct weft_relay_lane *relay, struct weft_set to)
{
    int stop = relay->own / relay->width, port = weft_relay_port(relay, stop);
    struct weft_set from = weft_relay_stop_of(relay, relay->own);

    /* The port before comes first. If it is the lower of two ranks, the other lies in between. */
    if (stop > 0) {
        from.skip = relay->turn + 1 < relay->width ? from.first - 1 : WEFT_NO_SKIP;
        from.first = (uint16_t)(port - relay->width);
        from.count++;
    }
    if (relay->own != port)
        weft_relay_copy(relay, relay->own, port, stop);
    else
        weft_relay_add(relay, from,
                       stop + 1 < relay->stops ? weft_relay_set(port + relay->width, 1) : to,
                       stop + 1);
    return relay->stops;
}

/* Reduces by partial results for one rank, which gets the result through its stop's port. */
WEFT_INLINE void weft_relay_reduce_for(const struct weft_relay_lane *relay, int target)
{
    int owner = weft_relay_port(relay, relay->stops - 1);
    int port = weft_relay_port(relay, target / relay->width), next = port == owner ? target : port;
    int lag = weft_relay_reduce_in_turn(relay, weft_relay_set(next, 1));

    if (relay->own == next && next != owner)
        weft_relay_copy(relay, owner, target, lag + 1);
    else if (relay->own == target && target != next)
        weft_relay_copy(relay, next, target, lag + 2);
}

WEFT_INLINE void weft_relay_write(struct weft_relay_lane *relay, int collective, int lane_rank)
{
    const struct weft_plan *plan = relay->plan;
    int source = collective == WEFT_BROADCAST ? plan->root : lane_rank, lag = 0;

    if (collective == WEFT_REDUCE_SCATTER) {
        relay->input_at = (uint64_t)lane_rank * plan->call_bytes;
        /* Partial results load the links towards the last stop, and terms those to the first. */
        if (lane_rank == 0)
            weft_relay_reduce_at(relay, 0, weft_relay_set(0, 1));
        else
            weft_relay_reduce_for(relay, lane_rank);
        return;
    }
    if (collective == WEFT_REDUCE) {
        weft_relay_reduce_for(relay, plan->root);
        return;
    }
    if (collective == WEFT_ALL_GATHER)
        relay->output_at = (uint64_t)lane_rank * plan->call_bytes;
    if (collective == WEFT_ALL_REDUCE && weft_relay_has_partials(plan->datatype, plan->op)) {
        source = weft_relay_port(relay, relay->stops - 1);
        lag = weft_relay_reduce_in_turn(relay, weft_relay_stop_of(relay, source));
    } else if (collective == WEFT_ALL_REDUCE) {
        lag = weft_relay_reduce_at(relay, source, weft_relay_stop_of(relay, source));
    } else if (relay->own == source) {
        weft_relay_add(relay, weft_relay_set(source, 1), weft_relay_stop_of(relay, source), 0);
    }
    weft_relay_spread(relay, source, lag);
}

/* How many of the plan's lanes lie between two that share the same data. */
WEFT_INLINE uint32_t weft_relay_stride(const struct weft_plan *plan, int nranks)
{
    return weft_relay_is_by_block(weft_label_collective(plan->label)) ? (uint32_t)nranks : 1;
}

/*
 * Makes a copy of a relayed plan into an ordinary plan for `lane`, which then runs as its lane
 * number lane / weft_relay_stride(). The same copy can be used again for another lane.
 */
WEFT_INLINE void weft_relay_route(struct weft_plan *plan, int own, int nranks, uint32_t lane)
{
    int width = plan->relays_in_pairs ? 2 : 1;
    struct weft_relay_lane relay = {plan, own, nranks, width, nranks / width, (int)lane % width,
                                    0,    0};

    plan->lanes = (uint16_t)(plan->relay_lanes / weft_relay_stride(plan, nranks));
    plan->step_count = 0;
    weft_relay_write(&relay, weft_label_collective(plan->label), (int)lane % nranks);
}

#endif
