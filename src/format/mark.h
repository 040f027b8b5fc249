/*
 * Marks, which keep ranks from mixing the data of calls that differ. Each slice travels with a
 * mark, made from its call's size, label and number in the order of calls. A receiver accepts no
 * slice whose mark differs from the one that it computes itself.
 *
 * A mark is the sum of those three values, each times an odd constant. So if two calls differ in
 * just one value, and that is below 2^N, their marks differ in the lowest N bits.
 */
#ifndef WEFT_FORMAT_MARK_H
#define WEFT_FORMAT_MARK_H

#include "format/plan.h"
#include "weft/call.h"

#define WEFT_MARK_BITS 48
#define WEFT_MARK_MASK ((UINT64_C(1) << WEFT_MARK_BITS) - 1)

/* The low part of a mark is what fits in an LL flag, a put's tag or a zero-copy state word. */
#define WEFT_MARK_LOW_BITS 19
#define WEFT_MARK_LOW_MASK ((1u << WEFT_MARK_LOW_BITS) - 1)

/*
 * A label describes a call in 32 bits:
 *   bits 0-10: its kind, which is the collective (4 bits), datatype (4) and op (3);
 *   bits 11-24: its root;
 *   bits 25-31: the call's real datatype and op, XOR those in the kind.
 * Bits 0-24 must be equal on all ranks. Calls that only copy may differ in datatype and op, so
 * their kind has zeros there, and bits 25-31 keep the real values for error messages.
 */
#define WEFT_KIND_TYPE_AT 4
#define WEFT_KIND_OP_AT 8
#define WEFT_KIND_BITS 11
#define WEFT_LABEL_SHARED_BITS 25

WEFT_INLINE int weft_label_collective(uint32_t label)
{
    return (int)(label % (1u << WEFT_KIND_TYPE_AT));
}

/* The label's kind, with the datatype and op that the program passed. */
WEFT_INLINE uint32_t weft_label_kind(uint32_t label)
{
    return label % (1u << WEFT_KIND_BITS) ^ label >> WEFT_LABEL_SHARED_BITS << WEFT_KIND_TYPE_AT;
}

WEFT_INLINE uint64_t weft_call_hash(uint64_t bytes, uint32_t label)
{
    return bytes * UINT64_C(0xd6e8feb86659fd93) +
           label % (1u << WEFT_LABEL_SHARED_BITS) * UINT64_C(0x9e3779b97f4a7c15);
}

WEFT_INLINE uint32_t weft_mark_low(uint64_t mark)
{
    return (uint32_t)mark & WEFT_MARK_LOW_MASK;
}

WEFT_INLINE uint32_t weft_mark_high(uint64_t mark)
{
    return (uint32_t)(mark >> WEFT_MARK_LOW_BITS);
}

/* `sequence` is a call's number, perhaps plus a hash of the calls before it. */
WEFT_INLINE uint64_t weft_sequence_hash(uint32_t sequence)
{
    return sequence * UINT64_C(0x94d049bb133111eb);
}

/*
 * A collective that runs as P2P ops only copies, and each op's direction shows who the root is. So
 * the label's bits for datatype, op and root hold the collective's index in its group instead.
 * weft_p2p_hash() adds the number of collectives before the group, which gives the same value
 * however ranks group their calls.
 */
#define WEFT_LABEL_INDEX_MASK ((1u << WEFT_LABEL_SHARED_BITS) - (1u << WEFT_KIND_TYPE_AT))

WEFT_INLINE uint64_t weft_p2p_hash(const struct weft_p2p_op *p2p_op, uint32_t calls_before)
{
    uint32_t collective = (uint32_t)weft_label_collective(p2p_op->label);
    uint32_t number = calls_before + ((p2p_op->label & WEFT_LABEL_INDEX_MASK) >> WEFT_KIND_TYPE_AT);

    return weft_call_hash(p2p_op->bytes, collective) +
           weft_sequence_hash(collective == WEFT_SEND ? 0 : number);
}

/*
 * The mark of a P2P slice that follows `count` others in its FIFO. `hash` is its op's
 * weft_p2p_hash(). Only the mark's low part changes with `count`.
 */
WEFT_INLINE uint64_t weft_p2p_mark(uint64_t hash, uint32_t count)
{
    return (hash ^ weft_mark_low(count)) & WEFT_MARK_MASK;
}

/* A summary of the collectives that a rank has finished, from which its next marks follow. */
struct __attribute__((aligned(16))) weft_op_count {
    uint64_t calls;
    uint32_t history; /* a hash of those calls, so that a past mismatch changes later marks */
    uint32_t lane;    /* the LL lane on which the next call starts: `calls` modulo the LL lanes */
};

/*
 * What a call adds to weft_op_count.history. The hash is not linear, so two mismatches hardly ever
 * cancel. It is even, so that history + calls changes with every call. All empty calls hash alike.
 */
WEFT_INLINE uint32_t weft_history_of(const struct weft_plan *plan)
{
    uint64_t hash = plan->call_bytes ? weft_call_hash(plan->call_bytes, plan->label) : 1;

    return (uint32_t)((hash ^ hash >> 32) * UINT64_C(0xbf58476d1ce4e5b9) >> 33) * 2;
}

/* The LL lane that is `offset` after the one on which the next call starts. */
WEFT_INLINE uint32_t weft_op_count_lane(struct weft_op_count op_count, uint32_t offset,
                                        uint32_t ll_lanes)
{
    uint32_t lane = op_count.lane + offset;
    return lane < ll_lanes ? lane : lane - ll_lanes;
}

/* Adds the calls in `done` to `op_count`. `done.lane` must be `done.calls` modulo `ll_lanes`. */
WEFT_INLINE struct weft_op_count weft_op_count_add(struct weft_op_count op_count,
                                                   struct weft_op_count done, uint32_t ll_lanes)
{
    struct weft_op_count sum = {op_count.calls + done.calls, op_count.history + done.history,
                                weft_op_count_lane(op_count, done.lane, ll_lanes)};
    return sum;
}

/*
 * The mark of a launch's plan number `index`, where `op_count` covers the calls before the launch.
 * The mark depends on all earlier calls too. Two ranks that each broadcast as the root both finish
 * that call, but their next call then stalls, while the monitor can still see why.
 */
WEFT_INLINE uint64_t weft_plan_mark(const struct weft_plan *plan, struct weft_op_count op_count,
                                    uint32_t index)
{
    uint32_t sequence = plan->history + op_count.history + (uint32_t)op_count.calls + index;

    return (weft_call_hash(plan->call_bytes, plan->label) + weft_sequence_hash(sequence)) &
           WEFT_MARK_MASK;
}

#endif
