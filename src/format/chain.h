/*
 * The steps of a chained plan, whose slices pass from rank to rank, so that each crosses a slow
 * link once. Every lane has a route of its own, which a plan has no room for. So an executor works
 * out a lane's steps, in its own copy of the plan, before it runs that lane.
 *
 * Data moves between *islands*. An island is one rank, or two that NVLink joins. Lanes then take
 * turns at which of the two, the *gateway*, talks to other islands, so both PCIe links are used.
 *
 * A reduction is finished by one rank, the slice's owner. If the datatype can hold a partial result
 * exactly, each island adds its terms to that of the island before, and the last has the owner.
 * Otherwise all ranks send their terms straight to the owner. Either way they are taken in rank
 * order, and rounded once.
 */
#ifndef WEFT_FORMAT_CHAIN_H
#define WEFT_FORMAT_CHAIN_H

#include "format/mark.h"

/* What one rank needs to work out its steps for one lane of a chained plan. */
struct weft_chain_lane {
    struct weft_plan *plan;
    int own, nranks;
    int width, islands;           /* the ranks in an island, and how many islands there are */
    int turn;                     /* the position of the gateway in each island */
    uint64_t input_at, output_at; /* byte offsets of the lane's block, in a buffer of all blocks */
};

/* Whether partial results keep a reduction's bits. An average or PreMulSum would rescale them. */
WEFT_INLINE bool weft_chain_has_partials(int datatype, int op)
{
    return (weft_is_integer(datatype) || datatype == WEFT_FLOAT32 || datatype == WEFT_FLOAT64) &&
           op != WEFT_AVG && op != WEFT_PREMUL_SUM;
}

/* Whether lane i moves only the block of rank i modulo the ranks. */
WEFT_INLINE bool weft_chain_is_by_block(int collective)
{
    return collective == WEFT_ALL_GATHER || collective == WEFT_REDUCE_SCATTER;
}

/* The most rounds by which any rank's step can trail the first step on the same chunk. */
WEFT_INLINE int weft_chain_lag(int collective, bool has_partials, int islands)
{
    if (collective == WEFT_ALL_REDUCE)
        return (has_partials ? islands : 1) + 2 * islands - 1;
    return collective == WEFT_ALL_GATHER || collective == WEFT_BROADCAST ? 2 * islands
                                                                         : islands + 2;
}

WEFT_INLINE struct weft_set weft_chain_set(int first, int count)
{
    struct weft_set set = {(uint16_t)first, (uint16_t)count, WEFT_NO_SKIP};
    return set;
}

WEFT_INLINE int weft_chain_gateway(const struct weft_chain_lane *chain, int island)
{
    return island * chain->width + chain->turn;
}

WEFT_INLINE struct weft_set weft_chain_island_of(const struct weft_chain_lane *chain, int rank)
{
    return weft_chain_set(rank - rank % chain->width, chain->width);
}

/* Appends a step to the plan: a reduction, or a copy if `from` has one member. */
WEFT_INLINE struct weft_step *weft_chain_add(const struct weft_chain_lane *chain,
                                             struct weft_set from, struct weft_set to, int lag)
{
    struct weft_step step = {0}, *added = &chain->plan->steps[chain->plan->step_count++];

    step.kind = from.count > 1 ? WEFT_STEP_REDUCE : WEFT_STEP_COPY;
    step.input_at = chain->input_at;
    step.output_at = chain->output_at;
    step.bytes = chain->plan->call_bytes;
    step.from = from;
    step.to = to;
    step.ranks = (uint32_t)chain->nranks;
    step.op = chain->plan->op;
    step.lag = (uint8_t)lag;
    *added = step;
    return added;
}

WEFT_INLINE struct weft_step *weft_chain_copy(const struct weft_chain_lane *chain, int from, int to,
                                              int lag)
{
    return weft_chain_add(chain, weft_chain_set(from, 1), weft_chain_set(to, 1), lag);
}

/*
 * The island that a slice reaches `hops` hops after island `first`. Counting by XOR finishes each
 * aligned group of 2, 4 or more islands before it enters the next, which suits switches and sockets
 * at once. Otherwise it is a ring.
 */
WEFT_INLINE int weft_chain_island_after(const struct weft_chain_lane *chain, int first, int hops)
{
    return chain->islands & (chain->islands - 1) ? (first + hops) % chain->islands : first ^ hops;
}

/*
 * Adds our steps for passing on a slice that `source` gave its own island in a step of lag `lag`. A
 * gateway sends it from its output a round later, since a step's targets must be consecutive ranks.
 * A step can name only the input as its source, so `input_at` holds the distance to the output.
 */
WEFT_INLINE void weft_chain_spread(const struct weft_chain_lane *chain, int source, int lag)
{
    int own = chain->own, first = source / chain->width, hops = 0;

    while (weft_chain_island_after(chain, first, hops) != own / chain->width)
        hops++;
    int gateway = weft_chain_gateway(chain, own / chain->width);
    int gateway_lag = lag + (source != weft_chain_gateway(chain, first)) + 2 * hops;

    if (hops == 0 && own != source)
        weft_chain_copy(chain, source, own, lag + 1);
    else if (hops > 0 && own != gateway)
        weft_chain_copy(chain, gateway, own, gateway_lag + 1);
    else if (hops > 0)
        weft_chain_add(
            chain,
            weft_chain_set(
                weft_chain_gateway(chain, weft_chain_island_after(chain, first, hops - 1)), 1),
            weft_chain_island_of(chain, own), gateway_lag);
    if (own != gateway || hops + 1 == chain->islands)
        return;
    int next = weft_chain_gateway(chain, weft_chain_island_after(chain, first, hops + 1));

    weft_chain_copy(chain, own, next, gateway_lag + 1)->input_at =
        (uintptr_t)chain->plan->output + chain->output_at - (uintptr_t)chain->plan->input;
}

