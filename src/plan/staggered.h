/*
 * Staggered plans, for ranks that all time-slice one GPU, where each wait costs a context switch.
 *
 * In an ordinary plan no rank gets more than a round ahead of another, so a time slice moves little
 * more than half of each FIFO. In a staggered plan a rank reads what lower ranks sent in the same
 * round, and what higher ranks sent two rounds before. The ranks then run in order, which is called
 * a sweep. In its time slice each runs two rounds, which empty its mailboxes and fill its peers'.
 */
#ifndef WEFT_PLAN_STAGGERED_H
#define WEFT_PLAN_STAGGERED_H

#include "format/plan.h"
#include "weft/call.h"

#define WEFT_SWEEP_ROUNDS 2 /* the rounds that a rank runs in one time slice */

/*
 * The round at which the first sweep starts. Round 0 is empty, and is launched without a wait. So a
 * call is in the flight recorder, and has declined zero-copy, before its stream waits for any peer.
 */
#define WEFT_FIRST_SWEEP_ROUND 1

/* Staggers the steps of an ordinary plan. Returns the largest lag that a step has on any rank. */
int weft_staggered_arrange(weft_collective collective, int rank, struct weft_plan *plan);

#endif
