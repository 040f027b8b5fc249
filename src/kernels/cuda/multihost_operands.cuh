// What Simple and LL multihost plans have in common: finding a hop's sources and targets, and
// padding. A padded plan runs a small AllGather or ReduceScatter as an AllReduce of all blocks.
#pragma once

#include "work_list.cuh"

__device__ __forceinline__ weft_clip clip_of(const TeamShared &shared, const weft_hop &hop)
{
    return weft_multihost_clip(&shared.plan, shared.block_range.dev_comm.rank, hop.input_at,
                               hop.bytes);
}

// Whether the stage reads the input of a padded AllGather, which pad_input() must first build.
__device__ __forceinline__ bool hop_pads(const TeamShared &shared, int stage)
{
    return shared.plan.multihost.padding == WEFT_PADDED_INPUT && stage <= 1;
}

// Whether the stage writes the output of a padded ReduceScatter, which keeps only our own block.
__device__ __forceinline__ bool hop_clips(const TeamShared &shared, int stage)
{
    return shared.plan.multihost.padding == WEFT_PADDED_OUTPUT &&
           stage == 2 * shared.block_range.dev_comm.route.levels;
}

// Opens a hop's source or target, as element `at` of the team's `fifos` and `spans`. A slot's span
// is rounded up to whole words, and has no LL flag yet.
__device__ __forceinline__ Span &open_span(TeamShared &shared, const weft_hop &hop, weft_fifo fifo,
                                           bool is_target, int at)
{
    const weft_plan &plan = shared.plan;
    MultihostState &state = shared.multihost;
    if (fifo.link != WEFT_OWN_BUFFER) {
        char *slot = state.fifos[at].open(shared.block_range.dev_comm.protocols[plan.protocol],
                                          fifo, is_target);
        return state.spans[at] = {slot, FLAG_SET, padded(hop.bytes)};
    }
    state.fifos[at].open_buffer();
    bool in_output = is_target || plan.multihost.padding == WEFT_PADDED_INPUT;
    return state.spans[at] = user_span(
               in_output ? plan.output + hop.output_at : plan.input + hop.input_at, hop.bytes);
}

// The hop's FIFO number `index`, counting its sources and then its targets.
__device__ __forceinline__ weft_fifo fifo_of(const TeamShared &shared, const weft_hop &hop,
                                             int index, uint32_t lane)
{
    const weft_tree_route *route = &shared.block_range.dev_comm.route;
    int sources = weft_hop_sources(&hop);
    return index < sources
               ? weft_hop_source(route, &shared.plan.multihost, &hop, index, lane)
               : weft_hop_target(route, &shared.plan.multihost, &hop, index - sources, lane);
}

// Call on the whole team. Builds the slice's input in the output buffer: our own block where the
// slice overlaps it, and zeros elsewhere.
__device__ __forceinline__ void pad_input(const TeamShared &shared, const weft_hop &hop)
{
    weft_clip clip = clip_of(shared, hop);
    const char *block = shared.plan.input + clip.block_at;
    char *slice = shared.plan.output + hop.output_at;
#pragma unroll 4
    for (uint32_t at = team_thread(); at < hop.bytes; at += WEFT_TEAM_THREADS)
        slice[at] = at - clip.slice_at < clip.bytes ? block[at - clip.slice_at] : 0;
    team_sync();
}
