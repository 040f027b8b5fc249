/*
 * Datatypes, ops, and the inputs and expected results for each pair. Inputs are chosen so that the
 * result does not depend on the order of the ranks or on the width of the accumulator.
 */
#ifndef WEFT_BENCH_DATA_H
#define WEFT_BENCH_DATA_H

#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bench_type {
    const char *names[3]; /* the first is printed */
    ncclDataType_t id;
    int size;
    int precision; /* significant bits of a float; 0 for an integer */
    bool is_signed;
    int since; /* the first NCCL version that has it */
};

struct bench_op {
    const char *name;
    ncclRedOp_t id;
};

enum { BENCH_TYPES = 12, BENCH_TYPE_FLOAT = 7, BENCH_OPS = 5 };
extern const struct bench_type bench_types[BENCH_TYPES];
extern const struct bench_op bench_ops[BENCH_OPS];

/* Data repeats after this many elements: a prime, so no chunk size or stride can hide in it. */
enum { BENCH_DATA_PERIOD = 65521 };

/* As a source of data: the reduction of all ranks' inputs. */
enum { BENCH_DATA_REDUCED = -1 };

struct bench_data {
    const struct bench_type *type;
    const struct bench_op *op; /* NULL where bits are only copied */
    int ranks;
    uint64_t seed;
};

/* Writes `count` elements, from position `first`, of the input of rank `source`. */
void bench_data_generate(const struct bench_data *data, int source, size_t first, size_t count,
                         char *out);

/* Counts the elements of `got` that are not acceptable for those of `expected`. */
size_t bench_data_count_wrong(const struct bench_data *data, const char *got, const char *expected,
                              size_t count);

#endif
