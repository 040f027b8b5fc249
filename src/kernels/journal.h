/*
 * How executors keep calls apart, and what they leave in host memory for exec/journal.h to read.
 *
 * The planner gives each plan and transfer a label: a hash of the call, and what kind it is. Each
 * slice travels with a mark, which is that hash plus the call's number, or in a transfer plus the
 * slice's own. A receiver takes in no slice whose mark differs from what it would send itself.
 *
 * A collective's mark also covers the history of those before it. Two ranks that each broadcast as
 * root both finish, and this stops their next call while the monitor can still see why.
 */
#ifndef WEFT_KERNELS_JOURNAL_H
#define WEFT_KERNELS_JOURNAL_H

#include "kernels/route.h"

/* What is left of a packed word's flag, and of a network tag. */
#define WEFT_MARK_BITS 19
#define WEFT_MARK_MASK ((1u << WEFT_MARK_BITS) - 1)

#define WEFT_JOURNAL_CALLS 1024

/* Twice what a FIFO holds, since a send is entered before it has room. */
#define WEFT_JOURNAL_SENDS 8

/* Why a rank waits for a peer. */
enum weft_await {
    WEFT_AWAITS_COLLECTIVE = 1,
    WEFT_AWAITS_SEND = 2,    /* our receive needs it */
    WEFT_AWAITS_RECEIVE = 4, /* our send needs it */
    WEFT_AWAITS_SIGNAL = 8
};

/* In `armed`: the stream waits for any bell, and not for this peer's. */
#define WEFT_ARMED_FOR_ANY 0x80

/* One peer, under the number of its bell. */
struct weft_watch {
    uint8_t
        seen[4];    /* by reason: whoever spins or sleeps sets it often, and the reader clears it */
    uint8_t armed;  /* why the stream waits, as long as the bell that it waits for has not rung */
    uint16_t moved; /* the link's slices by then, which tells one such wait from the next */
};

/*
 * `what` has the call's bytes, the kind from its label, and a seal. `when` has a serial number and,
 * above it, a collective's root and whether it is waiting. A transfer's serial number is its
 * place in the FIFO.
 */
struct __attribute__((aligned(16))) weft_entry {
    uint64_t what, when;
};

#define WEFT_ENTRY_KIND_AT 41
#define WEFT_ENTRY_SEAL_AT 52
#define WEFT_ENTRY_ROOT_AT 48
#define WEFT_ENTRY_WAITS_AT 63

struct weft_journal_peer {
    struct weft_entry receive, sends[WEFT_JOURNAL_SENDS];
};

/* Followed by a weft_journal_peer for each rank. */
struct weft_journal {
    struct weft_entry calls[WEFT_JOURNAL_CALLS];
    struct weft_entry quiet_calls[WEFT_JOURNAL_CALLS]; /* a copy of the GPU's, made on request */
    uint32_t direct_calls;                             /* how many have staged nothing */
    struct weft_watch watches[WEFT_MAX_LINKS + WEFT_MAX_JOB_RANKS];
};

/* What a rank knows of the collectives that it has finished. */
struct __attribute__((aligned(16))) weft_tally {
    uint64_t calls;
    uint32_t history;
    uint32_t lane; /* of the packed channel, at which the next call would start */
};

/* What a call adds to the history. It is not linear, so two differences hardly ever cancel. */
WEFT_INLINE uint32_t weft_history_of(const struct weft_plan *plan)
{
    uint32_t hash = plan->label & WEFT_MARK_MASK;
    return (hash ^ hash >> 9) * 0x9e3779b1;
}

WEFT_INLINE uint32_t weft_tally_lane(struct weft_tally tally, uint32_t place, uint32_t packed_lanes)
{
    uint32_t lane = tally.lane + place;
    return lane < packed_lanes ? lane : lane - packed_lanes;
}

/* `done.lane` is its calls modulo the lanes. */
WEFT_INLINE struct weft_tally weft_tally_add(struct weft_tally tally, struct weft_tally done,
                                             uint32_t packed_lanes)
{
    struct weft_tally sum = {tally.calls + done.calls, tally.history + done.history,
                             weft_tally_lane(tally, done.lane, packed_lanes)};
    return sum;
}

WEFT_INLINE uint32_t weft_mark(uint32_t label, uint64_t number)
{
    return (label + (uint32_t)number) & WEFT_MARK_MASK;
}

/* Of the plan that comes `index` after the calls in the tally. */
WEFT_INLINE uint32_t weft_plan_mark(const struct weft_plan *plan, struct weft_tally tally,
                                    uint32_t index)
{
    return weft_mark(plan->label + plan->history + tally.history, tally.calls + index + 1);
}

/* The two words arrive separately. This ties them together, and is never 0. */
WEFT_INLINE uint64_t weft_entry_seal(uint64_t when)
{
    return 0x800 | ((when + when / WEFT_JOURNAL_CALLS) & 0x7ff);
}

WEFT_INLINE struct weft_entry weft_entry_make(uint64_t bytes, uint32_t label, uint64_t when)
{
    struct weft_entry entry = {bytes | (uint64_t)(label >> WEFT_MARK_BITS) << WEFT_ENTRY_KIND_AT |
                                   weft_entry_seal(when) << WEFT_ENTRY_SEAL_AT,
                               when};
    return entry;
}

WEFT_INLINE struct weft_entry weft_plan_entry(const struct weft_plan *plan, uint64_t number,
                                              bool waits)
{
    return weft_entry_make(plan->call_bytes, plan->label,
                           number | (uint64_t)plan->root << WEFT_ENTRY_ROOT_AT |
                               (uint64_t)waits << WEFT_ENTRY_WAITS_AT);
}

WEFT_INLINE struct weft_entry weft_transfer_entry(const struct weft_transfer *transfer,
                                                  uint32_t place)
{
    return weft_entry_make(transfer->bytes, transfer->label, place);
}

WEFT_INLINE struct weft_journal_peer *weft_journal_peer(struct weft_journal *journal, int peer)
{
    return (struct weft_journal_peer *)(journal + 1) + peer;
}

WEFT_INLINE struct weft_entry *weft_transfer_home(struct weft_journal *journal,
                                                  const struct weft_transfer *transfer,
                                                  uint32_t place)
{
    struct weft_journal_peer *peer = weft_journal_peer(journal, transfer->peer);

    return transfer->receiving ? &peer->receive : &peer->sends[place % WEFT_JOURNAL_SENDS];
}

/* Reasons 1, 2, 4 and 8 have places 0 to 3. */
WEFT_INLINE uint8_t *weft_watch_seen(struct weft_journal *journal, int bell, int reason)
{
    return &journal->watches[bell].seen[reason / 2 - reason / 8];
}

WEFT_INLINE int weft_transfer_reason(bool receiving)
{
    return receiving ? WEFT_AWAITS_SEND : WEFT_AWAITS_RECEIVE;
}

#endif