/* Adds our step in reducing all inputs at `owner`, for the ranks `to`. Returns the owner's lag. */
WEFT_INLINE int weft_chain_reduce_at(const struct weft_chain_lane *chain, int owner,
                                     struct weft_set to)
{
    if (chain->own == owner)
        weft_chain_add(chain, weft_chain_set(0, chain->nranks), to, 1);
    else
        weft_chain_copy(chain, chain->own, owner, 0);
    return 1;
}

/* Adds our steps to pass a partial result along the islands, then to `to`. Returns the last lag. */
WEFT_INLINE int weft_chain_reduce_in_turn(const struct weft_chain_lane *chain, struct weft_set to)
{
    int island = chain->own / chain->width, gateway = weft_chain_gateway(chain, island);
    struct weft_set from = weft_chain_island_of(chain, chain->own);

    /*
     * The first source is the previous island's gateway, which sends the partial result. If that is
     * the lower rank of its pair, the set must skip the higher.
     */
    if (island > 0) {
        from.skip = chain->turn + 1 < chain->width ? from.first - 1 : WEFT_NO_SKIP;
        from.first = (uint16_t)(gateway - chain->width);
        from.count++;
    }
    if (chain->own != gateway)
        weft_chain_copy(chain, chain->own, gateway, island);
    else
        weft_chain_add(chain, from,
                       island + 1 < chain->islands ? weft_chain_set(gateway + chain->width, 1) : to,
                       island + 1);
    return chain->islands;
}

/* Adds our steps for a reduction by partial results, whose result goes only to `target`. */
WEFT_INLINE void weft_chain_reduce_for(const struct weft_chain_lane *chain, int target)
{
    int owner = weft_chain_gateway(chain, chain->islands - 1);
    int gateway = weft_chain_gateway(chain, target / chain->width),
        next = gateway == owner ? target : gateway;
    int lag = weft_chain_reduce_in_turn(chain, weft_chain_set(next, 1));

    if (chain->own == next && next != owner)
        weft_chain_copy(chain, owner, target, lag + 1);
    else if (chain->own == target && target != next)
        weft_chain_copy(chain, next, target, lag + 2);
}

WEFT_INLINE void weft_chain_write(struct weft_chain_lane *chain, int collective, int lane_rank)
{
    const struct weft_plan *plan = chain->plan;
    int source = collective == WEFT_BROADCAST ? plan->root : lane_rank, lag = 0;

    if (collective == WEFT_REDUCE_SCATTER) {
        chain->input_at = (uint64_t)lane_rank * plan->call_bytes;
        /*
         * Partial results all travel towards the last island. Rank 0 instead gets its block's
         * inputs directly, which uses the links' other direction and needs no trip back.
         */
        if (lane_rank == 0)
            weft_chain_reduce_at(chain, 0, weft_chain_set(0, 1));
        else
            weft_chain_reduce_for(chain, lane_rank);
        return;
    }
    if (collective == WEFT_REDUCE) {
        weft_chain_reduce_for(chain, plan->root);
        return;
    }
    if (collective == WEFT_ALL_GATHER)
        chain->output_at = (uint64_t)lane_rank * plan->call_bytes;
    if (collective == WEFT_ALL_REDUCE && weft_chain_has_partials(plan->datatype, plan->op)) {
        source = weft_chain_gateway(chain, chain->islands - 1);
        lag = weft_chain_reduce_in_turn(chain, weft_chain_island_of(chain, source));
    } else if (collective == WEFT_ALL_REDUCE) {
        lag = weft_chain_reduce_at(chain, source, weft_chain_island_of(chain, source));
    } else if (chain->own == source) {
        weft_chain_add(chain, weft_chain_set(source, 1), weft_chain_island_of(chain, source), 0);
    }
    weft_chain_spread(chain, source, lag);
}

/* Lanes whose numbers are equal modulo this value share one block, or the whole message. */
WEFT_INLINE uint32_t weft_chain_stride(const struct weft_plan *plan, int nranks)
{
    return weft_chain_is_by_block(weft_label_collective(plan->label)) ? (uint32_t)nranks : 1;
}

/*
 * Makes a copy of a chained plan into an ordinary plan for `lane`, which then runs as its lane
 * number lane / weft_chain_stride(). The same copy can be used again for another lane.
 */
WEFT_INLINE void weft_chain_route(struct weft_plan *plan, int own, int nranks, uint32_t lane)
{
    int width = plan->chains_in_pairs ? 2 : 1;
    struct weft_chain_lane chain = {plan, own, nranks, width, nranks / width, (int)lane % width,
                                    0,    0};

    plan->lanes = (uint16_t)(plan->chain_lanes / weft_chain_stride(plan, nranks));
    plan->step_count = 0;
    weft_chain_write(&chain, weft_label_collective(plan->label), (int)lane % nranks);
}

#endif
