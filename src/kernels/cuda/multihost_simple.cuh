// Runs a multihost plan in the Simple protocol. A team has some of the plan's cursors, each of
// which takes one lane's chunks through one stage.
//
// In each pass of the loop, the first few warps each handle one cursor: they prepare its next hop,
// and poll that hop's FIFOs. The whole team then moves whatever is ready. The team's last warps
// signal those hops, so that their fences overlap the next pass. A warp that has several cursors
// takes the next one in each pass, so no cursor can block another.
#pragma once

#include "multihost_operands.cuh"
#include "simple_primitives.cuh"

// The operands that a warp needs room for. A hop has at most a host's ranks on one side, and a
// group of hosts on the other. A batch of hops has at most 32 on each.
__device__ __forceinline__ uint32_t spans_per_warp(const TeamShared &shared)
{
    static_assert(2 * WEFT_MULTIHOST_BATCH <= 2 * WARP && WEFT_MAX_MEMBERS < WARP,
                  "a warp's spans hold any hop or batch");
    return max(uint32_t(shared.block_range.dev_comm.route.level[0].members), uint32_t(WARP)) + WARP;
}

__device__ __forceinline__ uint32_t preparing_warps(const TeamShared &shared)
{
    static_assert(MULTIHOST_SPANS / (2 * WARP) <= TEAM_WARPS, "a team has that many warps");
    return min(MULTIHOST_SPANS / spans_per_warp(shared), shared.multihost.cursor_count);
}

// For a hop that forwards our registered input: reads the input in place of the source's slot, and
// skips targets that need no copy. A remote target's span keeps the slice's place and size instead.
__device__ __forceinline__ void forward_input(TeamShared &shared, const weft_hop &hop,
                                              bool is_target, int at)
{
    const weft_plan &plan = shared.plan;
    HopFifo &fifo = shared.multihost.fifos[at];
    Span &span = shared.multihost.spans[at];
    if (!is_target) {
        span = user_span(plan.input + hop.input_at, hop.bytes);
    } else if (weft_hop_skips_slot(&plan, fifo.sends_remote(), fifo.loops_back())) {
        span = {reinterpret_cast<char *>(plan.multihost.input_place + hop.input_at), hop.bytes, 0};
        if (fifo.sends_remote())
            fifo.make_zcopy();
    }
}

// One source and one target of hops that have run, still to be signalled. They are copied to
// registers, so that the next hops can be prepared in shared memory meanwhile.
class MultihostSignal
{
  public:
    // Copies source and target number `index`, and adds their slices to the FIFOs' counts.
    __device__ __forceinline__ void load(const TeamShared &shared, const PreparedHops &prepared,
                                         int index)
    {
        int ran = prepared.is_batch ? prepared.ready : MULTIHOST_SPANS;
        if (index < min(int(prepared.sources), ran))
            source = shared.multihost.fifos[prepared.first + index];
        if (index < min(int(prepared.targets), ran)) {
            target = shared.multihost.fifos[prepared.first + prepared.sources + index];
            const Span &span = shared.multihost.spans[prepared.first + prepared.sources + index];
            target_bytes = span.bytes;
            if (target.sends_zcopy()) {
                target.write_source(shared.block_range.dev_comm.protocols[WEFT_PROTOCOL_SIMPLE],
                                    uintptr_t(span.at));
                target_bytes = span.flag;
            }
        }
        source_bytes = prepared.hop.bytes;
        source.close(shared.block_range.dev_comm.protocols[WEFT_PROTOCOL_SIMPLE]);
        target.close(shared.block_range.dev_comm.protocols[WEFT_PROTOCOL_SIMPLE]);
    }

    // Publishes the target's slice and frees the source's. Call after the copies' barrier.
    __device__ __forceinline__ void send(const TeamShared &shared) const
    {
        if (!source.is_buffer())
            source.return_credit(shared.block_range.dev_comm, source_bytes);
        if (target.is_buffer())
            return;
        if (shared.plan.op == WEFT_PREMUL_SUM)
            target.write_meta(own_scalar(shared.plan));
        target.publish(shared.block_range.dev_comm, WEFT_PROTOCOL_SIMPLE, shared.mark,
                       target_bytes);
    }

  private:
    HopFifo source = {}, target = {}; // zeroed, they count as buffers, which need no signal
    uint32_t source_bytes = 0, target_bytes = 0;
};

// What one warp does for its cursors in a pass: advance, choose, prepare and poll.
class MultihostWarp
{
  public:
    __device__ explicit MultihostWarp(TeamShared &shared)
        : shared(shared), state(shared.multihost), prepared(state.prepared[team_thread() / WARP])
    {
    }

