/*
 * The work that executors run, as plain data, with the arithmetic that says what it means. The host
 * executor, the CUDA kernels and the simulator all read work through these functions.
 *
 * A call's data is cut into chunks, and each chunk into one slice per lane. Lanes are independent:
 * each has FIFOs of its own, and runs the plan's rounds in order. In a round, a lane 1. waits until
 * every slice it will read has arrived, and every slot it will write is free; 2. runs each step on
 * chunk (round - lag), if that chunk exists; 3. tells its peers what it sent, and what it has
 * finished reading. A step sends or receives its slice even when that is empty, so the counts on
 * both sides agree.
 *
 * On one host, steps name peers by link, and link i leads to rank i. A multihost plan has no steps,
 * and runs as hops through the tree of hosts.
 */
#ifndef WEFT_FORMAT_PLAN_H
#define WEFT_FORMAT_PLAN_H

#include "weft/types.h"

#define WEFT_MAX_STEPS 3
#define WEFT_NO_SKIP UINT16_MAX

/* A set of `count` links, numbered from `first` upwards and leaving out `skip`. */
struct weft_set {
    uint16_t first, count, skip;
};

/* In a step's `from`, our own link means the call's input. In `to`, it means the call's output. */
enum weft_step_kind {
    WEFT_STEP_COPY,    /* the one member of `from` to every member of `to` */
    WEFT_STEP_REDUCE,  /* all of `from`, reduced in order, to every member of `to` */
    WEFT_STEP_SCATTER, /* part i of the input to member i of `to`, except ourselves */
    WEFT_STEP_GATHER,  /* member i of `from`, except ourselves, to part i of the output */
    WEFT_STEP_KEEP,    /* part i of the input to part i of the output */
};

/* One copy or reduction, which each lane repeats on its slice of every chunk. */
struct weft_step {
    uint64_t input_at, output_at; /* byte offsets in the call's buffers */
    uint64_t bytes;               /* of all parts together, where there are parts */
    struct weft_set from, to;
    /* How many ranks' inputs are in a reduction's result; an average divides by it. */
    uint32_t ranks;
    uint16_t parts;        /* how many parts of weft_plan.part_bytes; 0 in a copy or reduction */
    uint8_t kind, lag, op; /* in round r the step works on chunk r - lag */
    /* The step describes a single slice, for one lane and round, and runs unless it is empty. */
    bool is_slice : 1;
    bool moves_own : 1; /* a scatter or gather also copies our own part, from input to output */
    /* The parts for links from `first_late` on lag by `stagger` more rounds. */
    uint8_t first_late, stagger;
};

/* Enough for WEFT_MAX_JOB_RANKS hosts. */
#define WEFT_MAX_LEVELS 5

/*
 * A small AllGather or ReduceScatter on several hosts is padded into an AllReduce over all ranks'
 * blocks, whose number of hops grows with the levels of the tree and not with the ranks.
 */
enum weft_padding {
    WEFT_NOT_PADDED,
    WEFT_PADDED_INPUT,  /* AllGather: the input is our block amid zeros, built in the output */
    WEFT_PADDED_OUTPUT, /* ReduceScatter: only our block of the result is kept */
};

/*
 * The part of a multihost plan that says where slices come from and go to. Level 0 of the tree is a
 * host's ranks, and each level above is a group of hosts or of such groups.
 */
struct weft_multihost {
    uint64_t root; /* the root's packed address; with `in_blocks`, each block has its own root */
    /* Names the input to the proxy, if it is registered so that the network can read it; or 0. */
    uint64_t input_place;
    /*
     * For each level above 0, in slices. In one `period`, slices take every combination of owners
     * up to that level once. After each `cycle` the level skips an owner, since it would otherwise
     * repeat a combination too soon.
     */
    uint32_t period[WEFT_MAX_LEVELS - 1], cycle[WEFT_MAX_LEVELS - 1];
    uint32_t lane_skew;     /* lane i starts i times this many chunks into its run of slices */
    uint8_t protocol_lanes; /* how many FIFOs a link has for each direction through the tree */
    /* From this level up every member reduces the slice, which saves the hops back down. */
    uint8_t all_from;
    /* Roots at this position on their host or higher send each slice to one host to forward. */
    uint8_t forwarded_from;
    /* How many hosts the owner advances from one slice of a forwarded block to the next, or 0. */
    uint8_t forward_stride;
    uint8_t padding; /* a weft_padding: set if the call runs as an AllReduce of all blocks */
    /* For a stream: the chunks a stage takes each round, and the rounds a network hop is given. */
    uint8_t round_chunks, lag;
    uint8_t lead;       /* how many chunks sends may run ahead of local copies; 0 for no limit */
    bool reduces;       /* the data is reduced from every rank, or else copied from the root */
    bool to_all;        /* the result goes to every rank, or else to the root */
    bool in_blocks;     /* the data is one block of part_bytes for each rank */
    bool rotates_rails; /* slices use all rails in turn, or else only those of their root */
    bool chained;       /* a Broadcast on a tree of two levels goes from each host to the next */
    bool bypasses;      /* copied slices are not sent back down to the root's own subtree */
};

