/*
 * How the kernel weft_upload writes a long work list to a table in GPU memory. A launch's arguments
 * are small, and each launch takes microseconds. But most words of a plan or P2P op equal those of
 * the one before it, so the list is run-length encoded: a run is equal words, `stride` words apart.
 */
#ifndef WEFT_FORMAT_WORK_UPLOAD_H
#define WEFT_FORMAT_WORK_UPLOAD_H

#include "weft/types.h"

#define WEFT_UPLOAD_WORD_RUNS 508
#define WEFT_WORD_RUN_AT_BITS 20
#define WEFT_WORD_RUN_MOST_WORDS ((1u << (32 - WEFT_WORD_RUN_AT_BITS)) - 1)

struct weft_word_run {
    uint32_t at : WEFT_WORD_RUN_AT_BITS, words : 32 - WEFT_WORD_RUN_AT_BITS;
    uint32_t value;
};

struct weft_upload_args {
    uint32_t *table;
    uint32_t stride; /* the size of a plan or P2P op, in words */
    uint32_t count;
    struct weft_word_run word_runs[WEFT_UPLOAD_WORD_RUNS];
};

WEFT_INLINE void weft_word_run_write(struct weft_word_run word_run, uint32_t stride,
                                     uint32_t *table)
{
    for (uint32_t i = 0; i < word_run.words; i++)
        table[word_run.at + i * stride] = word_run.value;
}

/*
 * Encodes as many of the `count` words as fit into the runs of `args`. `*at` is where to go on, and
 * must be 0 in the first call. Returns false once there was nothing left to encode.
 */
static inline bool weft_upload_next(struct weft_upload_args *args, const uint32_t *words,
                                    uint32_t count, uint32_t *at)
{
    uint32_t stride = args->stride, next = *at;

    for (args->count = 0; next < count && args->count < WEFT_UPLOAD_WORD_RUNS; args->count++) {
        uint32_t first = next, length = 0;

        for (; next < count && words[next] == words[first] && length < WEFT_WORD_RUN_MOST_WORDS;
             length++)
            next += stride;
        args->word_runs[args->count].at = first;
        args->word_runs[args->count].words = length;
        args->word_runs[args->count].value = words[first];
        if (next >= count && next % stride + 1 < stride)
            next = next % stride + 1;
    }
    *at = next;
    return args->count > 0;
}

#endif