    // Moves the cursor past the hops that have run. Another warp has signalled their first 32
    // sources and targets, and this one signals any more.
    __device__ __forceinline__ void advance()
    {
#pragma unroll 1
        for (int i = WARP + warp_thread(); i < max(prepared.sources, prepared.targets); i += WARP) {
            MultihostSignal signal;
            signal.load(shared, prepared, i);
            signal.send(shared);
        }
        __syncwarp();
        if (warp_thread() == 0) {
            MultihostCursor &cursor = state.cursors[prepared.cursor];
            cursor.chunk = (prepared.is_batch ? state.scalars[prepared.first + prepared.ready - 1]
                                              : cursor.chunk) +
                           1;
            prepared.sources = prepared.ready = 0;
        }
        __syncwarp();
    }

    // Switches to the warp's next cursor that has chunks left. Returns false if none has.
    __device__ __forceinline__ bool choose_cursor()
    {
        uint32_t warps = preparing_warps(shared), current = prepared.cursor, next = current;
        do
            next = next + warps < state.cursor_count ? next + warps : team_thread() / WARP;
        while (next != current && state.cursors[next].chunk == state.cursors[next].end);
        __syncwarp();
        if (next != current && warp_thread() == 0) {
            prepared.cursor = next;
            prepared.sources = 0;
        }
        __syncwarp();
        return state.cursors[next].chunk < state.cursors[next].end;
    }

    // Prepares the cursor's next hops. Each thread looks at one of its next 32 chunks. If this rank
    // has a hop in none of them, the cursor skips them and nothing is prepared.
    __device__ __forceinline__ void prepare()
    {
        MultihostCursor cursor = state.cursors[prepared.cursor];
        if (shared.plan.multihost.lead) {
            // Sends may lead the lane's distribution stage only so far. Another warp may be
            // advancing that stage's cursor, so all threads use thread 0's reading of it.
            uint32_t distributed =
                __shfl_sync(~0u, state.cursors[state.distribution_cursors[cursor.lane]].chunk, 0);
            cursor.end = min(cursor.end,
                             weft_stage_limit(&shared.block_range.dev_comm.route,
                                              &shared.plan.multihost, cursor.stage, distributed));
            if (cursor.chunk >= cursor.end)
                return;
        }
        uint32_t chunk = cursor.chunk + warp_thread();
        weft_hop hop = weft_multihost_hop(&shared.block_range.dev_comm.route, &shared.plan,
                                          cursor.stage, cursor.lane, min(chunk, cursor.end - 1));
        bool runs = chunk < cursor.end && hop.bytes;
        uint32_t running = __ballot_sync(~0u, runs);
        bool is_first = warp_thread() == (running ? __ffs(running) - 1 : 0);
        if (is_first) {
            state.cursors[prepared.cursor].chunk = running ? chunk : min(chunk + WARP, cursor.end);
            prepared.hop = hop;
        }
        __syncwarp();
        if (!running)
            return;
        bool is_single_copy =
            !hop.reduces && weft_hop_targets(&hop) == 1 && !hop_pads(shared, cursor.stage);
        if (__any_sync(~0u, is_first && is_single_copy))
            prepare_batch(hop, cursor, runs, is_single_copy);
        else
            prepare_one(cursor.lane);
        __syncwarp();
    }

    // Sets `prepared.ready` to the number of prepared hops that can run now.
    __device__ __forceinline__ void poll()
    {
        int first = prepared.first, sources = prepared.sources;
        bool ready = true;
#pragma unroll 1
        for (int i = warp_thread(); i < sources + prepared.targets; i += WARP)
            ready &= state.fifos[first + i].poll(shared.mark);
        __syncwarp();
        if (prepared.is_batch)
            ready = warp_thread() < sources && state.fifos[first + warp_thread()].is_ready() &&
                    state.fifos[first + sources + warp_thread()].is_ready();
        uint32_t late = __ballot_sync(~0u, !ready);
        if (warp_thread() == 0)
            prepared.ready = !prepared.is_batch ? !late : late ? __ffs(late) - 1 : WARP;
        if (!late && prepared.hop.op == WEFT_PREMUL_SUM)
            read_scalars();
        __syncwarp();
    }

