/* NVTX ranges around the entry points, with NCCL's names and payloads. */
#ifndef WEFT_COMPAT_NVTX_RANGES_H
#define WEFT_COMPAT_NVTX_RANGES_H

#include "entry.h"
#include "weft/call.h"

#include <stdatomic.h>

/* The first kinds are those of weft_collective. */
enum weft_range_kind {
    WEFT_RANGE_PUT_SIGNAL = WEFT_COLLECTIVE_COUNT,
    WEFT_RANGE_SIGNAL,
    WEFT_RANGE_WAIT_SIGNAL,
    WEFT_RANGE_GROUP_START,
    WEFT_RANGE_GROUP_END,
    WEFT_RANGE_INIT_RANK,
    WEFT_RANGE_INIT_RANK_CONFIG,
    WEFT_RANGE_INIT_RANK_SCALABLE,
    WEFT_RANGE_INIT_ALL,
    WEFT_RANGE_SPLIT,
    WEFT_RANGE_SHRINK,
    WEFT_RANGE_GROW,
    WEFT_RANGE_REVOKE,
    WEFT_RANGE_FINALIZE,
    WEFT_RANGE_DESTROY,
    WEFT_RANGE_ABORT,
    WEFT_RANGE_KINDS
};

/* An entry point's arguments, as far as its payload has them. */
struct weft_range {
    int kind;
    ncclComm_t comm;
    /* Where a new communicator is put. The payload then comes at the range's end, with its ID. */
    const ncclComm_t *made;
    size_t bytes;
    int op, peer, context, count, colour, key;
    /* These are filled in from the communicators. */
    uint64_t comm_id, made_id;
    int nranks, rank, device;
};

/* True until the first entry point finds that there is no tool, or that ranges are disabled. */
extern __attribute__((visibility("hidden"))) atomic_bool weft_ranges_may_be_on;

static inline bool weft_ranges_are_wanted(void)
{
    return __builtin_expect(atomic_load_explicit(&weft_ranges_may_be_on, memory_order_relaxed), 0);
}

/* Returns `range`, or NULL if ranges are off. */
struct weft_range *weft_range_push(struct weft_range *range);
void weft_range_pop(struct weft_range *range);

static inline void weft_range_pop_at(struct weft_range **range)
{
    if (*range)
        weft_range_pop(*range);
}

/* A range from here to the end of the scope. The arguments initialise a struct weft_range. */
#define WEFT_RANGE(...)                                                                            \
    struct weft_range range_arguments;                                                             \
    __attribute__((cleanup(weft_range_pop_at), unused)) struct weft_range *pushed_range =          \
        weft_ranges_are_wanted() ? (range_arguments = (struct weft_range){__VA_ARGS__},            \
                                    weft_range_push(&range_arguments))                             \
                                 : NULL

#endif
