/* One round of a plan on one host, or one slice of a transfer, on one lane. */
#ifndef SIM_LANE_H
#define SIM_LANE_H

#include "inbox.h"

struct sim_lane {
    struct sim_port port;
    struct sim_oracle *oracle; /* NULL unless data is checked, which it is on one host */
    const struct sim_place *place;
    struct sim_party party;
    struct sim_deps *deps;
    uint32_t number;   /* within the plan or transfer */
    bool backwards;    /* whether a round runs its last step first */
    bool misses_offer; /* whether a send's load of the offer overtakes its arrival */
};

/* Kernels run all the rounds of an LL plan as one. */
uint32_t sim_lane_rounds(const struct weft_plan *plan);

/*
 * Returns false if the task now waits. An LL round can wait between steps, so `steps_done`
 * keeps its place. It starts at 0, and is 0 again after a round.
 */
bool sim_lane_try_round(const struct sim_lane *lane, const struct weft_plan *plan, uint32_t round,
                        int *steps_done);

/*
 * Moves one slice, and returns how many chunks it had, or 0 if the task now waits. `begun` starts
 * as false, and is false again after a transfer.
 */
uint32_t sim_lane_try_chunks(struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                             uint32_t chunk, bool *begun);

#endif