    // Tells the monitor which peers the cursor's next hop waits for. Returns false after an abort.
    __device__ __forceinline__ bool report_wait() const
    {
        int sources = prepared.sources, first = prepared.first;
#pragma unroll 1
        for (int i = warp_thread(); sources && i < sources + prepared.targets; i += WARP)
            if (!state.fifos[first + i].is_ready() && (!prepared.is_batch || i % sources == 0))
                record_wait(shared.block_range.dev_comm, WEFT_PROTOCOL_SIMPLE,
                            state.fifos[first + i].link(), WEFT_AWAITS_COLLECTIVE);
        return warp_thread() > 0 || call_of(shared).report_wait();
    }

  private:
    TeamShared &shared;
    MultihostState &state;
    PreparedHops &prepared;

    __device__ __forceinline__ void finish_preparing(int sources, int targets, bool is_batch,
                                                     bool aligned)
    {
        aligned = __all_sync(~0u, aligned);
        if (warp_thread() > 0)
            return;
        prepared.sources = sources;
        prepared.targets = targets;
        prepared.is_batch = is_batch;
        prepared.is_aligned = aligned;
    }

    // Prepares several hops at once, while they are copies to one target and share no link.
    __device__ __forceinline__ void prepare_batch(const weft_hop &hop, MultihostCursor cursor,
                                                  bool runs, bool is_single_copy)
    {
        weft_fifo from = {WEFT_OWN_BUFFER, 0}, to = from;
        if (runs && is_single_copy) {
            from = fifo_of(shared, hop, 0, cursor.lane);
            to = fifo_of(shared, hop, 1, cursor.lane);
        }
        uint32_t before = (1u << warp_thread()) - 1;
        uint32_t same_from = __match_any_sync(~0u, from.link);
        uint32_t same_to = __match_any_sync(~0u, to.link);
        bool repeats = (from.link != WEFT_OWN_BUFFER && same_from & before) ||
                       (to.link != WEFT_OWN_BUFFER && same_to & before);
        uint32_t stops = __ballot_sync(~0u, runs && (!is_single_copy || repeats));
        uint32_t batch = __ballot_sync(~0u, runs) & ((stops & -stops) - 1);
        int count = __popc(batch), at = prepared.first + __popc(batch & before);
        bool aligned = true;
        if (batch >> warp_thread() & 1) {
            Span &source = open_span(shared, hop, from, false, at);
            Span &target = open_span(shared, hop, to, true, at + count);
            if (hop_clips(shared, cursor.stage)) {
                weft_clip clip = clip_of(shared, hop);
                source = {source.at + clip.slice_at, source.flag, clip.bytes};
                target = user_span(shared.plan.output + clip.block_at, clip.bytes);
            }
            if (hop.forwards_input) {
                forward_input(shared, hop, false, at);
                forward_input(shared, hop, true, at + count);
                source.bytes = target.bytes ? source.bytes : 0;
            }
            state.scalars[at] = cursor.chunk + warp_thread();
            aligned = is_aligned(source) && is_aligned(target);
        }
        finish_preparing(count, count, true, aligned);
    }

    __device__ __forceinline__ void prepare_one(uint32_t lane)
    {
        const weft_hop &hop = prepared.hop;
        int sources = weft_hop_sources(&hop), targets = weft_hop_targets(&hop);
        bool aligned = true, copies = false;
#pragma unroll 1
        for (int i = warp_thread(); i < sources + targets; i += WARP) {
            const Span &span = open_span(shared, hop, fifo_of(shared, hop, i, lane), i >= sources,
                                         prepared.first + i);
            if (hop.forwards_input) {
                forward_input(shared, hop, i >= sources, prepared.first + i);
                copies |= i >= sources && span.bytes;
            }
            aligned &= is_aligned(span);
            if (i < sources && hop.op == WEFT_AVG)
                state.scalars[prepared.first + i] = weight_of(
                    shared.plan,
                    weft_member_ranks(&shared.block_range.dev_comm.route, hop.from.level, i),
                    hop.ranks);
        }
        if (hop.forwards_input && !__any_sync(~0u, copies) && warp_thread() == 0)
            state.spans[prepared.first].bytes = 0;
        finish_preparing(sources, targets, false, aligned);
    }

    __device__ __forceinline__ void read_scalars() const
    {
#pragma unroll 1
        for (int i = prepared.first + warp_thread(); i < prepared.first + prepared.sources;
             i += WARP)
            state.scalars[i] =
                state.fifos[i].is_buffer() ? own_scalar(shared.plan) : state.fifos[i].meta();
    }
};

__device__ __forceinline__ bool team_has_cursor(const TeamShared &shared, int stage, uint32_t lane)
{
    const weft_block_range &block_range = shared.block_range;
    return weft_stage_team(&block_range.dev_comm.route, stage, lane, block_range.lanes,
                           block_range_teams(block_range)) == team_in_block_range(block_range);
}