#define WEFT_NEVER_FORWARDED UINT8_MAX

/* Whose buffers a rank reads or writes in a zero-copy call. EACH means one rank in each round. */
enum weft_who { WEFT_WHO_OWN, WEFT_WHO_ROOT, WEFT_WHO_ALL, WEFT_WHO_EACH };

enum weft_zcopy_mode {
    WEFT_ZCOPY_NEVER,    /* no rank can run this call zero-copy, so there is no handshake */
    WEFT_ZCOPY_DECLINES, /* other ranks may offer their buffers, but this one cannot */
    WEFT_ZCOPY_OFFERS,   /* this rank offers its buffers, which are registered */
    WEFT_ZCOPY_RUNS,     /* set by a kernel, in its own copy of the plan, once all have offered */
};

/* How to run a plan on the ranks' registered buffers, if all ranks offer theirs. */
struct weft_zcopy {
    /* By link: what to add to a buffer's address to get its address in that peer's mapping. */
    const uint64_t *input_offsets, *output_offsets;
    uint64_t share_bytes; /* how much of the data each rank moves */
    uint32_t slice_bytes, rounds;
    uint8_t mode, from, to; /* a weft_zcopy_mode, and two weft_who */
};

struct weft_plan {
    const char *input;
    char *output;
    const void *scalar_at; /* WEFT_PREMUL_SUM: read when the plan runs, unless NULL */
    uint64_t scalar;       /* WEFT_PREMUL_SUM: used when scalar_at is NULL */
    uint64_t part_bytes;   /* the size of each part of a step, or block of a multihost plan */
    uint64_t call_bytes;   /* the call's `count` times the size of its datatype */
    uint32_t label;
    uint32_t slice_bytes, chunks;
    uint32_t rounds; /* the same on every rank, as are all the sizes */
    uint16_t lanes, root;
    uint8_t protocol, datatype, op, step_count;
    bool is_multihost : 1;
    bool is_staggered : 1; /* ranks that time-slice a GPU run in order, to save context switches */
    bool double_slot : 1;  /* each slice takes two slots */
    bool discards_l2 : 1;  /* slots that have been read are dropped from the GPU's L2 cache */
    bool depends_on_all : 1; /* every rank's result depends on every rank */
    /* The call's flight recorder entry stays in GPU memory, unless the call has to wait. */
    bool records_on_gpu : 1;
    bool follows : 1; /* it uses a buffer of an earlier plan, so it must start a new launch */
    bool chains_in_pairs : 1; /* a chained plan's islands are pairs of ranks, and not single ones */
    /*
     * All the lanes of a chained plan, or 0 in any other. Such a plan has no steps until the
     * executor works out those of one lane, which may also lower `lanes`.
     */
    uint8_t chain_lanes;
    uint16_t first_lane; /* where its lanes start, if the group's plans run side by side */
    uint32_t history;    /* the sum of weft_history_of() over the earlier plans of its launch */
    union {
        struct weft_step steps[WEFT_MAX_STEPS];
        struct weft_multihost multihost;
    };
    struct weft_zcopy zcopy;
};

/*
 * One send or receive, or a copy when the peer is this rank. The ops with one peer and direction
 * form a queue, which runs in order. Queues and lanes make progress independently.
 */
struct weft_p2p_op {
    union {
        const char *input;
        uint64_t receive_dep; /* a receive has no input, so this says which op it must wait for */
        /* For a receive with `zcopy`: what a local sender adds to `output` to get its address. */
        const uint64_t *output_offset;
        uint64_t output_place; /* for one from a remote peer: names `output` to the proxy */
    };
    union {
        char *output;
        uint64_t send_dep;
        uint64_t input_place; /* for a zero-copy remote send: names `input` to the proxy */
    };
    uint64_t bytes;
    uint32_t slice_bytes, chunks;
    uint32_t label;
    uint16_t peer; /* a rank, which is also the index of its P2P link */
    uint8_t lanes;
    bool receiving : 1;
    /* The proxy chooses each slice's slot, perhaps a large one that remote peers share. */
    bool pooled : 1;
    /* Whether a later op waits for this op's buffer, and whether this op waits for another's. */
    bool awaited : 1, follows : 1;
    bool double_slot : 1; /* each slice takes two slots; only on one host, and never in a stream */
    /* A receive offers its registered buffer to the sender, or a send looks for such an offer. */
    bool zcopy : 1;
};

