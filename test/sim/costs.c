#include "costs.h"

#include "base/sizes.h"

int sim_costs_connections(const struct sim_scenario *scenario)
{
    uint64_t most = 0;

    for (int rank = 0; rank < scenario->shape.nranks; rank++) {
        const struct weft_neighbours *neighbours = &scenario->places[rank].neighbours;
        uint64_t far = 0;

        for (int link = 0; link < neighbours->count; link++)
            far += sim_is_far(scenario, rank, neighbours->rank[link]);
        most = weft_max(most, far);
    }
    return (int)most;
}

uint64_t sim_costs_far_memory(const struct sim_scenario *scenario)
{
    const struct weft_channel *bulk = &scenario->layout.channels[WEFT_CHANNEL_BULK];
    uint64_t mailbox = weft_channel_bytes(bulk) + bulk->lanes * sizeof(struct weft_port);

    return 2 * mailbox * sim_costs_connections(scenario);
}

uint64_t sim_costs_of_ring(const struct sim_scenario *scenario,
                           const struct sim_operation *operation)
{
    uint64_t hosts = scenario->topology.hosts, nranks = scenario->shape.nranks;
    uint64_t bytes = sim_bytes_of(operation);

    switch (operation->collective) {
    case WEFT_ALL_REDUCE:
        return hosts * 2 * (nranks - 1) * bytes / nranks;
    case WEFT_REDUCE_SCATTER:
    case WEFT_ALL_GATHER:
        return hosts * (nranks - 1) * bytes;
    case WEFT_REDUCE:
    case WEFT_BROADCAST:
        return (hosts - 1) * bytes;
    /* No ring does better than to send each block straight to the host that needs it. */
    case WEFT_ALL_TO_ALL:
        return nranks * (nranks - nranks / hosts) * bytes;
    default:
        return (nranks - nranks / hosts) * bytes;
    }
}