// Lists the team's cursors, each with the range of chunks that this launch's rounds cover.
__device__ __forceinline__ void open_cursors(TeamShared &shared)
{
    static_assert(WEFT_MAX_STAGES * WEFT_MAX_MULTIHOST_LANES <= WEFT_TEAM_THREADS,
                  "a thread for each cursor");
    const weft_tree_route &route = shared.block_range.dev_comm.route;
    MultihostState &state = shared.multihost;
    int thread = team_thread(), stage = thread / WEFT_MAX_MULTIHOST_LANES;
    uint32_t lane = thread % WEFT_MAX_MULTIHOST_LANES;
    if (thread == 0) {
        state.cursor_count = 0;
        shared.mark = call_of(shared).mark();
    }
    if (thread < WEFT_MAX_MULTIHOST_LANES)
        state.distribution_cursors[thread] = 0;
    if (thread < TEAM_WARPS) {
        state.prepared[thread].first = thread * spans_per_warp(shared);
        state.prepared[thread].cursor = thread;
        state.prepared[thread].sources = state.prepared[thread].ready = 0;
    }
    team_sync();
    if (stage < weft_multihost_stages(&route) && lane < shared.plan.lanes &&
        team_has_cursor(shared, stage, lane)) {
        uint32_t at = atomicAdd(&state.cursor_count, 1);
        state.cursors[at] = {
            weft_stage_chunks(&route, &shared.plan, stage, shared.block_range.begin),
            weft_stage_chunks(&route, &shared.plan, stage, shared.block_range.end), uint8_t(stage),
            uint8_t(lane)};
        if (stage == weft_distribution_stage(&route))
            state.distribution_cursors[lane] = at;
    }
    team_sync();
}

// Runs all prepared hops that are ready, on the whole team. Returns whether there were any.
__device__ __forceinline__ bool move_prepared(TeamShared &shared)
{
    MultihostState &state = shared.multihost;
    bool moved = false;
#pragma unroll 1
    for (uint32_t warp = 0; warp < preparing_warps(shared); warp++) {
        const PreparedHops &prepared = state.prepared[warp];
        if (!prepared.ready)
            continue;
        moved = true;
        if (hop_pads(shared, state.cursors[prepared.cursor].stage))
            pad_input(shared, prepared.hop);
        Operands operands = {state.spans + prepared.first,
                             state.spans + prepared.first + prepared.sources};
        if (prepared.is_batch)
            simple_copy_pairs(operands, {prepared.ready, shared.plan.slice_bytes},
                              prepared.is_aligned);
        else if (prepared.hop.reduces)
            simple_reduce(
                operands, {prepared.sources, prepared.targets, prepared.hop.op, prepared.hop.ranks},
                shared.plan.datatype, state.scalars + prepared.first, prepared.is_aligned);
        else if (prepared.targets)
            simple_copy(operands, prepared.targets, prepared.is_aligned);
    }
    return moved;
}

// Runs the team's cursors to their ends. Returns false, on the whole team, after an abort.
__device__ __forceinline__ bool run_simple_multihost(TeamShared &shared)
{
    // After every this many idle passes, waits are reported for one pass per cursor, so that each
    // cursor gets its turn.
    constexpr uint32_t IDLE_PASSES = 1024;
    bool alive = !*shared.block_range.dev_comm.abort_latch;
    open_cursors(shared);
    for (uint32_t idle = 0;;) {
        bool finished = true;
        if (team_thread() / WARP < preparing_warps(shared)) {
            MultihostWarp warp(shared);
            const PreparedHops &prepared = shared.multihost.prepared[team_thread() / WARP];
            if (prepared.ready)
                warp.advance();
            finished = !warp.choose_cursor();
            if (!finished && !prepared.sources)
                warp.prepare();
            if (!finished && prepared.sources)
                warp.poll();
            if (!finished && idle >= IDLE_PASSES &&
                idle % IDLE_PASSES < shared.multihost.cursor_count)
                alive = warp.report_wait() && alive;
        }
        if (!team_all(alive))
            return false;
        idle = move_prepared(shared) ? 0 : idle + 1;
        uint32_t signalled = TEAM_WARPS - 1 - team_thread() / WARP;
        MultihostSignal signal;
        if (signalled < preparing_warps(shared) && shared.multihost.prepared[signalled].ready)
            signal.load(shared, shared.multihost.prepared[signalled], warp_thread());
        if (team_all(finished))
            return true;
        signal.send(shared);
    }
}