/* A slice's byte offset, counted from its step's input_at or output_at, and its size. */
struct weft_slice {
    uint64_t at;
    uint32_t bytes;
};

/* How many slices one lane sends to one peer, and receives from it, in one round. */
struct weft_traffic {
    uint32_t sends, receives;
};

/* The index of `link` among the set's members, or -1. */
WEFT_INLINE int weft_set_find(struct weft_set set, int link)
{
    int position = link - set.first - (link > set.skip);
    return link != set.skip && position >= 0 && position < set.count ? position : -1;
}

WEFT_INLINE int weft_set_member(struct weft_set set, int position)
{
    int link = set.first + position;
    return link + (link >= set.skip);
}

/* The length of the part of [at, at + most) that lies below `end`. */
WEFT_INLINE uint64_t weft_span(uint64_t at, uint64_t most, uint64_t end)
{
    return at >= end ? 0 : end - at < most ? end - at : most;
}

/* Whether a step that has parts copies our own part from the input to the output. */
WEFT_INLINE bool weft_step_moves_own(const struct weft_step *step)
{
    return step->moves_own || step->kind == WEFT_STEP_KEEP;
}

/* The round that the step's part for `link` is in, when the plan is in `round`. */
WEFT_INLINE uint32_t weft_step_round(const struct weft_step *step, uint32_t round, int link)
{
    return link < step->first_late ? round : round - step->stagger;
}

WEFT_INLINE bool weft_step_runs(const struct weft_plan *plan, const struct weft_step *step,
                                uint32_t round)
{
    if (step->is_slice)
        return step->bytes > 0;
    return round - step->lag < plan->chunks;
}

/* Whether the step runs in `round` for any of its links. */
WEFT_INLINE bool weft_step_runs_in_part(const struct weft_plan *plan, const struct weft_step *step,
                                        uint32_t round)
{
    return weft_step_runs(plan, step, round) || weft_step_runs(plan, step, round - step->stagger);
}

/*
 * The slice of `part` that `lane` handles in `round`. `part` is ignored in a copy or reduction. The
 * slice is empty in a round in which the step does not run.
 */
WEFT_INLINE struct weft_slice weft_step_slice(const struct weft_plan *plan,
                                              const struct weft_step *step, uint32_t round,
                                              uint32_t lane, int part)
{
    uint64_t at = ((uint64_t)(round - step->lag) * plan->lanes + lane) * plan->slice_bytes;
    uint64_t end = step->bytes;
    if (step->is_slice)
        at = 0;
    if (step->parts) {
        uint64_t part_at = (uint64_t)part * plan->part_bytes;
        at += part_at;
        end = part_at + weft_span(part_at, plan->part_bytes, step->bytes);
    }
    struct weft_slice slice = {at, (uint32_t)weft_span(at, plan->slice_bytes, end)};
    return slice;
}

WEFT_INLINE struct weft_traffic weft_plan_traffic(const struct weft_plan *plan, uint32_t round,
                                                  int peer)
{
    struct weft_traffic traffic = {0, 0};
    for (int i = 0; i < plan->step_count; i++) {
        const struct weft_step *step = &plan->steps[i];
        if (weft_step_runs(plan, step, weft_step_round(step, round, peer))) {
            traffic.sends += weft_set_find(step->to, peer) >= 0;
            traffic.receives += weft_set_find(step->from, peer) >= 0;
        }
    }
    return traffic;
}

WEFT_INLINE struct weft_slice weft_p2p_slice(const struct weft_p2p_op *p2p_op, uint32_t chunk,
                                             uint32_t lane)
{
    uint64_t before = p2p_op->pooled ? (uint64_t)lane * p2p_op->chunks + chunk
                                     : (uint64_t)chunk * p2p_op->lanes + lane;
    uint64_t at = before * p2p_op->slice_bytes;
    struct weft_slice slice = {at, (uint32_t)weft_span(at, p2p_op->slice_bytes, p2p_op->bytes)};
    return slice;
}

#endif
