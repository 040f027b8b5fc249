// The flag protocol, as one thread runs it for one lane and peer.
#pragma once

#include "team.cuh"

class Port
{
  public:
    weft_counts counts;
    char *in, *out;

    __device__ void open(const weft_view &view, const weft_channel &channel, uint32_t lane,
                         int peer)
    {
        counts = *home(view, channel, lane, peer);
        in = view.links[peer].in;
        out = view.links[peer].out;
        // Lane 0 takes part in everything, so it rings for all lanes.
        rings = lane == 0 && view.links[peer].bell;
    }

    static __device__ weft_counts *home(const weft_view &view, const weft_channel &channel,
                                        uint32_t lane, int peer)
    {
        return &view.counts[(channel.first_lane + lane) * view.nranks + peer];
    }

    // The acquire pairs with the release in the peer's signal(): its slices are then visible.
    __device__ bool has_slices(const weft_channel &channel, uint32_t lane, uint32_t slices) const
    {
        uint32_t filled = load_acquire(&weft_port_of(in, &channel, lane)->filled);
        return weft_count_reached(filled, counts.received + slices);
    }

    // No acquire is needed: the stores that follow depend on this load, and are never speculated.
    __device__ bool has_room(const weft_channel &channel, uint32_t lane, uint32_t slices) const
    {
        uint32_t freed = load_relaxed(&weft_port_of(in, &channel, lane)->freed);
        return weft_count_reached(freed, weft_freed_for(&channel, counts.sent + slices));
    }

    // Both loads are in flight at once.
    __device__ bool can_move(const weft_channel &channel, uint32_t lane, weft_traffic traffic) const
    {
        bool room = !traffic.sends || has_room(channel, lane, traffic.sends);
        return (!traffic.receives || has_slices(channel, lane, traffic.receives)) && room;
    }

    // Call after a team barrier. Packed slices carry their own flags, so they need no `announce`.
    __device__ void signal(const weft_view &view, const weft_channel &channel, uint32_t lane,
                           int peer, weft_traffic done, bool announce)
    {
        weft_port *theirs = weft_port_of(out, &channel, lane);
        counts.sent += done.sends;
        counts.received += done.receives;
        // No fence: every load from the slots fed a store before the barrier, so it has finished.
        if (done.receives)
            store_relaxed(&theirs->freed, counts.received);
        // Through the barrier, the release covers the whole team's stores. Pairs with has_slices().
        if (done.sends && announce)
            store_release(&theirs->filled, counts.sent);
        if (rings && (done.sends || done.receives))
            ring(weft_port_of(in, &channel, lane), view.links[peer].bell, done);
    }

  private:
    bool rings;

    static __device__ bool passed(uint32_t goal, uint32_t count, uint32_t rise)
    {
        return count - goal < rise;
    }

    __device__ void ring(const weft_port *mine, uint32_t *bell, weft_traffic done) const
    {
        // Pairs with the fence in weft_arm: we see the peer's wish, or it sees our new counts.
        __threadfence_system();
        if (passed(load_relaxed(&mine->wants_filled), counts.sent, done.sends) ||
            passed(load_relaxed(&mine->wants_freed), counts.received, done.receives))
            store_relaxed(bell, 1u);
    }
};
