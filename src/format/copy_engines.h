/*
 * Collectives that the GPU's copy engines carry, while no SM waits. The call's stream passes a
 * series of barriers with all its peers.
 *
 * Each barrier has a word for each peer, in our host flags. The call's first kernel clears those,
 * and after that they are only ever set to 1, so an abort releases every wait by setting them all.
 *
 * Streams raise the words of all barriers but the first and the last, and go on doing so after an
 * abort. Kernels raise those two: the first between ranks whose marks are equal, and the last only
 * if the rank has not been aborted. So a call ends only if all its slices were good on every rank.
 */
#ifndef WEFT_FORMAT_COPY_ENGINES_H
#define WEFT_FORMAT_COPY_ENGINES_H

#include "weft/types.h"

#define WEFT_ENGINE_RANKS 8
#define WEFT_ENGINE_ROUNDS 256

/*
 * A call passes its entry, a barrier for each round, one once all slots have been read, and its
 * exit. The exit has a fixed index, or an aborted rank's next call could raise it as a round's.
 */
enum { WEFT_ENGINE_EXIT, WEFT_ENGINE_ENTRY, WEFT_ENGINE_FIRST_ROUND };
#define WEFT_ENGINE_BARRIERS(rounds) (WEFT_ENGINE_FIRST_ROUND + (rounds) + 1)

/* Part of a rank's host flags. Its arrays are indexed by the rank that writes. */
struct weft_engine_flags {
    uint64_t marks[WEFT_ENGINE_RANKS];   /* of the peer's latest call, with WEFT_ENGINE_MARK_SET */
    uint64_t scalars[WEFT_ENGINE_RANKS]; /* the peer's factor, if that call is a PreMulSum */
    uint64_t call;                       /* the number of our own latest call, for the monitor */
    uint32_t barriers;                   /* how many barriers that call has, for the monitor */
    uint32_t finished;                   /* calls that have reached their last barrier */
    uint32_t reached[WEFT_ENGINE_BARRIERS(WEFT_ENGINE_ROUNDS)][WEFT_ENGINE_RANKS];
};

/* Set in each stored mark, so that zeroed memory is never taken for one. */
#define WEFT_ENGINE_MARK_SET (UINT64_C(1) << 63)

#endif
