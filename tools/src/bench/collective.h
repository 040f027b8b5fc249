/* The table of collectives: each one's shape, its bandwidth convention, and how to call it. */
#ifndef WEFT_BENCH_COLLECTIVE_H
#define WEFT_BENCH_COLLECTIVE_H

#include "../library.h"
#include "data.h"

/* One row of the results. A block is `count` elements, the count that NCCL is given. */
struct bench_call {
    const struct bench_collective *collective;
    const struct bench_type *type;
    const struct bench_op *op; /* NULL unless the collective reduces */
    int root;                  /* -1 unless it has one */
    size_t count;
    size_t bytes; /* of the larger of input and output */
};

/* Whose input a block of output must equal. */
enum bench_origin {
    BENCH_FROM_REDUCTION,
    BENCH_FROM_EACH_RANK, /* block i from rank i */
    BENCH_FROM_ROOT,
    BENCH_FROM_PREVIOUS_RANK,
};

enum bench_shape {
    BENCH_SPLIT_INPUT = 1,  /* a block per rank; rank r's output comes from block r */
    BENCH_SPLIT_OUTPUT = 2, /* a block per rank */
    BENCH_OUTPUT_AT_ROOT = 4,
    BENCH_NO_IN_PLACE = 8, /* NCCL does not define the in-place result: timed, but not checked */
};

struct bench_collective {
    const char *name;
    enum bench_origin origin;
    unsigned shape;
    int bus_passes; /* busbw is algbw times this many (N-1)/N, or just algbw for 0 */
    void (*enqueue)(const struct tool_library *library, const struct bench_call *call,
                    const char *send, char *recv);
};

enum { BENCH_COLLECTIVES = 9 };
extern const struct bench_collective bench_collectives[BENCH_COLLECTIVES];

/* One send, in a world of two ranks. */
extern const struct bench_collective bench_send_to_root;

bool bench_collective_has_root(const struct bench_collective *collective);

/* Sets `count` and `bytes` to the most that fits in `bytes`, which may be nothing. */
void bench_call_set_size(struct bench_call *call, size_t bytes, int ranks);

size_t bench_call_block_bytes(const struct bench_call *call);

/* In GB/s. */
double bench_call_algbw(const struct bench_call *call, double seconds);
double bench_call_busbw(const struct bench_call *call, double seconds, int ranks);

#endif
