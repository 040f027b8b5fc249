/* What a job takes from the network, and the least that it could. */
#ifndef SIM_COSTS_H
#define SIM_COSTS_H

#include "scenario.h"

/* What a run sent, which but for the last is between hosts. */
struct sim_costs {
    uint64_t host_bytes;  /* of the busiest host, in its busier direction */
    uint32_t hops;        /* on the longest way from an input to an output */
    uint64_t zcopy_bytes; /* that sends within a host wrote straight to their receivers' buffers */
};

/* The most remote links for collectives that any rank has. */
int sim_costs_connections(const struct sim_scenario *scenario);

/* The most that any rank has of slots and flags for others and for itself, outboxes included. */
uint64_t sim_costs_memory(const struct sim_scenario *scenario);

/* The bytes that must cross, in the busier direction. */
struct sim_least {
    uint64_t remote; /* a host's links to other hosts */
    uint64_t local;  /* one rank's link within it, if its ranks share the remote bytes evenly */
};

struct sim_least sim_costs_least(const struct sim_scenario *scenario,
                                 const struct sim_operation *operation, int host);

#endif
