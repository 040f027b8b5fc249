/* What a job takes from the network, and what a ring would. */
#ifndef SIM_COSTS_H
#define SIM_COSTS_H

#include "scenario.h"

/* What a run sent between hosts. */
struct sim_costs {
    uint64_t bytes, most_by_rank;
    uint32_t hops; /* on the longest way from an input to an output */
};

/* The most far links for collectives that any rank has. */
int sim_costs_connections(const struct sim_scenario *scenario);

/* The memory of those links, each of which has a mailbox for each direction. */
uint64_t sim_costs_far_memory(const struct sim_scenario *scenario);

/* The bytes that all hosts together send in a ring that visits each of them once. */
uint64_t sim_costs_of_ring(const struct sim_scenario *scenario,
                           const struct sim_operation *operation);

#endif
