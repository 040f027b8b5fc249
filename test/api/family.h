/* What the cases about the life of communicators share. Arrays of them go by rank in the world. */
#ifndef TEST_FAMILY_H
#define TEST_FAMILY_H

#include "cases.h"

#define STUCK_MICROSECONDS 100000

/* The call must give `wanted`, and ncclGetLastError() a text that holds `words`. */
#define GIVES(wanted, words, call)                                                                 \
    (report_doing("in %s", #call), expect_result(call, wanted, words, #call))
void expect_result(ncclResult_t result, ncclResult_t wanted, const char *words, const char *call);

/* Ends the driver's group, if it needs one, and gives the result of that or else `result`. */
ncclResult_t end_with(const struct driver *driver, ncclResult_t result);

/*
 * The communicators must be exactly those ranks of the world, in that order, and must work. Only
 * drivers that have a member need call it.
 */
void expect_members(struct driver *driver, const ncclComm_t *comms, const int *members, int count);

/* The same for the world's ranks from `first` to before `end`. */
void expect_range(struct driver *driver, const ncclComm_t *comms, int first, int end);

void destroy_all(struct driver *driver, ncclComm_t *comms);

/*
 * All ranks but the last make a receive or a collective that needs it, and another thread calls
 * `release`, which must let them go.
 */
void release_stuck_call(struct driver *driver, const struct team *team, bool receive,
                        void (*release)(struct driver *, const struct team *));

/* Two ways to do that. */
void abort_each(struct driver *driver, const struct team *team);
void abort_in_a_group(struct driver *driver, const struct team *team);

/* A process for each of four ranks. Few worlds, since cases that lose one must start them anew. */
bool can_lose_a_process(const struct world *world);
bool can_lose_a_host_process(const struct world *world);

#endif
