/*
 * The layout of the flight recorder: executors write their calls and waits here, in host memory,
 * and the monitor reads them through recorder/recorder.h.
 */
#ifndef WEFT_FORMAT_RECORDER_H
#define WEFT_FORMAT_RECORDER_H

#include "format/host_tree.h"
#include "format/mark.h"

#define WEFT_RECORDER_CALLS 1024

/* Sends kept for each peer: twice what a FIFO holds, as a send is recorded before it has a slot. */
#define WEFT_RECORDER_SENDS 8

/* Why a rank waits for a peer. */
enum weft_await {
    WEFT_AWAITS_COLLECTIVE = 1,
    WEFT_AWAITS_SEND = 2,    /* our receive waits for the peer's send */
    WEFT_AWAITS_RECEIVE = 4, /* our send waits for the peer's receive */
    WEFT_AWAITS_SIGNAL = 8
};

/* A bit of `armed`: the stream waits for `any_doorbell`, and not for this peer's own doorbell. */
#define WEFT_ARMED_FOR_ANY 0x80

/* Whether and why the rank waits for one peer. */
struct weft_wait_state {
    /* By weft_await. A wait that spins or sleeps sets its byte often; the monitor clears it. */
    uint8_t seen[4];
    /* The weft_await for which a stream waits. It applies only until the doorbell has rung. */
    uint8_t armed;
    /* Slices sent and received on the link when `armed` was set, to tell one wait from the next. */
    uint16_t moved;
};

/*
 * One recorded call.
 *   `what`: its bytes in bits 0-40, its label's kind in bits 41-51, and check bits in 52-63.
 *   `when`: its number in bits 0-47, a collective's root in 48-62, and in 63 whether it waits.
 * A P2P op's number is how many slices its FIFO had carried before it.
 */
struct __attribute__((aligned(16))) weft_recorder_entry {
    uint64_t what, when;
};

#define WEFT_RECORDER_ENTRY_KIND_AT 41
#define WEFT_RECORDER_ENTRY_CHECK_AT 52
#define WEFT_RECORDER_ENTRY_ROOT_AT 48
#define WEFT_RECORDER_ENTRY_WAITS_AT 63

struct weft_recorder_peer {
    struct weft_recorder_entry receive, sends[WEFT_RECORDER_SENDS];
};

/* Followed by a weft_recorder_peer for each rank. */
struct weft_recorder {
    struct weft_recorder_entry calls[WEFT_RECORDER_CALLS];
    /* A copy of the entries that stayed in GPU memory, made when the monitor asks for it. */
    struct weft_recorder_entry gpu_calls[WEFT_RECORDER_CALLS];
    uint32_t narrow_calls; /* counts collectives that ran on fewer blocks, for the log */
    uint32_t zcopy_calls;  /* counts zero-copy collectives, for the log */
    uint32_t zcopy_sends;  /* counts sends that were wholly or partly zero-copy */
    struct weft_wait_state wait_states[WEFT_MAX_LINKS + WEFT_MAX_JOB_RANKS]; /* by doorbell */
};

/*
 * The check bits that `what` carries for `when`; never 0. An entry's two words may arrive
 * separately, and these bits let a reader reject an entry that is half written.
 */
WEFT_INLINE uint64_t weft_recorder_entry_check_bits(uint64_t when)
{
    return 0x800 | ((when + when / WEFT_RECORDER_CALLS) & 0x7ff);
}

WEFT_INLINE struct weft_recorder_entry weft_recorder_entry_make(uint64_t bytes, uint32_t label,
                                                                uint64_t when)
{
    struct weft_recorder_entry entry = {
        bytes | (uint64_t)weft_label_kind(label) << WEFT_RECORDER_ENTRY_KIND_AT |
            weft_recorder_entry_check_bits(when) << WEFT_RECORDER_ENTRY_CHECK_AT,
        when};
    return entry;
}

WEFT_INLINE struct weft_recorder_entry weft_plan_entry(const struct weft_plan *plan,
                                                       uint64_t number, bool waits)
{
    return weft_recorder_entry_make(plan->call_bytes, plan->label,
                                    number | (uint64_t)plan->root << WEFT_RECORDER_ENTRY_ROOT_AT |
                                        (uint64_t)waits << WEFT_RECORDER_ENTRY_WAITS_AT);
}

WEFT_INLINE struct weft_recorder_entry weft_p2p_entry(const struct weft_p2p_op *p2p_op,
                                                      uint32_t number)
{
    return weft_recorder_entry_make(p2p_op->bytes, p2p_op->label, number);
}

WEFT_INLINE struct weft_recorder_peer *weft_recorder_peer(struct weft_recorder *recorder, int peer)
{
    return (struct weft_recorder_peer *)(recorder + 1) + peer;
}

WEFT_INLINE struct weft_recorder_entry *
weft_p2p_entry_at(struct weft_recorder *recorder, const struct weft_p2p_op *p2p_op, uint32_t number)
{
    struct weft_recorder_peer *peer = weft_recorder_peer(recorder, p2p_op->peer);

    return p2p_op->receiving ? &peer->receive : &peer->sends[number % WEFT_RECORDER_SENDS];
}

/* The byte of `seen` for a weft_await. Reasons 1, 2, 4 and 8 have indices 0 to 3. */
WEFT_INLINE uint8_t *weft_wait_state_seen(struct weft_recorder *recorder, int doorbell, int reason)
{
    return &recorder->wait_states[doorbell].seen[reason / 2 - reason / 8];
}

WEFT_INLINE int weft_p2p_reason(bool receiving)
{
    return receiving ? WEFT_AWAITS_SEND : WEFT_AWAITS_RECEIVE;
}

#endif
