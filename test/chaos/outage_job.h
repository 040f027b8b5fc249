/* The ranks' side of a run of `outages`: rounds of calls whose results are all checked. */
#ifndef TEST_OUTAGE_JOB_H
#define TEST_OUTAGE_JOB_H

#include "nccl_api.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define OUTAGE_RANKS_MAX 4

/* In memory that the ranks share with the process that injects the faults. */
struct outage_job {
    uint64_t seed;
    int nranks;
    ncclUniqueId id;
    atomic_bool has_id;
    atomic_bool holds_last_rank; /* it does not call init yet, so that the others wait there */
    atomic_bool regroups;        /* each round also makes a communicator, by a split or a grow */
    atomic_int waiting, initialised; /* ranks that have come to their first init, and passed it */
    atomic_int rounds;               /* that rank 0 has finished */
    atomic_bool is_busy; /* if not, ranks pause between rounds, so that many runs fit a machine */
    atomic_bool must_end;
};

static inline uint32_t outage_draw(uint64_t *state, uint32_t below)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(((*state >> 32) * below) >> 32);
}

/* Plays the rank, and exits: with status 1, and the reason on stderr, if a call fails or is wrong.
 */
_Noreturn void outage_play(struct outage_job *job, int rank);

#endif
