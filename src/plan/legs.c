#include "plan/legs.h"

#include "base/sizes.h"

#include <string.h>

static bool ever_receives(const struct weft_plan *plan, int peer)
{
    for (int i = 0; i < plan->step_count; i++)
        if (weft_set_find(plan->steps[i].from, peer) >= 0)
            return true;
    return false;
}

/*
 * A peer frees our slots in the same breath as it fills its own. So where data comes back, waiting
 * for that is enough, and only one-way traffic waits for room.
 */
bool weft_legs_round_waits(const struct weft_plan *plan, uint32_t round, int rank, int nranks,
                           int8_t waits[WEFT_MAX_RANKS])
{
    bool any = false;

    memset(waits, 0, WEFT_MAX_RANKS);
    for (int peer = 0; peer < nranks; peer++) {
        struct weft_traffic traffic = weft_plan_traffic(plan, round, peer);

        if (peer == rank)
            continue;
        waits[peer] = (int8_t)(ever_receives(plan, peer) ? traffic.receives : -traffic.sends);
        any |= waits[peer] != 0;
    }
    return any;
}

/* One queue runs in a fixed order anyway: take each transfer a FIFO's worth at a time. */
static void next_of_queue(const struct weft_transfer *transfers, uint32_t depth,
                          struct weft_leg *leg)
{
    const struct weft_transfer *transfer = &transfers[leg->first];
    int chunks = (int)weft_min(transfer->chunks - leg->begin, depth);

    leg->count = 1;
    leg->end = leg->begin + (uint32_t)chunks;
    leg->has_waits = true;
    leg->waits[transfer->peer] = (int8_t)(transfer->receiving ? chunks : -chunks);
}

/* Whether the FIFOs can hold these receives whole. If so, `waits` says how many slices they are. */
static bool receives_fit(const struct weft_transfer *receives, size_t count, uint32_t depth,
                         int8_t waits[WEFT_MAX_RANKS])
{
    for (size_t i = 0; i < count; i++) {
        int8_t *wait = &waits[receives[i].peer];

        if (receives[i].chunks > depth - (uint32_t)*wait)
            return false;
        *wait = (int8_t)(*wait + (int)receives[i].chunks);
    }
    return true;
}

/*
 * Several queues have no safe fixed order, since any of them may be what another's peer is waiting
 * for. But receives that fit their FIFOs hold up no sender, so they can wait until the sends are
 * done. Failing that, everything is one leg, which spins.
 */
static void next_of_many(const struct weft_transfer *transfers, size_t count, uint32_t depth,
                         struct weft_leg *leg)
{
    size_t sends = 0;

    while (sends < count && !transfers[sends].receiving)
        sends++;
    bool fit = receives_fit(transfers + sends, count - sends, depth, leg->waits);

    leg->has_waits = fit && leg->first == sends;
    leg->count = (fit && leg->first < sends ? sends : count) - leg->first;
    leg->end = UINT32_MAX;
}

bool weft_legs_next(const struct weft_layout *layout, int rank,
                    const struct weft_transfer *transfers, size_t count, struct weft_leg *leg)
{
    uint32_t depth = layout->channels[WEFT_CHANNEL_PAIR].depth;

    if (leg->count == 1 && leg->end < transfers[leg->first].chunks)
        *leg = (struct weft_leg){.first = leg->first, .begin = leg->end};
    else
        *leg = (struct weft_leg){.first = leg->first + leg->count};
    if (leg->first == count)
        return false;
    if (transfers[0].peer != rank &&
        weft_queue_key(&transfers[0]) == weft_queue_key(&transfers[count - 1]))
        next_of_queue(transfers, depth, leg);
    else
        next_of_many(transfers, count, depth, leg);
    return true;
}
