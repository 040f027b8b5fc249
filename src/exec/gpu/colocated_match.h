/*
 * Finds which pending work of co-located ranks, the members, can be launched together: collectives
 * that all have called, and each send whose receive is there too. It uses no CUDA and no lock.
 */
#ifndef WEFT_EXEC_GPU_COLOCATED_MATCH_H
#define WEFT_EXEC_GPU_COLOCATED_MATCH_H

#include "exec/gpu/gpu_state.h"

/* A batch's P2P ops with one peer and direction. Those in [next, end) are in no launch yet. */
struct weft_pending_queue {
    uint32_t next, end;
    uint32_t taking; /* how many of those go into the launch that is being put together */
};

/* A rank's part of a group, while some of it waits for other members to make their calls. */
struct weft_pending_work {
    struct weft_gpu_batch batch;
    weft_status status; /* an error from launching this work, which another thread may have done */
    size_t next_plan;   /* the first plan that is in no launch yet */
    bool has_deps;      /* some P2P op waits for another, which uses the same buffer */
    /* Such a pair has one op with a member and one with another rank, so both need one launch. */
    bool has_outside_dep;
    /* Sends, then receives, each by the member index of the peer. */
    struct weft_pending_queue queues[2][WEFT_MAX_LOCAL_RANKS];
};

/* The co-located ranks, in rising order. A member's index is its place in these arrays. */
struct weft_colocated_members {
    size_t count;
    int ranks[WEFT_MAX_LOCAL_RANKS];
    struct weft_pending_work *pending[WEFT_MAX_LOCAL_RANKS]; /* NULL outside a call */
};

/* Work that has been taken from the pending work, and goes into one launch. */
struct weft_match {
    size_t count;
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS];
    struct weft_p2p_op *p2p_ops;
    size_t p2p_op_count;
};

/* The member index of `rank`, or -1 if it is not a member. */
int weft_colocated_index(const struct weft_colocated_members *members, int rank);

void weft_pending_work_init(struct weft_pending_work *pending,
                            const struct weft_colocated_members *members,
                            const struct weft_gpu_batch *batch);

/* Why `pending` still waits for member `index`, as an enum weft_await, or 0 if it does not. */
int weft_pending_work_needs(const struct weft_colocated_members *members,
                            const struct weft_pending_work *pending, size_t index);

/*
 * Puts in `match` the P2P ops that involve no other member. Work with `has_outside_dep` is skipped,
 * since those ops must be launched together with its others.
 */
weft_status weft_match_outside(const struct weft_colocated_members *members,
                               const struct weft_pending_work *all_pending, size_t count,
                               struct weft_match *match);

/*
 * Takes the collectives that are pending on all members, and each send whose receive is pending
 * too. A P2P op is not taken before one that it waits for, since a later launch could never run
 * that.
 */
weft_status weft_match_inside(struct weft_colocated_members *members, struct weft_match *match);

void weft_match_free(struct weft_match *match);

#endif
