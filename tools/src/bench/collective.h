/* The table of collectives: each one's shape, its bandwidth convention, and how to call it. */
#ifndef WEFT_BENCH_COLLECTIVE_H
#define WEFT_BENCH_COLLECTIVE_H

#include "../library.h"
#include "data.h"

/* One row of the results. A block is `count` elements, the count that NCCL is given. */
struct weft_call {
    const struct weft_collective *collective;
    const struct weft_bench_type *type;
    const struct weft_bench_op *op; /* NULL unless the collective reduces */
    int root;                       /* -1 unless it has one */
    size_t count;
    size_t bytes; /* of the larger of input and output */
};

/* Whose input a block of output must equal. */
enum weft_origin {
    WEFT_FROM_REDUCTION,
    WEFT_FROM_EACH_RANK, /* block i from rank i */
    WEFT_FROM_ROOT,
    WEFT_FROM_PREVIOUS_RANK,
};

enum weft_shape {
    WEFT_SPLIT_INPUT = 1,  /* a block per rank; rank r's output comes from block r */
    WEFT_SPLIT_OUTPUT = 2, /* a block per rank */
    WEFT_OUTPUT_AT_ROOT = 4,
    WEFT_NO_IN_PLACE = 8, /* NCCL does not define the in-place result: timed, but not checked */
};

struct weft_collective {
    const char *name;
    enum weft_origin origin;
    unsigned shape;
    int bus_passes; /* busbw is algbw times this many (N-1)/N, or just algbw for 0 */
    void (*enqueue)(const struct weft_library *library, const struct weft_call *call,
                    const char *send, char *recv);
};

enum { WEFT_COLLECTIVES = 9 };
extern const struct weft_collective weft_collectives[WEFT_COLLECTIVES];

bool weft_collective_has_root(const struct weft_collective *collective);

/* Sets `count` and `bytes` to the most that fits in `bytes`, which may be nothing. */
void weft_call_set_size(struct weft_call *call, size_t bytes, int ranks);

size_t weft_call_block_bytes(const struct weft_call *call);

/* In GB/s. */
double weft_call_algbw(const struct weft_call *call, double seconds);
double weft_call_busbw(const struct weft_call *call, double seconds, int ranks);

#endif
