#include "plan/copy_engines.h"

#include "weft/log.h"

/*
 * Estimates: a copy engine's idle time between two copies, a call's entry and exit, and the least
 * that a round takes for its barrier, its events and its calls to the driver.
 */
#define COPY_GAP_NS 3000
#define HANDSHAKES_NS 40000
#define LEAST_ROUND_NS 30000

/*
 * Copy engines are chosen if their estimated time is within this percentage of the kernels'. The
 * kernels' estimate is too low: through host memory they took over 1.5 times as long as it says, at
 * 16 and 32 MiB.
 */
#define ALLOWED_PERCENT 150

/* The most copies on a stream. It queues about 1,024 operations, and then blocks the thread. */
#define MOST_COPIES 512

/*
 * Sends are queued this many rounds ahead of their barrier, and receives are waited for this many
 * rounds after it, so that each engine has its next copy while the call's stream is at work.
 */
#define AHEAD 2
#define SLOTS (2 * AHEAD)

/* Scratch slices for results that we only pass on. Each is in use until its send has ended. */
#define RESULT_SLICES (AHEAD + 1)

enum { RELEASED, SENT, RECEIVED = SENT + AHEAD };
_Static_assert(RECEIVED + AHEAD == WEFT_ENGINE_EVENTS, "each round in flight has its events");

static uint64_t slot_bytes(const struct weft_layout *layout)
{
    return weft_protocol_bytes(&layout->protocols[WEFT_PROTOCOL_SIMPLE]) / (uint64_t)SLOTS /
           WEFT_CHUNKING_UNIT * WEFT_CHUNKING_UNIT;
}

/*
 * The rounds for `chunks` chunks. Two-shot sends a result at least SLOTS rounds after its inputs.
 * In an AllReduce both go between the same pairs of ranks, so the results wait for the last inputs.
 */
static uint64_t rounds_for(const struct weft_algorithm *algorithm, weft_collective collective,
                           uint64_t chunks)
{
    if (algorithm != &weft_two_shot)
        return chunks;
    return chunks + weft_max(collective == WEFT_ALL_REDUCE ? chunks : 0, (uint64_t)SLOTS);
}

/*
 * Picks the algorithm and the quickest slice size. Large slices mean fewer gaps between copies, but
 * receives end one slice after sends. Copies are no quicker than kernels on a link that ranks
 * share, so all rounds together take at least `moving_ns`, the kernels' time for the bytes.
 */
static struct weft_choice choose_slices(const struct weft_layout *layout,
                                        const struct weft_call *call, uint64_t moving_ns)
{
    weft_collective collective = call->collective;
    uint64_t peers = (uint64_t)layout->nranks - 1, bytes = weft_call_bytes(call);
    uint64_t in_scratch = WEFT_ENGINE_SCRATCH_BYTES / (AHEAD * peers + RESULT_SLICES);
    uint64_t most_slice =
        weft_max(weft_min(slot_bytes(layout), in_scratch) / WEFT_CHUNKING_UNIT, 1) *
        WEFT_CHUNKING_UNIT;
    struct weft_choice best = {.algorithm = &weft_one_shot,
                               .protocol = WEFT_PROTOCOL_SIMPLE,
                               .ns = UINT64_MAX,
                               .part_bytes = bytes};

    if (weft_is_among(collective, weft_two_shot.collectives) &&
        weft_two_shot.serves(layout, call)) {
        best.algorithm = &weft_two_shot;
        best.part_bytes = weft_two_shot.part_bytes(collective, bytes, peers + 1, false);
    }
    for (uint64_t chunks = weft_divide_up(best.part_bytes, most_slice);
         chunks <= WEFT_ENGINE_ROUNDS; chunks++) {
        uint64_t rounds = rounds_for(best.algorithm, collective, chunks);
        uint64_t slice = weft_part_bytes(best.part_bytes, chunks);
        uint64_t copies_ns =
            weft_max(peers * slice * 1000 / layout->local.link_mbs, moving_ns / rounds);
        uint64_t ns = HANDSHAKES_NS +
                      (rounds + 1) * (weft_max(copies_ns, LEAST_ROUND_NS) + peers * COPY_GAP_NS);

        if (ns >= best.ns || rounds > WEFT_ENGINE_ROUNDS || rounds * peers > MOST_COPIES)
            break;
        best.ns = ns;
        best.chunking = (struct weft_chunking){1, (uint32_t)slice, (uint32_t)chunks};
    }
    return best;
}

uint32_t weft_engines_choose(const struct weft_layout *layout, const struct weft_call *call,
                             struct weft_choice *choice)
{
    if (layout->engines == WEFT_ENGINES_NEVER || choice->protocol == WEFT_PROTOCOL_LL)
        return 0;
    struct weft_choice by_engines = choose_slices(layout, call, choice->moving_ns);
    /* If the tuner chose a chain, direct copies would overload a link that ranks share. */
    bool is_as_quick =
        choice->algorithm != &weft_chain && by_engines.ns <= choice->ns * ALLOWED_PERCENT / 100;

