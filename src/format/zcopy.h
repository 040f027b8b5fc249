/*
 * Zero-copy collectives, which work on the ranks' registered buffers and not through slots.
 *
 * Whether a call may be zero-copy follows from its size, so all ranks know. Each lane of each rank
 * then writes a state word to its peers, to say that it offers its buffers or that it declines. A
 * rank that declines goes on at once, and pays only for that store. A rank that offers waits for
 * all the answers. If any is not an offer for the same call, it runs the ordinary plan. Otherwise
 * each rank moves its share of the data between the buffers, says that it is done, and waits until
 * all peers are done.
 */
#ifndef WEFT_FORMAT_ZCOPY_H
#define WEFT_FORMAT_ZCOPY_H

#include "format/recorder.h"

/* A plan that offers its buffers is launched in these three phases, in place of rounds. */
enum weft_zcopy_phase {
    WEFT_ZCOPY_PHASE_OFFER,
    WEFT_ZCOPY_PHASE_MOVE,
    WEFT_ZCOPY_PHASE_FINISH,
    WEFT_ZCOPY_PHASE_COUNT
};

/* DECLINED is highest, so that it also ends a peer's wait for OFFERED or for DONE. */
enum weft_zcopy_state {
    WEFT_ZCOPY_STATE_OFFERED = 1,
    WEFT_ZCOPY_STATE_DONE,
    WEFT_ZCOPY_STATE_DECLINED
};

/* The state that all peers must have reached before a rank may move its share, or finish. */
WEFT_INLINE enum weft_zcopy_state weft_zcopy_phase_awaited_state(uint32_t phase)
{
    return phase == WEFT_ZCOPY_PHASE_MOVE ? WEFT_ZCOPY_STATE_OFFERED : WEFT_ZCOPY_STATE_DONE;
}

/* What a rank that offers its buffers tells a peer. The addresses are in that peer's mapping. */
struct weft_offer {
    uint64_t input, output, scalar;
};

/*
 * The state word of a rank that has given a call up. The program may reuse its buffers, so a peer
 * that comes later must not find its offer. This word is below every state, so that peer waits. The
 * rank's call ends only once no peer is still moving data in its buffers.
 */
#define WEFT_ZCOPY_STATE_WITHDRAWN UINT64_C(0)

/* Orders the states of all calls: `number` is the call's, so this only ever rises on a lane. */
WEFT_INLINE uint64_t weft_zcopy_state_order(uint64_t number, int state)
{
    return number << 2 | (uint64_t)state;
}

/* A state word. From the lowest bit: 19 bits of the mark, 2 of the state, and the call's number. */
WEFT_INLINE uint64_t weft_zcopy_state_make(uint64_t mark, uint64_t number, int state)
{
    return weft_zcopy_state_order(number, state) << WEFT_MARK_LOW_BITS | weft_mark_low(mark);
}

WEFT_INLINE bool weft_zcopy_state_reached(uint64_t word, uint64_t number, int state)
{
    return word >> WEFT_MARK_LOW_BITS >= weft_zcopy_state_order(number, state);
}

/*
 * Whether a peer's state word accepts zero-copy: only OFFERED or DONE for this very call does. A
 * peer that is on a later call ran the ordinary plan, since zero-copy would have made it wait for
 * our DONE. Read `offer_mark` after `word`, since the word's release is what publishes it.
 */
WEFT_INLINE bool weft_zcopy_state_accepts(uint64_t word, uint32_t offer_mark, uint64_t mark,
                                          uint64_t number)
{
    return (word == weft_zcopy_state_make(mark, number, WEFT_ZCOPY_STATE_OFFERED) ||
            word == weft_zcopy_state_make(mark, number, WEFT_ZCOPY_STATE_DONE)) &&
           offer_mark == weft_mark_high(mark);
}

WEFT_INLINE struct weft_offer weft_offer_make(const struct weft_plan *plan, int link,
                                              uint64_t scalar)
{
    const struct weft_zcopy *zcopy = &plan->zcopy;
    struct weft_offer offer = {
        (uintptr_t)plan->input + (zcopy->input_offsets ? zcopy->input_offsets[link] : 0),
        (uintptr_t)plan->output + (zcopy->output_offsets ? zcopy->output_offsets[link] : 0),
        scalar};
    return offer;
}

WEFT_INLINE struct weft_set weft_zcopy_set(int who, const struct weft_plan *plan, int own,
                                           int nranks, int next)
{
    struct weft_set set = {0, (uint16_t)nranks, WEFT_NO_SKIP};

    if (who != WEFT_WHO_ALL) {
        set.first = (uint16_t)(who == WEFT_WHO_OWN    ? own
                               : who == WEFT_WHO_ROOT ? plan->root
                                                      : next);
        set.count = 1;
    }
    return set;
}

/*
 * The step that `lane` runs in `round` of a zero-copy call. In its `from` and `to`, a link means
 * that rank's input or output buffer, and not a FIFO.
 */
WEFT_INLINE struct weft_step weft_zcopy_step(const struct weft_plan *plan, int own, int nranks,
                                             uint32_t round, uint32_t lane)
{
    const struct weft_zcopy *zcopy = &plan->zcopy;
    struct weft_step step = {0};
    /* Lanes and ranks start at different peers, so that none is written by all at once. */
    int next = (int)((own + lane + round) % (uint32_t)nranks);
    uint32_t chunk = zcopy->to == WEFT_WHO_EACH ? round / (uint32_t)nranks : round;
    uint64_t at = ((uint64_t)chunk * plan->lanes + lane) * zcopy->slice_bytes;
    uint64_t block_at = (uint64_t)own * plan->call_bytes;

    step.kind = WEFT_STEP_COPY;
    step.is_slice = true;
    step.bytes = weft_span(at, zcopy->slice_bytes, zcopy->share_bytes);
    if (zcopy->from != WEFT_WHO_OWN && zcopy->to != WEFT_WHO_OWN) {
        at += (uint64_t)own * zcopy->share_bytes;
        step.bytes = weft_span(at, step.bytes, plan->call_bytes);
    }
    step.input_at = at + (zcopy->to == WEFT_WHO_OWN    ? block_at
                          : zcopy->to == WEFT_WHO_EACH ? (uint64_t)next * plan->call_bytes
                                                       : 0);
    step.output_at = at + (zcopy->from == WEFT_WHO_OWN ? block_at : 0);
    step.from = weft_zcopy_set(zcopy->from, plan, own, nranks, next);
    step.to = weft_zcopy_set(zcopy->to, plan, own, nranks, next);
    if (zcopy->from == WEFT_WHO_ALL) {
        step.kind = WEFT_STEP_REDUCE;
        step.op = plan->op;
        step.ranks = (uint32_t)nranks;
    }
    return step;
}

#endif
