#include "p2p_zcopy.h"

#include "format/p2p_zcopy.h"
#include "plan/planner.h"
#include "support.h"

/* Senders map a receiver's buffers in different places. */
static const uint64_t *offset_of(int receiver, int sender)
{
    static const uint64_t offsets[] = {0, 1 << 21, 5 << 21, -(UINT64_C(3) << 21),
                                       UINT64_C(1) << 40};

    return &offsets[(size_t)(2 * receiver + sender) % SIM_LENGTH(offsets)];
}

void sim_zcopy_plan(const struct sim_scenario *scenario, struct sim_party party,
                    struct weft_p2p_op *p2p_op)
{
    if (p2p_op->receiving &&
        scenario->operations[party.operation].registered >> party.rank % 32 & 1 &&
        weft_p2p_op_suits_zcopy(&scenario->layout, &scenario->places[party.rank].route, p2p_op))
        weft_plan_p2p_offer(p2p_op, offset_of(party.rank, p2p_op->peer));
}

/* Ranks group their calls differently, and nothing here counts the collectives before a group. */
static uint64_t hash_of(const struct weft_p2p_op *p2p_op)
{
    return weft_call_hash(p2p_op->bytes, (uint32_t)weft_label_collective(p2p_op->label));
}

void sim_zcopy_begin(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                     const struct sim_fifo *fifo, uint32_t chunk)
{
    struct sim_offer *offer = sim_fifo_offer(fifo);

    if (!p2p_op->receiving || !p2p_op->zcopy)
        return;
    offer->word = weft_p2p_offer_word(hash_of(p2p_op), fifo->freed.own, chunk);
    offer->address = weft_p2p_offer_address(p2p_op);
    offer->receiver = lane->party;
    offer->is_open = true;
}

static bool send_slice(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                       const struct sim_fifo *fifo, uint32_t chunk)
{
    struct sim_offer *offer = sim_fifo_offer(fifo);
    struct weft_slice slice = weft_p2p_slice(p2p_op, chunk, lane->number);
    uint32_t count = fifo->filled.own;
    /* A credit for a slice of this op follows the offer. */
    bool sees = !lane->misses_offer || chunk >= (uint32_t)fifo->depth >> p2p_op->double_slot;
    bool zcopy =
        p2p_op->zcopy && sees && offer->word == weft_p2p_offer_word(hash_of(p2p_op), count, chunk);

    offer->marks[weft_slot_index(fifo->depth, count)] =
        weft_p2p_mark_of_slice(weft_p2p_mark(hash_of(p2p_op), count), zcopy);
    if (!zcopy)
        return false;
    if (!offer->is_open)
        sim_fail(lane->port.inbox->verdict, SIM_FAULT_CLOBBERED,
                 "rank %d writes to rank %d after its receive", fifo->from, fifo->to);
    sim_oracle_write(lane->oracle, offer->receiver,
                     offer->address - *offset_of(fifo->to, fifo->from) + slice.at,
                     sim_oracle_read(lane->oracle, lane->party, (uintptr_t)p2p_op->input + slice.at,
                                     slice.bytes));
    lane->port.inbox->costs.zcopy_bytes += slice.bytes;
    return true;
}

bool sim_zcopy_move(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                    const struct sim_fifo *fifo, uint32_t chunk)
{
    struct sim_offer *offer = sim_fifo_offer(fifo);
    uint32_t count = fifo->freed.own;

    if (!p2p_op->receiving)
        return send_slice(lane, p2p_op, fifo, chunk);
    offer->is_open &= chunk + 1 < p2p_op->chunks;
    return p2p_op->zcopy &&
           weft_p2p_slice_is_zcopy(offer->marks[weft_slot_index(fifo->depth, count)],
                                   weft_p2p_mark(hash_of(p2p_op), count));
}