    if (by_engines.ns == UINT64_MAX || (layout->engines != WEFT_ENGINES_ALWAYS && !is_as_quick))
        return 0;
    *choice = by_engines;
    return (uint32_t)rounds_for(choice->algorithm, call->collective, choice->chunking.chunks);
}

struct scheduler {
    const struct weft_plan *plan;
    const struct weft_engine_memory *memory;
    const struct weft_engine_callbacks *callbacks;
    void *context;
    int rank, nranks;
    uint64_t slot_bytes;
    bool is_released; /* the event that lets copies start was recorded since the last barrier */
    bool is_due[WEFT_ENGINE_EVENTS]; /* by event: copies are queued that nothing waits for yet */
};

/* The slice of `chunk` that a step exchanges with `peer`, a member of `set`. It may be empty. */
static struct weft_slice slice_for(const struct scheduler *scheduler, const struct weft_step *step,
                                   struct weft_set set, int peer, uint32_t chunk)
{
    int part = weft_set_find(set, peer);

    if (part < 0 || chunk >= scheduler->plan->chunks)
        return (struct weft_slice){0};
    return weft_step_slice(scheduler->plan, step, chunk + step->lag, 0, part);
}

static char *term_at(const struct scheduler *scheduler, int peer, uint32_t chunk)
{
    uint64_t index = (uint64_t)(peer - (peer > scheduler->rank)) * AHEAD + chunk % AHEAD;

    return scheduler->memory->scratch + (RESULT_SLICES + index) * scheduler->plan->slice_bytes;
}

/* Where a step that receives puts its result. A worker of a Reduce has no output to put it in. */
static char *result_at(const struct scheduler *scheduler, const struct weft_step *step,
                       uint32_t chunk, struct weft_slice slice)
{
    if (step->kind == WEFT_STEP_REDUCE && weft_set_find(step->to, scheduler->rank) < 0)
        return scheduler->memory->scratch +
               (uint64_t)(chunk % RESULT_SLICES) * scheduler->plan->slice_bytes;
    return scheduler->plan->output + (step->output_at + slice.at);
}

/* Queues a copy. The first of a round on its stream waits for the call's stream to get here. */
static weft_status add_copy(struct scheduler *scheduler, int stream, int event, char *to,
                            const char *from, uint32_t bytes)
{
    const struct weft_engine_callbacks *callbacks = scheduler->callbacks;

    if (!scheduler->is_released)
        WEFT_TRY(callbacks->record(scheduler->context, WEFT_ENGINE_CALL, RELEASED));
    if (!scheduler->is_due[event])
        WEFT_TRY(callbacks->wait(scheduler->context, stream, RELEASED));
    scheduler->is_released = scheduler->is_due[event] = true;
    return callbacks->copy(scheduler->context, stream, to, from, bytes);
}

/* Queues a step's slice for `peer`: our input if its lag is 0, or else what we received. */
static weft_status send_to(struct scheduler *scheduler, const struct weft_step *step, int peer,
                           uint32_t round)
{
    const struct weft_plan *plan = scheduler->plan;
    uint32_t chunk = step->lag ? round - (plan->rounds - plan->chunks) : round;
    struct weft_slice slice = slice_for(scheduler, step, step->to, peer, chunk);

    if (slice.bytes == 0)
        return WEFT_OK;
    return add_copy(scheduler, WEFT_ENGINE_SEND, SENT + (int)(round % AHEAD),
                    scheduler->memory->own_slots[peer] + round % SLOTS * scheduler->slot_bytes,
                    step->lag ? result_at(scheduler, step, chunk, slice)
                              : plan->input + (step->input_at + slice.at),
                    slice.bytes);
}

static weft_status receive_from(struct scheduler *scheduler, const struct weft_step *step, int peer,
                                uint32_t round)
{
    const struct weft_plan *plan = scheduler->plan;
    uint32_t chunk = step->lag > 1 ? round - (plan->rounds - plan->chunks) : round;
    struct weft_slice slice = slice_for(scheduler, step, step->from, peer, chunk);

    if (slice.bytes == 0)
        return WEFT_OK;
    return add_copy(scheduler, WEFT_ENGINE_RECEIVE, RECEIVED + (int)(round % AHEAD),
                    step->kind == WEFT_STEP_REDUCE ? term_at(scheduler, peer, chunk)
                                                   : result_at(scheduler, step, chunk, slice),
                    scheduler->memory->peer_slots[peer] + round % SLOTS * scheduler->slot_bytes,
                    slice.bytes);
}

