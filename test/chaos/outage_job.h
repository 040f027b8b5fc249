/* The ranks' side of a run of `outages`: rounds of calls whose results are all checked. */
#ifndef TEST_OUTAGE_JOB_H
#define TEST_OUTAGE_JOB_H

#include <nccl.h>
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
    atomic_int initialised; /* ranks */
    atomic_int rounds;      /* that rank 0 has finished */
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