/* Queues a round's copies. Each rank starts at the next rank, so that none is read by all. */
static weft_status add_copies(struct scheduler *scheduler, int stream, uint32_t round)
{
    const struct weft_plan *plan = scheduler->plan;
    bool sends = stream == WEFT_ENGINE_SEND;
    int event = (sends ? SENT : RECEIVED) + (int)(round % AHEAD);

    if (round >= plan->rounds)
        return WEFT_OK;
    for (int distance = 1; distance < scheduler->nranks; distance++)
        for (const struct weft_step *step = plan->steps; step < plan->steps + plan->step_count;
             step++)
            WEFT_TRY((sends ? send_to : receive_from)(
                scheduler, step, (scheduler->rank + distance) % scheduler->nranks, round));
    return scheduler->is_due[event]
               ? scheduler->callbacks->record(scheduler->context, stream, event)
               : WEFT_OK;
}

static weft_status await_copies(struct scheduler *scheduler, int event)
{
    if (!scheduler->is_due[event])
        return WEFT_OK;
    scheduler->is_due[event] = false;
    return scheduler->callbacks->wait(scheduler->context, WEFT_ENGINE_CALL, event);
}

static weft_status reduce(const struct scheduler *scheduler, const struct weft_step *step,
                          uint32_t chunk)
{
    struct weft_slice slice = slice_for(scheduler, step, step->from, scheduler->rank, chunk);
    const char *from[WEFT_ENGINE_RANKS] = {0};

    if (step->kind != WEFT_STEP_REDUCE || slice.bytes == 0)
        return WEFT_OK;
    for (int rank = 0; rank < scheduler->nranks; rank++)
        from[rank] = rank == scheduler->rank ? scheduler->plan->input + (step->input_at + slice.at)
                                             : term_at(scheduler, rank, chunk);
    return scheduler->callbacks->reduce(
        scheduler->context, result_at(scheduler, step, chunk, slice), from, slice.bytes);
}

/*
 * Copies one chunk of whatever the step moves from our input to our output. All of it at once would
 * hold up the barriers, and so the link.
 */
static weft_status copy_own(const struct scheduler *scheduler, const struct weft_step *step,
                            uint32_t chunk)
{
    const struct weft_plan *plan = scheduler->plan;
    uint64_t all = step->moves_own ? plan->part_bytes : step->bytes;
    uint64_t most = weft_part_bytes(all, plan->chunks), bytes = weft_span(chunk * most, most, all);
    uint64_t at = chunk * most + (step->moves_own ? (uint64_t)scheduler->rank * all : 0);
    bool has_own = weft_step_moves_own(step) || (step->kind == WEFT_STEP_COPY && !step->lag &&
                                                 weft_set_find(step->to, scheduler->rank) >= 0);

    if (!has_own || bytes == 0)
        return WEFT_OK;
    return scheduler->callbacks->copy(scheduler->context, WEFT_ENGINE_CALL,
                                      plan->output + (step->output_at + at),
                                      plan->input + (step->input_at + at), bytes);
}

/*
 * Queues one round. Its barrier tells the peers that its slices are in their slots, and that we
 * have read those of AHEAD rounds before, whose slots can then be reused.
 */
static weft_status run_round(struct scheduler *scheduler, uint32_t round)
{
    const struct weft_plan *plan = scheduler->plan;

    for (int i = 0; i < plan->step_count; i++)
        WEFT_TRY(copy_own(scheduler, &plan->steps[i], round));
    WEFT_TRY(await_copies(scheduler, RECEIVED + (int)(round % AHEAD)));
    for (int i = 0; i < plan->step_count && round >= AHEAD; i++)
        WEFT_TRY(reduce(scheduler, &plan->steps[i], round - AHEAD));
    if (round >= plan->rounds)
        return WEFT_OK;
    WEFT_TRY(await_copies(scheduler, SENT + (int)(round % AHEAD)));
    WEFT_TRY(scheduler->callbacks->barrier(scheduler->context, WEFT_ENGINE_FIRST_ROUND + round));
    scheduler->is_released = false;
    WEFT_TRY(add_copies(scheduler, WEFT_ENGINE_RECEIVE, round));
    return add_copies(scheduler, WEFT_ENGINE_SEND, round + AHEAD);
}

weft_status weft_engines_schedule(const struct weft_layout *layout, int rank,
                                  const struct weft_plan *plan,
                                  const struct weft_engine_memory *memory,
                                  const struct weft_engine_callbacks *callbacks, void *context)
{
    struct scheduler scheduler = {.plan = plan,
                                  .memory = memory,
                                  .callbacks = callbacks,
                                  .context = context,
                                  .rank = rank,
                                  .nranks = layout->nranks,
                                  .slot_bytes = slot_bytes(layout)};

    WEFT_TRY(callbacks->barrier(context, WEFT_ENGINE_ENTRY));
    for (uint32_t round = 0; round < AHEAD; round++)
        WEFT_TRY(add_copies(&scheduler, WEFT_ENGINE_SEND, round));
    for (uint32_t round = 0; round < plan->rounds + AHEAD; round++)
        WEFT_TRY(run_round(&scheduler, round));
    /* Wait until peers have read our slots, or after an abort our next call could reuse them. */
    WEFT_TRY(callbacks->barrier(context, WEFT_ENGINE_FIRST_ROUND + plan->rounds));
    return callbacks->barrier(context, WEFT_ENGINE_EXIT);
}
